//! The version and the APIs that a chart sees as Capabilities.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::cluster::{Cluster, Error};
use crate::manifest::{Manifest, Object};

pub(super) const JSON: &str = "application/json";
/// Every group's resources in one answer. A server older than 1.30 lists only the groups.
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
/// For what changes only when the API server is upgraded.
const VERSION_LIFETIME: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Document {
    pub media_type: &'static str,
    pub body: Bytes,
}

/// Shared by all builds. Each slot has the time at which its request was sent.
#[derive(Default)]
pub(super) struct DiscoveryCache {
    version: Slot,
    core: Slot,
    groups: Slot,
}

type Slot = Mutex<Option<(Instant, Document)>>;

/// One version of a kind in the chart's `crds/`.
struct ChartKind {
    group: String,
    version: String,
    kind: String,
    plural: String,
    is_namespaced: bool,
}

/// Discovery for one run. Helm installs `crds/` before it renders, so those count as served.
pub(super) struct ChartDiscovery {
    cluster: Cluster,
    cache: Arc<DiscoveryCache>,
    asked_at: Instant,
    kinds: Vec<ChartKind>,
}

impl ChartDiscovery {
    pub fn new(cluster: Cluster, cache: Arc<DiscoveryCache>, asked_at: Instant, crds: Vec<Manifest>) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let specs = crds.iter().filter(|crd| crd.object.group_kind().is_crd()).map(|crd| &crd.object["spec"]);
        let kinds = specs.flat_map(|spec| {
            spec["versions"].items().iter().filter(|version| version["served"] == true).map(move |version| ChartKind {
                group: text(&spec["group"]),
                version: text(&version["name"]),
                kind: text(&spec["names"]["kind"]),
                plural: text(&spec["names"]["plural"]),
                is_namespaced: spec["scope"] != "Cluster",
            })
        });
        Self { cluster, cache, asked_at, kinds: kinds.collect() }
    }

    pub async fn version(&self) -> Result<Document, Error> {
        self.cached(&self.cache.version, "/version", VERSION_LIFETIME).await
    }

    pub async fn core(&self) -> Result<Document, Error> {
        self.cached(&self.cache.core, "/api", VERSION_LIFETIME).await
    }

    /// Never older than the build, so it has a CRD that was installed just before. Builds that wait together share it.
    pub async fn groups(&self) -> Result<Document, Error> {
        let document = self.cached(&self.cache.groups, "/apis", Duration::ZERO).await?;
        if self.kinds.is_empty() {
            return Ok(document);
        }
        let mut list: Value = serde_json::from_slice(&document.body)?;
        for ChartKind { group, version, kind, plural, is_namespaced } in &self.kinds {
            if document.media_type == AGGREGATED {
                let entry = find_or_add(&mut list, "items", "/metadata/name", json!({"metadata": {"name": group}}));
                let entry = find_or_add(entry, "versions", "/version", json!({"version": version}));
                let resource = json!({
                    "resource": plural,
                    "responseKind": {"group": group, "version": version, "kind": kind},
                    "scope": if *is_namespaced { "Namespaced" } else { "Cluster" },
                });
                find_or_add(entry, "resources", "/resource", resource);
            } else {
                let entry = find_or_add(&mut list, "groups", "/name", json!({"name": group}));
                let version = json!({"groupVersion": format!("{group}/{version}"), "version": version});
                find_or_add(entry, "versions", "/version", version);
            }
        }
        Ok(Document { body: list.to_string().into(), ..document })
    }

    /// The resources of one API version, at `path`. `lookup` asks for them each time.
    pub async fn resources(&self, path: &str) -> Result<Document, Error> {
        let served = self.cluster.get_document(path, JSON).await;
        let api_version = path.trim_start_matches("/apis/");
        let is_here = |it: &&ChartKind| api_version.split_once('/') == Some((&it.group, &it.version));
        let own: Vec<&ChartKind> = self.kinds.iter().filter(is_here).collect();
        let mut list = match served {
            _ if own.is_empty() => return served.map(|body| Document { media_type: JSON, body }),
            Err(error) if error.is_not_found() => json!({"kind": "APIResourceList", "groupVersion": api_version}),
            served => serde_json::from_slice(&served?)?,
        };
        for ChartKind { kind, plural, is_namespaced, .. } in own {
            let resource = json!({"name": plural, "kind": kind, "namespaced": is_namespaced});
            find_or_add(&mut list, "resources", "/name", resource);
        }
        Ok(Document { media_type: JSON, body: list.to_string().into() })
    }

    async fn cached(&self, slot: &Slot, path: &str, max_age: Duration) -> Result<Document, Error> {
        #[derive(serde::Deserialize)]
        struct Head {
            kind: Option<String>,
        }
        let mut slot = slot.lock().await;
        if let Some((_, document)) = slot.as_ref().filter(|(sent_at, _)| *sent_at + max_age >= self.asked_at) {
            return Ok(document.clone());
        }
        let sent_at = Instant::now();
        let body = self.cluster.get_document(path, &format!("{AGGREGATED},{JSON}")).await?;
        let is_aggregated = serde_json::from_slice::<Head>(&body)?.kind.as_deref() == Some("APIGroupDiscoveryList");
        let document = Document { media_type: if is_aggregated { AGGREGATED } else { JSON }, body };
        Ok(slot.insert((sent_at, document)).1.clone())
    }
}

/// The item of `parent[list]` that has the same value at `key` as `new`, which is added if there is none.
fn find_or_add<'a>(parent: &'a mut Value, list: &str, key: &str, new: Value) -> &'a mut Value {
    let slot = parent.map_at(&[]).entry(list).or_insert(Value::Null);
    let mut items = if let Value::Array(items) = slot.take() { items } else { Vec::new() };
    let position = items.iter().position(|item| item.pointer(key) == new.pointer(key)).unwrap_or_else(|| {
        items.push(new);
        items.len() - 1
    });
    *slot = items.into();
    &mut slot[position]
}
