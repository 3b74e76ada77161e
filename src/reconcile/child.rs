//! What is remembered of one desired child between reconciles, and how it is reported.

use std::time::Duration;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::claims::ClaimState;
use super::drift_loop::{DriftLoop, REPAIR_BURST, REPAIR_INTERVAL};
use super::health::{HealthCache, HealthRules};
use super::refusal::Refusal;
use super::request::Context;
use super::timing::{Now, Priority, RateLimit, Retry};
use crate::backoff::TRANSIENT;
use crate::health::{Health, Verdict};
use crate::manifest::{Object, ObjectId};
use crate::plan::{Desired, Drift};
use crate::status::{Child, Observation, Obstacle, Reason};

/// How many retries a CRD of the same package gets to become served, before its resources count as refused.
const RETRIES_FOR_NEW_CRD: u8 = 6;
/// How often to read an object that is not watched, while it is being deleted.
const UNWATCHED_POLL: Duration = Duration::from_secs(2);

pub(super) struct TrackedChild {
    pub desired: Desired,
    pub state: ChildState,
    pub last_applied: LastApplied,
    /// Of the last object that this process saw to be this child. It is still ours if every mark is stripped from it.
    pub uid: Option<Uid>,
    /// Whether its replica count is left to an autoscaler that is not in the package.
    pub is_autoscaled: bool,
    pub repairs: RateLimit,
    pub health: HealthCache,
    pub claims: ClaimState,
}

/// A digest of an object's uid, which takes a quarter of the memory of its text.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Uid([u8; 16]);

impl Uid {
    pub fn new(text: &str) -> Self {
        let digest = Sha256::digest(text);
        Self(std::array::from_fn(|at| digest[at]))
    }
}

pub(super) enum ChildState {
    /// The cache shows it as it is, or is right that it does not exist.
    Cached,
    /// It may exist even if the cache lacks it, since only labelled objects are watched. Read it before creating it.
    Unverified,
    /// A write got no answer, so the cache may be behind. Read it before trusting the cache again.
    Uncertain,
    /// Its kind is not served. No event tells of a new kind, so it is retried.
    Unserved(Retry),
    Refused(Box<Refusal>),
    DriftLoop(Box<DriftLoop>),
    /// It exists, is someone else's, and need only exist. It is not watched.
    Shared,
}

/// Tells a repair, which is made at once, from a change, which waits for its wave and its dependencies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum LastApplied {
    Nothing,
    /// Some other version of it, or one that is not known.
    Other,
    /// The desired version, according to the status from before a restart.
    DesiredPerStatus,
    /// The desired version. `tolerated_drift` is drift that the apply did not remove, so another would not either.
    Desired {
        tolerated_drift: Option<u64>,
    },
}

/// Why there is nothing more to write to a child in this reconcile.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Conclusion {
    UpToDate,
    Terminating,
    /// A write is due, but must wait for a wave, a dependency, the end of a suspension or its own controller.
    Held,
    /// A repair is due, but a drift loop delays it.
    Throttled,
    Refused,
}

/// How one child stands at the end of a reconcile.
pub(super) struct ChildOutcome {
    pub child: Child,
    /// A write is due, and has to wait.
    pub is_held: bool,
    /// It was refused, and no retry can help.
    pub is_stalled: bool,
}

impl From<Child> for ChildOutcome {
    fn from(child: Child) -> Self {
        Self { child, is_held: false, is_stalled: false }
    }
}

impl ChildOutcome {
    pub fn add_to(self, observation: &mut Observation) {
        if self.child.was_refused() {
            let obstacle = Obstacle::with_messages(Reason::ApplyFailed, Vec::new());
            observation.obstacles.push(Obstacle { stalled: self.is_stalled, ..obstacle });
        }
        observation.children.push(self.child);
    }
}

impl TrackedChild {
    pub fn new(desired: Desired, last_applied: LastApplied) -> Self {
        // A Namespace is often someone else's, and a create that fails would still count as a write.
        let may_exist = last_applied != LastApplied::Nothing || desired.id.kind.is_namespace();
        Self {
            state: if may_exist { ChildState::Unverified } else { ChildState::Cached },
            uid: None,
            is_autoscaled: false,
            repairs: RateLimit::default(),
            health: HealthCache::default(),
            claims: ClaimState::default(),
            desired,
            last_applied,
        }
    }

    /// The same child in a new render.
    pub fn with_desired(mut self, desired: Desired) -> Self {
        if desired.digest != self.desired.digest && self.last_applied != LastApplied::Nothing {
            self.last_applied = LastApplied::Other;
        }
        self.health.invalidate();
        self.reset_backoff();
        Self { desired, ..self }
    }

    /// Lets the next reconcile try again at once, after a change that may have fixed what was wrong.
    pub fn reset_backoff(&mut self) {
        if self.claims.reset_backoff() {
            self.health.invalidate();
        }
        self.state = match &self.state {
            ChildState::Cached | ChildState::Unverified | ChildState::Uncertain => return,
            ChildState::Refused(refusal) if refusal.leaves_cache_uncertain() => ChildState::Uncertain,
            ChildState::Refused(_) | ChildState::Shared if self.uid.is_none() => ChildState::Unverified,
            ChildState::Unserved(_) if self.last_applied != LastApplied::Nothing => ChildState::Unverified,
            _ => ChildState::Cached,
        };
        self.health.invalidate();
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        if let ChildState::Refused(refusal) = &self.state { Some(refusal) } else { None }
    }

    pub fn is_backing_off(&self, now: Now) -> bool {
        self.refusal().is_some_and(|refusal| !refusal.retry.is_due(now))
    }

    pub fn note_desired_is_live(&mut self) {
        if !matches!(self.last_applied, LastApplied::Desired { .. }) {
            self.last_applied = LastApplied::Desired { tolerated_drift: None };
        }
    }

    /// Counts a repair towards a drift loop, and says whether it may be made now.
    pub fn count_repair(&mut self, drift: Option<&Drift>, now: Now) -> bool {
        let earlier = match &self.state {
            ChildState::DriftLoop(earlier) if !earlier.next_repair.is_due(now) => return false,
            ChildState::DriftLoop(earlier) => Some(&**earlier),
            // The refusal's own backoff already paces it.
            ChildState::Refused(_) => return true,
            _ if self.repairs.take(REPAIR_BURST, REPAIR_INTERVAL, now.instant).is_ok() => return true,
            _ => None,
        };
        self.state = ChildState::DriftLoop(Box::new(DriftLoop::after_repair(earlier, drift, now)));
        true
    }

    /// Sets the state that the next reconcile starts from. `live` is the object as this one last saw it.
    pub fn conclude(&mut self, conclusion: Conclusion, live: Option<&Value>, cx: &Context<'_>) {
        let is_settled = matches!(conclusion, Conclusion::UpToDate | Conclusion::Terminating);
        if let Some(live) = live.filter(|_| is_settled) {
            self.uid = Some(Uid::new(live.meta("uid")));
            if self.last_applied == LastApplied::Nothing {
                self.last_applied = LastApplied::Other;
            }
        }
        let stays = match (&self.state, conclusion) {
            (_, Conclusion::Refused | Conclusion::Throttled) => true,
            (ChildState::DriftLoop(drift_loop), _) => !drift_loop.is_over(cx.now),
            (_, Conclusion::Held) => self.is_backing_off(cx.now),
            _ => false,
        };
        if !stays {
            let is_watched = live.is_none_or(|live| cx.parent.watches(live));
            self.state = if is_watched { ChildState::Cached } else { ChildState::Unverified };
        }
    }

    /// The outcome, if it is known with no work: nothing has changed since the last reconcile, or a retry is not due.
    pub fn cached_outcome(&mut self, rules: &HealthRules, cx: &mut Context<'_>) -> Option<ChildOutcome> {
        let serial = cx.live.serial(&self.desired.api_version, &self.desired.id);
        // Deleting the object is how people get past an immutable field.
        let was_deleted = self.refusal().is_some_and(|refusal| refusal.was_cached && serial.is_none());
        if was_deleted || matches!(self.state, ChildState::Unserved(_)) {
            self.reset_backoff();
        }
        match (&self.state, serial) {
            (ChildState::Cached, Some(serial)) if self.health.is_valid_for(serial, cx.now.timestamp) => {
                let has_lost_autoscaler = self.is_autoscaled && !cx.live.is_still_autoscaled(&self.desired.id);
                let has_work = has_lost_autoscaler || self.claims.is_retry_due(cx.now);
                (!has_work).then(|| self.report(Conclusion::UpToDate, rules, cx))
            }
            (ChildState::Shared, None) => Some(self.as_shared(rules).into()),
            (_, None) if self.is_backing_off(cx.now) => Some(self.report(Conclusion::Refused, rules, cx)),
            _ => None,
        }
    }

    /// Like [`Self::cached_outcome`], for a child that is only watched.
    pub fn watched_outcome(&mut self, rules: &HealthRules, cx: &mut Context<'_>) -> Option<ChildOutcome> {
        match cx.live.watched(&self.desired) {
            Ok(live) => {
                let is_judged = live?.serial.is_some_and(|serial| self.health.is_valid_for(serial, cx.now.timestamp));
                is_judged.then(|| self.report(Conclusion::UpToDate, rules, cx))
            }
            Err(verdict) => {
                self.health = HealthCache::default();
                Some(self.without_object(rules, verdict).into())
            }
        }
    }

    /// The child's last verdict, overridden by whatever keeps it from being applied.
    pub fn report(&mut self, conclusion: Conclusion, rules: &HealthRules, cx: &mut Context<'_>) -> ChildOutcome {
        let judged = self.health.report(cx);
        let has_object = judged.is_some();
        let mut child = judged.unwrap_or_else(|| self.without_object(rules, not_found()));
        let is_stalled = conclusion == Conclusion::UpToDate && self.claims.report(&mut child, cx);
        match (conclusion, &self.state) {
            (Conclusion::Held, _) => ChildOutcome { is_held: true, ..child.into() },
            (_, ChildState::DriftLoop(drift_loop)) => drift_loop.report(child, cx).into(),
            (_, ChildState::Refused(refusal)) => {
                cx.requeue.at(refusal.retry.at, Priority::Bulk);
                let child = Child { verdict: refusal.verdict(has_object), ..child };
                ChildOutcome { is_stalled: refusal.is_stalled, ..child.into() }
            }
            _ => ChildOutcome { is_stalled, ..child.into() },
        }
    }

    /// Reports a child whose kind cannot be used, and requeues for the next try.
    pub fn report_unserved(
        &mut self,
        unserved: Unserved<'_>,
        rules: &HealthRules,
        cx: &mut Context<'_>,
    ) -> ChildOutcome {
        let Unserved { problem, is_held, package_has_crd } = unserved;
        // Time spent waiting for its wave does not count against its CRD.
        let awaits_turn = is_held && matches!(self.last_applied, LastApplied::Nothing | LastApplied::Other);
        let retry = match self.state {
            ChildState::Unserved(retry) if !retry.is_due(cx.now) => retry,
            ChildState::Unserved(retry) if !awaits_turn => Retry::after(Some(retry), TRANSIENT, cx.now),
            _ => Retry::after(None, TRANSIENT, cx.now),
        };
        if !awaits_turn {
            cx.requeue.at(retry.at, Priority::Change);
        }
        (self.state, self.health) = (ChildState::Unserved(retry), HealthCache::default());
        let waiting = package_has_crd && retry.failures() <= RETRIES_FOR_NEW_CRD;
        let verdict = match () {
            () if is_held && self.last_applied == LastApplied::Nothing => not_found(),
            () if waiting => Verdict::new(Health::NotFound, Child::WAITING, "waits for its CRD"),
            () => Verdict::new(Health::NotFound, Child::APPLY_FAILED, problem),
        };
        ChildOutcome { is_held, ..Child { waiting, ..self.without_object(rules, verdict) }.into() }
    }

    /// An object that need only exist, or that must finish being deleted. Its health is not this parent's concern.
    pub fn report_not_ours(&mut self, live: Option<&Value>, rules: &HealthRules, cx: &mut Context<'_>) -> ChildOutcome {
        self.health = HealthCache::default();
        if !live.is_some_and(Value::is_terminating) {
            self.state = ChildState::Shared;
            return self.as_shared(rules).into();
        }
        self.state = ChildState::Unverified;
        cx.requeue.after(UNWATCHED_POLL, cx.now);
        self.without_object(rules, Verdict::new(Health::Terminating, "Terminating", "is being deleted")).into()
    }

    fn as_shared(&self, rules: &HealthRules) -> Child {
        Child { applied: true, ..self.without_object(rules, Verdict::new(Health::Current, Child::SHARED, "")) }
    }

    /// The child as it is reported when there is no live object of ours to judge.
    pub fn without_object(&self, rules: &HealthRules, verdict: Verdict) -> Child {
        let ObjectId { kind, namespace, name } = &self.desired.id;
        let child = Child::missing(&self.desired.api_version, &kind.kind, namespace, name);
        Child { verdict, ..child }.repeating(&rules.conditions, &[], None)
    }
}

pub(super) struct Unserved<'a> {
    pub problem: &'a str,
    pub is_held: bool,
    pub package_has_crd: bool,
}

fn not_found() -> Verdict {
    Verdict::new(Health::NotFound, "NotFound", "does not exist")
}
