//! Conditions and other fields of a status, read with tolerance for the types that operators really use.

use serde_json::Value;

use super::{Health, Verdict};
use crate::manifest::Object;

#[derive(Clone, Copy, Debug)]
pub(super) struct Condition<'a> {
    pub type_: &'a str,
    /// `None` is Unknown.
    pub status: Option<bool>,
    pub reason: &'a str,
    pub message: &'a str,
    pub fields: &'a Value,
}

impl<'a> Condition<'a> {
    fn read(type_: &'a str, fields: &'a Value) -> Self {
        let status = truth(if fields.is_object() { fields.get("status").unwrap_or(&fields["state"]) } else { fields });
        Self { type_, status, reason: text(&fields["reason"]), message: text(&fields["message"]), fields }
    }

    /// The conditions under `holder.conditions`, which may be a list or a map by type.
    pub fn all(holder: &'a Value) -> impl DoubleEndedIterator<Item = Self> {
        let listed = holder["conditions"].items().iter().map(|fields| Self::read(text(&fields["type"]), fields));
        let keyed = holder["conditions"].as_object().into_iter().flatten();
        listed.chain(keyed.map(|(type_, fields)| Self::read(type_, fields)))
    }

    pub fn find(holder: &'a Value, type_: &str) -> Option<Self> {
        Self::all(holder).rfind(|condition| condition.type_ == type_)
    }

    /// The condition of this type, if it has this status.
    pub fn with(holder: &'a Value, type_: &str, status: bool) -> Option<Self> {
        Self::find(holder, type_).filter(|condition| condition.status == Some(status))
    }

    pub fn is_true(&self) -> bool {
        self.status == Some(true)
    }

    pub fn status_text(&self) -> &'static str {
        self.status.map_or("Unknown", |holds| if holds { "True" } else { "False" })
    }

    pub fn observed_generation(&self) -> Option<i64> {
        integer(&self.fields["observedGeneration"])
    }

    pub fn since(&self) -> Option<jiff::Timestamp> {
        time(&self.fields["lastTransitionTime"])
    }

    /// A verdict in this condition's own words.
    pub fn verdict(&self, health: Health) -> Verdict {
        let reason = match (self.reason, self.status) {
            (reason, _) if !reason.is_empty() && !reason.contains(' ') => reason.to_owned(),
            (_, Some(true)) => self.type_.to_owned(),
            _ => format!("Not{}", self.type_),
        };
        let status = self.status_text();
        match (self.message, self.reason) {
            ("", "") => Verdict::new(health, reason, format!("{} is {status}", self.type_)),
            ("", why) => Verdict::new(health, reason, format!("{} is {status}: {why}", self.type_)),
            (message, _) => Verdict::new(health, reason, message),
        }
    }
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A boolean, also when it is written as text.
pub(super) fn truth(value: &Value) -> Option<bool> {
    match value {
        Value::Bool(holds) => Some(*holds),
        Value::String(word) if word.eq_ignore_ascii_case("true") => Some(true),
        Value::String(word) if word.eq_ignore_ascii_case("false") => Some(false),
        _ => None,
    }
}

/// A whole number, also when it is written as text.
pub(super) fn integer(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

/// A count, which Kubernetes leaves out when it is zero.
pub(super) fn count(value: &Value) -> i64 {
    integer(value).unwrap_or(0)
}

pub(super) fn time(value: &Value) -> Option<jiff::Timestamp> {
    value.as_str()?.parse().ok()
}

/// Whether a value says nothing: null, empty text, or a list or map of such values.
pub(super) fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.iter().all(is_blank),
        Value::Object(fields) => fields.values().all(is_blank),
        Value::Bool(_) | Value::Number(_) => false,
    }
}
