//! Limits on a whole repository. All its versions are loaded at once, and a few bytes of aliases fill one version's
//! limits, so the size of the source does not bound the total.

use crate::manifest::yaml::MAX_NODES;
use crate::manifest::{Problem, Usage};

const MAX_TOTAL_NODES: usize = 10 * MAX_NODES;
const MAX_TOTAL_COPIED: usize = 256 << 20;
/// Lower, because settings stay in memory as trees, while manifests are kept as text.
const MAX_SETTINGS_NODES: usize = 2 * MAX_NODES;
const MAX_TOTAL_UNPACKED: usize = 256 << 20;

#[derive(Default)]
pub(super) struct RepositoryUsage {
    total: Usage,
    settings_nodes: usize,
    /// The bytes of charts that were archives.
    pub unpacked: usize,
}

impl RepositoryUsage {
    pub fn add(&mut self, usage: Usage) {
        self.total += usage;
    }

    pub fn add_settings(&mut self, usage: Usage) {
        self.settings_nodes += usage.nodes;
        self.add(usage);
    }

    pub fn check(&self) -> Result<(), Problem> {
        let excess = if self.total.nodes > MAX_TOTAL_NODES {
            format!("hold more than {MAX_TOTAL_NODES} keys and values")
        } else if self.total.copied > MAX_TOTAL_COPIED {
            format!("have aliases that expand to more than {} MiB", MAX_TOTAL_COPIED >> 20)
        } else if self.settings_nodes > MAX_SETTINGS_NODES {
            format!("hold more than {MAX_SETTINGS_NODES} keys and values in their settings")
        } else if self.unpacked > MAX_TOTAL_UNPACKED {
            format!("have charts that unpack to more than {} MiB", MAX_TOTAL_UNPACKED >> 20)
        } else {
            return Ok(());
        };
        Err(Problem::new("packages", None, format!("together, the versions and channels {excess}; remove old ones")))
    }
}
