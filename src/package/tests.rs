use super::*;

pub(crate) const CONFIG_MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}";

pub(crate) fn files(texts: &[(&str, &str)]) -> Files {
    texts.iter().map(|(path, text)| ((*path).to_owned(), text.as_bytes().to_vec().into())).collect()
}

pub(crate) fn load(texts: &[(&str, &str)]) -> Result<Package, String> {
    let lines = |problems: Vec<Problem>| problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n");
    Package::load("shop", "1.0.0", &files(texts), &mut RepositoryUsage::default()).map_err(lines)
}

fn applied(texts: &[(&str, &str)]) -> Result<String, String> {
    layout::applied(&files(texts), &mut Usage::default())
        .map(|applied| {
            let built = applied.kustomizations.into_iter().map(|built| format!("kustomize({})", built.path));
            Vec::from_iter(applied.files.into_iter().chain(built)).join(" ")
        })
        .map_err(|problem| problem.to_string())
}

#[test]
fn only_manifests_and_templates_are_applied() {
    let paths = "README.md _a.tera _b/c.yaml b.yaml.tera crds/a.YML d.json files/e.yaml rollcall.yaml";
    let texts: Vec<_> = paths.split(' ').map(|path| (path, "")).collect();
    assert_eq!(applied(&texts).unwrap(), "b.yaml.tera crds/a.YML d.json");
}

#[test]
fn a_kustomization_that_only_lists_resources_needs_no_program() {
    let with = |kustomization| {
        let base = ("base/kustomization.yaml", "resources: [c.yaml, ../b.yaml]");
        applied(&[("kustomization.yaml", kustomization), base, ("a.yaml", ""), ("b.yaml", ""), ("base/c.yaml", "")])
    };
    assert_eq!(with("kind: Kustomization\nresources: [./b.yaml]\npatches: []").unwrap(), "b.yaml");
    assert_eq!(with("resources: [base/, a.yaml]").unwrap(), "base/c.yaml b.yaml a.yaml");
    assert_eq!(with("resources: [base]\nnamePrefix: x-").unwrap(), "kustomize(kustomization.yaml)");
    for refused in ["resources: [../a.yaml]", "resources: ['https://example.com/a.yaml']"] {
        let error = with(refused).unwrap_err();
        assert!(error.starts_with("kustomization.yaml: ") && error.contains("| rollcall pack -"), "{error}");
    }
}

#[test]
fn every_mistake_is_told_at_load() {
    let settings = "requires: soon\npatches: [{kind: Pod}]\nconditions: [{child: {kind: Pod, name: '{{'}, prefix: P}]";
    let error = load(&[
        ("rollcall.yaml", settings),
        ("a.yaml", "a: 1\n  b: 2"),
        ("b.tera", "\n{% if %}"),
        ("c.tera", "\n\nx: {{ 1 | b64enc }}"),
    ]);
    let error = error.unwrap_err();
    for expected in [
        "rollcall.yaml: requires: ",
        "rollcall.yaml: patches[0]: expected a partial object",
        "rollcall.yaml (conditions[0].child.name):1: ",
        "a.yaml:2: not valid YAML",
        "b.tera:2: ",
        "c.tera:3: Unknown filter `b64enc`; for Helm's `b64enc`, write `x | base64`\n  3 | x: {{ 1 | b64enc }}",
    ] {
        assert!(error.contains(expected), "{expected} in {error}");
    }
    assert!(load(&[("rollcall.yaml", "valeus: {}")]).unwrap_err().contains("unknown field `valeus`"));
    assert!(load(&[("README.md", ""), ("a.yaml", "")]).unwrap_err().starts_with("a.yaml: no file holds an object"));
}

#[test]
fn an_observed_field_cannot_lie_inside_another() {
    let with = |fields: [&str; 2]| {
        let [a, b] = fields.map(|field| format!("{{field: {field}, child: {{kind: K, name: a}}, value: spec}}"));
        load(&[("rollcall.yaml", &format!("observedState: [{a}, {b}]")), ("a.yaml", CONFIG_MAP)])
    };
    for fields in [["a", "a.b"], ["a.b", "a"]] {
        assert!(with(fields).unwrap_err().contains(r#"field "a.b" lies inside field "a""#));
    }
    assert!(with(["a", "ab.c"]).is_ok());
}

#[test]
fn a_version_wins_over_a_channel_and_a_broken_one_breaks_no_other() {
    let repository = files(&[
        ("README.md", "manifests: are below"),
        ("stable", "manifests: [{name: shop, version: 0.9.0}]"),
        ("beta", "manifests: [{version: 2.0.0}]"),
        ("packages/shop/0.9.0/a.yaml", CONFIG_MAP),
        ("packages/shop/0.10.0/a.yaml", "broken: ["),
        ("packages/other/1.0.0/a.yaml", CONFIG_MAP),
    ]);
    let loaded = Repository::load(&repository, "shop").unwrap();
    let found: Vec<_> = loaded.versions.iter().map(|found| (&*found.version, found.package.is_ok())).collect();
    assert_eq!(found, [("0.9.0", true), ("0.10.0", false)]);
    let resolve = |version, channel| loaded.resolve(version, channel).map(|found| &*found.version);
    assert_eq!(resolve(None, "stable"), Ok("0.9.0"));
    assert_eq!(resolve(Some("0.10.0"), "stable"), Ok("0.10.0"));
    assert!(resolve(None, "beta").unwrap_err().ends_with("is not there; the versions are: 0.9.0, 0.10.0"));
    assert!(resolve(None, "edge").unwrap_err().contains("the channels are: beta, stable"));
    assert!(Repository::load(&repository, "shpo").unwrap_err().message.ends_with("the packages are: other, shop"));
}

#[test]
fn a_revision_follows_the_content_wherever_it_comes_from() {
    let revision = |texts: &[(&str, &str)]| {
        Repository::load(&files(texts), "shop").unwrap().resolve(Some("1.0.0"), "").unwrap().revision.clone()
    };
    let (settings, manifest) = (("rollcall.yaml", "version: 1.0.0"), ("a.yaml", CONFIG_MAP));
    let single = revision(&[settings, manifest]);
    let nested = [("packages/shop/1.0.0/rollcall.yaml", settings.1), ("packages/shop/1.0.0/a.yaml", CONFIG_MAP)];
    assert_eq!(single, revision(&nested));
    assert_eq!(single, revision(&[settings, manifest, ("tests/a.yaml", "")]));
    assert_ne!(single, revision(&[settings, ("b.yaml", CONFIG_MAP)]));
}

#[test]
fn a_package_that_is_nearly_a_chart_or_a_kustomization_is_told_so() {
    let (metadata, template) = ("{apiVersion: v2, name: web, version: 1.0.0}", ("templates/a.yaml", "{{- if }}"));
    assert_eq!(load(&[("chart.yaml", metadata), template]).unwrap_err(), "chart.yaml: rename it to Chart.yaml");
    assert_eq!(load(&[("Chart.yml", metadata), template]).unwrap_err(), "Chart.yml: rename it to Chart.yaml");
    assert_eq!(load(&[("chart.yaml", CONFIG_MAP)]).unwrap().parts.len(), 1);
    assert!(load(&[("kustomization.yaml", "")]).unwrap_err().starts_with("kustomization.yaml: lists no file"));
}
