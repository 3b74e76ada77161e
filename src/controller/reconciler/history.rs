//! Stores each new render, and reads an earlier one back. [`crate::reconcile::history`] decides which is to run.

use std::collections::BTreeSet;

use super::Reconciler;
use super::intent::{Change, Intent};
use super::package::ResolvedPackage;
use super::values::Values;
use crate::api::Status;
use crate::api::history::HistoryEntry;
use crate::apply::{self, now};
use crate::backoff::TRANSIENT;
use crate::controller::context::Context;
use crate::reconcile::history::{Observed, entry_for};
use crate::reconcile::{Goal, HealthRules, Parent, ParentState, Priority, RenderInputs, Requeue, Retry};
use crate::status::{Obstacle, Reason};
use crate::stored::{self, Error, HistoryContent, HistorySummary, Subject, Unrestorable};

/// What is kept of a parent's history between reconciles.
#[derive(Default)]
pub(super) struct History {
    /// The entry of the spec's render, which the status may not have yet.
    entry: Option<Box<HistoryEntry>>,
    /// What the state held when that render was stored. A child's field that it reads may have changed since.
    stored_from: Option<RenderInputs>,
    /// Set while that render could not be stored.
    store_retry: Option<Retry>,
    /// The render that could not be read back, and why.
    restore_failure: Option<Box<(RenderInputs, Obstacle, Retry)>>,
}

fn subject(parent: &Parent, number: i64) -> Subject {
    Subject::History { parent: parent.id().clone(), number }
}

impl Reconciler<'_> {
    /// Says which render of the history the reconcile is about, and stores it if it is new.
    pub(super) async fn record_render(&mut self, intent: &Intent, change: &Change, goal: &Goal) -> Observed {
        let Parent { spec, status, .. } = self.parent;
        let running = status.history.first().filter(|newest| Some(newest.number) == status.current_render);
        let (rendered_from, package, inputs) = match (intent, &change.package, &change.digest) {
            (Intent::GoBack(entry, _), ..) => return Observed::Stored(entry.number),
            _ if !spec.settings.tracks_renders() || spec.settings.suspend => return Observed::Other,
            (Intent::Observe { obstacle: None, .. }, ..) => {
                return running.cloned().map_or(Observed::Other, Observed::Spec);
            }
            (Intent::Apply(rendered_from), Some(package), Some(digest)) => (rendered_from, package, digest.clone()),
            _ => return Observed::Other,
        };
        let (version, revision) = (package.version.version.clone(), package.version.revision.clone());
        let source_revision = package.source_revision.clone();
        let render = HistoryEntry { version, revision, source_revision, inputs, ..<_>::default() };
        let mut entry = entry_for(self.parent, render, self.history.entry.as_deref().cloned(), change.is_retry, now());
        // A deadline must not run while the change waits for a dependency.
        if matches!(goal, Goal::Install { hold: Some(_) }) && running.is_none_or(|it| it.number != entry.number) {
            return Observed::Other;
        }
        if self.history.entry.as_ref().is_none_or(|it| (it.number, &it.inputs) != (entry.number, &entry.inputs)) {
            (self.history.store_retry, self.history.stored_from) = (None, None);
        }
        let stored_from = self.history.stored_from.get_or_insert_with(|| rendered_from.clone());
        let is_outdated = self.cluster_inputs.is_some() && stored_from != rendered_from;
        entry.stored &= self.context.storage.may_exist(&subject(self.parent, entry.number)) != Some(false);
        let may_store =
            spec.settings.history_limit() > 0 && !self.context.storage.is_forbidden() && self.state.is_complete();
        if (!entry.stored || is_outdated) && may_store && self.store_render(package, &entry).await {
            (entry.stored, self.history.stored_from) = (true, Some(rendered_from.clone()));
        }
        self.history.entry = Some(entry.clone().into());
        Observed::Spec(entry)
    }

    /// Returns whether it is stored. A failure does not hold the render back, and is retried.
    async fn store_render(&mut self, package: &ResolvedPackage, entry: &HistoryEntry) -> bool {
        let Self { context, parent, history, state, values, requeue, cluster_inputs, .. } = self;
        let (Some(rules), Ok(package)) = (state.rules(), &package.version.package) else { return false };
        if history.store_retry.is_none_or(|retry| retry.is_due(now())) {
            let content = HistoryContent::new(state.desired(), rules, &package.health, values.mask.clone());
            let content =
                HistoryContent { generated_secret: cluster_inputs.as_ref().and_then(|it| it.secret_id()), ..content };
            let summary = HistorySummary::new(parent, &entry.inputs);
            let result = context.storage.overwrite(&subject(parent, entry.number), &summary, content).await;
            if let (Err(error), None) = (&result, history.store_retry) {
                tracing::warn!(parent = %parent.id(), %error, "cannot store {entry}, so there is no going back to it");
            }
            history.store_retry = result.err().map(|_| Retry::after(history.store_retry, TRANSIENT, now()));
        }
        history.store_retry.inspect(|retry| requeue.at(retry.at, Priority::Bulk)).is_none()
    }
}

impl History {
    /// Leaves the render of this number in the state. If it cannot, the state stays as it is.
    pub async fn restore(
        &mut self,
        context: &Context,
        parent: &Parent,
        number: i64,
        state: &mut ParentState,
        values: &mut Values,
        requeue: &mut Requeue,
    ) -> Result<HistoryEntry, Obstacle> {
        let entry = stored::find_entry(&parent.status, number).map_err(|why| obstacle(parent, &why))?;
        let shard_labels = parent.shard.labels_for_children(&parent.object);
        let identity = (number, HistorySummary::new(parent, &entry.inputs), shard_labels);
        let inputs = RenderInputs::new(&entry.revision, &identity, false).with_rollback(true);
        if state.render_result(&inputs) == Some(Ok(())) {
            return Ok(entry.clone());
        }
        let earlier = self.restore_failure.take().filter(|failure| failure.0 == inputs);
        let (obstacle, retry) = match earlier.map(|failure| *failure) {
            Some((_, obstacle, retry)) if !retry.is_due(now()) => (obstacle, retry),
            earlier => match load(context, parent, entry, inputs.clone(), state, values).await {
                Ok(()) => return Ok(entry.clone()),
                Err(obstacle) => (obstacle, Retry::after(earlier.map(|failure| failure.2), TRANSIENT, now())),
            },
        };
        // Also for a lost record, since a backup may bring it back.
        requeue.at(retry.at, Priority::Bulk);
        self.restore_failure = Some((inputs, obstacle.clone(), retry).into());
        Err(obstacle)
    }

    /// Deletes the records that `status` no longer lists, or all of them. Any that stay are garbage collected.
    pub async fn remove_dropped(&self, context: &Context, parent: &Parent, status: Option<&Status>) {
        let is_listed = |number| status.is_some_and(|status| status.history.iter().any(|it| it.number == number));
        let unpublished = self.entry.as_deref().filter(|_| status.is_none());
        let stored = parent.status.history.iter().chain(unpublished).filter(|entry| entry.stored);
        let numbers = BTreeSet::from_iter(stored.map(|entry| entry.number));
        for number in numbers.into_iter().filter(|number| !is_listed(*number)) {
            if let Err(error) = context.storage.discard(&subject(parent, number)).await {
                tracing::warn!(parent = %parent.id(), %error, "cannot delete the stored render {number}");
            }
        }
    }
}

async fn load(
    context: &Context,
    parent: &Parent,
    entry: &HistoryEntry,
    inputs: RenderInputs,
    state: &mut ParentState,
    values: &mut Values,
) -> Result<(), Obstacle> {
    let content = stored::read_entry(&context.storage, parent, entry).await.map_err(|why| obstacle(parent, &why))?;
    stored::check_generated(&context.cluster, &content, entry.number).await.map_err(|why| obstacle(parent, &why))?;
    values.mask_stored(content.mask.clone());
    let rules = content.rules();
    let rules = HealthRules { judge: context.packages.extend(rules.judge), ..rules };
    let children = content.children.into_iter().map(|child| (child.digest, child.object));
    state.set_render(parent, inputs, apply::prepare_stored(parent, children)?, rules);
    Ok(())
}

fn obstacle(parent: &Parent, why: &Unrestorable) -> Obstacle {
    let (way_out, failed) = match parent.spec.settings.rollback_to {
        Some(_) => ("remove rollbackTo, or name another render from `rollcall history`", None),
        None => ("fix the spec or the bundle", parent.status.history.first()),
    };
    let failed = failed.map(|failed| format!("{failed} failed: {}", failed.message));
    let (reason, message) = match why {
        Unrestorable::Unreadable(_, Error::Request(_) | Error::Conflict) => (Reason::SourceNotReady, why.to_string()),
        _ => (Reason::VersionNotFound, format!("{why}, so the children are left as they are; {way_out}")),
    };
    Obstacle::with_messages(reason, failed.into_iter().chain([message]).collect())
}
