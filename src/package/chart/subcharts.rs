//! Which subcharts a release has. `helm` decides that for templates, but does not tell which `crds/` it would install.

use bytes::Bytes;
use serde_json::{Map, Value};

use super::{CHART, below, read_yaml};
use crate::manifest::{Object, Problem};
use crate::package::Files;

/// Aliases can multiply a few subcharts into very many.
const MAX_INSTANCES: usize = 1_000;

/// A chart, or one of those below it.
pub(super) struct Subchart {
    folder: String,
    pub name: String,
    pub version: String,
    dependencies: Vec<Dependency>,
    subcharts: Vec<Subchart>,
}

struct Dependency {
    name: String,
    version: String,
    alias: String,
    /// Paths in the values, with commas between them.
    condition: String,
    tags: Vec<String>,
}

/// Helm reads a number as text where it expects text.
fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => String::new(),
    }
}

impl Subchart {
    /// Whatever else is wrong with Chart.yaml is left for `helm` to say.
    pub fn read(files: &Files, folder: String, subcharts: Vec<Self>) -> Result<Self, Problem> {
        let (metadata, requirements) =
            (document(files, &folder, CHART)?, document(files, &folder, "requirements.yaml")?);
        let dependency = |entry: &Value| Dependency {
            name: text(&entry["name"]),
            version: text(&entry["version"]),
            alias: text(&entry["alias"]),
            condition: text(&entry["condition"]),
            tags: entry["tags"].items().iter().map(text).collect(),
        };
        let listed = requirements.get("dependencies").unwrap_or(&metadata["dependencies"]);
        let dependencies = listed.items().iter().map(dependency).collect();
        Ok(Self { folder, name: text(&metadata["name"]), version: text(&metadata["version"]), dependencies, subcharts })
    }

    pub fn crds<'a>(&self, files: &'a Files, values: &Value) -> Result<Vec<(String, &'a Bytes)>, Problem> {
        let mut crds = Vec::new();
        // Most charts have no CRDs in subcharts, and so their values need not be read.
        let values = if self.subcharts.iter().any(|subchart| subchart.has_crds(files)) {
            self.with_defaults(files, values.clone(), &mut 0)?
        } else {
            Value::Null
        };
        self.collect_crds(files, &self.name, &values, &values["tags"], &mut crds);
        Ok(crds)
    }

    fn own_crds<'a>(&self, files: &'a Files) -> Vec<(String, &'a Bytes)> {
        let is_manifest = |path: &&str| [".yaml", ".yml", ".json"].iter().any(|end| path.to_lowercase().ends_with(end));
        let folder = format!("{}crds/", self.folder);
        let names = below(files, &folder).map(|(name, _)| name).filter(is_manifest);
        names.map(|name| (format!("crds/{name}"), &files[&format!("{folder}{name}")])).collect()
    }

    fn has_crds(&self, files: &Files) -> bool {
        !self.own_crds(files).is_empty() || self.subcharts.iter().any(|subchart| subchart.has_crds(files))
    }

    fn collect_crds<'a>(
        &self,
        files: &'a Files,
        label: &str,
        values: &Value,
        tags: &Value,
        into: &mut Vec<(String, &'a Bytes)>,
    ) {
        into.extend(self.own_crds(files).into_iter().map(|(path, bytes)| (format!("{label}/{path}"), bytes)));
        for (name, subchart, dependency) in self.instances().filter(|(_, subchart, _)| subchart.has_crds(files)) {
            if dependency.is_none_or(|dependency| dependency.is_enabled(values, tags)) {
                let mut tags = tags.clone();
                fill_in(&mut tags, &values[name]["tags"]);
                subchart.collect_crds(files, &format!("{label}/charts/{name}"), &values[name], &tags, into);
            }
        }
    }

    /// Each subchart under each name that it goes by. One that no dependency lists is always there.
    fn instances(&self) -> impl Iterator<Item = (&str, &Self, Option<&Dependency>)> {
        let is_listed = |subchart: &&Self| self.dependencies.iter().any(|listed| listed.name == subchart.name);
        let unlisted = self.subcharts.iter().filter(move |subchart| !is_listed(subchart));
        let listed = self.dependencies.iter().filter_map(|dependency| {
            let named = self.subcharts.iter().filter(|subchart| subchart.name == dependency.name);
            let subchart = named.min_by_key(|subchart| subchart.version != dependency.version)?;
            let name = if dependency.alias.is_empty() { &dependency.name } else { &dependency.alias };
            Some((name.as_str(), subchart, Some(dependency)))
        });
        unlisted.map(|subchart| (subchart.name.as_str(), subchart, None)).chain(listed)
    }

    /// The values as the chart sees them: its own defaults filled in, and those of each subchart under its name.
    fn with_defaults(&self, files: &Files, mut values: Value, instances: &mut usize) -> Result<Value, Problem> {
        *instances += 1;
        if *instances > MAX_INSTANCES {
            return Err(Problem::new(CHART, None, format!("has more than {MAX_INSTANCES} subcharts; use fewer")));
        }
        values.map_at(&[]);
        fill_in(&mut values, &document(files, &self.folder, "values.yaml")?);
        for (name, subchart, _) in self.instances() {
            let mut given = values[name].take();
            let mut global = values["global"].clone();
            fill_in(&mut global, &given["global"]);
            given.map_at(&[]).extend(global.is_object().then(|| ("global".to_owned(), global)));
            values[name] = subchart.with_defaults(files, given, instances)?;
        }
        Ok(values)
    }
}

impl Dependency {
    /// The first condition that is a boolean decides. Without one, any true tag enables, and else any false one disables.
    fn is_enabled(&self, values: &Value, tags: &Value) -> bool {
        let value_at = |path: &str| path.split('.').fold(values, |value, key| &value[key]).as_bool();
        let by_tags = || self.tags.iter().filter_map(|tag| tags[tag].as_bool()).max();
        self.condition.trim().split(',').find_map(value_at).or_else(by_tags).unwrap_or(true)
    }
}

fn document(files: &Files, folder: &str, name: &str) -> Result<Value, Problem> {
    let path = format!("{folder}{name}");
    files.get(&path).map_or(Ok(Value::Null), |bytes| read_yaml(&path, bytes))
}

/// Adds each default whose key is absent. A null that is there stays, and so hides the default.
fn fill_in(values: &mut Value, defaults: &Value) {
    fn fill(values: &mut Map<String, Value>, defaults: &Map<String, Value>) {
        for (key, default) in defaults {
            match (values.get_mut(key), default) {
                (None, _) => drop(values.insert(key.clone(), default.clone())),
                (Some(Value::Object(values)), Value::Object(defaults)) => fill(values, defaults),
                _ => {}
            }
        }
    }
    if let Value::Object(defaults) = defaults {
        fill(values.map_at(&[]), defaults);
    }
}
