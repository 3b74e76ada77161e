//! One thing that a status says about health, and how several are weighed.

use jiff::Timestamp;

use super::source::Source;
use super::words::Meaning;
use crate::health::Verdict;
use crate::health::verdict::ERROR_GRACE_PERIOD;

/// How much of the object a finding speaks for, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::health) enum Scope {
    /// A nested detail, or a field that may be history. Any good news about the whole object overrules it.
    Minor,
    /// A nested part that reports trouble. A true Ready condition overrules it, and so does an object in progress.
    Component,
    /// One aspect, such as `CacheReady`. A true Ready condition overrules it.
    Aspect,
    /// The whole object, such as its phase.
    Object,
    /// The Ready condition.
    Ready,
}

#[derive(Clone, Debug)]
pub(in crate::health) struct Finding {
    pub source: Source,
    pub scope: Scope,
    pub meaning: Meaning,
    pub reason: String,
    pub message: String,
    pub since: Option<Timestamp>,
}

impl Finding {
    pub fn new(source: Source, scope: Scope, meaning: Meaning, reason: &str, message: String) -> Self {
        Self { source, scope, meaning, reason: reason.to_owned(), message, since: None }
    }

    pub fn is_healthy(&self) -> bool {
        self.meaning == Meaning::Healthy
    }

    pub fn verdict(&self, now: Timestamp) -> Verdict {
        let verdict = Verdict::in_progress(&self.reason, &self.message);
        match self.meaning {
            Meaning::Healthy => Verdict::current(),
            Meaning::Idle | Meaning::NotReady | Meaning::Progressing => verdict,
            Meaning::Error => verdict.failing_after(ERROR_GRACE_PERIOD, self.since, now),
            Meaning::Fatal => Verdict::failed(&self.reason, &self.message),
        }
    }
}

/// Findings of a narrower scope than this are overruled.
pub(in crate::health) fn narrowest_counted(findings: &[Finding]) -> Scope {
    let widest = |meaning| findings.iter().filter(|it| it.meaning == meaning).map(|it| it.scope).max();
    match widest(Meaning::Healthy) {
        Some(Scope::Ready) => Scope::Object,
        // While the whole is in progress, its parts are expected to be in any state.
        _ if widest(Meaning::Progressing) >= Some(Scope::Object) => Scope::Aspect,
        Some(Scope::Object) => Scope::Component,
        _ => Scope::Minor,
    }
}

/// The worst finding that nothing overrules; of equally bad ones, the widest, then the first.
pub(in crate::health) fn decisive(findings: &[Finding]) -> Option<&Finding> {
    let least = narrowest_counted(findings);
    let rank = |meaning| if meaning == Meaning::Progressing { Meaning::NotReady } else { meaning };
    findings.iter().filter(|it| it.scope >= least).rev().max_by_key(|it| (rank(it.meaning), it.scope))
}
