//! What Kubernetes deletes along with an object.
//!
//! The garbage collector follows owner references, a Namespace takes its contents, a CRD its resources, a StatefulSet
//! may take its claims, and a claim may take its volume. Before any delete, the caller lists the [`search_scopes`], and
//! [`Cascade::of`] says whether something that must be kept would go.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use crate::manifest::kinds::{CRD_GROUP, CRD_KIND};
use crate::manifest::policy::{self, KEEP, OWNER};
use crate::manifest::{GroupKind, Object, ObjectId};

pub(crate) const CLAIM: &str = "PersistentVolumeClaim";
pub(crate) const VOLUME: &str = "PersistentVolume";

/// All objects of one kind in one namespace, or in the whole cluster if that is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SearchScope {
    pub kind: GroupKind,
    pub namespace: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Deletion {
    /// The object is meant to live on, so no manifest can ask for a cascade.
    Recreate,
    /// It is pruned, or its parent is deleted.
    Remove,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Cascade {
    /// Kept objects that would be deleted. If there are any, the delete must not be sent.
    pub protected: Vec<ObjectId>,
    /// Objects that hold data and would be deleted, because the manifest asks for it.
    pub requested: Vec<ObjectId>,
}

impl Cascade {
    /// `objects` are the possible dependents, and the owners between them and `live`.
    pub fn of(live: &Value, deletion: Deletion, objects: &[&Value]) -> Self {
        let asks = deletion == Deletion::Remove && (live.annotation(KEEP) == Some("false") || deletes_its_claims(live));
        let mut cascade = Self::default();
        let (mut owners, mut visited) = (vec![live], HashSet::from([live.meta("uid")]));
        while let Some(owner) = owners.pop() {
            for &object in objects {
                if object.is_terminating() || !is_deleted_with(object, owner) || !visited.insert(object.meta("uid")) {
                    continue;
                }
                owners.push(object);
                if !policy::is_kept(object) {
                    continue;
                }
                // Kept by an annotation or as some parent's child, and not just for its kind.
                let is_explicit = object.annotation(KEEP).is_some() || object.annotation(OWNER).is_some();
                let is_expected = asks || is_ephemeral(object, owner) || is_reclaimed(object, owner);
                let list = if is_expected && !is_explicit { &mut cascade.requested } else { &mut cascade.protected };
                list.push(object.id());
            }
        }
        cascade.protected.sort();
        cascade.requested.sort();
        cascade
    }
}

/// Where objects of the kept kinds that depend on `live` can be. `namespaces` are those that its parent uses.
pub(crate) fn search_scopes(live: &Value, namespaces: &BTreeSet<String>) -> Vec<SearchScope> {
    let scope =
        |group, kind, namespace: &str| SearchScope { kind: GroupKind::new(group, kind), namespace: namespace.into() };
    let (kind, volumes) = (live.group_kind(), scope("", VOLUME, ""));
    if kind.is_namespace() {
        return vec![scope("", CLAIM, live.name()), volumes];
    }
    if !live.namespace().is_empty() {
        let deletes_claims = kind.is("", CLAIM) || deletes_its_claims(live) || live.annotation(KEEP) == Some("false");
        return [scope("", CLAIM, live.namespace())].into_iter().chain(deletes_claims.then_some(volumes)).collect();
    }
    let mut scopes = vec![volumes, scope("", "Namespace", ""), scope(CRD_GROUP, CRD_KIND, "")];
    if kind.is_built_in() && !kind.is_crd() {
        // Not everywhere, or any tenant could keep a ClusterRoleBinding alive by naming it as a claim's owner.
        scopes.extend(namespaces.iter().map(|namespace| scope("", CLAIM, namespace)));
    } else {
        scopes.push(scope("", CLAIM, ""));
    }
    scopes
}

/// Whether this is a StatefulSet whose claims Kubernetes deletes with it.
pub(crate) fn deletes_its_claims(live: &Value) -> bool {
    live.is("apps", "StatefulSet")
        && live["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete"
        && !live["spec"]["volumeClaimTemplates"].items().is_empty()
}

fn is_deleted_with(object: &Value, owner: &Value) -> bool {
    let references = object["metadata"]["ownerReferences"].items();
    let is_defined_by_owner =
        || owner["spec"]["group"] == object.group() && owner["spec"]["names"]["kind"] == object.kind();
    references.iter().any(|reference| reference["uid"] == owner.meta("uid"))
        || (owner.is("", "Namespace") && object.namespace() == owner.name())
        || (owner.is(CRD_GROUP, CRD_KIND) && is_defined_by_owner())
        || is_from_claim_template(object, owner)
        || is_reclaimed(object, owner)
}

/// By name, since the StatefulSet controller adds its owner reference some time after the claim or the policy appears.
fn is_from_claim_template(claim: &Value, set: &Value) -> bool {
    claim.is("", CLAIM)
        && deletes_its_claims(set)
        && claim.namespace() == set.namespace()
        && super::claims::template_of(set, claim.name()).is_some()
}

/// Whether a volume is deleted once this claim is.
fn is_reclaimed(volume: &Value, claim: &Value) -> bool {
    volume.is("", VOLUME)
        && volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        && volume["spec"]["claimRef"]["uid"] == claim.meta("uid")
}

/// The claim of a pod's `ephemeral` volume is scratch space, which goes whenever that pod does.
fn is_ephemeral(claim: &Value, pod: &Value) -> bool {
    pod.is("", "Pod") && claim.name().strip_prefix(pod.name()).is_some_and(|volume| volume.starts_with('-'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    /// An object whose uid is its name.
    fn object(kind: &str, name: &str, metadata: &str, spec: &str) -> Value {
        let group = if kind == "StatefulSet" { "apps/" } else { "" };
        let metadata = format!("{{namespace: ns, name: {name}, uid: {name}, {metadata}}}");
        yaml(&format!("{{apiVersion: {group}v1, kind: {kind}, metadata: {metadata}, spec: {{{spec}}}}}"))
    }

    #[test]
    fn data_goes_only_where_a_removed_manifest_asks_and_never_if_it_is_annotated() {
        const OWNED: &str = "ownerReferences: [{uid: db}]";
        let policy = "persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}, volumeClaimTemplates: [{metadata: {name: data}}]";
        let set = object("StatefulSet", "db", "", policy);
        let thing = object("Thing", "db", "", "");
        let lifted = object("Thing", "db", "annotations: {rollcall.dev/keep: 'false'}", "");
        let claim = |name, metadata| object(CLAIM, name, metadata, "");
        let volume = |metadata| {
            object(VOLUME, "v", metadata, "persistentVolumeReclaimPolicy: Delete, claimRef: {uid: data-db-0}")
        };
        let annotated = "annotations: {rollcall.dev/keep: 'true'}";
        let pod = object("Pod", "p", OWNED, "");
        let of_pod = |name| claim(name, "ownerReferences: [{uid: p}]");
        for (live, deletion, objects, protected, requested) in [
            (
                &set,
                Deletion::Recreate,
                vec![claim("data-db-0", ""), claim("data-db-x", ""), volume("")],
                "data-db-0",
                "v",
            ),
            (&set, Deletion::Remove, vec![claim("data-db-0", ""), volume("")], "", "v data-db-0"),
            (&set, Deletion::Remove, vec![claim("data-db-0", annotated)], "data-db-0", ""),
            (&set, Deletion::Remove, vec![claim("data-db-0", ""), volume(annotated)], "v", "data-db-0"),
            (&thing, Deletion::Remove, vec![claim("c", OWNED), claim("unrelated", "")], "c", ""),
            (&lifted, Deletion::Remove, vec![claim("c", OWNED)], "", "c"),
            (&lifted, Deletion::Recreate, vec![claim("c", OWNED)], "c", ""),
            (&thing, Deletion::Recreate, vec![of_pod("p-scratch"), of_pod("data-p"), pod], "data-p", "p-scratch"),
        ] {
            let cascade = Cascade::of(live, deletion, &Vec::from_iter(&objects));
            let names = |ids: &[ObjectId]| Vec::from_iter(ids.iter().map(|id| id.name.as_str())).join(" ");
            assert_eq!((&*names(&cascade.protected), &*names(&cascade.requested)), (protected, requested), "{live}");
        }
    }

    #[test]
    fn a_circle_of_owners_ends() {
        let [a, b] = [("a", "b"), ("b", "a")]
            .map(|(name, owner)| object(CLAIM, name, &format!("ownerReferences: [{{uid: {owner}}}]"), ""));
        assert_eq!(Cascade::of(&a, Deletion::Remove, &[&a, &b]).protected, [b.id()]);
    }
}
