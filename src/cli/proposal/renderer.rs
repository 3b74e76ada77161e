//! Renders the proposed parent. Placing and checking it take several renders, which share one run of `helm`.

use parking_lot::Mutex;
use serde_json::Value;

use crate::api::parent::ParentSpec;
use crate::cli::author::Addon;
use crate::cluster::Cluster;
use crate::manifest::Object;
use crate::package::helm_release::HelmRelease;
use crate::plan::Rights;
use crate::render::{self, Build, Built, Input, Rendered};
use crate::tools::{BuildError, ClusterAccess, ReleaseState, Tools};

/// The render needs a program or an answer that is missing here, and that the controller may well have.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(in crate::cli) struct NotBuilt(render::Error);

impl NotBuilt {
    /// Turns this error into `None`.
    pub fn tolerate(result: anyhow::Result<Rendered>) -> anyhow::Result<Option<Rendered>> {
        result.map(Some).or_else(|error| if error.is::<Self>() { Ok(None) } else { Err(error) })
    }
}

pub(super) struct Renderer {
    tools: Tools,
    cluster: Option<Cluster>,
    release: ReleaseState,
    last: Mutex<Option<Run>>,
}

#[derive(Clone)]
struct Run {
    builds: Vec<Build>,
    rights: Rights,
    result: Result<Vec<Built>, BuildError>,
}

impl Renderer {
    pub fn offline() -> Self {
        Self { tools: Tools::new(), cluster: None, release: ReleaseState::FIRST_INSTALL, last: Mutex::default() }
    }

    pub fn new(cluster: &Cluster, live: Option<&Value>, takeover: Option<&HelmRelease>) -> Self {
        let is_installed =
            live.is_some_and(|live| live["status"]["revision"].as_str().is_some_and(|it| !it.is_empty()));
        let release = match takeover {
            Some(release) => ReleaseState { is_upgrade: true, revision: release.revision + 1 },
            None if is_installed => ReleaseState { is_upgrade: true, revision: 2 },
            None => ReleaseState::FIRST_INSTALL,
        };
        Self { cluster: Some(cluster.clone()), release, ..Self::offline() }
    }

    pub async fn render(&self, addon: &Addon, parent: &Value, spec: &ParentSpec) -> anyhow::Result<Rendered> {
        let (_, package) = addon.resolve(&spec.choice)?;
        let input = Input::new(parent, spec, Vec::new(), addon.operator_version());
        let (builds, rights) = (render::builds(package, &input)?, Rights::of(&parent.id(), spec));
        // A build that failed for a confined parent may succeed for one that can look further.
        let is_same = |run: &Run| run.builds == builds && (run.result.is_ok() || run.rights == rights);
        let last = self.last.lock().clone().filter(is_same);
        let result = match last {
            Some(run) => run.result,
            None => {
                let confined_to =
                    if let Rights::Confined(namespace) = &rights { Some(namespace.as_str()) } else { None };
                let access = |cluster| ClusterAccess { discovery_client: cluster, lookup_client: cluster, confined_to };
                let result = self.tools.build(package, &builds, self.release, self.cluster.as_ref().map(access)).await;
                *self.last.lock() = Some(Run { builds, rights, result: result.clone() });
                result
            }
        };
        match result {
            Ok(built) => Ok(render::render_built(package, &input, &built)?),
            Err(BuildError { error, is_transient: true }) => Err(NotBuilt(error).into()),
            Err(BuildError { error, .. }) => Err(error.into()),
        }
    }
}
