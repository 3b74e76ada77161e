//! Reads objects, and keeps up with them: by a bounded number of watches, and by polling where there is no live one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::cluster::{Cluster, Discovery, Error, Query, Raw, Resource, Store, health_context};
use crate::health::{self, Context, Health};
use crate::manifest::{GroupKind, Object, ObjectId};

const MAX_WATCHES: usize = 48;
pub(super) const POLL: Duration = Duration::from_secs(2);
/// One kind that does not answer must not hold up the news of the others for long.
const PATIENCE: Duration = Duration::from_secs(10);
const CONCURRENCY: usize = 8;
/// From this many objects of a kind in one namespace, one listing replaces a request for each.
const LIST_FROM: usize = 10;

/// Where an object is looked for. The namespace is ignored if the kind turns out to be cluster-scoped.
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
pub(super) enum Sighting {
    Found(Arc<Value>, Context),
    Absent,
    /// The cluster has no such kind.
    Unserved,
    Unreadable(Error),
}

#[derive(Clone)]
pub(super) struct Reading {
    pub resource: Option<Arc<Resource>>,
    pub sighting: Sighting,
    at: Instant,
}

impl Reading {
    pub fn new(resource: Option<Arc<Resource>>, sighting: Sighting) -> Self {
        Self { resource, sighting, at: Instant::now() }
    }
}

pub(super) type Readings = HashMap<Address, Reading>;
type Answer = Result<Option<Arc<Value>>, Error>;

struct Watch {
    /// Empty for all.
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
    /// By an address without a name.
    watches: HashMap<Address, Watch>,
    latest: Readings,
}

impl Objects {
    pub fn new(cluster: Cluster, changed: Arc<Notify>) -> Self {
        let discovery = Discovery::new(cluster.clone());
        Self { cluster, discovery, changed, watches: HashMap::new(), latest: Readings::new() }
    }

    /// With `fresh`, every answer comes from the API server, now.
    pub async fn read(&self, addresses: BTreeSet<Address>, fresh: bool) -> Readings {
        let groups = grouped(&addresses).into_iter().map(|(group, members)| self.read_group(group, members, fresh));
        stream::iter(groups).buffer_unordered(CONCURRENCY).flat_map(stream::iter).collect().await
    }

    async fn read_group(&self, group: Address, members: Vec<&Address>, fresh: bool) -> Readings {
        let watch = self.watches.get(&group).filter(|watch| watch.store.is_live());
        let (mut readings, mut unknown) = (Readings::new(), Vec::new());
        for address in members {
            let name = &address.id.name;
            match (watch.filter(|watch| watch.covers(name)), self.latest.get(address)) {
                (Some(Watch { store, .. }), _) if !fresh => {
                    let object = store.get(scope(&store.resource, &group), name).map(|entry| entry.value.clone());
                    readings.insert(address.clone(), self.reading(address, &store.resource, Ok(object)).await);
                }
                (_, Some(recent)) if !fresh && recent.at.elapsed() < POLL => {
                    readings.insert(address.clone(), recent.clone());
                }
                _ => unknown.push(address),
            }
        }
        if unknown.is_empty() {
            return readings;
        }
        match patiently(self.resolve(&group)).await {
            Ok(Some(resource)) => {
                for (address, answer) in unknown.iter().zip(self.ask(&resource, &group, &unknown).await) {
                    readings.insert((*address).clone(), self.reading(address, &resource, answer).await);
                }
            }
            unresolved => {
                let reading = Reading::new(None, unresolved.map_or_else(Sighting::Unreadable, |_| Sighting::Unserved));
                readings.extend(unknown.into_iter().map(|address| (address.clone(), reading.clone())));
            }
        }
        readings
    }

    /// An object outlives the API version that it was applied at.
    async fn resolve(&self, Address { api_version, id }: &Address) -> Result<Option<Arc<Resource>>, Error> {
        match self.discovery.resolve(api_version, &id.kind.kind).await? {
            None => self.discovery.preferred(&id.kind).await,
            served => Ok(served),
        }
    }

    async fn ask(&self, resource: &Arc<Resource>, group: &Address, members: &[&Address]) -> Vec<Answer> {
        let namespace = scope(resource, group);
        let watch = self.watches.get(group);
        let parse = |raw: Raw| {
            // A watch that lags must not take us back in time.
            watch.and_then(|watch| watch.store.cache_answer(&raw));
            Arc::new(resource.parse(&raw.text))
        };
        if members.len() >= LIST_FROM {
            let mut found: HashMap<&str, _> = members.iter().map(|address| (address.id.name.as_str(), None)).collect();
            let file = |raw: Raw| {
                if let Some(slot) = found.get_mut(raw.name.as_str()) {
                    *slot = Some(parse(raw));
                }
            };
            if patiently(self.cluster.list(&Query::new(resource, namespace), file)).await.is_ok() {
                return members.iter().map(|address| Ok(found.remove(address.id.name.as_str()).flatten())).collect();
            }
        }
        let get = async |address: &&Address| {
            Ok(patiently(self.cluster.get(resource, namespace, &address.id.name)).await?.map(parse))
        };
        stream::iter(members).map(get).buffered(CONCURRENCY).collect().await
    }

    async fn reading(&self, address: &Address, resource: &Arc<Resource>, answer: Answer) -> Reading {
        let before = self.latest.get(address).map(|reading| &reading.sighting);
        let sighting = match (answer.map(|found| found.map(without_expiry)), before) {
            (Err(error), _) => Sighting::Unreadable(error),
            (Ok(None), Some(before @ Sighting::Found(job, _))) if has_expired(job) => before.clone(),
            (Ok(None), _) => Sighting::Absent,
            (Ok(Some(object)), Some(Sighting::Found(known, context))) if *known == object => {
                Sighting::Found(object, *context)
            }
            (Ok(Some(object)), _) => {
                let context = health_context(&self.discovery, resource, &object, Timestamp::now()).await;
                Sighting::Found(object, context)
            }
        };
        Reading::new(Some(resource.clone()), sighting)
    }

    /// Every object of a kind in `namespace`, which is empty for all namespaces.
    pub async fn list(&mut self, resource: &Arc<Resource>, namespace: &str, follow: bool) -> Result<Readings, Error> {
        let group = Address { api_version: resource.api_version.clone(), id: resource.kind.named(namespace, "") };
        let mut objects = Vec::new();
        if follow && !self.watches.contains_key(&group) {
            let watch = self.watch(resource, &group, BTreeSet::new());
            watch.store.started(PATIENCE).await;
            self.watches.insert(group.clone(), watch);
        }
        match self.watches.get(&group).filter(|watch| watch.store.is_live()) {
            Some(watch) => objects.extend(watch.store.all().iter().map(|entry| entry.value.clone())),
            None => {
                let keep = |raw: Raw| objects.push(Arc::new(resource.parse(&raw.text)));
                self.cluster.list(&Query::new(resource, namespace), keep).await?;
            }
        }
        let mut readings = Readings::new();
        for object in objects {
            let address = Address::of(&object);
            let reading = self.reading(&address, resource, Ok(Some(object))).await;
            readings.insert(address, reading);
        }
        Ok(readings)
    }

    pub fn remember(&mut self, readings: Readings) {
        self.latest = readings;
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
            let readable = |reading: &&Reading| !matches!(reading.sighting, Sighting::Unreadable(_));
            let resource =
                members.iter().find_map(|address| self.latest.get(address).filter(readable)?.resource.clone());
            if let Some(resource) = resource
                && self.watches.len() < MAX_WATCHES
                && !self.watches.contains_key(&group)
            {
                let names = members.iter().map(|address| address.id.name.clone()).collect();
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

fn without_expiry(object: Arc<Value>) -> Arc<Value> {
    if !object.is_terminating() {
        return object;
    }
    let mut staying = Value::clone(&object);
    staying.map_at(&["metadata"]).remove("deletionTimestamp");
    if has_expired(&staying) { staying.into() } else { object }
}

async fn patiently<T>(request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let late = || Error::NoAnswer(format!("timed out after {} s", PATIENCE.as_secs()));
    timeout(PATIENCE, request).await.unwrap_or_else(|_| Err(late()))
}
