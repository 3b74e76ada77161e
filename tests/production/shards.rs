//! Controllers that share a cluster's parents by label.

use serde_json::{Value, json};

use super::{author, identity, writes};
use crate::support::command::assert_contains;
use crate::support::parent::{Parent, condition};
use crate::support::scene::{API, Scene, annotated, config_map, deployment};
use crate::support::world::{Controller, World, until};

const LABEL: &str = "rollcall.dev/shard";

fn shard(world: &World, name: &str, selector: &str) -> Controller {
    let args = ["--leader-elect", "--lease-duration", "60", "--selector", selector];
    let shard = Controller::start(&identity(world, name), &args);
    until("the shard to lead", || shard.metric("rollcall_leader") == 1.0);
    shard
}

fn scene(world: &World) -> Scene<'_> {
    let scene = Scene::within(world, "sharded");
    let job = "---\napiVersion: batch/v1\nkind: Job\nmetadata:\n  name: NAME\n\
               spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: busybox}]}}}\n";
    let once = annotated(&config_map("NAME", "1"), "rollcall.dev/apply: once");
    let template = (deployment("NAME", "1", "nginx") + job + &once).replace("NAME", "\"{{ parent.name }}\"");
    scene.bundle(&[("all.yaml.tera", &template)]);
    scene
}

fn is_of_children(resource: &str) -> bool {
    ["deployments", "jobs", "configmaps"].contains(&resource)
}

fn release<'a>(scene: &Scene<'a>, name: &str, shard: &str) -> Parent<'a> {
    let metadata = json!({"name": name, "labels": {LABEL: shard}});
    let object = json!({"apiVersion": "rollcall.dev/v1alpha1", "kind": "AddonRelease", "metadata": metadata, "spec": {"bundle": "sharded"}});
    Parent::create(scene.world, &format!("{API}/namespaces/sharded/addonreleases"), &object)
}

/// Moves the parent called `moved`, and checks that its children follow undisturbed and are watched from there.
fn move_to(scene: &Scene<'_>, parent: &Parent<'_>, shard: Value) {
    let running = || {
        let objects = ["Deployment", "Job", "ConfigMap", "Pod"].into_iter().flat_map(|kind| scene.list(kind));
        Vec::from_iter(objects.map(|object| (object["metadata"]["uid"].clone(), object["spec"].clone())))
    };
    let child_writes =
        || writes(scene.world).iter().filter(|write| is_of_children(&write.resource) && write.code < 300).count();
    let (before, seen, written) = (running(), parent.history().len(), child_writes());
    parent.patch(json!({"metadata": {"labels": {LABEL: shard}}}));
    for kind in ["Deployment", "Job", "ConfigMap"] {
        scene.find_where(kind, "moved", |child| child["metadata"]["labels"][LABEL] == shard);
    }
    parent.ready();
    assert_eq!(running(), before);
    for state in &parent.history()[seen..] {
        assert_eq!(condition(state, "Ready")["status"], "True", "{:#}", state["status"]);
    }
    assert!(!writes(scene.world).iter().any(|write| write.verb == "delete"));

    let pod = scene.list("Pod").into_iter().find(|pod| pod["metadata"]["labels"]["app"] == "moved").unwrap();
    let fail = |how: Value| {
        let patch = json!({"metadata": {"annotations": {"sandbox.rollcall.dev/fail": how}}});
        scene.patch("Pod", pod["metadata"]["name"].as_str().unwrap(), patch);
    };
    fail("NeverReady".into());
    parent.says("ManifestsNotReady", "Deployment/sharded/moved");
    fail(Value::Null);
    parent.ready();
    assert_eq!(child_writes() - written, 3);
}

#[test]
fn shards_serve_their_own_parents_and_watch_their_own_children() {
    let world = World::new();
    let scene = scene(&world);
    let [a, b] = ["a", "b"].map(|name| shard(&world, name, &format!("{LABEL}={name}")));
    let [first, second, nobodys] =
        [("first", "a"), ("second", "b"), ("nobodys", "c")].map(|(name, shard)| release(&scene, name, shard));
    // Parents share a watch, so a shard that reports on this later change has seen the parent that is nobody's.
    for parent in [&first, &second] {
        parent.ready();
        parent.set(json!({"channel": "stable"}));
        parent.ready();
    }
    assert_eq!(
        scene.world.get("/apis/coordination.k8s.io/v1/namespaces/default/leases").unwrap()["items"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    for write in writes(&world).iter().filter(|write| write.namespace == "sharded" && write.resource != "events") {
        assert_eq!(author(write), if write.name == "first" { "a" } else { "b" }, "{write:?}");
    }
    assert_eq!(nobodys.now()["status"], json!({"observedGeneration": -1}));
    let counts = || world.get(&format!("{API}/addonbundles/sharded")).unwrap()["status"]["parents"].take();
    until("the bundle to count every shard's parents", || counts() == json!({"total": 3, "updated": 2, "ready": 2}));

    until("each shard to count its own children", || {
        [&a, &b].map(|shard| shard.metric("rollcall_children")) == [3.0, 3.0]
    });
    let mut reads = world.requests();
    reads.retain(|request| is_of_children(&request.resource) && ["list", "watch"].contains(&&*request.verb));
    assert!(reads.len() >= 12, "{reads:#?}");
    reads.iter().for_each(|read| assert_contains(&read.uri, &format!("shard%3D{}", author(read))));

    first.delete();
    assert_eq!(["Deployment", "Job", "ConfigMap"].map(|kind| scene.get(kind, "first")), [None, None, None]);
}

#[test]
fn a_move_between_shards_disturbs_nothing() {
    let world = World::new();
    let scene = scene(&world);
    let selectors = [("a", format!("{LABEL} in (a,c)")), ("b", format!("{LABEL}=b")), ("rest", format!("!{LABEL}"))];
    let shards = selectors.map(|(name, selector)| shard(&world, name, &selector));
    let parent = release(&scene, "moved", "a");
    parent.ready();
    for (label, suspend, children) in [
        (json!("b"), false, [0.0, 3.0, 0.0]),
        (Value::Null, false, [0.0, 0.0, 3.0]),
        (json!("a"), false, [3.0, 0.0, 0.0]),
        (json!("c"), false, [3.0, 0.0, 0.0]),
        (json!("b"), true, [0.0, 3.0, 0.0]),
    ] {
        parent.set(json!({"suspend": suspend}));
        parent.ready();
        move_to(&scene, &parent, label);
        until("the metrics to follow", || shards.each_ref().map(|shard| shard.metric("rollcall_children")) == children);
    }
    parent.delete();
    assert_eq!(["Deployment", "Job", "ConfigMap"].map(|kind| scene.get(kind, "moved")), [None, None, None]);
}
