//! A map of values with a required field is itself optional, until a template reads it without asking.

use serde_json::Value;

use super::Source;
use super::instrument::literal_key;
use super::syntax::{Item, Segment, segments};
use crate::package::schema::required_along;

/// The complaints about the required values for want of which `name` is not defined on a line.
pub(super) fn explain(source: &Source, line: usize, name: &str, schema: &Value, values: &tera::Value) -> Vec<String> {
    let mut lines = source.text.split_inclusive('\n').map(str::len);
    let start: usize = lines.by_ref().take(line.saturating_sub(1)).sum();
    let (line, mut paths) = (start..start + lines.next().unwrap_or_default(), Vec::new());
    for segment in segments(&source.text) {
        if let Segment::Print(_, items) | Segment::Statement(items) = segment {
            collect_paths(&items, &mut paths);
        }
    }
    let words: Vec<&str> = name.split(['.', '?', '[', ']', '"', '\'', '`']).collect();
    let explain = |(_, keys): &(usize, Vec<&str>)| {
        let set = count_set(values, keys);
        let is_meant = name.is_empty() || keys[set..].iter().any(|key| words.contains(key));
        Some(required_along(schema, keys, set)).filter(|complaints| is_meant && !complaints.is_empty())
    };
    paths.iter().filter(|(offset, _)| line.contains(offset)).find_map(explain).unwrap_or_default()
}

/// How many of a path's keys lead to something.
fn count_set(value: &tera::Value, keys: &[&str]) -> usize {
    let (Some(map), [key, rest @ ..]) = (value.as_map(), keys) else { return 0 };
    map.iter().find(|(found, _)| found.as_str() == Some(*key)).map_or(0, |(_, inner)| 1 + count_set(inner, rest))
}

/// The offset and the keys of each path below `values`.
fn collect_paths<'a>(items: &[Item<'a>], paths: &mut Vec<(usize, Vec<&'a str>)>) {
    let is_dot = |item: &Item<'_>| matches!(item.text, "." | "?.");
    for (at, item) in items.iter().enumerate() {
        collect_paths(&item.inside, paths);
        if item.text == "values" && !items[..at].last().is_some_and(is_dot) {
            let is_step = |pair: &&[Item<'a>]| pair.iter().any(is_dot) || matches!(pair[1].text, "[" | "?[");
            let steps = items[at..].windows(2).take_while(is_step).map(|pair| &pair[1]).filter(|item| !is_dot(item));
            paths.push((item.start, steps.map_while(literal_key).collect()));
        }
    }
}
