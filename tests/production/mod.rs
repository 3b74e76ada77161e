//! The controller as it is deployed and operated, and as a library.

mod bootstrap;
mod deploy;
mod gitops;
mod leader;
mod library;
mod shards;
#[path = "../../examples/operator/website.rs"]
pub mod website;

use std::path::PathBuf;

use rollcall::sandbox::Request;

use crate::support::world::{World, is_write};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn read(path: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/{path}")).unwrap()
}

/// A kubeconfig with a ServiceAccount's token.
fn kubeconfig_of(world: &World, namespace: &str, account: &str) -> PathBuf {
    let token = world.kubectl(&format!("-n {namespace} create token {account}"));
    let path = world.sandbox.kubeconfig().with_file_name(format!("kubeconfig-{account}"));
    world.sandbox.write_kubeconfig(&path, &format!("https://{}", world.sandbox.server()), Some(token.trim())).unwrap();
    path
}

/// Likewise for a new account that may do anything, by which the audit log tells one controller from another.
fn identity(world: &World, name: &str) -> PathBuf {
    world.kubectl(&format!("create serviceaccount {name}"));
    world.kubectl(&format!(
        "create clusterrolebinding {name} --clusterrole=cluster-admin --serviceaccount=default:{name}"
    ));
    kubeconfig_of(world, "default", name)
}

fn author(request: &Request) -> &str {
    request.user.rsplit(':').next().unwrap()
}

/// The controllers' writes, Leases aside, in the order in which they arrived.
fn writes(world: &World) -> Vec<Request> {
    let mut writes = world.requests();
    writes.retain(|request| is_write(request) && request.resource != "leases");
    writes.sort_by_key(|request| request.received);
    writes
}
