//! Installs or upgrades a render: records the inventory, applies the waves, and prunes what is no longer desired.

use super::child::ChildOutcome;
use super::converge::Gate;
use super::prune::{self, Prune};
use super::removal::Removal;
use super::request::{Context, PARENT, Request, Response, Round, Ticket};
use super::state::ParentState;
use super::waves::{self, Waves};
use crate::plan::PruneAction;
use crate::status::{Child, Observation, Obstacle, Reason};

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
    Apply(Waves),
    Prune(Prune),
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
    observation: Observation,
}

impl Install {
    pub fn new(hold: Option<Hold>, is_dry_run: bool) -> Self {
        let gate = match &hold {
            None => Gate::Open,
            Some(hold) if hold.obstacle.reason == Reason::Suspended => Gate::Suspended,
            Some(_) => Gate::RepairsOnly,
        };
        Self {
            gate,
            is_dry_run,
            hold,
            is_held: false,
            step: Step::RecordInventory,
            observation: Observation::default(),
        }
    }

    pub fn schedule(&mut self, state: &mut ParentState, cx: &mut Context<'_>) -> Round {
        loop {
            let round = match (&mut self.step, &state.render) {
                (Step::Done, _) | (_, None) => return Round::new(),
                (Step::RecordInventory, _) => {
                    state.unrendered.clear();
                    state.children.iter().for_each(|child| state.inventory.add(&child.desired.id));
                    self.step = Step::Apply(Waves::new(self.gate, !self.is_dry_run));
                    // Before the first child, so that a crash leaks nothing.
                    let patch = cx.parent.set.record(&cx.parent.object, &state.inventory);
                    Round::from_iter(patch.map(|patch| (PARENT, Request::PatchParent(patch))))
                }
                (Step::Apply(waves), Some(render)) => {
                    let round = waves.schedule(&mut state.children, render, cx);
                    if round.is_empty() {
                        let outcomes = waves.take_outcomes(&mut state.children);
                        self.after_apply(outcomes, state, cx);
                    }
                    round
                }
                (Step::Prune(prune), _) => match prune.schedule(state, cx) {
                    round if round.is_empty() => self.after_prune(state, cx),
                    round => round,
                },
                (Step::RemoveUnreachableWebhooks(removal), _) => {
                    let round = removal.schedule(state, cx);
                    if round.is_empty() {
                        self.observation.children.append(&mut removal.remaining);
                        self.step = Step::Done;
                    }
                    round
                }
            };
            if !round.is_empty() {
                return round;
            }
        }
    }

    pub fn record(&mut self, state: &mut ParentState, ticket: Ticket, response: Response, cx: &mut Context<'_>) {
        match &mut self.step {
            Step::Apply(waves) => waves.record(&mut state.children, ticket, response, cx),
            Step::Prune(prune) => prune.record(state, ticket, response, cx),
            Step::RemoveUnreachableWebhooks(removal) => removal.record(state, ticket, response, cx),
            Step::RecordInventory | Step::Done => {}
        }
    }

    fn after_apply(&mut self, outcomes: Vec<ChildOutcome>, state: &mut ParentState, cx: &Context<'_>) {
        let is_all_applied = outcomes.iter().all(|outcome| outcome.child.applied);
        for ChildOutcome { child, is_held, is_stalled } in outcomes {
            self.is_held |= is_held;
            if child.was_refused() {
                let obstacle = Obstacle::with_messages(Reason::ApplyFailed, Vec::new());
                self.observation.obstacles.push(Obstacle { stalled: is_stalled, ..obstacle });
            }
            self.observation.children.push(child);
        }
        if self.is_dry_run || (is_all_applied && self.gate == Gate::Open) {
            self.step = Step::Prune(Prune::new(false));
            return;
        }
        let mut candidates = prune::cached_candidates(state, cx);
        self.is_held |= candidates.iter().any(|candidate| candidate.action != PruneAction::Leave);
        // Only a former webhook that nothing answers goes early: it would keep the render from ever being applied.
        candidates
            .retain(|it| self.gate == Gate::Open && waves::is_unreachable_webhook(&it.live.object, &state.children));
        self.step = Step::RemoveUnreachableWebhooks(Removal::new(candidates, false, state, cx));
    }

    /// Reports what is left, or else takes the kinds that have no object any more out of the inventory.
    fn after_prune(&mut self, state: &mut ParentState, cx: &mut Context<'_>) -> Round {
        let Step::Prune(prune) = std::mem::replace(&mut self.step, Step::Done) else { return Round::new() };
        if prune.remaining.iter().any(Child::was_refused) || !prune.unknown.is_empty() {
            let messages = prune.report_unknown(state, cx);
            self.observation.obstacles.push(Obstacle::with_messages(Reason::ApplyFailed, messages));
        }
        let is_complete = prune.remaining.is_empty() && prune.unknown.is_empty();
        self.observation.children.extend(prune.remaining);
        if !is_complete || prune.inventory == state.inventory {
            return Round::new();
        }
        state.inventory = prune.inventory;
        vec![(PARENT, Request::PatchParent(cx.parent.set.membership(&cx.parent.object, &state.inventory)))]
    }

    /// None if the status should wait a moment for a transient hold to end.
    pub fn finish(mut self, state: &mut ParentState, cx: &mut Context<'_>) -> Option<Observation> {
        // A hold that delayed nothing is not reported: a parent with nothing to change stays Ready.
        let hold = self.hold.filter(|_| self.is_held);
        let is_transient = hold.as_ref().is_some_and(|hold| hold.is_transient);
        if state.dependency_wait.continues_if(is_transient, cx.parent.status.healthy, cx.now) {
            return None;
        }
        if is_transient {
            cx.requeue.with_backoff(&mut state.backoff, cx.now);
        }
        self.observation.obstacles.extend(hold.map(|hold| hold.obstacle));
        Some(self.observation)
    }
}
