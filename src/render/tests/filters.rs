//! What a chart's author looks for in a template.

use proptest::prelude::*;

use super::templates::{HEAD, for_any_text, package, spec, spec_of};
use super::*;

fn including(spec: &str, included: &str) -> Package {
    load(&[("a.yaml.tera", &format!("{HEAD}  {}\n", spec.replace('\n', "\n  "))), ("_i.tera", included)]).unwrap()
}

#[test]
fn filters_give_what_a_chart_s_author_expects() {
    for (expression, expected) in [
        (
            "{'a': {'b': 1, 'c': [1]} } | merge(with={'a': {'c': [2], 'd': none} })",
            json!({"a": {"b": 1, "c": [2], "d": null}}),
        ),
        ("{'a': {'b': 1}, 'c': 1} | merge(with={'a': 2, 'c': {'d': 3} })", json!({"a": 2, "c": {"d": 3}})),
        ("values.nothing | merge(with=values.map) | merge(with=values.nothing)", json!({"a": 1, "b": ["c"]})),
        ("[values.map | merge(with={'a': 2}) | get(key='a'), values.map.a]", json!([2, 1])),
        ("values.raw | fromyaml", json!({"k": 1})),
        ("['' | fromyaml, '[yes, 010]' | fromyaml]", json!([null, [true, 8]])),
        (r#"'[1.5, "no", {"<<": null}]' | fromjson"#, json!([1.5, "no", {"<<": null}])),
        ("['ab' | regex_match(pat='b$'), 'ab' | regex_match(pat='^b')]", json!([true, false])),
        (r"['a12b3' | regex_find(pat='\\d+'), 'a' | regex_find(pat='b')]", json!(["12", ""])),
        ("'a12b3' | regex_find_all(pat='[0-9]+')", json!(["12", "3"])),
        ("'a=1,b=2' | regex_replace(pat='(.)=(?<n>.)', to='${n}x$1$$')", json!("1xa$,2xb$")),
        ("'aba' | regex_replace(pat='a', to='$1', literal=true)", json!("$1b$1")),
        ("',a, b,' | regex_split(pat=', *')", json!(["", "a", "b", ""])),
        ("'aéc' | regex_split(pat='')", json!(["a", "é", "c"])),
        ("'a.b' | regex_escape", json!("a\\.b")),
        ("'p@s w/é+~-_.' | urlencode", json!("p%40s%20w%2F%C3%A9%2B~-_.")),
    ] {
        assert_eq!(spec(&format!("k: {{{{ {expression} | tojson }}}}")), Ok(json!({"k": expected})), "{expression}");
    }
}

#[test]
fn a_vendor_s_suffix_does_not_take_a_version_out_of_a_range() {
    for (version, range, expected) in [
        ("v1.34.3-gke.1", ">=1.30-0", true),
        ("v1.34.3-gke.1", ">=1.30", true),
        ("v1.34.3-gke.1", ">=1.34.3", true),
        ("v1.34.3-gke.1", "<1.34.3", false),
        ("v1.34.3-gke.1", ">=1.35-0", false),
        ("v1.34.0-eks-2d5f260", "~1.34", true),
        ("v1.34.3+k3s1", "1.34.3", true),
        ("1.9", ">=1.10", false),
        ("2.0.0-rc.1", ">=2.0.0-rc.2", false),
        ("2.1.0", "^1.2 || >=2, <3", true),
    ] {
        let found = spec(&format!("k: {{{{ '{version}' | semver_match(range='{range}') }}}}"));
        assert_eq!(found, Ok(json!({"k": expected})), "{version} {range}");
    }
}

#[test]
fn any_text_stays_a_value_through_them() {
    let template = r#"{% set captured %}{{ values.x }}{% endset -%}
merged: {{ {"a": {"own": captured} } | merge(with={"a": values}) | tojson }}
entries:
  {{ {} | merge(with=values) | toyaml }}
json: {{ values.x | tojson | fromjson }}
yaml: {{ values | toyaml | fromyaml | get(key="x") }}
match: {{ captured | regex_match(pat="^" ~ (captured | regex_escape) ~ "$") }}
found: {{ captured | regex_find(pat="(?s).*") }}
all: {{ captured | regex_find_all(pat="(?s).") | join }}
split: {{ captured | regex_split(pat=":") | tojson }}
group: {% filter regex_replace(pat="(?s)^(.*)$", to="<$1>") %}{{ values.x }}{% endfilter %}
literal: {{ "a" | regex_replace(pat="a", to=captured, literal=true) }}
url: {{ captured | urlencode }}
block: |
  {% include "_i.tera" %}"#;
    let package = including(template, "a: {{ values.x }}\n{{ values.x }}\n  b: {{ values.x | indent(width=2) }}\n");
    for_any_text(300, |x| {
        let mut spec = spec_of(&package, json!({"x": x})).unwrap();
        let url = spec.map_at(&[]).remove("url").unwrap();
        let url = url.as_str().unwrap();
        prop_assert!(url.chars().all(|c| c.is_ascii_alphanumeric() || "%-._~".contains(c)));
        prop_assert_eq!(percent_encoding::percent_decode_str(url).decode_utf8().unwrap(), x);
        let indent = |(at, line): (usize, &str)| {
            if at == 0 || matches!(line, "\n" | "\r\n") { line.to_owned() } else { format!("  {line}") }
        };
        let nested: String = x.split_inclusive('\n').enumerate().map(indent).collect();
        let expected = json!({
            "merged": {"a": {"own": x, "x": x}}, "entries": {"x": x}, "json": x, "yaml": x, "match": true, "found": x,
            "all": x, "split": Vec::from_iter(x.split(':')), "group": format!("<{x}>"), "literal": x,
            "block": format!("a: {x}\n{x}\n  b: {nested}\n"),
        });
        prop_assert_eq!(spec, expected);
        Ok(())
    });
}

#[test]
fn text_that_is_read_as_yaml_or_json_adds_nothing_beside_it() {
    let packages =
        ["fromyaml", "fromjson"].map(|it| package(&format!("k: {{{{ values.x | {it} | tojson }}}}"), "").unwrap());
    for_any_text(300, |x| {
        for (package, text) in packages.iter().flat_map(|it| [(it, x.to_owned()), (it, format!("hunter2{x}"))]) {
            match spec_of(package, json!({"x": text})) {
                Ok(spec) => prop_assert_eq!(Vec::from_iter(spec.as_object().unwrap().keys()), ["k"]),
                Err(error) => {
                    prop_assert!(error.contains("cannot be read as") && !error.contains("hunter2"), "{}", error)
                }
            }
        }
        Ok(())
    });
}

#[test]
fn an_include_stays_in_its_block_scalar() {
    const CONF: &str = "a: 1\nb:\n  c: 2\n";
    for (template, included, expected) in [
        ("k: |\n  @\nz: 1", CONF, json!({"k": CONF, "z": 1})),
        ("k: &a |- # note\n  top:\n    @", CONF, json!({"k": "top:\n  a: 1\n  b:\n    c: 2"})),
        ("k:\n- |\n  @\n- j: |\n    @", CONF, json!({"k": [CONF, {"j": CONF}]})),
        ("k: |\n{%- if true %}\n  @\n{%- endif %}", CONF, json!({"k": CONF})),
        ("k: |\n  {% if true -%}\n    @\n  {%- endif %}", CONF, json!({"k": CONF})),
        ("k: |\n  inner: |\n    @", "x\n    y", json!({"k": "inner: |\n  x\ny\n"})),
        // These were laid out by their author.
        ("k: |\n  {% filter indent(width=4) %}@{% endfilter %}", CONF, json!({"k": CONF})),
        ("k: |\n  @", "x\n    y\n", json!({"k": "x\ny\n"})),
        ("k: |\n  @", "x\n{{ 'y' | indent(width=4, first=true) }}", json!({"k": "x\ny\n"})),
        ("k: |\n  x\n  {%- include '_i.tera' -%}\n", "\n  z: 1", json!({"k": "x\n", "z": 1})),
        ("k:\n- j: |\n    x\n  m:\n    @", "a: 1\n  z: 1", json!({"k": [{"j": "x\n", "m": {"a": 1}}], "z": 1})),
    ] {
        let package = including(&template.replace('@', "{% include '_i.tera' %}"), included);
        assert_eq!(spec_of(&package, json!({})), Ok(expected), "{template}");
    }
}

#[test]
fn a_filter_s_error_gives_the_line_and_quotes_no_value() {
    for (expression, complaint) in [
        ("values.x | merge(with={})", "`merge` takes two maps, found string"),
        ("{} | merge(with=values.list)", "`merge` takes two maps, found array"),
        ("values.x | fromjson", "this text cannot be read as JSON; check line 1"),
        (
            r"(values.x ~ ': 1\n' ~ values.x ~ ': 2') | fromyaml",
            "this text cannot be read as one YAML document; check line 2",
        ),
        ("'a' | regex_match(pat=values.x ~ '(')", "`pat` is not a regular expression: unclosed group"),
        ("'a' | regex_match(pat='a{1000}{1000}{1000}')", "`pat` is too large"),
        ("'a' | regex_match(pat=range(end=2000) | join)", "`pat` is longer than 4096 bytes"),
        ("'a' | regex_replace(pat='(a)', to='$1' ~ values.x)", "`to` names a group that `pat` lacks"),
        ("'a' | regex_replace(pat='b', to='$1')", "`to` names a group that `pat` lacks"),
        ("values.x | semver_match(range='1')", "this text is not a version"),
        ("'1' | semver_match(range=values.x)", "`range` is not a range"),
        ("1.10 | semver_match(range='1')", "this version is a number"),
        ("values.map | urlencode", "a map or a list is used as text"),
    ] {
        assert_refused(spec(&format!("k: {{{{ {expression} }}}}")), &format!("a.yaml.tera:5: {complaint}"));
    }
}

#[test]
fn they_count_towards_the_budget() {
    let run = |template: &str, x: Value| spec_of(&package(template, "").unwrap(), json!({"x": x}));
    let often =
        |body: &str| format!("{{% for n in range(end=99999) %}}{{% if {body} %}}{{% endif %}}{{% endfor %}}k: 1");
    let wide: Map<String, Value> = (0..1000).map(|n| (n.to_string(), n.into())).collect();
    let aliases: String = (1..30).map(|n| format!("k{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    for (template, x, complaint) in [
        (often("values.x | merge(with=values.x)"), json!(wide), "too much work"),
        (often("values.x | fromjson"), json!(json!(wide).to_string()), "too much work"),
        (often("'1' | semver_match(range=values.x)"), json!("1 ".repeat(500)), "too much work"),
        (often("'a' | regex_match(pat='[a-z]{500}' ~ n)"), json!(1), "too much work"),
        ("k: {{ values.x | fromyaml }}".to_owned(), json!(format!("k0: &a0 x\n{aliases}")), "too much"),
        ("k: {{ values.x | regex_match(pat='a{1000}b') }}".to_owned(), json!("a".repeat(100_000)), "too much work"),
        // Each search reads to the end before it settles for one letter.
        ("k: {{ values.x | regex_split(pat='.*b|a') }}".to_owned(), json!("a".repeat(1_000_000)), "too much work"),
        ("k: {{ values.x | regex_replace(pat='.+', to=values.x) }}".to_owned(), json!("$0".repeat(9999)), "32 MiB"),
    ] {
        assert_refused(run(&template, x), complaint);
    }
    let quoted = r#"k: {{ values.x | regex_find_all(pat='"[^"]*"') | length }}"#;
    assert_eq!(run(quoted, json!("some \"word\", ".repeat(10_000))), Ok(json!({"k": 10_000})));
    assert_eq!(run(&often(r"'a' | regex_match(pat='\\w+')"), json!(1)), Ok(json!({"k": 1})));
}

#[test]
fn what_is_written_for_helm_is_refused_with_rollcall_s_way() {
    for (template, ways) in [
        ("{{ values.x | toYaml }}", &["Unknown filter `toYaml`; for Helm's `toYaml`, write `x | toyaml`"][..]),
        ("{{ values.x | quote }}", &["`quote`, leave it out"]),
        ("{{ values.x | mustFromJson }}", &["`x | fromjson`"]),
        ("{{ lookup(kind='Secret') }}", &["`valuesFrom`"]),
        ("{{ .Values.x | b64enc }}", &["`.Values`, write `values`", "`x | base64`"]),
        ("{{- toYaml $.Values.x | nindent 4 }}", &["`toYaml`", "`.Values`", "`nindent`, start the tag"]),
        ("{{ values.x | nindent(4) }}", &["`nindent`"]),
        ("{{ values.x | default \"a\" }}", &["`x | default(value=1)`"]),
        ("{{- if eq .Release.Name \"hunter\" }}", &["`{% if x %}", "`a == b`", "`parent.name`"]),
        ("{% if .Values.x %}{% endif %}", &["`.Values`"]),
        ("{{ toYaml .Values.x }}", &["`x | toyaml`", "`.Values`"]),
        ("{{ if .Values.x }}a{{ end }}", &["`{% if x %}", "`.Values`"]),
        ("{{ range .Values.x }}", &["`{% for item in x %}"]),
        ("{{ include \"a.labels\" . }}", &["call a component"]),
        ("{{ $a := 1 }}", &["`{% set name = x %}`"]),
        ("{{/* a */}}", &["`{# a comment #}`"]),
    ] {
        for way in ways.iter().chain(&["a.yaml.tera:5: "]) {
            assert_refused(spec(&format!("k: {template}")), way);
        }
    }
    for mistake in [
        "{{ values.x | default(value=1 }}",
        "{% if list and %}",
        "{{ list if }}",
        "{{ values.x | nope }}",
        "{{ list | indent }}",
    ] {
        let error = spec(mistake).unwrap_err();
        assert!(!error.contains("Helm"), "{error}");
    }
}

#[test]
fn a_required_value_is_named_when_its_map_is_not_set() {
    const DB: &str =
        "properties: {other: {}, db: {required: [password, port], properties: {password: {}, port: {default: 1},
        tls: {required: [key], properties: {key: {}}}}}}";
    let error = |template: &str, schema: &str, values: Value| {
        let package = package(template, &format!("values: {{{schema}}}")).unwrap();
        let error = render(&package, &Input { values: vec![values], ..Input::default() }).unwrap_err();
        (error.kind, error.to_string())
    };
    let required = |text: &str| (ErrorKind::InvalidValues, text.to_owned());
    for template in [
        "k: {{ values.db.password }}",
        "k: {{ values.db.port }}",
        "k: {{ values['db']['password'] | base64 }}",
        "k: {{ values?.db?.password }}",
        "k: {{ [values.db] | tojson }}",
        "{% set db = values.db %}",
        "{% if values.db.password %}{% endif %}",
    ] {
        assert_eq!(error(template, DB, json!({})), required("values.db.password is required"), "{template}");
    }
    assert_eq!(error("k: 1", &format!("required: [db], {DB}"), json!({})), required("values.db.password is required"));
    let with_password = json!({"db": {"password": "a"}});
    assert_eq!(error("k: {{ values.db.tls.key }}", DB, with_password), required("values.db.tls.key is required"));

    let guarded = "k: {{ values.db.password if values.db else 1 }}";
    assert_eq!(spec_of(&package(guarded, &format!("values: {{{DB}}}")).unwrap(), json!({})), Ok(json!({"k": 1})));
    let (kind, message) = error(&format!("{guarded}{{{{ values.other }}}}"), DB, json!({}));
    assert!(kind == ErrorKind::RenderFailed && message.contains("`values.other` is not defined"), "{message}");
}
