//! Starts the workers and the background tasks, and stops them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::context::Context;
use super::queue::Key;
use super::{bundle_controller, garbage, worker};
use crate::cluster::Task;
use crate::manifest::ObjectId;

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(5);
const MAX_NAMED_PARENTS: usize = 5;

pub(super) async fn run(context: Arc<Context>, has_reported: &Notify, shutdown: impl Future<Output = ()>) {
    let supervisor = &context.cluster.supervisor;
    let _background = [
        supervisor.spawn("the bundle controller", bundle_controller::run(context.clone())),
        supervisor.spawn("the requeue timer", requeue_parents(context.clone())),
        supervisor.spawn("the housekeeping task", keep_house(context.clone())),
        supervisor.spawn("the garbage collection", garbage::collect(context.clone())),
    ];
    let mut shutdown = std::pin::pin!(shutdown);
    tokio::select! {
        () = context.until_caches_synced() => {}
        () = &mut shutdown => return,
    }

    let (stop, stopped) = watch::channel(false);
    context.parents.enqueue_one_for_each_kind_of_child();
    let workers = worker::start(&context, &stopped);
    tracing::info!("the controller is running");

    let announce = async {
        if let Some(parent) = &context.shard.only {
            context.until_reported(&parent.id).await;
            has_reported.notify_one();
        }
        std::future::pending().await
    };
    tokio::select! {
        () = announce => {}
        () = shutdown => {}
    }
    if let Some(parent) = &context.shard.only {
        let _ = timeout(SHUTDOWN_TIMEOUT, bundle_controller::settle(&context, parent)).await;
    }
    stop.send_replace(true);
    let _ = timeout(SHUTDOWN_TIMEOUT, futures::future::join_all(workers.into_iter().map(Task::join))).await;
}

/// Requeues parents when their timers are due, and when a broken watch recovers.
async fn requeue_parents(context: Arc<Context>) {
    let after_recoveries = async {
        loop {
            context.cluster.watch_recovered.notified().await;
            context.queue.add_those_with_broken_watch();
        }
    };
    tokio::join!(context.queue.run_timers(), after_recoveries);
}

/// Ends unused watches, and warns of parents that no shard seems to serve.
async fn keep_house(context: Arc<Context>) {
    let (mut earlier, mut warned) = (BTreeSet::new(), BTreeSet::new());
    loop {
        sleep(HOUSEKEEPING_INTERVAL).await;
        context.child_watches.end_unused();

        // Another shard gets one interval to report on a parent.
        let unreported = unreported_parents_of_other_shards(&context);
        let overdue: BTreeSet<Key> = unreported.intersection(&earlier).cloned().collect();
        if !overdue.is_subset(&warned) {
            let ids = overdue.iter().take(MAX_NAMED_PARENTS).filter_map(|key| ObjectId::decode(key));
            let parents = Vec::from_iter(ids.map(|id| id.to_string())).join(", ");
            let count = overdue.len();
            tracing::warn!(
                parents,
                count,
                "no controller has reported on these; check that some shard's --selector matches them"
            );
        }
        (earlier, warned) = (unreported, overdue);
    }
}

fn unreported_parents_of_other_shards(context: &Context) -> BTreeSet<Key> {
    let kinds = if context.shard.has_selector() { context.parents.kinds() } else { Vec::new() };
    let parents = kinds.iter().flat_map(|kind| kind.store.all());
    parents
        .filter(|it| !it.value.in_shard && it.value.revision.is_none())
        .map(|it| it.value.member.key.clone())
        .collect()
}
