//! Events about parents and bundles.

use serde_json::{Value, json};

use crate::api::{FIELD_MANAGER, whole_seconds};
use crate::cluster::{Cluster, Resource};
use crate::manifest::Object;
use crate::status::clip;

/// The API server refuses a longer message.
pub(super) const MAX_BYTES: usize = 1024;

/// An Event that cannot be created is dropped, since the status says the same.
pub(super) async fn create(cluster: &Cluster, object: &Value, type_: &str, reason: &str, message: &str) {
    let (id, now) = (object.id(), whole_seconds(jiff::Timestamp::now()));
    let event = json!({
        "metadata": {
            "generateName": format!("{}.", clip(&id.name, 200).trim_end_matches(['.', '-'])),
            "namespace": if id.namespace.is_empty() { "default" } else { &id.namespace },
        },
        "involvedObject": {
            "apiVersion": object.api_version(),
            "kind": id.kind.kind,
            "namespace": id.namespace,
            "name": id.name,
            "uid": object.meta("uid"),
        },
        "type": type_,
        "reason": reason,
        "message": clip(message, MAX_BYTES),
        "source": {"component": FIELD_MANAGER},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    if let Err(error) = cluster.create(&Resource::known("v1", "Event", "events"), &event).await {
        tracing::debug!(object = %id, %error, "the Event was not recorded");
    }
}
