//! Lets a parent report a broken child while a fleet's children are still being listed, as after a restart.
//!
//! It reads the children that no cache can vouch for yet. It repairs and judges them, but changes and prunes nothing.

use super::child::ChildState;
use super::install::Hold;
use super::parent::Parent;
use super::state::ParentState;
use super::timing::Priority;
use crate::manifest::GroupKind;
use crate::status::{Obstacle, Reason};

/// Each may cost a read. A parent with more waits for the listing.
const MAX_CHILDREN: usize = 200;

impl ParentState {
    /// Only a Ready that may have stopped being true is worth the reads, and then what follows from that.
    pub fn may_skip_listing(&self, parent: &Parent, priority: Priority) -> bool {
        priority == Priority::Health
            && (self.has_skipped_listing || parent.status.is_ready(parent.generation()))
            && self.children.len() <= MAX_CHILDREN
    }

    /// Makes this reconcile read its children of these kinds, and returns the hold that it must keep to.
    pub fn skip_listing(&mut self, unlisted: &[GroupKind]) -> Option<Hold> {
        let first = unlisted.first()?;
        self.has_skipped_listing = true;
        let of_unlisted = self.children.iter_mut().filter(|child| unlisted.contains(&child.desired.id.kind));
        for child in of_unlisted.filter(|child| matches!(child.state, ChildState::Cached | ChildState::Unverified)) {
            child.state = ChildState::Uncertain;
        }
        let message = format!("writes wait until the controller has listed every {}", first.kind);
        Some(Obstacle::new(Reason::ManifestsNotReady, message).into())
    }
}
