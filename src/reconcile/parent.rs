//! The parent, as it was when a reconcile began.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::parent::{DeletionPolicy, ParentSpec, ROTATE_ANNOTATION_PREFIX};
use crate::api::{FINALIZER, RETRY_ANNOTATION, Status};
use crate::manifest::{Object, ObjectId, policy};
use crate::plan::{ApplySet, Inventory, PART_OF, Rights, Shard};

/// Records `--cascade=orphan`, of which the garbage collector leaves no trace.
const ORPHANING: &str = "rollcall.dev/orphaning";

pub(crate) struct Parent {
    pub object: Value,
    pub spec: ParentSpec,
    /// The status that is stored now.
    pub status: Status,
    pub set: ApplySet,
    pub rights: Rights,
    /// What the controller that reconciles it can see.
    pub shard: Arc<Shard>,
}

impl Parent {
    pub fn new(object: Value, spec: ParentSpec, shard: Arc<Shard>) -> Self {
        let id = object.id();
        Self { status: status_of(&object), set: ApplySet::of(&id), rights: Rights::of(&id, &spec), object, spec, shard }
    }

    pub fn id(&self) -> &ObjectId {
        &self.set.parent
    }

    pub fn generation(&self) -> i64 {
        self.object.generation().unwrap_or_default()
    }

    pub fn finalizers(&self) -> impl Iterator<Item = &str> {
        self.object["metadata"]["finalizers"].items().iter().filter_map(Value::as_str)
    }

    pub fn deletion_policy(&self) -> DeletionPolicy {
        self.object.annotation(ORPHANING).map_or(self.spec.settings.deletion_policy, |_| DeletionPolicy::Orphan)
    }

    /// The value of a request for a retry that the status has not recorded.
    pub fn retry_request(&self) -> Option<&str> {
        self.object.annotation(RETRY_ANNOTATION).filter(|request| *request != self.status.last_handled_retry)
    }

    /// The requests to make a generated value anew, by its name.
    pub fn rotation_requests(&self) -> BTreeMap<String, String> {
        let request = |(key, value): (&String, &Value)| {
            Some((key.strip_prefix(ROTATE_ANNOTATION_PREFIX)?.to_owned(), value.as_str()?.to_owned()))
        };
        self.object["metadata"]["annotations"].as_object().into_iter().flatten().filter_map(request).collect()
    }

    /// The patch that makes `--cascade=orphan` outlast a restart, unless it is not needed.
    pub fn orphaning_patch(&self) -> Option<Value> {
        let is_needed = self.object.annotation(ORPHANING).is_none() && self.finalizers().any(|it| it == FINALIZER);
        is_needed.then(|| json!({"metadata": {"annotations": {ORPHANING: "true"}}}))
    }

    /// Where it is recorded to have children. The status counts too, as `kubectl replace` wipes annotations.
    pub fn recorded_inventory(&self) -> Inventory {
        let mut inventory = Inventory::of(&self.object);
        self.status.children.iter().filter(|child| !child.watched_only).for_each(|child| inventory.add(&child.id()));
        inventory
    }

    /// Whether this parent, and this controller, may touch an object there.
    pub fn check_reach(&self, child: &ObjectId) -> Result<(), String> {
        self.rights.check_child(child)?;
        match self.shard.namespace.as_str() {
            namespace if namespace.is_empty() || namespace == child.namespace => Ok(()),
            namespace => {
                Err(format!("{child} is outside namespace {namespace}; use a controller without --watch-namespace"))
            }
        }
    }

    pub fn owns(&self, live: &Value) -> bool {
        live.annotation(policy::OWNER) == Some(&self.set.owner)
    }

    /// Whether the controller's watches select this object as one of this parent's children.
    pub fn watches(&self, live: &Value) -> bool {
        self.owns(live) && live.label(PART_OF).is_some() && self.shard.selects(live)
    }
}

/// A status that cannot be read, such as another operator's, counts as none.
pub(crate) fn status_of(parent: &Value) -> Status {
    Status::deserialize(&parent["status"]).unwrap_or_default()
}

/// How many children are Current, and how many there are. `status.children` lists only the first thousand.
pub(crate) fn child_counts(status: &Status) -> Option<(usize, usize)> {
    let (current, total) = status.summary.split_once('/')?;
    current.parse().ok().zip(total.parse().ok())
}
