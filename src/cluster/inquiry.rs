//! Looks at the pods and Events of a workload that is abnormal, for as long as it is.
//!
//! A pod's new failure changes nothing on its Deployment, so these need watches of their own. Their number is bounded:
//! when more workloads are abnormal than there are seats, they take turns.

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

/// Each seat holds up to three watches.
const SEATS: usize = 64;
/// Lets a burst of changes to pods settle into one look.
const SETTLE: Duration = Duration::from_millis(100);

pub(crate) struct Inquiries {
    cluster: Cluster,
    limit: Limit,
}

/// Ends when dropped.
pub(crate) struct Inquiry {
    case: Arc<Case>,
    _task: Task,
}

#[derive(Default)]
struct Case {
    workload: Mutex<Value>,
    /// None until the first look has ended.
    finding: Mutex<Option<Option<Cause>>>,
    changed: Notify,
    /// Ends the delay before the first check.
    refresh: Notify,
    /// How many fresh looks were asked for, and how many had been when the latest finished look began.
    asked: AtomicU32,
    answered: AtomicU32,
}

impl Case {
    fn explain(&self, evidence: &Evidence) -> Option<Cause> {
        let workload = self.workload.lock();
        // A Job that gives up deletes the pods that were still trying, and with them the evidence.
        let giving_up = |condition: &Value| condition["type"] == "FailureTarget" || condition["type"] == "Failed";
        let lost = workload.is("batch", "Job")
            && (workload["status"]["conditions"].items().iter().any(giving_up)
                || evidence.pods.iter().all(Value::is_terminating));
        let last = || self.finding.lock().clone().flatten().filter(|cause| lost && !cause.pods.is_empty());
        cause::explain(&workload, evidence).or_else(last)
    }
}

impl Inquiry {
    pub fn has_looked(&self) -> bool {
        let Case { finding, asked, answered, .. } = &*self.case;
        answered.load(Ordering::SeqCst) == asked.load(Ordering::SeqCst) && finding.lock().is_some()
    }

    /// Makes [`Self::has_looked`] wait for a look that begins after now.
    pub fn look_again(&self) {
        self.case.asked.fetch_add(1, Ordering::SeqCst);
        self.case.changed.notify_one();
        self.case.refresh.notify_one();
    }

    pub fn cause(&self) -> Option<Cause> {
        self.case.finding.lock().clone().flatten()
    }

    /// Whether this is still about `workload`, whose status it then takes. A new pod template needs a new inquiry.
    pub fn follow(&self, workload: &Value) -> bool {
        let mut known = self.case.workload.lock();
        let same = known.meta("uid") == workload.meta("uid")
            && (known.generation() == workload.generation() || workload.is("batch", "Job"));
        if same && known.meta("resourceVersion") != workload.meta("resourceVersion") {
            *known = slim(workload);
            self.case.changed.notify_one();
        }
        same
    }
}

fn slim(workload: &Value) -> Value {
    let mut workload = workload.clone();
    workload.map_at(&["metadata"]).remove("managedFields");
    workload
}

impl Inquiries {
    pub fn new(cluster: Cluster) -> Arc<Self> {
        Arc::new(Self { cluster, limit: Limit::new(SEATS) })
    }

    /// Starts to look after `delay`, and calls `on_finding` whenever the finding changes.
    pub fn open(
        self: &Arc<Self>,
        workload: &Value,
        delay: Duration,
        on_finding: impl Fn() + Send + Sync + 'static,
    ) -> Inquiry {
        let case = Arc::new(Case { workload: Mutex::new(slim(workload)), ..Case::default() });
        let (inquiries, pursued) = (self.clone(), case.clone());
        let task = self.cluster.supervisor.spawn(format!("the pod watch of {}", workload.id()), async move {
            let _ = tokio::time::timeout(delay, pursued.refresh.notified()).await;
            loop {
                inquiries.take_turn(&pursued, &on_finding).await;
                // Ten turns a second at most, however many inquiries are open.
                let open = Arc::strong_count(&inquiries) as u64;
                sleep(Duration::from_millis((open * 100).max(10_000) + fastrand::u64(..2000))).await;
            }
        });
        Inquiry { case, _task: task }
    }

    async fn take_turn(&self, case: &Arc<Case>, on_finding: &impl Fn()) {
        let mut permit = self.limit.acquire().await;
        let [pods, replica_sets, events] = self.watches(case);
        for store in [&pods, &replica_sets, &events].into_iter().flatten() {
            store.started(Duration::from_secs(30)).await;
        }
        let contents =
            |store: &Option<Store<Value>>| store.iter().flat_map(Store::all).map(|entry| entry.value.clone()).collect();
        loop {
            let asked = case.asked.load(Ordering::SeqCst);
            let evidence =
                Evidence { pods: contents(&pods), replica_sets: contents(&replica_sets), events: contents(&events) };
            let cause = case.explain(&evidence);
            let is_new = case.finding.lock().replace(cause.clone()) != Some(cause);
            if case.answered.swap(asked, Ordering::SeqCst) != asked || is_new {
                on_finding();
            }
            tokio::select! {
                () = case.changed.notified() => sleep(SETTLE).await,
                () = permit.until_needed() => return,
            }
        }
    }

    fn watches(&self, case: &Arc<Case>) -> [Option<Store<Value>>; 3] {
        let workload = case.workload.lock().clone();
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
        .map(|query| query.map(|query| self.watch(query, prefix.to_owned(), case.clone())))
    }

    fn watch(&self, query: Query, prefix: String, case: Arc<Case>) -> Store<Value> {
        let resource = query.resource.clone();
        let shape = move |raw: &Raw| {
            let mut object = raw.name.starts_with(&prefix).then(|| resource.parse(&raw.text))?;
            cause::trim(&mut object);
            Some((String::new(), object))
        };
        Store::start(&self.cluster, query, shape, move |_, _| case.changed.notify_one())
    }
}
