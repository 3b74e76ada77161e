//! What must outlive the controller: renders that cannot be made again, and packages that parents still use.
//!
//! Each is a record in [`Storage`], which keeps it in Secrets of the state namespace. [`Builder`] makes the content of
//! a parent's next record, also when the last one is lost or is Helm's. The controller and `diff` share all of this.

mod builder;
mod encoding;
mod history;
mod live_values;
mod package;
mod render;
mod storage;
mod takeover;

pub(crate) use builder::{BuildFailure, Builder, Origin, Output, Previous, UPGRADE_WITHOUT_RECORD};
pub(crate) use encoding::{Listed, Subject, Version};
pub(crate) use history::{HistoryContent, HistorySummary, Unrestorable, check_generated, find_entry, read_entry};
pub(crate) use package::{PackageContent, PackageSummary};
pub(crate) use render::{RenderContent, RenderSummary, digest};
pub(crate) use storage::{Error, Read, Storage};
pub(crate) use takeover::is_takeover;

/// The state namespace of a controller that runs outside a pod.
pub(crate) const DEFAULT_NAMESPACE: &str = "rollcall-system";
