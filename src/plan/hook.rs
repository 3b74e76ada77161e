//! Helm's hooks, as their annotations describe them.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Desired;
use crate::manifest::policy::HOOK_RUN;
use crate::manifest::{GroupKind, Object};

const EVENTS: &str = "helm.sh/hook";
const WEIGHT: &str = "helm.sh/hook-weight";
const DELETE_POLICY: &str = "helm.sh/hook-delete-policy";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum HookPhase {
    PreInstall,
    PostInstall,
    PreUpgrade,
    PostUpgrade,
    PreDelete,
    PostDelete,
}

impl HookPhase {
    const ALL: [Self; 6] =
        [Self::PreInstall, Self::PostInstall, Self::PreUpgrade, Self::PostUpgrade, Self::PreDelete, Self::PostDelete];

    pub fn is_for_delete(self) -> bool {
        matches!(self, Self::PreDelete | Self::PostDelete)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::PreInstall => "pre-install",
            Self::PostInstall => "post-install",
            Self::PreUpgrade => "pre-upgrade",
            Self::PostUpgrade => "post-upgrade",
            Self::PreDelete => "pre-delete",
            Self::PostDelete => "post-delete",
        }
    }

    pub fn includes(self, manifest: &Value) -> bool {
        lists(manifest, EVENTS, self.name())
    }

    /// Marks a manifest as being for this phase of one run. That gives it a digest of its own for each.
    pub fn mark(self, manifest: &mut Value, run_id: &str) {
        manifest.set_annotation(HOOK_RUN, &format!("{run_id}/{}", self.name()));
    }

    /// The run and the phase that a live hook was created for.
    pub fn of_live(live: &Value) -> Option<(&str, Self)> {
        let (run_id, phase) = live.annotation(HOOK_RUN)?.rsplit_once('/')?;
        Some((run_id, Self::ALL.into_iter().find(|known| known.name() == phase)?))
    }
}

/// The phases on either side of applying, or of deleting, the children.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct HookPhases {
    pub before: HookPhase,
    pub after: HookPhase,
}

impl HookPhases {
    pub const DELETE: Self = Self { before: HookPhase::PreDelete, after: HookPhase::PostDelete };

    pub fn around_apply(is_upgrade: bool) -> Self {
        match is_upgrade {
            true => Self { before: HookPhase::PreUpgrade, after: HookPhase::PostUpgrade },
            false => Self { before: HookPhase::PreInstall, after: HookPhase::PostInstall },
        }
    }

    pub fn both(self) -> [HookPhase; 2] {
        [self.before, self.after]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DeletePolicy {
    BeforeCreation,
    Succeeded,
    Failed,
}

impl DeletePolicy {
    pub fn applies_to(self, hook: &Value) -> bool {
        match self {
            Self::BeforeCreation => {
                hook.annotation(DELETE_POLICY).is_none() || lists(hook, DELETE_POLICY, "before-hook-creation")
            }
            Self::Succeeded => lists(hook, DELETE_POLICY, "hook-succeeded"),
            Self::Failed => lists(hook, DELETE_POLICY, "hook-failed"),
        }
    }
}

/// One hook in one of its phases.
#[derive(Clone, Debug)]
pub(crate) struct Hook {
    pub phase: HookPhase,
    pub desired: Desired,
}

impl Hook {
    /// Helm's order: by weight, then by name, and only then by kind.
    pub fn sort(hooks: &mut [Self]) {
        hooks.sort_by_cached_key(|Self { phase, desired }| {
            let weight: i64 =
                desired.object().annotation(WEIGHT).and_then(|text| text.parse().ok()).unwrap_or_default();
            (*phase, weight, desired.id.name.clone(), desired.id.kind.stage())
        });
    }
}

/// Whether a hook of this kind is waited for. Any other is done once it is applied.
pub(crate) fn runs_to_completion(kind: &GroupKind) -> bool {
    kind.is("batch", "Job") || kind.is("", "Pod")
}

fn lists(object: &Value, annotation: &str, word: &str) -> bool {
    object
        .annotation(annotation)
        .is_some_and(|list| list.split(',').any(|entry| entry.trim().eq_ignore_ascii_case(word)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::desired::tests::desired;
    use crate::testing::yaml;

    #[test]
    fn annotations_are_read_as_helm_reads_them() {
        let mut hook = yaml("metadata: {annotations: {helm.sh/hook: 'Pre-Install, post-upgrade'}}");
        let phases = Vec::from_iter(HookPhase::ALL.into_iter().filter(|phase| phase.includes(&hook)));
        assert_eq!(phases, [HookPhase::PreInstall, HookPhase::PostUpgrade]);

        let policies = |hook: &Value| {
            [DeletePolicy::BeforeCreation, DeletePolicy::Succeeded, DeletePolicy::Failed].map(|it| it.applies_to(hook))
        };
        assert_eq!(policies(&hook), [true, false, false]);
        hook.set_annotation(DELETE_POLICY, "hook-succeeded, hook-failed");
        assert_eq!(policies(&hook), [false, true, true]);

        HookPhase::PostUpgrade.mark(&mut hook, "run");
        assert_eq!(HookPhase::of_live(&hook), Some(("run", HookPhase::PostUpgrade)));
    }

    #[test]
    fn hooks_run_by_weight_then_name_then_kind() {
        let hook = |(kind, name, weight): (&str, &str, &str)| {
            let metadata = format!("{{name: {name}, annotations: {{{WEIGHT}: '{weight}'}}}}");
            Hook {
                phase: HookPhase::PreInstall,
                desired: desired(&format!("{{apiVersion: v1, kind: {kind}, metadata: {metadata}}}")),
            }
        };
        let order = [
            ("Pod", "z", "-5"),
            ("Pod", "a", "junk"),
            ("Secret", "b", "0"),
            ("Pod", "b", "0"),
            ("Pod", "a", "2"),
            ("Pod", "a", "10"),
        ];
        let mut hooks = Vec::from_iter(order.into_iter().rev().map(hook));
        Hook::sort(&mut hooks);
        let digests = |hooks: &[Hook]| Vec::from_iter(hooks.iter().map(|hook| hook.desired.digest.clone()));
        assert_eq!(digests(&hooks), digests(&order.map(hook)));
    }
}
