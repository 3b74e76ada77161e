//! Reads live objects for `status`, `wait` and `install`, and builds a tree of their health.

mod bundle;
mod catalog;
mod node;
mod objects;
mod parent;
mod revision;
mod stage;
mod subject;
mod tree_builder;
mod written;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};

pub(super) use catalog::Catalog;
pub(super) use node::Node;
#[cfg(test)]
pub(super) use node::Parent;
pub(super) use objects::Address;
use objects::{CONCURRENCY, Objects, POLL_INTERVAL, Snapshots};
pub(super) use revision::Revision;
pub(super) use subject::{Selection, Subject};
use tree_builder::TreeBuilder;
pub(super) use written::Written;

use super::installation::leader;
use crate::cluster::{Cluster, PodWatch, PodWatches};
use crate::health::Health;
use crate::manifest::{Object, ObjectId};
use crate::reconcile::PodReport;

pub(super) const NO_CRDS: &str = "Rollcall's CRDs are not installed, so there is no controller; install both with \
    `rollcall bootstrap`, or do without a controller with `rollcall install --local`";
/// Waited after a watch event, so that a burst of them causes one refresh.
const MIN_DEBOUNCE: Duration = Duration::from_millis(5);
const MAX_DEBOUNCE: Duration = Duration::from_millis(50);
/// How often to refresh without an event, since ages, health deadlines and polled objects change without one.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
const CAUSES_TIMEOUT: Duration = Duration::from_secs(10);

/// How far below the named objects to read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    /// Only the parent itself, for a table.
    Line,
    /// As far as it takes to say why one is not ready.
    Causes,
    /// As `Causes`, and also whether an object that is in the way of a child could be adopted.
    Adoption,
    Tree,
    /// As `Tree`, and how each verdict came about. This reads every child.
    Explanation,
}

pub(super) struct Observer {
    client: kube::Client,
    subject: Subject,
    detail: Detail,
    revision: Option<Revision>,
    written: Option<Written>,
    objects: Objects,
    catalog: Catalog,
    catalog_fetched: Option<Instant>,
    pod_watcher: Arc<PodWatches>,
    pod_watches: HashMap<ObjectId, PodWatch>,
    changed: Arc<Notify>,
    following: bool,
    /// Whether no controller runs. It is asked only for a parent that was installed with --local.
    is_unattended: Option<bool>,
    /// How long the last read of the caches took. Changes are gathered for a multiple of that.
    read_time: Duration,
    /// Each warning, and whether it has been returned already.
    warnings: HashMap<String, bool>,
}

impl Observer {
    pub fn new(client: kube::Client, subject: Subject, catalog: Catalog, detail: Detail) -> Self {
        let (cluster, changed) = (Cluster::new(client.clone()), Arc::new(Notify::new()));
        Self {
            objects: Objects::new(cluster.clone(), changed.clone()),
            pod_watcher: PodWatches::new(cluster),
            revision: None,
            written: None,
            catalog_fetched: None,
            pod_watches: HashMap::new(),
            following: false,
            is_unattended: None,
            read_time: Duration::ZERO,
            warnings: HashMap::new(),
            client,
            subject,
            detail,
            catalog,
            changed,
        }
    }

    /// Makes the named parents and bundles Current only on this revision.
    pub fn at_revision(self, revision: Option<Revision>) -> Self {
        Self { revision, ..self }
    }

    /// Makes the named parent Failed once it is deleted, or a later change replaces this one.
    pub fn after(self, written: Written) -> Self {
        Self { written: Some(written), ..self }
    }

    /// The tree as the watch caches have it. They may lag, so use it to show progress and never to decide the result.
    pub async fn read_cached(&mut self) -> anyhow::Result<Vec<Node>> {
        let started = Instant::now();
        let mut nodes = self.read(false).await?;
        self.watch_pods(&mut nodes, None);
        self.explain(&mut nodes);
        self.read_time = started.elapsed();
        Ok(nodes)
    }

    /// The tree as the API server has it now. Waits until the causes from pods and Events are in.
    pub async fn read_live(&mut self) -> anyhow::Result<Vec<Node>> {
        let mut nodes = self.read(true).await?;
        let suspects = self.may_have_crashed(&nodes).await;
        self.watch_pods(&mut nodes, Some(&suspects));
        let deadline = Instant::now() + CAUSES_TIMEOUT;
        while !self.pod_watches.values().all(PodWatch::is_up_to_date)
            && timeout_at(deadline, self.changed.notified()).await.is_ok()
        {}
        self.explain(&mut nodes);
        Ok(nodes)
    }

    /// Returns when another [`Self::read_cached`] may show something new. Watches start at the first call.
    pub async fn changed(&mut self) {
        self.following = true;
        self.objects.follow();
        if timeout(REFRESH_INTERVAL, self.changed.notified()).await.is_ok() {
            sleep((self.read_time * 4).clamp(MIN_DEBOUNCE, MAX_DEBOUNCE)).await;
        }
    }

    pub fn cluster(&self) -> Cluster {
        Cluster::new(self.client.clone())
    }

    pub fn is_following(&self) -> bool {
        self.following
    }

    /// Returns the warning only the first time that it is passed.
    pub fn first_time(&mut self, warning: String) -> Option<String> {
        self.warnings.insert(warning.clone(), true).is_none().then_some(warning)
    }

    /// The warnings that have not been returned before.
    pub fn take_warnings(&mut self) -> BTreeSet<String> {
        let new =
            self.warnings.iter_mut().filter_map(|(text, taken)| (!std::mem::replace(taken, true)).then_some(text));
        new.cloned().collect()
    }

    async fn read(&mut self, fresh: bool) -> anyhow::Result<Vec<Node>> {
        let mut snapshots = Snapshots::new();
        let roots = self.roots(&mut snapshots).await?;
        let mut refreshed = false;
        loop {
            let mut builder =
                TreeBuilder::new(&snapshots, &self.catalog, self.detail, self.revision.as_ref(), Timestamp::now());
            builder.written = self.written.as_ref();
            builder.is_unattended = self.is_unattended == Some(true);
            let nodes: Vec<Node> = roots.iter().map(|address| builder.root(address)).collect();
            let TreeBuilder { unread, met_unknown_kind, met_local_parent, warnings, .. } = builder;
            if met_local_parent && self.is_unattended.is_none() {
                self.is_unattended = Some(leader::is_absent(&self.cluster()).await.unwrap_or(true));
            } else if met_unknown_kind
                && !refreshed
                && (fresh || self.catalog_fetched.is_none_or(|at| at.elapsed() > POLL_INTERVAL))
            {
                // A parent of an unknown kind would be judged as a plain object, with no check of its revision.
                self.catalog = Catalog::fetch(&self.client).await?;
                (self.catalog_fetched, refreshed) = (Some(Instant::now()), true);
            } else if !unread.is_empty() {
                snapshots.extend(self.objects.read(unread, fresh).await);
            } else {
                self.objects.set_latest(snapshots);
                warnings.into_iter().for_each(|text| _ = self.warnings.entry(text).or_default());
                return Ok(nodes);
            }
        }
    }

    async fn roots(&mut self, snapshots: &mut Snapshots) -> anyhow::Result<Vec<Address>> {
        let (kinds, namespace) = match &self.subject {
            Subject::Named(addresses) => return Ok(addresses.clone()),
            Subject::Every { kinds, namespace } => (kinds, namespace),
        };
        let mut refused = Vec::new();
        for kind in kinds {
            match self.objects.list(kind, if kind.namespaced { namespace } else { "" }, self.following).await {
                Ok(listed) => snapshots.extend(listed),
                Err(error) if error.code() == Some(403) && refused.len() + 1 < kinds.len() => {
                    refused.push(&kind.plural)
                }
                Err(error) => return Err(error).with_context(|| format!("cannot list {}", kind.plural)),
            }
        }
        for plural in refused {
            self.warnings.entry(format!("you may not list {plural}, so they are left out")).or_default();
        }
        let mut roots: Vec<Address> = snapshots.keys().cloned().collect();
        roots.sort_by(|Address { id: a, .. }, Address { id: b, .. }| {
            (&a.namespace, &a.name, &a.kind).cmp(&(&b.namespace, &b.name, &b.kind))
        });
        Ok(roots)
    }

    /// The workloads that are Current by their own status, but whose pods show a sign of a crash or cannot be listed.
    async fn may_have_crashed(&self, nodes: &[Node]) -> HashSet<ObjectId> {
        let mut by_namespace = BTreeMap::<&str, Vec<&Value>>::new();
        for workload in nodes.iter().filter(|node| node.is_current()).filter_map(|node| node.to_check.as_deref()) {
            by_namespace.entry(workload.namespace()).or_default().push(workload);
        }
        let checks = by_namespace.iter().map(|(namespace, all)| self.pod_watcher.may_have_crashed(namespace, all));
        let suspects = stream::iter(checks).buffer_unordered(CONCURRENCY).flat_map(stream::iter);
        suspects.map(Value::id).collect().await
    }

    /// Watches the pods and Events of each abnormal workload, and of a Current one until they have stayed up.
    ///
    /// A live read gives its `suspects`. The watches of those and of failed workloads are restarted, so as not to lag.
    fn watch_pods(&mut self, nodes: &mut [Node], suspects: Option<&HashSet<ObjectId>>) {
        let mut before = std::mem::take(&mut self.pod_watches);
        let mut visit = |node: &mut Node| {
            let is_unsettled = |watch: &PodWatch| {
                let pods = report(watch);
                pods.crash.is_some() || pods.is_pending || pods.is_stale
            };
            let is_suspect = match suspects {
                Some(suspects) => suspects.contains(&node.id()),
                None => node.is_current() && before.get(&node.id()).is_some_and(is_unsettled),
            };
            let Some(workload) = node.to_explain.as_ref().or(node.to_check.as_ref().filter(|_| is_suspect)) else {
                return;
            };
            let restart = suspects.is_some() && (is_suspect || node.health == Health::Failed);
            let kept = before.remove(&node.id()).filter(|watch| !restart && watch.update_workload(workload));
            self.pod_watches.entry(node.id()).or_insert_with(|| {
                let changed = self.changed.clone();
                kept.unwrap_or_else(|| self.pod_watcher.start(workload, Duration::ZERO, move || changed.notify_one()))
            });
        };
        nodes.iter_mut().for_each(|node| node.walk(&mut visit));
    }

    /// Adds what the pod watches have found, and then puts abnormal objects first.
    fn explain(&self, nodes: &mut [Node]) {
        let mut visit = |node: &mut Node| {
            if let Some(watch) = self.pod_watches.get(&node.id()) {
                node.add_pods(report(watch));
            }
            (node.to_explain, node.to_check) = (None, None);
        };
        nodes.iter_mut().for_each(|node| node.walk(&mut visit));
        nodes.sort_by_key(|node| (node.is_current(), node.health != Health::Failed));
    }
}

fn report(watch: &PodWatch) -> PodReport {
    PodReport { is_pending: !watch.is_up_to_date(), ..watch.report() }
}
