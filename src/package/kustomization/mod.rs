//! A kustomization as `kustomize` is given it. `kustomize` fetches any URL that stands where a path may, so every
//! path is checked to name something in the package.

mod fields;

use std::collections::BTreeSet;

use serde_json::Value;

use super::Files;
use super::layout::{beside, kustomization_in};
use super::repository::content_digest;
use crate::manifest::{self, Object, Problem, Usage, to_yaml_stream};
use fields::{Reference, Role};

const MAX_NESTING: usize = 50;

pub(crate) struct Kustomization {
    /// Of its kustomization.yaml.
    pub path: String,
    /// All that it reads, by the path in the package.
    pub files: Files,
    pub content_digest: String,
}

impl Kustomization {
    pub(super) fn load(package: &Files, path: &str, usage: &mut Usage) -> Result<Self, Problem> {
        let mut walk = Walk { package, usage, files: Files::new(), visited: BTreeSet::new(), depth: 0 };
        walk.kustomization(path, None)?;
        Ok(Self { path: path.to_owned(), content_digest: content_digest(&walk.files), files: walk.files })
    }
}

/// The paths that a kustomization's text names, as they are written. A source uses them to know what else to read.
pub(crate) fn named_paths(bytes: &[u8]) -> Vec<String> {
    let document = manifest::text("", bytes).and_then(|text| manifest::read_value("", text)).unwrap_or_default();
    let references = fields::of_kustomization(&document).unwrap_or_default();
    references.into_iter().filter(|it| !it.is_inline()).map(|it| it.text.to_owned()).collect()
}

struct Walk<'a> {
    package: &'a Files,
    usage: &'a mut Usage,
    files: Files,
    visited: BTreeSet<(String, Option<String>)>,
    depth: usize,
}

impl Walk<'_> {
    /// `plugins_of` is the kustomization that uses its output as generators or transformers, if one does.
    fn kustomization(&mut self, path: &str, plugins_of: Option<&str>) -> Result<(), Problem> {
        let problem = |message: String| Problem::new(path, None, message);
        let Some(documents) = self.read(path, plugins_of)? else { return Ok(()) };
        let document = documents.into_iter().next().unwrap_or_default();
        if let Some(field) = other_than_resources(&document).filter(|_| plugins_of.is_some()) {
            // It could patch a URL into a configuration after that has been checked.
            return Err(problem(format!(
                "uses `{field}`; a folder of generators or transformers may only list resources"
            )));
        }
        if self.depth >= MAX_NESTING {
            return Err(problem(format!("kustomizations nest more than {MAX_NESTING} levels deep")));
        }
        self.depth += 1;
        for reference in fields::of_kustomization(&document).map_err(problem)? {
            let role = if plugins_of.is_some() { Role::Plugin } else { reference.role };
            self.follow(path, path, plugins_of.unwrap_or(path), &Reference { role, ..reference })?;
        }
        self.depth -= 1;
        Ok(())
    }

    /// The documents of a file, unless it has been read for this use before. `kustomize` gets them written anew, so
    /// that it cannot read the text differently.
    fn read(&mut self, path: &str, plugins_of: Option<&str>) -> Result<Option<Vec<Value>>, Problem> {
        if !self.visited.insert((path.to_owned(), plugins_of.map(String::from))) {
            return Ok(None);
        }
        let documents = manifest::yaml::read_documents(path, manifest::text(path, &self.package[path])?, self.usage)?;
        let documents: Vec<Value> = documents.into_iter().map(|document| document.value).collect();
        self.files.insert(path.to_owned(), to_yaml_stream(&documents).into());
        Ok(Some(documents))
    }

    /// `file` holds the reference, and its path is relative to the kustomization at `base`. The paths in a
    /// generator or a transformer are relative to the one at `user`.
    fn follow(&mut self, file: &str, base: &str, user: &str, reference: &Reference<'_>) -> Result<(), Problem> {
        let Reference { field, text, role } = *reference;
        if reference.is_inline() {
            // This text is not written anew, and readers of YAML differ on what a merge key overrides.
            let is_ambiguous = role == Role::Plugin && text.contains("<<");
            let documents = manifest::yaml::read_documents(file, text, self.usage).ok().filter(|_| !is_ambiguous);
            let documents = documents.filter(|all| all.iter().all(|document| document.value.is_object()));
            let not_objects = || {
                Problem::new(
                    file,
                    None,
                    format!("{field}: an entry is neither a path nor YAML objects; put it in a file"),
                )
            };
            let documents = documents.ok_or_else(not_objects)?.into_iter().map(|document| document.value);
            return if role == Role::Plugin { self.plugins(file, user, &Vec::from_iter(documents)) } else { Ok(()) };
        }
        let missing = || {
            let way_out = "nothing is fetched, so put a copy there";
            Problem::new(file, None, format!("{field}: {text:?} is not in the package; {way_out}"))
        };
        let target = beside(base, text).filter(|_| !is_remote(text)).ok_or_else(missing)?;
        match (self.package.get(&target), role) {
            (Some(_), Role::Plugin) => {
                let documents = self.read(&target, Some(user))?.unwrap_or_default();
                self.plugins(&target, user, &documents)
            }
            (Some(bytes), _) => {
                self.files.entry(target).or_insert_with(|| bytes.clone());
                Ok(())
            }
            (None, Role::Resource | Role::Plugin) => {
                let folder = if target.is_empty() { target } else { target + "/" };
                let path = kustomization_in(self.package, &folder).ok_or_else(missing)?;
                self.kustomization(&path, Some(user).filter(|_| role == Role::Plugin))
            }
            (None, _) => Err(missing()),
        }
    }

    fn plugins(&mut self, file: &str, base: &str, configurations: &[Value]) -> Result<(), Problem> {
        for configuration in configurations {
            if configuration.api_version() != "builtin"
                || configuration.kind().starts_with("Helm")
                || configuration.get("items").is_some()
            {
                let message =
                    format!("{:?} is a plugin, and none is run; {}", configuration.kind(), fields::BUILD_FIRST);
                return Err(Problem::new(file, None, message));
            }
            let references = fields::of_plugin(configuration).map_err(|error| Problem::new(file, None, error))?;
            references.iter().try_for_each(|reference| self.follow(file, base, base, reference))?;
        }
        Ok(())
    }
}

/// Whether `kustomize` would take a path for an address, even if a file of that name is there.
fn is_remote(path: &str) -> bool {
    let first = path.split('/').next().unwrap_or(path).to_lowercase();
    first.contains([':', '@']) || first == "github.com"
}

/// A field by which a kustomization does more than list resources.
pub(super) fn other_than_resources(kustomization: &Value) -> Option<&str> {
    let is_used = |value: &Value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty());
    let mut used =
        kustomization.as_object()?.iter().filter(|(_, value)| is_used(value)).map(|(field, _)| field.as_str());
    used.find(|field| !matches!(*field, "apiVersion" | "kind" | "metadata" | "resources"))
}

#[cfg(test)]
mod tests;
