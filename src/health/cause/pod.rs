//! What is wrong with one pod.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::container::{Crash, containers};
use super::event;
use super::fault::{Fault, Rank};
use crate::health::condition::{Condition, integer, text};
use crate::manifest::Object;

/// Events about what precedes a pod's containers, latest step first: a failure there shows that earlier steps passed.
const SETUP_REASONS: &[&str] = &[
    "FailedCreatePodSandBox",
    "FailedMapVolume",
    "FailedMount",
    "FailedAttachVolume",
    "FailedCreatePodContainer",
    "NetworkNotReady",
];
/// The kubelet reports a failure that persists at least every five minutes.
const SETUP_EVENT_LIFETIME: SignedDuration = SignedDuration::from_mins(11);

pub(super) fn is_ready(pod: &Value) -> bool {
    Condition::with(&pod["status"], "Ready", true).is_some()
}

pub(super) fn is_healthy(pod: &Value) -> bool {
    pod["status"]["phase"] == "Succeeded" || is_ready(pod)
}

fn has_ended(pod: &Value) -> bool {
    matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
}

/// Whether the kubelet has yet to report on the pod's latest spec. It never does for one that has ended, and deletion
/// raises the generation without changing the spec.
pub(in crate::health) fn is_stale(pod: &Value) -> bool {
    let seen = integer(&pod["status"]["observedGeneration"]).filter(|seen| *seen > 0);
    seen.is_some() && seen < pod.generation() && !has_ended(pod) && !pod.is_terminating()
}

/// When a node stops reporting, the node controller sets its pods' Ready to False and changes nothing else.
pub(super) fn is_on_unready_node(pod: &Value) -> bool {
    let status = &pod["status"];
    let mains = status["containerStatuses"].items();
    let is_marked = Condition::with(status, "Ready", false)
        .is_some_and(|ready| matches!(ready.reason, "" | "NodeNotReady"))
        && !mains.is_empty()
        && mains.iter().all(|container| container["ready"] == true);
    !has_ended(pod) && (is_marked || status["reason"] == "NodeLost")
}

pub(super) fn fault(pod: &Value, events: &[Value]) -> Option<Fault> {
    if is_healthy(pod) {
        return None;
    }
    if is_on_unready_node(pod) {
        let node = pod["spec"]["nodeName"].as_str().map_or("its node".to_owned(), |name| format!("the node {name}"));
        return Some(Fault::with_detail("NodeNotReady", &format!("{node} is not ready")));
    }
    if is_stale(pod) {
        return None;
    }
    let of_containers = || containers(pod).filter_map(|container| container.fault(events)).min_by_key(|it| it.rank);
    if pod["status"]["phase"] == "Failed" {
        return disruption(pod).or_else(of_containers).or_else(|| {
            let lost = Fault::with_detail("ContainerStatusUnknown", "the node lost track of its containers");
            containers(pod).any(|container| container.is_lost()).then(|| lost.ranked(Rank::DeadPod))
        });
    }
    scheduling_fault(pod).or_else(|| setup_fault(pod, events)).or_else(of_containers).or_else(|| {
        let ready = Condition::with(&pod["status"], "Ready", false)?;
        (ready.reason == "ReadinessGatesNotReady").then(|| Fault::with_detail(ready.reason, ready.message))
    })
}

/// Why a pod was ended from outside: by eviction, preemption, a node's shutdown or its own deadline.
fn disruption(pod: &Value) -> Option<Fault> {
    let status = &pod["status"];
    let (reason, message) = match text(&status["reason"]) {
        "" => Condition::with(status, "DisruptionTarget", true).map(|target| (target.reason, target.message))?,
        reason => (reason, text(&status["message"])),
    };
    Some(Fault::with_detail(reason, message).ranked(Rank::DeadPod))
}

fn scheduling_fault(pod: &Value) -> Option<Fault> {
    let status = &pod["status"];
    let Some(scheduled) = Condition::find(status, "PodScheduled") else {
        // Every pod waits a moment for the default scheduler, so naming that one would cost each install a write.
        let is_unassigned = status["phase"] == "Pending" && text(&pod["spec"]["nodeName"]).is_empty();
        let name =
            pod["spec"]["schedulerName"].as_str().filter(|name| is_unassigned && *name != "default-scheduler")?;
        let detail = format!("the scheduler {name:?} has not taken it; is it running?");
        return Some(Fault::with_detail("NotScheduled", &detail).ranked(Rank::Starting));
    };
    if scheduled.status != Some(false) || status["phase"] == "Running" {
        return None;
    }
    // The sentences after the first say what else the scheduler tried in vain, such as preemption.
    let mut detail =
        scheduled.message.find(". ").map_or(scheduled.message, |end| &scheduled.message[..=end]).to_owned();
    let volumes = pod["spec"]["volumes"].items().iter();
    let claims: Vec<_> = volumes.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str()).collect();
    if detail.contains("unbound") && !claims.is_empty() {
        detail = format!("{detail} Its claims: {}", claims.join(", "));
    }
    Some(Fault::with_detail(if scheduled.reason.is_empty() { "Unschedulable" } else { scheduled.reason }, &detail))
}

/// Volumes and the network are set up before any container starts, and again after a reboot. They fail only in events.
fn setup_fault(pod: &Value, events: &[Value]) -> Option<Fault> {
    let sandbox = Condition::find(&pod["status"], "PodReadyToStartContainers");
    // Before Kubernetes 1.29 there is no such condition, but a container that runs or fails shows the same.
    let is_set_up = sandbox.map_or_else(
        || containers(pod).any(|container| container.is_running() || container.fault(&[]).is_some()),
        |sandbox| sandbox.is_true(),
    );
    if is_set_up {
        return None;
    }
    // Beside each volume's own error, the kubelet reports that volumes in general timed out.
    let is_summary = |event: &Value| {
        let message = event::message(event);
        message.starts_with("Unable to attach or mount") || message.contains("failed to sync")
    };
    let failures = || event::about(pod, events, SETUP_REASONS, None);
    let newest = failures().filter(|event| !is_summary(event)).filter_map(event::last_seen).max();
    let oldest_in_force = newest.and_then(|newest| newest.checked_sub(SETUP_EVENT_LIFETIME).ok());
    // Several failures may recur in turn, so taking the latest would make the message alternate.
    let event = failures().filter(|event| event::last_seen(event) >= oldest_in_force).min_by_key(|event| {
        let step = SETUP_REASONS.iter().position(|reason| event["reason"] == *reason);
        (is_summary(event), step, without_ids(event::message(event)))
    })?;
    Some(Fault::with_detail(text(&event["reason"]), &without_ids(event::message(event))))
}

/// Every attempt to create a sandbox has an id of its own, of 64 hexadecimal digits.
fn without_ids(message: &str) -> String {
    let ids = message.split(|c: char| !c.is_ascii_hexdigit()).filter(|digits| digits.len() == 64);
    ids.fold(message.to_owned(), |message, id| message.replace(id, "*"))
}

pub(in crate::health) fn is_crash_looping(pod: &Value) -> bool {
    containers(pod).any(|container| container.is_crash_looping())
}

/// The first container of a live pod that has crashed and not stayed up since.
pub(super) fn recent_crash(pod: &Value, events: &[Value], now: Timestamp) -> Option<Crash> {
    if has_ended(pod) || pod.is_terminating() {
        return None;
    }
    containers(pod).filter_map(|container| container.recent_crash(events, now)).min_by_key(|crash| crash.fault.rank)
}
