//! A rollout across two shards, of which one is killed after each of its writes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use super::{add, app, canary, publish, running, until_rolled_out};
use crate::support::parent::{Recording, condition};
use crate::support::scene::{API, Scene};
use crate::support::world::{Controller, World, until};

/// Whether a Deployment has its spec on all its pods.
fn is_settled(deployment: &Value) -> bool {
    let status = &deployment["status"];
    status["observedGeneration"] == deployment["metadata"]["generation"]
        && ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|count| status[count] == 1)
}

#[test]
fn killed_after_every_write_it_keeps_the_order_and_the_limit() {
    let world = World::new();
    let (scene, proxy) = (Scene::within(&world, "rollout-killed"), world.proxy());
    let rollout = json!({"stages": [canary("0s"), {"name": "rest", "maxConcurrent": 2}], "onFailure": "Rollback"});
    publish(&scene, &app("app:1"), &rollout);
    add(&scene, "canary", json!({"tier": "canary", "shard": "a"}), 1);
    ["a", "b", "a", "b", "a"]
        .iter()
        .enumerate()
        .for_each(|(at, shard)| add(&scene, &format!("p{at}"), json!({"shard": shard}), 1));
    let start = || Controller::start(proxy.kubeconfig(), &["--selector", "shard=a"]);
    let (mut controller, mut other_shard) = (Some(start()), Some(world.controller(&["--selector", "shard=b"])));
    until_rolled_out(&scene, 6);
    let deployments = Recording::start(&world, &(scene.path("Deployment", "") + "?"));

    let mut kills = 0;
    let mut kill_after_each_write = |is_done: &dyn Fn() -> bool| loop {
        let writes = Arc::new(AtomicUsize::new(0));
        proxy.cut_after_write(1, &writes, |_| true);
        controller.get_or_insert_with(start);
        until("a write, or the end", || writes.load(SeqCst) > 0 || is_done());
        if writes.load(SeqCst) == 0 {
            return;
        }
        (controller, kills) = (None, kills + 1);
    };
    let says = |reason: &str| {
        let bundle = world.get(&format!("{API}/addonbundles/{}", scene.name)).unwrap();
        let found = condition(&bundle, "RolledOut");
        found["reason"] == reason && found["observedGeneration"] == bundle["metadata"]["generation"]
    };
    publish(&scene, &app("app:2"), &rollout);
    kill_after_each_write(&|| says("RolledOut"));
    assert_eq!(running(&scene, "app:2").len(), 6);

    // Alone, the shard that is killed must also make every write to the bundle.
    other_shard.take();
    let mut strict = rollout.clone();
    strict["deadline"] = "5s".into();
    publish(&scene, &app("app:does-not-exist"), &strict);
    kill_after_each_write(&|| says("RolledBack") && running(&scene, "app:2").len() == 6);
    assert!(kills > 15, "only {kills} kills");

    deployments.catch_up(&world);
    let (mut latest, mut images) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    for state in deployments.states() {
        let name = state["metadata"]["name"].as_str().unwrap().to_owned();
        let image = state["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap().to_owned();
        let had = images.entry(name.clone()).or_default();
        if had.last() != Some(&image) {
            let is_canary_done = latest.get("canary") == Some(&(image.clone(), true));
            assert!(had.is_empty() || name == "canary" || is_canary_done, "{name} moved before the canary was Ready");
            had.push(image.clone());
        }
        latest.insert(name, (image, is_settled(&state)));
        assert!(latest.values().filter(|(_, is_settled)| !is_settled).count() <= 2, "{latest:?}");
    }
    assert_eq!(images.remove("canary").unwrap(), ["app:1", "app:2", "app:does-not-exist", "app:2"]);
    assert!(images.values().all(|images| *images == ["app:1", "app:2"]), "{images:?}");
}
