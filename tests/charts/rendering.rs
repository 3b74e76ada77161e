//! What `helm` and `kustomize` are given, what they may see, and what their failures say.

use std::net::TcpListener;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::command::{Output, assert_contains, rollcall, run};
use crate::support::scene::{Scene, config_map, open_crd};

const CHART: (&str, &str) = ("Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}");

fn template(data: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: seen}}\ndata:\n{data}\n")
}

fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}

fn command(folder: &Path, line: &str) -> Output {
    run(rollcall(&Vec::from_iter(line.split(' '))).current_dir(folder), "")
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn a_chart_is_rendered_linted_and_tested_and_fetches_nothing() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}/schema", listener.local_addr().unwrap());
    let schema = json!({"$schema": url, "properties": {"id": {"$ref": url}, "gone": {"type": "string"}}}).to_string();
    let data = r#"  all: "{{ .Values.gone }}|{{ .Values.id }}|{{ .Files.Get "files/.a" }}|{{ .Files.Get "b.md" }}|{{ getHostByName "localhost" }}""#;
    let hook = "{apiVersion: v1, kind: Secret, metadata: {name: h, annotations: {helm.sh/hook: pre-install}}}";
    let chart = folder(&[
        CHART,
        ("values.yaml", "gone: default"),
        ("values.schema.json", &schema),
        (".helmignore", "*.md"),
        ("b.md", "ignored"),
        ("files/.a", "hidden"),
        ("templates/a.yaml", &template(data)),
        ("templates/hook.yaml", hook),
        ("tests/suite_test.yaml", "suite: other\ntests: []"),
        ("tests/default.yaml", ""),
        ("tests/wrong.yaml", "{values: {gone: 1}, error: want string}"),
        ("given.yaml", "{gone: null, id: 1000650000}"),
    ]);
    let objects: Value =
        command(chart.path(), "render . --name web --values given.yaml -o json").success().parse().unwrap();
    assert_eq!(objects[0]["data"]["all"], "|1000650000|hidden||");
    assert_eq!(objects[1]["metadata"]["name"], "h");
    let lint = command(chart.path(), "lint .");
    assert_contains(&lint.stderr, "which is not fetched");
    lint.success();
    command(chart.path(), "test . --update").success();
    assert_eq!(command(chart.path(), "test .").success(), "ok    tests/default.yaml\nok    tests/wrong.yaml\n");
    assert!(listener.accept().is_err(), "the schema was fetched");
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn a_broken_chart_gives_helm_s_own_message() {
    let needy = ("Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0, kubeVersion: '<1.0.0'}");
    for (file, message) in [
        (("templates/a.yaml", "\n{{ fail \"no way\" }}"), "execution error at (c/templates/a.yaml:2:3): no way"),
        (("templates/a.yaml", "\n\n{{ nope }}"), "parse error at (c/templates/a.yaml:3)"),
        (("templates/a.yaml", "a: 1\n  b: 2"), "YAML parse error on c/templates/a.yaml"),
        (("templates/a.yaml", "{{ repeat 2000000000 \"x\" | len }}"), "the limit of 512 MiB"),
        (needy, "chart requires kubeVersion"),
    ] {
        let output = command(folder(&[CHART, file]).path(), "render . --name web");
        assert_ne!(output.code, 0);
        assert_contains(&output.stderr, message);
    }
}

#[test]
fn without_helm_a_chart_says_so_and_no_case_takes_that_for_its_error() {
    let chart = folder(&[CHART, ("tests/a.yaml", "error: helm")]);
    for verb in ["render", "lint", "test"] {
        let mut command = rollcall(&[verb, chart.path().to_str().unwrap()]);
        command.args((verb == "render").then_some("--name=web")).env_remove("ROLLCALL_HELM").env("PATH", "");
        let output = run(&mut command, "");
        assert_eq!(output.code, 2, "{output:?}");
        assert_contains(&output.stderr, "a chart needs the helm program; put it on PATH, or set ROLLCALL_HELM");
    }
}

#[test]
#[ignore = "needs kustomize among the sandbox's programs"]
fn an_overlay_means_what_it_does_to_kustomize_and_its_errors_name_their_file() {
    let local = "{apiVersion: v1, kind: Setters, metadata: {name: l, annotations: {config.kubernetes.io/local-config: 'true'}}}";
    let tree = folder(&[
        ("base/kustomization.yaml", "resources: [a.yaml, local.yaml]"),
        ("base/a.yaml", &template("  a: b")),
        ("base/local.yaml", local),
        ("seeded/kustomization.yaml", "resources: [../base]\nconfigMapGenerator: [{name: c, files: [tests/seed.sql]}]"),
        ("seeded/tests/seed.sql", "select"),
        ("typo/kustomization.yaml", "namePrefx: x"),
        ("over-typo/kustomization.yaml", "resources: [../base, ../typo]"),
        ("part/kustomization.yaml", "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, namePrefx: x}"),
        ("over-part/kustomization.yaml", "resources: [../base]\ncomponents: [../part]"),
    ]);
    let render = |line: &str| command(tree.path(), &format!("render -o json {line}"));
    let objects: Vec<Value> = serde_json::from_str(&render("base").success()).unwrap();
    assert_eq!(Vec::from_iter(objects.iter().map(|object| &object["kind"])), ["ConfigMap"]);
    assert_contains(&render("seeded").success(), r#""seed.sql": "select""#);
    assert_contains(&render("seeded --set a=1").stderr, "a kustomization takes no values");
    for name in ["typo", "part"] {
        let cause = r#"invalid Kustomization: json: unknown field "namePrefx""#;
        assert_eq!(
            render(&format!("over-{name}")).stderr,
            format!("error: _source/{name}/kustomization.yaml: {cause}\n")
        );
    }
}

#[test]
#[ignore = "needs kustomize among the sandbox's programs"]
fn an_overlay_is_built_with_its_base_component_and_generator() {
    let overlay = "resources: [../base]\ncomponents: [../part]\nnamePrefix: prod-
configMapGenerator: [{name: settings, envs: [.env]}]";
    let tree = folder(&[
        ("base/kustomization.yaml", "resources: [a.yaml]"),
        ("base/a.yaml", &config_map("a", "one")),
        (
            "part/kustomization.yaml",
            "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\ncommonAnnotations: {a: b}",
        ),
        ("prod/kustomization.yaml", overlay),
        ("prod/.env", "MODE=fast"),
        ("bad/kustomization.yaml", "resources: [../base]\nnamePrefx: x"),
    ]);
    let bundle = command(tree.path(), "pack prod").success();
    std::fs::write(tree.path().join("bundle.yaml"), bundle).unwrap();
    for path in ["prod", "bundle.yaml"] {
        let objects: Value = command(tree.path(), &format!("render {path} -o json")).success().parse().unwrap();
        assert_eq!(
            objects[0]["metadata"],
            json!({"name": "prod-a", "namespace": "default", "annotations": {"a": "b"}})
        );
        assert_eq!(objects[1]["data"]["MODE"], "fast");
    }
    let error = command(tree.path(), "render bad").stderr;
    assert!(error.contains("namePrefx") && !error.contains("rollcall-build-"), "{error}");
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn a_chart_sees_the_cluster_as_its_parent_may() {
    let scene = Scene::new("chart-sees");
    scene.apply(&config_map("there", "found"));
    scene.world.apply(&open_crd("Early", "early.chart-sees.example.com", false));
    scene.world.until_established("earlys.early.chart-sees.example.com");
    let data = r#"  release: "{{ .Release.IsUpgrade }} {{ .Release.Revision }} {{ .Capabilities.KubeVersion.Minor }}"
  apis: "{{ range list "early" "own" "none" }}{{ $.Capabilities.APIVersions.Has (print . ".chart-sees.example.com/v1") }} {{ end }}"
  lookups: "{{ range list "there" "absent" }}{{ lookup "v1" "ConfigMap" $.Release.Namespace . | empty }} {{ end }}"
  own: "{{ lookup "own.chart-sees.example.com/v1" "Own" .Release.Namespace "x" | len }}"
  given: {{ tpl (.Values.text | default "") . | quote }}"#;
    let crd = open_crd("Own", "own.chart-sees.example.com", false);
    let bundle = |name: &str, crd: &str, allow: &[&str]| {
        let files = json!({"Chart.yaml": CHART.1, "templates/a.yaml": template(data), "crds/own.yaml": crd});
        scene.bundle_with(name, json!({"source": {"files": files}, "tenants": {"namespaces": ["*"], "allow": allow}}));
    };
    bundle("chart-sees", &crd, &[]);
    let parent = scene.cluster_release(json!({"targetNamespace": "chart-sees"}));
    parent.ready();
    let seen = || scene.find("ConfigMap", "seen")["data"].clone();
    let expected =
        json!({"release": "false 1 34", "apis": "true true false ", "lookups": "false true ", "own": "0", "given": ""});
    assert_eq!(seen(), expected);
    parent.set(json!({"values": {"text": "x"}}));
    parent.ready();
    assert_eq!(seen()["release"], "true 2 34");
    parent.delete();

    bundle("chart-sees-tenant", "", &[]);
    let outside = r#"{{ lookup "v1" "ServiceAccount" "default" "default" }}"#;
    let tenant = scene.release(json!({"bundle": "chart-sees-tenant", "values": {"text": outside}}));
    tenant.says("Forbidden", "chartValues");
    bundle("chart-sees-tenant", "", &["chartValues"]);
    tenant.says("RenderFailed", "may look up only what is in namespace chart-sees");
    tenant.set(json!({"values": {"text": "{{ 1 }}"}}));
    tenant.ready();
    assert_eq!(seen()["given"], "1");
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn a_chart_with_crds_can_be_installed_twice() {
    let [first, second] = ["chart-twice", "chart-twice-again"].map(Scene::new);
    let files = json!({CHART.0: CHART.1, "crds/a.yaml": open_crd("Widget", "twice.example.com", false)});
    first.bundle_with(&first.name, json!({"source": {"files": files}}));
    let owner = first.cluster_release(json!({}));
    owner.ready();
    let crd = || first.find("CustomResourceDefinition", "widgets.twice.example.com")["metadata"].take();
    let before = crd();
    let other = second.cluster_release(json!({"bundle": first.name}));
    assert_eq!(other.ready()["children"][0]["reason"], "Shared");
    other.delete();
    assert_eq!(crd(), before);
}
