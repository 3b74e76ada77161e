//! A web server that has a tar.gz, or a repository in kdp's layout. It cannot be listed, so files are fetched by name.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures::StreamExt;
use reqwest::header::{DATE, ETAG, HeaderMap, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED};
use reqwest::{Method, Response, StatusCode, Url};

use super::collect::{self, Collector, MAX_BYTES};
use super::credentials::Login;
use super::web::{self, Call, Web};
use super::{Error, Request, archive, blocking};
use crate::api::bundle::HttpSource;
use crate::api::parent::DEFAULT_CHANNEL;
use crate::manifest::{self, Object};
use crate::package::{self, Files, KUSTOMIZATIONS, SETTINGS};

/// A version is there if it has one of these, or a kustomization.
const MANIFESTS: [&str; 2] = ["manifest.yaml", "manifest.yaml.tera"];
const MAX_CHANNEL_BYTES: u64 = 1 << 20;
const AT_ONCE: usize = 4;

#[derive(Default)]
pub(super) struct Cache {
    /// By path; an archive's is empty.
    downloads: BTreeMap<String, Download>,
    unpacked: Option<(Bytes, Result<Files, Error>)>,
}

#[derive(Clone)]
struct Download {
    /// The headers that ask for it only if it has changed.
    condition: HeaderMap,
    content: Bytes,
}

impl Cache {
    pub async fn fetch(&mut self, source: &HttpSource, request: Request<'_>) -> Result<Files, Error> {
        let (url, login) = web::split_login(&source.url)?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(Error::Invalid("source.http.url must start with https:// or http://".to_owned()));
        }
        let site = Site {
            web: Web::new(&url, request.credentials.ca.as_deref()).await?,
            login: request.credentials.login.clone().or(login),
            root: url.clone(),
        };
        let is_archive = [".tar.gz", ".tgz"].iter().any(|ending| url.path().ends_with(ending));
        let files = if is_archive { self.archive(&site).await } else { self.layout(&site, request).await };
        files.map_err(|error| error.within(&web::shown(&url)))
    }

    async fn archive(&mut self, site: &Site) -> Result<Files, Error> {
        let download = site.get("", self.downloads.get(""), MAX_BYTES).await?;
        let download = download.ok_or_else(|| web::refusal(StatusCode::NOT_FOUND))?;
        let content = download.content.clone();
        self.downloads.insert(String::new(), download);
        if let Some((_, files)) = self.unpacked.as_ref().filter(|(unpacked, _)| *unpacked == content) {
            return files.clone();
        }
        let unpacked = blocking(move || Ok((content.clone(), archive::unpack_download(&content)))).await?;
        self.unpacked.insert(unpacked).1.clone()
    }

    async fn layout(&mut self, site: &Site, request: Request<'_>) -> Result<Files, Error> {
        let mut crawl = Crawl { site, known: &self.downloads, found: BTreeMap::new(), asked: BTreeSet::new() };
        let (mut versions, mut broken) = (request.versions.clone(), None);
        for channel in request.channels.iter().filter(|name| package::is_name(name) && *name != "packages") {
            match crawl.channel(channel, request.package).await {
                // The other channels and versions go on, and loading the repository reports this one.
                Err(error @ Error::Invalid(_)) => broken = Some(error),
                version => versions.extend(version?),
            }
        }
        for version in versions.iter().filter(|version| package::is_name(version)) {
            crawl.version(&format!("packages/{}/{version}", request.package)).await?;
        }
        self.downloads = crawl.found;
        if !self.downloads.keys().any(|path| path.starts_with("packages/")) {
            let wanted = versions.last().map_or("the channel stable".to_owned(), |version| {
                format!("packages/{}/{version}/manifest.yaml", request.package)
            });
            let missing = Error::Unreachable(format!("found no version of {}: looked for {wanted}", request.package));
            return Err(broken.unwrap_or(missing));
        }
        let mut files = Collector::default();
        self.downloads.iter().try_for_each(|(path, download)| files.add(path, download.content.clone()))?;
        Ok(files.finish())
    }
}

struct Site {
    web: Web,
    root: Url,
    login: Option<Login>,
}

impl Site {
    /// The file at a path below the root, if there is one.
    async fn get(&self, path: &str, known: Option<&Download>, limit: u64) -> Result<Option<Download>, Error> {
        let mut call = Call::new(Method::GET, self.root.clone());
        if let (false, Ok(mut segments)) = (path.is_empty(), call.url.path_segments_mut()) {
            segments.pop_if_empty().extend(path.split('/'));
        }
        call.headers = known.map(|known| known.condition.clone()).unwrap_or_default();
        let response = self.web.send(&call, self.login.as_ref()).await?;
        // Servers redirect the name of a folder to its listing.
        let is_folder = response.url().path().strip_suffix('/') == Some(call.url.path());
        match response.status() {
            StatusCode::NOT_MODIFIED if known.is_some() => Ok(known.cloned()),
            StatusCode::NOT_FOUND | StatusCode::GONE => Ok(None),
            _ if is_folder => Ok(None),
            _ => Ok(Some(Download { condition: condition(&response), content: web::body(response, limit).await? })),
        }
    }
}

pub(super) fn condition(response: &Response) -> HeaderMap {
    let headers = response.headers();
    // A file written in the second that it was served may be written again in that second.
    let settled = headers.get(LAST_MODIFIED).filter(|modified| headers.get(DATE) != Some(modified));
    let by_time = settled.map(|modified| (IF_MODIFIED_SINCE, modified.clone()));
    headers.get(ETAG).map(|tag| (IF_NONE_MATCH, tag.clone())).or(by_time).into_iter().collect()
}

/// The state of one fetch of a repository.
struct Crawl<'a> {
    site: &'a Site,
    known: &'a BTreeMap<String, Download>,
    found: BTreeMap<String, Download>,
    asked: BTreeSet<String>,
}

impl Crawl<'_> {
    /// Fetches a channel, and says which version it points at.
    async fn channel(&mut self, name: &str, package: &str) -> Result<Option<String>, Error> {
        // A parent may name any file as its channel, and that must not break the bundle for the others.
        let is_guess = name != DEFAULT_CHANNEL && !self.known.contains_key(name);
        let refusals = [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].map(web::refusal);
        let download = match self.site.get(name, self.known.get(name), MAX_CHANNEL_BYTES).await {
            Ok(Some(download)) if package::is_channel(name, &download.content) => download,
            Ok(_) | Err(Error::Invalid(_)) => return Ok(None),
            Err(error) if is_guess && refusals.contains(&error) => return Ok(None),
            Err(error) => return Err(error.within(name)),
        };
        let text = manifest::text(name, &download.content);
        let version =
            text.and_then(|text| package::channel_version(name, text, package, &mut manifest::Usage::default()));
        self.found.insert(name.to_owned(), download);
        version.map_err(|problem| Error::Invalid(problem.to_string()))
    }

    async fn version(&mut self, folder: &str) -> Result<(), Error> {
        let inside = |names: &[&str]| names.iter().map(|name| format!("{folder}/{name}")).collect::<Vec<_>>();
        let mut new = self.download([inside(&MANIFESTS), inside(&KUSTOMIZATIONS)].concat()).await?;
        if !new.is_empty() {
            self.download(inside(&[SETTINGS])).await?;
        }
        while !new.is_empty() {
            let listed = new.iter().flat_map(|path| resources(path, &self.found[path].content));
            let listed = listed.filter(|path| path.starts_with(&format!("{folder}/"))).collect();
            new = self.download(listed).await?;
        }
        Ok(())
    }

    /// Fetches the paths that have not been asked for yet, and says which of them exist.
    async fn download(&mut self, mut paths: Vec<String>) -> Result<Vec<String>, Error> {
        paths.retain(|path| self.asked.insert(path.clone()));
        let (site, known) = (self.site, self.known);
        let get = |path: String| async move {
            let download = site.get(&path, known.get(&path), MAX_BYTES).await.map_err(|error| error.within(&path))?;
            Ok(download.map(|download| (path, download)))
        };
        let mut size: u64 = self.found.values().map(|download| download.content.len() as u64).sum();
        // In order, so that the same failure is reported every time.
        let mut downloads = futures::stream::iter(paths).map(get).buffered(AT_ONCE);
        let mut new = Vec::new();
        while let Some(download) = downloads.next().await {
            let Some((path, download)) = download? else { continue };
            size += download.content.len() as u64;
            collect::within_limits(self.found.len() + 1, size)?;
            new.push(path.clone());
            self.found.insert(path, download);
        }
        Ok(new)
    }
}

/// The paths that a kustomization's resources may stand for. What is wrong with it is reported when it is loaded.
fn resources(path: &str, content: &[u8]) -> Vec<String> {
    if !path.rsplit_once('/').is_some_and(|(_, name)| KUSTOMIZATIONS.contains(&name)) {
        return Vec::new();
    }
    let kustomization = manifest::text(path, content).and_then(|text| manifest::read_value(path, text));
    let kustomization = kustomization.unwrap_or_default();
    let listed = kustomization["resources"].items().iter();
    let local = listed.filter_map(|resource| resource.as_str().filter(|resource| !resource.contains(':')));
    let paths = local.filter_map(|resource| collect::relative_path(&package::beside(path, resource)?).ok());
    paths
        .flat_map(|path| {
            if package::is_manifest(&path) {
                vec![path]
            } else {
                KUSTOMIZATIONS.map(|name| format!("{path}/{name}")).into()
            }
        })
        .collect()
}
