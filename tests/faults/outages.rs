//! Parts of the control plane that are down.

use serde_json::json;

use crate::support::parent::is_stalled;
use crate::support::scene::{Scene, config_map, deployment};
use crate::support::world::{RUNTIME, World, is_write};

#[test]
fn a_broken_api_service_stops_only_the_children_that_it_serves() {
    let world = World::new();
    let scene = Scene::within(&world, "aggregated");
    world.apply(
        "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.broken.example.com}, spec: {
           group: broken.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 100,
           insecureSkipTLSVerify: true, service: {namespace: aggregated, name: absent}}}",
    );
    world.kubectl("wait --for=condition=Available=False --timeout=120s apiservice/v1.broken.example.com");
    let _controller = world.controller(&[]);
    scene.barrier();

    let widget =
        "{% if values.widget %}{apiVersion: broken.example.com/v1, kind: Widget, metadata: {name: w} }{% endif %}";
    scene.bundle(&[("a.yaml", &config_map("a", "1")), ("widget.yaml.tera", widget)]);
    let parent = scene.release(json!({"values": {"widget": false}}));
    parent.ready();
    parent.delete();

    let parent = scene.release_named("needy", json!({"values": {"widget": true}}));
    let status = parent.says("ApplyFailed", "cannot look up broken.example.com/v1");
    assert!(!is_stalled(&status) && status["summary"] == "1/2", "{status:#}");
    // Whether there are Widgets to delete cannot be known, and the parent says so.
    parent.start_deleting("Background");
    parent.says("Terminating", "cannot look for children of kind Widget.broken.example.com");
    scene.until_gone("ConfigMap", "a");
    world.kubectl("delete apiservice/v1.broken.example.com");
    parent.until_gone();
}

#[test]
fn a_restart_of_the_api_server_costs_no_write_and_stops_nothing() {
    let world = World::new();
    let (scene, mut controller) = (Scene::within(&world, "restarted"), world.controller(&[]));
    scene.bundle(&[
        ("a.yaml", &config_map("a", "1")),
        ("web.yaml.tera", &deployment("web", "0", "nginx:{{ values.tag }}")),
    ]);
    let parent = scene.release(json!({"values": {"tag": "1"}}));
    parent.ready();
    scene.barrier();
    let before = (parent.now(), jiff::Timestamp::now());

    RUNTIME.block_on(world.sandbox.restart_api_server()).unwrap();
    scene.barrier();
    // A change that needs no repair. Only a Deployment watch that is open again can deliver it.
    controller.reconciles_after(1, || scene.kubectl("label deployment web touched=yes"));
    assert_eq!(parent.now()["metadata"], before.0["metadata"]);
    assert!(!scene.requests().iter().any(|request| request.received > before.1 && is_write(request)));

    scene.delete("Deployment", "web");
    scene.find("Deployment", "web");
    parent.set(json!({"values": {"tag": "2"}}));
    parent.ready();
    parent.delete();
    assert_eq!(controller.exit_code(), None);
}
