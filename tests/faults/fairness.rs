//! Parents whose requests hang hold up no other. A request hangs until its deadline, which none of these tests waits for.

use std::time::Duration;

use serde_json::{Value, json};

use super::Rig;
use crate::support::parent::Parent;
use crate::support::proxy::Fault;
use crate::support::scene::{Scene, config_map, deployment};
use crate::support::world::{Controller, until};

const HANG: Fault = Fault::Delay(Duration::from_secs(600));

/// More parents than there are workers, each with this many ConfigMaps.
fn crowd<'a>(scene: &Scene<'a>, children: usize) -> Vec<Parent<'a>> {
    let all = String::from_iter((0..children).map(|n| config_map(&format!("{{{{ parent.name }}}}-{n}"), "1")));
    scene.bundle(&[("all.yaml.tera", &all)]);
    (0..26).map(|n| scene.release_named(&format!("p{n}"), json!({}))).collect()
}

fn web<'a>(scene: &Scene<'a>) -> Parent<'a> {
    scene.bundle(&[("web.yaml", &deployment("web", "1", "nginx"))]);
    let parent = scene.release(json!({}));
    parent.ready();
    parent
}

fn break_pod(scene: &Scene<'_>) {
    let pod = scene.list("Pod").remove(0)["metadata"]["name"].take();
    let fail = json!({"metadata": {"annotations": {"sandbox.rollcall.dev/fail": "CrashLoopBackOff"}}});
    scene.patch("Pod", pod.as_str().unwrap(), fail);
    scene.find_where("Deployment", "web", |web| web["status"]["availableReplicas"] == Value::Null);
}

#[test]
fn applies_that_hang_delay_no_other_install_or_status() {
    let rig = Rig::new("crowd-hangs");
    let other = Scene::within(rig.scene.world, "crowd-hangs-not");
    let hanging = rig.inject("PATCH", &["/namespaces/crowd-hangs/configmaps/"], HANG, usize::MAX);
    let slow = crowd(&rig.scene, 4);
    hanging.until(slow.len());

    let parent = web(&other);
    break_pod(&other);
    parent.says("ManifestsNotReady", "web");
    assert!(
        slow.iter().all(|parent| parent.now()["status"]["children"].is_null()),
        "it had to wait for their deadline"
    );
    rig.heal();
    clean_up(rig, slow.into_iter().chain([parent]));
}

#[test]
fn after_a_restart_a_broken_child_shows_before_the_other_parents_turn() {
    let mut rig = Rig::new("behind");
    let other = Scene::within(rig.scene.world, "behind-not");
    let (slow, parent) = (crowd(&rig.scene, 1), web(&other));
    slow.iter().for_each(|parent| drop(parent.ready()));
    rig.controller.signal("KILL");
    // Each of the crowd now needs a repair, which hangs.
    (0..slow.len())
        .for_each(|n| drop(rig.scene.patch("ConfigMap", &format!("p{n}-0"), json!({"data": {"value": "2"}}))));
    break_pod(&other);
    let hanging = rig.inject("PATCH", &["/namespaces/behind/configmaps/"], HANG, usize::MAX);
    rig.controller = Controller::start(rig.proxy.kubeconfig(), &[]);

    parent.says("ManifestsNotReady", "web");
    until("the workers for bulk work to be taken", || hanging.count() >= 16);
    assert!(hanging.count() < slow.len() && rig.controller.metric("rollcall_queue_depth") > 0.0);
    rig.heal();
    clean_up(rig, slow.into_iter().chain([parent]));
}

/// The next rig's controller would serve these too.
fn clean_up<'a>(mut rig: Rig, parents: impl Iterator<Item = Parent<'a>>) {
    rig.controller.signal("KILL");
    rig.controller = Controller::start(rig.proxy.kubeconfig(), &[]);
    let parents = Vec::from_iter(parents);
    parents.iter().for_each(|parent| parent.start_deleting("Background"));
    parents.iter().for_each(Parent::until_gone);
}
