//! Watches the pods and Events of a workload that is not ready, to find the cause.
//!
//! A pod's new failure changes nothing on its Deployment, so these need watches of their own. Their number is bounded:
//! when more workloads are unready than the limit allows, they take turns.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::limit::Limit;
use super::{Cluster, Query, Raw, Resource, Store, Task};
use crate::health::cause::{self, Cause, Evidence};
use crate::manifest::Object;

/// Workloads that are watched at a time. Each takes up to three watches.
const MAX_WORKLOADS: usize = 64;
/// Lets a burst of changes to pods be checked at once.
const DEBOUNCE: Duration = Duration::from_millis(100);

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
    result: Mutex<Option<CheckResult>>,
    changed: Notify,
    /// Ends the delay before the first check.
    start_now: Notify,
    /// How many refreshes were asked for, and how many had been when the latest finished check began.
    asked: AtomicU32,
    answered: AtomicU32,
}

#[derive(Clone, PartialEq)]
struct CheckResult {
    cause: Option<Cause>,
}

impl Shared {
    fn cause(&self) -> Option<Cause> {
        self.result.lock().as_ref()?.cause.clone()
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

    pub fn cause(&self) -> Option<Cause> {
        self.shared.cause()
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
            let _ = tokio::time::timeout(delay, watched.start_now.notified()).await;
            loop {
                watches.take_turn(&watched, &on_change).await;
                // Ten turns a second at most, however many workloads are unready.
                let open = Arc::strong_count(&watches) as u64;
                sleep(Duration::from_millis((open * 100).max(10_000) + fastrand::u64(..2000))).await;
            }
        });
        PodWatch { shared, _task: task }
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
            let result = CheckResult { cause: shared.explain(&evidence) };
            let is_new = shared.result.lock().replace(result.clone()) != Some(result);
            if shared.answered.swap(asked, Ordering::SeqCst) != asked || is_new {
                on_change();
            }
            tokio::select! {
                () = shared.changed.notified() => sleep(DEBOUNCE).await,
                () = permit.until_needed() => return,
            }
        }
    }

    fn start_stores(&self, shared: &Arc<Shared>) -> [Option<Store<Value>>; 3] {
        let workload = shared.workload.lock().clone();
        let query =
            |api_version, kind, plural| Query::new(&Resource::known(api_version, kind, plural), workload.namespace());
        let selector = LabelSelector::deserialize(&workload["spec"]["selector"]).ok();
        let selector = selector.and_then(|selector| kube::core::Selector::try_from(selector).ok());
        let selector = selector.filter(|selector| !selector.selects_all() && workload["spec"]["template"].is_object());
        let selected = |query: Query| selector.as_ref().map(|selector| query.labels(selector.to_string()));
        // Pods and ReplicaSets are named after their workload, up to a length; so are the Events about them.
        let name = workload.name();
        let prefix = &name[..name.floor_char_boundary(40)];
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
