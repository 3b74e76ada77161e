//! The requests that only read, and that take more than one call.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use crate::cluster::{Cluster, Discovery, Error, Query, Raw, Resource};
use crate::manifest::{GroupKind, Object};
use crate::plan::cascade::{CLAIM, SearchScope, VOLUME};
use crate::plan::{PART_OF, claims};
use crate::reconcile::Parent;

/// Anyone can write owner references, and each new kind of owner in each namespace costs a listing.
const MAX_OWNER_LISTINGS: usize = 256;

/// The objects of one kind that have the parent's label.
pub(crate) async fn list_children(
    cluster: &Cluster,
    parent: &Parent,
    resource: &Arc<Resource>,
    namespace: &str,
) -> Result<Vec<Value>, Error> {
    let query = Query::new(resource, namespace).labels(format!("{PART_OF}={}", parent.set.id));
    match list(cluster, &query).await {
        // The kind has just gone, or cannot be listed at all.
        Err(error) if matches!(error.code(), Some(404 | 405)) => Ok(Vec::new()),
        result => result,
    }
}

/// The claims that are named after a StatefulSet's templates. No label is sure to be on them.
pub(crate) async fn list_claims(cluster: &Cluster, set: &Value) -> Result<Vec<Value>, Error> {
    let (query, mut found) = (Query::new(&Resource::claims(), set.namespace()), Vec::new());
    let keep = |raw: Raw| found.extend(claims::template_of(set, &raw.name).map(|_| query.resource.parse(&raw.text)));
    cluster.list(&query, keep).await?;
    Ok(found)
}

/// The objects in these scopes, their owners, and so on up. All but volumes come without their spec.
pub(crate) async fn list_with_owners(
    cluster: &Cluster,
    discovery: &Discovery,
    mut scopes: BTreeSet<SearchScope>,
) -> Result<Vec<Value>, Error> {
    let limit = scopes.len() + MAX_OWNER_LISTINGS;
    let (mut objects, mut seen, mut owner_uids) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    let candidates = scopes.clone();
    // An owner's kind is listed once. Which of its objects are owners is known only as the search goes on.
    let mut others: Vec<Value> = Vec::new();
    while let Some(scope) = scopes.pop_first() {
        seen.insert(scope.clone());
        if seen.len() > limit {
            return Err(Error::Unreadable(format!(
                "more than {MAX_OWNER_LISTINGS} listings of owners would be needed"
            )));
        }
        let listed = list_scope(cluster, discovery, &scope).await?;
        let mut added = if candidates.contains(&scope) {
            listed
        } else {
            others.extend(listed);
            Vec::new()
        };
        loop {
            added.extend(others.extract_if(.., |other| owner_uids.contains(other.meta("uid"))));
            let Some(object) = added.pop() else { break };
            for owner in object["metadata"]["ownerReferences"].items() {
                let kind = GroupKind::of(owner.api_version(), owner.kind());
                let namespace = if kind.is_known_cluster_scoped() { "" } else { object.namespace() };
                scopes.extend(
                    Some(SearchScope { kind, namespace: namespace.to_owned() }).filter(|it| !seen.contains(it)),
                );
                owner_uids.extend(owner["uid"].as_str().map(str::to_owned));
            }
            objects.push(object);
        }
    }
    Ok(objects)
}

async fn list_scope(cluster: &Cluster, discovery: &Discovery, scope: &SearchScope) -> Result<Vec<Value>, Error> {
    let SearchScope { kind, namespace } = scope;
    let Some(resource) = discovery.preferred(kind).await? else { return Ok(Vec::new()) };
    let query = Query { metadata_only: !kind.is("", VOLUME), ..Query::new(&resource, namespace) };
    match list(cluster, &query).await {
        // A controller for one namespace may list claims there, and nothing that is cluster-scoped.
        Err(error) if error.code() == Some(403) && !kind.is("", CLAIM) => Ok(Vec::new()),
        Err(error) if matches!(error.code(), Some(404 | 405)) => Ok(Vec::new()),
        result => result,
    }
}

async fn list(cluster: &Cluster, query: &Query) -> Result<Vec<Value>, Error> {
    let mut objects = Vec::new();
    cluster.list(query, |raw| objects.push(query.resource.parse(&raw.text))).await?;
    Ok(objects)
}

/// Whether the parent's account has gone, or is going with its namespace.
pub(crate) async fn is_account_gone(cluster: &Cluster, parent: &Parent) -> bool {
    let namespace = parent.id().namespace.as_str();
    let mut needed = vec![(Resource::namespaces(), "", namespace)];
    if let Some(account) = &parent.spec.settings.service_account_name {
        needed.push((Resource::known("v1", "ServiceAccount", "serviceaccounts"), namespace, account));
    }
    for (resource, namespace, name) in needed {
        let found = cluster.read(&resource, namespace, name).await;
        if found.is_ok_and(|found| found.is_none_or(|found| found.is_terminating())) {
            return true;
        }
    }
    false
}
