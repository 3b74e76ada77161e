//! Fetches the files that a bundle points at.
//!
//! Every source yields one package, or a repository in kdp's layout. What they mean is for `package` to say.

pub(crate) mod archive;
mod bases;
mod collect;
mod credentials;
mod docker_config;
mod folder;
mod git;
pub(crate) mod helm;
mod hidden;
mod http;
pub(crate) mod oci;
mod signers;
#[cfg(test)]
#[cfg(feature = "cli")]
mod tests;
pub(crate) mod web;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::api::bundle::{PackageSettings, Source};
use crate::package::{Files, SETTINGS};
use collect::Collector;
pub(crate) use credentials::{Credentials, Login};
#[cfg(feature = "cli")]
pub(crate) use docker_config::DockerConfig;
pub(crate) use folder::read_folder;
pub(crate) use signers::Signers;

/// For one whole fetch.
const TIMEOUT: Duration = Duration::from_secs(300);

/// Why a source gave no files. Messages go in a status, so they hold no credentials and do not vary between attempts.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Error {
    /// The source cannot be read now. What it last gave stays in use.
    #[error("{0}")]
    Unreachable(String),
    /// As `Unreachable`, and the server asks to be left alone for this long.
    #[error("{0}")]
    Throttled(String, Duration),
    /// The content lacks a signature that `verify` asks for. What was last verified stays in use.
    #[error("{0}")]
    Unverified(String),
    /// The content, or the bundle's spec, is wrong.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    /// Whether what the source gave before stays in use, and the fetch is retried with a backoff.
    pub fn is_temporary(&self) -> bool {
        !matches!(self, Self::Invalid(_))
    }

    fn unsigned_subchart() -> Self {
        Self::Unverified("the source's signature does not cover it; put it in charts/ before signing".to_owned())
    }

    fn within(mut self, place: &str) -> Self {
        let (Self::Unreachable(why) | Self::Throttled(why, _) | Self::Unverified(why) | Self::Invalid(why)) = &mut self;
        *why = format!("{place}: {why}");
        self
    }
}

/// The files of a source that the bundle itself holds.
pub(crate) fn inline(source: &Source) -> Option<Result<Files, Error>> {
    match source {
        Source::Files(texts) => {
            let mut files = Collector::default();
            let added = texts.iter().try_for_each(|(name, text)| files.add(name, text.clone().into()));
            Some(added.map(|()| files.finish()).map_err(|error| error.within("source.files")))
        }
        Source::Archive(text) => {
            let bytes = BASE64_STANDARD
                .decode(text.split_ascii_whitespace().collect::<String>())
                .map_err(|_| Error::Invalid("not base64; write the bundle with `rollcall pack`".to_owned()));
            Some(bytes.and_then(|bytes| archive::unpack_inline(&bytes)).map_err(|error| error.within("source.archive")))
        }
        Source::Directory(_) | Source::Http(_) | Source::Git(_) | Source::Oci(_) | Source::Helm(_) => None,
    }
}

/// Gives each package that has no rollcall.yaml the bundle's settings as one.
pub(crate) fn with_settings(files: &Files, settings: Option<&PackageSettings>) -> Files {
    let mut files = files.clone();
    if let Some(settings) = settings {
        let text = bytes::Bytes::from(crate::manifest::to_yaml(&serde_json::json!(settings)));
        for folder in helm::package_folders(&files) {
            files.entry(folder + SETTINGS).or_insert_with(|| text.clone());
        }
    }
    files
}

/// Adds the subcharts that a user's own charts lack. `folder` is where the files came from, if they came from one.
#[cfg(feature = "cli")]
pub(crate) async fn with_subcharts(
    files: Files,
    folder: Option<&Path>,
    credentials: &Credentials,
    plain_http: bool,
) -> Result<Files, Error> {
    let mut cache = helm::Cache::default();
    let mut client = helm::Client::new(&mut cache, credentials, None);
    client.plain_http = plain_http;
    let surroundings = folder.map_or(helm::Surroundings::Nothing, helm::Surroundings::Disk);
    helm::Resolver::new(client, surroundings).complete_all(files).await
}

#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub source: &'a Source,
    pub package: &'a str,
    pub settings: Option<&'a PackageSettings>,
    /// The versions that parents ask for, since not every source can list. One that does not exist is left out.
    pub versions: &'a BTreeSet<String>,
    /// Likewise the channels.
    pub channels: &'a BTreeSet<String>,
    pub credentials: &'a Credentials,
    pub repository_root: Option<&'a Path>,
}

/// What the source itself calls the files that it gave.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SourceRevisions {
    commit: String,
    /// The digest of each version's artifact or chart.
    digests: BTreeMap<String, String>,
}

impl SourceRevisions {
    /// Empty for a source that has neither commits nor digests.
    pub fn of(&self, version: &str) -> &str {
        self.digests.get(version).unwrap_or(&self.commit)
    }
}

/// Fetches one bundle's source, and remembers enough not to download it twice.
#[derive(Default)]
pub(crate) struct Fetcher {
    last: Option<Arc<Files>>,
    /// The source that `cache` is about.
    source: Option<Source>,
    /// Those who signed what `cache` holds.
    signers: Option<Signers>,
    cache: Cache,
}

#[derive(Default)]
struct Cache {
    http: http::Cache,
    git: git::Cache,
    oci: oci::Cache,
    charts: helm::Cache,
    /// By version, for a registry or a Helm repository.
    digests: BTreeMap<String, String>,
    /// By the folder, for subcharts that lie elsewhere in a git repository.
    git_subcharts: BTreeMap<String, git::Cache>,
}

impl Fetcher {
    /// The source's files: the very same `Arc` as last time if they have not changed. May be cancelled.
    pub async fn fetch(&mut self, request: Request<'_>) -> Result<Arc<Files>, Error> {
        if self.source.as_ref() != Some(request.source) || self.signers != request.credentials.signers {
            (self.source, self.cache) = (Some(request.source.clone()), Cache::default());
            self.signers.clone_from(&request.credentials.signers);
        }
        let too_slow = |_| Error::Unreachable(format!("the source took more than {} s", TIMEOUT.as_secs()));
        let files = tokio::time::timeout(TIMEOUT, self.read(request)).await.map_err(too_slow)??;
        let last = self.last.clone();
        let files = blocking(move || Ok(last.filter(|last| **last == files).unwrap_or_else(|| Arc::new(files))));
        Ok(self.last.insert(files.await?).clone())
    }

    /// Of the last fetch.
    pub fn source_revisions(&self) -> SourceRevisions {
        SourceRevisions { commit: self.cache.git.commit.clone(), digests: self.cache.digests.clone() }
    }

    async fn read(&mut self, request: Request<'_>) -> Result<Files, Error> {
        let home = helm::home(request.source);
        let mut client = helm::Client::new(&mut self.cache.charts, request.credentials, home.as_deref());
        let digests = &mut self.cache.digests;
        digests.clear();
        let files = match request.source {
            Source::Files(_) | Source::Archive(_) => {
                let source = request.source.clone();
                blocking(move || inline(&source).transpose().map(Option::unwrap_or_default)).await
            }
            Source::Directory(directory) => {
                let (root, path) = (request.repository_root.map(Path::to_owned), directory.path.clone());
                blocking(move || folder::read_directory(root.as_deref(), &path)).await
            }
            Source::Http(source) => self.cache.http.fetch(source, request).await,
            Source::Git(source) => self.cache.git.fetch(source, request).await,
            Source::Oci(source) => self.cache.oci.fetch(source, request, digests).await,
            Source::Helm(source) => helm::fetch(&mut client, source, request, digests).await,
        }?;
        let surroundings = helm::Surroundings::Source(request, &mut self.cache.git_subcharts);
        let files = helm::Resolver::new(client, surroundings).complete_all(files).await?;
        Ok(with_settings(&files, request.settings))
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    let interrupted = |_| Error::Unreachable("reading the source was interrupted".to_owned());
    tokio::task::spawn_blocking(work).await.map_err(interrupted)?
}
