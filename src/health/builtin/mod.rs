//! The kinds whose status Rollcall knows exactly.

mod gateway;
#[cfg(test)]
mod tests;
mod workload;

use jiff::Timestamp;
use serde_json::Value;

use super::condition::{Condition, is_blank, text};
use super::verdict::ERROR_GRACE_PERIOD;
use super::{Context, Health, Verdict, generation};
use crate::manifest::Object;
use crate::manifest::kinds;

/// The verdict, if the object is of such a kind.
pub(super) fn judge(object: &Value, context: &Context) -> Option<Verdict> {
    let status = &object["status"];
    Some(match (object.group(), object.kind()) {
        ("", "ConfigMap" | "Secret" | "ServiceAccount") => Verdict::current(),
        ("apps", "Deployment") => observed(object, workload::deployment),
        ("apps", "StatefulSet") => observed(object, workload::stateful_set),
        ("apps", "DaemonSet") => observed(object, workload::daemon_set),
        ("apps", "ReplicaSet") | ("", "ReplicationController") => observed(object, workload::replica_set),
        ("policy", "PodDisruptionBudget") => disruption_budget(object, context.now),
        ("batch", "Job") => workload::job(object),
        ("", "Pod") => workload::pod(object, context.now),
        ("", "Service") if object["spec"]["type"] == "LoadBalancer" => address(status, "load balancer"),
        ("networking.k8s.io", "Ingress") => address(status, "ingress controller"),
        ("", "PersistentVolumeClaim") => claim(object, context),
        ("", "PersistentVolume") => volume(status),
        ("", "Namespace") if status["phase"] == "Terminating" => {
            Verdict::new(Health::Terminating, "Terminating", "being deleted")
        }
        ("autoscaling", "HorizontalPodAutoscaler") => autoscaler(object),
        ("certificates.k8s.io", "CertificateSigningRequest" | "PodCertificateRequest") => certificate_request(status),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => definition(status),
        ("apiregistration.k8s.io", "APIService") => awaiting(status, "Available"),
        ("gateway.networking.k8s.io" | "gateway.networking.x-k8s.io", _) => gateway::judge(object, context.now)?,
        // Implementations of Gateway API give their own policies the same status.
        (_, kind) if kind.ends_with("Policy") && status["ancestors"][0]["ancestorRef"].is_object() => {
            gateway::judge(object, context.now)?
        }
        (kinds::GROUP, _) => rollcall(object),
        _ if is_parent_status(status) => rollcall(object),
        ("" | "apps" | "autoscaling" | "batch" | "policy", _) => plain(object),
        (group, _) if group.ends_with(".k8s.io") && object.group_kind().is_built_in() => plain(object),
        _ => return None,
    })
}

/// For kinds whose controller always sets `observedGeneration`. The API server fills in a status of zeros before that.
fn observed(object: &Value, judge: fn(&Value) -> Verdict) -> Verdict {
    match (object["status"]["observedGeneration"].as_i64(), object.generation()) {
        (None | Some(0), Some(_)) => Verdict::unreported(),
        (None, None) if is_blank(&object["status"]) => Verdict::unreported(),
        (Some(seen), Some(generation)) if seen != generation => generation::not_observed(),
        _ => judge(object),
    }
}

/// Current once one condition is True.
fn awaiting(status: &Value, type_: &str) -> Verdict {
    match Condition::find(status, type_) {
        None => Verdict::unreported(),
        Some(condition) if condition.is_true() => Verdict::current(),
        Some(condition) => condition.verdict(Health::InProgress),
    }
}

/// Kubernetes' other kinds work once they exist, unless they say otherwise.
fn plain(object: &Value) -> Verdict {
    let unready = Condition::find(&object["status"], "Ready").filter(|ready| !ready.is_true());
    generation::lag(object).or(unready.map(|ready| ready.verdict(Health::InProgress))).unwrap_or_else(Verdict::current)
}

fn address(status: &Value, giver: &str) -> Verdict {
    if !status["loadBalancer"]["ingress"].items().is_empty() {
        return Verdict::current();
    }
    let way_out = "if none will, annotate it with rollcall.dev/health: exists";
    Verdict::in_progress("NoAddress", format!("no {giver} has given it an address yet; {way_out}"))
}

fn claim(claim: &Value, context: &Context) -> Verdict {
    let is_wanted = claim.annotation("volume.kubernetes.io/selected-node").is_some()
        || !text(&claim["spec"]["volumeName"]).is_empty();
    match text(&claim["status"]["phase"]) {
        "Bound" => Verdict::current(),
        "Lost" => Verdict::failed("ClaimLost", "its volume no longer exists"),
        _ if context.binds_on_first_consumer && !is_wanted => {
            Verdict::new(Health::Current, "WaitForFirstConsumer", "binds when a pod uses it")
        }
        _ => Verdict::in_progress("NotBound", "not bound to a volume"),
    }
}

/// A budget that allows no disruption works as specified. One whose pods its controller cannot count does not.
fn disruption_budget(budget: &Value, now: Timestamp) -> Verdict {
    let blocked = Condition::with(&budget["status"], "DisruptionAllowed", false);
    let Some(failed) = blocked.filter(|blocked| blocked.reason == "SyncFailed") else {
        return observed(budget, |_| Verdict::current());
    };
    let verdict = Verdict::in_progress(failed.reason, format!("SyncFailed: {}", failed.message).trim_end_matches(": "));
    // A failed sync leaves observedGeneration as it was, so after a change the error may be about the earlier spec.
    if budget.generation() > Some(1) && budget["status"]["observedGeneration"].as_i64() < budget.generation() {
        return verdict;
    }
    verdict.failing_after(ERROR_GRACE_PERIOD, failed.since(), now)
}

fn volume(status: &Value) -> Verdict {
    match text(&status["phase"]) {
        "Available" | "Bound" => Verdict::current(),
        "Released" => Verdict::in_progress("Released", "its claim was deleted, and it has not been reclaimed"),
        "Failed" => Verdict::failed("ReclaimFailed", status["message"].as_str().unwrap_or("it cannot be reclaimed")),
        _ => Verdict::unreported(),
    }
}

/// Metrics come some time after the pods do, or never, and the workload runs without them.
fn autoscaler(autoscaler: &Value) -> Verdict {
    // autoscaling/v1 has no field for conditions.
    let annotated = (autoscaler.annotation("autoscaling.alpha.kubernetes.io/conditions"))
        .and_then(|json| serde_json::from_str::<Value>(json).ok())
        .map(|conditions| serde_json::json!({"conditions": conditions}));
    let status = annotated.as_ref().unwrap_or(&autoscaler["status"]);
    let unable = Condition::with(status, "AbleToScale", false).filter(|able| able.reason.starts_with("Failed"));
    let inactive = Condition::with(status, "ScalingActive", false);
    match (unable, inactive) {
        (Some(unable), _) => unable.verdict(Health::InProgress),
        (_, Some(inactive)) if inactive.reason.ends_with("Selector") => inactive.verdict(Health::InProgress),
        (_, Some(inactive)) if inactive.reason.starts_with("Failed") => {
            Verdict::new(Health::Current, "NoMetrics", "has no metrics to scale by")
        }
        // Its controller sets a condition on its first sync, which may find that the target is missing.
        _ if Condition::all(status).next().is_none() => Verdict::unreported(),
        _ => Verdict::current(),
    }
}

fn certificate_request(status: &Value) -> Verdict {
    let holds = |type_| Condition::with(status, type_, true);
    match holds("Denied").or(holds("Failed")) {
        Some(refused) => refused.verdict(Health::Failed),
        None if holds("Issued").is_some() || !is_blank(&status["certificate"]) => Verdict::current(),
        None if holds("Approved").is_some() => Verdict::in_progress("NotIssued", "approved, but not signed yet"),
        None => Verdict::in_progress("NotApproved", "not approved yet"),
    }
}

fn definition(status: &Value) -> Verdict {
    let refused = Condition::with(status, "NamesAccepted", false)
        .or(Condition::with(status, "Established", false).filter(|established| established.reason != "Installing"));
    refused.map_or_else(|| awaiting(status, "Established"), |refused| refused.verdict(Health::Failed))
}

/// The kinds that bundles define may be in any group, so they are known by their status.
fn is_parent_status(status: &Value) -> bool {
    let phases = ["Current", "InProgress", "Applying", "Failed", "VersionMismatch", "Terminating"];
    status["healthy"].is_boolean()
        && status["observedGeneration"].is_i64()
        && phases.contains(&text(&status["phase"]))
        && Condition::find(status, kinds::READY).is_some()
}

/// A parent's other conditions are its children's, and a bundle's RolledOut is about its parents.
fn rollcall(object: &Value) -> Verdict {
    let status = &object["status"];
    let stalled = Condition::with(status, kinds::STALLED, true).map(|stalled| stalled.verdict(Health::Failed));
    generation::lag(object).or(stalled).unwrap_or_else(|| match Condition::find(status, kinds::READY) {
        Some(ready) if ready.status.is_none() => ready.verdict(Health::InProgress).into_stale(),
        _ => awaiting(status, kinds::READY),
    })
}
