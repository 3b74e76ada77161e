//! Judges the children that a parent has, when there is no render to say what it should have. No child is written.

use std::collections::HashMap;

use super::health::{self, HealthCache, HealthRules};
use super::parent::child_counts;
use super::prune::is_in_inventory;
use super::request::{Context, HealthFacts, Live, PARENT, Request, Response, Round, Ticket};
use super::state::ParentState;
use crate::api::ChildStatus;
use crate::health::{Health, Judge, Verdict};
use crate::manifest::{Object, ObjectId};
use crate::plan::hook::HookPhase;
use crate::plan::{self, PruneAction};
use crate::status::{Child, Observation, Obstacle, Reason};

enum Step {
    ReadFacts,
    Judge,
    Done,
}

pub(super) struct Observe {
    /// None if this generation is known to be applied, so that its children alone decide.
    obstacle: Option<Obstacle>,
    /// For when no render has succeeded since the controller started.
    fallback_rules: HealthRules,
    step: Step,
    /// The children in the stored status.
    in_status: HashMap<ObjectId, ChildStatus>,
    live: Vec<(Live, HealthFacts)>,
}

impl Observe {
    pub fn new(obstacle: Option<Obstacle>, judge: Judge) -> Self {
        let fallback_rules = HealthRules { judge, ..HealthRules::default() };
        Self { obstacle, fallback_rules, step: Step::ReadFacts, in_status: HashMap::new(), live: Vec::new() }
    }

    pub fn schedule(&mut self, state: &mut ParentState, cx: &mut Context<'_>) -> Round {
        loop {
            let round = match self.step {
                Step::ReadFacts => self.find_children(state, cx),
                Step::Judge => self.judge(state, cx),
                Step::Done => return Round::new(),
            };
            if !round.is_empty() {
                return round;
            }
        }
    }

    pub fn record(&mut self, ticket: Ticket, response: Response) {
        if let (Step::Judge, Some((_, facts))) = (&self.step, self.live.get_mut(ticket)) {
            *facts = health::facts_from(response);
        }
    }

    fn find_children(&mut self, state: &ParentState, cx: &Context<'_>) -> Round {
        self.step = Step::Judge;
        self.in_status = cx.parent.status.children.iter().map(|child| (child.id(), child.clone())).collect();
        let is_child = |live: &Live| match plan::prune_action(&live.object, &cx.parent.set) {
            // Ignored objects and finished hooks stay in the cluster without being children.
            Some(action) if action == PruneAction::Leave || is_hook(live) => {
                self.in_status.contains_key(&live.object.id())
            }
            action => action.is_some() && is_in_inventory(&live.object, state, cx),
        };
        let children = cx.live.children(&|_, _, _| true).into_iter().filter(is_child);
        self.live = children.map(|live| (Live { serial: None, ..live }, HealthFacts::default())).collect();

        let facts = self.live.iter().enumerate().filter_map(|(at, (live, _))| Some((at, health::facts_request(live)?)));
        let mut round = Round::from_iter(facts);
        // `kubectl replace` wipes the finalizer and the inventory, and a deletion would then leave the children behind.
        if !self.live.is_empty() && !cx.parent.object.is_terminating() {
            let patch = cx.parent.set.inventory_patch_if_needed(&cx.parent.object, &state.inventory);
            round.extend(patch.map(|patch| (PARENT, Request::PatchParent(patch))));
        }
        round
    }

    fn judge(&mut self, state: &mut ParentState, cx: &mut Context<'_>) -> Round {
        self.step = Step::Done;
        let rules = state.render.as_ref().map_or(&self.fallback_rules, |render| &render.rules);
        let mut earlier = std::mem::take(&mut state.unrendered);
        // What is known of a child's past holds with or without a render.
        for child in state.children.iter_mut().filter(|child| child.health.has_verdict()) {
            earlier.insert(child.desired.id.clone(), std::mem::take(&mut child.health));
        }
        let mut round = Round::new();
        for (at, (live, facts)) in self.live.iter().enumerate() {
            let id = live.object.id();
            // More hooks may follow one that was running, so its end does not make the parent Ready.
            let applied = self.obstacle.is_none() && !is_hook(live) && self.in_status.get(&id).is_none_or(was_applied);
            let mut health: HealthCache = earlier.remove(&id).unwrap_or_default();
            round.extend(health.update(live, applied, facts, rules, cx).map(|request| (at, request)));
            state.unrendered.insert(id, health);
        }
        round
    }

    pub fn finish(mut self, state: &mut ParentState, cx: &mut Context<'_>) -> Observation {
        let mut children = Vec::new();
        for id in self.live.iter().map(|(live, _)| live.object.id()) {
            let Some(mut child) = state.unrendered.get_mut(&id).and_then(|health| health.report(cx)) else { continue };
            if let Some(old) = self.in_status.remove(&id).filter(|old| self.obstacle.is_none() && !was_applied(old)) {
                (child.verdict, child.waiting) = (Verdict::new(old.health, &old.reason, &old.message), true);
            }
            children.push(child);
        }
        // The status can be forged, so what it lists is never read to be reported: it is only said to be missing.
        for (id, old) in self.in_status {
            let mut child = Child::missing(&old.api_version, &old.kind, &old.namespace, &old.name);
            if old.reason == Child::SHARED {
                (child.verdict, child.applied) =
                    (Verdict::new(Health::Current, Child::SHARED, ""), self.obstacle.is_none());
            } else if self.obstacle.is_some() {
                continue;
            } else if old.watched_only {
                let verdict = Verdict::new(Health::Unknown, "Unreadable", "is not checked until the package is back");
                (child.verdict, child.is_watched_only) = (verdict, true);
            } else if cx.live.unknown_kinds().iter().any(|unknown| unknown.kind == id.kind) {
                child.verdict = Verdict::new(Health::Unknown, "Unreadable", "its kind cannot be looked up");
            }
            children.push(child);
        }
        if !cx.live.unknown_kinds().is_empty() {
            cx.requeue.with_backoff(&mut state.backoff, cx.now);
        }

        let are_some_lost = child_counts(&cx.parent.status).is_some_and(|(_, total)| children.len() < total);
        let lost = are_some_lost.then(|| {
            Obstacle::new(Reason::SourceNotReady, "children are missing, and the source is needed to restore them")
        });
        Observation {
            children,
            obstacles: Vec::from_iter(self.obstacle.or(lost)),
            repeat_rules_unknown: state.render.is_none(),
            ..Observation::default()
        }
    }
}

fn is_hook(live: &Live) -> bool {
    HookPhase::of_live(&live.object).is_some()
}

fn was_applied(child: &ChildStatus) -> bool {
    ![Child::WAITING, Child::CHANGING, Child::RESIZING].contains(&child.reason.as_str())
        && child.health != Health::NotFound
}
