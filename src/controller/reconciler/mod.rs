//! One reconcile of one parent. [`Reconciler::reconcile`] lists its steps, and each has a module here.
//!
//! These modules gather inputs and send requests. What to write, and in what order, is decided in [`crate::reconcile`].

mod build;
mod delete_hooks;
mod executor;
mod holds;
mod interrupt;
mod objects;
mod package;
mod parent_writer;
mod render;
mod schema_lag;
mod stored_render;
mod values;
mod watches;

use std::sync::Arc;
use std::time::Instant;

use super::context::Context;
use super::parents::ParentKind;
use super::queue::Key;
use crate::api::parent::DeletionPolicy;
use crate::apply::{self, Kinds, now};
use crate::backoff::Backoff;
use crate::cluster::Cluster;
use crate::health::Judge;
use crate::manifest::{Object, ObjectId};
use crate::plan::Rights;
use crate::reconcile::{
    ErrorKind, Goal, Outcome, POLL_INTERVAL, Parent, ParentState, Priority, Publish, Publisher, RenderInputs, Requeue,
    Scheduler,
};
use crate::status::{Observation, Obstacle, Reason};
use executor::LiveExecutor;
use holds::Holds;
use interrupt::Interrupt;
use package::{PackageResolver, Resolution, ResolvedPackage};
use parent_writer::ParentWriter;
use render::{Builds, NotRendered, Renderer};
use schema_lag::SchemaLag;
use values::Values;
use watches::Watches;

/// What is kept about a parent from one reconcile to the next. A restart loses it, and that costs only requests.
#[derive(Default)]
pub(super) struct Retained {
    uid: String,
    schema_lag: SchemaLag,
    resolver: PackageResolver,
    values: Values,
    builds: Builds,
    /// None before the first reconcile.
    state: Option<ParentState>,
    watches: Watches,
    holds: Holds,
    publisher: Publisher,
    /// For requests about the parent itself.
    backoff: Backoff,
}

struct Reconciler<'a> {
    context: &'a Arc<Context>,
    key: &'a Key,
    parent: &'a Parent,
    /// The client with the parent's rights.
    client: Cluster,
    writer: ParentWriter<'a>,
    requeue: &'a mut Requeue,
    resolver: &'a mut PackageResolver,
    values: &'a mut Values,
    builds: &'a mut Builds,
    state: &'a mut ParentState,
    watches: &'a mut Watches,
    holds: &'a mut Holds,
    publisher: &'a mut Publisher,
    started: Instant,
}

/// The result of a reconcile's first step.
enum Intent {
    /// The state holds the desired children.
    Apply(ResolvedPackage, RenderInputs),
    /// The new render is not built yet, for the reason given. The state holds the one before it.
    RepairEarlier(ResolvedPackage, Obstacle),
    /// There is nothing to apply. `package` is the one that failed to render, if it got that far.
    Observe { obstacle: Option<Obstacle>, judge: Judge, package: Option<ResolvedPackage> },
    /// The parent is being deleted. The state holds its delete hooks, if it has any.
    Uninstall(DeletionPolicy),
}

impl Intent {
    fn blocked_by(obstacle: Obstacle) -> Self {
        Self::Observe { obstacle: Some(obstacle), judge: Judge::default(), package: None }
    }

    /// Makes an observation say which package it is about.
    fn label(self, observation: &mut Observation) {
        if let Self::RepairEarlier(_, obstacle) = &self {
            render::report_unbuilt(obstacle.clone(), observation);
        }
        if let Self::Apply(package, _)
        | Self::RepairEarlier(package, _)
        | Self::Observe { package: Some(package), .. } = self
        {
            observation.version.clone_from(&package.version.version);
            observation.revision.clone_from(&package.version.revision);
        }
    }
}

impl Reconciler<'_> {
    /// `invalid_spec` is set if the parent's spec could not be decoded.
    async fn reconcile(&mut self, invalid_spec: Option<Obstacle>) -> Result<(), Interrupt> {
        let (context, parent) = (self.context, self.parent);
        self.state.begin(parent, now());

        // 1. Work out what the children should be.
        let intent = match invalid_spec {
            _ if parent.object.is_terminating() => self.prepare_uninstall(invalid_spec).await?,
            Some(obstacle) => Intent::blocked_by(obstacle),
            None => self.resolve_and_render().await?,
        };

        // 2. Make sure that each kind of child is watched, and that its cache is filled.
        let has_render = matches!(intent, Intent::Apply(..) | Intent::RepairEarlier(..));
        let kinds = self.watches.watch_kinds(context, parent, self.state, has_render).await?;

        // 3. Check whether `suspend`, `dependsOn` or a preflight holds changes back.
        let goal = self.choose_goal(&intent).await;

        // 4. Apply, judge and prune.
        let mut observation = match self.run_scheduler(goal, &kinds).await {
            Outcome::Observed(observation) => observation,
            Outcome::Postponed => return Err(Interrupt::Postponed),
            Outcome::ParentNotWritten(error) => return Err(error.into()),
            Outcome::Finalized => {
                self.builds.stored.remove(context, parent).await;
                self.writer.forget_if_gone(self.key);
                return Ok(());
            }
        };

        // 5. Publish the status, if it differs.
        intent.label(&mut observation);
        self.publish(observation).await
    }

    /// A deletion needs no package. It does need a readable spec, which has the policy and the account.
    async fn prepare_uninstall(&mut self, invalid_spec: Option<Obstacle>) -> Result<Intent, Interrupt> {
        let (context, parent) = (self.context, self.parent);
        self.builds.cancel();
        let mut policy = parent.deletion_policy();
        // Before anything that can fail, since only this process has seen `--cascade=orphan`.
        if context.parents.is_orphaning(parent.object.meta("uid")) {
            policy = DeletionPolicy::Orphan;
            if let Some(patch) = parent.orphaning_patch() {
                self.writer.patch(patch).await?;
            }
        }
        if let Some(obstacle) = invalid_spec {
            return Ok(Intent::blocked_by(obstacle));
        }
        if policy == DeletionPolicy::Delete
            && let Err(obstacle) = delete_hooks::load(context, parent, self.builds, self.state).await
        {
            self.requeue.with_backoff(&mut self.state.backoff, now());
            return Ok(Intent::blocked_by(obstacle));
        }
        Ok(Intent::Uninstall(policy))
    }

    /// Resolves the package, reads `valuesFrom`, and renders unless those inputs are the same as last time.
    async fn resolve_and_render(&mut self) -> Result<Intent, Interrupt> {
        let (context, parent) = (self.context, self.parent);
        let package = match self.resolver.resolve(context, parent, self.writer.kind, self.requeue)? {
            Resolution::Package(package) => package,
            Resolution::Failed { obstacle, judge } => {
                return Ok(Intent::Observe { obstacle: Some(obstacle), judge, package: None });
            }
            Resolution::UnreachableButApplied { judge } => {
                // Only to learn what must be masked in the status.
                let _ = self.values.read(context, self.key, parent, &self.client, self.requeue).await;
                return Ok(Intent::Observe { obstacle: None, judge, package: None });
            }
        };
        let Self { key, client, writer, builds, holds, values, state, requeue, .. } = self;
        let result = match values.read(context, key, parent, client, requeue).await {
            Ok(values_from) => {
                let package = &package;
                let renderer =
                    Renderer { context, key, parent, client, writer, package, builds, holds, values, state, requeue };
                renderer.render_if_changed(values_from).await
            }
            Err(obstacle) => Err(obstacle.into()),
        };
        Ok(match result {
            Ok(inputs) => Intent::Apply(package, inputs),
            Err(NotRendered::Postponed) => return Err(Interrupt::Postponed),
            Err(NotRendered::Waiting { obstacle, has_earlier: true }) => Intent::RepairEarlier(package, obstacle),
            Err(NotRendered::Failed(obstacle) | NotRendered::Waiting { obstacle, .. }) => {
                Intent::Observe { obstacle: Some(obstacle), judge: package.judge(), package: Some(package) }
            }
        })
    }

    async fn choose_goal(&mut self, intent: &Intent) -> Goal {
        let Self { context, key, parent, client, holds, requeue, .. } = self;
        match intent {
            Intent::Apply(_, inputs) => {
                Goal::Install { hold: holds.check(context, key, parent, client, inputs, requeue).await }
            }
            Intent::RepairEarlier(_, obstacle) => Goal::Install { hold: Some(obstacle.clone().into()) },
            Intent::Observe { obstacle, judge, .. } => {
                Goal::Observe { obstacle: obstacle.clone(), judge: judge.clone() }
            }
            Intent::Uninstall(policy) => Goal::Uninstall(*policy),
        }
    }

    /// The scheduler decides on each request, and the executor sends it.
    async fn run_scheduler(&mut self, goal: Goal, kinds: &Kinds) -> Outcome {
        let Self { context, key, parent, client, writer, watches, builds, state, requeue, .. } = self;
        let executor = LiveExecutor { context, key, parent, client, writer, watches, kinds, stored: &builds.stored };
        let outcome = apply::run(Scheduler::new(parent, state, requeue, goal), &executor).await;
        watches.end_unused_watches(state);
        outcome
    }

    async fn publish(&mut self, mut observation: Observation) -> Result<(), Interrupt> {
        let (context, parent) = (self.context, self.parent);
        // With no render in memory, the children are all there is to learn a chart's passwords from.
        if self.state.desired().next().is_none() && self.builds.stored.is_seen(context, parent) {
            self.values.mask_generated(parent, self.watches.live_secrets(parent));
        }
        self.values.mask_observation(parent, &mut observation);
        let are_watches_live =
            self.writer.kind.store.is_live() && self.values.are_watched() && self.watches.are_live_since(self.started);
        let written = match self.publisher.decide(parent, observation, are_watches_live, self.requeue, now()) {
            Publish::Deferred => return Ok(()),
            Publish::Unchanged => None,
            Publish::Write(status) => Some(self.writer.write_status(&status).await.map(|()| status)?),
        };
        let status = written.as_deref().unwrap_or(&parent.status);
        self.state.note_published(status, self.requeue);
        if status.healthy {
            self.values.forget_earlier_secrets();
            if self.builds.is_unneeded() {
                self.builds.stored.remove(context, parent).await;
            }
        }
        if written.is_some() && self.publisher.needs_event(parent, status, now()) {
            self.writer.record_event(status).await;
        }
        Ok(())
    }
}

/// Reconciles the parent with this key, as the cache has it. `retained` is None for a new parent, and once it has gone.
pub(super) async fn reconcile_key(
    context: &Arc<Context>,
    key: &Key,
    priority: Priority,
    retained: &mut Option<Box<Retained>>,
) -> Requeue {
    let (started, mut requeue) = (Instant::now(), Requeue::default());
    let id = ObjectId::decode(key).unwrap_or_default();
    let found = context.parents.kind(&id.kind).zip(context.parents.get(&id).filter(|parent| parent.value.in_shard));
    let Some((kind, cached)) = found else {
        retained.take().inspect(|retained| context.parents.forget(key, &retained.uid));
        return requeue;
    };
    let mut object = kind.store.resource.parse(&cached.value.text);
    // A parent that was deleted and created again starts afresh.
    retained.take_if(|retained| retained.uid != object.meta("uid"));
    let retained = retained.get_or_insert_with(|| Retained { uid: object.meta("uid").into(), ..<_>::default() }.into());

    let result = match retained.schema_lag.restore_spec(&context.cluster, &kind, &mut object).await {
        Ok(()) => reconcile_object(context, key, &kind, object, retained, &mut requeue, started).await,
        Err(_) => Err(Interrupt::ParentUnreadable),
    };
    let result = match result {
        Ok(()) => {
            retained.backoff = Backoff::default();
            "done"
        }
        Err(Interrupt::Postponed) => {
            // At the same priority: a fleet that waits for its source is still bulk work.
            requeue.at(Instant::now() + POLL_INTERVAL, priority);
            "waiting"
        }
        Err(Interrupt::ParentUnreadable) => {
            requeue.at(Instant::now() + retained.backoff.next(), priority);
            "waiting"
        }
        Err(Interrupt::ParentNotWritten(mut error)) => {
            requeue.with_backoff(&mut retained.backoff, now());
            if matches!(error.kind, ErrorKind::Conflict | ErrorKind::NotFound) {
                "conflict"
            } else {
                retained.values.mask.text(&mut error.message);
                tracing::warn!(parent = %id, error = error.message, "cannot write to the parent");
                "error"
            }
        }
    };
    context.metrics.count_reconcile(result, started.elapsed());
    requeue
}

async fn reconcile_object(
    context: &Arc<Context>,
    key: &Key,
    kind: &Arc<ParentKind>,
    object: serde_json::Value,
    retained: &mut Retained,
    requeue: &mut Requeue,
    started: Instant,
) -> Result<(), Interrupt> {
    let (spec, invalid_spec) = match kind.spec_of(&object) {
        Ok(spec) => (spec, None),
        Err(error) => (<_>::default(), Some(Obstacle::new(Reason::InvalidValues, format!("spec: {error}")))),
    };
    let parent = &Parent::new(object, spec, context.shard.clone());
    let client = match &parent.rights {
        Rights::Account(user) => context.cluster.impersonating(user),
        Rights::Controller | Rights::Confined(_) => context.cluster.clone(),
    };
    let Retained { resolver, values, builds, state, watches, holds, publisher, .. } = retained;
    let (state, writer) =
        (state.get_or_insert_with(|| ParentState::new(parent)), ParentWriter::new(context, kind, parent));
    Reconciler {
        context,
        key,
        parent,
        client,
        writer,
        requeue,
        resolver,
        values,
        builds,
        state,
        watches,
        holds,
        publisher,
        started,
    }
    .reconcile(invalid_spec)
    .await
}
