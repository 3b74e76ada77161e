//! Every kind that the cluster serves, under the names that kubectl knows it by.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use kube::core::discovery::v2::APIGroupDiscovery;

use crate::api;
use crate::cluster::Resource;
use crate::manifest::GroupKind;

const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(15);
const CATEGORY: &str = "rollcall";

/// In the server's order of preference, the core group first.
#[derive(Default)]
pub(in crate::cli) struct Catalog(Vec<Entry>);

struct Entry {
    resource: Arc<Resource>,
    /// In lower case.
    names: Vec<String>,
    is_parent: bool,
}

impl Catalog {
    /// The API server answers this from memory, so a broken APIService holds nothing up.
    pub async fn fetch(client: &kube::Client) -> anyhow::Result<Self> {
        let both =
            futures::future::try_join(client.list_core_api_versions_aggregated(), client.list_api_groups_aggregated());
        let answer =
            tokio::time::timeout(DISCOVERY_TIMEOUT, both).await.map_err(anyhow::Error::from).and_then(|both| Ok(both?));
        let (core, others) = answer.context("cannot ask the cluster which kinds it has")?;
        Ok(Self::of(core.items.into_iter().chain(others.items)))
    }

    pub(super) fn of(groups: impl IntoIterator<Item = APIGroupDiscovery>) -> Self {
        let mut entries = Vec::new();
        for group in groups {
            let group_name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
            for version in group.versions {
                let name = version.version.unwrap_or_default();
                let api_version = if group_name.is_empty() { name } else { format!("{group_name}/{name}") };
                for served in version.resources {
                    let (Some(plural), Some(kind)) = (served.resource, served.response_kind.and_then(|it| it.kind))
                    else {
                        continue;
                    };
                    let mut names = served.short_names;
                    names.extend([kind.to_lowercase(), plural.clone()].into_iter().chain(served.singular_resource));
                    let resource = Resource {
                        api_version: api_version.clone(),
                        kind: GroupKind::new(&group_name, &kind),
                        plural,
                        namespaced: served.scope.as_deref() == Some("Namespaced"),
                        has_status: served.subresources.iter().any(|it| it.subresource.as_deref() == Some("status")),
                    };
                    let is_parent = served.categories.iter().any(|category| category == CATEGORY)
                        && !resource.kind.is(api::GROUP, api::BUNDLE);
                    entries.push(Entry { resource: Arc::new(resource), names, is_parent });
                }
            }
        }
        Self(entries)
    }

    /// Reads `NAME`, `NAME.GROUP` or `NAME.VERSION.GROUP`, where NAME is a kind, a plural or a short name.
    pub fn find(&self, text: &str) -> anyhow::Result<Arc<Resource>> {
        let lower = text.to_lowercase();
        let (name, qualifier) = lower.split_once('.').unwrap_or((&lower, ""));
        let fits = |entry: &&Entry| {
            let Resource { api_version, kind, .. } = &*entry.resource;
            let version = api_version.rsplit('/').next().unwrap_or_default();
            entry.names.iter().any(|known| known == name)
                && (qualifier.is_empty() || qualifier == kind.group || qualifier == format!("{version}.{}", kind.group))
        };
        let found: Vec<&Entry> = self.0.iter().filter(fits).collect();
        let Some(first) = found.first().map(|entry| &entry.resource) else {
            let ours = ["addonrelease", "clusteraddonrelease", "addonbundle"].contains(&name.trim_end_matches('s'));
            if ours || ["ar", "car", "ab"].contains(&name) {
                bail!(super::NO_CRDS);
            }
            bail!("the cluster has no kind {text:?}; `kubectl api-resources` lists those it has");
        };
        // Kubernetes' own kinds win, as in kubectl. Between two others a guess could report on the wrong object.
        match found.iter().find(|other| other.resource.kind != first.kind).filter(|_| !first.kind.is_built_in()) {
            Some(other) => bail!("{text:?} could be {} or {}; write one of those", first.kind, other.resource.kind),
            None => Ok(first.clone()),
        }
    }

    /// Each kind of parent, at its best version.
    pub fn parent_kinds(&self) -> Vec<Arc<Resource>> {
        let mut kinds: Vec<Arc<Resource>> = Vec::new();
        for entry in self.0.iter().filter(|entry| entry.is_parent) {
            if kinds.iter().all(|known| known.kind != entry.resource.kind) {
                kinds.push(entry.resource.clone());
            }
        }
        kinds
    }

    /// None if the kind is not in this catalog, which may be out of date.
    pub fn is_parent(&self, kind: &GroupKind) -> Option<bool> {
        if kind.is_built_in() || kind.group == api::GROUP {
            return Some(kind.is(api::GROUP, api::RELEASE) || kind.is(api::GROUP, api::CLUSTER_RELEASE));
        }
        self.0.iter().find(|entry| entry.resource.kind == *kind).map(|entry| entry.is_parent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn kinds_are_found_by_the_names_that_kubectl_takes() {
        let group = |name: &str, version: &str, kind: &str, short: &str| {
            let plural = kind.to_lowercase() + "s";
            let resource = format!("{{resource: {plural}, responseKind: {{kind: {kind}}}, shortNames: [{short}]}}");
            let text = format!(
                "{{metadata: {{name: '{name}'}}, versions: [{{version: {version}, resources: [{resource}]}}]}}"
            );
            serde_json::from_value(yaml(&text)).unwrap()
        };
        let catalog = Catalog::of([
            group("", "v1", "Service", "svc"),
            group("apps", "v1", "Deployment", "deploy"),
            group("knative.dev", "v1", "Service", "ksvc"),
            group("a.org", "v2", "Db", ""),
            group("a.org", "v1", "Db", ""),
            group("b.org", "v1", "Db", ""),
        ]);
        for (text, expected) in [
            ("DEPLOY", "apps/v1"),
            ("deployments.apps", "apps/v1"),
            ("Deployment.v1.apps", "apps/v1"),
            ("service", "v1"),
            ("service.knative.dev", "knative.dev/v1"),
            ("db.a.org", "a.org/v2"),
            ("dbs.v1.a.org", "a.org/v1"),
            ("db", "\"db\" could be Db.a.org or Db.b.org"),
            ("deploy.batch", "the cluster has no kind"),
            ("ar", "Rollcall's CRDs are not installed"),
        ] {
            let found = catalog.find(text).map_or_else(|error| error.to_string(), |found| found.api_version.clone());
            assert!(found.starts_with(expected), "{text}: {found}");
        }
    }
}
