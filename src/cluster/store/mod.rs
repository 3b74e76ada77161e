//! A cache that a watch keeps current, and that never falls behind our own writes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Cluster, Error, Query, Raw, Resource, Task, Update, watch};

/// A long listing has shown that the kind can be listed. To give up at one lost page would cost a fleet its Ready.
const LONG_LISTING_RETRIES: u32 = 3;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Freshness {
    /// The first listing has not ended.
    Starting,
    /// The first listing failed, so nothing is known.
    Unavailable(Error),
    Live,
    /// What it holds may be out of date.
    Broken(Error),
}

pub(crate) struct Entry<T> {
    /// The key of the secondary index, such as the owner of a child.
    pub index: Arc<str>,
    /// Differs for every state of every object in the process.
    pub serial: u64,
    /// Whether the object was there, as it is, before the watch began.
    pub from_first_listing: bool,
    pub value: T,
    version: u64,
}

/// Reduces an object to its index and what is kept of it, or drops it.
type Transform<T> = Box<dyn Fn(&Raw) -> Option<(String, T)> + Send + Sync>;
/// Told of an entry's state before and after the watch changed it, and of previewed states, which are not cached.
type Listener<T> = Box<dyn Fn(Option<&Entry<T>>, Option<&Entry<T>>) + Send + Sync>;

pub(crate) struct Store<T> {
    pub resource: Arc<Resource>,
    pub started_at: Instant,
    shared: Arc<Shared<T>>,
    _watch: Task,
}

struct Shared<T> {
    contents: Mutex<Contents<T>>,
    freshness: tokio::sync::watch::Sender<Freshness>,
    /// When the watch last recovered from a failure.
    recovered_at: Mutex<Option<Instant>>,
    closed_at: Mutex<Option<Instant>>,
    has_long_listing: AtomicBool,
    long_listing_failures: AtomicU32,
    transform: Transform<T>,
    listener: Listener<T>,
}

impl<T: Send + Sync + 'static> Store<T> {
    pub fn start(
        cluster: &Cluster,
        query: Query,
        transform: impl Fn(&Raw) -> Option<(String, T)> + Send + Sync + 'static,
        listener: impl Fn(Option<&Entry<T>>, Option<&Entry<T>>) + Send + Sync + 'static,
    ) -> Self {
        let shared = Arc::new(Shared::new(Box::new(transform), Box::new(listener)));
        let (cluster, resource, updated) = (cluster.clone(), query.resource.clone(), shared.clone());
        let task = cluster.supervisor.clone().spawn(format!("the watch of {}", resource.plural), async move {
            let sink = |update| {
                let was_failing = updated.is_failing();
                updated.update(update);
                if was_failing && !updated.is_failing() {
                    cluster.watch_recovered.notify_one();
                }
            };
            watch(&cluster, &query, sink).await
        });
        Self { resource, started_at: Instant::now(), shared, _watch: task }
    }

    pub fn freshness(&self) -> Freshness {
        self.shared.freshness.borrow().clone()
    }

    pub fn is_live(&self) -> bool {
        *self.shared.freshness.borrow() == Freshness::Live
    }

    /// Whether the first listing is under way, and has more than one page.
    pub fn is_in_long_listing(&self) -> bool {
        self.shared.is_in_long_listing()
    }

    /// Whether what was read from it at any time since `start` was fresh.
    pub fn is_live_since(&self, start: Instant) -> bool {
        self.is_live() && self.shared.recovered_at.lock().is_none_or(|at| at <= start)
    }

    /// When the watch last had to connect again, for any reason.
    pub fn reconnected_at(&self) -> Option<Instant> {
        (*self.shared.closed_at.lock()).max(*self.shared.recovered_at.lock())
    }

    /// The freshness once the first listing has succeeded or failed, or after `timeout`.
    pub async fn started(&self, timeout: Duration) -> Freshness {
        if self.freshness() == Freshness::Starting {
            let mut changes = self.shared.freshness.subscribe();
            let _ = tokio::time::timeout(timeout, changes.wait_for(|now| *now != Freshness::Starting)).await;
        }
        self.freshness()
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<Entry<T>>> {
        self.shared.contents.lock().entries.get(key(namespace, name).as_str()).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Entry<T>>> {
        self.shared.contents.lock().entries.values().cloned().collect()
    }

    pub fn indexed(&self, index: &str) -> Vec<Arc<Entry<T>>> {
        self.indexed_where(index, |_, _| true)
    }

    /// The entries with this `index` whose namespace and name pass `test`.
    pub fn indexed_where(&self, index: &str, test: impl Fn(&str, &str) -> bool) -> Vec<Arc<Entry<T>>> {
        let contents = self.shared.contents.lock();
        let keys = contents.by_index.get(index).into_iter().flatten();
        let passing = keys.filter(|key| key.split_once('/').is_some_and(|(namespace, name)| test(namespace, name)));
        passing.filter_map(|key| contents.entries.get(key).cloned()).collect()
    }

    /// Caches the answer to a request, unless the watch is already past it. The watch must select that object.
    /// Returns the entry's serial if it now holds this very state. The listener is not told.
    pub fn cache_answer(&self, raw: &Raw) -> Option<u64> {
        self.shared.serial_of(raw).or_else(|| {
            let entry = self.shared.entry(raw)?;
            self.shared.contents.lock().cache_answer(&key(&raw.namespace, &raw.name), entry)
        })
    }

    /// Drops an object that we have just removed, if the cache still holds the state that was removed.
    pub fn forget(&self, namespace: &str, name: &str, serial: u64) {
        self.shared.contents.lock().forget(&key(namespace, name), serial);
    }
}

fn key(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}

/// Versions of one kind are ordered numbers. Where an aggregated API's are not, the watch always wins.
fn version(text: &str) -> u64 {
    text.parse().unwrap_or_default()
}

fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl<T> Shared<T> {
    fn new(transform: Transform<T>, listener: Listener<T>) -> Self {
        let freshness = tokio::sync::watch::Sender::new(Freshness::Starting);
        let (contents, recovered_at, closed_at, has_long_listing, long_listing_failures) = Default::default();
        Self {
            contents,
            freshness,
            recovered_at,
            closed_at,
            has_long_listing,
            long_listing_failures,
            transform,
            listener,
        }
    }

    fn entry(&self, raw: &Raw) -> Option<Entry<T>> {
        let (index, value) = (self.transform)(raw)?;
        let from_first_listing = matches!(*self.freshness.borrow(), Freshness::Starting | Freshness::Unavailable(_));
        Some(Entry {
            index: index.into(),
            serial: next_serial(),
            from_first_listing,
            value,
            version: version(&raw.resource_version),
        })
    }

    /// Of the entry that holds this very state. A write comes back twice, as an answer and as an event.
    fn serial_of(&self, raw: &Raw) -> Option<u64> {
        let contents = self.contents.lock();
        let held = contents.entries.get(key(&raw.namespace, &raw.name).as_str())?;
        (held.version != 0 && held.version == version(&raw.resource_version)).then_some(held.serial)
    }

    fn is_failing(&self) -> bool {
        matches!(*self.freshness.borrow(), Freshness::Unavailable(_) | Freshness::Broken(_))
    }

    fn is_in_long_listing(&self) -> bool {
        self.has_long_listing.load(Ordering::Relaxed) && *self.freshness.borrow() == Freshness::Starting
    }

    fn take_retry(&self) -> bool {
        self.long_listing_failures.fetch_add(1, Ordering::Relaxed) < LONG_LISTING_RETRIES
    }

    fn go_live(&self) {
        if self.is_failing() {
            *self.recovered_at.lock() = Some(Instant::now());
        }
        self.freshness.send_replace(Freshness::Live);
    }

    fn update(&self, update: Update) {
        let observe = |raw: &Raw, entry| {
            self.contents.lock().observe(&key(&raw.namespace, &raw.name), version(&raw.resource_version), entry)
        };
        let changes = match update {
            Update::ListStarted => return self.contents.lock().start_listing(),
            Update::PreviewStarted => return self.has_long_listing.store(true, Ordering::Relaxed),
            Update::Previewed { raw, is_removed } => {
                let entry = self.entry(&raw).map(Arc::new);
                vec![if is_removed { (entry, None) } else { (None, entry) }]
            }
            Update::Changed(raw) if self.serial_of(&raw).is_some() => {
                return self.contents.lock().watched_to = version(&raw.resource_version);
            }
            Update::Listed(raw) | Update::Changed(raw) => Vec::from_iter(observe(&raw, self.entry(&raw))),
            Update::Removed(raw) => Vec::from_iter(observe(&raw, None)),
            Update::ListEnded(listed, refusal) => {
                let gone = self.contents.lock().end_listing(version(&listed));
                match refusal {
                    Some(error) => drop(self.freshness.send_replace(Freshness::Broken(error))),
                    None => self.go_live(),
                }
                gone
            }
            Update::Resumed => return self.go_live(),
            Update::Closed => return *self.closed_at.lock() = Some(Instant::now()),
            Update::Broken(_) if self.is_in_long_listing() && self.take_retry() => return,
            Update::Broken(error) => {
                return self.freshness.send_modify(|freshness| {
                    *freshness = match freshness {
                        Freshness::Starting | Freshness::Unavailable(_) => Freshness::Unavailable(error),
                        Freshness::Live | Freshness::Broken(_) => Freshness::Broken(error),
                    }
                });
            }
        };
        for (before, after) in changes {
            (self.listener)(before.as_deref(), after.as_deref());
        }
    }
}

type Change<T> = (Option<Arc<Entry<T>>>, Option<Arc<Entry<T>>>);

struct Contents<T> {
    entries: HashMap<Arc<str>, Arc<Entry<T>>>,
    /// The keys are in order. Most indexes have one or two, for which a set would take ten times the memory.
    by_index: HashMap<Arc<str>, Vec<Arc<str>>>,
    /// The last version of each object that we removed, until the watch shows that. A watch that lags would revive it.
    removed: HashMap<String, u64>,
    /// The watch has delivered everything up to this version.
    watched_to: u64,
    /// During a listing: the serial at its start, and the keys that it has shown.
    listing: Option<(u64, HashSet<String>)>,
}

impl<T> Default for Contents<T> {
    fn default() -> Self {
        Self {
            entries: HashMap::new(),
            by_index: HashMap::new(),
            removed: HashMap::new(),
            watched_to: 0,
            listing: None,
        }
    }
}

impl<T> Contents<T> {
    fn cache_answer(&mut self, key: &str, entry: Entry<T>) -> Option<u64> {
        match self.entries.get(key) {
            _ if entry.version == 0 => None,
            Some(held) if held.version >= entry.version => (held.version == entry.version).then_some(held.serial),
            // The watch has seen this state and a later deletion.
            _ if entry.version <= self.watched_to => None,
            _ => self.replace(key, Some(entry)).1.map(|entry| entry.serial),
        }
    }

    fn forget(&mut self, key: &str, serial: u64) {
        if let Some(entry) = self.entries.get(key).filter(|entry| entry.serial == serial) {
            self.removed.insert(key.to_owned(), entry.version);
            self.replace(key, None);
        }
    }

    fn observe(&mut self, key: &str, version: u64, entry: Option<Entry<T>>) -> Option<Change<T>> {
        let held = self.entries.get(key).map(|held| (held.version, held.serial));
        // A listing outranks all that was known before it began, even if versions went back with a restored etcd.
        let trusted_after = match &mut self.listing {
            Some((start, shown)) => {
                shown.extend(entry.is_some().then(|| key.to_owned()));
                *start
            }
            None => {
                self.watched_to = version;
                0
            }
        };
        if let Some(&last) = self.removed.get(key) {
            if version != 0 && (version < last || (version == last && entry.is_some())) {
                return None;
            }
            self.removed.remove(key);
        }
        match held {
            None if entry.is_none() => None,
            Some((held, serial)) if version != 0 && held > version && serial > trusted_after => None,
            Some((held, _)) if version != 0 && held == version && entry.is_some() => None,
            _ => Some(self.replace(key, entry)),
        }
    }

    fn start_listing(&mut self) {
        self.removed.clear();
        self.listing = Some((next_serial(), HashSet::new()));
    }

    fn end_listing(&mut self, version: u64) -> Vec<Change<T>> {
        self.watched_to = version;
        let (start, shown) = self.listing.take().unwrap_or_default();
        self.removed.retain(|key, last| shown.contains(key) || *last > version);
        let absent = |(key, entry): &(&Arc<str>, &Arc<Entry<T>>)| {
            !shown.contains(&***key) && (entry.serial < start || entry.version <= version)
        };
        let gone: Vec<Arc<str>> = self.entries.iter().filter(absent).map(|(key, _)| key.clone()).collect();
        gone.iter().map(|key| self.replace(key, None)).collect()
    }

    fn replace(&mut self, key: &str, entry: Option<Entry<T>>) -> Change<T> {
        let (key, before) =
            self.entries.remove_entry(key).map_or_else(|| (key.into(), None), |(key, it)| (key, Some(it)));
        if let Some(before) = before.as_ref().filter(|before| entry.as_ref().is_none_or(|it| it.index != before.index))
            && let Some(keys) = self.by_index.get_mut(&before.index)
            && let Ok(at) = keys.binary_search(&key)
        {
            keys.remove(at);
            if keys.is_empty() {
                self.by_index.remove(&before.index);
            }
        }
        let after = entry.map(|mut entry| {
            let indexed = self.by_index.entry(entry.index);
            entry.index = indexed.key().clone();
            let keys = indexed.or_insert_with(|| Vec::with_capacity(1));
            if let Err(at) = keys.binary_search(&key) {
                keys.insert(at, key.clone());
            }
            self.entries.entry(key).or_insert(Arc::new(entry)).clone()
        });
        (before, after)
    }
}

#[cfg(test)]
mod tests;
