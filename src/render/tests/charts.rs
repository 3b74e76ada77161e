use super::*;

const CHART: (&str, &str) = ("Chart.yaml", "name: c");

fn input(values: &[&str]) -> Input {
    let parent = input::Parent { name: "web".to_owned(), namespace: "shop".to_owned(), ..<_>::default() };
    Input { parent, values: values.iter().map(|text| yaml(text)).collect(), ..Input::default() }
}

fn document(kind: &str, name: &str, rest: &str) -> String {
    format!("---\n# Source: c/templates/{name}.yaml\napiVersion: v1\nkind: {kind}\nmetadata:\n  name: {name}\n{rest}\n")
}

fn chart_of(package: &Package, input: &Input) -> (String, Value) {
    match builds(package, input).unwrap().remove(0) {
        Build::Chart { release, values, .. } => (release, values),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_null_outlives_the_layers_and_patches_are_no_input_of_a_build() {
    let package = load(&[CHART]).unwrap();
    let mut input = input(&["{a: {b: 1, c: 2}, d: null, e: [1]}", "{a: {b: null}, e: [2]}"]);
    assert_eq!(chart_of(&package, &input), ("web".to_owned(), yaml("{a: {b: null, c: 2}, d: null, e: [2]}")));
    let before = builds(&package, &input);
    input.patches.push(json!({}));
    assert_eq!(builds(&package, &input), before);
    input.parent.name = "x".repeat(54);
    assert!(builds(&package, &input).unwrap_err().to_string().ends_with("set spec.releaseName"));
    input.release_name = Some("short".to_owned());
    assert_eq!(chart_of(&package, &input).0, "short");
}

#[test]
fn a_wrapper_gives_its_chart_a_name_and_values() {
    let package = load(&[
        ("rollcall.yaml", "charts: [{path: ./charts/c/, release: '{{ parent.name }}-cache', values: v.yaml.tera}]"),
        ("v.yaml.tera", "replicas: {{ values.size }}\ngone: null"),
        ("charts/c/Chart.yaml", "name: c"),
        ("charts/c/templates/a.yaml", "{{ not: yaml"),
    ]);
    let found = chart_of(&package.unwrap(), &input(&["size: 3"]));
    assert_eq!(found, ("web-cache".to_owned(), yaml("{replicas: 3, gone: null}")));
}

#[test]
fn a_chart_s_output_is_read_as_helm_reads_it() {
    let crd = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: x}}";
    let package = load(&[CHART, ("crds/x.yaml", crd)]).unwrap();
    let manifest = [
        document("ConfigMap", "a", "data: {k: first}"),
        "---\n# Source: c/templates/empty.yaml\n# nothing\n".to_owned(),
        document("ConfigMap", "a", "  namespace: shop\n  labels: {l: }\ndata:\n  k: x\n  k: |\n    last"),
        document("Secret", "b", "  annotations: {helm.sh/resource-policy: Keep}"),
    ];
    let hook = |events| document("ConfigMap", "a", &format!("  annotations: {{helm.sh/hook: '{events}'}}"));
    let hooks = ["pre-install", "test-success", "post-install, test"].map(hook).concat();
    let mut input = input(&[]);
    input.patches.push(yaml("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {patched: 'yes'}}"));
    let built = Built { manifest: manifest.concat(), hooks, notes: "Hello".to_owned() };
    let Rendered { objects, hooks, notes, .. } = render_built(&package, &input, &[built]).unwrap();

    assert_eq!(Vec::from_iter(objects.iter().map(|it| it.object.name())), ["x", "a", "b"]);
    assert_eq!(objects[0].object["metadata"]["annotations"], json!({"rollcall.dev/before-hooks": "true"}));
    assert_eq!(objects[1].file, "c/templates/a.yaml");
    assert_eq!(objects[1].object["data"], json!({"k": "last\n", "patched": "yes"}));
    assert_eq!(objects[1].object["metadata"]["labels"], json!({"l": "", "app.kubernetes.io/managed-by": "Helm"}));
    assert_eq!(objects[1].object.annotation("meta.helm.sh/release-name"), Some("web"));
    assert_eq!(objects[2].object.annotation("rollcall.dev/keep"), Some("true"));
    assert_eq!((hooks.len(), &*notes), (2, "Hello"));
    assert!(hooks.iter().all(|it| it.object.namespace() == "shop" && it.object["data"]["patched"] == "yes"));
}

#[test]
fn a_chart_may_render_nothing_but_must_have_been_built() {
    let package = load(&[CHART]).unwrap();
    assert!(render_built(&package, &input(&[]), &[Built::default()]).unwrap().objects.is_empty());
    assert!(render(&package, &input(&[])).is_err());
    let strict = load(&[CHART, ("rollcall.yaml", "allowEmpty: false")]).unwrap();
    assert!(render_built(&strict, &input(&[]), &[Built::default()]).is_err());
}
