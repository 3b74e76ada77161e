//! Answers a reconcile's requests without changing the cluster, and notes what each write would do.
//!
//! One dry run cannot build on another. So where a child takes several writes, the earlier ones are laid over its copy
//! here, and the API server checks what it can.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::{Action, Effect, Error};
use crate::apply::{Executor, Kinds, reads};
use crate::cluster::{self, Cluster, Discovery, Query, Resource};
use crate::health::Verdict;
use crate::manifest::policy::OWNER;
use crate::manifest::{GroupKind, Object, ObjectId};
use crate::plan::{self, Desired, Replacement};
use crate::reconcile::{
    ApplyReason, DeleteReason, HealthFacts, Live, LiveObjects, Parent, PatchReason, PodReport, Reply, Request,
    Response, UnknownKind,
};

pub(super) struct DryRun<'a> {
    reader: &'a Cluster,
    writer: Cluster,
    discovery: &'a Discovery,
    parent: &'a Parent,
    pub kinds: Kinds,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    /// The parent's children, listed at the start. They stand in for the controller's cache.
    children: HashMap<ObjectId, Arc<Value>>,
    /// Desired children as they were read.
    read: HashMap<ObjectId, Arc<Value>>,
    /// Other parents that own one of those, and that are known not to exist.
    absent_parents: HashSet<ObjectId>,
    effects: HashMap<ObjectId, Effect>,
    /// Children whose next apply cannot be checked, each with the object that it would be applied to.
    unchecked: HashMap<ObjectId, Value>,
    /// The claims of StatefulSets that would grow.
    grown: Vec<Effect>,
    removals: Vec<Effect>,
    /// The first request that got no answer, or listing that failed.
    failure: Option<Error>,
}

impl<'a> DryRun<'a> {
    pub async fn new(
        reader: &'a Cluster,
        writer: &Cluster,
        discovery: &'a Discovery,
        parent: &'a Parent,
        kinds: Kinds,
    ) -> Result<Self, Error> {
        if let Some(UnknownKind { kind, error }) = kinds.unknown.first() {
            return Err(Error::Kind(kind.clone(), error.clone()));
        }
        let mut inventory = parent.recorded_inventory();
        inventory.namespaces.extend(Some(parent.id().namespace.to_string()).filter(|namespace| !namespace.is_empty()));
        let mut notes = Notes::default();
        for (at, kind) in kinds.distinct().filter(|(_, kind)| inventory.kinds.contains(kind)) {
            let resource = &kinds.served[at];
            // Namespace by namespace, since the user may not have the right to list across them.
            let everywhere = BTreeSet::from([String::new()]);
            for namespace in if resource.namespaced { &inventory.namespaces } else { &everywhere } {
                let listed = reads::list_children(reader, parent, resource, namespace).await;
                let listed = listed.map_err(|error| Error::Kind(kind.clone(), error.to_string()))?;
                for mut live in listed.into_iter().filter(|live| parent.owns(live)) {
                    // An uninstall would wait for a child that is on its way out, and never get to the rest.
                    if parent.object.is_terminating() {
                        live.map_at(&["metadata"]).remove("deletionTimestamp");
                    }
                    notes.children.insert(live.id(), Arc::new(live));
                }
            }
        }
        Ok(Self { reader, writer: writer.dry_run(), discovery, parent, kinds, notes: Mutex::new(notes) })
    }

    pub fn live_object(&self, id: &ObjectId) -> Option<Value> {
        let notes = self.notes.lock();
        notes.read.get(id).or(notes.children.get(id)).map(|live| Value::clone(live))
    }

    pub fn take_effect(&self, id: &ObjectId) -> Option<Effect> {
        self.notes.lock().effects.remove(id)
    }

    pub fn take_grown_claims(&self) -> Vec<Effect> {
        std::mem::take(&mut self.notes.lock().grown)
    }

    pub fn into_removals(self) -> Result<Vec<Effect>, Error> {
        let Notes { removals, failure, .. } = self.notes.into_inner();
        failure.map_or(Ok(removals), Err)
    }

    fn resource(&self, api_version: &str, kind: &GroupKind) -> Result<&Arc<Resource>, cluster::Error> {
        let at = self.kinds.at(api_version, kind).or(self.kinds.any_version(kind));
        at.map(|at| &self.kinds.served[at]).ok_or_else(|| cluster::Error::NoAnswer(format!("{kind} is not served")))
    }

    async fn read(&self, api_version: &str, id: &ObjectId) -> Result<Option<Value>, cluster::Error> {
        let live = self.reader.read(self.resource(api_version, &id.kind)?, &id.namespace, &id.name).await?;
        let Some(live) = live else { return Ok(None) };
        let other_parent = live.annotation(OWNER).and_then(ObjectId::decode).filter(|it| it != self.parent.id());
        if let Some(other) = other_parent
            && !self.may_exist(&other).await
        {
            self.notes.lock().absent_parents.insert(other);
        }
        self.notes.lock().read.insert(id.clone(), Arc::new(live.clone()));
        Ok(Some(live))
    }

    async fn may_exist(&self, parent: &ObjectId) -> bool {
        match self.discovery.preferred(&parent.kind).await {
            Ok(Some(resource)) => {
                !matches!(self.reader.get(&resource, &parent.namespace, &parent.name).await, Ok(None))
            }
            answer => answer.is_err(),
        }
    }

    async fn apply(&self, mut body: Value, reason: ApplyReason) -> Result<Value, cluster::Error> {
        let (id, resource) = (body.id(), self.resource(body.api_version(), &body.group_kind())?);
        let unchecked = self.notes.lock().unchecked.remove(&id);
        let answer = match unchecked {
            Some(base) => {
                body.map_at(&["metadata"]).remove("resourceVersion");
                overlay(base, &body)
            }
            None => resource.parse(&self.writer.apply(resource, &body).await?.text),
        };
        let (action, message) = match reason {
            ApplyReason::Create => (Action::Create, String::new()),
            ApplyReason::Update => (Action::Change, String::new()),
            ApplyReason::Repair(drift) => {
                let writer = drift.writer.as_deref().unwrap_or("another writer");
                (Action::Change, format!("{writer} has changed {}", drift.field))
            }
        };
        let before = self.live_object(&id).unwrap_or_default();
        let mut notes = self.notes.lock();
        let effect = notes.effects.entry(id).or_insert_with(|| Effect::new(action, &body, message));
        // Defaults and addresses that the server picks for a new object would only bury what the package says.
        (effect.before, effect.after) = (before, if effect.action == Action::Create { body } else { answer.clone() });
        Ok(answer)
    }

    async fn patch(&self, live: &Value, patch: &Value, reason: PatchReason) -> Result<Value, cluster::Error> {
        let mut patched = live.clone();
        json_patch::merge(&mut patched, patch);
        match reason {
            PatchReason::Adopt => _ = self.notes.lock().effects.insert(live.id(), Effect::new(Action::Adopt, live, "")),
            // A patch of only the managed fields tidies up after an earlier one.
            PatchReason::ClearField if !patch["spec"].is_null() => {
                let resource = self.resource(live.api_version(), &live.group_kind())?;
                let answer = resource.parse(&self.writer.merge_patch(resource, live, patch).await?.text);
                let mut notes = self.notes.lock();
                notes.effects.entry(live.id()).or_insert_with(|| Effect::new(Action::Change, live, "")).message =
                    "a field that is in the way is cleared first; the rest is not checked".to_owned();
                notes.unchecked.insert(live.id(), answer.clone());
                return Ok(answer);
            }
            PatchReason::Release { protects } if self.parent.object.is_terminating() => {
                let why = if protects { "deleting it would take others along" } else { "" };
                self.note_removal(Effect::new(Action::Keep, live, why));
            }
            PatchReason::Release { protects } => {
                let why = if protects { ", as it would take others along" } else { " in the cluster" };
                self.note_removal(Effect::new(Action::Keep, live, format!("is no longer a child, and stays{why}")));
            }
            PatchReason::ClearField | PatchReason::Marks | PatchReason::RetainClaims => {}
        }
        Ok(patched)
    }

    fn delete(&self, live: &Value, reason: DeleteReason) {
        match reason {
            DeleteReason::Recreate { change, replacement } => {
                let pods = match replacement {
                    Replacement::Plain => String::new(),
                    Replacement::KeepsPods => "; its pods and claims stay".to_owned(),
                    Replacement::DeletesPods { field } => {
                        format!("; its claims stay, but its pods are deleted, as they do not fit the new {field}")
                    }
                };
                let message = format!("{}, so it is deleted and created again{pods}", change.describe("cannot change"));
                let mut notes = self.notes.lock();
                notes.effects.insert(live.id(), Effect::new(Action::Recreate, live, message));
                notes.unchecked.insert(live.id(), live.clone());
            }
            // A dry run lists the hooks without running them.
            DeleteReason::ReplaceHook => {}
            DeleteReason::Prune { cascade } => {
                let lines = Vec::from_iter(cascade.iter().map(|id| format!("also deletes {id}")));
                self.note_removal(Effect::new(Action::Prune, live, lines.join("\n")));
            }
        }
    }

    async fn grow_claim(&self, claim: Value, patch: &Value) -> Result<(), cluster::Error> {
        let resource = Resource::claims();
        let after = resource.parse(&self.writer.merge_patch(&resource, &claim, patch).await?.text);
        let effect = Effect::new(Action::Change, &claim, "grows to the size of its StatefulSet's claim template");
        self.notes.lock().grown.push(Effect { before: claim, after, ..effect });
        Ok(())
    }

    fn note_removal(&self, effect: Effect) {
        let mut notes = self.notes.lock();
        notes.children.remove(&effect.id);
        notes.removals.push(effect);
    }

    async fn is_autoscaled(&self, workload: &ObjectId) -> Result<bool, cluster::Error> {
        let (resource, mut is_autoscaled) = (Resource::autoscalers(), false);
        let check = |raw: cluster::Raw| {
            is_autoscaled |= plan::scale_target(&resource.parse(&raw.text)).as_ref() == Some(workload);
        };
        match self.reader.list(&Query::new(&resource, &workload.namespace), check).await {
            Err(error) if error.code() != Some(403) => Err(error),
            _ => Ok(is_autoscaled),
        }
    }

    async fn answer(&self, request: Request) -> Result<Reply, cluster::Error> {
        let object =
            |object: Option<Value>| Reply::Object(object.map(|it| Live { object: Arc::new(it), serial: None }));
        Ok(match request {
            Request::Get { api_version, id } => object(self.read(&api_version, &id).await?),
            Request::GetAsController(id) => object(self.read("", &id).await?),
            Request::Apply { body, reason } => object(Some(self.apply(body, reason).await?)),
            Request::Patch { live, patch, reason } => object(Some(self.patch(&live.object, &patch, reason).await?)),
            Request::Delete { live, reason } => {
                self.delete(&live.object, reason);
                object(None)
            }
            Request::ListWithOwners(scopes) => {
                Reply::Objects(reads::list_with_owners(self.reader, self.discovery, scopes).await?)
            }
            Request::ListClaims(set) => Reply::Objects(reads::list_claims(self.reader, &set.object).await?),
            Request::GetStorageClass(name) => object(self.reader.read(&Resource::storage_classes(), "", &name).await?),
            Request::GrowClaim { claim, patch } => self.grow_claim(claim, &patch).await.map(|()| Reply::Done)?,
            Request::IsAutoscaled(id) => Reply::Bool(self.is_autoscaled(&id).await?),
            Request::HealthFacts(_) => Reply::Facts(HealthFacts::default()),
            // The children were listed at the start, health is not shown, and nothing is really removed.
            Request::ListChildren { .. }
            | Request::WatchPods { .. }
            | Request::IsAccountGone
            | Request::SaveHookProgress(_)
            | Request::PatchParent(_) => Reply::Done,
        })
    }
}

impl Executor for DryRun<'_> {
    async fn execute(&self, request: Request) -> Response {
        let (subject, is_write) = match &request {
            Request::Apply { body, .. } => (body.id(), true),
            Request::Patch { live, .. } => (live.object.id(), true),
            Request::GrowClaim { claim, .. } => (claim.id(), true),
            Request::ListClaims(set) => (set.object.id(), false),
            Request::Get { id, .. } | Request::GetAsController(id) | Request::IsAutoscaled(id) => (id.clone(), false),
            _ => (self.parent.id().clone(), false),
        };
        let is_optional = matches!(request, Request::ListWithOwners(_) | Request::GetStorageClass(_));
        let answer = self.answer(request).await;
        // A refused write is a result to show. Anything else that fails would leave the preview incomplete.
        if let Err(error) = &answer
            && !(is_write && error.code().is_some())
            && !(is_optional && error.code() == Some(403))
        {
            self.notes.lock().failure.get_or_insert(Error::Child(subject, error.to_string()));
        }
        Ok(answer?)
    }
}

impl LiveObjects for DryRun<'_> {
    fn check_kind(&self, api_version: &str, kind: &GroupKind) -> Result<(), String> {
        self.kinds.problem(api_version, kind).map_or(Ok(()), |problem| Err(problem.to_owned()))
    }

    fn watched_kinds(&self) -> Vec<GroupKind> {
        self.kinds.distinct().map(|(_, kind)| kind.clone()).collect()
    }

    fn unknown_kinds(&self) -> &[UnknownKind] {
        &[]
    }

    fn serial(&self, _: &str, _: &ObjectId) -> Option<u64> {
        None
    }

    fn get(&self, api_version: &str, id: &ObjectId) -> Option<Live> {
        let object = self.notes.lock().children.get(id).filter(|live| live.api_version() == api_version)?.clone();
        Some(Live { object, serial: None })
    }

    fn children(&self, filter: &dyn Fn(&GroupKind, &str, &str) -> bool) -> Vec<Live> {
        let notes = self.notes.lock();
        let mut passing =
            Vec::from_iter(notes.children.iter().filter(|(id, _)| filter(&id.kind, &id.namespace, &id.name)));
        passing.sort_by_key(|(id, _)| *id);
        passing.into_iter().map(|(_, object)| Live { object: object.clone(), serial: None }).collect()
    }

    /// Nothing is ever written to such a child, so a dry run need not read it.
    fn watched(&self, _: &Desired) -> Result<Option<Live>, Verdict> {
        Ok(None)
    }

    fn parent_may_exist(&self, id: &ObjectId) -> bool {
        !self.notes.lock().absent_parents.contains(id)
    }

    fn is_still_autoscaled(&self, _: &ObjectId) -> bool {
        true
    }

    fn pod_report(&self, _: &ObjectId) -> PodReport {
        PodReport::default()
    }
}

/// Like a merge patch, and also within lists, so that the server's defaults do not show as removed.
pub(super) fn overlay(live: Value, desired: &Value) -> Value {
    match (live, desired) {
        (Value::Object(mut live), Value::Object(desired)) => {
            for (key, value) in desired {
                let field = live.entry(key).or_insert(Value::Null);
                *field = overlay(field.take(), value);
            }
            live.into()
        }
        (Value::Array(live), Value::Array(desired)) if live.len() == desired.len() => {
            live.into_iter().zip(desired).map(|(live, desired)| overlay(live, desired)).collect()
        }
        (_, desired) => desired.clone(),
    }
}
