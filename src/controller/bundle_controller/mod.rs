//! Runs a task for each bundle, which fetches its source for all its parents, keeps its CRD, and writes its status.

mod crd;
mod fetch;
mod last_good;
mod rollout;
mod scope;
mod status;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::bundles::{BundleGeneration, Bundles, SourceState};
use super::context::{Context, Packages};
use crate::api::{CLUSTER_RELEASE, RELEASE};
use crate::cluster::{Resource, Task};
use crate::manifest::Object;
use crate::plan::OnlyParent;
use scope::BundleScope;

const CRD_LISTING_TIMEOUT: Duration = Duration::from_secs(60);

/// Keeps a task for each bundle, and a watch for each kind of parent. Returns at once in an embedding operator.
pub(super) async fn run(context: Arc<Context>) {
    let Packages::Bundles(bundles) = &context.packages else { return };
    let mut changed = bundles.changed.subscribe();
    let mut tasks: HashMap<String, (BundleGeneration, Task)> = HashMap::new();
    bundles.crds.started(CRD_LISTING_TIMEOUT).await;
    loop {
        changed.mark_unchanged();
        watch_parent_kinds(&context, bundles);
        if tasks.is_empty() {
            // A source is asked for the versions that parents want, so they must be known first.
            context.until_caches_synced().await;
        }

        tasks.retain(|name, (generation, _)| {
            let now = bundles.get(name).map(|bundle| bundle.value.generation());
            if now.as_ref() != Some(generation) {
                context.parents.enqueue_parents_of(name);
            }
            let is_same_bundle = now.as_ref().is_some_and(|now| now.uid == generation.uid);
            *generation = now.unwrap_or_default();
            is_same_bundle
        });
        bundles.sources.lock().retain(|name, _| tasks.contains_key(name));
        for bundle in bundles.store.all() {
            let name = bundle.value.header.name();
            if !tasks.contains_key(name) && context.shard.serves_bundle(name) {
                let source = bundles.sources.lock().entry(name.to_owned()).or_default().clone();
                let work = run_one(context.clone(), name.to_owned(), source);
                let task = context.cluster.supervisor.spawn(format!("the task of bundle {name}"), work);
                tasks.insert(name.to_owned(), (bundle.value.generation(), task));
            }
        }
        let _ = changed.changed().await;
    }
}

/// Returns once the parent is at rest, and its bundle's status says so. A later controller then has nothing to write.
pub(super) async fn settle(context: &Context, OnlyParent { id, bundle }: &OnlyParent) {
    let Packages::Bundles(bundles) = &context.packages else { return };
    context.until_reported(id).await;
    let Some(source) = bundles.source(bundle) else { return };
    let (asked_at, mut current) = (Instant::now(), source.status_current_at.subscribe());
    bundles.changed.send_replace(());
    let _ = current.wait_for(|at| at.is_some_and(|at| at >= asked_at)).await;
}

fn watch_parent_kinds(context: &Context, bundles: &Bundles) {
    let releases = [RELEASE, CLUSTER_RELEASE].map(|kind| (Resource::of_rollcall(kind), None));
    let crds = bundles.crds.all();
    let own = crds.iter().filter_map(|crd| Some((crd::served(&crd.value)?, Some(crd.index.to_string()))));
    context.parents.serve(releases.into_iter().chain(own).collect());
    for crd in &crds {
        let kind = crd::served(&crd.value).and_then(|resource| context.parents.kind(&resource.kind));
        if kind.is_some_and(|kind| kind.note_schema(crd.value.generation())) {
            context.parents.enqueue_parents_of(&crd.index);
        }
    }
}

async fn run_one(context: Arc<Context>, name: String, source: Arc<SourceState>) {
    let Packages::Bundles(bundles) = &context.packages else { return };
    let scope = BundleScope { context: &context, bundles, name: &name, source: &source };
    tokio::join!(scope.fetch_loop(), scope.status_loop());
}
