//! A history whose controller is killed, slowed down, or robbed of a record.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use serde_json::{Value, json};

use super::{outcomes, records};
use crate::support::parent::{Recording, condition};
use crate::support::proxy::Fault;
use crate::support::scene::{Scene, config_map, open_crd};
use crate::support::world::{Controller, World, is_write, until};

fn is_back(parent: &Value) -> bool {
    let ready = condition(parent, "Ready");
    ready["observedGeneration"] == parent["metadata"]["generation"]
        && ready["message"].as_str().is_some_and(|message| message.contains("render 1 runs instead, and is healthy"))
}

#[test]
fn a_lost_record_of_the_running_render_is_stored_again() {
    let world = World::new();
    let (scene, controller) = (Scene::within(&world, "history-again"), world.controller(&[]));
    scene.bundle(&[("a.yaml", &super::app("app:1"))]);
    scene.release(json!({"history": 3})).ready();
    let names = super::records(&scene);
    drop(controller);
    world.request("DELETE", &format!("{}/{}", super::STATE, names[0]), &Value::Null).unwrap();
    let _controller = world.controller(&[]);
    until("the record", || super::records(&scene) == names);
}

#[test]
fn a_parent_that_is_created_again_while_the_old_one_s_history_is_deleted_is_reconciled() {
    let world = World::new();
    let (scene, proxy) = (Scene::within(&world, "history-recreated"), world.proxy());
    let _controller = Controller::start(proxy.kubeconfig(), &[]);
    scene.bundle(&[("a.yaml", &config_map("a", "1"))]);
    let parent = scene.release(json!({"history": 3}));
    parent.ready();
    proxy.set_rule(|method, url| match method == "DELETE" && url.contains(super::STATE) {
        true => Fault::Delay(Duration::from_secs(2)),
        false => Fault::None,
    });
    parent.delete();
    scene.release(json!({"history": 3})).ready();
}

#[test]
fn killed_at_every_step_it_ends_on_the_last_good_render_and_never_retries() {
    let world = World::new();
    let (scene, proxy) = (Scene::within(&world, "rollback-killed"), world.proxy());
    // No controller reports on this kind, so a render that has one never becomes Ready.
    scene.apply(&open_crd("Gadget", "killed.example.com", true));
    world.until_established("gadgets.killed.example.com");
    let gadget = "{% if values.note != 'good' %}\n---\n{apiVersion: killed.example.com/v1, kind: Gadget, metadata: {name: g} }\n{% endif %}\n";
    let template = config_map("a", "{{ values.note }}") + &config_map("b", "{{ values.note }}") + gadget;
    scene.bundle(&[("a.yaml.tera", &template)]);
    let maps = Recording::start(&world, &(scene.path("ConfigMap", "") + "?fieldSelector=metadata.name%3Da"));
    let mut controller = Controller::start(proxy.kubeconfig(), &[]);
    let parent = scene.release(json!({"history": 2, "onFailure": "Rollback", "values": {"note": "good"}}));
    parent.ready();

    let mut expected = vec!["good".to_owned()];
    for last_write in 1.. {
        let writes = Arc::new(AtomicUsize::new(0));
        proxy.cut_after_write(last_write, &writes, |url| !url.contains("/addonbundles/"));
        let note = format!("bad {last_write}");
        parent.set(json!({"deadline": "1s", "values": {"note": note}}));
        expected.extend([note, "good".to_owned()]);
        until("the last write, or the end", || writes.load(SeqCst) >= last_write || is_back(&parent.now()));
        let is_last = writes.load(SeqCst) < last_write;
        drop(controller);
        proxy.heal();
        controller = Controller::start(proxy.kubeconfig(), &[]);
        let status = parent.until("the rollback", is_back)["status"].take();
        assert_eq!(outcomes(&status), format!("{} Failed, 1 Ready", last_write + 1));
        assert_eq!(scene.find("ConfigMap", "b")["data"]["value"], "good");
        assert!(scene.list("Gadget.killed.example.com").is_empty());
        if is_last {
            assert!(last_write > 9, "only {last_write} steps");
            break;
        }
    }
    maps.catch_up(&world);
    let mut values = Vec::from_iter(maps.states().iter().map(|map| map["data"]["value"].as_str().unwrap().to_owned()));
    values.dedup();
    assert_eq!(values, expected);
    // A kill just before a delete leaves that one record to the garbage collection.
    assert!(records(&scene).len() <= 4, "{:?}", records(&scene));

    controller.until_idle(1);
    drop(controller);
    let written = || world.requests().iter().filter(|request| is_write(request)).count();
    let before = written();
    world.controller(&[]).until_idle(1);
    assert_eq!(written(), before, "a restart wrote something");
}
