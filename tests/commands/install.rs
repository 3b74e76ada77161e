use serde_json::{Value, json};

use super::{assert_ends, command, folder, rollcall};
use crate::support::command::{Output, run};
use crate::support::scene::{API, Scene, config_map};

fn install(scene: &Scene<'_>, files: &[(&str, &str)], flags: &str) -> Output {
    let package = folder(files);
    rollcall(scene, &format!("install {} --name {} {flags}", package.path().display(), scene.name), "")
}

fn spec(scene: &Scene<'_>, collection: &str) -> Value {
    scene.world.get(&format!("{collection}/{}", scene.name)).unwrap()["spec"].take()
}

#[test]
fn a_starter_is_ready_with_no_flag_but_its_name() {
    let (scene, home) = (Scene::new("cli-starter"), folder(&[]));
    let here = |line: &str| run(command(&scene, line).current_dir(home.path()), "");
    here("new cli-starter").success();
    let first = here("install cli-starter --name cli-starter");
    assert_ends(
        &first,
        0,
        &["AddonBundle cli-starter created", "ClusterAddonRelease cli-starter is ready on version 0.1.0"],
    );
    scene.world.kubectl("wait -n default deploy/cli-starter --for=condition=Available --timeout=0");
    assert_ends(&here("diff cli-starter --name cli-starter"), 0, &["No changes to 3 objects."]);
    let again = here("install cli-starter --name cli-starter");
    assert_ends(&again, 0, &["AddonBundle cli-starter unchanged", "ClusterAddonRelease cli-starter unchanged"]);

    // Another namespace is another install.
    let second = here("install cli-starter --name cli-starter -n cli-starter-2");
    assert_ends(&second, 0, &["Namespace cli-starter-2 created", "AddonRelease cli-starter-2/cli-starter is ready"]);
    assert_eq!(spec(&scene, &format!("{API}/addonbundles"))["tenants"], json!({"namespaces": ["cli-starter-2"]}));
}

#[test]
fn an_upgrade_keeps_values_and_never_shows_the_new_package_the_old_ones() {
    let scene = Scene::new("cli-upgrade");
    let releases = format!("{API}/namespaces/{}/addonreleases", scene.name);
    let package = |switch: &str| {
        config_map("a", "{{ values.text }}")
            + &format!("{{% if values.{switch} %}}\n{}{{% endif %}}", config_map("db", "1"))
    };
    let old = [("a.yaml.tera", &*package("db")), ("old.yaml", &*config_map("old", "1"))];
    assert_ends(
        &install(&scene, &old, "--set text=one --set db=true"),
        0,
        &["AddonRelease cli-upgrade/cli-upgrade created"],
    );
    let database = scene.find("ConfigMap", "db")["metadata"]["uid"].clone();

    let new = [("a.yaml.tera", &*package("database"))];
    assert_ends(
        &install(&scene, &new, "--set db=null --set database=true"),
        0,
        &["AddonBundle cli-upgrade configured"],
    );
    assert_eq!(
        spec(&scene, &releases),
        json!({"bundle": scene.name, "history": 10, "values": {"text": "one", "database": true}})
    );
    assert_eq!(scene.find("ConfigMap", "db")["metadata"]["uid"], database);
    assert_eq!(scene.get("ConfigMap", "old"), None);

    // As an interrupted install leaves it.
    let paused =
        json!({"metadata": {"annotations": {"rollcall.dev/paused-by-install": "true"}}, "spec": {"suspend": true}});
    scene.world.request("PATCH", &format!("{releases}/{}", scene.name), &paused).unwrap();
    assert_ends(&rollcall(&scene, "resume cli-upgrade", ""), 2, &["run that install again, or give --force"]);
    assert_ends(&install(&scene, &new, "--reset-values --set text=two"), 0, &["is ready"]);
    assert_eq!(spec(&scene, &releases), json!({"bundle": scene.name, "history": 10, "values": {"text": "two"}}));

    assert_ends(&install(&scene, &new, "--reset-values"), 2, &["a.yaml.tera:"]);
    assert_eq!(spec(&scene, &releases)["values"]["text"], "two");
}

#[test]
fn a_package_that_leaves_its_namespace_gets_a_cluster_scoped_parent_that_never_moves() {
    let scene = Scene::new("cli-wide");
    let role = "---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: cli-wide}}\n";
    let manifests = config_map("a", "1") + role;
    let line = |rest: &str| run(&mut command(&scene, &format!("install - --name cli-wide {rest}")), &manifests);
    assert_ends(&line("-n cli-wide-new"), 0, &["ClusterAddonRelease cli-wide is ready"]);
    scene.world.kubectl("get -n cli-wide-new configmap/a");
    assert_ends(&line(""), 0, &["ClusterAddonRelease cli-wide unchanged"]);
    assert_ends(&line("-n cli-wide"), 2, &["is installed in namespace cli-wide-new"]);
}

#[test]
fn a_bundle_with_its_own_kind_is_installed_through_it() {
    let scene = Scene::new("cli-own");
    let files = [("a.yaml.tera", &*config_map("a", "{{ values.a }}"))];
    assert_ends(&install(&scene, &files, "--api cli.test/v1/Shop --set a=one"), 0, &["Shop cli-own/cli-own is ready"]);
    assert_ends(&install(&scene, &files, "--set a=two"), 0, &["AddonBundle cli-own unchanged"]);
    assert_eq!(
        spec(&scene, "/apis/cli.test/v1/namespaces/cli-own/shops"),
        json!({"a": "two", "rollcall": {"history": 10}})
    );
    assert_eq!(super::json(&rollcall(&scene, "status shops.cli.test/cli-own -o json", ""))[0]["bundle"], "cli-own");

    let changed = "{apiVersion: cli.test/v1, kind: Shop, metadata: {name: cli-own}, spec: {a: three}}";
    assert_ends(&rollcall(&scene, "diff --parent -", changed), 1, &["-  value: two\n+  value: three"]);
}

/// A watch that was opened before a CRD changed goes on pruning objects by the old schema.
#[test]
fn a_value_that_arrives_with_its_schema_reaches_the_children() {
    let scene = Scene::new("cli-grows");
    let install_with = |fields: &str, text: &str, flags: &str| {
        let settings = format!("values: {{type: object, properties: {{{fields}}}}}");
        install(&scene, &[("rollcall.yaml", &settings), ("a.yaml.tera", &config_map("a", text))], flags).success();
    };
    install_with("a: {type: string}", "{{ values.a }}", "--api grows.test/v1/Shop --set a=one");
    install_with("a: {type: string}, b: {type: string, default: unset}", "{{ values.b }}", "--set b=two");
    assert_eq!(
        spec(&scene, "/apis/grows.test/v1/namespaces/cli-grows/shops"),
        json!({"a": "one", "b": "two", "rollcall": {"history": 10}})
    );
    assert_eq!(scene.find("ConfigMap", "a")["data"]["value"], "two");
}

#[test]
fn a_bundle_that_does_not_hold_its_packages_is_replaced_only_by_force() {
    let scene = Scene::new("cli-remote");
    let remote = json!({"source": {"directory": {"path": "none"}}, "interval": "1h"});
    scene.bundle_with(&scene.name, remote.clone());
    let files = [("a.yaml", &*config_map("a", "1"))];
    assert_ends(&install(&scene, &files, ""), 2, &["from a directory source", "--force"]);
    assert_eq!(spec(&scene, &format!("{API}/addonbundles")), remote);
    assert_ends(&install(&scene, &files, "--force"), 0, &["is ready"]);
    assert_eq!(spec(&scene, &format!("{API}/addonbundles"))["interval"], "1h");
}

#[test]
fn an_object_in_the_way_brings_a_hint_of_the_flag() {
    let scene = Scene::new("cli-hint");
    scene.apply(&config_map("a", "1"));
    let files = [("a.yaml", &*config_map("a", "2"))];
    install(&scene, &files, "--no-wait").success();
    super::Running::start(&scene, "wait ar/cli-hint", "").says("set `adopt: true`");
    assert_ends(&install(&scene, &files, "--timeout 0"), 1, &["again with --adopt"]);
}

#[test]
fn the_hint_comes_while_install_waits_and_only_if_the_flag_would_help() {
    let scene = Scene::new("cli-early-hint");
    scene.apply(&config_map("a", "1"));
    let manifest = config_map("a", "2");
    let mut first = super::Running::start(&scene, "install - --name cli-early-hint --timeout 1h", &manifest);
    first.says("again with --adopt");
    scene.delete("ConfigMap", "a");
    assert_ends(&first.end(), 0, &["is ready"]);

    let rival = |flags: &str| rollcall(&scene, &format!("install - --name cli-early-rival {flags}"), &manifest);
    rival("--no-wait").success();
    super::Running::start(&scene, "wait ar/cli-early-rival", "").says("belongs to");
    let refused = rival("--timeout 0");
    assert_ends(&refused, 1, &["belongs to"]);
    assert!(!refused.stderr.contains("--adopt"), "{refused:?}");
}

#[test]
fn a_parent_of_an_own_kind_is_found_by_its_name_alone() {
    let scene = Scene::new("cli-by-name");
    let files = [("a.yaml.tera", &*config_map("{{ package.name }}", "{{ values.a }}"))];
    install(&scene, &files, "--bundle cli-by-name-shops --api by-name.test/v1/Shop --set a=one").success();
    assert_ends(&rollcall(&scene, "diff --name cli-by-name --set a=two", ""), 1, &["-  value: one\n+  value: two"]);
    assert_ends(
        &install(&scene, &files, "--set a=two"),
        0,
        &["AddonBundle cli-by-name-shops unchanged", "Shop cli-by-name/cli-by-name configured"],
    );
    assert_eq!(scene.world.get(&format!("{API}/addonbundles/cli-by-name")), None);

    install(&scene, &files, "--bundle cli-by-name-tills --api by-name.test/v1/Till --set a=one").success();
    let parts = ["of bundle cli-by-name-shops", "of bundle cli-by-name-tills", "choose one with --bundle"];
    assert_ends(&install(&scene, &files, "--set a=three"), 2, &parts);
}

#[test]
fn installs_at_once_lose_no_tenant_and_end_with_one_s_package_and_values() {
    let scene = Scene::new("cli-at-once");
    let packages =
        ["0", "1", "2"].map(|name| folder(&[("a.yaml.tera", &config_map("a", &format!("{name}-{{{{ values.n }}}}")))]));
    let start = |package: usize, namespace: &str, n: usize| {
        let line =
            format!("install {} --name cli-at-once -n {namespace} --set n={n}", packages[package].path().display());
        let mut command = command(&scene, &line);
        move || run(&mut command, "")
    };
    let at_once =
        |installs: [_; 3]| std::thread::scope(|scope| installs.map(|it| scope.spawn(it)).map(|it| it.join().unwrap()));

    let namespaces = ["cli-at-once", "cli-at-once-b", "cli-at-once-c"];
    at_once(namespaces.map(|namespace| start(0, namespace, 9))).iter().for_each(|it| assert_ends(it, 0, &["is ready"]));

    for round in [10, 20, 30] {
        let ends = at_once([0, 1, 2].map(|package| start(package, &scene.name, round + package)));
        let running = scene.find("ConfigMap", "a")["data"]["value"].take();
        let is_whole = |(at, end): (usize, &Output)| end.code == 0 && running == format!("{at}-{}", round + at);
        assert!(ends.iter().enumerate().any(is_whole), "{running} runs after {ends:?}");
    }
}
