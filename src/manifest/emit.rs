//! Values to YAML that kubectl reads back unchanged.
//!
//! General YAML writers quote by YAML 1.2, which leaves `y`, `0644` and `1_000` bare for kubectl to retype.

use std::fmt::Write;

use serde_json::Value;

use super::scalar;
use super::yaml::spaces;

/// Longer keys need YAML's explicit `? key` form.
const MAX_SIMPLE_KEY: usize = 1000;

pub(crate) fn to_yaml(value: &Value) -> String {
    let mut out = String::new();
    match value {
        Value::String(text) => out.push_str(&(inline(text) + "\n")),
        _ => node(value, 0, &mut out),
    }
    out
}

pub(crate) fn to_yaml_stream<'a>(values: impl IntoIterator<Item = &'a Value>) -> String {
    values.into_iter().map(|value| format!("---\n{}", to_yaml(value))).collect()
}

/// Writes a node whose first line is already indented to `indent`.
fn node(value: &Value, indent: usize, out: &mut String) {
    let pad = |out: &mut String, width: usize| out.extend(std::iter::repeat_n(' ', width));
    match value {
        Value::Object(map) if !map.is_empty() => {
            for (index, (key, value)) in map.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                let key = if spaces::in_key(key).is_some() { quoted(key) } else { inline(key) };
                if key.len() > MAX_SIMPLE_KEY {
                    let _ = writeln!(out, "? {key}");
                    pad(out, indent);
                } else {
                    out.push_str(&key);
                }
                out.push(':');
                let nested = value.as_object().is_some_and(|map| !map.is_empty())
                    || value.as_array().is_some_and(|items| !items.is_empty());
                out.push(if nested { '\n' } else { ' ' });
                pad(out, if nested { indent + 2 } else { 0 });
                node(value, indent + 2, out);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                out.push_str("- ");
                node(item, indent + 2, out);
            }
        }
        Value::String(text) if fits_a_block(text) => {
            out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
            for line in text.lines() {
                pad(out, if line.is_empty() { 0 } else { indent });
                out.push_str(line);
                out.push('\n');
            }
        }
        Value::String(text) => {
            out.push_str(&inline(text));
            out.push('\n');
        }
        other => drop(writeln!(out, "{other}")),
    }
}

fn is_printable(c: char) -> bool {
    !c.is_control() && !matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn fits_a_block(text: &str) -> bool {
    text.contains('\n')
        && !text.trim_start_matches('\n').starts_with([' ', '\t'])
        && !text.trim_end_matches('\n').is_empty()
        && !text.ends_with("\n\n")
        && !text.ends_with([' ', '\t'])
        && text.chars().all(|c| is_printable(c) || c == '\n' || c == '\t')
}

fn inline(text: &str) -> String {
    // A leading digit may be a date or a base 60 number to other readers of YAML 1.1.
    let looks_numeric = text.starts_with(|c: char| c.is_ascii_digit()) && text.contains(['-', ':']);
    let plain = (text.starts_with(|c: char| c.is_ascii_alphanumeric() || "/_".contains(c)) || is_flag(text))
        && text.chars().all(is_printable)
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && spaces::in_entry(text).is_none()
        && !looks_numeric
        && matches!(scalar::resolve(text), Ok(Value::String(_)));
    if plain { text.to_owned() } else { quoted(text) }
}

fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\n' => quoted.push_str("\\n"),
            '\t' => quoted.push_str("\\t"),
            _ if is_printable(c) => quoted.push(c),
            _ => drop(write!(quoted, "\\u{:04x}", u32::from(c))),
        }
    }
    quoted + "\""
}

fn is_flag(text: &str) -> bool {
    text.strip_prefix("--").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_alphabetic()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::manifest::read_value;
    use crate::testing::{awkward_text, seeded};

    #[test]
    fn output_is_plain_where_it_can_be() {
        let value = json!({"a": ["--v=2", "y", {"b": "one\ntwo\n", "c": []}], "d": "0644", "e": "nginx:1.27"});
        let expected =
            "a:\n  - --v=2\n  - \"y\"\n  - b: |\n      one\n      two\n    c: []\nd: \"0644\"\ne: nginx:1.27\n";
        assert_eq!(to_yaml(&value), expected);
    }

    #[test]
    fn a_very_long_key_reads_back() {
        let value = json!({"a": {"k".repeat(2000): {"b": 1}}});
        assert_eq!(read_value("f", &to_yaml(&value)).unwrap(), value);
    }

    proptest! {
        #![proptest_config(seeded(2000))]
        #[test]
        fn any_text_reads_back(text in awkward_text()) {
            let value = json!({"k": text, "l": [text, [text], {text.clone(): text}]});
            prop_assert_eq!(read_value("f", &to_yaml(&value)).unwrap(), value);
        }
    }
}
