//! One watch for each kind of child, shared by every parent that has that kind.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::queue::Queue;
use crate::cluster::{Cluster, Entry, Freshness, Packed, Packer, Query, Raw, Resource, Store};
use crate::health::{Health, judge};
use crate::manifest::ObjectId;
use crate::plan::{self, Shard};
use crate::reconcile::Priority;

/// Children as JSON text, indexed by their owner annotation.
pub(super) type ChildStore = Store<Packed>;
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
        let query = Query { previews_changes: true, ..query };
        let (queue, packer, kind) = (self.queue.clone(), Packer::default(), resource.clone());
        let transform = move |raw: &Raw| Some((raw.owner.clone()?, packer.pack(&raw.text)));
        let listener = move |before: Option<&Entry<Packed>>, after: Option<&Entry<Packed>>| {
            let is_routine = before.is_none() && after.is_some_and(|child| is_listed_and_healthy(&kind, child));
            let priority = if is_routine { Priority::Bulk } else { Priority::Health };
            before.into_iter().chain(after).for_each(|child| queue.add(&child.index, priority));
        };
        let store = Arc::new(Store::start(&self.cluster, query, transform, listener));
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

/// At a start every child is listed. If each were urgent, one that is broken would wait behind all the others. The
/// package's own rules are not known here, so this only orders the work.
fn is_listed_and_healthy(resource: &Resource, child: &Entry<Packed>) -> bool {
    let is_current = || judge(&resource.parse(&child.value.text()), Timestamp::now()).health == Health::Current;
    child.from_first_listing && (!resource.has_status || is_current())
}

pub(super) fn kind_is_gone(store: &ChildStore) -> bool {
    matches!(store.freshness(), Freshness::Unavailable(error) | Freshness::Broken(error) if error.is_not_found())
}
