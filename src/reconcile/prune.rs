//! Finds the objects that a parent applied and no longer desires, and removes them. It needs no render.
//!
//! They are looked for in three places: in the cache; by name, for those that have lost their label; and at last in a
//! listing, before a kind leaves the inventory for good, since the cache may lag.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::child::Uid;
use super::hook_state;
use super::removal::{PruneCandidate, Removal};
use super::request::{Context, Live, Request, Response, Round, Ticket, UnknownKind};
use super::state::ParentState;
use crate::api::parent::DeletionPolicy;
use crate::manifest::{GroupKind, Object, ObjectId};
use crate::plan::{self, Inventory, PruneAction};
use crate::status::Child;

/// How often to check on objects that no watch may tell of.
const UNWATCHED_POLL: Duration = Duration::from_secs(2);

enum Step {
    Start,
    /// Reading these former children, which the cache lacks.
    ReadUncached(Vec<ObjectId>),
    RemoveFound(Removal),
    /// Listing these kinds.
    List(Vec<GroupKind>),
    RemoveListed(Removal),
    Done,
}

pub(super) struct Prune {
    policy: DeletionPolicy,
    step: Step,
    found: Vec<PruneCandidate>,
    /// Where children will still be afterwards.
    pub inventory: Inventory,
    /// The former children that are still there.
    pub remaining: Vec<Child>,
    /// The kinds of which it is not known whether there are any.
    pub unknown: Vec<UnknownKind>,
}

impl Prune {
    pub fn new(policy: DeletionPolicy) -> Self {
        Self {
            policy,
            step: Step::Start,
            found: Vec::new(),
            inventory: Inventory::default(),
            remaining: Vec::new(),
            unknown: Vec::new(),
        }
    }

    /// The next requests. There are none once all that may go now has gone.
    pub fn schedule(&mut self, state: &mut ParentState, cx: &mut Context<'_>) -> Round {
        loop {
            let round = match &mut self.step {
                Step::Start => self.start(state, cx),
                Step::ReadUncached(_) => {
                    let found = std::mem::take(&mut self.found);
                    let ids: HashSet<ObjectId> = found.iter().map(|candidate| candidate.live.object.id()).collect();
                    state.failed_removals.retain(|id, _| ids.contains(id));
                    let ignored = found.iter().filter(|candidate| candidate.action == PruneAction::Leave);
                    ignored.for_each(|candidate| self.inventory.add(&candidate.live.object.id()));
                    self.step = Step::RemoveFound(Removal::new(found, self.policy, state, cx));
                    continue;
                }
                Step::List(_) => {
                    let found = std::mem::take(&mut self.found);
                    self.step = Step::RemoveListed(Removal::new(found, self.policy, state, cx));
                    continue;
                }
                Step::RemoveFound(removal) | Step::RemoveListed(removal) => match removal.schedule(state, cx) {
                    round if round.is_empty() => {
                        self.remaining = std::mem::take(&mut removal.remaining);
                        self.after_removal(state, cx)
                    }
                    round => round,
                },
                Step::Done => return Round::new(),
            };
            if !round.is_empty() {
                return round;
            }
        }
    }

    fn start(&mut self, state: &mut ParentState, cx: &Context<'_>) -> Round {
        state.managed().chain(state.pending_hooks()).for_each(|desired| self.inventory.add(&desired.id));
        self.unknown = cx.live.unknown_kinds().to_vec();
        self.found = cached_candidates(state, cx);
        let (watched, unknown) = (cx.live.watched_kinds(), &self.unknown);
        // A kind that is no longer served has no objects.
        state.to_prune.retain(|id| watched.contains(&id.kind) || unknown.iter().any(|it| it.kind == id.kind));
        let cached: HashSet<ObjectId> = self.found.iter().map(|candidate| candidate.live.object.id()).collect();
        let is_readable = |id: &ObjectId| watched.contains(&id.kind) && cx.parent.check_reach(id).is_ok();
        let uncached =
            Vec::from_iter(state.to_prune.iter().filter(|id| !cached.contains(id) && is_readable(id)).cloned());
        let round = uncached.iter().cloned().map(Request::GetAsController).enumerate().collect();
        self.step = Step::ReadUncached(uncached);
        round
    }

    fn after_removal(&mut self, state: &ParentState, cx: &mut Context<'_>) -> Round {
        let was_listed = matches!(std::mem::replace(&mut self.step, Step::Done), Step::RemoveListed(_));
        if !self.remaining.is_empty() || was_listed {
            let is_cached = |child: &Child| cx.live.serial(&child.api_version, &child.id()).is_some();
            if !self.remaining.iter().all(is_cached) {
                cx.requeue.after(UNWATCHED_POLL, cx.now);
            }
            return Round::new();
        }
        let mut kinds = cx.live.watched_kinds();
        kinds.retain(|kind| cx.parent.object.is_terminating() || !self.inventory.kinds.contains(kind));
        let namespace = listed_namespace(state, cx);
        let list = |kind: &GroupKind| Request::ListChildren { kind: kind.clone(), namespace: namespace.clone() };
        let round = kinds.iter().map(list).enumerate().collect();
        self.step = Step::List(kinds);
        round
    }

    pub fn record(&mut self, state: &mut ParentState, ticket: Ticket, response: Response, cx: &mut Context<'_>) {
        match (&mut self.step, response) {
            (Step::RemoveFound(removal) | Step::RemoveListed(removal), response) => {
                removal.record(state, ticket, response, cx);
            }
            (Step::ReadUncached(ids), Ok(reply)) => {
                let candidate = reply.into_object().and_then(|live| {
                    let action = plan::prune_action_of_recorded(&live.object, &cx.parent.set)?;
                    candidate(live, action, state, cx)
                });
                if candidate.is_none() {
                    state.to_prune.remove(&ids[ticket]);
                }
                self.found.extend(candidate);
            }
            (Step::List(_), Ok(reply)) => {
                let listed =
                    reply.into_objects().into_iter().map(|object| Live { object: Arc::new(object), serial: None });
                self.found.extend(listed.filter_map(|live| marked_candidate(live, state, cx)));
            }
            (Step::ReadUncached(ids), Err(error)) => {
                self.unknown.push(UnknownKind { kind: ids[ticket].kind.clone(), error: error.to_string() });
            }
            (Step::List(kinds), Err(error)) => {
                self.unknown.push(UnknownKind { kind: kinds[ticket].clone(), error: error.to_string() });
            }
            (Step::Start | Step::Done, _) => {}
        }
    }

    /// The messages about the kinds that could not be searched. They are tried again after a backoff.
    pub fn report_unknown(&self, state: &mut ParentState, cx: &mut Context<'_>) -> Vec<String> {
        if !self.unknown.is_empty() {
            cx.requeue.with_backoff(&mut state.backoff, cx.now);
        }
        let message = |UnknownKind { kind, error }: &UnknownKind| {
            format!("cannot look for children of kind {kind} to delete: {error}")
        };
        let mut messages = Vec::from_iter(self.unknown.iter().map(message));
        messages.dedup();
        messages
    }
}

/// The cached objects that this parent applied and no longer desires.
pub(super) fn cached_candidates(state: &mut ParentState, cx: &Context<'_>) -> Vec<PruneCandidate> {
    let desired: HashSet<_> = state.managed().map(|it| (&it.id.kind, &*it.id.namespace, &*it.id.name)).collect();
    let undesired = cx.live.children(&|kind, namespace, name| !desired.contains(&(kind, namespace, name)));
    let candidates = Vec::from_iter(undesired.into_iter().filter_map(|live| marked_candidate(live, state, cx)));
    // Remembered by name, in case one loses its label before its turn comes.
    let pending = candidates.iter().filter(|candidate| candidate.action != PruneAction::Leave);
    let pending = pending.filter(|candidate| !candidate.live.object.is_terminating());
    state.to_prune.extend(pending.map(|candidate| candidate.live.object.id()));
    candidates
}

fn marked_candidate(live: Live, state: &ParentState, cx: &Context<'_>) -> Option<PruneCandidate> {
    let action = plan::prune_action(&live.object, &cx.parent.set)?;
    candidate(live, action, state, cx)
}

fn candidate(live: Live, action: PruneAction, state: &ParentState, cx: &Context<'_>) -> Option<PruneCandidate> {
    // One object can be served under two groups, and be desired under the other.
    let uid = Some(Uid::new(live.object.meta("uid")));
    let same = state.children.iter().find(|child| child.uid == uid);
    let is_desired = same.is_some_and(|child| !child.desired.policy.is_watched_only);
    // A child that is now only watched has been handed to someone else.
    let is_handed_over = state.desired().any(|it| it.policy.is_watched_only && it.id == live.object.id());
    let action = if is_handed_over && action == PruneAction::Delete { PruneAction::Release } else { action };
    let action =
        hook_state::prune_action(state.hooks.as_deref(), &live.object, action, cx.parent.object.is_terminating());
    let rollback =
        state.render.as_ref().and_then(|it| it.rollback.as_ref()).filter(|_| !cx.parent.object.is_terminating());
    let action = rollback.map_or(action, |rollback| rollback.prune_action(&live.object, action));
    (is_in_inventory(&live.object, state, cx) && !is_desired).then(|| PruneCandidate::new(live, action))
}

/// Anyone can put our marks on an object in a namespace of their own, and a finalizer on it to hold us up.
pub(super) fn is_in_inventory(live: &Value, state: &ParentState, cx: &Context<'_>) -> bool {
    let namespace = live.namespace();
    (namespace.is_empty() || namespace == cx.parent.id().namespace || state.inventory.namespaces.contains(namespace))
        && cx.parent.check_reach(&live.id()).is_ok()
}

/// The one namespace that holds all of the children, or else all that the controller sees.
fn listed_namespace(state: &ParentState, cx: &Context<'_>) -> String {
    let mut inventory = state.inventory.clone();
    inventory.add(cx.parent.id());
    let only = inventory
        .namespaces
        .first()
        .filter(|_| inventory.namespaces.len() == 1 && cx.parent.shard.namespace.is_empty());
    only.unwrap_or(&cx.parent.shard.namespace).clone()
}
