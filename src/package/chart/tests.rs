use serde_json::json;

use super::*;
use crate::package::tests::{files, load};
use crate::package::{Repository, content};
use crate::testing::yaml;

fn packaged(entries: &Files) -> Bytes {
    let entries = entries.iter().map(|(path, bytes)| (format!("top/{path}"), bytes.clone())).collect();
    crate::source::archive::pack(&entries).unwrap().into()
}

#[test]
fn helmignore_follows_helm() {
    for (rules, path, expected) in [
        ("*.md", "docs/a.md", true),
        ("/*.md", "docs/a.md", false),
        ("docs/*.md", "docs/a/b.md", false),
        ("ci/", "x/ci/a", true),
        ("ci/", "ci", false),
        ("# a\n\n  a[^0-9]  ", "ab", true),
        (r"a\*", "ab", false),
        ("!a", "b", true),
        ("", "templates/.a.swp", true),
        ("", "files/.profile", false),
    ] {
        assert_eq!(IgnoreRules::parse("f", rules.as_bytes()).unwrap().ignores(path, false), expected, "{rules} {path}");
    }
    let error = load(&[("Chart.yaml", ""), (".helmignore", "a\n**/b")]).unwrap_err();
    assert!(error.starts_with(".helmignore:2: "), "{error}");
}

#[test]
fn a_chart_has_its_own_version_and_all_files_that_are_not_ignored() {
    let texts = [("Chart.yaml", "version: 1.2.3"), (".helmignore", "*.md\nrollcall.yaml"), ("rollcall.yaml", "")];
    let chart = files(&[&texts[..], &[("tests/a", ""), ("files/.b", ""), ("README.md", "")]].concat());
    let kept = Vec::from_iter(content(chart.clone()).into_keys()).join(" ");
    assert_eq!(kept, ".helmignore Chart.yaml files/.b rollcall.yaml tests/a");
    assert_eq!(Repository::load(&chart, "c").unwrap().versions[0].version, "1.2.3");
}

#[test]
fn no_schema_at_any_depth_keeps_a_reference_to_another_document() {
    let schema = json!({"$schema": "file:///s", "properties": {
        "$ref": {"$ref": "#/a"},
        "b": {"allOf": [{"$ref": "other.json", "$schema": "http://json-schema.org/draft-07/schema#"}]},
    }});
    let local = json!({"properties": {
        "$ref": {"$ref": "#/a"},
        "b": {"allOf": [{"$schema": "http://json-schema.org/draft-07/schema#"}]},
    }});
    let with = |subchart: Option<Bytes>| {
        let mut chart = files(&[("Chart.yaml", "name: c"), ("values.schema.json", &schema.to_string())]);
        chart.extend(subchart.map(|bytes| ("charts/s.tgz".to_owned(), bytes)));
        chart
    };
    let chart = Chart::load(&with(Some(packaged(&with(Some(packaged(&with(None))))))), "", &mut 0).unwrap();
    let schemas = chart.files.iter().filter(|(path, _)| path.ends_with(".json"));
    assert_eq!(Vec::from_iter(schemas.map(|(_, bytes)| bytes.clone())), vec![local.to_string(); 3]);
    assert!(chart.skipped_references.len() == 3 && !chart.files.keys().any(|path| path.ends_with(".tgz")));

    let refusal =
        |subchart, mut unpacked| Chart::load(&with(Some(subchart)), "", &mut unpacked).err().unwrap().to_string();
    assert!(refusal("text".into(), 0).starts_with("charts/s.tgz: is not a tar.gz"));
    assert!(refusal(packaged(&with(None)), MAX_UNPACKED - 100).contains("more than 100 MiB"));
    assert!(refusal(packaged(&files(&[(r"a\..\b", "")])), 0).contains("outside the chart's folder"));
}

#[test]
fn only_enabled_subcharts_bring_their_crds() {
    let dependencies = "name: top\ndependencies:
- {name: a, condition: 'a.enabled,global.a', tags: [t]}
- {name: b, alias: other, condition: other.enabled}";
    let package = load(&[
        ("Chart.yaml", dependencies),
        ("crds/own.yaml", ""),
        ("crds/README.md", ""),
        ("charts/a/Chart.yaml", "name: a"),
        ("charts/a/crds/a.yaml", ""),
        ("charts/b/Chart.yaml", "name: b\ndependencies: [{name: c, condition: global.c}]"),
        ("charts/b/values.yaml", "enabled: false"),
        ("charts/b/charts/c/Chart.yaml", "name: c"),
        ("charts/b/charts/c/crds/c.json", ""),
        ("charts/_off/crds/off.yaml", ""),
    ]);
    let package = package.unwrap();
    for (values, expected) in [
        ("{}", "own.yaml a.yaml"),
        ("tags: {t: false}", "own.yaml"),
        ("{tags: {t: false}, global: {a: true}}", "own.yaml a.yaml"),
        ("{a: {enabled: false}, global: {a: true}, other: {enabled: true}}", "own.yaml c.json"),
        ("{other: {enabled: null}}", "own.yaml a.yaml c.json"),
        ("{other: {enabled: true}, global: {c: false}}", "own.yaml a.yaml"),
    ] {
        let crds = package.charts[0].chart.crds(&yaml(values)).unwrap();
        assert_eq!(
            Vec::from_iter(crds.iter().filter_map(|it| it.0.rsplit('/').next())).join(" "),
            expected,
            "{values}"
        );
    }
}

#[test]
fn a_mistake_in_wrapping_is_named() {
    for (settings, complaint) in [
        ("", "c/Chart.yaml: belongs to a chart; add `charts: [{path: c}]`"),
        ("charts: [{path: d}]", "charts[0].path: \"d\" is not in the package"),
        ("charts: [{path: ../c}]", "charts[0].path"),
        ("charts: [{path: c, values: _v.tera}]", "charts[0].values"),
        ("charts: [{path: c, release: '{{'}]", "rollcall.yaml (charts[0].release):1: "),
    ] {
        let error = load(&[("rollcall.yaml", settings), ("c/Chart.yaml", "name: c")]).unwrap_err();
        assert!(error.contains(complaint), "{error}");
    }
}
