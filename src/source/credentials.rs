//! What a Secret gives a source: a login, a private CA, an SSH key, and whose signatures to trust.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::docker_config::{DockerConfig, RegistryLogin};
use super::{Error, Signers};

/// Has no `Debug`, so that it cannot be logged.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Credentials {
    pub login: Option<Login>,
    /// For registries, if there is no `login`. The first that has one wins.
    pub docker_configs: Vec<DockerConfig>,
    /// Certificates in PEM.
    pub ca: Option<String>,
    pub ssh: Option<SshKey>,
    /// If this is set, only what they have signed is fetched.
    pub signers: Option<Signers>,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Login {
    Basic { username: String, password: String },
    Bearer(String),
}

#[derive(Clone, PartialEq)]
pub(crate) struct SshKey {
    pub identity: String,
    pub known_hosts: String,
}

impl Login {
    /// The value of an Authorization header.
    pub(super) fn header(&self) -> String {
        match self {
            Self::Basic { username, password } => {
                format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}")))
            }
            Self::Bearer(token) => format!("Bearer {token}"),
        }
    }
}

impl Credentials {
    /// Reads a Secret as the API server returns it. The keys are those that Flux uses.
    pub fn from_secret(secret: &Value) -> Result<Self, Error> {
        let name = |field: &str| secret["metadata"][field].as_str().unwrap_or_default();
        Self::from_data(&secret["data"])
            .map_err(|why| Error::Invalid(format!("Secret {}/{}: {why}", name("namespace"), name("name"))))
    }

    fn from_data(data: &Value) -> Result<Self, String> {
        let text = |key: &str| {
            let decoded = |encoded| decode(encoded).ok_or_else(|| format!("{key} is not text"));
            data[key].as_str().map(decoded).transpose()
        };
        // Files and `echo` end in a newline, which is never part of a password.
        let line = |key: &str| match text(key)?.as_deref().map(|text| text.trim_end_matches(['\r', '\n'])) {
            Some(line) if line.contains(char::is_control) => Err(format!("{key} must be one line")),
            line => Ok(line.map(str::to_owned)),
        };
        let login = match (line("username")?, line("password")?, line("bearerToken")?) {
            (None, None, None) => None,
            (Some(username), Some(password), None) => Some(Login::Basic { username, password }),
            (None, None, Some(token)) => Some(Login::Bearer(token)),
            _ => return Err("give either both username and password, or bearerToken".to_owned()),
        };
        let ssh = match (text("identity")?.or(text("ssh-privatekey")?), text("known_hosts")?) {
            (Some(identity), Some(known_hosts)) => Some(SshKey { identity, known_hosts }),
            (Some(_), None) => return Err("an SSH key needs known_hosts beside it; see ssh-keyscan".to_owned()),
            (None, _) => None,
        };
        let docker = text(".dockerconfigjson")?.map(|config| DockerConfig::parse(&config));
        let docker = docker.transpose().map_err(|why| format!(".dockerconfigjson: {why}"))?;
        let docker_configs = Vec::from_iter(docker.and_then(DockerConfig::without_helpers));
        let credentials = Self { login, docker_configs, ca: text("ca.crt")?, ssh, signers: None };
        if credentials == Self::default() {
            return Err("found no username and password, bearerToken, .dockerconfigjson, identity or ca.crt".into());
        }
        Ok(credentials)
    }

    /// The error says why a credential helper gave no login.
    pub(super) async fn for_registry(&self, host: &str, repository: &str) -> Result<Option<RegistryLogin>, String> {
        let mut found = Ok(self.login.clone().map(RegistryLogin::Plain));
        for config in &self.docker_configs {
            if !matches!(found, Ok(Some(_))) {
                let answer = config.login(host, repository).await;
                found = if matches!(answer, Ok(None)) { found } else { answer };
            }
        }
        found
    }
}

pub(super) fn decode(encoded: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()
}
