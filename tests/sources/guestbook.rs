//! A repository in kdp's layout serves a kind of its own, from every source.

use std::path::Path;

use serde_json::{Value, json};

use super::servers::registry::Registry;
use super::servers::web::{self, Server};
use super::servers::{PASSWORD, Tls, USERNAME, git, write};
use crate::support::command::{assert_contains, rollcall, run};
use crate::support::parent::{Parent, condition};
use crate::support::scene::{Scene, config_map, deployment};
use crate::support::world::{World, is_write, until};

/// Version 0.1.0 has a ConfigMap `old`, and 0.2.0 has `new` instead. No kustomization lists `unlisted`.
fn write_repository(folder: &Path) {
    for (version, extra) in [("0.1.0", "old"), ("0.2.0", "new")] {
        write(
            &folder.join("packages/guestbook").join(version),
            &[
                ("kustomization.yaml", "resources:\n- manifest.yaml\n- extra.yaml\n"),
                ("manifest.yaml", &deployment("frontend", "1", &format!("example.com/guestbook:{version}"))),
                ("extra.yaml", &config_map(extra, version)),
                ("unlisted.yaml", &config_map("unlisted", version)),
            ],
        );
    }
    move_stable(folder, "0.1.0");
}

fn move_stable(folder: &Path, version: &str) {
    // In one step, since the controller may be reading.
    write(folder, &[(".stable", &format!("manifests:\n- name: guestbook\n  version: {version}\n"))]);
    std::fs::rename(folder.join(".stable"), folder.join("stable")).unwrap();
}

fn create_bundle(scene: &Scene, source: Value) {
    let api = json!({"group": format!("{}.example.org", scene.name), "version": "v1alpha1", "kind": "Guestbook"});
    scene.bundle_with(&scene.name, json!({"source": source, "package": "guestbook", "interval": "1s", "api": api}));
}

/// A Guestbook in the scene's namespace, of the kind that `bundle` defines.
fn guestbook<'a>(scene: &Scene<'a>, bundle: &str, spec: Option<Value>) -> Parent<'a> {
    let api_version = format!("{bundle}.example.org/v1alpha1");
    let mut object = json!({"apiVersion": api_version, "kind": "Guestbook", "metadata": {"name": "app"}});
    if let Some(spec) = spec {
        object["spec"] = spec;
    }
    let parent =
        Parent::create(scene.world, &format!("/apis/{api_version}/namespaces/{}/guestbooks", scene.name), &object);
    parent.must_hide(PASSWORD);
    parent
}

/// Creates a Secret, and gives the reference to it.
fn secret(scene: &Scene, password: &str, tls: &Tls) -> Value {
    let data = json!({"username": USERNAME, "password": password, "ca.crt": tls.ca});
    scene.apply(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": data}).to_string(),
    );
    json!({"namespace": scene.name, "name": "login"})
}

/// Installs three Guestbooks from the repository in `folder`, then moves the channel. `publish` makes edits visible.
fn serves_guestbooks(scene: &Scene, folder: &Path, source: Value, publish: impl Fn()) {
    write_repository(folder);
    publish();
    create_bundle(scene, source);
    assert_eq!(scene.bundle_reason("Ready", "Loaded")["status"]["channels"], json!({"stable": "0.1.0"}));

    let [bare, pinned] = ["bare", "pinned"].map(|name| Scene::within(scene.world, &format!("{}-{name}", scene.name)));
    let followers =
        [guestbook(scene, &scene.name, Some(json!({"channel": "stable"}))), guestbook(&bare, &scene.name, None)];
    let stays = guestbook(&pinned, &scene.name, Some(json!({"version": "0.1.0"})));
    let installed = stays.ready();
    for (follower, scene) in followers.iter().zip([scene, &bare]) {
        let status = follower.ready();
        assert_eq!((&status["version"], &status["summary"]), (&json!("0.1.0"), &json!("2/2")));
        assert!(scene.get("ConfigMap", "old").is_some() && scene.get("ConfigMap", "unlisted").is_none());
    }

    stays.set(json!({"version": "0.2.0"}));
    assert_eq!(stays.ready()["version"], "0.2.0");
    stays.set(json!({"version": "0.3.0"}));
    stays.says("VersionNotFound", "0.3.0");
    stays.set(json!({"version": "0.1.0"}));
    stays.ready();

    move_stable(folder, "0.2.0");
    publish();
    for (follower, scene) in followers.iter().zip([scene, &bare]) {
        assert_eq!(follower.upgraded_from(&installed)["version"], "0.2.0");
        assert!(scene.get("ConfigMap", "new").is_some() && scene.get("ConfigMap", "old").is_none());
    }
    pinned.witness("ConfigMap", "old");
    assert_eq!(stays.now()["status"]["revision"], installed["revision"]);

    // The shared controller would otherwise go on fetching the source every second.
    followers.iter().chain([&stays]).for_each(Parent::delete);
    scene.world.kubectl(&format!("delete addonbundle {}", scene.name));
}

#[test]
fn from_a_directory() {
    let scene = Scene::new("from-directory");
    let folder = scene.world.repository_root().join(&scene.name);
    serves_guestbooks(&scene, &folder, json!({"directory": {"path": scene.name}}), || ());
}

#[test]
fn from_http() {
    let (scene, folder, tls) = (Scene::new("from-http"), tempfile::tempdir().unwrap(), Tls::new());
    let server = Server::start(Some(&tls), web::with_login(web::files(folder.path())));
    let source = json!({"http": {"url": server.url, "secretRef": secret(&scene, PASSWORD, &tls)}});
    serves_guestbooks(&scene, folder.path(), source, || ());
}

#[test]
fn from_git() {
    let (scene, folder, tls) = (Scene::new("from-git"), tempfile::tempdir().unwrap(), Tls::new());
    let server = Server::start(Some(&tls), web::with_login(git::http_backend(folder.path())));
    let (url, login) = (format!("{}/addons", server.url), secret(&scene, PASSWORD, &tls));
    let source = json!({"git": {"url": url, "ref": "main", "path": "channels", "secretRef": login}});
    let checkout = folder.path().join("addons");
    serves_guestbooks(&scene, &checkout.join("channels"), source, || drop(git::commit(&checkout)));
}

#[test]
#[ignore = "needs Debian's docker-registry and apache2-utils"]
fn from_a_registry() {
    let (scene, folder, tls) = (Scene::new("from-oci"), tempfile::tempdir().unwrap(), Tls::new());
    let registry = Registry::start(Some(&tls));
    let repository = format!("{}/addons/guestbook", registry.host);
    write(folder.path(), &[("ca.crt", &tls.ca)]);
    let source = json!({"oci": {"repository": repository, "secretRef": secret(&scene, PASSWORD, &tls)}});
    serves_guestbooks(&scene, &folder.path().join("channels"), source, || {
        let mut push = rollcall(&["push", "channels", &format!("oci://{repository}"), "--ca-file", "ca.crt"]);
        run(push.args(["--username", USERNAME, "--password-stdin"]).current_dir(&folder), PASSWORD).success();
    });
}

#[test]
fn one_download_serves_every_parent_once_the_login_is_right() {
    let (scene, folder, tls) = (Scene::new("one-download"), tempfile::tempdir().unwrap(), Tls::new());
    write_repository(folder.path());
    let server = Server::start(Some(&tls), web::with_login(web::files(folder.path())));
    create_bundle(&scene, json!({"http": {"url": server.url, "secretRef": secret(&scene, "outdated", &tls)}}));
    let refused = scene.bundle_reason("Ready", "SourceUnreachable");
    assert_contains(condition(&refused, "Ready")["message"].as_str().unwrap(), "credentials are missing or refused");
    assert!(!refused.to_string().contains("outdated"));

    secret(&scene, PASSWORD, &tls);
    scene.bundle_reason("Ready", "Loaded");
    let other = Scene::new("one-download-other");
    let parents = [&scene, &other].map(|place| guestbook(place, &scene.name, None));
    parents.iter().for_each(|parent| drop(parent.ready()));
    let inside = |name: &str| format!("/packages/guestbook/0.1.0/{name}.yaml");
    assert_eq!(
        server.take_downloads(),
        [inside("extra"), inside("kustomization"), inside("manifest"), "/stable".into()]
    );

    parents.iter().for_each(Parent::delete);
    scene.world.kubectl(&format!("delete addonbundle {}", scene.name));
}

#[test]
fn an_outage_disturbs_no_parent_even_across_a_restart() {
    let (world, folder) = (World::new(), tempfile::tempdir().unwrap());
    let (controller, scene) = (world.controller(&[]), Scene::within(&world, "outage"));
    write_repository(folder.path());
    let server = Server::start(None, web::files(folder.path()));
    create_bundle(&scene, json!({"http": {"url": server.url}}));
    scene.bundle_reason("Ready", "Loaded");
    let parent = guestbook(&scene, &scene.name, None);
    let installed = parent.ready();

    server.set_down(true);
    let bundle = scene.bundle_reason("Ready", "SourceUnreachable");
    assert_contains(condition(&bundle, "Ready")["message"].as_str().unwrap(), "503");
    // The last good revision still repairs drift.
    scene.delete("ConfigMap", "old");
    scene.find("ConfigMap", "old");
    parent.ready();
    scene.barrier();

    // So does the stored one, after a restart that writes nothing but the bundle's status.
    drop(controller);
    let restarted = jiff::Timestamp::now();
    let controller = world.controller(&[]);
    controller.until_idle(2);
    let mut writes = world.requests().into_iter().filter(|it| it.received > restarted && is_write(it));
    assert_eq!(writes.find(|write| write.resource != "addonbundles").map(|write| write.uri), None);
    scene.witness("ConfigMap", "old");
    assert_eq!(parent.ready()["revision"], installed["revision"]);
    let stored = world.kubectl("-n rollcall-system get secrets -o name");
    assert!(stored.starts_with("secret/rollcall-package-") && stored.lines().count() == 1, "{stored}");
    controller.until_idle(2);

    let before = parent.now();
    drop(controller);
    world.kubectl("-n rollcall-system delete secrets --all");
    let controller = world.controller(&[]);
    controller.until_idle(2);
    // With neither, it cannot repair, so the proof that it has reconciled the parent is in the metrics.
    controller.reconciles_after(1, || scene.kubectl("label configmap old touched=yes"));
    scene.barrier();
    assert_eq!(parent.now()["metadata"]["resourceVersion"], before["metadata"]["resourceVersion"]);
    assert!(scene.get("ConfigMap", "old").is_some() && scene.get("Deployment", "frontend").is_some());

    // A newcomer has nothing to install yet, and the recorded children are still judged.
    let newcomer = guestbook(&Scene::within(&world, "newcomer"), &scene.name, None);
    newcomer.says("SourceNotReady", "503");
    scene.delete("ConfigMap", "old");
    parent.says("ManifestsNotReady", "ConfigMap/outage/old");

    server.set_down(false);
    for parent in [&parent, &newcomer] {
        assert_eq!(parent.ready()["revision"], installed["revision"]);
    }
    scene.bundle_reason("Ready", "Loaded");

    // The newcomer has had the package stored again, and it goes with the last parent.
    let is_stored = || !world.kubectl("-n rollcall-system get secrets -o name").is_empty();
    until("the package to be stored", is_stored);
    [&parent, &newcomer].into_iter().for_each(Parent::delete);
    until("the stored package to go", || !is_stored());

    // A start over settled parents stores nothing, as when this build takes over from one that had no records.
    guestbook(&scene, &scene.name, None).ready();
    drop(controller);
    world.kubectl("-n rollcall-system delete secrets --all");
    world.controller(&[]).reconciles_after(1, || scene.kubectl("label configmap old touched=again --overwrite"));
    assert!(!is_stored());
}

#[test]
fn a_bad_archive_is_named_and_changes_no_child() {
    let scene = Scene::new("bad-archive");
    scene.bundle(&[("a.yaml", &config_map("a", "1"))]);
    let parent = scene.release(json!({}));
    parent.ready();
    let child = scene.find("ConfigMap", "a");
    for (source, cause) in [
        (json!({"archive": "H4sIAAAA"}), "source.archive: the tar.gz is damaged"),
        (json!({"files": {"../a.yaml": config_map("a", "2")}}), "\"../a.yaml\" escapes its folder"),
    ] {
        scene.bundle_with(&scene.name, json!({"source": source, "tenants": {"namespaces": [scene.name]}}));
        parent.says("SourceNotReady", cause);
        assert_eq!(scene.get("ConfigMap", "a").as_ref(), Some(&child));
    }
}
