//! Brings one child to its desired state, with as few requests as that takes.
//!
//! ```text
//! (Get) --> Decide --> nothing to write, or not yet --> (grow claims) --> Judge --> Report
//!           ^    |
//!           |    +--> a write --> an immutable field --> (CheckCascade) --> Delete
//!           +---------------+---------------------------------------------------+
//! ```

use std::time::Duration;

use serde_json::Value;

use super::child::{ChildOutcome, ChildState, Conclusion, LastApplied, TrackedChild, Uid};
use super::claims::ClaimCheck;
use super::health::{self, HealthCache, HealthRules};
use super::recreate::{self, Recreate};
use super::refusal::{Refusal, RefusalCause};
use super::request::{
    ApplyReason, Context, DeleteReason, ErrorKind, HealthFacts, Live, PatchReason, Request, RequestError, Response,
};
use super::state::Render;
use crate::health::{Health, Verdict};
use crate::manifest::policy::{self, DIGEST};
use crate::manifest::{Object, ObjectId};
use crate::plan::cascade;
use crate::plan::hook::{self, DeletePolicy};
use crate::plan::{self, Desired, Step, StepContext};
use crate::status::Child;

/// Enough for a conflict, an adoption, a cleared field and a recreation in a row.
const MAX_WRITES: u8 = 8;
const RETRY_AFTER_CONFLICTS: Duration = Duration::from_secs(1);

/// Which writes are allowed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Gate {
    Open,
    /// A lower wave or a dependency is not ready.
    RepairsOnly,
    Suspended,
}

pub(super) enum Progress {
    Request(Request),
    Done(ChildOutcome),
}

/// One reconcile's work on one child.
pub(super) struct Attempt {
    gate: Gate,
    live: Option<Live>,
    next: Next,
    writes: u8,
    /// None until it has been asked.
    is_autoscaled: Option<bool>,
    /// One repair may take several writes, and counts once.
    is_repairing: bool,
    has_tried_replacing: bool,
    claims: ClaimCheck,
}

#[derive(Clone)]
enum Next {
    Get,
    Decide,
    AwaitAutoscaler,
    AwaitApply,
    AwaitPatch,
    AwaitClaims,
    RetainClaims(Value),
    CheckCascade(DeleteReason),
    Delete(DeleteReason),
    Judge(Conclusion, Option<HealthFacts>),
    Report(Conclusion),
}

impl Attempt {
    pub fn new(child: &TrackedChild, gate: Gate, cx: &Context<'_>) -> Self {
        let Desired { api_version, id, policy, .. } = &child.desired;
        let live = match policy.is_watched_only {
            true => cx.live.watched(&child.desired).ok().flatten(),
            false => cx.live.get(api_version, id),
        };
        let must_read = match &child.state {
            ChildState::Cached => false,
            ChildState::Uncertain => true,
            ChildState::Refused(refusal) if refusal.leaves_cache_uncertain() => true,
            _ => live.is_none(),
        };
        let next = match must_read {
            _ if policy.is_watched_only => Next::Judge(Conclusion::UpToDate, None),
            true if child.is_backing_off(cx.now) => Next::Judge(Conclusion::Refused, None),
            true => Next::Get,
            false => Next::Decide,
        };
        let (writes, is_autoscaled, is_repairing, has_tried_replacing, claims) = <_>::default();
        Self { gate, live, next, writes, is_autoscaled, is_repairing, has_tried_replacing, claims }
    }

    /// Goes on until a request is needed, or the child is done.
    pub fn advance(&mut self, child: &mut TrackedChild, render: &Render, cx: &mut Context<'_>) -> Progress {
        let request = match (self.next.clone(), self.live.clone()) {
            (Next::Get, _) => {
                Request::Get { api_version: child.desired.api_version.to_string(), id: child.desired.id.clone() }
            }
            (Next::CheckCascade(_), Some(live)) => {
                let scopes = cascade::search_scopes(&live.object, &cx.parent.recorded_inventory().namespaces);
                Request::ListWithOwners(scopes.into_iter().collect())
            }
            (Next::RetainClaims(patch), Some(live)) => {
                Request::Patch { live, patch, reason: PatchReason::RetainClaims }
            }
            (Next::Delete(reason), Some(live)) => {
                tracing::info!(parent = %cx.parent.id(), child = %child.desired.id, ?reason, "deleting, to create it again");
                Request::Delete { live, reason }
            }
            (Next::Judge(conclusion, facts), _) => return self.judge(child, conclusion, facts, &render.rules, cx),
            (Next::Report(conclusion), _) => return Progress::Done(child.report(conclusion, &render.rules, cx)),
            _ => return self.decide(child, render, cx),
        };
        Progress::Request(request)
    }

    /// Takes the response to the request that [`Self::advance`] last returned.
    pub fn record(&mut self, child: &mut TrackedChild, response: Response, cx: &mut Context<'_>) {
        self.next = match (self.next.clone(), response) {
            (Next::Judge(conclusion, _), response) => Next::Judge(conclusion, Some(health::facts_from(response))),
            (Next::Report(conclusion), _) => Next::Report(conclusion),
            (Next::CheckCascade(reason), response) => self.after_cascade_check(child, reason, response, cx),
            (Next::AwaitClaims, response) => {
                self.claims.record(self.live.as_ref().map_or(&Value::Null, |set| &set.object), response);
                Next::Judge(Conclusion::UpToDate, None)
            }
            (Next::Get | Next::AwaitAutoscaler, Err(error)) => self.refuse(child, RefusalCause::Read(error), cx),
            (_, Err(error)) => self.after_failed_write(child, error, cx),
            (Next::AwaitAutoscaler, Ok(reply)) => {
                self.is_autoscaled = Some(reply.is_true());
                Next::Decide
            }
            (Next::AwaitApply, Ok(reply)) => {
                self.live = reply.into_object();
                self.after_apply(child, cx)
            }
            (_, Ok(reply)) => {
                self.live = reply.into_object();
                Next::Decide
            }
        };
    }

    fn object(&self) -> Option<&Value> {
        self.live.as_ref().map(|live| &*live.object)
    }

    /// Plans the next step from the desired and the live object.
    fn decide(&mut self, child: &mut TrackedChild, render: &Render, cx: &mut Context<'_>) -> Progress {
        let (desired, rules) = (child.desired.object(), &render.rules);
        let is_scaled_by_sibling = render.autoscaled.contains(&child.desired.id);
        if self.is_autoscaled.is_none() && self.object().is_some_and(|live| plan::may_change_replicas(&desired, live)) {
            if !is_scaled_by_sibling {
                self.next = Next::AwaitAutoscaler;
                return Progress::Request(Request::IsAutoscaled(child.desired.id.clone()));
            }
            self.is_autoscaled = Some(true);
        }
        child.is_autoscaled = self.is_autoscaled == Some(true) && !is_scaled_by_sibling;

        let step = self.in_context(child, cx, |context| plan::step(&child.desired, desired, self.object(), context));
        let conclusion = match step {
            Step::Share | Step::AwaitDeletion if !self.object().is_some_and(|live| cx.parent.watches(live)) => {
                return Progress::Done(child.report_not_ours(self.object(), rules, cx));
            }
            Step::Share => Conclusion::UpToDate,
            Step::AwaitDeletion => Conclusion::Terminating,
            // A hook is not repaired: it has run.
            Step::Repair(..)
                if child.desired.policy.is_hook && self.object().is_some_and(|live| cx.parent.watches(live)) =>
            {
                Conclusion::UpToDate
            }
            Step::Nothing => {
                child.note_desired_is_live();
                Conclusion::UpToDate
            }
            Step::Refuse(message) => {
                if !child.is_backing_off(cx.now) {
                    self.refuse(child, RefusalCause::Foreign(message), cx);
                }
                Conclusion::Refused
            }
            write => match self.check_write(child, &write, cx) {
                Ok(()) if matches!(write, Step::Update(_)) && self.must_replace_hook(child) => {
                    self.next = Next::CheckCascade(DeleteReason::ReplaceHook);
                    return self.advance(child, render, cx);
                }
                Ok(()) => return self.write(child, write, rules, cx),
                Err(conclusion) => conclusion,
            },
        };
        self.judge(child, conclusion, None, rules, cx)
    }

    /// Whether the live object is an earlier run of this hook, which must go first. Each reconcile tries that once.
    fn must_replace_hook(&mut self, child: &TrackedChild) -> bool {
        let Desired { policy, id, .. } = &child.desired;
        policy.is_hook
            && (hook::runs_to_completion(&id.kind) || DeletePolicy::BeforeCreation.applies_to(&child.desired.object()))
            && !self.is_kept(child)
            && !std::mem::replace(&mut self.has_tried_replacing, true)
    }

    fn is_kept(&self, child: &TrackedChild) -> bool {
        child.desired.policy.keep || child.desired.id.kind.holds_data() || self.object().is_some_and(policy::is_kept)
    }

    fn in_context<T>(&self, child: &TrackedChild, cx: &Context<'_>, plan: impl FnOnce(&StepContext<'_>) -> T) -> T {
        // `kubectl replace` can strip every mark, but it keeps the uid.
        let is_recognised = self.object().is_some_and(|live| child.uid == Some(Uid::new(live.meta("uid"))));
        let live_objects = cx.live;
        plan(&StepContext {
            set: &cx.parent.set,
            parent_uid: cx.parent.object.meta("uid"),
            adopt: cx.parent.spec.settings.adopt || is_recognised,
            applied_before: child.last_applied != LastApplied::Nothing,
            autoscaled: self.is_autoscaled == Some(true),
            tolerated_drift: match child.last_applied {
                LastApplied::Desired { tolerated_drift } => tolerated_drift,
                _ => None,
            },
            watched_labels: &cx.parent.shard.watched_labels,
            parent_exists: &|parent: &ObjectId| live_objects.parent_may_exist(parent),
        })
    }

    /// Fails if the write must wait: for the gate, for a refusal's backoff, or for a drift loop's.
    fn check_write(&mut self, child: &mut TrackedChild, step: &Step, cx: &Context<'_>) -> Result<(), Conclusion> {
        let live_digest = self.object().and_then(|live| live.annotation(DIGEST));
        if live_digest == Some(&child.desired.digest) && matches!(step, Step::Repair(..)) {
            child.note_desired_is_live();
        }
        let is_repair = match (step, child.last_applied) {
            (Step::RestoreMarks(_) | Step::Move(_), _) | (_, LastApplied::Desired { .. }) => true,
            // A digest on the live object is better evidence than the status.
            (_, LastApplied::DesiredPerStatus) => live_digest.is_none_or(|digest| digest == child.desired.digest),
            (_, LastApplied::Nothing | LastApplied::Other) => false,
        };
        let is_allowed = match self.gate {
            Gate::Open => true,
            Gate::RepairsOnly => is_repair,
            // A suspended parent's health stays live, and that takes a watch on its children.
            Gate::Suspended => matches!(step, Step::Move(_)),
        };
        if !is_allowed {
            return Err(Conclusion::Held);
        }
        if child.is_backing_off(cx.now) {
            return Err(Conclusion::Refused);
        }
        if is_repair && !std::mem::replace(&mut self.is_repairing, true) {
            let drift = if let Step::Repair(_, drift) = step { Some(drift) } else { None };
            if !child.count_repair(drift, cx.now) {
                return Err(Conclusion::Throttled);
            }
            let what = if matches!(step, Step::Move(_)) { "moving to this shard" } else { "repairing drift" };
            tracing::info!(parent = %cx.parent.id(), child = %child.desired.id, "{what}");
        }
        Ok(())
    }

    fn write(&mut self, child: &mut TrackedChild, step: Step, rules: &HealthRules, cx: &mut Context<'_>) -> Progress {
        self.writes += 1;
        let apply = |body: Value, reason| match &self.live {
            Some(live) if let Some(patch) = plan::clearing_patch(&body, &live.object) => {
                Request::Patch { live: live.clone(), patch, reason: PatchReason::ClearField }
            }
            _ => Request::Apply { body, reason },
        };
        let request = match (step, self.live.clone()) {
            _ if self.writes > MAX_WRITES => None,
            (Step::Create(body), _) => Some(apply(body, ApplyReason::Create)),
            (Step::Update(body), _) => Some(apply(body, ApplyReason::Update)),
            (Step::Repair(body, drift), _) => Some(apply(body, ApplyReason::Repair(drift))),
            (Step::TakeOver(patch), Some(live)) => Some(Request::Patch { live, patch, reason: PatchReason::Adopt }),
            (Step::RestoreMarks(patch) | Step::Move(patch), Some(live)) => {
                Some(Request::Patch { live, patch, reason: PatchReason::Marks })
            }
            _ => None,
        };
        let Some(request) = request else {
            // Every write has met a conflict. Nothing is known to be wrong, so try again shortly.
            cx.requeue.after(RETRY_AFTER_CONFLICTS, cx.now);
            child.state = ChildState::Uncertain;
            let verdict = Verdict::new(Health::Unknown, Child::CHANGING, "changes faster than it can be applied");
            return Progress::Done(child.without_object(rules, verdict).into());
        };
        self.next = if matches!(request, Request::Apply { .. }) { Next::AwaitApply } else { Next::AwaitPatch };
        Progress::Request(request)
    }

    fn after_apply(&self, child: &mut TrackedChild, cx: &Context<'_>) -> Next {
        let Some(answer) = self.object().filter(|answer| !answer.is_terminating()) else { return Next::Decide };
        let tolerated_drift =
            self.in_context(child, cx, |context| plan::remaining_drift(&child.desired, answer, context));
        child.last_applied = LastApplied::Desired { tolerated_drift };
        Next::Judge(Conclusion::UpToDate, None)
    }

    fn after_failed_write(&mut self, child: &mut TrackedChild, error: RequestError, cx: &Context<'_>) -> Next {
        if error.kind == ErrorKind::Uncertain && child.last_applied == LastApplied::Nothing {
            child.last_applied = LastApplied::Other;
        }
        match &error.kind {
            ErrorKind::Conflict => {
                self.has_tried_replacing = false;
                Next::Get
            }
            ErrorKind::Immutable(fields) if let Some(live) = self.object() => {
                let (is_kept, is_autoscaled) = (self.is_kept(child), self.is_autoscaled == Some(true));
                match Recreate::plan(fields, &child.desired, live, is_kept, is_autoscaled) {
                    Recreate::Refuse(change, blocker) => {
                        self.refuse(child, RefusalCause::Immutable { change, blocker }, cx)
                    }
                    Recreate::RetainClaims(patch) => Next::RetainClaims(patch),
                    Recreate::Wait => Next::Judge(Conclusion::Held, None),
                    Recreate::Delete(reason) => Next::Delete(reason),
                    Recreate::CheckCascade(reason) => Next::CheckCascade(reason),
                }
            }
            _ => self.refuse(child, RefusalCause::Write(error), cx),
        }
    }

    fn after_cascade_check(
        &self,
        child: &mut TrackedChild,
        reason: DeleteReason,
        response: Response,
        cx: &Context<'_>,
    ) -> Next {
        let Some(live) = self.object() else { return Next::Decide };
        match (recreate::cascade_blocker(&child.desired, live, response, cx), reason) {
            (Err(error), _) => self.refuse(child, RefusalCause::Read(error), cx),
            (Ok(None), reason) => Next::Delete(reason),
            (Ok(Some(blocker)), DeleteReason::Recreate { change, .. }) => {
                self.refuse(child, RefusalCause::Immutable { change, blocker }, cx)
            }
            // A hook that cannot be replaced is updated in place.
            _ => Next::Decide,
        }
    }

    fn refuse(&self, child: &mut TrackedChild, cause: RefusalCause, cx: &Context<'_>) -> Next {
        let was_cached = self.object().is_some_and(|live| cx.parent.watches(live));
        let refusal = Refusal::new(cause, child.refusal(), &child.desired, self.object(), was_cached, cx.now);
        child.state = ChildState::Refused(Box::new(refusal));
        Next::Judge(Conclusion::Refused, None)
    }

    fn judge(
        &mut self,
        child: &mut TrackedChild,
        conclusion: Conclusion,
        facts: Option<HealthFacts>,
        rules: &HealthRules,
        cx: &mut Context<'_>,
    ) -> Progress {
        if let Some(live) = self.live.as_ref().filter(|_| conclusion == Conclusion::UpToDate) {
            let may_write = self.gate != Gate::Suspended;
            if let Some(request) = self.claims.advance(&mut child.claims, &child.desired, live, may_write, cx.now) {
                self.next = Next::AwaitClaims;
                return Progress::Request(request);
            }
        }
        let conclusion = if self.claims.is_held { Conclusion::Held } else { conclusion };
        let is_settled = matches!(conclusion, Conclusion::UpToDate | Conclusion::Terminating);
        let ours = self.live.clone().filter(|live| is_settled || cx.parent.owns(&live.object));
        if let Some(request) = ours.as_ref().filter(|_| facts.is_none()).and_then(health::facts_request) {
            self.next = Next::Judge(conclusion, None);
            return Progress::Request(request);
        }
        child.conclude(conclusion, self.object(), cx);
        let pod_watch = match ours {
            Some(live) => {
                // A child with a write still due must be planned again next time, so its verdict is not cached.
                let live = Live { serial: live.serial.filter(|_| is_settled), ..live };
                child.health.update(&live, conclusion == Conclusion::UpToDate, &facts.unwrap_or_default(), rules, cx)
            }
            None => {
                child.health = HealthCache::default();
                None
            }
        };
        self.next = Next::Report(conclusion);
        pod_watch.map_or_else(|| Progress::Done(child.report(conclusion, rules, cx)), Progress::Request)
    }
}
