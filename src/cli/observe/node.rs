//! One object in the tree, with its children.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::Address;
use super::parent::NOT_OBSERVED_REASONS;
use crate::api::bundle::ParentCounts;
use crate::health::cause::Cause;
use crate::health::{Explanation, Health, Verdict};
use crate::manifest::{GroupKind, ObjectId};
use crate::reconcile::PodReport;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::cli) struct Node {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub health: Health,
    pub reason: String,
    pub message: String,
    /// When the health last changed where that is recorded, or else when the object was created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    #[serde(flatten)]
    pub parent: Option<Parent>,
    /// The commit or the artifact's digest that a bundle has fetched, or that brought a parent's package.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub source_revision: String,
    /// Of a bundle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_fetched_at: Option<Timestamp>,
    /// Of a bundle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parents: Option<ParentCounts>,
    /// A parent's children, or a workload's abnormal pods.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Node>,
    /// How the verdict on the object itself came about. Only with [`super::Detail::Explanation`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explanation: Option<Explanation>,
    /// The user may not read it.
    #[serde(skip)]
    pub forbidden: bool,
    /// It is in the way of a child, and `adopt` would take it over. Known only with [`super::Detail::Adoption`].
    #[serde(skip)]
    pub adoptable: bool,
    /// The live object, if its pods or Events could say why it is abnormal.
    #[serde(skip)]
    pub to_explain: Option<Arc<Value>>,
    /// The live object, if it is a workload that is no parent's child here, and a crashed pod would make it abnormal.
    #[serde(skip)]
    pub to_check: Option<Arc<Value>>,
}

/// What only a parent has.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::cli) struct Parent {
    pub bundle: String,
    pub version: String,
    pub summary: String,
    /// Its status, and so its children here, describe an earlier generation or revision.
    pub outdated: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback_to: Option<i64>,
}

impl Node {
    pub fn new(Address { api_version, id }: &Address, health: Health, reason: &str, message: &str) -> Self {
        Self {
            api_version: api_version.clone(),
            kind: id.kind.kind.to_string(),
            namespace: id.namespace.to_string(),
            name: id.name.to_string(),
            health,
            reason: reason.to_owned(),
            message: message.to_owned(),
            since: None,
            parent: None,
            source_revision: String::new(),
            last_fetched_at: None,
            parents: None,
            children: Vec::new(),
            forbidden: false,
            adoptable: false,
            to_explain: None,
            to_check: None,
            explanation: None,
        }
    }

    pub fn id(&self) -> ObjectId {
        GroupKind::of(&self.api_version, &self.kind).named(&self.namespace, &self.name)
    }

    pub fn is_current(&self) -> bool {
        self.health == Health::Current
    }

    /// Whether this is a parent that waits for the controller to observe it or its bundle.
    pub fn awaits_controller(&self) -> bool {
        self.parent.is_some() && NOT_OBSERVED_REASONS.contains(&self.reason.as_str())
    }

    /// The message, prefixed with the reason unless that repeats it, as it always does for Kubernetes' own kinds.
    pub fn why(&self) -> String {
        let Self { reason, message, .. } = self;
        let is_redundant =
            message.contains(reason) || *reason == self.health.to_string() || self.id().kind.is_built_in();
        match (message.is_empty(), is_redundant) {
            (true, _) => reason.clone(),
            (false, true) => message.clone(),
            (false, false) => format!("{reason}: {message}"),
        }
    }

    /// Adds what its pods and Events show, as the controller does for a child.
    pub(super) fn add_pods(&mut self, pods: PodReport) {
        if let Some(cause) = pods.cause.filter(|_| self.to_explain.is_some()) {
            self.explain(&cause);
        }
        let unchecked = (self.is_current() && (pods.is_pending || pods.is_stale)).then(Verdict::pods_unchecked);
        let overrules = self.to_check.is_some() && (self.is_current() || self.health == Health::InProgress);
        if let Some(verdict) = pods.crash.or(unchecked).filter(|_| overrules) {
            (self.health, self.reason, self.message) = (verdict.health, verdict.reason, verdict.message);
        }
    }

    fn explain(&mut self, cause: &Cause) {
        let Verdict { reason, message, .. } =
            Verdict::new(self.health, &self.reason, &self.message).explained_by(cause);
        (self.reason, self.message) = (reason, message);
        let health = if self.health == Health::Failed { Health::Failed } else { Health::InProgress };
        self.children = (cause.pods.iter())
            .map(|pod| Self {
                since: pod.created,
                ..Self::new(&Address::new("v1", "Pod", &self.namespace, &pod.name), health, &pod.reason, &pod.message)
            })
            .collect();
    }

    /// Calls `visit` on this node, then on those below it.
    pub(super) fn walk(&mut self, visit: &mut impl FnMut(&mut Self)) {
        visit(self);
        self.children.iter_mut().for_each(|child| child.walk(visit));
    }
}
