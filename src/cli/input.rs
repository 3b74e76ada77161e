//! Files that the user names. `-` is standard input.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use parking_lot::Mutex;

use crate::manifest::{self, Manifest, yaml};

static PIPES: Mutex<Pipes> = Mutex::new(Pipes { read: BTreeMap::new(), rewound: BTreeMap::new() });

/// What standard input, and any path such as `<(...)`, has given.
struct Pipes {
    read: BTreeMap<PathBuf, Vec<u8>>,
    rewound: BTreeMap<PathBuf, Vec<u8>>,
}

/// How a path is written in messages.
pub(super) fn label(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}

pub(super) fn read_text(path: &Path) -> anyhow::Result<String> {
    Ok(manifest::text(&label(path), &read_bytes(path)?)?.to_owned())
}

pub(super) fn read_bytes(path: &Path) -> anyhow::Result<Vec<u8>> {
    if path != "-" && path.is_file() {
        return read_once(path);
    }
    let mut pipes = PIPES.lock();
    if let Some(bytes) = pipes.rewound.remove(path) {
        return Ok(bytes);
    }
    let bytes = read_once(path)?;
    pipes.read.entry(path.to_owned()).or_insert_with(|| bytes.clone());
    Ok(bytes)
}

/// Lets each pipe be read once more, for a command that starts over.
pub(super) fn rewind() {
    let mut pipes = PIPES.lock();
    pipes.rewound = pipes.read.clone();
}

fn read_once(path: &Path) -> anyhow::Result<Vec<u8>> {
    let cannot_read = || format!("cannot read {}", label(path));
    let reader: Box<dyn Read> = if path == "-" {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path).with_context(cannot_read)?)
    };
    let mut bytes = Vec::new();
    reader.take(yaml::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).with_context(cannot_read)?;
    ensure!(bytes.len() <= yaml::MAX_BYTES, "{} is larger than {} MiB; split it", label(path), yaml::MAX_BYTES >> 20);
    Ok(bytes)
}

/// The objects in files, and in the manifests anywhere below folders. Finding none is an error.
pub(super) fn read_manifests(paths: &[PathBuf]) -> anyhow::Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    for path in paths {
        for file in files_at(path)? {
            manifests.extend(manifest::read_objects(&label(&file), &read_text(&file)?)?);
        }
    }
    let labels = || paths.iter().map(|path| label(path)).collect::<Vec<_>>().join(", ");
    ensure!(!manifests.is_empty(), "no objects in {}", labels());
    Ok(manifests)
}

fn files_at(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(visible) {
        let file = entry?.into_path();
        let is_manifest =
            file.extension().is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending == *known));
        if is_manifest && file.is_file() && file.file_stem().is_some_and(|stem| stem != "kustomization") {
            files.push(file);
        }
    }
    Ok(files)
}
