//! A parent's renders: which one is to run, when a new one has failed, and which are kept to go back to.
//!
//! `status.history` is the only record. A failure is written there before the parent goes back, so a restart at any
//! step neither forgets it nor applies the failed render again.
//!
//! ```text
//! new inputs --> Progressing --> Ready, for good
//!                     |            ^
//!                     v            | the children recover
//!                  Failed ---------+
//!                     |
//!                     v  onFailure: Rollback
//!                rolledBack: its fallback runs, until the inputs change or someone asks for a retry
//! ```

use super::parent::Parent;
use super::timing::{Now, Priority, Requeue};
use crate::api::history::{HistoryEntry, Outcome};
use crate::api::parent::FailurePolicy;
use crate::api::{Status, whole_seconds};
use crate::health::Health;
use crate::status::deadline::{self, Stall, span};
use crate::status::{Obstacle, Reason};

/// The stored render that a parent is to run in place of its spec's.
///
/// `inputs` is the digest of what the spec now asks for, unless that is not known, as while the source is down.
pub(crate) fn rollback_target(parent: &Parent, inputs: Option<&str>, is_retry: bool) -> Option<i64> {
    let is_unchanged = |newest: &&HistoryEntry| inputs.is_none_or(|inputs| inputs == newest.inputs && !is_retry);
    let failed = parent.status.history.first().filter(|newest| newest.rolled_back).filter(is_unchanged);
    parent.spec.settings.rollback_to.or(failed.and_then(|failed| failed.fallback))
}

/// The entry of the spec's render, which is about to be applied: the newest if it is the same, and else a new one.
///
/// `render` has the inputs and the package. `earlier` is what this returned last time, which the status may still lack.
pub(crate) fn entry_for(
    parent: &Parent,
    render: HistoryEntry,
    earlier: Option<HistoryEntry>,
    is_retry: bool,
    now: Now,
) -> HistoryEntry {
    let Status { history, current_render, .. } = &parent.status;
    let is_same = |entry: &&HistoryEntry| {
        entry.inputs == render.inputs
            && *current_render == Some(entry.number)
            && !(is_retry && entry.outcome == Outcome::Failed)
    };
    let entry = history.first().filter(is_same).cloned().unwrap_or_else(|| {
        let running = history.iter().find(|entry| Some(entry.number) == *current_render);
        HistoryEntry {
            number: history.first().map_or(1, |newest| newest.number.saturating_add(1)),
            applied_at: whole_seconds(now.timestamp),
            fallback: running.and_then(|it| if it.outcome == Outcome::Ready { Some(it.number) } else { it.fallback }),
            ..render
        }
    });
    match earlier.filter(|earlier| (earlier.number, &earlier.inputs) == (entry.number, &entry.inputs)) {
        Some(earlier) => {
            HistoryEntry { applied_at: earlier.applied_at, stored: entry.stored || earlier.stored, ..entry }
        }
        None => entry,
    }
}

/// Which render a reconcile has observed.
#[derive(Clone, Debug, Default)]
pub(crate) enum Observed {
    /// None that the history knows: the spec did not render, its changes are held, or no history is asked for.
    #[default]
    Other,
    Spec(HistoryEntry),
    Stored(i64),
}

/// The history after a reconcile.
pub(super) struct Recorded {
    pub entries: Vec<HistoryEntry>,
    pub current_render: Option<i64>,
    /// Overrides what the children alone would make Ready say.
    pub failure: Option<Obstacle>,
}

/// `status` is what the children alone give. `is_fresh` is false while a watch is broken, and then nothing fails.
pub(super) fn record(
    parent: &Parent,
    observed: &Observed,
    status: &Status,
    is_fresh: bool,
    requeue: &mut Requeue,
    now: Now,
) -> Recorded {
    let (mut entries, mut current_render) = (parent.status.history.clone(), parent.status.current_render);
    let mut failure = None;
    match observed {
        Observed::Other => {}
        Observed::Spec(entry) => {
            let mut entry = entry.clone();
            entries.retain(|other| other.number != entry.number);
            failure = judge(parent, &mut entry, &entries, status, is_fresh, requeue, now);
            current_render = Some(entry.number);
            entries.insert(0, entry);
        }
        Observed::Stored(number) => {
            current_render = Some(*number);
            let running = entries.iter().position(|entry| entry.number == *number);
            match (running, parent.spec.settings.rollback_to) {
                (Some(at), None) => {
                    let is_healthy =
                        status.children.iter().all(|it| it.health == Health::Current && it.spec_up_to_date);
                    let health = if is_healthy { "is healthy" } else { "is not healthy" };
                    failure = Some(rolled_back(&entries[0], &format!("{} runs instead, and {health}", entries[at])));
                }
                (Some(at), Some(_)) if status.healthy => mark_ready(&mut entries[at]),
                _ => {}
            }
        }
    }
    for entry in entries.iter_mut().filter(|it| it.outcome == Outcome::Progressing) {
        if Some(entry.number) != current_render {
            entry.outcome = Outcome::Superseded;
        }
    }
    trim(parent, &mut entries, current_render);
    Recorded { current_render: current_render.filter(|_| !entries.is_empty()), entries, failure }
}

fn mark_ready(entry: &mut HistoryEntry) {
    (entry.outcome, entry.message, entry.rolled_back) = (Outcome::Ready, String::new(), false);
}

/// Updates the outcome of the spec's render.
fn judge(
    parent: &Parent,
    entry: &mut HistoryEntry,
    older: &[HistoryEntry],
    status: &Status,
    is_fresh: bool,
    requeue: &mut Requeue,
    now: Now,
) -> Option<Obstacle> {
    let settings = &parent.spec.settings;
    if status.healthy || entry.outcome == Outcome::Ready {
        mark_ready(entry);
        return None;
    }
    let (deadline, fails_at) =
        (settings.deadline(), deadline::fails_at(entry.applied_at, settings.deadline(), Stall::of(status))?);
    let expires_at = deadline::expires_at(entry.applied_at, deadline);
    for time in expires_at.into_iter().chain([fails_at]).filter(|time| *time > now.timestamp) {
        requeue.at(now.instant_after(time), Priority::Health);
    }
    if now.timestamp < fails_at || !(is_fresh || entry.outcome == Outcome::Failed) {
        return None;
    }
    let missed = deadline.filter(|_| expires_at.is_some_and(|time| time <= now.timestamp));
    let missed = missed.map(|deadline| format!("not Ready within {}", span(deadline)));
    entry.outcome = Outcome::Failed;
    entry.message = Vec::from_iter(missed.iter().cloned().chain([deadline::cause(status)])).join(": ");

    let fallback = older.iter().find(|it| Some(it.number) == entry.fallback && it.stored);
    let why_not_back = match (settings.on_failure, fallback, entry.fallback) {
        (FailurePolicy::Hold, ..) => "",
        (FailurePolicy::Rollback, Some(fallback), _) => {
            entry.rolled_back = true;
            requeue.at(now.instant, Priority::Health);
            return Some(rolled_back(entry, &format!("going back to {fallback}")));
        }
        (FailurePolicy::Rollback, None, None) => ", and there is no earlier render that was Ready to go back to",
        (FailurePolicy::Rollback, None, Some(_)) => ", and the last render that was Ready is not stored",
    };
    missed.map(|missed| Obstacle::new(Reason::DeadlineExceeded, format!("{entry} was {missed}{why_not_back}")))
}

fn rolled_back(failed: &HistoryEntry, what_runs: &str) -> Obstacle {
    let way_out = "fix the spec or the bundle, or try it again with `rollcall retry`".to_owned();
    let messages = vec![format!("{failed} failed: {}", failed.message), what_runs.to_owned(), way_out];
    Obstacle::with_messages(Reason::RolledBack, messages)
}

/// Drops the oldest entries, but never one that runs or that the parent may yet have to go back to.
fn trim(parent: &Parent, entries: &mut Vec<HistoryEntry>, current_render: Option<i64>) {
    let (settings, Some(newest)) = (&parent.spec.settings, entries.first()) else { return };
    let is_back = settings.rollback_to.is_some() || newest.rolled_back;
    if !settings.tracks_renders() && !is_back {
        return entries.clear();
    }
    let limit = settings.history_limit();
    let fallback = newest.fallback.filter(|_| newest.outcome != Outcome::Ready && (limit > 0 || newest.rolled_back));
    let needed = [Some(newest.number), current_render, fallback, settings.rollback_to];
    let is_needed = |entry: &HistoryEntry| needed.contains(&Some(entry.number));
    let mut room = limit.saturating_sub(entries.iter().filter(|entry| is_needed(entry)).count());
    entries.retain(|entry| is_needed(entry) || room.checked_sub(1).inspect(|left| room = *left).is_some());
}

#[cfg(test)]
mod tests;
