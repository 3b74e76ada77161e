//! Where in a status a finding comes from, and how to test that place in CEL.

use std::fmt::{self, Write};

use serde_json::Value;

const CEL_KEYWORDS: &str = "true false null in as break const continue else for function if import let loop package \
    namespace return var void while";

#[derive(Clone, Debug, PartialEq)]
pub(in crate::health) enum Step {
    Key(String),
    Index(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::health) enum Test {
    /// A condition in the list at the path. `healthy` is the status that is good news.
    Condition { type_: String, status: Value, reason: String, healthy: bool },
    /// A state or a flag, with a value that would be good news.
    Value { value: Value, healthy: Value },
    /// An error, which is bad news whatever it says.
    Present,
    /// A count, with how many are wanted as a CEL expression.
    Count { want: String },
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::health) struct Source {
    /// From below `status` to the field.
    pub path: Vec<Step>,
    pub test: Test,
}

impl Source {
    pub fn field(key: &str, test: Test) -> Self {
        Self { path: vec![Step::Key(key.to_owned())], test }
    }

    /// A condition that should be true, and is not there.
    pub fn missing_condition(type_: &str) -> Self {
        let test =
            Test::Condition { type_: type_.to_owned(), status: Value::Null, reason: String::new(), healthy: true };
        Self::field("conditions", test)
    }

    pub fn is_in_list(&self) -> bool {
        self.path.iter().any(|step| matches!(step, Step::Index(_)))
    }

    /// An expression that is true of the object as it is, if the field is there to test.
    pub fn cel_as_found(&self) -> Option<String> {
        let test = |field: &str| match &self.test {
            Test::Condition { status: Value::Null, .. } | Test::Value { value: Value::Null, .. } => None,
            Test::Condition { type_, status, reason, .. } => Some(condition_is(field, type_, status, reason)),
            Test::Value { value, .. } => Some(format!("{field} == {}", literal(value))),
            Test::Present => Some(format!("size({field}) > 0")),
            Test::Count { want } => Some(format!("{field} < {want}")),
        };
        select("status", &self.path, 0, "exists", &test)
    }

    /// An expression that is true when the field is good news.
    pub fn cel_when_healthy(&self) -> Option<String> {
        let test = |field: &str| match &self.test {
            Test::Condition { type_, healthy, .. } => Some(condition_is(field, type_, &Value::Bool(*healthy), "")),
            Test::Value { healthy, .. } => Some(format!("{field} == {}", literal(healthy))),
            Test::Present => None,
            Test::Count { want } => Some(format!("{field} >= {want}")),
        };
        select("status", &self.path, 0, "all", &test)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("status")?;
        for step in &self.path {
            match step {
                Step::Key(key) => write!(f, ".{key}")?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        match &self.test {
            Test::Condition { type_, .. } => write!(f, "[{type_}]"),
            _ => Ok(()),
        }
    }
}

/// Applies `test` to the field at `path`. An entry of a list becomes a loop over the list, with the macro `each`.
fn select(
    root: &str,
    path: &[Step],
    depth: usize,
    each: &str,
    test: &dyn Fn(&str) -> Option<String>,
) -> Option<String> {
    let mut field = root.to_owned();
    for (at, step) in path.iter().enumerate() {
        match step {
            Step::Key(key) if is_identifier(key) => write!(field, ".{key}").ok()?,
            Step::Key(key) => write!(field, "[{}]", literal(&key.as_str().into())).ok()?,
            Step::Index(_) => {
                let entry = "e".repeat(depth + 1);
                return Some(format!(
                    "{field}.{each}({entry}, {})",
                    select(&entry, &path[at + 1..], depth + 1, each, test)?
                ));
            }
        }
    }
    test(&field)
}

fn is_identifier(key: &str) -> bool {
    key.starts_with(|c: char| c.is_ascii_alphabetic())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !CEL_KEYWORDS.split(' ').any(|keyword| keyword == key)
}

fn condition_is(list: &str, type_: &str, status: &Value, reason: &str) -> String {
    // Expressions read a condition's boolean status as text.
    let status = status.as_bool().map_or_else(|| status.clone(), |holds| if holds { "True" } else { "False" }.into());
    let reason = if reason.is_empty() { String::new() } else { format!(" && c.reason == {}", literal(&reason.into())) };
    format!("{list}.exists(c, c.type == {} && c.status == {}{reason})", literal(&type_.into()), literal(&status))
}

/// JSON's literals are CEL's too. Single quotes are easier to read inside YAML.
fn literal(value: &Value) -> String {
    match value.as_str() {
        Some(text) if text.chars().all(|c| !c.is_control() && !"'\\".contains(c)) => format!("'{text}'"),
        _ => value.to_string(),
    }
}
