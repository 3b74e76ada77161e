//! Maps and lists: as JSON and YAML, back from them, and merged.

use std::rc::Rc;

use serde::de::IgnoredAny;
use tera::{Kwargs, Value};

use super::hooks::to_text;
use super::{Filtered, not_text, placed, text};
use crate::manifest::yaml::MAX_NODES;
use crate::manifest::{self, Usage, to_yaml};
use crate::package::template::markup::{Form, Piece, STEP, check_size, spend};

const WORK_PER_PARSED_BYTE: usize = 16;
/// A node that is made stays in memory for as long as the template holds it.
const WORK_PER_NODE: usize = 4 * STEP;

fn data(value: &Value) -> Result<serde_json::Value, Box<dyn std::error::Error>> {
    if value.is_bytes() || value.is_undefined() {
        return Err(not_text(value).into());
    }
    let mut size = DataSize::default();
    size.add(value)?;
    spend(size.nodes * STEP)?;
    Ok(serde_json::to_value(to_text(value, &Kwargs::default())?)?)
}

/// Tera shares a value that occurs several times in another. A conversion to JSON copies each occurrence.
#[derive(Default)]
struct DataSize {
    nodes: usize,
    bytes: usize,
}

impl DataSize {
    fn add(&mut self, value: &Value) -> Result<(), String> {
        self.nodes += 1;
        self.bytes += value.as_str().map_or(0, str::len);
        if self.nodes > MAX_NODES {
            return Err(format!("this value has more than {MAX_NODES} keys and values; split it"));
        }
        check_size(self.bytes)?;
        for (key, item) in value.as_map().into_iter().flat_map(|map| map.iter()) {
            self.nodes += 1;
            self.bytes += key.as_str().map_or(0, str::len);
            self.add(item)?;
        }
        value.as_array().unwrap_or_default().iter().try_for_each(|item| self.add(item))
    }
}

pub(super) fn tojson(value: &Value, _: &Kwargs) -> Filtered {
    placed(Piece::new(&data(value)?.to_string(), Form::Json))
}

pub(super) fn toyaml(value: &Value, _: &Kwargs) -> Filtered {
    let data = data(value)?;
    let yaml = to_yaml(&data);
    // The template's own line break follows. A last string that ends in one needs it in any case.
    let last = std::iter::successors(Some(&data), |node| match node {
        serde_json::Value::Object(map) => map.values().next_back(),
        _ => node.as_array()?.last(),
    });
    let needs_break = last.last().and_then(|leaf| leaf.as_str()).is_some_and(|text| text.ends_with('\n'));
    placed(Piece::new(if needs_break { &yaml } else { yaml.trim_end_matches('\n') }, Form::Yaml(Rc::new(data))))
}

pub(super) fn fromyaml(value: &Value, _: &Kwargs) -> Filtered {
    Ok(Value::try_from_serializable(&read(&text(value)?, "one YAML document")?)?)
}

pub(super) fn fromjson(value: &Value, _: &Kwargs) -> Filtered {
    let text = text(value)?;
    spend(text.len())?;
    serde_json::from_str::<IgnoredAny>(&text).map_err(|error| unreadable("JSON", Some(error.line())))?;
    // The reader that has limits takes only an object for JSON.
    Ok(Value::try_from_serializable(&read(&format!("{{\"json\": {text}}}"), "JSON")?["json"])?)
}

fn read(text: &str, expected: &str) -> Result<serde_json::Value, String> {
    spend(text.len() * WORK_PER_PARSED_BYTE)?;
    let mut usage = Usage::default();
    let data = manifest::read_value_counted("", text, &mut usage);
    spend(usage.nodes * WORK_PER_NODE + usage.copied)?;
    if usage.is_exceeded() {
        return Err("this text holds too much data, with its aliases expanded; split it".to_owned());
    }
    // The reader's own message may quote a key, which here is part of a value.
    data.map_err(|problem| unreadable(expected, problem.line))
}

fn unreadable(expected: &str, line: Option<usize>) -> String {
    format!("this text cannot be read as {expected}; check line {} of it", line.unwrap_or(1))
}

/// As with a parent's values: maps merge deeply, and anything else in `with` replaces what was there.
pub(super) fn merge(value: &Value, arguments: &Kwargs) -> Filtered {
    let map = |value: &Value| match value {
        _ if value.is_map() => Ok(value.clone()),
        _ if value.is_none() => Ok(tera::Map::default().into()),
        _ => Err(format!("`merge` takes two maps, found {}", value.name())),
    };
    Ok(merged(&map(value)?, &map(arguments.must_get::<&Value>("with")?)?)?)
}

fn merged(earlier: &Value, later: &Value) -> Result<Value, String> {
    let (Some(earlier), Some(entries)) = (earlier.as_map(), later.as_map()) else { return Ok(later.clone()) };
    let keys = earlier.keys().chain(entries.keys());
    spend(keys.map(|key| WORK_PER_NODE + key.as_str().map_or(0, str::len)).sum())?;
    let mut map = earlier.clone();
    for (key, value) in entries {
        map.insert(key.clone(), earlier.get(key).map_or_else(|| Ok(value.clone()), |old| merged(old, value))?);
    }
    Ok(map.into())
}
