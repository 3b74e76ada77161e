//! Applies the desired children in order: wave by wave, and within a wave stage by stage.
//!
//! The children of one wave and stage are a batch. They are worked on together, and a batch starts when the one before
//! has ended. A batch that may not change yet is still visited, to be repaired and judged.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use serde_json::Value;

use super::child::{ChildOutcome, ChildState, TrackedChild, Unserved};
use super::converge::{Attempt, Gate, Progress};
use super::request::{Context, Response, Round, Ticket};
use super::state::Render;
use crate::health::{Health, Verdict};
use crate::manifest::Object;
use crate::manifest::kinds::Stage;
use crate::plan::Need;
use crate::plan::hook::HookPhase;
use crate::status::Child;

/// Children that are worked on at a time. Each holds its parsed objects, so this bounds a large parent's memory.
const MAX_ATTEMPTS: usize = 64;
/// No other is started once their manifests are this large as JSON. Parsed, they take ten times as much.
const MAX_ATTEMPT_BYTES: usize = 1 << 20;

/// What a batch's changes wait for.
#[derive(Clone, Copy)]
enum Blocker {
    Wave(i32),
    /// A webhook that nothing answers yet would refuse the resources that it guards.
    CustomResources,
    Hooks(HookPhase),
}

pub(super) struct Waves {
    gate: Gate,
    /// False in a dry run, which shows what every wave would do.
    awaits_lower_waves: bool,
    /// The phase of hooks that must end first, if one must.
    hooks: Option<HookPhase>,
    /// By the child's position. None until it is done.
    outcomes: Vec<Option<ChildOutcome>>,
    batch: Range<usize>,
    blocker: Option<Blocker>,
    /// The first child of the batch that has not been started.
    next: usize,
    attempts: BTreeMap<Ticket, Attempt>,
    /// The lowest wave that is not yet applied and Current.
    unready_wave: Option<i32>,
    /// The API groups of the package's own CRDs, which may not be served yet.
    new_groups: HashSet<String>,
}

impl Waves {
    /// `unready_wave` is the lowest wave that lacks the objects of a file that waits.
    pub fn new(gate: Gate, awaits_lower_waves: bool, hooks: Option<HookPhase>, unready_wave: Option<i32>) -> Self {
        Self {
            gate,
            awaits_lower_waves,
            hooks,
            outcomes: Vec::new(),
            batch: 0..0,
            blocker: None,
            next: 0,
            attempts: BTreeMap::new(),
            unready_wave,
            new_groups: HashSet::new(),
        }
    }

    /// The next requests. There are none once every child is done.
    pub fn schedule(&mut self, children: &mut [TrackedChild], render: &Render, cx: &mut Context<'_>) -> Round {
        self.outcomes.resize_with(children.len(), || None);
        loop {
            while self.next < self.batch.end && self.has_room(children) {
                self.start_child(children, render, cx);
            }
            let mut round = Round::new();
            self.attempts.retain(|&at, attempt| {
                match attempt.advance(&mut children[at], render, cx) {
                    Progress::Request(request) => round.push((at, request)),
                    Progress::Done(outcome) => self.outcomes[at] = Some(outcome),
                }
                self.outcomes[at].is_none()
            });
            if !round.is_empty() {
                return round;
            }
            if self.next == self.batch.end {
                self.end_batch(children, render);
                if self.batch.end == children.len() {
                    return Round::new();
                }
                self.start_batch(children);
            }
        }
    }

    pub fn record(&mut self, children: &mut [TrackedChild], ticket: Ticket, response: Response, cx: &mut Context<'_>) {
        if let Some(attempt) = self.attempts.get_mut(&ticket) {
            attempt.record(&mut children[ticket], response, cx);
        }
    }

    /// The outcome of each child, in order.
    pub fn take_outcomes(&mut self, children: &mut [TrackedChild]) -> Vec<ChildOutcome> {
        let outcomes: Vec<ChildOutcome> = self.outcomes.drain(..).flatten().collect();
        // A shared Namespace is not watched. Its deletion shows as refusals to create what was in it.
        if outcomes.iter().any(|outcome| outcome.child.was_refused()) {
            let shared = children.iter_mut().filter(|child| matches!(child.state, ChildState::Shared));
            shared.for_each(|child| child.state = ChildState::Unverified);
        }
        outcomes
    }

    fn has_room(&self, children: &[TrackedChild]) -> bool {
        let bytes: usize = self.attempts.keys().map(|at| children[*at].desired.size()).sum();
        self.attempts.len() < MAX_ATTEMPTS && bytes < MAX_ATTEMPT_BYTES
    }

    fn start_batch(&mut self, children: &[TrackedChild]) {
        let place = |child: &TrackedChild| (child.desired.policy.wave, child.desired.id.kind.stage());
        let (start, (wave, stage)) = (self.batch.end, place(&children[self.batch.end]));
        self.batch = start..start + children[start..].iter().take_while(|child| place(child) == (wave, stage)).count();
        let is_any_waiting = || self.outcomes.iter().flatten().any(|earlier| earlier.child.waiting);
        self.blocker = match self.unready_wave {
            _ if !self.awaits_lower_waves => None,
            Some(lower) if lower < wave => Some(Blocker::Wave(lower)),
            _ if stage == Stage::Webhooks && is_any_waiting() => Some(Blocker::CustomResources),
            _ => None,
        };
    }

    fn blocker_of(&self, child: &TrackedChild) -> Option<Blocker> {
        match self.hooks {
            Some(_) if precedes_hooks(child) => None,
            Some(phase) => Some(Blocker::Hooks(phase)),
            None => self.blocker,
        }
    }

    fn start_child(&mut self, children: &mut [TrackedChild], render: &Render, cx: &mut Context<'_>) {
        let at = self.next;
        self.next += 1;
        let is_blocked =
            self.blocker_of(&children[at]).is_some() && self.gate == Gate::Open && !may_fix_webhook(children, at);
        let gate = if is_blocked { Gate::RepairsOnly } else { self.gate };
        let child = &mut children[at];
        self.outcomes[at] = match cx.live.check_kind(&child.desired.api_version, &child.desired.id.kind) {
            _ if child.desired.policy.is_watched_only => child.watched_outcome(&render.rules, cx),
            Ok(()) => child.cached_outcome(&render.rules, cx),
            Err(problem) => {
                let package_has_crd = self.new_groups.contains(child.desired.id.kind.group.as_str());
                let unserved = Unserved { problem: &problem, is_held: gate != Gate::Open, package_has_crd };
                Some(child.report_unserved(unserved, &render.rules, cx))
            }
        };
        if self.outcomes[at].is_none() {
            self.attempts.insert(at, Attempt::new(child, gate, cx));
        }
    }

    /// Says what the batch's held children wait for, and notes whether later waves must wait for this one.
    fn end_batch(&mut self, children: &[TrackedChild], render: &Render) {
        for at in self.batch.clone() {
            let waits_for = self.blocker_of(&children[at]).map(|blocker| self.describe(blocker, at, children, render));
            let Some(ChildOutcome { child, is_held, .. }) = &mut self.outcomes[at] else { continue };
            if let Some(message) = waits_for.filter(|_| *is_held) {
                let health =
                    if child.verdict.health == Health::NotFound { Health::NotFound } else { Health::InProgress };
                (child.verdict, child.waiting) = (Verdict::new(health, Child::WAITING, message), true);
            }
            let desired = &children[at].desired;
            if desired.policy.is_watched_only {
                // There is nothing to apply, even if it does not exist.
                (child.applied, child.is_watched_only) = (true, true);
            }
            if !(child.is_current() && child.applied) || child.is_stabilizing {
                // An autoscaler cannot be healthy before its target exists, so its health counts from that wave on.
                let targets = render.forward_references.iter().filter(|to| to.from == at && to.need == Need::Target);
                let target_wave = targets.map(|target| children[target.to].desired.policy.wave).max();
                let wave = target_wave.filter(|_| child.applied).unwrap_or(desired.policy.wave);
                self.unready_wave = Some(self.unready_wave.map_or(wave, |lowest| lowest.min(wave)));
            }
            if desired.id.kind.is_crd() && !child.was_refused() && child.verdict.health != Health::Failed {
                self.new_groups.extend(desired.id.name.split_once('.').map(|(_, group)| group.to_owned()));
            }
        }
    }

    fn describe(&self, blocker: Blocker, at: usize, children: &[TrackedChild], render: &Render) -> String {
        let wave = match blocker {
            Blocker::Wave(wave) => wave,
            Blocker::CustomResources => return "waits for the package's custom resources".to_owned(),
            Blocker::Hooks(phase) => return format!("waits for the {} hooks", phase.name()),
        };
        let is_unready = |from: usize| self.outcomes[from].as_ref().is_some_and(|it| !it.child.is_current());
        let needers = render.forward_references.iter().filter(|it| it.to == at && it.need == Need::Prerequisite);
        match needers.map(|reference| reference.from).find(|from| is_unready(*from)) {
            Some(from) => {
                let (id, its_wave) = (&children[from].desired.id, children[from].desired.policy.wave);
                format!("waits for wave {its_wave}, where {id} needs it; move it to wave {its_wave} or lower")
            }
            None => format!("waits for wave {wave}"),
        }
    }
}

/// Hooks need their namespace, and may use the kinds in a chart's `crds/`.
pub(super) fn precedes_hooks(child: &TrackedChild) -> bool {
    child.desired.policy.before_hooks || child.desired.id.kind.is_namespace()
}

/// Whether this child configures a webhook that another child was refused by, because it could not be reached.
/// Its change may be what lets the lower waves through, so it goes out of turn.
fn may_fix_webhook(children: &[TrackedChild], at: usize) -> bool {
    let desired = &children[at].desired;
    desired.id.kind.stage() == Stage::Webhooks && is_unreachable_webhook(&desired.object(), &children[..at])
}

/// Whether `object` configures a webhook that could not be called about one of these children.
pub(super) fn is_unreachable_webhook(object: &Value, children: &[TrackedChild]) -> bool {
    let mut unreachable = children.iter().filter_map(|child| child.refusal()?.unreachable_webhook());
    object.group() == "admissionregistration.k8s.io"
        && unreachable.any(|name| object["webhooks"].items().iter().any(|webhook| webhook["name"] == name))
}
