//! What becomes of a child that is no longer desired.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::fields::Entry;
use super::{ApplySet, PART_OF};
use crate::manifest::kinds::Stage;
use crate::manifest::policy::{self, OWNER};
use crate::manifest::{Object, ObjectId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PruneAction {
    Delete,
    /// It stays in the cluster, and stops being a child.
    Release,
    /// It is ours, but annotated to be ignored.
    Leave,
}

/// None unless this parent applied `live`. Labels and annotations can be copied, so the field manager must match too.
pub(crate) fn prune_action(live: &Value, set: &ApplySet) -> Option<PruneAction> {
    let marked = live.label(PART_OF) == Some(&set.id) && live.annotation(OWNER) == Some(&set.owner);
    action_if_applied(live).filter(|_| marked)
}

/// Like [`prune_action`], for an object that is on record as a child. It may have lost one of its two marks.
pub(crate) fn prune_action_of_recorded(live: &Value, set: &ApplySet) -> Option<PruneAction> {
    let marks = [live.label(PART_OF).map(|id| id == set.id), live.annotation(OWNER).map(|owner| owner == set.owner)];
    action_if_applied(live).filter(|_| marks.contains(&Some(true)) && !marks.contains(&Some(false)))
}

fn action_if_applied(live: &Value) -> Option<PruneAction> {
    Entry::ours(live).map(|_| match () {
        () if policy::is_ignored(live) => PruneAction::Leave,
        () if policy::is_kept(live) => PruneAction::Release,
        () => PruneAction::Delete,
    })
}

/// The merge patch that releases a child. The owner annotation stays, so that the same parent can take it back.
///
/// Owner references to its siblings go: the garbage collector would delete it with them.
pub(crate) fn release_patch(live: &Value, is_sibling: impl Fn(&str) -> bool) -> Value {
    let mut patch = json!({"metadata": {"resourceVersion": live.meta("resourceVersion"), "labels": {PART_OF: null}}});
    let owners = live["metadata"]["ownerReferences"].items();
    let others: Vec<&Value> = owners.iter().filter(|owner| !owner["uid"].as_str().is_some_and(&is_sibling)).collect();
    if others.len() < owners.len() {
        patch["metadata"]["ownerReferences"] = json!(others);
    }
    patch
}

/// Whether `live` is the Namespace or the CRD of an object that must stay. Ids from `status.kept` have no group.
pub(crate) fn contains_any(live: &Value, staying: &[ObjectId]) -> bool {
    let (kind, spec) = (live.group_kind(), &live["spec"]);
    let defines = |id: &ObjectId| {
        spec["names"]["kind"] == *id.kind.kind && (id.kind.group.is_empty() || spec["group"] == *id.kind.group)
    };
    (kind.is_namespace() && staying.iter().any(|id| id.namespace == live.name()))
        || (kind.is_crd() && staying.iter().any(defines))
}

/// Objects of a lower rank are gone before those of a higher one are deleted.
///
/// Webhooks and custom resources go first whatever their wave: they need workloads to answer and to finalize them.
/// A claim cannot go while a pod mounts it, nor a volume while it is claimed, so they follow whatever their wave.
/// An aggregated ClusterRole goes before other roles: Kubernetes may create it again while it reacts to their deletion.
/// Namespaces and CRDs go last, because they take other objects along.
pub(crate) fn removal_order(live: &Value) -> impl Ord + Copy + Send + use<> {
    let stage = live.group_kind().stage();
    let wave = policy::wave(live);
    let tier = if stage == Stage::Workloads { Stage::Configuration } else { stage };
    let storage = ["PersistentVolumeClaim", "PersistentVolume"].iter().position(|kind| live.is("", kind));
    let is_aggregated = live.is("rbac.authorization.k8s.io", "ClusterRole") && live["aggregationRule"].is_object();
    (Reverse(tier), storage, Reverse((wave, stage, is_aggregated)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::desired::tests::{desired, set};
    use crate::testing::yaml;

    #[test]
    fn only_what_we_applied_is_deleted() {
        let applied = |manifest: &str| {
            let mut live = desired(manifest).object();
            live["metadata"]["managedFields"] = yaml("[{manager: rollcall, operation: Apply}]");
            live
        };
        let service = "{apiVersion: v1, kind: Service}";
        assert_eq!(prune_action(&applied(service), &set("a")), Some(PruneAction::Delete));
        assert_eq!(prune_action(&applied(service), &set("b")), None);
        assert_eq!(prune_action(&desired(service).object(), &set("a")), None);
        assert_eq!(
            prune_action(&applied("{apiVersion: v1, kind: PersistentVolume}"), &set("a")),
            Some(PruneAction::Release)
        );
    }

    #[test]
    fn a_recorded_child_may_lose_one_mark_but_not_both_and_may_not_have_another_parent_s() {
        let set = set("a");
        let (id, owner) = (Some(set.id.as_str()), Some(set.owner.as_str()));
        for (label, annotation, is_ours) in [
            (None, owner, true),
            (id, None, true),
            (None, None, false),
            (id, Some("K/n/b"), false),
            (Some("b"), owner, false),
        ] {
            let live = json!({"metadata": {
                "labels": {PART_OF: label},
                "annotations": {OWNER: annotation},
                "managedFields": [{"manager": "rollcall", "operation": "Apply"}],
            }});
            assert_eq!(prune_action_of_recorded(&live, &set).is_some(), is_ours, "{live}");
            assert_eq!(prune_action(&live, &set), None);
        }
    }

    #[test]
    fn custom_resources_go_before_their_operator_and_later_waves_before_earlier() {
        let object = |api_version: &str, kind: &str, wave: i32| json!({"apiVersion": api_version, "kind": kind, "metadata": {"annotations": {policy::WAVE: wave.to_string()}}});
        let mut aggregated = object("rbac.authorization.k8s.io/v1", "ClusterRole", 0);
        aggregated["aggregationRule"] = json!({});
        let order = [
            object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", 0),
            object("example.com/v1", "Database", 0),
            object("v1", "ConfigMap", 1),
            object("apps/v1", "Deployment", 0),
            aggregated,
            object("rbac.authorization.k8s.io/v1", "ClusterRole", 0),
            object("v1", "PersistentVolumeClaim", 1),
            object("v1", "PersistentVolume", 2),
            object("v1", "Namespace", 2),
        ];
        assert!(order.windows(2).all(|pair| removal_order(&pair[0]) < removal_order(&pair[1])));
        assert!(removal_order(&object("v1", "ServiceAccount", 0)) == removal_order(&order[5]));
    }
}
