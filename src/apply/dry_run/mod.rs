//! A reconcile in which the API server checks each write and stores none, to show what it would change.

mod executor;

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use serde_json::{Value, json};

use super::{Kinds, now, run};
use crate::api::FINALIZER;
use crate::cluster::{Cluster, Discovery};
use crate::manifest::{GroupKind, Object, ObjectId};
use crate::plan::Desired;
use crate::plan::hook::HookPhases;
use crate::reconcile::{
    ErrorKind, Goal, HealthRules, HookProgress, HookRun, LiveObjects, Outcome, Parent, ParentState, RefusalCause,
    RenderInputs, Requeue, Scheduler,
};
use crate::render::Waiting;
use crate::status::Child;
use executor::{DryRun, overlay};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Action {
    Create,
    Change,
    Adopt,
    Recreate,
    Prune,
    Keep,
    Refused,
}

/// What would happen to one object.
pub(crate) struct Effect {
    pub action: Action,
    pub api_version: String,
    pub id: ObjectId,
    pub message: String,
    /// Null where there is nothing to show.
    pub before: Value,
    pub after: Value,
}

impl Effect {
    fn new(action: Action, object: &Value, message: impl Into<String>) -> Self {
        let (api_version, id) = (object.api_version().to_owned(), object.id());
        Self { action, api_version, id, message: message.into(), before: Value::Null, after: Value::Null }
    }
}

pub(crate) struct Preview {
    /// The desired children in their order, their StatefulSets' claims, and the former children in the order of removal.
    pub effects: Vec<Effect>,
    /// How many desired children there are, and claims that are listed with them.
    pub desired: usize,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot try {0}: {1}")]
    Child(ObjectId, String),
    #[error("cannot look for children of kind {0}: {1}")]
    Kind(GroupKind, String),
    #[error("the cluster changed while this was being tried; run this again")]
    Changed,
}

pub(crate) enum Direction {
    /// To a new render, which has these hooks, and may lack files that wait.
    Forward { hooks: HashSet<ObjectId>, waiting: Waiting },
    /// To a render from the history.
    Back,
}

/// What a reconcile of `parent` would do. `reader` has the user's rights, and `writer` the parent's if it can.
pub(crate) async fn preview(
    reader: &Cluster,
    writer: &Cluster,
    discovery: &Discovery,
    parent: &Parent,
    desired: Vec<Desired>,
    direction: Direction,
) -> Result<Preview, Error> {
    let (mut state, mut requeue) = (ParentState::new(parent), Requeue::default());
    state.begin(parent, now());
    let inputs = RenderInputs::new("", &(), false).with_rollback(matches!(direction, Direction::Back));
    state.set_render(parent, inputs, desired, HealthRules::default());
    // Going back leaves some out.
    let desired = Vec::from_iter(state.desired().cloned());
    if let Direction::Forward { hooks, waiting } = direction {
        state.set_waiting(waiting);
        // No hook is tried, but what they have left must not look like former children.
        let finished = HookRun { id: String::new(), is_upgrade: true, progress: HookProgress::finished() };
        state.set_hooks(finished, HookPhases::around_apply(true), Vec::new(), hooks);
    }
    state.distrust_cache();
    let kinds = Kinds::resolve(discovery, parent, &Vec::from_iter(state.managed()), state.inventory(), &[]).await;
    let executor = DryRun::new(reader, writer, discovery, parent, kinds.map_err(|_| Error::Changed)?).await?;
    let scheduler = Scheduler::new(parent, &mut state, &mut requeue, Goal::DryRun);
    let Outcome::Observed(observation) = run(scheduler, &executor).await else { return Err(Error::Changed) };

    let refusals: HashMap<_, _> = state.refusals().map(|(id, cause, message)| (id, (cause, message))).collect();
    let mut effects = Vec::new();
    for (child, observed) in desired.iter().zip(&observation.children) {
        let object = child.object();
        let effect = match (refusals.get(&child.id), executor.kinds.problem(&child.api_version, &child.id.kind)) {
            (_, Some(_)) if has_crd(&desired, &child.id.kind) => Some(unchecked(object, "its CRD")),
            (_, Some(problem)) => Some(Effect::new(Action::Refused, &object, problem)),
            (Some((RefusalCause::Write(error), _)), _)
                if error.kind == ErrorKind::NotFound && has_namespace(&desired, parent, &child.id) =>
            {
                Some(unchecked(object, "its namespace"))
            }
            (Some((cause, message)), _) => Some(refusal(cause, message, object, executor.live_object(&child.id))?),
            (None, None) if state.refused_claims().any(|(set, ..)| *set == child.id) => executor.take_effect(&child.id),
            (None, None) => {
                executor.take_effect(&child.id).map_or_else(|| unwritten(&object, observed), |it| Ok(Some(it)))?
            }
        };
        effects.extend(effect);
    }
    let mut claims = executor.take_grown_claims();
    claims.extend(state.refused_claims().map(|(_, id, message)| Effect {
        api_version: "v1".to_owned(),
        id: id.clone(),
        ..Effect::new(Action::Refused, &Value::Null, message)
    }));
    claims.sort_by(|a, b| a.id.cmp(&b.id));
    let desired = desired.len() + claims.len();
    effects.extend(claims.into_iter().chain(executor.into_removals()?));
    Ok(Preview { effects, desired })
}

/// What deleting `parent` would do to each child, in order. It only reads, and leaves delete hooks out.
pub(crate) async fn preview_uninstall(
    reader: &Cluster,
    discovery: &Discovery,
    parent: &Parent,
) -> Result<Vec<Effect>, Error> {
    let mut object = parent.object.clone();
    object.set_meta("deletionTimestamp", &now().timestamp.to_string());
    object["metadata"]["finalizers"] = json!([FINALIZER]);
    let parent = &Parent::new(object, parent.spec.clone(), parent.shard.clone());
    let (mut state, mut requeue) = (ParentState::new(parent), Requeue::default());
    state.begin(parent, now());
    let kinds = Kinds::resolve(discovery, parent, &[], state.inventory(), &[]).await;
    let executor = DryRun::new(reader, reader, discovery, parent, kinds.map_err(|_| Error::Changed)?).await?;
    let scheduler = Scheduler::new(parent, &mut state, &mut requeue, Goal::Uninstall(parent.deletion_policy()));
    let outcome = run(scheduler, &executor).await;
    let untouched = executor.children(&|_, _, _| true);
    let mut effects = executor.into_removals()?;
    effects.extend(untouched.iter().map(|child| Effect::new(Action::Keep, &child.object, "is left as it is")));
    if matches!(outcome, Outcome::Finalized) { Ok(effects) } else { Err(Error::Changed) }
}

fn refusal(cause: &RefusalCause, message: &str, object: Value, live: Option<Value>) -> Result<Effect, Error> {
    match cause {
        RefusalCause::Read(_) => Err(Error::Child(object.id(), message.to_owned())),
        RefusalCause::Immutable { change, blocker } => {
            let effect = Effect::new(Action::Refused, &object, change.describe("cannot change") + &blocker.explain());
            let before = live.unwrap_or_default();
            Ok(Effect { after: overlay(before.clone(), &object), before, ..effect })
        }
        RefusalCause::Foreign(_) | RefusalCause::Write(_) => Ok(Effect::new(Action::Refused, &object, message)),
    }
}

/// The effect on a child to which nothing was written.
fn unwritten(object: &Value, observed: &Child) -> Result<Option<Effect>, Error> {
    match observed.verdict.health {
        _ if observed.applied => Ok(None),
        crate::health::Health::Terminating => {
            Ok(Some(Effect::new(Action::Create, object, "once its deletion has ended")))
        }
        _ => Err(Error::Changed),
    }
}

fn unchecked(object: Value, missing: &str) -> Effect {
    let effect = Effect::new(Action::Create, &object, format!("not checked, as {missing} does not exist yet"));
    Effect { after: object, ..effect }
}

fn has_crd(desired: &[Desired], kind: &GroupKind) -> bool {
    let mut crds = desired.iter().filter(|child| child.id.kind.is_crd()).map(Desired::object);
    crds.any(|crd| crd["spec"]["group"] == *kind.group && crd["spec"]["names"]["kind"] == *kind.kind)
}

/// Whether the child's namespace would be created first: by the package, or by `install` for a new parent.
fn has_namespace(desired: &[Desired], parent: &Parent, child: &ObjectId) -> bool {
    desired.iter().any(|other| other.id.kind.is_namespace() && other.id.name == child.namespace)
        || (parent.object.meta("uid").is_empty() && parent.id().namespace == child.namespace)
}
