//! Whether a child that is Current by its own status has also stayed healthy.
//!
//! Two things can hold it back. A workload's status counts a pod that keeps crashing whenever it is up, so after any
//! sign of trouble its pods are checked. And a package's `healthyFor` asks every child to stay Current for a time.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::request::PodReport;
use crate::api::{ChildStatus, FIELD_MANAGER, Status};
use crate::health::{Health, Verdict};
use crate::manifest::Object;
use crate::status::Child;

/// Stored times are cut to whole seconds, so what they date may be this much later.
const ROUNDING: SignedDuration = SignedDuration::from_secs(1);

#[derive(Default)]
pub(super) struct Stability {
    /// A workload's last state that was Current by its own status.
    last_current: Option<Fingerprint>,
    /// Whether its pods must be checked before it is Current again. A healthy install or upgrade never sets this.
    needs_pod_check: bool,
    /// Since when it has been Current without a break.
    current_since: Option<Timestamp>,
    /// When Rollcall last changed it. A change need not disturb its health, as with a ConfigMap.
    applied_at: Option<Timestamp>,
}

/// Hashes of one state of a workload.
#[derive(Clone, Copy)]
struct Fingerprint {
    /// The uid and the generation.
    spec: u64,
    /// The labels, the annotations and the counts in the status.
    content: u64,
    resource_version: u64,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Fingerprint {
    fn of(workload: &Value) -> Self {
        let metadata = ["labels", "annotations", "finalizers", "ownerReferences"].map(|key| &workload["metadata"][key]);
        let counts = workload["status"].as_object().into_iter().flatten().filter(|(key, _)| *key != "conditions");
        Self {
            spec: hash((workload.meta("uid"), workload.generation())),
            content: hash((metadata, Vec::from_iter(counts))),
            resource_version: hash(workload.meta("resourceVersion")),
        }
    }

    /// A new version that reads the same means that the status changed and changed back between two reconciles.
    fn has_flapped_since(self, earlier: Self) -> bool {
        (self.spec, self.content) == (earlier.spec, earlier.content)
            && self.resource_version != earlier.resource_version
    }
}

impl Stability {
    /// What the stored status says of a child that this process has not judged yet.
    pub fn restored(recorded: Option<&ChildStatus>, status: &Status) -> Self {
        let Some(recorded) = recorded else {
            // A status lists only so many children, and Ready vouches for the rest. A new one is held by `applied_at`.
            return Self { current_since: status.healthy.then_some(Timestamp::MIN), ..Self::default() };
        };
        let is_current = recorded.health == Health::Current;
        let is_stabilizing = recorded.reason == Child::STABILIZING;
        let current_since = if is_current && !is_stabilizing && recorded.spec_up_to_date {
            Some(Timestamp::MIN)
        } else {
            // A relapse that was over before it could be written moved only Ready's time.
            let withdrawn = status.ready().and_then(|ready| ready.last_transition_time);
            let since = recorded.last_transition_time.filter(|_| is_current);
            since.and_then(|since| since.max(withdrawn.unwrap_or(since)).checked_add(ROUNDING).ok())
        };
        let needs_pod_check = is_stabilizing || matches!(recorded.health, Health::InProgress | Health::Failed);
        Self { needs_pod_check, current_since, ..Self::default() }
    }

    /// Takes a state of the child. `is_current` is by its own status, and `has_pods` says whether pods can overrule that.
    pub fn observe(&mut self, object: &Value, is_current: bool, has_pods: bool) {
        let fingerprint = has_pods.then(|| Fingerprint::of(object));
        let has_relapsed = fingerprint
            .zip(self.last_current)
            .is_some_and(|(now, last)| if is_current { now.has_flapped_since(last) } else { now.spec == last.spec });
        self.needs_pod_check = has_pods && (self.needs_pod_check || has_relapsed);
        if is_current {
            self.last_current = fingerprint;
        }
        if has_relapsed || !is_current {
            self.current_since = None;
        }
        self.applied_at = applied_at(object);
    }

    /// Takes what a workload's pods show. `is_current` is by the workload's own status.
    pub fn observe_pods(&mut self, pods: &PodReport, is_current: bool) {
        if pods.crash.is_some() || (!is_current && pods.cause.is_some()) {
            (self.needs_pod_check, self.current_since) = (true, None);
        } else if is_current && !pods.is_pending && !pods.is_stale {
            self.needs_pod_check = false;
        }
    }

    pub fn needs_pod_check(&self) -> bool {
        self.needs_pod_check
    }

    /// For a child that is Current now: when it will have been so for `healthy_for`, unless it has been already.
    pub fn stable_at(&mut self, healthy_for: Duration, now: Timestamp) -> Option<Timestamp> {
        let since = *self.current_since.get_or_insert(now);
        let end = since.max(self.applied_at.unwrap_or(since)).checked_add(healthy_for).ok()?;
        (!healthy_for.is_zero() && now < end).then_some(end)
    }
}

/// The API server moves this time only when an apply changes something.
fn applied_at(object: &Value) -> Option<Timestamp> {
    let mut entries = object["metadata"]["managedFields"].items().iter();
    let ours = entries.find(|entry| entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply")?;
    ours["time"].as_str()?.parse::<Timestamp>().ok()?.checked_add(ROUNDING).ok()
}

/// A Deployment's first status for a new spec may still have the ProgressDeadlineExceeded of the one before. Whoever
/// stops at Stalled would then give up on a fix, or on a rollback.
pub(super) fn without_earlier_deadline(verdict: Verdict, object: &Value, now: Timestamp) -> Verdict {
    const SETTLING: SignedDuration = SignedDuration::from_secs(2);
    let is_exceeded = verdict.health == Health::Failed && verdict.reason == "ProgressDeadlineExceeded";
    let settled_at = is_exceeded.then(|| applied_at(object)?.checked_add(SETTLING).ok()).flatten();
    // The upper bound is for an API server whose clock is ahead.
    match settled_at.filter(|at| now < *at && at.duration_since(now) <= SETTLING + ROUNDING) {
        None => verdict,
        recheck_at => Verdict { recheck_at, ..Verdict::new(Health::InProgress, "RollingOut", "has just been changed") },
    }
}

/// The verdict on a child that is Current, but not yet for long enough.
pub(super) fn stabilizing(healthy_for: Duration) -> Verdict {
    let time = SignedDuration::try_from(healthy_for).unwrap_or(SignedDuration::MAX);
    Verdict::new(Health::Current, Child::STABILIZING, format!("must stay healthy for {time:#} (healthyFor)"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::manifest::decode;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Plays states such as `1+` (Current at generation 1) and `2-` (not Current at 2), each a new resource version.
    /// `L` labels the workload, `F` has its pods show a fault, and `K`, `P` and `S` are checks that found no crash:
    /// finished, pending and stale.
    fn needs_check(steps: &str) -> bool {
        let (mut stability, mut label) = (Stability::default(), 0);
        for (version, step) in steps.split(' ').enumerate() {
            let crash = Some(Verdict::new(Health::InProgress, "CrashLoopBackOff", ""));
            match step {
                "L" => label += 1,
                "F" => stability.observe_pods(&PodReport { crash, ..PodReport::default() }, false),
                "K" | "P" | "S" => {
                    let pods = PodReport { is_pending: step == "P", is_stale: step == "S", ..PodReport::default() };
                    stability.observe_pods(&pods, true);
                }
                _ => {
                    let (generation, is_current) = (step[..1].parse::<i64>().unwrap(), step.ends_with('+'));
                    let metadata =
                        json!({"generation": generation, "resourceVersion": version.to_string(), "labels": label});
                    stability.observe(
                        &json!({"metadata": metadata, "status": {"ready": is_current}}),
                        is_current,
                        true,
                    );
                }
            }
        }
        stability.needs_pod_check()
    }

    #[test]
    fn pods_are_checked_only_after_a_sign_of_trouble() {
        for (steps, expected) in [
            ("1- 1- 1+", false),
            ("1+ 2- 2- 2+", false),
            ("1+ 2+", false),
            ("1+ L 1+", false),
            ("1- F 1+", true),
            ("1- F 2- 2+", true),
            ("1+ 1- 1+", true),
            ("1+ 1+", true),
            ("1+ 1- 1+ P", true),
            ("1+ 1- 1+ S", true),
            ("1+ 1- 1+ K", false),
        ] {
            assert_eq!(needs_check(steps), expected, "{steps}");
        }
    }

    #[test]
    fn ready_vouches_for_a_child_that_the_status_has_no_room_for() {
        for (healthy, expected) in [(true, None), (false, Some(at(150)))] {
            let mut stability = Stability::restored(None, &Status { healthy, ..Status::default() });
            assert_eq!(stability.stable_at(Duration::from_secs(30), at(120)), expected);
        }
    }

    #[test]
    fn a_restart_resumes_the_wait_and_never_shortens_it() {
        // The child's health last changed at 100, and the restart is at 120.
        for (health, reason, ready_since, applied, expected) in [
            ("Current", "", 119, 50, None),
            ("Current", "Stabilizing", 90, 50, Some(131)),
            ("Current", "Stabilizing", 110, 50, Some(141)),
            ("Current", "Stabilizing", 90, 115, Some(146)),
            ("Current", "", 90, 115, Some(146)),
            ("InProgress", "LessAvailable", 90, 50, Some(150)),
        ] {
            let child = json!({
                "apiVersion": "v1", "kind": "ConfigMap", "name": "a", "health": health, "reason": reason,
                "lastTransitionTime": at(100), "specUpToDate": true,
            });
            let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": at(ready_since)});
            let status: Status = decode(&json!({"children": [child], "conditions": [ready]})).unwrap();
            let mut stability = Stability::restored(status.children.first(), &status);
            let entry = json!({"manager": FIELD_MANAGER, "operation": "Apply", "time": at(applied)});
            stability.observe(&json!({"metadata": {"managedFields": [entry]}}), true, false);
            let found = stability.stable_at(Duration::from_secs(30), at(120));
            assert_eq!(found, expected.map(at), "{health} {reason} {ready_since} {applied}");
            assert_eq!(stability.stable_at(Duration::ZERO, at(0)), None);
        }
    }
}
