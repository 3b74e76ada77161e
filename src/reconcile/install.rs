//! Installs or upgrades a render: records the inventory, applies the waves, and prunes what is no longer desired.
//!
//! ```text
//! RecordInventory --> Apply --> all is applied --> Prune --> Done
//!                     ^   |                        ^   |
//!                     |   v                        |   v
//!                  HooksBefore                   HooksAfter        only for a chart with hooks still to run
//! ```
//!
//! Any step that has to wait, for a wave, a hold or a hook, ends the reconcile.

use std::time::Duration;

use serde_json::Value;

use super::child::ChildOutcome;
use super::converge::Gate;
use super::hooks::HookRunner;
use super::prune::{self, Prune};
use super::removal::Removal;
use super::request::{Context, Outcome, PARENT, Request, Response, Round, Ticket};
use super::retry;
use super::state::ParentState;
use super::timing::Priority;
use super::waves::{self, Waves};
use crate::api::parent::DeletionPolicy;
use crate::health::{Health, Verdict};
use crate::manifest::ObjectId;
use crate::plan::PruneAction;
use crate::plan::hook::HookPhase;
use crate::status::{Child, Observation, Obstacle, Reason};

const HEALTH_WAIT_BEFORE_HOOKS: Duration = Duration::from_secs(60);

/// Why a parent's changes may not be written yet.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Hold {
    pub obstacle: Obstacle,
    /// No event will tell of its end, which may be a moment away.
    pub is_transient: bool,
}

impl From<Obstacle> for Hold {
    fn from(obstacle: Obstacle) -> Self {
        Self { obstacle, is_transient: false }
    }
}

enum Step {
    RecordInventory,
    /// Only after a request for a retry.
    RemoveFailedJobs(Removal),
    Apply(Waves),
    /// After these, the children are applied again, this time with nothing to wait for.
    HooksBefore(HookRunner),
    Prune(Prune),
    /// After these, the prune runs again, for the hooks that are deleted once they have succeeded.
    HooksAfter(HookRunner),
    RemoveUnreachableWebhooks(Removal),
    Done,
}

pub(super) struct Install {
    gate: Gate,
    is_dry_run: bool,
    hold: Option<Hold>,
    /// Whether any write had to wait.
    is_held: bool,
    step: Step,
    /// The desired children, and any hook that is running.
    applied: Observation,
    /// The former children that are still there.
    unpruned: Observation,
}

impl Install {
    pub fn new(hold: Option<Hold>, is_dry_run: bool) -> Self {
        let gate = match &hold {
            None => Gate::Open,
            Some(hold) if hold.obstacle.reason == Reason::Suspended => Gate::Suspended,
            Some(_) => Gate::RepairsOnly,
        };
        let (applied, unpruned) = <_>::default();
        Self { gate, is_dry_run, hold, is_held: false, step: Step::RecordInventory, applied, unpruned }
    }

    pub fn schedule(&mut self, state: &mut ParentState, cx: &mut Context<'_>) -> Round {
        loop {
            let mut round = match (&mut self.step, &state.render) {
                (Step::Done, _) | (_, None) => return Round::new(),
                (Step::RecordInventory, _) => Round::new(),
                (Step::Apply(waves), Some(render)) => waves.schedule(&mut state.children, render, cx),
                (Step::HooksBefore(runner) | Step::HooksAfter(runner), _) => runner.schedule(state, cx),
                (Step::Prune(prune), _) => prune.schedule(state, cx),
                (Step::RemoveFailedJobs(removal) | Step::RemoveUnreachableWebhooks(removal), _) => {
                    removal.schedule(state, cx)
                }
            };
            if round.is_empty() {
                round.extend(self.next_step(state, cx).map(|patch| (PARENT, Request::PatchParent(patch))));
            }
            if !round.is_empty() {
                return round;
            }
        }
    }

    pub fn record(&mut self, state: &mut ParentState, ticket: Ticket, response: Response, cx: &mut Context<'_>) {
        match &mut self.step {
            Step::Apply(waves) => waves.record(&mut state.children, ticket, response, cx),
            Step::HooksBefore(runner) | Step::HooksAfter(runner) => runner.record(state, ticket, response, cx),
            Step::Prune(prune) => prune.record(state, ticket, response, cx),
            Step::RemoveFailedJobs(removal) | Step::RemoveUnreachableWebhooks(removal) => {
                removal.record(state, ticket, response, cx)
            }
            Step::RecordInventory | Step::Done => {}
        }
    }

    /// Ends the present step and chooses the next. Returns a patch of the parent, if one must be sent in between.
    fn next_step(&mut self, state: &mut ParentState, cx: &mut Context<'_>) -> Option<Value> {
        let mut patch = None;
        self.step = match std::mem::replace(&mut self.step, Step::Done) {
            Step::RecordInventory => {
                state.restore_health();
                // Before the first child, so that a crash leaks nothing.
                patch = cx.parent.set.inventory_patch_if_needed(&cx.parent.object, state.extend_inventory());
                let removal = (self.gate == Gate::Open).then(|| retry::remove_failed_jobs(state, cx)).flatten();
                removal.map_or_else(|| self.start_apply(state), Step::RemoveFailedJobs)
            }
            Step::RemoveFailedJobs(_) => self.start_apply(state),
            Step::Apply(mut waves) => self.after_apply(waves.take_outcomes(&mut state.children), state, cx),
            Step::HooksBefore(runner) => match runner.finish(&mut self.applied) {
                true => self.start_apply(state),
                false => Step::Done,
            },
            Step::Prune(prune) => {
                patch = self.after_prune(prune, state, cx);
                self.hooks_after(state, cx).map_or(Step::Done, |phase| Step::HooksAfter(HookRunner::new(phase)))
            }
            Step::HooksAfter(runner) => match runner.finish(&mut self.applied) {
                true => Step::Prune(Prune::new(DeletionPolicy::Delete)),
                false => Step::Done,
            },
            Step::RemoveUnreachableWebhooks(removal) => {
                self.unpruned.children = removal.remaining;
                Step::Done
            }
            Step::Done => Step::Done,
        };
        patch
    }

    /// The phase before the children, if it has hooks still to run.
    fn hooks_before(&self, state: &ParentState) -> Option<HookPhase> {
        let hooks = state.hooks.as_ref().filter(|_| !self.is_dry_run)?;
        Some(hooks.phases.before).filter(|phase| hooks.has_pending(*phase))
    }

    fn start_apply(&mut self, state: &ParentState) -> Step {
        self.applied = Observation::default();
        let incomplete_wave = state.render.as_ref().and_then(|render| render.waiting.wave);
        Step::Apply(Waves::new(self.gate, !self.is_dry_run, self.hooks_before(state), incomplete_wave))
    }

    fn after_apply(&mut self, outcomes: Vec<ChildOutcome>, state: &mut ParentState, cx: &Context<'_>) -> Step {
        let is_all_applied = outcomes.iter().all(|outcome| outcome.child.applied);
        let may_start_hooks = (state.children.iter().zip(&outcomes))
            .all(|(child, it)| !waves::precedes_hooks(child) || (it.child.applied && it.child.is_current()));
        self.is_held = outcomes.iter().any(|outcome| outcome.is_held) || state.pending_hooks().next().is_some();
        outcomes.into_iter().for_each(|outcome| outcome.add_to(&mut self.applied));

        let is_open = self.gate == Gate::Open;
        if let Some(render) = state.render.as_ref().filter(|_| !state.is_complete()) {
            self.is_held = true;
            self.applied
                .obstacles
                .push(Obstacle::with_messages(Reason::ManifestsNotReady, render.waiting.messages.clone()));
        }
        match self.hooks_before(state) {
            Some(phase) if is_open && may_start_hooks => Step::HooksBefore(HookRunner::new(phase)),
            // The objects of a file that waits would look like former children.
            None if state.is_complete() && (self.is_dry_run || (is_open && is_all_applied)) => {
                Step::Prune(Prune::new(DeletionPolicy::Delete))
            }
            _ => self.postpone_prune(state, cx),
        }
    }

    /// Nothing is pruned before all is applied, except a former webhook that is what keeps it from being applied.
    fn postpone_prune(&mut self, state: &mut ParentState, cx: &Context<'_>) -> Step {
        let mut candidates = prune::cached_candidates(state, cx);
        self.is_held |= candidates.iter().any(|candidate| candidate.action != PruneAction::Leave);
        candidates.retain(|candidate| waves::is_unreachable_webhook(&candidate.live.object, &state.children));
        if candidates.is_empty() || self.gate != Gate::Open || !state.is_complete() {
            return Step::Done;
        }
        Step::RemoveUnreachableWebhooks(Removal::new(candidates, DeletionPolicy::Delete, state, cx))
    }

    /// Notes what is left. If nothing is, returns the patch that takes the kinds without objects out of the inventory.
    fn after_prune(&mut self, prune: Prune, state: &mut ParentState, cx: &mut Context<'_>) -> Option<Value> {
        self.unpruned = Observation::default();
        if prune.remaining.iter().any(Child::was_refused) || !prune.unknown.is_empty() {
            self.unpruned.obstacles.push(Obstacle::with_messages(Reason::ApplyFailed, prune.report_unknown(state, cx)));
        }
        self.unpruned.children = prune.remaining;
        if !self.unpruned.children.is_empty() || !prune.unknown.is_empty() || prune.inventory == state.inventory {
            return None;
        }
        state.inventory = prune.inventory;
        Some(cx.parent.set.inventory_patch(&cx.parent.object, &state.inventory))
    }

    /// The phase after the children, if it is to run now.
    ///
    /// Some of these hooks need the workloads to be ready, and some workloads need these hooks. So they wait for
    /// health, but not for ever.
    fn hooks_after(&mut self, state: &mut ParentState, cx: &mut Context<'_>) -> Option<HookPhase> {
        let hooks = state.hooks.as_mut().filter(|hooks| !self.is_dry_run && hooks.has_pending(hooks.phases.after))?;
        let (phase, start_at) =
            (hooks.phases.after, *hooks.applied_since.get_or_insert(cx.now.instant) + HEALTH_WAIT_BEFORE_HOOKS);
        let is_settled = self.applied.children.iter().all(Child::is_current) && self.unpruned.children.is_empty();
        let must_wait = !is_settled && cx.now.instant < start_at && !hooks.has_started(phase);
        let Some(next) = hooks.next(phase).filter(|_| must_wait) else { return Some(phase) };

        cx.requeue.at(start_at, Priority::Change);
        // In the status, so that not even a controller without the render takes the children's health for the end.
        let (ObjectId { kind, namespace, name }, api_version) = (&next.desired.id, &next.desired.api_version);
        let verdict = Verdict::new(
            Health::NotFound,
            Child::WAITING,
            format!("{} hook: waits for the other children", phase.name()),
        );
        self.applied.children.push(Child {
            verdict,
            waiting: true,
            ..Child::missing(api_version, &kind.kind, namespace, name)
        });
        None
    }

    pub fn finish(mut self, state: &mut ParentState, cx: &mut Context<'_>) -> Outcome {
        // A hold that delayed nothing is not reported: a parent with nothing to change stays Ready.
        let hold = self.hold.filter(|_| self.is_held);
        let is_transient = hold.as_ref().is_some_and(|hold| hold.is_transient);
        if state.dependency_wait.continues_if(is_transient, cx.parent.status.healthy, cx.now) {
            return Outcome::Postponed;
        }
        if is_transient {
            cx.requeue.with_backoff(&mut state.backoff, cx.now);
        }
        self.applied.children.append(&mut self.unpruned.children);
        self.applied.obstacles.extend(self.unpruned.obstacles.into_iter().chain(hold.map(|hold| hold.obstacle)));
        Outcome::Observed(self.applied)
    }
}
