//! The status of an `AddonBundle`.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::bundle::OpenObject;
use super::rollout::{Offers, RolloutStatus};
use super::{Condition, is_default};
use crate::health::{Judge, Rule};

/// What the source offers, and how far the parents have followed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct BundleStatus {
    /// The generation that this status was computed from; -1 until the controller has reported.
    pub observed_generation: i64,
    /// The digest of everything that the source offers.
    #[serde(skip_serializing_if = "is_default")]
    pub revision: String,
    /// The commit that was fetched, or the digest of the artifact that the channel stable points at.
    #[serde(skip_serializing_if = "is_default")]
    pub source_revision: String,
    /// When a remote source or a directory was last fetched. It is renewed at most every four minutes if nothing else changes.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub last_fetched_at: Option<Timestamp>,
    /// The value that the annotation rollcall.dev/fetch had when the last fetch began.
    #[serde(skip_serializing_if = "is_default")]
    pub last_handled_fetch: String,
    /// The versions found, lowest first.
    #[serde(skip_serializing_if = "is_default")]
    pub versions: Vec<OfferedVersion>,
    /// The version that each channel points at. Empty for a single package, which answers to every channel.
    #[serde(skip_serializing_if = "is_default")]
    pub channels: BTreeMap<String, String>,
    /// True for a repository, which offers a parent that names no version only what its channel points at.
    #[serde(skip_serializing_if = "is_default")]
    pub needs_channel: bool,
    /// What is wrong in the packages.
    #[serde(skip_serializing_if = "is_default")]
    pub errors: Vec<String>,
    /// How many parents use this bundle.
    #[serde(skip_serializing_if = "is_default")]
    pub parents: Option<ParentCounts>,
    /// How far the latest change has got through the stages.
    #[serde(skip_serializing_if = "is_default")]
    pub rollout: Option<RolloutStatus>,
    /// Ready: the source loads. RolledOut: every parent is Ready on what the source now offers. Reconciling and Stalled: a staged rollout is under way, or has stopped.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl BundleStatus {
    /// How the package of this revision judges its children. None if the bundle does not offer it.
    pub fn judge(&self, revision: &str) -> Option<Judge> {
        let offered = self.versions.iter().find(|offered| offered.revision == revision)?;
        let rules = offered.health.iter().filter_map(|rule| Rule::deserialize(rule).ok());
        let healthy_for = Duration::from_millis(offered.healthy_for_millis.try_into().unwrap_or_default());
        Some(Judge::with_rules(rules.collect()).with_healthy_for(healthy_for))
    }

    /// What [`Self::offer`] gives for every choice.
    pub fn offers(&self) -> Offers {
        let versions = self.versions.iter().map(|offered| (format!("version/{}", offered.version), Some(offered)));
        let channels = self.channels.keys().map(|channel| (format!("channel/{channel}"), self.offer(None, channel)));
        let mut offers = Offers::default();
        for (key, offered) in versions.chain(channels).chain([(Offers::ANY_CHANNEL.to_owned(), self.offer(None, "*"))])
        {
            let Some(OfferedVersion { revision, source_revision, .. }) = offered else { continue };
            offers.revisions.insert(key, revision.clone());
            if !source_revision.is_empty() {
                offers.source_revisions.insert(revision.clone(), source_revision.clone());
            }
        }
        offers
    }

    /// What a parent with this `version` and `channel` is offered.
    pub fn offer(&self, version: Option<&str>, channel: &str) -> Option<&OfferedVersion> {
        match (version.or(self.channels.get(channel).map(String::as_str)), self.versions.as_slice()) {
            (Some(version), versions) => versions.iter().find(|offered| offered.version == version),
            (None, [only]) if self.channels.is_empty() && !self.needs_channel => Some(only),
            (None, _) => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct OfferedVersion {
    /// The package's version; empty if it has none.
    pub version: String,
    /// The package's digest, which a parent on this version shows in its status.
    pub revision: String,
    /// The commit or the artifact's digest that it came from.
    #[serde(skip_serializing_if = "is_default")]
    pub source_revision: String,
    /// The package's health rules, so that children are judged alike after a restart while the source is down.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<OpenObject>")]
    pub health: Vec<Value>,
    /// The package's healthyFor in milliseconds, for the same reason.
    #[serde(skip_serializing_if = "is_default")]
    pub healthy_for_millis: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct ParentCounts {
    /// All parents of this bundle.
    pub total: i64,
    /// Those whose status describes the revision that the bundle now offers them.
    pub updated: i64,
    /// Those that are Ready on it.
    pub ready: i64,
}
