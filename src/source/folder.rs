//! Folders on this machine.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::Error;
use super::collect::{self, Collector};
use crate::package::Files;

/// Every file below a folder, but for hidden ones. Links are followed as long as they stay inside it.
pub(crate) fn read_folder(folder: &Path) -> Result<Files, Error> {
    let read = || {
        let top = folder.canonicalize().map_err(|error| Error::Unreachable(error.to_string()))?;
        // The kubelet updates a mounted ConfigMap by swapping this link. Following it once gives one revision.
        let mounted = top.join("..data").canonicalize().ok().filter(|data| data.starts_with(&top));
        let mut walk = Walk { top: mounted.unwrap_or(top), files: Collector::default(), open: Vec::new(), folders: 0 };
        walk.folder(walk.top.clone(), "")?;
        Ok(walk.files.finish())
    };
    read().map_err(|error: Error| error.within(&folder.display().to_string()))
}

/// The files of a `directory` source.
pub(super) fn read_directory(root: Option<&Path>, path: &str) -> Result<Files, Error> {
    let folder = below_root(root, Path::new(path))?;
    let files = read_folder(&folder)?;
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

struct Walk {
    top: PathBuf,
    files: Collector,
    /// The folders from the top down to the one being read.
    open: Vec<PathBuf>,
    folders: usize,
}

impl Walk {
    fn folder(&mut self, folder: PathBuf, prefix: &str) -> Result<(), Error> {
        self.folders += 1;
        collect::within_limits(self.folders, 0)?;
        let names = fs::read_dir(&folder).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let mut names: Vec<_> = names.map_err(|error| unreadable(&format!("./{prefix}"), &error))?;
        names.retain(|name| !collect::is_hidden(&name.to_string_lossy()));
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
        let unreadable = |error| unreadable(name, &error);
        let path = path.canonicalize().map_err(unreadable)?;
        if !path.starts_with(&self.top) {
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
