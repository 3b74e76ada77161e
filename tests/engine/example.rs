//! The example in manifests/: its repeated conditions and fields, and a consumer that relies on them.

use serde_json::{Value, json};

use crate::support::command::{assert_contains, rollcall, run};
use crate::support::parent::{Parent, Recording, condition, resource_version};
use crate::support::scene::Scene;

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/channels");

fn install(name: &str, values: Value) -> (Scene<'static>, Parent<'static>) {
    let scene = Scene::new(name);
    let pack = ["pack", REPOSITORY, "--name", name, "--tenants", name, "--allow", "patches"];
    scene.world.apply(&run(&mut rollcall(&pack), "").success());
    let parent = scene.release(json!({"values": values}));
    (scene, parent)
}

fn types(status: &Value) -> Vec<&str> {
    status["conditions"].as_array().unwrap().iter().map(|condition| condition["type"].as_str().unwrap()).collect()
}

#[test]
fn the_example_passes_lint_and_its_own_tests() {
    for command in ["lint", "test"] {
        run(&mut rollcall(&[command, REPOSITORY]), "").success();
    }
}

#[test]
fn the_demo_shows_ready_a_cause_an_upgrade_and_a_canary() {
    let shown = run(&mut rollcall(&["demo"]), "").success();
    for part in [
        "True    Current   6/6       0.1.0",
        "apps/v1, Kind=Deployment/default/shop-web:",
        "ImagePullBackOff",
        "7/7       0.2.0",
        "in bundle guestbook: RolledBack",
        "staging/trial: not Ready within 5s: Deployment staging/trial-web: ",
        "not reached",
    ] {
        assert_contains(&shown, part);
    }
    assert_contains(shown.split_once("staging/trial: ").unwrap().1, "cannot be pulled");
    assert!(shown.ends_with("-o name\npersistentvolumeclaim/shop-data\n"), "{shown}");
}

#[test]
fn what_is_repeated_comes_and_goes_with_its_child() {
    let (scene, parent) = install("example-repeated", json!({"reports": {"enabled": true}}));
    let status = parent.ready();
    let address = scene.find("Service", "app")["spec"]["clusterIP"].clone();
    assert_eq!(types(&status), ["Ready", "ReportsDeploymentAvailable", "ReportsDeploymentProgressing"]);
    assert_eq!(status["observedState"], json!({"web": {"address": address}, "reports": {"readyReplicas": 1}}));

    let audited =
        "{type: Audited, status: 'True', reason: Seen, message: '', lastTransitionTime: '2026-01-01T00:00:00Z'}";
    let other_writer = format!(
        "apiVersion: rollcall.dev/v1alpha1\nkind: AddonRelease\nmetadata: {{name: app}}\nstatus: {{conditions: [{audited}]}}"
    );
    scene
        .world
        .try_kubectl("-n example-repeated apply --server-side --subresource=status -f -", &other_writer)
        .success();
    parent.set(json!({"values": {"reports": {"enabled": false}}}));
    let status = parent.ready();
    assert_eq!(types(&status), ["Ready", "Audited"]);
    assert_eq!(status["observedState"], json!({"web": {"address": address}}));
}

fn acknowledges(parent: &Value) -> bool {
    let conditions = parent["status"]["conditions"].as_array();
    parent["status"]["observedGeneration"] == parent["metadata"]["generation"]
        && conditions.is_some_and(|all| all.iter().all(|condition| condition["status"] == "True"))
}

/// Whether a Deployment has wholly rolled out the change with this number.
fn runs(deployment: &Value, change: &Value) -> bool {
    let (spec, status) = (&deployment["spec"], &deployment["status"]);
    spec["template"]["metadata"]["annotations"]["change"] == *change
        && status["observedGeneration"] == deployment["metadata"]["generation"]
        && ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|count| status[count] == spec["replicas"])
}

#[test]
fn a_consumer_never_acknowledges_early_and_always_does_in_the_end() {
    let (scene, parent) = install("consumer", json!({"replicas": 1}));
    let deployments = Recording::start(scene.world, &format!("{}?", scene.path("Deployment", "")));
    let mut random = fastrand::Rng::with_seed(11);
    for change in 0..40 {
        let (sound, reports) = (change % 8 == 7 || random.bool(), random.bool());
        let mut annotations =
            json!({"change": change.to_string(), "sandbox.rollcall.dev/delay": format!("{}s", random.u8(..2))});
        let mut values = json!({"replicas": random.u8(1..3), "tag": "v1", "reports": {"enabled": reports}});
        match random.u8(..3) {
            _ if sound => {}
            0 => values["tag"] = "does-not-exist".into(),
            1 => values["replicas"] = "wrong".into(),
            _ => annotations["sandbox.rollcall.dev/fail"] = "CrashLoopBackOff".into(),
        }
        let patch = |name: &str| json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": {"template": {"metadata": {"annotations": annotations}}}});
        let patches: Vec<Value> =
            ["app-web", "app-reports"][..=usize::from(reports)].iter().map(|name| patch(name)).collect();
        parent.set(json!({"values": values, "patches": patches}));
        // Some changes follow at once, some in mid-rollout, and some only after an acknowledgement.
        if sound && (change % 8 == 7 || random.u8(..4) == 0) {
            parent.until("an acknowledgement", acknowledges);
        } else if random.bool() {
            parent
                .until("a status", |parent| parent["status"]["observedGeneration"] == parent["metadata"]["generation"]);
        }
    }

    let last = resource_version(&scene.find("Deployment", "app-web"));
    crate::support::world::until("the recording", || {
        deployments.states().iter().any(|state| resource_version(state) >= last)
    });
    scene.barrier();
    let (history, states) = (parent.history(), deployments.states());
    let acknowledged: Vec<&Value> =
        history.iter().filter(|state| acknowledges(state) && state["spec"]["patches"].is_array()).collect();
    assert!(acknowledged.len() >= 5);
    for state in acknowledged {
        let patches = state["spec"]["patches"].as_array().unwrap();
        assert_eq!(condition(state, "ReportsDeploymentAvailable").is_null(), patches.len() == 1);
        for patch in patches {
            let earlier = |child: &&Value| {
                child["metadata"]["name"] == patch["metadata"]["name"]
                    && resource_version(child) < resource_version(state)
            };
            let child = states.iter().rfind(earlier).unwrap();
            assert!(
                runs(child, &patch["spec"]["template"]["metadata"]["annotations"]["change"]),
                "{state:#} came after {child:#}"
            );
        }
    }
}
