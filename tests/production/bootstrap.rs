//! `rollcall bootstrap`, `rollcall check`, the chart, and the files of a release.

use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::deploy::{DEPLOYMENT, start};
use super::{ROOT, read};
use crate::support::command::{PROGRAMS, assert_contains, assert_ends, rollcall, run};
use crate::support::scene::{Scene, config_map};
use crate::support::world::{Controller, World, until};

const PLACEHOLDER: &str = "registry.example.com/rollcall:0.1.0";

#[test]
fn bootstrap_installs_upgrades_and_removes_and_check_follows() {
    let world = World::bare();
    let command = |line: &str| run(&mut world.rollcall(&Vec::from_iter(line.split(' '))), "");
    let pod = || world.get(DEPLOYMENT).unwrap()["spec"]["template"]["spec"].take();
    assert_ends(&command("check"), 1, &["✓ Kubernetes: v1.34", "✗ CRDs: not installed", "✗ Leader: no controller"]);
    assert_ends(&command("bootstrap"), 2, &["--image"]);
    world.kubectl(
        "create clusterrolebinding rollcall-controller --clusterrole=rollcall-controller --serviceaccount=ops:rollcall",
    );
    for line in ["bootstrap --image r:1", "bootstrap --remove"] {
        assert_ends(&command(line), 2, &["ClusterRoleBinding rollcall-controller is for another account"]);
    }
    world.kubectl("delete clusterrolebinding rollcall-controller");

    let settings = "--env HTTPS_PROXY=http://proxy:3128 --image-pull-secret login --replicas 1";
    assert_ends(
        &command(&format!("bootstrap --image r:does-not-exist {settings} --timeout 15s")),
        1,
        &["ImagePullBackOff"],
    );
    assert_ends(&command("check"), 1, &["✓ CRDs", "✗ Controller", "ImagePullBackOff", "✓ Rights"]);
    assert_ends(
        &command("bootstrap --image r:1 --env NO_PROXY=a,b"),
        0,
        &["Deployment rollcall-system/rollcall is ready"],
    );
    let env = json!([{"name": "HTTPS_PROXY", "value": "http://proxy:3128"}, {"name": "NO_PROXY", "value": "a,b"}]);
    assert_eq!((&pod()["containers"][0]["env"], &pod()["imagePullSecrets"]), (&env, &json!([{"name": "login"}])));

    let mut without_programs = rollcall(&[]);
    without_programs.env("PATH", "").env("ROLLCALL_HELM", "absent").env("ROLLCALL_KUSTOMIZE", "absent");
    let shard = ["--leader-elect", "--lease-duration", "600", "--selector", "shard=bare"];
    let mut bare = Controller::start_command(without_programs, world.sandbox.kubeconfig(), &shard);
    bare.until_idle(0);
    assert_ends(&command("check"), 1, &["✗ Its programs: missing helm, kustomize, git, ssh, ssh-keygen"]);
    bare.signal("TERM");
    until("the shard to stop", || bare.exit_code().is_some());

    let controller = start(&world, &pod()["containers"][0]);
    let scene = Scene::within(&world, "shop");
    scene.bundle(&[("a.yaml", &config_map("a", "1"))]);
    let parent = scene.release(json!({}));
    parent.ready();
    assert_contains(&command("check").stdout, "holds Lease rollcall-system/rollcall, and is version 0.1.0");
    assert_ends(
        &command("bootstrap --remove"),
        2,
        &["nothing was removed", "AddonRelease shop/app", "AddonBundle shop"],
    );
    drop(controller);

    world.kubectl("delete clusterrolebinding rollcall-controller");
    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/addonreleases.rollcall.dev";
    let change_fields = |fields: Value| {
        let mut versions = world.get(crd).unwrap()["spec"]["versions"].take();
        json_patch::merge(&mut versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"], &fields);
        world.request("PATCH", crd, &json!({"spec": {"versions": versions}})).unwrap();
    };
    change_fields(json!({"deadline": null}));
    until("the binding's loss to count", || command("check").stdout.contains("may not: list addonbundles"));
    assert_ends(
        &command("check"),
        1,
        &["✗ CRDs: older than this command's, without v1alpha1/AddonRelease.spec.deadline"],
    );
    change_fields(json!({"future": {"type": "string"}}));
    assert_ends(&command("bootstrap --image r:2"), 2, &["spec.future would be lost"]);
    assert_ends(&command("bootstrap --image r:2 --force"), 0, &["is ready"]);
    assert_contains(&command("check").stdout, "✓ CRDs");

    let narrowed =
        r#"[{"op":"add","path":"/spec/template/spec/containers/0/args/-","value":"--watch-namespace=shop"}]"#;
    world.kubectl(&format!("-n rollcall-system patch deployment rollcall --type=json -p {narrowed}"));
    assert_ends(&command("bootstrap --image r:3"), 2, &["--watch-namespace=shop", "--force"]);
    assert_ends(
        &command("bootstrap --remove --keep-crds --force"),
        0,
        &["Deployment rollcall-system/rollcall deleted"],
    );
    assert_eq!(world.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/rollcall-controller"), None);
    assert!(scene.get("ConfigMap", "a").is_some() && parent.now()["status"]["healthy"] == true);

    assert_ends(&command("uninstall app -n shop --yes --local"), 0, &["is uninstalled"]);
    world.kubectl("delete addonbundle shop");
    assert_ends(&command("bootstrap --remove"), 0, &["addonbundles.rollcall.dev deleted"]);
    until("the CRDs to go", || world.get(crd).is_none());
    assert!(world.get("/api/v1/namespaces/rollcall-system").is_some());
    assert_ends(&command("bootstrap --remove"), 0, &[]);
}

/// The objects of a YAML stream, in a fixed order.
fn objects(yaml: &str) -> Vec<Value> {
    let mut objects: Vec<Value> =
        serde_json::from_str(&run(&mut rollcall(&["render", "-", "-o", "json"]), yaml).success()).unwrap();
    objects.sort_by_key(|object| (object["kind"].to_string(), object["metadata"]["name"].to_string()));
    objects
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn kustomize_the_chart_and_bootstrap_give_the_same_objects() {
    let program = |name: &str, line: &str| {
        run(
            Command::new(PROGRAMS.join(name)).args(line.split(' ')).current_dir(ROOT).env("KUBECONFIG", "/nonexistent"),
            "",
        )
    };
    let printed = |more: &str| {
        let line = format!("bootstrap --print --image {PLACEHOLDER}{more}");
        objects(&run(&mut rollcall(&Vec::from_iter(line.split(' '))), "").success())
    };
    assert_eq!(printed(""), objects(&program("kubectl", "kustomize deploy").success()));

    let helm = |more: &str| program("helm", &format!("template rollcall deploy --include-crds{more}"));
    let mut expected = printed(" --replicas 3 --env A=10000000 --env B=x --image-pull-secret login");
    expected.retain(|object| object["kind"] != "Namespace");
    let values =
        format!(" --set image={PLACEHOLDER},replicas=3,env.B=x,imagePullSecrets={{login}} --set-json env.A=10000000");
    assert_eq!(objects(&helm(&format!("{values} -n rollcall-system")).success()), expected);
    assert!(!helm(&format!("{values} -n other")).success().contains("namespace: rollcall-system"));
    assert_ends(&helm(""), 1, &["set image to the controller's image"]);
    assert_contains(
        &read("deploy/Chart.yaml"),
        &format!("\nversion: {0}\nappVersion: {0}\n", env!("CARGO_PKG_VERSION")),
    );
}

#[test]
fn a_release_has_an_archive_a_checksum_and_a_krew_entry_for_each_platform() {
    let folder = tempfile::tempdir().unwrap();
    let release =
        |line: &str| run(Command::new(format!("{ROOT}/.ci/release")).args(line.split(' ')).current_dir(&folder), "");
    let platforms = ["linux-amd64", "linux-arm64", "darwin-amd64", "darwin-arm64"];
    for platform in platforms {
        assert_ne!(release("index https://example.com/r out").code, 0, "{platform} is not built yet");
        std::fs::write(folder.path().join("binary"), platform).unwrap();
        release(&format!("archive {platform} binary out")).success();
        assert_contains(&read(".github/workflows/release.yaml"), &format!("platform: {platform}"));
    }
    release("index https://example.com/r out").success();
    let out = folder.path().join("out");
    run(Command::new("sha256sum").args(["--check", "--strict", "SHA256SUMS"]).current_dir(&out), "").success();
    let plugin = objects(&std::fs::read_to_string(out.join("rollcall.yaml")).unwrap()).remove(0);
    assert_eq!(plugin["spec"]["version"], concat!("v", env!("CARGO_PKG_VERSION")));
    assert_eq!(plugin["spec"]["platforms"].as_array().unwrap().len(), platforms.len());
    for (entry, platform) in plugin["spec"]["platforms"].as_array().unwrap().iter().zip(platforms) {
        let archive = out.join(entry["uri"].as_str().unwrap().strip_prefix("https://example.com/r/").unwrap());
        assert_eq!(entry["sha256"], format!("{:x}", Sha256::digest(std::fs::read(&archive).unwrap())));
        let (os, arch) = platform.split_once('-').unwrap();
        assert_eq!(entry["selector"]["matchLabels"], json!({"os": os, "arch": arch}));
        assert_eq!(
            run(Command::new("tar").arg("-xOzf").arg(archive).arg(entry["bin"].as_str().unwrap()), "").success(),
            platform
        );
    }
}
