//! The annotations and settings that hold Rollcall back, and values from Secrets and ConfigMaps.

use serde_json::json;

use super::*;
use crate::support::scene::{annotated, config_map, deployment};
use crate::support::world::World;

#[test]
fn apply_once_creates_and_never_updates() {
    let scene = Scene::new("once");
    let template = annotated(&config_map("a", "{{ values.text }}"), "rollcall.dev/apply: once");
    let parent = scene.installed(&template, json!({"values": {"text": "first"}}));
    scene.patch("ConfigMap", "a", json!({"metadata": {"labels": null}, "data": {"value": "edited"}}));
    parent.set(json!({"values": {"text": "second"}}));
    parent.ready();
    assert_eq!(scene.find_where("ConfigMap", "a", is_member)["data"]["value"], "edited");

    scene.world.try_kubectl("-n once replace -f -", &config_map("a", "replaced")).success();
    assert_eq!(scene.find_where("ConfigMap", "a", is_member)["data"]["value"], "replaced");
    scene.delete("ConfigMap", "a");
    scene.until_value("a", "second");
    parent.delete();
    assert_eq!(scene.get("ConfigMap", "a"), None);
}

#[test]
fn ignored_fields_are_set_once_and_common_labels_stay_out_of_selectors() {
    let scene = Scene::new("ignore-fields");
    let paths = "rollcall.dev/ignore-fields: '/spec/replicas, /spec/template/spec/containers/[name=main]/image'";
    let web = annotated(&deployment("web", "{{ values.count }}", "nginx:{{ values.count }}"), paths);
    let parent = scene.installed(&web, json!({"values": {"count": 0}, "commonLabels": {"team": "a", "old": "x"}}));
    scene.kubectl("set image deployment/web main=theirs");
    let before = scene.find("Deployment", "web");

    parent.set(json!({"values": {"count": 2}, "commonLabels": {"team": "b", "old": null, PART_OF: "forged"}}));
    parent.ready();
    let web = scene.find("Deployment", "web");
    assert_eq!(web["spec"], before["spec"]);
    assert_eq!(web["spec"]["template"]["spec"]["containers"][0]["image"], "theirs");
    assert_eq!(web["spec"]["template"]["metadata"]["labels"], json!({"app": "web"}));
    assert_eq!(web["metadata"]["labels"], json!({"team": "b", PART_OF: before["metadata"]["labels"][PART_OF]}));
}

#[test]
fn an_ignored_object_is_not_applied_pruned_or_deleted() {
    let scene = Scene::new("ignored");
    let template =
        config_map("a", "{{ values.text }}") + &config_map("witness", "1") + &droppable(&config_map("b", "1"));
    let parent = scene.installed(&template, json!({"values": {"text": "first"}}));
    scene.kubectl("annotate configmap a b addons.k8s.io/ignore=true");
    scene.set_value("a", "edited");
    scene.witness("ConfigMap", "witness");
    parent.set(json!({"values": {"text": "second", "drop": true}}));
    parent.ready();
    assert_eq!([scene.value("a"), scene.value("b")], ["edited", "1"]);

    scene.kubectl("annotate configmap a addons.k8s.io/ignore-");
    scene.until_value("a", "second");
    parent.delete();
    assert_eq!((scene.get("ConfigMap", "a"), scene.value("b")), (None, json!("1")));
}

#[test]
fn a_suspended_parent_writes_nothing_and_still_tells_the_truth() {
    let scene = Scene::new("suspended");
    let template = deployment("web", "1", "nginx") + &config_map("a", "1") + &droppable(&config_map("b", "1"));
    let parent = scene.installed(&template, json!({}));
    parent.set(json!({"suspend": true}));
    parent.ready();
    scene.kubectl("annotate pod --all sandbox.rollcall.dev/fail=CrashLoopBackOff");
    parent.says("ManifestsNotReady", "Kind=Deployment/suspended/web:");
    scene.kubectl("annotate pod --all sandbox.rollcall.dev/fail-");
    parent.ready();

    scene.set_value("a", "edited");
    parent.says("Suspended", "");
    parent.set(json!({"values": {"drop": true}}));
    parent.says("Suspended", "");
    assert_eq!([scene.value("a"), scene.value("b")], ["edited", "1"]);
    parent.set(json!({"suspend": false}));
    parent.ready();
    assert_eq!((scene.value("a"), scene.get("ConfigMap", "b")), (json!("1"), None));

    parent.set(json!({"suspend": true}));
    parent.delete();
    assert_eq!(scene.get("ConfigMap", "a"), None);
}

fn values_in(kind: &str, name: &str, values: &str) -> String {
    let field = if kind == "Secret" { "stringData" } else { "data" };
    object("v1", kind, name, &format!("{field}: {}", json!({"values.yaml": values})))
}

#[test]
fn values_from_is_layered_and_watched() {
    let scene = Scene::new("values-from");
    scene.template(&config_map("a", "{{ values.a }} {{ values.b }} {{ values.c }}"));
    let sources = json!([{"kind": "ConfigMap", "name": "low"}, {"kind": "Secret", "name": "high"}]);
    scene.apply(&values_in("ConfigMap", "low", "{a: low, b: low, c: low}"));
    let parent = scene.release(json!({"valuesFrom": sources, "values": {"c": "own"}}));
    parent.says("SourceNotReady", "Secret values-from/high: does not exist");
    scene.apply(&values_in("Secret", "high", "{b: high, c: high}"));
    scene.until_value("a", "low high own");
    scene.apply(&values_in("Secret", "high", "{a: new}"));
    scene.until_value("a", "new low own");

    scene.delete("Secret", "high");
    parent.says("SourceNotReady", "does not exist");
    assert_eq!(scene.value("a"), "new low own");
    // A listing of other people's Secrets asks only where to start watching.
    let requests = scene.world.requests();
    let mut listings = requests.iter().filter(|request| request.verb == "list" && request.resource == "secrets");
    let selects = |uri: &str| {
        ["applyset", "rollcall.dev%2Fstate", "owner%3Dhelm"]
            .iter()
            .any(|label| uri.contains(&format!("labelSelector={label}")))
    };
    assert!(listings.all(|request| selects(&request.uri) || request.uri.contains("limit=1")));
}

#[test]
fn no_secret_reaches_a_status_an_event_a_log_or_a_metric() {
    const SECRET: &str = "Hunter2_Swordfish";
    let scene = Scene::new("masked");
    let schema = "values: {type: object, additionalProperties: true, properties: {count: {type: integer}}}";
    let template = deployment("web", "1", "{{ values.image | default(value='nginx') }}")
        + "  minReadySeconds: {{ values.seconds | default(value=0) }}\n"
        + "  strategy: {type: '{{ values.strategy | default(value=\"Recreate\") }}'}\n"
        + "# {{ values.number | default(value='1') | int }}\n";
    scene.bundle(&[("rollcall.yaml", schema), ("all.yaml.tera", &template)]);
    let parent = scene.release(json!({"valuesFrom": [{"kind": "Secret", "name": "s"}]}));
    parent.must_hide(SECRET);
    for (values, reason, text) in [
        ("a: [SECRET\nb: SECRET: x", "InvalidValues", "values.yaml"),
        ("count: SECRET", "InvalidValues", "count"),
        ("a: *SECRET", "InvalidValues", "values.yaml"),
        ("number: SECRET", "RenderFailed", "all.yaml.tera"),
        ("a: !SECRET x\ncount: x", "InvalidValues", ""),
        ("seconds: SECRET", "ApplyFailed", "minReadySeconds"),
        ("strategy: SECRET", "ApplyFailed", "spec.strategy"),
        ("image: SECRET:does-not-exist", "ManifestsNotReady", "ImagePullBackOff"),
    ] {
        scene.apply(&values_in("Secret", "s", &values.replace("SECRET", SECRET)));
        parent.says(reason, text);
    }
    let events = scene.get("Event", "?fieldSelector=involvedObject.kind%3DAddonRelease").unwrap();
    assert!(events["items"][0].is_object());
    let controller = World::shared_controller();
    for shown in [events.to_string(), controller.log(), controller.http("/metrics").1] {
        assert!(!shown.contains(SECRET));
    }
}
