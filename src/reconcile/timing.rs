//! The time as an argument, and what is computed from it: requeues, retries and rate limits.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::backoff::{Backoff, TRANSIENT};

/// How soon to requeue while waiting for something that sends no event.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The monotonic clock for delays, and the wall clock for what is compared with objects or written to them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub instant: Instant,
    pub timestamp: Timestamp,
}

impl Now {
    /// When the next delay of `backoff` ends. The clock's microseconds are as good a jitter as a random number.
    pub fn after(self, backoff: &mut Backoff, range: RangeInclusive<Duration>) -> Instant {
        let jitter = f64::from(self.timestamp.subsec_microsecond().rem_euclid(1000)) / 1000.0;
        self.instant + backoff.delay(range, jitter)
    }

    /// Just past `time`, so that a reconcile at that instant finds the time reached.
    pub fn instant_after(self, time: Timestamp) -> Instant {
        self.instant
            + Duration::try_from(time.duration_since(self.timestamp)).unwrap_or_default()
            + Duration::from_millis(1)
    }
}

/// Why a parent is queued, most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// A child changed, so Ready may be out of date.
    Health,
    /// The parent itself changed.
    Change,
    /// It is one of many: the bundle changed, the controller started, or a failure is retried.
    Bulk,
}

impl Priority {
    pub const ALL: [Self; 3] = [Self::Health, Self::Change, Self::Bulk];
}

/// What a reconcile tells the work queue.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Requeue {
    /// One timer for each priority: a parent that waits behind bulk work must still move up when its health is due.
    timers: [Option<Instant>; 3],
    /// The status is held back until a child's controller has reported.
    pub awaits_child_status: bool,
    /// A watch that the parent relies on is broken. Its recovery should end the backoff.
    pub has_broken_watch: bool,
    /// The stored status is what this reconcile found. Until then, its Ready may be about to change.
    pub status_is_published: bool,
}

impl Requeue {
    /// Asks for another reconcile no later than `time`.
    pub fn at(&mut self, time: Instant, priority: Priority) {
        let timer = &mut self.timers[priority as usize];
        *timer = Some(timer.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn after(&mut self, delay: Duration, now: Now) {
        self.at(now.instant + delay, Priority::Bulk);
    }

    /// For a failure whose end sends no event, such as a missing right.
    pub fn with_backoff(&mut self, backoff: &mut Backoff, now: Now) {
        self.at(now.after(backoff, TRANSIENT), Priority::Bulk);
    }

    pub fn timers(&self) -> impl Iterator<Item = (Instant, Priority)> + use<> {
        self.timers.into_iter().zip(Priority::ALL).filter_map(|(time, priority)| Some((time?, priority)))
    }
}

/// When a failed request may be sent again. Events do not bring that forward.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Retry {
    pub at: Instant,
    backoff: Backoff,
}

impl Retry {
    /// The retry after one more failure.
    pub fn after(earlier: Option<Self>, range: RangeInclusive<Duration>, now: Now) -> Self {
        let mut backoff = earlier.map(|earlier| earlier.backoff).unwrap_or_default();
        Self { at: now.after(&mut backoff, range), backoff }
    }

    /// A retry that is due at once.
    pub fn immediately(now: Now) -> Self {
        Self { at: now.instant, backoff: Backoff::default() }
    }

    pub fn failures(self) -> u8 {
        self.backoff.failures()
    }

    pub fn is_due(self, now: Now) -> bool {
        now.instant >= self.at
    }
}

/// A token bucket: allows a burst, and after that one use in each interval.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RateLimit {
    full_at: Option<Instant>,
}

impl RateLimit {
    /// Takes a token, or says when there will be one.
    pub fn take(&mut self, burst: u32, interval: Duration, now: Instant) -> Result<(), Instant> {
        let full_at = self.full_at.map_or(now, |at| at.max(now));
        let shortfall = (full_at - now).saturating_sub(interval * (burst - 1));
        if !shortfall.is_zero() {
            return Err(now + shortfall);
        }
        self.full_at = Some(full_at + interval);
        Ok(())
    }
}

/// A short wait for something that is about to arrive, to spare a status write that would at once be replaced.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BriefWait {
    since: Option<Instant>,
}

impl BriefWait {
    /// Starts the wait if need be. It is shorter for a parent that is Ready, since that may have stopped being true.
    pub fn continues(&mut self, is_ready: bool, now: Now) -> bool {
        let limit = Duration::from_secs(if is_ready { 3 } else { 10 });
        now.instant < *self.since.get_or_insert(now.instant) + limit
    }

    /// Like [`Self::continues`] while `awaited` is true. Otherwise the next wait starts afresh.
    pub fn continues_if(&mut self, awaited: bool, is_ready: bool, now: Now) -> bool {
        self.since.take_if(|_| !awaited);
        awaited && self.continues(is_ready, now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_rate_limit_gives_a_burst_and_then_a_steady_rate() {
        let (mut limit, start) = (RateLimit::default(), Instant::now());
        let taken = |limit: &mut RateLimit, now| (0..10).filter(|_| limit.take(3, SECOND, now).is_ok()).count();
        assert_eq!(taken(&mut limit, start), 3);
        assert_eq!(limit.take(3, SECOND, start), Err(start + SECOND));
        assert_eq!(taken(&mut limit, start + SECOND), 1);
        assert_eq!(taken(&mut limit, start + SECOND * 61), 3);
    }

    #[test]
    fn a_requeue_keeps_the_earliest_time_of_each_priority() {
        let (mut requeue, start) = (Requeue::default(), Instant::now());
        for (seconds, priority) in
            [(1, Priority::Bulk), (5, Priority::Health), (2, Priority::Bulk), (3, Priority::Health)]
        {
            requeue.at(start + SECOND * seconds, priority);
        }
        let expected = [(start + SECOND * 3, Priority::Health), (start + SECOND, Priority::Bulk)];
        assert_eq!(Vec::from_iter(requeue.timers()), expected);
    }
}
