//! Reads the plain fields of a status: states, flags and errors.

use serde_json::Value;

use super::finding::{Finding, Scope};
use super::parts::Part;
use super::source::{Source, Test};
use super::subject::Subject;
use super::words::{Meaning, Words, is_in};
use super::{counts, state};
use crate::health::condition::{is_blank, text, truth};

/// The last word of a field that holds a state.
pub(super) const STATE: &str = "phase state status health";
/// Other names of fields that hold a state.
const OTHER_STATES: &str = "result stage ready healthy compliant robustness outcome condition readiness availability";
/// Other names for the health of the whole object.
const HEALTH: &str = "healthstatus healthstate robustness readiness";
/// Words that do not narrow a field down: `currentState` is the state.
const FILLER: &str = "current overall cluster app application resource provisioning lifecycle printable display \
    summary observed is has to use";
/// Words that mark a field as being about the future or the past.
pub(super) const NOT_PRESENT: &str = "desired target expected previous prev prior old next history spec template";
/// Words that mark a state as that of applying the spec, which matters even while the old spec runs well.
const ROLLOUT: &str = "rollout update upgrade deploy deployment reconcile reconciliation sync apply stage";
/// Words that mark a flag as a setting that the status repeats, such as `failOnError`.
const SETTING: &str = "enable* disable* allow* ignore* skip* auto* force use on if when can should support* fail \
    retry wait protect* tolera* report* log* notify";
const MAX_FIELDS: usize = 200;

pub(super) struct Field<'a> {
    pub key: &'a str,
    pub name: Words,
    pub value: &'a Value,
}

pub(super) fn read(part: &Part, subject: &Subject) -> Vec<Finding> {
    let fields: Vec<_> = (part.value.as_object().into_iter().flatten())
        .filter(|(_, value)| !is_blank(value))
        .take(MAX_FIELDS)
        .map(|(key, value)| Field { key, name: Words::of(key), value })
        .collect();
    let spec = if part.is_top() { &subject.object["spec"] } else { &Value::Null };
    let finding = |field: &Field| {
        if field.name.any_in(NOT_PRESENT) && !field.value.is_number() {
            return None;
        }
        (field.flag(part, subject).or_else(|| field.state(part, subject)))
            .or_else(|| field.error())
            .or_else(|| field.percentage())
            .or_else(|| field.version_lag(part.value))
            .or_else(|| counts::shortfall(field, &fields, spec))
    };
    fields.iter().filter_map(finding).chain(counts::uncounted_replicas(&fields, part.value, spec)).collect()
}

/// The key and the text of the field that holds the part's state, if it has one.
pub(super) fn main_state<'a>(part: &Part<'a>, subject: &Subject) -> Option<(&'a str, &'a str)> {
    part.value.as_object()?.iter().find_map(|(key, value)| {
        let state = value.as_str().filter(|state| !state.is_empty())?;
        let name = Words::of(key);
        let is_main = name.ends_in(STATE) && is_in(STATE, &core(&name, subject));
        (is_main || subject.shows_field(&part.path_to(key))).then_some((key.as_str(), state))
    })
}

/// A name without the words that do not narrow it down.
fn core(name: &Words, subject: &Subject) -> String {
    name.besides(&format!("{FILLER} {}", subject.kind_words))
}

impl Field<'_> {
    fn source(&self, healthy: Value) -> Source {
        Source::field(self.key, Test::Value { value: self.value.clone(), healthy })
    }

    fn state(&self, part: &Part, subject: &Subject) -> Option<Finding> {
        let (state, path) = (self.value.as_str()?, part.path_to(self.key));
        let is_shown = subject.shows_field(&path);
        if !(is_shown || self.name.ends_in(STATE) || self.name.all_in(OTHER_STATES)) {
            return None;
        }
        let is_main = is_shown || [STATE, HEALTH].iter().any(|names| is_in(names, &core(&self.name, subject)));
        let allowed = subject.allowed_values(&path);
        let meaning = state::meaning(state, allowed, subject).filter(|it| is_main || *it != Meaning::Idle)?;
        let is_unknown = state.eq_ignore_ascii_case("unknown");
        // The robustness of a volume that nothing uses.
        if self.key == "robustness" && is_unknown {
            return None;
        }
        let is_of_rollout = is_in(ROLLOUT, &self.name.besides(&format!("{STATE} current")));
        let scope = match (is_main, subject.is_ready_at_generation) {
            (true, false) => Scope::Object,
            (true, true) => Scope::Aspect,
            _ if is_of_rollout && meaning >= Meaning::Progressing && !is_unknown => Scope::Component,
            _ => Scope::Minor,
        };
        let detail =
            ["message", "reason", "description", &format!("{}Reason", self.key), &format!("{}Message", self.key)]
                .into_iter()
                .find_map(|key| part.value[key].as_str().filter(|detail| !detail.is_empty() && key != self.key))
                .map_or_else(String::new, |detail| format!(": {detail}"));
        let reason = if state.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') { state } else { "NotReady" };
        let healthy = if meaning == Meaning::Healthy { state.into() } else { state::healthy_value(allowed) };
        Some(Finding::new(self.source(healthy), scope, meaning, reason, format!("{} is {state}{detail}", self.key)))
    }

    fn flag(&self, part: &Part, subject: &Subject) -> Option<Finding> {
        let holds = truth(self.value)?;
        let core = core(&self.name, subject);
        let should_hold = if holds { Meaning::Healthy } else { Meaning::NotReady };
        let (scope, meaning) = match self.bad_news() {
            Some(_) if !holds => return None,
            Some(_) if self.name.any_in("last latest recent") => (Scope::Minor, Meaning::NotReady),
            // A name of one word, or with `not`, is about the whole.
            Some(meaning) if self.name.iter().any(|word| core == word || core == format!("not{word}")) => {
                (Scope::Object, meaning)
            }
            Some(meaning) => (Scope::Aspect, meaning),
            None if is_in(
                "ready healthy available synced succeeded success valid pass passed applied reconciled",
                &core,
            ) || subject.shows_field(&part.path_to(self.key)) =>
            {
                (Scope::Object, should_hold)
            }
            None if self.name.ends_in("ready healthy created provisioned initialized completed installed deployed") => {
                (Scope::Minor, should_hold)
            }
            None => return None,
        };
        let healthy = match self.value {
            _ if meaning == Meaning::Healthy => self.value.clone(),
            Value::String(text) if text.starts_with(char::is_uppercase) => if holds { "False" } else { "True" }.into(),
            Value::String(_) => (!holds).to_string().into(),
            _ => (!holds).into(),
        };
        let reason = if meaning >= Meaning::Error { "Failed" } else { "NotReady" };
        Some(Finding::new(self.source(healthy), scope, meaning, reason, format!("{} is {holds}", self.key)))
    }

    /// What a flag of this name means when it is true, if that is bad news.
    fn bad_news(&self) -> Option<Meaning> {
        let is_step =
            self.name.ends_in("pending progress progressing reconciling updating upgrading initializing waiting");
        match self.name.meaning().filter(|_| !self.name.any_in(SETTING))? {
            Meaning::Progressing if is_step => Some(Meaning::Progressing),
            Meaning::NotReady if !self.name.any_in("warn* partial* deleted terminated frozen hold") => {
                Some(Meaning::NotReady)
            }
            Meaning::Error | Meaning::Fatal if !self.name.any_in("critical timeout red recoverable") => {
                Some(Meaning::Error)
            }
            _ => None,
        }
    }

    fn error(&self) -> Option<Finding> {
        let subject = self.name.besides("message messages msg reason reasons text description details");
        let message = match self.value {
            Value::String(message) => message,
            Value::Array(errors) => errors.first().map(|first| first.as_str().unwrap_or(text(&first["message"])))?,
            error => error["message"].as_str()?,
        };
        let words = Words::of(message);
        let scope = match subject.as_str() {
            _ if words.say_nothing_is_wrong() && !message.is_empty() => return None,
            "error" | "errors" | "err" | "failure" => Scope::Aspect,
            _ if ["error", "errors", "failure"].iter().any(|end| subject.ends_with(end)) => Scope::Minor,
            "" if self.value.is_string() && words.meaning() >= Some(Meaning::Error) => Scope::Minor,
            _ => return None,
        };
        // A field such as `message` is there in good times too, so only its text tells.
        let test = match subject.is_empty() {
            true => Test::Value { value: self.value.clone(), healthy: "".into() },
            false => Test::Present,
        };
        Some(Finding::new(
            Source::field(self.key, test),
            scope,
            Meaning::Error,
            "Error",
            format!("{}: {message}", self.key),
        ))
    }

    fn percentage(&self) -> Option<Finding> {
        let text = self.value.as_str().filter(|_| self.key == "progress")?;
        text.strip_suffix('%')?.parse::<f64>().ok().filter(|done| *done < 100.0)?;
        let message = format!("progress is {text}");
        Some(Finding::new(self.source("100%".into()), Scope::Minor, Meaning::Progressing, "InProgress", message))
    }

    /// A status that names both the version that runs and the one to reach is in an upgrade while they differ.
    fn version_lag(&self, holder: &Value) -> Option<Finding> {
        let running = self.value.as_str().filter(|_| self.key == "currentVersion")?;
        let wanted = ["desiredVersion", "targetVersion"].iter().find_map(|key| holder[key].as_str())?;
        // `1.2.3` is a way to meet `v1.2`, and a channel such as `latest` cannot be compared.
        let number = wanted.trim_start_matches('v');
        let differs = number.starts_with(|c: char| c.is_ascii_digit()) && !running.contains(number);
        let message = format!("currentVersion is {running}, not yet {wanted}");
        differs.then(|| {
            Finding::new(self.source(wanted.into()), Scope::Component, Meaning::Progressing, "Upgrading", message)
        })
    }
}
