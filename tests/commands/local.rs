//! `--local`, on clusters that have no controller.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use super::{Running, account, assert_ends, folder, rollcall};
use crate::support::command::{self, PROGRAMS, assert_contains, run};
use crate::support::parent::condition;
use crate::support::scene::{API, Scene, config_map, deployment};
use crate::support::world::{World, eventually, is_write, until};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/chart");

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn from_the_sandbox_to_a_ready_chart_is_the_one_command_that_the_readme_shows() {
    assert!(PROGRAMS.join("helm").is_file());
    let first_screen = Vec::from_iter(include_str!("../../README.md").lines().take(30));
    let line = first_screen.iter().find_map(|line| line.strip_prefix("$ rollcall install ")).unwrap();
    let mut sandbox = command::rollcall(&["sandbox"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let export = BufReader::new(sandbox.stdout.take().unwrap()).lines().next().unwrap().unwrap();

    let mut install = command::rollcall(&["install"]);
    install.args(line.split(' ')).current_dir(env!("CARGO_MANIFEST_DIR")).env_remove("ROLLCALL_HELM").env("PATH", "");
    let output = install.env("KUBECONFIG", export.strip_prefix("export KUBECONFIG=").unwrap()).output();
    let _ = (sandbox.kill(), sandbox.wait());
    let output = output.unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    for line in printed.lines() {
        // The time in brackets varies.
        assert_contains(&first_screen.join("\n"), line.split(" (").next().unwrap());
    }
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn a_whole_life_without_a_controller_and_then_one_takes_over_with_no_write() {
    let world = World::bare();
    let scene = Scene::within(&world, "shop");
    let web = |more: &str| rollcall(&scene, &format!("install {CHART} --name web {more}"), "");
    assert_ends(&web(""), 2, &["there is no controller", "--local"]);
    assert_ends(&web("--local --no-wait"), 2, &["cannot be used with"]);
    assert_ends(&web("--local --set replicas=1"), 0, &["CRDs created", "AddonRelease shop/web is ready"]);

    // Nothing else is touched, though this one is waiting to be installed.
    scene.bundle(&[("a.yaml", &config_map("waiting", "1"))]);
    let waiting = scene.release(json!({}));
    let broken = "--local --set image=nginx:does-not-exist --timeout 15s";
    assert_ends(&web(broken), 1, &["ImagePullBackOff", "until the next command with --local"]);
    assert_ends(&rollcall(&scene, "rollback web --local", ""), 0, &["goes back to", "is ready"]);
    assert_ends(&web("--local --reset-values --set replicas=2"), 0, &["is ready"]);
    assert_eq!(scene.find("Deployment", "web")["status"]["availableReplicas"], 2);

    // The stored status still says Ready.
    scene.delete("Service", "web");
    assert_ends(&rollcall(&scene, "status ar/web", ""), 1, &["no controller keeps", "does not exist"]);
    assert_ends(&rollcall(&scene, "wait ar/web --timeout 0", ""), 1, &["no longer is"]);
    assert_ends(&web("--local"), 0, &["unchanged", "is ready"]);
    assert!(scene.get("Service", "web").is_some());
    assert_ends(&rollcall(&scene, "suspend web --local", ""), 0, &["is suspended"]);
    assert_ends(&rollcall(&scene, "resume web --local", ""), 0, &["is ready"]);
    assert_eq!(waiting.now()["status"], json!({"observedGeneration": -1}));
    assert_eq!(world.get(&format!("{API}/addonbundles/shop")).unwrap()["status"]["conditions"], json!(null));
    waiting.delete();
    world.kubectl("delete addonbundle shop");

    let plain = folder(&[("a.yaml", &config_map("plain", "1"))]);
    let plain = format!("install {} --name plain", plain.path().display());
    Running::start(&scene, &format!("{plain} --api example.org/v1/Plain"), "").says("or use --local");
    assert_ends(&rollcall(&scene, &format!("{plain} --local"), ""), 0, &["Plain shop/plain is ready"]);
    assert_ends(
        &rollcall(&scene, &format!("install {CHART} --name gone --local --state-namespace shop"), ""),
        0,
        &["is ready"],
    );
    assert_ends(&rollcall(&scene, "uninstall gone --yes --local", ""), 0, &["is uninstalled"]);
    assert_eq!(
        (scene.get("Deployment", "gone"), scene.list("Secret")),
        (None, Vec::new()),
        "its stored state goes too"
    );
    let bundle = world.get(&format!("{API}/addonbundles/web")).unwrap();
    assert_eq!(condition(&bundle, "RolledOut")["status"], "True");

    let writes =
        || world.requests().into_iter().filter(|it| is_write(it) && it.resource != "leases").collect::<Vec<_>>();
    let before = writes().len();
    let controller = world.controller(&["--leader-elect", "--lease-duration", "120"]);
    controller.until_idle(2);
    assert_eq!(writes()[before..], []);
    assert_eq!(controller.metric("rollcall_builds_total"), 0.0, "it takes the render that the command stored");
    assert_ends(&web("--local --set replicas=3"), 0, &["A controller holds Lease default/rollcall", "is ready"]);
    assert_eq!(controller.metric("rollcall_builds_total"), 1.0);
}

#[test]
fn commands_for_one_parent_take_turns_and_leave_no_lease() {
    let world = World::new();
    let scene = Scene::within(&world, "turns");
    let package = folder(&[("a.yaml.tera", &deployment("app", "1", "app:{{ values.tag }}"))]);
    let start = |more: &str, values: &str| {
        Running::start(&scene, &format!("install {} --name app --local -f - {more}", package.path().display()), values)
    };
    let waits_for = |holder: &Running| format!("_pid{}_", holder.process.id());
    let leases = || -> Vec<Value> {
        let list = world.get("/apis/coordination.k8s.io/v1/namespaces/turns/leases").unwrap();
        list["items"].as_array().unwrap().clone()
    };
    let values = || world.get(&format!("{API}/namespaces/turns/addonreleases/app")).unwrap()["spec"]["values"].take();

    let mut first = start("", "{tag: does-not-exist, a: 1}");
    first.says("ImagePullBackOff");
    let held = leases().remove(0);
    let mut second = start("", "{b: 2}");
    second.says(&waits_for(&first));
    let mut third = start("--state-namespace turns", "{tag: '1', c: 3}");
    third.says(&waits_for(&first));
    third.signal("STOP");
    let other = folder(&[("a.yaml", &config_map("other", "1"))]);
    let other = rollcall(&scene, &format!("install {} --name other --local", other.path().display()), "");
    assert!(other.code == 0 && !other.stderr.contains("another command"), "{other:?}");
    assert_eq!(values(), json!({"tag": "does-not-exist", "a": 1}), "one that waits must write nothing");

    first.signal("INT");
    assert_ends(&first.end(), 130, &["may be half changed"]);
    let taken = eventually("the second command's Lease", || leases().pop());
    assert_ne!(taken["metadata"]["uid"], held["metadata"]["uid"], "it must be released, and not expire");
    second.says("ImagePullBackOff");

    // To the next command, one that is frozen is like one that was killed.
    second.signal("STOP");
    third.signal("CONT");
    assert_ends(&third.end(), 0, &[&waits_for(&second), "is in namespace rollcall-system", "is ready"]);
    assert_eq!(values(), json!({"tag": "1", "a": 1, "b": 2, "c": 3}), "each must start from what the last has left");
    let applies = || world.requests().into_iter().filter(|it| is_write(it) && it.resource == "deployments").count();
    let before = applies();
    second.signal("CONT");
    assert_eq!((second.end().code, applies(), leases()), (1, before, Vec::new()));
}

#[test]
fn first_installs_at_once_all_succeed_and_one_that_never_gets_its_turn_changes_nothing() {
    let world = World::new();
    let scene = Scene::within(&world, "racing");
    let package = folder(&[("a.yaml.tera", &deployment("app", "1", "app:{{ values.tag }}"))]);
    let line = |more: &str| format!("install {} --name app --local {more}", package.path().display());
    let racers = ["a", "b", "c"].map(|key| Running::start(&scene, &line(&format!("--set tag=x --set {key}=1")), ""));
    racers.into_iter().for_each(|racer| assert_ends(&racer.end(), 0, &["is ready"]));
    let spec = || world.get(&format!("{API}/namespaces/racing/addonreleases/app")).unwrap()["spec"].take();
    assert_eq!(spec()["values"], json!({"tag": "x", "a": 1, "b": 1, "c": 1}));

    let mut stuck = Running::start(&scene, &line("--set tag=does-not-exist"), "");
    stuck.says("ImagePullBackOff");
    let before = spec();
    assert_ends(&rollcall(&scene, "rollback app --local --timeout 1s", ""), 1, &["nothing was changed", "or stop it"]);
    assert_eq!(spec(), before);
}

#[test]
fn it_has_the_users_rights_and_no_more() {
    let world = World::new();
    let scene = Scene::within(&world, "team");
    let kubeconfig = account(&scene, "dev", "*", "configmaps,addonreleases,addonreleases/status,events");
    let install = |text: &str, more: &str| {
        let package = folder(&[("a.yaml", text)]);
        let line = format!(
            "install {} --name app --local --kubeconfig {} {more}",
            package.path().display(),
            kubeconfig.display()
        );
        rollcall(&scene, &line, "")
    };
    let grant = |name: &str, verbs: &str, resources: &str| {
        world.kubectl(&format!("create clusterrole {name} --verb={verbs} --resource={resources}"));
        world.kubectl(&format!("create clusterrolebinding {name} --clusterrole={name} --serviceaccount=team:dev"));
        let (verb, resource) = (verbs.split(',').next().unwrap(), resources.split(',').next().unwrap());
        let ask = format!("auth can-i {verb} {resource} --as system:serviceaccount:team:dev");
        until(name, || run(world.program("kubectl").args(ask.split(' ')), "").code == 0);
    };
    grant("reader", "get,list,watch", "customresourcedefinitions,addonbundles,clusteraddonreleases");
    assert_ends(&install(&config_map("a", "1"), ""), 2, &["you may not: patch addonbundles/status"]);
    assert_eq!(world.get(&format!("{API}/addonbundles/app")), None);

    grant("publisher", "create,patch", "addonbundles,addonbundles/status");
    assert_ends(
        &install(&config_map("a", "1"), "--history 0"),
        0,
        &["is not locked", "create leases in team", "AddonRelease team/app is ready"],
    );
    let secret = config_map("a", "1") + "---\n{apiVersion: v1, kind: Secret, metadata: {name: b}}";
    assert_ends(&install(&secret, "--timeout 15s"), 1, &["secrets", "forbidden"]);
    assert_eq!(scene.get("Secret", "b"), None);
    assert!(world.requests().iter().all(|request| request.user == "system:serviceaccount:team:dev"));

    world
        .request(
            "PATCH",
            &format!("{API}/addonbundles/app"),
            &json!({"spec": {"rollout": {"stages": [{"name": "all"}]}}}),
        )
        .unwrap();
    assert_ends(&install(&secret, ""), 2, &["rolls out in stages, which needs a controller"]);
}
