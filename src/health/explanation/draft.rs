//! Writes a rule that reads the fields that decided, and checks that it agrees with the verdict.

use serde_json::{Value, json};

use crate::health::general::{self, Finding, Source};
use crate::health::{CrdHints, Health, Rule, Verdict};
use crate::manifest::{self, Object};

/// A rule's expressions, not yet compiled.
#[derive(Clone, Default)]
pub(super) struct Draft {
    pub in_progress: Option<String>,
    pub failed: Option<String>,
    pub current: String,
}

pub(super) fn from_findings(object: &Value, crd: Option<&CrdHints>, health: Health) -> Draft {
    let findings = general::findings(object, crd);
    let decisive = general::decisive(&findings);
    // A built-in rule may object where the general judge finds only what is healthy, which must not count against it.
    let as_found = decisive.filter(|finding| !finding.is_healthy()).and_then(|finding| finding.source.cel_as_found());
    // The widest finding is the one that will say that the object works, even if a narrower one decides now.
    let testable = |finding: &&Finding| !finding.source.is_in_list() && finding.source.cel_when_healthy().is_some();
    let widest = findings.iter().filter(testable).rev().max_by_key(|finding| finding.scope);
    let source = match general::unfamiliar_field(object, crd) {
        Some((source, _)) => Some(source),
        None if health == Health::Current => decisive.map(|finding| finding.source.clone()),
        None => Some(widest.map_or_else(|| Source::missing_condition("Ready"), |finding| finding.source.clone())),
    };
    Draft {
        in_progress: as_found.clone().filter(|_| health == Health::InProgress),
        failed: as_found.filter(|_| health == Health::Failed),
        current: source.and_then(|source| source.cel_when_healthy()).unwrap_or_else(|| "true".to_owned()),
    }
}

impl Draft {
    /// The rule, if it gives the verdict's health. Where the fields alone do not, as when the verdict depends on the
    /// time, a constant takes the place of one expression.
    pub fn fit(self, object: &Value, verdict: &Verdict) -> Option<Rule> {
        let always = || "true".to_owned();
        let by_findings = from_findings(object, None, verdict.health);
        let constant = |draft: Self| match verdict.health {
            Health::Current => Self { current: always(), ..Self::default() },
            Health::Failed => Self { in_progress: None, failed: Some(always()), ..draft },
            _ => Self { in_progress: Some(always()), ..draft },
        };
        let candidates = [
            self.clone(),
            Self { in_progress: by_findings.in_progress, failed: by_findings.failed, ..self.clone() },
            constant(self),
            constant(Self { current: "false".to_owned(), ..Self::default() }),
        ];
        candidates.into_iter().filter_map(|draft| draft.compile(object)).find(|rule| {
            let health = rule.judge(object).health;
            health == verdict.health || (verdict.health, health) == (Health::Unknown, Health::InProgress)
        })
    }

    fn compile(self, object: &Value) -> Option<Rule> {
        let Self { in_progress, failed, current } = self;
        let (api_version, kind) = (object.api_version(), object.kind());
        let rule = json!({"apiVersion": api_version, "kind": kind, "inProgress": in_progress, "failed": failed, "current": current});
        manifest::decode(&rule).ok()
    }
}
