//! What is remembered of a parent between reconciles. Losing it costs requests, and never safety.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::child::{ChildState, LastApplied, TrackedChild};
use super::health::{HealthCache, HealthRules};
use super::hook_state::{HookRun, HookState};
use super::parent::Parent;
use super::refusal::RefusalCause;
use super::rollback::Rollback;
use super::timing::{BriefWait, Now, Requeue, Retry};
use crate::api::Status;
use crate::backoff::Backoff;
use crate::health::Health;
use crate::manifest::{Object, ObjectId};
use crate::plan::hook::{Hook, HookPhases};
use crate::plan::{self, Desired, ForwardReference, Inventory};
use crate::render::Waiting;
use crate::status::{Child, Obstacle};

/// Everything that a render depends on. Two equal values give the same children.
#[derive(Clone, Debug)]
pub(crate) struct RenderInputs {
    revision: String,
    digest: [u8; 32],
    /// Whether the generation and the revision, which the status records, fully determine this render.
    is_identified_by_status: bool,
    is_rollback: bool,
}

impl RenderInputs {
    /// `rest` is all but the package's files: its name, the values and the settings.
    pub fn new(revision: &str, rest: &impl Serialize, is_identified_by_status: bool) -> Self {
        let digest = Sha256::digest(json!(rest).to_string()).into();
        Self { revision: revision.to_owned(), digest, is_identified_by_status, is_rollback: false }
    }

    /// The same inputs, for a render of which the status cannot say whether it is applied.
    pub fn unidentified_by_status(self) -> Self {
        Self { is_identified_by_status: false, ..self }
    }

    /// The same inputs, for a render that may take a change back.
    pub fn with_rollback(self, is_rollback: bool) -> Self {
        Self { is_rollback, ..self }
    }

    pub fn is_rollback(&self) -> bool {
        self.is_rollback
    }
}

impl PartialEq for RenderInputs {
    fn eq(&self, other: &Self) -> bool {
        (&self.revision, self.digest, self.is_rollback) == (&other.revision, other.digest, other.is_rollback)
    }
}

/// What holds for all the children of one render.
#[derive(Default)]
pub(crate) struct Render {
    pub(super) rules: HealthRules,
    /// The workloads that the package's own autoscalers scale.
    pub(super) autoscaled: Vec<ObjectId>,
    pub(super) forward_references: Vec<ForwardReference>,
    pub(super) rollback: Option<Rollback>,
    pub(super) waiting: Waiting,
}

struct LastRender {
    inputs: RenderInputs,
    error: Option<Obstacle>,
}

pub(super) struct FailedRemoval {
    pub message: String,
    pub retry: Retry,
}

#[derive(Default)]
pub(crate) struct ParentState {
    /// The generation under which the present backoffs began.
    generation: i64,
    last_render: Option<LastRender>,
    /// The last render that succeeded.
    pub(super) render: Option<Render>,
    /// Its children, in the order in which they are applied.
    pub(super) children: Vec<TrackedChild>,
    /// Set for a chart.
    pub(super) hooks: Option<Box<HookState>>,
    /// Children that are no longer desired, and may still exist. One that has lost its label is in no cache, and is found only by name.
    pub(super) to_prune: BTreeSet<ObjectId>,
    /// Every kind and namespace in which there may be children. It shrinks only after a complete prune.
    pub(super) inventory: Inventory,
    pub(super) failed_removals: HashMap<ObjectId, FailedRemoval>,
    /// Children that were left in the cluster instead of being deleted, and that `status.kept` does not list yet.
    pub(super) released: Vec<String>,
    /// The verdicts on the live children, while there is no render to compare them with.
    pub(super) unrendered: HashMap<ObjectId, HealthCache>,
    /// Set from a request for a retry until changes may next be written.
    pub(super) reruns_failed_jobs: bool,
    /// Whether a reconcile has gone ahead of a listing.
    pub(super) has_skipped_listing: bool,
    pub(super) cause_wait: BriefWait,
    pub(super) dependency_wait: BriefWait,
    /// For failures whose end sends no event, such as a missing right. Becoming Ready resets it.
    pub backoff: Backoff,
}

impl ParentState {
    /// The state of a parent that this process has not seen before.
    pub fn new(parent: &Parent) -> Self {
        let may_exist = parent.status.children.iter().filter(|child| child.health != Health::NotFound);
        let to_prune = may_exist
            .filter(|child| child.reason != Child::SHARED && !child.watched_only)
            .map(|child| child.id())
            .collect();
        Self { to_prune, ..Self::default() }
    }

    /// Call this at the start of each reconcile.
    pub fn begin(&mut self, parent: &Parent, now: Now) {
        let Inventory { kinds, namespaces } = parent.recorded_inventory();
        self.inventory.kinds.extend(kinds);
        self.inventory.namespaces.extend(namespaces);
        // A new spec ends every backoff: `adopt`, another account or `Orphan` may be the way out.
        if std::mem::replace(&mut self.generation, parent.generation()) != parent.generation() {
            self.reset_backoffs(now);
        }
        if parent.object.is_terminating() {
            self.drop_children();
            self.last_render = None;
            self.hooks.take_if(|hooks| hooks.phases != HookPhases::DELETE);
        }
    }

    /// Makes the next reconcile render again, and try again all that has failed.
    pub fn retry(&mut self, now: Now) {
        self.reset_backoffs(now);
        (self.last_render, self.reruns_failed_jobs) = (None, true);
    }

    fn reset_backoffs(&mut self, now: Now) {
        let hook = self.hooks.as_mut().and_then(|hooks| hooks.current.as_mut());
        self.children.iter_mut().chain(hook).for_each(TrackedChild::reset_backoff);
        self.failed_removals.values_mut().for_each(|failed| failed.retry = Retry::immediately(now));
    }

    /// How the render of these inputs ended. None if they have not been rendered.
    pub fn render_result(&self, inputs: &RenderInputs) -> Option<Result<(), Obstacle>> {
        let last = self.last_render.as_ref().filter(|last| last.inputs == *inputs)?;
        Some(last.error.clone().map_or(Ok(()), Err))
    }

    /// Makes the next reconcile prepare the children and the hooks again.
    pub fn invalidate_render(&mut self) {
        self.last_render = None;
        self.hooks.take_if(|hooks| hooks.phases == HookPhases::DELETE);
    }

    /// The last good render stays, to judge the children by. It is not applied.
    pub fn set_render_error(&mut self, inputs: RenderInputs, error: Obstacle) {
        self.last_render = Some(LastRender { inputs, error: Some(error) });
    }

    /// Replaces the desired children, which must be in the order in which they are applied.
    pub fn set_render(&mut self, parent: &Parent, inputs: RenderInputs, mut desired: Vec<Desired>, rules: HealthRules) {
        let applied_per_status = self.applied_per_status(parent, &inputs);
        let rollback = inputs.is_rollback.then(|| Rollback::new(&mut desired));
        (self.render, self.hooks) = (Some(Render { rollback, ..Render::new(&desired, rules) }), None);
        let mut earlier: HashMap<ObjectId, TrackedChild> =
            self.children.drain(..).map(|child| (child.desired.id.clone(), child)).collect();
        let mut track = |desired: Desired| {
            let is_watched_only = desired.policy.is_watched_only;
            // To have watched an object is no claim to it.
            let same = earlier.remove(&desired.id).filter(|it| it.desired.policy.is_watched_only == is_watched_only);
            match same {
                Some(child) => return child.with_desired(desired),
                None if is_watched_only => return TrackedChild::new(desired, LastApplied::Nothing),
                None => {}
            }
            self.inventory.add(&desired.id);
            let last_applied = match self.to_prune.remove(&desired.id) {
                _ if applied_per_status.contains(&desired.id) => LastApplied::DesiredPerStatus,
                true => LastApplied::Other,
                false => LastApplied::Nothing,
            };
            // A removal that seemed to fail may have taken effect, which the cache need not show yet.
            let is_uncertain = self.failed_removals.remove(&desired.id).is_some();
            let child = TrackedChild::new(desired, last_applied);
            if is_uncertain { TrackedChild { state: ChildState::Uncertain, ..child } } else { child }
        };
        let children = Vec::from_iter(desired.into_iter().map(&mut track));
        self.children = earlier.into_values().collect();
        self.drop_children();
        self.children = children;
        self.children.shrink_to_fit();
        self.last_render = Some(LastRender { inputs, error: None });
    }

    /// Call this after [`Self::set_render`] of a render that lacks some of its files.
    pub fn set_waiting(&mut self, waiting: Waiting) {
        self.render.iter_mut().for_each(|render| render.waiting = waiting.clone());
    }

    pub fn is_complete(&self) -> bool {
        self.render.as_ref().is_some_and(|render| render.waiting.messages.is_empty())
    }

    /// Call this after [`Self::set_render`] of a chart, or before an uninstall. `hooks` are those of the two `phases`,
    /// and `rendered` names the hooks of every phase.
    pub fn set_hooks(&mut self, run: HookRun, phases: HookPhases, mut hooks: Vec<Hook>, rendered: HashSet<ObjectId>) {
        // An object that is a child as well must not be deleted as a hook. It is only applied early.
        for child in &mut self.children {
            let is_early_hook = |hook: &Hook| hook.desired.id == child.desired.id && hook.phase == phases.before;
            child.desired.policy.before_hooks |= hooks.iter().any(is_early_hook);
            hooks.retain(|hook| hook.desired.id != child.desired.id);
        }
        let hooks = HookState::new(run, phases, hooks, rendered);
        hooks.pending().iter().for_each(|hook| self.inventory.add(&hook.desired.id));
        self.hooks = Some(Box::new(hooks));
    }

    pub fn has_hooks(&self) -> bool {
        self.hooks.is_some()
    }

    /// The hooks that may still have to run.
    pub fn pending_hooks(&self) -> impl Iterator<Item = &Desired> {
        self.hooks.iter().flat_map(|hooks| hooks.pending()).map(|hook| &hook.desired)
    }

    /// The inventory with the children and hooks that are about to be written.
    pub(super) fn extend_inventory(&mut self) -> &Inventory {
        let hooks = self.hooks.iter().flat_map(|hooks| hooks.pending()).map(|hook| &hook.desired);
        let children = self.children.iter().map(|child| &child.desired).filter(|it| !it.policy.is_watched_only);
        for desired in children.chain(hooks) {
            self.inventory.add(&desired.id);
        }
        &self.inventory
    }

    /// After a restart: the children of which the status says that this very render is applied.
    ///
    /// Inputs such as `valuesFrom` change with no new generation or revision. Then the status may describe another
    /// render, and to write a child as a mere repair would jump its wave and its dependencies.
    fn applied_per_status(&self, parent: &Parent, inputs: &RenderInputs) -> HashSet<ObjectId> {
        let describes_this_render = self.render.is_none()
            && inputs.is_identified_by_status
            && parent.status.observed_generation == parent.generation()
            && parent.status.revision == inputs.revision;
        let applied = parent.status.children.iter().filter(|child| describes_this_render && child.spec_up_to_date);
        applied.map(|child| child.id()).collect()
    }

    /// Gives the children back the verdicts that were made while there was no render.
    pub(super) fn restore_health(&mut self) {
        let mut verdicts = std::mem::take(&mut self.unrendered);
        for child in &mut self.children {
            if let Some(health) = verdicts.remove(&child.desired.id) {
                child.health = health;
            }
        }
    }

    fn drop_children(&mut self) {
        let applied = self
            .children
            .drain(..)
            .filter(|child| child.last_applied != LastApplied::Nothing && !child.desired.policy.is_watched_only);
        self.to_prune.extend(applied.map(|child| child.desired.id));
    }

    /// For a caller without watches: every child that it has not listed is read before it is created.
    pub fn distrust_cache(&mut self) {
        self.children.iter_mut().for_each(|child| child.state = ChildState::Unverified);
    }

    /// Call this when the stored status has been found or made right.
    pub fn note_published(&mut self, status: &Status, requeue: &mut Requeue) {
        requeue.status_is_published = true;
        self.released = Vec::new();
        if status.healthy {
            self.backoff = Backoff::default();
        }
    }

    pub fn desired(&self) -> impl Iterator<Item = &Desired> {
        self.children.iter().map(|child| &child.desired)
    }

    /// The desired children that Rollcall writes.
    pub fn managed(&self) -> impl Iterator<Item = &Desired> {
        self.desired().filter(|child| !child.policy.is_watched_only)
    }

    pub fn rules(&self) -> Option<&HealthRules> {
        self.render.as_ref().map(|render| &render.rules)
    }

    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    /// The desired children that are refused, each with why and with the status's message.
    pub fn refusals(&self) -> impl Iterator<Item = (&ObjectId, &RefusalCause, &str)> {
        self.children.iter().filter_map(|child| {
            child.refusal().map(|refusal| (&child.desired.id, &refusal.cause, refusal.message.as_str()))
        })
    }

    /// The claims of StatefulSets that cannot be grown, each after its StatefulSet and with why.
    pub fn refused_claims(&self) -> impl Iterator<Item = (&ObjectId, &ObjectId, &str)> {
        self.children.iter().flat_map(|set| set.claims.refusals().map(|(claim, why)| (&set.desired.id, claim, why)))
    }

    /// The workloads whose pods should still be watched.
    pub fn pod_watches(&self) -> impl Iterator<Item = &ObjectId> {
        let hook = self.hooks.as_ref().and_then(|hooks| hooks.current.as_ref());
        let rendered = self.children.iter().chain(hook).map(|child| (&child.desired.id, &child.health));
        rendered.chain(&self.unrendered).filter(|(_, health)| health.watches_pods()).map(|(id, _)| id)
    }

    /// Whether any child's replica count is left to an autoscaler from outside the package.
    pub fn has_autoscaled_child(&self) -> bool {
        self.children.iter().any(|child| child.is_autoscaled)
    }
}

impl Render {
    fn new(desired: &[Desired], rules: HealthRules) -> Self {
        let autoscalers = desired.iter().filter(|child| child.id.kind.is("autoscaling", "HorizontalPodAutoscaler"));
        let has_waves = desired.windows(2).any(|pair| pair[0].policy.wave != pair[1].policy.wave);
        let objects: Vec<Value> = desired.iter().filter(|_| has_waves).map(Desired::object).collect();
        Self {
            rules,
            autoscaled: autoscalers.filter_map(|autoscaler| plan::scale_target(&autoscaler.object())).collect(),
            forward_references: plan::forward_references(&Vec::from_iter(&objects)),
            rollback: None,
            waiting: Waiting::default(),
        }
    }
}
