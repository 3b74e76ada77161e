//! What a leader says of itself on its Lease, for `rollcall check`.

use serde::{Deserialize, Serialize};

pub(crate) const LEADER_ANNOTATION: &str = "rollcall.dev/leader";
/// The name of the Lease of a controller for the whole cluster. A shard's has a dash and a hash after it.
pub(crate) const LEASE_NAME: &str = "rollcall";
const FORMAT: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LeaderInfo {
    format: u32,
    /// A controller that writes no such annotation leaves the last leader's in place.
    holder: String,
    pub version: String,
    /// Those that some packages or sources need, and that the controller did not find.
    pub missing_programs: Vec<String>,
}

impl LeaderInfo {
    pub fn new(holder: &str, missing_programs: Vec<String>) -> Self {
        Self { format: FORMAT, holder: holder.to_owned(), version: super::VERSION.to_owned(), missing_programs }
    }

    /// None unless the annotation is this holder's, and in a known format.
    #[cfg(feature = "cli")]
    pub fn parse(annotation: &str, holder: &str) -> Option<Self> {
        serde_json::from_str(annotation).ok().filter(|info: &Self| info.format == FORMAT && info.holder == holder)
    }
}
