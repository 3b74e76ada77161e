//! Which of a package's files are applied.

use std::collections::BTreeSet;

use super::chart::{CHART, IgnoreRules};
use super::kustomization::{self, Kustomization, other_than_resources};
use super::{Files, SETTINGS};
use crate::manifest::{self, Problem, Usage, decode};

pub(crate) const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// `kustomize` leaves an object with this annotation out of its output.
const LOCAL_CONFIG: &str = "config.kubernetes.io/local-config";
const WAY_OUT: &str = "build it first: `kustomize build DIR | rollcall pack - --name NAME`";

/// The files that are part of what a package installs, and so of its revision. Tests and hidden files are not, unless
/// a chart or a kustomization can read them.
pub(crate) fn content(mut files: Files) -> Files {
    let is_ordinary = |path: &str| !path.starts_with("tests/") && !path.split('/').any(|part| part.starts_with('.'));
    if files.contains_key(CHART) {
        // A broken .helmignore stays, so that loading the chart reports it.
        if let Ok(rules) = IgnoreRules::of(&files, "") {
            files.retain(|path, _| path == SETTINGS || path == CHART || !rules.ignores(path, false));
        }
        return files;
    }
    let kustomizations = files.iter().filter(|(path, _)| is_kustomization(path) && is_ordinary(path));
    let named: BTreeSet<String> = kustomizations
        .flat_map(|(path, bytes)| kustomization::named_paths(bytes).into_iter().filter_map(|it| beside(path, &it)))
        .collect();
    let charts = files.keys().filter(|path| is_ordinary(path)).filter_map(|path| path.strip_suffix(CHART));
    let charts: BTreeSet<String> = charts.filter(|folder| folder.ends_with('/')).map(String::from).collect();
    files.retain(|path, _| is_ordinary(path) || named.contains(path) || folders(path).any(|it| charts.contains(it)));
    files
}

/// The folders that hold a file, from the top down, each as a prefix of its path.
pub(crate) fn folders(path: &str) -> impl Iterator<Item = &str> {
    std::iter::once("").chain(path.match_indices('/').map(|(at, _)| &path[..=at]))
}

pub(crate) fn is_kustomization(path: &str) -> bool {
    KUSTOMIZATIONS.contains(&path.rsplit('/').next().unwrap_or(path))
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

/// Whether a file is applied only if a kustomization lists it.
pub(super) fn is_aside(path: &str) -> bool {
    path.starts_with("files/") || path.starts_with("tests/") || path.split('/').any(|part| part.starts_with(['_', '.']))
}

#[derive(Default)]
pub(super) struct Applied {
    /// The manifests and templates, in order.
    pub files: Vec<String>,
    /// Those that do more than list resources, and so need `kustomize`.
    pub kustomizations: Vec<Kustomization>,
}

pub(super) fn applied(files: &Files, usage: &mut Usage) -> Result<Applied, Problem> {
    let outermost = |path: &str| folders(path).find_map(|folder| kustomization_in(files, folder));
    let roots = files.keys().filter(|path| is_kustomization(path) && !is_aside(path));
    let mut applied = Applied::default();
    for root in roots.filter(|path| outermost(path).as_ref() == Some(path)) {
        // Its files are read again below, and count only then.
        if Listing::new(files, &mut { *usage }).follow(root)? == Followed::NeedsKustomize {
            applied.kustomizations.push(Kustomization::load(files, root, usage)?);
        }
    }
    // A base or a component is applied through the kustomization that uses it, and not by itself as well.
    let read = applied.kustomizations.iter().flat_map(|built| built.files.keys().filter(|path| **path != built.path));
    let used: BTreeSet<String> = read.cloned().collect();
    let mut listing = Listing::new(files, usage);
    for path in files.keys().filter(|path| !is_aside(path) && !used.contains(*path)) {
        match outermost(path) {
            Some(root) if root == *path && !applied.kustomizations.iter().any(|built| built.path == root) => {
                listing.follow(path)?;
            }
            None if is_manifest(path) && path != SETTINGS => listing.resources.push(path.clone()),
            _ => {}
        }
    }
    if let Some(first) = applied.kustomizations.first()
        && applied.kustomizations.iter().all(|built| used.contains(&built.path))
    {
        return Err(Problem::new(&first.path, None, "is its own base, through other kustomizations; break the circle"));
    }
    applied.kustomizations.retain(|built| !used.contains(&built.path));
    Ok(Applied { files: listing.resources, ..applied })
}

pub(crate) fn kustomization_in(files: &Files, folder: &str) -> Option<String> {
    KUSTOMIZATIONS.iter().map(|name| format!("{folder}{name}")).find(|path| files.contains_key(path))
}

#[derive(PartialEq)]
enum Followed {
    OnlyResources,
    NeedsKustomize,
}

/// Collects the files that kustomizations list as resources.
struct Listing<'a> {
    files: &'a Files,
    usage: &'a mut Usage,
    visited: BTreeSet<String>,
    resources: Vec<String>,
}

impl<'a> Listing<'a> {
    fn new(files: &'a Files, usage: &'a mut Usage) -> Self {
        Self { files, usage, visited: BTreeSet::new(), resources: Vec::new() }
    }

    fn follow(&mut self, path: &str) -> Result<Followed, Problem> {
        let problem = |message: String| Problem::new(path, None, message);
        if !self.visited.insert(path.to_owned()) {
            return Ok(Followed::OnlyResources);
        }
        let kustomization = manifest::read_value_counted(path, manifest::text(path, &self.files[path])?, self.usage)?;
        if other_than_resources(&kustomization).is_some() {
            return Ok(Followed::NeedsKustomize);
        }
        let resources: Option<Vec<String>> =
            decode(&kustomization["resources"]).map_err(|error| problem(format!("resources: {error}")))?;
        for resource in resources.unwrap_or_default() {
            let missing = || problem(format!("lists {resource:?}, which is not in the package; add it, or {WAY_OUT}"));
            let target = beside(path, &resource).ok_or_else(missing)?;
            if let Some(bytes) = self.files.get(&target) {
                if !is_template(&target) && str::from_utf8(bytes).is_ok_and(|text| text.contains(LOCAL_CONFIG)) {
                    return Ok(Followed::NeedsKustomize);
                }
                self.resources.push(target);
                continue;
            }
            let base = kustomization_in(self.files, &format!("{target}/")).ok_or_else(missing)?;
            if self.follow(&base)? == Followed::NeedsKustomize {
                return Ok(Followed::NeedsKustomize);
            }
        }
        Ok(Followed::OnlyResources)
    }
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
