//! All that a render takes from a parent and its bundle.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::FromCluster;
use crate::api::parent::ParentSpec;
use crate::manifest::Object;

/// What templates see as `parent`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Parent {
    pub name: String,
    /// Empty for a cluster-scoped parent.
    pub namespace: String,
    pub kind: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Input {
    pub parent: Parent,
    /// Layers, of which the later wins.
    pub values: Vec<Value>,
    pub patches: Vec<Value>,
    pub target_namespace: Option<String>,
    pub create_namespace: bool,
    pub image_registry: Option<String>,
    pub common_labels: BTreeMap<String, String>,
    pub operator_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release_name: Option<String>,
    #[serde(skip_serializing_if = "is_offline")]
    pub from_cluster: FromCluster,
}

fn is_offline(from_cluster: &FromCluster) -> bool {
    !from_cluster.is_live
}

impl Input {
    pub fn new(parent: &Value, spec: &ParentSpec, values_from: Vec<Value>, operator_version: Option<String>) -> Self {
        let mut values = values_from;
        values.push(spec.values.clone().into());
        Self {
            parent: Parent {
                name: parent.name().to_owned(),
                namespace: parent.namespace().to_owned(),
                kind: parent.kind().to_owned(),
                labels: written_by_people(&parent["metadata"]["labels"]),
                annotations: written_by_people(&parent["metadata"]["annotations"]),
            },
            values,
            patches: spec.choice.patches.clone(),
            target_namespace: spec.settings.target_namespace.clone(),
            create_namespace: spec.settings.create_namespace,
            image_registry: spec.settings.image_registry.clone(),
            common_labels: spec.settings.common_labels.clone(),
            operator_version,
            release_name: spec.settings.release_name.clone(),
            from_cluster: FromCluster::default(),
        }
    }

    pub(super) fn release_name(&self) -> &str {
        self.release_name.as_deref().unwrap_or(&self.parent.name)
    }

    pub(super) fn registry(&self) -> Option<&str> {
        self.image_registry.as_deref().map(|registry| registry.trim_end_matches('/')).filter(|name| !name.is_empty())
    }
}

/// Leaves out the labels and annotations that tools write. Rollcall's own would make a render depend on the one before.
fn written_by_people(metadata: &Value) -> BTreeMap<String, String> {
    let is_bookkeeping = |key: &str| {
        key.starts_with("applyset.kubernetes.io/")
            || key.starts_with("rollcall.dev/")
            || key == "kubectl.kubernetes.io/last-applied-configuration"
    };
    let entries = metadata.as_object().into_iter().flatten().filter(|(key, _)| !is_bookkeeping(key));
    entries.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
}
