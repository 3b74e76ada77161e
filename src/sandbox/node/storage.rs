//! Plays the external provisioner of every StorageClass. The real controllers decide when, and do the binding.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{DeleteParams, Patch};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};

use super::apply;
use super::control::Requeue;

const DRIVER: &str = "sandbox.rollcall.dev";

pub(super) fn class() -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
        "provisioner": DRIVER,
        "volumeBindingMode": "Immediate",
    })
}

pub(super) async fn provision(client: Client, claim: Arc<PersistentVolumeClaim>) -> kube::Result<Requeue> {
    // The binder sets this once the class exists and, if the class waits for one, a consumer has a node.
    let provisioner = claim.annotations().get("volume.kubernetes.io/storage-provisioner");
    let unbound = claim.spec.as_ref().filter(|spec| spec.volume_name.is_none());
    let (Some(provisioner), Some(spec), None) = (provisioner, unbound, &claim.metadata.deletion_timestamp) else {
        return Ok(None);
    };
    let Some(class) = &spec.storage_class_name else { return Ok(None) };
    let class = Api::<StorageClass>::all(client.clone()).get(class).await?;
    let name = format!("pvc-{}", claim.uid().unwrap_or_default());
    let mut claim_ref = claim.object_ref(&());
    claim_ref.resource_version = None;
    let volume = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": provisioner}},
        "spec": {
            "capacity": spec.resources.as_ref().map(|resources| &resources.requests),
            "accessModes": spec.access_modes,
            "volumeMode": spec.volume_mode,
            "storageClassName": class.name_any(),
            "persistentVolumeReclaimPolicy": class.reclaim_policy,
            "claimRef": claim_ref,
            "csi": {"driver": DRIVER, "volumeHandle": name},
        },
    });
    Api::<PersistentVolume>::all(client).patch(&name, &apply(), &Patch::Apply(volume)).await?;
    Ok(None)
}

pub(super) async fn reclaim(client: Client, volume: Arc<PersistentVolume>) -> kube::Result<Requeue> {
    let released = volume.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Released"));
    let disposable = volume.spec.as_ref().is_some_and(|spec| {
        spec.csi.as_ref().is_some_and(|csi| csi.driver == DRIVER)
            && spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete")
    });
    if released && disposable && volume.metadata.deletion_timestamp.is_none() {
        Api::<PersistentVolume>::all(client).delete_opt(&volume.name_any(), &DeleteParams::default()).await?;
    }
    Ok(None)
}
