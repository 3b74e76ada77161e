//! `rollcall retry`: a Job that has failed stays failed, so it is deleted in order to be created again.

use serde_json::Value;

use super::removal::{PruneCandidate, Removal};
use super::request::Context;
use super::state::ParentState;
use crate::api::parent::DeletionPolicy;
use crate::manifest::{Object, ObjectId};
use crate::plan::{self, PruneAction, hook};

/// The removal of the failed Jobs and hooks, once after each request for a retry.
pub(super) fn remove_failed_jobs(state: &mut ParentState, cx: &Context<'_>) -> Option<Removal> {
    std::mem::take(&mut state.reruns_failed_jobs).then_some(())?;
    state.hooks.iter_mut().for_each(|hooks| hooks.run.progress.failure = None);
    let desired = Vec::<&ObjectId>::from_iter(state.managed().chain(state.pending_hooks()).map(|it| &it.id));
    let mut failed = cx.live.children(&|kind, _, _| hook::runs_to_completion(kind));
    failed.retain(|live| {
        (has_ended_as(&live.object, "Failed") || live.object["status"]["phase"] == "Failed")
            && desired.contains(&&live.object.id())
            && plan::prune_action(&live.object, &cx.parent.set) == Some(PruneAction::Delete)
    });
    let candidates = failed.into_iter().map(|live| PruneCandidate::new(live, PruneAction::Delete));
    Some(Removal::new(candidates.collect(), DeletionPolicy::Delete, state, cx))
}

/// `outcome` is Complete or Failed.
pub(super) fn has_ended_as(job: &Value, outcome: &str) -> bool {
    job["status"]["conditions"].items().iter().any(|it| it["type"] == outcome && it["status"] == "True")
}
