//! Watches that expire, break or lag. The tests in src/cluster/watch.rs cover the exact delays, and silence.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Rig;
use crate::support::parent::{Parent, condition};
use crate::support::proxy::Fault;
use crate::support::scene::{config_map, deployment};
use crate::support::world::eventually;

/// In the URL of a watch of children, and not in that of a watch for `valuesFrom`.
const CHILDREN: &str = "labelSelector=applyset";

/// A ConfigMap `a`, a Secret that holds `values.text`, and while `values.extra` is true a ConfigMap `extra`.
fn install(rig: &Rig) -> Parent<'static> {
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {text: '{{ values.text }}'}}";
    let maps = format!("{}{{% if values.extra %}}\n{}{{% endif %}}", config_map("a", "1"), config_map("extra", "1"));
    rig.scene.bundle(&[("maps.yaml.tera", &maps), ("secret.yaml.tera", secret)]);
    let parent = rig.scene.release(json!({"values": {"text": "first", "extra": false}}));
    parent.ready();
    parent
}

fn was_ready_at(parent: &Parent<'_>, generation: i64) -> bool {
    let claims =
        |state: &Value| state["status"]["observedGeneration"] == generation && state["status"]["healthy"] == true;
    parent.now();
    parent.history().iter().any(claims)
}

/// The verbs of the controller's listings and watches of ConfigMaps since `start`, once a watch has opened.
fn reads_since(rig: &Rig, start: Timestamp) -> Vec<String> {
    eventually("a watch in the audit log", || {
        let mut reads = rig.scene.world.requests();
        reads.retain(|read| read.received > start && read.resource == "configmaps" && read.uri.contains(CHILDREN));
        reads.sort_by_key(|read| read.received);
        (reads.last()?.verb == "watch").then(|| reads.into_iter().map(|read| read.verb).collect())
    })
}

#[test]
fn a_watch_that_is_cut_resumes_where_it_was_with_no_listing() {
    let rig = Rig::new("resumed");
    let parent = install(&rig);
    rig.proxy.hold_watches_of("configmaps");
    rig.scene.delete("ConfigMap", "a");
    let cut = Timestamp::now();
    rig.proxy.cut_watches();
    rig.proxy.hold_watches(false);

    // The deletion was lost with the connection, so the repair shows that the new one began before it.
    rig.scene.find("ConfigMap", "a");
    parent.set(json!({"values": {"text": "second"}}));
    parent.ready();
    assert_eq!(reads_since(&rig, cut), ["watch"]);
}

#[test]
fn a_watch_that_cannot_resume_backs_off_and_lists_once_it_opens() {
    let rig = Rig::new("relisted");
    let parent = install(&rig);
    let attempts = rig.inject("GET", &["/api/v1/configmaps?", CHILDREN, "watch=true"], Fault::Status(500), 3);
    let cut = Timestamp::now();
    rig.proxy.cut_watches();
    attempts.until(5);

    parent.set(json!({"values": {"text": "second"}}));
    parent.ready();
    assert!(matches!(attempts.gaps()[..], [(150..), (300..), (600..), _]), "{:?}", attempts.gaps());
    assert_eq!(reads_since(&rig, cut), ["watch", "list", "watch"]);
}

#[test]
fn what_happened_while_a_watch_expired_is_found() {
    let rig = Rig::new("expired");
    let parent = install(&rig);
    rig.proxy.hold_watches(true);
    rig.scene.delete("ConfigMap", "a");
    parent.set(json!({"values": {"extra": true}}));
    let watches = rig.inject("GET", &["watch=true"], Fault::Expired, usize::MAX);
    rig.proxy.cut_watches();
    rig.proxy.hold_watches(false);

    // No watch delivers anything, so only a new listing can show these.
    rig.scene.find("ConfigMap", "a");
    rig.scene.find("ConfigMap", "extra");
    watches.until(4);
    rig.heal();
    parent.ready();
}

#[test]
fn ready_is_not_newly_claimed_while_a_watch_is_broken() {
    for (name, fault) in [("watch-cut", Fault::CutBefore), ("watch-throttled", Fault::Status(429))] {
        let rig = Rig::new(name);
        let parent = install(&rig);
        let attempts = rig.inject("GET", &["/api/v1/configmaps?", CHILDREN], fault, usize::MAX);
        rig.proxy.cut_watches();
        attempts.until(2);
        rig.scene.delete("ConfigMap", "a");
        rig.scene.witness("Secret", "s");
        assert_eq!(condition(&parent.now(), "Ready")["status"], "True", "what was claimed before stands");

        let generation = parent.set(json!({"values": {"text": "second"}}));
        parent.says("AwaitingStatus", "a watch is broken");
        assert!(!was_ready_at(&parent, generation));
        assert!(fault == Fault::CutBefore || attempts.gaps().iter().all(|gap| *gap >= 1000), "{:?}", attempts.gaps());
        rig.heal();
        parent.ready();
        assert!(rig.scene.get("ConfigMap", "a").is_some());
    }
}

#[test]
fn a_watch_that_never_opens_gives_no_ready() {
    for (name, fault) in [("never-throttled", Fault::Status(429)), ("never-allowed", Fault::Status(403))] {
        let rig = Rig::new(name);
        // No other test here has children of this kind, so its watch has not been opened yet.
        let kind = if fault == Fault::Status(429) { "LimitRange" } else { "ServiceAccount" };
        rig.inject("GET", &[&format!("/{}s?", kind.to_lowercase()), "watch=true"], fault, usize::MAX);
        rig.scene.bundle(&[("a.yaml", &format!("{{apiVersion: v1, kind: {kind}, metadata: {{name: a}}}}"))]);
        let parent = rig.scene.release(json!({}));
        parent.says("AwaitingStatus", "a watch is broken");
        assert!(!was_ready_at(&parent, 1));
        rig.heal();
        parent.ready();
    }
}

#[test]
fn a_lagging_cache_does_not_make_a_rollout_ready() {
    let rig = Rig::new("lagging");
    rig.scene.bundle(&[("web.yaml.tera", &deployment("web", "1", "nginx:{{ values.tag }}"))]);
    let parent = rig.scene.release(json!({"values": {"tag": "1"}}));
    parent.ready();
    rig.proxy.hold_watches_of("deployments");

    // Back to the very spec that the watch last showed as Current, from one whose answer never came.
    rig.inject("PATCH", &["/lagging/deployments/web"], Fault::CutAfter, 1);
    for tag in ["does-not-exist", "1"] {
        let generation = parent.set(json!({"values": {"tag": tag}}));
        parent.until("a status", |parent| parent["status"]["observedGeneration"] == generation);
        assert_eq!(rig.scene.find("Deployment", "web")["metadata"]["generation"], generation);
        assert!(!was_ready_at(&parent, generation));
    }
    rig.proxy.hold_watches(false);
    parent.ready();
}

#[test]
fn a_child_whose_deletion_went_unanswered_is_not_taken_from_a_lagging_cache() {
    let rig = Rig::new("lagging-delete");
    let parent = install(&rig);
    parent.set(json!({"values": {"extra": true}}));
    parent.ready();
    rig.proxy.hold_watches_of("configmaps");
    rig.inject("DELETE", &["/configmaps/extra"], Fault::CutAfter, usize::MAX);
    parent.set(json!({"values": {"extra": false}}));
    rig.scene.until_gone("ConfigMap", "extra");

    parent.set(json!({"values": {"extra": true}}));
    parent.ready();
    assert!(rig.scene.get("ConfigMap", "extra").is_some());
}
