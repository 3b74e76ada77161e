//! Runs `helm` and `kustomize`.

use crate::cluster::Cluster;
use crate::package::Package;
use crate::render::{self, Build, Built};

/// Finds the programs, and holds the limit on how many run at once.
pub(crate) struct Tools {}

/// What a chart sees as `.Release.IsUpgrade` and `.Release.Revision`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ReleaseState {
    pub is_upgrade: bool,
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

impl Tools {
    pub fn new() -> Self {
        Self {}
    }

    /// Runs each build. Without a cluster, `lookup` finds nothing and Capabilities are Helm's built-in ones.
    pub async fn build(
        &self,
        _package: &Package,
        builds: &[Build],
        _release: ReleaseState,
        _cluster: Option<ClusterAccess<'_>>,
    ) -> Result<Vec<Built>, BuildError> {
        if builds.is_empty() {
            return Ok(Vec::new());
        }
        Err(BuildError { error: render::Error::failed("charts cannot be built yet"), is_transient: false })
    }
}
