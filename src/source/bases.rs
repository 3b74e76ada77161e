//! The bases that a kustomization has outside its own folder, such as `../base`.
//!
//! A package has no outside. So the folder and its bases move below `_source/`, where they lie as in the source, and a
//! new kustomization at the top points at the folder.

use std::collections::BTreeSet;

use super::Error;
use super::collect::Collector;
use crate::package::{Files, KUSTOMIZATIONS, SETTINGS, beside, folders, kustomization, kustomization_in};

const MOVED_TO: &str = "_source/";
const MAX_BASES: usize = 200;

/// Says which folders to read, one after the other. Folders are paths in the source, empty or with a slash at the end.
pub(super) struct Bases {
    top: String,
    /// By their path in the source.
    files: Files,
    /// Folders that a kustomization names, and that have not been read yet.
    pending: Vec<String>,
    seen: BTreeSet<String>,
    /// How many of the leading folders of `top` no path climbs out of.
    shared_depth: usize,
    bases: usize,
}

fn as_folder(path: &str) -> String {
    if path.is_empty() { String::new() } else { format!("{path}/") }
}

impl Bases {
    /// `files` are those at `path` in the source.
    pub fn new(path: &str, files: Files) -> Self {
        let top = as_folder(path);
        let files = files.into_iter().map(|(name, bytes)| (format!("{top}{name}"), bytes)).collect();
        let (pending, shared_depth) = (vec![top.clone()], top.matches('/').count());
        Self { top, files, pending, seen: BTreeSet::new(), shared_depth, bases: 0 }
    }

    /// The next folder that may be a base. If it is there, give its files to [`Self::add`].
    pub fn next_folder(&mut self) -> Option<String> {
        while let Some(folder) = self.pending.pop() {
            if !self.seen.insert(folder.clone()) {
                continue;
            }
            // kustomize refuses a base that holds its overlay.
            let is_outside = !folder.starts_with(&self.top) && !self.top.starts_with(&folder);
            if !self.follow(&folder) && is_outside && !self.files.contains_key(folder.trim_end_matches('/')) {
                return Some(folder);
            }
        }
        None
    }

    /// A folder without a kustomization is no base, and is left out.
    pub fn add(&mut self, folder: &str, files: Files) -> Result<(), Error> {
        if kustomization_in(&files, "").is_none() {
            return Ok(());
        }
        self.bases += 1;
        if self.bases > MAX_BASES {
            return Err(Error::Invalid(format!("more than the limit of {MAX_BASES} bases outside the folder")));
        }
        self.files.extend(files.into_iter().map(|(name, bytes)| (format!("{folder}{name}"), bytes)));
        super::collect::within_limits(self.files.len(), self.files.values().map(|bytes| bytes.len() as u64).sum())?;
        self.follow(folder);
        Ok(())
    }

    /// Notes what the folder's kustomization names, if it has one.
    fn follow(&mut self, folder: &str) -> bool {
        let Some(path) = kustomization_in(&self.files, folder) else { return false };
        for named in kustomization::named_paths(&self.files[&path]) {
            let Some(target) = beside(&path, &named) else { continue };
            let climbs = named.split('/').filter(|part| *part == "..").count();
            self.shared_depth = self.shared_depth.min(folder.matches('/').count().saturating_sub(climbs));
            self.pending.push(as_folder(&target));
        }
        true
    }

    /// The package. Without a base, it is the files that were given.
    pub fn finish(self) -> Result<Files, Error> {
        let own = self.files.iter().filter_map(|(path, bytes)| Some((path.strip_prefix(&self.top)?, bytes)));
        if self.bases == 0 {
            return Ok(own.map(|(path, bytes)| (path.to_owned(), bytes.clone())).collect());
        }
        let shared: String = self.top.split_inclusive('/').take(self.shared_depth).collect();
        let moved = |path: &str| format!("{MOVED_TO}{}", path.strip_prefix(&shared).unwrap_or(path));
        let mut package = Collector::default();
        package.add(KUSTOMIZATIONS[0], serde_json::json!({"resources": [moved(&self.top)]}).to_string().into())?;
        for (path, bytes) in own.filter(|(path, _)| *path == SETTINGS || path.starts_with("tests/")) {
            package.add(path, bytes.clone())?;
        }
        // The package's tests are no part of its revision, so they have no copy unless a kustomization names them.
        let tests = format!("{}tests/", self.top);
        let is_named =
            |path: &str| folders(&as_folder(path)).any(|it| it.starts_with(&tests) && self.seen.contains(it));
        for (path, bytes) in self.files.iter().filter(|(path, _)| !path.starts_with(&tests) || is_named(path)) {
            package.add(&moved(path), bytes.clone())?;
        }
        Ok(package.finish())
    }
}
