//! Runs one phase of a chart's hooks: one at a time, each to its end, and each once.
//!
//! A hook's object is marked with its run and phase, so a live object with the desired digest is the proof that the
//! hook has started. Progress is stored before any delete policy removes that proof.

use super::child::{ChildOutcome, LastApplied, TrackedChild, Unserved};
use super::converge::{Attempt, Gate, Progress};
use super::hook_state::{HookFailure, HookProgress, HookState};
use super::refusal::RefusalCause;
use super::removal::{PruneCandidate, Removal};
use super::request::{Context, ErrorKind, Request, Response, Round, Ticket};
use super::state::{ParentState, Render};
use crate::api::parent::DeletionPolicy;
use crate::health::{Health, Verdict};
use crate::manifest::Object;
use crate::plan::hook::{self, DeletePolicy, HookPhase};
use crate::plan::{self, Desired};
use crate::status::{Child, Observation, Obstacle, Reason};

enum Step {
    Next,
    Converge(Attempt),
    Save(HookProgress),
    /// A delete hook was refused. If the parent's namespace is going, it never will be allowed.
    CheckAccount(ChildOutcome),
    DeleteFailed(Removal),
    /// The phase is done, or cannot go on now.
    Stop,
}

pub(super) struct HookRunner {
    phase: HookPhase,
    step: Step,
    /// Why the phase cannot go on now.
    blocker: Option<ChildOutcome>,
    save_error: Option<String>,
}

impl HookRunner {
    pub fn new(phase: HookPhase) -> Self {
        Self { phase, step: Step::Next, blocker: None, save_error: None }
    }

    /// The next requests. There are none once the phase is done, or has to wait.
    pub fn schedule(&mut self, state: &mut ParentState, cx: &mut Context<'_>) -> Round {
        loop {
            let ParentState { hooks: Some(hooks), render, .. } = state else { return Round::new() };
            let no_render = Render::default();
            let render = render.as_ref().unwrap_or(&no_render);
            self.step = match &mut self.step {
                Step::Next => self.start_next(state, cx),
                Step::Converge(attempt) => match hooks.current.as_mut().map(|hook| attempt.advance(hook, render, cx)) {
                    Some(Progress::Request(request)) => return vec![(0, request)],
                    Some(Progress::Done(outcome)) => self.evaluate(outcome, hooks, cx),
                    None => Step::Next,
                },
                Step::Save(progress) => return vec![(0, Request::SaveHookProgress(progress.clone()))],
                Step::CheckAccount(_) => return vec![(0, Request::IsAccountGone)],
                Step::DeleteFailed(removal) => match removal.schedule(state, cx) {
                    round if round.is_empty() => Step::Stop,
                    round => return round,
                },
                Step::Stop => return Round::new(),
            };
        }
    }

    pub fn record(&mut self, state: &mut ParentState, ticket: Ticket, response: Response, cx: &mut Context<'_>) {
        if let Step::DeleteFailed(removal) = &mut self.step {
            return removal.record(state, ticket, response, cx);
        }
        let Some(hooks) = state.hooks.as_deref_mut() else { return };
        self.step = match (std::mem::replace(&mut self.step, Step::Stop), response) {
            (Step::Converge(mut attempt), response) => {
                hooks
                    .current
                    .iter_mut()
                    .zip([response])
                    .for_each(|(hook, response)| attempt.record(hook, response, cx));
                Step::Converge(attempt)
            }
            (Step::Save(progress), Ok(_)) => {
                hooks.set_progress(progress);
                (hooks.current, hooks.backoff) = <_>::default();
                Step::Next
            }
            (Step::Save(_), Err(error)) => {
                cx.requeue.with_backoff(&mut hooks.backoff, cx.now);
                self.save_error =
                    Some(format!("cannot record the progress of the {} hooks: {error}", self.phase.name()));
                Step::Stop
            }
            (Step::CheckAccount(_), Ok(reply)) if reply.is_true() => self.skip_phase(hooks, cx),
            (Step::CheckAccount(outcome), _) => self.wait(outcome),
            (step, _) => step,
        };
    }

    /// Adds to `observation` what the phase waits for. Returns whether it is done.
    pub fn finish(self, observation: &mut Observation) -> bool {
        let is_done = self.blocker.is_none() && self.save_error.is_none();
        observation.obstacles.extend(self.save_error.map(|message| Obstacle::new(Reason::ApplyFailed, message)));
        self.blocker.into_iter().for_each(|outcome| outcome.add_to(observation));
        is_done
    }

    fn start_next(&mut self, state: &mut ParentState, cx: &mut Context<'_>) -> Step {
        let ParentState { hooks: Some(hooks), render, .. } = state else { return Step::Stop };
        let Some(desired) = hooks.next(self.phase).map(|hook| hook.desired.clone()) else {
            let progress = || hooks.run.progress.with_phase_done(self.phase, hooks.is_last(self.phase));
            return if hooks.has_pending(self.phase) { Step::Save(progress()) } else { Step::Stop };
        };
        let still_stands = |it: &HookFailure| it.generation == cx.parent.generation() && it.digest == desired.digest;
        if let Some(failure) = hooks.run.progress.failure.clone().filter(still_stands) {
            return self.report_stored_failure(&desired, failure, state, cx);
        }

        hooks.current.take_if(|current| current.desired.digest != desired.digest);
        let hook = hooks.current.get_or_insert_with(|| TrackedChild::new(desired, LastApplied::Nothing));
        let rules = &render.as_ref().map(|render| render.rules.clone()).unwrap_or_default();
        let outcome = match cx.live.check_kind(&hook.desired.api_version, &hook.desired.id.kind) {
            Ok(()) => hook.cached_outcome(rules, cx),
            // An earlier hook may have just installed its CRD.
            Err(problem) => Some(hook.report_unserved(
                Unserved { problem: &problem, is_held: false, package_has_crd: true },
                rules,
                cx,
            )),
        };
        match outcome {
            Some(outcome) => self.evaluate(outcome, hooks, cx),
            None => Step::Converge(Attempt::new(hook, Gate::Open, cx)),
        }
    }

    /// Decides from the current hook's outcome whether it has ended.
    fn evaluate(&mut self, mut outcome: ChildOutcome, hooks: &mut HookState, cx: &Context<'_>) -> Step {
        let Some(hook) = &hooks.current else { return Step::Stop };
        let (Desired { api_version, id, digest, .. }, child) = (&hook.desired, &mut outcome.child);
        if !child.applied {
            let error = match hook.refusal().map(|refusal| &refusal.cause) {
                Some(RefusalCause::Write(error)) if self.phase.is_for_delete() => Some(&error.kind),
                _ => None,
            };
            return match error {
                // Its namespace has gone, and with it whatever the hook was to clean up.
                Some(ErrorKind::NotFound) => self.skip_phase(hooks, cx),
                Some(ErrorKind::Forbidden) if !cx.parent.id().namespace.is_empty() => Step::CheckAccount(outcome),
                _ => self.wait(outcome),
            };
        }
        if !hook::runs_to_completion(&id.kind) {
            // Not stored yet: after a crash, the object itself shows that this hook is done.
            hooks.set_progress(hooks.run.progress.with_hook_done(self.phase, id));
            return Step::Next;
        }
        // A pod is Current as soon as it is ready, but as a hook it must run to its end.
        let is_running_pod = id.kind.is("", "Pod")
            && cx.live.get(api_version, id).is_none_or(|pod| pod.object["status"]["phase"] != "Succeeded");
        match child.verdict.health {
            Health::Current if !is_running_pod => return Step::Save(hooks.run.progress.with_hook_done(self.phase, id)),
            Health::Current => child.verdict = Verdict::new(Health::InProgress, "Running", "is still running"),
            // Deleting the Job deletes its pods, so wait for their failure message and save it first.
            Health::Failed
                if DeletePolicy::Failed.applies_to(&hook.desired.object()) && !cx.live.pod_report(id).is_pending =>
            {
                let (reason, message) = (child.verdict.reason.clone(), child.verdict.message.clone());
                let mut progress = hooks.run.progress.clone();
                progress.failure = Some(HookFailure {
                    generation: cx.parent.generation(),
                    digest: digest.to_string(),
                    reason,
                    message,
                });
                return Step::Save(progress);
            }
            _ => {}
        }
        self.wait(outcome)
    }

    fn report_stored_failure(
        &mut self,
        hook: &Desired,
        failure: HookFailure,
        state: &ParentState,
        cx: &Context<'_>,
    ) -> Step {
        let child = Child::missing(&hook.api_version, &hook.id.kind.kind, &hook.id.namespace, &hook.id.name);
        self.wait(
            Child { verdict: Verdict::new(Health::Failed, failure.reason, failure.message), applied: true, ..child }
                .into(),
        );
        let candidate = cx.live.get(&hook.api_version, &hook.id).and_then(|live| {
            let action = plan::prune_action(&live.object, &cx.parent.set).filter(|_| !live.object.is_terminating())?;
            Some(PruneCandidate::new(live, action))
        });
        Step::DeleteFailed(Removal::new(Vec::from_iter(candidate), DeletionPolicy::Delete, state, cx))
    }

    fn skip_phase(&self, hooks: &HookState, cx: &Context<'_>) -> Step {
        tracing::warn!(parent = %cx.parent.id(), phase = self.phase.name(), "hooks skipped, as their namespace or account has gone");
        Step::Save(hooks.run.progress.with_phase_done(self.phase, false))
    }

    fn wait(&mut self, mut outcome: ChildOutcome) -> Step {
        let Verdict { reason, message, .. } = &mut outcome.child.verdict;
        *message = format!("{} hook: {}", self.phase.name(), if message.is_empty() { &*reason } else { &*message });
        self.blocker = Some(outcome);
        Step::Stop
    }
}
