//! The maps nested in a status, and how much each speaks for the whole object.

use serde_json::Value;

use super::finding::{Finding, Scope};
use super::source::{Step, Test};
use super::subject::Subject;
use super::words::{Meaning, Words};
use super::{conditions, fields};
use crate::manifest::Object;

/// How far below `status`, and in how many maps, findings are collected.
const MAX_DEPTH: usize = 3;
const MAX_PARTS: usize = 100;
/// Parts that describe the past.
const PAST: &str = "last latest recent";
/// Parts that are routinely waiting or busy while the object works.
const BACKGROUND: &str = "backup* snapshot* job jobs schedule* cron* scan* maintenance repair* rotation renewal";
/// States that an optional part may have for good, some after a `Not`.
const NOT_IN_USE: &str = "unknown false deleted terminated absent removed started installed uninstalled deployed \
    superseded reboot";

/// The status itself, or a map in it.
pub(super) struct Part<'a> {
    path: Vec<Step>,
    pub value: &'a Value,
}

impl<'a> Part<'a> {
    pub fn top(status: &'a Value) -> Self {
        Self { path: Vec::new(), value: status }
    }

    pub fn is_top(&self) -> bool {
        self.path.is_empty()
    }

    fn keys(&self) -> Vec<String> {
        self.path.iter().filter_map(|step| if let Step::Key(key) = step { Some(key.clone()) } else { None }).collect()
    }

    /// The keys from below `status` to one of this part's fields.
    pub fn path_to(&self, key: &str) -> Vec<String> {
        [self.keys(), vec![key.to_owned()]].concat()
    }

    /// The findings of a nested part, with their scope narrowed to the part's.
    pub fn findings(&self, subject: &Subject) -> Vec<Finding> {
        let label = self.keys().join(".");
        let name = Words::of(&label);
        let state = fields::main_state(self, subject);
        let has_failed = state.is_some_and(|(_, state)| Words::of(state).meaning() >= Some(Meaning::Error));
        let is_present = !name.any_in(PAST) && !subject.is_told_to_stop;
        let is_background = name.any_in(BACKGROUND) || subject.runs_to_completion;
        let mut findings = conditions::read(self.value, subject);
        findings.extend(fields::read(self, subject));
        for finding in &mut findings {
            let is_shown =
                matches!(&finding.source.path[..], [Step::Key(key)] if subject.shows_field(&self.path_to(key)));
            // `status.health.status` is as much the state as `status.health` would be.
            let widest = if is_shown || name.all_in(fields::STATE) {
                Scope::Object
            } else if is_present && (has_failed || (self.holds_back(finding) && !is_background)) {
                Scope::Component
            } else {
                Scope::Minor
            };
            if finding.meaning != Meaning::Idle || !subject.is_told_to_stop {
                finding.scope = finding.scope.min(widest);
            }
            finding.message = format!("{label}: {}", finding.message);
            finding.source.path.splice(0..0, self.path.iter().cloned());
        }
        findings
    }

    /// Whether this part's own state or flag says plainly that it is not done.
    fn holds_back(&self, finding: &Finding) -> bool {
        let is_plain = match &finding.source.test {
            Test::Value { value: Value::String(state), .. } => {
                let words = Words::of(state);
                !words.say_unused() && !words.any_in(NOT_IN_USE)
            }
            // A part that is not in use has false flags too, but it is not listed.
            Test::Value { value, .. } => *value == true || matches!(self.path.last(), Some(Step::Index(_))),
            _ => false,
        };
        let is_disabled = self.value["enabled"] == false;
        is_plain && !is_disabled && finding.scope >= Scope::Object && finding.meaning >= Meaning::NotReady
    }
}

/// The maps below a status that describe the present, nearest first.
pub(super) fn nested(status: &Value) -> Vec<Part<'_>> {
    let mut parts = vec![Part::top(status)];
    let mut next = 0;
    while let Some(part) = parts.get(next).filter(|part| part.keys().len() < MAX_DEPTH) {
        let (path, holder) = (part.path.clone(), part.value);
        for (key, value) in holder.as_object().into_iter().flatten() {
            // Conditions without types are a log of states, of which the last is in force.
            let is_log = key == "conditions" && value.is_array() && value.items().iter().all(|it| it["type"].is_null());
            let skipped = if is_log { value.items().len().saturating_sub(1) } else { 0 };
            if (key == "conditions" && !is_log) || Words::of(key).any_in(fields::NOT_PRESENT) {
                continue;
            }
            let entries =
                value.items().iter().enumerate().skip(skipped).map(|(index, entry)| (Some(Step::Index(index)), entry));
            let maps = std::iter::once((None, value)).chain(entries).filter(|(_, value)| value.is_object());
            parts.extend(maps.take((MAX_PARTS + 1).saturating_sub(parts.len())).map(|(index, value)| Part {
                path: path.iter().cloned().chain([Step::Key(key.clone())]).chain(index).collect(),
                value,
            }));
        }
        next += 1;
    }
    parts.split_off(1)
}
