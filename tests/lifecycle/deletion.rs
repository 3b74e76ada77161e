//! A parent's deletion finishes, or says what it waits for.

use serde_json::json;

use super::*;
use crate::support::scene::{API, annotated, config_map, deployment, open_crd};
use crate::support::world::{World, until};

#[test]
fn children_go_in_reverse_order_with_no_render() {
    const THING: &str = "Thing.reverse.example.com";
    let scene = Scene::new("reverse");
    scene.world.apply(&open_crd("Thing", "reverse.example.com", false));
    let late = annotated(&config_map("late", "1"), "rollcall.dev/wave: '1'");
    let thing = object("reverse.example.com/v1", "Thing", "t", "");
    let parent =
        scene.installed(&(config_map("a", "1") + &deployment("operator", "0", "op") + &thing + &late), json!({}));
    let order = [(THING, "t"), ("ConfigMap", "late"), ("Deployment", "operator"), ("ConfigMap", "a")];
    order.iter().for_each(|(kind, name)| scene.hold(kind, name, true));
    scene.template("{% broken");
    parent.says("RenderFailed", "");

    parent.start_deleting("Foreground");
    for (index, (kind, name)) in order.iter().enumerate() {
        parent.says("Terminating", &format!("/{name}:is being deleted, and waits for the finalizer {HOLD}"));
        assert!(order[index + 1..].iter().all(|(kind, name)| !is_terminating(&scene.find(kind, name))), "{name}");
        scene.hold(kind, name, false);
    }
    parent.until_gone();
}

#[test]
fn a_claim_of_a_later_wave_does_not_wait_for_its_own_pod() {
    let scene = Scene::new("mounted");
    let web =
        deployment("web", "1", "nginx") + "      volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]\n";
    let template = annotated(&web, "rollcall.dev/health: exists")
        + &annotated(&claim("data", "ReadWriteOnce"), "rollcall.dev/wave: '1', rollcall.dev/keep: 'false'");
    let parent = scene.installed(&template, json!({}));
    scene.find_where("Deployment", "web", |web| web["status"]["availableReplicas"] == 1);
    parent.delete();
    assert_eq!(scene.get("PersistentVolumeClaim", "data"), None);
}

#[test]
fn orphan_leaves_everything_however_it_is_asked_for() {
    let scene = Scene::new("orphans");
    scene.template(&config_map("{{ parent.name }}", "1"));
    for (name, policy, propagation) in
        [("a", "Orphan", "Background"), ("b", "Orphan", "Foreground"), ("c", "Delete", "Orphan")]
    {
        let parent = scene.release_named(name, json!({"deletionPolicy": policy}));
        parent.ready();
        let before = uid(&scene.find("ConfigMap", name));
        parent.start_deleting(propagation);
        parent.until_gone();
        let orphan = scene.get("ConfigMap", name).unwrap();
        assert_eq!((uid(&orphan), is_member(&orphan)), (before, false));
    }
}

#[test]
fn a_bundle_in_use_is_held_and_one_that_has_gone_holds_nothing_up() {
    let scene = Scene::new("held-bundle");
    let path = format!("{API}/addonbundles/held-bundle");
    for forced in [false, true] {
        let parent = scene.installed(&config_map("a", "1"), json!({}));
        until("the bundle's finalizer", || scene.world.get(&path).unwrap()["metadata"]["finalizers"].is_array());
        scene.world.request("DELETE", &path, &Value::Null).unwrap();
        scene.bundle_reason("RolledOut", "InUse");
        scene.witness("ConfigMap", "a");
        assert!(scene.world.get(&path).is_some());
        if forced {
            scene.world.request("PATCH", &path, &json!({"metadata": {"finalizers": null}})).unwrap();
            parent.says("SourceNotReady", "does not exist");
        }
        parent.delete();
        assert_eq!(scene.get("ConfigMap", "a"), None);
        until("the bundle to go", || scene.world.get(&path).is_none());
    }
}

#[test]
fn an_account_without_rights_is_waited_for_unless_it_has_gone() {
    let scene = Scene::new("no-rights");
    scene.deployer("get, create, patch");
    scene.template(&config_map("{{ parent.name }}", "1"));
    let [absent, orphaning, last] = ["absent", "orphaning", "last"].map(|name| {
        let parent = scene.release_named(name, json!({"serviceAccountName": "deployer"}));
        parent.ready();
        parent.start_deleting("Background");
        parent.says("Terminating", "allow it, or set deletionPolicy: Orphan");
        parent
    });
    scene.delete("ConfigMap", "absent");
    absent.until_gone();
    orphaning.set(json!({"deletionPolicy": "Orphan"}));
    orphaning.until_gone();
    scene.delete("ServiceAccount", "deployer");
    last.until_gone();
    assert_eq!([scene.value("orphaning"), scene.value("last")], ["1", "1"]);
}

#[test]
fn a_namespace_is_not_held_by_its_parents() {
    let (scene, other) = (Scene::new("doomed"), Scene::new("doomed-target"));
    scene.deployer("'*'");
    other.kubectl("create role all --verb=* --resource=configmaps");
    other.kubectl("create rolebinding all --role=all --serviceaccount=doomed:deployer");
    let away = config_map("away", "1").replace("  name:", "  namespace: doomed-target\n  name:");
    let parent = scene.installed(&(config_map("a", "1") + &away), json!({"serviceAccountName": "deployer"}));
    other.kubectl("delete rolebinding all");

    scene.delete("Namespace", "doomed");
    parent.until_gone();
    assert_eq!(other.value("away"), "1");
    let log = World::shared_controller().log();
    assert!(log.lines().any(|line| line.contains("orphaned") && line.contains("ConfigMap doomed-target/away")));
}

#[test]
fn a_parent_that_was_replaced_still_knows_its_children() {
    let scene = Scene::new("replaced-parent");
    let parent = scene.installed(&(config_map("a", "1") + &droppable(&service("web"))), json!({}));
    let bare =
        object("rollcall.dev/v1alpha1", "AddonRelease", "app", "spec: {bundle: replaced-parent, values: {drop: true}}");
    scene.world.try_kubectl("-n replaced-parent replace -f -", &bare).success();
    scene.until_gone("Service", "web");
    parent.delete();
    assert_eq!(scene.get("ConfigMap", "a"), None);
}

#[test]
fn a_parent_does_not_delete_the_namespace_that_it_is_in() {
    let scene = Scene::new("own-namespace");
    scene.kubectl("create rolebinding all --clusterrole=cluster-admin --serviceaccount=own-namespace:default");
    let namespace = annotated(&object("v1", "Namespace", "own-namespace", ""), "rollcall.dev/keep: 'false'");
    scene.installed(&namespace, json!({"serviceAccountName": "default", "adopt": true})).delete();
    let namespace = scene.find("Namespace", "own-namespace");
    assert!(!is_terminating(&namespace) && !is_member(&namespace));
}
