//! Fields that cannot change: a clear message, or a new object.

use serde_json::json;

use super::*;
use crate::support::command::assert_contains;
use crate::support::parent::{is_stalled, message};
use crate::support::scene::{annotated, deployment};
use crate::support::world::until;

/// Objects in which the value `text` lands in an immutable field.
fn documents() -> Vec<String> {
    let role = "roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: '{{ values.text }}'}";
    let set =
        deployment("set", "0", "nginx").replace("Deployment", "StatefulSet") + "  serviceName: {{ values.text }}\n";
    vec![
        deployment("web", "0", "nginx").replace("app: web", "app: '{{ values.text }}'"),
        set,
        object("v1", "ConfigMap", "frozen", "immutable: true\ndata: {value: '{{ values.text }}'}"),
        object("v1", "Secret", "typed", "type: example.com/{{ values.text }}"),
        object("rbac.authorization.k8s.io/v1", "RoleBinding", "bound", role),
    ]
}

#[test]
fn an_immutable_field_is_named_and_recreate_gets_past_it() {
    let scene = Scene::new("immutable");
    let documents = documents();
    scene.template(&documents.concat());
    let parent = scene.cluster_release(json!({"values": {"text": "a"}}));
    parent.ready();
    let web = uid(&scene.find("Deployment", "web"));

    parent.set(json!({"values": {"text": "b"}}));
    let status = parent.says("ApplyFailed", "/web:spec.selector is immutable");
    assert_eq!(message(&status).matches("rollcall.dev/recreate").count(), documents.len(), "{status:#}");
    assert!(is_stalled(&status));
    for named in [
        "/web:spec.selector is immutable (spec.selector.matchLabels.app changes);",
        "/set:spec.serviceName is immutable;",
        "/frozen:data is immutable (data.value changes);",
        "/typed:type is immutable;",
        "/bound:roleRef is immutable (roleRef.name changes);",
    ] {
        assert_contains(&message(&status), named);
    }
    assert_eq!((uid(&scene.find("Deployment", "web")), scene.value("frozen")), (web.clone(), json!("a")));

    scene.delete("ConfigMap", "frozen");
    scene.until_value("frozen", "b");
    scene.hold("Secret", "typed", true);
    scene.template(&documents.iter().map(|text| annotated(text, "rollcall.dev/recreate: 'true'")).collect::<String>());
    parent.says("ManifestsNotReady", "Kind=Secret/immutable/typed:");
    scene.hold("Secret", "typed", false);
    parent.ready();
    assert_ne!(uid(&scene.find("Deployment", "web")), web);
    assert_eq!(scene.find("Secret", "typed")["type"], "example.com/b");
}

#[test]
fn a_broad_refusal_is_narrowed_to_the_field_and_shows_no_secret() {
    let scene = Scene::new("immutable-narrowed");
    let container = "{name: main, image: 'app:{{ values.text }}', env: [{name: MODE, value: '{{ values.text }}'}]}";
    let job = format!("spec: {{template: {{spec: {{restartPolicy: Never, containers: [{container}] }} }} }}");
    let template =
        object("v1", "Secret", "sealed", "immutable: true\nstringData: {pin: 'pin{{ values.text }}', user: u}")
            + &object("v1", "Pod", "bare", &format!("spec: {{containers: [{container}]}}"))
            + &annotated(&object("batch/v1", "Job", "once", &job), "rollcall.dev/recreate: 'false'")
            + &claim("data", "'{{ values.mode }}'");
    let parent = scene.installed(&template, json!({"values": {"text": "a", "mode": "ReadWriteOnce"}}));
    // Too short for a mask, and also in base64.
    ["pina", "pinb", "cGluYQ", "cGluYg"].into_iter().for_each(|secret| parent.must_hide(secret));
    parent.set(json!({"values": {"text": "b", "mode": "ReadWriteMany"}}));
    let container = "spec.template.spec.containers[main]";
    for named in [
        "/sealed:data is immutable (data.pin changes);",
        "/bare:spec.containers is immutable (spec.containers[main].env[MODE].value changes);",
        &format!("/once:spec.template is immutable ({container}.env[MODE].value changes, {container}.image changes);"),
        "/data:spec.accessModes cannot change (spec.accessModes[0] changes), and a kept object",
    ] {
        parent.says("ApplyFailed", named);
    }
}

#[test]
fn priority_and_storage_classes_can_be_recreated() {
    let scene = Scene::new("immutable-priority");
    let class = object("scheduling.k8s.io/v1", "PriorityClass", "immutable", "value: {{ values.priority }}");
    let storage =
        object("storage.k8s.io/v1", "StorageClass", "immutable", "provisioner: example.com/p{{ values.priority }}");
    scene.template(&[class, storage].map(|class| annotated(&class, "rollcall.dev/recreate: 'true'")).concat());
    let parent = scene.cluster_release(json!({"values": {"priority": 1}}));
    parent.ready();
    parent.set(json!({"values": {"priority": 2}}));
    parent.ready();
}

#[test]
fn what_is_kept_is_never_recreated() {
    let scene = Scene::new("immutable-kept");
    let frozen = object("v1", "ConfigMap", "frozen", "immutable: true\ndata: {value: '{{ values.mode }}'}");
    let template =
        annotated(&claim("data", "'{{ values.mode }}'"), "rollcall.dev/recreate: 'true', rollcall.dev/keep: 'false'")
            + &annotated(&frozen, "rollcall.dev/recreate: 'true'");
    let parent = scene.installed(&template, json!({"values": {"mode": "ReadWriteOnce"}}));
    scene.kubectl("annotate configmap frozen rollcall.dev/keep=true");
    parent.set(json!({"values": {"mode": "ReadWriteMany"}}));
    let status = parent.says("ApplyFailed", "");
    assert_eq!(message(&status).matches("a kept object is never recreated").count(), 2, "{status:#}");
    assert!(!scene.requests().iter().any(|request| request.verb == "delete"));
}

#[test]
fn a_job_runs_again_only_when_it_changes() {
    let scene = Scene::new("immutable-job");
    let spec = "spec:
  ttlSecondsAfterFinished: 0
  template: {spec: {restartPolicy: Never, containers: [{name: main, image: 'migrate:{{ values.tag }}'}]}}";
    let parent = scene.installed(&object("batch/v1", "Job", "migrate", spec), json!({"values": {"tag": "1"}}));
    let first = uid(&scene.find("Job", "migrate"));
    parent.set(json!({"commonLabels": {"team": "x"}}));
    parent.ready();
    assert_eq!(uid(&scene.find("Job", "migrate")), first);

    parent.set(json!({"values": {"tag": "2"}}));
    parent.ready();
    assert_ne!(uid(&scene.find("Job", "migrate")), first);
    until("the first run's pod to go", || scene.list("Pod").len() == 1);
}

#[test]
fn a_default_does_not_block_another_strategy() {
    let scene = Scene::new("strategy");
    let strategy = "{% if values.recreate %}\n  strategy: {type: Recreate}\n{% endif %}";
    let parent = scene.installed(&(deployment("web", "1", "nginx") + strategy), json!({}));
    let pods = scene.pod_uids();
    for (recreate, expected) in [(true, "Recreate"), (false, "RollingUpdate")] {
        parent.set(json!({"values": {"recreate": recreate}}));
        parent.ready();
        assert_eq!(scene.find("Deployment", "web")["spec"]["strategy"]["type"], expected);
    }
    assert_eq!(scene.pod_uids(), pods);
}
