use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::message::{self, MAX_LINE_BYTES, clip, one_line};
use super::{Child, Obstacle, Reason};
use crate::api::{ChildStatus, Condition, ConditionStatus, READY, STALLED, Status, whole_seconds};
use crate::health::{Health, Verdict};
use crate::manifest::Object;

const MAX_CHILDREN: usize = 1000;
/// Children further down the list get a shorter message, so that the status fits in etcd.
const FULL_MESSAGES: usize = 100;
const MAX_KEPT: usize = 100;
const MAX_REPEATED: usize = 64;
/// With at most 20 of them, and the children's lines, a message stays near Kubernetes' customary 32 KiB.
const MAX_ERROR_BYTES: usize = 1500;

/// Everything that one status is computed from.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Observation {
    /// The parent's `metadata.generation` that the children were rendered from.
    pub generation: i64,
    /// Every child of that generation, applied or not.
    pub children: Vec<Child>,
    pub obstacles: Vec<Obstacle>,
    /// The version of what is installed.
    pub version: String,
    /// The digest of what is installed.
    pub revision: String,
    /// Objects that are no longer children, and were left in place just now.
    pub kept: Vec<String>,
    /// The package is out of reach, so what the previous status repeated stands while its children do.
    pub(crate) repeat_rules_unknown: bool,
}

impl Observation {
    pub fn new(generation: i64, children: Vec<Child>) -> Self {
        Self { generation, children, ..Self::default() }
    }
}

/// The status that follows from an observation. It equals `previous` if nothing has changed.
///
/// Ready is True only if there is no obstacle and every child is applied and Current, for as long as its package asks.
/// Transition times carry over
/// from `previous`, and so do the conditions of other writers.
pub fn fold(observation: &Observation, previous: &Status, now: Timestamp) -> Status {
    let mut children: Vec<&Child> = observation.children.iter().collect();
    children.sort_by_key(|child| (child.is_current(), child.waiting, &child.name, &child.kind, &child.namespace));

    let decisive = decide(observation);
    let ready = ready_condition(&decisive, &children);
    let healthy = ready.is_true();
    let stalled = decisive.stalled.then(|| Condition::new(STALLED, true, &ready.reason, &ready.message));
    let repeated = repeated_conditions(observation, previous);
    let repeated_conditions: Vec<String> = repeated.iter().map(|condition| condition.type_.clone()).collect();

    let ours = |type_: &String| {
        [READY, STALLED].contains(&type_.as_str())
            || previous.repeated_conditions.contains(type_)
            || repeated_conditions.contains(type_)
    };
    let mut conditions: Vec<Condition> = (std::iter::once(ready).chain(stalled).chain(repeated))
        .map(|condition| condition.stamped(observation.generation, &previous.conditions, now))
        .chain(previous.conditions.iter().filter(|condition| !ours(&condition.type_)).cloned())
        .collect();
    // Another writer may have put its own first, and a new order alone is not worth a write.
    if conditions.len() == previous.conditions.len() && conditions.iter().all(|new| previous.conditions.contains(new)) {
        conditions.clone_from(&previous.conditions);
    }

    Status {
        observed_generation: observation.generation,
        phase: Some(decisive.phase()),
        healthy,
        summary: format!("{}/{}", children.iter().filter(|child| child.is_current()).count(), children.len()),
        version: observation.version.clone(),
        revision: observation.revision.clone(),
        last_ready_version: if healthy { &observation.version } else { &previous.last_ready_version }.clone(),
        errors: errors(observation, &children),
        conditions,
        repeated_conditions,
        children: entries(&children, previous, now),
        kept: kept(observation, previous),
        observed_state: observed_state(observation, previous),
        source_revision: previous.source_revision.clone(),
        history: previous.history.clone(),
        current_render: previous.current_render,
        last_handled_retry: previous.last_handled_retry.clone(),
        rollout: previous.rollout.clone(),
        generated: previous.generated.clone(),
    }
}

/// `previous` without its Ready, because a write to `child` has no answer yet. Nothing else is known to have changed.
pub(crate) fn withdraw_ready(previous: &Status, child: Child, now: Timestamp) -> Status {
    let message = "needs a write that the API server has not answered yet; an admission webhook may be slow";
    let child = Child { verdict: Verdict::new(Health::InProgress, Child::APPLY_FAILED, message), ..child };
    let obstacle = Obstacle::with_messages(Reason::ManifestsNotReady, Vec::new());
    let ready = ready_condition(&obstacle, &[&child]).stamped(previous.observed_generation, &previous.conditions, now);
    let conditions = previous.conditions.iter().map(|old| if old.type_ == READY { &ready } else { old });
    Status {
        phase: Some(obstacle.phase()),
        healthy: false,
        conditions: conditions.cloned().collect(),
        ..previous.clone()
    }
}

/// The first row of the status table that fits.
fn decide(observation: &Observation) -> Obstacle {
    let any = |test: fn(&Child) -> bool| observation.children.iter().any(test);
    let reason = if any(|child| child.is_stabilizing || (!child.is_current() && !child.awaits_status())) {
        Reason::ManifestsNotReady
    } else if any(Child::awaits_status) {
        Reason::AwaitingStatus
    } else {
        Reason::Normal
    };
    let stalled = any(|child| child.verdict.health == Health::Failed && !child.awaits_status());
    // One line stands for all the children that are stabilizing, and only if nothing else is wrong.
    let is_all_healthy = !any(|child| !child.is_current() && !child.waiting);
    let stabilizing = observation.children.iter().find(|child| is_all_healthy && child.is_stabilizing);
    let messages = Vec::from_iter(stabilizing.map(|child| child.verdict.message.clone()));
    let from_children = Obstacle { reason, messages, stalled };

    let all = || observation.obstacles.iter().chain([&from_children]);
    let reason = all().map(|obstacle| obstacle.reason).min().unwrap_or(reason);
    // A failed change gives the reason, and whatever else is wrong follows its lines.
    let failure = all().find(|obstacle| obstacle.reason > Reason::Normal);
    let first = || failure.into_iter().chain(all().filter(move |obstacle| obstacle.reason == reason));
    Obstacle {
        reason: failure.map_or(reason, |failure| failure.reason),
        messages: first().flat_map(|obstacle| obstacle.messages.iter().cloned()).collect(),
        stalled: first().any(|obstacle| obstacle.stalled),
    }
}

fn ready_condition(decisive: &Obstacle, children: &[&Child]) -> Condition {
    let reason = decisive.reason.to_string();
    let status = match decisive.reason {
        Reason::Normal => return Condition::new(READY, true, &reason, "all manifests are reconciled."),
        Reason::AwaitingStatus => ConditionStatus::Unknown,
        _ => ConditionStatus::False,
    };
    let listed = |child: &&&Child| !child.is_current() || (status == ConditionStatus::Unknown && !child.applied);
    let abnormal: Vec<&&Child> = children.iter().filter(listed).collect();
    let mut lines = message::first_lines(decisive.messages.iter().map(|text| clip(text, MAX_ERROR_BYTES)));
    lines.extend(message::first_lines(abnormal.into_iter().map(|child| message::line(child))));
    Condition::new(READY, status, &reason, lines.join("\n"))
}

fn errors(observation: &Observation, children: &[&Child]) -> Vec<String> {
    let obstacles = observation.obstacles.iter().filter(|obstacle| obstacle.is_error());
    let refused = children.iter().filter(|child| child.was_refused()).map(|child| message::line(child));
    let all: Vec<String> = obstacles
        .flat_map(|obstacle| &obstacle.messages)
        .map(|text| clip(text, MAX_ERROR_BYTES))
        .chain(refused)
        .collect();
    message::first_lines(all.into_iter())
}

fn entries(children: &[&Child], previous: &Status, now: Timestamp) -> Vec<ChildStatus> {
    let before: HashMap<_, _> = previous.children.iter().map(|old| (old.id(), old)).collect();
    let entry = |(index, child): (usize, &&Child)| {
        let unchanged = before.get(&child.id()).filter(|old| old.health == child.verdict.health);
        ChildStatus {
            api_version: child.api_version.clone(),
            kind: child.kind.clone(),
            namespace: child.namespace.clone(),
            name: child.name.clone(),
            health: child.verdict.health,
            reason: one_line(&child.verdict.reason, 128),
            message: one_line(&child.verdict.message, if index < FULL_MESSAGES { MAX_LINE_BYTES } else { 200 }),
            last_transition_time: unchanged.and_then(|old| old.last_transition_time).or(Some(whole_seconds(now))),
            spec_up_to_date: child.applied && !child.verdict.stale,
            version: child.version.clone(),
            watched_only: child.is_watched_only,
        }
    };
    children.iter().take(MAX_CHILDREN).enumerate().map(entry).collect()
}

fn repeated_conditions(observation: &Observation, previous: &Status) -> Vec<Condition> {
    if observation.repeat_rules_unknown {
        let undisturbed = observation.children.iter().all(|child| child.is_current() && child.applied);
        let repeated = previous.conditions.iter().filter(|old| previous.repeated_conditions.contains(&old.type_));
        let carry = |old: &Condition| match undisturbed {
            true => old.clone(),
            false => Condition::awaiting_child(&old.type_),
        };
        return repeated.map(carry).collect();
    }
    let mut conditions: Vec<Condition> = (observation.children.iter().flat_map(|child| &child.conditions))
        .filter(|condition| ![READY, STALLED].contains(&condition.type_.as_str()))
        .map(|condition| Condition { message: clip(&condition.message, MAX_LINE_BYTES), ..condition.clone() })
        .collect();
    // Where two children give one name, the one that is not True shows.
    conditions.sort_by(|a, b| (&a.type_, a.is_true()).cmp(&(&b.type_, b.is_true())));
    conditions.dedup_by(|a, b| a.type_ == b.type_);
    conditions.truncate(MAX_REPEATED);
    conditions
}

fn observed_state(observation: &Observation, previous: &Status) -> Map<String, Value> {
    if observation.repeat_rules_unknown {
        let all_there = observation.children.iter().all(|child| child.verdict.health != Health::NotFound);
        return if all_there && !observation.children.is_empty() {
            previous.observed_state.clone()
        } else {
            Map::new()
        };
    }
    let mut state = Value::Null;
    for (path, value) in observation.children.iter().flat_map(|child| &child.state) {
        let keys: Vec<&str> = path.split('.').collect();
        if let (Some(value), Some((last, parents))) = (without_empty_maps(value), keys.split_last()) {
            state.map_at(parents).insert((*last).to_owned(), value);
        }
    }
    std::mem::take(state.map_at(&[]))
}

fn without_empty_maps(value: &Value) -> Option<Value> {
    match value {
        Value::Null => None,
        Value::Object(map) => {
            let map: Map<_, _> =
                map.iter().filter_map(|(key, value)| Some((key.clone(), without_empty_maps(value)?))).collect();
            (!map.is_empty()).then_some(Value::Object(map))
        }
        other => Some(other.clone()),
    }
}

fn kept(observation: &Observation, previous: &Status) -> Vec<String> {
    let taken_back = |name: &String| observation.children.iter().any(|child| child.id().to_string() == *name);
    let earlier = previous.kept.iter().filter(|name| !observation.kept.contains(name) && !taken_back(name));
    let mut kept: Vec<String> = earlier.chain(&observation.kept).cloned().collect();
    kept.split_off(kept.len().saturating_sub(MAX_KEPT))
}
