//! One reconcile of one parent. [`Reconciler::reconcile`] lists its steps, and each has a module here.
//!
//! These modules gather inputs and send requests. What to write, and in what order, is decided in [`crate::reconcile`].

mod build;
mod cluster_inputs;
mod delete_hooks;
mod desired;
mod executor;
mod hangs;
mod history;
mod holds;
mod intent;
mod interrupt;
mod named_objects;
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

use tokio::sync::{Notify, Semaphore};

use super::context::Context;
use super::parents::ParentKind;
use super::queue::Key;
use crate::apply::{self, Kinds, now};
use crate::backoff::Backoff;
use crate::cluster::Cluster;
use crate::manifest::{Object, ObjectId};
use crate::plan::Rights;
use crate::reconcile::{
    ErrorKind, Goal, Hold, Outcome, POLL_INTERVAL, Parent, ParentState, Priority, Progress, Publish, Publisher,
    Requeue, Scheduler,
};
use crate::rollout::Member;
use crate::status::{Observation, Obstacle, Reason};
use cluster_inputs::ClusterInputs;
use executor::LiveExecutor;
use hangs::Hangs;
use history::History;
use holds::Holds;
use intent::{Change, Intent};
use interrupt::Interrupt;
use named_objects::Reader;
use package::PackageResolver;
use parent_writer::ParentWriter;
use render::Builds;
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
    cluster_inputs: Option<Box<ClusterInputs>>,
    builds: Builds,
    history: History,
    /// Whether the last reconcile found a request for a retry.
    is_retrying: bool,
    /// None before the first reconcile.
    state: Option<ParentState>,
    watches: Watches,
    holds: Holds,
    publisher: Publisher,
    /// For requests about the parent itself.
    backoff: Backoff,
}

/// One reconcile, as its worker sees it.
pub(super) struct Turn {
    pub priority: Priority,
    pub started: Instant,
    /// Notified when its requests hang.
    pub hangs: Notify,
}

struct Reconciler<'a> {
    context: &'a Arc<Context>,
    key: &'a Key,
    parent: &'a Parent,
    /// The parent, as its bundle's rollout sees it.
    member: &'a Member,
    /// The client with the parent's rights.
    client: Cluster,
    writer: ParentWriter<'a>,
    requeue: &'a mut Requeue,
    resolver: &'a mut PackageResolver,
    values: &'a mut Values,
    cluster_inputs: &'a mut Option<Box<ClusterInputs>>,
    builds: &'a mut Builds,
    history: &'a mut History,
    is_retrying: &'a mut bool,
    state: &'a mut ParentState,
    watches: &'a mut Watches,
    holds: &'a mut Holds,
    publisher: &'a mut Publisher,
    turn: &'a Turn,
}

impl Reconciler<'_> {
    /// `invalid_spec` is set if the parent's spec could not be decoded.
    async fn reconcile(&mut self, invalid_spec: Option<Obstacle>) -> Result<(), Interrupt> {
        let (context, parent) = (self.context, self.parent);
        self.state.begin(parent, now());

        // 1. Work out what the children should be.
        let mut change = Change::default();
        let intent = match invalid_spec {
            _ if parent.object.is_terminating() => self.prepare_uninstall(invalid_spec).await?,
            Some(obstacle) => Intent::blocked_by(obstacle),
            None => self.resolve_and_render(&mut change).await?,
        };

        // 2. Make sure that each kind of child is watched, and that its cache is filled.
        let (kinds, listing) = self.watch_children(&intent).await?;

        // 3. Check whether `suspend`, `dependsOn` or a preflight holds changes back. If none does, a new render
        //    enters the history.
        let goal = self.choose_goal(&intent, listing).await;
        let render = self.record_render(&intent, &change, &goal).await;

        // 4. Apply, judge and prune.
        let (outcome, withdrawn) = self.run_scheduler(goal, &kinds).await;
        let mut observation = match outcome {
            Outcome::Observed(observation) => observation,
            Outcome::Postponed => return Err(Interrupt::Postponed),
            Outcome::ParentNotWritten(error) => return Err(error.into()),
            Outcome::Finalized => {
                self.builds.stored.remove(context, parent).await;
                self.history.remove_dropped(context, parent, None).await;
                self.writer.forget_if_gone(self.key);
                return Ok(());
            }
        };

        if matches!(intent, Intent::Apply(_)) {
            self.check_cluster_inputs()?;
        }

        // 5. Publish the status, if it differs. A render that has missed its deadline fails here.
        intent.label(&change, &mut observation);
        let progress = intent.progress(&change, render, parent, self.member);
        self.publish(withdrawn.as_deref().unwrap_or(parent), observation, progress).await
    }

    /// Also returns a hold, if this reconcile goes ahead while a cache is still being filled.
    async fn watch_children(&mut self, intent: &Intent) -> Result<(Kinds, Option<Hold>), Interrupt> {
        let Self { context, key, parent, client, watches, state, requeue, turn, .. } = self;
        let has_render = matches!(intent, Intent::Apply(_) | Intent::GoBack(..) | Intent::RepairEarlier(_));
        let kinds = watches.watch_kinds(context, parent, state, has_render).await?;
        let is_urgent = matches!(intent, Intent::Apply(_)) && state.may_skip_listing(parent, turn.priority);
        let listing = state.skip_listing(&watches.until_listed(is_urgent).await?);
        let only_watched = state.desired().filter(|child| child.policy.is_watched_only);
        let references = only_watched.map(|child| (Some(child.api_version.to_string()), child.id.clone())).collect();
        watches.named.refresh(&Reader { context, key, parent, client }, references, requeue).await;
        let is_blocked_by_child = match (intent, &self.cluster_inputs) {
            (Intent::Observe { obstacle: Some(obstacle), .. }, Some(inputs)) => inputs.unreadable() == Some(obstacle),
            _ => false,
        };
        if matches!(intent, Intent::Apply(_)) || is_blocked_by_child {
            self.check_cluster_inputs()?;
        }
        Ok((kinds, listing))
    }

    async fn choose_goal(&mut self, intent: &Intent, listing: Option<Hold>) -> Goal {
        let Self { context, key, parent, client, holds, requeue, .. } = self;
        match intent {
            Intent::Apply(inputs) => {
                Goal::Install { hold: holds.check(context, key, parent, client, inputs, requeue).await.or(listing) }
            }
            Intent::GoBack(..) => Goal::Install { hold: holds::suspension(parent) },
            Intent::RepairEarlier(obstacle) => Goal::Install { hold: Some(obstacle.clone().into()) },
            Intent::Observe { obstacle, judge } => Goal::Observe { obstacle: obstacle.clone(), judge: judge.clone() },
            Intent::Uninstall(policy) => Goal::Uninstall(*policy),
        }
    }

    /// The scheduler decides on each request, and the executor sends it. Also returns the parent, if a request that
    /// hung has cost it its Ready.
    async fn run_scheduler(&mut self, goal: Goal, kinds: &Kinds) -> (Outcome, Option<Box<Parent>>) {
        let Self { context, key, parent, client, writer, watches, builds, state, requeue, turn, .. } = self;
        let (stored, own_request, hangs) = (&builds.stored, Semaphore::new(1), Hangs::new(parent, writer, &turn.hangs));
        let executor =
            LiveExecutor { context, key, parent, client, writer, watches, kinds, stored, own_request, hangs };
        let outcome = apply::run(Scheduler::new(parent, state, requeue, goal), &executor).await;
        let withdrawn = executor.hangs.into_withdrawn();
        watches.end_unused_watches(state);
        (outcome, withdrawn)
    }

    async fn publish(
        &mut self,
        parent: &Parent,
        mut observation: Observation,
        mut progress: Progress<'_>,
    ) -> Result<(), Interrupt> {
        let context = self.context;
        if let Some(cluster_inputs) = self.cluster_inputs {
            cluster_inputs.withdraw_ready_while_passing_on(&mut observation);
            progress.generated = Some(cluster_inputs.record(parent));
        }
        // With no render in memory, the children are all there is to learn generated passwords from.
        let has_generated = self.builds.stored.is_seen(context, parent) || !parent.status.generated.is_empty();
        if self.state.desired().next().is_none() && has_generated {
            self.values.mask_generated(parent, self.watches.live_secrets(parent));
        }
        self.values.mask_observation(parent, &mut observation);
        let are_watches_live = self.writer.kind.store.is_live()
            && self.values.are_watched()
            && self.watches.are_live_since(self.turn.started);
        let written = match self.publisher.decide(parent, observation, &progress, are_watches_live, self.requeue, now())
        {
            Publish::Deferred => return Ok(()),
            Publish::Unchanged => None,
            Publish::Write(status) => Some(self.writer.write_status(&status).await.map(|()| status)?),
        };
        let status = written.as_deref().unwrap_or(&parent.status);
        self.state.note_published(status, self.requeue);
        self.history.remove_dropped(context, parent, Some(status)).await;
        *self.is_retrying &= progress.retry.is_none();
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
    turn: &Turn,
    retained: &mut Option<Box<Retained>>,
) -> Requeue {
    let (priority, mut requeue) = (turn.priority, Requeue::default());
    let id = ObjectId::decode(key).unwrap_or_default();
    let found = context.parents.kind(&id.kind).zip(context.parents.get(&id).filter(|parent| parent.value.in_shard));
    let Some((kind, cached)) = found else {
        retained.take().inspect(|retained| context.parents.forget(key, &retained.uid));
        return requeue;
    };
    let mut object = kind.store.resource.parse(&cached.value.packed.text());
    // A parent that was deleted and created again starts afresh.
    retained.take_if(|retained| retained.uid != object.meta("uid"));
    let retained = retained.get_or_insert_with(|| Retained { uid: object.meta("uid").into(), ..<_>::default() }.into());

    let result = match retained.schema_lag.restore_spec(&context.cluster, &kind, &mut object).await {
        Ok(()) => reconcile_object(context, &cached.value.member, &kind, object, retained, &mut requeue, turn).await,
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
        Err(Interrupt::InputsChanged) => {
            requeue.at(Instant::now(), Priority::Health);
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
    context.metrics.count_reconcile(result, turn.started.elapsed());
    requeue
}

async fn reconcile_object(
    context: &Arc<Context>,
    member: &Member,
    kind: &Arc<ParentKind>,
    object: serde_json::Value,
    retained: &mut Retained,
    requeue: &mut Requeue,
    turn: &Turn,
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
    let Retained {
        resolver,
        values,
        cluster_inputs,
        builds,
        history,
        is_retrying,
        state,
        watches,
        holds,
        publisher,
        ..
    } = retained;
    let (state, writer) =
        (state.get_or_insert_with(|| ParentState::new(parent)), ParentWriter::new(context, kind, parent));
    Reconciler {
        context,
        key: &member.key,
        parent,
        member,
        client,
        writer,
        requeue,
        resolver,
        values,
        cluster_inputs,
        builds,
        history,
        is_retrying,
        state,
        watches,
        holds,
        publisher,
        turn,
    }
    .reconcile(invalid_spec)
    .await
}
