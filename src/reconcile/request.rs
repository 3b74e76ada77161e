//! The boundary of the core: the caches that it reads, the requests that it asks for, and their responses.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::hook_state::HookProgress;
use super::parent::Parent;
use super::timing::{Now, Requeue};
use crate::health::{self, CrdHints, Verdict, cause::Cause};
use crate::manifest::{GroupKind, ObjectId};
use crate::plan::cascade::SearchScope;
use crate::plan::{Desired, Drift, ImmutableChange, Replacement};
use crate::status::Observation;

/// An object as the API server has it, or lately had it.
#[derive(Clone, Debug)]
pub(crate) struct Live {
    pub object: Arc<Value>,
    /// Identifies the cache entry that holds this very state. None if the cache does not.
    pub serial: Option<u64>,
}

/// What the watches know about one parent's children.
pub(crate) trait LiveObjects: Sync {
    /// Fails, with a message for the status, if the kind is not served or cannot be watched.
    fn check_kind(&self, api_version: &str, kind: &GroupKind) -> Result<(), String>;
    /// The kinds in the parent's inventory that are watched.
    fn watched_kinds(&self) -> Vec<GroupKind>;
    /// Those of which discovery would not say whether they are served.
    fn unknown_kinds(&self) -> &[UnknownKind];
    /// Like [`Self::get`], without the cost of parsing the object.
    fn serial(&self, api_version: &str, id: &ObjectId) -> Option<u64>;
    /// The cached object of this name, if it is annotated as this parent's.
    fn get(&self, api_version: &str, id: &ObjectId) -> Option<Live>;
    /// All cached objects that are annotated as this parent's, and whose kind, namespace and name pass `filter`.
    fn children(&self, filter: &dyn Fn(&GroupKind, &str, &str) -> bool) -> Vec<Live>;
    /// The object of a child that is only watched. The error says why it cannot be read.
    fn watched(&self, child: &Desired) -> Result<Option<Live>, Verdict>;
    /// False only if that other parent is known not to exist.
    fn parent_may_exist(&self, id: &ObjectId) -> bool;
    /// Whether the autoscaler that [`Request::IsAutoscaled`] found is still there.
    fn is_still_autoscaled(&self, id: &ObjectId) -> bool;
    /// What the watch that [`Request::WatchPods`] started has found.
    fn pod_report(&self, id: &ObjectId) -> PodReport;
}

/// A kind of which it is not known whether there are objects.
#[derive(Clone, Debug)]
pub(crate) struct UnknownKind {
    pub kind: GroupKind,
    pub error: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PodReport {
    pub cause: Option<Cause>,
    /// The verdict while a pod has crashed and has not stayed up since. The watch reports when that ends.
    pub crash: Option<Verdict>,
    /// The pods could not be read just now, so a crash may have been missed.
    pub is_stale: bool,
    /// An urgent check is under way, which the status should wait for.
    pub is_pending: bool,
}

/// What every decision in one round has in common.
pub(super) struct Context<'a> {
    pub parent: &'a Parent,
    pub live: &'a dyn LiveObjects,
    pub now: Now,
    pub requeue: &'a mut Requeue,
}

/// Writes and `Get` use the parent's rights. The other reads use the controller's, as its watches do.
#[derive(Clone, Debug)]
pub(crate) enum Request {
    /// Gives [`Reply::Object`].
    Get { api_version: String, id: ObjectId },
    /// Gives [`Reply::Object`], at whichever version of the kind is watched.
    GetAsController(ObjectId),
    /// Server-side apply. Gives [`Reply::Object`].
    Apply { body: Value, reason: ApplyReason },
    /// A merge patch. Gives [`Reply::Object`].
    Patch { live: Live, patch: Value, reason: PatchReason },
    /// Fails if the object has changed. Gives [`Reply::Object`], which is there if a finalizer holds it.
    Delete { live: Live, reason: DeleteReason },
    /// Lists the objects of a kind that have the parent's label. Gives [`Reply::Objects`].
    ListChildren { kind: GroupKind, namespace: String },
    /// Lists these, and then their owners, and so on. Gives [`Reply::Objects`].
    ListWithOwners(BTreeSet<SearchScope>),
    /// Lists the claims that are named after this StatefulSet's templates. Gives [`Reply::Objects`].
    ListClaims(Live),
    /// Gives [`Reply::Object`].
    GetStorageClass(String),
    /// A merge patch of a StatefulSet's claim, which is no child.
    GrowClaim { claim: Value, patch: Value },
    /// Whether any HorizontalPodAutoscaler targets this workload. Gives [`Reply::Bool`].
    IsAutoscaled(ObjectId),
    /// Whether the parent's account has gone, or is going with its namespace. Gives [`Reply::Bool`].
    IsAccountGone,
    /// Gives [`Reply::Facts`].
    HealthFacts(Live),
    /// Starts or updates a watch on a workload's pods. Unless it is urgent, it starts after a moment.
    WatchPods { workload: Live, urgent: bool },
    /// Stores how far the hooks have got, with the render that they belong to.
    SaveHookProgress(HookProgress),
    /// A merge patch of the parent's metadata. If it fails, the reconcile ends.
    PatchParent(Value),
}

#[derive(Clone, Debug)]
pub(crate) enum ApplyReason {
    Create,
    Update,
    Repair(Drift),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PatchReason {
    Adopt,
    /// Restores Rollcall's label and annotations, or sets the shard's labels.
    Marks,
    /// Removes a field that excludes a desired one.
    ClearField,
    /// Stops a StatefulSet from taking its claims along, before it is recreated.
    RetainClaims,
    /// `protects` is set if the child is not kept itself, but deleting it would delete something that is.
    Release {
        protects: bool,
    },
}

#[derive(Clone, Debug)]
pub(crate) enum DeleteReason {
    Recreate {
        change: ImmutableChange,
        replacement: Replacement,
    },
    /// A hook of an earlier run is in the way of this one.
    ReplaceHook,
    /// With the objects that hold data and go with it, as its manifest asks.
    Prune {
        cascade: Vec<ObjectId>,
    },
}

impl DeleteReason {
    /// Whether what the object owns must outlive it.
    pub fn orphans_dependents(&self) -> bool {
        matches!(self, Self::Recreate { replacement: Replacement::KeepsPods, .. })
    }
}

/// How a reconcile's work on the children has ended.
pub(crate) enum Outcome {
    /// What the status should be folded from. It has the version and the revision of the stored status.
    Observed(Observation),
    /// Something that the status needs is a moment away. Requeue shortly.
    Postponed,
    /// The finalizer is removed.
    Finalized,
    ParentNotWritten(RequestError),
}

/// Tells the requests of one round apart.
pub(crate) type Ticket = usize;
/// The ticket of every [`Request::PatchParent`].
pub(super) const PARENT: Ticket = Ticket::MAX;
/// Requests that may be sent at the same time.
pub(super) type Round = Vec<(Ticket, Request)>;

pub(crate) type Response = Result<Reply, RequestError>;

#[derive(Clone, Debug)]
pub(crate) enum Reply {
    Object(Option<Live>),
    Objects(Vec<Value>),
    Bool(bool),
    Facts(HealthFacts),
    Done,
}

impl Reply {
    pub(super) fn into_object(self) -> Option<Live> {
        if let Self::Object(object) = self { object } else { None }
    }

    pub(super) fn into_objects(self) -> Vec<Value> {
        if let Self::Objects(objects) = self { objects } else { Vec::new() }
    }

    pub(super) fn is_true(&self) -> bool {
        matches!(self, Self::Bool(true))
    }
}

/// What a verdict depends on besides the object and the time.
#[derive(Clone, Debug, Default)]
pub(crate) struct HealthFacts {
    pub declares_status: Option<bool>,
    pub crd: Option<Arc<CrdHints>>,
    pub binds_on_first_consumer: bool,
    /// A read failed or found nothing, so these are guesses, and a verdict from them must not be cached.
    pub is_provisional: bool,
}

impl HealthFacts {
    pub fn context(&self, now: Timestamp) -> health::Context {
        health::Context {
            now,
            declares_status: self.declares_status,
            binds_on_first_consumer: self.binds_on_first_consumer,
        }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct RequestError {
    pub kind: ErrorKind,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ErrorKind {
    /// The object is not in the state that the request was written for.
    Conflict,
    NotFound,
    Forbidden,
    /// The request is valid, except that it changes these fields.
    Immutable(Vec<String>),
    /// The same request would be refused again.
    Invalid,
    /// The API server could not call the admission webhook of this name.
    WebhookUnreachable(String),
    /// Refused for a reason that may pass, such as an admission policy.
    Rejected,
    /// No answer, or a server error. A write may have taken effect.
    Uncertain,
}
