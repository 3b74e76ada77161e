//! Plays the external provisioner and resizer of every StorageClass. The real controllers decide when, and do the binding.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};

use super::apply;
use super::control::{Requeue, write_status};
use crate::manifest::quantity::Quantity;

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

pub(super) async fn serve(client: Client, claim: Arc<PersistentVolumeClaim>) -> kube::Result<Requeue> {
    match claim.spec.as_ref().and_then(|spec| spec.volume_name.as_deref()) {
        Some(volume) => resize(client, &claim, volume).await,
        None => provision(client, &claim).await,
    }
}

/// Admission has checked that the class allows it. A volume of another driver is left to whoever plays that one.
async fn resize(client: Client, claim: &PersistentVolumeClaim, volume: &str) -> kube::Result<Requeue> {
    let request = claim.spec.as_ref().and_then(|spec| spec.resources.as_ref()?.requests.as_ref()?.get("storage"));
    let capacity = claim.status.as_ref().and_then(|status| status.capacity.as_ref()?.get("storage"));
    let (Some(request), Some(capacity)) = (request, capacity) else { return Ok(None) };
    let volumes = Api::<PersistentVolume>::all(client.clone());
    let is_ours =
        |volume: PersistentVolume| volume.spec.and_then(|spec| spec.csi).is_some_and(|it| it.driver == DRIVER);
    if Quantity::parse(&request.0) > Quantity::parse(&capacity.0) && volumes.get_opt(volume).await?.is_some_and(is_ours)
    {
        let grown = json!({"capacity": {"storage": request}});
        volumes.patch(volume, &PatchParams::default(), &Patch::Merge(json!({"spec": grown}))).await?;
        write_status(&client, claim, grown).await?;
    }
    Ok(None)
}

async fn provision(client: Client, claim: &PersistentVolumeClaim) -> kube::Result<Requeue> {
    // The binder sets this once the class exists and, if the class waits for one, a consumer has a node.
    let provisioner = claim.annotations().get("volume.kubernetes.io/storage-provisioner");
    let (Some(provisioner), Some(spec), None) = (provisioner, &claim.spec, &claim.metadata.deletion_timestamp) else {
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
