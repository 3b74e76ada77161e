//! What a CustomResourceDefinition says about the health of its kind.

use std::collections::BTreeMap;

use serde_json::Value;

use super::condition::text;
use crate::manifest::Object;

/// Printer columns with these names show the health.
const HEALTH_COLUMNS: [&str; 7] = ["ready", "status", "state", "phase", "health", "healthy", "available"];
/// A kind with one of these in its status is meant to finish.
const COMPLETION_FIELDS: [&str; 5] =
    ["completionTime", "completionTimestamp", "completedAt", "finishedAt", "finishTime"];
/// How many maps below `status` enums are collected, and how many of them.
const MAX_DEPTH: usize = 3;
const MAX_ENUMS: usize = 200;

/// The parts of one version of a CRD that help the general judge. It is small, so it can be cached for each kind.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct CrdHints {
    /// Whether the version has a status subresource, or a status in its schema.
    pub declares_status: bool,
    /// The types of the conditions whose status a printer column shows.
    pub(super) shown_conditions: Vec<String>,
    /// The paths below `status` of the fields that a column shows as the health.
    pub(super) health_fields: Vec<Vec<String>>,
    /// The values that a field may have, by its path below `status`.
    pub(super) enums: BTreeMap<Vec<String>, Vec<String>>,
    pub(super) has_completion_time: bool,
}

impl CrdHints {
    /// `version` is a name such as `v1`. `None` if the CRD has no such version.
    pub(crate) fn from_crd(crd: &Value, version: &str) -> Option<Self> {
        let version = crd["spec"]["versions"].items().iter().find(|served| served["name"] == version)?;
        let status = &version["schema"]["openAPIV3Schema"]["properties"]["status"];
        let mut hints = Self {
            declares_status: status.is_object() || version["subresources"]["status"].is_object(),
            has_completion_time: COMPLETION_FIELDS.iter().any(|field| status["properties"][field].is_object()),
            ..Self::default()
        };
        hints.collect_enums(status, &mut Vec::new());
        // A column with a priority is shown only by `-o wide`, and is often about something optional.
        let columns = version["additionalPrinterColumns"].items().iter();
        columns
            .filter(|column| column["priority"].as_i64().unwrap_or(0) == 0)
            .for_each(|column| hints.add_column(column));
        Some(hints)
    }

    /// The hints for an object, if one of `crds` defines its kind and version.
    pub(crate) fn for_object<'a>(object: &Value, crds: impl IntoIterator<Item = &'a Value>) -> Option<Self> {
        let version = object.api_version().rsplit('/').next()?;
        let defines = |crd: &&Value| object.is(text(&crd["spec"]["group"]), text(&crd["spec"]["names"]["kind"]));
        crds.into_iter().filter(defines).find_map(|crd| Self::from_crd(crd, version))
    }

    fn add_column(&mut self, column: &Value) {
        let Some(path) = text(&column["jsonPath"]).strip_prefix(".status.") else { return };
        if let Some(type_) = shown_condition(path) {
            self.shown_conditions.push(type_.to_owned());
            return;
        }
        let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c));
        let is_prose = ["message", "reason", "description"].iter().any(|end| path.to_lowercase().ends_with(end));
        let is_health = HEALTH_COLUMNS.contains(&text(&column["name"]).to_lowercase().as_str());
        if is_health && is_plain && !is_prose && (column["type"] == "string" || column["type"] == "boolean") {
            self.health_fields.push(path.split('.').map(String::from).collect());
        }
    }

    fn collect_enums(&mut self, schema: &Value, path: &mut Vec<String>) {
        let values: Vec<_> = schema["enum"].items().iter().filter_map(Value::as_str).map(String::from).collect();
        if !values.is_empty() && self.enums.len() < MAX_ENUMS {
            self.enums.insert(path.clone(), values);
        }
        if path.len() <= MAX_DEPTH {
            for (key, property) in schema["properties"].as_object().into_iter().flatten() {
                path.push(key.clone());
                self.collect_enums(property, path);
                path.pop();
            }
        }
    }
}

/// The type in `conditions[?(@.type=="Ready")].status`, with either kind of quotes.
fn shown_condition(path: &str) -> Option<&str> {
    let filter = path.strip_prefix("conditions[?(@.type")?.strip_suffix(")].status")?;
    Some(filter.trim_start().strip_prefix("==")?.trim_matches([' ', '"', '\'', '\\']))
}
