//! When a change that is not Ready has failed, and why. A parent's history and its bundle's rollout share this.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::message::{MAX_LINE_BYTES, one_line};
use super::{Child, Reason};
use crate::api::Status;
use crate::health::Health;

/// Just after a change, a child may still show the failure of the spec before it.
const SETTLING: Duration = Duration::from_secs(5);
/// Stored times are cut to whole seconds, so what they date may be this much later.
const ROUNDING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stall {
    None,
    /// A child has failed.
    OfChild,
    /// The change cannot be rendered or applied, or has been rolled back.
    OfChange,
}

impl Stall {
    pub fn of(status: &Status) -> Self {
        match status.ready() {
            _ if !status.is_stalled(status.observed_generation) => Self::None,
            Some(ready) if ready.reason == Reason::ManifestsNotReady.to_string() => Self::OfChild,
            _ => Self::OfChange,
        }
    }
}

/// When a change that was made at `since` will have failed, if it stays as it is.
pub(crate) fn fails_at(since: Timestamp, deadline: Option<Duration>, stall: Stall) -> Option<Timestamp> {
    let by_stall = match stall {
        Stall::None => None,
        Stall::OfChild => since.checked_add(SETTLING).ok(),
        Stall::OfChange => Some(since),
    };
    by_stall.into_iter().chain(expires_at(since, deadline)).min()
}

pub(crate) fn expires_at(since: Timestamp, deadline: Option<Duration>) -> Option<Timestamp> {
    since.checked_add(deadline? + ROUNDING).ok()
}

/// Why a status is not Ready, in one line.
pub(crate) fn cause(status: &Status) -> String {
    let Some(ready) = status.ready().filter(|ready| !ready.is_true()) else { return "it is Ready again".to_owned() };
    if let Some(failed) = status.history.first().filter(|_| status.is_rolled_back()) {
        return failed.message.clone();
    }
    let at_fault = status.children.iter().filter(|it| it.health != Health::Current && it.reason != Child::WAITING);
    let children = Vec::from_iter(at_fault.map(|child| {
        format!("{}: {}", child.id(), if child.message.is_empty() { &child.reason } else { &child.message })
    }));
    let of_children = [Reason::ManifestsNotReady, Reason::ApplyFailed, Reason::DeadlineExceeded];
    let is_of_children = !children.is_empty() && of_children.iter().any(|reason| reason.to_string() == ready.reason);
    one_line(&if is_of_children { children.join("; ") } else { ready.message.replace('\n', "; ") }, MAX_LINE_BYTES)
}

/// Such as `1m 30s`.
pub(crate) fn span(time: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(time).unwrap_or(SignedDuration::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_fails_at_its_deadline_or_soon_after_it_stalls() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (deadline, stall, expected) in [
            (None, Stall::None, None),
            (Some(60), Stall::None, Some(161)),
            (Some(60), Stall::OfChild, Some(105)),
            (Some(2), Stall::OfChild, Some(103)),
            (None, Stall::OfChange, Some(100)),
        ] {
            assert_eq!(fails_at(at(100), deadline.map(Duration::from_secs), stall), expected.map(at), "{stall:?}");
        }
    }
}
