//! One watch for each kind of child, shared by every parent that has that kind.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::queue::Queue;
use crate::cluster::{Cluster, Entry, Freshness, Query, Raw, Resource, Store};
use crate::manifest::ObjectId;
use crate::plan::{self, Shard};
use crate::reconcile::Priority;

/// Children as JSON text, indexed by their owner annotation.
pub(super) type ChildStore = Store<Box<str>>;
/// Autoscalers, indexed by the id of the workload that they scale.
pub(super) type AutoscalerStore = Store<()>;
/// Each with whether it was unused at the last check. A parent uses a store by holding it.
type Stores = HashMap<Arc<Resource>, (Arc<ChildStore>, bool)>;

pub(super) struct ChildWatches {
    cluster: Cluster,
    shard: Arc<Shard>,
    queue: Arc<Queue>,
    stores: Arc<Mutex<Stores>>,
    autoscalers: Mutex<(Weak<AutoscalerStore>, Option<Arc<AutoscalerStore>>)>,
}

impl ChildWatches {
    pub fn new(cluster: &Cluster, shard: &Arc<Shard>, queue: &Arc<Queue>) -> Self {
        Self {
            cluster: cluster.clone(),
            shard: shard.clone(),
            queue: queue.clone(),
            stores: Arc::default(),
            autoscalers: Mutex::default(),
        }
    }

    pub fn of(&self, resource: &Arc<Resource>) -> Arc<ChildStore> {
        let mut stores = self.stores.lock();
        if let Some((store, idle)) = stores.get_mut(resource).filter(|(store, _)| !kind_is_gone(store)) {
            *idle = false;
            return store.clone();
        }
        let query = Query::new(resource, &self.shard.namespace).labels(self.shard.children_selector());
        let queue = self.queue.clone();
        let store = Arc::new(Store::start(
            &self.cluster,
            query,
            |raw: &Raw| Some((raw.owner.clone()?, raw.text.as_str().into())),
            move |before, after| {
                before.into_iter().chain(after).for_each(|child| queue.add(&child.index, Priority::Health))
            },
        ));
        stores.insert(resource.clone(), (store.clone(), false));
        store
    }

    /// Every HorizontalPodAutoscaler, ours or not. Held only by parents that would change a replica count.
    pub fn autoscalers(&self) -> Arc<AutoscalerStore> {
        let mut held = self.autoscalers.lock();
        let store = held.0.upgrade().unwrap_or_else(|| {
            let resource = Resource::autoscalers();
            let query = Query::new(&resource, &self.shard.namespace);
            let transform = move |raw: &Raw| Some((plan::scale_target(&resource.parse(&raw.text))?.encode(), ()));
            let (stores, queue) = (Arc::downgrade(&self.stores), self.queue.clone());
            let listener = move |before: Option<&Entry<()>>, after: Option<&Entry<()>>| {
                let lost = before.filter(|before| after.is_none_or(|after| after.index != before.index));
                let Some((target, stores)) = lost.and_then(|lost| ObjectId::decode(&lost.index)).zip(stores.upgrade())
                else {
                    return;
                };
                for (store, _) in stores.lock().values().filter(|(store, _)| store.resource.kind == target.kind) {
                    store
                        .get(&target.namespace, &target.name)
                        .inspect(|child| queue.add(&child.index, Priority::Health));
                }
            };
            Arc::new(Store::start(&self.cluster, query, transform, listener))
        });
        *held = (Arc::downgrade(&store), Some(store.clone()));
        store
    }

    /// A watch outlives its last user for a moment, so that parents in quick succession do not each start it anew.
    pub fn end_unused(&self) {
        self.autoscalers.lock().1 = None;
        self.stores.lock().retain(|_, (store, idle)| {
            let was_idle = std::mem::replace(idle, Arc::strong_count(store) == 1);
            !(was_idle && *idle)
        });
    }

    pub fn count(&self) -> usize {
        self.stores.lock().len()
    }
}

pub(super) fn kind_is_gone(store: &ChildStore) -> bool {
    matches!(store.freshness(), Freshness::Unavailable(error) | Freshness::Broken(error) if error.is_not_found())
}
