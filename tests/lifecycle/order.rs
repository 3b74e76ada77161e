//! Waves, CRDs and webhooks within a package, and `dependsOn` between parents.

use serde_json::json;

use super::*;
use crate::support::scene::{annotated, config_map, deployment, open_crd};

#[test]
fn waves_gate_rollouts_but_not_repairs_or_the_fix() {
    let scene = Scene::new("waves");
    let late = annotated(&config_map("late", "{{ values.text }}"), "rollcall.dev/wave: '1'");
    scene.template(&(late + &annotated(&deployment("web", "1", "nginx:{{ values.tag }}"), "rollcall.dev/wave: '-1'")));
    let parent = scene.release(json!({"values": {"tag": "does-not-exist", "text": "first"}}));
    parent.says("ManifestsNotReady", "/late:waits for wave -1");
    assert_eq!(scene.get("ConfigMap", "late"), None);
    parent.set(json!({"values": {"tag": "1"}}));
    parent.ready();

    parent.set(json!({"values": {"tag": "does-not-exist"}}));
    parent.says("ManifestsNotReady", "ImagePullBackOff");
    scene.set_value("late", "edited");
    scene.until_value("late", "first");
    scene.delete("ConfigMap", "late");
    scene.until_value("late", "first");

    parent.set(json!({"values": {"text": "second"}}));
    parent.says("ManifestsNotReady", "/late:waits for wave -1");
    assert_eq!(scene.value("late"), "first");
    parent.set(json!({"values": {"tag": "2"}}));
    parent.ready();
    assert_eq!(scene.value("late"), "second");
}

#[test]
fn a_crd_its_resources_and_their_webhook_work_in_one_package() {
    let scene = Scene::new("guarded");
    // It fails closed, and its Service does not exist: it refuses everything, as while an operator starts or stops.
    let hook = "webhooks:
- {name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], failurePolicy: Fail,
   clientConfig: {service: {namespace: guarded, name: none}},
   rules: [{apiGroups: [guarded.example.com], apiVersions: [v1], resources: ['*'], operations: ['*']}]}";
    let wide = open_crd("ClusterThing", "guarded.example.com", false).replace("Namespaced", "Cluster");
    scene.template(
        &(object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "guarded", hook)
            + &object("guarded.example.com/v1", "Thing", "t", "spec: {size: {{ values.size }} }")
            + &object("guarded.example.com/v1", "ClusterThing", "c", "")
            + &open_crd("Thing", "guarded.example.com", false)
            + &wide),
    );
    scene.bundle_reason("Ready", "Loaded");
    let parent = scene.cluster_release(json!({"values": {"size": 1}}));
    assert_eq!(parent.ready()["summary"], "5/5");
    assert!(parent.history().iter().all(|state| state["status"]["errors"].is_null()));

    let probe = scene.path("Thing.guarded.example.com", "t?dryRun=All");
    crate::support::world::until("the webhook", || scene.world.request("PATCH", &probe, &json!({"a": 1})).is_err());
    parent.set(json!({"values": {"size": 2}}));
    assert!(!crate::support::parent::is_stalled(&parent.says("ApplyFailed", "failed calling webhook")));
    parent.delete();
    assert_eq!(
        (scene.list("Thing.guarded.example.com"), scene.list("ClusterThing.guarded.example.com")),
        (vec![], vec![])
    );
}

#[test]
fn a_dead_webhook_does_not_block_the_change_that_fixes_or_removes_it() {
    let scene = Scene::new("dead-hook");
    let hook = "webhooks:
- {name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], failurePolicy: '{{ values.policy }}',
   clientConfig: {service: {namespace: dead-hook, name: none}}, objectSelector: {matchLabels: {by: dead-hook}},
   rules: [{apiGroups: [''], apiVersions: [v1], resources: [configmaps], operations: [UPDATE]}]}";
    let hook = object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "dead-hook", hook);
    scene.template(&(config_map("a", "{{ values.text }}") + &droppable(&annotated(&hook, "rollcall.dev/wave: '1'"))));
    let parent = scene.cluster_release(json!({"commonLabels": {"by": "dead-hook"}}));
    let probe = scene.path("ConfigMap", "a?dryRun=All");
    for fix in [json!({"text": "fixed", "policy": "Ignore"}), json!({"text": "removed", "drop": true})] {
        parent.set(json!({"values": {"text": "first", "policy": "Fail"}}));
        parent.ready();
        crate::support::world::until("the webhook", || scene.world.request("PATCH", &probe, &json!({})).is_err());
        parent.set(json!({"values": fix}));
        parent.ready();
        assert_eq!(scene.value("a"), fix["text"]);
    }
}

fn depends_on(name: &str) -> Value {
    json!([{"kind": "AddonRelease", "name": name}])
}

#[test]
fn a_dependency_holds_back_changes_but_not_repairs() {
    let scene = Scene::new("depending");
    scene.template(&config_map("{{ parent.name }}", "{{ values.text }}"));
    let parent = scene.release(json!({"values": {"text": "first"}, "dependsOn": depends_on("base")}));
    parent.says("DependencyNotReady", "AddonRelease depending/base, which does not exist");
    let base = scene.release_named("base", json!({}));
    parent.says("DependencyNotReady", "which is not Ready");
    assert_eq!(scene.get("ConfigMap", "app"), None);
    base.set(json!({"values": {"text": "x"}}));
    parent.ready();

    base.set(json!({"values": null}));
    base.says("RenderFailed", "");
    scene.witness("ConfigMap", "app");
    scene.until_value("app", "first");
    assert_eq!(parent.now()["status"]["healthy"], true);
    parent.set(json!({"values": {"text": "second"}}));
    parent.says("DependencyNotReady", "which is not Ready");
    assert_eq!(scene.value("app"), "first");
    base.set(json!({"values": {"text": "x"}}));
    scene.until_value("app", "second");
    assert!(!scene.requests().iter().any(|request| request.verb == "get" && request.resource == "addonreleases"));
}

#[test]
fn a_cycle_is_spelt_out_on_each_of_its_parents() {
    let scene = Scene::new("cycle");
    scene.template(&config_map("{{ parent.name }}", "1"));
    let [a, b, c, own] = [("a", "b"), ("b", "c"), ("c", "a"), ("own", "own")]
        .map(|(name, next)| scene.release_named(name, json!({"dependsOn": depends_on(next)})));
    a.says("DependencyNotReady", "cycle/a -> AddonRelease cycle/b -> AddonRelease cycle/c -> AddonRelease cycle/a;");
    for parent in [&b, &c, &own] {
        parent.says("DependencyNotReady", "dependency cycle");
    }
    c.set(json!({"dependsOn": null}));
    a.ready();
}

#[test]
fn a_null_in_a_custom_resource_is_dropped_unless_its_schema_allows_it() {
    let scene = Scene::new("nulls");
    let schema = "{type: object, properties: {spec: {type: object, properties: {
        map: {type: object}, optional: {type: string, nullable: true},
        list: {type: array, items: {type: object, additionalProperties: {type: string}}},
        open: {type: object, x-kubernetes-preserve-unknown-fields: true} } } } }";
    let crd = |kind: &str, plural: &str| {
        let version = format!("{{name: v1, served: true, storage: true, schema: {{openAPIV3Schema: {schema} }} }}");
        let names = format!("names: {{kind: {kind}, plural: {plural}}}");
        let spec = format!("spec: {{group: nulls.example.com, scope: Namespaced, {names}, versions: [{version}]}}");
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.nulls.example.com"), &spec)
    };
    scene.apply(&crd("Foreign", "foreigns"));
    crate::support::world::until("the kind", || {
        scene.world.get("/apis/nulls.example.com/v1").is_some_and(|group| group.to_string().contains("Foreign"))
    });
    let spec = "spec: {map: null, optional: null, list: [{a: null, b: x}], open: {a: null} }";
    let resource = |kind| object("nulls.example.com/v1", kind, "a", spec);
    scene.bundle(&[("a.yaml", &(crd("Own", "owns") + &resource("Own") + &resource("Foreign")))]);
    scene.cluster_release(json!({})).ready();
    for kind in ["Own.nulls.example.com", "Foreign.nulls.example.com"] {
        assert_eq!(scene.find(kind, "a")["spec"], json!({"optional": null, "list": [{"b": "x"}], "open": {"a": null}}));
    }
}
