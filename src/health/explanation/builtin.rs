//! The fields that the built-in rules read, and the nearest that a package rule comes to each.

use serde_json::Value;

use super::Reading;
use super::draft::Draft;
use crate::health::condition::{Condition, is_blank, text};
use crate::manifest::Object;

/// Counts and states, as paths with dots. Conditions are listed for every kind.
fn fields(object: &Value) -> &'static str {
    match object.kind() {
        "Deployment" | "StatefulSet" | "ReplicaSet" | "ReplicationController" => {
            "spec.replicas spec.paused spec.updateStrategy status.replicas status.updatedReplicas status.readyReplicas \
             status.availableReplicas"
        }
        "DaemonSet" => {
            "status.desiredNumberScheduled status.updatedNumberScheduled status.numberReady status.numberAvailable"
        }
        "Job" => "spec.completions spec.suspend status.succeeded",
        "Pod" => "spec.restartPolicy status.phase status.reason",
        "Service" | "Ingress" => "spec.type status.loadBalancer",
        _ => "spec.parentRefs status.phase",
    }
}

pub(super) fn readings(object: &Value) -> Vec<Reading> {
    let mut readings: Vec<_> = (fields(object).split(' '))
        .map(|path| (path, path.split('.').fold(object, |value, key| &value[key])))
        .filter(|(_, value)| !value.is_null())
        .map(|(path, value)| Reading::new(path, value.to_string()))
        .collect();
    let status = &object["status"];
    let entries = |list: &'static str| {
        status[list].items().iter().enumerate().map(move |(index, entry)| (format!("status.{list}[{index}]"), entry))
    };
    let holders = ["listeners", "parents", "ancestors"].into_iter().flat_map(entries);
    for (path, holder) in std::iter::once(("status".to_owned(), status)).chain(holders) {
        for condition in Condition::all(holder) {
            let says = format!("{} {}", condition.status_text(), condition.reason);
            readings.push(Reading::new(format!("{path}.conditions[{}]", condition.type_), says));
        }
    }
    for (path, container) in ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(entries) {
        for key in ["state", "lastState"] {
            // Not the whole state, whose termination message may hold a secret.
            for (state, details) in container[key].as_object().into_iter().flatten() {
                readings.push(Reading::new(format!("{path}.{key}"), format!("{state} {}", text(&details["reason"]))));
            }
        }
    }
    if readings.is_empty() {
        readings.push(Reading::new("status", if is_blank(status) { "absent" } else { "nothing about health" }));
    }
    readings
}

pub(super) fn draft(object: &Value) -> Draft {
    let holds = |holder: &str, type_: &str, status: &str| {
        format!("{holder}.conditions.exists(c, c.type == '{type_}' && c.status == '{status}')")
    };
    let is = |type_: &str| holds("status", type_, "True");
    let all_reach =
        |counts: [&str; 2], want: &str| counts.map(|count| format!("status.{count} == {want}")).join(" && ");
    let by_entry = |list: &str| {
        let refused = "c.type in ['Accepted', 'Attached', 'ResolvedRefs'] && c.status == 'False'";
        let failed = format!("status.{list}.exists(e, e.conditions.exists(c, {refused}))");
        (format!("status.{list}.all(e, {})", holds("e", "Accepted", "True")), Some(failed))
    };
    let status = &object["status"];
    let (current, failed) = match object.kind() {
        "Deployment" => (
            all_reach(["updatedReplicas", "availableReplicas"], "spec.replicas")
                + " && status.replicas == spec.replicas",
            Some("status.conditions.exists(c, c.reason == 'ProgressDeadlineExceeded')".to_owned()),
        ),
        "StatefulSet" => (
            all_reach(["replicas", "readyReplicas"], "spec.replicas")
                + " && status.currentRevision == status.updateRevision",
            None,
        ),
        "ReplicaSet" | "ReplicationController" => (all_reach(["replicas", "availableReplicas"], "spec.replicas"), None),
        "DaemonSet" => {
            (all_reach(["updatedNumberScheduled", "numberAvailable"], "status.desiredNumberScheduled"), None)
        }
        "Job" => (is("Complete"), Some(is("Failed"))),
        "Pod" => {
            let crashing = "status.containerStatuses.exists(c, c.state.waiting.reason == 'CrashLoopBackOff')";
            let current = format!("status.phase == 'Succeeded' || spec.restartPolicy == 'Always' && {}", is("Ready"));
            (current, Some(format!("status.phase == 'Failed' || {crashing}")))
        }
        kind if kind == "Ingress" || object["spec"]["type"] == "LoadBalancer" => {
            ("has(status.loadBalancer.ingress)".into(), None)
        }
        "PersistentVolume" | "PersistentVolumeClaim" => {
            ("status.phase in ['Available', 'Bound']".into(), Some("status.phase in ['Lost', 'Failed']".into()))
        }
        "HorizontalPodAutoscaler" => (is("AbleToScale"), None),
        "PodDisruptionBudget" => (
            "has(status.observedGeneration)".into(),
            Some("status.conditions.exists(c, c.reason == 'SyncFailed')".into()),
        ),
        "CertificateSigningRequest" => {
            ("has(status.certificate)".into(), Some(format!("{} || {}", is("Denied"), is("Failed"))))
        }
        "CustomResourceDefinition" => (is("Established"), Some(holds("status", "NamesAccepted", "False"))),
        "APIService" => (is("Available"), None),
        "GatewayClass" => (is("Accepted"), Some(holds("status", "Accepted", "False"))),
        "Gateway" | "ListenerSet" | "XListenerSet" => (is("Programmed"), Some(holds("status", "Accepted", "False"))),
        kind if kind.ends_with("Route") => by_entry("parents"),
        _ if status["ancestors"].is_array() => by_entry("ancestors"),
        _ if Condition::find(status, "Ready").is_some() => (is("Ready"), Some(is("Stalled"))),
        _ => ("true".into(), None),
    };
    Draft { in_progress: None, failed, current }
}
