//! Requests that are throttled, refused, or never answered.

use std::time::Duration;

use serde_json::json;

use super::{Rig, inject};
use crate::support::parent::{Recording, condition, is_stalled};
use crate::support::proxy::Fault;
use crate::support::scene::{Scene, config_map, deployment};
use crate::support::world::{Controller, World, until};

#[test]
fn a_throttled_request_waits_as_long_as_it_is_told_and_is_no_failure() {
    let rig = Rig::new("throttled");
    let applies = rig.inject("PATCH", &["/throttled/configmaps/a"], Fault::Status(429), 2);
    rig.scene.bundle(&[("a.yaml", &config_map("a", "1"))]);
    let parent = rig.scene.release(json!({}));
    parent.ready();

    assert!(matches!(applies.gaps()[..], [(1000..), (1000..)]), "{:?}", applies.gaps());
    assert!(parent.history().iter().all(|state| condition(state, "Ready")["reason"] != "ApplyFailed"));
    assert_eq!(rig.controller.metric("rollcall_requests_total{verb=\"apply\",code=\"429\"}"), 2.0);
}

#[test]
fn a_transient_error_is_shown_and_retried_ever_more_slowly() {
    let rig = Rig::new("failing");
    let applies = rig.inject("PATCH", &["/failing/configmaps/a"], Fault::Status(500), usize::MAX);
    rig.scene.bundle(&[("a.yaml", &config_map("a", "1")), ("b.yaml", &config_map("b", "1"))]);
    let parent = rig.scene.release(json!({}));
    let status = parent.says("ApplyFailed", "ConfigMap/failing/a:the proxy injected 500");
    assert!(!is_stalled(&status) && status["summary"] == "1/2", "{status:#}");
    applies.until(4);
    rig.heal();

    parent.ready();
    assert!(matches!(applies.gaps()[..], [(187..), (375..), (750..), ..]), "{:?}", applies.gaps());
}

#[test]
fn an_error_that_no_retry_can_help_is_sent_once_however_often_the_parent_is_woken() {
    let rig = Rig::new("hopeless");
    let applies = rig.inject("PATCH", &["/hopeless/deployments/"], Fault::None, 0);
    // The API server answers the first with 422, and the second with 500.
    let bad = deployment("negative", "-1", "nginx") + &deployment("mistyped", "many", "nginx");
    rig.scene.bundle(&[("bad.yaml", &bad), ("a.yaml", &config_map("a", "1"))]);
    assert!(is_stalled(&rig.scene.release(json!({})).says("ApplyFailed", "spec.replicas")));
    for _ in 0..5 {
        rig.scene.delete("ConfigMap", "a");
        rig.scene.find("ConfigMap", "a");
    }
    rig.scene.barrier();
    assert_eq!(applies.count(), 2);
}

#[test]
fn a_write_whose_answer_is_lost_takes_effect_once() {
    let rig = Rig::new("lost-answers");
    let children = Recording::start(rig.scene.world, &(rig.scene.path("ConfigMap", "") + "?"));
    // Every write loses its answer: the finalizer, the applies, the statuses and the deletes.
    rig.proxy.set_rule(|method, _| if method == "GET" { Fault::None } else { Fault::CutAfter });
    rig.scene.bundle(&[("a.yaml.tera", &config_map("a", "{{ values.text }}"))]);
    let parent = rig.scene.release(json!({"values": {"text": "first"}}));
    parent.ready();
    parent.set(json!({"values": {"text": "second"}}));
    parent.ready();
    parent.delete();

    let story = || {
        let states = children.states().into_iter().filter(|state| state["metadata"]["name"] == "a");
        Vec::from_iter(states.map(|state| json!([state["data"]["value"], state["gone"]])))
    };
    until("the recording of the deletion", || story().len() >= 3);
    assert_eq!(story(), [json!(["first", false]), json!(["second", false]), json!(["second", true])]);
}

#[test]
fn a_request_that_hangs_holds_up_no_other_parent_and_is_given_up() {
    let rig = Rig::new("hanging");
    let applies = rig.inject("PATCH", &["/hanging/configmaps/a"], Fault::Delay(Duration::from_secs(3600)), 1);
    rig.scene.bundle(&[("a.yaml.tera", &config_map("{{ parent.name }}", "1"))]);
    let stuck = rig.scene.release_named("a", json!({}));
    applies.until(1);
    rig.scene.release_named("b", json!({})).ready();

    stuck.ready();
    let timed_out = |state| condition(state, "Ready")["message"].to_string().contains("timed out after 30 s");
    assert!(stuck.history().iter().any(timed_out));
}

#[test]
fn a_change_to_one_parent_gets_past_an_upgrade_that_hangs() {
    const BULK_WORKERS: usize = 16;
    let world = World::new();
    let (scene, proxy) = (Scene::within(&world, "fleet"), world.proxy());
    let _controller = Controller::start(proxy.kubeconfig(), &[]);
    // Slow to load, so that every parent first has to wait for it.
    let filler = format!("{{% if false %}}{}{{% endif %}}", "{{ 1 }}".repeat(5_000));
    let bundle =
        |value| scene.bundle(&[("a.yaml.tera", &config_map("{{ parent.name }}", value)), ("_b.tera", &filler)]);
    bundle("1");
    let fleet = Vec::from_iter((0..2 * BULK_WORKERS).map(|index| scene.release_named(&format!("p{index}"), json!({}))));
    let other = Scene::within(&world, "beside");
    other.bundle(&[("a.yaml.tera", &config_map("a", "{{ values.text }}"))]);
    let one = other.release(json!({"values": {"text": "first"}}));
    fleet.iter().chain([&one]).for_each(|parent| drop(parent.ready()));
    scene.bundle_reason("RolledOut", "RolledOut");

    let applies = inject(&proxy, "PATCH", &["/fleet/configmaps/"], Fault::Delay(Duration::from_secs(3600)), usize::MAX);
    bundle("2");
    applies.until(BULK_WORKERS);
    one.set(json!({"values": {"text": "second"}}));
    one.ready();
    assert_eq!(applies.count(), BULK_WORKERS);
}

#[test]
fn requests_in_flight_are_bounded() {
    let world = World::new();
    let (scene, proxy) = (Scene::within(&world, "crowd"), world.proxy());
    let template =
        format!("{{% for i in range(end=8) %}}\n{}{{% endfor %}}", config_map("{{ parent.name }}-{{ i }}", "1"));
    scene.bundle(&[("a.yaml.tera", &template)]);
    let parents: Vec<_> = (0..30).map(|index| scene.release_named(&format!("p{index}"), json!({}))).collect();
    let delay = Fault::Delay(Duration::from_millis(300));
    proxy.set_rule(move |method, _| if method == "PATCH" { delay } else { Fault::None });

    let _controller = Controller::start(proxy.kubeconfig(), &[]);
    parents.iter().for_each(|parent| drop(parent.ready()));
    // 24 about children, one for each of 20 workers, and the bundle's own. Unbounded, it would be 128 or more.
    assert!((9..=45).contains(&proxy.peak_in_flight()), "{}", proxy.peak_in_flight());
}
