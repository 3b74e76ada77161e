//! The workers, which take parents from the queue and reconcile them.
//!
//! Each does one reconcile at a time, which bounds the load on the API server. But a webhook that hangs could then stop
//! them all. So a worker leaves a reconcile whose requests hang running, and takes the next parent. Those for urgent work
//! do the same with one that is merely slow.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::context::Context;
use super::queue::Key;
use super::reconciler::{self, Retained, Turn};
use crate::cluster::Task;
use crate::reconcile::{Priority, Requeue};

#[derive(Clone, Copy)]
struct Pool {
    workers: usize,
    /// The least urgent work that they take.
    lowest: Priority,
    /// How long each waits for a reconcile before it starts another.
    patience: Duration,
}

const POOLS: [Pool; 3] = [
    Pool { workers: 16, lowest: Priority::Bulk, patience: Duration::MAX },
    Pool { workers: 4, lowest: Priority::Change, patience: Duration::from_millis(500) },
    Pool { workers: 2, lowest: Priority::Health, patience: Duration::from_millis(100) },
];
/// The slow reconciles that one worker may leave running.
const MAX_SLOW: usize = 32;
const RETRY_AFTER_PANIC: Duration = Duration::from_secs(60);

/// A worker takes a parent's entry out for as long as it reconciles that parent.
type RetainedByParent = Mutex<HashMap<Key, Box<Retained>>>;

/// Each ends once `stopped` is true and its reconciles have finished.
pub(super) fn start(context: &Arc<Context>, stopped: &watch::Receiver<bool>) -> Vec<Task> {
    let retained = Arc::new(RetainedByParent::default());
    let each = POOLS.into_iter().flat_map(|pool| std::iter::repeat_n(pool, pool.workers));
    let start = |pool| {
        context.cluster.supervisor.spawn("a worker", work(context.clone(), retained.clone(), pool, stopped.clone()))
    };
    each.map(start).collect()
}

async fn work(context: Arc<Context>, all: Arc<RetainedByParent>, pool: Pool, mut stopped: watch::Receiver<bool>) {
    let mut slow = FuturesUnordered::new();
    loop {
        let (key, priority) = tokio::select! {
            biased;
            _ = stopped.wait_for(|stopped| *stopped) => break,
            Some(()) = slow.next() => continue,
            next = context.queue.next(pool.lowest), if slow.len() < MAX_SLOW => next,
        };
        let turn = Arc::new(Turn { priority, started: Instant::now(), hangs: Notify::new() });
        let mut latest = Box::pin(reconcile(&context, &all, key, turn.clone()));
        let earlier = slow.by_ref().for_each(|()| async {}).then(|()| std::future::pending());
        let has_ended = tokio::select! {
            biased;
            result = timeout(pool.patience, &mut latest) => result.is_ok(),
            () = turn.hangs.notified() => false,
            never = earlier => never,
        };
        if !has_ended {
            slow.push(latest);
        }
    }
    while slow.next().await.is_some() {}
}

async fn reconcile(context: &Arc<Context>, all: &RetainedByParent, key: Key, turn: Arc<Turn>) {
    let mut retained = all.lock().remove(&key);
    let reconcile = AssertUnwindSafe(reconciler::reconcile_key(context, &key, &turn, &mut retained));
    // A bug that one parent meets must not stop the others.
    let requeue = reconcile.catch_unwind().await.unwrap_or_else(|_| {
        tracing::error!(parent = %key, "the reconcile panicked");
        context.metrics.count_reconcile("panic", turn.started.elapsed());
        retained = None;
        let mut requeue = Requeue::default();
        requeue.at(Instant::now() + RETRY_AFTER_PANIC, Priority::Bulk);
        requeue
    });
    all.lock().extend(retained.map(|retained| (key.clone(), retained)));
    context.queue.done(&key, requeue);
}
