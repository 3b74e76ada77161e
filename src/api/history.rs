//! What a parent's status records of its past: its renders, and its part in its bundle's rollout.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

/// One render that was applied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct HistoryEntry {
    /// What rollbackTo calls this render.
    pub number: i64,
    /// The package's version.
    #[serde(skip_serializing_if = "is_default")]
    pub version: String,
    /// The package's digest.
    pub revision: String,
    /// The commit or the artifact's digest that the package came from.
    #[serde(skip_serializing_if = "is_default")]
    pub source_revision: String,
    /// A digest of the package, the values and the settings. A new one makes a new render.
    pub inputs: String,
    /// When it began to be applied. The deadline counts from here.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub applied_at: Timestamp,
    /// Progressing, Ready once it has been, Failed, or Superseded if another replaced it before either.
    pub outcome: Outcome,
    /// Why it failed.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// Whether its objects are stored, so that the parent can go back to it.
    #[serde(skip_serializing_if = "is_default")]
    pub stored: bool,
    /// The last render before it that was Ready.
    #[serde(skip_serializing_if = "is_default")]
    pub fallback: Option<i64>,
    /// Whether the controller went back from it to its fallback.
    #[serde(skip_serializing_if = "is_default")]
    pub rolled_back: bool,
}

impl std::fmt::Display for HistoryEntry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "render {}", self.number)?;
        match describe_package(&self.version, &self.source_revision) {
            package if package.is_empty() => Ok(()),
            package => write!(f, " ({package})"),
        }
    }
}

/// Such as `version 0.2.0 from 52138e5c01ab`. Empty if neither is known.
pub(crate) fn describe_package(version: &str, source_revision: &str) -> String {
    let parts = [("version", version), ("from", abbreviate(source_revision))];
    Vec::from_iter(parts.iter().filter(|(_, it)| !it.is_empty()).map(|(word, it)| format!("{word} {it}"))).join(" ")
}

/// A commit or a digest, cut to twelve digits.
pub(crate) fn abbreviate(revision: &str) -> &str {
    let start = revision.find(':').map_or(0, |colon| colon + 1);
    &revision[..revision.floor_char_boundary(start + 12)]
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Outcome {
    #[default]
    Progressing,
    Ready,
    Failed,
    Superseded,
}

/// The change that a parent last took in a staged rollout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct RolloutPosition {
    /// The rollout's number in the bundle's status.
    pub number: i64,
    /// The revision that the rollout started from. Another bundle's rollout may have the same number.
    pub from: String,
    /// How often the rollout had been retried.
    #[serde(skip_serializing_if = "is_default")]
    pub retries: i64,
    /// The version or the channel that the parent followed.
    pub choice: String,
    /// The digest of the package that it took.
    pub revision: String,
    /// Whether it was Ready before the rollout reached it. Only then can it fail the rollout.
    pub was_ready: bool,
    /// Since when it has not been Ready on that package. The rollout's deadline counts from here.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub unready_since: Option<Timestamp>,
    /// The last generation that was Ready on that package.
    #[serde(skip_serializing_if = "is_default")]
    pub ready_generation: Option<i64>,
    /// If the rollout took the parent back to that package: the digest of the inputs that it went back with.
    #[serde(skip_serializing_if = "is_default")]
    pub rolled_back_with: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_named_by_what_is_known_of_it() {
        for (version, source_revision, expected) in [
            ("", "", "render 3"),
            ("1.0", "", "render 3 (version 1.0)"),
            ("", "0123456789abcdef", "render 3 (from 0123456789ab)"),
            ("1.0", "sha256:0123456789abcdef", "render 3 (version 1.0 from sha256:0123456789ab)"),
        ] {
            let (version, source_revision) = (version.to_owned(), source_revision.to_owned());
            assert_eq!(HistoryEntry { number: 3, version, source_revision, ..<_>::default() }.to_string(), expected);
        }
    }
}
