//! Failures that pass are neither remembered nor retried in a tight loop.

use serde_json::json;

use super::Rig;
use crate::support::proxy::Fault;
use crate::support::scene::{annotated, config_map};

#[test]
fn a_failed_read_of_a_storage_class_is_not_remembered() {
    let rig = Rig::new("class-unread");
    rig.scene.world.apply(
        "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: lazy},
          provisioner: example.com/lazy, volumeBindingMode: WaitForFirstConsumer}",
    );
    let reads = rig.inject("GET", &["/storageclasses/lazy"], Fault::Status(500), usize::MAX);
    let claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {
        storageClassName: lazy, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";
    let consumer = annotated(&config_map("consumer", "1"), "rollcall.dev/wave: '1'");
    rig.scene.bundle(&[("claim.yaml", claim), ("consumer.yaml", &consumer)]);
    let parent = rig.scene.release(json!({}));
    parent.says("ManifestsNotReady", "waits for wave 0");
    reads.until(1);
    rig.heal();
    parent.ready();
}

#[test]
fn a_refused_read_of_values_is_tried_again() {
    let rig = Rig::new("values-unread");
    rig.scene.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: v}, data: {values.yaml: 'text: a'}}");
    let reads = rig.inject("GET", &["/values-unread/configmaps/v"], Fault::Status(403), usize::MAX);
    rig.scene.bundle(&[("a.yaml.tera", &config_map("a", "{{ values.text }}"))]);
    let parent = rig.scene.release(json!({"valuesFrom": [{"kind": "ConfigMap", "name": "v"}]}));
    parent.says("SourceNotReady", "injected 403");
    reads.until(3);
    rig.heal();
    parent.ready();
}

#[test]
fn a_broken_watch_requeues_its_parents_with_backoff() {
    let rig = Rig::new("watch-backoff");
    let watches = rig.inject("GET", &["/podtemplates?", "watch=true"], Fault::CutBefore, usize::MAX);
    let template = "{apiVersion: v1, kind: PodTemplate, metadata: {name: a},
        template: {spec: {containers: [{name: main, image: nginx}]}}}";
    rig.scene.bundle(&[("a.yaml", template)]);
    let parent = rig.scene.release(json!({}));
    parent.says("AwaitingStatus", "a watch is broken");

    // The watch backs off too, so its next two attempts are at least 7 s apart in all.
    let reconciles = || rig.controller.metric("rollcall_reconciles_total");
    let before = reconciles();
    watches.until(watches.count().max(6) + 2);
    let requeues = reconciles() - before;
    assert!(requeues <= 5.0, "{requeues} reconciles");
    rig.heal();
    parent.ready();
}
