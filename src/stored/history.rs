//! The record of one entry in a parent's history: all that going back to it takes. These are stored formats.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Error, Read, Storage, Subject};
use crate::api::Status;
use crate::api::history::HistoryEntry;
use crate::api::repeat::{ConditionRule, ObservedField};
use crate::cluster::{Cluster, Resource};
use crate::health::Rule;
use crate::manifest::{Object, ObjectId};
use crate::plan::{Desired, Rights};
use crate::reconcile::{HealthRules, Parent};
use crate::status::mask::Mask;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HistorySummary {
    /// As in the entry. A number can be used again, as by a parent that is created anew.
    pub inputs: String,
    pub bundle: String,
    /// The parent's `serviceAccountName`.
    pub account: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HistoryContent {
    /// In the order in which they are applied.
    pub children: Vec<StoredChild>,
    pub health: Vec<Rule>,
    pub healthy_for_millis: u64,
    pub conditions: Vec<ConditionRule>,
    pub observed_state: Vec<ObservedField>,
    /// The secrets in the children, which `valuesFrom` may no longer hold.
    pub mask: Mask,
    /// The encoded id of the child that holds the generated values, if there is one.
    pub generated_secret: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredChild {
    /// So that a child which the later renders left alone is not written again.
    pub digest: String,
    pub object: Value,
}

impl HistorySummary {
    pub fn new(parent: &Parent, inputs: &str) -> Self {
        let (bundle, account) = (parent.spec.bundle.clone(), parent.spec.settings.service_account_name.clone());
        Self { inputs: inputs.to_owned(), bundle, account }
    }

    /// A tenant borrows the controller's rights only for what the bundle that now admits it has rendered for it.
    pub fn is_usable_by(&self, parent: &Parent) -> bool {
        !matches!(parent.rights, Rights::Confined(_)) || (self.account.is_none() && self.bundle == parent.spec.bundle)
    }
}

impl HistoryContent {
    pub fn new<'a>(
        children: impl Iterator<Item = &'a Desired>,
        rules: &HealthRules,
        health: &[Rule],
        mask: Mask,
    ) -> Self {
        let stored = |child: &Desired| StoredChild { digest: child.digest.to_string(), object: child.manifest() };
        Self {
            children: children.map(stored).collect(),
            health: health.to_vec(),
            healthy_for_millis: rules.judge.healthy_for.as_millis().try_into().unwrap_or(u64::MAX),
            conditions: rules.conditions.clone(),
            observed_state: rules.observed_state.clone(),
            mask,
            generated_secret: None,
        }
    }

    pub fn rules(&self) -> HealthRules {
        let healthy_for = std::time::Duration::from_millis(self.healthy_for_millis);
        HealthRules {
            judge: crate::health::Judge::with_rules(self.health.clone()).with_healthy_for(healthy_for),
            conditions: self.conditions.clone(),
            observed_state: self.observed_state.clone(),
        }
    }
}

/// Why a parent cannot go back to a render.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unrestorable {
    #[error("render {0} is not in the history")]
    Unlisted(i64),
    #[error("render {0} was never stored")]
    NotStored(i64),
    #[error("the stored render {number} is lost or damaged: it was the Secret {secret}")]
    Lost { number: i64, secret: String },
    #[error("render {0} was made for another bundle or serviceAccountName")]
    OtherRights(i64),
    #[error("render {0} has generated values that have changed since, or are lost")]
    Rotated(i64),
    #[error("cannot read the stored render {0}: {1}")]
    Unreadable(i64, Error),
}

pub(crate) fn find_entry(status: &Status, number: i64) -> Result<&HistoryEntry, Unrestorable> {
    let entry = status.history.iter().find(|entry| entry.number == number).ok_or(Unrestorable::Unlisted(number))?;
    if entry.stored { Ok(entry) } else { Err(Unrestorable::NotStored(number)) }
}

pub(crate) async fn read_entry(
    storage: &Storage,
    parent: &Parent,
    &HistoryEntry { number, ref inputs, .. }: &HistoryEntry,
) -> Result<HistoryContent, Unrestorable> {
    let subject = Subject::History { parent: parent.id().clone(), number };
    match storage.read::<HistorySummary, _>(&subject).await.map_err(|error| Unrestorable::Unreadable(number, error))? {
        Read::Found(_, summary, _) if !summary.is_usable_by(parent) => Err(Unrestorable::OtherRights(number)),
        Read::Found(_, summary, content) if summary.inputs == *inputs => Ok(content),
        _ => Err(Unrestorable::Lost { number, secret: format!("{}/{}", storage.namespace(), subject.name()) }),
    }
}

/// Going back must not put an earlier password or certificate into a child.
pub(crate) async fn check_generated(
    cluster: &Cluster,
    content: &HistoryContent,
    number: i64,
) -> Result<(), Unrestorable> {
    let Some(id) = content.generated_secret.as_deref().and_then(ObjectId::decode) else { return Ok(()) };
    let live = cluster.read(&Resource::secrets(), &id.namespace, &id.name).await;
    let live = live.map_err(|error| Unrestorable::Unreadable(number, error.into()))?.unwrap_or_default();
    let stored = content.children.iter().filter(|child| child.object.id() == id);
    let mut values = stored.filter_map(|secret| secret.object["data"].as_object()).flatten();
    let is_changed = |(key, value): (&String, &Value)| live["data"].get(key) != Some(value);
    if values.any(is_changed) { Err(Unrestorable::Rotated(number)) } else { Ok(()) }
}
