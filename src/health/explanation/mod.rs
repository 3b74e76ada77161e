//! How a verdict came about, and a package rule to start from when it is wrong.

mod builtin;
mod draft;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use super::general::{self, Meaning};
use super::judge::Decider;
use super::verdict::one_line;
use super::{Context, CrdHints, Judge, Rule, Verdict, generation};
use crate::manifest::{self, Object, policy};

const MAX_READINGS: usize = 30;
const MAX_READING_BYTES: usize = 200;

/// Its `Display` is the text that the commands print. That quotes the object, so escape it for a terminal.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Explanation {
    #[serde(skip)]
    pub verdict: Verdict,
    pub decided_by: DecidedBy,
    /// What was read, the deciding field first.
    pub fields: Vec<Reading>,
    /// An entry for `health` in rollcall.yaml that gives this object the same health, except that a rule says
    /// InProgress of a state that is not understood. `None` where no rule would have a say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) enum DecidedBy {
    Deletion,
    Annotation,
    Check,
    PackageRule,
    BuiltIn,
    ShippedRule,
    GeneralJudge,
}

/// One field, or one expression of a rule, and what it said.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Reading {
    pub field: String,
    pub says: String,
}

impl Reading {
    fn new(field: impl fmt::Display, says: impl AsRef<str>) -> Self {
        Self { field: one_line(&field.to_string(), 1000), says: one_line(says.as_ref(), MAX_READING_BYTES) }
    }
}

impl Judge {
    /// The verdict of [`Self::judge_with_crd`], and how it came about. This compiles CEL, so it is for commands only.
    pub(crate) fn explain(&self, object: &Value, context: &Context, crd: Option<&CrdHints>) -> Explanation {
        let (decider, verdict) = self.decide(object, context, crd);
        let one = |field: &str, says: &str| vec![Reading::new(field, says)];
        let (decided_by, mut fields, rule) = match decider {
            Decider::Deletion => {
                (DecidedBy::Deletion, one("metadata.deletionTimestamp", object.meta("deletionTimestamp")), None)
            }
            Decider::Annotation => {
                (DecidedBy::Annotation, one(&format!("metadata.annotations[{}]", policy::HEALTH), "exists"), None)
            }
            Decider::Check => (DecidedBy::Check, Vec::new(), None),
            Decider::PackageRule(rule) => {
                (DecidedBy::PackageRule, rule_readings(rule, object), Some(rule.only_for(object)))
            }
            Decider::ShippedRule(rule) => {
                (DecidedBy::ShippedRule, rule_readings(rule, object), Some(rule.only_for(object)))
            }
            Decider::BuiltIn => {
                (DecidedBy::BuiltIn, builtin::readings(object), builtin::draft(object).fit(object, &verdict))
            }
            Decider::GeneralJudge => {
                let rule = draft::from_findings(object, crd, verdict.health).fit(object, &verdict);
                (DecidedBy::GeneralJudge, general_readings(object, crd), rule)
            }
        };
        if verdict.stale && generation::is_behind(object) {
            let says = format!("{}, which the status has not observed (decides)", object.generation().unwrap_or(0));
            fields = one("metadata.generation", &says);
        }
        fields.truncate(MAX_READINGS);
        Explanation { verdict, decided_by, fields, rule }
    }
}

/// The rule's expressions, up to the first that decides.
fn rule_readings(rule: &Rule, object: &Value) -> Vec<Reading> {
    let mut readings = Vec::new();
    for (field, expression, _) in rule.steps() {
        let outcome = expression.evaluate(object);
        let says = match &outcome {
            Ok(Some(value)) => value.to_string(),
            Ok(None) => "no value, since a field is absent".to_owned(),
            Err(error) => error.to_string(),
        };
        readings.push(Reading::new(format!("{field}: {}", expression.source()), says));
        if !matches!(outcome, Ok(None | Some(Value::Bool(false)))) {
            break;
        }
    }
    readings
}

fn general_readings(object: &Value, crd: Option<&CrdHints>) -> Vec<Reading> {
    let findings = general::findings(object, crd);
    let unfamiliar = general::unfamiliar_field(object, crd);
    let decisive = general::decisive(&findings).filter(|_| unfamiliar.is_none());
    let least = general::narrowest_counted(&findings);
    let others = findings.iter().filter(|finding| decisive.is_none_or(|decisive| !std::ptr::eq(decisive, *finding)));
    let read = |finding: &general::Finding, role: &str| {
        let meaning = match finding.meaning {
            Meaning::Healthy => "healthy",
            Meaning::Idle => "stopped",
            Meaning::NotReady => "not ready",
            Meaning::Progressing => "in progress",
            Meaning::Error => "an error that a retry may fix",
            Meaning::Fatal => "a failure",
        };
        Reading::new(&finding.source, format!("{meaning}{role}: {}", finding.message))
    };
    let readings: Vec<_> =
        (unfamiliar.map(|(source, what)| Reading::new(source, format!("not understood (decides): {what}"))))
            .into_iter()
            .chain(decisive.map(|finding| read(finding, " (decides)")))
            .chain(others.map(|finding| {
                read(finding, if finding.scope < least && !finding.is_healthy() { " (overruled)" } else { "" })
            }))
            .collect();
    if readings.is_empty() { vec![Reading::new("status", "nothing about health")] } else { readings }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decider = match self.decided_by {
            DecidedBy::Deletion => "its deletion",
            DecidedBy::Annotation => "its annotation",
            DecidedBy::Check => "a check in the operator's code",
            DecidedBy::PackageRule => "the package's rule",
            DecidedBy::BuiltIn => "the built-in rule for its kind",
            DecidedBy::ShippedRule => "a rule that ships with Rollcall",
            DecidedBy::GeneralJudge => "the general judge",
        };
        writeln!(f, "Decided by {decider}{}", if self.fields.is_empty() { "." } else { ", from:" })?;
        for Reading { field, says } in &self.fields {
            writeln!(f, "  {field} -> {says}")?;
        }
        if let Some(rule) = &self.rule {
            writeln!(f, "If that is wrong, start from this rule in rollcall.yaml:")?;
            manifest::to_yaml(&json!({"health": [rule]})).lines().try_for_each(|line| writeln!(f, "  {line}"))?;
        }
        Ok(())
    }
}
