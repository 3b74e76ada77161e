//! Publishes versions and channels as tags.

use std::collections::BTreeMap;

use super::artifact::{self, Packed, digest_of};
use super::registry::{Address, Registry};
use super::{as_semver, is_tag, may_be_channel, tag_of};
use crate::api::bundle::OciSource;
use crate::package::Files;
use crate::source::web::Web;
use crate::source::{Credentials, Error};

#[derive(Default)]
pub(crate) struct Publication {
    /// Each version's files.
    pub versions: BTreeMap<String, Files>,
    /// The version, one of the above, that each channel points at.
    pub channels: BTreeMap<String, String>,
}

pub(crate) struct Publisher {
    address: Address,
}

impl Publisher {
    pub fn new(target: &OciSource) -> Result<Self, Error> {
        Ok(Self { address: Address::parse(target)? })
    }

    /// Calls `done` with each tag's full reference once it is written. Nothing is written unless every name is valid
    /// and, without `replace`, no version is there with other content. Channels move last, so none points at a missing
    /// version.
    pub async fn publish(
        &self,
        publication: &Publication,
        credentials: &Credentials,
        replace: bool,
        mut done: impl FnMut(String),
    ) -> Result<(), Error> {
        let packed = publication.pack()?;
        let web = Web::new(&self.address.base, credentials.ca.as_deref()).await?;
        let mut registry = Registry::new(web, &self.address, credentials, "pull,push");
        let shown = self.address.shown();
        let upload = async {
            let mut steps = Vec::new();
            let versions = publication.versions.keys().map(|version| (tag_of(version), version, replace));
            let channels = publication.channels.iter().map(|(channel, version)| (channel.clone(), version, true));
            for (tag, version, may_move) in versions.chain(channels) {
                let artifact = &packed[version];
                let (digest, standing) = (digest_of(&artifact.manifest), registry.digest(&tag).await?);
                if !may_move && standing.as_ref().is_some_and(|standing| *standing != digest) {
                    let way_out = "give it a new version, or replace it with --force";
                    return Err(Error::Invalid(format!("{version} is there with other content; {way_out}")));
                }
                steps.push((tag, artifact, standing != Some(digest.clone()), digest));
            }
            for (tag, artifact, differs, digest) in steps {
                if differs {
                    for blob in &artifact.blobs {
                        registry.put_blob(blob.clone()).await?;
                    }
                    registry.put_manifest(&tag, artifact.manifest.clone()).await?;
                }
                done(format!("{shown}:{tag}@{digest}"));
            }
            Ok(())
        };
        upload.await.map_err(|error| error.within(&shown))
    }
}

impl Publication {
    fn pack(&self) -> Result<BTreeMap<&String, Packed>, Error> {
        if let Some(channel) = self.channels.keys().find(|channel| !may_be_channel(channel)) {
            return Err(Error::Invalid(format!("{channel:?} cannot be a channel's tag; use a word such as stable")));
        }
        if let Some((channel, version)) =
            self.channels.iter().find(|(_, version)| !self.versions.contains_key(*version))
        {
            return Err(Error::Invalid(format!("channel {channel} points at {version}, which is not there")));
        }
        let mut packed = BTreeMap::new();
        for (version, files) in &self.versions {
            let tag = tag_of(version);
            if !is_tag(&tag) || as_semver(&tag).is_none() || version.contains('_') {
                return Err(Error::Invalid(format!("{version:?} is not a semantic version, such as 1.0.0")));
            }
            let artifact = artifact::pack(version, files);
            packed
                .insert(version, artifact.map_err(|error| Error::Invalid(format!("cannot pack {version}: {error}")))?);
        }
        Ok(packed)
    }
}
