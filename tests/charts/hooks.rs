//! A chart's hooks: in Helm's phases and order, once for each change, also across a crash.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::support::parent::{Parent, Recording, condition, is_stalled};
use crate::support::scene::{Scene, annotated, config_map, open_crd};
use crate::support::world::{Controller, World, is_write, until};

const SUCCEEDED: &str = "helm.sh/hook-delete-policy: 'before-hook-creation,hook-succeeded'";

/// A Job whose pod fails, or never ends, as the value of its own name says.
fn job(name: &str, phases: &str, more: &str) -> String {
    format!(
        "---
apiVersion: batch/v1
kind: Job
metadata:
  name: {name}
  annotations: {{helm.sh/hook: '{phases}', {more} }}
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 0
  template:
    metadata:
      annotations:
        note: '{{{{ .Values.note }}}}'
        {{{{- with .Values.{name} }}}}
        sandbox.rollcall.dev/fail: {{{{ . }}}}
        {{{{- end }}}}
    spec: {{restartPolicy: Never, containers: [{{name: main, image: busybox}}]}}
"
    )
}

fn hook(document: &str, phases: &str, more: &str) -> String {
    annotated(document, &format!("helm.sh/hook: '{phases}', {more} "))
}

/// A chart of these hooks and the ConfigMap `app`, which holds the value `note`.
fn chart(scene: &Scene<'_>, hooks: &[String], more: &[(&str, &str)]) {
    let mut files = json!({
        "Chart.yaml": "{apiVersion: v2, name: hooked, version: 1.0.0}",
        "values.yaml": "note: first",
        "templates/app.yaml": config_map("app", "{{ .Values.note }}"),
        "templates/hooks.yaml": hooks.concat(),
    });
    more.iter().for_each(|(path, text)| files[path] = (*text).into());
    let tenants = json!({"namespaces": [scene.name], "allow": ["chartValues"]});
    scene.bundle_with(&scene.name, json!({"source": {"files": files}, "tenants": tenants}));
}

fn note(scene: &Scene<'_>) -> Option<Value> {
    scene.get("ConfigMap", "app").map(|mut app| app["data"]["value"].take())
}

/// Rollcall's writes to children and hooks, after the first `skip`: `+name` for an apply and `-name` for a delete.
fn story(scene: &Scene<'_>, skip: usize) -> Vec<String> {
    let mut writes = scene.requests();
    writes.retain(|it| is_write(it) && it.code < 300 && !["addonreleases", "events"].contains(&&*it.resource));
    writes.sort_by_key(|write| write.received);
    writes.iter().skip(skip).map(|it| format!("{}{}", if it.verb == "delete" { '-' } else { '+' }, it.name)).collect()
}

#[track_caller]
fn assert_story(scene: &Scene<'_>, seen: &mut usize, expected: &str) {
    let expected = Vec::from_iter(expected.split(' '));
    // A request is logged when it ends, which may be after its effect shows.
    until("the audit log", || story(scene, *seen).len() >= expected.len());
    assert_eq!(story(scene, *seen), expected);
    *seen += expected.len();
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn hooks_run_in_their_phases_by_weight_and_leave_what_their_policies_say() {
    let scene = Scene::new("hooks-order");
    let secret = "---\napiVersion: v1\nkind: Secret\nmetadata:\n  name: password\n";
    let hooks = [
        job("migrate", "pre-install,pre-upgrade", "helm.sh/hook-weight: '1'"),
        hook(
            &config_map("script", "1"),
            "pre-install,post-install",
            &format!("helm.sh/hook-weight: '-1', {SUCCEEDED}"),
        ),
        format!("{{{{- if .Release.IsInstall }}}}\n{}{{{{- end }}}}\n", hook(secret, "pre-install", "")),
        job("notify", "post-install,post-upgrade", SUCCEEDED),
        job("smoke", "test", ""),
        job("drain", "pre-delete", SUCCEEDED),
        job("report", "post-delete", ""),
    ];
    chart(&scene, &hooks, &[]);
    let (parent, seen) = (scene.release(json!({})), &mut 0);
    assert_eq!(parent.ready()["summary"], "1/1");
    assert_story(&scene, seen, "+script +password +migrate +app -script +script +notify -notify -script");

    parent.set(json!({"commonLabels": {"team": "a"}}));
    parent.ready();
    assert_story(&scene, seen, "+app");

    parent.set(json!({"values": {"note": "second"}}));
    parent.ready();
    assert_story(&scene, seen, "-migrate +migrate +app +notify -notify");

    parent.delete();
    let removal = story(&scene, *seen);
    let at = |write: &str| removal.iter().position(|it| it == write).unwrap_or_else(|| panic!("{write}: {removal:?}"));
    assert!(at("+drain") < at("-app") && at("-app") < at("+report") && at("+report") < at("-migrate"), "{removal:?}");
    assert_eq!((scene.list("Job"), scene.list("Secret").len()), (vec![], 1));
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn a_failed_or_endless_hook_shows_its_cause_and_does_not_block_the_fix() {
    let scene = Scene::new("hooks-failing");
    let hooks =
        [job("prepare", "pre-install", ""), job("migrate", "pre-upgrade", "helm.sh/hook-delete-policy: hook-failed")];
    chart(&scene, &hooks, &[]);
    let parent = scene.release(json!({"values": {"prepare": "OOMKilled"}}));
    let status = parent.says("ManifestsNotReady", "OOMKilled");
    parent.says("ManifestsNotReady", "Kind=Job/hooks-failing/prepare:pre-install hook: ");
    parent.says("ManifestsNotReady", "/app:waits for the pre-install hooks");
    parent.until("Stalled", |parent| is_stalled(&parent["status"]));
    assert_eq!(note(&scene), None, "{status:#}");
    // It is still an install, so the same hook runs.
    let failed = scene.find("Job", "prepare")["metadata"]["uid"].take();
    parent.set(json!({"values": {"prepare": null}}));
    parent.ready();
    assert_ne!(scene.find("Job", "prepare")["metadata"]["uid"], failed);

    parent.set(json!({"values": {"note": "second", "migrate": "OOMKilled"}}));
    parent.says("ManifestsNotReady", "pre-upgrade hook: ");
    scene.until_gone("Job", "migrate");
    scene.delete("ConfigMap", "app");
    parent.says("ManifestsNotReady", "/app:waits for the pre-upgrade hooks");
    assert!(is_stalled(&parent.says("ManifestsNotReady", "OOMKilled")));
    assert_eq!(story(&scene, 0).iter().filter(|write| *write == "+migrate").count(), 1);

    parent.set(json!({"values": {"migrate": "NeverReady"}}));
    scene.find_where("Job", "migrate", |job| job["status"]["active"] == 1);
    parent.set(json!({"values": {"migrate": null}}));
    parent.ready();
    assert_eq!(note(&scene), Some(json!("second")));
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn a_hook_may_use_the_chart_s_crds_and_a_failed_delete_hook_is_skipped_by_orphan() {
    let scene = Scene::new("hooks-crds");
    let thing = "---\napiVersion: hooked.example.com/v1\nkind: Thing\nmetadata:\n  name: early\n";
    let crd = open_crd("Thing", "hooked.example.com", false);
    chart(&scene, &[hook(thing, "pre-install", ""), job("drain", "pre-delete", "")], &[("crds/things.yaml", &crd)]);
    let parent = scene.cluster_release(json!({"values": {"drain": "OOMKilled"}}));
    assert_eq!(parent.ready()["summary"], "2/2");
    assert!(scene.get("Thing.hooked.example.com", "early").is_some());

    parent.start_deleting("Background");
    parent.says("Terminating", "or set deletionPolicy: Orphan");
    parent.says("Terminating", "OOMKilled");
    parent.set(json!({"deletionPolicy": "Orphan"}));
    parent.until_gone();
    assert_eq!(note(&scene), Some(json!("first")));
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn killed_at_every_step_of_an_upgrade_the_controller_runs_each_hook_once() {
    let world = World::new();
    let (scene, proxy) = (Scene::within(&world, "hooks-killed"), world.proxy());
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: random}, stringData: {key: x{{ randAlpha 20 }} } }";
    let hooks = [job("migrate", "pre-upgrade", SUCCEEDED), job("notify", "post-upgrade", "")];
    chart(&scene, &hooks, &[("templates/secret.yaml", secret)]);
    let [jobs, secrets] = ["Job", "Secret"].map(|kind| Recording::start(&world, &(scene.path(kind, "") + "?")));
    let mut controller = Controller::start(proxy.kubeconfig(), &[]);
    let parent = scene.release(json!({}));
    parent.ready();

    // Each upgrade gets one write further. That write takes effect, its answer is lost, and nothing more gets through.
    let mut upgrades = 0;
    for last_write in 1.. {
        let writes = Arc::new(AtomicUsize::new(0));
        proxy.cut_after_write(last_write, &writes, |url| !url.contains("/addonbundles/"));
        let generation = parent.set(json!({"values": {"note": format!("upgrade {last_write}")}}));
        upgrades += 1;
        until("the last write, or the end", || writes.load(SeqCst) >= last_write || is_ready_at(&parent, generation));
        if writes.load(SeqCst) < last_write {
            break;
        }
        drop(controller);
        proxy.heal();
        controller = Controller::start(proxy.kubeconfig(), &[]);
        parent.ready();
        assert_eq!(note(&scene), Some(json!(format!("upgrade {last_write}"))));
    }
    assert!(upgrades > 10, "only {upgrades} steps");

    // For each upgrade and hook there was one Job, and it completed.
    let runs = |test: fn(&Value) -> bool| {
        let run = |job: Value| {
            [
                &job["spec"]["template"]["metadata"]["annotations"]["note"],
                &job["metadata"]["name"],
                &job["metadata"]["uid"],
            ]
            .map(Value::to_string)
        };
        BTreeSet::from_iter(jobs.states().into_iter().filter(test).map(run))
    };
    until("the recording", || runs(|job| condition(job, "Complete")["status"] == "True").len() >= 2 * upgrades);
    let started = runs(|_| true);
    assert_eq!(started, runs(|job| condition(job, "Complete")["status"] == "True"));
    assert_eq!(
        (started.len(), BTreeSet::from_iter(started.iter().map(|run| &run[..2])).len()),
        (2 * upgrades, 2 * upgrades)
    );
    // And one render: what was applied before a kill was never replaced by another random value.
    let keys = BTreeSet::from_iter(secrets.states().iter().map(|secret| secret["data"]["key"].to_string()));
    assert_eq!(keys.len(), upgrades + 1);
}

fn is_ready_at(parent: &Parent<'_>, generation: i64) -> bool {
    let status = &parent.now()["status"];
    status["healthy"] == true && status["observedGeneration"] == generation
}
