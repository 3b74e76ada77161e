//! The watches that one parent holds: of its kinds of child, of autoscalers, and of its unready workloads' pods.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;

use super::interrupt::Interrupt;
use super::named_objects::NamedObjects;
use crate::apply::{Kinds, ScopeChanged};
use crate::cluster::{Freshness, PodWatch};
use crate::controller::child_watches::{AutoscalerStore, ChildStore, kind_is_gone};
use crate::controller::context::Context;
use crate::manifest::{GroupKind, ObjectId};
use crate::reconcile::{Parent, ParentState};

/// How long a worker waits for a new watch's first listing, before it turns to another parent.
pub(super) const LISTING_WAIT: Duration = Duration::from_millis(500);

/// Watches are shared among parents, and one ends soon after the last parent lets go of it.
#[derive(Default)]
pub(super) struct Watches {
    /// In the order of the [`Kinds::served`] that [`Self::watch_kinds`] last returned.
    pub stores: Vec<Arc<ChildStore>>,
    /// The children that are only watched. They have no label for a store to select.
    pub named: NamedObjects,
    pub autoscalers: Mutex<Option<Arc<AutoscalerStore>>>,
    pub pod_watches: Mutex<HashMap<ObjectId, WorkloadWatch>>,
}

pub(super) struct WorkloadWatch {
    pub pods: PodWatch,
    /// Whether the status waits for its result.
    pub is_urgent: bool,
}

impl Watches {
    /// Watches the kinds in the inventory, and with `has_render` those of the desired children at their versions.
    pub async fn watch_kinds(
        &mut self,
        context: &Context,
        parent: &Parent,
        state: &mut ParentState,
        has_render: bool,
    ) -> Result<Kinds, Interrupt> {
        for gone in self.stores.extract_if(.., |store| kind_is_gone(store)) {
            context.discovery.invalidate(&gone.resource);
        }
        let known = Vec::from_iter(self.stores.iter().map(|store| store.resource.clone()));
        let desired = Vec::from_iter(state.managed().filter(|_| has_render).chain(state.pending_hooks()));
        let kinds = match Kinds::resolve(&context.discovery, parent, &desired, state.inventory(), &known).await {
            Ok(kinds) => kinds,
            Err(ScopeChanged) => {
                state.invalidate_render();
                return Err(Interrupt::Postponed);
            }
        };
        if kinds.served != known {
            self.stores = kinds.served.iter().map(|resource| context.child_watches.of(resource)).collect();
        }
        Ok(kinds)
    }

    /// Waits for each cache's first listing. With `skips_long`, returns the kinds whose listing is long instead.
    pub async fn until_listed(&self, skips_long: bool) -> Result<Vec<GroupKind>, Interrupt> {
        let mut skipped = Vec::new();
        for store in &self.stores {
            let is_skipped = || skips_long && store.is_in_long_listing();
            if is_skipped() || store.started(LISTING_WAIT).await == Freshness::Starting {
                skipped.push(is_skipped().then(|| store.resource.kind.clone()).ok_or(Interrupt::Postponed)?);
            }
        }
        Ok(skipped)
    }

    pub fn end_unused_watches(&mut self, state: &ParentState) {
        self.stores.retain(|store| state.inventory().kinds.contains(&store.resource.kind));
        self.autoscalers.get_mut().take_if(|_| !state.has_autoscaled_child());
        let needed: HashSet<&ObjectId> = state.pod_watches().collect();
        self.pod_watches.get_mut().retain(|workload, _| needed.contains(workload));
    }

    /// The live object of the first child that passes `test`.
    pub fn find(&self, parent: &Parent, test: impl Fn(&ObjectId) -> bool) -> Option<Arc<Value>> {
        let mut named = self.named.all().filter(|(id, _)| test(id));
        let in_store = |store: &Arc<ChildStore>| {
            let passes = |namespace: &str, name: &str| test(&store.resource.kind.named(namespace, name));
            store
                .indexed_where(&parent.set.owner, passes)
                .first()
                .map(|entry| Arc::new(store.resource.parse(&entry.value.text())))
        };
        named
            .find_map(|(_, named)| Some(named.live.clone().ok()??.object))
            .or_else(|| self.stores.iter().find_map(in_store))
    }

    /// The Secrets among the children that exist.
    pub fn live_secrets(&self, parent: &Parent) -> impl Iterator<Item = Value> {
        let stores = self.stores.iter().filter(|store| store.resource.kind.is("", "Secret"));
        stores.flat_map(|store| {
            store.indexed(&parent.set.owner).into_iter().map(|it| store.resource.parse(&it.value.text()))
        })
    }

    /// Whether all that was read from the caches since `start` was fresh.
    pub fn are_live_since(&self, start: Instant) -> bool {
        self.stores.iter().all(|store| store.is_live_since(start.into())) && self.named.are_watched()
    }
}
