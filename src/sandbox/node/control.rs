//! A small controller loop: one watch, and a handler for each object that changed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use k8s_openapi::NamespaceResourceScope;
use kube::api::{Patch, PatchParams, WatchEvent, WatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

const WORKERS: usize = 8;
const RETRY: Duration = Duration::from_millis(500);
const DEADLINE: Duration = Duration::from_secs(60);

/// How soon to handle an object again, if it does not change first.
pub(super) type Requeue = Option<Duration>;

pub(super) trait Kind: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned> Kind for K {}

enum Change<K> {
    Seen(Arc<K>),
    Gone(String),
    /// The watch starts over, and will show all that still exists.
    Reset,
}

/// Runs `handle` on every object that `fields` selects, whenever it changes. Never returns.
pub(super) async fn control<K: Kind, F>(client: Client, fields: String, handle: impl Fn(Client, Arc<K>) -> F)
where
    F: Future<Output = kube::Result<Requeue>>,
{
    let (sender, receiver) = mpsc::unbounded_channel();
    tokio::join!(
        watch(Api::all(client.clone()), fields, sender),
        work(receiver, |object| handle(client.clone(), object))
    );
}

async fn watch<K: Kind>(api: Api<K>, fields: String, changes: mpsc::UnboundedSender<Change<K>>) {
    let params = WatchParams::default().fields(&fields);
    loop {
        // A watch from version 0 begins with what exists, so there is no list. Those first events come in no order:
        // a watch can be resumed only after a bookmark has shown that they are over.
        let mut resume: Option<String> = None;
        'watching: while let Ok(events) = api.watch(&params, resume.as_deref().unwrap_or("0")).await {
            let mut events = std::pin::pin!(events);
            while let Some(event) = events.next().await {
                let (version, change) = match event {
                    Ok(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                        (object.resource_version(), Change::Seen(Arc::new(object)))
                    }
                    Ok(WatchEvent::Deleted(object)) => {
                        (object.resource_version(), Change::Gone(object.uid().unwrap_or_default()))
                    }
                    Ok(WatchEvent::Bookmark(bookmark)) => {
                        resume = Some(bookmark.metadata.resource_version);
                        continue;
                    }
                    Ok(WatchEvent::Error(_)) | Err(_) => break 'watching,
                };
                resume = resume.and(version);
                let _ = changes.send(change);
            }
            if resume.is_none() {
                break;
            }
        }
        let _ = changes.send(Change::Reset);
        sleep(RETRY).await;
    }
}

async fn work<K: Kind, F>(mut changes: mpsc::UnboundedReceiver<Change<K>>, handle: impl Fn(Arc<K>) -> F)
where
    F: Future<Output = kube::Result<Requeue>>,
{
    let mut queue = Queue::<K> { objects: HashMap::new(), due: BTreeSet::new(), busy: HashSet::new() };
    let mut running = FuturesUnordered::new();
    loop {
        let next = queue.due.first().map(|(at, _)| *at).filter(|_| running.len() < WORKERS);
        if next.is_some_and(|at| at <= Instant::now()) {
            if let Some((uid, object)) = queue.take() {
                let handling = timeout(DEADLINE, handle(object.clone()));
                running.push(async move { (uid, object, handling.await) });
            }
            continue;
        }
        tokio::select! {
            biased;
            Some(change) = changes.recv() => match change {
                Change::Seen(object) => queue.put(object.uid().unwrap_or_default(), object, Instant::now()),
                Change::Gone(uid) => queue.forget(&uid),
                Change::Reset => {
                    queue.objects.clear();
                    queue.due.clear();
                }
            },
            Some((uid, object, outcome)) = running.next() => {
                let requeue = match outcome {
                    Ok(Ok(requeue)) => requeue,
                    Ok(Err(error)) => {
                        tracing::debug!(name = object.name_any(), %error, "the simulated node will try again");
                        Some(RETRY)
                    }
                    Err(_) => Some(RETRY),
                };
                queue.finish(uid, &object, requeue);
            }
            () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
        }
    }
}

/// Holds only the objects that have work ahead, by uid. No object is handled twice at once.
struct Queue<K> {
    objects: HashMap<String, (Arc<K>, Instant)>,
    due: BTreeSet<(Instant, String)>,
    busy: HashSet<String>,
}

impl<K> Queue<K> {
    fn put(&mut self, uid: String, object: Arc<K>, at: Instant) {
        self.forget(&uid);
        if !self.busy.contains(&uid) {
            self.due.insert((at, uid.clone()));
        }
        self.objects.insert(uid, (object, at));
    }

    fn forget(&mut self, uid: &str) {
        if let Some((_, at)) = self.objects.remove(uid) {
            self.due.remove(&(at, uid.to_owned()));
        }
    }

    fn take(&mut self) -> Option<(String, Arc<K>)> {
        let (_, uid) = self.due.pop_first()?;
        let object = self.objects.get(&uid)?.0.clone();
        self.busy.insert(uid.clone());
        Some((uid, object))
    }

    fn finish(&mut self, uid: String, handled: &Arc<K>, requeue: Requeue) {
        self.busy.remove(&uid);
        let Some((latest, _)) = self.objects.remove(&uid) else { return };
        if let Some(wait) = if Arc::ptr_eq(&latest, handled) { requeue } else { Some(Duration::ZERO) } {
            self.put(uid, latest, Instant::now() + wait);
        }
    }
}

pub(super) fn api_in_namespace_of<K: Kind<Scope = NamespaceResourceScope>>(
    client: &Client,
    object: &impl ResourceExt,
) -> Api<K> {
    Api::namespaced(client.clone(), &object.namespace().unwrap_or_default())
}

/// Fails if the object has changed since it was seen.
pub(super) async fn write_status<K>(client: &Client, object: &K, status: impl Serialize) -> kube::Result<()>
where
    K: Kind<Scope = NamespaceResourceScope>,
{
    let patch = json!({"metadata": {"resourceVersion": object.resource_version()}, "status": status});
    api_in_namespace_of::<K>(client, object)
        .patch_status(&object.name_any(), &PatchParams::default(), &Patch::Merge(patch))
        .await?;
    Ok(())
}
