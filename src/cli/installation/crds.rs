//! Compares Rollcall's CRDs in a cluster with this binary's, and installs them.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Context;
use serde_json::Value;

use crate::api::crd;
use crate::cluster::{Cluster, Discovery, Error, Resource};
use crate::manifest::Object;

const SERVE_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// In order of how much it matters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::cli) enum State {
    Same,
    /// They lack this field, among others.
    Older(String),
    Missing,
    /// They have this field, which this binary's would drop from stored objects.
    Newer(String),
}

pub(in crate::cli) async fn state(cluster: &Cluster) -> Result<State, Error> {
    let mut state = State::Same;
    for ours in crd::core() {
        let live = cluster.read(&Resource::crds(), "", ours.name()).await?;
        state = state.max(live.map_or(State::Missing, |live| compare(&live, &ours)));
    }
    Ok(state)
}

/// Released fields are never removed, so the later of two CRDs has every field of the other.
fn compare(live: &Value, ours: &Value) -> State {
    let (live, ours) = (fields(live), fields(ours));
    let first = |more: &BTreeSet<String>, fewer| more.difference(fewer).next().cloned();
    first(&live, &ours).map(State::Newer).or(first(&ours, &live).map(State::Older)).unwrap_or(State::Same)
}

fn fields(crd: &Value) -> BTreeSet<String> {
    fn collect(path: &str, schema: &Value, found: &mut BTreeSet<String>) {
        let named = schema["properties"].as_object().into_iter().flatten();
        named.for_each(|(name, field)| collect(&format!("{path}.{name}"), field, found));
        let inner = ["items", "additionalProperties"].into_iter().filter_map(|key| schema.get(key));
        inner.for_each(|inner| collect(path, inner, found));
        found.insert(path.to_owned());
    }
    let (mut found, kind) = (BTreeSet::new(), crd["spec"]["names"]["kind"].as_str().unwrap_or_default());
    for version in crd["spec"]["versions"].items() {
        let root = format!("{}/{kind}", version["name"].as_str().unwrap_or_default());
        collect(&root, &version["schema"]["openAPIV3Schema"], &mut found);
    }
    found
}

/// Applies them, and returns once their kinds are served.
pub(in crate::cli) async fn install(cluster: &Cluster) -> anyhow::Result<()> {
    let (all, discovery) = (crd::core(), Discovery::new(cluster.clone()));
    for crd in &all {
        cluster.apply(&Resource::crds(), crd).await.with_context(|| format!("cannot write {}", crd.id()))?;
    }
    let served = async {
        for kind in all.iter().filter_map(|crd| crd["spec"]["names"]["kind"].as_str()) {
            while discovery.resolve(crate::api::API_VERSION, kind).await?.is_none() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
        Ok(())
    };
    tokio::time::timeout(SERVE_TIMEOUT, served).await.context("the cluster does not serve Rollcall's CRDs")?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crd_is_older_or_newer_by_its_fields() {
        let [_, ours, _] = crd::core();
        let mut other = ours.clone();
        assert_eq!(compare(&other, &ours), State::Same);
        let status = &mut other["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"];
        status["properties"]["history"]["items"].map_at(&["properties"]).remove("number");
        let field = "v1alpha1/AddonRelease.status.history.number".to_owned();
        assert_eq!(
            [compare(&other, &ours), compare(&ours, &other)],
            [State::Older(field.clone()), State::Newer(field)]
        );
    }
}
