use crate::api::Phase;

/// The reason of the Ready condition. When several hold, the first one here is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Reason {
    Terminating,
    SourceNotReady,
    VersionNotFound,
    InvalidValues,
    RenderFailed,
    Forbidden,
    VersionMismatch,
    Suspended,
    DependencyNotReady,
    /// An embedding operator's own check holds the changes back.
    PreflightFailed,
    ApplyFailed,
    ManifestsNotReady,
    AwaitingStatus,
    Normal,
    /// A new render was not Ready in time. It and the reasons below are given in place of any above.
    DeadlineExceeded,
    /// A new render has failed, and an earlier one runs in its place.
    RolledBack,
    /// A generated value is no longer in its Secret, and is not made again unless someone asks.
    GeneratedValueLost,
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

/// Something other than a child's health that keeps a parent from being Ready.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Obstacle {
    pub reason: Reason,
    /// What is wrong, and the way out. May be empty if the children's own messages say it.
    pub messages: Vec<String>,
    /// Whether waiting cannot help.
    pub stalled: bool,
}

impl Obstacle {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self::with_messages(reason, vec![message.into()])
    }

    pub(crate) fn with_messages(reason: Reason, messages: Vec<String>) -> Self {
        let stalled = (Reason::VersionNotFound..=Reason::VersionMismatch).contains(&reason) || reason > Reason::Normal;
        Self { reason, messages, stalled }
    }

    pub(super) fn phase(&self) -> Phase {
        match self.reason {
            Reason::Terminating => Phase::Terminating,
            Reason::VersionMismatch => Phase::VersionMismatch,
            Reason::ApplyFailed => Phase::Applying,
            Reason::Normal => Phase::Current,
            _ if self.stalled => Phase::Failed,
            _ => Phase::InProgress,
        }
    }

    /// Whether its messages belong in `status.errors`.
    pub(super) fn is_error(&self) -> bool {
        self.stalled || matches!(self.reason, Reason::SourceNotReady | Reason::ApplyFailed | Reason::PreflightFailed)
    }
}
