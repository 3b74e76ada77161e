//! A reconcile's first step: works out what the children should be.

use std::sync::Arc;

use super::intent::{Change, Intent};
use super::interrupt::Interrupt;
use super::objects::change_digest;
use super::package::Resolution;
use super::render::{NotRendered, Renderer};
use super::{Reconciler, delete_hooks};
use crate::api::parent::DeletionPolicy;
use crate::apply::now;
use crate::manifest::Object;
use crate::reconcile::history;
use crate::render::Input;
use crate::status::{Obstacle, Reason};

impl Reconciler<'_> {
    /// Leaves the desired children in the state: the spec's, or those of a render that the parent goes back to.
    pub(super) async fn resolve_and_render(&mut self, change: &mut Change) -> Result<Intent, Interrupt> {
        let (context, parent) = (self.context, self.parent);
        let input = self.read_inputs(change).await?;
        self.note_retry(change);

        // A tenant that its bundle no longer admits must not go on with a stored render.
        let obstacle = if let Err(Intent::Observe { obstacle, .. }) = &input { obstacle.clone() } else { None };
        let is_refused = obstacle.as_ref().is_some_and(|obstacle| obstacle.reason == Reason::Forbidden);
        let target = history::rollback_target(parent, change.digest.as_deref(), change.is_retry);
        if let Some(number) = target.filter(|_| !is_refused) {
            self.builds.cancel();
            let obstacle = obstacle.filter(|obstacle| obstacle.stalled && parent.spec.settings.rollback_to.is_none());
            return Ok(
                match self.history.restore(context, parent, number, self.state, self.values, self.requeue).await {
                    Ok(entry) => Intent::GoBack(entry.into(), obstacle),
                    Err(obstacle) => {
                        let judge = change.package.as_ref().map(|package| package.judge()).unwrap_or_default();
                        Intent::Observe { obstacle: Some(obstacle), judge }
                    }
                },
            );
        }

        let (input, package) = match (input, &change.package) {
            (Ok(input), Some(package)) => (input, package),
            (Ok(_), None) => return Err(Interrupt::Postponed),
            (Err(intent), _) => return Ok(intent),
        };
        let Self { key, client, writer, builds, holds, values, state, requeue, .. } = self;
        let renderer =
            Renderer { context, key, parent, client, writer, package, builds, holds, values, state, requeue };
        Ok(match renderer.render_if_changed(&input, change.is_rollback).await {
            Ok(inputs) => Intent::Apply(inputs),
            Err(NotRendered::Postponed) => return Err(Interrupt::Postponed),
            Err(NotRendered::Waiting { obstacle, has_earlier: true }) => Intent::RepairEarlier(obstacle),
            Err(NotRendered::Failed(obstacle) | NotRendered::Waiting { obstacle, .. }) => {
                Intent::Observe { obstacle: Some(obstacle), judge: package.judge() }
            }
        })
    }

    /// Resolves the package and reads `valuesFrom`. If either fails, the inner error is what to do instead.
    async fn read_inputs(&mut self, change: &mut Change) -> Result<Result<Arc<Input>, Intent>, Interrupt> {
        let (context, key, parent, member) = (self.context, self.key, self.parent, self.member);
        let Self { client, values, requeue, .. } = self;
        let package = match self.resolver.resolve(context, parent, member, self.writer.kind, requeue)? {
            Resolution::Package(package) => change.package.insert(package),
            Resolution::Failed { obstacle, judge } => {
                return Ok(Err(Intent::Observe { obstacle: Some(obstacle), judge }));
            }
            Resolution::UnreachableButApplied { judge } => {
                // Only to learn what must be masked in the status.
                let _ = values.read(context, key, parent, client, requeue).await;
                return Ok(Err(Intent::Observe { obstacle: None, judge }));
            }
        };
        let takes_back = package.rollout().is_some_and(|rollout| rollout.takes_back(member));
        let values_from = match values.read(context, key, parent, client, requeue).await {
            Ok(values_from) => values_from,
            Err(obstacle) => {
                change.is_rollback = takes_back;
                return Ok(Err(Intent::Observe { obstacle: Some(obstacle), judge: package.judge() }));
            }
        };
        let mut input = Input::new(&parent.object, &parent.spec, values_from.layers, package.operator_version.clone());
        let status = &parent.status;
        if parent.spec.settings.tracks_renders() || !status.history.is_empty() || status.rollout.is_some() {
            change.digest = Some(change_digest(parent, package, &input, &values_from.secret_uids));
        }
        let went_back_with = status.rollout.as_ref().and_then(|position| position.rolled_back_with.as_ref());
        change.is_rollback = takes_back || (went_back_with.is_some() && went_back_with == change.digest.as_ref());
        Ok(match self.read_cluster(package, &mut input).await? {
            Ok(()) => Ok(Arc::new(input)),
            Err(obstacle) => Err(Intent::Observe { obstacle: Some(obstacle), judge: package.judge() }),
        })
    }

    /// A request for a retry stands until the status has recorded it, but takes effect once.
    fn note_retry(&mut self, change: &mut Change) {
        let rollout = change.package.as_ref().and_then(|package| package.rollout());
        change.is_retry =
            self.parent.retry_request().is_some() || rollout.is_some_and(|it| it.is_retried_for(self.member));
        if !std::mem::replace(self.is_retrying, change.is_retry) && change.is_retry {
            self.state.retry(now());
            self.builds.cancel();
        }
    }

    /// A deletion needs no package. It does need a readable spec, which has the policy and the account.
    pub(super) async fn prepare_uninstall(&mut self, invalid_spec: Option<Obstacle>) -> Result<Intent, Interrupt> {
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
}
