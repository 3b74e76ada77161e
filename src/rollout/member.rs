//! A parent, as a rollout sees it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::api::history::RolloutPosition;
use crate::api::parent::{PAUSED, ParentSpec};
use crate::api::rollout::Offers;
use crate::api::{ConditionStatus, Status};
use crate::manifest::{Object, ObjectId};
use crate::status::deadline::Stall;

#[derive(Clone, Debug)]
pub(crate) struct Member {
    /// Its encoded id, by which a stage's parents are taken in order.
    pub key: Arc<str>,
    pub position: Option<RolloutPosition>,
    pub(super) labels: BTreeMap<String, String>,
    /// Its key in [`Offers`].
    pub(super) choice: String,
    /// It is suspended, held by `rollbackTo`, or being deleted, so it will not take a change.
    pub(super) is_paused: bool,
    /// The package of its newest render, if `rollbackTo` has taken it back to another package.
    pub(super) rejected: Option<Box<str>>,
    /// Whether its status says Ready, if only of an earlier generation.
    pub(super) was_ready: bool,
    /// None until its present generation has a status.
    pub(super) report: Option<Report>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Report {
    pub generation: i64,
    pub ready: ConditionStatus,
    /// When Ready last changed.
    pub since: Timestamp,
    pub stall: Stall,
}

impl Member {
    pub fn new(parent: &Value, spec: &ParentSpec, status: &Status) -> Self {
        let mut labels = BTreeMap::<String, String>::deserialize(&parent["metadata"]["labels"]).unwrap_or_default();
        // Every parent has this one, and a fleet's cache is smaller without it.
        labels.retain(|key, _| !key.starts_with("applyset.kubernetes.io/"));
        let ready = status.ready().filter(|_| Some(status.observed_generation) == parent.generation());
        // `install` is about to resume it and end its rollback. A canary must be waited for, and not passed over.
        let is_installing = spec.settings.suspend && parent.annotation(PAUSED).is_some();
        let is_stopped = (spec.settings.suspend || spec.settings.rollback_to.is_some()) && !is_installing;
        let held = spec.settings.rollback_to.and_then(|number| status.history.iter().find(|it| it.number == number));
        let left = status.history.first().filter(|newest| held.is_some_and(|held| held.revision != newest.revision));
        Self {
            key: parent.id().encode().into(),
            position: status.rollout.clone(),
            labels: if labels.is_empty() { BTreeMap::new() } else { labels },
            choice: Offers::key_of(&spec.choice),
            is_paused: is_stopped || parent.is_terminating(),
            rejected: left.map(|newest| newest.revision.as_str().into()),
            was_ready: status.healthy,
            report: ready.filter(|_| !is_installing).map(|ready| Report {
                generation: status.observed_generation,
                ready: ready.status,
                since: ready.last_transition_time.unwrap_or_default(),
                stall: Stall::of(status),
            }),
        }
    }

    /// `namespace/name`, or only the name.
    pub fn name(&self) -> String {
        let ObjectId { namespace, name, .. } = ObjectId::decode(&self.key).unwrap_or_default();
        if namespace.is_empty() { name.into() } else { format!("{namespace}/{name}") }
    }

    pub(super) fn is_ready(&self) -> bool {
        self.report.is_some_and(|report| report.ready == ConditionStatus::True)
    }
}
