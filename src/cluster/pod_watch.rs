//! Watches the pods and Events of a workload that is not ready, to find the cause and to see whether they stay up.
//!
//! A pod's new failure changes nothing on its Deployment, so these need watches of their own. Their number is bounded:
//! when more workloads are unready than the limit allows, they take turns.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::limit::Limit;
use super::{Cluster, Error, Freshness, Query, Raw, Resource, Store, Task};
use crate::health::Verdict;
use crate::health::cause::{self, Cause, Evidence};
use crate::manifest::Object;
use crate::reconcile::PodReport;

/// Workloads that are watched at a time. Each takes up to three watches.
const MAX_WORKLOADS: usize = 64;
/// Lets a burst of changes to pods be checked at once.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// How often to check whether a broken watch has recovered, which sends no event.
const RECOVERY_POLL: Duration = Duration::from_secs(1);
/// From this many workloads in one namespace, one listing of pods replaces a listing for each.
const LIST_ALL_FROM: usize = 10;

pub(crate) struct PodWatches {
    cluster: Cluster,
    limit: Limit,
}

/// Ends when dropped.
pub(crate) struct PodWatch {
    shared: Arc<Shared>,
    _task: Task,
}

#[derive(Default)]
struct Shared {
    workload: Mutex<Value>,
    /// None until the first check has ended.
    result: Mutex<Option<PodReport>>,
    changed: Notify,
    /// Ends the delay before the first check, or between two turns.
    start_now: Notify,
    /// How many refreshes were asked for, and how many had been when the latest finished check began.
    asked: AtomicU32,
    answered: AtomicU32,
}

impl Shared {
    fn cause(&self) -> Option<Cause> {
        self.result.lock().as_ref()?.cause.clone()
    }

    async fn refresh_is_asked(&self) {
        while self.asked.load(Ordering::SeqCst) == self.answered.load(Ordering::SeqCst) {
            self.start_now.notified().await;
        }
    }

    fn explain(&self, evidence: &Evidence) -> Option<Cause> {
        let workload = self.workload.lock();
        // A Job that gives up deletes the pods that were still trying, and with them the evidence.
        let giving_up = |condition: &Value| condition["type"] == "FailureTarget" || condition["type"] == "Failed";
        let is_evidence_lost = workload.is("batch", "Job")
            && (workload["status"]["conditions"].items().iter().any(giving_up)
                || evidence.pods.iter().all(Value::is_terminating));
        let last = || self.cause().filter(|cause| is_evidence_lost && !cause.pods.is_empty());
        cause::explain(&workload, evidence).or_else(last)
    }
}

impl PodWatch {
    pub fn is_up_to_date(&self) -> bool {
        let Shared { result, asked, answered, .. } = &*self.shared;
        answered.load(Ordering::SeqCst) == asked.load(Ordering::SeqCst) && result.lock().is_some()
    }

    /// Makes [`Self::is_up_to_date`] wait for a check that begins after now.
    pub fn refresh(&self) {
        self.shared.asked.fetch_add(1, Ordering::SeqCst);
        self.shared.changed.notify_one();
        self.shared.start_now.notify_one();
    }

    /// What the latest check found. `is_pending` is left to the caller.
    pub fn report(&self) -> PodReport {
        self.shared.result.lock().clone().unwrap_or_default()
    }

    /// Whether this is still about `workload`, whose status it then takes. A new pod template needs a new watch.
    pub fn update_workload(&self, workload: &Value) -> bool {
        let mut known = self.shared.workload.lock();
        let same = known.meta("uid") == workload.meta("uid")
            && (known.generation() == workload.generation() || workload.is("batch", "Job"));
        if same && known.meta("resourceVersion") != workload.meta("resourceVersion") {
            *known = without_managed_fields(workload);
            self.shared.changed.notify_one();
        }
        same
    }
}

/// Pods and ReplicaSets are named after their workload, up to a length; so are the Events about them.
fn name_prefix(workload: &Value) -> &str {
    let name = workload.name();
    &name[..name.floor_char_boundary(40)]
}

fn pod_selector(workload: &Value) -> Option<String> {
    let selector = LabelSelector::deserialize(&workload["spec"]["selector"]).ok()?;
    let selector = kube::core::Selector::try_from(selector).ok()?;
    (!selector.selects_all() && workload["spec"]["template"].is_object()).then(|| selector.to_string())
}

/// Without the right to read pods there is nothing to go by, and waiting would not change that.
fn is_forbidden(error: &Error) -> bool {
    error.code() == Some(403)
}

fn is_stale(store: &Store<Value>) -> bool {
    match store.freshness() {
        Freshness::Live => false,
        Freshness::Starting => true,
        Freshness::Unavailable(error) | Freshness::Broken(error) => !is_forbidden(&error),
    }
}

fn without_managed_fields(workload: &Value) -> Value {
    let mut workload = workload.clone();
    workload.map_at(&["metadata"]).remove("managedFields");
    workload
}

impl PodWatches {
    pub fn new(cluster: Cluster) -> Arc<Self> {
        Arc::new(Self { cluster, limit: Limit::new(MAX_WORKLOADS) })
    }

    /// Starts to watch after `delay`, and calls `on_change` whenever the result changes.
    pub fn start(
        self: &Arc<Self>,
        workload: &Value,
        delay: Duration,
        on_change: impl Fn() + Send + Sync + 'static,
    ) -> PodWatch {
        let shared = Arc::new(Shared { workload: Mutex::new(without_managed_fields(workload)), ..Shared::default() });
        let (watches, watched) = (self.clone(), shared.clone());
        let task = self.cluster.supervisor.spawn(format!("the pod watch of {}", workload.id()), async move {
            let _ = tokio::time::timeout(delay, watched.refresh_is_asked()).await;
            loop {
                watches.take_turn(&watched, &on_change).await;
                // Ten turns a second at most, however many workloads are unready.
                let open = Arc::strong_count(&watches) as u64;
                let pause = Duration::from_millis((open * 100).max(10_000) + fastrand::u64(..2000));
                let _ = tokio::time::timeout(pause, watched.refresh_is_asked()).await;
            }
        });
        PodWatch { shared, _task: task }
    }

    /// Those of one namespace's workloads that need a watch to tell whether their pods have stayed up. Workloads with
    /// no sign of a crash cost one listing of pods each, or one in all if there are many.
    pub async fn may_have_crashed<'a>(&self, namespace: &str, workloads: &[&'a Value]) -> Vec<&'a Value> {
        let pods = Resource::known("v1", "Pod", "pods");
        let group_size = if workloads.len() < LIST_ALL_FROM { 1 } else { workloads.len() };
        let mut suspects = Vec::new();
        for group in workloads.chunks(group_size) {
            let selector = if let [only] = group { pod_selector(only) } else { None };
            let query = Query::new(&pods, namespace).labels(selector.unwrap_or_default());
            let mut crashed = Vec::new();
            let check = |raw: Raw| {
                let crash = cause::recently_crashed(&pods.parse(&raw.text), &Evidence::default(), Timestamp::now());
                crashed.extend(crash.map(|_| raw.name));
            };
            let has_failed = self.cluster.list(&query, check).await.is_err_and(|error| !is_forbidden(&error));
            let is_suspect = |workload: &&Value| crashed.iter().any(|pod| pod.starts_with(name_prefix(workload)));
            suspects.extend(group.iter().copied().filter(|workload| has_failed || is_suspect(workload)));
        }
        suspects
    }

    async fn take_turn(&self, shared: &Arc<Shared>, on_change: &impl Fn()) {
        let mut permit = self.limit.acquire().await;
        let [pods, replica_sets, events] = self.start_stores(shared);
        for store in [&pods, &replica_sets, &events].into_iter().flatten() {
            store.started(Duration::from_secs(30)).await;
        }
        let contents =
            |store: &Option<Store<Value>>| store.iter().flat_map(Store::all).map(|entry| entry.value.clone()).collect();
        loop {
            let asked = shared.asked.load(Ordering::SeqCst);
            let evidence =
                Evidence { pods: contents(&pods), replica_sets: contents(&replica_sets), events: contents(&events) };
            let is_stale = [&pods, &replica_sets].into_iter().flatten().any(is_stale);
            let (now, workload) = (Timestamp::now(), shared.workload.lock().clone());
            let crash = cause::recently_crashed(&workload, &evidence, now);
            // A container that stays up sends no event.
            let stable_at = crash.as_ref().and_then(|crash| crash.recheck_at);
            let until_stable = stable_at.map(|at| Duration::try_from(at.duration_since(now)).unwrap_or_default());
            let recheck = if is_stale { Some(RECOVERY_POLL) } else { until_stable };
            // Without its time, the verdict stays the same while the container restarts.
            let crash = crash.map(|crash| Verdict { recheck_at: None, ..crash });
            let result = PodReport { cause: shared.explain(&evidence), crash, is_stale, is_pending: false };
            let is_new = shared.result.lock().replace(result.clone()) != Some(result);
            if shared.answered.swap(asked, Ordering::SeqCst) != asked || is_new {
                on_change();
            }
            tokio::select! {
                () = shared.changed.notified() => sleep(DEBOUNCE).await,
                () = sleep(recheck.unwrap_or_default()), if recheck.is_some() => {}
                () = permit.until_needed() => return,
            }
        }
    }

    fn start_stores(&self, shared: &Arc<Shared>) -> [Option<Store<Value>>; 3] {
        let workload = shared.workload.lock().clone();
        let query =
            |api_version, kind, plural| Query::new(&Resource::known(api_version, kind, plural), workload.namespace());
        let (selector, prefix) = (pod_selector(&workload), name_prefix(&workload));
        let selected = |query: Query| selector.as_ref().map(|selector| query.labels(selector));
        // The binder says that a claim has no StorageClass in an Event of type Normal.
        let events = match workload.kind() {
            "PersistentVolumeClaim" => format!("involvedObject.uid={}", workload.meta("uid")),
            _ => "type=Warning".to_owned(),
        };
        [
            selected(query("v1", "Pod", "pods")),
            selected(query("apps/v1", "ReplicaSet", "replicasets")).filter(|_| workload.kind() == "Deployment"),
            Some(query("v1", "Event", "events").fields(events)),
        ]
        .map(|query| query.map(|query| self.watch(query, prefix.to_owned(), shared.clone())))
    }

    fn watch(&self, query: Query, prefix: String, shared: Arc<Shared>) -> Store<Value> {
        let resource = query.resource.clone();
        let transform = move |raw: &Raw| {
            let mut object = raw.name.starts_with(&prefix).then(|| resource.parse(&raw.text))?;
            cause::trim(&mut object);
            Some((String::new(), object))
        };
        Store::start(&self.cluster, query, transform, move |_, _| shared.changed.notify_one())
    }
}
