use serde_json::json;

use super::{Running, account, assert_ends, folder, on_terminal, rollcall};
use crate::support::scene::{Scene, annotated, config_map, deployment};

#[test]
fn what_goes_and_what_is_kept_is_shown_first_and_is_what_happens() {
    let scene = Scene::new("cli-uninstall");
    let claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, \
                 spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";
    let kept = annotated(&config_map("kept", "1"), "rollcall.dev/keep: 'true'");
    let others = config_map("held", "1") + &kept + &deployment("web", "1", "nginx");
    scene.bundle(&[("claim.yaml", claim), ("others.yaml", &others)]);
    let parent = scene.release(json!({}));
    parent.ready();
    let run = |line: &str| rollcall(&scene, line, "");

    let plan = run("uninstall app --dry-run");
    let mut lines = Vec::from_iter(plan.stdout.lines());
    lines.sort_unstable();
    let expected = [
        "delete   ConfigMap cli-uninstall/held",
        "delete   Deployment cli-uninstall/web",
        "keep     ConfigMap cli-uninstall/kept",
        "keep     PersistentVolumeClaim cli-uninstall/data",
    ];
    assert_eq!((plan.code, lines), (0, expected.to_vec()), "{plan:?}");
    assert_ends(&run("uninstall app"), 2, &["2 to delete, 2 to keep.", "give --yes"]);
    assert_ends(&on_terminal(&scene, "uninstall app", "n\n"), 1, &["[y/N]", "nothing was deleted"]);
    parent.set(json!({"deletionPolicy": "Orphan"}));
    assert_ends(&run("uninstall app --dry-run"), 0, &["0 to delete, 4 to keep."]);
    parent.set(json!({"deletionPolicy": null}));
    assert!(parent.now()["metadata"]["deletionTimestamp"].is_null());

    scene.patch("ConfigMap", "held", json!({"metadata": {"finalizers": ["example.org/hold"]}}));
    assert_ends(&on_terminal(&scene, "uninstall app --no-wait", "y\n"), 0, &["is being deleted"]);
    let mut waiting = Running::start(&scene, "uninstall app", "");
    waiting.says("waits for the finalizer example.org/hold");
    assert_ends(&run("uninstall app --timeout 0"), 1, &["example.org/hold", "is still being deleted"]);
    scene.patch("ConfigMap", "held", json!({"metadata": {"finalizers": null}}));
    assert_ends(&waiting.end(), 0, &["cli-uninstall/app is uninstalled", "Bundle cli-uninstall has no parent left"]);
    let children =
        [("ConfigMap", "held"), ("Deployment", "web"), ("ConfigMap", "kept"), ("PersistentVolumeClaim", "data")];
    assert_eq!(children.map(|(kind, name)| scene.get(kind, name).is_some()), [false, false, true, true]);
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn delete_hooks_are_listed_and_a_user_who_cannot_see_the_children_may_still_uninstall() {
    let scene = Scene::new("cli-uninstall-chart");
    let chart = folder(&[("Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}")]);
    let hook = annotated(&config_map("{{ .Release.Name }}-bye", "1"), "helm.sh/hook: pre-delete");
    std::fs::create_dir(chart.path().join("templates")).unwrap();
    std::fs::write(chart.path().join("templates/all.yaml"), config_map("{{ .Release.Name }}", "1") + &hook).unwrap();
    let run = |line: &str| rollcall(&scene, line, "");
    for name in ["one", "two"] {
        run(&format!("install {} --name {name} --bundle cli-uninstall-chart", chart.path().display())).success();
    }
    let first = run("uninstall one --yes");
    assert_ends(&first, 0, &["Would run the pre-delete hook: ConfigMap", "one-bye", "1 to delete, 0 to keep."]);
    assert!(!first.stderr.contains("no parent left"), "{first:?}");

    let tenant = account(&scene, "tenant", "get,delete", "addonreleases");
    let second = run(&format!("uninstall two --yes --kubeconfig {}", tenant.display()));
    assert_ends(&second, 0, &["what would go cannot be shown", "is uninstalled"]);
    assert_eq!(scene.get("ConfigMap", "two"), None);
}
