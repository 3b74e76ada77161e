//! A package as an OCI artifact: a manifest with one tar.gz layer, the form that Flux uses too.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::package::Files;
use crate::source::archive;

pub(in crate::source) const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG_TYPE: &str = "application/vnd.rollcall.config.v1+json";
const LAYER_TYPE: &str = "application/vnd.oci.image.layer.v1.tar+gzip";
/// Helm wrote the second before version 3.7.
const CHART_LAYER_TYPES: [&str; 2] = ["application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip"];
const VERSION_ANNOTATION: &str = "org.opencontainers.image.version";
/// The configs of container images and Helm charts, whose layers look like a package's.
const FOREIGN_CONFIGS: [&str; 3] = [
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
    "application/vnd.cncf.helm.config.v1+json",
];

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(in crate::source) struct Manifest {
    config: Descriptor,
    pub(super) layers: Vec<Descriptor>,
    annotations: BTreeMap<String, String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Descriptor {
    pub media_type: String,
    pub digest: String,
    pub annotations: BTreeMap<String, String>,
}

impl Descriptor {
    /// The path that `oras push` was given, if that made this layer.
    pub fn oras_path(&self) -> Option<&str> {
        self.annotations.get("org.opencontainers.image.title").map(String::as_str)
    }

    /// Whether that path was a folder. The layer then holds every file under it.
    pub fn is_oras_folder(&self) -> bool {
        self.annotations.get("io.deis.oras.content.unpack").is_some_and(|it| it == "true")
    }
}

impl Manifest {
    /// A manifest that cannot be parsed is treated as one that holds no package.
    pub fn read(json: &[u8]) -> Self {
        serde_json::from_slice(json).unwrap_or_default()
    }

    /// The layer that holds the package, if this is one.
    pub(super) fn layer(&self) -> Option<&Descriptor> {
        let is_tar = |layer: &&Descriptor| layer.media_type.split(['.', '+', '/']).any(|word| word == "tar");
        let layer = self.layers.iter().find(is_tar)?;
        (!FOREIGN_CONFIGS.contains(&self.config.media_type.as_str())).then_some(layer)
    }

    /// The digest of the layer that holds a Helm chart. A signed chart has a second layer.
    pub fn chart_layer(&self) -> Option<&str> {
        let layer = self.layers.iter().find(|layer| CHART_LAYER_TYPES.contains(&layer.media_type.as_str()))?;
        Some(&layer.digest)
    }

    pub fn version(&self) -> Option<&str> {
        self.annotations.get(VERSION_ANNOTATION).map(String::as_str)
    }
}

pub(in crate::source) struct Packed {
    pub manifest: Bytes,
    pub blobs: [Bytes; 2],
}

/// Holds no time, so the same version of the same files always has the same digest.
pub(in crate::source) fn pack(version: &str, files: &Files) -> io::Result<Packed> {
    let (config, layer) = (Bytes::from_static(b"{}"), Bytes::from(archive::pack(files)?));
    let describe = |kind: &str, blob: &[u8]| json!({"mediaType": kind, "digest": digest_of(blob), "size": blob.len()});
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": describe(CONFIG_TYPE, &config),
        "layers": [describe(LAYER_TYPE, &layer)],
        "annotations": {VERSION_ANNOTATION: version},
    });
    Ok(Packed { manifest: manifest.to_string().into(), blobs: [config, layer] })
}

pub(in crate::source) fn digest_of(content: &[u8]) -> String {
    format!("sha256:{:x}", Sha256::digest(content))
}

pub(in crate::source) fn is_digest(text: &str) -> bool {
    text.strip_prefix("sha256:").is_some_and(|hex| hex.len() == 64 && hex.chars().all(|c| c.is_ascii_hexdigit()))
}
