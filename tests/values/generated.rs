//! A generated value is made once, changes only on request, and is never shown.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use base64::prelude::*;
use serde_json::{Value, json};

use crate::support::command::{assert_contains, run};
use crate::support::parent::{Recording, is_stalled, message};
use crate::support::scene::{Scene, annotated, config_map, deployment};
use crate::support::world::{Controller, World, is_write, until};

const SETTINGS: (&str, &str) = ("rollcall.yaml", "generated: {password: {length: 24}}");

fn generated(scene: &Scene<'_>, parent: &str, key: &str) -> String {
    let secret = scene.find("Secret", &format!("{parent}-generated"));
    String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap()).unwrap()).unwrap()
}

fn used(scene: &Scene<'_>) -> Value {
    scene.find("ConfigMap", "user")["data"]["value"].take()
}

fn publish(scene: &Scene<'_>, more: &str) {
    scene.bundle(&[SETTINGS, ("user.yaml.tera", &(config_map("user", "{{ generated.password }}") + more))]);
}

#[test]
fn it_outlasts_a_restart_an_upgrade_a_rollback_and_a_reinstall_and_is_never_made_again() {
    let world = World::new();
    let (scene, controller) = (Scene::within(&world, "generated"), world.controller(&[]));
    publish(&scene, "");
    let parent = scene.release(json!({"history": 5}));
    let (status, password) = (parent.ready(), generated(&scene, "app", "password"));
    parent.must_hide(&password);
    assert_eq!((password.len(), used(&scene), &status["summary"]), (24, json!(password), &json!("2/2")));

    // The API server quotes the label that it refuses.
    publish(&scene, &config_map("b", "1").replace("name: b", "name: b\n  labels: {a: \"{{ generated.password }}!\"}"));
    assert_contains(&message(&parent.says("ApplyFailed", "ConfigMap")), "***!");
    let diff = run(&mut world.rollcall(&["diff", "--name", "app", "-n", &scene.name]), "");
    let shown = diff.stdout + &diff.stderr;
    assert!(shown.contains("***!") && !shown.contains(&password), "{shown}");
    parent.set(json!({"rollbackTo": 1}));
    parent.ready();
    publish(&scene, "");
    parent.set(json!({"rollbackTo": null}));
    parent.ready();
    scene.witness("Secret", "app-generated");
    controller.until_idle(1);
    assert!(!controller.log().contains(&password) && !json!(scene.list("Event")).to_string().contains(&password));
    drop(controller);
    let writes = || world.requests().iter().filter(|request| is_write(request)).count();
    let (before, controller) = (writes(), world.controller(&[]));
    controller.until_idle(1);
    assert_eq!(writes(), before);

    parent.delete();
    let parent = scene.release(json!({"history": 5}));
    parent.ready();
    assert_eq!((generated(&scene, "app", "password"), used(&scene)), (password.clone(), json!(password)));

    drop(controller);
    scene.delete("Secret", "app-generated");
    let _controller = world.controller(&[]);
    let status = parent.says("GeneratedValueLost", "generated.password is no longer there");
    assert_eq!(
        (is_stalled(&status), used(&scene), scene.get("Secret", "app-generated")),
        (true, json!(password), None)
    );
    let rotate = |name| run(&mut world.rollcall(&["rotate", "ar/app", name, "-n", &scene.name]), "");
    assert_contains(&rotate("pasword").stderr, "it has: password");
    rotate("password").success();
    let rotated = generated(&scene, "app", "password");
    assert!(rotated != password && used(&scene) == rotated);
    parent.set(json!({"rollbackTo": 1}));
    parent.says("VersionNotFound", "render 1 has generated values that have changed since");
    assert_eq!(used(&scene), rotated);
}

#[test]
fn killed_after_any_write_no_child_gets_a_value_that_is_not_the_stored_one() {
    let world = World::new();
    let (scene, proxy) = (Scene::within(&world, "generated-killed"), world.proxy());
    scene.bundle(&[SETTINGS, ("user.yaml.tera", &config_map("\"{{ parent.name }}\"", "{{ generated.password }}"))]);
    let [secrets, users] = ["Secret", "ConfigMap"].map(|kind| Recording::start(&world, &(scene.path(kind, "") + "?")));
    let mut controller = Controller::start(proxy.kubeconfig(), &[]);
    for last_write in 1..=4 {
        let (writes, name) = (Arc::new(AtomicUsize::new(0)), format!("p{last_write}"));
        proxy.cut_after_write(last_write, &writes, |url| !url.contains("/addonbundles/"));
        let parent = scene.release_named(&name, json!({}));
        until("the last write", || writes.load(SeqCst) >= last_write);
        drop(controller);
        proxy.heal();
        controller = Controller::start(proxy.kubeconfig(), &[]);
        parent.ready();
        let values = |recording: &Recording, name: &str, key: &str| {
            recording.catch_up(&world);
            let states = recording.states().into_iter().filter(|state| state["metadata"]["name"] == name);
            BTreeSet::from_iter(states.map(|state| state["data"][key].as_str().unwrap().to_owned()))
        };
        assert_eq!(values(&secrets, &format!("{name}-generated"), "password").len(), 1);
        assert_eq!(values(&users, &name, "value"), [generated(&scene, &name, "password")].into());
    }
}

#[test]
fn a_certificate_is_renewed_and_only_the_workload_that_uses_it_restarts() {
    let scene = Scene::new("generated-certificate");
    let settings =
        "generated: {password: {}, tls: {certificate: {dnsNames: ['{{ parent.name }}.svc'], duration: 24s}}}";
    let workload = |name: &str, key: &str| {
        let variable = format!(
            "          env: [{{name: A, valueFrom: {{secretKeyRef: {{name: app-generated, key: {key} }} }} }}]\n"
        );
        annotated(&deployment(name, "0", "app:1"), "rollcall.dev/restart-on-change: 'true'") + &variable
    };
    let workloads = workload("server", "tls.crt") + &workload("other", "password");
    let trust = config_map("trust", "{{ generated.tls.ca }}");
    scene.bundle(&[("rollcall.yaml", settings), ("a.yaml", &workloads), ("trust.yaml.tera", &trust)]);
    let parent = scene.release(json!({}));
    parent.ready();
    let first = generated(&scene, "app", "tls.crt");
    let digest = |name| scene.find("Deployment", name)["spec"]["template"]["metadata"]["annotations"].take();
    let before = [digest("server"), digest("other")];
    assert!(before[0]["rollcall.dev/config-digest"].is_string());

    scene.find_where("ConfigMap", "trust", |map| {
        map["data"]["value"].as_str().unwrap().matches("BEGIN CERTIFICATE").count() == 2
    });
    until("the restart", || digest("server") != before[0]);
    assert!(generated(&scene, "app", "tls.crt") != first && digest("other") == before[1]);
    parent.delete();
}

#[test]
fn a_wrapped_chart_gets_the_value_and_is_still_a_first_install() {
    let scene = Scene::new("generated-chart");
    let hook = annotated(&config_map("hook", "{{ .Release.IsUpgrade }}"), "helm.sh/hook: pre-install");
    let files = json!({
        "rollcall.yaml": "{generated: {password: {}}, charts: [{path: charts/db, values: _db.yaml.tera}]}",
        "_db.yaml.tera": "password: {{ generated.password }}",
        "charts/db/Chart.yaml": "{apiVersion: v2, name: db, version: 1.0.0}",
        "charts/db/templates/a.yaml": config_map("user", "{{ .Values.password }}") + &hook,
    });
    scene.bundle_with(&scene.name, json!({"source": {"files": files}}));
    scene.cluster_release(json!({"createNamespace": true})).ready();
    assert_eq!(used(&scene), generated(&scene, &scene.name, "password"));
    assert_eq!(scene.find("ConfigMap", "hook")["data"]["value"], "false");
}

#[test]
fn a_secret_that_another_parent_has_left_keeps_its_value_and_diff_hides_it() {
    let scene = Scene::new("generated-left");
    publish(&scene, "");
    let parent = scene.release(json!({}));
    parent.ready();
    let password = generated(&scene, "app", "password");
    let plain = config_map("user", "plain");
    let diff = run(&mut scene.world.rollcall(&["diff", "-", "--name", "app", "-n", &scene.name]), &plain);
    assert!(diff.stdout.contains("plain") && !diff.stdout.contains(&password), "{}{}", diff.stdout, diff.stderr);

    parent.delete();
    let owner = json!({"rollcall.dev/owner": "ClusterAddonRelease.rollcall.dev//gone"});
    scene.patch("Secret", "app-generated", json!({"metadata": {"annotations": owner}}));
    scene.release(json!({"adopt": true})).ready();
    assert_eq!((generated(&scene, "app", "password"), used(&scene)), (password.clone(), json!(password)));
}
