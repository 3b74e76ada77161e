//! What judging an object gives.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_REASON_BYTES: usize = 128;
pub(super) const MAX_MESSAGE_BYTES: usize = 640;
/// How long an error that a retry may fix must have lasted before it is a failure.
pub(super) const ERROR_GRACE_PERIOD: SignedDuration = SignedDuration::from_mins(2);

/// An object's health, in the words of kstatus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Health {
    // Plain comments, because doc comments would turn the CRD's enum into a `oneOf`.
    Current,
    InProgress,
    Failed,
    Terminating,
    NotFound,
    Unknown,
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Current => "Current",
            Self::InProgress => "InProgress",
            Self::Failed => "Failed",
            Self::Terminating => "Terminating",
            Self::NotFound => "NotFound",
            Self::Unknown => "Unknown",
        })
    }
}

/// An object's health, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// The health itself.
    pub health: Health,
    /// Why, in one word. Usually empty when the object is Current.
    pub reason: String,
    /// Why, in one line of at most 640 bytes. Usually empty when the object is Current.
    pub message: String,
    /// The object's controller has not reported on this generation, so nothing is known to be wrong.
    pub stale: bool,
    /// When the verdict changes even if the object does not.
    pub recheck_at: Option<Timestamp>,
}

impl Verdict {
    /// A verdict that is not stale. The reason and the message are each cut down to one bounded line.
    pub fn new(health: Health, reason: impl AsRef<str>, message: impl AsRef<str>) -> Self {
        Self {
            health,
            reason: one_line(reason.as_ref(), MAX_REASON_BYTES),
            message: one_line(message.as_ref(), MAX_MESSAGE_BYTES),
            stale: false,
            recheck_at: None,
        }
    }

    pub(super) fn current() -> Self {
        Self::new(Health::Current, "", "")
    }

    pub(super) fn in_progress(reason: impl AsRef<str>, message: impl AsRef<str>) -> Self {
        Self::new(Health::InProgress, reason, message)
    }

    pub(super) fn failed(reason: impl AsRef<str>, message: impl AsRef<str>) -> Self {
        Self::new(Health::Failed, reason, message)
    }

    /// For a built-in kind, whose controller is sure to report.
    pub(super) fn unreported() -> Self {
        Self::in_progress("NoStatus", "its controller has not reported yet").into_stale()
    }

    /// Failed if the trouble has lasted for `grace_period`, or its start is not known; until then InProgress.
    pub(super) fn failing_after(self, grace_period: SignedDuration, since: Option<Timestamp>, now: Timestamp) -> Self {
        let recheck_at = since.and_then(|since| since.checked_add(grace_period).ok()).filter(|end| now < *end);
        Self { health: if recheck_at.is_some() { Health::InProgress } else { Health::Failed }, recheck_at, ..self }
    }

    pub(super) fn into_stale(self) -> Self {
        Self { stale: true, ..self }
    }
}

/// Text with single spaces for all white space and control characters, and at most `limit` bytes.
pub(super) fn one_line(text: &str, limit: usize) -> String {
    let mut line = String::new();
    for word in text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()) {
        if !line.is_empty() {
            line.push(' ');
        }
        line.push_str(word);
        if line.len() > limit {
            line.truncate(line.floor_char_boundary(limit - 3));
            return line + "...";
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{awkward_text, seeded};

    #[test]
    fn lines_are_joined_and_long_ones_cut() {
        assert_eq!(one_line(" a\r\n\tb\u{1b}c ", 10), "a b c");
        assert_eq!(one_line("éééééé", 10), "ééé...");
    }

    proptest! {
        #![proptest_config(seeded(200))]
        #[test]
        fn a_message_is_one_bounded_line(text in awkward_text(), times in 1..400_usize) {
            let message = Verdict::failed("", text.repeat(times)).message;
            prop_assert!(message.len() <= MAX_MESSAGE_BYTES && !message.contains(char::is_control));
        }
    }
}
