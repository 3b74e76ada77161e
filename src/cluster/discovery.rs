//! Which kinds the cluster serves. One group is asked about at a time, so a broken APIService affects only its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIGroupList, APIResourceList};
use k8s_openapi::apimachinery::pkg::version::Info;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::facts::CrdHintCache;
use super::resource::{escape, group_version_path};
use super::{Cluster, Error, Resource};
use crate::manifest::GroupKind;
use crate::render::ClusterFacts;

/// How long a miss or a failure is cached, so that many parents do not each ask.
const MISS_LIFETIME: Duration = Duration::from_millis(500);

const FACTS_LIFETIME: Duration = Duration::from_secs(30);

type Answer = (Instant, Result<Vec<Arc<Resource>>, Error>);

pub(crate) struct Discovery {
    pub(super) cluster: Cluster,
    /// By API version. Callers that ask at the same time share one request.
    answers: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<Answer>>>>>,
    pub crd_hints: CrdHintCache,
    facts: tokio::sync::Mutex<Option<(Instant, ClusterFacts)>>,
}

impl Discovery {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, answers: Mutex::default(), crd_hints: CrdHintCache::default(), facts: <_>::default() }
    }

    /// The cluster's version and its APIs. All parents share one answer for a while, and longer if it cannot be renewed.
    pub async fn cluster_facts(&self) -> Result<ClusterFacts, Error> {
        let mut cached = self.facts.lock().await;
        if let Some((_, facts)) = cached.as_ref().filter(|(read_at, _)| read_at.elapsed() < FACTS_LIFETIME) {
            return Ok(facts.clone());
        }
        let answers = tokio::try_join!(self.ask::<Info>("/version"), self.ask::<APIGroupList>("/apis"));
        let facts = answers.map(|(info, list)| {
            let versions = list.groups.into_iter().flat_map(|group| group.versions).map(|it| it.group_version);
            let mut apis = Vec::from_iter(versions.chain(["v1".to_owned()]));
            apis.sort();
            ClusterFacts { version: info.git_version, apis }
        });
        let facts = facts.or_else(|error| cached.take().map(|(_, facts)| facts).ok_or(error))?;
        Ok(cached.insert((Instant::now(), facts)).1.clone())
    }

    /// The CRD that defines a kind. It is read each time, since CRDs are too large to keep.
    pub async fn crd(&self, resource: &Resource) -> Result<Option<Value>, Error> {
        self.cluster.read(&Resource::crds(), "", &resource.crd_name()).await
    }

    /// None if the kind is not served at that version.
    pub async fn resolve(&self, api_version: &str, kind: &str) -> Result<Option<Arc<Resource>>, Error> {
        let pick = |(_, answer): &Answer| match answer {
            Ok(all) => Ok(all.iter().find(|resource| resource.kind.kind == kind).cloned()),
            Err(error) => Err(error.clone()),
        };
        let slot = self.answers.lock().entry(api_version.to_owned()).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some(answer) = &*slot {
            let known = pick(answer);
            if matches!(known, Ok(Some(_))) || answer.0.elapsed() < MISS_LIFETIME {
                return known;
            }
        }
        let served = self.served_at(api_version).await;
        pick(slot.insert((Instant::now(), served)))
    }

    async fn served_at(&self, api_version: &str) -> Result<Vec<Arc<Resource>>, Error> {
        let APIResourceList { resources, .. } = self.ask(&group_version_path(api_version)).await?;
        let whole = resources.iter().filter(|entry| !entry.name.contains('/')).map(|entry| Resource {
            api_version: api_version.to_owned(),
            kind: GroupKind::of(api_version, &entry.kind),
            plural: entry.name.clone(),
            namespaced: entry.namespaced,
            has_status: resources.iter().any(|other| other.name.strip_suffix("/status") == Some(&entry.name)),
        });
        Ok(whole.map(Arc::new).collect())
    }

    /// The kind at the best version that serves it.
    pub async fn preferred(&self, kind: &GroupKind) -> Result<Option<Arc<Resource>>, Error> {
        if kind.group.is_empty() {
            return self.resolve("v1", &kind.kind).await;
        }
        // Not remembered: versions come and go, and a kind that seems unserved is given up for good.
        let group: APIGroup = self.ask(&format!("/apis/{}", escape(&kind.group))).await?;
        for version in group.preferred_version.into_iter().chain(group.versions).map(|version| version.group_version) {
            if let Some(resource) = self.resolve(&version, &kind.kind).await? {
                return Ok(Some(resource));
            }
        }
        Ok(None)
    }

    /// Makes the next look-up ask again, after a sign that the kind has changed or gone.
    pub fn invalidate(&self, resource: &Resource) {
        self.answers.lock().remove(&resource.api_version);
        self.crd_hints.invalidate(&resource.crd_name());
    }

    async fn ask<T: DeserializeOwned + Default>(&self, path: &str) -> Result<T, Error> {
        Ok(self.cluster.get_path(path).await?.map(|text| serde_json::from_str(&text)).transpose()?.unwrap_or_default())
    }
}
