//! What a CRD says about its kind's health counts in the controller and in commands, at one read of it.

use serde_json::json;

use crate::support::command::run;
use crate::support::proxy::Fault;
use crate::support::scene::{Scene, config_map, open_crd};
use crate::support::world::{Controller, World, until};

const KIND: &str = "Gadget.hints.example.com";
const CRD: &str = "gadgets.hints.example.com";

fn gadget(name: &str) -> String {
    format!("---\n{{apiVersion: hints.example.com/v1, kind: Gadget, metadata: {{name: {name}}}}}\n")
}

/// A CRD with a column that shows this field as the health.
fn crd(field: &str) -> String {
    let columns = json!([{"name": "Health", "type": "string", "jsonPath": format!(".status.{field}")}]);
    let with_columns = format!(r#""additionalPrinterColumns":{columns},"served""#);
    open_crd("Gadget", "hints.example.com", true).replace(r#""served""#, &with_columns)
}

#[test]
fn a_crd_is_read_once_and_again_after_a_failure_or_a_change() {
    let world = World::new();
    let (scene, proxy) = (Scene::within(&world, "hints"), world.proxy());
    world.apply(&crd("mood"));
    world.until_established(CRD);
    let answer = |fault| proxy.set_rule(move |_, url| if url.contains(CRD) { fault } else { Fault::None });
    let reads = || world.requests().iter().filter(|request| request.verb == "get" && request.name == CRD).count();
    let report = |name: &str, beat| {
        let status = json!({"mood": "Provisioning", "spirit": "Ready", "beat": beat});
        scene.patch(KIND, &format!("{name}/status"), json!({"status": status}));
    };

    // Without the CRD, nothing in this status is about health.
    answer(Fault::Status(500));
    let _controller = Controller::start(proxy.kubeconfig(), &[]);
    scene.bundle(&[("all.yaml", &(gadget("a") + &gadget("b") + &config_map("witness", "1")))]);
    let parent = scene.release(json!({}));
    for name in ["a", "b"] {
        scene.find(KIND, name);
        report(name, 0);
    }
    parent.ready();
    answer(Fault::None);
    parent.says("ManifestsNotReady", "Gadget/hints/b:mood is Provisioning");
    report("a", 1);
    scene.witness("ConfigMap", "witness");
    assert_eq!(reads(), 1);

    let status = || {
        let mut command = world.rollcall(&["status", "gadgets", "a", "b", "-n", "hints"]);
        let output = run(command.env("KUBECONFIG", proxy.kubeconfig()), "");
        (output.code, output.stdout.matches("mood is Provisioning").count(), output.stderr)
    };
    assert_eq!(status(), (1, 2, String::new()));
    answer(Fault::Status(403));
    assert_eq!(status(), (0, 0, String::new()));
    answer(Fault::None);

    let before = reads();
    world.apply(&crd("spirit"));
    let mut beat = 1;
    until("the new column to count", || {
        beat += 1;
        ["a", "b"].into_iter().for_each(|name| report(name, beat));
        parent.now()["status"]["healthy"] == true
    });
    assert_eq!(reads(), before + 1);
}
