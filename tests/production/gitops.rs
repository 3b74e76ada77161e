//! What Flux and Argo CD rely on. kubectl's server-side apply stands in for both.

use std::process::Command;

use rollcall::health::{Context, Health, Judge};
use serde_json::{Value, json};

use super::read;
use crate::support::command::{rollcall, run};
use crate::support::parent::{Parent, Recording, condition};
use crate::support::scene::{API, Scene, config_map, deployment};
use crate::support::world::{World, eventually, is_write, until};

const GROUP: &str = "gitops.example.org";

/// The three files that are committed for a bundle's own kind.
pub struct Kind {
    pub bundle: String,
    pub crd: String,
    parent: String,
    name: String,
    collection: String,
}

impl Kind {
    pub fn new(kind: &str, namespace: &str) -> Self {
        let name = kind.to_lowercase();
        let files = json!({
            "rollcall.yaml": "values: {type: object, properties: {size: {type: integer, default: 2, minimum: 1}, \
                              share: {type: number, maximum: 1.0}, tags: {type: array, items: {type: string}}}}",
            "a.yaml.tera": config_map(&name, "{{ values.size }}"),
        });
        let spec = json!({"source": {"files": files}, "api": {"group": GROUP, "version": "v1", "kind": kind, "scope": "Namespaced"}});
        let bundle = json!({"apiVersion": "rollcall.dev/v1alpha1", "kind": "AddonBundle", "metadata": {"name": name}, "spec": spec}).to_string();
        let metadata = json!({"name": "app", "namespace": namespace});
        Self {
            crd: run(&mut rollcall(&["crds", "-"]), &bundle).success(),
            parent: json!({"apiVersion": format!("{GROUP}/v1"), "kind": kind, "metadata": metadata, "spec": {"tags": ["x"]}}).to_string(),
            collection: format!("/apis/{GROUP}/v1/namespaces/{namespace}/{name}s"),
            bundle,
            name,
        }
    }

    /// Both tools retry until the kind is served.
    pub fn create<'a>(&self, world: &'a World) -> Parent<'a> {
        until("the kind to be served", || world.try_kubectl(SYNC, &self.parent).code == 0);
        Parent::follow(world, &self.collection, "app")
    }
}

/// Without force, so that a field that the controller had changed would be a conflict.
const SYNC: &str = "apply --server-side --field-manager=gitops -f -";

fn sync(world: &World, text: &str) -> Value {
    world.try_kubectl(&format!("{SYNC} -o json --show-managed-fields"), text).success().parse().unwrap()
}

/// Applies a file again, and checks that its spec is at its first generation, and is the tool's alone.
#[track_caller]
fn assert_no_drift(world: &World, text: &str) {
    let live = sync(world, text);
    assert_eq!((&live["spec"], &live["metadata"]["generation"]), (&text.parse::<Value>().unwrap()["spec"], &json!(1)));
    let mut managers = live["metadata"]["managedFields"].as_array().unwrap().iter();
    assert!(managers.all(|entry| entry["manager"] == "gitops" || entry["fieldsV1"]["f:spec"].is_null()), "{live:#}");
}

#[test]
fn a_kind_its_bundle_and_its_parent_arrive_in_any_order() {
    let scene = Scene::new("any-order");
    let (world, mut expected) = (scene.world, Vec::new());
    for (name, order, crd_writes) in [
        ("First", ["crd", "parent", "bundle"], vec![]),
        ("Second", ["crd", "bundle", "parent"], vec![]),
        ("Third", ["bundle", "crd", "parent"], vec!["create"]),
        ("Fourth", ["bundle", "parent", "crd"], vec!["create"]),
    ] {
        let (kind, mut parent) = (Kind::new(name, "any-order"), None);
        let crd_name = format!("{}s.{GROUP}", kind.name);
        for file in order {
            match file {
                "crd" => {
                    sync(world, &kind.crd);
                    world.kubectl(&format!("label crd {crd_name} kustomize.toolkit.fluxcd.io/name=addons"));
                }
                "bundle" => {
                    sync(world, &kind.bundle);
                    let bundle = || world.get(&format!("{API}/addonbundles/{}", kind.name)).unwrap();
                    until("the bundle", || condition(&bundle(), "Ready")["status"] == "True");
                }
                _ if order[2] == "bundle" => {
                    drop(parent.insert(kind.create(world)).says("SourceNotReady", "does not exist"))
                }
                _ => parent = Some(kind.create(world)),
            }
        }
        parent.unwrap().ready();
        assert_eq!(scene.find("ConfigMap", &kind.name)["data"]["value"], "2");
        assert_no_drift(world, &kind.parent);
        assert_no_drift(world, &kind.bundle);
        assert_eq!(sync(world, &kind.crd)["metadata"]["generation"], 1);
        expected.push((crd_name, crd_writes));
    }

    // CRDs share a watch, so a controller that serves one more kind has seen every change to the others.
    let witness = Kind::new("Fifth", "any-order");
    sync(world, &witness.bundle);
    witness.create(world).ready();
    for (crd_name, crd_writes) in expected {
        let writes = world.requests().into_iter().filter(|request| is_write(request) && request.name == crd_name);
        assert_eq!(Vec::from_iter(writes.map(|write| write.verb)), crd_writes, "{crd_name}");
    }
}

/// Every state of a release and of its bundle, through a late bundle, a bad image, a bad template, a fix and deletion.
fn eventful_life(name: &str) -> (Vec<Value>, Vec<Value>) {
    let scene = Scene::new(name);
    let bundles = Recording::start(scene.world, &format!("{API}/addonbundles?fieldSelector=metadata.name%3D{name}"));
    let parent = Parent::follow(scene.world, &format!("{API}/namespaces/{name}/addonreleases"), "app");
    let metadata = json!({"name": "app", "namespace": name});
    let release = json!({"apiVersion": "rollcall.dev/v1alpha1", "kind": "AddonRelease", "metadata": metadata, "spec": {"bundle": name}}).to_string();
    sync(scene.world, &release);
    parent.says("SourceNotReady", "does not exist");
    scene.bundle(&[("web.yaml", &deployment("web", "1", "nginx:does-not-exist"))]);
    parent.says("ManifestsNotReady", "ImagePullBackOff");
    scene.bundle_reason("RolledOut", "Progressing");
    scene.bundle(&[("web.yaml.tera", "{% if %}")]);
    parent.says("RenderFailed", "");
    scene.bundle_reason("Ready", "PackageInvalid");
    // A quick rollout may never be seen in progress.
    scene.bundle(&[("web.yaml", &deployment("web", "1", "nginx:does-not-exist"))]);
    parent.says("ManifestsNotReady", "ImagePullBackOff");
    scene.bundle(&[("web.yaml", &deployment("web", "1", "nginx"))]);
    let rolled_out = scene.bundle_reason("RolledOut", "RolledOut");
    parent.ready();
    assert_no_drift(scene.world, &release);
    parent.delete();
    let until_rolled_out = |states: Vec<Value>| {
        let last = states.iter().position(|state| state["status"] == rolled_out["status"])?;
        Some(states[..=last].to_vec())
    };
    (parent.history(), eventually("the recording", || until_rolled_out(bundles.states())))
}

/// The lines of a page's block scalar.
fn block(page: &str, key: &str) -> String {
    let text = read(page);
    let lines = text.split_once(&format!("{key}\n")).unwrap().1.lines();
    let indent = |line: &str| line.len() - line.trim_start().len();
    let depth = indent(lines.clone().next().unwrap());
    Vec::from_iter(lines.take_while(|line| line.is_empty() || indent(line) >= depth)).join("\n")
}

/// What the page's `healthCheckExprs` make of a bundle.
fn flux_gate(bundle: &Value) -> Health {
    let [current, failed] = ["current: >-", "failed: >-"].map(|key| block("docs/flux.md", key));
    let rule =
        json!({"apiVersion": "rollcall.dev/v1alpha1", "kind": "AddonBundle", "current": current, "failed": failed});
    let judge = Judge::with_rules(vec![serde_json::from_value(rule).unwrap()]);
    judge.judge(bundle, &Context::at(jiff::Timestamp::now())).health
}

#[test]
fn the_flux_gate_opens_only_once_the_bundle_is_rolled_out() {
    let (_, bundles) = eventful_life("flux-gate");
    assert_eq!(bundles.iter().position(|bundle| flux_gate(bundle) == Health::Current), Some(bundles.len() - 1));
}

/// The conventions by which Flux judges a custom resource that it has no expression for.
fn kstatus(object: &Value) -> Health {
    let is = |type_, status| condition(object, type_)["status"] == status;
    match () {
        () if object["status"]["observedGeneration"] != object["metadata"]["generation"] => Health::InProgress,
        () if is("Reconciling", "True") => Health::InProgress,
        () if is("Stalled", "True") => Health::Failed,
        () if is("Ready", "True") => Health::Current,
        () => Health::InProgress,
    }
}

/// Parents and their bundle as a bad change waits for its stage, fails and is taken back, each with its right health.
fn failed_change(name: &str) -> Vec<(Value, Health)> {
    let scene = Scene::new(name);
    let publish = |image| scene.bundle(&[("web.yaml.tera", &deployment("{{ parent.name }}", "1", image))]);
    let patch = |patch| scene.world.request("PATCH", &format!("{API}/addonbundles/{name}"), &patch).unwrap();
    publish("nginx");
    patch(json!({"spec": {"rollout": {"stages": [{"name": "all", "approval": true}]}}}));
    let [held, back] = [("held", "Hold"), ("back", "Rollback")].map(|(name, on_failure)| {
        let parent = scene.release_named(name, json!({"history": 2, "onFailure": on_failure}));
        parent.ready();
        parent.set(json!({"deadline": "2s"}));
        parent.ready();
        parent
    });
    let mut states = vec![(scene.bundle_reason("RolledOut", "RolledOut"), Health::Current)];
    publish("nginx:does-not-exist");
    states.push((scene.bundle_reason("RolledOut", "AwaitingApproval"), Health::InProgress));
    states.push((held.now(), Health::Current));
    run(&mut scene.world.rollcall(&["rollout", "approve", name]), "").success();
    for (parent, reason) in [(&held, "DeadlineExceeded"), (&back, "RolledBack")] {
        parent.says(reason, "");
        states.push((parent.now(), Health::Failed));
    }
    states.push((scene.bundle_reason("RolledOut", "Halted"), Health::Failed));
    patch(json!({"metadata": {"annotations": {"rollcall.dev/abort": "1"}}}));
    states.push((scene.bundle_reason("RolledOut", "RolledBack"), Health::Failed));
    states
}

#[test]
fn flux_sees_a_failed_change_as_failed_and_a_waiting_stage_as_in_progress() {
    for (object, expected) in failed_change("flux-stages") {
        assert_eq!(kstatus(&object), expected, "{object:#}");
        assert!(object["kind"] != "AddonBundle" || flux_gate(&object) == expected, "{object:#}");
    }
}

fn lua(value: &Value) -> String {
    match value {
        Value::Null => "nil".to_owned(),
        Value::String(text) => format!("[==[{text}]==]"),
        Value::Array(items) => format!("{{{}}}", Vec::from_iter(items.iter().map(lua)).join(",")),
        Value::Object(map) => {
            format!(
                "{{{}}}",
                Vec::from_iter(map.iter().map(|(key, value)| format!("[{key:?}]={}", lua(value)))).join(",")
            )
        }
        scalar => scalar.to_string(),
    }
}

/// What the page's script says, as `HEALTH:MESSAGE`.
fn argo_cd(object: &Value) -> String {
    let script = block("docs/argo-cd.md", "health.lua: |");
    // Argo CD leaves out Lua's libraries.
    let program = format!(
        "obj = {}\nstring, table, math = nil\nlocal h = (function()\n{script}\nend)()\nio.write(h.status, ':', h.message)",
        lua(object)
    );
    run(Command::new("lua5.1").arg("-"), &program).success()
}

#[test]
#[ignore = "needs Debian's lua5.1"]
fn argo_cd_sees_a_failed_change_as_degraded_and_a_waiting_stage_as_progressing() {
    for (object, health) in failed_change("argo-stages") {
        let (verdict, message) = (argo_cd(&object), condition(&object, "Stalled")["message"].as_str());
        let expected = match health {
            Health::Current => "Healthy:".to_owned(),
            Health::Failed => format!("Degraded:{}", message.unwrap()),
            _ => "Progressing:stage all waits for".to_owned(),
        };
        assert!(verdict.starts_with(&expected), "{verdict}\n{object:#}");
    }
}

#[test]
#[ignore = "needs Debian's lua5.1"]
fn the_argo_cd_script_follows_real_statuses() {
    let (parents, bundles) = eventful_life("argo-health");
    for (states, expected) in [
        (parents, &["Progressing", "Degraded", "Progressing", "Healthy", "Progressing"][..]),
        (bundles, &["Progressing", "Degraded", "Progressing", "Healthy"]),
    ] {
        let verdicts = Vec::from_iter(states.iter().map(argo_cd));
        let mut healths = Vec::from_iter(verdicts.iter().map(|verdict| verdict.split_once(':').unwrap().0));
        healths.dedup();
        assert_eq!(healths, expected, "{verdicts:#?}");
        assert!(verdicts.iter().any(|verdict| verdict.starts_with("Degraded:") && verdict.contains("web.yaml.tera:1")));
    }
}
