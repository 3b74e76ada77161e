//! Which of a package's files are applied.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Files, SETTINGS};
use crate::manifest::{self, Problem, Usage, decode};

pub(crate) const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const WAY_OUT: &str = "build it first: `kustomize build DIR | rollcall pack - --name NAME`";

/// Whether a file is part of what a package installs, and so of its revision.
pub(crate) fn is_content(path: &str) -> bool {
    !path.starts_with("tests/") && !path.split('/').any(|part| part.starts_with('.'))
}

pub(super) fn is_template(path: &str) -> bool {
    ends_in(path, "tera") && !path.starts_with("files/")
}

pub(crate) fn is_manifest(path: &str) -> bool {
    ["yaml", "yml", "json", "tera"].iter().any(|ending| ends_in(path, ending))
}

fn ends_in(path: &str, ending: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, found)| found.eq_ignore_ascii_case(ending))
}

/// The manifests and templates to apply, in order.
pub(super) fn applied(files: &Files, usage: &mut Usage) -> Result<Vec<String>, Problem> {
    let (mut applied, mut visited) = (Vec::new(), BTreeSet::new());
    for path in files.keys() {
        let folders = std::iter::once("").chain(path.match_indices('/').map(|(at, _)| &path[..=at]));
        let kustomization = folders.into_iter().find_map(|folder| kustomization_in(files, folder));
        let is_aside = path.starts_with("files/") || path.split('/').any(|part| part.starts_with('_'));
        match kustomization {
            Some(kustomization) if kustomization == *path && !is_aside => {
                follow(files, path, &mut visited, &mut applied, usage)?;
            }
            None if is_manifest(path) && !is_aside && path != SETTINGS => applied.push(path.clone()),
            _ => {}
        }
    }
    Ok(applied)
}

fn kustomization_in(files: &Files, folder: &str) -> Option<String> {
    KUSTOMIZATIONS.iter().map(|name| format!("{folder}{name}")).find(|path| files.contains_key(path))
}

fn follow(
    files: &Files,
    path: &str,
    visited: &mut BTreeSet<String>,
    applied: &mut Vec<String>,
    usage: &mut Usage,
) -> Result<(), Problem> {
    let problem = |message: String| Problem::new(path, None, message);
    if !visited.insert(path.to_owned()) {
        return Ok(());
    }
    let kustomization = manifest::read_value_counted(path, manifest::text(path, &files[path])?, usage)?;
    let is_used = |value: &Value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty());
    for (field, value) in kustomization.as_object().into_iter().flatten() {
        if !matches!(field.as_str(), "apiVersion" | "kind" | "metadata" | "resources") && is_used(value) {
            return Err(problem(format!("uses `{field}`, and Rollcall only reads `resources`; {WAY_OUT}")));
        }
    }
    let resources: Option<Vec<String>> =
        decode(&kustomization["resources"]).map_err(|error| problem(format!("resources: {error}")))?;
    for resource in resources.unwrap_or_default() {
        let missing = || problem(format!("lists {resource:?}, which is not in the package; add it, or {WAY_OUT}"));
        let target = beside(path, &resource).ok_or_else(missing)?;
        if files.contains_key(&target) {
            applied.push(target);
        } else {
            follow(
                files,
                &kustomization_in(files, &format!("{target}/")).ok_or_else(missing)?,
                visited,
                applied,
                usage,
            )?;
        }
    }
    Ok(())
}

/// A path relative to a file's folder, unless it leaves the package.
pub(crate) fn beside(file: &str, relative: &str) -> Option<String> {
    if relative.starts_with('/') {
        return None;
    }
    let mut parts: Vec<&str> = file.split('/').collect();
    parts.pop();
    for part in relative.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            _ => parts.push(part),
        }
    }
    Some(parts.join("/"))
}
