//! Repositories, channels and versions, as the controller follows them.

use std::path::PathBuf;

use serde_json::json;

use crate::support::command::assert_contains;
use crate::support::parent::is_stalled;
use crate::support::scene::{Scene, annotated, config_map};

/// A repository below the shared controller's root.
struct Folder(PathBuf);

impl Folder {
    fn new(scene: &Scene<'_>) -> Self {
        Self(scene.world.repository_root().join(&scene.name))
    }

    /// All at once, since the controller may read at any time.
    fn write(&self, path: &str, text: &str) {
        let (file, draft) = (self.0.join(path), self.0.join(".draft"));
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(&draft, text).unwrap();
        std::fs::rename(draft, file).unwrap();
    }

    fn version(&self, version: &str) {
        let template = config_map("{{ parent.name }}", "{{ package.version }}");
        self.write(&format!("packages/app/{version}/a.yaml.tera"), &template);
    }
}

fn publish(scene: &Scene<'_>, interval: &str) {
    let source = json!({"directory": {"path": scene.name}});
    let spec = json!({"source": source, "package": "app", "interval": interval, "operatorVersion": "1.0.0", "tenants": {"namespaces": ["*"]}});
    scene.bundle_with(&scene.name, spec);
}

#[test]
fn moving_a_channel_upgrades_its_followers_and_leaves_pinned_parents_alone() {
    let scene = Scene::new("moving");
    let folder = Folder::new(&scene);
    ["1.9.0", "1.10.0"].iter().for_each(|version| folder.version(version));
    folder.write("stable", "manifests: [{name: app, version: 1.9.0}, {name: other, version: 7.0.0}]");
    publish(&scene, "1s");
    let follower = scene.release_named("follower", json!({}));
    let pinned = scene.release_named("pinned", json!({"version": "1.9.0", "channel": "none"}));
    let status = follower.ready();
    pinned.ready();
    let untouched = pinned.now();

    folder.write("stable", "manifests: [{name: app, version: 1.9.0}, {version: 1.10.0}]");
    assert_eq!(follower.upgraded_from(&status)["version"], "1.10.0");
    assert_eq!(scene.find("ConfigMap", "follower")["data"]["value"], "1.10.0");
    scene.witness("ConfigMap", "pinned");
    assert_eq!(pinned.now(), untouched);

    folder.write("packages/app/2.0.0/a.yaml.tera", "{% if %}");
    let offered = scene.bundle_reason("Ready", "PackageInvalid")["status"].take();
    assert_contains(offered["errors"][0].as_str().unwrap(), "2.0.0: a.yaml.tera:1");
    assert_eq!(
        (offered["versions"].as_array().unwrap().len(), &offered["channels"]),
        (3, &json!({"stable": "1.10.0"}))
    );
    folder.write("stable", "manifests: [");
    follower.says("VersionNotFound", "channel stable cannot be read: stable:");
    scene.witness("ConfigMap", "pinned");
    assert_eq!(pinned.now(), untouched);
}

#[test]
fn a_version_is_missing_only_after_a_fresh_fetch() {
    let scene = Scene::new("fresh-fetch");
    let folder = Folder::new(&scene);
    folder.version("1.0.0");
    folder.write("stable", "manifests: [{version: 1.0.0}]");
    publish(&scene, "1h");
    let parent = scene.release(json!({}));
    parent.ready();

    folder.version("2.0.0");
    parent.set(json!({"version": "2.0.0"}));
    assert_eq!(parent.ready()["version"], "2.0.0");
    assert!(!parent.history().iter().any(|state| is_stalled(&state["status"])));

    folder.write("packages/app/3.0.0/rollcall.yaml", "requires: '>=99'");
    folder.version("3.0.0");
    folder.write(
        "packages/app/4.0.0/a.yaml",
        &annotated(&config_map("a", "1"), "addons.k8s.io/min-operator-version: 1.1.0"),
    );
    for (spec, reason, cause, phase) in [
        (json!({"version": "9.0.0"}), "VersionNotFound", "9.0.0", "Failed"),
        (json!({"version": null, "channel": "nightly"}), "VersionNotFound", "nightly", "Failed"),
        (json!({"version": "3.0.0"}), "VersionMismatch", ">=99", "VersionMismatch"),
        (json!({"version": "4.0.0"}), "VersionMismatch", "1.1.0", "VersionMismatch"),
    ] {
        parent.set(spec);
        let status = parent.says(reason, cause);
        assert!(is_stalled(&status) && status["phase"] == phase && status["lastReadyVersion"] == "2.0.0", "{status:#}");
    }
    assert_eq!(scene.find("ConfigMap", "app")["data"]["value"], "2.0.0");
}
