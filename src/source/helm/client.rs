//! Lists and downloads charts, from Helm repositories and OCI registries alike.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use reqwest::header::HeaderMap;
use reqwest::{Method, StatusCode, Url};

use super::index::{self, Entry, Index};
use crate::api::bundle::OciSource;
use crate::package::Range;
use crate::package::{Files, is_name, parse_version};
use crate::source::collect::MAX_BYTES;
use crate::source::oci::artifact::{Manifest, digest_of};
use crate::source::oci::registry::{Address, Registry};
use crate::source::oci::{tag_of, version_of};
use crate::source::web::{self, Call, Web};
use crate::source::{Credentials, Error, Login, archive, blocking, http};

/// How many versions a message lists.
const MAX_LISTED: usize = 5;

/// What the last fetch downloaded. An entry that a whole fetch did not use is dropped.
#[derive(Default)]
pub(in crate::source) struct Cache {
    indexes: BTreeMap<IndexKey, CachedIndex>,
    /// By digest, or by URL where the index gives no digest.
    charts: BTreeMap<String, Files>,
}

/// An index's URL, and the charts that were read from it.
type IndexKey = (Url, BTreeSet<String>);

struct CachedIndex {
    /// The headers that ask for it only if it has changed.
    condition: HeaderMap,
    index: Arc<Index>,
}

/// A chart in a repository.
pub(super) struct ChartRef<'a> {
    pub repository: &'a str,
    pub name: &'a str,
    /// Every chart that is wanted from this repository, so that its index is read once.
    pub names: BTreeSet<String>,
}

/// The state of one fetch.
pub(in crate::source) struct Client<'a> {
    cache: &'a mut Cache,
    credentials: &'a Credentials,
    /// The server that the bundle names. Only it is shown the login. If it is `http`, so is a registry there.
    home: Option<Url>,
    /// Whether every registry is reached by plain HTTP.
    pub plain_http: bool,
    /// Of the chart that was last asked for.
    pub(super) last_digest: Option<String>,
    login: Option<Login>,
    webs: Vec<Web>,
    registries: BTreeMap<Url, Registry>,
    used_indexes: BTreeSet<IndexKey>,
    used_charts: BTreeSet<String>,
}

impl<'a> Client<'a> {
    /// `home` is the source's URL, if it has one. A registry's is its `http` or `https` address.
    pub fn new(cache: &'a mut Cache, credentials: &'a Credentials, home: Option<&str>) -> Self {
        let (home, login_in_url) = home.and_then(|home| web::split_login(home).ok()).unzip();
        Self {
            cache,
            credentials,
            home,
            plain_http: false,
            last_digest: None,
            login: credentials.login.clone().or(login_in_url.flatten()),
            webs: Vec::new(),
            registries: BTreeMap::new(),
            used_indexes: BTreeSet::new(),
            used_charts: BTreeSet::new(),
        }
    }

    /// Ends a fetch that succeeded.
    pub fn finish(self) {
        self.cache.indexes.retain(|key, _| self.used_indexes.contains(key));
        self.cache.charts.retain(|key, _| self.used_charts.contains(key));
    }

    /// The highest version in the range, and its files.
    pub(super) async fn highest(&mut self, chart: &ChartRef<'_>, range: &Range) -> Result<(String, Files), Error> {
        // Not every registry lets its tags be listed, and a pinned version does not need them.
        let written = range.to_string();
        if range.is_exact()
            && let Some(files) = self.version(chart, &written).await?
        {
            return Ok((written, files));
        }
        let mut versions = self.versions(chart).await?;
        versions.retain(|version| is_name(version) && parse_version(version).is_some());
        versions.sort_by_cached_key(|version| std::cmp::Reverse(parse_version(version)));
        if let Some(version) = range.highest(versions.iter().map(String::as_str))
            && let Some(files) = self.version(chart, version).await?
        {
            return Ok((version.to_owned(), files));
        }
        versions.truncate(MAX_LISTED);
        Err(Error::Unreachable(match (chart.name, versions.join(", ")) {
            (name, none) if none.is_empty() => format!("{} has no chart {name}", shown(chart.repository)),
            (name, highest) => format!("no version of chart {name} matches {range}; the highest are {highest}"),
        }))
    }

    async fn versions(&mut self, chart: &ChartRef<'_>) -> Result<Vec<String>, Error> {
        if !chart.repository.starts_with("oci://") {
            let index = self.index(chart).await?;
            return Ok(index.get(chart.name).into_iter().flatten().map(|entry| entry.version.clone()).collect());
        }
        let address = self.address(&format!("{}/{}", chart.repository.trim_end_matches('/'), chart.name))?;
        match self.registry(&address).await?.tags().await {
            Ok(tags) => Ok(tags.iter().map(|tag| version_of(tag)).collect()),
            Err(error) if error == web::refusal(StatusCode::NOT_FOUND) => Ok(Vec::new()),
            Err(error) => Err(error.within(&address.shown())),
        }
    }

    /// The files of one version, if the repository has it.
    pub(super) async fn version(&mut self, chart: &ChartRef<'_>, version: &str) -> Result<Option<Files>, Error> {
        if !is_name(version) {
            return Ok(None);
        }
        if chart.repository.starts_with("oci://") {
            let repository = format!("{}/{}", chart.repository.trim_end_matches('/'), chart.name);
            return self.pull(&repository, &tag_of(version)).await;
        }
        let index = self.index(chart).await?;
        let mut entries = index.get(chart.name).into_iter().flatten();
        let Some(entry) = entries.find(|entry| entry.version == version) else { return Ok(None) };
        let files = self.download(chart.repository, entry).await;
        files.map_err(|error| error.within(&format!("chart {} {version}", chart.name)))
    }

    async fn index(&mut self, chart: &ChartRef<'_>) -> Result<Arc<Index>, Error> {
        if self.credentials.signers.is_some() {
            return Err(Error::unsigned_subchart());
        }
        let (root, login) = self.root(chart.repository)?;
        let key = (resolve(&root, "index.yaml")?, chart.names.clone());
        let web = self.web(&root).await?;
        let cached = self.cache.indexes.get(&key);
        if let Some(cached) = cached.filter(|_| self.used_indexes.contains(&key)) {
            return Ok(cached.index.clone());
        }
        let mut call = Call::new(Method::GET, key.0.clone());
        call.headers = cached.map(|cached| cached.condition.clone()).unwrap_or_default();
        let at_index = |error: Error| error.within(&web::shown(&call.url));
        let response = web.send(&call, login.as_ref()).await.map_err(at_index)?;
        if cached.is_none() || response.status() != StatusCode::NOT_MODIFIED {
            let condition = http::condition(&response);
            let index = Arc::new(index::download(response, key.1.clone()).await.map_err(at_index)?);
            self.cache.indexes.insert(key.clone(), CachedIndex { condition, index });
        }
        let index = self.cache.indexes[&key].index.clone();
        self.used_indexes.insert(key);
        Ok(index)
    }

    async fn download(&mut self, repository: &str, entry: &Entry) -> Result<Option<Files>, Error> {
        let link = entry.urls.first().ok_or_else(|| Error::Invalid("the index gives it no URL".to_owned()))?;
        if link.starts_with("oci://") {
            let tagged = link.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
            let (repository, version) = tagged.unwrap_or((link, &entry.version));
            return if is_name(version) { self.pull(repository, &tag_of(version)).await } else { Ok(None) };
        }
        let (root, login) = self.root(repository)?;
        let url = resolve(&root, link)?;
        let digest = Some(entry.digest.trim_start_matches("sha256:").to_lowercase()).filter(|hex| !hex.is_empty());
        let key = digest.as_ref().map_or_else(|| format!("{url} {}", entry.version), |hex| format!("sha256:{hex}"));
        if let Some(files) = self.cached(&key) {
            return Ok(Some(files));
        }
        let at_url = |error: Error| error.within(&web::shown(&url));
        let call = Call::new(Method::GET, url.clone());
        let response = self.web(&root).await?.send(&call, login.as_ref()).await.map_err(at_url)?;
        if matches!(response.status(), StatusCode::NOT_FOUND | StatusCode::GONE) {
            return Err(at_url(Error::Invalid("the index lists it, but the server does not have it".to_owned())));
        }
        let content = web::body(response, MAX_BYTES).await.map_err(at_url)?;
        let expected = digest.map(|_| key.clone());
        let files = blocking(move || match expected {
            Some(expected) if digest_of(&content) != expected => Err(Error::Invalid(
                "the archive does not match its digest in the index; run `helm repo index` again".to_owned(),
            )),
            _ => archive::unpack_chart(&content),
        });
        let files = files.await.map_err(at_url)?;
        self.cache.charts.insert(key, files.clone());
        Ok(Some(files))
    }

    async fn pull(&mut self, repository: &str, tag: &str) -> Result<Option<Files>, Error> {
        let address = self.address(repository)?;
        let pull = async {
            let Some(digest) = self.registry(&address).await?.digest(tag).await? else { return Ok(None) };
            if let Some(files) = self.cached(&digest) {
                return Ok(Some(files));
            }
            let registry = self.registry(&address).await?;
            let manifest = Manifest::read(&registry.signed_manifest(&digest).await?);
            let foreign = || Error::Invalid("not a Helm chart; for what `rollcall push` made, use source.oci".into());
            let content = registry.blob(manifest.chart_layer().ok_or_else(foreign)?).await?;
            let files = blocking(move || archive::unpack_chart(&content)).await?;
            self.cache.charts.insert(digest, files.clone());
            Ok(Some(files))
        };
        pull.await.map_err(|error: Error| error.within(&format!("{}:{tag}", address.shown())))
    }

    fn cached(&mut self, key: &str) -> Option<Files> {
        self.last_digest = key.starts_with("sha256:").then(|| key.to_owned());
        self.used_charts.insert(key.to_owned());
        self.cache.charts.get(key).cloned()
    }

    fn is_home(&self, url: &Url) -> bool {
        self.home.as_ref().is_some_and(|home| home.origin() == url.origin())
    }

    /// A repository's URL as a folder, and the login that it may be shown.
    fn root(&self, repository: &str) -> Result<(Url, Option<Login>), Error> {
        let (mut root, login_in_url) = web::split_login(repository)?;
        if !matches!(root.scheme(), "http" | "https") {
            return Err(Error::Invalid("a chart's repository must start with https://, http:// or oci://".to_owned()));
        }
        root.set_path(&format!("{}/", root.path().trim_end_matches('/')));
        let login = self.login.clone().filter(|_| self.is_home(&root)).or(login_in_url);
        Ok((root, login))
    }

    fn address(&self, repository: &str) -> Result<Address, Error> {
        let parse = |insecure| {
            Address::parse(&OciSource { repository: repository.to_owned(), insecure, ..OciSource::default() })
        };
        let plain = parse(true)?;
        let is_plain = self.is_home(&plain.base) || self.plain_http;
        if is_plain { Ok(plain) } else { parse(false) }
    }

    async fn registry(&mut self, address: &Address) -> Result<&mut Registry, Error> {
        let login = self.login.clone().filter(|_| self.is_home(&address.base));
        let credentials = Credentials { login, ..self.credentials.clone() };
        let web = self.web(&address.base).await?;
        let new = || Registry::new(web, address, &credentials, "pull");
        Ok(self.registries.entry(address.base.clone()).or_insert_with(new))
    }

    async fn web(&mut self, server: &Url) -> Result<Web, Error> {
        if let Some(web) = self.webs.iter().find(|web| web.is_home(server)) {
            return Ok(web.clone());
        }
        let web = Web::new(server, self.credentials.ca.as_deref()).await?;
        self.webs.push(web.clone());
        Ok(web)
    }
}

/// A relative link keeps the repository's query, which may hold a token.
fn resolve(root: &Url, link: &str) -> Result<Url, Error> {
    let mut url = root.join(link).map_err(|_| Error::Invalid("the index gives it a URL that is not valid".into()))?;
    if Url::parse(link).is_err() && url.origin() == root.origin() && url.query().is_none() {
        url.set_query(root.query());
    }
    Ok(url)
}

fn shown(repository: &str) -> String {
    let url = Url::parse(repository).ok().filter(|url| url.scheme() != "oci");
    url.map_or_else(|| repository.to_owned(), |url| web::shown(&url))
}
