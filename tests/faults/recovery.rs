//! Failures that pass are neither remembered nor retried in a tight loop.

use rollcall::controller::{Controller, Error};
use serde_json::json;

use super::{Rig, inject};
use crate::support::proxy::Fault;
use crate::support::scene::{Scene, annotated, config_map};
use crate::support::world::{PATIENCE, RUNTIME, World, until};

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

#[test]
fn a_background_task_that_panics_stops_the_controller() {
    // The answer is awaited by the task that asked, so this panics inside the first watch.
    let service = tower::service_fn(|_: http::Request<kube::client::Body>| async {
        let answer: Result<http::Response<kube::client::Body>, std::io::Error> = Err(std::io::ErrorKind::Other.into());
        assert!(answer.is_ok(), "on purpose");
        answer
    });
    let run = async { Controller::new(kube::Client::new(service, "default")).run(std::future::pending()).await };
    let stopped = RUNTIME.block_on(async { tokio::time::timeout(*PATIENCE, run).await }).expect("it went on running");
    assert!(matches!(&stopped, Err(Error::TaskPanicked(task)) if task.starts_with("the watch of ")), "{stopped:?}");
}

#[test]
fn a_rollout_s_package_is_stored_after_a_write_or_a_delete_that_failed() {
    // Its stored state would disturb the rigs that follow.
    let world = World::new();
    let (proxy, scene) = (world.proxy(), Scene::within(&world, "package-retry"));
    let _controller = crate::support::world::Controller::start(proxy.kubeconfig(), &[]);
    let writes = inject(&proxy, "POST", &["/secrets?"], Fault::Status(500), 1);
    let publish = |value: &str| {
        let source = json!({"files": {"a.yaml": config_map("a", value)}});
        scene.bundle_with("package-retry", json!({"source": source, "rollout": {"stages": [{"name": "all"}]}}));
        scene.bundle_reason("RolledOut", "RolledOut");
    };
    let stored = || {
        let secrets = world.get("/api/v1/namespaces/rollcall-system/secrets").unwrap();
        Vec::from_iter(secrets["items"].as_array().unwrap().iter().map(|it| it["metadata"]["name"].clone()))
    };
    publish("1");
    assert!(writes.count() >= 2, "the status must wait for a write that succeeds");
    let first = stored().remove(0);

    // The delete takes effect, but the controller never learns that.
    inject(&proxy, "DELETE", &["/secrets/"], Fault::CutAfter, usize::MAX);
    publish("2");
    until("the first package to go", || !stored().contains(&first));
    publish("1");
    assert!(stored().contains(&first), "a package that is needed again must be stored again");
}
