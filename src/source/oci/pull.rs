//! Turns a registry's tags into a repository in kdp's layout.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::artifact::{Descriptor, Manifest};
use super::registry::{Address, Registry};
use super::{as_semver, may_be_channel, tag_of, version_of};
use crate::api::bundle::OciSource;
use crate::package::Files;
use crate::source::collect::{self, Collector};
use crate::source::web::Web;
use crate::source::{Error, Request, archive, blocking};

/// With more channels than this, as where every commit is tagged, only those that parents name are read.
const MAX_UNASKED_CHANNELS: usize = 16;
/// How many of the highest versions are compared with a channel whose artifact does not name its version.
const MAX_COMPARED: usize = 100;

#[derive(Default)]
pub(in crate::source) struct Cache {
    /// By the digest of the manifest.
    artifacts: BTreeMap<String, Artifact>,
}

#[derive(Clone)]
struct Artifact {
    /// `None` for something that is no package, such as a container image.
    files: Option<Result<Files, Error>>,
    /// The version tag that probably names it too.
    likely_tag: Option<String>,
    /// The version tags that were found not to.
    other_tags: BTreeSet<String>,
}

impl Cache {
    /// Adds each version's digest to `found`.
    pub async fn fetch(
        &mut self,
        source: &OciSource,
        request: Request<'_>,
        found: &mut BTreeMap<String, String>,
    ) -> Result<Files, Error> {
        let address = Address::parse(source)?;
        let web = Web::new(&address.base, request.credentials.ca.as_deref()).await?;
        let registry = Registry::new(web, &address, request.credentials, "pull");
        let pull = Pull { registry, artifacts: &mut self.artifacts, digests: BTreeMap::new(), size: 0 };
        pull.repository(request, found).await.map_err(|error| error.within(&address.shown()))
    }
}

/// The state of one fetch from a registry.
struct Pull<'a> {
    registry: Registry,
    artifacts: &'a mut BTreeMap<String, Artifact>,
    /// The digests of the tags that have been resolved in this fetch.
    digests: BTreeMap<String, Option<String>>,
    /// Of what has been unpacked.
    size: u64,
}

impl Pull<'_> {
    async fn repository(mut self, request: Request<'_>, found: &mut BTreeMap<String, String>) -> Result<Files, Error> {
        let tags = self.registry.tags().await?;
        let (mut version_tags, mut channels): (Vec<_>, Vec<_>) = tags.iter().partition(|tag| as_semver(tag).is_some());
        version_tags.sort_by_cached_key(|tag| Reverse(as_semver(tag)));
        channels.retain(|tag| may_be_channel(tag));
        if channels.len() > MAX_UNASKED_CHANNELS {
            channels.retain(|tag| request.channels.contains(*tag));
        }

        let mut layout = Collector::default();
        let mut versions = BTreeMap::new();
        for channel in channels {
            let (digest, files) = match self.package(channel).await {
                Ok(Some(found)) => found,
                Err(Error::Invalid(_) | Error::Unverified(_)) if !request.channels.contains(channel) => continue,
                Ok(None) => continue,
                Err(error) => return Err(error),
            };
            let version = self.version_of(&digest, &version_tags).await?;
            let pointer = json!({"manifests": [{"name": request.package, "version": version}]});
            layout.add(channel, pointer.to_string().into())?;
            versions.insert(version, (digest, files));
        }
        let asked = request.versions.iter().map(|version| tag_of(version));
        let mut wanted: Vec<_> = asked.filter(|tag| version_tags.contains(&tag)).collect();
        if wanted.is_empty() && versions.is_empty() {
            // So that the bundle's status lists a version even before any parent asks for one.
            wanted.extend(version_tags.first().map(|tag| (*tag).clone()));
        }
        for tag in wanted {
            versions.extend(self.package(&tag).await?.map(|package| (version_of(&tag), package)));
        }
        self.artifacts.retain(|digest, _| self.digests.values().flatten().any(|named| named == digest));

        if versions.is_empty() {
            return Err(Error::Unreachable(
                "no tag holds a package; publish one with `rollcall push`, or use source.helm for a chart".to_owned(),
            ));
        }
        for (version, (digest, files)) in versions {
            found.insert(version.clone(), digest);
            for (path, content) in files {
                layout.add(&format!("packages/{}/{version}/{path}", request.package), content)?;
            }
        }
        Ok(layout.finish())
    }

    async fn digest(&mut self, tag: &str) -> Result<Option<String>, Error> {
        if let Some(digest) = self.digests.get(tag) {
            return Ok(digest.clone());
        }
        let digest = self.registry.digest(tag).await.map_err(|error| error.within(&format!("tag {tag}")))?;
        self.digests.insert(tag.to_owned(), digest.clone());
        Ok(digest)
    }

    /// The digest and the files of the package under a tag, if it holds one.
    async fn package(&mut self, tag: &str) -> Result<Option<(String, Files)>, Error> {
        let Some(digest) = self.digest(tag).await? else { return Ok(None) };
        let at_tag = |error: Error| error.within(&format!("tag {tag}"));
        if !self.artifacts.contains_key(&digest) {
            let artifact = self.download(&digest).await.map_err(at_tag)?;
            self.artifacts.insert(digest.clone(), artifact);
        }
        let files = self.artifacts[&digest].files.clone().transpose().map_err(at_tag)?;
        Ok(files.map(|files| (digest, files)))
    }

    async fn download(&mut self, digest: &str) -> Result<Artifact, Error> {
        let manifest = Manifest::read(&self.registry.signed_manifest(digest).await?);
        let mut files = None;
        if let Some(layer) = manifest.layer() {
            // To read only the first of several folders would leave objects out unnoticed.
            let is_whole = manifest.layers.len() == 1 || !manifest.layers.iter().any(Descriptor::is_oras_folder);
            let (content, layer) = (self.registry.blob(&layer.digest).await?, layer.clone());
            files = Some(if is_whole {
                blocking(move || Ok(unpack(&content, &layer))).await?
            } else {
                Err(not_one_folder())
            });
        }
        self.size += files.iter().flatten().flatten().map(|(_, content)| content.len() as u64).sum::<u64>();
        collect::within_limits(0, self.size)?;
        Ok(Artifact { files, likely_tag: manifest.version().map(tag_of), other_tags: BTreeSet::new() })
    }

    /// The version whose tag names the same artifact, or else one made up from the digest.
    async fn version_of(&mut self, digest: &str, highest_first: &[&String]) -> Result<String, Error> {
        let mut artifact = self.artifacts[digest].clone();
        let likely = artifact.likely_tag.take().filter(|tag| highest_first.contains(&tag));
        let untried = highest_first.iter().take(MAX_COMPARED).filter(|tag| !artifact.other_tags.contains(**tag));
        let candidates: Vec<String> = likely.into_iter().chain(untried.map(|tag| (*tag).clone())).collect();
        for tag in candidates {
            if self.digest(&tag).await?.as_deref() == Some(digest) {
                artifact.likely_tag = Some(tag);
                break;
            }
            artifact.other_tags.insert(tag);
        }
        let made_up = || format!("0.0.0-{}", digest.replace(':', "-").chars().take(19).collect::<String>());
        let version = artifact.likely_tag.as_deref().map_or_else(made_up, version_of);
        self.artifacts.insert(digest.to_owned(), artifact);
        Ok(version)
    }
}

fn not_one_folder() -> Error {
    Error::Invalid(
        "the artifact is not one folder; put the package in one, and run `oras push REFERENCE FOLDER`".to_owned(),
    )
}

fn unpack(content: &[u8], layer: &Descriptor) -> Result<Files, Error> {
    let files = match layer.oras_path() {
        Some(path) if layer.is_oras_folder() => {
            archive::within_folder(archive::unpack(content)?, &format!("{}/", collect::relative_path(path)?))
        }
        Some(_) if !archive::is_gzip(content) => return Err(not_one_folder()),
        Some(_) => archive::unpack_download(content)?,
        None => archive::unpack(content)?,
    };
    if files.is_empty() || files.keys().any(|path| path.starts_with("packages/")) {
        return Err(Error::Invalid("the artifact is not one package; publish it with `rollcall push`".to_owned()));
    }
    Ok(files)
}
