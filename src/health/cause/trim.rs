//! Cuts evidence down to what explaining needs, so that it is cheap to keep.

use serde_json::Value;

use super::revision::DEPLOYMENT_REVISION;
use crate::manifest::Object;

/// Trims a pod, a ReplicaSet or an Event. Labels stay, since evidence is found by selector.
pub(crate) fn trim(object: &mut Value) {
    keep(object, "/metadata", METADATA);
    keep(object, "/metadata/annotations", &[DEPLOYMENT_REVISION]);
    keep(object, "/metadata/ownerReferences", &["apiVersion", "kind", "name", "uid", "controller"]);
    if object.kind() == "Event" {
        keep(object, "", EVENT);
        return;
    }
    keep(object, "", &["apiVersion", "kind", "metadata", "spec", "status"]);
    keep(object, "/spec", &["replicas", "restartPolicy", "volumes", "schedulerName", "nodeName", "initContainers"]);
    keep(object, "/spec/initContainers", &["name", "restartPolicy"]);
    keep(object, "/spec/volumes", &["name", "persistentVolumeClaim"]);
    keep(object, "/status", STATUS);
    keep(object, "/status/conditions", &["type", "status", "reason", "message", "lastTransitionTime"]);
    for containers in ["/status/containerStatuses", "/status/initContainerStatuses"] {
        keep(object, containers, &["name", "image", "ready", "started", "restartCount", "state", "lastState"]);
    }
}

const METADATA: &[&str] = &[
    "name",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "labels",
    "annotations",
    "ownerReferences",
];
const EVENT: &[&str] = &[
    "apiVersion",
    "kind",
    "metadata",
    "involvedObject",
    "type",
    "reason",
    "message",
    "firstTimestamp",
    "lastTimestamp",
    "eventTime",
    "series",
];
const STATUS: &[&str] = &[
    "phase",
    "reason",
    "message",
    "conditions",
    "containerStatuses",
    "initContainerStatuses",
    "replicas",
    "observedGeneration",
];

/// Keeps only these fields of the map at `pointer`, or of each map in the list there.
fn keep(object: &mut Value, pointer: &str, fields: &[&str]) {
    match object.pointer_mut(pointer) {
        Some(Value::Object(map)) => map.retain(|key, _| fields.contains(&key.as_str())),
        Some(Value::Array(items)) => items.iter_mut().for_each(|item| keep(item, "", fields)),
        _ => {}
    }
}
