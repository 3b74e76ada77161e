//! What all reconciles share: the client, the caches, the queue and the limits.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::bundles::Bundles;
use super::child_watches::ChildWatches;
use super::metrics::Metrics;
use super::object_watches::ObjectWatches;
use super::operator::Addon;
use super::options::Options;
use super::parents::{self, Parents};
use super::queue::Queue;
use crate::cluster::{Cluster, Discovery, PodWatches};
use crate::health::Judge;
use crate::manifest::ObjectId;
use crate::plan::Shard;
use crate::stored::Storage;
use crate::tools::Tools;

/// Requests about children that may be in flight. Each reconcile may have one of its own besides.
const CHILD_REQUESTS: usize = 16;
/// Rendering only computes, and each thread that it is given keeps memory of its own.
const RENDERS: usize = 3;
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Context {
    pub cluster: Cluster,
    pub discovery: Discovery,
    pub shard: Arc<Shard>,
    pub queue: Arc<Queue>,
    pub parents: Parents,
    pub packages: Packages,
    pub child_watches: ChildWatches,
    pub object_watches: ObjectWatches,
    pub pod_watches: Arc<PodWatches>,
    pub child_requests: Semaphore,
    pub renders: Semaphore,
    pub storage: Storage,
    pub tools: Tools,
    pub repository_root: Option<PathBuf>,
    pub metrics: Arc<Metrics>,
}

/// Where parents get their packages.
pub(super) enum Packages {
    Bundles(Bundles),
    Embedded(Arc<Addon>),
}

impl Packages {
    /// Adds an embedding operator's own health checks.
    pub fn extend(&self, judge: Judge) -> Judge {
        if let Self::Embedded(addon) = self { addon.extend(judge) } else { judge }
    }
}

impl Context {
    /// Starts the watches of bundles and parents.
    pub fn new(cluster: Cluster, shard: Shard, options: &Options, addon: Option<Addon>, metrics: Arc<Metrics>) -> Self {
        let (queue, shard) = (Arc::new(Queue::default()), Arc::new(shard));
        let parents = Parents::new(&cluster, &shard, &queue);
        let packages = match addon {
            Some(addon) => {
                parents.serve(vec![(addon.resource.clone(), Some(addon.resource.plural.clone()))]);
                Packages::Embedded(Arc::new(addon))
            }
            None => Packages::Bundles(Bundles::watch(&cluster)),
        };
        Self {
            discovery: Discovery::new(cluster.clone()),
            child_watches: ChildWatches::new(&cluster, &shard, &queue),
            object_watches: ObjectWatches::new(&cluster, &shard, &queue),
            pod_watches: PodWatches::new(cluster.clone()),
            child_requests: Semaphore::new(CHILD_REQUESTS),
            renders: Semaphore::new(RENDERS),
            storage: Storage::new(cluster.clone(), &options.state_namespace_or_default()),
            tools: Tools::new(),
            repository_root: options.repository_root.clone(),
            cluster,
            shard,
            queue,
            parents,
            packages,
            metrics,
        }
    }

    /// Fails, with the reason, until every bundle and parent has been listed. Before that, absence means nothing.
    pub fn check_caches_synced(&self) -> Result<(), String> {
        if let Packages::Bundles(bundles) = &self.packages {
            parents::check_synced(&bundles.store)?;
        }
        self.parents.check_synced()
    }

    /// Returns once the parent's stored status is what its last reconcile found, or there is no such parent.
    pub async fn until_reported(&self, id: &ObjectId) {
        while self.parents.get(id).is_some_and(|parent| self.queue.is_reconciling(&parent.value.member.key)) {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    pub async fn until_caches_synced(&self) {
        let mut warn_at = Instant::now() + Duration::from_secs(2);
        while let Err(reason) = self.check_caches_synced() {
            if Instant::now() >= warn_at {
                tracing::warn!("{reason}");
                warn_at += Duration::from_secs(30);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
