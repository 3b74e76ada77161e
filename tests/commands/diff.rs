use base64::prelude::*;
use serde_json::json;

use super::{assert_ends, folder, json, rollcall};
use crate::support::command::Output;
use crate::support::scene::{Scene, annotated, config_map, deployment, open_crd};

fn with(scene: &Scene<'_>, verb: &str, manifests: &str, flags: &str) -> Output {
    let package = folder(&[("all.yaml.tera", manifests)]);
    rollcall(scene, &format!("{verb} {} --name {} {flags}", package.path().display(), scene.name), "")
}

/// Each as `action name`, sorted.
fn actions(output: &Output) -> Vec<String> {
    let entries = json(output);
    let entries = entries.as_array().unwrap().iter();
    let mut actions: Vec<_> = entries.map(|it| format!("{} {}", it["action"], it["name"]).replace('"', "")).collect();
    actions.sort();
    actions
}

fn job(image: &str) -> String {
    let template = format!("{{spec: {{restartPolicy: Never, containers: [{{name: main, image: {image}}}]}}}}");
    format!("---\napiVersion: batch/v1\nkind: Job\nmetadata: {{name: job}}\nspec: {{template: {template} }}\n")
        .replace("}}", "} }")
}

#[test]
fn diff_foretells_what_the_controller_then_does_and_writes_nothing() {
    let scene = Scene::new("cli-diff");
    let kept = annotated(&config_map("kept", "1"), "rollcall.dev/keep: 'true'");
    let web = |replicas| deployment("web", replicas, "web:1");
    let before = [web("1"), job("one"), config_map("same", "1"), config_map("pruned", "1"), kept].concat();
    assert_eq!(actions(&with(&scene, "diff", &before, "-o json")).len(), 5);
    assert_eq!(scene.get("ConfigMap", "same"), None);
    with(&scene, "install", &before, "").success();
    assert_ends(&with(&scene, "diff", &before, ""), 0, &["No changes to 5 objects."]);

    let after = [web("2"), job("two"), config_map("same", "1"), config_map("new", "1")].concat();
    let expected = ["change web", "create new", "keep kept", "prune pruned", "recreate job"];
    assert_eq!(actions(&with(&scene, "diff", &after, "-o json")), expected);
    let parts = ["-  replicas: 1\n+  replicas: 2\n", "+        - image: two", "1 to keep, 1 unchanged."];
    assert_ends(&with(&scene, "diff", &after, ""), 1, &parts);
    assert_eq!(
        (scene.get("ConfigMap", "new"), &scene.find("Deployment", "web")["spec"]["replicas"]),
        (None, &json!(1))
    );

    with(&scene, "install", &after, "").success();
    let exists = |name| scene.get("ConfigMap", name).is_some();
    assert_eq!(["new", "kept", "pruned"].map(exists), [true, true, false]);
    assert_ends(&with(&scene, "diff", &after, ""), 0, &["No changes to 4 objects."]);
}

#[test]
fn what_would_be_refused_is_listed_with_the_reason() {
    let scene = Scene::new("cli-refused");
    let web = deployment("web", "0", "web:1");
    with(&scene, "install", &web, "").success();
    scene.apply(&config_map("theirs", "1"));
    let unknown = "---\n{apiVersion: nowhere.test/v1, kind: Thing, metadata: {name: unknown} }\n";
    let manifests =
        web.replace("app: web", "app: other") + &config_map("theirs", "2") + &deployment("wrong", "-1", "i") + unknown;
    let output = with(&scene, "diff", &manifests, "-o summary");
    let reasons =
        ["spec.selector cannot change", "set `adopt: true`", "greater than or equal to 0", "does not serve Thing"];
    assert_ends(&output, 1, &reasons);
    assert_ends(&output, 1, &["4 refused, 0 unchanged."]);

    let adopting = with(&scene, "diff", &config_map("theirs", "2"), "--adopt --allow adopt");
    assert_ends(&adopting, 1, &["adopt    ConfigMap cli-refused/theirs", "-  value: \"1\"\n+  value: \"2\""]);
    assert_ends(&with(&scene, "diff", &open_crd("Thing", "nowhere.test", false), ""), 2, &["is outside namespace"]);
}

#[test]
fn children_of_a_namespace_or_a_crd_that_is_new_too_are_not_refused() {
    let scene = Scene::new("cli-fresh");
    let custom = "---\n{apiVersion: fresh.test/v1, kind: Thing, metadata: {name: t}}\n";
    let manifests = open_crd("Thing", "fresh.test", false) + custom + &config_map("a", "1");
    let output =
        crate::support::command::run(&mut super::command(&scene, "diff - --name cli-fresh -n cli-absent"), &manifests);
    assert_ends(
        &output,
        1,
        &["its CRD does not exist yet", "its namespace does not exist yet", "4 to create, 0 unchanged."],
    );
}

#[test]
fn no_secret_shows_on_either_side() {
    let scene = Scene::new("cli-masked");
    for (name, password) in [("old", "first-password"), ("new", "second-password")] {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"values.yaml": format!("password: {password}")}});
        scene.apply(&secret.to_string());
    }
    let secret = "---\napiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData:\n  fixed: literal-text\n  password: {{ values.password }}\n";
    scene.bundle(&[("a.yaml.tera", &(config_map("a", "db://{{ values.password }}") + secret))]);
    scene.release(json!({"valuesFrom": [{"kind": "Secret", "name": "old"}]}));
    rollcall(&scene, "wait ar/app", "").success();

    let spec = "{bundle: cli-masked, valuesFrom: [{kind: Secret, name: new}]}";
    let parent =
        format!("{{apiVersion: rollcall.dev/v1alpha1, kind: AddonRelease, metadata: {{name: app}}, spec: {spec}}}");
    for format in ["diff", "json"] {
        let output = rollcall(&scene, &format!("diff --parent - -o {format}"), &parent);
        assert_ends(&output, 1, &["*** (after)", "db://***", "2 to change"]);
        for text in ["first-password", "second-password", "literal-text"] {
            let all = format!("{output:?}");
            assert!(!all.contains(text) && !all.contains(&BASE64_STANDARD.encode(text)), "{all}");
        }
    }
}

#[test]
fn a_default_that_the_controller_clears_away_is_no_refusal() {
    let scene = Scene::new("cli-clash");
    let before = deployment("web", "0", "web:1");
    with(&scene, "install", &before, "").success();
    let after = before.replacen("\nspec:\n", "\nspec:\n  strategy: {type: Recreate}\n", 1);
    assert_ends(&with(&scene, "diff", &after, ""), 1, &["+    type: Recreate", "-    rollingUpdate:", "1 to change"]);
    with(&scene, "install", &after, "").success();
    assert_ends(&with(&scene, "diff", &after, ""), 0, &["No changes"]);
}

#[test]
fn a_namespace_that_would_take_a_child_along_is_not_pruned() {
    let scene = Scene::new("cli-along");
    let namespace = "---\napiVersion: v1\nkind: Namespace\nmetadata:\n  name: cli-along-own\n  annotations: {rollcall.dev/keep: 'false'}\n";
    let inside = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: cli-along-own} }\n";
    with(&scene, "install", &[namespace, inside].concat(), "").success();
    assert_ends(&with(&scene, "diff", inside, ""), 1, &["would take others along", "1 to keep, 1 unchanged."]);
}

#[test]
fn a_child_that_only_moves_to_another_api_group_is_not_pruned() {
    let scene = Scene::new("cli-regrouped");
    let event = |api_version: &str, subject: &str, reporter: &str| {
        format!(
            "apiVersion: {api_version}\nkind: Event\nmetadata: {{name: e}}\n{reporter}: example.com/t
{subject}: {{kind: Pod, name: p, namespace: cli-regrouped}}
eventTime: '2026-01-01T00:00:00.000000Z'\nreportingInstance: t\naction: A\nreason: R\ntype: Normal\n"
        )
    };
    with(&scene, "install", &event("v1", "involvedObject", "reportingComponent"), "").success();
    let output = with(&scene, "diff", &event("events.k8s.io/v1", "regarding", "reportingController"), "-o json");
    assert_eq!(actions(&output), [""; 0]);
}

#[test]
fn a_refusal_that_quotes_the_live_secret_is_masked() {
    let scene = Scene::new("cli-quoted");
    let secret =
        |text: &str| format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\nstringData: {{k: {text}}}\n");
    with(&scene, "install", &secret("the-live-password"), "").success();
    scene.world.apply(
        "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: cli-quoted},
          spec: {
            matchConstraints: {
              namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: cli-quoted}},
              resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [UPDATE], resources: [secrets]}]},
            validations: [{expression: 'false', messageExpression: \"'it was ' + string(oldObject.data.k)\"}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: cli-quoted},
 spec: {policyName: cli-quoted, validationActions: [Deny]}}",
    );
    let output = crate::support::world::eventually("the policy", || {
        Some(with(&scene, "diff", &secret("another-password"), "")).filter(|output| output.stdout.contains("it was"))
    });
    assert_ends(&output, 1, &["it was ***"]);
}
