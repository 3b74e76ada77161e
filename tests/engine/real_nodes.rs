//! Ready and its causes, for pods in the states that real nodes leave them in.

use serde_json::{Value, json};

use crate::support::command::assert_contains;
use crate::support::parent::{Parent, condition, is_stalled, message};
use crate::support::scene::Scene;
use crate::support::world::{eventually, until};

/// The sandbox's annotations, from their short names.
fn annotations(script: &Value) -> Value {
    let entries = script.as_object().unwrap().iter();
    entries.map(|(key, value)| (format!("sandbox.rollcall.dev/{key}"), value.clone())).collect()
}

fn template(name: &str, script: &Value) -> Value {
    json!({
        "metadata": {"name": name, "labels": {"app": name}, "annotations": annotations(script)},
        "spec": {"containers": [{"name": "main", "image": "app:1"}]},
    })
}

fn document(api_version: &str, kind: &str, name: &str, spec: &Value) -> String {
    format!("---\napiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {spec}\n")
}

fn deployment(name: &str, script: &Value) -> String {
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template(name, script)});
    document("apps/v1", "Deployment", name, &spec)
}

fn bare_pod(script: &Value) -> String {
    let mut pod = template("web", script);
    (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
    format!("---\n{pod:#}\n")
}

fn install(name: &str, objects: &str) -> (Scene<'static>, Parent<'static>) {
    let scene = Scene::new(name);
    scene.bundle(&[("all.yaml", objects)]);
    let parent = scene.release(json!({}));
    (scene, parent)
}

/// Waits until Ready has a line for the child that holds `words`.
#[track_caller]
fn until_child_says(parent: &Parent, child: &str, words: &str) {
    parent.until(&format!("{child} to say {words:?}"), |parent| {
        let message = condition(parent, "Ready")["message"].as_str().unwrap_or_default();
        message.lines().any(|line| line.contains(&format!("/{child}:")) && line.contains(words))
    });
}

fn live_pod(scene: &Scene) -> String {
    let pod =
        eventually("a running pod", || scene.list("Pod").into_iter().find(|pod| pod["status"]["phase"] == "Running"));
    pod["metadata"]["name"].as_str().unwrap().to_owned()
}

fn script_pod(scene: &Scene, pod: &str, script: &Value) {
    scene.patch("Pod", pod, json!({"metadata": {"annotations": annotations(script)}}));
}

#[test]
fn a_crash_loop_shows_its_termination_message_with_secrets_masked() {
    let scene = Scene::new("node-message");
    let password = "tr0ub4dor  horse battery st4ple";
    let values = json!({"password": password}).to_string();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"values.yaml": values}});
    scene.apply(&secret.to_string());
    let crashing = |name, text: String| deployment(name, &json!({"fail": "CrashLoopBackOff", "message": text}));
    // In the long line, the password lies across the limit on a message's length.
    let long = crashing("long", format!("error {} {{{{ values.password }}}}", "x".repeat(555)));
    let short = crashing("short", "starting\n2026/01/02 15:04:05 cannot log in with {{ values.password }}\n".into());
    scene.bundle(&[("all.yaml.tera", &(long + &short))]);
    let parent = scene.release(json!({"valuesFrom": [{"kind": "Secret", "name": "db"}]}));
    password.split_whitespace().for_each(|word| parent.must_hide(word));
    until_child_says(&parent, "short", "CrashLoopBackOff: exit code 1: cannot log in with *** (pod ");
    until_child_says(&parent, "long", "exit code 1; its termination message is too long to show");
    assert_contains(&json!(scene.list("Pod")).to_string(), &format!("cannot log in with {password}"));
}

#[test]
fn dead_pods_are_not_the_cause_while_a_live_pod_has_a_fault() {
    let (scene, parent) = install("node-dead", &deployment("web", &json!({"fail": "NeverReady"})));
    for death in ["Evicted", "NodeShutdown", "ContainerStatusUnknown"] {
        let dying = live_pod(&scene);
        script_pod(&scene, &dying, &json!({"fail": death}));
        scene.find_where("Pod", &dying, |pod| pod["status"]["phase"] == "Failed");
        until_child_says(&parent, "web", &format!("Readiness probe failed: HTTP 503 (pod {})", live_pod(&scene)));
    }
}

#[test]
fn a_stopped_sidecar_does_not_hide_the_failure_of_a_job() {
    let mut template = template("job", &json!({"fail": "Error", "message": "no such table"}));
    template["spec"]["restartPolicy"] = "Never".into();
    template["spec"]["initContainers"] = json!([{"name": "mesh", "image": "mesh:1", "restartPolicy": "Always"}]);
    let job = document("batch/v1", "Job", "job", &json!({"backoffLimit": 0, "template": template}));
    let (scene, parent) = install("node-sidecar", &job);
    let stalled = parent.until("a stall", |parent| is_stalled(&parent["status"]));
    assert_contains(&message(&stalled["status"]), "container main: Error: exit code 1: no such table");
    assert_eq!(scene.list("Pod")[0]["status"]["initContainerStatuses"][0]["state"]["terminated"]["exitCode"], 143);
}

/// Installs one Deployment for each failure, on each runtime.
fn check_on_both_runtimes(name: &str, cases: &[(&str, &str)]) {
    for runtime in ["containerd", "cri-o"] {
        let failing =
            |(fail, _): &(&str, _)| deployment(&fail.to_lowercase(), &json!({"fail": fail, "runtime": runtime}));
        let (_scene, parent) = install(&format!("{name}-{runtime}"), &cases.iter().map(failing).collect::<String>());
        for (fail, words) in cases {
            until_child_says(&parent, &fail.to_lowercase(), words);
        }
    }
}

#[test]
fn a_pull_error_keeps_its_meaning() {
    let cases = [
        ("ImagePullBackOff", "cannot be pulled: not found"),
        ("PullDenied", "cannot be pulled: access is denied"),
        ("PullRateLimited", "cannot be pulled: the registry's rate limit is reached"),
        ("PullWrongPlatform", "cannot be pulled: it has no build for the node's platform"),
    ];
    check_on_both_runtimes("node-pull", &cases);
}

#[test]
fn volumes_and_sandboxes_that_fail_are_named() {
    let cases = [
        ("FailedAttachVolume", "FailedAttachVolume: Multi-Attach error"),
        ("FailedMount", "FailedMount: MountVolume.MountDevice failed"),
        ("FailedCreatePodSandBox", "no IP addresses available"),
    ];
    check_on_both_runtimes("node-setup", &cases);
}

#[test]
fn a_pod_that_starts_after_a_second_reboot_is_not_in_a_crash_loop() {
    let script = json!({"fail": "NeverReady", "reboots": "2"});
    let (scene, parent) = install("node-reboot", &(bare_pod(&script) + &deployment("api", &script)));
    until("both pods to have restarted twice", || {
        scene.list("Pod").iter().filter(|pod| pod["status"]["containerStatuses"][0]["restartCount"] == 2).count() == 2
    });
    until_child_says(&parent, "web", "ProbeFailed");
    until_child_says(&parent, "api", "ProbeFailed");
    assert!(!json!(parent.history()).to_string().contains("CrashLoopBackOff"));
}

#[test]
fn a_pod_is_not_ready_until_its_kubelet_has_seen_the_new_spec() {
    let (scene, parent) = install("node-generation", &bare_pod(&json!({})));
    parent.ready();
    script_pod(&scene, "web", &json!({"fail": "StaleStatus"}));
    scene.bundle(&[("all.yaml", &bare_pod(&json!({})).replace("app:1", "app:2"))]);
    scene.find_where("Pod", "web", |pod| pod["metadata"]["generation"] == 2);
    until_child_says(&parent, "web", "has not reported on the latest spec");
    script_pod(&scene, "web", &json!({"fail": null}));
    parent.ready();
}

#[test]
fn a_node_that_is_not_ready_is_named() {
    let (scene, parent) = install("node-unready", &deployment("web", &json!({})));
    parent.ready();
    let pod = live_pod(&scene);
    script_pod(&scene, &pod, &json!({"fail": "NodeNotReady"}));
    until_child_says(&parent, "web", "NodeNotReady: the node sandbox is not ready");
    script_pod(&scene, &pod, &json!({"fail": null}));
    parent.ready();
}

#[test]
fn a_claim_that_no_class_serves_says_so() {
    let spec = json!({"storageClassName": "", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let (_scene, parent) = install("node-claim", &document("v1", "PersistentVolumeClaim", "data", &spec));
    until_child_says(&parent, "data", "no storage class is set");
}

#[test]
fn a_disruption_budget_that_cannot_count_its_pods_says_so() {
    let scene = Scene::new("node-budget");
    // `maxUnavailable` needs the scale of the pods' owner, and a DaemonSet has none.
    let selector = json!({"matchLabels": {"app": "agent"}});
    let spec = json!({"selector": selector, "template": template("agent", &json!({}))});
    scene.apply(&document("apps/v1", "DaemonSet", "agent", &spec));
    live_pod(&scene);
    let budget =
        document("policy/v1", "PodDisruptionBudget", "agent", &json!({"maxUnavailable": 1, "selector": selector}));
    scene.bundle(&[("budget.yaml", &budget)]);
    until_child_says(&scene.release(json!({})), "agent", "SyncFailed: daemonsets.apps does not implement the scale");
}

#[test]
fn a_pod_that_starts_and_dies_is_not_ready_again_until_it_stays_up() {
    let (scene, parent) = install("node-flapping", &bare_pod(&json!({})));
    parent.ready();
    script_pod(&scene, "web", &json!({"fail": "CrashAfterStart"}));
    until_child_says(&parent, "web", "CrashLoopBackOff: exit code 1");
    let since_first_crash = parent.history().len();
    scene.find_where("Pod", "web", |pod| {
        pod["status"]["containerStatuses"][0]["restartCount"].as_i64() >= Some(3)
            && condition(pod, "Ready")["status"] == "True"
    });
    for state in &parent.history()[since_first_crash..] {
        assert_eq!(condition(state, "Ready")["status"], "False", "{state:#}");
    }
    script_pod(&scene, "web", &json!({"fail": null}));
    parent.ready();
}
