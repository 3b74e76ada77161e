//! Decides which parents may take a bundle's change. It makes no request and reads no clock.
//!
//! ```text
//!                  advance                                 Rollout::revision_for
//! parents' status ---------> the bundle's status.rollout -------------------------> the package that a parent renders
//!        ^                                                                                        |
//!        +---------------------------------- Rollout::position -----------------------------------+
//! ```
//!
//! Nothing is remembered elsewhere. A parent moves only once the stored status admits it, and that status is replaced
//! only by a writer who has read it. So a restart, a new leader and several shards all decide alike.
//!
//! Guarantees, which the simulation checks:
//!
//! - A stage starts only when those before it are Ready, have soaked, and it is approved if it must be.
//! - A stage that has had parents passes only once one of them is Ready on the change, unless someone skips it.
//! - No more parents move at once than `maxConcurrent`. An admission is never withdrawn, except by going back.
//! - A stopped rollout stays stopped until a retry or another change.

mod advance;
mod member;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub(crate) use advance::{Requests, advance};
pub(crate) use member::Member;

use crate::api::Status;
use crate::api::bundle::BundleStatus;
use crate::api::history::RolloutPosition;
use crate::api::rollout::{RolloutPhase, RolloutSpec, RolloutStatus};
use crate::api::whole_seconds;
use crate::status::Reason;

/// In `admitted`, for a stage with no limit.
const ALL: &str = "*";

/// A bundle's rollout, as its stored status has it.
#[derive(Clone, Copy)]
pub(crate) struct Rollout<'a> {
    pub spec: &'a RolloutSpec,
    pub status: &'a RolloutStatus,
}

/// The rollout that a bundle's status records. One that has only just got its stages starts from what it offered.
pub(crate) fn recorded(bundle: &BundleStatus) -> RolloutStatus {
    let settled = || RolloutStatus { to: bundle.revision.clone(), to_offers: bundle.offers(), ..<_>::default() };
    bundle.rollout.clone().unwrap_or_else(settled)
}

impl<'a> Rollout<'a> {
    /// The digest of the package that a parent is to run. None if the bundle is not known to offer it one.
    pub fn revision_for(self, member: &'a Member) -> Option<&'a str> {
        let offered = self.status.to_offers.get(&member.choice)?;
        Some(match self.status.phase {
            RolloutPhase::Done => offered,
            RolloutPhase::RolledBack => self.status.from_offers.get(&member.choice).unwrap_or(offered),
            _ if self.admits(member) => offered,
            _ => self.earlier_revision(member).unwrap_or(offered),
        })
    }

    /// The stage that must reach a parent before it gets what the bundle offers. None if it has that already.
    pub fn stage_awaited(self, member: &'a Member) -> Option<&'a str> {
        let waits = self.revision_for(member) != self.status.to_offers.get(&member.choice);
        self.spec.stages.get(self.spec.stage_of(&member.labels)).filter(|_| waits).map(|stage| stage.name.as_str())
    }

    /// Whether a parent's next render takes a change back, so that it must leave Jobs and kept objects alone.
    pub fn takes_back(self, member: &'a Member) -> bool {
        self.status.phase == RolloutPhase::RolledBack
            && self.position_of(member).is_some_and(|it| Some(it.revision.as_str()) != self.revision_for(member))
    }

    /// Whether the rollout has been retried since the parent took its change, so that the parent should try again too.
    pub fn is_retried_for(self, member: &'a Member) -> bool {
        self.has_moved(member) && self.position_of(member).is_some_and(|it| it.retries != self.status.retries)
    }

    /// What a parent's status is to record, given the rest of it. `rolled_back_with` is set if the render takes a
    /// change back.
    pub fn position(
        self,
        member: &'a Member,
        status: &Status,
        rolled_back_with: Option<&str>,
        now: jiff::Timestamp,
    ) -> Option<RolloutPosition> {
        let takes_part = self.takes_back(member) || self.has_moved(member);
        let Some(revision) = self.revision_for(member).filter(|_| takes_part) else { return member.position.clone() };
        let earlier = self.position_of(member);
        let same = earlier.filter(|it| it.revision == revision && it.retries == self.status.retries);
        // As in a parent's own history, the deadline does not run while the change waits for a dependency.
        let is_held = status.ready().is_some_and(|ready| ready.reason == Reason::DependencyNotReady.to_string());
        let is_due = !status.healthy && !member.is_paused && !is_held;
        Some(RolloutPosition {
            number: self.status.number,
            from: self.status.from.clone(),
            retries: self.status.retries,
            choice: member.choice.clone(),
            revision: revision.to_owned(),
            // A canary that one bad change has broken must still stop the next.
            was_ready: earlier.is_some_and(|it| it.was_ready) || (same.is_none() && member.was_ready),
            unready_since: is_due.then(|| same.and_then(|it| it.unready_since).unwrap_or(whole_seconds(now))),
            ready_generation: (status.healthy.then_some(status.observed_generation))
                .or(same.and_then(|it| it.ready_generation)),
            rolled_back_with: rolled_back_with.map(str::to_owned),
        })
    }

    /// The commit or the artifact's digest that a package came from. Empty if that is not known.
    pub fn source_revision(self, revision: &str) -> &'a str {
        let offers = [&self.status.to_offers, &self.status.from_offers];
        offers.iter().find_map(|it| it.source_revisions.get(revision)).map_or("", String::as_str)
    }

    /// The packages that must stay within reach: those that parents run or may get, and the head of each channel.
    pub fn needed_revisions(self, members: impl Iterator<Item = &'a Member>) -> BTreeSet<&'a str> {
        let offers = [&self.status.from_offers, &self.status.to_offers];
        let channels = offers.iter().flat_map(|it| &it.revisions).filter(|(key, _)| key.starts_with("channel/"));
        let mut needed = BTreeSet::from_iter(channels.map(|(_, revision)| revision.as_str()));
        for member in members {
            needed.extend(offers.iter().filter_map(|it| it.get(&member.choice)).chain(self.revision_for(member)));
        }
        needed
    }

    fn admits(self, member: &Member) -> bool {
        let RolloutStatus { passed, stage, admitted, .. } = self.status;
        self.spec.stages.get(self.spec.stage_of(&member.labels)).is_some_and(|own| {
            passed.contains(&own.name) || (own.name == *stage && (admitted == ALL || *member.key <= **admitted))
        })
    }

    /// Whether the parent is to run a change of the rollout under way.
    pub fn has_moved(self, member: &'a Member) -> bool {
        !matches!(self.status.phase, RolloutPhase::Done | RolloutPhase::RolledBack)
            && self.concerns(member)
            && self.admits(member)
    }

    /// Whether the rollout gives this parent another package, or already has.
    fn concerns(self, member: &'a Member) -> bool {
        let has_taken_a_change = self.position_of(member).is_some_and(|it| it.rolled_back_with.is_none());
        let (earlier, offered) = (self.earlier_revision(member), self.status.to_offers.get(&member.choice));
        earlier.zip(offered).is_some_and(|(earlier, offered)| earlier != offered || has_taken_a_change)
    }

    /// What a parent stays on while it waits. That is not `from` if it took a change which this one has replaced.
    fn earlier_revision(self, member: &'a Member) -> Option<&'a str> {
        self.position_of(member).map(|it| it.revision.as_str()).or(self.status.from_offers.get(&member.choice))
    }

    fn position_of(self, member: &'a Member) -> Option<&'a RolloutPosition> {
        let RolloutStatus { number, from, .. } = self.status;
        member.position.as_ref().filter(|it| (it.number, &it.from, &it.choice) == (*number, from, &member.choice))
    }
}
