//! Renders a parent's children, unless nothing that they depend on has changed.
//!
//! A package with charts or kustomizations takes more steps, and they may span several reconciles:
//!
//! ```text
//! read the stored render --> it is of the same builds ---------------------> render --> the state
//!        |                                                                      ^
//!        +--> wait until a change may be applied --> build --> render --> store +
//! ```

use std::sync::Arc;

use super::build::PendingBuild;
use super::holds::Holds;
use super::objects::{Objects, RenderJob, render_inputs};
use super::package::{ResolvedPackage, is_applied};
use super::parent_writer::ParentWriter;
use super::stored_render::{self, StoredRender};
use super::values::Values;
use super::watches::LISTING_WAIT;
use crate::apply::now;
use crate::backoff::TRANSIENT;
use crate::cluster::{Cluster, Freshness};
use crate::controller::context::Context;
use crate::controller::queue::Key;
use crate::manifest::Object;
use crate::plan::Inventory;
use crate::reconcile::{BriefWait, Hold, Parent, ParentState, Priority, RenderInputs, Requeue, Retry};
use crate::render::Input;
use crate::status::{Obstacle, Reason};
use crate::stored::{self, Origin, Output, Previous, RenderContent, RenderSummary};

/// What is kept of a parent's builds between reconciles.
#[derive(Default)]
pub(super) struct Builds {
    pub stored: StoredRender,
    pending: Option<Box<PendingBuild>>,
    /// Whether the desired children come from a stored render. None until there are any.
    is_in_use: Option<bool>,
    /// Set once children have been found that the parent has no inventory of.
    unrecorded: Option<Box<Inventory>>,
    storage_failure: Option<Box<(Obstacle, Retry)>>,
    wait: BriefWait,
}

impl Builds {
    /// Stops any build, and forgets its failure.
    pub fn cancel(&mut self) {
        self.pending = None;
    }

    /// Whether the parent is on a package that needs no builds.
    pub fn is_unneeded(&self) -> bool {
        self.is_in_use == Some(false)
    }
}

/// Why the state does not hold the children that the parent asks for.
pub(super) enum NotRendered {
    Failed(Obstacle),
    /// They are not built yet. With `has_earlier`, the state holds the render before them, which may be repaired.
    Waiting {
        obstacle: Obstacle,
        has_earlier: bool,
    },
    /// They are a moment away.
    Postponed,
}

impl From<Obstacle> for NotRendered {
    fn from(obstacle: Obstacle) -> Self {
        Self::Failed(obstacle)
    }
}

pub(super) struct Renderer<'a> {
    pub context: &'a Arc<Context>,
    pub key: &'a Key,
    pub parent: &'a Parent,
    pub client: &'a Cluster,
    pub writer: &'a ParentWriter<'a>,
    pub package: &'a ResolvedPackage,
    pub builds: &'a mut Builds,
    pub holds: &'a mut Holds,
    pub values: &'a mut Values,
    pub state: &'a mut ParentState,
    pub requeue: &'a mut Requeue,
}

impl Renderer<'_> {
    /// Leaves the desired children in the state, and returns what they were rendered from.
    pub async fn render_if_changed(
        mut self,
        input: &Arc<Input>,
        is_rollback: bool,
    ) -> Result<RenderInputs, NotRendered> {
        let (context, parent, package) = (self.context, self.parent, self.package);
        let inputs = render_inputs(parent, package, input).with_rollback(is_rollback);
        let job = RenderJob { context, parent, package, input };
        let is_outdated = self.builds.stored.is_outdated();
        match self.state.render_result(&inputs) {
            Some(result) if !is_outdated => {
                self.builds.pending = None;
                result?;
            }
            _ if !is_outdated && self.builds.pending.as_ref().is_some_and(|pending| pending.inputs == inputs) => {
                self.advance_build(job).await?;
            }
            _ => self.render(job, &inputs).await?,
        }
        (self.builds.wait, self.builds.storage_failure) = <_>::default();
        Ok(inputs)
    }

    async fn render(&mut self, job: RenderJob<'_>, inputs: &RenderInputs) -> Result<(), NotRendered> {
        let (context, parent) = (self.context, self.parent);
        let builds = job.builds().await.map_err(|obstacle| self.fail(inputs, obstacle))?;
        if builds.is_empty() {
            context.metrics.renders.inc();
            let objects = job.render(&[]).await.map_err(|obstacle| self.fail(inputs, obstacle))?;
            self.builds.stored.forget_if_outdated();
            return self.set(objects, inputs, None).await;
        }

        self.check_storage_retry()?;
        let last_read = self.builds.stored.summary();
        let stored = self.builds.stored.read(context, parent).await.map_err(|it| self.storage_failed("read", &it))?;
        // What the state holds may not be what is stored now, so equal inputs must not lead back to it unchecked.
        self.state.invalidate_render();
        // An earlier parent of the same name may have left it. A restored parent has a new uid too, but it has children.
        let inventory = self.inventory();
        let is_ours = |summary: &RenderSummary| summary.parent_uid == parent.object.meta("uid");
        let previous = match stored.filter(|(summary, _)| is_ours(summary) || !inventory.kinds.is_empty()) {
            Some((summary, content)) if summary.is_of(&builds, parent) => {
                return self.use_stored(job, inputs, summary, content).await;
            }
            Some((summary, content)) => {
                self.restore_earlier(job, &summary, &content).await;
                Previous::Stored(summary.next_release(parent))
            }
            None => {
                // A restored parent may have no status. Then it is safer to run no hook, and to prune nothing.
                let revision = &parent.status.revision;
                let per_status =
                    revision.is_empty() || (is_applied(parent) && *revision == self.package.version.revision);
                let is_unchanged = last_read.filter(is_ours).map_or(per_status, |lost| lost.is_of(&builds, parent));
                Previous::Unknown { inventory, is_unchanged }
            }
        };
        let new = PendingBuild::new(parent, inputs.clone(), builds, previous);
        self.builds.pending = Some(Box::new(match self.builds.pending.take() {
            Some(old) => new.continuing(*old),
            None => new,
        }));
        self.advance_build(job).await
    }

    async fn use_stored(
        &mut self,
        job: RenderJob<'_>,
        inputs: &RenderInputs,
        summary: RenderSummary,
        content: RenderContent,
    ) -> Result<(), NotRendered> {
        self.context.metrics.renders.inc();
        let objects = job.render(&content.built).await.map_err(|obstacle| self.fail(inputs, obstacle))?;
        // Patches are no part of a build, but the stored delete hooks have them.
        let content = RenderContent { delete_hooks: objects.delete_hooks(), ..content };
        let updated = summary.clone().for_parent(self.parent, &content);
        if updated != summary {
            let content = Some(content).filter(|_| updated.delete_hooks_digest != summary.delete_hooks_digest);
            self.store(updated.clone(), content).await?;
        }
        self.set(objects, inputs, Some(&updated)).await
    }

    /// After a restart, the stored render is all there is to repair the children with while a change is held back.
    async fn restore_earlier(&mut self, job: RenderJob<'_>, summary: &RenderSummary, content: &RenderContent) {
        if self.state.desired().next().is_none()
            && summary.is_usable_by(self.parent)
            && let Ok(objects) = job.render(&content.built).await
        {
            self.values.mask_generated(self.parent, objects.secrets());
            let inputs = RenderInputs::new("", &summary.run_id, false);
            let result = objects.set(self.context, self.parent, self.state, inputs, Some(summary.hook_run())).await;
            self.builds.is_in_use = result.is_ok().then_some(true);
        }
    }

    /// Starts the builds once their result may be applied, so that they see what the dependencies have installed.
    async fn advance_build(&mut self, job: RenderJob<'_>) -> Result<(), NotRendered> {
        let (context, key, parent, client) = (self.context, self.key, self.parent, self.client);
        let Some(pending) = &mut self.builds.pending else { return Err(NotRendered::Postponed) };
        if let Some(output) = pending.poll(self.requeue) {
            return self.use_built(job, output).await;
        }
        if pending.is_due() {
            if let Some(hold) = self.holds.check(context, key, parent, client, &pending.inputs, self.requeue).await {
                return Err(self.wait(hold));
            }
            pending.start(context, key, parent, client, self.package, job.input.clone());
            self.builds.wait = BriefWait::default();
        }
        if let Some(obstacle) = pending.failure() {
            return Err(obstacle.clone().into());
        }
        let what =
            if pending.has_charts() { "the chart is being rendered" } else { "the kustomization is being built" };
        Err(self.wait(Hold { obstacle: Obstacle::new(Reason::SourceNotReady, what), is_transient: true }))
    }

    /// Stores a new render, and only then lets it be applied. One that does not render replaces nothing.
    async fn use_built(&mut self, job: RenderJob<'_>, output: Output) -> Result<(), NotRendered> {
        let Some(mut pending) = self.builds.pending.take() else { return Err(NotRendered::Postponed) };
        let (parent, inputs) = (self.parent, &pending.inputs.clone());
        self.context.metrics.renders.inc();
        let objects = job.render(&output.built).await.map_err(|obstacle| self.fail(inputs, obstacle))?;

        if let Previous::Unknown { inventory, is_unchanged } = pending.previous.clone()
            && inventory.kinds.is_empty()
        {
            let found = self.find_unrecorded_children(&objects).await;
            match found {
                Ok(None) => {}
                Ok(Some(inventory)) => {
                    pending.restart(Previous::Unknown { inventory: inventory.clone(), is_unchanged });
                    // A record with another uid is this parent's after all, so it must be read again.
                    self.builds.pending = Some(pending).filter(|_| self.builds.stored.summary().is_none());
                    self.builds.unrecorded = Some(inventory.into());
                    return Err(NotRendered::Postponed);
                }
                Err(postponed) => {
                    pending.put_back(output);
                    self.builds.pending = Some(pending);
                    return Err(postponed);
                }
            }
        }

        let (delete_hooks, namespace) = (objects.delete_hooks(), objects.namespace.clone());
        let content = RenderContent { built: output.built.clone(), delete_hooks, namespace };
        let summary = RenderSummary::new(&pending.digest, &output, &objects.hooks).for_parent(parent, &content);
        if let Err(error) = self.store(summary.clone(), Some(content)).await {
            pending.put_back(output);
            self.builds.pending = Some(pending);
            return Err(error);
        }
        self.report(&output.origin).await;
        self.set(objects, inputs, Some(&summary)).await
    }

    /// A parent that was created again, as from git, has no inventory even if its children still run. This looks in
    /// the watches that its children are about to need anyway.
    async fn find_unrecorded_children(&self, objects: &Objects) -> Result<Option<Inventory>, NotRendered> {
        let (mut inventory, mut stores) = (Inventory::default(), Vec::new());
        for child in &objects.desired {
            if !inventory.kinds.contains(&child.id.kind)
                && let Ok(Some(resource)) =
                    self.context.discovery.resolve(&child.api_version, &child.id.kind.kind).await
            {
                stores.push(self.context.child_watches.of(&resource));
            }
            inventory.add(&child.id);
        }
        for store in &stores {
            if store.started(LISTING_WAIT).await == Freshness::Starting {
                return Err(NotRendered::Postponed);
            }
        }
        Ok(stores.iter().any(|store| !store.indexed(&self.parent.set.owner).is_empty()).then_some(inventory))
    }

    async fn report(&self, origin: &Origin) {
        match origin {
            Origin::Built => {}
            Origin::Helm => tracing::info!(parent = %self.parent.id(), "took over the Helm release"),
            Origin::Recovered { regenerated, .. } => {
                let mut message = "the children have no stored render, so the chart was rendered again, keeping the \
                    generated values of the live objects"
                    .to_owned();
                if !regenerated.is_empty() {
                    let ids = Vec::from_iter(regenerated.iter().map(ToString::to_string));
                    message += &format!("; these did not exist, and have new values: {}", ids.join(", "));
                }
                tracing::warn!(parent = %self.parent.id(), "{message}");
                self.writer.create_event("Warning", "StoredRenderLost", &message).await;
            }
        }
    }

    async fn set(
        &mut self,
        objects: Objects,
        inputs: &RenderInputs,
        stored: Option<&RenderSummary>,
    ) -> Result<(), NotRendered> {
        if stored.is_some() {
            self.values.mask_generated(self.parent, objects.secrets());
        }
        // The status may have been written while an earlier render was repaired, so it cannot say that this one is applied.
        let inputs = if stored.is_some() { &inputs.clone().unidentified_by_status() } else { inputs };
        let run = stored.map(RenderSummary::hook_run);
        let result = objects.set(self.context, self.parent, self.state, inputs.clone(), run).await;
        result.map_err(|obstacle| self.fail(inputs, obstacle))?;
        (self.builds.pending, self.builds.unrecorded, self.builds.is_in_use) = (None, None, Some(stored.is_some()));
        Ok(())
    }

    /// For a failure that the same inputs would give again.
    fn fail(&mut self, inputs: &RenderInputs, obstacle: Obstacle) -> NotRendered {
        self.state.set_render_error(inputs.clone(), obstacle.clone());
        self.builds.pending = None;
        self.builds.stored.forget_if_outdated();
        obstacle.into()
    }

    fn wait(&mut self, Hold { obstacle, is_transient }: Hold) -> NotRendered {
        let parent = self.parent;
        if self.builds.wait.continues_if(is_transient, parent.status.healthy, now()) {
            return NotRendered::Postponed;
        }
        if is_transient {
            self.requeue.with_backoff(&mut self.state.backoff, now());
        }
        // The earlier render was made under the rights that the parent had then.
        let is_usable = self.builds.stored.summary().is_some_and(|summary| summary.is_usable_by(parent));
        let is_in_reach = || self.state.desired().all(|child| parent.check_reach(&child.id).is_ok());
        let has_earlier =
            is_usable && self.builds.is_in_use == Some(true) && self.state.desired().next().is_some() && is_in_reach();
        NotRendered::Waiting { obstacle, has_earlier }
    }

    fn inventory(&self) -> Inventory {
        self.builds.unrecorded.as_deref().cloned().unwrap_or_else(|| self.parent.recorded_inventory())
    }

    async fn store(&mut self, summary: RenderSummary, content: Option<RenderContent>) -> Result<(), NotRendered> {
        let result = self.builds.stored.write(self.context, self.parent, summary, content).await;
        result.map_err(|error| self.storage_failed("write", &error))
    }

    /// Fails until the retry of the last failed request is due.
    fn check_storage_retry(&mut self) -> Result<(), NotRendered> {
        let Some((obstacle, retry)) = self.builds.storage_failure.as_deref().filter(|it| !it.1.is_due(now())) else {
            return Ok(());
        };
        self.requeue.at(retry.at, Priority::Bulk);
        // One lost request is no reason to withdraw Ready.
        let is_brief = self.builds.wait.continues(self.parent.status.healthy, now());
        Err(if is_brief { NotRendered::Postponed } else { obstacle.clone().into() })
    }

    fn storage_failed(&mut self, verb: &str, error: &stored::Error) -> NotRendered {
        let obstacle = Obstacle::new(Reason::SourceNotReady, stored_render::describe(self.context, verb, error));
        let earlier = self.builds.storage_failure.take().map(|failure| failure.1);
        self.builds.storage_failure = Some((obstacle.clone(), Retry::after(earlier, TRANSIENT, now())).into());
        match (self.check_storage_retry(), error) {
            (Err(not_rendered), stored::Error::Conflict | stored::Error::Request(_)) => not_rendered,
            _ => obstacle.into(),
        }
    }
}
