//! Runs a parent's builds in the background, so that a slow chart occupies no worker.

use std::ops::RangeInclusive;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::oneshot;

use super::package::ResolvedPackage;
use crate::apply::now;
use crate::backoff::TRANSIENT;
use crate::cluster::{Cluster, Task};
use crate::controller::context::Context;
use crate::controller::queue::Key;
use crate::plan::Rights;
use crate::reconcile::{Parent, Priority, RenderInputs, Requeue, Retry};
use crate::render::{Build, Input};
use crate::status::{Obstacle, Reason};
use crate::stored::{self, BuildFailure, Builder, Output, Previous};

/// A chart that fails may work later with the same inputs, since it can look at the cluster. No event tells when.
const RETRY_AFTER_FAILURE: RangeInclusive<Duration> = Duration::from_secs(30)..=Duration::from_secs(600);

/// Builds whose result is not stored yet. Dropping this stops them.
pub(super) struct PendingBuild {
    pub inputs: RenderInputs,
    pub digest: String,
    pub previous: Previous,
    rights: Rights,
    builds: Arc<[Build]>,
    step: Step,
    /// The last failure, which is reported until a build succeeds.
    failure: Option<(Obstacle, Retry)>,
}

enum Step {
    Idle,
    Running { result: oneshot::Receiver<Result<Output, BuildFailure>>, _task: Task },
    Done(Output),
}

impl PendingBuild {
    pub fn new(parent: &Parent, inputs: RenderInputs, builds: Vec<Build>, previous: Previous) -> Self {
        let (digest, rights) = (stored::digest(&builds), parent.rights.clone());
        Self { inputs, digest, previous, rights, builds: builds.into(), step: Step::Idle, failure: None }
    }

    /// Takes over the run or the result of `old` if it would give the same, as after a change of patches.
    pub fn continuing(self, old: Self) -> Self {
        let is_same_past = match (&self.previous, &old.previous) {
            (Previous::Stored(new), Previous::Stored(old)) => new == old,
            pair => matches!(pair, (Previous::Unknown { .. }, Previous::Unknown { .. })),
        };
        let is_same = is_same_past && (&self.digest, &self.rights) == (&old.digest, &old.rights);
        if is_same { Self { previous: old.previous, step: old.step, ..self } } else { self }
    }

    /// Forgets any result, since more has been learnt of the render before it.
    pub fn restart(&mut self, previous: Previous) {
        (self.previous, self.step) = (previous, Step::Idle);
    }

    pub fn has_charts(&self) -> bool {
        self.builds.iter().any(Build::is_chart)
    }

    /// Takes the result, if the builds have succeeded.
    pub fn poll(&mut self, requeue: &mut Requeue) -> Option<Output> {
        if let Step::Running { result, .. } = &mut self.step {
            self.step = match result.try_recv().ok()? {
                Ok(output) => Step::Done(output),
                Err(BuildFailure { obstacle, is_transient }) => {
                    let delays = if is_transient { TRANSIENT } else { RETRY_AFTER_FAILURE };
                    let earlier = self.failure.take().map(|(_, retry)| retry);
                    self.failure = Some((obstacle, Retry::after(earlier, delays, now())));
                    Step::Idle
                }
            };
        }
        if let Step::Done(output) = std::mem::replace(&mut self.step, Step::Idle) {
            return Some(output);
        }
        if let Some((_, retry)) = self.failure.as_ref().filter(|(_, retry)| !retry.is_due(now())) {
            requeue.at(retry.at, Priority::Bulk);
        }
        None
    }

    /// Keeps a result that cannot be stored yet.
    pub fn put_back(&mut self, output: Output) {
        (self.step, self.failure) = (Step::Done(output), None);
    }

    pub fn is_due(&self) -> bool {
        matches!(self.step, Step::Idle) && self.failure.as_ref().is_none_or(|(_, retry)| retry.is_due(now()))
    }

    pub fn failure(&self) -> Option<&Obstacle> {
        self.failure.as_ref().map(|(obstacle, _)| obstacle)
    }

    /// The parent is queued when the builds have ended.
    pub fn start(
        &mut self,
        context: &Arc<Context>,
        key: &Key,
        parent: &Parent,
        client: &Cluster,
        package: &ResolvedPackage,
        input: Arc<Input>,
    ) {
        let (supervisor, (sender, result)) = (&context.cluster.supervisor, oneshot::channel());
        let (context, key, client, version) = (context.clone(), key.clone(), client.clone(), package.version.clone());
        let parent = Parent::new(parent.object.clone(), parent.spec.clone(), parent.shard.clone());
        let (builds, previous) = (self.builds.clone(), self.previous.clone());
        let allows_chart_values = package.allows_chart_values;
        let work = async move {
            let Ok(package) = &version.package else { return };
            let builder = Builder {
                tools: &context.tools,
                cluster: &context.cluster,
                client: &client,
                discovery: &context.discovery,
                parent: &parent,
                package,
                input: &input,
                builds: &builds,
                allows_chart_values,
            };
            context.metrics.builds.inc();
            // A bug that one parent meets must not stop the others.
            let crashed = |_| Err(Obstacle::new(Reason::RenderFailed, "rendering crashed").into());
            let _ = sender.send(AssertUnwindSafe(builder.run(&previous)).catch_unwind().await.unwrap_or_else(crashed));
            context.queue.add(&key, Priority::Change);
        };
        self.step = Step::Running { result, _task: supervisor.spawn("a build", work) };
    }
}
