//! One package in an OCI registry. A tag that is a semantic version is a version; any other is a channel.

pub(super) mod artifact;
mod auth;
mod pull;
#[cfg(feature = "cli")]
mod push;
pub(super) mod registry;
mod signature;

use super::{Error, web};
pub(super) use pull::Cache;
#[cfg(feature = "cli")]
pub(crate) use push::{Publication, Publisher};
pub(super) use signature::PublicKey;

const MAX_JSON: u64 = 4 << 20;

async fn json<T: serde::de::DeserializeOwned>(response: reqwest::Response) -> Result<T, Error> {
    serde_json::from_slice(&web::body(response, MAX_JSON).await?).map_err(|_| not_a_registry())
}

fn not_a_registry() -> Error {
    Error::Unreachable("the answer is not that of an OCI registry".to_owned())
}

fn is_tag(text: &str) -> bool {
    let word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text.len() <= 128 && text.starts_with(word) && text.chars().all(|c| word(c) || c == '.' || c == '-')
}

/// A tag cannot hold `+`, so it is written `_`, as Helm and Flux do.
pub(super) fn tag_of(version: &str) -> String {
    version.replace('+', "_")
}

pub(super) fn version_of(tag: &str) -> String {
    tag.replace('_', "+")
}

fn as_semver(tag: &str) -> Option<semver::Version> {
    version_of(tag.strip_prefix('v').unwrap_or(tag)).parse().ok()
}

/// Signatures are tagged with the digest that they are about, and `packages` is taken in kdp's layout.
fn may_be_channel(tag: &str) -> bool {
    is_tag(tag)
        && crate::package::is_name(tag)
        && !tag.starts_with("sha256-")
        && tag != "packages"
        && as_semver(tag).is_none()
}
