//! Exponential backoff.

use std::ops::RangeInclusive;
use std::time::Duration;

/// The first and the longest delay, for failures that may pass by themselves.
pub(crate) const TRANSIENT: RangeInclusive<Duration> = Duration::from_millis(250)..=Duration::from_secs(30);

/// Delays that double, with jitter so that many failures do not retry in step.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Backoff {
    failures: u8,
}

impl Backoff {
    /// Counts a failure, and returns the delay after it. `jitter`, from 0 to 1, shortens that by up to a quarter.
    pub fn delay(&mut self, range: RangeInclusive<Duration>, jitter: f64) -> Duration {
        let delay = range.start().saturating_mul(1 << self.failures.min(16)).min(*range.end());
        self.failures = self.failures.saturating_add(1);
        delay.mul_f64(1.0 - jitter / 4.0)
    }

    pub fn failures(self) -> u8 {
        self.failures
    }

    /// A [`TRANSIENT`] delay with random jitter.
    pub fn next(&mut self) -> Duration {
        self.delay(TRANSIENT, fastrand::f64())
    }

    /// A delay with random jitter.
    pub fn between(&mut self, first: Duration, longest: Duration) -> Duration {
        self.delay(first..=longest, fastrand::f64())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn delays_double_up_to_the_limit() {
        let mut backoff = super::Backoff::default();
        for ceiling in [250, 500, 1000, 2000, 4000, 8000, 16_000].into_iter().chain([30_000; 300]) {
            assert!((ceiling * 3 / 4..=ceiling).contains(&backoff.next().as_millis()));
        }
    }
}
