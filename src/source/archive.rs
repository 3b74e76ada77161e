//! Files as a tar.gz. Nothing is ever unpacked to disk.

use std::io::{self, Read};

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use tar::EntryType;

use super::Error;
use super::collect::{self, Collector, MAX_BYTES, MAX_FILES};
use super::hidden::WantedHidden;
use crate::package::Files;
use crate::package::chart::CHART;

/// Bounds what is inflated besides the files: headers, long names, padding and hidden entries.
const MAX_INFLATED: u64 = MAX_BYTES + 2048 * MAX_FILES as u64;

/// The content of each gzip member in turn. Unlike `MultiGzDecoder`, it takes the zeros that bsdtar pads a pipe with.
struct Inflated<'a>(GzDecoder<&'a [u8]>);

impl Read for Inflated<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (count, rest) = (self.0.read(buffer)?, *self.0.get_ref());
            if count > 0 || buffer.is_empty() || rest.iter().all(|byte| *byte == 0) {
                return Ok(count);
            }
            self.0 = GzDecoder::new(rest);
        }
    }
}

/// The same files always give the same bytes.
pub(crate) fn pack(files: &Files) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::best()));
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(EntryType::Regular);
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, path, content.as_ref())?;
    }
    archive.into_inner()?.finish()
}

pub(crate) fn is_gzip(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0x1f, 0x8b])
}

/// The files of an archive, but for most hidden ones, as in a folder.
pub(crate) fn unpack(bytes: &[u8]) -> Result<Files, Error> {
    if !is_gzip(bytes) {
        return Err(Error::Invalid("not a tar.gz".to_owned()));
    }
    let mut inflated = Inflated(GzDecoder::new(bytes)).take(MAX_INFLATED);
    // The checksum comes last, after the end of the tar.
    let files = read_entries(&mut inflated)
        .and_then(|files| io::copy(&mut inflated, &mut io::sink()).map(|_| files).map_err(damaged));
    if inflated.limit() == 0 { Err(collect::too_large()) } else { files }
}

/// Like [`unpack`], but its root is the one folder that holds everything in most published archives.
pub(crate) fn unpack_download(bytes: &[u8]) -> Result<Files, Error> {
    unpack(bytes).map(without_top_folder)
}

/// Like [`unpack`], but its root is the folder that `helm package` puts a chart in.
pub(super) fn unpack_inline(bytes: &[u8]) -> Result<Files, Error> {
    let files = unpack(bytes)?;
    let inner = without_top_folder(files.clone());
    Ok(if inner.contains_key(CHART) { inner } else { files })
}

pub(super) fn unpack_chart(bytes: &[u8]) -> Result<Files, Error> {
    let files = Some(unpack_download(bytes)?).filter(|files| files.contains_key(CHART));
    files.ok_or_else(|| Error::Invalid(format!("the archive has no {CHART}; make it with `helm package`")))
}

fn without_top_folder(files: Files) -> Files {
    let top = files.keys().next().and_then(|path| path.split_once('/')).map(|(top, _)| format!("{top}/"));
    match top.filter(|top| top != "packages/") {
        Some(top) => within_folder(files, &top),
        None => files,
    }
}

/// The files by their paths in `folder`, if it holds them all. It ends in a slash.
pub(super) fn within_folder(files: Files, folder: &str) -> Files {
    if !files.keys().all(|path| path.starts_with(folder)) {
        return files;
    }
    files.into_iter().map(|(path, content)| (path[folder.len()..].to_owned(), content)).collect()
}

fn read_entries(tar: impl Read) -> Result<Files, Error> {
    let (mut files, mut hidden) = (Collector::default(), Files::new());
    for entry in tar::Archive::new(tar).entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        let kind = entry.header().entry_type();
        if kind == EntryType::XGlobalHeader {
            continue;
        }
        let not_text = |_| Error::Invalid("a file's name is not UTF-8; rename it".to_owned());
        let path = collect::relative_path(str::from_utf8(&entry.path_bytes()).map_err(not_text)?)?;
        files.admit(entry.size())?;
        let is_hidden = collect::is_hidden(&path);
        if kind.is_dir() || (is_hidden && (!kind.is_file() || hidden.len() >= MAX_FILES)) {
            continue;
        }
        if !kind.is_file() {
            return Err(Error::Invalid(format!("{path:?} is a link or a special file; put a plain file there")));
        }
        let mut content = Vec::new();
        entry.read_to_end(&mut content).map_err(damaged)?;
        if is_hidden {
            hidden.insert(path, content.into());
        } else {
            files.add(&path, content.into())?;
        }
    }
    let wanted = WantedHidden::of(files.files());
    for (path, content) in hidden.into_iter().filter(|(path, _)| wanted.includes(path, false)) {
        files.add(&path, content)?;
    }
    Ok(files.finish())
}

/// The cause is left out: tar quotes the bytes that it could not read.
fn damaged(_: io::Error) -> Error {
    Error::Invalid("the tar.gz is damaged or cut short".to_owned())
}
