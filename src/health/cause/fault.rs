//! One thing that is wrong, and its message.

use super::{Cause, PodCause};
use crate::health::verdict::{MAX_MESSAGE_BYTES, one_line};
use crate::health::{Health, Verdict};

/// Leaves room in a verdict's message for the workload's counts and the pod's name.
const MAX_FAULT_BYTES: usize = 480;

/// Of several faults, the one whose rank comes first is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Definite,
    /// The container was told to stop, perhaps because another one failed.
    Stopped,
    /// Probes also fail during an ordinary start.
    FailingProbe,
    /// Nothing shows that it is more than an ordinary start.
    Starting,
    /// The pod was evicted or lost. It stays in the API long after it has been replaced.
    DeadPod,
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::health) struct Fault {
    pub reason: String,
    pub(super) rank: Rank,
    summary: String,
    /// A line that the container wrote, which may hold a secret.
    quote: Option<String>,
}

impl Fault {
    pub(super) fn new(reason: &str, summary: impl AsRef<str>) -> Self {
        let summary = one_line(summary.as_ref(), MAX_FAULT_BYTES);
        Self { reason: reason.to_owned(), rank: Rank::Definite, summary, quote: None }
    }

    /// A fault that reads `Reason: detail`.
    pub(super) fn with_detail(reason: &str, detail: &str) -> Self {
        Self::new(reason, joined(&[reason, detail]))
    }

    pub(super) fn ranked(self, rank: Rank) -> Self {
        Self { rank, ..self }
    }

    pub(super) fn quoting(self, quote: Option<String>) -> Self {
        Self { quote, ..self }
    }

    /// One line that fits a verdict and ends in `suffix`.
    ///
    /// The quote is shown whole or not at all. Secrets are masked later, by their exact text, and any cut could leave
    /// a part of one that no longer matches: even a cut between words, as in a passphrase or a connection string.
    pub(super) fn message(&self, suffix: &str) -> String {
        let summary = &self.summary;
        let Some(quote) = &self.quote else { return one_line(&format!("{summary}{suffix}"), MAX_MESSAGE_BYTES) };
        let quoted = format!("{summary}: {quote}{suffix}");
        if quoted.len() <= MAX_MESSAGE_BYTES {
            return quoted;
        }
        one_line(&format!("{summary}; its termination message is too long to show here{suffix}"), MAX_MESSAGE_BYTES)
    }

    pub(super) fn into_cause(self, pods: Vec<PodCause>) -> Cause {
        Cause { message: self.message(""), reason: self.reason, pods, replaces_message: false }
    }

    pub fn verdict(&self, health: Health) -> Verdict {
        Verdict { message: self.message(""), ..Verdict::new(health, &self.reason, "") }
    }
}

/// The parts that are not empty, with colons between them.
pub(super) fn joined(parts: &[&str]) -> String {
    parts.iter().copied().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}
