//! Holds bulk work back while the children's own controllers are behind.
//!
//! Applying faster than they can report makes nothing Ready sooner. It only lets parents' grace period run out, and each then
//! costs a write of `AwaitingStatus`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

/// Fewer parents than this are slow by themselves, and no sign of a backlog.
const BACKLOG: usize = 16;
/// How long that many must have waited.
const LAG: Duration = Duration::from_secs(1);
/// Children that stay silent through a hold this long have no controller that would catch up.
const LONGEST_HOLD: Duration = Duration::from_secs(3);
/// After such a hold, bulk work is not held again for this long.
const COOLDOWN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Throttle {
    waiting_since: HashMap<Arc<str>, Instant>,
    longest_first: BTreeSet<(Instant, Arc<str>)>,
    cooldown_until: Option<Instant>,
}

impl Throttle {
    /// Notes whether a reconcile has left its parent's status waiting for a child to report.
    pub fn note(&mut self, key: &Arc<str>, awaits_child_status: bool, now: Instant) {
        if awaits_child_status {
            let since = *self.waiting_since.entry(key.clone()).or_insert(now);
            self.longest_first.insert((since, key.clone()));
        } else if let Some(since) = self.waiting_since.remove(key) {
            self.longest_first.remove(&(since, key.clone()));
        }
    }

    /// The time until which no bulk work should start, unless a note ends the hold sooner.
    pub fn holds_until(&mut self, now: Instant) -> Option<Instant> {
        let (since, _) = self.longest_first.iter().nth(BACKLOG - 1)?;
        let (start, end) = (*since + LAG, *since + LAG + LONGEST_HOLD);
        if now >= end {
            self.cooldown_until = Some(now + COOLDOWN);
        }
        (now >= start && self.cooldown_until.is_none_or(|until| now >= until)).then_some(end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn note(throttle: &mut Throttle, parents: std::ops::Range<usize>, awaits_child_status: bool, now: Instant) {
        parents.for_each(|index| throttle.note(&index.to_string().into(), awaits_child_status, now));
    }

    #[test]
    fn only_many_that_have_waited_long_hold_the_rest_back() {
        let (mut throttle, start) = (Throttle::default(), Instant::now());
        note(&mut throttle, 1..BACKLOG, true, start);
        assert_eq!(throttle.holds_until(start + LAG), None);
        note(&mut throttle, 0..1, true, start);
        assert_eq!(throttle.holds_until(start + LAG / 2), None);
        // Another reconcile does not start a parent's wait anew.
        note(&mut throttle, 0..BACKLOG, true, start + LAG);
        assert_eq!(throttle.holds_until(start + LAG), Some(start + LAG + LONGEST_HOLD));
        note(&mut throttle, 0..1, false, start + LAG);
        assert_eq!(throttle.holds_until(start + LAG), None);
    }

    #[test]
    fn a_hold_that_does_not_help_is_not_repeated_for_a_while() {
        let (mut throttle, start) = (Throttle::default(), Instant::now());
        let given_up = start + LAG + LONGEST_HOLD;
        note(&mut throttle, 0..BACKLOG, true, start);
        assert_eq!(throttle.holds_until(given_up), None);
        for (later, holds) in [(given_up, false), (given_up + COOLDOWN, true)] {
            note(&mut throttle, 0..BACKLOG, false, later);
            note(&mut throttle, 0..BACKLOG, true, later);
            assert_eq!(throttle.holds_until(later + LAG).is_some(), holds);
        }
    }
}
