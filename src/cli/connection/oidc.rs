//! kubectl's `oidc` auth provider: refreshes an expired ID token, and saves the new one in the kubeconfig.
//!
//! kube can refresh one too, but saves nothing. With a provider that takes each refresh token once, that would log the
//! user out of kubectl.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use reqwest::{Method, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::kubeconfig::data_or_file;
use crate::cli::{input, output};
use crate::manifest::{self, Object};
use crate::source::Login;
use crate::source::web::{self, Call, Web};

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";
/// A token must still be valid when the request arrives.
const MARGIN_SECONDS: f64 = 10.0;
const MAX_ANSWER: u64 = 1 << 20;

pub(super) struct Oidc {
    /// The provider's `config` in the kubeconfig.
    settings: HashMap<String, String>,
    user: String,
    kubeconfig: PathBuf,
}

#[derive(Deserialize)]
struct Grant {
    id_token: String,
    refresh_token: Option<String>,
}

impl Oidc {
    pub fn new(settings: HashMap<String, String>, user: String, kubeconfig: PathBuf) -> Self {
        Self { settings, user, kubeconfig }
    }

    pub async fn id_token(&mut self) -> anyhow::Result<&String> {
        if self.settings.get(ID_TOKEN).is_none_or(|token| has_expired(token, Timestamp::now())) {
            let failed =
                || format!("the OIDC token of user {:?} has expired and cannot be refreshed; log in again", self.user);
            let Grant { id_token, refresh_token } = self.refresh().await.with_context(failed)?;
            self.settings.insert(ID_TOKEN.to_owned(), id_token);
            self.settings.extend(refresh_token.map(|token| (REFRESH_TOKEN.to_owned(), token)));
            if let Err(error) = self.save() {
                output::warn(&format!("cannot save the new OIDC token in {}: {error:#}", self.kubeconfig.display()));
            }
        }
        self.setting(ID_TOKEN)
    }

    fn setting(&self, name: &str) -> anyhow::Result<&String> {
        self.settings
            .get(name)
            .filter(|value| !value.is_empty())
            .with_context(|| format!("its auth-provider has no {name}"))
    }

    async fn refresh(&self) -> anyhow::Result<Grant> {
        #[derive(Deserialize)]
        struct Discovery {
            token_endpoint: String,
        }
        let (refresh_token, client_id) = (self.setting(REFRESH_TOKEN)?, self.setting("client-id")?);
        let issuer = self.setting("idp-issuer-url")?.trim_end_matches('/');
        let url = Url::parse(&format!("{issuer}/.well-known/openid-configuration")).context("idp-issuer-url")?;
        let [data, file] = ["idp-certificate-authority-data", "idp-certificate-authority"];
        let ca = data_or_file(&self.settings.get(data).cloned(), &self.settings.get(file).cloned())?;
        let web = Web::new(&url, ca.map(String::from_utf8).transpose()?.as_deref()).await?;
        let discovery: Discovery = json(web.send(&Call::new(Method::GET, url), None).await?).await?;
        let endpoint = Url::parse(&discovery.token_endpoint).context("the provider's token_endpoint")?;
        ensure!(endpoint.scheme() == "https" || !web.is_secure(), "the provider's token_endpoint does not use HTTPS");

        // Providers differ in whether they take the client's secret in a header or in the form.
        let (web, secret) = (web.at(&endpoint), self.setting("client-secret").ok());
        let mut form = vec![("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
        if let Some(secret) = secret {
            let [username, password] =
                [client_id, secret].map(|it| form_urlencoded::byte_serialize(it.as_bytes()).collect());
            let call = Call::secret_form(endpoint.clone(), form.clone());
            let response = web.send(&call, Some(&Login::Basic { username, password })).await?;
            if response.status().is_success() {
                return json(response).await;
            }
            form.push(("client_secret", secret));
        }
        form.push(("client_id", client_id));
        json(web.send(&Call::secret_form(endpoint, form), None).await?).await
    }

    fn save(&self) -> anyhow::Result<()> {
        // The kubeconfig may be a link, which must stay one.
        let path = self.kubeconfig.canonicalize()?;
        let mut document = manifest::read_value(&input::label(&path), &input::read_text(&path)?)?;
        let mut users = document.get_mut("users").and_then(|users| users.as_array_mut()).into_iter().flatten();
        let user = users.find(|user| user["name"] == *self.user).context("the user is no longer there")?;
        for (key, token) in self.settings.iter().filter(|(key, _)| [ID_TOKEN, REFRESH_TOKEN].contains(&key.as_str())) {
            user.map_at(&["user", "auth-provider", "config"]).insert(key.clone(), token.as_str().into());
        }
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new("/")))?;
        file.write_all(manifest::to_yaml(&document).as_bytes())?;
        file.persist(&path)?;
        Ok(())
    }
}

/// The answer is never quoted, since it holds tokens.
async fn json<T: DeserializeOwned>(response: reqwest::Response) -> anyhow::Result<T> {
    serde_json::from_slice(&web::body(response, MAX_ANSWER).await?).ok().context("the answer is not an OIDC provider's")
}

/// A token whose expiry cannot be read is left for the API server to judge.
fn has_expired(token: &str, now: Timestamp) -> bool {
    let expiry = || {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
        serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_f64()
    };
    token.is_empty() || expiry().is_some_and(|expiry| expiry < now.as_second() as f64 + MARGIN_SECONDS)
}
