//! The two packages, as functions of what a render depends on.

use serde::Serialize;
use serde_json::{Value, json};

use crate::manifest::{GroupKind, Object, ObjectId};

pub(super) const NAMESPACE: &str = "ns";
pub(super) const BAD_IMAGE: u8 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Name {
    App,
    Base,
}

impl Name {
    pub const ALL: [Self; 2] = [Self::App, Self::Base];

    pub fn text(self) -> &'static str {
        if self == Self::App { "app" } else { "base" }
    }

    pub fn id(self) -> ObjectId {
        GroupKind::new("rollcall.dev", "AddonRelease").named(NAMESPACE, self.text())
    }

    pub fn workload(self) -> ObjectId {
        GroupKind::new("apps", "ReplicaSet").named(NAMESPACE, self.text())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) struct Inputs {
    pub revision: u8,
    pub image: u8,
}

pub(super) fn object(api_version: &str, kind: &str, name: &str, annotations: Value, mut rest: Value) -> Value {
    (rest["apiVersion"], rest["kind"]) = (api_version.into(), kind.into());
    rest["metadata"] = json!({"namespace": NAMESPACE, "name": name, "annotations": annotations});
    rest
}

pub(super) fn config_map(name: &str, annotations: Value, value: u8) -> Value {
    object("v1", "ConfigMap", name, annotations, json!({"data": {"value": value}}))
}

/// A claim that binds only when a pod uses it, which takes a read of its StorageClass to know.
pub(super) fn claim(name: &str) -> Value {
    object("v1", "PersistentVolumeClaim", name, json!({}), json!({"spec": {"storageClassName": "lazy"}}))
}

/// In the order in which they are applied.
pub(super) fn children(name: Name, Inputs { revision, image }: Inputs) -> Vec<Value> {
    let workload = object(
        "apps/v1",
        "ReplicaSet",
        name.text(),
        json!({}),
        json!({"spec": {"image": image, "revision": revision}}),
    );
    if name == Name::Base {
        return vec![workload];
    }
    let mut by_revision = match revision % 4 {
        0 => config_map("kept", json!({"rollcall.dev/keep": "true"}), 1),
        1 => config_map("contested", json!({}), 1),
        _ => config_map("frozen", json!({"rollcall.dev/recreate": "true"}), image),
    };
    if by_revision.name() == "frozen" {
        by_revision["immutable"] = true.into();
    }
    vec![claim("data"), by_revision, workload, config_map("late", json!({"rollcall.dev/wave": "1"}), image)]
}

/// One Job before and after each install, upgrade and deletion. The one before is deleted once it has succeeded.
pub(super) fn hooks() -> Vec<Value> {
    let job = |name, annotations| object("batch/v1", "Job", name, annotations, json!({"spec": {"completions": 1}}));
    let before =
        json!({"helm.sh/hook": "pre-install,pre-upgrade,pre-delete", "helm.sh/hook-delete-policy": "hook-succeeded"});
    vec![job("before", before), job("after", json!({"helm.sh/hook": "post-install,post-upgrade,post-delete"}))]
}
