//! The commands that go back and forth in a parent's history, and those that pause it.

use serde_json::{Value, json};

use super::{Running, account, assert_ends, folder, rollcall};
use crate::support::command::Output;
use crate::support::parent::Parent;
use crate::support::scene::{API, Scene, config_map, deployment};

const SECRETS: &str = "/api/v1/namespaces/rollcall-system/secrets";

/// Installs a Deployment with this tag, as version `version`.
fn install(scene: &Scene<'_>, version: &str, tag: &str, flags: &str) -> Output {
    let (settings, web) = (format!("version: {version}"), deployment("web", "1", &format!("nginx:{tag}")));
    let package = folder(&[("rollcall.yaml", &settings), ("web.yaml", &web)]);
    rollcall(scene, &format!("install {} --name {} {flags}", package.path().display(), scene.name), "")
}

fn follow<'a>(scene: &Scene<'a>) -> Parent<'a> {
    Parent::follow(scene.world, &format!("{API}/namespaces/{}/addonreleases", scene.name), &scene.name)
}

fn image(scene: &Scene<'_>) -> Value {
    scene.find("Deployment", "web")["spec"]["template"]["spec"]["containers"][0]["image"].take()
}

#[test]
fn a_parent_goes_back_by_hand_until_the_next_install() {
    let scene = Scene::new("cli-back");
    let (parent, run) = (follow(&scene), |line: &str| rollcall(&scene, line, ""));
    install(&scene, "1.0.0", "1", "").success();
    assert_ends(&run("rollback cli-back"), 2, &["no stored render that was Ready before the one that runs"]);
    install(&scene, "2.0.0", "2", "").success();
    let failed = install(&scene, "3.0.0", "does-not-exist", "--deadline 6s");
    assert_ends(
        &failed,
        1,
        &["DeadlineExceeded: render 3 (version 3.0.0) was not Ready within 6s", "cannot be pulled"],
    );

    assert_ends(&run("history ar/cli-back"), 0, &["NUMBER", "\n3 *  ", "Failed", "not Ready within 6s: Deployment"]);
    let listed = super::json(&run("history cli-back -o json"));
    let brief = listed.as_array().unwrap().iter().map(|it| json!([it["version"], it["outcome"], it["current"]]));
    let expected = json!([["3.0.0", "Failed", true], ["2.0.0", "Ready", false], ["1.0.0", "Ready", false]]);
    assert_eq!(Value::from_iter(brief), expected);

    for line in ["rollback cli-back 9", "diff --name cli-back --to 9"] {
        assert_ends(&run(line), 2, &["render 9 is not in the history"]);
    }
    assert_eq!(parent.now()["spec"]["rollbackTo"], Value::Null);
    assert_ends(&run("diff --name cli-back --to 1"), 1, &["image: nginx:does-not-exist\n", "image: nginx:1\n"]);
    assert_ends(&run("rollback cli-back"), 0, &["goes back to render 2", "is ready on version 2.0.0"]);
    assert_eq!(image(&scene), "nginx:2");
    assert_ends(&run("diff --name cli-back --to 2"), 0, &["No changes to 1 object."]);
    assert_ends(&run("status ar/cli-back"), 0, &["held at render 2 by rollbackTo"]);
    assert_ends(&run("retry cli-back"), 2, &["is held at render 2"]);
    assert_ends(&run("rollback cli-back 1"), 0, &["is ready on version 1.0.0"]);

    assert_ends(&install(&scene, "4.0.0", "4", "--deadline 0"), 0, &["is ready on version 4.0.0"]);
    assert_eq!(parent.now()["spec"], json!({"bundle": "cli-back", "history": 10}));
    assert_ends(&run("rollback cli-back"), 0, &["is ready on version 1.0.0"]);
    assert_ends(&run("rollback cli-back --clear"), 0, &["is ready on version 4.0.0"]);
}

#[test]
fn a_render_that_was_rolled_back_is_retried_when_asked_and_a_suspended_parent_is_left_alone() {
    let scene = Scene::new("cli-retry");
    scene.world.kubectl("annotate namespace cli-retry sandbox.rollcall.dev/check-references=true");
    let needs = "          envFrom: [{configMapRef: {name: '{{ values.needs }}'}}]\n";
    let web = deployment("web", "1", "nginx") + needs;
    let package = folder(&[("web.yaml.tera", &web), ("a.yaml", &config_map("a", "1"))]);
    let run = |line: &str| rollcall(&scene, line, "");
    let install = |flags| run(&format!("install {} --name app --bundle cli-retry {flags}", package.path().display()));
    install("--api retry.test/v1/Shop --set needs=a").success();
    let failed = install("--set needs=b --deadline 8s --on-failure rollback");
    assert_ends(&failed, 1, &["RolledBack: render 2 failed", "configmap \"b\" not found", "rollcall retry"]);
    assert_ends(&run("wait shops.retry.test/app"), 1, &["RolledBack"]);

    assert_ends(&run("suspend app"), 0, &["Shop cli-retry/app is suspended"]);
    for line in ["retry app", "rollback app 1"] {
        assert_ends(&run(line), 2, &["is suspended", "rollcall resume"]);
    }
    scene.delete("ConfigMap", "a");
    scene.barrier();
    assert_eq!(scene.get("ConfigMap", "a"), None);
    assert_ends(&run("resume app --no-wait"), 0, &["is resumed"]);
    scene.find("ConfigMap", "a");

    scene.apply(&config_map("b", "1"));
    assert_ends(&run("retry app"), 0, &["Shop cli-retry/app is ready"]);
    assert_ends(&run("history app"), 0, &["\n3 *  ", "rolled back: not Ready within 8s"]);
    assert_ends(&run("resume app"), 0, &["is not suspended", "is ready"]);
    assert_ends(&run("diff --name app --to 1"), 1, &["name: b\n", "name: a\n"]);

    scene.release(json!({"bundle": "cli-retry-none"}));
    assert_ends(&run("history app"), 2, &["addonrelease.rollcall.dev/app", "shop.retry.test/app"]);
    assert_ends(&run("history ar/app"), 0, &["keeps no history"]);
    assert_ends(&run("history nobody"), 2, &["there is no parent nobody for namespace cli-retry"]);
    assert_ends(&run("suspend deploy/web"), 2, &["Deployment.apps is no kind of parent"]);
}

#[test]
fn an_atomic_install_goes_back_even_if_the_parent_had_no_history() {
    let scene = Scene::new("cli-atomic");
    let parent = follow(&scene);
    let first = install(&scene, "0.1.0", "does-not-exist", "--atomic --timeout 2s");
    assert_ends(&first, 1, &["a first install has nothing to go back to", "left in place"]);
    install(&scene, "1.0.0", "1", "--history 0").success();
    assert_eq!(parent.now()["status"]["history"], Value::Null);

    // With the value the spec changes too, so the parent is suspended in between.
    let failed = install(&scene, "2.0.0", "does-not-exist", "--atomic --set a=1 --deadline 6s");
    let parts = ["now keeps a history", "cannot be pulled", "the install failed; render 1 (version 1.0.0) runs again"];
    assert_ends(&failed, 1, &parts);
    assert_eq!((image(&scene), &parent.ready()["version"]), (json!("nginx:1"), &json!("1.0.0")));

    let late = install(&scene, "3.0.0", "does-not-exist", "--atomic --deadline 0 --timeout 8s");
    assert_ends(&late, 1, &["timed out after 8s", "goes back to render 1"]);
    assert_eq!(parent.ready()["version"], "1.0.0");
    assert_ends(&install(&scene, "4.0.0", "4", "--atomic"), 0, &["is ready on version 4.0.0"]);
    assert_eq!(parent.now()["spec"]["rollbackTo"], Value::Null);
}

#[test]
fn an_install_that_another_replaces_fails_and_does_not_go_back() {
    let scene = Scene::new("cli-superseded");
    let parent = follow(&scene);
    let package = |image: &str| folder(&[("a.yaml.tera", &deployment("web", "1", image))]);
    let (templated, fixed) = (package("nginx:{{ values.tag }}"), package("nginx:fixed"));
    let line = |package: &tempfile::TempDir, more: &str| {
        format!("install {} --name cli-superseded {more}", package.path().display())
    };
    rollcall(&scene, &line(&templated, "--set tag=a"), "").success();

    for (later, replaced, running) in [
        (line(&templated, "--set tag=b"), "its spec", "nginx:b"),
        (line(&fixed, ""), "bundle cli-superseded", "nginx:fixed"),
    ] {
        let mut earlier = Running::start(&scene, &line(&templated, "--set tag=does-not-exist --atomic"), "");
        earlier.says("ImagePullBackOff");
        assert_ends(&rollcall(&scene, &later, ""), 0, &["is ready"]);
        assert_ends(&earlier.end(), 1, &[&format!("a later change to {replaced}"), "does not go back"]);
        assert_eq!((image(&scene), &parent.now()["spec"]["rollbackTo"]), (json!(running), &Value::Null));
    }

    let mut orphaned = Running::start(&scene, &line(&templated, ""), "");
    orphaned.says("ImagePullBackOff");
    parent.delete();
    assert_ends(&orphaned.end(), 1, &["has been deleted meanwhile"]);
}

#[test]
fn a_diff_against_the_history_masks_old_secrets_spares_jobs_and_says_why_it_cannot_read() {
    let scene = Scene::new("cli-diff-to");
    let job = "{apiVersion: batch/v1, kind: Job, metadata: {name: 'migrate-{{ values.n }}'}, \
               spec: {template: {spec: {restartPolicy: Never, containers: [{name: m, image: m}]} } } }";
    scene.bundle(&[("a.yaml.tera", &config_map("a", "{{ values.password }}")), ("job.yaml.tera", job)]);
    for (name, password) in [("old", "first-password"), ("new", "second-password")] {
        let data = json!({"values.yaml": format!("password: {password}")});
        scene.apply(
            &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}).to_string(),
        );
    }
    let spec =
        |secret, n| json!({"history": 3, "values": {"n": n}, "valuesFrom": [{"kind": "Secret", "name": secret}]});
    let parent = scene.release(spec("old", 1));
    parent.ready();
    parent.set(spec("new", 2));
    parent.ready();
    scene.delete("Secret", "old");

    let shown = rollcall(&scene, "diff --name app --to 1", "");
    assert_ends(&shown, 1, &["change   ConfigMap cli-diff-to/a", "***", "1 to change, 0 unchanged."]);
    assert!(!shown.stdout.contains("-password") && !shown.stdout.contains("migrate"), "{shown:?}");

    let tenant = account(&scene, "tenant", "get", "addonreleases");
    let refused = rollcall(&scene, &format!("diff --name app --to 1 --kubeconfig {}", tenant.display()), "");
    assert_ends(&refused, 2, &["namespace rollcall-system, which you may not read"]);
    let elsewhere = rollcall(&scene, "diff --name app --to 1 --state-namespace default", "");
    assert_ends(&elsewhere, 2, &["lost or damaged", "--state-namespace"]);
    let record = elsewhere.stderr.split_once("Secret default/").unwrap().1.split_once(';').unwrap().0;
    scene.world.request("DELETE", &format!("{SECRETS}/{record}"), &Value::Null).unwrap();
    assert_ends(&rollcall(&scene, "diff --name app --to 1", ""), 2, &["the stored render 1 is lost or damaged"]);
}
