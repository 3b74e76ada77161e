//! Reads what a verdict depends on besides the object itself.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::{Cluster, Discovery, Error, Resource};
use crate::health::{CrdHints, Judge};
use crate::manifest::Object;
use crate::reconcile::HealthFacts;

/// Costs a request only for a pending claim, and once for each custom kind that the general judge gets.
///
/// `watched_since` is when the caller's watch of this kind last connected. The API server ends a kind's watches when
/// its CRD changes, so hints that were read before then may be out of date.
pub(crate) async fn health_facts(
    discovery: &Discovery,
    resource: &Resource,
    live: &Value,
    watched_since: Option<Instant>,
) -> HealthFacts {
    let mut facts = HealthFacts::default();
    if Judge::default().reads_crd(live) {
        match discovery.crd_hints.get(&discovery.cluster, resource, watched_since).await {
            Ok(crd) => facts.crd = crd,
            Err(_) => facts.is_provisional = true,
        }
        // After a failed read, the cautious guess: an object that is expected to report is not Current before it has.
        let in_schema = facts.crd.as_ref().is_some_and(|crd| crd.declares_status);
        facts.declares_status = Some(resource.has_status || in_schema || facts.is_provisional);
    }
    if resource.kind.is("", "PersistentVolumeClaim")
        && live["status"]["phase"] == "Pending"
        && let Some(class) = live["spec"]["storageClassName"].as_str().filter(|class| !class.is_empty())
    {
        match discovery.cluster.read(&Resource::storage_classes(), "", class).await {
            Ok(Some(class)) => facts.binds_on_first_consumer = class["volumeBindingMode"] == "WaitForFirstConsumer",
            // The claim will not change when the class appears, or becomes readable.
            Ok(None) | Err(_) => facts.is_provisional = true,
        }
    }
    facts
}

/// The hints of each CRD that has been read, by its name. Callers that ask at the same time share one request.
#[derive(Default)]
pub(crate) struct CrdHintCache(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<CachedHints>>>>>);

struct CachedHints {
    read_at: Instant,
    /// Empty if there is no such CRD, as for an aggregated API, or no right to read it.
    by_version: HashMap<String, Arc<CrdHints>>,
}

impl CrdHintCache {
    pub fn invalidate(&self, crd_name: &str) {
        self.0.lock().remove(crd_name);
    }

    async fn get(
        &self,
        cluster: &Cluster,
        resource: &Resource,
        not_before: Option<Instant>,
    ) -> Result<Option<Arc<CrdHints>>, Error> {
        let slot = self.0.lock().entry(resource.crd_name()).or_default().clone();
        let mut slot = slot.lock().await;
        let cached = match slot.take().filter(|cached| Some(cached.read_at) >= not_before) {
            Some(cached) => cached,
            None => CachedHints::read(cluster, &resource.crd_name()).await?,
        };
        let version = resource.api_version.rsplit('/').next().unwrap_or_default();
        Ok(slot.insert(cached).by_version.get(version).cloned())
    }
}

impl CachedHints {
    async fn read(cluster: &Cluster, name: &str) -> Result<Self, Error> {
        let read_at = Instant::now();
        let crd = match cluster.read(&Resource::crds(), "", name).await {
            Err(error) if error.code() == Some(403) => Value::Null,
            crd => crd?.unwrap_or_default(),
        };
        let versions = crd["spec"]["versions"].items().iter().filter_map(|version| version["name"].as_str());
        let hints = |version: &str| Some((version.to_owned(), Arc::new(CrdHints::from_crd(&crd, version)?)));
        Ok(Self { read_at, by_version: versions.filter_map(hints).collect() })
    }
}
