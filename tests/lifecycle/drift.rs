//! What we set is repaired at once. What we do not set, or have yielded, is left alone.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::json;

use super::*;
use crate::support::parent::Recording;
use crate::support::scene::{annotated, config_map, deployment, open_crd};

fn autoscaler(minimum: u8) -> String {
    let target = "{apiVersion: apps/v1, kind: Deployment, name: web}";
    let spec = format!("spec: {{minReplicas: {minimum}, maxReplicas: 9, scaleTargetRef: {target}}}");
    annotated(&object("autoscaling/v2", "HorizontalPodAutoscaler", "web", &spec), "rollcall.dev/health: exists")
}

#[test]
fn edits_are_repaired_and_additions_stay() {
    let scene = Scene::new("drift-edits");
    let parent = scene.installed(&config_map("a", "1"), json!({}));
    let marks = scene.patch("ConfigMap", "a", json!({"data": {"theirs": "x"}}))["metadata"].clone();
    let is_repaired = |live: &Value| {
        live["data"]["value"] == "1" && ["labels", "annotations"].iter().all(|map| live["metadata"][map] == marks[map])
    };
    for patch in [
        json!({"data": {"value": "2"}}),
        json!({"data": {"value": null}}),
        json!({"metadata": {"labels": null}}),
        json!({"metadata": {"labels": {PART_OF: "forged"}}}),
        json!({"metadata": {"annotations": null}}),
        json!({"metadata": {"labels": null, "annotations": null}}),
        json!({"metadata": {"managedFields": [{}]}, "data": {"value": "2"}}),
    ] {
        scene.patch("ConfigMap", "a", patch.clone());
        assert_eq!(scene.find_where("ConfigMap", "a", is_repaired)["data"]["theirs"], "x", "{patch}");
    }
    scene.world.try_kubectl("-n drift-edits replace -f -", &config_map("a", "3")).success();
    assert_eq!(uid(&scene.find_where("ConfigMap", "a", is_repaired)), marks["uid"]);
    scene.delete("ConfigMap", "a");
    scene.find_where("ConfigMap", "a", is_repaired);
    parent.ready();
}

#[test]
fn drift_is_seen_in_every_shape_of_field() {
    let scene = Scene::new("drift-shapes");
    scene.world.apply(&open_crd("Thing", "drift.example.com", false));
    let container =
        "          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}, {name: B, value: $(NODE)}]
          ports: [{name: http, containerPort: 80}]
          resources: {requests: {cpu: 0.5}}\n";
    let template = deployment("web", "0", "nginx")
        + container
        + &service("web")
        + &service("witness")
        + &object("v1", "Secret", "s", "stringData: {k: x, empty: ''}")
        + &object("v1", "ConfigMap", "c", "data: {empty: ''}")
        + &object("drift.example.com/v1", "Thing", "t", "spec: {deep: {list: [1, 2], flag: false}}");
    let parent = scene.installed(&template, json!({}));
    scene.witness("Service", "witness");
    assert_eq!(["web", "s", "c"].map(|name| scene.writes_to(name)), [2, 1, 1]);

    let replace = |path: &str| format!(r#"--type=json -p [{{"op":"replace","path":"{path}","value":81}}]"#);
    let port = replace("/spec/template/spec/containers/0/ports/0/containerPort");
    let env = "/spec/template/spec/containers/0/env";
    let reorder = format!(r#"--type=json -p [{{"op":"move","from":"{env}/1","path":"{env}/0"}}]"#);
    for (kind, name, edit) in [
        ("Deployment", "web", format!("patch deployment web {reorder}")),
        ("ConfigMap", "c", r#"patch configmap c -p {"data":{"empty":null}}"#.to_owned()),
        ("Secret", "s", r#"patch secret s -p {"data":{"empty":null}}"#.to_owned()),
        ("Deployment", "web", "scale deployment web --replicas=1".to_owned()),
        ("Deployment", "web", "set image deployment/web main=other".to_owned()),
        ("Deployment", "web", "set env deployment/web NODE=fixed".to_owned()),
        ("Deployment", "web", format!("patch deployment web {port}")),
        ("Service", "web", format!("patch service web {}", replace("/spec/ports/0/port"))),
        ("Service", "web", r#"patch service web -p {"spec":{"selector":{"more":"x"}}}"#.to_owned()),
        ("Secret", "s", r#"patch secret s -p {"stringData":{"k":"y"}}"#.to_owned()),
        ("Thing.drift.example.com", "t", format!("patch things.drift.example.com t {}", replace("/spec/deep/list/1"))),
        ("Thing.drift.example.com", "t", format!("patch things.drift.example.com t {}", replace("/spec/deep/flag"))),
    ] {
        let before = scene.find(kind, name);
        scene.kubectl(&edit);
        let what = format!("the repair of `{edit}`");
        crate::support::world::until(&what, || {
            let live = scene.find(kind, name);
            live != before && (&live["spec"], &live["data"]) == (&before["spec"], &before["data"])
        });
    }
    // What was repaired is still ours alone to remove.
    let status = parent.ready();
    scene.template(&template.replace(container, ""));
    parent.upgraded_from(&status);
    let main = &scene.find("Deployment", "web")["spec"]["template"]["spec"]["containers"][0];
    assert!(main["env"].is_null() && main["ports"].is_null(), "{main}");
}

#[test]
fn replicas_are_yielded_to_an_autoscaler_with_no_dip() {
    let scene = Scene::new("drift-replicas");
    let web =
        deployment("web", "1", "nginx:{{ values.tag }}").replace("  replicas: 1\n", &droppable("  replicas: 1\n"));
    let parent = scene.installed(&web, json!({"values": {"tag": "1"}}));
    let recording = Recording::start(scene.world, &(scene.path("Deployment", "") + "?"));
    scene.apply(&autoscaler(3));
    scene.find_where("Deployment", "web", |web| web["status"]["availableReplicas"] == 3);
    for values in [json!({"tag": "2"}), json!({"drop": true}), json!({"drop": false})] {
        parent.set(json!({"values": values}));
        parent.ready();
    }
    recording.catch_up(scene.world);
    let mut counts: Vec<Value> = recording.states().iter().map(|web| web["spec"]["replicas"].clone()).collect();
    counts.dedup();
    assert_eq!(counts, [1, 3]);

    scene.delete("HorizontalPodAutoscaler", "web");
    scene.find_where("Deployment", "web", |web| web["spec"]["replicas"] == 1);
}

#[test]
fn a_package_can_swap_its_replica_count_for_an_autoscaler() {
    let scene = Scene::new("drift-swap");
    let web = deployment("web", "2", "nginx");
    let parent = scene.installed(&web, json!({}));
    let (status, pods) = (parent.ready(), scene.pod_uids());
    scene.template(&(web.replace("  replicas: 2\n", "") + &autoscaler(1)));
    parent.upgraded_from(&status);
    assert_eq!((&scene.find("Deployment", "web")["spec"]["replicas"], scene.pod_uids()), (&json!(2), pods));
}

#[test]
fn an_injected_ca_bundle_and_aggregated_rules_cause_no_write() {
    const HOOK: &str = "ValidatingWebhookConfiguration";
    let scene = Scene::new("drift-yields");
    let hook = "webhooks:
- {name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], timeoutSeconds: {{ values.timeout }},
   clientConfig: {caBundle: Cg==, service: {namespace: drift-yields, name: none} } }";
    let role = |name: &str, body: &str| object("rbac.authorization.k8s.io/v1", "ClusterRole", name, body);
    let part = "  labels: {part: drift-yields}\nrules: [{apiGroups: [''], resources: [pods], verbs: [get]}]";
    let whole = "aggregationRule: {clusterRoleSelectors: [{matchLabels: {part: drift-yields}}]}\nrules: []";
    let hook = object("admissionregistration.k8s.io/v1", HOOK, "drift-hook", hook);
    let witnesses = object("admissionregistration.k8s.io/v1", HOOK, "drift-witness", "") + &role("drift-witness", "");
    scene.template(&(hook + &role("drift-part", part) + &role("drift-whole", whole) + &witnesses));
    let parent = scene.cluster_release(json!({"values": {"timeout": 1}}));
    parent.ready();
    scene.find_where("ClusterRole", "drift-whole", |role| role["rules"][0]["verbs"] == json!(["get"]));

    let inject = r#"{"webhooks":[{"name":"a.example.com","clientConfig":{"caBundle":"cmVhbA=="}}]}"#;
    scene.kubectl(&format!("patch {HOOK} drift-hook --field-manager=injector -p {inject}"));
    scene.witness(HOOK, "drift-witness");
    scene.witness("ClusterRole", "drift-witness");
    parent.set(json!({"values": {"timeout": 2}}));
    parent.ready();
    let hook = &scene.find(HOOK, "drift-hook")["webhooks"][0];
    assert_eq!((&hook["clientConfig"]["caBundle"], &hook["timeoutSeconds"]), (&json!("cmVhbA=="), &json!(2)));
    let requests = scene.world.requests();
    let writes = |name: &str| requests.iter().filter(|request| is_write(request) && request.name == name).count();
    assert_eq!((writes("drift-hook"), writes("drift-whole")), (2, 1));
}

#[test]
fn a_fight_is_slowed_down_named_and_won_in_the_end() {
    let scene = Scene::new("drift-fight");
    let parent = scene.installed(&(config_map("a", "1") + &config_map("b", "1")), json!({}));
    let (fighting, patience) = (AtomicBool::new(true), std::time::Instant::now() + *crate::support::world::PATIENCE);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while fighting.load(SeqCst) && std::time::Instant::now() < patience {
                scene.until_value("a", "1");
                scene.set_value("a", "theirs");
            }
        });
        parent.says("ApplyFailed", "/a:tester keeps changing /data/value");
        scene.set_value("b", "2");
        scene.until_value("b", "1");
        fighting.store(false, SeqCst);
    });
    // The other writer had the last word, and no further event comes.
    parent.ready();
    scene.until_value("a", "1");
}
