//! A bundle's change reaches its parents in stages.

mod faults;

use serde_json::{Value, json};

use crate::support::command::{assert_contains, run};
use crate::support::parent::condition;
use crate::support::scene::{API, Scene, config_map, deployment};
use crate::support::world::{World, eventually, until};

/// Each parent has a Deployment of `values.replicas`, and a ConfigMap that names the image.
fn app(image: &str) -> String {
    let name = "\"{{ parent.name }}\"";
    deployment("NAME", "{{ values.replicas }}", image).replace("NAME", name) + &config_map(name, image)
}

fn publish(scene: &Scene<'_>, template: &str, rollout: &Value) {
    let (files, tenants) = (json!({"a.yaml.tera": template}), json!({"namespaces": [scene.name]}));
    let mut spec = json!({"source": {"files": files}, "tenants": tenants, "rollout": rollout});
    spec.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    scene.bundle_with(&scene.name, spec);
}

fn canary(soak: &str) -> Value {
    json!({"name": "canary", "selector": {"matchLabels": {"tier": "canary"}}, "soak": soak})
}

fn releases(scene: &Scene<'_>) -> String {
    format!("{API}/namespaces/{}/addonreleases", scene.name)
}

fn add(scene: &Scene<'_>, name: &str, labels: Value, replicas: u32) {
    let (metadata, spec) =
        (json!({"name": name, "labels": labels}), json!({"bundle": scene.name, "values": {"replicas": replicas}}));
    let parent =
        json!({"apiVersion": "rollcall.dev/v1alpha1", "kind": "AddonRelease", "metadata": metadata, "spec": spec});
    scene.world.request("POST", &releases(scene), &parent).unwrap();
}

fn parents(scene: &Scene<'_>) -> Vec<Value> {
    scene.world.get(&releases(scene)).unwrap()["items"].as_array().unwrap().clone()
}

/// The names of the Deployments that have this image.
fn running(scene: &Scene<'_>, image: &str) -> Vec<String> {
    let mut all = scene.list("Deployment");
    all.retain(|it| it["spec"]["template"]["spec"]["containers"][0]["image"] == image);
    all.iter().map(|it| it["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

fn annotate(scene: &Scene<'_>, key: &str, value: &str) {
    let patch = json!({"metadata": {"annotations": {format!("rollcall.dev/{key}"): value}}});
    scene.world.request("PATCH", &format!("{API}/addonbundles/{}", scene.name), &patch).unwrap();
}

/// Returns the bundle's status.
#[track_caller]
fn until_rolled_out(scene: &Scene<'_>, parents: usize) -> Value {
    eventually("every parent to be Ready", || {
        Some(scene.bundle_reason("RolledOut", "RolledOut")["status"].take())
            .filter(|it| it["parents"]["ready"] == parents)
    })
}

fn stored_packages(scene: &Scene<'_>) -> usize {
    let all = scene.world.get("/api/v1/namespaces/rollcall-system/secrets").unwrap().to_string();
    all.matches(&format!("\"revision/{}/", scene.name)).count()
}

#[test]
fn a_bad_image_reaches_the_canaries_of_200_parents_and_the_fix_reaches_all() {
    let world = World::new();
    let (scene, mut controller) = (Scene::within(&world, "fleet"), world.controller(&[]));
    publish(&scene, &app("app:1"), &Value::Null);
    ["canary-a", "canary-b"].iter().for_each(|name| add(&scene, name, json!({"tier": "canary"}), 1));
    (0..198).for_each(|index| add(&scene, &format!("p{index:03}"), json!({}), 0));
    until_rolled_out(&scene, 200);

    // The stages come in the same edit as the change.
    let mut rollout = json!({"stages": [canary("0s"), {"name": "rest", "maxConcurrent": "25%"}], "deadline": "10s"});
    publish(&scene, &app("app:does-not-exist"), &rollout);
    let bundle = scene.bundle_reason("RolledOut", "Halted");
    let message = condition(&bundle, "Stalled")["message"].as_str().unwrap();
    assert_contains(message, "failed by stage canary\nfleet/canary-");
    assert_contains(message, "does-not-exist");
    assert_eq!(bundle["status"]["rollout"]["stage"], "canary");

    // The earlier package is no longer in the bundle, so after a restart it can only come from storage.
    drop(controller);
    scene.delete("ConfigMap", "p100");
    controller = world.controller(&[]);
    assert_eq!(scene.find("ConfigMap", "p100")["data"]["value"], "app:1");
    add(&scene, "q-new", json!({}), 0);
    controller.until_idle(201);
    until("the new parent", || parents(&scene).iter().filter(|it| it["status"]["healthy"] == true).count() == 199);
    assert_eq!(running(&scene, "app:does-not-exist"), ["canary-a", "canary-b"]);
    assert_eq!(controller.metric(r#"rollcall_bundle_rollout{bundle="fleet",phase="Halted"}"#), 1.0);

    rollout["deadline"] = "10m".into();
    publish(&scene, &app("app:2"), &rollout);
    assert_eq!(until_rolled_out(&scene, 201)["rollout"]["phase"], "Done");
    assert_eq!(running(&scene, "app:2").len(), 201);
    until("the earlier packages to go", || stored_packages(&scene) == 1);
    let events = world.get("/api/v1/namespaces/default/events").unwrap().to_string();
    ["RolloutStarted", "Halted"]
        .iter()
        .for_each(|reason| assert_contains(&events, &format!("\"reason\":\"{reason}\"")));
}

#[test]
fn the_soak_catches_a_container_that_crashes_after_it_starts() {
    let scene = Scene::new("rollout-soak");
    let rollout = json!({"stages": [canary("10m"), {"name": "rest"}], "onFailure": "Rollback"});
    let job = |name: &str| {
        let pod = "{spec: {restartPolicy: Never, containers: [{name: main, image: busybox}]} }";
        format!(
            "---\n{{apiVersion: batch/v1, kind: Job, metadata: {{name: \"{name}-{{{{ parent.name }}}}\"}}, spec: {{template: {pod} }} }}\n"
        )
    };
    publish(&scene, &(app("app:1") + &job("one")), &rollout);
    add(&scene, "canary", json!({"tier": "canary"}), 1);
    add(&scene, "other", json!({}), 1);
    until_rolled_out(&scene, 2);

    let fails = "      annotations: {sandbox.rollcall.dev/fail: CrashAfterStart}\n      labels:";
    publish(&scene, &app("app:2").replace("      labels:", fails), &rollout);
    let bundle = scene.bundle_reason("RolledOut", "Soaking");
    assert_eq!(
        (&condition(&bundle, "Reconciling")["status"], condition(&bundle, "Stalled")),
        (&json!("True"), &Value::Null)
    );
    let bundle = scene.bundle_reason("RolledOut", "RolledBack");
    assert_eq!(bundle["status"]["rollout"]["failed"], json!(["rollout-soak/canary"]));
    assert_eq!(
        (condition(&bundle, "Reconciling"), &condition(&bundle, "Stalled")["status"]),
        (&Value::Null, &json!("True"))
    );
    until("the canary to go back", || running(&scene, "app:1").len() == 2);
    until("both to be Ready", || parents(&scene).iter().all(|parent| parent["status"]["healthy"] == true));
    scene.witness("ConfigMap", "canary");
    assert!(scene.get("Job", "one-canary").is_none(), "a finished Job ran again");
    assert_eq!(scene.find("Deployment", "other")["metadata"]["generation"], 1);
}

#[test]
fn a_stage_waits_for_its_approval_and_an_abort_or_a_broken_source_harms_no_other() {
    let scene = Scene::new("rollout-approval");
    let rollout = json!({"stages": [canary("0s"), {"name": "rest", "approval": true}]});
    publish(&scene, &app("app:1"), &rollout);
    add(&scene, "canary", json!({"tier": "canary"}), 0);
    add(&scene, "other", json!({}), 0);
    let first = until_rolled_out(&scene, 2)["revision"].take();

    publish(&scene, "{% broken", &rollout);
    assert_contains(
        &scene.bundle_reason("RolledOut", "Halted")["status"]["rollout"]["message"].to_string(),
        "a.yaml.tera",
    );
    publish(&scene, &app("app:2"), &rollout);
    let second = scene.bundle_reason("RolledOut", "AwaitingApproval")["status"]["revision"].take();
    annotate(&scene, "approve", &format!("rest@{}", first.as_str().unwrap()));

    // A parent that waits takes changes to its own spec, on the earlier package.
    let patch = json!({"spec": {"values": {"replicas": 1}}});
    scene.world.request("PATCH", &format!("{}/other", releases(&scene)), &patch).unwrap();
    scene.find_where("Deployment", "other", |it| it["status"]["readyReplicas"] == 1);
    until("it to be Ready", || {
        parents(&scene)[1]["status"]["observedGeneration"] == 2 && parents(&scene)[1]["status"]["healthy"] == true
    });
    assert_eq!(running(&scene, "app:2"), ["canary"]);

    annotate(&scene, "abort", "1");
    scene.bundle_reason("RolledOut", "RolledBack");
    until("the canary to go back", || running(&scene, "app:2").is_empty());
    annotate(&scene, "retry", "1");
    scene.bundle_reason("RolledOut", "AwaitingApproval");
    assert_eq!(running(&scene, "app:2"), ["canary"]);
    annotate(&scene, "approve", &format!("rest@{}", second.as_str().unwrap()));
    until_rolled_out(&scene, 2);

    publish(&scene, &app("app:3"), &Value::Null);
    until("the change to reach both", || running(&scene, "app:3").len() == 2 && stored_packages(&scene) == 0);
    until("no position to be left", || parents(&scene).iter().all(|parent| parent["status"]["rollout"].is_null()));
}

#[test]
fn a_suspended_canary_holds_its_stage_until_that_is_skipped() {
    let scene = Scene::new("rollout-skip");
    let rollout = json!({"stages": [canary("0s"), {"name": "rest"}]});
    publish(&scene, &app("app:1"), &rollout);
    add(&scene, "canary", json!({"tier": "canary"}), 0);
    add(&scene, "other", json!({}), 0);
    until_rolled_out(&scene, 2);
    let command = |args: &[&str]| run(&mut scene.world.rollcall(args), "");
    assert_contains(&command(&["rollout", "skip", &scene.name]).stderr, "is Done, so there is nothing to skip");

    command(&["suspend", "ar/canary", "-n", &scene.name]).success();
    publish(&scene, &app("app:2"), &rollout);
    let status = || command(&["rollout", "status", &scene.name]).stdout;
    until("the stage to wait", || status().contains("no parent of stage canary is Ready"));
    assert_eq!(running(&scene, "app:1").len(), 2);
    command(&["rollout", "skip", &scene.name]).success();
    until("the other to move", || running(&scene, "app:2") == ["other"]);
}

#[test]
fn stages_that_make_no_sense_are_refused_with_the_field() {
    let scene = Scene::new("rollout-refused");
    let stage = |fields: Value| json!({"stages": [canary("1m"), {"name": "rest"}, fields]});
    let last = |field: &str, value: Value| json!({"stages": [{"name": "a", field: value}]});
    let expression = json!({"matchExpressions": [{"key": "a", "operator": "In"}]});
    for (rollout, complaint) in [
        (json!({}), "spec.rollout.stages: Required"),
        (json!({"stages": []}), "spec.rollout.stages"),
        (stage(json!({"name": "unreachable"})), "every stage but the last needs a selector"),
        (json!({"stages": [canary("1m"), {"name": "canary"}]}), "two stages have the same name"),
        (last("maxConcurrent", json!(0)), "stages[0].maxConcurrent"),
        (last("maxConcurrent", json!("0%")), "stages[0].maxConcurrent"),
        (last("maxConcurrent", json!("120%")), "stages[0].maxConcurrent"),
        (last("soak", json!("10 minutes")), "stages[0].soak"),
        (last("selector", json!({})), "stages[0].selector"),
        (last("selector", expression), "In and NotIn need values"),
        (json!({"stages": [{"name": "a"}], "deadline": "0s"}), "spec.rollout.deadline"),
        (json!({"stages": [{"name": "a"}], "maxFailures": -1}), "spec.rollout.maxFailures"),
    ] {
        let spec = json!({"source": {"files": {}}, "rollout": rollout});
        let metadata = json!({"name": scene.name});
        let bundle =
            json!({"apiVersion": "rollcall.dev/v1alpha1", "kind": "AddonBundle", "metadata": metadata, "spec": spec});
        assert_contains(
            &scene.world.request("POST", &format!("{API}/addonbundles"), &bundle).unwrap_err().message,
            complaint,
        );
    }
}
