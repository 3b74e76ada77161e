//! Writes a bundle's status and finalizer, far less often than its parents change.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::crd::{self, CrdAttempts};
use super::scope::BundleScope;
use crate::api::bundle::BundleStatus;
use crate::api::{Condition, FINALIZER, ROLLED_OUT};
use crate::cluster::{Backoff, Error};
use crate::controller::bundles::Bundle;
use crate::manifest::Object;
use crate::status::bundle::{self, BundleObservation, ParentSummary};

/// Between two counts of the parents.
const TICK: Duration = Duration::from_millis(50);
/// Each count goes over every parent, so with a fixed tick a rollout's cost would grow with their square.
const TICK_PER_PARENT: Duration = Duration::from_micros(100);
/// A RolledOut that is True may have to be withdrawn quickly. While it is False, the tick is this many times as long.
const IN_PROGRESS_FACTOR: u32 = 5;
/// Between two writes, unless the second takes back a claim that no longer holds.
const CONDITION_INTERVAL: Duration = Duration::from_millis(500);
/// Between two writes that change only the counts.
const COUNT_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
struct StatusWriter {
    parents: u32,
    written_at: Option<Instant>,
    /// The revision in the status when we last agreed with it.
    agreed_revision: Option<String>,
    /// Since when the status has shown a revision that another shard wrote.
    disagreeing_since: Option<Instant>,
    crd: CrdAttempts,
}

impl BundleScope<'_> {
    pub(super) async fn status_loop(self) {
        let mut bundles = self.bundles.changed.subscribe();
        let mut fetches = self.source.fetched.subscribe();
        let mut parents = self.context.parents.subscribe(self.name);
        let (mut writer, mut backoff) = (StatusWriter::default(), Backoff::default());
        while let Some(bundle) = self.bundles.get(self.name) {
            let started = Instant::now();
            let requeue = match self.update_status(&bundle.value, &mut writer).await {
                Ok(requeue) => {
                    backoff = Backoff::default();
                    requeue
                }
                Err(error) => {
                    let pause = backoff.next();
                    if error.is_conflict() || error.is_not_found() {
                        // The watch is about to bring the newer bundle.
                        Some(pause)
                    } else {
                        tracing::warn!(bundle = self.name, %error, "cannot write to the bundle");
                        sleep(pause).await;
                        Some(Duration::ZERO)
                    }
                }
            };
            let any_change = async {
                tokio::select! {
                    _ = bundles.changed() => {}
                    _ = fetches.changed() => {}
                    _ = parents.changed() => {}
                }
            };
            let _ = timeout(requeue.unwrap_or(Duration::MAX), any_change).await;
            let claims = self.bundles.get(self.name).is_some_and(|bundle| is_rolled_out(&bundle.value.status));
            let pause = TICK_PER_PARENT * writer.parents * if claims { 1 } else { IN_PROGRESS_FACTOR };
            sleep(TICK.max(pause.saturating_sub(started.elapsed()))).await;
        }
    }

    /// Returns how soon to run again if nothing changes.
    async fn update_status(self, bundle: &Bundle, writer: &mut StatusWriter) -> Result<Option<Duration>, Error> {
        let context = self.context;
        // A controller for one namespace does not see every parent, so it reports on none.
        let sees_all = context.shard.namespace.is_empty();
        let fetched = self.source.latest().filter(|fetched| fetched.is_for(bundle));
        let kind_problem = match &fetched {
            Some(fetched) => self.kind_problem(bundle, fetched, &mut writer.crd).await,
            None => None,
        };
        if !self.parents_are_known() {
            return Ok(Some(TICK));
        }
        let parents = context.parents.of_bundle(self.name);
        writer.parents = parents.len().try_into().unwrap_or(u32::MAX);
        if sees_all && self.update_finalizer(bundle, !parents.is_empty()).await? {
            return Ok(Some(Duration::ZERO));
        }
        let Some(fetched) = fetched else { return Ok(None) };

        let summaries = parents.iter().map(|parent| ParentSummary {
            key: &parent.value.key,
            choice: &parent.value.choice,
            revision: parent.value.revision.as_deref(),
            ready: parent.value.ready,
        });
        let observation = BundleObservation {
            generation: bundle.header.generation().unwrap_or_default(),
            repository: fetched.repository.as_deref(),
            error: fetched
                .error
                .as_ref()
                .map(|error| (matches!(error, crate::source::Error::Unreachable(_)), error.to_string())),
            kind_problem,
            parents: sees_all.then(|| summaries.collect()),
            deleting: bundle.header.is_terminating(),
        };
        let retry_crd = writer.crd.retry_in();
        let (status, stored) = (bundle::fold(observation, &bundle.status, Timestamp::now()), &bundle.status);
        if status == *stored {
            (writer.agreed_revision, writer.disagreeing_since) = (Some(status.revision), None);
            return Ok(retry_crd);
        }
        // Another shard may have seen the source more recently.
        if writer.agreed_revision.as_ref().is_some_and(|agreed| *agreed != stored.revision)
            && status.revision != stored.revision
        {
            let since = *writer.disagreeing_since.get_or_insert_with(Instant::now);
            if fetched.started_at < since || fetched.error.is_some() {
                self.source.request_fetch();
                return Ok(None);
            }
        }
        // A change to the bundle may concern a parent without changing its revision, so each must have been reconciled.
        let newly_rolled_out = is_rolled_out(&status)
            && !(is_rolled_out(stored) && stored.observed_generation == status.observed_generation);
        if newly_rolled_out && parents.iter().any(|parent| context.queue.is_pending(&parent.value.key)) {
            return Ok(Some(TICK));
        }
        let due = writer.written_at.map(|at| (at + interval(stored, &status)).duration_since(Instant::now()));
        if let Some(wait) = due.filter(|wait| !wait.is_zero()) {
            return Ok(Some(wait));
        }
        writer.written_at = Some(Instant::now());
        let written = context.cluster.write_status(&self.bundles.store.resource, &bundle.header, json!(status)).await?;
        self.bundles.store.cache_answer(&written);
        (writer.agreed_revision, writer.disagreeing_since) = (Some(status.revision), None);
        Ok(retry_crd)
    }

    /// Whether every kind that can be this bundle's parent is watched, so that none is missed in the count.
    fn parents_are_known(self) -> bool {
        let (parents, everywhere) = (&self.context.parents, self.context.shard.namespace.is_empty());
        let crds = self.bundles.crds.indexed(self.name);
        let mut own_kinds = crds.iter().filter_map(|crd| crd::served(&crd.value));
        let mut kinds = parents.kinds();
        kinds.retain(|kind| kind.bundle.as_deref().is_none_or(|bundle| bundle == self.name));
        own_kinds.all(|own| !everywhere || parents.kind(&own.kind).is_some())
            && kinds.iter().all(|kind| kind.store.is_live())
    }

    /// Gives the bundle a finalizer exactly while it has parents. Returns whether it wrote.
    async fn update_finalizer(self, bundle: &Bundle, in_use: bool) -> Result<bool, Error> {
        let finalizers = bundle.header["metadata"]["finalizers"].items();
        let held = finalizers.iter().any(|finalizer| finalizer == FINALIZER);
        if held == in_use || (in_use && bundle.header.is_terminating()) {
            return Ok(false);
        }
        let ours = in_use.then(|| FINALIZER.into());
        let finalizers: Vec<_> =
            finalizers.iter().filter(|finalizer| *finalizer != FINALIZER).cloned().chain(ours).collect();
        let patch =
            json!({"metadata": {"resourceVersion": bundle.header.meta("resourceVersion"), "finalizers": finalizers}});
        let written = self.context.cluster.merge_patch(&self.bundles.store.resource, &bundle.header, &patch).await?;
        self.bundles.store.cache_answer(&written);
        Ok(true)
    }
}

fn is_rolled_out(status: &BundleStatus) -> bool {
    Condition::find(&status.conditions, ROLLED_OUT).is_some_and(Condition::is_true)
}

/// How long after the last write this change may be written.
fn interval(stored: &BundleStatus, next: &BundleStatus) -> Duration {
    let headline = |status: &BundleStatus| {
        let conditions: Vec<_> =
            status.conditions.iter().map(|condition| (condition.status, condition.reason.clone())).collect();
        (status.observed_generation, status.revision.clone(), conditions)
    };
    match () {
        () if is_rolled_out(stored) && !is_rolled_out(next) => Duration::ZERO,
        () if headline(stored) != headline(next) => CONDITION_INTERVAL,
        () => COUNT_INTERVAL,
    }
}
