//! `bootstrap --remove`. Deleting a CRD deletes its parents, and a controller would then delete their children.

use std::time::Duration;

use anyhow::{Context, bail};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::manifests::Manifests;
use super::resource_of;
use crate::api::leader_info::LEASE_NAME;
use crate::api::{BUNDLE, crd};
use crate::cli::installation::NAMESPACE;
use crate::cli::observe::Catalog;
use crate::cli::show::span;
use crate::cli::{Outcome, output};
use crate::cluster::{Cluster, Query, Resource};
use crate::manifest::Object;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_NAMED: usize = 10;

pub(super) async fn remove(
    client: &kube::Client,
    manifests: &Manifests,
    keep_crds: bool,
    timeout: Duration,
) -> anyhow::Result<Outcome> {
    let cluster = &Cluster::new(client.clone());
    if !keep_crds {
        ensure_unused(client, "nothing was removed").await?;
    }
    // The controller goes first, and with its rights intact, so that it can finish its writes.
    delete(cluster, &manifests.deployment).await?;
    if !until_pods_are_gone(cluster, timeout).await? {
        return Ok(output::fail(&format!("its pods are still there after {}; run this again", span(timeout))));
    }
    let released = cluster.delete_by_name(&Resource::leases(), NAMESPACE, LEASE_NAME).await;
    released.context("cannot delete the controller's Lease")?;
    // The roles for people go with the kinds that they are about.
    let is_kept = |object: &&Value| {
        object.is("", "Namespace") || (keep_crds && ["rollcall-view", "rollcall-editor"].contains(&object.name()))
    };
    for object in manifests.others.iter().rev().filter(|object| !is_kept(object)) {
        delete(cluster, object).await?;
    }
    if keep_crds {
        output::note(&format!("The CRDs stay, and so does namespace {NAMESPACE}, which holds the stored state."));
        return Ok(Outcome::Success);
    }
    ensure_unused(client, "the controller was removed, but not the CRDs").await?;
    for crd in &crd::core() {
        delete(cluster, crd).await?;
    }
    output::note(&format!(
        "Namespace {NAMESPACE} stays, since it may hold Secrets of yours. Delete it if it does not."
    ));
    Ok(Outcome::Success)
}

async fn delete(cluster: &Cluster, object: &Value) -> anyhow::Result<()> {
    let (resource, namespace, name) = (resource_of(object), object.namespace(), object.name());
    let failed = || format!("cannot delete {}", object.id());
    if cluster.get(&resource, namespace, name).await.with_context(failed)?.is_some() {
        cluster.delete_by_name(&resource, namespace, name).await.with_context(failed)?;
        output::print(&format!("{} deleted\n", object.id()))?;
    }
    Ok(())
}

/// Fails if any parent or bundle exists. `done` says what has happened so far.
async fn ensure_unused(client: &kube::Client, done: &str) -> anyhow::Result<()> {
    let (cluster, mut left) = (Cluster::new(client.clone()), Vec::new());
    for kind in Catalog::fetch(client).await?.parent_kinds().into_iter().chain([Resource::of_rollcall(BUNDLE)]) {
        let query = Query { metadata_only: true, ..Query::new(&kind, "") };
        match cluster.list(&query, |raw| left.push(kind.kind.named(&raw.namespace, &raw.name).to_string())).await {
            Err(error) if !error.is_not_found() => return Err(error).context(format!("cannot list {}", kind.plural)),
            _ => {}
        }
    }
    if left.is_empty() {
        return Ok(());
    }
    if left.len() > MAX_NAMED {
        let more = left.split_off(MAX_NAMED).len();
        left.push(format!("and {more} more"));
    }
    bail!(
        "{done}, because these are left:\n  {}\nUninstall the parents and delete the bundles first, or give --keep-crds \
         to remove only the controller.",
        left.join("\n  ")
    )
}

async fn until_pods_are_gone(cluster: &Cluster, timeout: Duration) -> anyhow::Result<bool> {
    let query = Query::new(&Resource::known("v1", "Pod", "pods"), NAMESPACE).labels("app.kubernetes.io/name=rollcall");
    let deadline = Instant::now() + timeout;
    loop {
        let mut are_gone = true;
        cluster.list(&query, |_| are_gone = false).await.context("cannot list the controller's pods")?;
        if are_gone || Instant::now() >= deadline {
            return Ok(are_gone);
        }
        sleep(POLL_INTERVAL).await;
    }
}
