//! Looks at live objects for `status`, `wait` and `install`, and makes a tree of what it finds.

mod bundle;
mod catalog;
mod node;
mod objects;
mod parent;
mod subject;
mod survey;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};

pub(super) use catalog::Catalog;
pub(super) use node::Node;
#[cfg(test)]
pub(super) use node::Parent;
pub(super) use objects::Address;
use objects::{Objects, POLL, Readings};
pub(super) use subject::{Selection, Subject};
use survey::Survey;

use crate::cluster::{Cluster, Inquiries, Inquiry};
use crate::health::Health;
use crate::manifest::ObjectId;

pub(super) const NO_CRDS: &str = "Rollcall's CRDs are not installed; install them with \
    `rollcall crds | kubectl apply --server-side -f -`, then start `rollcall controller`";
/// Lets a burst of changes settle into one look.
const SETTLE: Duration = Duration::from_millis(50);
/// Ages, deadlines in verdicts and objects without a watch change with no event.
const TICK: Duration = Duration::from_secs(1);
const PATIENCE_FOR_CAUSES: Duration = Duration::from_secs(10);

/// How far below the named objects to look.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    /// Not below a parent.
    Line,
    /// As far as it takes to say why one is not ready.
    Causes,
    /// As `Causes`, and also whether an object that is in the way of a child could be adopted.
    Adoption,
    Tree,
}

pub(super) struct Observer {
    client: kube::Client,
    subject: Subject,
    detail: Detail,
    objects: Objects,
    catalog: Catalog,
    catalog_fetched: Option<Instant>,
    inquiries: Arc<Inquiries>,
    open: HashMap<ObjectId, Inquiry>,
    changed: Arc<Notify>,
    following: bool,
    /// Each with whether it has been handed out.
    warnings: HashMap<String, bool>,
}

impl Observer {
    pub fn new(client: kube::Client, subject: Subject, catalog: Catalog, detail: Detail) -> Self {
        let (cluster, changed) = (Cluster::new(client.clone()), Arc::new(Notify::new()));
        Self {
            objects: Objects::new(cluster.clone(), changed.clone()),
            inquiries: Inquiries::new(cluster),
            catalog_fetched: None,
            open: HashMap::new(),
            following: false,
            warnings: HashMap::new(),
            client,
            subject,
            detail,
            catalog,
            changed,
        }
    }

    /// The state of things as far as watches have told. Good for progress, never for a verdict.
    pub async fn glance(&mut self) -> anyhow::Result<Vec<Node>> {
        let mut nodes = self.read(false).await?;
        self.inquire(&mut nodes, false);
        self.explain(&mut nodes);
        Ok(nodes)
    }

    /// The state of things as the API server has it now, with the causes.
    pub async fn look(&mut self) -> anyhow::Result<Vec<Node>> {
        let mut nodes = self.read(true).await?;
        self.inquire(&mut nodes, true);
        let deadline = Instant::now() + PATIENCE_FOR_CAUSES;
        while !self.open.values().all(Inquiry::has_looked)
            && timeout_at(deadline, self.changed.notified()).await.is_ok()
        {}
        self.explain(&mut nodes);
        Ok(nodes)
    }

    /// Returns when another glance may show something new. Watches start at the first call.
    pub async fn changed(&mut self) {
        self.following = true;
        self.objects.follow();
        if timeout(TICK, self.changed.notified()).await.is_ok() {
            sleep(SETTLE).await;
        }
    }

    pub fn is_following(&self) -> bool {
        self.following
    }

    /// Hands a warning back, unless it has been given before.
    pub fn first_time(&mut self, warning: String) -> Option<String> {
        self.warnings.insert(warning.clone(), true).is_none().then_some(warning)
    }

    /// Those that have not been taken before.
    pub fn take_warnings(&mut self) -> BTreeSet<String> {
        let new =
            self.warnings.iter_mut().filter_map(|(text, taken)| (!std::mem::replace(taken, true)).then_some(text));
        new.cloned().collect()
    }

    async fn read(&mut self, fresh: bool) -> anyhow::Result<Vec<Node>> {
        let mut readings = Readings::new();
        let roots = self.roots(&mut readings).await?;
        let mut refreshed = false;
        loop {
            let mut survey = Survey::new(&readings, &self.catalog, self.detail, Timestamp::now());
            let mut nodes: Vec<Node> = roots.iter().map(|address| survey.root(address)).collect();
            let Survey { unread, met_unknown_kind, warnings, .. } = survey;
            if met_unknown_kind && !refreshed && (fresh || self.catalog_fetched.is_none_or(|at| at.elapsed() > POLL)) {
                // Without it a parent could pass for any other object, and skip the check of its revision.
                self.catalog = Catalog::fetch(&self.client).await?;
                (self.catalog_fetched, refreshed) = (Some(Instant::now()), true);
            } else if !unread.is_empty() {
                readings.extend(self.objects.read(unread, fresh).await);
            } else {
                self.objects.remember(readings);
                warnings.into_iter().for_each(|text| _ = self.warnings.entry(text).or_default());
                nodes.sort_by_key(|node| (node.is_current(), node.health != Health::Failed));
                return Ok(nodes);
            }
        }
    }

    async fn roots(&mut self, readings: &mut Readings) -> anyhow::Result<Vec<Address>> {
        let (kinds, namespace) = match &self.subject {
            Subject::Named(addresses) => return Ok(addresses.clone()),
            Subject::Every { kinds, namespace } => (kinds, namespace),
        };
        let mut refused = Vec::new();
        for kind in kinds {
            match self.objects.list(kind, if kind.namespaced { namespace } else { "" }, self.following).await {
                Ok(listed) => readings.extend(listed),
                Err(error) if error.code() == Some(403) && refused.len() + 1 < kinds.len() => {
                    refused.push(&kind.plural)
                }
                Err(error) => return Err(error).with_context(|| format!("cannot list {}", kind.plural)),
            }
        }
        for plural in refused {
            self.warnings.entry(format!("you may not list {plural}, so they are left out")).or_default();
        }
        let mut roots: Vec<Address> = readings.keys().cloned().collect();
        roots.sort_by(|Address { id: a, .. }, Address { id: b, .. }| {
            (&a.namespace, &a.name, &a.kind).cmp(&(&b.namespace, &b.name, &b.kind))
        });
        Ok(roots)
    }

    /// Keeps an inquiry open for each abnormal workload. One about a failure starts anew if it must be `fresh`.
    fn inquire(&mut self, nodes: &mut [Node], fresh: bool) {
        let mut before = std::mem::take(&mut self.open);
        let mut visit = |node: &mut Node| {
            let Some(workload) = &node.suspect else { return };
            let anew = fresh && node.health == Health::Failed;
            let kept = before.remove(&node.id()).filter(|inquiry| !anew && inquiry.follow(workload));
            self.open.entry(node.id()).or_insert_with(|| {
                let changed = self.changed.clone();
                kept.unwrap_or_else(|| self.inquiries.open(workload, Duration::ZERO, move || changed.notify_one()))
            });
        };
        nodes.iter_mut().for_each(|node| node.walk(&mut visit));
    }

    fn explain(&self, nodes: &mut [Node]) {
        let mut visit = |node: &mut Node| {
            if let Some(cause) = node.suspect.take().and_then(|_| self.open.get(&node.id())?.cause()) {
                node.explain(&cause);
            }
        };
        nodes.iter_mut().for_each(|node| node.walk(&mut visit));
    }
}
