//! Objects that a parent names and does not manage: in `valuesFrom`, in `dependsOn`, and as children that are only watched.

use serde_json::{Value, json};

use super::Gadgets;
use crate::support::parent::{condition, message};
use crate::support::scene::{API, Scene, annotated, config_map, deployment};
use crate::support::world::{World, is_write, until};

const NEVER: &str = "rollcall.dev/apply: never";

fn until_value(scene: &Scene<'_>, expected: &str) {
    scene.find_where("ConfigMap", "out", |map| map["data"]["value"] == expected);
}

fn watched(api_version: &str, kind: &str, name: &str) -> String {
    format!(
        "---\n{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: {name}, annotations: {{{NEVER}}} }} }}\n"
    )
}

#[test]
fn values_come_from_one_key_or_an_expression_and_follow_their_objects() {
    let scene = Scene::new("named-values");
    let gadgets = Gadgets::define(&scene);
    let text = "{{ values.db.password }} {{ values.db.host }} {{ values.extra | default(value='-') }}";
    scene.bundle(&[("a.yaml.tera", &config_map("out", text))]);
    let from = |value: &str| {
        json!({"valuesFrom": [
            {"kind": "Secret", "name": "db", "key": "password", "targetPath": "db.password"},
            {"apiVersion": gadgets.api_version, "kind": "Gadget", "name": "db", "value": value, "targetPath": "db.host"},
            {"kind": "ConfigMap", "name": "extra", "optional": true},
        ]})
    };
    let parent = scene.release(from("status.output"));
    parent.must_hide("a: b #secret");
    parent.says("SourceNotReady", "Secret named-values/db: does not exist");
    scene.apply("{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: 'a: b #secret'}}");
    scene.apply(&gadgets.document("db", "x"));
    parent.says("SourceNotReady", "Gadget named-values/db: has no `status.output` yet");
    gadgets.answer("db", "x", json!("one"));
    until_value(&scene, "a: b #secret one -");
    gadgets.answer("db", "x", json!("two"));
    scene.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}, data: {values.yaml: 'extra: more'}}");
    until_value(&scene, "a: b #secret two more");
    parent.set(from("status.output + 1"));
    parent.says("InvalidValues", "value `status.output + 1`");
    until_value(&scene, "a: b #secret two more");
}

#[test]
fn a_change_waits_for_any_object_and_a_watched_child_has_causes_and_is_never_touched() {
    let scene = Scene::new("named-watched");
    let user = annotated(&deployment("user", "0", "app:1"), "rollcall.dev/restart-on-change: 'true'")
        + "          envFrom: [{configMapRef: {name: theirs}}]\n";
    let theirs = watched("apps/v1", "Deployment", "theirs") + &watched("v1", "ConfigMap", "theirs");
    scene.bundle(&[("a.yaml", &(user.clone() + &theirs + &config_map("handed", "1")))]);
    let parent = scene.release(json!({"dependsOn": [{"group": "apps", "kind": "Deployment", "name": "operator"}]}));
    parent.says("DependencyNotReady", "waits for Deployment named-watched/operator: does not exist");
    scene.apply(&(deployment("operator", "1", "app:1") + &config_map("theirs", "1")));
    parent.says("ManifestsNotReady", "Kind=Deployment/named-watched/theirs:does not exist");
    scene.apply(&deployment("theirs", "1", "app:does-not-exist"));
    parent.says("ManifestsNotReady", "cannot be pulled");
    scene.apply(&deployment("theirs", "1", "app:1"));
    let status = parent.ready();

    let digest = || scene.find("Deployment", "user")["spec"]["template"]["metadata"]["annotations"].take();
    let before = digest();
    scene.apply(&config_map("theirs", "2"));
    until("the restart", || digest() != before);

    scene.bundle(&[("a.yaml", &(user + &theirs + &watched("v1", "ConfigMap", "handed")))]);
    parent.upgraded_from(&status);
    parent.delete();
    assert!(scene.get("Deployment", "user").is_none() && scene.get("ConfigMap", "handed").is_some());
    assert!(
        scene.requests().iter().all(|request| !is_write(request) || !["theirs", "operator"].contains(&&*request.name))
    );
}

#[test]
fn a_tenant_cannot_tell_whether_an_object_outside_its_namespace_exists() {
    let (scene, other) = (Scene::new("named-tenant"), Scene::new("named-other"));
    other.apply(&config_map("there", "1"));
    let parent = scene.release(json!({}));
    let answers = |reason: &str, names: [&str; 2], attempt: &dyn Fn(&str) -> (String, Value)| {
        let [present, absent] = names.map(|name| {
            let (manifest, mut spec) = attempt(name);
            scene.bundle(&[("a.yaml", &(config_map("out", name) + &manifest))]);
            json_patch::merge(&mut spec, &json!({"commonLabels": {"try": name}}));
            ["valuesFrom", "dependsOn"].iter().for_each(|field| spec[field] = spec[field].take());
            parent.set(spec);
            message(&parent.says(reason, name)).lines().next().unwrap().replace(name, "NAME")
        });
        assert_eq!(present, absent);
    };
    let namespaces = [other.name.as_str(), "named-nowhere"];
    answers("Forbidden", namespaces, &|name| {
        (
            String::new(),
            json!({"valuesFrom": [{"kind": "Namespace", "name": name, "value": "metadata", "optional": true}]}),
        )
    });
    answers("DependencyNotReady", namespaces, &|name| {
        (String::new(), json!({"dependsOn": [{"kind": "Namespace", "name": name}]}))
    });
    answers("Forbidden", namespaces, &|name| (watched("v1", "Namespace", name), json!({})));
    answers("Forbidden", ["there", "absent"], &|name| {
        (watched("v1", "ConfigMap", &format!("{name}, namespace: {}", other.name)), json!({}))
    });
    scene.barrier();
    assert!(scene.world.requests().iter().all(|request| request.namespace != other.name && request.name != other.name));
}

#[test]
fn a_read_that_the_account_may_not_make_is_named() {
    let scene = Scene::new("named-account");
    scene.bundle(&[("a.yaml", &watched("v1", "ConfigMap", "kube-root-ca.crt"))]);
    let from = json!([{"kind": "ServiceAccount", "name": "default", "value": "metadata.uid", "targetPath": "uid"}]);
    let parent = scene.release(json!({"serviceAccountName": "default", "valuesFrom": from}));
    parent.says("SourceNotReady", "cannot get resource \"serviceaccounts\"");
    parent.set(json!({"valuesFrom": null}));
    parent.says("ManifestsNotReady", "cannot get resource \"configmaps\"");
}

#[test]
fn an_observed_child_that_cannot_be_read_does_not_pass_for_absent() {
    let scene = Scene::new("named-unreadable");
    let settings = "observedState: [{field: uid, child: {kind: Secret, name: theirs}, value: metadata.uid}]";
    let optional = format!("{{% if observed.uid %}}\n{}{{% endif %}}\n", config_map("out", "1"));
    scene.apply("{apiVersion: v1, kind: Secret, metadata: {name: theirs}}");
    scene.bundle(&[("rollcall.yaml", settings), ("a.yaml", &watched("v1", "Secret", "theirs")), ("b.tera", &optional)]);
    let parent = scene.release(json!({}));
    until_value(&scene, "1");
    parent.ready();
    scene.kubectl("create role writer --verb=* --resource=configmaps");
    scene.kubectl(&format!("create rolebinding writer --role=writer --serviceaccount={}:writer", scene.name));
    parent.set(json!({"serviceAccountName": "writer"}));
    parent.says("SourceNotReady", "a template observes Secret named-unreadable/theirs: cannot be read");
    assert!(scene.get("ConfigMap", "out").is_some());
    scene.kubectl(&format!(
        "create rolebinding reader --clusterrole=cluster-admin --serviceaccount={}:writer",
        scene.name
    ));
    parent.ready();
}

#[test]
fn a_dependency_is_followed_to_another_version_of_its_kind() {
    let scene = Scene::new("named-version");
    let gadgets = Gadgets::define(&scene);
    scene.bundle(&[("a.yaml", &config_map("out", "1"))]);
    let group = "named-version.example.com";
    let parent = scene.release(json!({"dependsOn": [{"group": group, "kind": "Gadget", "name": "a"}]}));
    parent.says("DependencyNotReady", "does not exist");

    let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gadgets.{group}");
    let [mut old, mut new] = [(); 2].map(|()| scene.world.get(&path).unwrap()["spec"]["versions"][0].take());
    (old["served"], old["storage"], new["name"]) = (false.into(), false.into(), "v2".into());
    scene.world.request("PATCH", &path, &json!({"spec": {"versions": [old, new]}})).unwrap();
    let objects = format!("/apis/{group}/v2/namespaces/{}/gadgets", scene.name);
    let gadget =
        json!({"apiVersion": gadgets.api_version.replace("/v1", "/v2"), "kind": "Gadget", "metadata": {"name": "a"}});
    until("the new version", || scene.world.request("POST", &objects, &gadget).is_ok());
    let status = json!({"observedGeneration": 1, "conditions": [{"type": "Ready", "status": "True"}]});
    scene.world.request("PATCH", &format!("{objects}/a/status"), &json!({"status": status})).unwrap();
    until_value(&scene, "1");
}

#[test]
fn many_parents_that_read_one_object_share_one_watch() {
    const PARENTS: usize = 100;
    let world = World::new();
    let scene = Scene::within(&world, "named-many");
    let (gadgets, releases) = (Gadgets::define(&scene), format!("{API}/namespaces/{}/addonreleases", scene.name));
    scene.apply(&gadgets.document("shared", "x"));
    gadgets.answer("shared", "x", json!("one"));
    scene.bundle(&[("a.yaml.tera", &config_map("\"{{ parent.name }}\"", "{{ values.v }}"))]);
    let spec = json!({
        "bundle": scene.name,
        "valuesFrom": [{"apiVersion": gadgets.api_version, "kind": "Gadget", "name": "shared", "value": "status.output", "targetPath": "v"}],
        "dependsOn": [{"group": "named-many.example.com", "kind": "Gadget", "name": "shared"}],
    });
    for index in 0..PARENTS {
        let metadata = json!({"name": format!("p{index}")});
        let parent =
            json!({"apiVersion": "rollcall.dev/v1alpha1", "kind": "AddonRelease", "metadata": metadata, "spec": spec});
        world.request("POST", &releases, &parent).unwrap();
    }
    let controller = world.controller(&[]);
    until("all to be Ready", || {
        world.get(&releases).unwrap()["items"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| condition(it, "Ready")["status"] == "True")
    });
    gadgets.answer("shared", "x", json!("two"));
    until("all to follow", || {
        scene.list("ConfigMap").iter().filter(|map| map["data"]["value"] == "two").count() == PARENTS
    });
    // The audit log has a watch only once it has ended.
    drop(controller);
    let of_gadgets =
        |verb| Vec::from_iter(world.requests().into_iter().filter(|it| it.resource == "gadgets" && it.verb == verb));
    until("the watch to be logged", || !of_gadgets("watch").is_empty());
    // The listing asks for one item, only to learn where the watch starts. So the others are never held in memory.
    let lists = of_gadgets("list");
    assert_eq!((of_gadgets("watch").len(), lists.len()), (1, 1));
    assert!(lists[0].uri.contains("limit=1&") || lists[0].uri.ends_with("limit=1"), "{}", lists[0].uri);
}
