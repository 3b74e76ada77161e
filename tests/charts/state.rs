//! Stored renders: a chart is built once for each change, and what it generates holds.

mod takeover;

use std::time::Duration;

use jiff::Timestamp;
use rollcall::sandbox::Request;
use serde_json::{Value, json};

use crate::support::command::{assert_contains, run};
use crate::support::parent::{Parent, is_stalled, message};
use crate::support::proxy::Fault;
use crate::support::scene::{API, Scene, config_map, deployment, open_crd};
use crate::support::world::{Controller, World, is_write, until};

const STATE: &str = "/api/v1/namespaces/rollcall-system/secrets";
const CHART: &str = "{apiVersion: v2, name: vault, version: 1.0.0}";
const SECRET: &str = "
{apiVersion: v1, kind: Secret, metadata: {name: app}, stringData: {password: {{ randAlphaNum 24 | quote }} } }
";
const HOOKS: &str = "
apiVersion: v1
kind: ConfigMap
metadata:
  name: migrate
  annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}
";

/// A random password, a random checksum on the pods, and a ConfigMap that shows the value `note` and the release.
fn chart(scene: &Scene<'_>, more: &[(&str, &str)]) -> Vec<(String, String)> {
    let pods = deployment("app", "1", "nginx:1")
        .replace("      labels:", "      annotations: {sum: x{{ randAlpha 8 }} }\n      labels:");
    let note = config_map("note", "{{ .Values.note }} {{ .Release.IsUpgrade }} {{ .Release.Revision }}");
    let files = [
        ("Chart.yaml", CHART),
        ("values.yaml", "note: none"),
        ("templates/secret.yaml", SECRET),
        ("templates/pods.yaml", &pods),
        ("templates/note.yaml", &note),
    ];
    let files = Vec::from_iter(files.iter().chain(more).map(|(path, text)| (path.to_string(), text.to_string())));
    let source = Value::from_iter(files.iter().cloned());
    let tenants = json!({"namespaces": [scene.name], "allow": ["chartValues", "patches", "adopt"]});
    scene.bundle_with(&scene.name, json!({"source": {"files": source}, "tenants": tenants}));
    scene.bundle_reason("Ready", "Loaded");
    files
}

fn password(scene: &Scene<'_>) -> Value {
    scene.find("Secret", "app")["data"]["password"].take()
}

fn until_note(scene: &Scene<'_>, expected: &str) {
    scene.find_where("ConfigMap", "note", |note| note["data"]["value"] == expected);
}

/// The names of the Secrets that hold the renders of the scene's parents, heads first.
fn records(scene: &Scene<'_>) -> Vec<String> {
    let all = scene.world.get(STATE).unwrap()["items"].as_array().unwrap().clone();
    let is_ours = |secret: &&Value| {
        let subject = secret["metadata"]["annotations"]["rollcall.dev/state-of"].as_str().unwrap_or_default();
        subject.starts_with("render/") && subject.contains(&format!("/{}/", scene.name))
    };
    all.iter().filter(is_ours).map(|secret| secret["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

fn since(world: &World, start: Timestamp) -> Vec<Request> {
    world.requests().into_iter().filter(|request| request.received > start).collect()
}

/// The verbs of the requests to the state namespace.
fn state_requests(world: &World, start: Timestamp) -> Vec<String> {
    let requests = since(world, start).into_iter().filter(|request| request.namespace == "rollcall-system");
    let mut verbs = Vec::from_iter(requests.map(|request| request.verb));
    verbs.sort();
    verbs
}

fn writes(world: &World, start: Timestamp) -> Vec<String> {
    since(world, start).iter().filter(|it| is_write(it)).map(|it| format!("{}/{}", it.resource, it.name)).collect()
}

/// Removes the parent with no uninstall, as the loss of its CRD or of etcd's data would.
fn vanish(parent: &Parent<'_>) {
    parent.patch(json!({"metadata": {"finalizers": null}}));
    parent.delete();
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn a_chart_is_built_once_for_each_change_and_a_restart_writes_nothing() {
    let world = World::new();
    world.kubectl("create namespace rollcall-system");
    let (start, controller, scene) = (Timestamp::now(), world.controller(&[]), Scene::within(&world, "once"));
    chart(&scene, &[]);
    let parent = scene.release(json!({}));
    parent.ready();
    let first = password(&scene);
    until_note(&scene, "none false 1");
    scene.bundle_reason("RolledOut", "RolledOut");
    assert_eq!(state_requests(&world, start), ["create", "get", "list"]);
    assert_eq!(controller.metric("rollcall_builds_total"), 1.0);

    drop(controller);
    let (start, controller) = (Timestamp::now(), world.controller(&[]));
    controller.reconciles_after(1, || scene.kubectl("label configmap note touched=yes"));
    assert_eq!(writes(&world, start), [""; 0]);
    assert_eq!(state_requests(&world, start), ["get", "list"]);
    scene.delete("Secret", "app");
    assert_eq!(password(&scene), first);

    // A patch is no part of a build, and a failed build replaces nothing.
    let patch = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "note"}, "data": {"more": "x"}});
    parent.set(json!({"patches": [patch]}));
    parent.ready();
    assert_eq!(controller.metric("rollcall_builds_total"), 0.0);
    parent.set(json!({"values": {"note": "\""}}));
    assert!(is_stalled(&parent.says("RenderFailed", "note.yaml")));
    controller.reconciles_after(1, || scene.kubectl("label configmap note touched=again --overwrite"));
    parent.set(json!({"values": null}));
    parent.ready();
    assert_eq!((password(&scene), controller.metric("rollcall_builds_total")), (first.clone(), 1.0));

    let start = Timestamp::now();
    parent.set(json!({"values": {"note": "two"}}));
    parent.ready();
    until_note(&scene, "two true 2");
    assert_ne!(password(&scene), first);
    assert_eq!(state_requests(&world, start), ["get", "patch"]);

    let start = Timestamp::now();
    parent.delete();
    until("the record to go", || records(&scene).is_empty());
    until("its deletion to be logged", || state_requests(&world, start).len() >= 2);
    assert_eq!(state_requests(&world, start), ["delete", "get"]);
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn a_change_is_built_only_when_it_may_be_applied_and_sees_what_its_dependency_installed() {
    let scene = Scene::new("built-late");
    let group = "built-late.example.com";
    let sees = config_map("sees", &format!("{{{{ .Capabilities.APIVersions.Has `{group}/v1` }}}}"));
    chart(&scene, &[("templates/sees.yaml", &sees)]);
    let parent = scene.release(json!({"dependsOn": [{"kind": "ClusterAddonRelease", "name": scene.name}]}));
    parent.says("DependencyNotReady", "");
    assert_eq!(records(&scene), [""; 0]);
    scene.bundle_with("built-late-crd", json!({"source": {"files": {"crd.yaml": open_crd("Gadget", group, false)}}}));
    let _dependency = scene.cluster_release(json!({"bundle": "built-late-crd"}));
    parent.ready();
    assert_eq!(scene.find("ConfigMap", "sees")["data"]["value"], "true");

    // While a change waits, the render before it is still repaired.
    let first = password(&scene);
    parent.set(json!({"values": {"note": "two"}, "dependsOn": [{"kind": "AddonRelease", "name": "missing"}]}));
    parent.says("DependencyNotReady", "missing");
    scene.witness("Secret", "app");
    assert_eq!(password(&scene), first);
    parent.set(json!({"suspend": true, "dependsOn": null}));
    parent.says("Suspended", "");
    until_note(&scene, "none false 1");
    parent.set(json!({"suspend": false}));
    parent.ready();
    until_note(&scene, "two true 2");
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn a_generated_password_is_masked_and_the_record_goes_with_the_chart() {
    let scene = Scene::new("masked-chart");
    let template = "{{- $password := randAlphaNum 24 | lower }}
{apiVersion: v1, kind: Secret, metadata: {name: own}, stringData: {password: p{{ $password }} } }
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: refused, labels: {a: p{{ $password }}! } } }";
    chart(&scene, &[("templates/leak.yaml", template)]);
    let parent = scene.release(json!({}));
    assert_contains(&message(&parent.says("ApplyFailed", "refused")), "\"***!\"");
    let generated = scene.kubectl("get secret own -o go-template={{.data.password|base64decode}}");
    parent.must_hide(&generated);
    assert!(!World::shared_controller().log().contains(&generated));
    assert!(!Value::from(scene.list("Event")).to_string().contains(&generated));

    assert_eq!(records(&scene).len(), 1);
    scene.bundle(&[("a.yaml", &config_map("a", "1"))]);
    parent.ready();
    until("the record to go", || records(&scene).is_empty());
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn a_lost_or_damaged_record_changes_no_generated_value_and_deletes_nothing() {
    let world = World::new();
    let (mut controller, scene) = (world.controller(&[]), Scene::within(&world, "lost"));
    let once = format!("{{{{ if .Release.IsInstall }}}}\n{}{{{{ end }}}}", config_map("install-only", "1"));
    let random = config_map("r{{ randAlpha 8 | lower }}", "1");
    chart(
        &scene,
        &[("templates/hooks.yaml", HOOKS), ("templates/once.yaml", &once), ("templates/random.yaml", &random)],
    );
    let mut parent = scene.release(json!({}));
    parent.ready();
    let snapshot = || {
        let all = ["Secret", "ConfigMap", "Deployment"].into_iter().flat_map(|kind| scene.list(kind));
        Vec::from_iter(all.map(|it| json!([it["metadata"]["uid"], it["data"], it["spec"]])))
    };
    let (before, head) = (snapshot(), format!("{STATE}/{}", records(&scene)[0]));
    let losses = || scene.list("Event").iter().filter(|event| event["reason"] == "StoredRenderLost").count();

    for (round, method) in ["DELETE", "PATCH", "DELETE"].into_iter().enumerate() {
        drop(controller);
        world.request(method, &head, &json!({"data": {"summary": "e30="}})).unwrap();
        // The last time, the parent is made again from its manifest, so that it has no trace of its children.
        if round == 2 {
            vanish(&parent);
            parent = scene.release(json!({}));
        }
        controller = world.controller(&[]);
        until("the Event", || losses() == round + 1);
        controller.until_idle(1);
        parent.ready();
        assert_eq!(snapshot(), before, "{method}");
        assert_contains(&controller.log(), "keeping the generated values");
    }
    let first = password(&scene);
    scene.delete("Secret", "app");
    assert_eq!(password(&scene), first);
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn a_record_follows_its_parent_across_shards_and_restores_and_goes_when_it_has_vanished() {
    let world = World::new();
    let [kept, gone] = ["kept", "gone"].map(|name| Scene::within(&world, name));
    let controllers = ["!shard", "shard=b"].map(|selector| world.controller(&["--selector", selector]));
    let [parent, other] = [&kept, &gone].map(|scene| {
        chart(scene, &[]);
        scene.release(json!({}))
    });
    parent.ready();
    other.ready();
    let first = password(&kept);
    parent.patch(json!({"metadata": {"labels": {"shard": "b"}}}));
    kept.find_where("Secret", "app", |secret| secret["metadata"]["labels"]["shard"] == "b");
    assert_eq!((password(&kept), controllers[1].metric("rollcall_builds_total")), (first.clone(), 0.0));
    drop(controllers);

    let mut backup = parent.now();
    vanish(&parent);
    vanish(&other);
    for field in ["uid", "resourceVersion", "managedFields"] {
        backup["metadata"].as_object_mut().unwrap().remove(field);
    }
    let restored = Parent::create(&world, &format!("{API}/namespaces/kept/addonreleases"), &backup);
    let controller = world.controller(&["--watch-namespace", "kept"]);
    restored.ready();
    controller.until_idle(1);
    assert_eq!((password(&kept), controller.metric("rollcall_builds_total")), (first, 0.0));
    assert_eq!(records(&gone).len(), 1, "it is another namespace's");
    drop(controller);

    let controller = world.controller(&["--selector", "!shard"]);
    until("the record to go", || records(&gone).is_empty());
    controller.until_idle(0);
    assert_eq!(records(&kept).len(), 1, "it is another shard's");
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn a_write_that_is_cut_short_or_forbidden_lets_nothing_be_applied() {
    let world = World::new();
    let (proxy, scene) = (world.proxy(), Scene::within(&world, "cut"));
    let fail = |rule: fn(&str) -> Fault| {
        proxy.set_rule(move |method, url| if url.starts_with(STATE) { rule(method) } else { Fault::None });
    };
    let start = || Controller::start(proxy.kubeconfig(), &[]);
    fail(|_| Fault::Status(403));
    let controller = start();
    // Random text does not shrink, so these two need a second chunk.
    let large = |name| config_map(name, "{{ randBytes 500000 }}");
    chart(&scene, &[("templates/large.yaml", &(large("a") + &large("b")))]);
    let parent = scene.release(json!({}));
    parent.says("SourceNotReady", "cannot read the stored render in namespace rollcall-system");
    scene.barrier();
    assert_contains(&controller.log(), "charts and kustomizations are refused");
    assert!(scene.get("Secret", "app").is_none());

    fail(|_| Fault::None);
    parent.set(json!({"values": {"note": "one"}}));
    parent.ready();
    let (first, whole) = (password(&scene), records(&scene));
    assert_eq!(whole.len(), 2);

    // The new chunk is written, but not the head. Then the controller is killed, and the change is taken back.
    fail(|method| if method == "PATCH" { Fault::CutBefore } else { Fault::None });
    parent.set(json!({"values": {"note": "two"}}));
    parent.says("SourceNotReady", "cannot write the stored render");
    assert_eq!(password(&scene), first);
    drop(controller);
    parent.set(json!({"values": {"note": "one"}}));
    fail(|method| if method == "PATCH" { Fault::CutAfter } else { Fault::None });
    let controller = start();
    parent.ready();
    assert_eq!((password(&scene), controller.metric("rollcall_builds_total")), (first, 0.0));

    // The head is written, and the answer is lost.
    parent.set(json!({"values": {"note": "three"}}));
    parent.ready();
    until_note(&scene, "three true 2");
    assert_eq!(controller.metric("rollcall_builds_total"), 1.0);
    let left = records(&scene).len();
    fail(|_| Fault::None);
    parent.set(json!({"values": {"note": "four"}}));
    parent.ready();
    assert_eq!(records(&scene).len(), left, "a write that succeeds deletes the chunks that it replaces");
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn slow_charts_hold_up_no_other_parent_and_a_failed_lookup_is_not_stored() {
    // More than there are workers.
    const PARENTS: usize = 21;
    let world = World::new();
    let (proxy, scene) = (world.proxy(), Scene::within(&world, "slow"));
    let answer = |fault| proxy.set_rule(move |_, url| if url.contains("/looked-up") { fault } else { Fault::None });
    answer(Fault::Delay(Duration::from_secs(600)));
    let _controller = Controller::start(proxy.kubeconfig(), &[]);
    let found = config_map("found", "{{ (lookup `v1` `ConfigMap` `slow` `looked-up`).data.value }}");
    scene.apply(&config_map("looked-up", "here"));
    chart(&scene, &[("templates/found.yaml", &found)]);
    let parents = Vec::from_iter((0..PARENTS).map(|n| scene.release_named(&format!("p{n}"), json!({}))));
    // The first few may have given up on their lookup by now. Most are still waiting for their turn.
    let statuses = Vec::from_iter(parents.iter().map(|parent| parent.says("SourceNotReady", "")));
    assert!(statuses.iter().any(|status| message(status).contains("the chart is being rendered")), "{statuses:?}");
    scene.barrier();
    parents.iter().for_each(Parent::delete);

    answer(Fault::Status(500));
    let parent = scene.release(json!({}));
    assert!(!is_stalled(&parent.says("SourceNotReady", "injected 500")));
    assert_eq!(records(&scene), [""; 0]);
    answer(Fault::None);
    parent.ready();
    assert_eq!(scene.find("ConfigMap", "found")["data"]["value"], "here");
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn delete_hooks_are_stored_with_their_patches_and_need_no_render() {
    let scene = Scene::new("stored-hooks");
    // A Secret that a hook has made outlasts the uninstall.
    let hook = "{apiVersion: v1, kind: Secret, metadata: {name: farewell, annotations: {helm.sh/hook: pre-delete} } }";
    chart(&scene, &[("templates/hook.yaml", hook)]);
    let parent = scene.release(json!({}));
    parent.ready();
    let patch = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "farewell"}, "data": {"a": "eA=="}});
    parent.set(json!({"patches": [patch]}));
    parent.ready();
    parent.set(json!({"patches": null, "values": {"note": "\""}}));
    parent.says("RenderFailed", "note.yaml");
    assert!(scene.get("Secret", "farewell").is_none());
    parent.delete();
    assert_eq!(scene.find("Secret", "farewell")["data"], patch["data"]);
    until("the record to go", || records(&scene).is_empty());
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn diff_shows_no_generated_value_as_a_change_and_lists_the_hooks() {
    let scene = Scene::new("chart-diff");
    chart(&scene, &[("templates/hooks.yaml", HOOKS)]);
    let diff = |more: &[&str]| {
        let args = ["diff", "--name", "app", "-n", &scene.name, "-o", "summary"];
        run(scene.world.rollcall(&args).args(more), "")
    };
    scene.release(json!({})).ready();
    // The second finds no record, like a user who may not read it.
    for more in [&[][..], &["--state-namespace", "elsewhere"]] {
        let same = diff(more);
        assert_eq!((same.code, &*same.stdout), (0, ""), "{same:?}");
        assert!(!same.stderr.contains("hook"), "{same:?}");
        let changed = diff(&[more, &["--set", "note=two"]].concat());
        assert_eq!(changed.code, 1, "{changed:?}");
        assert_contains(&changed.stdout, "change   ConfigMap chart-diff/note");
        assert_contains(&changed.stderr, "pre-upgrade hook: ConfigMap chart-diff/migrate");
    }
    let full = run(&mut scene.world.rollcall(&["diff", "--name", "app", "-n", &scene.name, "--set", "note=two"]), "");
    assert_contains(&full.stdout, "*** (after)");
    assert!(!full.stdout.contains(password(&scene).as_str().unwrap()));
}
