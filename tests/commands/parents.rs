//! `status` and `wait` on parents.

use serde_json::json;

use super::{Running, account, assert_ends, command, folder, json, rollcall};
use crate::support::command::run;
use crate::support::scene::{Scene, config_map, deployment};
use crate::support::world::World;

#[test]
fn the_tree_goes_through_a_nested_parent_down_to_the_pod() {
    let scene = Scene::new("cli-tree");
    let files = json!({"a.yaml": deployment("web", "1", "web:does-not-exist") + &config_map("a", "1")});
    scene.bundle_with("cli-tree-inner", json!({"source": {"files": files}, "tenants": {"namespaces": [scene.name]}}));
    let inner = "{apiVersion: rollcall.dev/v1alpha1, kind: AddonRelease, metadata: {name: inner}, spec: {bundle: cli-tree-inner}}";
    scene.bundle(&[("inner.yaml", inner)]);
    scene.release(json!({}));
    Running::start(&scene, "wait ar/app", "")
        .says("Deployment cli-tree/web is InProgress: Available: 0/1; container main: ImagePullBackOff");

    let status = rollcall(&scene, "status addonrelease/app", "");
    let names = status.stdout.lines().filter(|line| line.contains("─ ")).map(|line| line.split("web-").next().unwrap());
    let names: Vec<&str> = names.map(|line| line.trim_end_matches(|c: char| !c.is_alphabetic())).collect();
    let expected = ["└─ AddonRelease inner", "   ├─ Deployment web", "   │  └─ Pod", "   └─ ConfigMap a"];
    assert!(names.len() == 4 && names.iter().zip(expected).all(|(line, start)| line.starts_with(start)), "{status:?}");
    assert_ends(&status, 1, &["1/2 children Current"]);

    let outer = &json(&rollcall(&scene, "status ar/app -o json", ""))[0];
    assert_eq!((&outer["bundle"], &outer["children"][0]["summary"]), (&json!("cli-tree"), &json!("1/2")));
    assert_ends(&rollcall(&scene, "status", ""), 1, &["addonrelease/app", "addonrelease/inner"]);
    let all = run(&mut command(&scene, "status -A"), "").stdout;
    assert!(
        all.lines().any(|line| line.starts_with("cli-tree ") && line.contains("Deployment web: Available")),
        "{all}"
    );
}

#[test]
fn a_stalled_parent_ends_the_wait_at_once() {
    let scene = Scene::new("cli-stalled");
    scene.bundle(&[("a.yaml.tera", &config_map("a", "{{ values.missing }}"))]);
    scene.release(json!({}));
    let output = Running::start(&scene, "wait ar/app --timeout 1h", "").end();
    assert_ends(&output, 1, &["RenderFailed: a.yaml.tera:", "AddonRelease cli-stalled/app failed"]);
}

#[test]
fn a_status_from_before_a_change_neither_passes_nor_fails() {
    let world = World::new();
    let scene = Scene::within(&world, "shop");
    let package = |value: &str| scene.bundle(&[("a.yaml.tera", &config_map("{{ parent.name }}", value))]);
    let manifest = "{apiVersion: rollcall.dev/v1alpha1, kind: AddonRelease, metadata: {name: app}}";
    let controller = world.controller(&[]);
    package("{{ values.text }}");
    scene.release(json!({"values": {"text": "one"}}));
    scene.release_named("broken", json!({}));
    assert_ends(&rollcall(&scene, "wait ar/app", ""), 0, &["AddonRelease shop/app is ready"]);
    assert_ends(&rollcall(&scene, "wait ar/broken", ""), 1, &["RenderFailed"]);
    drop(controller);

    package("two");
    scene.kubectl("wait ar/app --for=condition=Ready --timeout=0");
    let lines = [("wait ar/app", ""), ("wait -f -", manifest), ("wait ar/broken", "")];
    let mut waits = lines.map(|(line, stdin)| Running::start(&scene, line, stdin));
    waits.iter_mut().for_each(|wait| wait.says("the controller has not loaded bundle shop yet"));

    let tenant = account(&scene, "tenant", "get,list,watch", "addonreleases");
    let unchecked = rollcall(&scene, &format!("wait ar/app --kubeconfig {}", tenant.display()), "");
    assert_ends(&unchecked, 0, &["warning: you may not read AddonBundle shop"]);
    let listed = rollcall(&scene, &format!("status --kubeconfig {}", tenant.display()), "");
    assert_ends(&listed, 1, &["addonrelease/app", "you may not list clusteraddonreleases"]);

    let lonely = folder(&[("a.yaml", &config_map("lonely", "1"))]);
    let install = rollcall(&scene, &format!("install {} --name lonely --timeout 8s", lonely.path().display()), "");
    assert_ends(&install, 1, &["AddonRelease shop/lonely created", "no controller answers"]);

    let _controller = world.controller(&[]);
    for (wait, name) in waits.into_iter().zip(["app", "app", "broken"]) {
        assert_ends(&wait.end(), 0, &["is ready"]);
        assert_eq!(scene.find("ConfigMap", name)["data"]["value"], "two");
    }
}

#[test]
fn a_bundle_is_ready_once_it_is_rolled_out_and_fails_if_it_is_refused() {
    let scene = Scene::new("cli-rollout");
    scene.bundle(&[("a.yaml", &deployment("web", "1", "web:does-not-exist"))]);
    scene.release(json!({}));
    scene.bundle_reason("RolledOut", "Progressing");
    let mut wait = Running::start(&scene, "wait ab/cli-rollout", "");
    wait.says("0 of 1 parents are Ready");
    assert_ends(&rollcall(&scene, "status ab/cli-rollout -o table", ""), 1, &["PARENTS", "InProgress   0/1"]);
    scene.bundle(&[("a.yaml", &config_map("a", "1"))]);
    assert_ends(&wait.end(), 0, &["is ready, as are 1 of 1 parents"]);

    scene.bundle(&[("a.yaml.tera", "{% if %}")]);
    let refused = Running::start(&scene, "wait ab/cli-rollout --timeout 1h", "").end();
    assert_ends(&refused, 1, &["PackageInvalid", "AddonBundle cli-rollout failed"]);
}

#[test]
fn the_cluster_is_chosen_before_or_after_the_command_and_mistakes_are_named() {
    let scene = Scene::new("cli-flags");
    scene.apply(&config_map("a", "1"));
    let sandbox = &scene.world.sandbox;
    let stranger = sandbox.kubeconfig().with_file_name("cli-flags-stranger");
    sandbox.write_kubeconfig(&stranger, &format!("https://{}", sandbox.server()), Some("wrong")).unwrap();
    for (flags, code, said) in [
        ("-n cli-flags", 0, "ConfigMap cli-flags/a"),
        ("-ncli-flags", 0, "ConfigMap cli-flags/a"),
        ("--namespace=status --context nope", 2, "error: the kubeconfig has no context \"nope\""),
        ("--kubeconfig nope", 2, "error: cannot read the kubeconfig nope: No such file or directory (os error 2)\n"),
        (&format!("--kubeconfig {}", stranger.display()), 2, "refuses the kubeconfig's credentials"),
    ] {
        assert_ends(&run(&mut command(&scene, &format!("{flags} status cm/a")), ""), code, &[said]);
    }
}

#[test]
fn a_parent_that_no_shard_serves_is_said_to_be_so() {
    let world = World::new();
    let scene = Scene::within(&world, "shop");
    let _shard = world.controller(&["--selector", "shard=a"]);
    scene.bundle(&[("a.yaml", &config_map("a", "1"))]);
    scene.release(json!({}));
    let hint = "the --selector and --watch-namespace of some shard cover it";
    Running::start(&scene, "wait ar/app", "").says(hint);
    assert_ends(&rollcall(&scene, "status ar/app", ""), 1, &["no controller has reported", "--selector"]);
    scene.kubectl("label ar/app shard=a");
    assert_ends(&rollcall(&scene, "wait ar/app", ""), 0, &["is ready"]);
}
