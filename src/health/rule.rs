//! Health rules in CEL, in the shape of Flux's `healthCheckExprs`.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::condition::is_blank;
use super::{Expression, Health, Verdict, general, generation};
use crate::manifest::{Object, group_of};

/// How to judge one kind: an entry of `health` in rollcall.yaml.
///
/// `inProgress`, `failed` and `current` are tried in that order, and the first that is true decides. If none is,
/// the object is InProgress. An expression over an absent field or condition is not true.
///
/// The version in `apiVersion` is ignored. Its group may start with `*.` and `kind` with `*`. Without `kind` the rule
/// covers the group.
///
/// ```
/// use rollcall::health::{Context, Health, Judge, Rule};
/// use serde_json::json;
///
/// let rule: Rule = serde_json::from_value(json!({
///     "apiVersion": "example.com/v1", "kind": "Database",
///     "failed": "status.state == 'Wedged'",
///     "current": "status.state == 'Humming'",
///     "message": "status.detail",
/// }))?;
/// let database = json!({
///     "apiVersion": "example.com/v1", "kind": "Database",
///     "status": {"state": "Wedged", "detail": "disk full"},
/// });
/// let verdict = Judge::with_rules(vec![rule]).judge(&database, &Context::at(jiff::Timestamp::now()));
/// assert_eq!((verdict.health, verdict.message.as_str()), (Health::Failed, "disk full"));
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rule {
    #[serde(deserialize_with = "api_version")]
    api_version: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    in_progress: Option<Expression>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failed: Option<Expression>,
    current: Expression,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    message: Option<Expression>,
}

/// A group with no version would be read as the core group, and the rule would silently never apply.
fn api_version<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text = String::deserialize(deserializer)?;
    if text == "v1" || text.contains('/') {
        return Ok(text);
    }
    Err(serde::de::Error::custom(format!("{text:?} is not an API version; write it like example.com/v1")))
}

/// Whether a rule with this `apiVersion` and `kind` is for an object.
pub(super) fn covers(api_version: &str, kind: &str, object: &Value) -> bool {
    let group = group_of(api_version);
    kind.strip_prefix('*').map_or(kind.is_empty() || kind == object.kind(), |suffix| object.kind().ends_with(suffix))
        && group.strip_prefix('*').map_or(group == object.group(), |suffix| object.group().ends_with(suffix))
}

impl Rule {
    pub(super) fn covers(&self, object: &Value) -> bool {
        covers(&self.api_version, &self.kind, object)
    }

    /// This rule for just the object's kind, without wildcards.
    pub(super) fn only_for(&self, object: &Value) -> Self {
        Self { api_version: object.api_version().to_owned(), kind: object.kind().to_owned(), ..self.clone() }
    }

    /// The expressions in the order that they are tried, each with its field and the health that it stands for.
    pub(super) fn steps(&self) -> impl Iterator<Item = (&'static str, &Expression, Health)> {
        let steps = [
            ("inProgress", self.in_progress.as_ref(), Health::InProgress),
            ("failed", self.failed.as_ref(), Health::Failed),
            ("current", Some(&self.current), Health::Current),
        ];
        steps.into_iter().filter_map(|(field, expression, health)| Some((field, expression?, health)))
    }

    pub(super) fn judge(&self, object: &Value) -> Verdict {
        if let Some(stale) = generation::lag(object) {
            return stale;
        }
        for (field, expression, health) in self.steps() {
            let problem = match expression.evaluate(object) {
                Ok(None | Some(Value::Bool(false))) => continue,
                Ok(Some(Value::Bool(true))) if health == Health::Current => return Verdict::current(),
                Ok(Some(Value::Bool(true))) => return self.explain(object, health, field, expression, "true"),
                Ok(Some(_)) => "it gives neither true nor false".to_owned(),
                Err(error) => error.to_string(),
            };
            let message = format!("the health rule's `{field}` cannot be evaluated: {problem}");
            return Verdict::new(Health::Unknown, "HealthRuleError", message);
        }
        if is_blank(&object["status"]) && self.current.source().contains("status") {
            return general::no_status();
        }
        self.explain(object, Health::InProgress, "current", &self.current, "not true")
    }

    /// In the rule's words if it has any, else in the object's, else by quoting the expression that decided.
    fn explain(&self, object: &Value, health: Health, field: &str, expression: &Expression, outcome: &str) -> Verdict {
        let (reason, message) = match general::problem(object) {
            Some(problem) => problem,
            None => (health.to_string(), format!("the health rule's `{field}` is {outcome}: {}", expression.source())),
        };
        match self.message.as_ref().and_then(|message| message.evaluate(object).ok().flatten()) {
            Some(Value::String(own)) if !own.is_empty() => Verdict::new(health, reason, own),
            Some(own) if !is_blank(&own) => Verdict::new(health, reason, own.to_string()),
            _ => Verdict::new(health, reason, message),
        }
    }
}
