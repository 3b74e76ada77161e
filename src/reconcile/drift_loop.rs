//! Slows repairs down while another writer keeps undoing them.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::request::Context;
use super::timing::{Now, Priority, Retry};
use crate::health::{Health, Verdict};
use crate::plan::Drift;
use crate::status::Child;

/// Repairs of one child that are made at once. More, at over one in `REPAIR_INTERVAL`, are a drift loop.
pub(super) const REPAIR_BURST: u32 = 10;
pub(super) const REPAIR_INTERVAL: Duration = Duration::from_secs(5);
const SLOWED_REPAIRS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(60);
/// How long a repair must hold for the loop to be over.
const QUIET_PERIOD: Duration = Duration::from_secs(5);

pub(super) struct DriftLoop {
    message: String,
    repaired_at: Instant,
    pub next_repair: Retry,
}

impl DriftLoop {
    /// The loop as it stands after a repair that is made now.
    pub fn after_repair(earlier: Option<&Self>, drift: Option<&Drift>, now: Now) -> Self {
        let message = match drift {
            Some(Drift { field, writer, .. }) => format!(
                "{} keeps changing {field}, so repairs are slowed down; stop it, or list the field in rollcall.dev/ignore-fields",
                writer.as_deref().unwrap_or("another writer")
            ),
            None => "another writer keeps deleting or relabelling it, so repairs are slowed down; stop that writer"
                .to_owned(),
        };
        let next_repair = Retry::after(earlier.map(|earlier| earlier.next_repair), SLOWED_REPAIRS, now);
        Self { message, repaired_at: now.instant, next_repair }
    }

    pub fn is_over(&self, now: Now) -> bool {
        now.instant >= self.repaired_at + QUIET_PERIOD
    }

    /// Reports the loop, and requeues: to repair again, or to see whether the last repair has held.
    pub fn report(&self, child: Child, cx: &mut Context<'_>) -> Child {
        cx.requeue
            .at(if child.applied { self.repaired_at + QUIET_PERIOD } else { self.next_repair.at }, Priority::Bulk);
        Child { verdict: Verdict::new(Health::InProgress, Child::APPLY_FAILED, &self.message), applied: false, ..child }
    }
}
