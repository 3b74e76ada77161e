//! A parent does nothing, and learns nothing, that its rights do not allow.

use serde_json::json;

use super::*;
use crate::support::parent::{is_stalled, message};
use crate::support::scene::config_map;

#[test]
fn every_request_in_an_account_s_name_is_impersonated() {
    let scene = Scene::new("impersonated");
    scene.apply(&(config_map("a", "theirs") + &object("v1", "Secret", "s", "stringData: {values.yaml: 'text: x'}")));
    scene.template(&(config_map("a", "{{ values.text }}") + &droppable(&config_map("b", "1"))));
    let sources = json!([{"kind": "Secret", "name": "s"}]);
    let parent = scene.release(json!({"serviceAccountName": "deployer", "adopt": true, "valuesFrom": sources}));
    parent.says("SourceNotReady", "cannot get resource \"secrets\"");
    scene.deployer("get");
    assert!(!is_stalled(&parent.says("ApplyFailed", "cannot patch resource \"configmaps\"")));
    scene.deployer("'*'");
    parent.ready();
    scene.set_value("a", "edited");
    scene.until_value("a", "x");
    parent.set(json!({"values": {"drop": true}}));
    parent.ready();
    parent.delete();

    let mut requests = scene.requests();
    requests.retain(|request| ["configmaps", "secrets"].contains(&request.resource.as_str()) && request.verb != "list");
    assert_eq!(requests.iter().filter(|request| request.verb == "delete").count(), 2);
    for request in requests {
        assert_eq!(
            request.impersonated_user.as_deref(),
            Some("system:serviceaccount:impersonated:deployer"),
            "{request:?}"
        );
    }
}

#[test]
fn a_tenant_is_confined_and_each_refusal_names_the_way_out() {
    let (scene, other) = (Scene::new("confined"), Scene::new("confined-other"));
    let template = config_map("a", "1")
        .replace("  name:", "  namespace: {{ values.to | default(value=namespace) }}\n  name:")
        + "{% if values.wide %}\n"
        + &object("rbac.authorization.k8s.io/v1", "ClusterRole", "confined", "")
        + "{% endif %}";
    let offer = |tenants: Value| {
        scene.bundle_with("confined", json!({"source": {"files": {"a.yaml.tera": template}}, "tenants": tenants}));
    };
    let refused = |name: usize, spec: Value, way_out: &str| {
        let parent = scene.release_named(&format!("p{name}"), spec);
        assert!(is_stalled(&parent.says("Forbidden", way_out)));
        parent.delete();
    };
    offer(json!({}));
    refused(0, json!({}), "tenants.namespaces");
    offer(json!({"namespaces": ["confined*"]}));
    let elsewhere = json!([{"kind": "Secret", "name": "s", "namespace": other.name}]);
    let cases = [
        (json!({"adopt": true}), "does not allow adopt"),
        (json!({"patches": [{}]}), "does not allow patches"),
        (json!({"imageRegistry": "r.example.com"}), "does not allow imageRegistry"),
        (json!({"valuesFrom": [{"kind": "Secret", "name": "s"}]}), "does not allow valuesFrom"),
        (json!({"valuesFrom": elsewhere, "serviceAccountName": "x"}), "only its own namespace"),
        (json!({"targetNamespace": other.name}), "set serviceAccountName"),
        (json!({"createNamespace": true}), "Namespace confined is outside"),
        (json!({"values": {"to": other.name}}), "ConfigMap confined-other/a is outside"),
        (json!({"values": {"wide": true}}), "ClusterRole confined is outside"),
    ];
    (1..).zip(cases).for_each(|(name, (spec, way_out))| refused(name, spec, way_out));
    assert_eq!(scene.writes_to("a") + other.writes_to("a"), 0);
}

#[test]
fn a_forged_parent_touches_and_reveals_nothing() {
    let (scene, other) = (Scene::new("forging"), Scene::new("forging-victim"));
    scene.forges_statuses();
    let victim = other.installed(&object("v1", "Secret", "private", ""), json!({})).now();
    scene.apply(&config_map("theirs", "theirs"));
    let parent = scene.installed(&config_map("{{ values.name }}", "1"), json!({"values": {"name": "a"}}));
    let objects = || (other.get("Secret", "private"), scene.get("ConfigMap", "theirs"));
    let before = objects();
    // The recording would take a forged status for a broken invariant.
    let path = parent.path.clone();
    drop(parent);

    let child = |kind: &str, namespace: &str, name: &str| json!({"apiVersion": "v1", "kind": kind, "namespace": namespace, "name": name, "health": "Current", "specUpToDate": true});
    let forge = || {
        let annotations = json!({KINDS: "Secret,ConfigMap,Namespace,Nonsense.example.com", "applyset.kubernetes.io/additional-namespaces": other.name});
        let metadata = json!({"labels": victim["metadata"]["labels"], "annotations": annotations});
        let children = [child("Secret", &other.name, "private"), child("ConfigMap", "forging", "theirs")];
        scene.world.request("PATCH", &path, &json!({"metadata": metadata})).unwrap();
        scene.world.request("PATCH", &format!("{path}/status"), &json!({"status": {"children": children}})).unwrap();
    };
    for (values, reason) in
        [(json!({"name": "b"}), "Normal"), (json!({"name": "theirs"}), "ApplyFailed"), (Value::Null, "RenderFailed")]
    {
        forge();
        scene.world.request("PATCH", &path, &json!({"spec": {"values": values}})).unwrap();
        let status = crate::support::world::eventually(reason, || {
            let parent = scene.world.get(&path)?;
            let ready = crate::support::parent::condition(&parent, "Ready");
            (ready["reason"] == reason && ready["observedGeneration"] == parent["metadata"]["generation"])
                .then(|| parent["status"].clone())
        });
        assert!(!status.to_string().contains("private"), "{status:#}");
    }
    forge();
    scene.kubectl("delete addonrelease app");
    assert_eq!(objects(), before);
    assert_eq!(other.requests().iter().filter(|request| request.name == "private").count(), 1);
}

#[test]
fn marks_planted_in_another_namespace_do_not_hold_a_parent_up() {
    let (scene, other) = (Scene::new("planted"), Scene::new("planted-by"));
    scene.template(&config_map("a", "{{ values.text }}"));
    let parent = scene.cluster_release(json!({"values": {"text": "1"}}));
    parent.ready();
    let marks = &scene.find("ConfigMap", "a")["metadata"];
    let metadata = json!({"name": "p", "labels": marks["labels"], "annotations": {OWNER: marks["annotations"][OWNER]}, "finalizers": [HOLD]});
    let planted = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    other
        .world
        .try_kubectl("-n planted-by apply --server-side --field-manager=rollcall -f -", &planted.to_string())
        .success();
    scene.witness("ConfigMap", "a");

    parent.set(json!({"values": {"text": "2"}}));
    assert_eq!(parent.ready()["summary"], "1/1");
    parent.delete();
    assert_eq!(other.writes_to("p"), 0);
}

#[test]
fn an_account_learns_of_another_namespace_s_parent_only_if_it_may_read_it() {
    let (scene, other) = (Scene::new("peeking"), Scene::new("peeking-at"));
    other.installed(&config_map("a", "1"), json!({}));
    scene.deployer("'*'");
    scene.template(&config_map("a", "1"));
    let on = |name: &str| json!([{"kind": "AddonRelease", "namespace": other.name, "name": name}]);
    let parent = scene.release(json!({"serviceAccountName": "deployer", "dependsOn": on("absent")}));
    let absent = message(&parent.says("DependencyNotReady", "cannot read"));
    parent.set(json!({"dependsOn": on("app")}));
    assert_eq!(message(&parent.says("DependencyNotReady", "")), absent.replace("absent", "app"));

    other.kubectl("create role reader --verb=get --resource=addonreleases.rollcall.dev");
    other.kubectl("create rolebinding reader --role=reader --serviceaccount=peeking:deployer");
    parent.set(json!({"values": {"again": true}}));
    parent.ready();
}
