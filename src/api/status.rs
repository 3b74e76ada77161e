use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::history::{HistoryEntry, RolloutPosition};
use super::{Condition, READY, STALLED};
use crate::health::Health;
use crate::manifest::{GroupKind, ObjectId};

/// What Rollcall last observed of a parent and its children.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Status {
    /// The generation that this status was computed from; -1 until the controller has reported.
    pub observed_generation: i64,
    /// The parent's state in one word.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// True exactly when the Ready condition is True.
    pub healthy: bool,
    /// Current children / all children.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub summary: String,
    /// The version of the package that this status describes.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// The digest of that package. Values are no part of it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub revision: String,
    /// The version on which the parent was last Ready.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub last_ready_version: String,
    /// What stopped a render, an apply or a delete.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
    /// Ready, Stalled while it is True, and the children's conditions that the package repeats.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The types of the conditions that are repeated from children, which tells them from other writers' conditions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repeated_conditions: Vec<String>,
    /// Each child's health, abnormal ones first; at most 1,000.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<ChildStatus>,
    /// Objects that the package no longer lists and that were left in place, not deleted; the latest 100.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<String>,
    /// The children's fields that the package repeats.
    #[serde(skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "open_object")]
    pub observed_state: Map<String, Value>,
    /// The commit or the artifact's digest that brought this package.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) source_revision: String,
    /// The renders that were applied, newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) history: Vec<HistoryEntry>,
    /// The number of the one that runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) current_render: Option<i64>,
    /// The last value of the annotation rollcall.dev/retry that was acted on.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) last_handled_retry: String,
    /// The change that this parent last took in a staged rollout of its bundle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) rollout: Option<RolloutPosition>,
    /// The names of the generated values that have been stored, each with the last request to rotate it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) generated: BTreeMap<String, String>,
}

impl Default for Status {
    fn default() -> Self {
        Self {
            observed_generation: -1,
            phase: None,
            healthy: false,
            summary: String::new(),
            version: String::new(),
            revision: String::new(),
            last_ready_version: String::new(),
            errors: Vec::new(),
            conditions: Vec::new(),
            repeated_conditions: Vec::new(),
            children: Vec::new(),
            kept: Vec::new(),
            observed_state: Map::new(),
            source_revision: String::new(),
            history: Vec::new(),
            current_render: None,
            last_handled_retry: String::new(),
            rollout: None,
            generated: BTreeMap::new(),
        }
    }
}

impl Status {
    /// The Ready condition, which may describe an earlier generation.
    pub fn ready(&self) -> Option<&Condition> {
        Condition::find(&self.conditions, READY)
    }

    /// Whether `generation` is applied and healthy.
    pub fn is_ready(&self, generation: i64) -> bool {
        self.observed_generation == generation && self.ready().is_some_and(Condition::is_true)
    }

    /// Whether `generation` has failed in a way that waiting will not fix.
    pub fn is_stalled(&self, generation: i64) -> bool {
        self.observed_generation == generation
            && Condition::find(&self.conditions, STALLED).is_some_and(Condition::is_true)
    }

    /// Whether the controller has gone back by itself from the newest render.
    pub(crate) fn is_rolled_back(&self) -> bool {
        self.ready().is_some_and(|ready| ready.reason == "RolledBack")
    }

    /// The digest of the package that the spec led to. After a rollback that is the one that failed, not the one that runs.
    pub(crate) fn attempted_revision(&self) -> &str {
        self.history.first().filter(|_| self.is_rolled_back()).map_or(&self.revision, |failed| &failed.revision)
    }
}

/// A parent's state in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Phase {
    Current,
    InProgress,
    Applying,
    Failed,
    VersionMismatch,
    Terminating,
}

/// One child, as last observed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ChildStatus {
    /// The child's API group and version.
    pub api_version: String,
    /// The child's kind.
    pub kind: String,
    /// The child's namespace; absent if it is cluster-scoped.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The child's name.
    pub name: String,
    /// Current, InProgress, Failed, Terminating, NotFound or Unknown.
    pub health: Health,
    /// Why, in one word.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// Why, for people.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When the health last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub last_transition_time: Option<Timestamp>,
    /// Whether the rendered spec is applied, and observed where the child reports a generation.
    #[serde(default)]
    pub spec_up_to_date: bool,
    /// The child's app.kubernetes.io/version label.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// Whether someone else manages it, so that it is only judged.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub(crate) watched_only: bool,
}

impl ChildStatus {
    pub(crate) fn id(&self) -> ObjectId {
        GroupKind::of(&self.api_version, &self.kind).named(&self.namespace, &self.name)
    }
}

/// The schema of a map whose contents the API server must not prune.
pub(super) fn open_object(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
