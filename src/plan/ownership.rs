//! Whose a live object is, and how one is taken over.

use serde_json::{Value, json};

use super::fields::Entry;
use super::{ApplySet, PART_OF, StepContext};
use crate::api::FIELD_MANAGER;
use crate::manifest::policy::OWNER;
use crate::manifest::{Object, ObjectId};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const HELM_RELEASE: &str = "meta.helm.sh/release-name";
const HELM_NAMESPACE: &str = "meta.helm.sh/release-namespace";

#[derive(Debug, PartialEq)]
pub(super) enum Ownership {
    /// We have applied it.
    Ours,
    /// It is to be ours, and others' field managers have yet to be replaced.
    Inherited,
    /// The message names its owner and the way out.
    Foreign(String),
}

/// Whose the object is that has the name of a desired child.
pub(super) fn ownership(live: &Value, context: &StepContext<'_>) -> Ownership {
    let StepContext { set, adopt, .. } = *context;
    let applied_by_rollcall = Entry::ours(live).is_some();
    let controller = live["metadata"]["ownerReferences"].items().iter().find(|owner| owner["controller"] == true);
    let is_ours = match live.annotation(OWNER) {
        Some(owner) => owner == set.owner,
        // Someone stripped our marks.
        None => applied_by_rollcall && live.label(PART_OF).map_or(context.applied_before, |id| id == set.id),
    };
    if is_ours && applied_by_rollcall {
        return Ownership::Ours;
    }
    let other = live.annotation(OWNER).and_then(ObjectId::decode).filter(|_| !is_ours);
    if let Some(other) = other.as_ref().filter(|other| live.label(PART_OF).is_some() && (context.parent_exists)(other))
    {
        return Ownership::Foreign(format!(
            "belongs to {other}; remove it from one of the two, or have that one release it"
        ));
    }
    match controller {
        Some(owner) if owner["uid"] == context.parent_uid => Ownership::Inherited,
        // An operator copies annotations to what it derives, and would fight for it.
        Some(owner) => Ownership::Foreign(format!(
            "is controlled by {} {}; rename it in the package, or remove that owner reference",
            owner.kind(),
            owner["name"].as_str().unwrap_or_default()
        )),
        None if is_ours || adopt => Ownership::Inherited,
        None => {
            Ownership::Foreign(format!("exists and {}; set `adopt: true` to take it over", describe_owner(live, other)))
        }
    }
}

fn describe_owner(live: &Value, former_parent: Option<ObjectId>) -> String {
    let writer = Entry::all(live).find(|entry| entry.subresource().is_empty());
    match (former_parent, live.annotation(HELM_RELEASE), writer) {
        (Some(parent), ..) => format!("was left by {parent}"),
        (_, Some(release), _) => format!("belongs to the Helm release {release}"),
        (.., Some(writer)) => format!("is managed by {}", writer.manager()),
        _ => "was not created by this parent".to_owned(),
    }
}

/// The merge patch that makes an object ours, before the first apply.
///
/// Managers that own any of `desired` lose their entries: while they co-owned a field, we could never remove it.
/// Their other fields stay as they are, so nothing restarts and nothing is lost. The entry of an earlier parent
/// stays, so that the next apply removes what only that parent set.
pub(super) fn takeover_patch(desired: &Value, live: &Value, set: &ApplySet, parent_uid: &str) -> Value {
    let stays = |entry: &Entry<'_>| {
        entry.manager() != FIELD_MANAGER && (!entry.subresource().is_empty() || !entry.fields().overlaps(desired))
    };
    // With no entry at all, the next apply would invent a manager that owns everything.
    let placeholder = json!({
        "manager": FIELD_MANAGER,
        "operation": "Apply",
        "apiVersion": live.api_version(),
        "fieldsType": "FieldsV1",
        "fieldsV1": {"f:metadata": {"f:annotations": {"f:rollcall.dev/digest": {}}}},
    });
    let ours = Entry::ours(live).map_or(&placeholder, |entry| entry.0);
    let managers: Vec<&Value> = Entry::all(live).filter(stays).map(|entry| entry.0).chain([ours]).collect();
    // The garbage collector would bypass Orphan, keep, and the order of deletion.
    let owners = live["metadata"]["ownerReferences"].items().iter().filter(|owner| owner["uid"] != parent_uid);
    json!({"metadata": {
        "resourceVersion": live.meta("resourceVersion"),
        "managedFields": managers,
        "ownerReferences": owners.collect::<Vec<_>>(),
        "labels": {PART_OF: set.id},
        "annotations": {OWNER: set.owner, LAST_APPLIED: null, HELM_RELEASE: null, HELM_NAMESPACE: null},
    }})
}
