//! The kinds of parent that are served, and a cache of each.
//!
//! The caches hold other shards' parents too: dependencies and bundles' counts cross shards.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

use super::queue::{Key, Queue};
use crate::api::parent::{Choice, Dependency, ParentSpec};
use crate::cluster::{Cluster, Entry, Freshness, Packed, Packer, Query, Raw, Resource, Store};
use crate::health::Health;
use crate::manifest::{GroupKind, Object, ObjectId, decode};
use crate::plan::{Inventory, Shard};
use crate::reconcile::{Priority, child_counts, status_of};
use crate::rollout::Member;
use crate::status::Reason;

/// A parent, and what others need to know of it without parsing it. It is indexed by its bundle's name.
pub(super) struct CachedParent {
    pub member: Member,
    pub packed: Packed,
    /// A hash of the kinds that it is recorded to have children of.
    child_kinds: u64,
    pub in_shard: bool,
    /// Without its patches.
    pub choice: Choice,
    pub depends_on: Vec<Dependency>,
    /// The revision that its status describes, if that status is of its present generation.
    pub revision: Option<String>,
    pub ready: bool,
    pub stalled: bool,
    /// Whether `rollbackTo` is set.
    pub is_held_at_a_render: bool,
    /// Ready's reason, if it is that a change has failed.
    pub failure: Option<Reason>,
    /// How many children are of each health.
    pub children: Vec<(Health, usize)>,
}

pub(super) struct ParentKind {
    pub store: Store<CachedParent>,
    /// The bundle whose own kind this is.
    pub bundle: Option<String>,
    /// Its CRD's generation, and when that changed if it has since the watch began.
    schema: Mutex<(Option<i64>, Option<Instant>)>,
}

impl ParentKind {
    /// Returns whether this is a change.
    pub fn note_schema(&self, crd_generation: Option<i64>) -> bool {
        let mut schema = self.schema.lock();
        let changed =
            std::mem::replace(&mut schema.0, crd_generation).is_some_and(|before| Some(before) != crd_generation);
        if changed {
            schema.1 = Some(Instant::now());
        }
        changed
    }

    pub fn schema_changed_at(&self) -> Option<Instant> {
        self.schema.lock().1
    }

    pub fn spec_of(&self, parent: &Value) -> Result<ParentSpec, String> {
        spec_of(self.bundle.as_deref(), parent)
    }
}

fn spec_of(own_bundle: Option<&str>, parent: &Value) -> Result<ParentSpec, String> {
    own_bundle.map_or_else(|| decode(&parent["spec"]), |bundle| ParentSpec::of_own_kind(bundle, &parent["spec"]))
}

pub(super) struct Parents {
    cluster: Cluster,
    shard: Arc<Shard>,
    kinds: Mutex<Option<BTreeMap<GroupKind, Arc<ParentKind>>>>,
    listeners: Arc<Listeners>,
}

/// Who is told when a parent changes.
struct Listeners {
    queue: Arc<Queue>,
    /// The parents that wait for a parent of this name.
    dependents: Mutex<HashMap<String, HashSet<Key>>>,
    /// By bundle.
    subscribers: Mutex<HashMap<String, watch::Sender<()>>>,
    /// Uids of parents deleted with `--cascade=orphan`, whose finalizer the garbage collector removes at once.
    orphaning: Mutex<HashSet<String>>,
}

impl Listeners {
    fn changed(&self, parent: &Entry<CachedParent>) {
        let name = parent.value.member.key.rsplit('/').next().unwrap_or_default();
        self.dependents
            .lock()
            .remove(name)
            .into_iter()
            .flatten()
            .for_each(|key| self.queue.add(&key, Priority::Change));
        self.subscribers.lock().get(&*parent.index).inspect(|subscriber| subscriber.send_replace(()));
    }
}

impl Parents {
    pub fn new(cluster: &Cluster, shard: &Arc<Shard>, queue: &Arc<Queue>) -> Self {
        let listeners = Listeners {
            queue: queue.clone(),
            dependents: <_>::default(),
            subscribers: <_>::default(),
            orphaning: <_>::default(),
        };
        Self { cluster: cluster.clone(), shard: shard.clone(), kinds: Mutex::default(), listeners: Arc::new(listeners) }
    }

    /// Serves exactly these kinds from now on, each with the bundle that it belongs to.
    pub fn serve(&self, served: Vec<(Arc<Resource>, Option<String>)>) {
        let mut kinds = self.kinds.lock();
        let mut before = kinds.take().unwrap_or_default();
        let in_reach =
            served.into_iter().filter(|(resource, _)| resource.namespaced || self.shard.namespace.is_empty());
        let keep_or_start = |(resource, bundle): (Arc<Resource>, Option<String>)| {
            let same =
                before.get(&resource.kind).is_some_and(|kind| kind.store.resource == resource && kind.bundle == bundle);
            let kind = same.then(|| before.remove(&resource.kind)).flatten();
            (resource.kind.clone(), kind.unwrap_or_else(|| Arc::new(self.watch(resource, bundle))))
        };
        *kinds = Some(in_reach.map(keep_or_start).collect());
        // A reconcile that finds no parent frees what was remembered of it.
        before
            .values()
            .flat_map(|kind| kind.store.all())
            .for_each(|parent| self.listeners.queue.add(&parent.value.member.key, Priority::Bulk));
    }

    fn watch(&self, resource: Arc<Resource>, bundle: Option<String>) -> ParentKind {
        let query = Query::new(&resource, &self.shard.namespace);
        let (shard, listeners, own_bundle) = (self.shard.clone(), self.listeners.clone(), bundle.clone());
        let packer = Packer::default();
        let transform = move |raw: &Raw| {
            let mut object = resource.parse(&raw.text);
            object.map_at(&["metadata"]).remove("managedFields");
            let in_shard = shard.serves_parent(&object);
            if in_shard
                && object.is_terminating()
                && object["metadata"]["finalizers"].items().contains(&"orphan".into())
            {
                listeners.orphaning.lock().insert(object.meta("uid").to_owned());
            }
            let spec = spec_of(own_bundle.as_deref(), &object).unwrap_or_default();
            Some((own_bundle.clone().unwrap_or(spec.bundle.clone()), summarise(&object, spec, in_shard, &packer)))
        };
        let listeners = self.listeners.clone();
        let listener = move |before: Option<&Entry<CachedParent>>, after: Option<&Entry<CachedParent>>| {
            let listed = before.is_none() && after.is_some_and(|parent| parent.from_first_listing);
            for parent in before.into_iter().chain(after) {
                listeners.changed(parent);
                if parent.value.in_shard {
                    listeners
                        .queue
                        .add(&parent.value.member.key, if listed { Priority::Bulk } else { Priority::Change });
                }
            }
        };
        ParentKind { store: Store::start(&self.cluster, query, transform, listener), bundle, schema: Mutex::default() }
    }

    /// Fails, with the reason, until every kind of parent has been listed.
    pub fn check_synced(&self) -> Result<(), String> {
        if self.kinds.lock().is_none() {
            return Err("looking for the bundles' own kinds".to_owned());
        }
        let kinds = self.kinds();
        kinds.iter().try_for_each(|kind| match kind.store.freshness() {
            // One bundle's kind must not keep the others from being served.
            Freshness::Unavailable(_) if kind.bundle.is_some() && kinds.len() > 1 => Ok(()),
            _ => check_synced(&kind.store),
        })
    }

    pub fn kinds(&self) -> Vec<Arc<ParentKind>> {
        self.kinds.lock().iter().flat_map(|kinds| kinds.values().cloned()).collect()
    }

    pub fn kind(&self, kind: &GroupKind) -> Option<Arc<ParentKind>> {
        self.kinds.lock().as_ref()?.get(kind).cloned()
    }

    pub fn get(&self, id: &ObjectId) -> Option<Arc<Entry<CachedParent>>> {
        self.kind(&id.kind)?.store.get(&id.namespace, &id.name)
    }

    /// Whether a parent may exist. One that this controller cannot see is taken to.
    pub fn may_exist(&self, id: &ObjectId) -> bool {
        let visible = self.shard.namespace.is_empty() || self.shard.namespace == id.namespace;
        !(visible && self.kind(&id.kind).is_some_and(|kind| kind.store.is_live())) || self.get(id).is_some()
    }

    pub fn of_bundle(&self, bundle: &str) -> Vec<Arc<Entry<CachedParent>>> {
        self.kinds().iter().flat_map(|kind| kind.store.indexed(bundle)).collect()
    }

    pub fn enqueue_parents_of(&self, bundle: &str) {
        for parent in self.of_bundle(bundle).iter().filter(|parent| parent.value.in_shard) {
            self.listeners.queue.add(&parent.value.member.key, Priority::Bulk);
        }
    }

    /// A kind of child is watched from the first reconcile that needs it. At a start, none may wait for the whole fleet.
    pub fn enqueue_one_for_each_kind_of_child(&self) {
        let mut seen = HashSet::new();
        for parent in self.kinds().iter().flat_map(|kind| kind.store.all()) {
            if parent.value.in_shard && seen.insert(parent.value.child_kinds) {
                self.listeners.queue.add(&parent.value.member.key, Priority::Change);
            }
        }
    }

    /// Caches the answer to a write to a parent.
    pub fn cache_answer(&self, kind: &ParentKind, raw: &Raw) {
        kind.store.cache_answer(raw);
        kind.store.get(&raw.namespace, &raw.name).inspect(|parent| self.listeners.changed(parent));
    }

    /// Queues `key` once, when a parent of this name next changes.
    pub fn enqueue_on_change(&self, name: &str, key: &Key) {
        self.listeners.dependents.lock().entry(name.to_owned()).or_default().insert(key.clone());
    }

    /// Signals whenever one of the bundle's parents changes.
    pub fn subscribe(&self, bundle: &str) -> watch::Receiver<()> {
        let mut subscribers = self.listeners.subscribers.lock();
        subscribers.retain(|_, subscriber| !subscriber.is_closed());
        subscribers.entry(bundle.to_owned()).or_default().subscribe()
    }

    pub fn is_orphaning(&self, uid: &str) -> bool {
        self.listeners.orphaning.lock().contains(uid)
    }

    /// Frees what is kept about a parent that has gone.
    pub fn forget(&self, key: &Key, uid: &str) {
        self.listeners.orphaning.lock().remove(uid);
        self.listeners.dependents.lock().retain(|_, waiting| !(waiting.remove(key) && waiting.is_empty()));
    }
}

/// Fails, with the reason, until the store's first listing has succeeded.
pub(super) fn check_synced<T: Send + Sync + 'static>(store: &Store<T>) -> Result<(), String> {
    let plural = &store.resource.plural;
    match store.freshness() {
        Freshness::Starting => Err(format!("listing {plural}")),
        Freshness::Unavailable(error) if error.is_not_found() => Err(format!(
            "the cluster does not serve {plural}; install the CRD, as in `rollcall crds | kubectl apply --server-side -f -`"
        )),
        Freshness::Unavailable(error) => Err(format!("cannot list {plural}: {error}")),
        Freshness::Live | Freshness::Broken(_) => Ok(()),
    }
}

fn summarise(object: &Value, spec: ParentSpec, in_shard: bool, packer: &Packer) -> CachedParent {
    let (status, generation) = (status_of(object), object.generation().unwrap_or_default());
    let mut children = Vec::new();
    let abnormal = [Health::InProgress, Health::Failed, Health::Terminating, Health::NotFound, Health::Unknown];
    let counts = abnormal.map(|health| (health, status.children.iter().filter(|child| child.health == health).count()));
    let current = child_counts(&status).map_or(0, |(current, _)| current);
    children.extend(counts.into_iter().chain([(Health::Current, current)]).filter(|(_, count)| *count > 0));
    CachedParent {
        member: Member::new(object, &spec, &status),
        is_held_at_a_render: spec.settings.rollback_to.is_some(),
        failure: [Reason::DeadlineExceeded, Reason::RolledBack].into_iter().find(|reason| {
            status.is_stalled(generation) && status.ready().is_some_and(|ready| ready.reason == reason.to_string())
        }),
        packed: packer.pack(&object.to_string()),
        child_kinds: BuildHasherDefault::<DefaultHasher>::default().hash_one(Inventory::of(object).kinds),
        in_shard,
        choice: Choice { patches: Vec::new(), ..spec.choice },
        depends_on: spec.settings.depends_on,
        ready: status.is_ready(generation) && !object.is_terminating(),
        stalled: status.is_stalled(generation),
        revision: (status.observed_generation == generation).then_some(status.revision),
        children,
    }
}
