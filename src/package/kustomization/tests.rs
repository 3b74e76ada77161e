use crate::package::tests::load;

#[test]
fn whatever_kustomize_would_fetch_or_run_is_refused() {
    const URL: &str = "http://127.0.0.1:1/x";
    let plugin = format!("{{apiVersion: builtin, kind: PatchTransformer, path: '{URL}'}}");
    for (field, complaint) in [
        (format!("resources: ['{URL}']"), "resources: "),
        (format!("Resources: ['{URL}']"), "resources: "),
        (format!("reſources: ['{URL}']"), "is no field"),
        ("components: [github.com/a/b]".to_owned(), "components: "),
        ("bases: [../outside]".to_owned(), "bases: "),
        ("crds: [/absolute]".to_owned(), "crds: "),
        (format!("patches: [{{path: '{URL}'}}]"), "patches.path: "),
        (format!("openapi: {{path: '{URL}'}}"), "openapi.path: "),
        (format!("secretGenerator: [{{name: a, files: ['k={URL}']}}]"), "secretGenerator.files: "),
        ("transformers: [plugin.yaml]".to_owned(), "plugin.yaml: path: "),
        ("transformers: [listed]".to_owned(), "listed/p.yaml: path: "),
        ("transformers: [patched]".to_owned(), "may only list resources"),
        (format!("transformers: [\"{plugin}\"]"), "kustomization.yaml: path: "),
        ("generators: ['{apiVersion: example.com/v1, kind: Exec}']".to_owned(), "is a plugin"),
        ("helmCharts: [{name: a}]".to_owned(), "uses `helmCharts`"),
    ] {
        let error = load(&[
            ("kustomization.yaml", &format!("namePrefix: p-\n{field}")),
            ("plugin.yaml", &plugin),
            ("listed/kustomization.yaml", "resources: [p.yaml]"),
            ("listed/p.yaml", &plugin),
            ("patched/kustomization.yaml", "namePrefix: q-"),
            // A file of the URL's name must not let it pass.
            ("http:/127.0.0.1:1/x", ""),
        ]);
        let error = error.expect_err(&field);
        assert!(error.contains(complaint), "{field}: {error}");
    }
}

#[test]
fn a_base_is_applied_only_through_its_overlay() {
    let package = load(&[
        ("base/kustomization.yaml", "resources: [a.yaml]"),
        ("base/a.yaml", ""),
        ("base/unused.txt", ""),
        ("prod/kustomization.yaml", "resources: [../base]\nconfigMapGenerator: [{name: c, envs: [.env]}]"),
        ("prod/.env", ""),
    ]);
    let package = package.unwrap();
    assert!(package.parts.is_empty() && package.kustomizations.len() == 1);
    let read = Vec::from_iter(package.kustomizations[0].files.keys().cloned()).join(" ");
    assert_eq!(read, "base/a.yaml base/kustomization.yaml prod/.env prod/kustomization.yaml");
}
