//! Pods and the kinds that run them.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::health::cause::{self, Evidence};
use crate::health::condition::{Condition, count, integer, is_blank, text, time};
use crate::health::{Health, Verdict, generation};

/// How long a pod may be unschedulable before that is a failure, as in kstatus.
const SCHEDULING_WINDOW: SignedDuration = SignedDuration::from_secs(15);

fn desired(object: &Value) -> i64 {
    integer(&object["spec"]["replicas"]).unwrap_or(1)
}

/// InProgress, if fewer pods are `what` than should be.
fn fewer(what: &str, have: &Value, want: i64) -> Option<Verdict> {
    let have = count(have);
    (have < want).then(|| Verdict::in_progress(format!("Less{what}"), format!("{what}: {have}/{want}")))
}

fn surplus(status: &Value, want: i64) -> Option<Verdict> {
    let extra = count(&status["replicas"]).saturating_sub(want);
    (extra > 0).then(|| Verdict::in_progress("ExtraPods", format!("Pending termination: {extra}")))
}

/// Adds why pods cannot be created, where the workload says so itself.
fn with_refusal(verdict: Verdict, status: &Value) -> Verdict {
    match cause::refusal(status) {
        Some(cause) => verdict.explained_by(&cause),
        None => verdict,
    }
}

pub(super) fn deployment(deployment: &Value) -> Verdict {
    let (spec, status, want) = (&deployment["spec"], &deployment["status"], desired(deployment));
    let progressing = Condition::find(status, "Progressing");
    let shortfall = fewer("Available", &status["availableReplicas"], want)
        .or_else(|| fewer("Updated", &status["updatedReplicas"], want))
        .or_else(|| surplus(status, want))
        .or_else(|| fewer("Ready", &status["readyReplicas"], want));
    let after = |why: &str| shortfall.as_ref().map_or(why.to_owned(), |short| format!("{}; {why}", short.message));
    if spec["paused"] == true && count(&status["updatedReplicas"]) < want {
        return Verdict::in_progress("Paused", after("the rollout is paused"));
    }
    if progressing.is_some_and(|progressing| progressing.reason == "ProgressDeadlineExceeded") {
        let verdict = Verdict::failed("ProgressDeadlineExceeded", after("progress deadline exceeded"));
        return with_refusal(verdict, status);
    }
    if let Some(shortfall) = shortfall {
        return with_refusal(shortfall, status);
    }
    // Without a deadline, or while paused, the controller does not say when a rollout is complete.
    let reports_completion = spec["paused"] != true
        && integer(&spec["progressDeadlineSeconds"]).is_some_and(|seconds| seconds != i64::from(i32::MAX));
    if reports_completion && !progressing.is_some_and(|it| it.is_true() && it.reason == "NewReplicaSetAvailable") {
        return Verdict::in_progress("RollingOut", "the new ReplicaSet is not available yet");
    }
    match Condition::with(status, "Available", false) {
        Some(unavailable) => unavailable.verdict(Health::InProgress),
        None => Verdict::current(),
    }
}

pub(super) fn stateful_set(set: &Value) -> Verdict {
    let (strategy, status, want) = (&set["spec"]["updateStrategy"], &set["status"], desired(set));
    let updated = || match (text(&strategy["type"]), count(&strategy["rollingUpdate"]["partition"])) {
        ("OnDelete", _) => None,
        (_, partition @ 1..) => fewer("Updated", &status["updatedReplicas"], want.saturating_sub(partition)),
        _ if status["updatedReplicas"].is_null() && status["currentRevision"] == status["updateRevision"] => {
            fewer("Updated", &status["currentReplicas"], want)
        }
        _ => fewer("Updated", &status["updatedReplicas"], want),
    };
    fewer("Ready", &status["readyReplicas"], want)
        .or_else(|| fewer("Available", status.get("availableReplicas")?, want))
        .or_else(updated)
        .or_else(|| surplus(status, want))
        .unwrap_or_else(Verdict::current)
}

pub(super) fn daemon_set(set: &Value) -> Verdict {
    let status = &set["status"];
    let Some(want) = integer(&status["desiredNumberScheduled"]) else { return Verdict::unreported() };
    let rolls = set["spec"]["updateStrategy"]["type"] != "OnDelete";
    fewer("Available", &status["numberAvailable"], want)
        .or_else(|| fewer("Updated", &status["updatedNumberScheduled"], want).filter(|_| rolls))
        .or_else(|| fewer("Ready", &status["numberReady"], want))
        .or_else(|| fewer("Scheduled", &status["currentNumberScheduled"], want))
        .unwrap_or_else(Verdict::current)
}

pub(super) fn replica_set(set: &Value) -> Verdict {
    let (status, want) = (&set["status"], desired(set));
    fewer("Available", &status["availableReplicas"], want)
        .or_else(|| fewer("Ready", &status["readyReplicas"], want))
        .or_else(|| surplus(status, want))
        .map(|shortfall| with_refusal(shortfall, status))
        .or_else(|| Some(Condition::with(status, "ReplicaFailure", true)?.verdict(Health::InProgress)))
        .unwrap_or_else(Verdict::current)
}

pub(super) fn job(job: &Value) -> Verdict {
    let (spec, status) = (&job["spec"], &job["status"]);
    let holds = |type_| Condition::with(status, type_, true);
    if let Some(failed) = holds("Failed") {
        return failed.verdict(Health::Failed);
    }
    if holds("Complete").is_some() {
        return Verdict::current();
    }
    match (spec["suspend"] == true, holds("Suspended").is_some()) {
        (true, true) => Verdict::new(Health::Current, "Suspended", "suspended"),
        _ if is_blank(status) => Verdict::unreported(),
        (true, false) => Verdict::in_progress("Suspending", "being suspended"),
        (false, _) => {
            let (done, want) = (count(&status["succeeded"]), integer(&spec["completions"]).unwrap_or(1));
            Verdict::in_progress("NotComplete", format!("Completed: {done}/{want}"))
        }
    }
}

pub(super) fn pod(pod: &Value, now: Timestamp) -> Verdict {
    let status = &pod["status"];
    let phase = text(&status["phase"]);
    if phase == "Succeeded" {
        return Verdict::current();
    }
    if cause::is_stale_pod(pod) {
        return generation::not_observed();
    }
    if phase == "Running" && Condition::with(status, "Ready", true).is_some() {
        return match text(&pod["spec"]["restartPolicy"]) {
            "Never" | "OnFailure" => Verdict::in_progress("NotComplete", "running, and meant to finish"),
            _ => cause::recently_crashed(pod, &Evidence::default(), now).unwrap_or_else(Verdict::current),
        };
    }
    if phase.is_empty() {
        return Verdict::unreported();
    }
    let mut verdict = match cause::of_pod(pod) {
        Some(verdict) => verdict,
        None if phase == "Running" => Verdict::in_progress("NotReady", "running, but not ready"),
        None => Verdict::in_progress(phase, format!("phase is {phase}")),
    };
    if phase == "Failed" || cause::is_crash_looping(pod) {
        verdict.health = Health::Failed;
    } else if verdict.reason == "Unschedulable" {
        return verdict.failing_after(SCHEDULING_WINDOW, time(&pod["metadata"]["creationTimestamp"]), now);
    }
    verdict
}
