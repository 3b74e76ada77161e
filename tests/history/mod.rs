//! A parent's history: deadlines, going back by itself and by hand, and what that costs.

mod faults;

use serde_json::{Value, json};

use crate::sources::servers::{git, write};
use crate::support::command::assert_contains;
use crate::support::parent::{Parent, is_stalled, message};
use crate::support::scene::{API, Scene, annotated, config_map, deployment, open_crd};
use crate::support::world::{is_write, until};

const STATE: &str = "/api/v1/namespaces/rollcall-system/secrets";
const BAD: &str = "app:does-not-exist";

/// A Deployment `web` with this image, and a ConfigMap that names it.
fn app(image: &str) -> String {
    deployment("web", "1", image) + &config_map("image", image)
}

fn job(name: &str, annotations: &str) -> String {
    let pod = format!(
        "{{metadata: {{annotations: {{{annotations}}} }}, spec: {{restartPolicy: Never, containers: [{{name: main, image: busybox}}] }} }}"
    );
    format!(
        "---\napiVersion: batch/v1\nkind: Job\nmetadata:\n  name: {name}\nspec: {{backoffLimit: 0, template: {pod} }}\n"
    )
}

fn image(scene: &Scene<'_>) -> Value {
    scene.find("Deployment", "web")["spec"]["template"]["spec"]["containers"][0]["image"].take()
}

/// Such as `2 Failed, 1 Ready`.
fn outcomes(status: &Value) -> String {
    let entries = status["history"].as_array().into_iter().flatten();
    Vec::from_iter(entries.map(|it| format!("{} {}", it["number"], it["outcome"].as_str().unwrap()))).join(", ")
}

/// The names of the Secrets that hold the history of the scene's parent, oldest first.
fn records(scene: &Scene<'_>) -> Vec<String> {
    let mut all = scene.world.get(STATE).unwrap()["items"].as_array().unwrap().clone();
    let subject = |secret: &Value| secret["metadata"]["annotations"]["rollcall.dev/state-of"].to_string();
    all.retain(|it| subject(it).starts_with("\"history/") && subject(it).contains(&format!("/{}/", scene.name)));
    all.sort_by_key(subject);
    all.iter().map(|secret| secret["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

fn retry(parent: &Parent<'_>, token: &str) {
    parent.patch(json!({"metadata": {"annotations": {"rollcall.dev/retry": token}}}));
    parent.until("the retry", |parent| parent["status"]["lastHandledRetry"] == token);
}

#[test]
fn a_bad_image_goes_back_with_its_cause_and_is_tried_again_only_when_asked() {
    let scene = Scene::new("history-bad-image");
    scene.bundle(&[("a.yaml", &app("app:1"))]);
    let parent = scene.release(json!({"onFailure": "Rollback"}));
    let good = parent.ready();
    parent.set(json!({"deadline": "8s"}));
    scene.bundle(&[("a.yaml", &(app(BAD) + &config_map("added", "1")))]);

    let status = parent.says("RolledBack", "render 1 runs instead, and is healthy");
    assert_contains(&message(&status), "render 2 failed: not Ready within 8s: Deployment history-bad-image/web: ");
    assert_contains(&message(&status), "does-not-exist");
    assert_eq!((outcomes(&status).as_str(), is_stalled(&status)), ("2 Failed, 1 Ready", true));
    assert_eq!((&status["revision"], image(&scene)), (&good["revision"], json!("app:1")));
    assert!(scene.get("ConfigMap", "added").is_none());
    until("the Event", || scene.list("Event").iter().any(|event| event["reason"] == "RolledBack"));

    // Neither a label nor a setting is a change of inputs, and what runs is still repaired.
    parent.patch(json!({"metadata": {"labels": {"team": "a"}}, "spec": {"history": 5}}));
    parent.says("RolledBack", "is healthy");
    scene.witness("ConfigMap", "image");
    assert_eq!(
        (scene.find("ConfigMap", "image")["data"]["value"].take(), image(&scene)),
        (json!("app:1"), json!("app:1"))
    );

    retry(&parent, "1");
    assert_eq!(outcomes(&parent.says("RolledBack", "render 3 failed")), "3 Failed, 2 Failed, 1 Ready");
    parent.set(json!({"deadline": null}));
    scene.bundle(&[("a.yaml", &app("app:2"))]);
    assert_eq!(outcomes(&parent.ready()), "4 Ready, 3 Failed, 2 Failed, 1 Ready");
    assert_eq!(records(&scene).len(), 4);
    parent.delete();
    until("the records to go", || records(&scene).is_empty());
}

#[test]
fn a_deadline_catches_a_container_that_crashes_after_it_starts_and_hold_leaves_it() {
    let scene = Scene::new("history-hold");
    let crashing = app("app:2")
        .replace("      labels:", "      annotations: {sandbox.rollcall.dev/fail: CrashAfterStart}\n      labels:");
    scene.bundle(&[("a.yaml", &crashing), ("rollcall.yaml", "healthyFor: 8s")]);
    let parent = scene.release(json!({"deadline": "12s"}));
    let status = parent.says("DeadlineExceeded", "exit");
    assert_contains(&message(&status), "render 1 was not Ready within 12s");
    assert_eq!((outcomes(&status).as_str(), is_stalled(&status), records(&scene).len()), ("1 Failed", true, 0));
    assert!(parent.history().iter().all(|state| state["status"]["healthy"] != true));

    scene.bundle(&[("a.yaml", &app("app:3"))]);
    assert_eq!(outcomes(&parent.ready()), "2 Ready");
}

#[test]
fn going_back_needs_no_source_touches_nothing_kept_and_runs_no_job() {
    let scene = Scene::new("history-kept");
    let crd = |status| open_crd("Widget", "history-kept.example.com", status);
    let claim = "---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, \
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}\n";
    let kept = |value| annotated(&config_map("kept", value), "rollcall.dev/keep: 'true'");
    let first = [config_map("a", "1"), crd(false), kept("1"), job("first", ""), job("both", "")].concat();
    scene.bundle(&[("a.yaml", &first)]);
    let parent = scene.cluster_release(json!({"history": 3}));
    let status = parent.ready();
    let second = [config_map("a", "2"), crd(true), kept("2"), job("second", ""), job("both", ""), claim.into()];
    scene.bundle(&[("a.yaml", &second.concat())]);
    parent.upgraded_from(&status);
    scene.until_gone("Job", "first");

    scene.bundle_with(&scene.name, json!({"source": {"http": {"url": "http://127.0.0.1:1/down"}}}));
    scene.bundle_reason("Ready", "SourceUnreachable");
    let untouched = || {
        let crd = ("CustomResourceDefinition", "widgets.history-kept.example.com");
        [crd, ("ConfigMap", "kept"), ("PersistentVolumeClaim", "data"), ("Job", "second"), ("Job", "both")]
            .map(|(kind, name)| scene.find(kind, name)["metadata"]["resourceVersion"].take())
    };
    let before = untouched();
    parent.set(json!({"rollbackTo": 1}));
    let held = parent.ready();
    assert_eq!((&held["revision"], &held["currentRender"]), (&status["revision"], &json!(1)));
    scene.witness("ConfigMap", "a");
    assert_eq!(scene.find("ConfigMap", "a")["data"]["value"], "1");
    assert_eq!((untouched(), scene.get("Job", "first")), (before.clone(), None));

    parent.set(json!({"rollbackTo": 7}));
    parent.says("VersionNotFound", "render 7 is not in the history");
    scene.bundle(&[("a.yaml", &second.concat())]);
    parent.set(json!({"rollbackTo": null}));
    assert_eq!(outcomes(&parent.ready()), "3 Ready, 2 Ready, 1 Ready");
    assert_eq!((untouched(), scene.find("ConfigMap", "a")["data"]["value"].take()), (before, json!("2")));
}

#[test]
fn a_lost_or_damaged_history_is_named_and_deletes_nothing() {
    let scene = Scene::new("history-lost");
    let parent = scene.release(json!({"history": 3}));
    for (at, name) in ["a", "b", "c"].into_iter().enumerate() {
        scene.bundle(&[("a.yaml", &config_map(name, "1"))]);
        parent.until("the render", |parent| outcomes(&parent["status"]).starts_with(&format!("{} Ready", at + 1)));
    }
    let names = records(&scene);
    scene.world.request("DELETE", &format!("{STATE}/{}", names[0]), &Value::Null).unwrap();
    scene.world.request("PATCH", &format!("{STATE}/{}", names[1]), &json!({"data": {"content": "AAAA"}})).unwrap();
    for (number, name) in [(1, &names[0]), (2, &names[1])] {
        parent.set(json!({"rollbackTo": number}));
        let status = parent.says("VersionNotFound", &format!("render {number} is lost or damaged"));
        assert_contains(&message(&status), name);
        assert_eq!(status["children"][0]["name"], "c");
    }
    parent.set(json!({"rollbackTo": null}));
    assert_eq!(outcomes(&parent.ready()), "3 Ready, 2 Ready, 1 Ready");
}

#[test]
fn a_history_costs_one_write_for_each_change_and_one_delete_once_it_is_full() {
    let scene = Scene::new("history-cost");
    let publish = |value: usize| scene.bundle(&[("a.yaml", &config_map("a", &value.to_string()))]);
    publish(1);
    let parent = scene.release(json!({"history": 2, "onFailure": "Rollback", "deadline": "10m"}));
    let mut status = parent.ready();
    let mut names = records(&scene);
    scene.barrier();
    let installed = scene.requests().len();
    for value in 2..=5 {
        publish(value);
        status = parent.upgraded_from(&status);
        names.extend(records(&scene));
    }
    scene.barrier();
    assert_eq!((outcomes(&status).as_str(), records(&scene).len()), ("5 Ready, 4 Ready", 2));
    // For each change the child and the status, as without a history.
    assert_eq!(scene.requests().len() - installed, 4 * 2);
    let mut stored = scene.world.requests();
    stored.retain(|request| names.contains(&request.name));
    let count = |verb| stored.iter().filter(|request| request.verb == verb).count();
    // The very first record of all finds no namespace.
    let failed = stored.iter().filter(|request| request.code == 404).count();
    assert_eq!((count("create") - failed, count("delete"), stored.len() - failed), (5, 3, 8));
}

#[test]
fn a_retry_runs_a_failed_job_again() {
    let scene = Scene::new("history-retry");
    scene.bundle(&[("a.yaml", &(job("fails", "sandbox.rollcall.dev/fail: Error") + &job("works", "")))]);
    let parent = scene.release(json!({}));
    parent.until("the failure", |parent| is_stalled(&parent["status"]) && parent["status"]["summary"] == "1/2");
    let uid = |name| scene.find("Job", name)["metadata"]["uid"].take();
    let before = [uid("fails"), uid("works")];
    retry(&parent, "now");
    assert!(uid("fails") != before[0] && uid("works") == before[1]);
    parent.until("the next failure", |parent| is_stalled(&parent["status"]));
    scene.barrier();
    assert_eq!(scene.requests().iter().filter(|request| request.verb == "delete").count(), 1);
}

#[test]
fn a_chart_goes_back_to_its_password_from_a_failed_hook_and_no_secret_shows() {
    let scene = Scene::new("history-chart");
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: app}, stringData: {key: x{{ randAlpha 20 }} } }";
    let hook = annotated(&job("hook", "sandbox.rollcall.dev/fail: Error"), "helm.sh/hook: post-upgrade");
    let files = json!({
        "Chart.yaml": "{apiVersion: v2, name: app, version: 1.0.0}",
        "templates/secret.yaml": secret,
        "templates/hook.yaml": hook + &config_map("note", "{{ .Values.note }}"),
    });
    scene.bundle_with(&scene.name, json!({"source": {"files": files}}));
    let note = |text: &str| {
        let data = json!({"values.yaml": format!("note: {text}")});
        scene.apply(
            &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "values"}, "stringData": data})
                .to_string(),
        );
    };
    note("first-secret");
    let values_from = json!([{"kind": "Secret", "name": "values", "namespace": scene.name}]);
    let parent = scene.cluster_release(json!({"onFailure": "Rollback", "valuesFrom": values_from}));
    ["first-secret", "second-secret"].iter().for_each(|secret| parent.must_hide(secret));
    parent.ready();
    let password = scene.find("Secret", "app")["data"].take();

    note("second-secret");
    assert_contains(&message(&parent.says("RolledBack", "is healthy")), "post-upgrade hook");
    assert_eq!(scene.find("Secret", "app")["data"], password);
    assert_eq!(scene.find("ConfigMap", "note")["data"]["value"], "first-secret");
    let hooks = || scene.requests().iter().filter(|it| it.resource == "jobs" && it.verb == "patch").count();
    scene.witness("ConfigMap", "note");
    assert_eq!(hooks(), 1);
    retry(&parent, "1");
    parent.says("RolledBack", "render 3 (version 1.0.0) failed");
    until("the hook to have run again", || hooks() == 2);
}

#[test]
fn a_commit_shows_in_the_bundle_the_parent_the_history_and_events() {
    let scene = Scene::new("history-commit");
    let folder = scene.world.repository_root().join(&scene.name);
    let push = |path: &str, text: &str| {
        write(&folder, &[(path, text)]);
        git::commit(&folder)
    };
    let fetch = |token: &str| {
        let (path, patch) = (format!("{API}/addonbundles/{}", scene.name), json!({"rollcall.dev/fetch": token}));
        scene.world.request("PATCH", &path, &json!({"metadata": {"annotations": patch}})).unwrap();
        until("the fetch", || scene.world.get(&path).unwrap()["status"]["lastHandledFetch"] == token);
        scene.world.get(&path).unwrap()["status"].take()
    };
    let first = push("app/a.yaml", &config_map("a", "1"));
    let source = json!({"git": {"url": format!("file://{}", folder.display()), "path": "app"}});
    scene.bundle_with(&scene.name, json!({"source": source, "interval": "9h"}));
    let parent = scene.cluster_release(json!({"history": 2}));
    let status = parent.ready();
    assert_eq!([&status["sourceRevision"], &status["history"][0]["sourceRevision"]], [&json!(first); 2]);

    let unrelated = push("README.md", "Nothing that the package holds.");
    let bundle = fetch("1");
    assert!(bundle["sourceRevision"] == unrelated && bundle["lastFetchedAt"].is_string(), "{bundle}");
    scene.witness("ConfigMap", "a");
    assert_eq!(parent.now()["status"]["sourceRevision"], first);

    let broken = push("app/a.yaml", &config_map("not a name", "1"));
    assert_eq!(fetch("2")["versions"][0]["sourceRevision"], broken);
    assert_eq!(parent.says("ApplyFailed", "")["sourceRevision"], broken);
    let events = "/api/v1/namespaces/default/events?fieldSelector=involvedObject.name%3Dhistory-commit";
    until("the Event", || scene.world.get(events).unwrap().to_string().contains(&format!("from {}: ", &broken[..12])));
    assert!(scene.requests().iter().filter(|request| is_write(request)).all(|request| request.verb != "delete"));
}
