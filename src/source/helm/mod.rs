//! Helm charts: `source.helm`, and the subcharts that a chart from any source lacks.

mod client;
mod dependencies;
mod index;

use std::collections::BTreeMap;

use serde_json::json;

use super::collect::Collector;
use super::docker_config::registry_host;
use super::{Error, Request};
use crate::api::bundle::{HelmSource, Source};
use crate::api::parent::DEFAULT_CHANNEL;
use crate::package::chart::CHART;
use crate::package::{self, Files};
use client::ChartRef;
pub(super) use client::{Cache, Client};
pub(super) use dependencies::{Resolver, Surroundings};

/// A repository in kdp's layout: the highest version in the range as the channel `stable`, and those that parents name.
///
/// Adds each version's digest to `digests`, where the repository gives one.
pub(super) async fn fetch(
    client: &mut Client<'_>,
    source: &HelmSource,
    request: Request<'_>,
    digests: &mut BTreeMap<String, String>,
) -> Result<Files, Error> {
    if source.verify.is_some() && !source.repository.starts_with("oci://") {
        return Err(Error::Invalid(
            "source.helm.verify needs an oci:// repository, where cosign signs charts".to_owned(),
        ));
    }
    let range = package::Range::parse(source.version.as_deref().unwrap_or_default());
    let range = range.map_err(|why| Error::Invalid(format!("source.helm.version: {why}")))?;
    let chart = ChartRef { repository: &source.repository, name: &source.chart, names: [source.chart.clone()].into() };
    let (stable, files) = client.highest(&chart, &range).await?;
    let mut layout = Collector::default();
    let pointer = json!({"manifests": [{"name": request.package, "version": stable}]});
    layout.add(DEFAULT_CHANNEL, pointer.to_string().into())?;
    let mut add = |version: &str, files: Files, digest: Option<String>| {
        digests.extend(digest.map(|digest| (version.to_owned(), digest)));
        let folder = format!("packages/{}/{version}", request.package);
        files.into_iter().try_for_each(|(path, content)| layout.add(&format!("{folder}/{path}"), content))
    };
    add(&stable, files, client.last_digest.take())?;
    for version in request.versions.iter().filter(|version| **version != stable) {
        match client.version(&chart, version).await {
            Ok(Some(files)) => add(version, files, client.last_digest.take())?,
            Ok(None) => {}
            // One parent's choice of a broken version must not stop the others.
            Err(Error::Invalid(why)) => tracing::warn!(error = why, "a version that a parent names is left out"),
            Err(error) => return Err(error),
        }
    }
    Ok(layout.finish())
}

/// The server that a source's login is for, as a URL.
pub(crate) fn home(source: &Source) -> Option<String> {
    let of_registry = |repository: &str, insecure: bool| {
        format!("{}://{}", if insecure { "http" } else { "https" }, registry_host(repository))
    };
    match source {
        Source::Helm(helm) if helm.repository.starts_with("oci://") => {
            Some(of_registry(&helm.repository, helm.insecure))
        }
        Source::Helm(helm) => Some(helm.repository.clone()),
        Source::Oci(oci) => Some(of_registry(&oci.repository, oci.insecure)),
        Source::Http(http) => Some(http.url.clone()),
        Source::Git(git) => Some(git.url.clone()),
        Source::Files(_) | Source::Archive(_) | Source::Directory(_) => None,
    }
}

/// The folders of the packages that are charts.
fn chart_folders(files: &Files) -> Vec<String> {
    let mut folders = package_folders(files);
    folders.retain(|folder| files.contains_key(&format!("{folder}{CHART}")));
    folders
}

/// What the paths of each package's files start with: nothing for a single package.
pub(super) fn package_folders(files: &Files) -> Vec<String> {
    if files.contains_key(CHART) || package::package_names(files).is_empty() {
        return vec![String::new()];
    }
    let folder = |path: &String| Some(path[..=path.match_indices('/').nth(2)?.0].to_owned());
    let mut folders: Vec<String> =
        files.keys().filter(|path| path.starts_with("packages/")).filter_map(folder).collect();
    folders.dedup();
    folders
}
