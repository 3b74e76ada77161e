//! Versions as people write them, and channels that point at them.

use serde::Deserialize;
use serde_json::Value;

use crate::manifest::{self, Problem, Usage, decode};

/// Reads a semantic version, also with a leading `v` or without its last numbers.
pub(crate) fn parse_version(text: &str) -> Option<semver::Version> {
    let text = text.trim().trim_start_matches('v');
    let (numbers, rest) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let mut numbers: Vec<u64> = numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    numbers.resize(numbers.len().max(3), 0);
    let [major, minor, patch] = numbers[..] else { return None };
    format!("{major}.{minor}.{patch}{rest}").parse().ok()
}

/// Sorts versions, with those that are not semantic first.
pub(super) fn rank(version: &str) -> (Option<semver::Version>, String) {
    (parse_version(version), version.to_owned())
}

/// Whether a channel or a version, as a parent may write it, can be one part of a path.
pub(crate) fn is_name(text: &str) -> bool {
    text.len() <= 253
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._+-".contains(c))
}

/// A version from YAML. It becomes part of paths and URLs.
pub(super) fn read_version(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) if is_name(text) => Ok(text.clone()),
        Value::Number(_) => Err("this is a number, in which 1.10 would be 1.1; put it in quotes".to_owned()),
        _ => Err(format!("{value} is not a version such as 1.2.0")),
    }
}

/// The highest version that a channel lists for a package. An entry with no name fits every package.
pub(crate) fn channel_version(
    file: &str,
    text: &str,
    package: &str,
    usage: &mut Usage,
) -> Result<Option<String>, Problem> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Entry {
        name: Option<String>,
        version: Value,
    }

    let problem = |message: String| Problem::new(file, None, message);
    let channel = manifest::read_value_counted(file, text, usage)?;
    let entries = channel.get("manifests").ok_or_else(|| {
        problem(format!("is not a channel; write `manifests: [{{name: {package}, version: 1.0.0}}]`"))
    })?;
    let entries: Option<Vec<Entry>> = decode(entries).map_err(|error| problem(format!("manifests{error}")))?;
    let mut versions = Vec::new();
    for (index, entry) in entries.into_iter().flatten().enumerate() {
        if entry.name.is_none_or(|name| name.is_empty() || name == package) {
            let version = read_version(&entry.version);
            versions.push(version.map_err(|error| problem(format!("manifests[{index}].version: {error}")))?);
        }
    }
    Ok(versions.into_iter().max_by_key(|version| rank(version)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_version_for_the_package_wins() {
        for (entries, expected) in [
            ("{name: a, version: 0.9.0}, {name: a, version: 0.10.0}, {name: b, version: 9.0.0}", Some("0.10.0")),
            ("{name: a, version: 1.0.0}, {version: v1.1}", Some("v1.1")),
            ("{version: 2.0.0-rc.1}, {version: 2.0.0}, {version: nightly}", Some("2.0.0")),
            ("{name: b, version: 1.0.0}", None),
            ("", None),
        ] {
            let found =
                channel_version("stable", &format!("manifests: [{entries}]"), "a", &mut Usage::default()).unwrap();
            assert_eq!(found.as_deref(), expected, "{entries}");
        }
    }

    #[test]
    fn a_wrong_channel_says_what_is_wrong() {
        for (text, complaint) in [
            ("manifest: []", "is not a channel"),
            ("manifests: [{version: 1.10}]", "manifests[0].version: this is a number"),
            ("manifests: [{version: ../x}]", "is not a version"),
            ("manifests: [{nmae: b, version: 1.0.0}]", "unknown field `nmae`"),
        ] {
            let problem = channel_version("stable", text, "a", &mut Usage::default()).unwrap_err();
            assert!(problem.message.contains(complaint), "{problem}");
        }
    }
}
