//! What the controller costs, counted in the API server's audit log.

use rollcall::sandbox::Request;
use serde_json::{Value, json};

use crate::support::parent::condition;
use crate::support::scene::{API, Scene, config_map, deployment, open_crd};
use crate::support::world::{World, eventually, is_write, until};

fn spelt(requests: &[Request]) -> Vec<String> {
    let spell = |request: &Request| format!("{} {}/{}", request.verb, request.resource, request.subresource);
    let mut spelt: Vec<String> =
        requests.iter().map(|request| spell(request).trim_end_matches('/').to_owned()).collect();
    spelt.sort();
    spelt
}

fn report(ready: bool) -> Value {
    let status = if ready { "True" } else { "False" };
    json!({"status": {"conditions": [{"type": "Ready", "status": status, "reason": "Testing", "message": "as told"}]}})
}

/// A kind that no controller reports on, so that the test alone decides when its status changes.
fn gadgets(scene: &Scene<'_>) -> (String, String) {
    let group = format!("{}.example.com", scene.name);
    scene.apply(&open_crd("Gadget", &group, true));
    scene.world.until_established(&format!("gadgets.{group}"));
    (format!("Gadget.{group}"), format!("---\n{{apiVersion: {group}/v1, kind: Gadget, metadata: {{name: g}}}}\n"))
}

#[test]
fn an_install_and_an_upgrade_write_only_what_changes() {
    let scene = Scene::new("frugal");
    let files = |value: &str| {
        (0..9).map(|n| config_map(&format!("c{n}"), "1")).collect::<String>() + &config_map("changing", value)
    };
    scene.bundle(&[("all.yaml", &files("1"))]);
    scene.bundle_reason("Ready", "Loaded");
    let parent = scene.release(json!({}));
    let status = parent.ready();
    scene.barrier();
    let install = scene.requests();
    assert_eq!(
        spelt(&install),
        [vec!["patch addonreleases", "patch addonreleases/status"], vec!["patch configmaps"; 10]].concat()
    );

    scene.bundle(&[("all.yaml", &files("2"))]);
    parent.upgraded_from(&status);
    scene.barrier();
    assert_eq!(spelt(&scene.requests()[install.len()..]), ["patch addonreleases/status", "patch configmaps"]);
}

#[test]
fn a_healthy_workload_s_install_upgrade_and_restart_read_no_pod() {
    let world = World::new();
    let (scene, controller) = (Scene::within(&world, "no-pods"), world.controller(&[]));
    // With no replica, it is never unready for long enough to have its pods watched for a cause.
    let publish = |image| scene.bundle(&[("all.yaml", &deployment("web", "0", image))]);
    publish("app:1");
    let parent = scene.release(json!({}));
    let status = parent.ready();
    publish("app:2");
    parent.upgraded_from(&status);
    controller.reconciles_after(1, || scene.kubectl("label deployment web touched=yes"));
    drop(controller);
    let controller = world.controller(&[]);
    controller.until_idle(1);
    controller.reconciles_after(1, || scene.kubectl("label deployment web touched=again --overwrite"));
    // How often the status and an Event are written depends on which steps of the rollout were seen.
    let is_report = |request: &Request| request.resource == "addonreleases" || request.verb == "create";
    let others = scene.requests().into_iter().filter(|request| !is_report(request));
    assert_eq!(spelt(&Vec::from_iter(others)), ["patch deployments"; 2]);
}

#[test]
fn a_slow_but_healthy_workload_s_pods_are_listed_once() {
    let scene = Scene::new("slow-start");
    let delayed = "      annotations: {sandbox.rollcall.dev/delay: 4s}\n      labels:";
    scene.bundle(&[("all.yaml", &deployment("web", "2", "app:1").replace("      labels:", delayed))]);
    scene.release(json!({})).ready();
    scene.barrier();
    let lists = scene.requests().into_iter().filter(|request| request.verb == "list");
    assert_eq!(spelt(&Vec::from_iter(lists)), ["list events", "list pods", "list replicasets"]);
}

#[test]
fn a_child_s_status_change_costs_no_read_and_one_write() {
    let scene = Scene::new("status-cost");
    let (kind, gadget) = gadgets(&scene);
    scene.bundle(&[("all.yaml", &(gadget + &config_map("a", "1")))]);
    let parent = scene.release(json!({}));
    // No status is not unready, until the grace period is over.
    let status = parent.says("AwaitingStatus", "Kind=Gadget/status-cost/g:");
    assert_eq!(condition(&json!({"status": status}), "Ready")["status"], "Unknown");
    scene.patch(&kind, "g/status", report(true));
    parent.ready();
    scene.barrier();
    assert!(scene.list("Event").is_empty(), "a new parent's first steps are no news");

    let before = scene.requests().len();
    scene.patch(&kind, "g/status", json!({"status": {"heartbeat": 1}}));
    scene.patch(&kind, "g/status", report(false));
    parent.says("ManifestsNotReady", "as told");
    scene.barrier();
    assert_eq!(spelt(&scene.requests()[before..]), ["create events", "patch addonreleases/status"]);

    scene.patch(&kind, "g/status", report(true));
    parent.ready();
    let mut events = eventually("two Events", || Some(scene.list("Event")).filter(|events| events.len() == 2));
    events.sort_by_key(|event| event["type"].to_string());
    let summary: Vec<_> =
        events.iter().map(|event| json!([event["type"], event["reason"], event["involvedObject"]["name"]])).collect();
    assert_eq!(summary, [json!(["Normal", "Ready", "app"]), json!(["Warning", "ManifestsNotReady", "app"])]);
}

#[test]
fn a_flapping_child_causes_a_bounded_rate_of_writes_and_ready_stays_true_to_it() {
    let scene = Scene::new("flapping");
    let (kind, gadget) = gadgets(&scene);
    scene.bundle(&[("all.yaml", &gadget)]);
    let parent = scene.release(json!({}));
    scene.find(&kind, "g");
    let start = std::time::Instant::now();
    for flap in 0..300 {
        scene.patch(&kind, "g/status", report(flap % 2 == 0));
    }
    scene.patch(
        &kind,
        "g/status",
        json!({"status": {"conditions": [{"type": "Ready", "status": "False", "message": "for good"}]}}),
    );
    parent.says("ManifestsNotReady", "for good");
    // A burst of ten and one a second, each of which may be withdrawn at once.
    let writes = scene.requests().iter().filter(|request| request.subresource == "status").count();
    assert!(writes as u64 <= 2 * (11 + start.elapsed().as_secs()), "{writes} writes");
}

#[test]
fn a_settled_fleet_costs_nothing_and_neither_does_a_restart() {
    const PARENTS: usize = 30;
    let world = World::new();
    let scene = Scene::within(&world, "settled");
    let named = |document: String| document.replacen("  name: x", "  name: {{ parent.name }}", 1);
    scene.bundle(&[(
        "all.yaml.tera",
        &(named(config_map("x", "1")) + &named(deployment("x", "{{ values.replicas }}", "nginx:{{ values.tag }}"))),
    )]);
    let parents: Vec<_> = (0..PARENTS)
        .map(|n| scene.release_named(&format!("p{n}"), json!({"values": {"replicas": 0, "tag": "1"}})))
        .collect();
    let controller = world.controller(&[]);
    parents.iter().for_each(|parent| drop(parent.ready()));
    let counted =
        || world.get(&format!("{API}/addonbundles/settled")).unwrap()["status"]["parents"]["ready"] == PARENTS;
    until("the bundle to count them", counted);

    // A request is logged when it ends, which may be after its effect shows.
    let since = |time| Vec::from_iter(world.requests().into_iter().filter(|request| request.received > time));
    let (settled, settled_at) = (world.requests(), jiff::Timestamp::now());
    let of = |verb: &str, resource: &str| {
        settled.iter().filter(|request| request.verb == verb && request.resource == resource).count()
    };
    assert_eq!((of("watch", "configmaps"), of("watch", "deployments"), of("watch", "pods")), (1, 1, 0));
    assert!(
        of("patch", "addonbundles") < PARENTS / 2,
        "a bundle's writes are coalesced: {}",
        of("patch", "addonbundles")
    );
    // Touching every child gives each parent a reconcile, which is the chance to make a request.
    controller.reconciles_after(PARENTS, || scene.kubectl("label configmaps --all touched=yes"));
    assert_eq!(spelt(&since(settled_at)), [""; 0]);

    // Nor does a restart write for a parent that is unready, whose cause it has to find again.
    parents[0].set(json!({"values": {"replicas": 1, "tag": "does-not-exist"}}));
    parents[1].set(json!({"values": {"tag": null}}));
    parents[0].says("ManifestsNotReady", "cannot be pulled: not found");
    parents[1].says("RenderFailed", "tag");
    until("the bundle to count them", || {
        world.get(&format!("{API}/addonbundles/settled")).unwrap()["status"]["parents"]
            == json!({"total": PARENTS, "updated": PARENTS, "ready": PARENTS - 2})
    });
    drop(controller);
    let restarted = jiff::Timestamp::now();
    let controller = world.controller(&[]);
    controller.until_idle(PARENTS);
    until("the unready parent's pods to be watched", || {
        since(restarted).iter().any(|request| request.verb == "watch" && request.resource == "pods")
    });
    controller.reconciles_after(PARENTS, || scene.kubectl("label configmaps --all touched=again --overwrite"));
    scene.barrier();
    let concerns_us =
        |request: &Request| is_write(request) && (request.namespace == "settled" || request.name == "settled");
    assert_eq!(spelt(&since(restarted).into_iter().filter(concerns_us).collect::<Vec<_>>()), [""; 0]);

    parents.iter().for_each(|parent| parent.start_deleting("Background"));
    parents.iter().for_each(|parent| parent.until_gone());
    until("only the barrier's ConfigMaps to be watched", || controller.metric("rollcall_watched_kinds") == 1.0);
}
