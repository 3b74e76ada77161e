//! Removes the children of a parent that is being deleted, and then its finalizer. It needs no render.

use serde_json::{Value, json};

use super::hooks::HookRunner;
use super::parent::Parent;
use super::prune::Prune;
use super::request::{Context, PARENT, Request, Response, Round, Ticket};
use super::state::ParentState;
use crate::api::FINALIZER;
use crate::api::parent::DeletionPolicy;
use crate::health::Health;
use crate::manifest::Object;
use crate::plan::hook::HookPhase;
use crate::status::{Observation, Obstacle, Reason};

/// Records `--cascade=orphan`, of which the garbage collector leaves no trace.
const ORPHANING: &str = "rollcall.dev/orphaning";

enum Step {
    /// Recording `--cascade=orphan`, or the kinds of the delete hooks.
    UpdateParent {
        cascade_orphan: bool,
    },
    Hooks(HookRunner),
    Prune,
    /// Our finalizer was gone before this reconcile.
    AwaitOtherFinalizers,
    Blocked,
    Finalized,
}

pub(super) struct Uninstall {
    orphan: bool,
    step: Step,
    prune: Prune,
    observation: Observation,
}

fn finalizers(parent: &Parent) -> impl Iterator<Item = &str> {
    parent.object["metadata"]["finalizers"].items().iter().filter_map(Value::as_str)
}

impl Uninstall {
    pub fn new(parent: &Parent, cascade_orphan: bool) -> Self {
        let is_recorded = parent.object.annotation(ORPHANING).is_some();
        let orphan = cascade_orphan || is_recorded || parent.spec.settings.deletion_policy == DeletionPolicy::Orphan;
        let step = match () {
            () if finalizers(parent).all(|finalizer| finalizer != FINALIZER) => Step::AwaitOtherFinalizers,
            () => Step::UpdateParent { cascade_orphan: cascade_orphan && !is_recorded },
        };
        Self { orphan, step, prune: Prune::new(orphan), observation: Observation::default() }
    }

    /// In order: the `pre-delete` hooks, the children, the `post-delete` hooks, what hooks left, and the finalizer.
    pub fn schedule(&mut self, state: &mut ParentState, cx: &mut Context<'_>) -> Round {
        loop {
            let round = match &mut self.step {
                Step::UpdateParent { cascade_orphan } => {
                    state.unrendered.clear();
                    state.hooks.take_if(|_| self.orphan);
                    let patch = match state.pending_hooks().count() {
                        _ if *cascade_orphan => Some(json!({"metadata": {"annotations": {ORPHANING: "true"}}})),
                        0 => None,
                        _ => cx.parent.set.record(&cx.parent.object, state.extend_inventory()),
                    };
                    self.step = Step::Hooks(HookRunner::new(HookPhase::PreDelete));
                    Round::from_iter(patch.map(|patch| (PARENT, Request::PatchParent(patch))))
                }
                Step::Hooks(runner) => {
                    let round = runner.schedule(state, cx);
                    if round.is_empty()
                        && let Step::Hooks(runner) = std::mem::replace(&mut self.step, Step::Blocked)
                        && runner.finish(&mut self.observation)
                    {
                        (self.step, self.prune) = (Step::Prune, Prune::new(self.orphan));
                    }
                    round
                }
                Step::Prune => match self.prune.schedule(state, cx) {
                    round if round.is_empty() => self.after_prune(state, cx),
                    round => round,
                },
                Step::AwaitOtherFinalizers | Step::Blocked | Step::Finalized => return Round::new(),
            };
            if !round.is_empty() {
                return round;
            }
        }
    }

    fn after_prune(&mut self, state: &ParentState, cx: &Context<'_>) -> Round {
        if !self.prune.remaining.is_empty() || (!self.prune.unknown.is_empty() && !self.orphan) {
            self.step = Step::Blocked;
        } else if state.pending_hooks().next().is_some() {
            self.step = Step::Hooks(HookRunner::new(HookPhase::PostDelete));
        } else {
            self.step = Step::Finalized;
            let others = Vec::from_iter(finalizers(cx.parent).filter(|finalizer| *finalizer != FINALIZER));
            return vec![(PARENT, Request::PatchParent(json!({"metadata": {"finalizers": others}})))];
        }
        Round::new()
    }

    pub fn record(&mut self, state: &mut ParentState, ticket: Ticket, response: Response, cx: &mut Context<'_>) {
        match &mut self.step {
            Step::Hooks(runner) => runner.record(state, ticket, response, cx),
            _ => self.prune.record(state, ticket, response, cx),
        }
    }

    /// What the deletion waits for. None once the finalizer is removed.
    pub fn finish(mut self, state: &mut ParentState, cx: &mut Context<'_>) -> Option<Observation> {
        let mut messages = match self.step {
            Step::Finalized => {
                tracing::info!(parent = %cx.parent.id(), orphan = self.orphan, kept = ?state.released, "deleted");
                return None;
            }
            Step::AwaitOtherFinalizers => {
                vec![format!("waits for the finalizer {}", Vec::from_iter(finalizers(cx.parent)).join(", "))]
            }
            _ => self.prune.report_unknown(state, cx),
        };
        let Observation { obstacles, mut children, .. } = std::mem::take(&mut self.observation);
        messages.extend(obstacles.into_iter().flat_map(|obstacle| obstacle.messages));
        if children.iter().any(|hook| hook.verdict.health == Health::Failed || hook.was_refused()) {
            messages.push("a delete hook has failed; fix its cause, or set deletionPolicy: Orphan".to_owned());
        }
        children.append(&mut self.prune.remaining);
        let obstacles = vec![Obstacle::with_messages(Reason::Terminating, messages)];
        Some(Observation { obstacles, children, ..Observation::default() })
    }
}
