//! The harness's own checks fail when they should. The traces of a panic are written to the log by the test.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use rollcall::controller::{Addon, Options, crd_of};
use serde_json::json;

use super::checks::Scenes;
use super::command::{assert_contains, run};
use super::panics::{self, Panics};
use super::parent::Parent;
use super::scene::{API, Scene, config_map};
use super::world::{Controller, RUNTIME, World, until};
use crate::production::website::Website;

const RUST_LINE: &str = "\nthread 'tokio-rt-worker' (7) panicked at src/a.rs:1:1:\nout of bounds\n";

/// What the controller logs when a reconcile of this parent panics.
fn traces(message: &str, parent: &str) -> String {
    format!("{RUST_LINE}{}\n", json!({"level": "ERROR", "message": message, "parent": parent}))
}

fn append(controller: &Controller, text: &str) {
    std::fs::File::options().append(true).open(controller.log_file()).unwrap().write_all(text.as_bytes()).unwrap();
}

#[track_caller]
fn assert_fails<T>(part: &str, action: impl FnOnce() -> T) {
    let Err(failure) = catch_unwind(AssertUnwindSafe(action)) else { panic!("it did not fail with {part:?}") };
    assert_contains(failure.downcast_ref::<String>().unwrap(), part);
}

/// A controller that serves nothing, and so can run beside the shared one.
fn standby(name: &str) -> Controller {
    let scene = Scene::new(name);
    scene.apply("{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: rollcall}, spec: {holderIdentity: test, leaseDurationSeconds: 3600}}");
    Controller::start(scene.world.sandbox.kubeconfig(), &["--leader-elect", "-n", name])
}

#[test]
fn each_trace_of_a_panic_is_enough() {
    let quoted = json!({"message": "status changed", "parent": "a", "why": RUST_LINE}).to_string();
    for (log, counted, parents, unnamed) in [
        (quoted, 0, 0, 0),
        (traces("the pass panicked", "a"), 1, 1, 0),
        (traces("the reconcile panicked", "a"), 0, 1, 0),
        (traces("the reconcile panicked", "a") + RUST_LINE, 1, 1, 1),
        (json!({"message": "a background task panicked"}).to_string(), 0, 0, 1),
        (RUST_LINE.to_owned(), 0, 0, 1),
        (String::new(), 2, 0, 2),
    ] {
        let found = Panics::find(&log, counted);
        assert_eq!((found.parents.len(), found.unnamed), (parents, unnamed), "{log}");
    }
}

#[test]
fn a_panic_fails_the_scene_of_its_parent_or_else_the_next_to_end_and_an_unnamed_one_fails_all() {
    let names = ["other", "shop", "shop-eu"];
    let named = |parent| traces("the reconcile panicked", parent).repeat(2);
    for (log, expected) in [
        (String::new(), &[][..]),
        (named("AddonRelease.rollcall.dev/shop/other"), &["shop"]),
        (named("AddonRelease shop-eu/app"), &["shop-eu"]),
        (named("ClusterAddonRelease.rollcall.dev//shop"), &["shop"]),
        (named("ClusterAddonRelease shop-2"), &["shop"]),
        (named("AddonRelease shopping/app"), &["other"]),
        (RUST_LINE.to_owned(), &names),
    ] {
        let (mut scenes, panics) = (Scenes::default(), Panics::find(&log, 0));
        names.iter().for_each(|name| scenes.start(name));
        let failed = Vec::from_iter(names.into_iter().filter(|name| scenes.end(name, &panics).is_some()));
        assert_eq!(failed, expected, "{log}");
    }
}

#[test]
fn dropping_a_controller_that_panicked_fails() {
    let controller = standby("harness-own");
    append(&controller, RUST_LINE);
    assert_fails("out of bounds", || drop(controller));
}

#[test]
fn dropping_a_scene_whose_parent_made_the_shared_controller_panic_fails() {
    let (scene, bystander) = (Scene::new("harness-guilty"), Scene::new("harness-bystander"));
    append(World::shared_controller(), &traces("the reconcile panicked", "AddonRelease.rollcall.dev/harness-guilty/a"));
    drop(bystander);
    assert_fails("panicked on AddonRelease.rollcall.dev/harness-guilty/a", || drop(scene));
}

#[test]
fn a_real_panic_in_a_reconcile_is_counted() {
    let scene = Scene::new("harness-real");
    scene.world.apply(&crd_of::<Website>().to_string());
    scene.world.until_established("websites.sites.example.org");
    scene.apply("{apiVersion: sites.example.org/v1, kind: Website, metadata: {name: a}, spec: {page: a, replicas: 0}}");
    let addon = Addon::from_files::<Website>([("a.yaml", config_map("a", "1").as_str())], "a").unwrap();
    let addon = addon.health("", "ConfigMap", |_| panic!("on purpose"));
    // No other test uses this loopback address, so the port stays free.
    let address = std::net::TcpListener::bind("127.0.7.2:0").unwrap().local_addr().unwrap();
    let mut options = Options::default();
    options.listen = Some(address);
    let operator = rollcall::controller::Controller::for_addon(scene.world.client.clone(), addon);
    let running = RUNTIME.spawn(operator.with_options(options).run(std::future::pending()));
    until("the panic to be counted", || panics::counted_at(&address.to_string()) > Some(0));
    running.abort();
}

#[test]
fn a_command_that_panicked_fails_even_if_it_succeeds() {
    assert_fails("out of bounds", || run(Command::new("sh").args(["-c", "cat >&2"]), RUST_LINE));
}

#[test]
fn a_missing_metric_is_an_error() {
    let controller = standby("harness-metrics");
    assert_eq!(controller.metric("rollcall_leader"), 0.0);
    assert_eq!(controller.counter_or_zero("rollcall_reconciles_total{result=\"done\"}"), 0.0);
    assert_fails("no series starts with", || controller.metric("rollcall_queue_depth"));
    assert_fails("is no counter with labels", || controller.counter_or_zero("rollcall_reconcile_total"));
    assert_fails("is no counter with labels", || controller.counter_or_zero("rollcall_children"));
}

#[test]
fn a_broken_invariant_that_the_test_never_read_fails_it_on_drop() {
    let scene = Scene::new("harness-invariant");
    scene.bundle(&[("a.yaml", &config_map("a", "1"))]);
    scene.release(json!({})).ready();
    let parent = Parent::follow(scene.world, &format!("{API}/namespaces/{}/addonreleases", scene.name), "app");
    scene.world.request("PATCH", &format!("{}/status", parent.path), &json!({"status": {"summary": "0/1"}})).unwrap();
    assert_fails("Ready needs n/n", || drop(parent));
    // The scene needs no `Parent` to notice.
    assert_fails("Ready needs n/n", || drop(scene));
}
