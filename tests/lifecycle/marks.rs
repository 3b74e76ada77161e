//! Labels and finalizers that someone has removed.

use serde_json::json;

use super::*;
use crate::support::scene::config_map;
use crate::support::world::World;

#[test]
fn a_child_that_lost_its_marks_is_still_pruned_and_deleted() {
    let world = World::new();
    let controller = world.controller(&[]);
    let scene = Scene::within(&world, "unmarked");
    let strip = |name: &str, marks: Value| scene.patch("ConfigMap", name, json!({"metadata": marks}));
    let dropped = ["unlabelled", "unannotated", "replaced"].map(|name| config_map(name, "1")).concat();
    let parent = scene.installed(&(config_map("last", "1") + &droppable(&dropped)), json!({}));

    // Suspended, so that nothing is repaired before it is dropped.
    parent.set(json!({"suspend": true}));
    parent.ready();
    strip("unlabelled", json!({"labels": null}));
    strip("unannotated", json!({"annotations": null}));
    scene.delete("ConfigMap", "replaced");
    scene.apply(&config_map("replaced", "theirs"));
    parent.says("Suspended", "");
    parent.set(json!({"suspend": false, "values": {"drop": true}}));
    parent.ready();
    let left = ["unlabelled", "unannotated", "replaced"].map(|name| scene.get("ConfigMap", name).is_some());
    assert_eq!(left, [false, false, true]);

    drop(controller);
    strip("last", json!({"labels": null}));
    parent.start_deleting("Background");
    let _controller = world.controller(&[]);
    parent.until_gone();
    assert_eq!((scene.get("ConfigMap", "last"), scene.value("replaced")), (None, json!("theirs")));
}

#[test]
fn a_wiped_finalizer_is_restored_even_while_the_render_fails() {
    let scene = Scene::new("wiped");
    let parent = scene.installed(&config_map("a", "1"), json!({}));
    scene.template("{% broken");
    parent.says("RenderFailed", "");
    parent.patch(json!({"metadata": {"finalizers": null}}));
    parent.until("the finalizer", |parent| parent["metadata"]["finalizers"] == json!(["rollcall.dev/finalizer"]));
    parent.delete();
    assert_eq!(scene.get("ConfigMap", "a"), None);
}

#[test]
fn a_move_between_shards_is_not_drift_and_a_parent_without_a_shard_is_named() {
    let world = World::new();
    let scene = Scene::within(&world, "moving");
    let controller = world.controller(&["--selector", "shard in (a,b)"]);
    scene.template(&config_map("a", "1"));
    let parent = scene.release(json!({}));
    let named = |line: &str| line.contains("WARN") && line.contains("AddonRelease moving/app");
    crate::support::world::until("a warning", || controller.log().lines().any(named));
    let bundle = scene.bundle_reason("RolledOut", "Progressing").to_string();
    assert!(bundle.contains("no controller has reported on AddonRelease moving/app"), "{bundle}");

    for shard in ["a", "b"] {
        parent.patch(json!({"metadata": {"labels": {"shard": shard}}}));
        scene.find_where("ConfigMap", "a", |map| map["metadata"]["labels"]["shard"] == shard);
    }
    let log = controller.log();
    assert!(log.contains("moving to this shard") && !log.contains("drift"), "{log}");
}
