//! A packaged chart: a tar.gz with one folder at its top.

use std::io::Read;

use flate2::read::MultiGzDecoder;

use super::MAX_UNPACKED;
use crate::package::Files;

/// The files in that folder, hidden ones too. Adds what it inflates to `unpacked`, even if it fails.
pub(super) fn unpack(bytes: &[u8], unpacked: &mut usize) -> Result<Files, String> {
    let budget = MAX_UNPACKED.saturating_sub(*unpacked) as u64;
    let mut inflated = MultiGzDecoder::new(bytes).take(budget);
    let files = read_entries(&mut inflated);
    *unpacked += (budget - inflated.limit()) as usize;
    if inflated.limit() == 0 {
        return Err(format!("the package's archives unpack to more than {} MiB; leave some out", MAX_UNPACKED >> 20));
    }
    files
}

fn read_entries(tar: impl Read) -> Result<Files, String> {
    // The cause is left out: tar quotes the bytes that it could not read.
    let damaged = |_| "is not a tar.gz, or is damaged; make it again with `helm package`".to_owned();
    let mut files = Files::new();
    for entry in tar::Archive::new(tar).entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        let kind = entry.header().entry_type();
        if kind.is_dir() || kind.is_pax_global_extensions() {
            continue;
        }
        // Helm takes a backslash for a slash.
        let name = String::from_utf8_lossy(&entry.path_bytes()).replace('\\', "/");
        let parts: Vec<&str> = name.split('/').skip(1).filter(|part| !matches!(*part, "" | ".")).collect();
        // What macOS adds for each file, also beside the top folder.
        if name.rsplit('/').next().is_some_and(|last| last.starts_with("._")) {
            continue;
        }
        if parts.is_empty() || parts.contains(&"..") || name.contains(char::is_control) {
            return Err(format!("holds {name:?}, which is outside the chart's folder; make it with `helm package`"));
        }
        if !kind.is_file() {
            return Err(format!("holds {name:?}, which is a link or a special file; put a plain file there"));
        }
        let mut content = Vec::new();
        entry.read_to_end(&mut content).map_err(damaged)?;
        files.insert(parts.join("/"), content.into());
    }
    Ok(files)
}
