//! A parent's record: what `helm` and `kustomize` gave, and how far its hooks have got. These are stored formats.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Output;
use crate::health::Health;
use crate::manifest::{Manifest, Object};
use crate::plan::Rights;
use crate::reconcile::{HookProgress, HookRun, Parent};
use crate::render::{Build, Built};
use crate::tools::ReleaseState;

/// The small part, which the controller keeps in memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RenderSummary {
    /// The [`digest`] of the builds that the content is the result of.
    pub builds_digest: String,
    pub delete_hooks_digest: String,
    pub parent_uid: String,
    /// The parent's `serviceAccountName`.
    pub account: Option<String>,
    pub is_upgrade: bool,
    pub revision: u64,
    pub run_id: String,
    pub progress: HookProgress,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RenderContent {
    pub built: Vec<Built>,
    /// As they were after patches, since an uninstall has neither the package nor the values.
    pub delete_hooks: Vec<Value>,
    /// Where they go by default.
    pub namespace: String,
}

pub(crate) fn digest(value: &impl Serialize) -> String {
    format!("sha256:{:x}", Sha256::digest(json!(value).to_string()))
}

impl RenderSummary {
    /// Of a new render, which has these hooks. Complete it with [`Self::for_parent`].
    pub fn new(builds_digest: &str, output: &Output, hooks: &[Manifest]) -> Self {
        Self {
            builds_digest: builds_digest.to_owned(),
            delete_hooks_digest: String::new(),
            parent_uid: String::new(),
            account: None,
            is_upgrade: output.release.is_upgrade,
            revision: output.release.revision,
            run_id: format!("{:016x}", fastrand::u64(..)),
            progress: output.initial_progress(hooks),
        }
    }

    /// Sets the fields that can change while the builds stay the same.
    pub fn for_parent(self, parent: &Parent, content: &RenderContent) -> Self {
        Self {
            delete_hooks_digest: digest(&content.delete_hooks),
            parent_uid: parent.object.meta("uid").to_owned(),
            account: parent.spec.settings.service_account_name.clone(),
            ..self
        }
    }

    /// Whether this is the render of these builds, so that they need not run.
    pub fn is_of(&self, builds: &[Build], parent: &Parent) -> bool {
        self.builds_digest == digest(&builds) && self.is_usable_by(parent)
    }

    /// What was rendered for an account met none of a tenant's limits, so it must not get the controller's rights.
    pub fn is_usable_by(&self, parent: &Parent) -> bool {
        self.account.is_none() || !matches!(parent.rights, Rights::Confined(_))
    }

    pub fn hook_run(&self) -> HookRun {
        HookRun { id: self.run_id.clone(), is_upgrade: self.is_upgrade, progress: self.progress.clone() }
    }

    /// What the render after this one is. A first install that did not get through is tried again as an install.
    pub fn next_release(&self, parent: &Parent) -> ReleaseState {
        if self.is_upgrade || (self.progress.is_finished() && was_applied(parent)) {
            ReleaseState { is_upgrade: true, revision: self.revision.saturating_add(1) }
        } else {
            ReleaseState::FIRST_INSTALL
        }
    }
}

/// The inventory is written just before the first child, so no write is needed to record this.
fn was_applied(parent: &Parent) -> bool {
    let status = &parent.status;
    let all_exist = status.children.iter().all(|child| child.health != Health::NotFound);
    !parent.recorded_inventory().kinds.is_empty() && (all_exist || !status.last_ready_version.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    const STORED: &str = "{buildsDigest: a, deleteHooksDigest: b, parentUid: c, account: null, isUpgrade: false, \
        revision: 1, runId: d, progress: {}}";

    #[test]
    fn only_a_release_that_got_through_is_upgraded() {
        let inventory = "metadata: {annotations: {applyset.kubernetes.io/contains-group-kinds: Secret}}";
        let refused = "children: [{apiVersion: v1, kind: Secret, name: a, health: NotFound}]";
        for (is_upgrade, is_finished, parent, expected) in [
            (false, true, format!("{{{inventory}}}"), true),
            (false, false, format!("{{{inventory}}}"), false),
            (false, true, "{}".to_owned(), false),
            (false, true, format!("{{{inventory}, status: {{{refused}}}}}"), false),
            (false, true, format!("{{{inventory}, status: {{{refused}, lastReadyVersion: '1'}}}}"), true),
            (true, false, "{}".to_owned(), true),
        ] {
            let progress = if is_finished { HookProgress::finished() } else { HookProgress::default() };
            let summary = RenderSummary { is_upgrade, progress, ..serde_json::from_value(yaml(STORED)).unwrap() };
            let next = summary.next_release(&Parent::new(yaml(&parent), <_>::default(), <_>::default()));
            assert_eq!(next, ReleaseState { is_upgrade: expected, revision: 1 + u64::from(expected) }, "{parent}");
        }
    }
}
