//! The charts of a package: the package itself, or those that `charts` in rollcall.yaml wraps.

use serde::Deserialize;

use super::chart::{CHART, Chart, read_yaml};
use super::layout::{beside, folders, is_aside, kustomization_in};
use super::{Files, Problems, SETTINGS};
use crate::manifest::{self, Problem};

/// Each is one run of `helm` for each parent.
const MAX_CHARTS: usize = 20;

/// An entry of `charts`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with `path`, and perhaps `release` and `values`")]
pub(super) struct ChartEntry {
    path: String,
    release: Option<String>,
    values: Option<String>,
}

pub(crate) struct ChartUse {
    pub chart: Chart,
    /// The name of the template that gives the release's name.
    pub release: Option<String>,
    /// The name of the template that gives the chart's values.
    pub values: Option<String>,
}

#[derive(Default)]
pub(super) struct Charts {
    pub uses: Vec<ChartUse>,
    /// The name and the text of each template that `uses` names.
    pub templates: Vec<(String, String)>,
    /// The package's other files.
    pub rest: Files,
    /// The bytes that were unpacked from archives.
    pub unpacked: usize,
}

impl Charts {
    pub fn load(files: &Files, entries: Vec<ChartEntry>, problems: &mut Problems) -> Self {
        let mut charts = Self::default();
        let refusal = |message: String| Problem::new(SETTINGS, None, format!("charts: {message}"));
        if files.contains_key(CHART) {
            let misplaced = "a package that is a chart cannot wrap others; list them under dependencies in Chart.yaml";
            problems.0.extend(entries.first().map(|_| refusal(misplaced.to_owned())));
            let chart = problems.note(Chart::load(files, "", &mut charts.unpacked));
            charts.uses.extend(chart.map(|chart| ChartUse { chart, release: None, values: None }));
            return charts;
        }
        if entries.len() > MAX_CHARTS {
            problems.0.push(refusal(format!("a package may wrap {MAX_CHARTS} charts; split it")));
        }
        charts.rest = files.clone();
        for (index, entry) in entries.into_iter().take(MAX_CHARTS).enumerate() {
            problems.note(charts.wrap(files, index, entry));
        }
        if let Some(folder) = unlisted_chart(&charts.rest) {
            let message = format!("belongs to a chart; add `charts: [{{path: {folder}}}]` to {SETTINGS}");
            problems.0.push(Problem::new(&format!("{folder}/{CHART}"), None, message));
            // Else each of its templates would be reported as broken YAML.
            charts.rest.clear();
        } else if let Some(path) = misnamed_chart(files) {
            problems.0.push(Problem::new(path, None, format!("rename it to {CHART}")));
            charts.rest.clear();
        }
        charts
    }

    fn wrap(&mut self, files: &Files, index: usize, entry: ChartEntry) -> Result<(), Problem> {
        let missing = |field: &str, path: &str| {
            Problem::new(SETTINGS, None, format!("charts[{index}].{field}: {path:?} is not in the package"))
        };
        let path = beside(SETTINGS, &entry.path).filter(|path| !path.is_empty());
        let path = path.ok_or_else(|| missing("path", &entry.path))?;
        let folder = format!("{path}/");
        self.rest.retain(|file, _| *file != path && !file.starts_with(&folder));
        if !files.keys().any(|file| *file == path || file.starts_with(&folder)) {
            return Err(missing("path", &entry.path));
        }
        let release = entry.release.map(|text| self.template(format!("{SETTINGS} (charts[{index}].release)"), text));
        let mut values = None;
        if let Some(written) = &entry.values {
            let found = beside(SETTINGS, written).and_then(|file| files.get_key_value(&file));
            let (file, bytes) = found.ok_or_else(|| missing("values", written))?;
            self.rest.remove(file);
            values = Some(self.template(file.clone(), manifest::text(file, bytes)?.to_owned()));
        }
        self.uses.push(ChartUse { chart: Chart::load(files, &path, &mut self.unpacked)?, release, values });
        Ok(())
    }

    fn template(&mut self, name: String, text: String) -> String {
        self.templates.retain(|(other, _)| *other != name);
        self.templates.push((name.clone(), text));
        name
    }
}

/// A file at the top that is meant as Chart.yaml, and would be read as a manifest.
fn misnamed_chart(files: &Files) -> Option<&str> {
    let is_close = |path: &str| ["chart.yaml", "chart.yml"].iter().any(|name| path.eq_ignore_ascii_case(name));
    let mut close = files.iter().filter(|(path, _)| is_close(path) && kustomization_in(files, "").is_none());
    close.find(|(path, bytes)| is_chart_metadata(path, bytes)).map(|(path, _)| path.as_str())
}

fn is_chart_metadata(path: &str, bytes: &[u8]) -> bool {
    read_yaml(path, bytes).is_ok_and(|document| document["name"].is_string() && document["kind"].is_null())
}

/// The folder of a chart whose files would be read as manifests.
fn unlisted_chart(files: &Files) -> Option<&str> {
    files.iter().find_map(|(path, bytes)| {
        let folder = path.strip_suffix(CHART)?.strip_suffix('/')?;
        let is_read = !is_aside(path) && folders(path).all(|folder| kustomization_in(files, folder).is_none());
        let is_manifest = || manifest::text(path, bytes).and_then(|text| manifest::read_objects(path, text)).is_ok();
        (is_read && !is_manifest()).then_some(folder)
    })
}
