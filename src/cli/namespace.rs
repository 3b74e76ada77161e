//! Creates the namespace that a command is about to write in.

use anyhow::Context;
use serde_json::json;

use super::output;
use crate::cluster::{Cluster, Resource};

pub(super) async fn ensure_exists(cluster: &Cluster, name: &str) -> anyhow::Result<()> {
    let namespaces = Resource::namespaces();
    // Errors are ignored: a user who may not read the namespace may still be allowed to install in it.
    let Ok(None) = cluster.get(&namespaces, "", name).await else { return Ok(()) };
    let shown = output::inert(&format!("Namespace {name}"));
    match cluster.create(&namespaces, &json!({"metadata": {"name": name}})).await {
        Ok(_) => Ok(output::print(&format!("{shown} created\n"))?),
        Err(error) if error.is_conflict() => Ok(()),
        Err(error) => Err(error).with_context(|| format!("cannot write {shown}")),
    }
}
