//! A value stays a value.

use base64::Engine;
use proptest::prelude::*;
use sha2::Digest;

use super::*;
use crate::testing::{awkward_text, seeded};

/// Four lines, after which a template gives the entries of `spec`.
pub(super) const HEAD: &str = "apiVersion: example.com/v1\nkind: Thing\nmetadata: {name: t}\nspec:\n";
const PARTIALS: &str = "
{% component pair(value) %}
first: {{ value }}
second: \"{{ value }}\"
{% endcomponent %}
{% component word(x) %}<{{ x }}>{% endcomponent %}
{% component around() %}({{ body }}, {{ body | length }}){% endcomponent %}
{% component deep(n) %}{{ <deep n={n + 1} /> }}{% endcomponent %}";

pub(super) fn package(spec: &str, settings: &str) -> Result<Package, String> {
    load(&[
        ("a.yaml.tera", &format!("{HEAD}  {}\n", spec.replace('\n', "\n  "))),
        ("_components.tera", PARTIALS),
        ("_entry.tera", "included: {{ values.x }}\ntext: |-\n  {{ values.x | indent(width=2) }}"),
        ("files/a.conf", "a: {{ b }}\n# c\n"),
        ("rollcall.yaml", settings),
    ])
}

pub(super) fn spec_of(package: &Package, values: Value) -> Result<Value, String> {
    let mut input = Input { values: vec![values.clone()], ..Input::default() };
    input.parent.labels.extend(values["x"].as_str().map(|x| ("x".to_owned(), x.to_owned())));
    let mut rendered = render(package, &input).map_err(|error| error.to_string())?;
    assert_eq!((rendered.objects.len(), rendered.objects[0].object.as_object().unwrap().len()), (1, 4));
    Ok(rendered.objects[0].object["spec"].take())
}

pub(super) fn spec(template: &str) -> Result<Value, String> {
    let values = "{x: hunter2, map: {a: 1, b: [c]}, list: [a, b], lines: \"a\\nb\\n\", nothing: null, raw: 'k: 1'}";
    spec_of(&package(template, "")?, yaml(values))
}

fn text_with_tokens() -> impl Strategy<Value = String> {
    let token =
        prop::sample::select(&["", "", "", "\u{fdd0}", "\u{fdd0}0\u{fdd1}", "\u{fdd0}@1\u{fdd1}", "\\ufdd0"][..]);
    (awkward_text(), token, awkward_text()).prop_map(|(a, token, b)| a + token + &b)
}

pub(super) fn for_any_text(cases: u32, check: impl Fn(&str) -> Result<(), TestCaseError>) {
    for text in ["", "yes", "010", "null", "<<", " ", "\n", "x\n---\nkind: Secret"] {
        check(text).unwrap();
    }
    proptest!(seeded(cases), |(text in text_with_tokens())| check(&text)?);
}

#[test]
fn any_text_in_any_position_comes_out_as_it_went_in() {
    let template = r#"bare: {{ values.x }}
double: "{{ values.x }}"
single: '{{ values.x }}'
middle: a {{ values.x }}{{ values.x }} z # {{ values.x }}
key:
  {{ values.x }}: 1
flow: [{{ values.x }}, { {{ values.x }}: {{ parent.labels.x }} }]
items:
  {%- for item in [values.x] %}
  - {{ item }}
  {%- endfor %}
literal: |
  a
  {{ values.x }}
folded: >-
  {{ values.x }}
indented: |-
  {{ values.x | indent(width=4) }}
anchored: &a {{ values.x }}
aliased: *a
joined: {{ "a" ~ values.x }}
json: {{ values | tojson }}
merged:
  <<: {{ {"k": values.x} | tojson }}
jsonText: '{{ values.x | tojson }}'
spliced:
  own: 1
  {{ values | toyaml | indent(width=4) }}
{% set entries %}a: {{ values.x }}{% endset -%}
captured:
  {{ entries | trim }}
component:
  {{ <pair value={values.x} /> | trim | indent(width=4) }}
include:
  {% filter indent(width=4) %}{% include "_entry.tera" %}{% endfilter %}
body: {% <around> %}{{ values.x }}{% </around> %}"#;
    let package = package(template, "").unwrap();
    for_any_text(600, |x| {
        let expected = json!({
            "bare": x, "double": x, "single": x, "middle": format!("a {x}{x} z"), "key": {x: 1},
            "flow": [x, {x: x}], "items": [x], "literal": format!("a\n{x}\n"), "folded": x, "indented": x,
            "anchored": x, "aliased": x, "joined": format!("a{x}"), "json": {"x": x}, "merged": {"k": x},
            "jsonText": json!(x).to_string(), "spliced": {"own": 1, "x": x}, "captured": {"a": x},
            "component": {"first": x, "second": x}, "include": {"included": x, "text": x},
            "body": format!("({x}, {})", x.chars().count()),
        });
        prop_assert_eq!(spec_of(&package, json!({"x": x})), Ok(expected));
        Ok(())
    });
}

/// Plain Tera, working on the plain string, says what each must give.
#[test]
fn every_filter_test_and_operator_sees_the_text_of_a_value_even_when_captured() {
    let uses = r#"X | upper; X | lower; X | capitalize; X | title; X | trim; X | trim_start; X | trim_end
        X | trim(pat="a"); X | wordcount; X | length; X | reverse; X | str; X | escape; X | escape_html; X | escape_xml
        X | newlines_to_br; X | truncate(length=2); X | replace(from="a", to=X); X | split(pat=" ") | first
        X | split(pat=":") | last; [X, "b"] | sort | join(sep=X); [X, X] | unique | length; [X] | nth(n=0)
        {"k": X} | get(key="k"); {"k": X} | values | first; {"k": X} | pairs | first | last; {"k": X} | keys | first
        [{"k": X}] | group_by(attribute="k") | keys | first; 2 | pluralize(plural=X); X | default(value="d")
        X | default(value="d", boolean=true); nope | default(value=X); X | trim | length; X | safe | length
        X ~ X; X == values.x; X < "a"; "a" in X; X not in [values.x]; not X; X or "d"; X[1:3]; (X)[:1]
        "t" if X else "f"; X if true else ""; [c for c in X if c != " "] | join; X is string; X is iterable
        X is containing(pat=":"); X is starting_with(pat="a"); X is not ending_with(pat="\n"); X is defined"#;
    let uses: Vec<&str> = uses.split(['\n', ';']).map(str::trim).collect();
    let mut plain = tera::Tera::new();
    let mut template = "{% set captured %}{{ values.x }}{% endset %}".to_owned();
    for (at, usage) in uses.iter().enumerate() {
        plain.add_raw_template(usage, &format!("{{{{ {} }}}}", usage.replace('X', "values.x"))).unwrap();
        let [direct, captured] = ["values.x", "captured"].map(|name| usage.replace('X', name));
        template += &format!("\nk{at}: [\"{{{{ {direct} }}}}\", \"{{{{ {captured} }}}}\"]");
    }
    let package = package(&template, "").unwrap();
    for_any_text(150, |x| {
        let context = tera::Context::from_serialize(&json!({"values": {"x": x}})).unwrap();
        let spec = spec_of(&package, json!({"x": x})).unwrap();
        for (at, usage) in uses.iter().enumerate() {
            let expected = plain.render(usage, &context).unwrap();
            prop_assert_eq!(&spec[format!("k{at}")], &json!([expected, expected]), "{}", usage);
        }
        Ok(())
    });
}

#[test]
fn encodings_and_digests_are_of_the_text() {
    let template = r#"{% set x %}<{{ values.x }}>{% endset -%}
base64: [{{ x | base64 }}, {{ <word x /> | base64 | base64_decode }}]
sha256: [{{ x | sha256 }}, {% filter sha256 %}<{{ values.x }}>{% endfilter %}]
json: {{ values | tojson | base64 | base64_decode }}
inline: {{ values | toyaml }}
block: |
  {{ values | toyaml }}
nested: |
  outer:
    {{ values | toyaml | indent(width=6) }}"#;
    let package = package(template, "").unwrap();
    for_any_text(300, |x| {
        let (spec, values) = (spec_of(&package, json!({"x": x})).unwrap(), json!({"x": x}));
        let (text, embedded) = (format!("<{x}>"), |key: &str| yaml(spec[key].as_str().unwrap()));
        let digest = format!("{:x}", sha2::Sha256::digest(&text));
        prop_assert_eq!(&spec["base64"], &json!([base64::prelude::BASE64_STANDARD.encode(&text), format!("<{text}>")]));
        prop_assert_eq!(&spec["sha256"], &json!([digest, digest]));
        prop_assert_eq!(&spec["json"], &json!(values.to_string()));
        prop_assert_eq!([embedded("inline"), embedded("block")], [values.clone(), values.clone()]);
        prop_assert_eq!(embedded("nested"), json!({"outer": values}));
        Ok(())
    });
}

#[test]
fn templates_give_what_their_authors_expect() {
    for (template, expected) in [
        ("k: [{{ 1 + 1 }}, '{{ 2 }}', {{ true }}, {{ 'true' }}, {{ values.nothing }}]", "k: [2, '2', true, 'true', ~]"),
        ("{{ values.raw | safe }}", "k: 1"),
        ("{{ values.raw | indent(width=2) | safe }}", "k: 1"),
        ("k: {{ values.map | tojson | safe }}", "k: {a: 1, b: [c]}"),
        ("k: {{ (values.list | tojson) if true else 1 }}", "k: [a, b]"),
        ("k: x={{ values.list | tojson }}", r#"k: 'x=["a","b"]'"#),
        ("k: {{ 'x=' ~ values.list | tojson }}", r#"k: 'x=["a","b"]'"#),
        ("k:\n- z\n{{ values.list | toyaml }}", "k: [z, a, b]"),
        ("k:\n- {{ values.map | toyaml | indent(width=4) }}", "k: [{a: 1, b: [c]}]"),
        ("k:\n  {{ {} | toyaml }}", "k: {}"),
        ("k: |\n{{ values.lines | indent(width=2, first=true) }}", r#"k: "a\nb\n\n""#),
        ("k: |\n{{- '' | safe }}\n  {{ values.lines | trim | indent(width=4) }}", r#"k: "a\nb\n""#),
        ("k: {{ values.lines | indent(width=2, first=true) }}", r#"k: "  a\n  b\n""#),
        ("k: {{ files['a.conf'] }}", r#"k: "a: {{ b }}\n# c\n""#),
        ("k: '{% raw %}{{ a }}{% endraw %}{# {{ #}'", "k: '{{ a }}'"),
        ("k: [{{ values?['map']?['a'] }}, {{ nope?[0] | default(value=2) }}]", "k: [1, 2]"),
        ("k: {{ -values.map.a + values.list | length }}", "k: 1"),
        ("k: {{ values?.a?.b | default(value=1) }}{{ values.if | default(value=2) }}", "k: 12"),
        ("k: {% if values.unset or values.unset == 1 %}a{% elif not values.unset %}b{% endif %}", "k: b"),
        ("k: {% for k, v in values.map %}{{ loop.index }}{{ k }}{% endfor %}", "k: 1a2b"),
        ("{% set c | upper %}a{{ values.list[1] }}{% endset %}k: {{ c }}", "k: AB"),
        (
            "{% set j = values.list | tojson %}k: [{{ j }}, '{{ j }}', {{ j | length }}]",
            r#"k: [[a, b], '["a","b"]', 9]"#,
        ),
    ] {
        assert_eq!(spec(template), Ok(yaml(expected)), "{template}");
    }
}

#[test]
fn an_undefined_name_is_an_error_wherever_it_is_used() {
    for usage in [
        "{{ values.nope }}",
        "{{ 'a' ~ values.nope }}",
        "{{ values.nope | str }}",
        "{{ values.nope | safe }}",
        "{{ {'a': values.nope} | tojson }}",
        "{{ [values.nope] | join }}",
        "{{ 'a' | default(value=values.nope) }}",
        "{{ values.a or values.nope }}",
        "{{ <word x={values.nope} /> }}",
        "{% set a = values.nope %}",
        "{% if nope %}{% endif %}",
        "{% if parent.nope == 1 %}{% endif %}",
    ] {
        assert_refused(spec(&format!("k: {usage}")), "nope` is not defined");
    }
    let typed = |template| spec_of(&package(template, "values: {properties: {tls: {}}}")?, json!({}));
    assert_eq!(typed("k: {% if values.tls %}1{% else %}2{% endif %}"), Ok(json!({"k": 2})));
    assert_refused(typed("k: {% if values.tsl %}1{% endif %}"), "`values.tsl` is not defined");
    for (path, expected) in
        [("values['tsl']", 1), ("values?[\"tsl\"]", 1), ("values['tls']", 0), ("values[namespace]", 0)]
    {
        let package = package(&format!("k: {{{{ {path} }}}}"), "values: {properties: {tls: {}}}").unwrap();
        let found = package.templates.unknown_values.iter().filter(|unknown| unknown.problem.message.contains(path));
        assert_eq!(found.count(), expected, "{path}");
    }
}

#[test]
fn errors_give_the_template_s_line() {
    let after_a_loop = "{% for n in range(end=9) %}\nk{{ n }}: 1\n{% endfor %}\na: b: {{ values.x }}";
    for (template, complaint) in [
        (after_a_loop, "a.yaml.tera:8: not valid YAML"),
        (after_a_loop, "\n  8 | a: b: {{ values.x }}"),
        ("a: 1\nb: {{ values.map }}", "a.yaml.tera:6: a map or a list is used as text; add `| tojson`"),
        ("a: 1\nb: x{{ values.nothing }}", "a.yaml.tera:6: a null is used as text"),
        ("a: {{ 'x' ~ values.nothing }}", "a.yaml.tera:5: a null is used as text"),
        ("a: {{ values.map ~ 'x' }}", "a.yaml.tera:5: a map or a list is used as text"),
        ("a: {{ 'x' ~ 1 ~ (values.list | reverse) }}", "a.yaml.tera:5: a map or a list is used as text"),
        ("a: {{ values.x | int }}", "a.yaml.tera:5: the value cannot be converted to an int"),
        ("a: 1\n{{ values.list[0] }}: 2", "duplicate key \"a\""),
        ("a: 1\n{{ values.map | toyaml }}", "a.yaml.tera:6: duplicate key \"a\""),
        ("a: {{ files['b'] }}", "`files['b']` is not defined"),
        ("{% set c %}{{ values.x }}{% endset %}a: {{ c?[0] }}", "does not work on captured text"),
        ("a: {{ __tera_context | tojson }}", "is reserved"),
        ("a: {{ 'nan' | float }}", "not a number"),
        ("a: \"\\ufdd099\\ufdd1\"", "U+FDD0 is reserved"),
    ] {
        assert_refused(spec(template), complaint);
    }
}

#[test]
fn no_snippet_is_taken_from_a_secret() {
    for line in ["a: hunter2: b", "a: hunter2{{ nope }}", "a: hunter2{{ ", "{% include '_a.tera' %}"] {
        let template = format!("apiVersion: v1\nstringData:\n  {line}\nkind: Secret\n");
        let package = [("a.tera", &*template), ("_a.tera", "\n\na: hunter2{{ nope }}")];
        assert_refused(objects(&package, &Input::default()), "a.tera:");
    }
}

#[test]
fn work_and_size_are_bounded() {
    let repeat = |times: usize, body: &str| {
        format!("{{% set_global a = 'a' %}}{{% for n in range(end={times}) %}}{body}{{% endfor %}}")
    };
    for (template, complaint) in [
        (repeat(100_000, &repeat(100_000, &format!("{{# {} #}}", " ".repeat(2000)))), "too much work"),
        (repeat(99, "{% set_global a = a ~ a %}"), "more than 32 MiB"),
        (repeat(999, "{% set_global a = [a] %}"), "levels deep"),
        (repeat(99, "{% set_global a = a | replace(from='a', to=a ~ a) %}"), "more than 32 MiB"),
        (repeat(40_000, &"#".repeat(1000)), "more than 32 MiB"),
        ("{{ <deep n={0} /> }}".to_owned(), "recursion depth"),
    ] {
        assert_refused(spec(&template), complaint);
    }
}
