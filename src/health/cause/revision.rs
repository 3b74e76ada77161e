//! Which pods are a workload's own, and of its current revision.

use serde_json::Value;

use crate::health::condition::count;
use crate::manifest::Object;

pub(super) const DEPLOYMENT_REVISION: &str = "deployment.kubernetes.io/revision";
const REVISION_HASH: &str = "controller-revision-hash";
const TEMPLATE_GENERATION: &str = "pod-template-generation";

fn owns(owner: &Value, object: &Value) -> bool {
    let uid = owner.meta("uid");
    !uid.is_empty() && object["metadata"]["ownerReferences"].items().iter().any(|reference| reference["uid"] == uid)
}

/// The object that creates the workload's new pods: itself, or a Deployment's newest ReplicaSet.
pub(super) fn owner_of_pods<'a>(workload: &'a Value, replica_sets: &'a [Value]) -> Option<&'a Value> {
    if workload.kind() != "Deployment" {
        return Some(workload);
    }
    let revision = |object: &Value| object.annotation(DEPLOYMENT_REVISION)?.parse::<u64>().ok();
    let newest = replica_sets.iter().filter(|set| owns(workload, set)).max_by_key(|set| revision(set))?;
    // Otherwise the newest has not been seen yet.
    (revision(newest) >= revision(workload)).then_some(newest)
}

pub(super) fn owned_pods<'a>(owner: &Value, pods: &'a [Value]) -> Vec<&'a Value> {
    pods.iter().filter(|pod| owns(owner, pod)).collect()
}

/// Whether a pod is of a revision that its StatefulSet or DaemonSet has moved on from.
pub(super) fn is_outdated(workload: &Value, pod: &Value) -> bool {
    let status = &workload["status"];
    let (has, wanted) = match workload.kind() {
        "StatefulSet" => (pod.label(REVISION_HASH), status["updateRevision"].as_str()),
        // After a rollback, pods that are up to date may carry an earlier generation.
        "DaemonSet" if count(&status["updatedNumberScheduled"]) < count(&status["desiredNumberScheduled"]) => {
            (pod.label(TEMPLATE_GENERATION), workload.annotation("deprecated.daemonset.template.generation"))
        }
        _ => return false,
    };
    has.zip(wanted).is_some_and(|(has, wanted)| has != wanted)
}

/// Those of a workload's own pods that matter to its present spec.
pub(super) fn relevant<'a>(workload: &Value, pods: &[&'a Value]) -> Vec<&'a Value> {
    // A Job that gives up deletes its running pods, and only they show why. A StatefulSet cannot replace a pod until
    // it is gone, which on a node that is down it never is.
    let living = pods.iter().copied().filter(|pod| match workload.kind() {
        "Job" => true,
        "StatefulSet" if super::pod::is_on_unready_node(pod) => true,
        _ => !pod.is_terminating(),
    });
    let (outdated, current): (Vec<_>, Vec<_>) = living.partition(|pod| is_outdated(workload, pod));
    // An ordered StatefulSet does not replace a pod until it is ready, so a broken old one holds up the fixed spec.
    let waits_for_old = workload.kind() == "StatefulSet" && workload["spec"]["podManagementPolicy"] != "Parallel";
    if waits_for_old && current.iter().all(|pod| super::pod::is_healthy(pod)) { outdated } else { current }
}
