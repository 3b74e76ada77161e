//! One reconcile, in the steps of the real controller, with faults injected into its requests.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::api_server::error;
use super::controller::{Bug, Cache, Controller};
use super::oracle::Expected;
use super::package::{self, Inputs, Name};
use super::world::World;
use crate::api::parent::ParentSpec;
use crate::manifest::{GroupKind, Object, ObjectId};
use crate::plan::hook::{Hook, HookPhases};
use crate::plan::{Desired, PART_OF};
use crate::reconcile::dependencies::{self, DependencyState, Parents};
use crate::reconcile::{
    ErrorKind, Goal, HealthFacts, HealthRules, Hold, HookProgress, HookRun, Outcome, POLL_INTERVAL, Parent,
    ParentState, Priority, Publish, Publisher, RenderInputs, Reply, Request, RequestError, Requeue, Response,
    Scheduler,
};

/// Why a reconcile did not run to its end.
pub(super) enum Stop {
    Killed,
    Violation(String),
}

impl From<String> for Stop {
    fn from(violation: String) -> Self {
        Self::Violation(violation)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    NotSent,
    AnswerLost,
    KilledBefore,
    KilledAfter,
}

pub(super) struct Reconciler<'a> {
    pub world: &'a mut World,
    pub controller: &'a mut Controller,
    pub name: Name,
}

impl Reconciler<'_> {
    pub fn reconcile(&mut self) -> Result<(), Stop> {
        self.controller.queue.remove(&self.name);
        let Some(stored) = self.world.parents.get(&self.name) else { return Ok(()) };
        let mut parent = Parent::new(stored.object.clone(), ParentSpec::default(), Arc::default());
        parent.status = stored.status.clone();
        let fresh = || (ParentState::new(&parent), Publisher::default());
        let (mut state, mut publisher) = self.controller.states.remove(&self.name).unwrap_or_else(fresh);
        let mut requeue = Requeue::default();
        if !self.run(&parent, &mut state, &mut publisher, &mut requeue)? {
            requeue.after(POLL_INTERVAL, self.world.now);
        }
        self.controller.requeues.insert(self.name, requeue);
        self.controller.states.insert(self.name, (state, publisher));
        Ok(())
    }

    /// Returns false if the reconcile was interrupted, and must be repeated.
    fn run(
        &mut self,
        parent: &Parent,
        state: &mut ParentState,
        publisher: &mut Publisher,
        requeue: &mut Requeue,
    ) -> Result<bool, Stop> {
        state.begin(parent, self.world.now);
        // While a bundle is loading, its parents stay on the revision that was loaded before.
        let Some(&revision) = self.controller.loaded.get(&self.name) else { return Ok(false) };
        let inputs = Inputs { revision, ..self.world.parents[&self.name].inputs };
        let (goal, children) = if parent.object.is_terminating() {
            if !state.has_hooks() {
                self.set_hooks(parent, state, |_| HookPhases::DELETE);
            }
            (Goal::Uninstall(parent.deletion_policy()), None)
        } else {
            self.render(parent, state, inputs);
            let unmet =
                dependencies::check(&Name::Base.id(), parent.id(), self).err().filter(|_| self.name == Name::App);
            let listing = self.skip_listing(parent, state, requeue);
            (
                Goal::Install { hold: dependencies::hold(Vec::from_iter(unmet)).or(listing) },
                Some(Vec::from_iter(state.desired().cloned())),
            )
        };
        let run = self.world.stored_render.as_ref().map(|(_, run)| run).filter(|_| self.name == Name::App);
        let hooks = run.map(|run| {
            HookPhases::around_apply(run.is_upgrade).both().map(|phase| format!("{}/{}", run.id, phase.name()))
        });
        let base = self.world.parents[&Name::Base].inputs;
        let expected =
            Expected { name: self.name, inputs, children: children.as_deref().unwrap_or_default(), base, hooks };

        let kinds = &Vec::from_iter(state.inventory().kinds.iter().cloned());
        let mut scheduler = Scheduler::new(parent, state, requeue, goal);
        loop {
            let mut round = scheduler.schedule(&Cache { controller: self.controller, parent, kinds }, self.world.now);
            if round.is_empty() {
                break;
            }
            self.world.rng.shuffle(&mut round);
            for (ticket, request) in round {
                let response = self.with_faults(|this| this.send(request.clone(), parent, &expected))?;
                let response = self.as_the_edge_reports(&request, response);
                scheduler.record(
                    ticket,
                    response,
                    &Cache { controller: self.controller, parent, kinds },
                    self.world.now,
                );
            }
        }
        let mut observation =
            match scheduler.finish(&Cache { controller: self.controller, parent, kinds }, self.world.now) {
                Outcome::Observed(observation) => observation,
                Outcome::Finalized => return Ok(true),
                Outcome::Postponed | Outcome::ParentNotWritten(_) => return Ok(false),
            };

        observation.revision = revision.to_string();
        match publisher.decide(parent, observation, &<_>::default(), true, requeue, self.world.now) {
            Publish::Deferred => {}
            Publish::Unchanged => state.note_published(&parent.status, requeue),
            Publish::Write(status) => {
                let written = self.with_faults(|this| {
                    this.world.oracle.check_status(&parent.status, &status, children.is_some().then_some(&expected))?;
                    this.world.parent(this.name).status = (*status).clone();
                    this.world.writes += 1;
                    this.controller.queue.extend((this.name == Name::Base).then_some(Name::App));
                    Ok(Ok(Reply::Done))
                })?;
                if written.is_err() {
                    return Ok(false);
                }
                state.note_published(&status, requeue);
            }
        }
        Ok(true)
    }

    /// Now and then, a reconcile goes ahead of some kinds' listings. Their end brings the parent back.
    fn skip_listing(&mut self, parent: &Parent, state: &mut ParentState, requeue: &mut Requeue) -> Option<Hold> {
        let World { rng, fault_rate, now, .. } = &mut *self.world;
        let may_skip = state.may_skip_listing(parent, Priority::Health);
        let is_unlisted = |_: &&GroupKind| may_skip && rng.f32() < *fault_rate;
        let unlisted = Vec::from_iter(state.inventory().kinds.iter().filter(is_unlisted).cloned());
        state.skip_listing(&unlisted).inspect(|_| requeue.after(POLL_INTERVAL, *now))
    }

    fn render(&mut self, parent: &Parent, state: &mut ParentState, inputs: Inputs) {
        let is_identified = !self.world.has_values_from || self.world.bug == Some(Bug::StatusVouchesForValues);
        let render_inputs = RenderInputs::new(&inputs.revision.to_string(), &inputs, is_identified);
        if state.render_result(&render_inputs).is_some() {
            return;
        }
        let children = package::children(self.name, inputs).into_iter().map(|object| desired(object, parent));
        state.set_render(parent, render_inputs, children.collect(), HealthRules::default());
        let stored = &mut self.world.stored_render;
        if self.world.has_hooks && self.name == Name::App && stored.as_ref().is_none_or(|(stored, _)| *stored != inputs)
        {
            let is_upgrade = stored.as_ref().is_some_and(|(_, run)| run.is_upgrade || run.progress.is_finished());
            let id = self.world.rng.u32(..).to_string();
            *stored = Some((inputs, HookRun { id, is_upgrade, progress: HookProgress::default() }));
        }
        self.set_hooks(parent, state, HookPhases::around_apply);
    }

    fn set_hooks(&self, parent: &Parent, state: &mut ParentState, phases: impl Fn(bool) -> HookPhases) {
        let Some((_, run)) = self.world.stored_render.as_ref().filter(|_| self.name == Name::App) else { return };
        let phases = phases(run.is_upgrade);
        let hooks = phases.both().into_iter().zip(package::hooks()).map(|(phase, mut hook)| {
            phase.mark(&mut hook, &run.id);
            Hook { phase, desired: desired(hook, parent) }
        });
        state.set_hooks(run.clone(), phases, hooks.collect(), package::hooks().iter().map(Value::id).collect());
    }

    fn with_faults(&mut self, send: impl FnOnce(&mut Self) -> Result<Response, String>) -> Result<Response, Stop> {
        let faults = [
            Fault::NotSent,
            Fault::NotSent,
            Fault::AnswerLost,
            Fault::AnswerLost,
            Fault::KilledBefore,
            Fault::KilledAfter,
        ];
        let rng = &mut self.world.rng;
        let fault = if rng.f32() < self.world.fault_rate { rng.choice(faults).unwrap() } else { Fault::None };
        let response = if matches!(fault, Fault::NotSent | Fault::KilledBefore) { None } else { Some(send(self)?) };
        match (fault, response) {
            (Fault::KilledBefore | Fault::KilledAfter, _) => Err(Stop::Killed),
            (Fault::None, Some(response)) => Ok(response),
            _ => Ok(Err(error(ErrorKind::Uncertain))),
        }
    }

    /// Caches an answer that has arrived.
    fn as_the_edge_reports(&mut self, request: &Request, response: Response) -> Response {
        let id = match request {
            Request::Get { id, .. } | Request::GetAsController(id) => id.clone(),
            Request::Apply { body, .. } => body.id(),
            Request::Patch { live, .. } | Request::Delete { live, .. } => live.object.id(),
            Request::HealthFacts(_) if self.world.bug == Some(Bug::FailedReadIsAnAnswer) => {
                return response.or(Ok(Reply::Facts(HealthFacts::default())));
            }
            _ => return response,
        };
        let object = match response {
            Ok(Reply::Object(live)) => live.map(|live| live.object),
            Err(error) if error.kind == ErrorKind::NotFound => {
                self.controller.cache_answer(&id, None, self.world.server.version());
                return Err(error);
            }
            other => return other,
        };
        Ok(Reply::Object(self.controller.cache_answer(&id, object, self.world.server.version())))
    }

    /// Carries a request out. The error is a broken guarantee.
    fn send(&mut self, request: Request, parent: &Parent, expected: &Expected<'_>) -> Result<Response, String> {
        let World { server, oracle, writes, .. } = &mut *self.world;
        let object = |object: Option<Arc<Value>>| {
            Reply::Object(object.map(|object| crate::reconcile::Live { object, serial: None }))
        };
        let list = |test: &dyn Fn(&Value) -> bool| {
            Ok(Reply::Objects(
                server.objects.values().filter(|live| test(live)).map(|live| Value::clone(live)).collect(),
            ))
        };
        *writes += usize::from(matches!(
            request,
            Request::Apply { .. }
                | Request::Patch { .. }
                | Request::Delete { .. }
                | Request::PatchParent(_)
                | Request::SaveHookProgress(_)
        ));
        Ok(match request {
            Request::Get { id, .. } | Request::GetAsController(id) => Ok(object(server.objects.get(&id).cloned())),
            Request::ListChildren { kind, .. } => {
                list(&|it| it.group_kind() == kind && it.label(PART_OF) == Some(&parent.set.id))
            }
            Request::ListWithOwners(_) => list(&|live| live.kind() == "PersistentVolumeClaim"),
            Request::Apply { body, .. } => {
                let (before, applied) = (server.objects.get(&body.id()).cloned(), server.apply(&body));
                applied.iter().try_for_each(|_| oracle.check_apply(&body, before.as_deref(), expected))?;
                applied.map(|applied| object(Some(applied)))
            }
            Request::Patch { live, patch, .. } => server.patch(&live.object.id(), &patch).map(|it| object(Some(it))),
            Request::Delete { live, .. } => match server.check_version(&live.object.id(), &live.object) {
                Err(error @ RequestError { kind: ErrorKind::Conflict, .. }) => Err(error),
                _ => {
                    let (id, expected) = (live.object.id(), Some(expected).filter(|_| !parent.object.is_terminating()));
                    oracle.check_delete(&id, &server.remove(&id), expected)?;
                    Ok(object(None))
                }
            },
            Request::HealthFacts(_) => {
                Ok(Reply::Facts(HealthFacts { binds_on_first_consumer: true, ..<_>::default() }))
            }
            Request::IsAutoscaled(_) | Request::IsAccountGone => Ok(Reply::Bool(false)),
            Request::ListClaims(_) | Request::GetStorageClass(_) | Request::GrowClaim { .. } => {
                return Err("a request about claims, in a package without a StatefulSet".to_owned());
            }
            Request::WatchPods { .. } => Ok(Reply::Done),
            Request::SaveHookProgress(progress) => {
                let stored =
                    self.world.stored_render.as_mut().filter(|_| self.world.bug != Some(Bug::HookProgressIsNotStored));
                stored.into_iter().for_each(|(_, run)| run.progress = progress.clone());
                Ok(Reply::Done)
            }
            Request::PatchParent(patch) => {
                let stored = &mut self.world.parent(self.name).object;
                json_patch::merge(stored, &patch);
                if stored.is_terminating() && stored["metadata"]["finalizers"].items().is_empty() {
                    self.world.parents.remove(&self.name);
                }
                Ok(Reply::Done)
            }
        })
    }
}

fn desired(object: Value, parent: &Parent) -> Desired {
    Desired::new(object, &Arc::new(parent.set.clone()), &BTreeMap::new()).unwrap()
}

impl Parents for Reconciler<'_> {
    fn kinds(&self) -> Vec<(GroupKind, bool)> {
        vec![(Name::Base.id().kind, true)]
    }

    fn get(&self, _: &ObjectId) -> Option<DependencyState> {
        let (base, controller) = (self.world.parents.get(&Name::Base)?, &*self.controller);
        let is_fetched = |loaded: &&u8| {
            **loaded == base.inputs.revision || self.world.bug == Some(Bug::LoadingBundleOffersOldRevision)
        };
        Some(DependencyState {
            ready_on: base.status.is_ready(base.object.generation()?).then(|| base.status.revision.clone()),
            offered: controller.loaded.get(&Name::Base).filter(is_fetched).map(ToString::to_string),
            is_reconciling: controller.queue.contains(&Name::Base)
                || controller.requeues.get(&Name::Base).is_none_or(|requeue| !requeue.status_is_published),
            depends_on: Vec::new(),
        })
    }
}
