//! The ApplySet convention (KEP-3659), by which a parent's children can be found without rendering them.

use std::collections::BTreeSet;

use base64::prelude::*;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::api::FINALIZER;
use crate::manifest::{GroupKind, Object, ObjectId};

pub(crate) const PART_OF: &str = "applyset.kubernetes.io/part-of";
const ID: &str = "applyset.kubernetes.io/id";
const TOOLING: &str = "applyset.kubernetes.io/tooling";
const KINDS: &str = "applyset.kubernetes.io/contains-group-kinds";
const NAMESPACES: &str = "applyset.kubernetes.io/additional-namespaces";
/// The annotation can be forged, and each kind in it costs a look-up.
const MAX_KINDS: usize = 512;

/// A parent's identity as its children carry it. It has no uid, so a restored parent is the same one.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ApplySet {
    pub parent: ObjectId,
    /// The value of the children's `part-of` label.
    pub id: String,
    /// The value of the children's owner annotation.
    pub owner: String,
}

impl ApplySet {
    pub fn of(parent: &ObjectId) -> Self {
        let ObjectId { kind, namespace, name } = parent;
        let hash = Sha256::digest(format!("{name}.{namespace}.{}.{}", kind.kind, kind.group));
        let id = format!("applyset-{}-v1", BASE64_URL_SAFE_NO_PAD.encode(hash));
        Self { parent: parent.clone(), id, owner: parent.encode() }
    }

    /// The merge patch that gives the parent its finalizer and this inventory.
    pub fn inventory_patch(&self, parent: &Value, inventory: &Inventory) -> Value {
        let mut finalizers = parent["metadata"]["finalizers"].items().to_vec();
        if !finalizers.iter().any(|finalizer| finalizer == FINALIZER) {
            finalizers.push(FINALIZER.into());
        }
        let kinds: BTreeSet<String> = inventory.kinds.iter().map(GroupKind::to_string).collect();
        let others = inventory.namespaces.iter().filter(|namespace| **namespace != self.parent.namespace);
        let namespaces = others.cloned().collect::<Vec<_>>().join(",");
        json!({"metadata": {
            "finalizers": finalizers,
            "labels": {ID: self.id},
            "annotations": {
                TOOLING: concat!("rollcall/v", env!("CARGO_PKG_VERSION")),
                KINDS: Vec::from_iter(kinds).join(","),
                NAMESPACES: Some(namespaces).filter(|namespaces| !namespaces.is_empty()),
            },
        }})
    }

    /// That patch, unless the parent needs none. A new version of Rollcall alone is not worth a write.
    pub fn inventory_patch_if_needed(&self, parent: &Value, inventory: &Inventory) -> Option<Value> {
        let patch = self.inventory_patch(parent, inventory);
        let same = |key| patch.annotation(key) == parent.annotation(key);
        let recorded = patch["metadata"]["finalizers"] == parent["metadata"]["finalizers"]
            && parent.label(ID) == Some(&self.id)
            && same(KINDS)
            && same(NAMESPACES);
        (!recorded).then_some(patch)
    }
}

/// Where a parent may have children.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Inventory {
    pub kinds: BTreeSet<GroupKind>,
    pub namespaces: BTreeSet<String>,
}

impl Inventory {
    pub fn of(parent: &Value) -> Self {
        let listed = |key| parent.annotation(key).unwrap_or_default().split(',').filter(|entry| !entry.is_empty());
        Self {
            kinds: listed(KINDS).take(MAX_KINDS).map(GroupKind::parse).collect(),
            namespaces: listed(NAMESPACES).map(str::to_owned).collect(),
        }
    }

    pub fn add(&mut self, child: &ObjectId) {
        if !self.kinds.contains(&child.kind) {
            self.kinds.insert(child.kind.clone());
        }
        if !child.namespace.is_empty() && !self.namespaces.contains(child.namespace.as_str()) {
            self.namespaces.insert(child.namespace.to_string());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_follows_the_convention() {
        // The SHA-256 of `set.default.Secret.`, computed elsewhere.
        let set = ApplySet::of(&GroupKind::new("", "Secret").named("default", "set"));
        assert_eq!(set.id, "applyset-GzV5QNw0hpfp90Rc5ckxJmVoyyU-gDZeLYpJFDTwDHA-v1");
    }

    #[test]
    fn recording_is_idempotent_and_keeps_other_finalizers() {
        let set = ApplySet::of(&GroupKind::new("rollcall.dev", "AddonRelease").named("shop", "a"));
        let mut inventory = Inventory::default();
        inventory.add(&GroupKind::new("apps", "Deployment").named("other", "web"));
        inventory.add(&GroupKind::new("", "Namespace").named("", "other"));
        let mut parent = json!({"metadata": {"finalizers": ["theirs"]}});
        let patch = set.inventory_patch_if_needed(&parent, &inventory).unwrap();
        json_patch::merge(&mut parent, &patch);

        assert_eq!(parent["metadata"]["finalizers"], json!(["theirs", FINALIZER]));
        assert_eq!(parent.annotation(KINDS), Some("Deployment.apps,Namespace"));
        assert_eq!(Inventory::of(&parent), inventory);
        assert_eq!(set.inventory_patch_if_needed(&parent, &inventory), None);
    }
}
