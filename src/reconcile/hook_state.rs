//! Which of a chart's hooks have run, which are still to, and what becomes of the objects that they leave.

use std::collections::{BTreeSet, HashSet};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::child::TrackedChild;
use crate::backoff::Backoff;
use crate::manifest::{Object, ObjectId};
use crate::plan::PruneAction;
use crate::plan::hook::{self, DeletePolicy, Hook, HookPhase, HookPhases};

/// The hooks of one render of a chart. It is stored with that render, so that each runs once even across a crash.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HookRun {
    pub id: String,
    pub is_upgrade: bool,
    pub progress: HookProgress,
}

/// A stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct HookProgress {
    /// Whether all hooks of the install or the upgrade have run.
    finished: bool,
    phases_done: BTreeSet<HookPhase>,
    /// The hooks that have run in a phase that is not done, by their encoded ids.
    hooks_done: BTreeSet<(HookPhase, String)>,
    /// Set if a failed hook is deleted by its policy. Otherwise the object itself is the record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) failure: Option<HookFailure>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct HookFailure {
    /// The hook is tried again when either of these changes.
    pub generation: i64,
    pub digest: String,
    pub reason: String,
    pub message: String,
}

impl HookProgress {
    /// For a release whose hooks must not run, as when it is taken over from Helm.
    pub fn finished() -> Self {
        Self { finished: true, ..Self::default() }
    }

    pub fn is_finished(&self) -> bool {
        self.finished
    }

    pub fn is_phase_done(&self, phase: HookPhase) -> bool {
        self.phases_done.contains(&phase) || (self.finished && !phase.is_for_delete())
    }

    pub(super) fn with_hook_done(&self, phase: HookPhase, id: &ObjectId) -> Self {
        let mut next = Self { failure: None, ..self.clone() };
        next.hooks_done.insert((phase, id.encode()));
        next
    }

    pub(super) fn with_phase_done(&self, phase: HookPhase, is_last: bool) -> Self {
        let phases_done = self.phases_done.iter().copied().chain([phase]).collect();
        Self { finished: self.finished || is_last, phases_done, ..Self::default() }
    }
}

pub(super) struct HookState {
    pub run: HookRun,
    /// The two phases that are under way: around an install, an upgrade or a deletion.
    pub phases: HookPhases,
    /// The hooks of those phases that may still have to run, in order.
    pending: Vec<Hook>,
    /// Every hook of the render, whatever its phases.
    rendered: HashSet<ObjectId>,
    /// The hook that is running.
    pub current: Option<TrackedChild>,
    /// Since when the children have been applied, while the hooks after them wait for their health.
    pub applied_since: Option<Instant>,
    /// For failures to store the progress.
    pub backoff: Backoff,
}

impl HookState {
    pub fn new(run: HookRun, phases: HookPhases, mut hooks: Vec<Hook>, rendered: HashSet<ObjectId>) -> Self {
        Hook::sort(&mut hooks);
        let mut state = Self {
            run,
            phases,
            pending: hooks,
            rendered,
            current: None,
            applied_since: None,
            backoff: Backoff::default(),
        };
        state.set_progress(state.run.progress.clone());
        state
    }

    pub fn set_progress(&mut self, progress: HookProgress) {
        self.pending.retain(|hook| !progress.is_phase_done(hook.phase));
        self.pending.shrink_to_fit();
        self.run.progress = progress;
    }

    /// The hooks of the phases that are not done.
    pub fn pending(&self) -> &[Hook] {
        &self.pending
    }

    pub fn has_pending(&self, phase: HookPhase) -> bool {
        self.pending.iter().any(|hook| hook.phase == phase)
    }

    /// The first hook of a phase that has not run.
    pub fn next(&self, phase: HookPhase) -> Option<&Hook> {
        let is_done = |hook: &Hook| self.run.progress.hooks_done.contains(&(phase, hook.desired.id.encode()));
        self.pending.iter().find(|hook| hook.phase == phase && !is_done(hook))
    }

    /// Whether any hook of this phase has been created.
    pub fn has_started(&self, phase: HookPhase) -> bool {
        let HookProgress { hooks_done, failure, .. } = &self.run.progress;
        let running = self.current.iter().map(|hook| &hook.desired.digest);
        let mut begun =
            running.map(|digest| digest.as_str()).chain(failure.iter().map(|failure| failure.digest.as_str()));
        hooks_done.iter().any(|(done, _)| *done == phase)
            || self.next(phase).is_some_and(|next| begun.any(|digest| digest == next.desired.digest))
    }

    /// Whether the end of this phase is the end of the install or the upgrade.
    pub fn is_last(&self, phase: HookPhase) -> bool {
        self.phases != HookPhases::DELETE && self.pending.iter().all(|hook| hook.phase == phase)
    }
}

/// What to do with a live object that is not a desired child. `action` is what would be done if it were no hook.
///
/// Helm leaves a hook in place unless its delete policy says otherwise, and charts rely on that: a Secret that is made
/// by a `pre-install` hook is never rendered again.
pub(super) fn prune_action(
    hooks: Option<&HookState>,
    live: &Value,
    action: PruneAction,
    is_uninstall: bool,
) -> PruneAction {
    let Some((run_id, phase)) = HookPhase::of_live(live).filter(|_| action != PruneAction::Leave) else {
        return action;
    };
    // Until its phase has succeeded, whatever its policy.
    if hooks.is_some_and(|hooks| hooks.run.id == run_id && hooks.has_pending(phase)) {
        return PruneAction::Leave;
    }
    let has_succeeded_policy = DeletePolicy::Succeeded.applies_to(live);
    let is_obsolete = match is_uninstall {
        // Not before the delete hooks have run, which may use what an earlier hook left.
        true => hooks.is_none_or(|hooks| hooks.pending.is_empty()),
        false => {
            hook::runs_to_completion(&live.group_kind()) && hooks.is_none_or(|it| !it.rendered.contains(&live.id()))
        }
    };
    match action {
        _ if !has_succeeded_policy && !is_obsolete => PruneAction::Leave,
        // It may hold the password of a database whose claims are kept.
        PruneAction::Delete if live.is("", "Secret") && !has_succeeded_policy => PruneAction::Release,
        action => action,
    }
}
