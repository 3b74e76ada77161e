//! Parents whose requests hang hold up no other. A request hangs until its deadline, which none of these tests waits for.

use std::time::Duration;

use serde_json::{Value, json};

use super::Rig;
use crate::support::parent::Parent;
use crate::support::proxy::Fault;
use crate::support::scene::{Scene, config_map, deployment};
use crate::support::world::Controller;

const HANG: Fault = Fault::Delay(Duration::from_secs(600));
/// The objects in one page of a listing.
const PAGE: usize = 250;

/// Parents with this many ConfigMaps each. There are 22 workers.
fn crowd<'a>(scene: &Scene<'a>, parents: usize, children: usize) -> Vec<Parent<'a>> {
    let all = String::from_iter((0..children).map(|n| config_map(&format!("{{{{ parent.name }}}}-{n}"), "1")));
    scene.bundle(&[("all.yaml.tera", &all)]);
    (0..parents).map(|n| scene.release_named(&format!("p{n}"), json!({}))).collect()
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
    let slow = crowd(&rig.scene, 26, 4);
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
    let (slow, parent) = (crowd(&rig.scene, 120, 1), web(&other));
    slow.iter().for_each(|parent| drop(parent.ready()));
    rig.controller.signal("KILL");
    // Each of the crowd now needs a repair, which hangs.
    (0..slow.len())
        .for_each(|n| drop(rig.scene.patch("ConfigMap", &format!("p{n}-0"), json!({"data": {"value": "2"}}))));
    break_pod(&other);
    let hanging = rig.inject("PATCH", &["/namespaces/behind/configmaps/"], HANG, usize::MAX);
    rig.controller = Controller::start(rig.proxy.kubeconfig(), &[]);

    parent.says("ManifestsNotReady", "web");
    assert!(hanging.count() < slow.len());
    rig.heal();
    clean_up(rig, slow.into_iter().chain([parent]));
}

/// Starts the controller anew, and keeps its listing of ConfigMaps from getting past the first page until it is healed.
fn restart_into_long_listing(rig: &mut Rig) {
    let later_pages = rig.inject("GET", &["/configmaps?", "continue="], Fault::Status(429), usize::MAX);
    rig.controller = Controller::start(rig.proxy.kubeconfig(), &[]);
    later_pages.until(1);
}

#[test]
fn a_child_that_breaks_during_a_long_listing_shows_and_is_repaired_before_it_ends() {
    let mut rig = Rig::new("listing");
    let other = Scene::within(rig.scene.world, "listing-not");
    let large = crowd(&rig.scene, 1, PAGE + 1);
    other.bundle(&[("web.yaml", &deployment("web", "1", "nginx")), ("settings.yaml", &config_map("settings", "1"))]);
    let parent = other.release(json!({}));
    large.iter().chain([&parent]).for_each(|parent| drop(parent.ready()));
    rig.controller.signal("KILL");
    restart_into_long_listing(&mut rig);

    break_pod(&other);
    parent.says("ManifestsNotReady", "CrashLoopBackOff");
    other.delete("ConfigMap", "settings");
    other.find("ConfigMap", "settings");
    let reads = |scene: &Scene<'_>| scene.requests().iter().filter(|it| it.verb == "get").count();
    assert_eq!(reads(&rig.scene), 0, "a parent whose children are sound waits for the listing");

    rig.heal();
    clean_up(rig, large.into_iter().chain([parent]));
}

#[test]
fn during_a_long_listing_nothing_is_changed_or_pruned() {
    let mut rig = Rig::new("listing-holds");
    let other = Scene::within(rig.scene.world, "listing-holds-not");
    let large = crowd(&rig.scene, 1, PAGE + 1);
    let (web, former) = (deployment("web", "1", "nginx"), config_map("former", "1"));
    other.bundle(&[("web.yaml", &web), ("settings.yaml", &config_map("settings", "1")), ("former.yaml", &former)]);
    let parent = other.release(json!({}));
    large.iter().chain([&parent]).for_each(|parent| drop(parent.ready()));
    rig.controller.signal("KILL");
    other.bundle(&[("web.yaml", &web), ("settings.yaml", &config_map("settings", "2"))]);
    break_pod(&other);
    let before = other.requests().len();
    restart_into_long_listing(&mut rig);

    parent.says("ManifestsNotReady", "writes wait until the controller has listed every ConfigMap");
    let of_config_maps = other.requests().into_iter().skip(before).filter(|it| it.resource == "configmaps");
    assert_eq!(Vec::from_iter(of_config_maps.map(|it| format!("{} {}", it.verb, it.name))), ["get settings"]);

    rig.heal();
    other.find_where("ConfigMap", "settings", |settings| settings["data"]["value"] == "2");
    other.until_gone("ConfigMap", "former");
    clean_up(rig, large.into_iter().chain([parent]));
}

#[test]
fn a_long_listing_survives_lost_pages_and_one_that_keeps_failing_says_so() {
    let mut rig = Rig::new("pages");
    let large = crowd(&rig.scene, 1, PAGE + 1);
    let parent = &large[0];
    parent.ready();
    parent.set(json!({"suspend": true}));
    parent.ready();
    rig.controller.signal("KILL");
    let before = parent.history().len();

    let later_pages = rig.inject("GET", &["/configmaps?", "continue="], Fault::Status(410), 3);
    rig.controller = Controller::start(rig.proxy.kubeconfig(), &[]);
    later_pages.until(4);
    // Its answer to a new generation shows that it has been reconciled.
    parent.set(json!({"adopt": true}));
    parent.ready();
    assert!(parent.history()[before..].iter().all(|state| state["status"]["healthy"] == true));

    rig.controller.signal("KILL");
    rig.inject("GET", &["/configmaps?", "continue="], Fault::Status(500), usize::MAX);
    rig.controller = Controller::start(rig.proxy.kubeconfig(), &[]);
    // Its writes are held, which must not make its children count as missing.
    parent.says("Suspended", "cannot watch configmaps");
    rig.heal();
    parent.ready();
    parent.set(json!({"suspend": false}));
    clean_up(rig, large.into_iter());
}

#[test]
fn a_bundle_s_change_that_hangs_withdraws_ready_and_delays_no_other_bundle_s() {
    let rig = Rig::new("bulk-hangs");
    let other = Scene::within(rig.scene.world, "bulk-hangs-not");
    let (slow, parent) = (crowd(&rig.scene, 26, 1), web(&other));
    slow.iter().for_each(|parent| drop(parent.ready()));
    let hanging = rig.inject("PATCH", &["/namespaces/bulk-hangs/configmaps/"], HANG, usize::MAX);
    rig.scene.bundle(&[("all.yaml.tera", &config_map("{{ parent.name }}-0", "2"))]);
    hanging.until(16);

    other.bundle(&[("web.yaml", &deployment("web", "2", "nginx"))]);
    other.find_where("Deployment", "web", |web| web["spec"]["replicas"] == 2);
    slow.iter().for_each(|parent| drop(parent.says("ManifestsNotReady", "has not answered yet")));
    assert_eq!(hanging.count(), slow.len(), "it had to wait for their deadline");
    rig.heal();
    clean_up(rig, slow.into_iter().chain([parent]));
}

#[test]
fn ready_is_withdrawn_while_a_repair_is_slow_and_returns_after_it() {
    let rig = Rig::new("slow-repair");
    let parents = crowd(&rig.scene, 1, 1);
    parents[0].ready();
    rig.inject("PATCH", &["/namespaces/slow-repair/configmaps/"], Fault::Delay(Duration::from_secs(8)), 1);
    rig.scene.kubectl("delete configmap p0-0");

    parents[0]
        .says("ManifestsNotReady", "ConfigMap/slow-repair/p0-0:needs a write that the API server has not answered");
    rig.scene.find_where("ConfigMap", "p0-0", |_| true);
    parents[0].ready();
    clean_up(rig, parents.into_iter());
}

/// The next rig's controller would serve these too.
fn clean_up<'a>(mut rig: Rig, parents: impl Iterator<Item = Parent<'a>>) {
    rig.controller.signal("KILL");
    rig.controller = Controller::start(rig.proxy.kubeconfig(), &[]);
    let parents = Vec::from_iter(parents);
    parents.iter().for_each(|parent| parent.start_deleting("Background"));
    parents.iter().for_each(Parent::until_gone);
}
