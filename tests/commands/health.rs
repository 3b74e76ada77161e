//! `--healthy-for` and `status --explain`.

use std::time::{Duration, Instant};

use serde_json::json;

use super::*;
use crate::support::scene::{config_map, open_crd};

#[test]
fn wait_starts_the_healthy_time_again_after_a_relapse() {
    let scene = Scene::new("wait-healthy-for");
    scene.apply(&config_map("a", "1"));
    let mut wait = Running::start(&scene, "wait cm/a --healthy-for 5s", "");
    wait.says("must stay so for 5s");
    scene.delete("ConfigMap", "a");
    wait.says("NotFound");
    let recovered = Instant::now();
    scene.apply(&config_map("a", "1"));
    assert_ends(&wait.end(), 0, &["is ready"]);
    assert!(recovered.elapsed() >= Duration::from_secs(5));

    let mut late = Running::start(&scene, "wait cm/b --healthy-for 7999ms --timeout 8s", "");
    late.says("NotFound");
    scene.apply(&config_map("b", "1"));
    assert_ends(&late.end(), 1, &["timed out after 8s", "is ready, but not yet for"]);

    let too_long = rollcall(&scene, "wait cm/a --healthy-for 10m", "");
    assert_ends(&too_long, 2, &["--healthy-for must be shorter than --timeout, which is 5m"]);
}

#[test]
fn install_takes_a_healthy_time_too() {
    let (scene, started) = (Scene::new("install-healthy-for"), Instant::now());
    let output = rollcall(&scene, "install - --name install-healthy-for --healthy-for 2s", &config_map("a", "1"));
    assert_ends(&output, 0, &["must stay so for 2s", "is ready"]);
    assert!(started.elapsed() >= Duration::from_secs(2));
}

#[test]
fn status_explains_a_plain_object_and_a_child_by_its_package_s_rule() {
    let scene = Scene::new("status-explain");
    scene.apply(&open_crd("Kettle", "explain.example.com", true));
    scene.world.until_established("kettles.explain.example.com");
    let rule = "health: [{apiVersion: explain.example.com/v1, kind: Kettle, current: status.degrees >= 100}]";
    let kettle = "apiVersion: explain.example.com/v1\nkind: Kettle\nmetadata: {name: k}\n";
    scene.bundle(&[("rollcall.yaml", rule), ("kettle.yaml", kettle)]);
    let parent = scene.release(json!({}));
    scene.find("Kettle.explain.example.com", "k");
    scene.patch("Kettle.explain.example.com", "k/status", json!({"status": {"degrees": 100, "phase": "Pending"}}));
    parent.ready();

    let by_rule = ["status-explain/k is Current\n  Decided by the package's rule", "status.degrees >= 100 -> true"];
    assert_ends(&rollcall(&scene, "status ar/app --explain", ""), 0, &by_rule);
    let by_phase = ["Decided by the general judge", "status.phase -> in progress (decides)", "start from this rule"];
    assert_ends(&rollcall(&scene, "status kettle/k --explain", ""), 1, &by_phase);
    let child = |line| super::json(&rollcall(&scene, line, ""))[0]["children"][0].take();
    assert_eq!(child("status ar/app --explain -o json")["explanation"]["decidedBy"], "PackageRule");
    assert!(child("status ar/app -o json").get("explanation").is_none());
}
