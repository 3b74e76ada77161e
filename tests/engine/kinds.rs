//! A bundle's own kind.

use serde_json::{Value, json};

use crate::support::command::assert_contains;
use crate::support::parent::{Parent, condition};
use crate::support::scene::{API, Scene, config_map, open_crd};
use crate::support::world::until;

const SIZE: &str = "size: {type: integer, default: 1, minimum: 0, description: How large the widget is.}";

fn group(scene: &Scene<'_>) -> String {
    format!("{}.example.org", scene.name)
}

/// `api` is merged into the bundle's.
fn publish(scene: &Scene<'_>, properties: Option<&str>, api: Value) {
    let settings = properties.map(|properties| format!("values: {{type: object, properties: {{{properties}}}}}"));
    let template = config_map("{{ parent.name }}", "{{ values.size | default(value='none') }}");
    let mut spec = json!({
        "source": {"files": {"rollcall.yaml": settings.unwrap_or_default(), "a.yaml.tera": template}},
        "api": {"group": group(scene), "version": "v1", "kind": "Widget"},
    });
    json_patch::merge(&mut spec["api"], &api);
    scene.bundle_with(&scene.name, spec);
}

fn widget(scene: &Scene<'_>, name: &str, spec: Value) -> Value {
    json!({"apiVersion": format!("{}/v1", group(scene)), "kind": "Widget", "metadata": {"name": name}, "spec": spec})
}

fn create(scene: &Scene<'static>, name: &str, spec: Value) -> Parent<'static> {
    Parent::create(scene.world, &scene.path(&format!("Widget.{}", group(scene)), ""), &widget(scene, name, spec))
}

fn refusal(scene: &Scene<'_>) -> String {
    condition(&scene.bundle_reason("Ready", "KindRefused"), "Ready")["message"].as_str().unwrap().to_owned()
}

#[test]
fn a_kind_is_served_at_once_with_its_schema() {
    let scene = Scene::new("own-kind");
    publish(&scene, Some(SIZE), json!({}));
    scene.bundle_reason("Ready", "Loaded");
    let (bare, sized) = (
        create(&scene, "bare", Value::Null),
        create(&scene, "sized", json!({"size": 3, "rollcall": {"commonLabels": {"a": "b"}}})),
    );
    assert_eq!((&bare.ready()["summary"], &sized.ready()["summary"]), (&json!("1/1"), &json!("1/1")));
    assert_eq!(scene.find("ConfigMap", "bare")["data"]["value"], "1");
    assert_eq!(scene.find("ConfigMap", "sized")["metadata"]["labels"]["a"], "b");
    assert_eq!(bare.now()["spec"], Value::Null, "defaults are not stored");

    until("kubectl explain", || {
        scene
            .world
            .try_kubectl(&format!("explain widget.spec --api-version={}/v1", group(&scene)), "")
            .stdout
            .contains("How large the widget is.")
    });
    for (spec, complaint) in
        [(json!({"size": -1}), "spec.size"), (json!({"size": "big"}), "spec.size"), (json!({"sise": 1}), "spec.sise")]
    {
        assert_contains(
            &scene.world.try_kubectl("-n own-kind create -f -", &widget(&scene, "bad", spec).to_string()).stderr,
            complaint,
        );
    }
    let release = scene.release(json!({}));
    release.says("Forbidden", "create a Widget.own-kind.example.org");
    release.delete();
}

#[test]
fn a_schema_may_grow_but_not_lose_or_retype_a_field() {
    let scene = Scene::new("schema-change");
    let properties = || {
        let crd = scene.find("CustomResourceDefinition", "widgets.schema-change.example.org");
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"].clone()
    };
    publish(&scene, Some(SIZE), json!({}));
    scene.bundle_reason("Ready", "Loaded");
    publish(&scene, Some(&format!("{SIZE}, colour: {{type: string}}")), json!({}));
    scene.bundle_reason("Ready", "Loaded");
    let grown = properties();
    assert_eq!(grown["colour"]["type"], "string");

    for (changed, field) in [
        (SIZE, "colour"),
        ("size: {type: string}, colour: {type: string}", "size"),
        ("version: {type: string}", "version"),
    ] {
        publish(&scene, Some(changed), json!({}));
        assert_contains(&refusal(&scene), field);
        assert_eq!(properties(), grown);
    }
    publish(&scene, Some(SIZE), json!({"allowBreakingChanges": true}));
    scene.bundle_reason("Ready", "Loaded");
    assert!(properties()["colour"].is_null());
}

#[test]
fn another_s_crd_is_taken_only_on_request_and_only_from_no_bundle() {
    let scene = Scene::new("foreign-crd");
    scene.apply(&open_crd("Widget", &group(&scene), false).replace(r#""names":{"#, r#""names":{"shortNames":["wg"],"#));
    let name = "widgets.foreign-crd.example.org";
    let theirs =
        scene.find_where("CustomResourceDefinition", name, |crd| condition(crd, "Established")["status"] == "True");
    let parent = create(&scene, "old", json!({"size": 5}));
    publish(&scene, None, json!({}));
    assert_contains(&refusal(&scene), "set api.adopt");
    assert_eq!(scene.find("CustomResourceDefinition", name), theirs);

    publish(&scene, None, json!({"adopt": true, "plural": "widgetses"}));
    assert_contains(&refusal(&scene), "served as widgets already");
    publish(&scene, None, json!({"adopt": true}));
    crate::support::world::eventually("its status", || {
        scene.world.get(&parent.path).filter(|widget| widget["status"]["healthy"] == true)
    });
    assert_eq!(scene.find("ConfigMap", "old")["data"]["value"], "5");
    assert_eq!(scene.find("CustomResourceDefinition", name)["spec"]["names"]["shortNames"], json!(["wg"]));

    let api = json!({"group": group(&scene), "version": "v1", "kind": "Widget", "adopt": true});
    let rival = Scene::new("foreign-crd-rival");
    rival.bundle_with(&rival.name, json!({"source": {"files": {"a.yaml": config_map("a", "1")}}, "api": api}));
    assert_contains(&refusal(&rival), "belongs to bundle foreign-crd");
}

#[test]
fn deleting_a_bundle_never_deletes_its_parents() {
    let scene = Scene::new("bundle-gone");
    publish(&scene, None, json!({}));
    scene.bundle_reason("Ready", "Loaded");
    let parent = create(&scene, "w", json!({"anything": {"goes": true}}));
    parent.ready();
    assert_eq!(parent.now()["spec"]["anything"], json!({"goes": true}));

    let path = format!("{API}/addonbundles/bundle-gone");
    until("the finalizer", || scene.world.get(&path).unwrap()["metadata"]["finalizers"].is_array());
    scene.world.request("DELETE", &path, &Value::Null).unwrap();
    scene.bundle_reason("RolledOut", "InUse");
    scene.world.request("PATCH", &path, &json!({"metadata": {"finalizers": null}})).unwrap();
    parent.says("SourceNotReady", "does not exist");
    assert!(scene.get("ConfigMap", "w").is_some());

    parent.delete();
    assert_eq!(scene.get("ConfigMap", "w"), None);
    assert!(scene.get("CustomResourceDefinition", "widgets.bundle-gone.example.org").is_some());
}

#[test]
fn an_empty_spec_is_accepted_however_it_is_applied() {
    let scene = Scene::new("empty-spec");
    publish(&scene, Some(SIZE), json!({}));
    scene.bundle_reason("Ready", "Loaded");
    let collection = scene.path(&format!("Widget.{}", group(&scene)), "");
    for (name, flags) in [("server", " --server-side"), ("client", "")] {
        let parent = Parent::follow(scene.world, &collection, name);
        // A map that loses its last field is a case of its own.
        for (spec, size) in [
            ("", "1"),
            ("{size: 2}", "2"),
            ("{}", "1"),
            ("{size: 3, rollcall: {commonLabels: {a: b}}}", "3"),
            ("{size: 4, rollcall: {}}", "4"),
            ("{size: 5, rollcall: null}", "5"),
            ("null", "1"),
        ] {
            let manifest =
                format!("apiVersion: {}/v1\nkind: Widget\nmetadata: {{name: {name}}}\nspec: {spec}\n", group(&scene));
            scene.world.try_kubectl(&format!("-n empty-spec apply{flags} -f -"), &manifest).success();
            scene.find_where("ConfigMap", name, |child| child["data"]["value"] == size);
            parent.ready();
        }
        parent.delete();
    }
}
