//! Runs `helm` and `kustomize`.
//!
//! A package and its values are not trusted. `package` has already taken out whatever would make either program read
//! a file or a URL. Here each gets a scratch folder, an empty environment and limits. `helm` never holds a credential:
//! it asks [`api_proxy`] about the cluster.

mod api_proxy;
mod discovery;
mod helm;
mod kustomize;
mod process;

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Semaphore;

use crate::cluster::Cluster;
use crate::package::Package;
use crate::render::{self, Build, Built};
use discovery::DiscoveryCache;
use process::Program;
pub(crate) use process::{HELM, KUSTOMIZE, also_search};

/// The Deployment's memory limit leaves room for this many at their own limit.
const MAX_AT_ONCE: usize = 4;

/// Finds the programs, and holds the limit on how many run at once. One serves one cluster.
pub(crate) struct Tools {
    running: Semaphore,
    discovery: Arc<DiscoveryCache>,
}

/// What a chart sees as `.Release.IsUpgrade` and `.Release.Revision`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ReleaseState {
    pub is_upgrade: bool,
    /// As in Helm, an install's is always 1, and an upgrade's is at least 2.
    pub revision: u64,
}

impl ReleaseState {
    pub const FIRST_INSTALL: Self = Self { is_upgrade: false, revision: 1 };
}

/// What a chart may learn of the cluster.
#[derive(Clone, Copy)]
pub(crate) struct ClusterAccess<'a> {
    pub discovery_client: &'a Cluster,
    /// Has the parent's rights.
    pub lookup_client: &'a Cluster,
    /// The only namespace that `lookup` may see.
    pub confined_to: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BuildError {
    pub error: render::Error,
    /// The same build may work later, so this must be retried and never cached.
    pub is_transient: bool,
}

impl BuildError {
    fn transient(message: impl ToString) -> Self {
        Self { error: render::Error::failed(message), is_transient: true }
    }

    fn permanent(message: impl ToString) -> Self {
        render::Error::failed(message).into()
    }
}

impl From<render::Error> for BuildError {
    fn from(error: render::Error) -> Self {
        Self { error, is_transient: false }
    }
}

impl Tools {
    pub fn new() -> Self {
        // One more than the cores, because a run also waits for its lookups.
        let at_once = std::thread::available_parallelism().map_or(1, usize::from) + 1;
        Self { running: Semaphore::new(at_once.min(MAX_AT_ONCE)), discovery: Arc::default() }
    }

    /// Runs each build. Without a cluster, a chart is rendered as a first install: `lookup` finds nothing, and
    /// Capabilities are Helm's built-in ones.
    pub async fn build(
        &self,
        package: &Package,
        builds: &[Build],
        release: ReleaseState,
        cluster: Option<ClusterAccess<'_>>,
    ) -> Result<Vec<Built>, BuildError> {
        let asked_at = Instant::now();
        let mut built = Vec::new();
        for build in builds {
            let _permit = self.running.acquire().await;
            let missing = |path| BuildError::permanent(format!("{path:?} is not in the package"));
            built.push(match build {
                Build::Chart { path, release: name, namespace, values, .. } => {
                    let chart = package.chart(path).ok_or_else(|| missing(path))?;
                    let run = helm::Run { chart, name, namespace, values, release };
                    match cluster {
                        Some(access) => run.in_cluster(access, self.discovery.clone(), asked_at).await?,
                        None => run.offline().await?,
                    }
                }
                Build::Kustomization { path, .. } => {
                    let kustomization = package.kustomizations.iter().find(|found| found.path == *path);
                    kustomize::build(kustomization.ok_or_else(|| missing(path))?).await?
                }
            });
        }
        Ok(built)
    }

    /// All three steps of a render, with no cluster.
    pub async fn render_offline(
        &self,
        package: &Package,
        input: &render::Input,
    ) -> Result<render::Rendered, BuildError> {
        let built = self.build(package, &render::builds(package, input)?, ReleaseState::FIRST_INSTALL, None).await?;
        Ok(render::render_built(package, input, &built)?)
    }
}

/// Those that are not there, or are too old.
pub(crate) async fn missing(programs: &[Program]) -> Vec<String> {
    let mut missing = Vec::new();
    for program in programs {
        if program.find().is_err() {
            missing.push(program.name.to_owned());
        } else if program.name == HELM.name && helm::check_version(&std::env::temp_dir()).await.is_err() {
            missing.push("Helm 4".to_owned());
        }
    }
    missing
}

/// Like [`missing`], for all that a controller may run. Git sources need the last three.
pub(crate) async fn missing_for_controller() -> Vec<String> {
    let mut missing = missing(&[HELM, KUSTOMIZE]).await;
    let absent = ["git", "ssh", "ssh-keygen"].into_iter().filter(|name| process::search(name.as_ref()).is_none());
    missing.extend(absent.map(String::from));
    missing
}

/// For work that reads or writes many bytes.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, BuildError> + Send + 'static,
) -> Result<T, BuildError> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| Err(BuildError::permanent("rendering crashed")))
}
