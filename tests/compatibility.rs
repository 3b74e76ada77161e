//! This build takes over from the released one. .ci/released builds that one, and checks the library's API.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::command::{isolated, run};
use crate::support::parent::{Parent, condition, is_stalled, message};
use crate::support::scene::{API, Scene, annotated, config_map, deployment};
use crate::support::world::{Controller, World, is_write, until};

const CHILD_KINDS: [&str; 6] = ["ConfigMap", "Secret", "Deployment", "Service", "PersistentVolumeClaim", "Job"];
const BUNDLES: [&str; 2] = ["shop", "own"];
/// The one write of a takeover. The CRD of each own kind is patched once, since its schema has gained fields.
const OWN_KIND_CRD: &str = "customresourcedefinitions/stores.released.example.org/";
const PART_OF: &str = "applyset.kubernetes.io/part-of";

/// Children in three waves, two of them kept. Version 1 has a ConfigMap that version 2 drops.
fn template(version: u8) -> String {
    let rest = "---
{apiVersion: v1, kind: Secret, metadata: {name: NAME}, stringData: {password: '{{ values.password }}'} }
---
{apiVersion: v1, kind: Service, metadata: {name: NAME}, spec: {selector: {app: NAME}, ports: [{port: 80}]} }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: NAME}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi} } }
---
apiVersion: batch/v1
kind: Job
metadata: {name: NAME}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: migrate}]} } }
";
    let documents = [
        annotated(&config_map("NAME-early", &version.to_string()), "rollcall.dev/wave: '-1'"),
        deployment("NAME", "1", "nginx:{{ values.tag }}"),
        annotated(&config_map("NAME-late", "{{ values.tag }}"), "rollcall.dev/wave: '1'"),
        annotated(&config_map("NAME-kept", "1"), "rollcall.dev/keep: 'true'"),
        config_map(&format!("NAME-only-{version}"), "1"),
        format!(
            "{{% if values.extra %}}\n{}{{% endif %}}\n",
            annotated(&config_map("NAME-extra", "1"), "rollcall.dev/keep: 'true'")
        ),
        rest.to_owned(),
    ];
    documents.concat().replace("NAME", "{{ parent.name }}")
}

fn publish(scene: &Scene<'_>, version: u8) {
    let values = "{tag: {type: string}, password: {type: string, default: none}, extra: {type: boolean}}";
    let settings = format!("version: {version}.0.0\nvalues: {{type: object, properties: {values}}}");
    let source = json!({"files": {"rollcall.yaml": settings, "all.yaml.tera": template(version)}});
    let api = json!({"group": "released.example.org", "version": "v1", "kind": "Store"});
    scene.bundle_with("shop", json!({"source": source, "tenants": {"namespaces": ["shop"], "allow": ["valuesFrom"]}}));
    scene.bundle_with("own", json!({"source": source, "api": api}));
}

/// Leaves each parent in another state, and returns them by name.
fn install<'a>(scene: &Scene<'a>) -> BTreeMap<&'static str, Parent<'a>> {
    publish(scene, 1);
    scene.apply(
        "{apiVersion: v1, kind: Secret, metadata: {name: in}, stringData: {values.yaml: 'password: swordfish'}}",
    );
    scene.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: in}, data: {values.yaml: 'tag: stable'}}");
    let sources = json!([{"kind": "ConfigMap", "name": "in"}, {"kind": "Secret", "name": "in"}]);
    let (values, dependency) = (json!({"tag": "1"}), json!([{"kind": "ClusterAddonRelease", "name": "shop"}]));
    let releases = [
        ("layered", json!({"valuesFrom": sources})),
        ("dependant", json!({"values": values, "dependsOn": dependency, "commonLabels": {"team": "a"}})),
        ("shrunk", json!({"values": {"tag": "1", "extra": true}})),
        ("suspended", json!({"values": values})),
        ("unready", json!({"values": values})),
        ("stalled", json!({"values": values})),
    ];
    let mut parents = BTreeMap::from(releases.map(|(name, spec)| (name, scene.release_named(name, spec))));
    parents.insert("shop", scene.cluster_release(json!({"values": values})));
    until("the own kind to be served", || condition(&bundle(scene, "own"), "Ready")["status"] == "True");
    let store =
        json!({"apiVersion": "released.example.org/v1", "kind": "Store", "metadata": {"name": "own"}, "spec": values});
    parents.insert("own", Parent::create(scene.world, &scene.path("Store.released.example.org", ""), &store));
    parents["layered"].must_hide("swordfish");
    parents.values().for_each(|parent| drop(parent.ready()));

    parents["shrunk"].set(json!({"values": {"extra": false}}));
    parents["suspended"].set(json!({"suspend": true, "values": {"tag": "2"}}));
    parents["unready"].set(json!({"values": {"tag": "does-not-exist"}}));
    parents["stalled"].set(json!({"values": {"tag": null}}));
    assert_eq!(parents["shrunk"].ready()["kept"], json!(["ConfigMap shop/shrunk-extra"]));
    parents["suspended"].says("Suspended", "");
    parents["unready"].says("ManifestsNotReady", "cannot be pulled: not found");
    assert!(is_stalled(&parents["stalled"].says("RenderFailed", "tag")));
    until("the bundles to count their parents", || {
        BUNDLES.map(|name| bundle(scene, name)["status"]["parents"].take())
            == [json!({"total": 7, "updated": 7, "ready": 4}), json!({"total": 1, "updated": 1, "ready": 1})]
    });
    parents
}

fn bundle(scene: &Scene<'_>, name: &str) -> Value {
    scene.world.get(&format!("{API}/addonbundles/{name}")).unwrap()
}

/// The objects that Rollcall has applied, kept ones too, by `Kind/name`.
fn children(scene: &Scene<'_>) -> BTreeMap<String, Value> {
    let of_kind = |kind| scene.list(kind).into_iter().map(move |object| (kind, object));
    let all = CHILD_KINDS.into_iter().flat_map(of_kind);
    let ours = all.filter(|(_, object)| object["metadata"]["annotations"]["rollcall.dev/owner"].is_string());
    ours.map(|(kind, object)| (format!("{kind}/{}", object["metadata"]["name"].as_str().unwrap()), object)).collect()
}

fn writes_since(world: &World, start: Timestamp) -> Vec<String> {
    let writes = world.requests().into_iter().filter(|request| is_write(request) && request.received > start);
    writes.map(|write| format!("{}/{}/{}", write.resource, write.name, write.subresource)).collect()
}

#[test]
#[ignore = "needs the released binary: .ci/released builds it"]
fn this_build_takes_over_from_the_released_one_with_no_write_and_no_loss() {
    let variable = std::env::var_os("ROLLCALL_RELEASED_BIN");
    let binary = PathBuf::from(variable.expect("set ROLLCALL_RELEASED_BIN to the path that .ci/released prints"));
    assert!(
        std::fs::read(&binary).unwrap() != std::fs::read(env!("CARGO_BIN_EXE_rollcall")).unwrap(),
        "it is this build"
    );
    let world = World::bare();
    world.apply(&run(&mut isolated(&binary, &["crds"]), "").success());
    world.until_established("--all");
    let scene = Scene::within(&world, "shop");
    let mut released = Controller::start_binary(&binary, world.sandbox.kubeconfig(), &[]);
    let parents = install(&scene);
    released.until_idle(parents.len());
    released.signal("TERM");
    until("the released build to stop", || released.exit_code() == Some(0));
    let (before, stored) = (children(&scene), Vec::from_iter(parents.values().map(Parent::now)));
    assert_eq!(before.len(), 9 * parents.len() + 1);

    // As docs/deploy.md says to upgrade: the new CRDs come with the new controller.
    world.apply(&run(&mut world.rollcall(&["crds"]), "").success());
    let started = Timestamp::now();
    let controller = world.controller(&[]);
    controller.until_idle(parents.len());
    controller.reconciles_after(parents.len(), || scene.kubectl("label services --all touched=yes"));
    assert_eq!(writes_since(&world, started), [OWN_KIND_CRD]);
    assert_eq!(Vec::from_iter(parents.values().map(Parent::now)), stored);

    // Naming the default channel changes nothing but the generation. The status that answers it proves that this build
    // has reconciled that very parent, and shows what it makes of it.
    for (parent, stored) in parents.values().zip(&stored) {
        parent.set(json!({"channel": "stable"}));
        let status = parent.says(condition(stored, "Ready")["reason"].as_str().unwrap(), &message(&stored["status"]));
        for field in ["phase", "summary", "version", "revision", "lastReadyVersion", "kept", "errors"] {
            assert_eq!(status[field], stored["status"][field], "{field} of {}", parent.path);
        }
    }
    let mut writes = writes_since(&world, started);
    // A new generation is reported in the status, and with an Event if it stalls.
    writes.retain(|write| !write.ends_with("/status") && !write.starts_with("events/"));
    assert_eq!(writes, [OWN_KIND_CRD]);

    upgrade(&scene, &parents, &before);
    parents.values().for_each(|parent| parent.start_deleting("Background"));
    parents.values().for_each(Parent::until_gone);
    let is_kept = |id: &&String| id.starts_with("Persistent") || id.ends_with("-kept") || id.ends_with("-extra");
    let left = children(&scene);
    assert_eq!(Vec::from_iter(left.keys()), Vec::from_iter(before.keys().filter(is_kept)));
    for (id, object) in &left {
        assert_eq!(object["metadata"]["uid"], before[id]["metadata"]["uid"], "{id}");
        assert!(object["metadata"]["labels"][PART_OF].is_null() && object["metadata"]["deletionTimestamp"].is_null());
    }
    world.kubectl("delete addonbundles --all --timeout=120s");
}

/// Fixes the parents that are not Ready and moves all to version 2, which must prune one child each and replace none.
fn upgrade(scene: &Scene<'_>, parents: &BTreeMap<&str, Parent<'_>>, before: &BTreeMap<String, Value>) {
    for name in ["suspended", "unready", "stalled"] {
        parents[name].set(json!({"suspend": false, "values": {"tag": "2"}}));
    }
    publish(scene, 2);
    for (name, parent) in parents {
        parent.until("version 2", |parent| parent["status"]["lastReadyVersion"] == "2.0.0");
        parent.ready();
        assert_eq!(scene.find("ConfigMap", &format!("{name}-early"))["data"]["value"], "2");
    }
    assert_eq!(parents["shrunk"].ready()["kept"], json!(["ConfigMap shop/shrunk-extra"]));
    let after = children(scene);
    assert_eq!(after.len(), before.len());
    for (id, old) in before {
        let expected = (!id.ends_with("-only-1")).then_some(&old["metadata"]["uid"]);
        assert_eq!(after.get(id).map(|new| &new["metadata"]["uid"]), expected, "{id}");
    }
    assert_eq!(after["Secret/layered"]["data"], before["Secret/layered"]["data"]);
}
