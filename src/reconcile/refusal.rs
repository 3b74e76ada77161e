//! A child that cannot be applied: what to say about it, and when to try again.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::Value;

use super::recreate::RecreateBlocker;
use super::request::{ErrorKind, RequestError};
use super::timing::{Now, Retry};
use crate::backoff::TRANSIENT;
use crate::health::{Health, Verdict};
use crate::plan::{Desired, ImmutableChange};
use crate::status::Child;
use crate::status::mask::Mask;

/// For refusals that only a change should end. They are still retried, in case that judgement is wrong.
const PERMANENT: RangeInclusive<Duration> = Duration::from_secs(60)..=Duration::from_secs(600);
/// The API server takes a moment to use the schema of a CRD that has just changed.
const FAILURES_BEFORE_CUSTOM_RESOURCE_STALLS: u8 = 2;

pub(super) struct Refusal {
    pub cause: RefusalCause,
    /// For the status. No Secret's data is in it.
    pub message: String,
    pub is_stalled: bool,
    pub retry: Retry,
    /// Whether the object was in the cache, which will then show its deletion.
    pub was_cached: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum RefusalCause {
    /// The object is someone else's. The message says whose.
    Foreign(String),
    Immutable {
        change: ImmutableChange,
        blocker: RecreateBlocker,
    },
    Read(RequestError),
    Write(RequestError),
}

impl Refusal {
    pub fn new(
        cause: RefusalCause,
        earlier: Option<&Self>,
        desired: &Desired,
        live: Option<&Value>,
        was_cached: bool,
        now: Now,
    ) -> Self {
        let earlier = earlier.map(|earlier| earlier.retry);
        let is_permanent = match &cause {
            RefusalCause::Immutable { .. } => true,
            RefusalCause::Write(error) | RefusalCause::Read(error) => error.kind == ErrorKind::Invalid,
            RefusalCause::Foreign(_) => false,
        };
        let has_had_its_tries = earlier.is_some_and(|retry| retry.failures() >= FAILURES_BEFORE_CUSTOM_RESOURCE_STALLS);
        let is_stalled = is_permanent && (desired.id.kind.is_built_in() || has_had_its_tries);

        let mut message = match &cause {
            RefusalCause::Foreign(message) => message.clone(),
            RefusalCause::Immutable { change, blocker } => {
                let verb =
                    if matches!(blocker, RecreateBlocker::NotAnnotated(_)) { "is immutable" } else { "cannot change" };
                change.describe(verb) + &blocker.explain()
            }
            RefusalCause::Read(error) | RefusalCause::Write(error) => {
                let mut message = error.to_string();
                // An admission check may quote the old object as well as the new one.
                live.into_iter().for_each(|live| Mask::of_object(live).text(&mut message));
                Mask::of_object(&desired.object()).text(&mut message);
                message
            }
        };
        message.shrink_to_fit();
        let retry = Retry::after(earlier, if is_stalled { PERMANENT } else { TRANSIENT }, now);
        Self { cause, message, is_stalled, retry, was_cached }
    }

    /// Whether the object must be read before the cache is trusted again.
    pub fn leaves_cache_uncertain(&self) -> bool {
        match &self.cause {
            RefusalCause::Read(_) => true,
            RefusalCause::Write(error) => error.kind == ErrorKind::Uncertain,
            RefusalCause::Foreign(_) | RefusalCause::Immutable { .. } => false,
        }
    }

    pub fn unreachable_webhook(&self) -> Option<&str> {
        match &self.cause {
            RefusalCause::Write(RequestError { kind: ErrorKind::WebhookUnreachable(name), .. }) => Some(name),
            _ => None,
        }
    }

    /// `has_object` says whether an earlier version of the child is live.
    pub fn verdict(&self, has_object: bool) -> Verdict {
        let health = match self.cause {
            _ if self.is_stalled => Health::Failed,
            _ if has_object => Health::InProgress,
            RefusalCause::Foreign(_) => Health::Unknown,
            _ => Health::NotFound,
        };
        Verdict::new(health, Child::APPLY_FAILED, &self.message)
    }
}
