//! Builds the tree from the objects read so far, and lists those that it still needs. It makes no request: the caller
//! reads what is in `unread` and builds again.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::bundle::with_rollout;
use super::node::Parent;
use super::objects::{Presence, Snapshot, Snapshots};
use super::parent::{Bundle, ParentHealth, parent_health};
use super::{Address, Catalog, Detail, Node, Revision, Written};
use crate::api::bundle::BundleStatus;
use crate::api::crd::BUNDLE_ANNOTATION;
use crate::api::local::LocalMark;
use crate::api::parent::ParentSpec;
use crate::api::{self, ChildStatus, Status};
use crate::health::cause::is_explainable;
use crate::health::{Explanation, Health, Judge};
use crate::manifest::kinds::{CRD_GROUP, CRD_KIND};
use crate::manifest::policy::OWNER;
use crate::manifest::{Object, ObjectId, decode};
use crate::plan::PART_OF;
use crate::status::{Child, Reason};

const MAX_DEPTH: usize = 8;

pub(super) struct TreeBuilder<'a> {
    snapshots: &'a Snapshots,
    catalog: &'a Catalog,
    detail: Detail,
    /// What the roots must be on.
    revision: Option<&'a Revision>,
    /// What the root must still ask for.
    pub written: Option<&'a Written>,
    now: Timestamp,
    /// The parents shown in full under the present root, so that a cycle ends.
    expanded: HashSet<ObjectId>,
    pub unread: BTreeSet<Address>,
    pub met_unknown_kind: bool,
    /// Whether it met a parent that was installed with --local.
    pub met_local_parent: bool,
    /// Whether such parents have no controller, so that their status is only as recent as the last command.
    pub is_unattended: bool,
    pub warnings: BTreeSet<String>,
}

impl<'a> TreeBuilder<'a> {
    pub fn new(
        snapshots: &'a Snapshots,
        catalog: &'a Catalog,
        detail: Detail,
        revision: Option<&'a Revision>,
        now: Timestamp,
    ) -> Self {
        let (expanded, unread, warnings, met_unknown_kind, met_local_parent, is_unattended) = Default::default();
        Self {
            snapshots,
            catalog,
            detail,
            revision,
            written: None,
            now,
            expanded,
            unread,
            met_unknown_kind,
            met_local_parent,
            is_unattended,
            warnings,
        }
    }

    pub fn root(&mut self, address: &Address) -> Node {
        self.expanded.clear();
        self.node(address, 0)
    }

    fn read(&mut self, address: &Address) -> Option<&'a Snapshot> {
        let snapshot = self.snapshots.get(address);
        self.unread.extend(snapshot.is_none().then(|| address.clone()));
        snapshot
    }

    fn node(&mut self, address: &Address, depth: usize) -> Node {
        self.node_judged_by(&Judge::default(), address, depth)
    }

    fn node_judged_by(&mut self, judge: &Judge, address: &Address, depth: usize) -> Node {
        let Some(snapshot) = self.read(address) else { return Node::new(address, Health::Unknown, "", "") };
        let mut node = match &snapshot.presence {
            Presence::Absent if depth == 0 && self.written.is_some() => {
                Node::new(address, Health::Failed, "NotFound", "has been deleted meanwhile")
            }
            Presence::Absent => Node::new(address, Health::NotFound, "NotFound", "does not exist"),
            Presence::Unserved => Node::new(
                address,
                Health::NotFound,
                "NotFound",
                &format!("the cluster has no kind {}", address.id.kind),
            ),
            Presence::Unreadable(error) => {
                let forbidden = error.code() == Some(403);
                Node { forbidden, ..Node::new(address, Health::Unknown, "Unreadable", &error.to_string()) }
            }
            Presence::Found(object, _) if self.is_parent(&address.id) => self.parent(address, snapshot, object, depth),
            Presence::Found(object, facts) => {
                let verdict = judge.judge_with_crd(object, &facts.context(self.now), facts.crd.as_deref());
                let node = Node {
                    since: created(object),
                    to_explain: (!verdict.stale && needs_cause(&address.id, verdict.health)).then(|| object.clone()),
                    to_check: (depth == 0 && judge.reads_pods(object)).then(|| object.clone()),
                    explanation: (depth == 0).then(|| self.explanation(address, judge)).flatten(),
                    ..Node::new(address, verdict.health, &verdict.reason, &verdict.message)
                };
                match self.revision.filter(|_| depth == 0) {
                    _ if !address.id.kind.is(api::GROUP, api::BUNDLE) => node,
                    Some(revision) => revision.judge_bundle(with_rollout(node, object), object),
                    None => with_rollout(node, object),
                }
            }
        };
        if snapshot.resource.as_ref().is_some_and(|resource| !resource.namespaced) {
            node.namespace.clear();
        }
        node
    }

    fn explanation(&mut self, address: &Address, judge: &Judge) -> Option<Explanation> {
        if self.detail != Detail::Explanation {
            return None;
        }
        match &self.read(address)?.presence {
            Presence::Found(object, facts) => {
                Some(judge.explain(object, &facts.context(self.now), facts.crd.as_deref()))
            }
            Presence::Unreadable(error) => {
                self.warnings.insert(format!("cannot explain {}: {error}", address.id));
                None
            }
            Presence::Absent | Presence::Unserved => None,
        }
    }

    /// Explains a parent's children with its package's rules, which its bundle's status has.
    fn explain_children(&mut self, parent: &mut Node, revision: &str, bundle: &Bundle<'_>) {
        let judge = package_judge(bundle, revision).unwrap_or_else(|| {
            let id = parent.id();
            self.warnings
                .insert(format!("the health rules of {id} are not known, so its children are explained without"));
            Judge::default()
        });
        for child in parent.children.iter_mut().filter(|child| child.parent.is_none()) {
            let address = Address::new(&child.api_version, &child.kind, &child.namespace, &child.name);
            child.explanation = self.explanation(&address, &judge);
        }
    }

    /// Judges the children that the stored status calls Current, and withdraws the parent's Ready if one no longer is.
    fn recheck_children(&mut self, parent: &mut Node, judge: &Judge, depth: usize) {
        let id = parent.id();
        self.warnings.insert(format!(
            "no controller keeps {id} up to date, so its children's health is read now, but not their drift"
        ));
        let is_claimed =
            |child: &&mut Node| child.is_current() && child.parent.is_none() && child.reason != Child::SHARED;
        for child in parent.children.iter_mut().filter(is_claimed) {
            let address = Address::new(&child.api_version, &child.kind, &child.namespace, &child.name);
            let live = self.node_judged_by(judge, &address, depth + 1);
            if !live.is_current() && !live.forbidden {
                *child = live;
                if parent.health == Health::Current {
                    (parent.health, parent.reason) = (Health::InProgress, "StatusOutdated".to_owned());
                    parent.message = "it was Ready when the last command ended, and no longer is".to_owned();
                }
            }
        }
    }

    fn is_parent(&mut self, id: &ObjectId) -> bool {
        let known = self.catalog.is_parent(&id.kind);
        self.met_unknown_kind |= known.is_none();
        known.unwrap_or_default()
    }

    fn parent(&mut self, address: &Address, snapshot: &Snapshot, object: &Arc<Value>, depth: usize) -> Node {
        let status = match decode::<Option<Status>>(&object["status"]) {
            Ok(status) => status.unwrap_or_default(),
            Err(error) => return Node::new(address, Health::Unknown, "Unreadable", &format!("status.{error}")),
        };
        let (name, bundle) = self.bundle(snapshot, object);
        let live_bundle = if let Bundle::Found(live) = bundle { Some(live) } else { None };
        let replacement = self.written.filter(|_| depth == 0).and_then(|it| it.replacement(object, live_bundle));
        let verdict = match (replacement, self.revision.filter(|_| depth == 0)) {
            (Some(why), _) => ParentHealth { health: Health::Failed, ..ParentHealth::outdated("Superseded", why) },
            (None, Some(revision)) => revision.judge_parent(object, &status, &bundle, self.now),
            (None, None) => parent_health(object, &status, &bundle, self.now),
        };
        let mut node = Node::new(address, verdict.health, &verdict.reason, &verdict.message);
        node.since = status.ready().and_then(|ready| ready.last_transition_time).or_else(|| created(object));
        self.expanded.insert(address.id.clone());
        if matches!(self.detail, Detail::Tree | Detail::Explanation) || !verdict.outdated {
            node.children = status.children.iter().map(|child| self.child(child, depth + 1)).collect();
        }
        let is_local = LocalMark::of(object).is_some();
        self.met_local_parent |= is_local;
        if is_local && self.is_unattended {
            self.recheck_children(&mut node, &package_judge(&bundle, &status.revision).unwrap_or_default(), depth);
        }
        if self.detail == Detail::Explanation && !node.children.is_empty() {
            self.explain_children(&mut node, &status.revision, &bundle);
        }
        let Status { version, summary, kept, source_revision, .. } = status;
        let (bundle, outdated) = (name.to_owned(), verdict.outdated);
        let rollback_to = ParentSpec::of(object).ok().and_then(|spec| spec.settings.rollback_to);
        Node { parent: Some(Parent { bundle, version, summary, outdated, kept, rollback_to }), source_revision, ..node }
    }

    fn bundle<'b>(&mut self, snapshot: &Snapshot, parent: &'b Value) -> (&'b str, Bundle<'b>)
    where
        'a: 'b,
    {
        let name = match snapshot.resource.as_ref().filter(|resource| resource.kind.group != api::GROUP) {
            None => parent["spec"]["bundle"].as_str().unwrap_or_default(),
            Some(own) => {
                let name = own.crd_name();
                match self.source(&Address::new(&format!("{CRD_GROUP}/v1"), CRD_KIND, "", &name)) {
                    Bundle::Found(crd) => crd.annotation(BUNDLE_ANNOTATION).unwrap_or_default(),
                    other => return ("", other),
                }
            }
        };
        // An operator that embeds Rollcall has parents and no bundle.
        if name.is_empty() {
            return (name, Bundle::Unchecked);
        }
        match self.source(&Address::new(api::API_VERSION, api::BUNDLE, "", name)) {
            Bundle::Absent(_) => (name, Bundle::Absent(name)),
            other => (name, other),
        }
    }

    /// A bundle, or the CRD that leads to one.
    fn source(&mut self, address: &Address) -> Bundle<'a> {
        match self.read(address).map(|snapshot| &snapshot.presence) {
            Some(Presence::Found(object, _)) => Bundle::Found(object),
            Some(Presence::Unreadable(error)) if error.code() == Some(403) => {
                let id = &address.id;
                self.warnings
                    .insert(format!("you may not read {id}, so a newer package in the bundle would go unnoticed"));
                Bundle::Unchecked
            }
            Some(Presence::Unreadable(error)) => Bundle::Unreadable(error.to_string()),
            Some(Presence::Absent | Presence::Unserved) | None => Bundle::Absent(""),
        }
    }

    /// A child's health is taken from the parent's status, since only the controller knows the package's rules.
    fn child(&mut self, child: &ChildStatus, depth: usize) -> Node {
        let address = Address::new(&child.api_version, &child.kind, &child.namespace, &child.name);
        let mut node = Node::new(&address, child.health, &child.reason, &child.message);
        node.since = child.last_transition_time;
        let (expands, explains) = match self.detail {
            Detail::Line => (false, false),
            Detail::Causes | Detail::Adoption => (!node.is_current(), child.health == Health::Failed),
            Detail::Tree | Detail::Explanation => (true, true),
        };
        if expands && depth <= MAX_DEPTH && !self.expanded.contains(&address.id) && self.is_parent(&address.id) {
            let nested = self.node(&address, depth);
            if nested.parent.is_some() && child.spec_up_to_date {
                return nested;
            }
            (node.parent, node.source_revision, node.children) =
                (nested.parent, nested.source_revision, nested.children);
        } else if explains && child.spec_up_to_date && needs_cause(&address.id, child.health) {
            node.to_explain = self.node(&address, depth).to_explain;
        }
        // This is how the controller reports a child whose name someone else's object has taken.
        let is_foreign = child.health == Health::Unknown && child.reason == Reason::ApplyFailed.to_string();
        node.adoptable = self.detail == Detail::Adoption && depth == 1 && is_foreign && self.is_adoptable(&address);
        node
    }

    /// `adopt` takes over any object that has neither a controller nor another parent that still exists.
    fn is_adoptable(&mut self, address: &Address) -> bool {
        let live = match self.read(address).map(|snapshot| &snapshot.presence) {
            Some(Presence::Found(live, _)) => live,
            // Someone who may not read it still needs to hear of the flag.
            Some(Presence::Unreadable(error)) => return error.code() == Some(403),
            _ => return false,
        };
        if live["metadata"]["ownerReferences"].items().iter().any(|owner| owner["controller"] == true) {
            return false;
        }
        let owner = live.annotation(OWNER).and_then(ObjectId::decode).filter(|_| live.label(PART_OF).is_some());
        owner.is_none_or(|id| {
            // The annotation names no version. If this one is not served, the read uses the preferred one.
            let parent = Address { api_version: format!("{}/v1alpha1", id.kind.group), id };
            self.read(&parent)
                .is_some_and(|snapshot| matches!(snapshot.presence, Presence::Absent | Presence::Unserved))
        })
    }
}

fn needs_cause(id: &ObjectId, health: Health) -> bool {
    matches!(health, Health::InProgress | Health::Failed) && is_explainable(&id.kind)
}

fn created(object: &Value) -> Option<Timestamp> {
    object.meta("creationTimestamp").parse().ok()
}

/// A package's health rules, which its bundle's status has.
fn package_judge(bundle: &Bundle<'_>, revision: &str) -> Option<Judge> {
    let Bundle::Found(bundle) = bundle else { return None };
    decode::<BundleStatus>(&bundle["status"]).ok()?.judge(revision)
}
