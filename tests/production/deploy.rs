//! deploy/, applied as the docs say, with the controller run on its account and with its Deployment's arguments.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Stdio;

use serde_json::{Value, json};

use super::{ROOT, kubeconfig_of, read};
use crate::sources::servers::git;
use crate::support::command::{assert_contains, rollcall, run};
use crate::support::parent::Parent;
use crate::support::scene::{API, Scene, config_map, deployment};
use crate::support::world::{Controller, World, until};

pub(super) const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/rollcall-system/deployments/rollcall";

/// Returns the controller's container, once its pods have been admitted.
fn install(world: &World, folder: &str) -> Value {
    let output =
        run(world.program("kubectl").args(["apply", "--warnings-as-errors", "-k"]).arg(format!("{ROOT}/{folder}")), "");
    output.success();
    world.until_established("--all");
    until("the controller's pods", || world.get(DEPLOYMENT).unwrap()["status"]["availableReplicas"] == 2);
    world.get(DEPLOYMENT).unwrap()["spec"]["template"]["spec"]["containers"][0].take()
}

/// No container runs on the sandbox, so this stands in for the pod.
pub(super) fn start(world: &World, container: &Value) -> Controller {
    let args = container["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
    let given_by_harness = ["controller", "--listen=:8080", "--log-format=json"];
    let (given, mut args): (Vec<_>, Vec<_>) = args.partition(|arg| given_by_harness.contains(arg));
    assert_eq!((given, &container["ports"][0]["containerPort"]), (given_by_harness.to_vec(), &json!(8080)));
    args.extend(["-n", "rollcall-system", "--lease-duration", "60"]);
    let controller = Controller::start(&kubeconfig_of(world, "rollcall-system", "rollcall"), &args);
    for probe in ["livenessProbe", "readinessProbe"] {
        until(probe, || controller.http(container[probe]["httpGet"]["path"].as_str().unwrap()).0 == 200);
    }
    controller
}

fn may(world: &World, user: &str, action: &str) -> bool {
    world.try_kubectl(&format!("auth can-i --as={user} {action}"), "").stdout.trim() == "yes"
}

#[test]
fn the_committed_crds_are_what_the_code_prints() {
    let printed = run(&mut rollcall(&["crds"]), "").success();
    assert!(read("deploy/crds/crds.yaml") == printed, "run: cargo run -- crds > deploy/crds/crds.yaml");
}

#[test]
fn deploy_serves_a_cluster() {
    let world = World::bare();
    a_controller_that_cannot_work_is_alive_and_not_ready(&world);

    let container = install(&world, "deploy");
    let namespace = world.get("/api/v1/namespaces/rollcall-system").unwrap();
    assert_eq!(namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"], "restricted");
    let mut controller = start(&world, &container);

    // Rights that the controller hands on, and an account that it acts as, need more than the usual verbs.
    let scene = Scene::within(&world, "shop");
    let role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: scraper}, \
                rules: [{nonResourceURLs: [/metrics], verbs: [get]}]}";
    scene.bundle_with("rights", json!({"source": {"files": {"role.yaml": role}}}));
    let cluster_parent = scene.cluster_release(json!({"bundle": "rights"}));
    cluster_parent.ready();
    cluster_parent.delete();
    scene.kubectl("create rolebinding deployer --clusterrole=edit --serviceaccount=shop:default");
    scene.bundle(&[("all.yaml.tera", &(config_map("a", "1") + &deployment("web", "1", "nginx:{{ values.tag }}")))]);
    let parent = scene.release(json!({"serviceAccountName": "default", "values": {"tag": "1"}}));
    parent.ready();

    metrics_follow_the_parent(&scene, &controller, &parent);
    every_metric_is_documented_and_a_failed_change_has_its_own(&world, &controller);
    people_get_only_the_roles_that_they_are_given(&scene);

    controller.signal("TERM");
    until("the controller to stop", || controller.exit_code().is_some());
    assert_eq!(controller.exit_code(), Some(0));
    let log: Vec<Value> = controller.log().lines().map(|line| line.parse().unwrap()).collect();
    assert!(log.iter().all(|line| ["timestamp", "level", "message"].iter().all(|key| line[key].is_string())));
    assert!(
        log.iter().any(|line| line["reason"] == "ManifestsNotReady" && line["parent"] == "AddonRelease shop/app"),
        "{log:#?}"
    );
}

fn a_controller_that_cannot_work_is_alive_and_not_ready(world: &World) {
    let no_rights = kubeconfig_of(world, "default", "default");
    a_port_alone_is_served_on_both_ip_versions(world);
    for (controller, complaint) in [
        (world.controller(&[]), "install the CRD"),
        (Controller::start(&no_rights, &["--leader-elect"]), "cannot take the lease"),
    ] {
        until(complaint, || controller.log().contains(complaint));
        assert_eq!(["/healthz", "/readyz", "/metrics", "/"].map(|path| controller.http(path).0), [200, 503, 200, 404]);
    }
}

fn a_port_alone_is_served_on_both_ip_versions(world: &World) {
    let mut command = world.rollcall(&["controller", "--listen", ":0", "--log-format", "json"]);
    let mut process = command.env_remove("RUST_LOG").stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
    let address = log.find_map(|line| line.parse::<Value>().ok()?["address"].as_str()?.parse::<SocketAddr>().ok());
    let hosts = ["127.0.0.1", "::1"];
    let served = hosts.map(|host| address.is_some_and(|address| TcpStream::connect((host, address.port())).is_ok()));
    let _ = (process.kill(), process.wait());
    assert_eq!(served, hosts.map(|host| TcpListener::bind((host, 0)).is_ok()), "each version that this machine has");
}

fn metrics_follow_the_parent(scene: &Scene<'_>, controller: &Controller, parent: &Parent<'_>) {
    let shows = |line: &str| until(line, || controller.http("/metrics").1.lines().any(|shown| shown == line));
    let labels = r#"{kind="AddonRelease",namespace="shop",name="app",bundle="shop"}"#;
    shows(&format!("rollcall_parent_ready{labels} 1"));
    shows(r#"rollcall_children{health="Current"} 2"#);
    shows(r#"rollcall_children{health="Failed"} 0"#);
    shows(r#"rollcall_bundle_ready{bundle="shop"} 1"#);
    shows(r#"rollcall_requests_total{verb="apply",code="201"} 3"#);
    shows("rollcall_leader 1");

    parent.set(json!({"values": {"tag": "does-not-exist"}}));
    parent.says("ManifestsNotReady", "ImagePullBackOff");
    shows(&format!("rollcall_parent_ready{labels} 0"));
    shows(r#"rollcall_children{health="Current"} 1"#);
    scene.bundle(&[("all.yaml.tera", "{% if %}")]);
    shows(&format!("rollcall_parent_stalled{labels} 1"));
    shows(r#"rollcall_bundle_ready{bundle="shop"} 0"#);
    parent.delete();
    until("the parent's series to go", || !controller.http("/metrics").1.contains(labels));
}

fn every_metric_is_documented_and_a_failed_change_has_its_own(world: &World, controller: &Controller) {
    let (scene, root) = (Scene::within(world, "staged"), tempfile::tempdir().unwrap());
    let repository = root.path().join("staged");
    std::fs::create_dir(&repository).unwrap();
    let push = |image: &str| {
        std::fs::write(repository.join("web.yaml.tera"), deployment("{{ parent.name }}", "1", image)).unwrap();
        git::commit(&repository);
    };
    push("nginx");
    let source = json!({"git": {"url": format!("{}/staged", git::daemon(root.path()))}});
    let (tenants, rollout) = (json!({"namespaces": ["staged"]}), json!({"stages": [{"name": "all"}]}));
    scene.bundle_with("staged", json!({"source": source, "interval": "1s", "tenants": tenants, "rollout": rollout}));
    let parents = [("held", "Hold"), ("back", "Rollback")].map(|(name, on_failure)| {
        let parent = scene.release_named(name, json!({"history": 2, "onFailure": on_failure}));
        parent.ready();
        parent.set(json!({"deadline": "2s"}));
        parent.ready();
        parent
    });
    push("nginx:does-not-exist");

    let alerts = read("deploy/monitoring/alerts.yaml");
    for (metric, labels, selector) in [
        (
            "parent_change_failed",
            r#"kind="AddonRelease",namespace="staged",name="held",bundle="staged",reason="DeadlineExceeded""#,
            r#"reason="DeadlineExceeded""#,
        ),
        (
            "parent_change_failed",
            r#"kind="AddonRelease",namespace="staged",name="back",bundle="staged",reason="RolledBack""#,
            r#"reason="RolledBack""#,
        ),
        ("bundle_rollout", r#"bundle="staged",phase="Halted""#, r#"phase=~"Halted|RolledBack""#),
    ] {
        let line = format!("rollcall_{metric}{{{labels}}} 1");
        until(&line, || controller.http("/metrics").1.lines().any(|shown| shown == line));
        assert_contains(&alerts, &format!("rollcall_{metric}{{{selector}}}"));
    }
    let (text, documents) = (controller.http("/metrics").1, alerts + &read("docs/operations.md"));
    let words = documents.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("rollcall_")).for_each(|name| assert_contains(&text, &format!("\n{name}")));
    text.lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
        .for_each(|name| assert_contains(&documents, name));
    drop(parents);
}

fn people_get_only_the_roles_that_they_are_given(scene: &Scene<'_>) {
    scene.kubectl("create rolebinding owner --clusterrole=admin --user=owner");
    scene.kubectl("create rolebinding editor --clusterrole=rollcall-editor --user=editor");
    until("the view role to be aggregated", || may(scene.world, "owner", "-n shop list addonreleases"));
    until("the editor's binding", || may(scene.world, "editor", "-n shop create addonreleases"));
    for (user, action) in [
        ("owner", "-n shop create addonreleases"),
        ("editor", "-n shop patch addonreleases --subresource=status"),
        ("editor", "create clusteraddonreleases"),
        ("editor", "create addonbundles"),
    ] {
        assert!(!may(scene.world, user, action), "{user}: {action}");
    }
}

#[test]
fn the_namespaced_overlay_serves_one_namespace_with_a_role() {
    let world = World::bare();
    let (scene, elsewhere) = (Scene::within(&world, "shop"), Scene::within(&world, "elsewhere"));
    let _controller = start(&world, &install(&world, "deploy/namespaced"));
    assert!(!may(&world, "system:serviceaccount:rollcall-system:rollcall", "-n elsewhere get configmaps"));

    let claim = "---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, \
                 spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}\n";
    let template = config_map("a", "1") + &deployment("web", "1", "nginx:{{ values.tag }}") + claim;
    scene.bundle(&[("all.yaml.tera", &template)]);
    let unserved = [elsewhere.release(json!({"bundle": "shop"})), scene.cluster_release(json!({}))];
    scene.apply(
        "{apiVersion: v1, kind: Secret, metadata: {name: values}, stringData: {values.yaml: 'tag: does-not-exist'}}",
    );
    let parent = scene.release(json!({"valuesFrom": [{"kind": "Secret", "name": "values"}]}));
    parent.says("ManifestsNotReady", "ImagePullBackOff");
    scene.patch("Secret", "values", json!({"stringData": {"values.yaml": "tag: stable"}}));
    parent.ready();
    scene.patch("Deployment", "web", json!({"spec": {"replicas": 3}}));
    scene.find_where("Deployment", "web", |web| web["spec"]["replicas"] == 1);
    let bundle = scene.bundle_reason("Ready", "Loaded");
    assert_eq!(bundle["status"]["conditions"].as_array().unwrap().len(), 1, "it cannot vouch for RolledOut");

    let outside = config_map("b", "1").replace("  name: b", "  name: b\n  namespace: elsewhere");
    scene.bundle(&[("all.yaml.tera", &template), ("b.yaml", &outside)]);
    parent.set(json!({"serviceAccountName": "default", "valuesFrom": null, "values": {"tag": "stable"}}));
    parent.says("Forbidden", "--watch-namespace");
    parent.set(json!({"serviceAccountName": null}));
    parent.delete();
    assert_eq!((scene.get("ConfigMap", "a"), scene.get("Deployment", "web")), (None, None));

    // It may not create a CRD, and need not if that is committed.
    let kind = super::gitops::Kind::new("Stall", "shop");
    world.apply(&kind.crd);
    world.apply(&kind.bundle);
    kind.create(&world).ready();

    assert!(unserved.iter().all(|parent| parent.now()["status"] == json!({"observedGeneration": -1})));
    assert_eq!(world.get(&format!("{API}/addonbundles/shop")).unwrap()["metadata"]["finalizers"], Value::Null);
    assert_eq!(Vec::from_iter(world.requests().into_iter().filter(|request| request.code == 403)), []);
}
