//! Not ready says why, down to the pod, and stops saying so when it is fixed.

use serde_json::{Value, json};

use crate::support::command::assert_contains;
use crate::support::parent::{is_stalled, message};
use crate::support::scene::{API, Scene, annotated, config_map};
use crate::support::world::until;

const KINDS: [&str; 4] = ["Deployment", "StatefulSet", "DaemonSet", "Job"];

/// A workload named after its kind, with `changes` merged into its pod template.
fn workload(kind: &str, changes: &Value) -> String {
    let (name, is_job) = (kind.to_lowercase(), kind == "Job");
    let mut template = json!({
        "metadata": {"labels": {"app": name}, "annotations": {"sandbox.rollcall.dev/check-references": "true"}},
        "spec": {"containers": [{"name": "main", "image": "nginx"}], "restartPolicy": if is_job { "Never" } else { "Always" }},
    });
    json_patch::merge(&mut template, changes);
    let spec = match kind {
        "Job" => json!({"backoffLimit": 0, "template": template}),
        // An ordered StatefulSet never replaces a pod that is not ready.
        "StatefulSet" => {
            json!({"podManagementPolicy": "Parallel", "selector": {"matchLabels": {"app": name}}, "template": template})
        }
        _ => json!({"selector": {"matchLabels": {"app": name}}, "template": template}),
    };
    let api_version = if is_job { "batch/v1" } else { "apps/v1" };
    format!("---\napiVersion: {api_version}\nkind: {kind}\nmetadata:\n  name: {name}\nspec: {spec}\n")
}

fn publish(scene: &Scene<'_>, kinds: &[&str], changes: &Value) {
    scene.bundle(&[("all.yaml", &kinds.iter().map(|kind| workload(kind, changes)).collect::<String>())]);
}

/// Each kind's line must hold all of `words`. Then `fix` must make the parent Ready.
#[track_caller]
fn check(scene: &Scene<'_>, kinds: &[&str], changes: Value, words: &[&str], fix: impl FnOnce()) {
    publish(scene, kinds, &changes);
    let parent = scene.release(json!({}));
    parent.until(&format!("{words:?} for {kinds:?}"), |parent| {
        let message = crate::support::parent::condition(parent, "Ready")["message"].as_str().unwrap_or_default();
        let explained = |kind| {
            message
                .lines()
                .any(|line| line.contains(&format!("Kind={kind}/")) && words.iter().all(|word| line.contains(word)))
        };
        kinds.iter().all(explained)
    });
    fix();
    parent.ready();
}

fn check_fixed_by_a_change(name: &str, kinds: &[&str], changes: Value, words: &[&str]) {
    let scene = Scene::new(name);
    check(&scene, kinds, changes, words, || publish(&scene, kinds, &json!({})));
}

fn failing(how: &str) -> Value {
    json!({"metadata": {"annotations": {"sandbox.rollcall.dev/fail": how}}})
}

fn container(mut fields: Value) -> Value {
    let mut container = json!({"name": "main", "image": "nginx"});
    container.as_object_mut().unwrap().append(fields.as_object_mut().unwrap());
    json!({"spec": {"containers": [container]}})
}

#[test]
fn an_image_that_cannot_be_pulled() {
    let changes = container(json!({"image": "nginx:does-not-exist"}));
    check_fixed_by_a_change(
        "cause-image",
        &KINDS,
        changes,
        &["container main: ImagePullBackOff", "nginx:does-not-exist"],
    );
}

#[test]
fn a_container_that_is_out_of_memory() {
    check_fixed_by_a_change("cause-oom", &KINDS, failing("OOMKilled"), &["OOMKilled"]);
}

#[test]
fn a_failing_probe() {
    check_fixed_by_a_change("cause-probe", &KINDS[..3], failing("NeverReady"), &["probe failed"]);
}

#[test]
fn a_pod_that_cannot_be_scheduled() {
    let changes = container(json!({"resources": {"requests": {"cpu": "5000"}}}));
    check_fixed_by_a_change("cause-room", &KINDS, changes, &["Unschedulable", "Insufficient cpu"]);
}

#[test]
fn a_missing_config_map() {
    let scene = Scene::new("cause-config");
    let changes = container(json!({"envFrom": [{"configMapRef": {"name": "settings"}}]}));
    check(&scene, &KINDS, changes, &["configmap \"settings\" not found"], || scene.apply(&config_map("settings", "1")));
}

#[test]
fn a_missing_secret() {
    let scene = Scene::new("cause-secret");
    let mut changes = container(json!({"volumeMounts": [{"name": "keys", "mountPath": "/keys"}]}));
    changes["spec"]["volumes"] = json!([{"name": "keys", "secret": {"secretName": "keys"}}]);
    check(&scene, &KINDS, changes, &["secret \"keys\" not found"], || {
        drop(scene.kubectl("create secret generic keys"))
    });
}

#[test]
fn a_quota() {
    let scene = Scene::new("cause-quota");
    scene.kubectl("create quota none --hard=pods=0");
    scene.find_where("ResourceQuota", "none", |quota| quota["status"]["hard"].is_object());
    check(&scene, &KINDS, json!({}), &["exceeded quota: none"], || {
        scene.delete("ResourceQuota", "none");
        // Their controllers back off, and a change spares the wait.
        publish(&scene, &KINDS, &json!({"metadata": {"labels": {"again": "yes"}}}));
    });
}

#[test]
fn an_admission_refusal() {
    let scene = Scene::new("cause-admission");
    scene.patch(
        "Namespace",
        "cause-admission",
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}}),
    );
    check(&scene, &KINDS, json!({"spec": {"hostPID": true}}), &["violates PodSecurity"], || {
        publish(&scene, &KINDS, &json!({}))
    });
}

fn claim(class: &str) -> String {
    let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    format!("---\napiVersion: v1\nkind: PersistentVolumeClaim\nmetadata:\n  name: data\nspec: {spec}\n")
}

fn storage_class(name: &str, mode: &str) -> String {
    format!("{{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {{name: {name}}}, provisioner: example.com/p, volumeBindingMode: {mode}}}")
        .replacen('{', "---\n{", 1)
}

fn mounting() -> Value {
    json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}})
}

#[test]
fn an_unbound_claim() {
    let scene = Scene::new("cause-claim");
    scene.apply(&claim("cause-claim"));
    check(&scene, &KINDS, mounting(), &["unbound"], || scene.apply(&storage_class("cause-claim", "Immediate")));
}

#[test]
fn a_crash_loop_names_the_exit_code_and_its_restarts_cause_no_write() {
    let scene = Scene::new("cause-crash");
    check(&scene, &KINDS[..3], failing("CrashLoopBackOff"), &["CrashLoopBackOff", "exit code 1"], || {
        let restarts = || {
            scene
                .list("Pod")
                .iter()
                .map(|pod| pod["status"]["containerStatuses"][0]["restartCount"].as_i64())
                .min()
                .flatten()
        };
        let after = |count| until("a restart", || restarts() > count);
        after(restarts());
        let writes = || scene.requests().iter().filter(|request| request.subresource == "status").count();
        let before = writes();
        after(restarts().map(|count| count + 1));
        // A new termination message is worth one write. Its watch delivers in order, so it has seen the restarts too.
        for pod in scene.list("Pod") {
            let name = pod["metadata"]["name"].as_str().unwrap();
            scene.patch("Pod", name, json!({"metadata": {"annotations": {"sandbox.rollcall.dev/message": "seen"}}}));
            let release = format!("{API}/namespaces/cause-crash/addonreleases/app");
            let shown = || message(&scene.world.get(&release).unwrap()["status"]);
            until("the new message", || shown().contains(&format!("seen (pod {name})")));
        }
        scene.barrier();
        assert_eq!(writes(), before + 3);
        publish(&scene, &KINDS[..3], &json!({}));
    });
}

#[test]
fn a_failed_job_stalls_its_parent_with_the_cause_at_hand() {
    let scene = Scene::new("cause-job");
    publish(&scene, &["Job"], &failing("Error"));
    let parent = scene.release(json!({}));
    parent.until("a stall", |parent| is_stalled(&parent["status"]));
    let first = parent.history().into_iter().find(|state| is_stalled(&state["status"])).unwrap();
    assert_contains(&message(&first["status"]), "exit code 1");
    until("an Event", || {
        scene.list("Event").iter().any(|event| event["involvedObject"]["name"] == "app" && event["type"] == "Warning")
    });
    publish(&scene, &["Job"], &json!({}));
    parent.ready();
}

#[test]
fn a_job_s_cause_outlives_the_pod_that_its_failure_removes() {
    let scene = Scene::new("cause-deadline");
    publish(&scene, &["Job"], &container(json!({"image": "nginx:does-not-exist"})));
    let parent = scene.release(json!({}));
    parent.says("ManifestsNotReady", "ImagePullBackOff");
    scene.patch("Job", "job", json!({"spec": {"activeDeadlineSeconds": 1}}));
    let failed = parent.until("a stall", |parent| is_stalled(&parent["status"]));
    assert_contains(&message(&failed["status"]), "ImagePullBackOff");
}

#[test]
fn a_waiting_claim_and_a_blind_autoscaler_hold_nothing_back() {
    let scene = Scene::new("no-false-alarm");
    scene.apply(&storage_class("no-false-alarm", "WaitForFirstConsumer"));
    let target = "{apiVersion: apps/v1, kind: Deployment, name: deployment}";
    let autoscaler = format!(
        "apiVersion: autoscaling/v2\nkind: HorizontalPodAutoscaler\nmetadata: {{name: a, annotations: {{rollcall.dev/wave: '1'}}}}\nspec: {{maxReplicas: 3, scaleTargetRef: {target}}}"
    );
    let consumer = annotated(&workload("Deployment", &mounting()), "rollcall.dev/wave: '1'");
    scene.bundle(&[("claim.yaml", &claim("no-false-alarm")), ("consumer.yaml", &consumer), ("hpa.yaml", &autoscaler)]);
    assert_eq!(scene.release(json!({})).ready()["summary"], "3/3");
    assert_eq!(scene.find("PersistentVolumeClaim", "data")["status"]["phase"], "Bound");
}

#[test]
fn custom_resources_are_judged_by_annotation_then_rule_then_convention() {
    let scene = Scene::new("custom-health");
    let crd = |kind, status| crate::support::scene::open_crd(kind, "health.example.com", status);
    let object = |kind: &str, name: &str| {
        format!("---\napiVersion: health.example.com/v1\nkind: {kind}\nmetadata:\n  name: {name}\n")
    };
    let objects =
        [object("Plain", "p"), object("Ruled", "r"), annotated(&object("Ruled", "e"), "rollcall.dev/health: exists")];
    let rule = "health: [{apiVersion: health.example.com/v1, kind: Ruled, current: status.mood == 'fine', failed: status.mood == 'awful', message: status.detail}]";
    scene.bundle(&[
        ("rollcall.yaml", rule),
        ("crds.yaml", &(crd("Plain", false) + &crd("Ruled", true))),
        ("objects.yaml", &objects.concat()),
    ]);
    let parent = scene.cluster_release(json!({}));
    assert_eq!(parent.says("AwaitingStatus", "Kind=Ruled/custom-health/r:")["summary"], "4/5");

    scene.patch(
        "Ruled.health.example.com",
        "r/status",
        json!({"status": {"mood": "awful", "detail": "out of tea", "phase": "Ready"}}),
    );
    assert!(is_stalled(&parent.says("ManifestsNotReady", "out of tea")));
    scene.patch("Ruled.health.example.com", "r/status", json!({"status": {"mood": "fine"}}));
    parent.ready();
}
