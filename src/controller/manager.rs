//! Starts the workers and the background tasks, and stops them.

use std::collections::{BTreeSet, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::context::Context;
use super::queue::Key;
use super::reconciler::{self, Retained};
use super::{bundle_controller, garbage};
use crate::cluster::Task;
use crate::manifest::ObjectId;
use crate::reconcile::{Priority, Requeue};

const GENERAL_WORKERS: usize = 16;
/// More workers, which never take bulk work, so that slow applies in an upgrade do not hold up the rest.
const PRIORITY_WORKERS: usize = 4;
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_AFTER_PANIC: Duration = Duration::from_secs(60);
const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(5);
const MAX_NAMED_PARENTS: usize = 5;

/// A worker takes a parent's entry out for as long as it reconciles that parent.
type RetainedByParent = Mutex<HashMap<Key, Box<Retained>>>;

pub(super) async fn run(context: Arc<Context>, shutdown: impl Future<Output = ()>) {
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
    let retained = Arc::new(RetainedByParent::default());
    let priorities = [Priority::Bulk; GENERAL_WORKERS].into_iter().chain([Priority::Change; PRIORITY_WORKERS]);
    let start = |lowest| supervisor.spawn("a worker", work(context.clone(), retained.clone(), lowest, stopped.clone()));
    let workers = Vec::from_iter(priorities.map(start));
    tracing::info!("the controller is running");

    shutdown.await;
    if let Some(parent) = &context.shard.only {
        let _ = timeout(SHUTDOWN_TIMEOUT, bundle_controller::settle(&context, parent)).await;
    }
    stop.send_replace(true);
    let _ = timeout(SHUTDOWN_TIMEOUT, futures::future::join_all(workers.into_iter().map(Task::join))).await;
}

/// Reconciles parents of priority `lowest` and above, one at a time.
async fn work(context: Arc<Context>, all: Arc<RetainedByParent>, lowest: Priority, mut stopped: watch::Receiver<bool>) {
    loop {
        let (key, priority) = tokio::select! {
            biased;
            _ = stopped.wait_for(|stopped| *stopped) => return,
            next = context.queue.next(lowest) => next,
        };
        let (started, mut retained) = (Instant::now(), all.lock().remove(&key));
        let reconcile = AssertUnwindSafe(reconciler::reconcile_key(&context, &key, priority, &mut retained));
        // A bug that one parent meets must not stop the others.
        let requeue = reconcile.catch_unwind().await.unwrap_or_else(|_| {
            tracing::error!(parent = %key, "the reconcile panicked");
            context.metrics.count_reconcile("panic", started.elapsed());
            retained = None;
            let mut requeue = Requeue::default();
            requeue.at(Instant::now() + RETRY_AFTER_PANIC, Priority::Bulk);
            requeue
        });
        all.lock().extend(retained.map(|retained| (key.clone(), retained)));
        context.queue.done(&key, requeue);
    }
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
