//! Helm and kustomize users give one name to separate installs in several namespaces. A bundle's name is cluster-wide,
//! so those installs would share a package, and each would replace the other's.

use serde_json::Value;

use super::placement::Found;
use super::{Origin, Request};
use crate::api::{CLUSTER_RELEASE, RELEASE};
use crate::cluster::{Cluster, Query, Resource};
use crate::manifest::Object;

impl Request<'_> {
    /// The name for a bundle of the parent's own, if by default it would join `bundle` and change what others run.
    pub(super) async fn separate_bundle(
        &self,
        cluster: &Cluster,
        origin: &Origin,
        found: Option<&Found>,
        bundle: Option<&Value>,
    ) -> Option<String> {
        let bundle = bundle.filter(|bundle| bundle["spec"]["api"].is_null() && self.bundle_name().is_none())?;
        let is_new = found.is_none_or(|found| {
            found.parent.as_ref().zip(self.given_namespace()).is_some_and(|(live, given)| is_elsewhere(live, given))
        });
        if !is_new || !has_builds(origin) || !is_in_use(cluster, bundle).await {
            return None;
        }
        // A namespace's name has no dot, so no other namespace gives the same name.
        Some(format!("{}.{}", self.name, self.given_namespace().unwrap_or(cluster.default_namespace())))
    }
}

/// A bundle's file is meant to be shared, whatever it holds.
fn has_builds(origin: &Origin) -> bool {
    match origin {
        Origin::Remote(_) => true,
        Origin::Local(addon) => {
            addon.bundle.is_none() && addon.packages().is_ok_and(|all| all.iter().any(|package| package.has_builds()))
        }
        Origin::LiveBundle => false,
    }
}

/// Whether a parent is a cluster-scoped release that installs into another namespace.
fn is_elsewhere(parent: &Value, namespace: &str) -> bool {
    let children = parent["status"]["children"].items().iter().filter_map(|child| child["namespace"].as_str());
    let used = match parent["spec"]["targetNamespace"].as_str() {
        Some(target) => vec![target],
        None => children.filter(|used| !used.is_empty()).collect(),
    };
    parent.kind() == CLUSTER_RELEASE && !used.is_empty() && !used.contains(&namespace)
}

/// The bundle's own count of its parents lags, so it decides only for a user who may not list them.
async fn is_in_use(cluster: &Cluster, bundle: &Value) -> bool {
    let mut is_used = false;
    for resource in [RELEASE, CLUSTER_RELEASE].map(Resource::of_rollcall) {
        let query = Query::new(&resource, "");
        let listed = cluster.list(&query, |it| is_used |= resource.parse(&it.text)["spec"]["bundle"] == bundle.name());
        if listed.await.is_err() {
            return bundle["status"]["parents"]["total"] != 0;
        }
    }
    is_used
}

#[cfg(test)]
mod tests {
    use crate::testing::yaml;

    #[test]
    fn only_a_cluster_scoped_release_of_another_namespace_is_elsewhere() {
        for (kind, rest, expected) in [
            ("ClusterAddonRelease", "spec: {targetNamespace: prod}", true),
            ("ClusterAddonRelease", "spec: {targetNamespace: here}", false),
            ("ClusterAddonRelease", "status: {children: [{name: crd}, {namespace: default}]}", true),
            ("ClusterAddonRelease", "status: {children: [{namespace: kube-system}, {namespace: here}]}", false),
            ("ClusterAddonRelease", "status: {children: [{name: crd}]}", false),
            ("AddonRelease", "spec: {targetNamespace: prod}", false),
        ] {
            assert_eq!(super::is_elsewhere(&yaml(&format!("{{kind: {kind}, {rest}}}")), "here"), expected, "{rest}");
        }
    }
}
