//! Rollcall's own objects in a cluster, as `bootstrap`, `check` and `--local` see them.

pub(super) mod access;
pub(super) mod crds;
pub(super) mod leader;

use std::sync::Arc;

use serde_json::Value;

use crate::cluster::Resource;
use crate::manifest::Object;

pub(super) const NAMESPACE: &str = crate::stored::DEFAULT_NAMESPACE;
pub(super) const DEPLOYMENT: &str = "rollcall";

pub(super) fn deployments() -> Arc<Resource> {
    Resource::known("apps/v1", "Deployment", "deployments")
}

/// The controller's container in its Deployment, or null.
pub(super) fn container(deployment: &Value) -> &Value {
    let mut containers = deployment["spec"]["template"]["spec"]["containers"].items().iter();
    containers.find(|container| container["name"] == "controller").unwrap_or(&Value::Null)
}
