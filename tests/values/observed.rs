//! One child's field goes into another.

use serde_json::{Value, json};

use super::Gadgets;
use crate::support::parent::condition;
use crate::support::scene::{Scene, config_map};
use crate::support::world::{World, is_write};

const SETTINGS: &str = "observedState:
  - {field: a.out, child: {kind: Gadget, name: a}, value: status.output}
  - {field: b.out, child: {kind: Gadget, name: b}, value: status.output}";

#[test]
fn a_chain_converges_with_one_apply_each_and_passes_a_change_on_before_it_is_ready_again() {
    let world = World::new();
    let (scene, controller) = (Scene::within(&world, "chain"), world.controller(&[]));
    let gadgets = Gadgets::define(&scene);
    scene.bundle(&[("old.yaml", &config_map("old", "1"))]);
    let parent = scene.release(json!({}));
    parent.ready();
    scene.bundle(&[
        ("rollcall.yaml", SETTINGS),
        ("a.yaml", &gadgets.document("a", "start")),
        ("b.yaml.tera", &gadgets.document("b", "{{ observed.a.out }}")),
        ("c.yaml.tera", &gadgets.document("c", "{{ observed.b.out }}")),
        ("d.yaml.tera", &config_map("optional", "{{ observed.a.out | default(value='none') }}")),
    ]);
    parent.says("ManifestsNotReady", "b.yaml.tera waits for observed.a.out, which is `status.output` of Gadget a");
    assert_eq!(scene.find("ConfigMap", "optional")["data"]["value"], "none");
    gadgets.answer("a", "start", json!("a1"));
    assert!(scene.find(&gadgets.kind, "b").is_object() && scene.get("ConfigMap", "old").is_some());
    gadgets.answer("b", "a1", json!("b1"));
    gadgets.answer("c", "b1", json!("c1"));
    parent.ready();
    assert!(scene.get("ConfigMap", "old").is_none());
    controller.until_idle(1);
    let applies = || scene.requests().iter().filter(|it| it.resource == "gadgets" && is_write(it)).count();
    assert_eq!(applies(), 3);

    let seen = parent.history().len();
    gadgets.answer("a", "start", json!("a2"));
    parent.says("ManifestsNotReady", "an observed field has changed");
    gadgets.answer("b", "a2", json!("b2"));
    scene.find_where(&gadgets.kind, "c", |gadget| gadget["spec"]["input"] == "b2");
    controller.until_idle(1);
    assert!(parent.history()[seen..].iter().all(|state| condition(state, "Ready")["status"] == "False"));
    gadgets.answer("c", "b2", json!("c2"));
    parent.ready();

    controller.until_idle(1);
    drop(controller);
    let writes = || world.requests().iter().filter(|request| is_write(request)).count();
    let (before, controller) = (writes(), world.controller(&[]));
    controller.until_idle(1);
    assert_eq!((writes(), applies()), (before, 5));

    gadgets.answer("a", "start", Value::Null);
    parent.says("ManifestsNotReady", "b.yaml.tera waits for observed.a.out");
    scene.witness("ConfigMap", "optional");
    assert_eq!((scene.find(&gadgets.kind, "b")["spec"]["input"].take(), applies()), (json!("a2"), 5));
}

#[test]
fn a_template_sees_the_cluster_s_version_and_apis() {
    let scene = Scene::new("observed-cluster");
    let text = "{{ cluster.version }} {{ 'rollcall.dev/v1alpha1' in cluster.apis }} {{ 'none/v1' in cluster.apis }}";
    scene.bundle(&[("a.yaml.tera", &config_map("a", text))]);
    scene.release(json!({})).ready();
    let version = scene.world.get("/version").unwrap()["gitVersion"].take();
    assert_eq!(scene.find("ConfigMap", "a")["data"]["value"], format!("{} true false", version.as_str().unwrap()));
}
