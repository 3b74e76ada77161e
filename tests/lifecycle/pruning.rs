//! What a render no longer lists goes, and nothing else does.

use serde_json::json;

use super::*;
use crate::support::command::assert_contains;
use crate::support::proxy::Fault;
use crate::support::scene::{annotated, config_map, deployment, open_crd};
use crate::support::world::{Controller, World};

#[test]
fn nothing_is_pruned_until_the_new_set_is_applied() {
    let scene = Scene::new("prune-late");
    let parent = scene.installed(&config_map("old", "1"), json!({}));
    let (old, new) = (scene.find("ConfigMap", "old"), config_map("new", "1"));

    for (template, reason, text) in [
        (new.clone() + "{{ values.missing }}", "RenderFailed", "all.yaml.tera"),
        ("{% if false %}x{% endif %}".to_owned(), "RenderFailed", "allowEmpty"),
        (new.clone() + &deployment("web", "-1", "nginx"), "ApplyFailed", "spec.replicas"),
        (new.clone() + &object("nowhere.example.com/v1", "Thing", "t", ""), "ApplyFailed", "does not serve Thing"),
        (
            deployment("web", "1", "nginx:does-not-exist")
                + &annotated(&config_map("late", "1"), "rollcall.dev/wave: '1'"),
            "ManifestsNotReady",
            "waits for wave 0",
        ),
    ] {
        scene.template(&template);
        parent.says(reason, text);
        assert_eq!(scene.get("ConfigMap", "old").as_ref(), Some(&old), "{text}");
    }
    parent.set(json!({"bundle": "prune-late-missing"}));
    parent.says("SourceNotReady", "does not exist");
    assert_eq!(scene.get("ConfigMap", "old"), Some(old));

    scene.bundle(&[("rollcall.yaml", "allowEmpty: true"), ("all.yaml.tera", "")]);
    parent.set(json!({"bundle": "prune-late"}));
    assert_eq!(parent.ready()["summary"], "0/0");
    assert_eq!((scene.get("ConfigMap", "old"), scene.get("ConfigMap", "new")), (None, None));
    assert_eq!(scene.get("Deployment", "web"), None);
    assert_eq!(parent.now()["metadata"]["annotations"][KINDS], "");
}

#[test]
fn what_only_carries_our_marks_is_never_deleted() {
    let scene = Scene::new("prune-copies");
    let kinds = object("v1", "Endpoints", "own", "") + &config_map("a", "1") + &service("web");
    let parent = scene.installed(&(kinds + &droppable(&config_map("b", "1"))), json!({}));
    let derived = scene.find_where("Endpoints", "web", is_member);
    let marks = &scene.find("ConfigMap", "a")["metadata"];
    let copy = json!({"metadata": {"name": "copy", "labels": marks["labels"], "annotations": marks["annotations"]}});
    scene.world.request("POST", &scene.path("ConfigMap", ""), &copy).unwrap();
    scene.witness("ConfigMap", "a");
    scene.witness("Endpoints", "own");

    parent.set(json!({"values": {"drop": true}}));
    parent.ready();
    assert_eq!(scene.get("ConfigMap", "b"), None);
    assert_eq!(uid(&scene.find("Endpoints", "web")), uid(&derived));
    parent.delete();
    assert!(scene.get("ConfigMap", "copy").is_some());
    assert_eq!(scene.writes_to("copy"), 0);
}

#[test]
fn a_new_api_version_or_group_is_the_same_object() {
    let scene = Scene::new("prune-versions");
    let package = |autoscaling: &str, events: &str, subject: &str, reporter: &str| {
        let scaler = "spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: none}}";
        let event = format!(
            "{subject}: {{kind: Pod, name: p, namespace: prune-versions}}\n{reporter}: example.com/t
eventTime: '2026-01-01T00:00:00.000000Z'\nreportingInstance: t\naction: A\nreason: R\ntype: Normal"
        );
        annotated(&object(autoscaling, "HorizontalPodAutoscaler", "h", scaler), "rollcall.dev/health: exists")
            + &object(events, "Event", "e", &event)
    };
    let uids = || [("HorizontalPodAutoscaler", "h"), ("Event", "e")].map(|(kind, name)| uid(&scene.find(kind, name)));
    let parent = scene.installed(&package("autoscaling/v1", "v1", "involvedObject", "reportingComponent"), json!({}));
    let (status, before) = (parent.ready(), uids());

    scene.template(&package("autoscaling/v2", "events.k8s.io/v1", "regarding", "reportingController"));
    assert_eq!(parent.upgraded_from(&status)["summary"], "2/2");
    assert_eq!(uids(), before);
    assert!(!scene.requests().iter().any(|request| request.verb == "delete"));
}

#[test]
fn kept_kinds_are_released_reported_and_taken_back() {
    let scene = Scene::new("prune-kept");
    let volume = "spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /data}}";
    let kept = [
        ("CustomResourceDefinition", "things.kept.example.com", open_crd("Thing", "kept.example.com", false)),
        ("Namespace", "prune-kept-own", object("v1", "Namespace", "prune-kept-own", "")),
        ("PersistentVolumeClaim", "data", claim("data", "ReadWriteOnce")),
        ("PersistentVolume", "prune-kept", object("v1", "PersistentVolume", "prune-kept", volume)),
        ("ConfigMap", "marked", annotated(&config_map("marked", "1"), "rollcall.dev/keep: 'true'")),
    ];
    let lifted = annotated(&claim("scratch", "ReadWriteOnce"), "rollcall.dev/keep: 'false'");
    let documents: String = kept.iter().map(|(.., document)| document.as_str()).collect();
    scene.template(&(config_map("a", "1") + &droppable(&(documents + &lifted))));
    let state = || {
        let found = kept.iter().map(|(kind, name, _)| scene.find(kind, name));
        found.map(|live| (uid(&live), is_member(&live), is_terminating(&live))).collect::<Vec<_>>()
    };
    let parent = scene.cluster_release(json!({}));
    parent.ready();
    let members = state();
    let released: Vec<_> = members.iter().map(|(uid, ..)| (uid.clone(), false, false)).collect();

    parent.set(json!({"values": {"drop": true}}));
    let reported = parent.ready()["kept"].clone();
    assert_eq!((state(), scene.get("PersistentVolumeClaim", "scratch")), (released.clone(), None));
    assert_eq!(reported.as_array().unwrap().len(), kept.len());
    assert_contains(&reported.to_string(), "PersistentVolumeClaim prune-kept/data");

    parent.set(json!({"values": {"drop": false}}));
    assert!(parent.ready()["kept"].is_null());
    parent.delete();
    assert_eq!(state(), released);
    scene.cluster_release(json!({})).ready();
    assert_eq!(state(), members);
}

#[test]
fn a_namespace_or_crd_is_not_deleted_around_what_stays() {
    let scene = Scene::new("prune-around");
    let lifted = |document: &str| annotated(document, "rollcall.dev/keep: 'false'");
    let namespace = |name: &str| lifted(&object("v1", "Namespace", name, ""));
    let data = claim("data", "ReadWriteOnce").replace("  name:", "  namespace: prune-around-data\n  name:");
    let dropped = lifted(&open_crd("Thing", "around.example.com", false)) + &namespace("prune-around-empty") + &data;
    let thing = object("around.example.com/v1", "Thing", "t", "");
    scene.template(&(thing + &namespace("prune-around-data") + &droppable(&dropped)));
    let parent = scene.cluster_release(json!({}));
    parent.ready();
    let thing = uid(&scene.find("Thing.around.example.com", "t"));

    parent.set(json!({"values": {"drop": true}}));
    parent.ready();
    assert_eq!(scene.get("Namespace", "prune-around-empty"), None);
    assert_eq!(uid(&scene.find("Thing.around.example.com", "t")), thing);
    parent.delete();
    assert!(!is_terminating(&scene.find("Namespace", "prune-around-data")));
}

#[test]
fn a_failed_delete_is_shown_until_it_succeeds() {
    let scene = Scene::new("prune-refused");
    scene.deployer("get, create, patch");
    let template = config_map("a", "1") + &droppable(&object("v1", "Secret", "last", ""));
    let parent = scene.installed(&template, json!({"serviceAccountName": "deployer"}));

    parent.set(json!({"values": {"drop": true}}));
    let status = parent.says("ApplyFailed", "Kind=Secret/prune-refused/last:cannot delete");
    assert_contains(&status["errors"].to_string(), "forbidden");
    assert_eq!(parent.now()["metadata"]["annotations"][KINDS], "ConfigMap,Secret");

    scene.hold("Secret", "last", true);
    scene.deployer("'*'");
    parent.says("ManifestsNotReady", HOLD);
    scene.hold("Secret", "last", false);
    parent.ready();
    assert_eq!(parent.now()["metadata"]["annotations"][KINDS], "ConfigMap");
}

#[test]
fn a_kind_that_is_no_longer_served_holds_nothing_up() {
    let scene = Scene::new("prune-unserved");
    scene.world.apply(&open_crd("Thing", "unserved.example.com", false));
    let thing = object("unserved.example.com/v1", "Thing", "{{ parent.name }}", "");
    let pruning = scene.installed(&(config_map("{{ parent.name }}", "1") + &droppable(&thing)), json!({}));
    let deleting = scene.release_named("other", json!({}));
    deleting.ready();

    scene.delete("CustomResourceDefinition", "things.unserved.example.com");
    pruning.says("ApplyFailed", "does not serve Thing");
    pruning.set(json!({"values": {"drop": true}}));
    pruning.ready();
    assert_eq!(pruning.now()["metadata"]["annotations"][KINDS], "ConfigMap");
    deleting.delete();
}

#[test]
fn a_delete_spares_an_object_that_has_taken_the_name_meanwhile() {
    let world = World::new();
    let (proxy, turns) = (world.proxy(), std::sync::Arc::new(std::sync::Barrier::new(2)));
    let _controller = Controller::start(proxy.kubeconfig(), &[]);
    let scene = Scene::within(&world, "swapped");
    let parent = scene.installed(&(config_map("a", "1") + &droppable(&config_map("b", "1"))), json!({}));
    let ((arrived, arrival), swapped) = (std::sync::mpsc::channel(), turns.clone());
    proxy.set_rule(move |method, _| {
        if method == "DELETE" && arrived.send(()).is_ok() {
            tokio::task::block_in_place(|| swapped.wait());
        }
        Fault::None
    });

    parent.set(json!({"values": {"drop": true}}));
    arrival.recv_timeout(*crate::support::world::PATIENCE).unwrap();
    drop(arrival);
    scene.delete("ConfigMap", "b");
    scene.apply(&config_map("b", "theirs"));
    turns.wait();
    parent.ready();
    assert_eq!(scene.value("b"), "theirs");
}
