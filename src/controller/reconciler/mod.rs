//! One reconcile of one parent. [`Reconciler::reconcile`] lists its steps, and each has a module here.
//!
//! These modules gather inputs and send requests. What to write, and in what order, is decided in [`crate::reconcile`].

mod build;
mod children;
mod delete_hooks;
mod executor;
mod holds;
mod interrupt;
mod objects;
mod package;
mod parent_writer;
mod record;
mod render;
mod schema_lag;
mod values;

use std::sync::Arc;
use std::time::Instant;

use super::context::Context;
use super::parents::ParentKind;
use super::queue::Key;
use crate::apply::{self, now};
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
use children::Children;
use executor::LiveExecutor;
use holds::Holds;
use interrupt::Interrupt;
use package::{PackageResolver, Resolution, ResolvedPackage};
use parent_writer::ParentWriter;
use render::{Builds, NotRendered, Renderer};
use schema_lag::SchemaLag;
use values::Values;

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
    children: Children,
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
    children: &'a mut Children,
    holds: &'a mut Holds,
    publisher: &'a mut Publisher,
    started: Instant,
}

/// The result of a reconcile's first step.
enum Rendered {
    /// The state holds the desired children.
    Children(ResolvedPackage, RenderInputs),
    /// The state holds the render before this one, which is not built yet for the reason given.
    Earlier(ResolvedPackage, Obstacle),
    /// There is nothing to apply. `package` is the one that failed to render, if it got that far.
    Nothing { obstacle: Option<Obstacle>, judge: Judge, package: Option<ResolvedPackage> },
    /// The parent is being deleted, and the state holds its delete hooks.
    Uninstall,
}

impl Rendered {
    fn nothing(obstacle: Obstacle) -> Self {
        Self::Nothing { obstacle: Some(obstacle), judge: Judge::default(), package: None }
    }
}

impl Reconciler<'_> {
    /// `invalid_spec` is set if the parent's spec could not be decoded.
    async fn reconcile(&mut self, invalid_spec: Option<Obstacle>) -> Result<(), Interrupt> {
        let (context, parent) = (self.context, self.parent);
        self.state.begin(parent, now());

        // 1. Work out what the children should be. A deletion needs no package, but it does need a readable spec.
        let rendered = match invalid_spec {
            Some(obstacle) => Rendered::nothing(obstacle),
            None if parent.object.is_terminating() => self.load_delete_hooks().await,
            None => self.resolve_and_render().await?,
        };

        // 2. Make sure that each kind of child is watched, and that its cache is filled.
        let has_render = matches!(rendered, Rendered::Children(..) | Rendered::Earlier(..));
        let kinds = self.children.watch_kinds(context, parent, self.state, has_render).await?;

        // 3. Choose the goal. An install checks whether `suspend`, `dependsOn` or a preflight holds changes back.
        let unbuilt = if let Rendered::Earlier(_, obstacle) = &rendered { Some(obstacle.clone()) } else { None };
        let (goal, package) = match rendered {
            Rendered::Children(package, inputs) => {
                let hold = self.holds.check(context, self.key, parent, &self.client, &inputs, self.requeue).await;
                (Goal::Install { hold }, Some(package))
            }
            Rendered::Earlier(package, obstacle) => (Goal::Install { hold: Some(obstacle.into()) }, Some(package)),
            Rendered::Uninstall => {
                (Goal::Uninstall { cascade_orphan: context.parents.is_orphaning(parent.object.meta("uid")) }, None)
            }
            Rendered::Nothing { obstacle, judge, package } => (Goal::Observe { obstacle, judge }, package),
        };

        // 4. Apply, judge and prune. The scheduler decides on each request, and the executor sends it.
        let (key, client, writer) = (self.key, &self.client, &self.writer);
        let (children, record) = (&*self.children, &self.builds.record);
        let executor = LiveExecutor { context, key, parent, client, writer, children, kinds: &kinds, record };
        let outcome = apply::run(Scheduler::new(parent, self.state, self.requeue, goal), &executor).await;
        self.children.end_unused_watches(self.state);
        let mut observation = match outcome {
            Outcome::Observed(observation) => observation,
            Outcome::Postponed => return Err(Interrupt::Postponed),
            Outcome::ParentNotWritten(error) => return Err(error.into()),
            Outcome::Finalized => {
                self.builds.record.remove(context, parent).await;
                self.writer.forget_if_gone(self.key);
                return Ok(());
            }
        };
        if let Some(ResolvedPackage { version, .. }) = package {
            (observation.version, observation.revision) = (version.version.clone(), version.revision.clone());
        }
        unbuilt.into_iter().for_each(|obstacle| render::report_unbuilt(obstacle, &mut observation));

        // 5. Publish the status, if it differs.
        self.publish(observation).await
    }

    async fn load_delete_hooks(&mut self) -> Rendered {
        self.builds.cancel();
        let Err(obstacle) = delete_hooks::load(self.context, self.parent, self.builds, self.state).await else {
            return Rendered::Uninstall;
        };
        self.requeue.with_backoff(&mut self.state.backoff, now());
        Rendered::nothing(obstacle)
    }

    /// Resolves the package, reads `valuesFrom`, and renders unless those inputs are the same as last time.
    async fn resolve_and_render(&mut self) -> Result<Rendered, Interrupt> {
        let (context, parent) = (self.context, self.parent);
        let package = match self.resolver.resolve(context, parent, self.writer.kind, self.requeue)? {
            Resolution::Package(package) => package,
            Resolution::Failed { obstacle, judge } => {
                return Ok(Rendered::Nothing { obstacle: Some(obstacle), judge, package: None });
            }
            Resolution::UnreachableButApplied { judge } => {
                // Only to learn what must be masked in the status.
                let _ = self.values.read(context, self.key, parent, &self.client, self.requeue).await;
                return Ok(Rendered::Nothing { obstacle: None, judge, package: None });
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
            Ok(inputs) => Rendered::Children(package, inputs),
            Err(NotRendered::Postponed) => return Err(Interrupt::Postponed),
            Err(NotRendered::Waiting { obstacle, has_earlier: true }) => Rendered::Earlier(package, obstacle),
            Err(NotRendered::Failed(obstacle) | NotRendered::Waiting { obstacle, .. }) => {
                Rendered::Nothing { obstacle: Some(obstacle), judge: package.judge(), package: Some(package) }
            }
        })
    }

    async fn publish(&mut self, mut observation: Observation) -> Result<(), Interrupt> {
        let (context, parent) = (self.context, self.parent);
        // With no render in memory, the children are all there is to learn a chart's passwords from.
        if self.state.desired().next().is_none() && self.builds.record.is_seen(context, parent) {
            self.values.mask_generated(parent, self.children.live_secrets(parent));
        }
        self.values.mask_observation(parent, &mut observation);
        let are_watches_live =
            self.writer.kind.store.is_live() && self.values.are_watched() && self.children.are_live_since(self.started);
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
                self.builds.record.remove(context, parent).await;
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
    let Retained { resolver, values, builds, state, children, holds, publisher, .. } = retained;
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
        children,
        holds,
        publisher,
        started,
    }
    .reconcile(invalid_spec)
    .await
}
