use serde_json::Value;

use crate::api::Condition;
use crate::health::{Health, Verdict};
use crate::manifest::{GroupKind, Object, ObjectId};

/// What is known of one child.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Child {
    pub api_version: String,
    pub kind: String,
    /// Empty for a cluster-scoped child.
    pub namespace: String,
    pub name: String,
    /// The child's `app.kubernetes.io/version` label.
    pub version: String,
    pub verdict: Verdict,
    /// Whether the live object has the spec that this generation asks for.
    pub applied: bool,
    /// Whether it only waits for other children, and so is listed after them.
    pub waiting: bool,
    /// It is Current, but has not been for the package's `healthyFor`.
    pub(crate) is_stabilizing: bool,
    /// Someone else manages it.
    pub(crate) is_watched_only: bool,
    /// Conditions to repeat on the parent, under their names there.
    pub conditions: Vec<Condition>,
    /// Values for `observedState`, each with its dotted path.
    pub state: Vec<(String, Value)>,
}

impl Child {
    pub(crate) const APPLY_FAILED: &str = "ApplyFailed";
    pub(crate) const DELETE_FAILED: &str = "DeleteFailed";
    /// It waits for its wave, its CRD, or its turn to be deleted.
    pub(crate) const WAITING: &str = "Waiting";
    pub(crate) const STABILIZING: &str = "Stabilizing";
    /// It changed between the read and the write.
    pub(crate) const CHANGING: &str = "Changing";
    /// It is a StatefulSet whose claims have yet to reach the size of its templates.
    pub(crate) const RESIZING: &str = "ResizingClaims";
    /// It is not this parent's, and need only exist.
    pub(crate) const SHARED: &str = "Shared";

    /// A child that has been applied. `live` must be no older than the answer to that apply.
    pub fn applied(live: &Value, verdict: Verdict) -> Self {
        Self {
            version: live.label("app.kubernetes.io/version").unwrap_or_default().to_owned(),
            verdict,
            applied: true,
            ..Self::missing(live.api_version(), live.kind(), live.namespace(), live.name())
        }
    }

    /// A child that should exist and does not.
    pub fn missing(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            version: String::new(),
            verdict: Verdict::new(Health::NotFound, "NotFound", "does not exist"),
            applied: false,
            waiting: false,
            is_stabilizing: false,
            is_watched_only: false,
            conditions: Vec::new(),
            state: Vec::new(),
        }
    }

    pub(crate) fn id(&self) -> ObjectId {
        GroupKind::of(&self.api_version, &self.kind).named(&self.namespace, &self.name)
    }

    pub(crate) fn was_refused(&self) -> bool {
        [Self::APPLY_FAILED, Self::DELETE_FAILED].contains(&self.verdict.reason.as_str()) && !self.applied
    }

    pub(crate) fn is_current(&self) -> bool {
        self.verdict.health == Health::Current
    }

    /// Whether nothing is known to be wrong with it, yet it cannot be vouched for.
    pub(crate) fn awaits_status(&self) -> bool {
        self.verdict.stale || self.verdict.health == Health::Unknown || (self.is_current() && !self.applied)
    }
}
