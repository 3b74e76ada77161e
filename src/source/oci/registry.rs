//! The OCI distribution protocol, as far as pulling and pushing artifacts needs it.

use std::collections::BTreeSet;

use bytes::Bytes;
use reqwest::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Method, Response, StatusCode, Url};
use serde::Deserialize;

use super::artifact::{Descriptor, MANIFEST_TYPE, digest_of, is_digest};
use super::{MAX_JSON, auth, json, not_a_registry, signature};
use crate::api::bundle::OciSource;
use crate::source::collect::MAX_BYTES;
use crate::source::docker_config::{RegistryLogin, registry_host};
use crate::source::web::{self, Call, Web};
use crate::source::{Credentials, Error, Login, Signers};

/// Indexes are accepted only so that a registry does not call such a tag unknown.
const ACCEPTED: &str = "application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json";
const MAX_PAGES: usize = 100;

/// A repository in a registry.
#[derive(Clone)]
pub(in crate::source) struct Address {
    /// Ends in `/v2/<name>/`.
    pub base: Url,
    host: String,
    name: String,
}

impl Address {
    pub fn parse(source: &OciSource) -> Result<Self, Error> {
        let text = source.repository.strip_prefix("oci://").unwrap_or(&source.repository).trim_end_matches('/');
        let parse = || {
            let (host, name) = text.split_once('/')?;
            let host = registry_host(host);
            let made_of =
                |text: &str, marks: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
            let is_part = |part: &str| part.starts_with(|c: char| c.is_ascii_alphanumeric()) && made_of(part, "._-");
            let names_a_host = host.contains(['.', ':']) || host == "localhost";
            if !(names_a_host && made_of(host, ".-:[]") && name.split('/').all(is_part) && name == name.to_lowercase())
            {
                return None;
            }
            let scheme = if source.insecure { "http" } else { "https" };
            let base = Url::parse(&format!("{scheme}://{host}/v2/{name}/")).ok()?;
            Some(Self { base, host: host.to_owned(), name: name.to_owned() })
        };
        // The text is not repeated, since it may hold a password.
        let form = "a registry and a lower-case path with no tag or login, such as registry.example.com/addons/web";
        parse().ok_or_else(|| Error::Invalid(format!("an OCI repository is {form}")))
    }

    pub fn shown(&self) -> String {
        format!("oci://{}/{}", self.host, self.name)
    }
}

pub(in crate::source) struct Registry {
    web: Web,
    address: Address,
    scope: String,
    credentials: Credentials,
    /// Looked up at the first challenge, since that may run a credential helper. The error says why one failed.
    login: Option<Result<Option<RegistryLogin>, String>>,
    /// What answered the registry's last challenge.
    session: Option<Login>,
}

impl Registry {
    /// `actions` is `pull` or `pull,push`.
    pub fn new(web: Web, address: &Address, credentials: &Credentials, actions: &str) -> Self {
        Self {
            web,
            address: address.clone(),
            scope: format!("repository:{}:{actions}", address.name),
            credentials: credentials.clone(),
            login: None,
            session: credentials.login.clone().filter(|login| matches!(login, Login::Bearer(_))),
        }
    }

    pub async fn tags(&mut self) -> Result<BTreeSet<String>, Error> {
        #[derive(Deserialize)]
        struct Page {
            tags: Option<Vec<String>>,
        }
        let mut tags = BTreeSet::new();
        let mut call = self.call(Method::GET, "tags/list")?;
        for _ in 0..MAX_PAGES {
            let response = self.send(&call).await?;
            let link = web::header(&response, "link").and_then(|link| link.split_once('<')?.1.split_once('>'));
            let next = link.and_then(|(link, _)| response.url().join(link).ok());
            let page: Page = json(response).await?;
            tags.extend(page.tags.into_iter().flatten().filter(|tag| super::is_tag(tag)));
            match next {
                Some(next) => call.url = next,
                None => return Ok(tags),
            }
        }
        Err(Error::Invalid(format!("more than {MAX_PAGES} pages of tags")))
    }

    /// The digest of the manifest that a tag names, if there is such a tag.
    pub async fn digest(&mut self, tag: &str) -> Result<Option<String>, Error> {
        let mut call = self.call(Method::HEAD, &format!("manifests/{tag}"))?.with(ACCEPT, ACCEPTED);
        let response = self.send(&call).await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let stated = web::header(&response, "docker-content-digest").filter(|digest| is_digest(digest));
        if let Some(digest) = stated.filter(|_| response.status().is_success()) {
            return Ok(Some(digest.to_owned()));
        }
        call.method = Method::GET;
        Ok(Some(digest_of(&web::body(self.send(&call).await?, MAX_JSON).await?)))
    }

    /// The manifest, if it has the signature that the credentials ask for.
    pub async fn signed_manifest(&mut self, digest: &str) -> Result<Bytes, Error> {
        match self.credentials.signers.clone() {
            Some(Signers::Cosign(keys)) => signature::verify(self, digest, &keys).await?,
            Some(Signers::Ssh(_)) => return Err(Error::unsigned_subchart()),
            None => {}
        }
        self.verified("manifests", digest, MAX_JSON).await
    }

    /// The digests of the manifests that refer to this one. A registry without that API keeps them under a tag.
    pub(super) async fn referrers(&mut self, digest: &str) -> Result<Vec<String>, Error> {
        #[derive(Deserialize)]
        struct Index {
            manifests: Option<Vec<Descriptor>>,
        }
        for path in [format!("referrers/{digest}"), format!("manifests/{}", digest.replace(':', "-"))] {
            let response = self.send(&self.call(Method::GET, &path)?.with(ACCEPT, ACCEPTED)).await?;
            if !matches!(response.status().as_u16(), 400 | 404..=406) {
                let index: Index = json(response).await?;
                return Ok(index.manifests.into_iter().flatten().map(|it| it.digest).collect());
            }
        }
        Ok(Vec::new())
    }

    /// A small manifest or blob beside an artifact. None if it is gone or broken, which must not hide the others.
    pub(super) async fn attachment(&mut self, kind: &str, digest: &str) -> Result<Option<Bytes>, Error> {
        match self.verified(kind, digest, MAX_JSON).await {
            Err(error) if !error.is_temporary() || error == web::refusal(StatusCode::NOT_FOUND) => Ok(None),
            result => result.map(Some),
        }
    }

    pub async fn blob(&mut self, digest: &str) -> Result<Bytes, Error> {
        self.verified("blobs", digest, MAX_BYTES).await
    }

    pub async fn put_blob(&mut self, content: Bytes) -> Result<(), Error> {
        let digest = digest_of(&content);
        // This only saves an upload. It is refused to an account that may only push, and by some storage for any HEAD.
        let check = self.send(&self.call(Method::HEAD, &format!("blobs/{digest}"))?).await;
        if check.is_ok_and(|response| response.status().is_success()) {
            return Ok(());
        }
        let start = self.succeed(&self.call(Method::POST, "blobs/uploads/")?.with(CONTENT_LENGTH, "0")).await?;
        let mut url = web::location(&start).ok_or_else(not_a_registry)?;
        url.query_pairs_mut().append_pair("digest", &digest);
        let call = Call { body: Some(content), ..Call::new(Method::PUT, url) };
        self.succeed(&call.with(CONTENT_TYPE, "application/octet-stream")).await.map(drop)
    }

    pub async fn put_manifest(&mut self, tag: &str, manifest: Bytes) -> Result<(), Error> {
        let call = Call { body: Some(manifest), ..self.call(Method::PUT, &format!("manifests/{tag}"))? };
        self.succeed(&call.with(CONTENT_TYPE, MANIFEST_TYPE)).await.map(drop)
    }

    async fn verified(&mut self, kind: &str, digest: &str, limit: u64) -> Result<Bytes, Error> {
        if !is_digest(digest) {
            return Err(Error::Invalid("a digest is not a SHA-256".to_owned()));
        }
        let call = self.call(Method::GET, &format!("{kind}/{digest}"))?.with(ACCEPT, ACCEPTED);
        let content = web::body(self.send(&call).await?, limit).await?;
        let digest = digest.to_owned();
        crate::source::blocking(move || {
            let altered = || Error::Invalid(format!("the content of {digest} does not match that digest"));
            (digest_of(&content) == digest).then_some(content).ok_or_else(altered)
        })
        .await
    }

    fn call(&self, method: Method, path: &str) -> Result<Call, Error> {
        Ok(Call::new(method, self.address.base.join(path).map_err(|_| not_a_registry())?))
    }

    async fn succeed(&mut self, call: &Call) -> Result<Response, Error> {
        let response = self.send(call).await?;
        if response.status().is_success() { Ok(response) } else { Err(web::refusal(response.status())) }
    }

    /// Sends a call, and once more if the registry itself asks for a login.
    async fn send(&mut self, call: &Call) -> Result<Response, Error> {
        let response = self.web.send(call, self.session.as_ref()).await?;
        if response.status() != StatusCode::UNAUTHORIZED || !self.web.is_home(response.url()) {
            return Ok(response);
        }
        let login = match self.login.take() {
            Some(known) => known,
            None => self.credentials.for_registry(&self.address.host, &self.address.name).await,
        };
        let login = &*self.login.insert(login);
        let challenge = web::header(&response, "www-authenticate").unwrap_or_default();
        let retry = async {
            // A public repository needs no login, so a helper that fails is no reason not to try.
            let found = login.as_ref().ok().and_then(Option::as_ref);
            self.session = auth::answer(&self.web, challenge, &self.scope, found).await?;
            self.web.send(call, self.session.as_ref()).await
        };
        match (retry.await, login) {
            (Ok(response), Err(why)) if matches!(response.status().as_u16(), 401 | 403) => {
                Err(web::refusal(response.status()).within(why))
            }
            (Err(error), Err(why)) => Err(error.within(why)),
            (result, _) => result,
        }
    }
}
