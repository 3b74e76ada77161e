//! Why a workload is not healthy, down to the pod.

mod container;
mod event;
mod fault;
#[cfg(test)]
mod kubelet_tests;
mod pod;
mod pull;
mod revision;
mod termination;
#[cfg(test)]
mod tests;
mod trim;

use jiff::Timestamp;
use serde_json::Value;

use fault::{Fault, Rank};
pub(super) use pod::{is_crash_looping, is_stale as is_stale_pod};
pub(crate) use trim::trim;

use super::condition::{Condition, time};
use super::verdict::MAX_MESSAGE_BYTES;
use super::{Health, Verdict};
use crate::manifest::{GroupKind, Object};

/// The objects around a workload. It may hold other workloads' objects too.
#[derive(Clone, Debug, Default)]
pub(crate) struct Evidence {
    pub pods: Vec<Value>,
    pub replica_sets: Vec<Value>,
    /// Events of the core group: Warnings, and for a claim also those of type Normal.
    pub events: Vec<Value>,
}

/// The root cause of a workload's trouble.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cause {
    pub reason: String,
    /// May quote a container's termination message. Mask it before it is cut or its white space is changed.
    pub message: String,
    /// The current revision's pods that are in trouble; the one that `message` describes comes first.
    pub pods: Vec<PodCause>,
    /// True for a bare pod, whose verdict describes the same fault in less detail.
    replaces_message: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PodCause {
    pub name: String,
    pub reason: String,
    pub message: String,
    pub created: Option<Timestamp>,
}

pub(crate) fn is_explainable(kind: &GroupKind) -> bool {
    matches!(
        (kind.group.as_str(), kind.kind.as_str()),
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
            | ("batch", "Job")
            | ("", "Pod" | "PersistentVolumeClaim")
    )
}

/// Whether this kind's status counts a pod as ready whenever it is up, even between two crashes.
pub(crate) fn keeps_pods_running(kind: &GroupKind) -> bool {
    kind.group == "apps" && is_explainable(kind)
}

fn created(pod: &Value) -> Option<Timestamp> {
    time(&pod["metadata"]["creationTimestamp"])
}

/// The root cause, if there is more to say than that pods are still starting.
pub(crate) fn explain(workload: &Value, evidence: &Evidence) -> Option<Cause> {
    match workload.kind() {
        "PersistentVolumeClaim" => return Some(event::of_claim(workload, &evidence.events)?.into_cause(Vec::new())),
        "Pod" => {
            let cause = pod::fault(workload, &evidence.events)?.into_cause(Vec::new());
            return Some(Cause { replaces_message: true, ..cause });
        }
        _ => {}
    }
    let owner = revision::owner_of_pods(workload, &evidence.replica_sets);
    let owned = owner.map_or_else(Vec::new, |owner| revision::owned_pods(owner, &evidence.pods));
    let faults = pod_faults(workload, &owned, &evidence.events);
    let note = |pod| match revision::is_outdated(workload, pod) {
        true => "; this pod of an earlier revision holds up the rollout until it is deleted",
        false => "",
    };
    let pods = faults.iter().map(|(pod, fault)| PodCause {
        name: pod.name().to_owned(),
        reason: fault.reason.clone(),
        message: fault.message(note(pod)),
        created: created(pod),
    });
    let pods = pods.collect();
    let refused = (owner.and_then(|owner| refusal(&owner["status"])).or_else(|| refusal(&workload["status"])))
        .or_else(|| Some(event::of_creator(owner?, &owned, &evidence.events)?.into_cause(Vec::new())));
    if let Some(refused) = refused {
        return Some(Cause { pods, ..refused });
    }
    let (pod, fault) = faults.first()?;
    let message = fault.message(&format!("{} (pod {})", note(pod), pod.name()));
    Some(Cause { reason: fault.reason.clone(), message, pods, replaces_message: false })
}

/// The faults of a workload's pods, the most telling first.
fn pod_faults<'a>(workload: &Value, owned: &[&'a Value], events: &[Value]) -> Vec<(&'a Value, Fault)> {
    let newest_ready = owned.iter().filter(|pod| pod::is_ready(pod)).filter_map(|pod| created(pod)).max();
    let mut faults: Vec<_> = (revision::relevant(workload, owned).into_iter())
        .filter_map(|pod| {
            let fault = pod::fault(pod, events)?;
            // Only a Job's pods fail by themselves. Any other's are restarted, unless the node ends them.
            let is_dead = pod["status"]["phase"] == "Failed" && workload.kind() != "Job";
            Some((pod, if is_dead { fault.ranked(Rank::DeadPod) } else { fault }))
        })
        // A dead pod explains nothing once a later one has become ready.
        .filter(|(pod, fault)| fault.rank != Rank::DeadPod || newest_ready <= created(pod))
        .collect();
    // The oldest pod stays the oldest, so the choice does not move as others come and go.
    faults.sort_by_key(|(pod, fault)| (fault.rank, created(pod), pod.name()));
    faults
}

/// An InProgress verdict, if a current pod of the workload has crashed and has not stayed up for long enough since.
/// It is meant to replace a Current one: the workload's own status counts such a pod whenever it happens to be up.
///
/// The message is the same whether the container is up or down. `recheck_at` is set while it is up. A Job gets `None`,
/// since it is Current only when it is complete.
pub(crate) fn recently_crashed(workload: &Value, evidence: &Evidence, now: Timestamp) -> Option<Verdict> {
    let (crash, suffix) = match workload.kind() {
        "Job" => return None,
        "Pod" => (pod::recent_crash(workload, &evidence.events, now)?, String::new()),
        _ => {
            let owner = revision::owner_of_pods(workload, &evidence.replica_sets)?;
            let (pod, crash) = (revision::owned_pods(owner, &evidence.pods).into_iter())
                .filter(|pod| !revision::is_outdated(workload, pod))
                .filter_map(|pod| Some((pod, pod::recent_crash(pod, &evidence.events, now)?)))
                .min_by_key(|(pod, _)| (created(pod), pod.name()))?;
            (crash, format!(" (pod {})", pod.name()))
        }
    };
    let message = crash.fault.message(&suffix);
    Some(Verdict { message, recheck_at: crash.stable_at, ..crash.fault.verdict(Health::InProgress) })
}

/// Why pods or a ReplicaSet cannot be created, as a Deployment's or a ReplicaSet's own status has it.
pub(super) fn refusal(status: &Value) -> Option<Cause> {
    let refused = Condition::with(status, "ReplicaFailure", true)
        .or(Condition::with(status, "Progressing", false).filter(|it| it.reason == "ReplicaSetCreateError"))?;
    let reason = if refused.reason.is_empty() { refused.type_ } else { refused.reason };
    Some(event::refused(reason, refused.message).into_cause(Vec::new()))
}

/// An InProgress verdict with what a pod's own status says is wrong with it.
pub(super) fn of_pod(pod: &Value) -> Option<Verdict> {
    Some(pod::fault(pod, &[])?.verdict(Health::InProgress))
}

impl Verdict {
    /// In place of Current, for a workload whose pods are to be checked for crashes and have not been yet.
    pub(crate) fn pods_unchecked() -> Self {
        Self::in_progress("PodsUnchecked", "its pods have not been checked for crashes yet")
    }

    /// This verdict with its root cause. The health stays. A verdict that has the cause's reason is explained already.
    pub(crate) fn explained_by(self, cause: &Cause) -> Self {
        if self.reason == cause.reason && !cause.replaces_message {
            return self;
        }
        // The cause is never cut to fit, because it may hold a secret that is yet to be masked.
        let both = format!("{}; {}", self.message, cause.message);
        let keeps_own = !cause.replaces_message && !self.message.is_empty() && both.len() <= MAX_MESSAGE_BYTES;
        let message = if keeps_own { both } else { cause.message.clone() };
        Self { message, stale: self.stale, recheck_at: self.recheck_at, ..Self::new(self.health, &cause.reason, "") }
    }
}
