//! A PATH that names something on a server, and the login for it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};

use crate::api::bundle::{HelmSource, HttpSource, Source};
use crate::cli::input;
use crate::package::{Files, is_name};
use crate::source::{self, Credentials, DockerConfig, Fetcher, Login, Request};

/// How to reach a chart. The names are Helm's.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Remote charts")]
pub(in crate::cli) struct RemoteFlags {
    /// The Helm repository in which PATH is a chart's name
    #[arg(long, value_name = "URL")]
    repo: Option<String>,
    /// Reach an oci:// registry by plain HTTP
    #[arg(long)]
    pub plain_http: bool,
    /// Log in under this name
    #[arg(long, value_name = "NAME", requires = "password_source")]
    username: Option<String>,
    /// The password, which other users of this machine can see
    #[arg(long, requires = "username", group = "password_source")]
    password: Option<String>,
    /// Read the password from standard input
    #[arg(long, requires = "username", group = "password_source")]
    password_stdin: bool,
    /// Also trust the certificates in this PEM file
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

impl RemoteFlags {
    /// The chart that `path` names in a Helm repository or a registry, if it names one.
    pub fn chart(&self, path: &Path, version: Option<&str>) -> anyhow::Result<Option<HelmSource>> {
        let text = path.to_string_lossy();
        let (repository, chart) = match (&self.repo, text.starts_with("oci://")) {
            (None, false) => return Ok(None),
            (Some(_), true) => bail!("an oci:// address names its registry; leave out --repo"),
            (Some(repository), false) => (repository.as_str(), &*text),
            (None, true) => (text.trim_end_matches('/').rsplit_once('/').filter(|(before, _)| *before != "oci:/"))
                .context("give the chart's whole address, such as oci://registry.example.com/charts/web")?,
        };
        let host = ["https://", "http://", "oci://"].iter().find_map(|scheme| repository.strip_prefix(scheme));
        let host = host.and_then(|rest| rest.split('/').next()).context("--repo must be an https:// or http:// URL")?;
        ensure!(!host.contains('@'), "the address would be stored in the bundle; give its login with --username");
        ensure!(!chart.contains('@'), "a chart cannot be named by its digest; give --version");
        let (chart, tag) =
            chart.split_once(':').map_or((chart, None), |(name, tag)| (name, Some(tag.replace('_', "+"))));
        ensure!(is_name(chart), "{chart:?} is not a chart's name; give only the name, such as web");
        ensure!(tag.is_none() || version.is_none() || tag.as_deref() == version, "give either a tag or --version");
        Ok(Some(HelmSource {
            repository: repository.to_owned(),
            chart: chart.to_owned(),
            version: tag.or(version.map(String::from)).filter(|version| !version.is_empty()),
            insecure: self.plain_http && repository.starts_with("oci://"),
            secret_ref: None,
            verify: None,
        }))
    }

    pub fn has_secrets(&self) -> bool {
        self.username.is_some() || self.ca_file.is_some()
    }

    /// What the flags give, under the keys of a source's Secret. Call this once, since it may read standard input.
    pub fn secret_data(&self) -> anyhow::Result<BTreeMap<&'static str, String>> {
        let typed = self.password_stdin.then(|| input::read_text(Path::new("-"))).transpose()?;
        let password = typed.map(|line| line.trim_end_matches(['\r', '\n']).to_owned()).or(self.password.clone());
        let ca = self.ca_file.as_deref().map(input::read_text).transpose()?;
        let given = [("username", self.username.clone()), ("password", password), ("ca.crt", ca)];
        Ok(given.into_iter().filter_map(|(key, text)| Some((key, text?))).collect())
    }

    /// What the flags give, and the logins that helm and docker have saved. Call this once, too.
    pub fn credentials(&self) -> anyhow::Result<Credentials> {
        let mut data = self.secret_data()?;
        let login = data.remove("username").zip(data.remove("password"));
        let login = login.map(|(username, password)| Login::Basic { username, password });
        Ok(Credentials { login, ca: data.remove("ca.crt"), ..ambient_logins()? })
    }

    /// A chart names its subcharts' servers itself, so none of them is shown the login that the flags give.
    pub(super) fn credentials_for_subcharts(&self) -> anyhow::Result<Credentials> {
        let ca = self.ca_file.as_deref().map(input::read_text).transpose()?;
        // Most charts need no login, so a broken file of logins must not stop them.
        Ok(Credentials { ca, ..ambient_logins().unwrap_or_default() })
    }
}

/// The source for a PATH that is a URL.
pub(super) fn archive_url(path: &Path) -> anyhow::Result<Option<Source>> {
    let Some(url) = path.to_str().filter(|text| text.starts_with("https://") || text.starts_with("http://")) else {
        return Ok(None);
    };
    let file = url.split(['?', '#']).next().unwrap_or_default();
    ensure!(
        file.ends_with(".tgz") || file.ends_with(".tar.gz"),
        "a URL must name a .tgz or a .tar.gz; for a Helm repository, give the chart's name and --repo URL"
    );
    Ok(Some(Source::Http(HttpSource { url: url.to_owned(), secret_ref: None })))
}

/// Fetches a source as the controller does. `version` is one that a parent names.
pub(super) async fn fetch(
    source: &Source,
    package: &str,
    credentials: &Credentials,
    version: Option<&str>,
) -> anyhow::Result<Files> {
    let (versions, channels) = (&version.map(String::from).into_iter().collect(), &BTreeSet::new());
    let request = Request { source, package, settings: None, versions, channels, credentials, repository_root: None };
    match Fetcher::default().fetch(request).await {
        Ok(files) => Ok(Arc::unwrap_or_clone(files)),
        Err(source::Error::Unreachable(why)) => Err(anyhow!("{why}{}", flag_hint(&why))),
        Err(invalid) => Err(invalid.into()),
    }
}

/// A line on the flag that may get past a failed fetch, if there is one.
fn flag_hint(why: &str) -> &'static str {
    match () {
        () if why.contains("credentials are missing") => {
            "\nGive --username and --password-stdin. `install` and `diff` use no saved login, since the controller has none."
        }
        () if why.contains("unknown CA") => "\nGive the CA's certificate with --ca-file.",
        () if why.contains("does not speak HTTPS") => "\nWrite http:// in a URL, or give --plain-http for a registry.",
        () => "",
    }
}

/// The logins that `helm registry login` and `docker login` have saved.
pub(in crate::cli) fn ambient_logins() -> anyhow::Result<Credentials> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let home = variable("HELM_CONFIG_HOME").or_else(|| Some(dirs::preference_dir()?.join("helm")));
    let helm = variable("HELM_REGISTRY_CONFIG").or(home.map(|home| home.join("registry/config.json")));
    let docker_configs = read_config(helm)?.into_iter().chain(docker_config()?).collect();
    Ok(Credentials { docker_configs, ..Credentials::default() })
}

pub(in crate::cli) fn docker_config() -> anyhow::Result<Option<DockerConfig>> {
    let folder =
        std::env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".docker")));
    read_config(folder.map(|folder| folder.join("config.json")))
}

fn read_config(path: Option<PathBuf>) -> anyhow::Result<Option<DockerConfig>> {
    let Some(path) = path.filter(|path| path.exists()) else { return Ok(None) };
    let config = DockerConfig::parse(&input::read_text(&path)?);
    config.map(Some).map_err(anyhow::Error::msg).with_context(|| path.display().to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chart(repo: Option<&str>, path: &str, version: Option<&str>) -> Result<String, String> {
        let flags = RemoteFlags { repo: repo.map(String::from), ..RemoteFlags::default() };
        let shown = |it: HelmSource| format!("{} {} {}", it.repository, it.chart, it.version.unwrap_or_default());
        let found = flags.chart(Path::new(path), version).map_err(|error| error.to_string())?;
        Ok(found.map(shown).unwrap_or_default())
    }

    #[test]
    fn an_address_is_split_into_repository_chart_and_version() {
        for (repo, path, version, expected) in [
            (None, "./web", Some("1.x"), ""),
            (None, "oci://r.example:5000/a/web/", Some("1.x"), "oci://r.example:5000/a web 1.x"),
            (None, "oci://r.example/web:1.0.0_b", None, "oci://r.example web 1.0.0+b"),
            (Some("https://c.example/x"), "web", None, "https://c.example/x web "),
        ] {
            assert_eq!(chart(repo, path, version).as_deref(), Ok(expected));
        }
        for (repo, path, complaint) in [
            (None, "oci://r.example", "whole address"),
            (None, "oci://r.example/web@sha256:0", "digest"),
            (None, "oci://r.example/web:2.0.0", "either a tag or --version"),
            (Some("https://me:pw@c.example"), "web", "--username"),
            (Some("c.example"), "web", "https://"),
            (Some("https://c.example"), "stable/web", "not a chart's name"),
        ] {
            assert!(chart(repo, path, Some("1.x")).unwrap_err().contains(complaint), "{path}");
        }
    }
}
