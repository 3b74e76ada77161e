//! Decides whether a status is written now, later or not at all, and whether it is worth an Event.

use std::collections::BTreeMap;
use std::time::Duration;

use super::history::{self, Observed};
use super::parent::Parent;
use super::timing::{Now, Priority, RateLimit, Requeue};
use crate::api::{ConditionStatus, Status};
use crate::backoff::Backoff;
use crate::rollout::{Member, Rollout};
use crate::status::{self, Grace, Observation, Obstacle, Reason};

const STATUS_BURST: u32 = 10;
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
const EVENT_BURST: u32 = 20;
const EVENT_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Publisher {
    grace: Grace,
    writes: RateLimit,
    events: RateLimit,
    broken_watch: Backoff,
}

pub(crate) enum Publish {
    /// The stored status is right.
    Unchanged,
    /// It is not, but the write should wait. A requeue is set.
    Deferred,
    Write(Box<Status>),
}

/// Which change an observation is of.
#[derive(Default)]
pub(crate) struct Progress<'a> {
    pub render: Observed,
    /// The commit or the digest that the package came from. None if the package is not known.
    pub source_revision: Option<&'a str>,
    /// The request for a retry that this reconcile has acted on.
    pub retry: Option<&'a str>,
    /// Set if the package was chosen by its bundle's rollout.
    pub rollout: Option<(Rollout<'a>, &'a Member)>,
    /// Whether the package is known, and no rollout has chosen it.
    pub is_unstaged: bool,
    /// The digest of the inputs, if the render takes a rollout's change back.
    pub rolled_back_with: Option<&'a str>,
    /// `status.generated`, if the package has such values.
    pub generated: Option<BTreeMap<String, String>>,
}

/// The status for an observation, with the parent's history and its part in a rollout.
fn fold(
    parent: &Parent,
    mut observation: Observation,
    progress: &Progress<'_>,
    is_fresh: bool,
    requeue: &mut Requeue,
    now: Now,
) -> Status {
    let previous = &parent.status;
    let mut status = status::fold(&observation, previous, now.timestamp);
    let recorded = history::record(parent, &progress.render, &status, is_fresh, requeue, now);
    if let Some(failure) = recorded.failure {
        observation.obstacles.push(failure);
        status = status::fold(&observation, previous, now.timestamp);
    }
    (status.history, status.current_render) = (recorded.entries, recorded.current_render);
    progress.retry.inspect(|retry| status.last_handled_retry = (*retry).to_owned());
    progress.generated.iter().for_each(|generated| status.generated.clone_from(generated));
    // A commit that leaves the package as it is must not cost every parent a write.
    let is_news = status.revision != previous.revision || (previous.source_revision.is_empty() && status != *previous);
    if let Some(source_revision) = progress.source_revision.filter(|_| is_news) {
        source_revision.clone_into(&mut status.source_revision);
    }
    if let Some((rollout, member)) = progress.rollout {
        status.rollout = rollout.position(member, &status, progress.rolled_back_with, now.timestamp);
    } else if progress.is_unstaged && status.revision != previous.revision {
        status.rollout = None;
    }
    status
}

impl Publisher {
    /// Folds an observation into a status. `are_watches_live` says whether all that it rests on is known to be fresh.
    pub fn decide(
        &mut self,
        parent: &Parent,
        mut observation: Observation,
        progress: &Progress<'_>,
        are_watches_live: bool,
        requeue: &mut Requeue,
        now: Now,
    ) -> Publish {
        let (previous, generation) = (&parent.status, parent.generation());
        if are_watches_live {
            self.broken_watch = Backoff::default();
        } else {
            requeue.with_backoff(&mut self.broken_watch, now);
            requeue.has_broken_watch = true;
            // A Ready that was already claimed stands. A new one may not rest on a stale cache.
            if !(previous.is_ready(generation) && previous.revision == observation.revision) {
                let message = "a watch is broken, so what is known may be stale";
                observation.obstacles.push(Obstacle::new(Reason::AwaitingStatus, message));
            }
        }
        let status = fold(parent, observation, progress, are_watches_live, requeue, now);
        let held_until = self.grace.holds_until(&status, now.timestamp);
        if status == *previous {
            return Publish::Unchanged;
        }
        if let Some(until) = held_until {
            requeue.at(now.instant_after(until), Priority::Health);
            requeue.awaits_child_status = true;
            return Publish::Deferred;
        }
        // A flapping child slows its parent's writes down, but never the one that withdraws Ready.
        let is_urgent = (previous.healthy && !status.healthy) || previous.observed_generation != generation;
        if let Err(at) = self.writes.take(STATUS_BURST, STATUS_INTERVAL, now.instant)
            && !is_urgent
        {
            requeue.at(at, Priority::Health);
            return Publish::Deferred;
        }
        Publish::Write(Box::new(status))
    }

    /// Whether the step from the parent's status to this newly written one gets an Event.
    pub fn needs_event(&mut self, parent: &Parent, written: &Status, now: Now) -> bool {
        is_notable(&parent.status, written) && self.events.take(EVENT_BURST, EVENT_INTERVAL, now.instant).is_ok()
    }
}

/// Whether Ready has changed, or the parent has stalled. A new parent's way to its first Ready is not notable.
fn is_notable(previous: &Status, status: &Status) -> bool {
    let stall = |status: &Status| {
        let ready = status.ready().filter(|_| status.is_stalled(status.observed_generation));
        ready.map(|ready| (ready.reason.clone(), status.observed_generation))
    };
    let ready = |status: &Status| status.ready().map_or(ConditionStatus::Unknown, |ready| ready.status);
    match (ready(previous), ready(status)) {
        _ if stall(status).is_some() => stall(status) != stall(previous),
        (ConditionStatus::True, now) => now != ConditionStatus::True,
        (ConditionStatus::False, now) => now == ConditionStatus::True,
        // Without a version there is no record of having been Ready, but a later generation is no first install.
        (ConditionStatus::Unknown, now) => {
            now != ConditionStatus::Unknown
                && (!previous.last_ready_version.is_empty() || previous.observed_generation > 1)
        }
    }
}
