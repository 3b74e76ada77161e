//! rollcall.yaml.

use std::time::Duration;

use jiff::SignedDuration;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::chart;
use super::charts::ChartEntry;
use super::generated::{Generator, MAX_GENERATED};
use super::patch::Patch;
use super::schema::Schema;
use super::version::read_version;
use super::{Files, Package, Problems, SETTINGS};
use crate::api::repeat::{ConditionRule, ObservedField};
use crate::manifest::{self, Problem, Usage, decode};

const MAX_HEALTHY_FOR: Duration = Duration::from_secs(24 * 3600);

/// The entries of lists are read one by one, so that each mistake is reported.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a map of settings")]
pub(super) struct Settings {
    version: Option<Value>,
    requires: Option<String>,
    default_namespace: Option<String>,
    allow_empty: Option<bool>,
    values: Option<Value>,
    patches: Option<Vec<Value>>,
    conditions: Option<Vec<Value>>,
    observed_state: Option<Vec<Value>>,
    health: Option<Vec<Value>>,
    healthy_for: Option<Value>,
    charts: Option<Vec<Value>>,
    generated: Option<Map<String, Value>>,
}

fn document(files: &Files, usage: &mut Usage) -> Result<Value, Problem> {
    files.get(SETTINGS).map_or(Ok(Value::Null), |bytes| {
        manifest::read_value_counted(SETTINGS, manifest::text(SETTINGS, bytes)?, usage)
    })
}

/// The version that a package gives itself, if that much of its settings can be read.
pub(crate) fn declared_version(files: &Files) -> String {
    if let Some(version) = chart::version(files) {
        return version;
    }
    let document = document(files, &mut Usage::default()).ok();
    document.and_then(|document| read_version(&document["version"]).ok()).unwrap_or_default()
}

fn problem(message: String) -> Problem {
    Problem::new(SETTINGS, None, message)
}

/// Whether this Rollcall is one that a `requires` allows.
fn is_met(requirement: &str) -> Result<bool, semver::Error> {
    Ok(requirement.parse::<semver::VersionReq>()?.matches(&env!("CARGO_PKG_VERSION").parse()?))
}

fn read_healthy_for(value: &Value) -> Result<Duration, String> {
    let time = value.as_str().and_then(|text| Duration::try_from(text.parse::<SignedDuration>().ok()?).ok());
    time.filter(|time| *time <= MAX_HEALTHY_FOR)
        .ok_or_else(|| format!("{value} is not a time from 0s to 24h; write it with its unit, such as 30s or 5m"))
}

impl Settings {
    /// Returns the entries of `charts`, if the settings can be read at all.
    pub fn read_into(package: &mut Package, files: &Files, problems: &mut Problems) -> Option<Vec<ChartEntry>> {
        let document = problems.note(document(files, &mut package.usage))?;
        package.values_schema = document.get("values").filter(|schema| !schema.is_null()).cloned();
        if let Some(requirement) = document["requires"].as_str().filter(|text| is_met(text).is_ok_and(|met| !met)) {
            package.unmet_requirement = Some(requirement.to_owned());
            return None;
        }
        let settings = problems.note(decode::<Option<Self>>(&document).map_err(problem))?.unwrap_or_default();
        let within = |field: &'static str| move |error: String| problem(format!("{field}: {error}"));

        problems.note(settings.version.as_ref().map(read_version).transpose().map_err(within("version")));
        let requirement = settings.requires.as_deref().map(is_met).transpose();
        let hint = |error| format!("{error}; write a range such as \">=0.1, <2\"");
        problems.note(requirement.map_err(hint).map_err(within("requires")));
        package.default_namespace = settings.default_namespace.filter(|namespace| !namespace.is_empty());
        // Many charts have a value that turns everything off.
        package.allow_empty = settings.allow_empty.unwrap_or(files.contains_key(chart::CHART));
        package.schema = settings.values.and_then(|schema| problems.note(Schema::compile(&schema).map_err(problem)));
        package.patches = entries("patches", settings.patches, Patch::parse, problems);
        package.conditions = entries("conditions", settings.conditions, checked(ConditionRule::check), problems);
        package.observed_state =
            entries("observedState", settings.observed_state, checked(ObservedField::check), problems);
        for outer in &package.observed_state {
            let inner = package.observed_state.iter().find(|inner| outer.encloses(inner));
            problems.0.extend(inner.map(|inner| {
                let (outer, inner) = (&outer.field, &inner.field);
                problem(format!("observedState: field {inner:?} lies inside field {outer:?}; rename one of them"))
            }));
        }
        package.health = entries("health", settings.health, decode, problems);
        let healthy_for = settings.healthy_for.as_ref().map(read_healthy_for).transpose();
        package.healthy_for = problems.note(healthy_for.map_err(within("healthyFor"))).flatten().unwrap_or_default();
        let generated = settings.generated.unwrap_or_default();
        if generated.len() > MAX_GENERATED {
            problems
                .0
                .push(problem(format!("generated: there are more than {MAX_GENERATED} values; split the package")));
        }
        for (name, written) in generated.into_iter().take(MAX_GENERATED) {
            let generator = Generator::read(&name, &written).map_err(|why| problem(format!("generated.{name}: {why}")));
            package.generated.extend(problems.note(generator).map(|generator| (name, generator)));
        }
        Some(entries("charts", settings.charts, decode, problems))
    }
}

fn checked<T: DeserializeOwned>(check: fn(&T) -> Result<(), String>) -> impl Fn(&Value) -> Result<T, String> {
    move |value| decode(value).and_then(|rule| check(&rule).map(|()| rule))
}

fn entries<T>(
    field: &str,
    written: Option<Vec<Value>>,
    read: impl Fn(&Value) -> Result<T, String>,
    problems: &mut Problems,
) -> Vec<T> {
    let read = |(index, entry)| read(&entry).map_err(|error| problem(format!("{field}[{index}]: {error}")));
    written.into_iter().flatten().enumerate().filter_map(|entry| problems.note(read(entry))).collect()
}
