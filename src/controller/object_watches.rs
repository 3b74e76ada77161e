//! Tells parents when an object that they name, and do not manage, changes.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::queue::{Key, Queue};
use crate::cluster::{Cluster, Query, Resource, Task, Update, watch};
use crate::manifest::ObjectId;
use crate::plan::Shard;
use crate::reconcile::Priority;

/// One watch on the metadata of each kind, while any parent needs it. It keeps nothing of what it sees.
pub(super) struct ObjectWatches {
    cluster: Cluster,
    namespace: String,
    queue: Arc<Queue>,
    watches: Mutex<HashMap<Arc<Resource>, Weak<KindWatch>>>,
}

struct KindWatch {
    subscribers: Arc<Subscribers>,
    _watch: Task,
}

#[derive(Default)]
struct Subscribers {
    by_object: Mutex<HashMap<(String, String), Vec<Subscriber>>>,
    live: AtomicBool,
    /// Whether the API server no longer serves the kind at this version.
    is_gone: AtomicBool,
}

#[derive(Clone)]
struct Subscriber {
    key: Key,
    changed: Arc<AtomicBool>,
}

/// A parent's subscription to one object. It ends when dropped.
pub(super) struct Subscription {
    kind_watch: Arc<KindWatch>,
    object: (String, String),
    changed: Arc<AtomicBool>,
}

impl Subscription {
    /// Whether the object may have changed since the last call.
    pub fn take_change(&self) -> bool {
        self.changed.swap(false, Ordering::SeqCst)
    }

    pub fn is_kind_gone(&self) -> bool {
        !self.is_watched() && self.kind_watch.subscribers.is_gone.load(Ordering::SeqCst)
    }

    pub fn is_watched(&self) -> bool {
        self.kind_watch.subscribers.live.load(Ordering::SeqCst)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut by_object = self.kind_watch.subscribers.by_object.lock();
        if let Some(subscribers) = by_object.get_mut(&self.object) {
            subscribers.retain(|subscriber| !Arc::ptr_eq(&subscriber.changed, &self.changed));
            if subscribers.is_empty() {
                by_object.remove(&self.object);
            }
        }
    }
}

impl ObjectWatches {
    pub fn new(cluster: &Cluster, shard: &Shard, queue: &Arc<Queue>) -> Self {
        Self {
            cluster: cluster.clone(),
            namespace: shard.namespace.clone(),
            queue: queue.clone(),
            watches: Mutex::default(),
        }
    }

    pub fn subscribe(&self, key: &Key, resource: &Arc<Resource>, id: &ObjectId) -> Subscription {
        let mut watches = self.watches.lock();
        watches.retain(|_, watch| watch.strong_count() > 0);
        let kind_watch = watches.get(resource).and_then(Weak::upgrade).unwrap_or_else(|| self.start(resource));
        watches.insert(resource.clone(), Arc::downgrade(&kind_watch));
        let (object, changed) = ((id.namespace.to_string(), id.name.to_string()), Arc::new(AtomicBool::new(false)));
        let subscriber = Subscriber { key: key.clone(), changed: changed.clone() };
        kind_watch.subscribers.by_object.lock().entry(object.clone()).or_default().push(subscriber);
        Subscription { kind_watch, object, changed }
    }

    fn start(&self, resource: &Arc<Resource>) -> Arc<KindWatch> {
        let query = Query { changes_only: true, ..Query::new(resource, &self.namespace) };
        let subscribers = Arc::new(Subscribers::default());
        let (cluster, queue, shared) = (self.cluster.clone(), self.queue.clone(), subscribers.clone());
        let notify = move |subscriber: &Subscriber, priority| {
            subscriber.changed.store(true, Ordering::SeqCst);
            queue.add(&subscriber.key, priority);
        };
        let recovered = cluster.watch_recovered.clone();
        let sink = move |update| match update {
            Update::Changed(raw) | Update::Removed(raw) => {
                let by_object = shared.by_object.lock();
                by_object
                    .get(&(raw.namespace, raw.name))
                    .into_iter()
                    .flatten()
                    .for_each(|subscriber| notify(subscriber, Priority::Change));
            }
            // Whatever happened before this point was not seen.
            Update::ListEnded(_, refusal) => {
                shared.live.store(refusal.is_none(), Ordering::SeqCst);
                shared.by_object.lock().values().flatten().for_each(|subscriber| notify(subscriber, Priority::Change));
            }
            Update::Closed => {}
            Update::Resumed => {
                shared.live.store(true, Ordering::SeqCst);
                recovered.notify_one();
            }
            Update::Broken(error) => {
                shared.live.store(false, Ordering::SeqCst);
                shared.is_gone.store(error.is_not_found(), Ordering::SeqCst);
                if error.is_not_found() {
                    shared.by_object.lock().values().flatten().for_each(|it| notify(it, Priority::Change));
                }
            }
            Update::ListStarted | Update::Listed(_) | Update::PreviewStarted | Update::Previewed { .. } => {}
        };
        let task = self.cluster.supervisor.spawn(format!("the watch of named {}", resource.plural), async move {
            watch(&cluster, &query, sink).await
        });
        Arc::new(KindWatch { subscribers, _watch: task })
    }
}
