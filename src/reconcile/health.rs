//! The verdict on one live child, cached until that child changes.

use jiff::Timestamp;
use serde_json::Value;

use super::request::{Context, HealthFacts, Live, Reply, Request, Response};
use super::timing::Priority;
use crate::api::ChildStatus;
use crate::api::repeat::{ConditionRule, ObservedField};
use crate::backoff::Backoff;
use crate::health::{Health, Judge, cause};
use crate::manifest::Object;
use crate::status::Child;

/// How a package's children are judged, and what of them is repeated in the parent's status.
#[derive(Clone, Default)]
pub(crate) struct HealthRules {
    pub judge: Judge,
    pub conditions: Vec<ConditionRule>,
    pub observed_state: Vec<ObservedField>,
}

#[derive(Default)]
pub(super) struct HealthCache {
    last: Option<Child>,
    /// The cache entry that `last` was judged from, if that verdict may be used again.
    serial: Option<u64>,
    watches_pods: bool,
    /// For facts that could not be read.
    backoff: Backoff,
}

/// The request for the facts that judging this object takes, if it takes any.
pub(super) fn facts_request(live: &Live) -> Option<Request> {
    let object = &*live.object;
    let is_pending_claim = object.is("", "PersistentVolumeClaim") && object["status"]["phase"] == "Pending";
    (is_pending_claim || !object.group_kind().is_built_in()).then(|| Request::HealthFacts(live.clone()))
}

pub(super) fn facts_from(response: Response) -> HealthFacts {
    match response {
        Ok(Reply::Facts(facts)) => facts,
        _ => HealthFacts { declares_status: Some(true), is_provisional: true, ..HealthFacts::default() },
    }
}

impl HealthCache {
    /// Whether the last verdict was on this cache entry, and has not expired.
    pub fn is_valid_for(&self, serial: u64, now: Timestamp) -> bool {
        self.serial == Some(serial)
            && self.last.as_ref().is_some_and(|child| child.verdict.recheck_at.is_none_or(|at| at > now))
    }

    pub fn invalidate(&mut self) {
        self.serial = None;
    }

    pub fn watches_pods(&self) -> bool {
        self.watches_pods
    }

    /// Judges a child. Returns the request to watch its pods, if only they can say what is wrong.
    pub fn update(
        &mut self,
        live: &Live,
        applied: bool,
        facts: &HealthFacts,
        rules: &HealthRules,
        cx: &mut Context<'_>,
    ) -> Option<Request> {
        let object = &*live.object;
        let context = facts.context(cx.now.timestamp);
        let mut child = Child { applied, ..Child::applied(object, rules.judge.judge(object, &context)) };
        child = child.repeating(&rules.conditions, &rules.observed_state, Some(object));

        self.serial = live.serial.filter(|_| !facts.is_provisional);
        if facts.is_provisional {
            cx.requeue.with_backoff(&mut self.backoff, cx.now);
        } else {
            self.backoff = Backoff::default();
        }

        let health = child.verdict.health;
        self.watches_pods = matches!(health, Health::InProgress | Health::Failed)
            && !child.verdict.stale
            && cause::is_explainable(&object.group_kind());
        let request = self.watches_pods.then(|| {
            let urgent = match &self.last {
                // Those who stop at Stalled need the cause with it.
                Some(last) => health == Health::Failed && last.verdict.health != Health::Failed,
                // A restart must not drop a cause from the status, only to write it again.
                None => health == Health::Failed || recorded(&child, cx).is_some_and(|old| old.health == health),
            };
            Request::WatchPods { workload: live.clone(), urgent }
        });
        restore_failed_job_cause(&mut child, object, cx);
        self.last = Some(child);
        request
    }

    /// The last verdict, with the cause that the child's pods now show.
    pub fn report(&self, cx: &mut Context<'_>) -> Option<Child> {
        let mut child = self.last.clone()?;
        if let Some(time) = child.verdict.recheck_at {
            cx.requeue.at(cx.now.instant_after(time), Priority::Health);
        }
        if self.watches_pods
            && let Some(cause) = cx.live.pod_report(&child.id()).cause
        {
            child.verdict = child.verdict.explained_by(&cause);
        }
        Some(child)
    }
}

fn recorded<'a>(child: &Child, cx: &Context<'a>) -> Option<&'a ChildStatus> {
    let id = child.id();
    cx.parent.status.children.iter().find(|old| old.name == id.name && old.id() == id)
}

/// A Job that gives up may delete its pods. After a restart, only the status still knows why they failed.
fn restore_failed_job_cause(child: &mut Child, job: &Value, cx: &Context<'_>) {
    if child.verdict.health != Health::Failed || !job.is("batch", "Job") {
        return;
    }
    let created = job.meta("creationTimestamp").parse::<Timestamp>().ok();
    let is_of_this_job = |old: &&ChildStatus| old.health == Health::Failed && old.last_transition_time >= created;
    if let Some(old) = recorded(child, cx).filter(is_of_this_job).filter(|old| old.reason != Child::APPLY_FAILED) {
        (child.verdict.reason, child.verdict.message) = (old.reason.clone(), old.message.clone());
    }
}
