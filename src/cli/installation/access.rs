//! The rights that a controller cannot start without, and who has them.

use std::fmt;

use futures::future::try_join_all;
use serde_json::json;

use crate::api::GROUP;
use crate::cluster::{Cluster, Error, Resource};

/// One verb on one resource. An empty namespace stands for all.
pub(in crate::cli) struct Right {
    verb: &'static str,
    group: &'static str,
    /// As in a role, it may end in a subresource.
    resource: &'static str,
    namespace: String,
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if self.namespace.is_empty() { Ok(()) } else { write!(f, " in {}", self.namespace) }
    }
}

fn rights(verbs: &'static str, group: &'static str, resource: &'static str, namespace: &str) -> Vec<Right> {
    verbs.split(' ').map(|verb| Right { verb, group, resource, namespace: namespace.to_owned() }).collect()
}

pub(in crate::cli) fn everything() -> Vec<Right> {
    rights("*", "*", "*", "")
}

/// For a controller that serves this namespace, or all. What its children need shows in each parent's status.
pub(in crate::cli) fn to_reconcile(namespace: &str) -> Vec<Right> {
    let mut needed = vec![
        rights("list watch", GROUP, "addonbundles", ""),
        rights("patch", GROUP, "addonbundles/status", ""),
        rights("list watch", "apiextensions.k8s.io", "customresourcedefinitions", ""),
        rights("list watch patch", GROUP, "addonreleases", namespace),
        rights("patch", GROUP, "addonreleases/status", namespace),
    ];
    if namespace.is_empty() {
        needed.push(rights("list watch patch", GROUP, "clusteraddonreleases", ""));
        needed.push(rights("patch", GROUP, "clusteraddonreleases/status", ""));
    }
    needed.into_iter().flatten().collect()
}

pub(in crate::cli) fn to_lead(namespace: &str) -> Vec<Right> {
    rights("get create patch", "coordination.k8s.io", "leases", namespace)
}

pub(in crate::cli) fn to_lock(namespace: &str) -> Vec<Right> {
    rights("get create patch delete", "coordination.k8s.io", "leases", namespace)
}

pub(in crate::cli) fn to_store_state(namespace: &str) -> Vec<Right> {
    rights("get list create patch delete", "", "secrets", namespace)
}

/// Those that a ServiceAccount lacks, given by its namespace and name. Without one, those that the user lacks.
pub(in crate::cli) async fn lacking(
    cluster: &Cluster,
    account: Option<(&str, &str)>,
    needed: Vec<Right>,
) -> Result<Vec<String>, Error> {
    let kind = if account.is_some() { "SubjectAccessReview" } else { "SelfSubjectAccessReview" };
    let reviews = Resource::known("authorization.k8s.io/v1", kind, &(kind.to_lowercase() + "s"));
    let ask = async |right: &Right| {
        let Right { verb, group, resource, namespace } = right;
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace});
        let mut spec = json!({"resourceAttributes": attributes});
        if let Some((namespace, name)) = account {
            spec["user"] = format!("system:serviceaccount:{namespace}:{name}").into();
            spec["groups"] = json!([
                "system:authenticated",
                "system:serviceaccounts",
                format!("system:serviceaccounts:{namespace}")
            ]);
        }
        let answer = reviews.parse(&cluster.create(&reviews, &json!({"spec": spec})).await?.text);
        Ok::<_, Error>((answer["status"]["allowed"] != true).then(|| right.to_string()))
    };
    Ok(try_join_all(needed.iter().map(ask)).await?.into_iter().flatten().collect())
}
