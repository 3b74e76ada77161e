//! A package's files and settings, and the repository of versions and channels around it.

pub(crate) mod chart;
mod charts;
pub(crate) mod generated;
pub(crate) mod helm_release;
pub(crate) mod kustomization;
mod layout;
pub(crate) mod patch;
mod range;
mod repository;
pub(crate) mod schema;
mod settings;
pub(crate) mod template;
mod usage;
mod version;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde_json::Value;

use crate::api::repeat::{ChildRef, ConditionRule, ObservedField};
use crate::health;
use crate::manifest::{self, Manifest, Problem, Usage};
use chart::Chart;
pub(crate) use charts::ChartUse;
use charts::Charts;
use generated::Generator;
use kustomization::Kustomization;
pub(crate) use layout::{KUSTOMIZATIONS, beside, content, folders, is_kustomization, is_manifest, kustomization_in};
use patch::Patch;
pub(crate) use range::Range;
pub(crate) use repository::{Repository, Version, is_channel, package_names};
use schema::Schema;
use settings::Settings;
pub(crate) use settings::declared_version;
use template::Templates;
use usage::RepositoryUsage;
pub(crate) use version::{channel_version, is_name, parse_version};

pub(crate) const SETTINGS: &str = "rollcall.yaml";

/// The contents of files by their relative path, written with `/`.
pub(crate) type Files = BTreeMap<String, bytes::Bytes>;

/// One version of an addon, checked and compiled.
#[derive(Default)]
pub(crate) struct Package {
    pub name: String,
    pub version: String,
    /// The package's `requires`, if this Rollcall does not meet it. Only the schema is read then: the rest may use
    /// what this Rollcall does not know.
    pub unmet_requirement: Option<String>,
    pub default_namespace: Option<String>,
    pub allow_empty: bool,
    /// Whether a template may read the parent's labels or annotations.
    pub reads_parent_metadata: bool,
    /// Whether it has generated values, or a template may read `observed` or `cluster`.
    pub reads_cluster: bool,
    /// Whether a workload may have the annotation that restarts it when its configuration changes.
    pub mentions_restart: bool,
    pub generated: Vec<(String, Generator)>,
    pub patches: Vec<Patch>,
    /// As it is written.
    pub values_schema: Option<Value>,
    pub schema: Option<Schema>,
    /// Their children's names are still templates: see [`child_templates`].
    pub conditions: Vec<ConditionRule>,
    pub observed_state: Vec<ObservedField>,
    pub health: Vec<health::Rule>,
    pub healthy_for: Duration,
    pub parts: Vec<Part>,
    pub charts: Vec<ChartUse>,
    /// Those that need `kustomize`. The files that the others list are among `parts`.
    pub kustomizations: Vec<Kustomization>,
    pub templates: Templates,
    /// The contents of files/, as templates see them.
    pub files: Option<tera::Value>,
    /// What its plain files count towards the limits of each render.
    pub usage: Usage,
}

/// A file that is applied.
pub(crate) enum Part {
    Template(String),
    /// Each object is kept with its line as JSON, which takes a tenth of the memory of a tree.
    Plain(String, Vec<(usize, Box<str>)>),
}

impl fmt::Debug for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Package").field("name", &self.name).field("version", &self.version).finish_non_exhaustive()
    }
}

/// The fields of a rule's child that are templates, each with the name under which it is compiled.
pub(crate) fn child_templates<'a>(
    conditions: &'a mut [ConditionRule],
    observed_state: &'a mut [ObservedField],
) -> impl Iterator<Item = (String, &'a mut String)> {
    let conditions = conditions.iter_mut().enumerate().map(|(at, rule)| ("conditions", at, &mut rule.child));
    let observed = observed_state.iter_mut().enumerate().map(|(at, rule)| ("observedState", at, &mut rule.child));
    conditions.chain(observed).flat_map(|(list, at, ChildRef { name, namespace, .. })| {
        let fields = std::iter::once(("name", name)).chain(namespace.as_mut().map(|text| ("namespace", text)));
        let templates = fields.filter(|(_, text)| text.contains('{'));
        templates.map(move |(field, text)| (format!("{SETTINGS} ({list}[{at}].child.{field})"), text))
    })
}

/// Collects problems, so that all of them are reported at once.
#[derive(Default)]
struct Problems(Vec<Problem>);

impl Problems {
    fn note<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.0.push(problem)).ok()
    }
}

impl Package {
    /// Whether the package is itself a chart, so that a parent's values are the chart's.
    pub fn is_chart(&self) -> bool {
        self.chart("").is_some()
    }

    pub fn chart(&self, path: &str) -> Option<&Chart> {
        self.charts.iter().map(|used| &used.chart).find(|chart| chart.path == path)
    }

    pub fn reads_cluster_facts(&self) -> bool {
        self.templates.any_reads("cluster", "version") || self.templates.any_reads("cluster", "apis")
    }

    /// Whether rendering it needs `helm` or `kustomize`.
    pub fn has_builds(&self) -> bool {
        !self.charts.is_empty() || !self.kustomizations.is_empty()
    }

    /// Adds what it reads to `total`, even if it fails.
    fn load(name: &str, version: &str, files: &Files, total: &mut RepositoryUsage) -> Result<Self, Vec<Problem>> {
        let mut problems = Problems::default();
        let mut package = Self { name: name.to_owned(), version: version.to_owned(), ..Self::default() };
        let chart_entries = Settings::read_into(&mut package, files, &mut problems);
        total.add_settings(std::mem::take(&mut package.usage));
        if package.unmet_requirement.is_some() {
            return Ok(package);
        }
        let mut texts = files.values().filter_map(|bytes| str::from_utf8(bytes).ok());
        package.mentions_restart = texts.any(manifest::policy::mentions_restart);
        let charts = Charts::load(files, chart_entries.unwrap_or_default(), &mut problems);
        total.unpacked += charts.unpacked;
        let files = &charts.rest;
        let applied = problems.note(layout::applied(files, &mut package.usage)).unwrap_or_default();
        (package.charts, package.kustomizations) = (charts.uses, applied.kustomizations);
        for path in applied.files {
            package.parts.extend(problems.note(Part::read(path, files, &mut package.usage)));
            if package.usage.is_exceeded() {
                break;
            }
        }
        total.add(package.usage);
        let is_empty = |part: &Part| matches!(part, Part::Plain(_, objects) if objects.is_empty());
        if package.parts.iter().all(is_empty) && !package.has_builds() && !package.allow_empty && problems.0.is_empty()
        {
            problems.0.push(emptiness(files, &package.parts));
        }

        let sources = files.iter().filter(|(path, _)| layout::is_template(path));
        let texts =
            sources.filter_map(|(path, bytes)| Some((path.clone(), problems.note(manifest::text(path, bytes))?)));
        let names = child_templates(&mut package.conditions, &mut package.observed_state);
        let names = names.chain(package.generated.iter_mut().flat_map(|(name, generator)| generator.templates(name)));
        let texts = texts.chain(charts.templates.iter().map(|(name, text)| (name.clone(), text.as_str())));
        let texts: Vec<_> = texts.chain(names.map(|(name, text)| (name, text.as_str()))).collect();
        package.reads_parent_metadata = texts.iter().any(|(_, text)| may_read_parent_metadata(text));
        match Templates::compile(texts, package.values_schema.as_ref()) {
            Ok(templates) => package.templates = templates,
            Err(errors) => problems.0.extend(errors),
        }
        let reads_observed = package.observed_state.iter().any(|it| package.templates.any_reads("observed", &it.field));
        package.reads_cluster = reads_observed || !package.generated.is_empty() || package.reads_cluster_facts();
        package.files = Some(data_files(files));
        if problems.0.is_empty() {
            return Ok(package);
        }
        problems.0.extend(package.templates.unknown_values.into_iter().map(|unknown| unknown.problem));
        Err(problems.0)
    }
}

/// What to say of a package that has no object.
fn emptiness(files: &Files, parts: &[Part]) -> Problem {
    let or_allow = "or set allowEmpty in rollcall.yaml";
    let file = match (parts, kustomization_in(files, "")) {
        ([], Some(top)) => return Problem::new(&top, None, format!("lists no file; add `resources`, {or_allow}")),
        ([Part::Plain(only, _)], _) => only,
        _ => SETTINGS,
    };
    Problem::new(file, None, format!("no file holds an object; add *.yaml, *.json or *.tera files, {or_allow}"))
}

impl Part {
    fn read(path: String, files: &Files, usage: &mut Usage) -> Result<Self, Problem> {
        if layout::is_template(&path) {
            return Ok(Self::Template(path));
        }
        if path == "rollcall.yml" {
            return Err(Problem::new(&path, None, format!("rename it to {SETTINGS}")));
        }
        let manifests = manifest::read_objects_counted(&path, manifest::text(&path, &files[&path])?, usage)?;
        manifests.iter().try_for_each(manifest::require_name)?;
        let compact = |Manifest { object, line, .. }| (line, object.to_string().into());
        Ok(Self::Plain(path, manifests.into_iter().map(compact).collect()))
    }
}

/// Errs towards yes: any use of the word `parent` counts, unless one of the fields that cannot change follows.
fn may_read_parent_metadata(template: &str) -> bool {
    let is_name_part = |c: char| c.is_alphanumeric() || c == '_';
    template.match_indices("parent").any(|(start, word)| {
        let (before, after) = (&template[..start], &template[start + word.len()..]);
        let is_word = !before.ends_with(is_name_part) && !after.starts_with(is_name_part);
        is_word && !after.starts_with(".name") && !after.starts_with(".kind")
    })
}

fn data_files(files: &Files) -> tera::Value {
    let content = |bytes: &[u8]| str::from_utf8(bytes).map_or_else(|_| tera::Value::bytes(bytes), tera::Value::from);
    let data = files.iter().filter_map(|(path, bytes)| Some((path.strip_prefix("files/")?.to_owned(), content(bytes))));
    data.collect::<BTreeMap<_, _>>().into()
}

#[cfg(test)]
pub(crate) mod tests;
