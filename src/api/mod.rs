//! Rollcall's resources: bundles, parents and their status.

#[cfg(feature = "controller")]
pub(crate) mod bundle;
#[cfg(feature = "controller")]
mod bundle_status;
mod condition;
#[cfg(feature = "controller")]
pub(crate) mod crd;
pub(crate) mod history;
#[cfg(feature = "controller")]
pub(crate) mod leader_info;
#[cfg(feature = "cli")]
pub(crate) mod local;
#[cfg(feature = "controller")]
pub(crate) mod parent;
#[cfg(feature = "controller")]
pub(crate) mod repeat;
#[cfg(feature = "controller")]
pub(crate) mod rollout;
#[cfg(feature = "controller")]
pub(crate) mod schema;
mod status;

pub(crate) use crate::manifest::kinds::{GROUP, READY, STALLED};
pub(crate) use condition::whole_seconds;
pub use condition::{Condition, ConditionStatus};
pub use status::{ChildStatus, Phase, Status};

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
pub(crate) const API_VERSION: &str = "rollcall.dev/v1alpha1";
pub(crate) const BUNDLE: &str = "AddonBundle";
pub(crate) const RELEASE: &str = "AddonRelease";
pub(crate) const CLUSTER_RELEASE: &str = "ClusterAddonRelease";
pub(crate) const FIELD_MANAGER: &str = "rollcall";
pub(crate) const FINALIZER: &str = "rollcall.dev/finalizer";

/// On a parent or a bundle. Each new value makes what has failed be tried again.
pub(crate) const RETRY_ANNOTATION: &str = "rollcall.dev/retry";

pub(crate) const ROLLED_OUT: &str = "RolledOut";
/// True while a bundle's rollout is under way. It is how kstatus tells that an object is in progress.
pub(crate) const RECONCILING: &str = "Reconciling";

const DURATION_PATTERN: &str = r"^([0-9]{1,4}h)?([0-9]{1,4}m)?([0-9]{1,5}s)?$";

/// Reads a field that matches [`DURATION_PATTERN`].
fn duration(text: Option<&str>) -> Option<std::time::Duration> {
    text?.parse().ok().map(jiff::SignedDuration::unsigned_abs)
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
