//! A parent: one install of an addon, whichever kind it is of.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::bundle::OpenObject;
use super::status::open_object;
use super::{DURATION_PATTERN, GROUP, duration, is_default};
use crate::manifest::{Object, decode};

pub(crate) const DEFAULT_CHANNEL: &str = "stable";
/// The `history` that `onFailure: Rollback` implies, and that `rollcall install` gives a new parent.
pub(crate) const DEFAULT_HISTORY: i64 = 10;
/// With the value "true" and `adopt`, the parent takes over the Helm release of its release name.
pub(crate) const FROM_HELM_ANNOTATION: &str = "rollcall.dev/from-helm";
/// With a generated value's name after it. Each new value of such an annotation makes that value anew.
pub(crate) const ROTATE_ANNOTATION_PREFIX: &str = "rollcall.dev/rotate-";
/// Marks a parent that `install` has suspended, so that the next install resumes it if this one is interrupted.
pub(crate) const PAUSED: &str = "rollcall.dev/paused-by-install";
/// The fields of an own kind's spec that are not values.
pub(crate) const RESERVED_FIELDS: [&str; 4] = ["version", "channel", "patches", "rollcall"];

/// Which addon to install, and how.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ParentSpec {
    /// The name of the AddonBundle to install.
    #[schemars(length(min = 1, max = 253))]
    pub bundle: String,
    /// What the templates see as `values`. They win over valuesFrom and the package's defaults.
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "is_default")]
    #[schemars(schema_with = "open_object")]
    pub values: Map<String, Value>,
    #[serde(flatten)]
    pub choice: Choice,
    #[serde(flatten)]
    pub settings: Settings,
}

fn null_as_empty<'de, D: Deserializer<'de>>(values: D) -> Result<Map<String, Value>, D::Error> {
    Option::deserialize(values).map(Option::unwrap_or_default)
}

impl ParentSpec {
    /// Reads a parent of any kind. One of a bundle's own kind does not name its bundle.
    pub fn of(parent: &Value) -> Result<Self, String> {
        if parent.group() == GROUP { decode(&parent["spec"]) } else { Self::of_own_kind("", &parent["spec"]) }
    }

    /// Reads the spec of a bundle's own kind, which has its values at the top.
    pub fn of_own_kind(bundle: &str, spec: &Value) -> Result<Self, String> {
        let mut values = spec.as_object().cloned().unwrap_or_default();
        let choice = decode(&Value::Object(values.clone()))?;
        let settings = decode::<Option<Settings>>(&spec["rollcall"])?.unwrap_or_default();
        values.retain(|key, _| !RESERVED_FIELDS.contains(&key.as_str()));
        Ok(Self { bundle: bundle.to_owned(), values, choice, settings })
    }
}

/// The fields that stand directly under `spec` in every kind of parent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Choice {
    /// The package version to install. It wins over channel.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(regex(pattern = r"^([A-Za-z0-9][A-Za-z0-9._+-]*)?$"), length(max = 128))]
    pub version: String,
    /// The channel to follow. The default is stable.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(regex(pattern = r"^([A-Za-z0-9][A-Za-z0-9._-]*)?$"), length(max = 128))]
    pub channel: String,
    /// Changes to the rendered objects: partial objects, or {target: {kind, name}, ops: [JSON patch]}.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<OpenObject>")]
    pub patches: Vec<Value>,
}

impl Choice {
    pub fn version(&self) -> Option<&str> {
        Some(self.version.as_str()).filter(|version| !version.is_empty())
    }

    pub fn channel(&self) -> &str {
        if self.channel.is_empty() { DEFAULT_CHANNEL } else { &self.channel }
    }
}

/// How Rollcall installs the addon.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Settings {
    /// Values from Secrets, ConfigMaps or other objects, which are watched. A later one wins.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub values_from: Vec<ValuesSource>,
    /// Replaces the registry host of every container's image, and keeps its path, tag and digest.
    #[serde(skip_serializing_if = "is_default")]
    pub image_registry: Option<String>,
    /// Labels for each child's own metadata. Selectors and pod templates do not get them.
    #[serde(skip_serializing_if = "is_default")]
    pub common_labels: BTreeMap<String, String>,
    /// Where children that name no namespace go. The default is the parent's namespace, else the package's defaultNamespace.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(regex(pattern = r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$"))]
    pub target_namespace: Option<String>,
    /// What a chart sees as .Release.Name. The default is the parent's name.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(
        regex(pattern = r"^[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$"),
        length(max = 53)
    )]
    pub release_name: Option<String>,
    /// Add the target namespace as a child.
    #[serde(skip_serializing_if = "is_default")]
    pub create_namespace: bool,
    /// The account of the parent's own namespace as which children are written. Only for namespaced parents.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(regex(pattern = r"^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$"))]
    pub service_account_name: Option<String>,
    /// Parents that must be Ready, or other objects that must be Current, before this one's changes are applied.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub depends_on: Vec<Dependency>,
    /// Take over objects that exist and belong to no other parent.
    #[serde(skip_serializing_if = "is_default")]
    pub adopt: bool,
    /// Stop applying, repairing and pruning. Health is still reported.
    #[serde(skip_serializing_if = "is_default")]
    pub suspend: bool,
    /// Delete (the default) removes the children with the parent; Orphan leaves them running.
    #[serde(skip_serializing_if = "is_default")]
    pub deletion_policy: DeletionPolicy,
    /// How many renders are stored to go back to, the present one included. The default is none.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 100))]
    pub history: i64,
    /// The number of a render in status.history. While it is set, that render runs, whatever the bundle and the values say.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub rollback_to: Option<i64>,
    /// How long a new render has to become Ready, such as 10m. Without it, only a render that stalls has failed.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(regex(pattern = DURATION_PATTERN), length(min = 2, max = 20))]
    pub deadline: Option<String>,
    /// Hold (the default) leaves a failed render in place; Rollback applies the last one that was Ready, and implies a history.
    #[serde(skip_serializing_if = "is_default")]
    pub on_failure: FailurePolicy,
}

impl Settings {
    /// None for `0s` too.
    pub fn deadline(&self) -> Option<std::time::Duration> {
        duration(self.deadline.as_deref()).filter(|deadline| !deadline.is_zero())
    }

    pub fn history_limit(&self) -> usize {
        let is_implied = self.history == 0 && self.on_failure == FailurePolicy::Rollback;
        usize::try_from(if is_implied { DEFAULT_HISTORY } else { self.history }).unwrap_or_default()
    }

    /// Whether `status.history` is kept. A deadline needs an entry for the present render, but stores nothing.
    pub fn tracks_renders(&self) -> bool {
        self.history_limit() > 0 || self.deadline().is_some()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum FailurePolicy {
    #[default]
    Hold,
    Rollback,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ValuesSource {
    /// The object's API group and version. The default is v1.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(regex(pattern = r"^([a-z0-9][a-z0-9.-]*/)?[a-z0-9]+$"), length(max = 317))]
    pub api_version: Option<String>,
    /// Secret or ConfigMap, or with `value` any kind.
    #[schemars(regex(pattern = r"^[A-Z][A-Za-z0-9]*$"), length(max = 63))]
    pub kind: String,
    /// The object's name.
    #[schemars(regex(pattern = r"^[A-Za-z0-9][A-Za-z0-9._:-]{0,252}$"))]
    pub name: String,
    /// The object's namespace. A cluster-scoped parent must give it; a namespaced one reads only its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// The key of a Secret or a ConfigMap. It holds the values as YAML, or with targetPath one string. The default is values.yaml.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
    /// In place of a key, a CEL expression over the object, such as spec.clusterIP.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: Option<String>,
    /// Where in the values it goes, such as db.password. Without it, what is read must be a map of values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target_path: Option<String>,
    /// Go on without it while the object, the key or the field is not there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Dependency {
    /// A kind of parent, such as AddonRelease, or any other kind.
    pub kind: String,
    /// The object's name.
    pub name: String,
    /// The kind's API group. A core kind needs none, and a kind of parent only if two groups have it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<String>,
    /// The object's namespace. The default is this parent's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum DeletionPolicy {
    #[default]
    Delete,
    Orphan,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn an_own_kind_and_a_release_say_the_same_thing() {
        let own = yaml("{channel: beta, replicas: 3, rollcall: {suspend: true}}");
        let release = yaml("{bundle: b, channel: beta, values: {replicas: 3}, suspend: true}");
        assert_eq!(ParentSpec::of_own_kind("b", &own), decode(&release));
        assert_eq!(ParentSpec::of_own_kind("b", &Value::Null).unwrap().choice.channel(), "stable");
    }
}
