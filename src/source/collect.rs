//! The rules on names, count and size that hold for the files of every source.

use bytes::Bytes;

use super::Error;
use crate::package::Files;

pub(super) const MAX_BYTES: u64 = 128 << 20;
pub(super) const MAX_FILES: usize = 20_000;
const MAX_PATH_BYTES: usize = 1024;

#[derive(Default)]
pub(super) struct Collector {
    files: Files,
    bytes: u64,
}

impl Collector {
    /// Refuses a file that would pass a limit, so that it need not be read first.
    pub fn admit(&self, size: u64) -> Result<(), Error> {
        within_limits(self.files.len() + 1, self.bytes.saturating_add(size))
    }

    pub fn add(&mut self, name: &str, content: Bytes) -> Result<(), Error> {
        let path = relative_path(name)?;
        if path.is_empty() {
            return Err(Error::Invalid(format!("{name:?} is not a file's name")));
        }
        if self.files.contains_key(&path) {
            return Err(Error::Invalid(format!("{path:?} is there twice")));
        }
        self.admit(content.len() as u64)?;
        self.bytes += content.len() as u64;
        self.files.insert(path, content);
        Ok(())
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    pub fn finish(self) -> Files {
        self.files
    }
}

pub(super) fn too_large() -> Error {
    Error::Invalid(format!("larger than the limit of {} MiB; leave out what no parent needs", MAX_BYTES >> 20))
}

pub(super) fn within_limits(files: usize, bytes: u64) -> Result<(), Error> {
    if files > MAX_FILES {
        return Err(Error::Invalid(format!(
            "more than the limit of {MAX_FILES} files; leave out what no parent needs"
        )));
    }
    if bytes > MAX_BYTES { Err(too_large()) } else { Ok(()) }
}

/// A path that stays in its folder, without `.` or empty parts. The folder itself is the empty path.
pub(super) fn relative_path(name: &str) -> Result<String, Error> {
    if name.len() > MAX_PATH_BYTES {
        let start: String = name.chars().take(40).collect();
        return Err(Error::Invalid(format!("the path that starts {start:?} is longer than {MAX_PATH_BYTES} bytes")));
    }
    let parts: Vec<_> = name.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if name.starts_with('/') || parts.contains(&"..") {
        return Err(Error::Invalid(format!("{name:?} escapes its folder; use a relative path without \"..\"")));
    }
    if name.contains(|c: char| c == '\\' || c.is_control()) {
        return Err(Error::Invalid(format!("{name:?} holds a backslash or a control character; rename it")));
    }
    Ok(parts.join("/"))
}

/// Whether a relative path belongs to a tool, not to the package: `.git`, editors' files, what macOS adds.
pub(super) fn is_hidden(path: &str) -> bool {
    path.split('/').any(|part| part.starts_with('.') || part == "__MACOSX")
}
