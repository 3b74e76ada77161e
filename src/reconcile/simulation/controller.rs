//! What the real controller keeps in memory, and so loses when it is killed: caches, the queue, and parents' states.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::api_server::{ApiServer, Event};
use super::package::Name;
use crate::health::Verdict;
use crate::manifest::policy::OWNER;
use crate::manifest::{GroupKind, Object, ObjectId};
use crate::plan::{Desired, PART_OF};
use crate::reconcile::{Live, LiveObjects, Parent, ParentState, PodReport, Publisher, Requeue, UnknownKind};

/// Mistakes that the simulation must be able to find.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Bug {
    /// After a restart, the status is taken to describe the present `valuesFrom`.
    StatusVouchesForValues,
    LoadingBundleOffersOldRevision,
    FailedReadIsAnAnswer,
    HookProgressIsNotStored,
}

#[derive(Default)]
pub(super) struct Controller {
    /// The newest known state of each object. One that is deleted, or has lost its label, has no object.
    cache: BTreeMap<ObjectId, Event>,
    /// How many of the API server's events the watch has delivered.
    pub delivered: usize,
    pub queue: BTreeSet<Name>,
    pub requeues: BTreeMap<Name, Requeue>,
    pub states: BTreeMap<Name, (ParentState, Publisher)>,
    /// The revision of each bundle as it was last fetched.
    pub loaded: BTreeMap<Name, u8>,
}

impl Controller {
    pub fn start(server: &ApiServer) -> Self {
        let mut controller = Self { delivered: server.events.len(), queue: Name::ALL.into(), ..Self::default() };
        for (id, object) in &server.objects {
            controller.cache_answer(id, Some(object.clone()), server.version());
        }
        controller
    }

    /// Delivers watch events, up to the one before `end`.
    pub fn deliver(&mut self, server: &ApiServer, end: usize) {
        for event in &server.events[self.delivered.min(end)..end] {
            let before = self.cache.get(&event.id).and_then(|held| held.object.clone());
            if self.store(event.clone()) {
                let is_owner = |name: &Name| {
                    before.iter().chain(&event.object).any(|it| it.annotation(OWNER) == Some(&name.id().encode()))
                };
                self.queue.extend(Name::ALL.into_iter().filter(is_owner));
            }
        }
        self.delivered = end;
    }

    /// Caches the answer to a request. `version` is the API server's, for an object that is not there.
    pub fn cache_answer(&mut self, id: &ObjectId, object: Option<Arc<Value>>, version: u64) -> Option<Live> {
        let version = object.as_ref().map_or(version, |object| object.meta("resourceVersion").parse().unwrap());
        self.store(Event { version, id: id.clone(), object: object.clone() });
        let serial =
            self.cache.get(id).filter(|held| held.version == version && held.object.is_some()).map(|_| version);
        object.map(|object| Live { object, serial })
    }

    fn store(&mut self, mut event: Event) -> bool {
        event.object.take_if(|object| object.label(PART_OF).is_none());
        let is_newer = self.cache.get(&event.id).is_none_or(|held| held.version < event.version);
        if is_newer {
            self.cache.insert(event.id.clone(), event);
        }
        is_newer
    }
}

/// The cache as one parent's reconcile sees it.
pub(super) struct Cache<'a> {
    pub controller: &'a Controller,
    pub parent: &'a Parent,
    pub kinds: &'a [GroupKind],
}

impl Cache<'_> {
    fn live(&self, held: &Event) -> Option<Live> {
        let object = held.object.clone().filter(|object| self.parent.owns(object))?;
        Some(Live { object, serial: Some(held.version) })
    }
}

impl LiveObjects for Cache<'_> {
    fn check_kind(&self, _: &str, _: &GroupKind) -> Result<(), String> {
        Ok(())
    }

    fn watched_kinds(&self) -> Vec<GroupKind> {
        self.kinds.to_vec()
    }

    fn unknown_kinds(&self) -> &[UnknownKind] {
        &[]
    }

    fn serial(&self, api_version: &str, id: &ObjectId) -> Option<u64> {
        self.get(api_version, id)?.serial
    }

    fn get(&self, _: &str, id: &ObjectId) -> Option<Live> {
        self.live(self.controller.cache.get(id)?)
    }

    fn children(&self, filter: &dyn Fn(&GroupKind, &str, &str) -> bool) -> Vec<Live> {
        let passes = |id: &ObjectId| self.kinds.contains(&id.kind) && filter(&id.kind, &id.namespace, &id.name);
        self.controller.cache.values().filter(|held| passes(&held.id)).filter_map(|held| self.live(held)).collect()
    }

    fn watched(&self, _: &Desired) -> Result<Option<Live>, Verdict> {
        Ok(None)
    }

    fn parent_may_exist(&self, _: &ObjectId) -> bool {
        true
    }

    fn is_still_autoscaled(&self, _: &ObjectId) -> bool {
        false
    }

    fn pod_report(&self, _: &ObjectId) -> PodReport {
        PodReport::default()
    }
}
