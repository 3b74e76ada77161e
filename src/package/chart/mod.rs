//! A Helm chart as `helm` is given it: plain files only, none of which makes `helm` read anything else.

mod archive;
mod ignore;
mod schema;
mod subcharts;

use bytes::Bytes;
use serde_json::Value;

use super::repository::content_digest;
use super::{Files, SETTINGS};
use crate::manifest::{self, Problem};
use archive::unpack;
pub(crate) use ignore::{HELMIGNORE, IgnoreRules};
use subcharts::Subchart;

pub(crate) const CHART: &str = "Chart.yaml";
/// Helm's own limit on a chart, which here holds for all of a package's archives together.
pub(super) const MAX_UNPACKED: usize = 100 << 20;
const MAX_NESTING: usize = 10;

pub(crate) struct Chart {
    /// Where it is in the package. Empty for a package that is a chart.
    pub path: String,
    /// With every archived subchart unpacked, and every schema made local.
    pub files: Files,
    pub content_digest: String,
    /// The references to other documents that were taken out of its schemas.
    pub skipped_references: Vec<Problem>,
    root: Subchart,
}

/// The version in a chart's Chart.yaml, if that much of it can be read.
pub(super) fn version(files: &Files) -> Option<String> {
    match read_yaml(CHART, files.get(CHART)?).ok()?.get("version")? {
        Value::String(version) => Some(version.clone()),
        Value::Number(version) => Some(version.to_string()),
        _ => None,
    }
}

pub(crate) fn read_yaml(file: &str, bytes: &[u8]) -> Result<Value, Problem> {
    let documents = manifest::yaml::read_leniently(file, manifest::text(file, bytes)?, &mut <_>::default())?;
    Ok(documents.into_iter().next().map_or(Value::Null, |document| document.value))
}

/// The files below a folder, by their path within it. `folder` is empty or ends in a slash.
pub(super) fn below<'a>(files: &'a Files, folder: &'a str) -> impl Iterator<Item = (&'a str, &'a Bytes)> {
    files.range(folder.to_owned()..).map_while(move |(path, bytes)| Some((path.strip_prefix(folder)?, bytes)))
}

impl Chart {
    /// Loads the folder or the archive at `path`, and adds the bytes that it unpacks to `unpacked`.
    pub(super) fn load(package: &Files, path: &str, unpacked: &mut usize) -> Result<Self, Problem> {
        let folder = if path.is_empty() { String::new() } else { format!("{path}/") };
        let within = |problem: Problem| Problem { file: format!("{folder}{}", problem.file), ..problem };
        let mut files = match package.get(path) {
            Some(bytes) => unpack(bytes, unpacked).map_err(|error| Problem::new(path, None, error))?,
            None => {
                let rules = IgnoreRules::of(package, &folder)?;
                let is_kept = |path: &str| path != SETTINGS && !rules.ignores(path, false);
                let kept = below(package, &folder).filter(|(path, _)| is_kept(path));
                kept.map(|(path, bytes)| (path.to_owned(), bytes.clone())).collect()
            }
        };
        if !files.contains_key(CHART) {
            let message = "is missing, or .helmignore leaves it out; a chart needs one at its top";
            return Err(within(Problem::new(CHART, None, message)));
        }
        let mut loader = Loader { files: &mut files, unpacked, skipped_references: Vec::new() };
        let root = loader.load(String::new(), 0).map_err(within)?;
        let skipped_references = loader.skipped_references.into_iter().map(within).collect();
        Ok(Self { path: path.to_owned(), content_digest: content_digest(&files), files, skipped_references, root })
    }

    /// Whether its Chart.yaml has this name and version.
    pub fn is(&self, name: &str, version: &str) -> bool {
        self.root.name == name && self.root.version == version
    }

    /// The files in `crds/` of the chart, and of each subchart that these values enable, under Helm's names for them.
    pub fn crds(&self, values: &Value) -> Result<Vec<(String, &Bytes)>, Problem> {
        self.root.crds(&self.files, values)
    }
}

struct Loader<'a> {
    files: &'a mut Files,
    unpacked: &'a mut usize,
    skipped_references: Vec<Problem>,
}

impl Loader<'_> {
    fn load(&mut self, folder: String, depth: usize) -> Result<Subchart, Problem> {
        if depth > MAX_NESTING {
            return Err(Problem::new(&folder, None, format!("subcharts nest more than {MAX_NESTING} levels deep")));
        }
        let schema_path = format!("{folder}values.schema.json");
        if let Some(bytes) = self.files.get_mut(&schema_path) {
            *bytes = schema::make_local(&schema_path, bytes, &mut self.skipped_references)?;
        }
        let charts = format!("{folder}charts/");
        self.unpack_archives(&charts)?;
        let folders = below(self.files, &charts).filter_map(|(path, _)| Some(path.split_once('/')?.0));
        let mut folders: Vec<String> =
            folders.filter(|name| is_loaded(name)).map(|name| format!("{charts}{name}/")).collect();
        folders.dedup();
        let subcharts = folders.into_iter().map(|folder| self.load(folder, depth + 1)).collect::<Result<_, _>>()?;
        Subchart::read(self.files, folder, subcharts)
    }

    /// Replaces each archive in a `charts/` by a folder, so that `helm` finds nothing that was not checked here.
    fn unpack_archives(&mut self, charts: &str) -> Result<(), Problem> {
        let names = below(self.files, charts).map(|(path, _)| path);
        let archives = names.filter(|name| !name.contains('/') && name.ends_with(".tgz") && is_loaded(name));
        for path in Vec::from_iter(archives.map(|name| format!("{charts}{name}"))) {
            let bytes = self.files.remove(&path).unwrap_or_default();
            let files = unpack(&bytes, self.unpacked).map_err(|error| Problem::new(&path, None, error))?;
            self.files.extend(files.into_iter().map(|(name, bytes)| (format!("{path}.d/{name}"), bytes)));
        }
        Ok(())
    }
}

/// Helm passes over the other entries of `charts/`.
fn is_loaded(name: &str) -> bool {
    !name.starts_with(['_', '.'])
}

#[cfg(test)]
mod tests;
