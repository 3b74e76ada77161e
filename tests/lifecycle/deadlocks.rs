//! A child that can only become healthy through a child of a later wave.

use serde_json::json;

use super::*;
use crate::support::command::{assert_contains, rollcall, run};
use crate::support::scene::{annotated, config_map, deployment};

fn in_wave(document: &str, wave: i32) -> String {
    annotated(document, &format!("rollcall.dev/wave: '{wave}'"))
}

#[test]
fn an_autoscaler_does_not_block_the_wave_of_its_target() {
    let scene = Scene::new("deadlock-scaler");
    let target = "spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web} }";
    let template = object("autoscaling/v2", "HorizontalPodAutoscaler", "web", target)
        + &in_wave(&config_map("settings", "1"), 1)
        + &in_wave(&deployment("web", "1", "nginx"), 2);
    assert_eq!(run(&mut rollcall(&["lint", "-"]), &template).code, 0);
    assert_eq!(scene.installed(&template, json!({})).ready()["summary"], "3/3");
}

#[test]
fn a_workload_that_needs_a_later_wave_is_named_by_lint_and_by_ready() {
    let scene = Scene::new("deadlock-account");
    let template = deployment("web", "1", "nginx")
        + "      serviceAccountName: runner\n"
        + &in_wave(&object("v1", "ServiceAccount", "runner", ""), 1);
    let linted = run(&mut rollcall(&["lint", "-"]), &template);
    assert_eq!(linted.code, 1);
    assert_contains(&linted.stdout, "Deployment default/web, in wave 0, needs ServiceAccount default/runner");

    scene.template(&template);
    let parent = scene.release(json!({}));
    parent.says("ManifestsNotReady", "/runner:waits for wave 0, where Deployment deadlock-account/web needs it");
}
