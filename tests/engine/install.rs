//! A parent goes in, its children are applied, and one truthful condition comes out.

use serde_json::json;

use crate::support::command::assert_contains;
use crate::support::parent::{condition, is_stalled, message};
use crate::support::scene::{API, Scene, annotated, config_map, deployment};
use crate::support::world::{World, eventually, until};

fn kubectl_wait_succeeds(scene: &Scene<'_>) -> bool {
    let args = format!("-n {} wait --for=condition=Ready --timeout=0s addonrelease/app", scene.name);
    scene.world.try_kubectl(&args, "").code == 0
}

#[test]
fn a_parent_installs_breaks_recovers_and_goes() {
    let scene = Scene::new("round-trip");
    let web = deployment("web", "2", "nginx:{{ values.tag }}");
    scene.bundle(&[
        ("rollcall.yaml", "version: 1.2.3"),
        ("a.yaml", &config_map("a", "{{ 1 }}")),
        ("web.yaml.tera", &web),
    ]);
    let parent = scene.release(json!({"values": {"tag": "1"}, "commonLabels": {"team": "x"}}));

    let status = parent.ready();
    assert_eq!(
        (&status["summary"], &status["version"], &status["lastReadyVersion"]),
        (&json!("2/2"), &json!("1.2.3"), &json!("1.2.3"))
    );
    assert!(kubectl_wait_succeeds(&scene));
    let (child, stored) = (scene.find("ConfigMap", "a"), parent.now());
    assert_eq!((&child["data"]["value"], &child["metadata"]["labels"]["team"]), (&json!("{{ 1 }}"), &json!("x")));
    assert_eq!(
        child["metadata"]["labels"]["applyset.kubernetes.io/part-of"],
        stored["metadata"]["labels"]["applyset.kubernetes.io/id"]
    );
    assert_eq!(
        stored["metadata"]["annotations"]["applyset.kubernetes.io/contains-group-kinds"],
        "ConfigMap,Deployment.apps"
    );
    assert!(child["metadata"]["ownerReferences"].is_null());
    let table = scene.kubectl("get rollcall -o wide --field-selector metadata.name=app");
    for word in ["READY", "PHASE", "SUMMARY", "VERSION", "AGE", "2/2", "all manifests are reconciled."] {
        assert_contains(&table, word);
    }

    parent.set(json!({"values": {"tag": "does-not-exist"}}));
    let status = parent.says("ManifestsNotReady", "ImagePullBackOff");
    assert!(message(&status).starts_with("apps/v1, Kind=Deployment/round-trip/web:"), "{status:#}");
    assert!(!kubectl_wait_succeeds(&scene));

    parent.set(json!({"values": {"tag": "2"}}));
    parent.ready();
    parent.delete();
    assert_eq!((scene.get("ConfigMap", "a"), scene.get("Deployment", "web")), (None, None));
}

#[test]
fn kubectl_wait_fails_on_a_parent_that_no_controller_has_seen() {
    let world = World::new();
    let scene = Scene::within(&world, "unseen");
    assert_eq!(scene.release(json!({})).now()["status"], json!({"observedGeneration": -1}));
    assert!(!kubectl_wait_succeeds(&scene));
}

#[test]
fn a_change_that_cannot_be_rendered_or_applied_withdraws_ready() {
    let scene = Scene::new("bad-change");
    let schema = "values: {type: object, properties: {replicas: {type: integer}, text: {type: string}}}";
    let template = deployment("web", "{{ values.replicas }}", "nginx") + &config_map("a", "{{ values.text }}");
    scene.bundle(&[("rollcall.yaml", schema), ("all.yaml.tera", &template)]);
    let parent = scene.release(json!({"values": {"replicas": 0, "text": "first"}}));
    parent.ready();

    for (values, reason, cause, text) in [
        (json!({"replicas": "many", "text": "second"}), "InvalidValues", "replicas", "first"),
        (json!({"replicas": 0, "text": null}), "RenderFailed", "all.yaml.tera:", "first"),
        // One bad child does not block the rest.
        (json!({"replicas": -1, "text": "third"}), "ApplyFailed", "spec.replicas", "third"),
    ] {
        parent.set(json!({"values": values}));
        let status = parent.says(reason, cause);
        assert!(is_stalled(&status) && status["errors"].is_array(), "{status:#}");
        assert!(!kubectl_wait_succeeds(&scene));
        assert_eq!(scene.find("ConfigMap", "a")["data"]["value"], text);
    }
    parent.set(json!({"values": {"replicas": 0}}));
    parent.ready();
}

#[test]
fn bad_bundles_are_named_and_change_no_child() {
    let scene = Scene::new("bad-bundle");
    let parent = scene.release(json!({}));
    parent.says("SourceNotReady", "bundle bad-bundle does not exist");
    let good = config_map("a", "1");
    scene.bundle(&[("a.yaml", &good)]);
    parent.ready();
    let before = scene.find("ConfigMap", "a");

    let changed = config_map("a", "2");
    for (other, cause) in [
        (("b.yaml", "a: 1\n b: [".to_owned()), "b.yaml:2"),
        (("b.yaml.tera", "{% if %}".to_owned()), "b.yaml.tera:1"),
        (("b.yaml", changed.clone()), "ConfigMap"),
        (("rollcall.yaml", "alowEmpty: true".to_owned()), "alowEmpty"),
        (("c.yaml", annotated(&config_map("c", "1"), "rollcall.dev/wave: soon")), "rollcall.dev/wave"),
    ] {
        scene.bundle(&[("a.yaml", &changed), (other.0, &other.1)]);
        assert_eq!(parent.says("RenderFailed", cause)["summary"], "1/1");
    }
    scene.bundle_with(
        "bad-bundle",
        json!({"source": {"files": {"../a.yaml": changed}}, "tenants": {"namespaces": ["*"]}}),
    );
    parent.says("SourceNotReady", "../a.yaml");
    scene.bundle_reason("Ready", "SourceInvalid");
    assert_eq!(scene.find("ConfigMap", "a"), before);

    scene.bundle(&[("a.yaml", &good), ("b.yaml", &config_map("b", "1").replace("\ndata:", "\ndta:"))]);
    assert!(is_stalled(&parent.says("ApplyFailed", ".dta: field not declared")));
}

#[test]
fn the_api_server_refuses_malformed_resources() {
    let world = World::shared();
    for (kind, spec, complaint) in [
        ("AddonBundle", json!({"source": {}}), "spec.source"),
        ("AddonBundle", json!({"source": {"archive": "", "files": {}}}), "spec.source"),
        ("AddonBundle", json!({"source": {"files": {}}, "interval": "soon"}), "spec.interval"),
        ("ClusterAddonRelease", json!({}), "spec.bundle"),
        ("ClusterAddonRelease", json!({"bundle": "b", "deletionPolicy": "Keep"}), "spec.deletionPolicy"),
        ("ClusterAddonRelease", json!({"bundle": "b", "serviceAccountName": "x"}), "create an AddonRelease"),
        (
            "ClusterAddonRelease",
            json!({"bundle": "b", "valuesFrom": [{"kind": "Secret", "name": "x"}]}),
            "needs a namespace",
        ),
    ] {
        let object =
            json!({"apiVersion": "rollcall.dev/v1alpha1", "kind": kind, "metadata": {"name": "x"}, "spec": spec});
        let path = format!("{API}/{}s?dryRun=All", kind.to_lowercase());
        assert_contains(&world.request("POST", &path, &object).unwrap_err().message, complaint);
    }
}

#[test]
fn a_change_that_disturbs_nothing_keeps_ready_and_its_time() {
    let scene = Scene::new("undisturbed");
    // An annotation raises a Deployment's generation, so for a moment its status is stale.
    scene.bundle(&[("web.yaml.tera", &annotated(&deployment("web", "1", "nginx"), "note: '{{ values.note }}'"))]);
    let parent = scene.release(json!({"values": {"note": "a"}}));
    parent.ready();
    let mut notes = 0..;
    let (before, states) = eventually("a change that is reported on within the 5 s of grace", || {
        let (before, seen, start) = (parent.now(), parent.history().len(), std::time::Instant::now());
        let generation = parent.set(json!({"values": {"note": notes.next()}}));
        parent.ready();
        let in_time = start.elapsed().as_secs() < 5;
        assert_eq!(scene.find("Deployment", "web")["status"]["observedGeneration"], generation);
        in_time.then(|| (before, parent.history().split_off(seen)))
    });
    for state in &states {
        assert_eq!(condition(state, "Ready")["status"], "True");
        assert_eq!(condition(state, "Ready")["lastTransitionTime"], condition(&before, "Ready")["lastTransitionTime"]);
    }
}

#[test]
fn a_bundle_is_rolled_out_only_when_every_parent_is_ready_on_it() {
    let scene = Scene::new("rolled-out");
    let bundle = |image: &str| {
        scene.bundle(&[(
            "web.yaml.tera",
            &deployment("web", "1", image).replace("  name: web", "  name: {{ parent.name }}"),
        )]);
    };
    bundle("nginx:1");
    let parents = [("a", "2"), ("b", "does-not-exist")]
        .map(|(name, tag)| scene.release_named(name, json!({"values": {"tag": tag}})));
    parents.iter().for_each(|parent| drop(parent.ready()));
    let counted = || scene.world.get(&format!("{API}/addonbundles/rolled-out")).unwrap()["status"]["parents"].take();
    until("the bundle to count both", || counted()["ready"] == 2);
    scene.bundle_reason("RolledOut", "RolledOut");

    let recording = crate::support::parent::Recording::start(
        scene.world,
        &format!("{API}/addonbundles?fieldSelector=metadata.name%3Drolled-out"),
    );
    bundle("nginx:{{ values.tag }}");
    parents[1].says("ManifestsNotReady", "does-not-exist");
    until("the bundle to count one", || counted()["ready"] == 1);
    let claims = |bundle: &serde_json::Value| {
        condition(bundle, "RolledOut")["status"] == "True" && bundle["status"]["observedGeneration"] == 2
    };
    recording.catch_up(scene.world);
    assert!(!recording.states().iter().any(claims));

    parents[1].set(json!({"values": {"tag": "2"}}));
    let bundle = scene.bundle_reason("RolledOut", "RolledOut");
    assert_eq!(bundle["status"]["parents"], json!({"total": 2, "updated": 2, "ready": 2}));
}

#[test]
fn the_target_namespace_is_created_on_request_and_kept() {
    let scene = Scene::new("creating");
    scene.bundle(&[("a.yaml", &config_map("a", "1"))]);
    let parent = scene.cluster_release(json!({"targetNamespace": "created"}));
    assert!(!is_stalled(&parent.says("ApplyFailed", "namespaces \"created\" not found")));
    parent.set(json!({"createNamespace": true}));
    assert_eq!(parent.ready()["summary"], "2/2");
    assert!(scene.world.get("/api/v1/namespaces/created/configmaps/a").is_some());

    parent.delete();
    assert_eq!(scene.world.get("/api/v1/namespaces/created/configmaps/a"), None);
    assert_eq!(scene.find("Namespace", "created")["status"]["phase"], "Active");
}

#[test]
fn any_text_reaches_the_cluster_as_it_was_given() {
    let scene = Scene::new("any-text");
    scene.bundle(&[("a.yaml.tera", &config_map("a", "{{ values.text }}"))]);
    let text = "a\n---\nkind: \"Pod\" # 010 \u{85}\u{7f}\u{2028}\u{feff}\u{1b}\t😀\\";
    scene.release(json!({"values": {"text": text}})).ready();
    assert_eq!(scene.find("ConfigMap", "a")["data"]["value"], text);
}
