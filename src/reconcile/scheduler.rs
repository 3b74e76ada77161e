//! One reconcile of one parent, as a sequence of rounds of requests.

use super::install::{Hold, Install};
use super::observe::Observe;
use super::parent::Parent;
use super::request::{Context, LiveObjects, Outcome, PARENT, Request, RequestError, Response, Ticket};
use super::state::ParentState;
use super::timing::{Now, Requeue};
use super::uninstall::Uninstall;
use crate::api::parent::DeletionPolicy;
use crate::health::Judge;
use crate::status::{Observation, Obstacle};

/// What a reconcile is to do about the parent's children.
pub(crate) enum Goal {
    /// Apply the state's render, and prune. Under a hold, only repair.
    Install { hold: Option<Hold> },
    /// Like `Install`, but go through every wave and the prune without waiting for health.
    DryRun,
    /// There is no render to apply, so only report. With no obstacle, this generation is known to be applied.
    Observe { obstacle: Option<Obstacle>, judge: Judge },
    /// The parent is being deleted.
    Uninstall(DeletionPolicy),
}

enum Work {
    Install(Box<Install>),
    Observe(Observe),
    Uninstall(Box<Uninstall>),
    Aborted(RequestError),
}

pub(crate) struct Scheduler<'a> {
    parent: &'a Parent,
    state: &'a mut ParentState,
    requeue: &'a mut Requeue,
    work: Work,
}

impl<'a> Scheduler<'a> {
    pub fn new(parent: &'a Parent, state: &'a mut ParentState, requeue: &'a mut Requeue, goal: Goal) -> Self {
        let work = match goal {
            Goal::Install { hold } => Work::Install(Box::new(Install::new(hold, false))),
            Goal::DryRun => Work::Install(Box::new(Install::new(None, true))),
            Goal::Observe { obstacle, judge } => Work::Observe(Observe::new(obstacle, judge)),
            Goal::Uninstall(policy) => Work::Uninstall(Box::new(Uninstall::new(parent, policy))),
        };
        Self { parent, state, requeue, work }
    }

    /// The requests to send next, in any order. Record every response before calling this again.
    pub fn schedule(&mut self, live: &dyn LiveObjects, now: Now) -> Vec<(Ticket, Request)> {
        let cx = &mut Context { parent: self.parent, live, now, requeue: self.requeue };
        match &mut self.work {
            Work::Install(install) => install.schedule(self.state, cx),
            Work::Observe(observe) => observe.schedule(self.state, cx),
            Work::Uninstall(uninstall) => uninstall.schedule(self.state, cx),
            Work::Aborted(_) => Vec::new(),
        }
    }

    pub fn record(&mut self, ticket: Ticket, response: Response, live: &dyn LiveObjects, now: Now) {
        let cx = &mut Context { parent: self.parent, live, now, requeue: self.requeue };
        match (&mut self.work, response) {
            (_, Err(error)) if ticket == PARENT => self.work = Work::Aborted(error),
            (Work::Aborted(_), _) => {}
            _ if ticket == PARENT => {}
            (Work::Install(install), response) => install.record(self.state, ticket, response, cx),
            (Work::Observe(observe), response) => observe.record(ticket, response),
            (Work::Uninstall(uninstall), response) => uninstall.record(self.state, ticket, response, cx),
        }
    }

    /// Call this once [`Self::schedule`] returns no request.
    pub fn finish(self, live: &dyn LiveObjects, now: Now) -> Outcome {
        let Self { parent, state, requeue, work } = self;
        let cx = &mut Context { parent, live, now, requeue };
        let outcome = match work {
            Work::Install(install) => install.finish(state, cx),
            Work::Observe(observe) => Outcome::Observed(observe.finish(state, cx)),
            Work::Uninstall(uninstall) => uninstall.finish(state, cx),
            Work::Aborted(error) => Outcome::ParentNotWritten(error),
        };
        let Outcome::Observed(observation) = outcome else { return outcome };
        let awaits_cause = state.pod_watches().any(|workload| live.pod_report(workload).is_pending);
        if state.cause_wait.continues_if(awaits_cause, parent.status.healthy, now) {
            return Outcome::Postponed;
        }
        Outcome::Observed(Observation {
            generation: parent.generation(),
            version: parent.status.version.clone(),
            revision: parent.status.revision.clone(),
            kept: state.released.clone(),
            ..observation
        })
    }
}
