//! A bundle's record: the files of the versions that parents use. These are stored formats.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::*;
use serde::{Deserialize, Serialize};

use crate::package::{Files, Repository};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PackageSummary {
    pub package: String,
    pub revisions: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PackageContent {
    files: BTreeMap<String, File>,
}

/// Text compresses far better than its base64.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum File {
    Text(String),
    Base64(String),
}

impl PackageContent {
    /// The files of the summary's revisions. `repository` is what `files` were loaded into.
    pub fn new(summary: &PackageSummary, repository: &Repository, files: &Files) -> Self {
        let used = repository.versions.iter().filter(|version| summary.revisions.contains(&version.revision));
        let folders = Vec::from_iter(used.map(|version| repository.folder(&summary.package, version)));
        let encode = |bytes: &[u8]| {
            str::from_utf8(bytes)
                .map_or_else(|_| File::Base64(BASE64_STANDARD.encode(bytes)), |it| File::Text(it.into()))
        };
        let files = files.iter().filter(|(path, _)| folders.iter().any(|folder| path.starts_with(folder)));
        Self { files: files.map(|(path, bytes)| (path.clone(), encode(bytes))).collect() }
    }

    /// Its versions have the revisions that they had in the source. It has no channels.
    pub fn load(self, package: &str) -> Option<Repository> {
        let decode = |(path, file)| match file {
            File::Text(text) => Some((path, text.into())),
            File::Base64(text) => Some((path, BASE64_STANDARD.decode(text).ok()?.into())),
        };
        Repository::load(&self.files.into_iter().map(decode).collect::<Option<Files>>()?, package).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_versions_in_use_come_back_and_with_their_revisions() {
        let object = &b"{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"[..];
        let single = [("a.yaml", object), ("files/logo", b"\xff\x00")];
        let several =
            [("packages/p/1/a.yaml", object), ("packages/p/1/files/logo", b"\xff"), ("packages/p/10/a.yaml", object)];
        for files in [&single[..], &several] {
            let files = Files::from_iter(files.iter().map(|(path, bytes)| (path.to_string(), bytes.to_vec().into())));
            let repository = Repository::load(&files, "p").unwrap();
            let summary =
                PackageSummary { package: "p".into(), revisions: [repository.versions[0].revision.clone()].into() };
            let text = serde_json::to_string(&PackageContent::new(&summary, &repository, &files)).unwrap();
            let loaded = serde_json::from_str::<PackageContent>(&text).unwrap().load("p").unwrap();
            assert_eq!(BTreeSet::from_iter(loaded.versions.iter().map(|it| it.revision.clone())), summary.revisions);
        }
    }
}
