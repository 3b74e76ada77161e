//! Manifests that client-side kubectl accepts and server-side apply refuses.

use serde_json::{Value, json};

use crate::support::command::assert_contains;
use crate::support::parent::is_stalled;
use crate::support::scene::Scene;

/// An object of each built-in kind that has a pod template, each with the pointer to it.
fn objects(pod: &Value) -> Vec<(Value, &'static str)> {
    let template = json!({"metadata": {"labels": {"app": "a"}}, "spec": pod});
    let selected = json!({"selector": {"matchLabels": {"app": "a"}}, "template": template});
    let mut job = json!({"suspend": true, "template": template});
    job["template"]["spec"]["restartPolicy"] = "Never".into();
    let cron = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job}});
    let object = |api_version: &str, kind: &str, field: &str, content: &Value| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": kind.to_lowercase()}, field: content});
    let workloads = ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"];
    let mut all = Vec::from(workloads.map(|kind| (object("apps/v1", kind, "spec", &selected), "/spec/template")));
    all.extend([
        (object("v1", "Pod", "spec", pod), ""),
        (object("v1", "PodTemplate", "template", &template), "/template"),
        (
            object("v1", "ReplicationController", "spec", &json!({"replicas": 0, "template": template})),
            "/spec/template",
        ),
        (object("batch/v1", "Job", "spec", &job), "/spec/template"),
        (object("batch/v1", "CronJob", "spec", &cron), "/spec/jobTemplate/spec/template"),
    ]);
    all
}

#[test]
fn repeats_that_kubernetes_accepts_are_installed_with_their_meaning() {
    let scene = Scene::new("repeated");
    let container = |name: &str| {
        json!({
            "name": name, "image": "app:1",
            "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "$(A)"}, {"name": "A", "value": "2"}],
            "ports": [{"containerPort": 80}, {"containerPort": 80, "protocol": "TCP", "name": name}],
        })
    };
    let objects = objects(&json!({
        "containers": [container("main")], "initContainers": [container("first")],
        "imagePullSecrets": [{"name": "s"}, {"name": "s"}],
        "hostAliases": [{"ip": "10.0.0.1", "hostnames": ["a"]}, {"ip": "10.0.0.1", "hostnames": ["b"]}],
    }));
    let manifests: String = objects.iter().map(|(object, _)| format!("---\n{object}\n")).collect();
    let dry_run = |how| scene.world.try_kubectl(&format!("-n repeated {how} --dry-run=server -f -"), &manifests);
    dry_run("create").success();
    assert_eq!(dry_run("apply --server-side").stderr.matches("failed to create typed patch").count(), objects.len());

    scene.bundle(&[("all.yaml", &manifests)]);
    let parent = scene.release(json!({}));
    parent.until("every object", |parent| {
        let children = parent["status"]["children"].as_array();
        children.is_some_and(|all| all.len() == objects.len() && all.iter().all(|it| it["health"] != "NotFound"))
    });
    for (object, pointer) in &objects {
        let name = object["metadata"]["name"].as_str().unwrap();
        let live: Value = scene.kubectl(&format!("get {name} {name} -o json")).parse().unwrap();
        let pod = &live.pointer(pointer).unwrap()["spec"];
        assert_eq!(pod["containers"][0]["env"], json!([{"name": "B", "value": "1"}, {"name": "A", "value": "2"}]));
        assert_eq!(pod["containers"][0]["ports"], json!([{"containerPort": 80, "protocol": "TCP", "name": "main"}]));
        assert_eq!(pod["hostAliases"], json!([{"ip": "10.0.0.1", "hostnames": ["a", "b"]}]));
    }
}

#[test]
fn a_repeat_that_kubernetes_refuses_is_named_with_its_file() {
    let scene = Scene::new("repeated-refused");
    let ports = "[{name: a, port: 80}, {name: b, port: 80}]";
    let service = format!("apiVersion: v1\nkind: Service\nmetadata: {{name: s}}\nspec: {{ports: {ports}}}");
    assert_contains(&scene.world.try_kubectl("create --dry-run=server -f -", &service).stderr, "Duplicate value");
    scene.bundle(&[("service.yaml", &service)]);
    let complaint = "service.yaml:1: Service repeated-refused/s: spec.ports[1] repeats port 80 and protocol \"TCP\"";
    assert!(is_stalled(&scene.release(json!({})).says("RenderFailed", complaint)));
}
