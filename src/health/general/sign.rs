//! One thing that a status says, and how several are weighed.

use jiff::Timestamp;

use super::words::Tone;
use crate::health::Verdict;
use crate::health::verdict::ERROR_GRACE_PERIOD;

/// How much of the object a sign speaks for, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    /// A nested part, or a field that may be history. Any good headline overrules it.
    Aside,
    /// A nested part that has failed. A true Ready condition overrules it, and so does a headline that is on its way.
    FailedPart,
    /// One aspect. A true Ready condition overrules it.
    Detail,
    /// The whole object.
    Headline,
    /// The Ready condition.
    Ready,
}

#[derive(Clone, Debug)]
pub(super) struct Sign {
    pub scope: Scope,
    pub tone: Tone,
    pub reason: String,
    pub message: String,
    pub since: Option<Timestamp>,
}

impl Sign {
    pub fn new(scope: Scope, tone: Tone, reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { scope, tone, reason: reason.into(), message: message.into(), since: None }
    }

    pub fn verdict(&self, now: Timestamp) -> Verdict {
        let verdict = Verdict::in_progress(&self.reason, &self.message);
        match self.tone {
            Tone::Well => Verdict::current(),
            Tone::Idle | Tone::Unwell | Tone::Busy => verdict,
            Tone::Troubled => verdict.failing_after(ERROR_GRACE_PERIOD, self.since, now),
            Tone::Broken => Verdict::failed(&self.reason, &self.message),
        }
    }
}

/// The worst sign that nothing overrules; of equally bad ones, the widest, then the first.
pub(super) fn decisive(signs: Vec<Sign>) -> Option<Sign> {
    let widest = |tone| signs.iter().filter(|sign| sign.tone == tone).map(|sign| sign.scope).max();
    let is_busy = widest(Tone::Busy) >= Some(Scope::Headline);
    let least = match widest(Tone::Well) {
        Some(Scope::Ready) => Scope::Headline,
        // While the whole is on its way, its parts are expected to be in any state.
        _ if is_busy => Scope::Detail,
        Some(Scope::Headline) => Scope::FailedPart,
        _ => Scope::Aside,
    };
    let rank = |tone| if tone == Tone::Busy { Tone::Unwell } else { tone };
    signs.into_iter().filter(|sign| sign.scope >= least).rev().max_by_key(|sign| (rank(sign.tone), sign.scope))
}
