//! Why a reconcile ends without a status.

use crate::reconcile::RequestError;

pub(super) enum Interrupt {
    /// Something that it needs is a moment away, and the stored status may stand until then.
    Postponed,
    /// A child's field that the render was given has changed, so it must be rendered again at once.
    InputsChanged,
    ParentUnreadable,
    /// Usually a conflict: the cache was behind, and the watch is about to bring the newer parent.
    ParentNotWritten(RequestError),
}

impl From<RequestError> for Interrupt {
    fn from(error: RequestError) -> Self {
        Self::ParentNotWritten(error)
    }
}
