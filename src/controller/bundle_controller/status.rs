//! Writes a bundle's status and finalizer, far less often than its parents change.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::crd::{self, CrdAttempts};
use super::rollout::{self, RolloutState};
use super::scope::BundleScope;
use crate::api::bundle::BundleStatus;
use crate::api::rollout::RolloutPhase;
use crate::api::{Condition, FINALIZER, ROLLED_OUT, whole_seconds};
use crate::cluster::{Backoff, Entry, Error};
use crate::controller::bundles::{Bundle, Fetched};
use crate::controller::parents::CachedParent;
use crate::manifest::Object;
use crate::rollout::Rollout;
use crate::source;
use crate::status::bundle::{self, BundleObservation, ParentSummary, SourceFault};

/// Between two counts of the parents.
const TICK: Duration = Duration::from_millis(50);
/// Each count goes over every parent, so with a fixed tick a rollout's cost would grow with their square.
const TICK_PER_PARENT: Duration = Duration::from_micros(100);
/// A RolledOut that is True may have to be withdrawn quickly, and a stage's parents wait for the count. Otherwise the
/// tick is this many times as long.
const IN_PROGRESS_FACTOR: u32 = 5;
/// Between two writes, unless the second takes back a claim that no longer holds.
const CONDITION_INTERVAL: Duration = Duration::from_millis(500);
/// Between two writes that change only the counts.
const COUNT_INTERVAL: Duration = Duration::from_secs(2);
/// Between two writes that change only the time of the last fetch. With the default interval that is every fetch.
const FETCH_TIME_INTERVAL: SignedDuration = SignedDuration::from_mins(4);
/// After a request about stored packages has failed.
const STORAGE_RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
struct StatusWriter {
    parents: u32,
    written_at: Option<Instant>,
    /// The revisions in the status when we last agreed with it, or first saw it.
    agreed_revision: Option<(String, String)>,
    /// Since when the status has shown a revision that another shard wrote.
    disagreeing_since: Option<Instant>,
    first_fetch: Option<Instant>,
    crd: CrdAttempts,
    rollout: RolloutState,
}

impl BundleScope<'_> {
    pub(super) async fn status_loop(self) {
        let mut bundles = self.bundles.changed.subscribe();
        let mut fetches = self.source.fetched.subscribe();
        let mut parents = self.context.parents.subscribe(self.name);
        let (mut writer, mut backoff) = (StatusWriter::default(), Backoff::default());
        while let Some(bundle) = self.bundles.get(self.name) {
            let started = Instant::now();
            writer.agreed_revision.get_or_insert_with(|| revisions(&bundle.value.status));
            self.follow_rollout(&mut writer.rollout);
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
            let is_urgent = self.bundles.get(self.name).is_some_and(|bundle| {
                let is_moving = |rollout: Rollout<'_>| rollout.status.phase == RolloutPhase::Progressing;
                is_rolled_out(&bundle.value.status) || bundle.value.rollout().is_some_and(is_moving)
            });
            let pause = TICK_PER_PARENT * writer.parents * if is_urgent { 1 } else { IN_PROGRESS_FACTOR };
            sleep(TICK.max(pause.saturating_sub(started.elapsed()))).await;
        }
    }

    /// Returns how soon to run again if nothing changes.
    async fn update_status(self, bundle: &Bundle, writer: &mut StatusWriter) -> Result<Option<Duration>, Error> {
        let (context, started) = (self.context, Instant::now());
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
        if let Err(error) = self.load_revisions(bundle, &parents).await {
            tracing::warn!(bundle = self.name, %error, "cannot read a stored package");
            return Ok(Some(STORAGE_RETRY));
        }
        let Some(fetched) = fetched else { return Ok(None) };

        let (mut status, recheck) = next_status(bundle, &fetched, kind_problem, sees_all.then_some(&parents));
        let (stored, requeue) = (&bundle.status, recheck.into_iter().chain(writer.crd.retry_in()).min());
        let is_first_fetch = *writer.first_fetch.get_or_insert(fetched.started_at) == fetched.started_at;
        note_fetch(&mut status, stored, &fetched, is_first_fetch);
        // Another shard may have seen the source more recently.
        if writer.agreed_revision != Some(revisions(stored)) && revisions(&status) != revisions(stored) {
            let since = *writer.disagreeing_since.get_or_insert_with(Instant::now);
            if fetched.started_at < since || fetched.error.is_some() {
                self.source.request_fetch();
                return Ok(None);
            }
        }
        let next = bundle.rollout().zip(status.rollout.as_ref()).map(|(it, status)| Rollout { status, ..it });
        if let Err(error) = self.store_revisions(&mut writer.rollout, next, &parents).await {
            tracing::warn!(bundle = self.name, %error, "cannot store a package, so the rollout waits");
            return Ok(Some(STORAGE_RETRY));
        }

        if status != *stored {
            // A change to the bundle may concern a parent without changing its revision, so each must have been reconciled.
            let newly_rolled_out = is_rolled_out(&status)
                && !(is_rolled_out(stored) && stored.observed_generation == status.observed_generation);
            if newly_rolled_out && parents.iter().any(|parent| context.queue.is_pending(&parent.value.member.key)) {
                return Ok(Some(TICK));
            }
            let due = writer.written_at.map(|at| (at + interval(stored, &status)).duration_since(Instant::now()));
            if let Some(wait) = due.filter(|wait| !wait.is_zero() && context.shard.only.is_none()) {
                return Ok(requeue.into_iter().chain([wait]).min());
            }
            writer.written_at = Some(Instant::now());
            let resource = &self.bundles.store.resource;
            self.bundles
                .store
                .cache_answer(&context.cluster.write_status(resource, &bundle.header, json!(status)).await?);
            self.follow_rollout(&mut writer.rollout);
            self.announce_rollout(bundle, &status).await;
        }
        (writer.agreed_revision, writer.disagreeing_since) = (Some(revisions(&status)), None);
        if self.source.latest().is_some_and(|latest| Arc::ptr_eq(&latest, &fetched) && latest.loaded.is_some()) {
            self.source.replaced.lock().take();
        }
        if sees_all {
            self.discard_revisions(&mut writer.rollout, &parents).await;
        }
        self.source.status_current_at.send_replace(Some(started));
        Ok(requeue)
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

/// Also returns how soon time alone changes it. `parents` is None if not all of them can be seen.
fn next_status(
    bundle: &Bundle,
    fetched: &Fetched,
    kind_problem: Option<(&'static str, String)>,
    parents: Option<&Vec<Arc<Entry<CachedParent>>>>,
) -> (BundleStatus, Option<Duration>) {
    let summaries = parents.map(|parents| {
        Vec::from_iter(parents.iter().map(|parent| ParentSummary {
            key: &parent.value.member.key,
            choice: &parent.value.choice,
            revision: parent.value.revision.as_deref(),
            ready: parent.value.ready,
        }))
    });
    let fault = |error: &source::Error| match error {
        source::Error::Unreachable(_) | source::Error::Throttled(..) => SourceFault::Unreachable,
        source::Error::Unverified(_) => SourceFault::Unverified,
        source::Error::Invalid(_) => SourceFault::Invalid,
    };
    let observation = BundleObservation {
        generation: bundle.header.generation().unwrap_or_default(),
        repository: fetched.repository.as_deref(),
        error: fetched.error.as_ref().map(|error| (fault(error), error.to_string())),
        kind_problem,
        parents: summaries,
        deleting: bundle.header.is_terminating(),
        source_revision: &|version| fetched.source_revisions.of(version).to_owned(),
    };
    let (mut recheck_at, now) = (None, Timestamp::now());
    let advance = |offered: &BundleStatus| {
        // Only a controller that sees every parent can take a rollout on.
        let Some(parents) = parents else { return bundle.rollout().map(|rollout| rollout.status.clone()) };
        let (status, time) = rollout::advance(bundle, fetched, offered, parents)?;
        recheck_at = time;
        Some(status)
    };
    let status = bundle::fold(observation, &bundle.status, advance, now);
    (status, recheck_at.map(|time| Duration::try_from(time.duration_since(now)).unwrap_or_default()))
}

/// Adds when the source was fetched, and for which request. The time alone is seldom worth a write, and never at a start.
fn note_fetch(status: &mut BundleStatus, stored: &BundleStatus, fetched: &Fetched, is_first_fetch: bool) {
    (status.last_fetched_at, status.last_handled_fetch) = (stored.last_fetched_at, fetched.request.clone());
    let Some(time) = fetched.succeeded_at.map(whole_seconds) else { return };
    let is_stale = stored.last_fetched_at.is_none_or(|shown| time.duration_since(shown) >= FETCH_TIME_INTERVAL);
    if status != stored || (is_stale && !is_first_fetch) {
        status.last_fetched_at = stored.last_fetched_at.max(Some(time));
    }
}

fn revisions(status: &BundleStatus) -> (String, String) {
    (status.revision.clone(), status.source_revision.clone())
}

fn is_rolled_out(status: &BundleStatus) -> bool {
    Condition::find(&status.conditions, ROLLED_OUT).is_some_and(Condition::is_true)
}

/// How long after the last write this change may be written.
fn interval(stored: &BundleStatus, next: &BundleStatus) -> Duration {
    let headline = |status: &BundleStatus| {
        let conditions: Vec<_> =
            status.conditions.iter().map(|condition| (condition.status, condition.reason.clone())).collect();
        (status.observed_generation, revisions(status), status.last_handled_fetch.clone(), conditions)
    };
    match () {
        () if is_rolled_out(stored) && !is_rolled_out(next) => Duration::ZERO,
        () if rollout::decisions(stored.rollout.as_ref()) != rollout::decisions(next.rollout.as_ref()) => {
            Duration::ZERO
        }
        () if headline(stored) != headline(next) => CONDITION_INTERVAL,
        () => COUNT_INTERVAL,
    }
}
