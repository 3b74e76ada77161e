//! Reads what a verdict depends on besides the object itself.

use jiff::Timestamp;
use serde_json::Value;

use super::{Discovery, Error, Resource};
use crate::health::Context;
use crate::manifest::Object;
use crate::reconcile::HealthFacts;

/// Costs a request only for a pending claim, and once for each custom kind without a status subresource.
pub(crate) async fn health_facts(discovery: &Discovery, resource: &Resource, live: &Value) -> HealthFacts {
    let mut facts = HealthFacts::default();
    if !resource.kind.is_built_in() {
        let declared = if resource.has_status { Ok(true) } else { schema_has_status(discovery, resource).await };
        facts.is_provisional = declared.is_err();
        // The cautious guess: an object that is expected to report is not Current before it has.
        facts.declares_status = Some(declared.unwrap_or(true));
    }
    if resource.kind.is("", "PersistentVolumeClaim")
        && live["status"]["phase"] == "Pending"
        && let Some(class) = live["spec"]["storageClassName"].as_str().filter(|class| !class.is_empty())
    {
        let classes = Resource::known("storage.k8s.io/v1", "StorageClass", "storageclasses");
        match discovery.cluster.read(&classes, "", class).await {
            Ok(Some(class)) => facts.binds_on_first_consumer = class["volumeBindingMode"] == "WaitForFirstConsumer",
            // The claim will not change when the class appears, or becomes readable.
            Ok(None) | Err(_) => facts.is_provisional = true,
        }
    }
    facts
}

/// For commands, which judge afresh each time.
pub(crate) async fn health_context(
    discovery: &Discovery,
    resource: &Resource,
    live: &Value,
    now: Timestamp,
) -> Context {
    health_facts(discovery, resource, live).await.context(now)
}

async fn schema_has_status(discovery: &Discovery, resource: &Resource) -> Result<bool, Error> {
    if let Some(known) = discovery.declared_status.lock().get(resource) {
        return Ok(*known);
    }
    let crd = match discovery.cluster.read(&Resource::crds(), "", &resource.crd_name()).await {
        // Without the right to read CRDs, the subresource is all there is to go by.
        Err(error) if error.code() == Some(403) => Value::Null,
        crd => crd?.unwrap_or_default(),
    };
    let declared = crd["spec"]["versions"].items().iter().any(|version| {
        version["name"].as_str() == resource.api_version.rsplit('/').next()
            && version["schema"]["openAPIV3Schema"]["properties"]["status"].is_object()
    });
    discovery.declared_status.lock().insert(resource.clone(), declared);
    Ok(declared)
}
