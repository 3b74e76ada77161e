//! Ready only for what stays up: containers that start and then die, and `healthyFor`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::command::{Output, assert_contains, run};
use crate::support::parent::{Parent, condition, message};
use crate::support::proxy::Fault;
use crate::support::scene::{Scene, annotated, config_map, deployment};
use crate::support::world::{Controller, World, eventually, is_write, until};

const FAIL: &str = "sandbox.rollcall.dev/fail";
const CRASH: &str = "container main: CrashLoopBackOff: exit code 1";

fn web() -> String {
    deployment("web", "1", "app:1")
}

fn in_wave_1(document: &str) -> String {
    annotated(document, "rollcall.dev/wave: '1'")
}

fn rollcall(scene: &Scene<'_>, line: &str) -> Output {
    run(scene.world.rollcall(&line.split(' ').collect::<Vec<_>>()).args(["-n", &scene.name]), "")
}

fn ready_pod(scene: &Scene<'_>) -> String {
    let is_ready = |pod: &Value| condition(pod, "Ready")["status"] == "True";
    let pod = eventually("a ready pod", || scene.list("Pod").into_iter().find(is_ready));
    pod["metadata"]["name"].as_str().unwrap().to_owned()
}

fn fail(scene: &Scene<'_>, pod: &str, how: Value) {
    scene.patch("Pod", pod, json!({"metadata": {"annotations": {FAIL: how}}}));
}

/// Reports, in the node's place, that the pod's container is down or up, and waits until its Deployment says so.
///
/// It has restarted 3 times. The last run lasted 5 minutes and exited with 1 eleven seconds ago, and if it is up, it
/// has been for one second. So it does not count for 10 minutes, however slow the test is.
fn report(scene: &Scene<'_>, pod: &str, is_up: bool) {
    let ago = |seconds| (Timestamp::now() - SignedDuration::from_secs(seconds)).strftime("%FT%TZ").to_string();
    fail(scene, pod, "StaleStatus".into());
    let mut status = scene.find("Pod", pod)["status"].take();
    let container = &mut status["containerStatuses"][0];
    (container["ready"], container["restartCount"]) = (is_up.into(), 3.into());
    container["lastState"] =
        json!({"terminated": {"exitCode": 1, "reason": "Error", "startedAt": ago(311), "finishedAt": ago(11)}});
    container["state"] = match is_up {
        true => json!({"running": {"startedAt": ago(1)}}),
        false => json!({"waiting": {"reason": "CrashLoopBackOff"}}),
    };
    for condition in status["conditions"].as_array_mut().unwrap() {
        let is_about_readiness = condition["type"] == "Ready" || condition["type"] == "ContainersReady";
        condition["status"] = if is_about_readiness && !is_up { "False" } else { "True" }.into();
        condition["lastTransitionTime"] = ago(if is_about_readiness { 1 } else { 600 }).into();
    }
    scene.patch("Pod", &format!("{pod}/status"), json!({"status": status}));
    scene.find_where("Deployment", "web", |web| (web["status"]["availableReplicas"] == 1) == is_up);
}

#[track_caller]
fn assert_never_ready_since(parent: &Parent<'_>, state: usize) {
    parent.now();
    for state in &parent.history()[state..] {
        assert_eq!(condition(state, "Ready")["status"], "False", "{state:#}");
    }
}

#[test]
fn a_pod_that_crashed_and_is_up_for_a_second_holds_back_ready_waves_dependants_and_wait() {
    let scene = Scene::new("stay-up");
    let files = |later| web() + &config_map("witness", "1") + &in_wave_1(&config_map("later", later));
    scene.bundle(&[("all.yaml", &files("1"))]);
    let parent = scene.release(json!({}));
    parent.ready();
    let pod = ready_pod(&scene);
    report(&scene, &pod, false);
    parent.says("ManifestsNotReady", CRASH);
    let crashed = parent.history().len();

    scene.bundle(&[("all.yaml", &files("2"))]);
    parent.says("ManifestsNotReady", "waits for wave 0");
    let source = json!({"files": {"a.yaml": config_map("dependant", "1")}});
    scene.bundle_with("stay-up-dependant", json!({"source": source, "tenants": {"namespaces": ["stay-up"]}}));
    let dependant = scene.release_named(
        "next",
        json!({"bundle": "stay-up-dependant", "dependsOn": [{"kind": "AddonRelease", "name": "app"}]}),
    );
    dependant.says("DependencyNotReady", "");

    report(&scene, &pod, true);
    for line in
        ["wait deploy/web --timeout 2s", "wait deploy/web --timeout 0", "status deploy", "wait ar/app --timeout 0"]
    {
        let output = rollcall(&scene, line);
        assert_eq!(output.code, 1, "{line}: {output:?}");
        assert_contains(&output.stdout, CRASH);
    }
    scene.witness("ConfigMap", "witness");
    assert_never_ready_since(&parent, crashed);
    assert_eq!(scene.find("ConfigMap", "later")["data"]["value"], "1");
    assert!(scene.get("ConfigMap", "dependant").is_none());

    scene.delete("Pod", &pod);
    dependant.ready();
    assert_eq!(scene.find("ConfigMap", "later")["data"]["value"], "2");
    rollcall(&scene, "wait deploy/web --timeout 0").success();
}

#[test]
fn a_workload_that_starts_and_dies_is_written_once_and_is_ready_when_it_stays_up() {
    let scene = Scene::new("start-and-die");
    scene.bundle(&[("all.yaml", &web())]);
    let parent = scene.release(json!({}));
    parent.ready();
    let pod = ready_pod(&scene);
    fail(&scene, &pod, "CrashAfterStart".into());
    parent.says("ManifestsNotReady", CRASH);
    let crashed = parent.history().len();
    scene.find_where("Pod", &pod, |pod| pod["status"]["containerStatuses"][0]["restartCount"].as_i64() >= Some(2));
    fail(&scene, &pod, Value::Null);

    rollcall(&scene, "wait deploy/web --timeout 2m").success();
    let status = scene.find("Pod", &pod)["status"].take();
    let stable_at =
        time(&status["containerStatuses"][0]["state"]["running"]["startedAt"]) + SignedDuration::from_secs(10);
    assert!(Timestamp::now() >= stable_at);
    parent.ready();
    let [ready] = &parent.history()[crashed..] else { panic!("{:#?}", &parent.history()[crashed..]) };
    assert!(time(&condition(ready, "Ready")["lastTransitionTime"]) >= stable_at);
}

#[test]
fn a_crash_counts_if_the_drop_was_never_seen_after_a_restart_and_while_pods_cannot_be_read() {
    let world = World::new();
    let (scene, proxy) = (Scene::within(&world, "unseen"), world.proxy());
    let start = || Controller::start(proxy.kubeconfig(), &[]);
    let controller = start();
    scene.bundle(&[("all.yaml", &(web() + &config_map("touched", "1")))]);
    let parent = scene.release(json!({}));
    parent.ready();
    let pod = ready_pod(&scene);

    // The watch expires, so the controller gets only the state after the drop, from a new listing.
    let unavailable = |plural: &'static str| {
        proxy.set_rule(move |_, url| if url.contains(plural) { Fault::Status(410) } else { Fault::None });
    };
    unavailable("/deployments");
    proxy.cut_watches();
    report(&scene, &pod, false);
    report(&scene, &pod, true);
    unavailable("/pods");
    parent.says("ManifestsNotReady", "its pods have not been checked");
    let crashed = parent.history().len();
    unavailable("/nothing");
    parent.says("ManifestsNotReady", CRASH);

    drop(controller);
    let (restarted, controller) = (Timestamp::now(), start());
    controller.until_idle(1);
    controller.reconciles_after(1, || scene.kubectl("label configmap touched a=b"));
    assert_never_ready_since(&parent, crashed);
    assert!(!scene.requests().iter().any(|request| request.received > restarted && is_write(request)));

    // Without the right to read pods, the workload's own status is all there is.
    drop(controller);
    proxy.set_rule(|_, url| if url.contains("/pods") { Fault::Status(403) } else { Fault::None });
    let _controller = start();
    parent.ready();
    run(world.rollcall(&["wait", "deploy/web", "-n", "unseen"]).env("KUBECONFIG", proxy.kubeconfig()), "").success();
}

#[test]
fn many_workloads_cost_status_one_listing_of_pods_and_the_crashed_one_is_found() {
    let (scene, names) = (Scene::new("stay-up-many"), Vec::from_iter((0..9).map(|n| format!("idle{n}"))));
    scene.apply(&(web() + &names.iter().map(|name| deployment(name, "0", "app:1")).collect::<String>()));
    rollcall(&scene, &format!("wait deploy web {}", names.join(" "))).success();
    let (proxy, lists) = (scene.world.proxy(), Arc::new(AtomicUsize::new(0)));
    let counted = lists.clone();
    proxy.set_rule(move |_, url| {
        counted.fetch_add(url.contains("/pods").into(), SeqCst);
        Fault::None
    });
    let mut status = scene.world.rollcall(&["status", "deploy", "-n", &scene.name]);
    run(status.env("KUBECONFIG", proxy.kubeconfig()), "").success();
    assert_eq!(lists.load(SeqCst), 1);

    report(&scene, &ready_pod(&scene), true);
    let output = run(&mut status, "");
    assert_eq!((output.code, output.stdout.matches(CRASH).count()), (1, 1), "{output:?}");
}

#[test]
fn a_workload_that_need_only_exist_is_not_held_back_by_its_pods() {
    let scene = Scene::new("stay-up-exists");
    scene.bundle(&[("all.yaml", &(annotated(&web(), "rollcall.dev/health: exists") + &config_map("witness", "1")))]);
    let parent = scene.release(json!({}));
    parent.ready();
    let pod = ready_pod(&scene);
    report(&scene, &pod, false);
    report(&scene, &pod, true);
    scene.witness("ConfigMap", "witness");
    parent.ready();
    rollcall(&scene, "wait deploy/web --timeout 0").success();
    assert!(!scene.requests().iter().any(|request| request.resource == "pods"));
}

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

/// Waits until the parent has waited and is Ready, which must be `seconds` or more after `start`.
#[track_caller]
fn assert_ready_after(parent: &Parent<'_>, start: Timestamp, seconds: i64) {
    parent.says("ManifestsNotReady", "must stay healthy for");
    let ready = json!({"status": parent.ready()});
    assert!(time(&condition(&ready, "Ready")["lastTransitionTime"]).as_second() >= start.as_second() + seconds);
}

#[test]
fn healthy_for_delays_ready_and_later_waves_after_an_install_a_change_and_a_relapse() {
    let scene = Scene::new("healthy-for");
    let publish = |value| {
        let objects = web() + &in_wave_1(&config_map("later", value));
        scene.bundle(&[("rollcall.yaml", "healthyFor: 3s"), ("all.yaml", &objects)]);
    };
    publish("1");
    let (start, parent) = (Timestamp::now(), scene.release(json!({})));
    assert_ready_after(&parent, start, 6);
    let created = time(&scene.find("ConfigMap", "later")["metadata"]["creationTimestamp"]);
    assert!(created.as_second() >= start.as_second() + 3);

    let (start, before) = (Timestamp::now(), parent.history().len());
    publish("2");
    assert_ready_after(&parent, start, 3);
    let messages = Vec::from_iter(parent.history()[before..].iter().map(|state| message(&state["status"])));
    assert_eq!(messages, ["must stay healthy for 3s (healthyFor)", "all manifests are reconciled."]);

    let pod = ready_pod(&scene);
    fail(&scene, &pod, "NeverReady".into());
    parent.says("ManifestsNotReady", "Available: 0/1");
    let start = Timestamp::now();
    fail(&scene, &pod, Value::Null);
    assert_ready_after(&parent, start, 3);
}

#[test]
fn healthy_for_holds_across_a_restart_which_writes_nothing() {
    let world = World::new();
    let scene = Scene::within(&world, "healthy-restart");
    scene.bundle(&[("rollcall.yaml", "healthyFor: 10s"), ("all.yaml", &config_map("a", "1"))]);
    let (start, parent, controller) = (Timestamp::now(), scene.release(json!({})), world.controller(&[]));
    parent.says("ManifestsNotReady", "must stay healthy for 10s");
    drop(controller);
    let (before, controller) = (parent.history().len(), world.controller(&[]));
    assert_ready_after(&parent, start, 10);
    assert_eq!(parent.history().len(), before + 1);
    until("its Event", || !scene.list("Event").is_empty());

    drop(controller);
    let (restarted, controller) = (Timestamp::now(), world.controller(&[]));
    controller.until_idle(1);
    controller.reconciles_after(1, || scene.kubectl("label configmap a touched=yes"));
    assert!(!scene.requests().iter().any(|request| request.received > restarted && is_write(request)));
}
