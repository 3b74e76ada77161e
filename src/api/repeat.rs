//! A package's rules for repeating its children's conditions and fields on the parent.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{READY, RECONCILING, STALLED};
use crate::health::Expression;
use crate::manifest::{ObjectId, is_word};

/// Picks one child.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ChildRef {
    pub kind: String,
    pub name: String,
    pub group: Option<String>,
    pub namespace: Option<String>,
}

impl ChildRef {
    pub fn matches(&self, id: &ObjectId) -> bool {
        self.kind == id.kind.kind
            && self.name == id.name
            && self.group.as_ref().is_none_or(|group| *group == id.kind.group)
            && self.namespace.as_ref().is_none_or(|namespace| *namespace == id.namespace)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ConditionRule {
    pub child: ChildRef,
    pub prefix: Option<String>,
    pub types: Option<Vec<String>>,
    #[serde(default)]
    pub rename: BTreeMap<String, String>,
}

impl ConditionRule {
    pub fn check(&self) -> Result<(), String> {
        if self.prefix.is_none() && self.types.is_none() && self.rename.is_empty() {
            return Err(
                "give a prefix, types or rename, to say what the conditions are called on the parent".to_owned()
            );
        }
        for name in self.listed_types().filter_map(|type_| self.unchecked_name(type_)).chain(self.prefix.clone()) {
            if is_reserved(&name) && self.prefix.as_ref() != Some(&name) {
                return Err(format!("a repeated condition cannot be named {name}; give it a prefix or a new name"));
            }
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c)) {
                return Err(format!(
                    "{name:?} is not a condition's name; use letters and digits, such as WebAvailable"
                ));
            }
        }
        Ok(())
    }

    /// The child's condition types that the rule names.
    pub fn listed_types(&self) -> impl Iterator<Item = &String> {
        self.types.iter().flatten().chain(self.rename.keys())
    }

    /// What the child's condition is called on the parent, if it is repeated.
    pub fn name_for(&self, type_: &str) -> Option<String> {
        self.unchecked_name(type_).map(valid_type).filter(|name| !name.is_empty() && !is_reserved(name))
    }

    fn unchecked_name(&self, type_: &str) -> Option<String> {
        let picked =
            self.types.as_ref().map_or(self.prefix.is_some(), |types| types.iter().any(|listed| listed == type_));
        let prefixed = || picked.then(|| format!("{}{type_}", self.prefix.as_deref().unwrap_or_default()));
        self.rename.get(type_).cloned().or_else(prefixed)
    }
}

/// A type that a `metav1.Condition` may have: a name of up to 63 bytes, perhaps after a domain and a slash.
fn valid_type(type_: String) -> String {
    let is_domain =
        |text: &str| text.len() <= 253 && text == text.to_lowercase() && text.split('.').all(|part| is_word(part, "-"));
    let name = type_.split_once('/').filter(|(domain, _)| is_domain(domain)).map_or(&*type_, |(_, name)| name);
    if name.len() <= 63 && is_word(name, "-_.") { type_ } else { camel_case(&type_).take(63).collect() }
}

/// A reason that a `metav1.Condition` may have. Some operators write a sentence, and some nothing.
pub(crate) fn valid_reason(reason: &str) -> String {
    let is_valid = reason.starts_with(|c: char| c.is_ascii_alphabetic())
        && !reason.ends_with([',', ':'])
        && reason.chars().all(|c| c.is_ascii_alphanumeric() || "_,:".contains(c));
    if is_valid && reason.len() <= 1024 {
        return reason.to_owned();
    }
    let words: String = camel_case(reason).take(128).collect();
    if words.starts_with(|c: char| c.is_ascii_alphabetic()) { words } else { format!("Reported{words}") }
}

fn camel_case(text: &str) -> impl Iterator<Item = char> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    words.flat_map(|word| word.char_indices().map(|(at, c)| if at == 0 { c.to_ascii_uppercase() } else { c }))
}

fn is_reserved(name: &str) -> bool {
    [READY, STALLED, RECONCILING].contains(&name)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ObservedField {
    /// Where the value goes below `status.observedState`, with dots between the keys.
    pub field: String,
    pub child: ChildRef,
    pub value: Expression,
}

impl ObservedField {
    /// Whether the other's value would have to go inside this one's.
    pub fn encloses(&self, other: &Self) -> bool {
        other.field.strip_prefix(&self.field).is_some_and(|rest| rest.starts_with('.'))
    }

    pub fn check(&self) -> Result<(), String> {
        if self.field.split('.').any(str::is_empty) || self.field.split('.').count() > 16 {
            return Err(format!("field {:?} is not a path of up to 16 keys, such as web.address", self.field));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::decode;
    use crate::testing::yaml;

    fn rule(fields: &str) -> ConditionRule {
        decode(&yaml(&format!("{{child: {{kind: K, name: a}}, {fields}}}"))).unwrap()
    }

    #[test]
    fn names_come_from_rename_then_prefix() {
        for (fields, ready, other) in [
            ("prefix: Web", Some("WebReady"), Some("WebOther")),
            ("prefix: Web, types: [Other]", None, Some("WebOther")),
            ("rename: {Ready: Up}", Some("Up"), None),
            ("prefix: Web, rename: {Ready: Up}", Some("Up"), Some("WebOther")),
            ("types: [Other]", None, Some("Other")),
        ] {
            let rule = rule(fields);
            assert_eq!(rule.check(), Ok(()));
            assert_eq!(
                (rule.name_for("Ready").as_deref(), rule.name_for("Other").as_deref()),
                (ready, other),
                "{fields}"
            );
        }
    }

    #[test]
    fn types_and_reasons_are_made_valid() {
        for (written, type_, reason) in [
            ("Up_1", "Up_1", "Up_1"),
            ("example.com/Up", "example.com/Up", "ExampleComUp"),
            ("Webexample.com/Up", "WebexampleComUp", "WebexampleComUp"),
            ("not up: é.", "NotUp", "NotUp"),
            ("404", "404", "Reported404"),
            ("", "", "Reported"),
        ] {
            assert_eq!((&*valid_type(written.to_owned()), &*valid_reason(written)), (type_, reason));
        }
        assert_eq!(rule("prefix: Re").name_for("ady!"), None);
    }

    #[test]
    fn the_parent_s_own_conditions_cannot_be_overwritten() {
        for fields in ["types: [Ready]", "rename: {A: Stalled}", "prefix: Re, types: [conciling]", "prefix: ''", ""] {
            assert!(rule(fields).check().is_err(), "{fields}");
        }
        assert_eq!(rule("prefix: Re").name_for("ady"), None);
    }
}
