//! What a kubelet, a storage provisioner and a cloud would do, done only in the API.

mod addresses;
mod container;
mod control;
mod kubelet;
mod pod;
mod references;
mod script;
mod storage;
#[cfg(test)]
mod tests;
mod wording;

use std::hash::{DefaultHasher, Hash, Hasher};

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::task::JoinSet;

use control::control;

const NAME: &str = "sandbox";
const ADDRESS: &str = "127.1.0.1";

/// Registers the node. It works until the tasks are dropped.
pub(super) async fn start(client: Client) -> kube::Result<JoinSet<()>> {
    register(&client).await?;
    Api::<StorageClass>::all(client.clone()).patch("standard", &apply(), &Patch::Apply(storage::class())).await?;
    let mut tasks = JoinSet::new();
    tasks.spawn(control(client.clone(), format!("spec.nodeName={NAME}"), kubelet::sync));
    tasks.spawn(control(client.clone(), String::new(), storage::serve));
    tasks.spawn(control(client.clone(), String::new(), storage::reclaim));
    tasks.spawn(control(client.clone(), "spec.type=LoadBalancer".into(), addresses::serve_service));
    tasks.spawn(control(client, String::new(), addresses::serve_ingress));
    Ok(tasks)
}

async fn register(client: &Client) -> kube::Result<()> {
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let room = json!({"cpu": "1000", "memory": "4Ti", "ephemeral-storage": "100Ti", "pods": "100000"});
    let now = Time(jiff::Timestamp::now());
    let node = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": NAME,
            "labels": {
                "kubernetes.io/hostname": NAME,
                "kubernetes.io/os": "linux",
                "kubernetes.io/arch": arch,
                "topology.kubernetes.io/region": NAME,
                "topology.kubernetes.io/zone": NAME,
            },
        },
        "status": {
            "capacity": room,
            "allocatable": room,
            "addresses": [{"type": "InternalIP", "address": ADDRESS}],
            "nodeInfo": {
                "operatingSystem": "linux",
                "architecture": arch,
                "kubeletVersion": format!("v{}", super::programs::KUBERNETES_VERSION),
                "containerRuntimeVersion": "simulated://0",
            },
            "conditions": [{
                "type": "Ready",
                "status": "True",
                "reason": "KubeletReady",
                "message": "this node is simulated: no container runs",
                "lastHeartbeatTime": now,
                "lastTransitionTime": now,
            }],
        },
    });
    let nodes = Api::<Node>::all(client.clone());
    nodes.patch(NAME, &apply(), &Patch::Apply(&node)).await?;
    nodes.patch_status(NAME, &apply(), &Patch::Apply(&node)).await?;
    // Admission taints a new node as not ready, for a controller to undo that does not run here.
    nodes.patch(NAME, &PatchParams::default(), &Patch::Merge(json!({"spec": {"taints": null}}))).await?;
    Ok(())
}

fn apply() -> PatchParams {
    PatchParams::apply("rollcall-sandbox").force()
}

/// For names and addresses that come out the same each time, so that the node keeps no state.
fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
