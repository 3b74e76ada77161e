//! A parent's first stored render, when it replaces a Helm release.

use serde_json::{Value, json};

use super::{HOOKS, chart, password, until_note};
use crate::support::command::run;
use crate::support::parent::Parent;
use crate::support::scene::{API, Scene};

fn helm_install(scene: &Scene<'_>, files: &[(String, String)]) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("templates")).unwrap();
    files.iter().for_each(|(path, text)| std::fs::write(folder.path().join(path), text).unwrap());
    let mut helm = scene.world.program("helm");
    run(helm.args(["install", "app", "-n", &scene.name, "--set", "note=helm"]).arg(folder.path()), "").success();
}

fn take_over<'a>(scene: &Scene<'a>, values: Value) -> Parent<'a> {
    let metadata = json!({"name": "app", "annotations": {"rollcall.dev/from-helm": "true"}});
    let spec = json!({"bundle": scene.name, "adopt": true, "values": values});
    let object =
        json!({"apiVersion": "rollcall.dev/v1alpha1", "kind": "AddonRelease", "metadata": metadata, "spec": spec});
    Parent::create(scene.world, &format!("{API}/namespaces/{}/addonreleases", scene.name), &object)
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn a_takeover_of_the_same_release_changes_nothing_and_runs_no_hook() {
    let scene = Scene::new("taken-over");
    helm_install(&scene, &chart(&scene, &[("templates/hooks.yaml", HOOKS)]));
    let snapshot = || {
        let (mut pods, mut hook) = (scene.find("Deployment", "app"), scene.find("ConfigMap", "migrate"));
        [password(&scene), pods["spec"].take(), hook["metadata"].take()]
    };
    let before = snapshot();
    let parent = take_over(&scene, json!({"note": "helm"}));
    parent.ready();
    assert_eq!(snapshot(), before);
    scene.delete("Secret", "app");
    assert_eq!(snapshot(), before);
    parent.set(json!({"values": {"note": "two"}}));
    until_note(&scene, "two true 2");
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn a_takeover_needs_chart_values_and_a_release_and_with_other_values_is_an_upgrade() {
    let scene = Scene::new("taken-over-changed");
    let files = chart(&scene, &[]);
    let allow = |allow: Value| {
        let patch = json!({"spec": {"tenants": {"allow": allow}}});
        scene.world.request("PATCH", &format!("{API}/addonbundles/{}", scene.name), &patch).unwrap();
    };
    allow(json!(["adopt"]));
    scene.bundle_reason("Ready", "Loaded");
    let parent = take_over(&scene, json!({}));
    parent.says("Forbidden", "rollcall.dev/from-helm needs chartValues");
    allow(json!(["adopt", "chartValues"]));
    parent.says("SourceNotReady", "Helm has no deployed release");
    helm_install(&scene, &files);
    parent.set(json!({"values": {"note": "other"}}));
    parent.ready();
    until_note(&scene, "other true 2");
}
