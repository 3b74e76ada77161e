//! Real addons, unmodified, with nothing but `rollcall crds`, `rollcall pack` and kubectl.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::command::{assert_contains, rollcall, run};
use crate::support::parent::{Parent, Recording, is_stalled, message};
use crate::support::scene::{API, Scene};
use crate::support::world::{Controller, PATIENCE, World, is_write, until};

const KEPT_KINDS: [&str; 2] = ["CustomResourceDefinition", "Namespace"];

/// One addon, in a world of its own: its webhooks and APIServices have nothing behind them.
struct Addon<'a> {
    world: &'a World,
    name: &'static str,
    /// kubectl's flag for the manifests that name no namespace.
    namespace_flag: String,
    parent: Parent<'a>,
    controller: Option<Controller>,
}

impl<'a> Addon<'a> {
    /// `file` is without `.yaml`.
    fn install(world: &'a World, file: &'static str, namespace: Option<&str>) -> Self {
        let name = file.trim_end_matches(".old");
        let addon = Self {
            world,
            name,
            namespace_flag: namespace.map(|namespace| format!("-n {namespace}")).unwrap_or_default(),
            parent: Parent::follow(world, &format!("{API}/clusteraddonreleases"), name),
            controller: Some(world.controller(&[])),
        };
        addon.offer(file);
        let mut release = json!({"apiVersion": "rollcall.dev/v1alpha1", "kind": "ClusterAddonRelease"});
        release["metadata"] = json!({"name": name});
        release["spec"] = match namespace {
            Some(namespace) => json!({"bundle": name, "targetNamespace": namespace, "createNamespace": true}),
            None => json!({"bundle": name}),
        };
        world.apply(&release.to_string());
        addon
    }

    fn offer(&self, file: &str) {
        let bundle = run(&mut rollcall(&["pack", &manifests(file), "--name", self.name]), "").success();
        self.world.try_kubectl("apply --server-side -f -", &bundle).success();
    }

    #[track_caller]
    fn wait(&self, condition: &str, kind: &str) -> Value {
        let args = format!("wait --for=condition={condition} --timeout={}s {kind}/{}", PATIENCE.as_secs(), self.name);
        let (output, status) = (self.world.try_kubectl(&args, ""), self.parent.now()["status"].take());
        assert_eq!(output.code, 0, "{}{}", output.stderr, message(&status));
        status
    }

    /// Waits as a user would, and checks that every object of the file is a Current child.
    #[track_caller]
    fn ready(&self, objects: usize) {
        assert_eq!(self.wait("Ready", "clusteraddonrelease")["summary"], format!("{objects}/{objects}"));
    }

    /// Offers another release, and returns the objects of the former one that it removed.
    #[track_caller]
    fn move_to(&self, from: &str, to: &str) -> Vec<String> {
        let before = self.live(from);
        self.offer(to);
        let status = self.wait("RolledOut", "addonbundle");
        let (now, left) = (self.live(to), self.live(from));
        assert_eq!(status["summary"], format!("{0}/{0}", now.len()));
        for (id, uid) in now.iter().filter(|(id, _)| before.contains_key(*id)) {
            assert_eq!(before[id] != *uid, id.starts_with("Job/"), "{id}: Jobs, and only Jobs, are recreated");
        }
        before.into_keys().filter(|id| !left.contains_key(id)).collect()
    }

    /// The uids of the file's objects that exist, by `Kind/namespace/name`, as kubectl finds them.
    fn live(&self, file: &str) -> BTreeMap<String, String> {
        let args = format!("get --ignore-not-found -o json {} -f {}", self.namespace_flag, manifests(file));
        let list: Value = self.world.kubectl(&args).parse().unwrap_or_default();
        // A single object comes without a list.
        let objects =
            list["items"].as_array().cloned().unwrap_or_else(|| Vec::from_iter(list.is_object().then_some(list)));
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let entry = |object: &Value| {
            let [namespace, name, uid] = ["namespace", "name", "uid"].map(|field| text(&object["metadata"][field]));
            (format!("{}/{namespace}/{name}", text(&object["kind"])), uid)
        };
        objects.iter().map(entry).collect()
    }

    fn renders(&self) -> f64 {
        self.controller.as_ref().unwrap().metric("rollcall_renders_total")
    }

    /// Kills the controller, starts another, and checks that this one writes nothing.
    #[track_caller]
    fn restart_writes_nothing(&mut self) {
        let counts =
            json!({"total": 1, "updated": 1, "ready": u8::from(self.parent.now()["status"]["healthy"] == true)});
        until("the bundle's counts, whose writes are coalesced", || {
            self.world.get(&format!("{API}/addonbundles/{}", self.name)).unwrap()["status"]["parents"] == counts
        });
        Scene::within(self.world, &format!("before-{:08x}", fastrand::u32(..))).barrier();
        self.controller = None;
        let restarted = jiff::Timestamp::now();
        let parents = self.world.get(&format!("{API}/addonreleases")).unwrap()["items"].as_array().unwrap().len() + 1;
        self.controller.insert(self.world.controller(&[])).until_idle(parents);
        // Touching a child proves that this parent has had a whole reconcile, which is the chance to write.
        let children = self.parent.now()["status"]["children"].take();
        let account = children.as_array().unwrap().iter().find(|child| child["kind"] == "ServiceAccount").unwrap();
        let [namespace, name] = ["namespace", "name"].map(|field| account[field].as_str().unwrap());
        let touch = format!("annotate -n {namespace} serviceaccount {name} --overwrite touched={restarted}");
        self.controller.as_ref().unwrap().reconciles_after(1, || self.world.kubectl(&touch));
        Scene::within(self.world, &format!("after-{:08x}", fastrand::u32(..))).barrier();

        let writes =
            self.world.requests().into_iter().filter(|request| request.received > restarted && is_write(request));
        let writes: Vec<String> = writes.map(|request| request.uri).filter(|uri| !uri.contains("/barrier-")).collect();
        assert_eq!(writes, [""; 0]);
    }

    /// Deletes the parent, and checks that exactly the kept kinds stay.
    #[track_caller]
    fn delete(&self, file: &str) {
        let mut kept = self.live(file);
        kept.retain(|id, _| KEPT_KINDS.contains(&id.split('/').next().unwrap()));
        self.world.kubectl(&format!("delete --wait=false clusteraddonrelease/{}", self.name));
        self.parent.until_gone();
        assert_eq!(self.live(file), kept);
    }

    /// Waits until these are the only children that are not Current, and returns the status.
    #[track_caller]
    fn stuck_on(&self, kinds: &[&str], summary: &str) -> Value {
        let parent = self.parent.until(&format!("only {kinds:?} to be missing"), |parent| {
            let children = parent["status"]["children"].as_array().into_iter().flatten();
            let mut abnormal: Vec<&Value> = children.filter(|child| child["health"] != "Current").collect();
            abnormal.sort_by_key(|child| child["kind"].as_str());
            let is_explained = |child: &&Value| child["kind"] != "APIService" || child["health"] == "InProgress";
            parent["status"]["summary"] == summary
                && abnormal.iter().all(is_explained)
                && abnormal.iter().map(|child| child["kind"].as_str().unwrap()).eq(kinds.iter().copied())
        });
        assert!(!is_stalled(&parent["status"]) && parent["status"]["healthy"] == false, "{:#}", parent["status"]);
        parent["status"].clone()
    }
}

fn manifests(file: &str) -> String {
    super::path(&format!("addons/{file}.yaml")).to_str().unwrap().to_owned()
}

#[test]
#[ignore = "needs the corpus"]
fn local_path_provisioner() {
    let world = World::new();
    let mut addon = Addon::install(&world, "local-path-provisioner", None);
    addon.ready(9);
    addon.restart_writes_nothing();
    addon.delete("local-path-provisioner");
}

#[test]
#[ignore = "needs the corpus"]
fn argo_cd() {
    let world = World::new();
    let mut addon = Addon::install(&world, "argo-cd", Some("argocd"));
    addon.ready(60);
    assert_eq!(addon.live("argo-cd").len(), 59);
    addon.restart_writes_nothing();
    addon.delete("argo-cd");
    assert_eq!(world.get("/api/v1/namespaces/argocd").unwrap()["status"]["phase"], "Active");
}

#[test]
#[ignore = "needs the corpus"]
fn ingress_nginx() {
    let world = World::new();
    let jobs = Recording::start(&world, "/apis/batch/v1/jobs?");
    let runs = || {
        let uids = jobs.states().into_iter().map(|job| job["metadata"]["uid"].to_string());
        uids.collect::<std::collections::HashSet<_>>().len()
    };
    let mut addon = Addon::install(&world, "ingress-nginx", None);
    addon.ready(19);
    addon.restart_writes_nothing();
    assert_eq!(runs(), 2, "each Job runs once");

    assert_eq!(addon.move_to("ingress-nginx", "ingress-nginx.old"), [""; 0]);
    assert_eq!(addon.move_to("ingress-nginx.old", "ingress-nginx"), [""; 0]);
    addon.delete("ingress-nginx");
    assert_eq!(runs(), 6, "and once for each other release");
}

#[test]
#[ignore = "needs the corpus"]
fn metallb() {
    let world = World::new();
    let mut addon = Addon::install(&world, "metallb.old", None);
    addon.ready(24);
    addon.restart_writes_nothing();

    let removed = addon.move_to("metallb.old", "metallb");
    assert_eq!(removed, ["Secret/metallb-system/webhook-server-cert", "Service/metallb-system/webhook-service"]);
    addon.restart_writes_nothing();
    let removed = addon.move_to("metallb", "metallb.old");
    assert_eq!(
        removed,
        ["Secret/metallb-system/metallb-webhook-cert", "Service/metallb-system/metallb-webhook-service"]
    );
    addon.delete("metallb.old");
}

#[test]
#[ignore = "needs the corpus"]
fn kube_prometheus() {
    let world = World::new();
    let mut addon = Addon::install(&world, "kube-prometheus", None);
    // No operator runs, and nothing serves the metrics API.
    addon.stuck_on(&["APIService", "Alertmanager", "Prometheus"], "121/124");
    let text = message(&addon.parent.says("ManifestsNotReady", "service/prometheus-adapter"));
    assert_contains(&text, "monitoring.coreos.com/v1, Kind=Alertmanager/monitoring/main:it has no status yet");
    assert_contains(&text, "monitoring.coreos.com/v1, Kind=Prometheus/monitoring/k8s:it has no status yet");
    assert_eq!(addon.renders(), 1.0);
    addon.restart_writes_nothing();
    addon.delete("kube-prometheus");
}

#[test]
#[ignore = "needs the corpus"]
fn metrics_server() {
    let world = World::new();
    let mut addon = Addon::install(&world, "metrics-server", None);
    addon.stuck_on(&["APIService"], "8/9");
    let text = message(&addon.parent.says("ManifestsNotReady", "service/metrics-server"));
    assert!(text.starts_with("apiregistration.k8s.io/v1, Kind=APIService//v1beta1.metrics.k8s.io:"), "{text}");
    addon.restart_writes_nothing();
    addon.delete("metrics-server");
}
