//! One dry run of `helm install` or `helm upgrade`.
//!
//! `helm` keeps its releases in memory here (`HELM_DRIVER=memory`). With that driver it neither maps the rendered
//! objects to resources nor reads them from the cluster, so a chart may hold a CRD and its objects, and a run makes no
//! request but for Capabilities and `lookup`. An upgrade starts from a stand-in for the previous release, which is the
//! only way to set `.Release.Revision`.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::api_proxy::ApiProxy;
use super::discovery::{ChartDiscovery, DiscoveryCache};
use super::process::{self, Failure, HELM, LIMITS};
use super::{BuildError, ClusterAccess, ReleaseState, blocking};
use crate::manifest::{Usage, to_yaml};
use crate::package::Files;
use crate::package::chart::{CHART, Chart};
use crate::render::{self, Built, ErrorKind};

const ARCHIVE: &str = "chart.tgz";
const RELEASES: &str = "releases.json";
/// From here on, a template prints a float with an exponent.
const LARGE_NUMBER: u64 = 1_000_000;
const MAX_LARGE_NUMBERS: usize = 500;
const MAX_MESSAGE: usize = 4000;

pub(super) struct Run<'a> {
    pub chart: &'a Chart,
    pub name: &'a str,
    pub namespace: &'a str,
    pub values: &'a Value,
    pub release: ReleaseState,
}

/// The parts of `helm`'s output that are used.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Release {
    manifest: String,
    hooks: Vec<Hook>,
    info: Info,
}

#[derive(Deserialize)]
struct Hook {
    path: String,
    manifest: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Info {
    notes: String,
}

impl Run<'_> {
    pub async fn offline(mut self) -> Result<Built, BuildError> {
        self.release = ReleaseState::FIRST_INSTALL;
        let (scratch, mut command) = self.prepare().await?;
        command.arg("--dry-run=client");
        let result = self.execute(command).await;
        self.finish(result, scratch.path()).await
    }

    pub async fn in_cluster(
        self,
        access: ClusterAccess<'_>,
        cache: Arc<DiscoveryCache>,
        asked_at: Instant,
    ) -> Result<Built, BuildError> {
        let (scratch, mut command) = self.prepare().await?;
        let crds = render::crds(self.chart, self.values, &mut Usage::default()).map_err(BuildError::permanent)?;
        let discovery = ChartDiscovery::new(access.discovery_client.clone(), cache, asked_at, crds);
        let proxy = ApiProxy::bind(access, discovery).await?;
        // The environment, unlike the command line, is hidden from other users.
        command.arg("--dry-run=server").env("HELM_KUBEAPISERVER", proxy.url());
        let result = proxy.serve_during(self.execute(command)).await;
        // Even if helm went on: it takes a failed discovery for an API that is absent.
        if let Some(message) = proxy.failure() {
            let place = match &result {
                Err(Failure::Refused(stderr)) => proxy.without_url(helm_message(stderr)),
                _ => String::new(),
            };
            return Err(BuildError::transient(if place.contains(&message) { place } else { message }));
        }
        let result = result.map_err(|failure| match failure {
            Failure::Refused(stderr) => Failure::Refused(proxy.without_url(&stderr)),
            other => other,
        });
        self.finish(result, scratch.path()).await
    }

    async fn prepare(&self) -> Result<(TempDir, Command), BuildError> {
        let previous = self.release.is_upgrade.then(|| {
            let version = self.release.revision.max(2) - 1;
            json!({"name": self.name, "namespace": self.namespace, "version": version, "info": {"status": "deployed"}})
        });
        let files = self.chart.files.clone();
        let scratch = blocking(move || {
            let scratch = process::scratch()?;
            let releases = Value::from_iter(previous).to_string();
            fs::write(scratch.path().join(RELEASES), releases).map_err(process::no_scratch)?;
            write_archive(&files, &scratch.path().join(ARCHIVE)).map_err(process::no_scratch)?;
            Ok(scratch)
        })
        .await?;
        let mut command = HELM.command(scratch.path())?;
        command.env("HELM_DRIVER", "memory").env("HELM_MEMORY_DRIVER_DATA", RELEASES);
        // Else client-go writes each API group to a cache on disk, and waits for the disk each time.
        command.env("KUBECACHEDIR", "/dev/null").env("KUBECONFIG", "/dev/null");
        command.args(if self.release.is_upgrade { &["upgrade", "--reset-values"][..] } else { &["install"] });
        command.args([self.name, &format!("./{ARCHIVE}"), &format!("--namespace={}", self.namespace)]);
        command.args(["--values=-", "--output=json", "--disable-openapi-validation"]);
        command.args(large_numbers(self.values).iter().map(|setting| format!("--set={setting}")));
        Ok((scratch, command))
    }

    /// The values go through a pipe, so that they are never on disk.
    async fn execute(&self, command: Command) -> Result<Vec<u8>, Failure> {
        process::run(command, to_yaml(self.values).as_bytes(), LIMITS).await
    }

    async fn finish(&self, result: Result<Vec<u8>, Failure>, scratch: &Path) -> Result<Built, BuildError> {
        let output = match result {
            Ok(output) => output,
            Err(Failure::Refused(stderr)) => {
                return Err(check_version(scratch).await.err().unwrap_or_else(|| refusal(&stderr).into()));
            }
            Err(other) if self.chart.path.is_empty() => return Err(HELM.explain(CHART, other)),
            Err(other) => return Err(HELM.explain(&self.chart.path, other)),
        };
        // An empty answer must not pass for a chart that renders nothing.
        let Release { manifest, hooks, info } = serde_json::from_slice(&output)
            .map_err(|_| BuildError::transient(format!("helm printed no release; check {}", HELM.variable)))?;
        let hooks = hooks.iter().map(|hook| format!("---\n# Source: {}\n{}\n", hook.path, hook.manifest)).collect();
        Ok(Built { manifest, hooks, notes: info.notes })
    }
}

/// One file is quicker to write than a tree, and `helm` applies no .helmignore to it.
fn write_archive(files: &Files, path: &Path) -> io::Result<()> {
    let mut archive = tar::Builder::new(GzEncoder::new(BufWriter::new(File::create(path)?), Compression::none()));
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, format!("chart/{name}"), content.as_ref())?;
    }
    archive.into_inner()?.finish()?.flush()
}

/// Helm reads each number in a file of values as a float, so that a template prints 1000000 as 1e+06. Given with
/// `--set`, it stays an integer.
fn large_numbers(values: &Value) -> Vec<String> {
    fn visit(value: &Value, path: &str, found: &mut Vec<String>) {
        match value {
            _ if found.len() >= MAX_LARGE_NUMBERS || path.len() > 1000 => {}
            Value::Number(number) if number.as_i64().is_some_and(|whole| whole.unsigned_abs() >= LARGE_NUMBER) => {
                found.push(format!("{path}={number}"));
            }
            Value::Array(items) => {
                (0..u16::MAX).zip(items).for_each(|(index, item)| visit(item, &format!("{path}[{index}]"), found));
            }
            Value::Object(map) => {
                for (key, item) in map.iter().filter(|(key, _)| !key.is_empty() && !key.contains('\0')) {
                    let escaped =
                        key.chars().flat_map(|c| (!c.is_alphanumeric()).then_some('\\').into_iter().chain([c]));
                    let separator = if path.is_empty() { "" } else { "." };
                    visit(item, &format!("{path}{separator}{}", String::from_iter(escaped)), found);
                }
            }
            _ => {}
        }
    }
    let mut found = Vec::new();
    visit(values, "", &mut found);
    found
}

/// Helm's own words, without those about the command, which the user did not run.
fn helm_message(stderr: &str) -> &str {
    let error = process::last_error(stderr);
    let error =
        ["INSTALLATION FAILED: ", "UPGRADE FAILED: "].iter().find_map(|it| error.strip_prefix(it)).unwrap_or(error);
    &error[..error.floor_char_boundary(MAX_MESSAGE)]
}

fn refusal(stderr: &str) -> render::Error {
    let message = helm_message(stderr);
    let is_about_values = message.starts_with("values don't meet the specifications of the schema");
    render::Error::new(if is_about_values { ErrorKind::InvalidValues } else { ErrorKind::RenderFailed }, [message])
}

/// A build asks only after a failure, which an older Helm may be the cause of.
pub(super) async fn check_version(scratch: &Path) -> Result<(), BuildError> {
    let mut command = HELM.command(scratch)?;
    command.args(["version", "--template={{.Version}}"]);
    let output = process::run(command, b"", LIMITS).await.unwrap_or_default();
    match str::from_utf8(&output) {
        Ok(version) if version.starts_with("v2.") || version.starts_with("v3.") => Err(BuildError::transient(format!(
            "a chart needs Helm 4, and this is helm {version}; install it, or set {} to its path",
            HELM.variable
        ))),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn large_whole_numbers_are_set_by_their_path() {
        let values = yaml("{a: 999999, b: {c.d/e: 1000000, f: 2000000.5}, g: [x, {h: -3000000}], i: '4000000'}");
        assert_eq!(large_numbers(&values), [r"b.c\.d\/e=1000000", "g[1].h=-3000000"]);
    }
}
