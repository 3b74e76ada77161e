//! The examples' own code, run.

#[path = "../../examples/fold.rs"]
#[allow(dead_code, reason = "its main is not called")]
mod fold;

use rollcall::controller::{Addon, Controller, Options, crd_of};
use serde_json::json;

use super::website::{self, Website};
use crate::support::command::assert_contains;
use crate::support::panics;
use crate::support::parent::{Parent, is_stalled};
use crate::support::scene::Scene;
use crate::support::world::{RUNTIME, World};

#[test]
fn the_fold_example_tells_the_story_in_the_docs() {
    assert_contains(
        &super::read("docs/library.md"),
        &format!("--no-default-features\n{}\n```", fold::story().join("\n")),
    );
}

#[test]
fn a_package_that_does_not_load_is_refused_at_the_start() {
    let refusal =
        |addon: Result<Addon, _>| addon.err().map(|error: rollcall::controller::Error| error.to_string()).unwrap();
    assert_contains(&refusal(Addon::from_files::<Website>([("a.yaml.tera", "{% if %}")], "a")), "a.yaml.tera:1");
    assert_contains(&refusal(Addon::from_folder::<Website>("/no/such/folder", "a")), "/no/such/folder");
    assert!(Addon::from_folder::<Website>(format!("{}/examples/operator/package", super::ROOT), "website").is_ok());
}

#[test]
fn the_example_operator_transforms_checks_and_judges_without_rollcalls_crds() {
    let world = World::bare();
    let scene = Scene::within(&world, "sites");
    world.apply(&crd_of::<Website>().to_string());
    world.until_established("--all");
    let spec = json!({"page": "<h1>a: b</h1>", "replicas": 1, "pullSecret": "registry"});
    let object =
        json!({"apiVersion": "sites.example.org/v1", "kind": "Website", "metadata": {"name": "home"}, "spec": spec});
    let site = Parent::create(&world, "/apis/sites.example.org/v1/namespaces/sites/websites", &object);
    assert_eq!(site.now()["status"], json!({"observedGeneration": -1}));

    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let mut options = Options::default();
    options.lease = Some(std::time::Duration::from_secs(60));
    // No other test uses this loopback address, so the port stays free.
    let address = std::net::TcpListener::bind("127.0.7.1:0").unwrap().local_addr().unwrap();
    options.listen = Some(address);
    let operator = Controller::for_addon(world.client.clone(), website::addon(world.client.clone()).unwrap());
    let running = RUNTIME.spawn(operator.with_options(options).run(async { drop(stopped.await) }));

    assert!(!is_stalled(&site.says("PreflightFailed", "the pull secret registry does not exist")));
    assert_eq!(scene.get("Deployment", "home"), None);
    scene.kubectl("create secret generic registry");
    site.says("ManifestsNotReady", "Kind=Service/sites/home:has no annotation");
    let running_pods = scene.find("Deployment", "home")["spec"].take();
    assert_eq!(running_pods["template"]["spec"]["imagePullSecrets"], json!([{"name": "registry"}]));
    assert_eq!(scene.find("ConfigMap", "home")["data"]["index.html"], spec["page"]);
    scene.kubectl("annotate service home sites.example.org/hostname=home.example.org");
    site.ready();
    assert_contains(&scene.kubectl("get websites"), "3/3");
    let typed: Website = serde_json::from_value(site.now()).unwrap();
    assert!(typed.status.unwrap().is_ready(1));

    site.set(json!({"pullSecret": ""}));
    assert!(is_stalled(&site.says("RenderFailed", "pullSecret is empty")));
    site.set(json!({"pullSecret": "other"}));
    site.says("PreflightFailed", "other");
    assert_eq!(scene.find("Deployment", "home")["spec"], running_pods);
    site.delete();
    assert_eq!(scene.get("Deployment", "home"), None);

    assert_eq!(panics::counted_at(&address.to_string()), Some(0));
    drop(stop);
    RUNTIME.block_on(running).unwrap().unwrap();
    let lease = world.get("/apis/coordination.k8s.io/v1/namespaces/default/leases/websites.sites.example.org").unwrap();
    assert!(lease["spec"]["holderIdentity"].is_null());
}
