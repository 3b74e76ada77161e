//! The verdict on one live child, cached until that child changes.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::request::{Context, HealthFacts, Live, Reply, Request, Response};
use super::stability::{self, Stability};
use super::timing::Priority;
use crate::api::ChildStatus;
use crate::api::repeat::{ConditionRule, ObservedField};
use crate::backoff::Backoff;
use crate::health::{Health, Judge, Verdict, cause};
use crate::manifest::Object;
use crate::plan::hook::HookPhase;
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
    last: Option<Judged>,
    /// The cache entry that `last` was judged from, if that verdict may be used again.
    serial: Option<u64>,
    watches_pods: bool,
    /// Whether it is a workload that a crashed pod keeps from being Current.
    has_pods: bool,
    stability: Stability,
    healthy_for: Duration,
    /// For facts that could not be read.
    backoff: Backoff,
}

/// Nearly every child is Current with nothing more to say, and then its names are all that is kept.
enum Judged {
    /// Its API version, kind, namespace, name and version label, a line each.
    Plain(Box<str>),
    Other(Box<Child>),
}

impl Judged {
    fn new(child: Child) -> Self {
        let Child { api_version, kind, namespace, name, version, .. } = &child;
        let plain = Self::Plain([api_version, kind, namespace, name, version].map(String::as_str).join("\n").into());
        if plain.child() == child { plain } else { Self::Other(child.into()) }
    }

    fn child(&self) -> Child {
        let mut names = match self {
            Self::Plain(names) => names.split('\n'),
            Self::Other(child) => return Child::clone(child),
        };
        let [api_version, kind, namespace, name, version] = std::array::from_fn(|_| names.next().unwrap_or_default());
        let (verdict, version) = (Verdict::new(Health::Current, "", ""), version.to_owned());
        Child { verdict, version, applied: true, ..Child::missing(api_version, kind, namespace, name) }
    }

    /// None for a plain one.
    fn verdict(&self) -> Option<&Verdict> {
        if let Self::Other(child) = self { Some(&child.verdict) } else { None }
    }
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
            && self
                .last
                .as_ref()
                .is_some_and(|last| last.verdict().and_then(|it| it.recheck_at).is_none_or(|at| at > now))
    }

    pub fn invalidate(&mut self) {
        self.serial = None;
    }

    pub fn has_verdict(&self) -> bool {
        self.last.is_some()
    }

    pub fn watches_pods(&self) -> bool {
        self.watches_pods
    }

    /// Judges a child. Returns the request to watch its pods, if only they can say what is wrong, or that nothing is.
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
        let verdict = rules.judge.judge_with_crd(object, &context, facts.crd.as_deref());
        let verdict = stability::without_earlier_deadline(verdict, object, cx.now.timestamp);
        let mut child = Child { applied, ..Child::applied(object, verdict) };
        child = child.repeating(&rules.conditions, &rules.observed_state, Some(object));

        self.serial = live.serial.filter(|_| !facts.is_provisional);
        if facts.is_provisional {
            cx.requeue.with_backoff(&mut self.backoff, cx.now);
        } else {
            self.backoff = Backoff::default();
        }

        self.has_pods = rules.judge.reads_pods(object);
        // A hook runs to its end, and has nothing to keep up.
        self.healthy_for = if HookPhase::of_live(object).is_some() { Duration::ZERO } else { rules.judge.healthy_for };
        // Only these need the stored status, and to search it for every child of a large parent would be slow.
        if self.last.is_none() && (self.has_pods || !self.healthy_for.is_zero()) {
            self.stability = Stability::restored(recorded(&child, cx), &cx.parent.status);
        }
        if self.watches_pods && self.has_pods {
            self.stability.observe_pods(&cx.live.pod_report(&child.id()), false);
        }
        self.stability.observe(object, child.is_current(), self.has_pods);

        let health = child.verdict.health;
        self.watches_pods = match health {
            Health::Current => self.stability.needs_pod_check(),
            Health::InProgress | Health::Failed => !child.verdict.stale && cause::is_explainable(&object.group_kind()),
            _ => false,
        };
        let request = self.watches_pods.then(|| {
            let urgent = match &self.last {
                _ if health == Health::Current => true,
                // Those who stop at Stalled need the cause with it.
                Some(last) => health == Health::Failed && last.verdict().is_none_or(|it| it.health != Health::Failed),
                // A restart must not drop a cause from the status, only to write it again.
                None => health == Health::Failed || recorded(&child, cx).is_some_and(|old| old.health == health),
            };
            Request::WatchPods { workload: live.clone(), urgent }
        });
        restore_failed_job_cause(&mut child, object, cx);
        self.last = Some(Judged::new(child));
        request
    }

    /// The last verdict, with what the child's pods now show, and whether it has been healthy for long enough.
    pub fn report(&mut self, cx: &mut Context<'_>) -> Option<Child> {
        let mut child = self.last.as_ref()?.child();
        if let Some(time) = child.verdict.recheck_at {
            cx.requeue.at(cx.now.instant_after(time), Priority::Health);
        }
        if self.watches_pods {
            child.verdict = self.with_pods(&child, cx);
        }
        if child.is_current()
            && let Some(time) = self.stability.stable_at(self.healthy_for, cx.now.timestamp)
            && child.applied
        {
            cx.requeue.at(cx.now.instant_after(time), Priority::Health);
            (child.verdict, child.is_stabilizing) = (stability::stabilizing(self.healthy_for), true);
        }
        Some(child)
    }

    fn with_pods(&mut self, child: &Child, cx: &Context<'_>) -> Verdict {
        let (pods, own) = (cx.live.pod_report(&child.id()), child.verdict.clone());
        if self.has_pods {
            self.stability.observe_pods(&pods, child.is_current());
            self.watches_pods = !child.is_current() || self.stability.needs_pod_check();
        }
        match (pods.crash.filter(|_| self.has_pods), pods.cause) {
            // It reads the same whether the container is up or down, so restarts cause no write.
            (Some(crash), _) if own.health != Health::Failed => crash,
            _ if child.is_current() && self.watches_pods => Verdict::pods_unchecked(),
            (_, Some(cause)) if !child.is_current() => own.explained_by(&cause),
            _ => own,
        }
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
