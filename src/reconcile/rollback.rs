//! What sets a render that takes a change back apart: it touches nothing that is kept, and runs no Job or hook.

use std::collections::HashSet;

use serde_json::Value;

use super::retry::has_ended_as;
use crate::manifest::Object;
use crate::manifest::policy::DIGEST;
use crate::plan::{Desired, PruneAction, cascade};

pub(super) struct Rollback {
    /// Of the render's own Jobs, which are no children for as long as it runs.
    job_digests: HashSet<String>,
}

impl Rollback {
    /// Takes the Jobs out of `children`, and lets what is kept be created but not changed.
    pub fn new(children: &mut Vec<Desired>) -> Self {
        let jobs = children.extract_if(.., |child| child.id.kind.is("batch", "Job") && !child.policy.is_watched_only);
        let job_digests = jobs.map(|job| job.digest.into()).collect();
        for child in children {
            child.policy.apply_once |= child.policy.keep || child.id.kind.holds_data();
        }
        Self { job_digests }
    }

    /// What becomes of an object that the render does not list. `action` is what would otherwise.
    pub fn prune_action(&self, live: &Value, action: PruneAction) -> PruneAction {
        // It is the record that it ran. Without it, the next change would run it again.
        let is_job_to_keep = live.is("batch", "Job")
            && (has_ended_as(live, "Complete")
                || live.annotation(DIGEST).is_some_and(|it| self.job_digests.contains(it)));
        let holds_data = live.group_kind().holds_data() || cascade::deletes_its_claims(live);
        if is_job_to_keep || holds_data || action == PruneAction::Release { PruneAction::Leave } else { action }
    }
}
