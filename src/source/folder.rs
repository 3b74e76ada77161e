//! Folders on this machine.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::Error;
use super::bases::Bases;
use super::collect::{self, Collector};
use super::hidden::WantedHidden;
use crate::package::chart::{CHART, HELMIGNORE, IgnoreRules};
use crate::package::{Files, KUSTOMIZATIONS, SETTINGS};

/// The package in a folder, with the bases that its kustomization has elsewhere.
pub(crate) fn read_folder(folder: &Path) -> Result<Files, Error> {
    read_with_bases(folder, Path::new("/"))
}

/// No base is read from outside `root`.
fn read_with_bases(folder: &Path, root: &Path) -> Result<Files, Error> {
    let files = read_below(folder, root)?;
    let (Ok(folder), Ok(root)) = (folder.canonicalize(), root.canonicalize()) else { return Ok(files) };
    let Some(path) = folder.strip_prefix(&root).ok().and_then(Path::to_str) else { return Ok(files) };
    let mut bases = Bases::new(path, files);
    while let Some(base) = bases.next_folder() {
        let is_base =
            |real: &PathBuf| real.starts_with(&root) && KUSTOMIZATIONS.iter().any(|it| real.join(it).is_file());
        if let Some(real) = root.join(&base).canonicalize().ok().filter(is_base) {
            bases.add(&base, read_below(&real, &root)?)?;
        }
    }
    bases.finish()
}

/// Every file below a folder, but for most hidden ones. Links are followed as long as they stay inside it,
/// or for a chart inside its git work tree, if that is below `root`.
fn read_below(folder: &Path, root: &Path) -> Result<Files, Error> {
    let read = || {
        let top = folder.canonicalize().map_err(|error| Error::Unreachable(error.to_string()))?;
        // The kubelet updates a mounted ConfigMap by swapping this link. Following it once gives one revision.
        let mounted = top.join("..data").canonicalize().ok().filter(|data| data.starts_with(&top));
        let mut walk = Walk { top: mounted.unwrap_or(top), ..Walk::default() };
        if walk.top.join(CHART).is_file() {
            let work_tree = walk.top.ancestors().find(|folder| folder.join(".git").exists());
            let is_below_root = |folder: &&Path| root.canonicalize().is_ok_and(|root| folder.starts_with(root));
            walk.work_tree = work_tree.filter(is_below_root).map(Path::to_owned);
            // Loading the chart reports a .helmignore that cannot be read.
            let rules = Some(walk.top.join(HELMIGNORE)).filter(|path| path.is_file()).and_then(|it| fs::read(it).ok());
            walk.ignored = rules.and_then(|rules| IgnoreRules::parse(HELMIGNORE, &rules).ok()).unwrap_or_default();
        }
        walk.folder(walk.top.clone(), "")?;
        let wanted = WantedHidden::of(walk.files.files());
        while let Some((path, name)) = walk.hidden.pop() {
            if wanted.includes(&name, path.is_dir()) {
                walk.entry(&path, &name)?;
            }
        }
        Ok(walk.files.finish())
    };
    read().map_err(|error: Error| error.within(&folder.display().to_string()))
}

/// The files of a `directory` source.
pub(super) fn read_directory(root: Option<&Path>, path: &str) -> Result<Files, Error> {
    let folder = below_root(root, Path::new(path))?;
    let files = read_with_bases(&folder, root.unwrap_or(&folder))?;
    if files.is_empty() {
        // A volume may be empty for a while before it is filled.
        return Err(Error::Unreachable(format!("{} is empty", folder.display())));
    }
    Ok(files)
}

/// A path that a bundle gave, once it is known to lead to a place below `--repository-root`.
pub(super) fn below_root(root: Option<&Path>, path: &Path) -> Result<PathBuf, Error> {
    let no_root = || Error::Invalid("a source on the controller's disk needs it to run with --repository-root".into());
    let outside = || Error::Invalid(format!("{path:?} is outside the controller's --repository-root"));
    let root = root.ok_or_else(no_root)?;
    let resolve = |path: &Path| {
        path.canonicalize().map_err(|error| Error::Unreachable(format!("cannot read {}: {error}", path.display())))
    };
    let (real_root, joined) = (resolve(root)?, root.join(path));
    // Check the path's text first, so that the error does not reveal which paths exist outside the root.
    let climbs = path.components().any(|part| part == std::path::Component::ParentDir);
    if climbs || !(joined.starts_with(root) || joined.starts_with(&real_root)) {
        return Err(outside());
    }
    if resolve(&joined)?.starts_with(&real_root) { Ok(joined.components().collect()) } else { Err(outside()) }
}

#[derive(Default)]
struct Walk {
    top: PathBuf,
    /// Where a chart's links may lead, but for hidden files, which may hold credentials.
    work_tree: Option<PathBuf>,
    ignored: IgnoreRules,
    files: Collector,
    /// The folders from the top down to the one being read.
    open: Vec<PathBuf>,
    folders: usize,
    /// The entries that were passed over, each with its name. The other files say which of them are wanted.
    hidden: Vec<(PathBuf, String)>,
}

impl Walk {
    fn folder(&mut self, folder: PathBuf, prefix: &str) -> Result<(), Error> {
        self.folders += 1;
        collect::within_limits(self.folders, 0)?;
        let names = fs::read_dir(&folder).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let mut names: Vec<std::ffi::OsString> = names.map_err(|error| unreadable(&format!("./{prefix}"), &error))?;
        let is_chart = names.iter().any(|name| name == CHART);
        let is_hidden =
            |name: &str| collect::is_hidden(&format!("{prefix}{name}")) && !(is_chart && name == HELMIGNORE);
        for name in names.extract_if(.., |name| is_hidden(&name.to_string_lossy())) {
            self.hidden.extend(name.to_str().map(|text| (folder.join(&name), format!("{prefix}{text}"))));
        }
        names.sort();
        self.open.push(folder.clone());
        for name in names {
            let not_text = || Error::Invalid(format!("the name {prefix}{} is not UTF-8; rename it", name.display()));
            self.entry(&folder.join(&name), &format!("{prefix}{}", name.to_str().ok_or_else(not_text)?))?;
        }
        self.open.pop();
        Ok(())
    }

    fn entry(&mut self, path: &Path, name: &str) -> Result<(), Error> {
        let is_own = [HELMIGNORE, SETTINGS, CHART].contains(&name) || name.split('/').next() == Some("tests");
        if !is_own && self.ignored.ignores(name, path.is_dir()) {
            return Ok(());
        }
        let unreadable = |error| unreadable(name, &error);
        let path = path.canonicalize().map_err(unreadable)?;
        let in_work_tree = self.work_tree.as_ref().and_then(|top| path.strip_prefix(top).ok()?.to_str());
        if !path.starts_with(&self.top) && in_work_tree.is_none_or(collect::is_hidden) {
            return Err(Error::Invalid(format!("{name:?} is a link that escapes the folder; put a copy there")));
        }
        if self.open.contains(&path) {
            return Err(Error::Invalid(format!("{name:?} is a link to a folder that holds it; remove it")));
        }
        let metadata = path.metadata().map_err(unreadable)?;
        if metadata.is_dir() {
            return self.folder(path, &format!("{name}/"));
        }
        if !metadata.is_file() {
            return Err(Error::Invalid(format!("{name:?} is neither a file nor a folder; remove it")));
        }
        self.files.admit(metadata.len())?;
        let mut content = Vec::with_capacity(metadata.len() as usize);
        let file = fs::File::open(&path).map_err(unreadable)?;
        file.take(collect::MAX_BYTES + 1).read_to_end(&mut content).map_err(unreadable)?;
        self.files.add(name, content.into())
    }
}

fn unreadable(name: &str, error: &io::Error) -> Error {
    Error::Unreachable(format!("cannot read {name:?}: {error}"))
}
