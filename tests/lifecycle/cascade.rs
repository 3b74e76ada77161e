//! What the garbage collector would delete along with a child.

use serde_json::json;

use super::*;
use crate::support::command::{assert_contains, run};
use crate::support::parent::{is_stalled, message};
use crate::support::scene::{annotated, config_map, deployment, open_crd};
use crate::support::world::until;

const CLAIM: &str = "PersistentVolumeClaim";
const RECREATE: &str = "rollcall.dev/recreate: 'true'";

/// A StatefulSet `db`, whose claim `data-db-0` Kubernetes deletes with it.
fn database(size: &str) -> String {
    let claim = format!("{{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: {size} }} }} }}");
    deployment("db", "1", "postgres").replace("Deployment", "StatefulSet")
        + "  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}\n"
        + &format!("  volumeClaimTemplates: [{{metadata: {{name: data}}, spec: {claim} }}]\n")
}

impl Scene<'_> {
    /// The uids of a claim and of its volume, neither of which may be terminating.
    pub(super) fn storage(&self, claim: &str) -> [Value; 2] {
        let claim = self.find_where(CLAIM, claim, |claim| claim["status"]["phase"] == "Bound");
        let volume = self.find("PersistentVolume", claim["spec"]["volumeName"].as_str().unwrap());
        assert!(!is_terminating(&claim) && !is_terminating(&volume));
        [uid(&claim), uid(&volume)]
    }

    fn set_owner(&self, kind: &str, name: &str, owner: &Value) {
        let reference = json!({
            "apiVersion": owner["apiVersion"], "kind": owner["kind"],
            "name": owner["metadata"]["name"], "uid": uid(owner),
        });
        self.patch(kind, name, json!({"metadata": {"ownerReferences": [reference]}}));
    }

    /// What `rollcall diff` says of this template as the new package of the parent `app`.
    pub(super) fn diff(&self, template: &str) -> String {
        let args = ["diff", "-", "--name", "app", "-n", &self.name, "-o", "summary"];
        run(&mut self.world.rollcall(&args), template).stdout
    }

    pub(super) fn deletes(&self) -> Vec<String> {
        self.requests().into_iter().filter(|request| request.verb == "delete").map(|request| request.name).collect()
    }
}

#[test]
fn a_stateful_set_is_not_recreated_at_the_cost_of_its_claims() {
    let scene = Scene::new("cascade-recreate");
    let parent = scene.installed(&database("1Gi"), json!({}));
    scene.find_where(CLAIM, "data-db-0", |claim| claim["metadata"]["ownerReferences"].is_array());
    let before = scene.storage("data-db-0");

    // No pod can be kept under another selector, so the delete would have to cascade.
    let relabelled = database("1Gi").replace("app: db", "app: other");
    let recreated = annotated(&relabelled, RECREATE);
    let preview = scene.diff(&recreated);
    assert_contains(&preview, "refused  StatefulSet cascade-recreate/db");
    assert_contains(&preview, "PersistentVolumeClaim cascade-recreate/data-db-0");
    for template in [relabelled, recreated] {
        let revision = parent.now()["status"]["revision"].take();
        scene.template(&template);
        parent.until("the new revision", |parent| parent["status"]["revision"] != revision);
        let status = parent.says("ApplyFailed", "would delete PersistentVolumeClaim cascade-recreate/data-db-0");
        assert!(is_stalled(&status) && !message(&status).contains("rollcall.dev/recreate"), "{status:#}");
    }
    assert_eq!((scene.deletes(), scene.storage("data-db-0")), (vec![], before.clone()));

    // The way out that the message gives.
    assert_contains(&message(&parent.says("ApplyFailed", "")), "--cascade=orphan");
    assert_contains(&message(&parent.says("ApplyFailed", "")), "and then delete its pods");
    scene.kubectl("delete statefulset db --cascade=orphan");
    scene.delete("Pod", "db-0");
    parent.ready();
    assert_eq!(scene.storage("data-db-0"), before);
}

#[test]
fn a_recreate_takes_no_kept_object_along_however_it_is_owned() {
    let scene = Scene::new("cascade-owned");
    let frozen = |name: &str| {
        annotated(&object("v1", "ConfigMap", name, "immutable: true\ndata: {value: '{{ values.text }}'}"), RECREATE)
    };
    let kept = annotated(&config_map("kept", "1"), "rollcall.dev/keep: 'true'");
    let template = frozen("direct") + &frozen("indirect") + &frozen("free") + &kept;
    let parent = scene.installed(&template, json!({"values": {"text": "a"}}));
    scene.apply(&(config_map("between", "1") + &claim("data", "ReadWriteOnce")));
    scene.set_owner("ConfigMap", "kept", &scene.find("ConfigMap", "direct"));
    scene.set_owner("ConfigMap", "between", &scene.find("ConfigMap", "indirect"));
    scene.set_owner(CLAIM, "data", &scene.find("ConfigMap", "between"));

    parent.set(json!({"values": {"text": "b"}}));
    parent.says("ApplyFailed", "would delete ConfigMap cascade-owned/kept");
    parent.says("ApplyFailed", "would delete PersistentVolumeClaim cascade-owned/data");
    scene.until_value("free", "b");
    assert_eq!(scene.deletes(), ["free"]);
}

#[test]
fn claims_go_with_their_owner_only_if_its_manifest_asks_and_diff_lists_them() {
    let scene = Scene::new("cascade-asked");
    let rest = config_map("a", "1");
    let parent = scene.installed(&(database("1Gi") + &rest), json!({}));
    scene.find_where(CLAIM, "data-db-0", |claim| claim["metadata"]["ownerReferences"].is_array());

    scene.kubectl("annotate pvc data-db-0 rollcall.dev/keep=true");
    assert_contains(&scene.diff(&rest), "keep     StatefulSet cascade-asked/db");
    scene.kubectl("annotate pvc data-db-0 rollcall.dev/keep-");
    let preview = scene.diff(&rest);
    assert_contains(&preview, "prune    StatefulSet cascade-asked/db");
    assert_contains(&preview, "also deletes PersistentVolumeClaim cascade-asked/data-db-0");

    parent.delete();
    scene.until_gone(CLAIM, "data-db-0");
}

#[test]
fn an_owner_of_data_is_released_rather_than_pruned_or_uninstalled() {
    const THING: &str = "Thing.cascade.example.com";
    let scene = Scene::new("cascade-spared");
    scene.world.apply(&open_crd("Thing", "cascade.example.com", false));
    scene.world.until_established("things.cascade.example.com");
    let thing = |name| object("cascade.example.com/v1", "Thing", name, "");
    let lifted = annotated(&thing("lifted"), "rollcall.dev/keep: 'false'");
    let parent = scene.installed(&(database("1Gi") + &droppable(&(thing("operated") + &lifted))), json!({}));
    for name in ["operated", "lifted"] {
        scene.apply(&claim(name, "ReadWriteOnce"));
        scene.set_owner(CLAIM, name, &scene.find(THING, name));
    }
    scene.find_where(CLAIM, "data-db-0", |claim| claim["metadata"]["ownerReferences"].is_array());
    scene.kubectl("annotate pvc data-db-0 rollcall.dev/keep=true");
    let before = ["operated", "data-db-0"].map(|claim| scene.storage(claim));

    parent.set(json!({"values": {"drop": true}}));
    assert_eq!(parent.ready()["kept"], json!(["Thing cascade-spared/operated"]));
    scene.until_gone(CLAIM, "lifted");
    parent.delete();
    assert_eq!(scene.deletes(), ["lifted"]);
    assert!(!is_member(&scene.find("StatefulSet", "db")));
    assert_eq!(["operated", "data-db-0"].map(|claim| scene.storage(claim)), before);
}

#[test]
fn a_kept_child_outlives_the_sibling_that_owns_it() {
    let scene = Scene::new("cascade-sibling");
    let kept = annotated(&config_map("kept", "1"), "rollcall.dev/keep: 'true'");
    let parent = scene.installed(&(deployment("web", "0", "nginx") + &kept), json!({}));
    scene.apply(&config_map("witness", "1"));
    for name in ["kept", "witness"] {
        scene.set_owner("ConfigMap", name, &scene.find("Deployment", "web"));
    }
    parent.delete();
    until("the garbage collector", || scene.get("ConfigMap", "witness").is_none());
    assert!(scene.get("ConfigMap", "kept").unwrap()["metadata"]["ownerReferences"].is_null());
}

#[test]
fn a_namespace_is_not_deleted_around_a_claim_that_is_marked_to_be_kept() {
    let (scene, inner) = (Scene::new("cascade-namespace"), "cascade-namespace-inner");
    let namespace = annotated(&object("v1", "Namespace", inner, ""), "rollcall.dev/keep: 'false'");
    scene.template(&namespace);
    let parent = scene.cluster_release(json!({}));
    parent.ready();
    Scene { world: scene.world, name: inner.to_owned() }
        .apply(&annotated(&claim("data", "ReadWriteOnce"), "rollcall.dev/keep: 'true'"));
    parent.delete();
    assert!(!is_terminating(&scene.find("Namespace", inner)));
}
