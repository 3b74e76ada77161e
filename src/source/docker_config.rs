//! Logins for registries, as docker's config.json and an image pull secret hold them.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;
use tokio::io::AsyncWriteExt;

use super::credentials::{Login, decode};

const DOCKER_HUB: &str = "registry-1.docker.io";
/// The name under which docker saves a login for Docker Hub.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";
/// The user name by which a credential helper marks its secret as an identity token.
const TOKEN_USER: &str = "<token>";
/// A helper may ask the user to unlock a keychain.
const HELPER_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, PartialEq)]
pub(super) enum RegistryLogin {
    Plain(Login),
    /// An OAuth refresh token, which only the registry's token service takes.
    IdentityToken(String),
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct DockerConfig {
    /// By the host and the path that each is for, with a slash at the end.
    logins: BTreeMap<String, RegistryLogin>,
    /// The names of credential helpers, by host.
    helpers: BTreeMap<String, String>,
    default_helper: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct File {
    auths: Option<BTreeMap<String, Entry>>,
    cred_helpers: Option<BTreeMap<String, String>>,
    creds_store: Option<String>,
}

#[derive(Deserialize)]
struct Entry {
    auth: Option<String>,
    username: Option<String>,
    password: Option<String>,
    identitytoken: Option<String>,
    registrytoken: Option<String>,
}

impl DockerConfig {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}').trim_end();
        // serde's own message may quote a password.
        let file: File = serde_json::from_str(if text.is_empty() { "{}" } else { text })
            .map_err(|error| format!("line {} is not JSON as docker writes it", error.line()))?;
        let mut logins = BTreeMap::new();
        for (key, entry) in file.auths.into_iter().flatten() {
            logins.extend(entry.login(&key)?.map(|login| (scope_of(&key), login)));
        }
        let helpers = file.cred_helpers.into_iter().flatten().map(|(key, name)| (registry_host(&key).to_owned(), name));
        Ok(Self { logins, helpers: helpers.collect(), default_helper: file.creds_store })
    }

    /// A Secret must not make the controller run a program. None if no login is left.
    pub(super) fn without_helpers(self) -> Option<Self> {
        (!self.logins.is_empty()).then(|| Self { logins: self.logins, ..Self::default() })
    }

    /// The login for a repository. As in docker, a credential helper comes first. The error says why one failed.
    pub(super) async fn login(&self, host: &str, repository: &str) -> Result<Option<RegistryLogin>, String> {
        let saved = self.saved_login(host, repository).cloned();
        let helper = self.helpers.get(host).or(self.default_helper.as_ref()).filter(|name| !name.is_empty());
        let Some(helper) = helper else { return Ok(saved) };
        match ask_helper(helper, if host == DOCKER_HUB { DOCKER_HUB_KEY } else { host }).await {
            Ok(login) => Ok(login.or(saved)),
            Err(_) if saved.is_some() => Ok(saved),
            Err(why) => Err(format!("docker-credential-{helper} {why}")),
        }
    }

    /// The one with the longest path that the repository lies in.
    fn saved_login(&self, host: &str, repository: &str) -> Option<&RegistryLogin> {
        let wanted = format!("{host}/{repository}/");
        self.logins.iter().rfind(|(scope, _)| wanted.starts_with(*scope)).map(|(_, login)| login)
    }
}

impl Entry {
    fn login(self, key: &str) -> Result<Option<RegistryLogin>, String> {
        let given = |field: Option<String>| field.filter(|text| !text.is_empty());
        if let Some(token) = given(self.registrytoken) {
            return Ok(Some(RegistryLogin::Plain(Login::Bearer(token))));
        }
        if let Some(token) = given(self.identitytoken) {
            return Ok(Some(RegistryLogin::IdentityToken(token)));
        }
        let split = |pair: String| pair.split_once(':').map(|(name, password)| (name.into(), password.into()));
        let malformed = || format!("the auth for {key:?} is not username:password in base64");
        let pair = match given(self.auth) {
            Some(auth) => Some(decode(&auth).and_then(split).ok_or_else(malformed)?),
            None => self.username.zip(self.password),
        };
        Ok(pair.map(|(username, password)| RegistryLogin::Plain(Login::Basic { username, password })))
    }
}

/// The host that serves a registry, which docker's configuration may name by a URL or, for Docker Hub, an alias.
pub(super) fn registry_host(name: &str) -> &str {
    match without_scheme(name).split('/').next().unwrap_or_default() {
        "docker.io" | "index.docker.io" => DOCKER_HUB,
        host => host,
    }
}

fn without_scheme(key: &str) -> &str {
    key.split_once("://").map_or(key, |(_, rest)| rest)
}

/// A key's host and path. As for a kubelet, a leading `v1` or `v2` is the API's version, and no part of the path.
fn scope_of(key: &str) -> String {
    let mut path = without_scheme(key).split('/').skip(1).filter(|part| !part.is_empty()).peekable();
    path.next_if(|part| matches!(*part, "v1" | "v2"));
    std::iter::once(registry_host(key)).chain(path).flat_map(|part| [part, "/"]).collect()
}

/// None if the helper has no login for this server. Its output is never quoted, since it may hold one.
async fn ask_helper(name: &str, server: &str) -> Result<Option<RegistryLogin>, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Answer {
        username: String,
        secret: String,
    }
    if name.contains('/') {
        return Err("is not a helper's name".to_owned());
    }
    let run = async {
        let mut command = tokio::process::Command::new(format!("docker-credential-{name}"));
        let mut helper = command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        if let Some(mut stdin) = helper.stdin.take() {
            // If it stops reading, its exit status says why.
            let _ = stdin.write_all(server.as_bytes()).await;
        }
        helper.wait_with_output().await
    };
    let output = tokio::time::timeout(HELPER_TIMEOUT, run).await;
    let output = output.map_err(|_| "did not answer")?.map_err(|error| format!("cannot be run: {error}"))?;
    if !output.status.success() {
        // The helpers' protocol has only these words for it.
        let has_none = output.stdout.starts_with(b"credentials not found");
        return if has_none { Ok(None) } else { Err(format!("failed ({})", output.status)) };
    }
    let Answer { username, secret } = serde_json::from_slice(&output.stdout).map_err(|_| "gave no JSON")?;
    Ok(match username.as_str() {
        _ if secret.is_empty() => None,
        TOKEN_USER => Some(RegistryLogin::IdentityToken(secret)),
        _ => Some(RegistryLogin::Plain(Login::Basic { username, password: secret })),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_gets_the_login_with_the_longest_path_that_it_lies_in() {
        let keys = [
            "https://index.docker.io/v1/",
            "https://index.docker.io/v1/access-token",
            "https://index.docker.io/v1/refresh-token",
            "r.example",
            "r.example/team",
            "https://r.example/v2/team/inner/",
            "r.example:5000",
            "scoped.example/a",
        ];
        let auths = serde_json::Map::from_iter(keys.map(|key| (key.into(), serde_json::json!({"identitytoken": key}))));
        let config = DockerConfig::parse(&format!("\u{feff}{}\r\n", serde_json::json!({"auths": auths}))).unwrap();
        for (host, repository, expected) in [
            (DOCKER_HUB, "library/web", Some(keys[0])),
            ("r.example", "web", Some(keys[3])),
            ("r.example", "team", Some(keys[4])),
            ("r.example", "team/web", Some(keys[4])),
            ("r.example", "team-b/web", Some(keys[3])),
            ("r.example", "team/inner/web", Some(keys[5])),
            ("r.example:5000", "team/web", Some(keys[6])),
            ("r.example.org", "web", None),
            ("scoped.example", "b", None),
        ] {
            let expected = expected.map(|key| RegistryLogin::IdentityToken(key.to_owned()));
            assert!(config.saved_login(host, repository) == expected.as_ref(), "{host}/{repository}");
        }
    }

    #[test]
    fn a_secret_names_no_program() {
        let config =
            r#"{"auths": {"a.example": {"auth": "YTpi"}}, "credsStore": "x", "credHelpers": {"b.example": "y"}}"#;
        let config = DockerConfig::parse(config).unwrap().without_helpers().unwrap();
        assert!(config.helpers.is_empty() && config.default_helper.is_none() && config.logins.len() == 1);
        for empty in ["\n", r#"{"auths": null, "credHelpers": null}"#] {
            assert!(DockerConfig::parse(empty).unwrap().without_helpers().is_none());
        }
    }
}
