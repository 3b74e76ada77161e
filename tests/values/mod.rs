//! Values from the cluster: generated ones, children's fields, and objects that a parent only names.

mod generated;
mod named;
mod observed;

use serde_json::{Value, json};

use crate::support::command::{rollcall, run};
use crate::support::scene::{Scene, open_crd};

/// A kind that no controller reports on, so that the test alone decides what its status says.
struct Gadgets<'a> {
    scene: &'a Scene<'a>,
    api_version: String,
    kind: String,
}

impl<'a> Gadgets<'a> {
    fn define(scene: &'a Scene<'a>) -> Self {
        let group = format!("{}.example.com", scene.name);
        scene.apply(&open_crd("Gadget", &group, true));
        scene.world.until_established(&format!("gadgets.{group}"));
        Self { scene, api_version: format!("{group}/v1"), kind: format!("Gadget.{group}") }
    }

    fn document(&self, name: &str, input: &str) -> String {
        let api_version = &self.api_version;
        format!(
            "---\napiVersion: {api_version}\nkind: Gadget\nmetadata:\n  name: {name}\nspec:\n  input: \"{input}\"\n"
        )
    }

    /// Waits until the gadget has this input, and then reports on it as its controller would.
    #[track_caller]
    fn answer(&self, name: &str, input: &str, output: Value) {
        let gadget = self.scene.find_where(&self.kind, name, |gadget| gadget["spec"]["input"] == input);
        let (generation, ready) = (&gadget["metadata"]["generation"], json!([{"type": "Ready", "status": "True"}]));
        let status = json!({"observedGeneration": generation, "conditions": ready, "output": output});
        self.scene.patch(&self.kind, &format!("{name}/status"), json!({"status": status}));
    }
}

#[test]
fn the_example_with_a_database_passes_its_tests_and_installs_with_one_apply_for_each_child() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/notes");
    ["lint", "test"].iter().for_each(|command| drop(run(&mut rollcall(&[command, folder]), "").success()));
    let scene = Scene::new("notes-example");
    let command = |verb| run(&mut scene.world.rollcall(&[verb, folder, "--name", &scene.name, "-n", &scene.name]), "");
    command("install").success();
    let address = scene.find("Service", &scene.name)["spec"]["clusterIP"].take();
    let status =
        scene.kubectl(&format!("get addonrelease {} -o jsonpath={{.status.observedState.address}}", scene.name));
    let variables = scene.find("Deployment", &scene.name)["spec"]["template"]["spec"]["containers"][0]["env"].take();
    assert_eq!((&address, &variables[1]["value"]), (&json!(status), &json!(format!("http://{status}"))));
    scene.barrier();
    let is_apply = |it: &&rollcall::sandbox::Request| it.verb == "patch" && it.resource != "addonreleases";
    assert_eq!(scene.requests().iter().filter(is_apply).count(), 7);
    assert_eq!(command("diff").success(), "");
}
