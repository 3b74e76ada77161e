//! Removes the children of a parent that is being deleted, and then its finalizer. It needs no render.
//!
//! ```text
//! pre-delete hooks --> Prune --> post-delete hooks --> Prune what the hooks left --> remove the finalizer
//! ```

use serde_json::{Value, json};

use super::hooks::HookRunner;
use super::parent::Parent;
use super::prune::Prune;
use super::request::{Context, Outcome, PARENT, Request, Response, Round, Ticket};
use super::state::ParentState;
use crate::api::FINALIZER;
use crate::api::parent::DeletionPolicy;
use crate::health::Health;
use crate::plan::hook::HookPhase;
use crate::status::{Observation, Obstacle, Reason};

enum Step {
    RecordInventory,
    Hooks(Box<HookRunner>),
    Prune,
    /// Our finalizer was gone before this reconcile.
    AwaitOtherFinalizers,
    Blocked,
    Finalized,
}

pub(super) struct Uninstall {
    policy: DeletionPolicy,
    step: Step,
    prune: Prune,
    /// The hook that is running, if one is.
    hooks: Observation,
}

impl Uninstall {
    pub fn new(parent: &Parent, policy: DeletionPolicy) -> Self {
        let has_finalizer = parent.finalizers().any(|finalizer| finalizer == FINALIZER);
        let step = if has_finalizer { Step::RecordInventory } else { Step::AwaitOtherFinalizers };
        Self { policy, step, prune: Prune::new(policy), hooks: Observation::default() }
    }

    pub fn schedule(&mut self, state: &mut ParentState, cx: &mut Context<'_>) -> Round {
        loop {
            let mut round = match &mut self.step {
                Step::RecordInventory => Round::new(),
                Step::Hooks(runner) => runner.schedule(state, cx),
                Step::Prune => self.prune.schedule(state, cx),
                Step::AwaitOtherFinalizers | Step::Blocked | Step::Finalized => return Round::new(),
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
            Step::Hooks(runner) => runner.record(state, ticket, response, cx),
            _ => self.prune.record(state, ticket, response, cx),
        }
    }

    /// Ends the present step and chooses the next. Returns a patch of the parent, if one must be sent in between.
    fn next_step(&mut self, state: &mut ParentState, cx: &Context<'_>) -> Option<Value> {
        let (orphan, mut patch) = (self.policy == DeletionPolicy::Orphan, None);
        let run_hooks = |phase| Step::Hooks(Box::new(HookRunner::new(phase)));
        self.step = match std::mem::replace(&mut self.step, Step::Blocked) {
            Step::RecordInventory => {
                state.unrendered.clear();
                state.hooks.take_if(|_| orphan);
                if state.pending_hooks().next().is_some() {
                    patch = cx.parent.set.inventory_patch_if_needed(&cx.parent.object, state.extend_inventory());
                }
                // The last hooks start only once the children have gone, so those need not be searched for again.
                let is_pruned = state.hooks.as_ref().is_some_and(|hooks| hooks.has_started(HookPhase::PostDelete));
                run_hooks(if is_pruned { HookPhase::PostDelete } else { HookPhase::PreDelete })
            }
            Step::Hooks(runner) => {
                self.prune = Prune::new(self.policy);
                if runner.finish(&mut self.hooks) { Step::Prune } else { Step::Blocked }
            }
            Step::Prune if !self.prune.remaining.is_empty() || (!self.prune.unknown.is_empty() && !orphan) => {
                Step::Blocked
            }
            Step::Prune if state.pending_hooks().next().is_some() => run_hooks(HookPhase::PostDelete),
            Step::Prune => {
                let others = Vec::from_iter(cx.parent.finalizers().filter(|finalizer| *finalizer != FINALIZER));
                patch = Some(json!({"metadata": {"finalizers": others}}));
                Step::Finalized
            }
            last => last,
        };
        patch
    }

    pub fn finish(mut self, state: &mut ParentState, cx: &mut Context<'_>) -> Outcome {
        let mut messages = match self.step {
            Step::Finalized => {
                let orphan = self.policy == DeletionPolicy::Orphan;
                tracing::info!(parent = %cx.parent.id(), orphan, kept = ?state.released, "deleted");
                return Outcome::Finalized;
            }
            Step::AwaitOtherFinalizers => {
                vec![format!("waits for the finalizer {}", Vec::from_iter(cx.parent.finalizers()).join(", "))]
            }
            _ => self.prune.report_unknown(state, cx),
        };
        let Observation { obstacles, mut children, .. } = std::mem::take(&mut self.hooks);
        messages.extend(obstacles.into_iter().flat_map(|obstacle| obstacle.messages));
        if children.iter().any(|hook| hook.verdict.health == Health::Failed || hook.was_refused()) {
            messages.push("a delete hook has failed; fix its cause, or set deletionPolicy: Orphan".to_owned());
        }
        children.append(&mut self.prune.remaining);
        let obstacles = vec![Obstacle::with_messages(Reason::Terminating, messages)];
        Outcome::Observed(Observation { obstacles, children, ..Observation::default() })
    }
}
