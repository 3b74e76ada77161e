//! Reads objects and keeps them up to date, with a limited number of watches and by polling where no watch is running.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::cluster::{Cluster, Discovery, Error, Query, Raw, Resource, Store, health_facts};
use crate::health::{self, Health};
use crate::manifest::{GroupKind, Object, ObjectId};
use crate::reconcile::HealthFacts;

const MAX_WATCHES: usize = 48;
pub(super) const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// One kind that does not answer must not delay the others for long.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const CONCURRENCY: usize = 8;
/// From this many objects of a kind in one namespace, one listing replaces a request for each.
const LIST_FROM: usize = 10;

/// Where to read an object. The namespace is ignored if the kind turns out to be cluster-scoped.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(in crate::cli) struct Address {
    pub api_version: String,
    pub id: ObjectId,
}

impl Address {
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        let kind = GroupKind::of(api_version, kind);
        let namespace = if kind.is_known_cluster_scoped() { "" } else { namespace };
        Self { api_version: api_version.to_owned(), id: kind.named(namespace, name) }
    }

    pub fn of(object: &Value) -> Self {
        Self::new(object.api_version(), object.kind(), object.namespace(), object.name())
    }

    fn group(&self) -> Self {
        Self { api_version: self.api_version.clone(), id: self.id.kind.named(&self.id.namespace, "") }
    }
}

#[derive(Clone)]
pub(super) enum Presence {
    Found(Arc<Value>, HealthFacts),
    Absent,
    /// The cluster has no such kind.
    Unserved,
    Unreadable(Error),
}

#[derive(Clone)]
pub(super) struct Snapshot {
    pub resource: Option<Arc<Resource>>,
    pub presence: Presence,
    at: Instant,
}

impl Snapshot {
    pub fn new(resource: Option<Arc<Resource>>, presence: Presence) -> Self {
        Self { resource, presence, at: Instant::now() }
    }
}

pub(super) type Snapshots = HashMap<Address, Snapshot>;
type Answer = Result<Option<Arc<Value>>, Error>;

struct Watch {
    /// The names that it caches; empty for all.
    names: Arc<BTreeSet<String>>,
    store: Store<Arc<Value>>,
}

impl Watch {
    fn covers(&self, name: &str) -> bool {
        self.names.is_empty() || self.names.contains(name)
    }
}

pub(super) struct Objects {
    cluster: Cluster,
    discovery: Discovery,
    changed: Arc<Notify>,
    /// Keyed by kind and namespace, as an address with an empty name.
    watches: HashMap<Address, Watch>,
    latest: Snapshots,
}

impl Objects {
    pub fn new(cluster: Cluster, changed: Arc<Notify>) -> Self {
        let discovery = Discovery::new(cluster.clone());
        Self { cluster, discovery, changed, watches: HashMap::new(), latest: Snapshots::new() }
    }

    /// With `fresh`, every answer comes from the API server, now.
    pub async fn read(&self, addresses: BTreeSet<Address>, fresh: bool) -> Snapshots {
        let groups = grouped(&addresses).into_iter().map(|(group, members)| self.read_group(group, members, fresh));
        stream::iter(groups).buffer_unordered(CONCURRENCY).flat_map(stream::iter).collect().await
    }

    async fn read_group(&self, group: Address, members: Vec<&Address>, fresh: bool) -> Snapshots {
        let watch = self.watches.get(&group).filter(|watch| watch.store.is_live());
        let (mut snapshots, mut unknown) = (Snapshots::new(), Vec::new());
        for address in members {
            let name = &address.id.name;
            match (watch.filter(|watch| watch.covers(name)), self.latest.get(address)) {
                (Some(Watch { store, .. }), _) if !fresh => {
                    let object = store.get(scope(&store.resource, &group), name).map(|entry| entry.value.clone());
                    snapshots.insert(address.clone(), self.snapshot(address, &store.resource, Ok(object)).await);
                }
                (_, Some(recent)) if !fresh && recent.at.elapsed() < POLL_INTERVAL => {
                    snapshots.insert(address.clone(), recent.clone());
                }
                _ => unknown.push(address),
            }
        }
        if unknown.is_empty() {
            return snapshots;
        }
        match with_timeout(self.resolve(&group)).await {
            Ok(Some(resource)) => {
                for (address, answer) in unknown.iter().zip(self.get_many(&resource, &group, &unknown).await) {
                    snapshots.insert((*address).clone(), self.snapshot(address, &resource, answer).await);
                }
            }
            unresolved => {
                let snapshot =
                    Snapshot::new(None, unresolved.map_or_else(Presence::Unreadable, |_| Presence::Unserved));
                snapshots.extend(unknown.into_iter().map(|address| (address.clone(), snapshot.clone())));
            }
        }
        snapshots
    }

    /// Falls back to the preferred version, since the one that an object was applied at may no longer be served.
    async fn resolve(&self, Address { api_version, id }: &Address) -> Result<Option<Arc<Resource>>, Error> {
        match self.discovery.resolve(api_version, &id.kind.kind).await? {
            None => self.discovery.preferred(&id.kind).await,
            served => Ok(served),
        }
    }

    async fn get_many(&self, resource: &Arc<Resource>, group: &Address, members: &[&Address]) -> Vec<Answer> {
        let namespace = scope(resource, group);
        let watch = self.watches.get(group);
        let parse = |raw: Raw| {
            // Update the watch cache too, or a lagging watch would later show an older version.
            watch.and_then(|watch| watch.store.cache_answer(&raw));
            Arc::new(resource.parse(&raw.text))
        };
        if members.len() >= LIST_FROM {
            let mut found: HashMap<&str, _> = members.iter().map(|address| (address.id.name.as_str(), None)).collect();
            let collect = |raw: Raw| {
                if let Some(slot) = found.get_mut(raw.name.as_str()) {
                    *slot = Some(parse(raw));
                }
            };
            if with_timeout(self.cluster.list(&Query::new(resource, namespace), collect)).await.is_ok() {
                return members.iter().map(|address| Ok(found.remove(address.id.name.as_str()).flatten())).collect();
            }
        }
        let get = async |address: &&Address| {
            Ok(with_timeout(self.cluster.get(resource, namespace, &address.id.name)).await?.map(parse))
        };
        stream::iter(members).map(get).buffered(CONCURRENCY).collect().await
    }

    async fn snapshot(&self, address: &Address, resource: &Arc<Resource>, answer: Answer) -> Snapshot {
        let before = self.latest.get(address).map(|snapshot| &snapshot.presence);
        let presence = match (answer.map(|found| found.map(without_expiry)), before) {
            (Err(error), _) => Presence::Unreadable(error),
            (Ok(None), Some(before @ Presence::Found(job, _))) if has_expired(job) => before.clone(),
            (Ok(None), _) => Presence::Absent,
            (Ok(Some(object)), Some(Presence::Found(known, facts))) if *known == object && !facts.is_provisional => {
                Presence::Found(object, facts.clone())
            }
            (Ok(Some(object)), _) => {
                let reconnected_at = self.watches.get(&address.group()).and_then(|watch| watch.store.reconnected_at());
                let facts = health_facts(&self.discovery, resource, &object, reconnected_at).await;
                Presence::Found(object, facts)
            }
        };
        Snapshot::new(Some(resource.clone()), presence)
    }

    /// Every object of a kind in `namespace`, which is empty for all namespaces.
    pub async fn list(&mut self, resource: &Arc<Resource>, namespace: &str, follow: bool) -> Result<Snapshots, Error> {
        let group = Address { api_version: resource.api_version.clone(), id: resource.kind.named(namespace, "") };
        let mut objects = Vec::new();
        if follow && !self.watches.contains_key(&group) {
            let watch = self.watch(resource, &group, BTreeSet::new());
            watch.store.started(REQUEST_TIMEOUT).await;
            self.watches.insert(group.clone(), watch);
        }
        match self.watches.get(&group).filter(|watch| watch.store.is_live()) {
            Some(watch) => objects.extend(watch.store.all().iter().map(|entry| entry.value.clone())),
            None => {
                let keep = |raw: Raw| objects.push(Arc::new(resource.parse(&raw.text)));
                self.cluster.list(&Query::new(resource, namespace), keep).await?;
            }
        }
        let mut snapshots = Snapshots::new();
        for object in objects {
            let address = Address::of(&object);
            let snapshot = self.snapshot(&address, resource, Ok(Some(object))).await;
            snapshots.insert(address, snapshot);
        }
        Ok(snapshots)
    }

    pub fn set_latest(&mut self, snapshots: Snapshots) {
        self.latest = snapshots;
    }

    /// Watches what was last read, and stops watching the rest.
    pub fn follow(&mut self) {
        let whole = |group: &Address| {
            let everywhere = Address { id: group.id.kind.named("", ""), ..group.clone() };
            [group, &everywhere].iter().any(|key| self.watches.get(key).is_some_and(|watch| watch.names.is_empty()))
        };
        let mut groups = grouped(self.latest.keys());
        groups.retain(|group, _| !whole(group));
        self.watches.retain(|group, watch| {
            let covers = |members: &Vec<&Address>| members.iter().all(|address| watch.covers(&address.id.name));
            watch.names.is_empty() || groups.get(group).is_some_and(covers)
        });
        for (group, members) in groups {
            let readable = |snapshot: &&Snapshot| !matches!(snapshot.presence, Presence::Unreadable(_));
            let resource =
                members.iter().find_map(|address| self.latest.get(address).filter(readable)?.resource.clone());
            if let Some(resource) = resource
                && self.watches.len() < MAX_WATCHES
                && !self.watches.contains_key(&group)
            {
                let names = members.iter().map(|address| address.id.name.to_string()).collect();
                let watch = self.watch(&resource, &group, names);
                self.watches.insert(group, watch);
            }
        }
    }

    fn watch(&self, resource: &Arc<Resource>, group: &Address, names: BTreeSet<String>) -> Watch {
        let mut query = Query::new(resource, scope(resource, group));
        if let (Some(name), 1) = (names.first(), names.len()) {
            let escaped = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
            query = query.fields(format!("metadata.name={escaped}"));
        }
        let names = Arc::new(names);
        let (wanted, resource, changed) = (names.clone(), resource.clone(), self.changed.clone());
        let shape = move |raw: &Raw| {
            (wanted.is_empty() || wanted.contains(&raw.name)).then(|| (String::new(), resource.parse(&raw.text).into()))
        };
        Watch { names, store: Store::start(&self.cluster, query, shape, move |_, _| changed.notify_one()) }
    }
}

fn grouped<'a>(addresses: impl IntoIterator<Item = &'a Address>) -> BTreeMap<Address, Vec<&'a Address>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    addresses.into_iter().for_each(|address| groups.entry(address.group()).or_default().push(address));
    groups
}

fn scope<'a>(resource: &Resource, group: &'a Address) -> &'a str {
    if resource.namespaced { &group.id.namespace } else { "" }
}

/// Whether this is a Job that was seen to succeed, and that Kubernetes removes for that reason.
fn has_expired(job: &Value) -> bool {
    job.is("batch", "Job")
        && job["spec"]["ttlSecondsAfterFinished"].is_number()
        && health::judge(job, Timestamp::now()).health == Health::Current
}

/// Hides the deletion of a Job that is removed only because it succeeded, so that it stays Current.
fn without_expiry(object: Arc<Value>) -> Arc<Value> {
    if !object.is_terminating() {
        return object;
    }
    let mut staying = Value::clone(&object);
    staying.map_at(&["metadata"]).remove("deletionTimestamp");
    if has_expired(&staying) { staying.into() } else { object }
}

async fn with_timeout<T>(request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let late = || Error::NoAnswer(format!("timed out after {} s", REQUEST_TIMEOUT.as_secs()));
    timeout(REQUEST_TIMEOUT, request).await.unwrap_or_else(|_| Err(late()))
}
