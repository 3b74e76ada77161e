//! A bundle's `rollout`: the stages in which a change reaches its parents, and how far it has got.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parent::Choice;
use super::{DURATION_PATTERN, duration, is_default};

/// On a bundle, as `STAGE@REVISION`. Several are separated by commas.
pub(crate) const APPROVE_ANNOTATION: &str = "rollcall.dev/approve";
/// On a bundle. Each new value takes the rollout under way back.
pub(crate) const ABORT_ANNOTATION: &str = "rollcall.dev/abort";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RolloutSpec {
    /// In order. A parent is in the first that selects it, and the last takes the rest.
    #[schemars(length(min = 1, max = 32), extend("x-kubernetes-validations" = [
        {
            "rule": "self.all(stage, self.exists_one(other, other.name == stage.name))",
            "message": "two stages have the same name",
        },
        {
            "rule": "self.all(stage, has(stage.selector) || stage.name == self[size(self) - 1].name)",
            "message": "every stage but the last needs a selector; one without would leave no parent for those after it",
        },
    ]))]
    pub stages: Vec<Stage>,
    /// How long each parent has to become Ready, such as 10m. Without it, only a parent that stalls has failed.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(regex(pattern = DURATION_PATTERN), length(min = 2, max = 20))]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self.matches('[1-9]')", "message": "must be more than 0s"}]))]
    pub deadline: Option<String>,
    /// How many parents may fail before the rollout stops. The default is 0.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 1000))]
    pub max_failures: i64,
    /// Halt (the default) lets no more parents move; Rollback also takes back those that have.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_failure: RolloutFailurePolicy,
}

impl RolloutSpec {
    pub fn deadline(&self) -> Option<Duration> {
        duration(self.deadline.as_deref())
    }

    /// The index of the stage that a parent with these labels is in.
    pub fn stage_of(&self, labels: &BTreeMap<String, String>) -> usize {
        let selects = |stage: &Stage| stage.selector.as_ref().is_none_or(|selector| selector.matches(labels));
        self.stages.iter().position(selects).unwrap_or(self.stages.len().saturating_sub(1))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Stage {
    /// The stage's name.
    #[schemars(regex(pattern = r"^[A-Za-z0-9][A-Za-z0-9._-]*$"), length(max = 63))]
    pub name: String,
    /// The parents in this stage, by their labels. The last stage takes the rest, whatever it selects.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "(has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)",
        "message": "an empty selector takes every parent; give matchLabels or matchExpressions, or leave it out of the last stage",
    }]))]
    pub selector: Option<LabelSelector>,
    /// How long its parents must stay Ready before the next stage starts, such as 10m.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(regex(pattern = DURATION_PATTERN), length(min = 2, max = 20))]
    pub soak: Option<String>,
    /// How many of its parents move at once: a count, or a share such as 25%. The default is all.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "count_or_share")]
    pub max_concurrent: Option<MaxConcurrent>,
    /// Whether it starts only after `rollcall rollout approve`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: bool,
}

impl Stage {
    pub fn soak(&self) -> Duration {
        duration(self.soak.as_deref()).unwrap_or_default()
    }

    /// The entry in [`APPROVE_ANNOTATION`] that lets this stage start on a revision.
    pub fn approval_of(&self, revision: &str) -> String {
        format!("{}@{revision}", self.name)
    }

    /// The entry there that lets this stage pass although none of its parents is Ready on a revision.
    pub fn skip_of(&self, revision: &str) -> String {
        format!("skip:{}", self.approval_of(revision))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum MaxConcurrent {
    Count(usize),
    Share(String),
}

impl MaxConcurrent {
    /// A share is rounded down, but never to nothing.
    pub fn of(&self, parents: usize) -> usize {
        let limit = match self {
            Self::Count(count) => *count,
            Self::Share(share) => parents * usize::from(share.trim_end_matches('%').parse::<u8>().unwrap_or(0)) / 100,
        };
        limit.max(1)
    }
}

fn count_or_share(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"x-kubernetes-int-or-string": true, "minimum": 1, "pattern": "^([1-9][0-9]?|100)%$"})
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct LabelSelector {
    /// Labels that a parent must have.
    #[serde(skip_serializing_if = "is_default")]
    pub match_labels: BTreeMap<String, String>,
    /// Requirements that its labels must meet.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": "In and NotIn need values; Exists and DoesNotExist take none",
}]))]
pub(crate) struct Requirement {
    /// The label's key.
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist.
    pub operator: Operator,
    /// For In and NotIn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl LabelSelector {
    fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let is_met = |Requirement { key, operator, values }: &Requirement| match (operator, labels.get(key)) {
            (Operator::In, value) => value.is_some_and(|value| values.contains(value)),
            (Operator::NotIn, value) => value.is_none_or(|value| !values.contains(value)),
            (Operator::Exists, value) => value.is_some(),
            (Operator::DoesNotExist, value) => value.is_none(),
        };
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(is_met)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum RolloutFailurePolicy {
    #[default]
    Halt,
    Rollback,
}

/// The only record of a rollout. Every shard moves its parents by it, so none can get ahead of another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct RolloutStatus {
    /// Counts the rollouts. A change that replaces one under way keeps its number.
    pub number: i64,
    /// The last revision of the bundle that was rolled out in full.
    #[serde(skip_serializing_if = "is_default")]
    pub from: String,
    /// The revision that is being rolled out.
    pub to: String,
    /// Progressing, Soaking, AwaitingApproval, Halted, RolledBack or Done.
    pub phase: RolloutPhase,
    /// The stage that it is at.
    #[serde(skip_serializing_if = "is_default")]
    pub stage: String,
    /// When that stage's soak began.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub soaking_since: Option<Timestamp>,
    /// The stages that are done.
    #[serde(skip_serializing_if = "is_default")]
    pub passed: Vec<String>,
    /// The last parent of that stage that may move, in the order of kind, namespace and name; * for all.
    #[serde(skip_serializing_if = "is_default")]
    pub admitted: String,
    /// The parents that have failed on this change.
    #[serde(skip_serializing_if = "is_default")]
    pub failed: Vec<String>,
    /// What it waits for, or why it has stopped.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// Each stage's progress.
    #[serde(skip_serializing_if = "is_default")]
    pub stages: Vec<StageProgress>,
    /// How often `rollcall rollout retry` has resumed a rollout.
    #[serde(skip_serializing_if = "is_default")]
    pub retries: i64,
    /// The last value of the annotation rollcall.dev/retry that was acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub last_handled_retry: String,
    /// The last value of the annotation rollcall.dev/abort that was acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub last_handled_abort: String,
    /// What `from` offered, for the parents that wait.
    #[serde(skip_serializing_if = "is_default")]
    pub from_offers: Offers,
    /// What `to` offers.
    pub to_offers: Offers,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum RolloutPhase {
    Progressing,
    Soaking,
    AwaitingApproval,
    Halted,
    RolledBack,
    #[default]
    Done,
}

impl RolloutPhase {
    /// Whether it has failed, and goes on only after a retry or another change.
    pub fn is_stopped(self) -> bool {
        matches!(self, Self::Halted | Self::RolledBack)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct StageProgress {
    /// The stage's name.
    pub name: String,
    /// Its parents that the change concerns.
    pub total: i64,
    /// Those that have taken it.
    pub updated: i64,
    /// Those that are Ready on it.
    pub ready: i64,
    /// Those that have failed on it.
    pub failed: i64,
}

/// Which package each choice of version or channel gets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Offers {
    /// Each package's digest, by `version/NAME` and `channel/NAME`. A single package is also `channel/*`.
    pub revisions: BTreeMap<String, String>,
    /// The commit or the artifact's digest that each of those came from.
    #[serde(skip_serializing_if = "is_default")]
    pub source_revisions: BTreeMap<String, String>,
}

impl Offers {
    pub const ANY_CHANNEL: &str = "channel/*";

    pub fn key_of(choice: &Choice) -> String {
        choice.version().map_or_else(|| format!("channel/{}", choice.channel()), |version| format!("version/{version}"))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let of_any_channel = || self.revisions.get(Self::ANY_CHANNEL).filter(|_| key.starts_with("channel/"));
        self.revisions.get(key).or_else(of_any_channel).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::decode;
    use crate::testing::yaml;

    #[test]
    fn a_parent_is_in_the_first_stage_that_selects_it() {
        let spec: RolloutSpec = decode(&yaml(
            "stages:
            - {name: a, selector: {matchLabels: {tier: canary}, matchExpressions: [{key: hold, operator: DoesNotExist}]}}
            - {name: b, selector: {matchExpressions: [{key: zone, operator: In, values: [x, z]}]}}
            - {name: c, selector: {matchExpressions: [{key: zone, operator: NotIn, values: [w]}, {key: tier, operator: Exists}]}}
            - {name: d, selector: {matchLabels: {never: matched}}}",
        ))
        .unwrap();
        for (labels, stage) in [
            ("{tier: canary, zone: x}", 0),
            ("{tier: canary, zone: x, hold: a}", 1),
            ("{tier: prod}", 2),
            ("{tier: prod, zone: w}", 3),
            ("{}", 3),
        ] {
            assert_eq!(spec.stage_of(&decode(&yaml(labels)).unwrap()), stage, "{labels}");
        }
    }

    #[test]
    fn a_limit_is_a_count_or_a_share_and_at_least_one() {
        for (limit, parents, expected) in [("3", 100, 3), ("25%", 10, 2), ("1%", 10, 1), ("100%", 7, 7)] {
            assert_eq!(decode::<MaxConcurrent>(&yaml(limit)).unwrap().of(parents), expected, "{limit}");
        }
    }
}
