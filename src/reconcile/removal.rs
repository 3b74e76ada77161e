//! Deletes or releases former children, in order. Each batch waits until the objects of the one before have gone.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::time::Duration;

use serde_json::Value;

use super::child::Uid;
use super::request::{
    Context, DeleteReason, ErrorKind, Live, PatchReason, Reply, Request, RequestError, Response, Round, Ticket,
};
use super::state::{FailedRemoval, ParentState};
use super::timing::{Priority, Retry};
use crate::api::parent::DeletionPolicy;
use crate::backoff::TRANSIENT;
use crate::health::{Health, Verdict};
use crate::manifest::{Object, ObjectId};
use crate::plan::cascade::{self, Cascade, Deletion};
use crate::plan::{self, PruneAction};
use crate::status::Child;
use crate::status::mask::Mask;

const RETRY_AFTER_CONFLICT: Duration = Duration::from_secs(1);
const CASCADE_CHECK: Ticket = Ticket::MAX - 1;

/// A child that is no longer desired.
pub(super) struct PruneCandidate {
    pub live: Live,
    pub action: PruneAction,
    /// It is released only because deleting it would delete something that must stay.
    protects: bool,
    /// The objects that hold data and go with it, as its manifest asks.
    cascade: Vec<ObjectId>,
}

impl PruneCandidate {
    pub fn new(live: Live, action: PruneAction) -> Self {
        Self { live, action, protects: false, cascade: Vec::new() }
    }

    fn needs_delete(&self) -> bool {
        self.action == PruneAction::Delete && !self.live.object.is_terminating()
    }

    /// A kept child with an owner goes first, so that it is detached before that owner can be deleted.
    fn order(&self) -> impl Ord + Copy + use<> {
        let is_owned = !self.live.object["metadata"]["ownerReferences"].items().is_empty();
        (!(is_owned && self.action == PruneAction::Release), plan::removal_order(&self.live.object))
    }
}

/// How far one candidate of the present batch has got.
enum Progress {
    Due,
    /// The request was forbidden. That does not matter if the object has gone already.
    CheckExists(RequestError),
    /// The request was forbidden. If the parent's ServiceAccount has gone, the child is orphaned.
    CheckAccount(RequestError),
    Done,
}

pub(super) struct Removal {
    /// Under `Orphan`, everything is released and nothing waits.
    orphan: bool,
    queue: VecDeque<PruneCandidate>,
    batch: Vec<(PruneCandidate, Progress)>,
    is_cascade_checked: bool,
    /// The uids of all candidates.
    siblings: HashSet<String>,
    /// The objects that must stay, which their Namespace or CRD must too.
    staying: Vec<ObjectId>,
    /// The candidates that are still there.
    pub remaining: Vec<Child>,
}

impl Removal {
    pub fn new(
        mut candidates: Vec<PruneCandidate>,
        policy: DeletionPolicy,
        state: &ParentState,
        cx: &Context<'_>,
    ) -> Self {
        let orphan = policy == DeletionPolicy::Orphan;
        let mut staying = Vec::new();
        if !candidates.is_empty() {
            // The parent too: its namespace would wait for its finalizer, and it for its namespace.
            staying.extend(state.desired().map(|desired| &desired.id).chain([cx.parent.id()]).cloned());
            let released = cx.parent.status.kept.iter().chain(&state.released);
            staying.extend(released.filter_map(|text| ObjectId::from_display(text)));
            let spared = candidates.iter().filter(|candidate| candidate.action != PruneAction::Delete);
            staying.extend(spared.map(|candidate| candidate.live.object.id()));
        }
        candidates.retain(|candidate| candidate.action != PruneAction::Leave);
        candidates.iter_mut().filter(|_| orphan).for_each(|candidate| candidate.action = PruneAction::Release);
        candidates.sort_by_cached_key(PruneCandidate::order);
        Self {
            orphan,
            siblings: candidates.iter().map(|candidate| candidate.live.object.meta("uid").to_owned()).collect(),
            queue: candidates.into(),
            batch: Vec::new(),
            is_cascade_checked: false,
            staying,
            remaining: Vec::new(),
        }
    }

    /// The next requests. There are none once all that may go now has gone.
    pub fn schedule(&mut self, state: &mut ParentState, cx: &mut Context<'_>) -> Round {
        loop {
            let requests =
                self.batch.iter().enumerate().filter_map(|(at, entry)| Some((at, self.request(entry, state)?)));
            let round = Round::from_iter(requests);
            let Some(order) = self.queue.front().map(PruneCandidate::order).filter(|_| round.is_empty()) else {
                return round;
            };
            if !self.remaining.is_empty() && !self.orphan {
                let waiting = Verdict::new(Health::Terminating, Child::WAITING, "is deleted once the others are gone");
                let children = self.queue.drain(..).map(|candidate| unremoved(&candidate.live.object, waiting.clone()));
                self.remaining.extend(children.map(|child| Child { waiting: true, ..child }));
                return Round::new();
            }
            let length = self.queue.iter().take_while(|candidate| candidate.order() == order).count();
            let now = cx.now;
            let is_due = |candidate: &PruneCandidate| {
                state.failed_removals.get(&candidate.live.object.id()).is_none_or(|failed| failed.retry.is_due(now))
            };
            if !self.is_cascade_checked && self.queue.iter().take(length).any(|it| it.needs_delete() && is_due(it)) {
                let scopes = (self.queue.iter().filter(|candidate| candidate.needs_delete()))
                    .flat_map(|candidate| cascade::search_scopes(&candidate.live.object, &state.inventory.namespaces));
                return vec![(CASCADE_CHECK, Request::ListWithOwners(BTreeSet::from_iter(scopes)))];
            }
            self.batch.clear();
            for candidate in Vec::from_iter(self.queue.drain(..length)) {
                let live = &*candidate.live.object;
                if candidate.action == PruneAction::Delete && live.is_terminating() {
                    self.remaining.push(terminating(live));
                } else if let Some(failed) = state.failed_removals.get(&live.id()).filter(|_| !is_due(&candidate)) {
                    self.remaining.push(report_failure(live, failed, cx));
                } else {
                    self.batch.push((candidate, Progress::Due));
                }
            }
        }
    }

    fn request(&self, (candidate, progress): &(PruneCandidate, Progress), state: &ParentState) -> Option<Request> {
        let live = candidate.live.clone();
        Some(match progress {
            Progress::Due if candidate.action == PruneAction::Delete => {
                Request::Delete { live, reason: DeleteReason::Prune { cascade: candidate.cascade.clone() } }
            }
            Progress::Due => {
                let is_desired = |uid: Uid| state.children.iter().any(|child| child.uid == Some(uid));
                let is_sibling = |uid: &str| !self.orphan && (self.siblings.contains(uid) || is_desired(Uid::new(uid)));
                let patch = plan::release_patch(&live.object, is_sibling);
                Request::Patch { live, patch, reason: PatchReason::Release { protects: candidate.protects } }
            }
            Progress::CheckExists(_) => Request::GetAsController(live.object.id()),
            Progress::CheckAccount(_) => Request::IsAccountGone,
            Progress::Done => return None,
        })
    }

    pub fn record(&mut self, state: &mut ParentState, ticket: Ticket, response: Response, cx: &mut Context<'_>) {
        if ticket == CASCADE_CHECK {
            return self.after_cascade_check(state, response, cx);
        }
        let Some((candidate, progress)) = self.batch.get_mut(ticket) else { return };
        let (live, is_release) = (&*candidate.live.object, candidate.action == PruneAction::Release);
        let is_uninstall = cx.parent.object.is_terminating();
        let abandon = || {
            tracing::warn!(parent = %cx.parent.id(), child = %live.id(), "orphaned, as the parent's account may not remove it");
            Ok(())
        };
        let result = match (std::mem::replace(progress, Progress::Done), response) {
            (Progress::Due, Ok(_)) if is_release => {
                state.released.push(live.id().to_string());
                Ok(())
            }
            (Progress::Due, Ok(reply)) => {
                self.remaining.extend(reply.into_object().map(|held| terminating(&held.object)));
                Ok(())
            }
            (Progress::Due, Err(error)) => match error.kind {
                ErrorKind::NotFound => Ok(()),
                ErrorKind::Forbidden => return *progress = Progress::CheckExists(error),
                ErrorKind::Conflict => {
                    // It has changed, maybe into something that must stay. The watch will say.
                    cx.requeue.after(RETRY_AFTER_CONFLICT, cx.now);
                    let verdict = Verdict::new(Health::Unknown, Child::CHANGING, "changed while it was being deleted");
                    return self.remaining.push(unremoved(live, verdict));
                }
                _ => Err(error),
            },
            (Progress::CheckExists(_), Ok(Reply::Object(None))) => Ok(()),
            (Progress::CheckExists(_), _) if is_uninstall && self.orphan => abandon(),
            (Progress::CheckExists(error), _) if is_uninstall && !cx.parent.id().namespace.is_empty() => {
                return *progress = Progress::CheckAccount(error);
            }
            (Progress::CheckAccount(_), Ok(reply)) if reply.is_true() => abandon(),
            (Progress::CheckExists(error) | Progress::CheckAccount(error), _) => Err(error),
            (Progress::Done, _) => return,
        };
        match result {
            Ok(()) => {
                tracing::debug!(parent = %cx.parent.id(), child = %live.id(), release = is_release, "removed");
                state.failed_removals.remove(&live.id());
                state.to_prune.remove(&live.id());
            }
            Err(error) => self.remaining.push(fail(candidate, &error, state, cx)),
        }
    }

    /// Turns into releases the deletes that would take a kept object along.
    fn after_cascade_check(&mut self, state: &mut ParentState, response: Response, cx: &mut Context<'_>) {
        let listed = match response {
            Ok(reply) => reply.into_objects(),
            // A controller that may not list claims goes by its own children.
            Err(error) if error.kind == ErrorKind::Forbidden => {
                tracing::warn!(parent = %cx.parent.id(), %error, "cannot check which claims a delete takes along");
                Vec::new()
            }
            Err(error) => {
                let error = RequestError { message: format!("cannot check what depends on it: {error}"), ..error };
                let order = self.queue.front().map(PruneCandidate::order);
                while let Some(candidate) = self.queue.pop_front_if(|candidate| Some(candidate.order()) == order) {
                    self.remaining.push(fail(&candidate, &error, state, cx));
                }
                return;
            }
        };
        self.is_cascade_checked = true;
        // The released ones are detached by now, and no longer cached.
        let children = cx.live.children(&|_, _, _| true);
        let objects = Vec::from_iter(children.iter().map(|child| &*child.object).chain(&listed));
        // In order of removal, which puts Namespaces and CRDs after whatever may be spared inside them.
        for candidate in self.queue.iter_mut().filter(|candidate| candidate.needs_delete()) {
            let live = &*candidate.live.object;
            let Cascade { protected, requested } = Cascade::of(live, Deletion::Remove, &objects);
            if protected.is_empty() && !plan::contains_any(live, &self.staying) {
                candidate.cascade = requested;
            } else {
                (candidate.action, candidate.protects) = (PruneAction::Release, true);
                self.staying.push(live.id());
            }
        }
    }
}

/// Starts or lengthens the candidate's backoff, and reports the failure.
fn fail(candidate: &PruneCandidate, error: &RequestError, state: &mut ParentState, cx: &mut Context<'_>) -> Child {
    let live = &*candidate.live.object;
    let verb = if candidate.action == PruneAction::Release { "release" } else { "delete" };
    let mut message = format!("cannot {verb}: {error}");
    if error.kind == ErrorKind::Forbidden && cx.parent.object.is_terminating() {
        message += "; allow it, or set deletionPolicy: Orphan";
    }
    Mask::of_object(live).text(&mut message);
    let earlier = state.failed_removals.get(&live.id()).map(|failed| failed.retry);
    let failed = FailedRemoval { message, retry: Retry::after(earlier, TRANSIENT, cx.now) };
    let child = report_failure(live, &failed, cx);
    state.failed_removals.insert(live.id(), failed);
    state.to_prune.insert(live.id());
    child
}

fn report_failure(live: &Value, failed: &FailedRemoval, cx: &mut Context<'_>) -> Child {
    cx.requeue.at(failed.retry.at, Priority::Bulk);
    unremoved(live, Verdict::new(Health::Terminating, Child::DELETE_FAILED, &failed.message))
}

fn terminating(live: &Value) -> Child {
    let finalizers: Vec<&str> = live["metadata"]["finalizers"].items().iter().filter_map(Value::as_str).collect();
    let message = match finalizers.as_slice() {
        [] => "is being deleted".to_owned(),
        finalizers => format!("is being deleted, and waits for the finalizer {}", finalizers.join(", ")),
    };
    unremoved(live, Verdict::new(Health::Terminating, "Terminating", message))
}

fn unremoved(live: &Value, verdict: Verdict) -> Child {
    Child { applied: false, ..Child::applied(live, verdict) }
}
