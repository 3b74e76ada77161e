//! `install` and `diff` of charts, and the takeover of a Helm release.

use serde_json::{Value, json};

use super::sources::Workspace;
use crate::sources::servers::registry::Registry;
use crate::sources::servers::web::{self, Server};
use crate::sources::servers::{PASSWORD, USERNAME};
use crate::support::command::{Output, assert_contains};
use crate::support::scene::{API, Scene, deployment};

/// Runs a command for the parent that has the scene's name, in the scene's namespace.
fn rollcall(scene: &Scene<'_>, here: &Workspace, line: &str) -> Output {
    let mut command = scene.world.rollcall(&Vec::from_iter(line.split_whitespace()));
    here.run(command.args(["--name", &scene.name, "-n", &scene.name]), PASSWORD)
}

#[track_caller]
fn assert_ends(output: Output, code: i32, parts: &[&str]) {
    let both = output.stdout + &output.stderr;
    assert_eq!(output.code, code, "{both}");
    parts.iter().for_each(|part| assert_contains(&both, part));
}

fn bundle(scene: &Scene<'_>) -> Value {
    scene.world.get(&format!("{API}/addonbundles/{}", scene.name)).unwrap()["spec"].take()
}

/// The version and the values that the chart was rendered with.
fn shown(scene: &Scene<'_>) -> String {
    let data = scene.find("ConfigMap", "web")["data"].take();
    format!("{} {}", data["version"].as_str().unwrap(), data["values"].as_str().unwrap())
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn a_chart_in_a_registry_installs_and_upgrades_with_no_file() {
    let (scene, here, registry) = (Scene::new("chart-oci"), Workspace::new(), Registry::start(None));
    let notes = ("templates/NOTES.txt", "Visit {{ .Release.Name }}.");
    here.chart("web", "1.0.0", "", &[("values.yaml", "{a: 1, b: 1}"), notes]);
    here.publish("web", &["1.0.0", "1.1.0"]);
    let charts = format!("oci://{}/charts", registry.host);
    let push = |version: &str| here.helm(&["push", &format!("repo/web-{version}.tgz"), &charts, "--plain-http"]);
    let install = |flags: &str| rollcall(&scene, &here, &format!("install {charts}/web --plain-http {flags}"));
    push("1.0.0").success();
    assert_ends(rollcall(&scene, &here, &format!("install {charts}/web")), 2, &["not speak HTTPS", "--plain-http"]);
    assert!(install("--version 9").stderr.ends_with("matches 9; the highest are 1.0.0\n"));
    assert_ends(rollcall(&scene, &here, "install stable/web"), 2, &["cannot read stable/web", "--repo URL"]);

    let said = ["AddonRelease chart-oci/chart-oci is ready", "allows chartValues", "NOTES:\nVisit chart-oci.\n"];
    assert_ends(install("--set a=2"), 0, &said);
    let source = json!({"helm": {"repository": charts, "chart": "web", "version": "1.0.0", "insecure": true}});
    let tenants = json!({"namespaces": [scene.name], "allow": ["chartValues"]});
    assert_eq!(bundle(&scene), json!({"source": source, "tenants": tenants}));
    assert_ends(rollcall(&scene, &here, "diff"), 0, &["No changes"]);
    assert_ends(rollcall(&scene, &here, "diff --set b=null"), 1, &["1 to change"]);

    push("1.1.0").success();
    assert_ends(install("--version 1.x --set b=null"), 0, &["is ready on version 1.1.0"]);
    assert_eq!(shown(&scene), r#"1.1.0 {"a":2}"#);
    assert_ends(install(""), 0, &["AddonBundle chart-oci unchanged", "chart-oci/chart-oci unchanged"]);
    assert_ends(rollcall(&scene, &here, "install web"), 2, &["from a helm source", "--force"]);
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn a_login_reaches_the_controller_and_helm_need_not_be_here() {
    let (scene, here) = (Scene::new("chart-login"), Workspace::new());
    here.chart("web", "1.0.0", "", &[]);
    here.publish("web", &["1.0.0"]);
    let server = Server::start(None, web::with_login(web::files(&here.path("repo"))));
    let line = format!("install web --repo {}", server.url);
    assert_ends(rollcall(&scene, &here, &line), 2, &["credentials are missing", "--username"]);
    let first = rollcall(&scene, &here, &format!("{line} --username {USERNAME} --password-stdin"));
    assert_ends(first, 0, &["Secret rollcall-system/chart-login-login written", "is ready"]);
    assert_ends(rollcall(&scene, &here, &format!("{line} --set a=1")), 2, &["--allow chartValues"]);

    let line = format!("{line} --set a=1 --allow chartValues --name chart-login -n chart-login");
    let mut command = scene.world.rollcall(&Vec::from_iter(line.split(' ')));
    let without_helm = here.run(command.env("ROLLCALL_HELM", here.path("no-helm")), "");
    assert_ends(without_helm, 0, &["Only the controller will check the values", "is ready"]);
    assert_eq!(shown(&scene), r#"1.0.0 {"a":1}"#);
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn installs_of_one_name_in_several_namespaces_are_separate() {
    let (prod, here) = (Scene::new("chart-apart"), Workspace::new());
    let (staging, joined) = (Scene::new("chart-apart-staging"), Scene::new("chart-apart-joined"));
    let install = |scene: &Scene<'_>, version: &str, flags: &[&str]| {
        here.chart("web", version, "", &[]);
        let mut command = scene.world.rollcall(&["install", "web", "--name", &prod.name, "-n", &scene.name]);
        here.run(command.args(flags), "")
    };
    assert_ends(install(&prod, "1.0.0", &[]), 0, &["AddonBundle chart-apart created"]);
    let before = bundle(&prod);
    assert_ends(install(&staging, "1.0.0", &[]), 0, &["AddonBundle chart-apart.chart-apart-staging created"]);
    assert_ends(install(&staging, "2.0.0", &[]), 0, &["AddonBundle chart-apart.chart-apart-staging configured"]);
    assert_eq!((bundle(&prod), &*shown(&prod), &*shown(&staging)), (before, "1.0.0 {}", "2.0.0 {}"));
    assert_ends(install(&joined, "1.0.0", &["--bundle", "chart-apart"]), 0, &["AddonBundle chart-apart configured"]);
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn kubectl_can_store_a_null_and_can_empty_the_values() {
    let (scene, here) = (Scene::new("chart-null"), Workspace::new());
    here.chart("web", "1.0.0", "", &[("values.yaml", "{a: 1, b: {c: 1, d: 1}}")]);
    assert_ends(rollcall(&scene, &here, "install web --set a=null"), 0, &["is ready"]);
    assert_eq!(shown(&scene), r#"1.0.0 {"b":{"c":1,"d":1}}"#);
    let defaults = r#"{"a":1,"b":{"c":1,"d":1}}"#;
    for (values, expected) in [
        (json!({"a": 1, "b": {"c": null}}), r#"{"a":1,"b":{"d":1}}"#),
        (json!({}), defaults),
        (json!({"a": 2, "b": null}), r#"{"a":2}"#),
        (Value::Null, defaults),
    ] {
        let release = json!({
            "apiVersion": "rollcall.dev/v1alpha1",
            "kind": "AddonRelease",
            "metadata": {"name": scene.name, "namespace": scene.name},
            "spec": {"bundle": scene.name, "values": values},
        });
        scene.world.try_kubectl("apply --server-side --force-conflicts -f -", &release.to_string()).success();
        scene.find_where("ConfigMap", "web", |web| web["data"]["values"] == expected);
    }
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn a_takeover_restarts_no_pod_and_changes_no_secret() {
    let (scene, here) = (Scene::new("chart-takeover"), Workspace::new());
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: app}, stringData: {key: x{{ randAlpha 24 }} } }";
    let pods = deployment("app", "1", "nginx:1")
        .replace("      labels:", "      annotations: {sum: x{{ randAlpha 8 }} }\n      labels:");
    let files = [("values.yaml", "b: 1"), ("templates/secret.yaml", secret), ("templates/pods.yaml", &pods)];
    here.chart("web", "1.1.0", "", &files);
    here.publish("web", &["1.0.0", "1.1.0"]);
    let server = here.serve();
    let take = |flags: &str| rollcall(&scene, &here, &format!("install web --from-helm {flags}"));
    let repo = format!("--repo {}", server.url);
    assert_ends(take(&repo), 2, &["has no Helm release chart-takeover"]);

    let mut helm = scene.world.program("helm");
    helm.args(["install", &scene.name, "repo/web-1.0.0.tgz", "-n", &scene.name, "--set", "a=2,b=null", "--wait"]);
    here.run(&mut helm, "").success();
    let running = || {
        let pods = Vec::from_iter(scene.list("Pod").iter().map(|pod| pod["metadata"]["uid"].clone()));
        (pods, scene.find("Deployment", "app")["spec"].take(), scene.find("Secret", "app")["data"].take())
    };
    let before = running();
    assert_eq!(before.0.len(), 1);
    assert_ends(rollcall(&scene, &here, "install web"), 2, &["Helm has a release", "--from-helm takes it over"]);
    assert_ends(rollcall(&scene, &here, "diff web --adopt"), 1, &["--adopt keeps neither its values"]);
    assert_ends(take(""), 2, &["is at version 1.0.0 of web, and this is 1.1.0; give that version"]);
    assert_ends(take(&format!("{repo} --set a=3")), 2, &["the values differ"]);

    let retire = "delete secret -n chart-takeover -l owner=helm,name=chart-takeover";
    assert_ends(take(&repo), 0, &["is ready on version 1.0.0", "Do not run `helm uninstall`", retire]);
    assert!(scene.find("Secret", "app")["metadata"]["labels"]["applyset.kubernetes.io/part-of"].is_string());
    assert_eq!(running(), before);

    // `helm upgrade --wait` leaves this record while it runs.
    let record = scene.find("Secret", "sh.helm.release.v1.chart-takeover.v1");
    scene.patch("Secret", "sh.helm.release.v1.chart-takeover.v1", json!({"data": {"release": pending(&record)}}));
    assert_ends(take(&repo), 2, &["is pending-upgrade at revision 1; let Helm finish"]);

    scene.world.kubectl(retire);
    assert_ends(rollcall(&scene, &here, "diff"), 0, &["No changes"]);
    assert_eq!((running(), shown(&scene)), (before, r#"1.0.0 {"a":2}"#.to_owned()));
}

/// The data of Helm's record, with another status.
fn pending(record: &Value) -> String {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let packed = BASE64_STANDARD.decode(BASE64_STANDARD.decode(record["data"]["release"].as_str().unwrap()).unwrap());
    let mut release: Value = serde_json::from_reader(flate2::read::GzDecoder::new(&packed.unwrap()[..])).unwrap();
    release["info"]["status"] = "pending-upgrade".into();
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    serde_json::to_writer(&mut packed, &release).unwrap();
    BASE64_STANDARD.encode(BASE64_STANDARD.encode(packed.finish().unwrap()))
}
