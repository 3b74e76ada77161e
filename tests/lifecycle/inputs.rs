//! Changes that do not raise a parent's generation still wait for their wave and their dependencies.

use serde_json::json;

use super::*;
use crate::support::scene::{annotated, config_map, deployment};
use crate::support::world::World;

fn image_values(image: &str) -> String {
    object("v1", "ConfigMap", "values", &format!("data: {{values.yaml: 'image: {image}'}}"))
}

fn late(name: &str) -> String {
    annotated(&config_map(name, "{{ values.image }}"), "rollcall.dev/wave: '1'")
}

#[test]
fn values_that_changed_while_the_controller_was_down_keep_their_order() {
    let world = World::new();
    let controller = world.controller(&[]);
    let [waves, depends] = ["waves", "depends"].map(|name| Scene::within(&world, name));
    let from = json!([{"kind": "ConfigMap", "name": "values"}]);
    let web = deployment("web", "1", "{{ values.image }}");
    [&waves, &depends].iter().for_each(|scene| scene.apply(&image_values("nginx:1")));
    let parent = waves.installed(&(web.clone() + &late("late") + &late("deleted")), json!({"valuesFrom": from}));
    let by_name = format!("{{% if parent.name == 'base' %}}\n{web}{{% else %}}\n{}{{% endif %}}", late("dependant"));
    depends.template(&by_name);
    let base = depends.release_named("base", json!({"valuesFrom": from}));
    // Its name sorts first, so that it is the first to be reconciled after the restart.
    let dependant =
        depends.release(json!({"valuesFrom": from, "dependsOn": [{"kind": "AddonRelease", "name": "base"}]}));
    dependant.ready();
    drop(controller);

    [&waves, &depends].iter().for_each(|scene| scene.apply(&image_values("nginx:does-not-exist")));
    waves.delete("ConfigMap", "deleted");
    let _controller = world.controller(&[]);
    parent.says("ManifestsNotReady", "ImagePullBackOff");
    assert_eq!((waves.value("late"), waves.get("ConfigMap", "deleted")), (json!("nginx:1"), None));
    base.says("ManifestsNotReady", "ImagePullBackOff");
    assert_eq!(depends.value("dependant"), "nginx:1");
    dependant.says("DependencyNotReady", "depends/base");

    [&waves, &depends].iter().for_each(|scene| scene.apply(&image_values("nginx:2")));
    waves.until_value("deleted", "nginx:2");
    depends.until_value("dependant", "nginx:2");
}

#[test]
fn a_dependency_whose_bundle_is_still_loading_holds_changes_back() {
    let scene = Scene::new("loading");
    let tenants = json!({"namespaces": ["loading"]});
    let base_bundle = |source| scene.bundle_with("loading-base", json!({"source": source, "tenants": tenants}));
    base_bundle(json!({"files": {"a.yaml": config_map("base", "1")}}));
    let base = scene.release_named("base", json!({"bundle": "loading-base"}));
    let parent =
        scene.installed(&config_map("app", "1"), json!({"dependsOn": [{"kind": "AddonRelease", "name": "base"}]}));

    // It accepts connections and never answers.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    base_bundle(json!({"http": {"url": format!("http://{}/base.tar.gz", silent.local_addr().unwrap())}}));
    let fetch = silent.accept().unwrap();
    scene.template(&config_map("app", "2"));
    parent.says("DependencyNotReady", "loading/base, whose bundle");
    assert_eq!((scene.value("app"), &base.now()["status"]["healthy"]), (json!("1"), &json!(true)));

    // A fetch that fails says no more about what the changed bundle offers.
    drop((fetch, silent));
    let url = format!("{}/addonbundles/loading-base", crate::support::scene::API);
    let unreachable = || scene.world.get(&url).unwrap()["status"].to_string().contains("SourceUnreachable");
    crate::support::world::until("the fetch to fail", unreachable);
    scene.delete("ConfigMap", "base");
    scene.find("ConfigMap", "base");
    base.ready();
    scene.barrier();
    assert_eq!(scene.value("app"), "1");

    base_bundle(json!({"files": {"a.yaml": config_map("base", "2")}}));
    scene.until_value("app", "2");
    assert_eq!(scene.value("base"), "2");
}

#[test]
fn a_bundle_that_names_another_package_with_the_same_files_is_rendered_again() {
    let scene = Scene::new("twins");
    let template = config_map("a", "{{ package.name }}");
    let files = json!({
        "stable": "manifests: [{version: 1.0.0}]",
        "packages/one/1.0.0/a.yaml.tera": template,
        "packages/two/1.0.0/a.yaml.tera": template,
    });
    let name = |package| {
        let tenants = json!({"namespaces": ["twins"]});
        scene.bundle_with("twins", json!({"source": {"files": files}, "package": package, "tenants": tenants}));
    };
    name("one");
    let parent = scene.release(json!({}));
    scene.until_value("a", "one");
    name("two");
    scene.until_value("a", "two");
    parent.ready();
}
