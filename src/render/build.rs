//! What a render needs from outside programs, and what they gave.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Error, Input};
use crate::package::Package;

/// One run of an outside program that a render needs. Equal builds of one package content are the same input.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) enum Build {
    /// `path` is empty for a package that is a chart. A null in `values` deletes the chart's default.
    Chart {
        path: String,
        content_digest: String,
        release: String,
        namespace: String,
        values: Value,
    },
    Kustomization {
        path: String,
        content_digest: String,
    },
}

impl Build {
    pub fn is_chart(&self) -> bool {
        matches!(self, Self::Chart { .. })
    }
}

/// What that run gave. This is what is stored, so its serde form is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Built {
    /// YAML, in which a `# Source:` line names the file that each document came from.
    pub manifest: String,
    /// Likewise.
    pub hooks: String,
    pub notes: String,
}

/// The runs that [`super::render_built`] needs the results of, in its order. Most packages need none.
pub(crate) fn builds(_package: &Package, _input: &Input) -> Result<Vec<Build>, Error> {
    Ok(Vec::new())
}
