//! Input that is small in bytes and large in memory.

use super::*;

const TOO_MANY: &str = "more than 1000000 keys and values";

/// A few hundred bytes that count as about 350,000 nodes.
fn aliased() -> String {
    let lists = (1..5).map(|n| format!("k{n}: &a{n} [{}], ", format!("*a{},", n - 1).repeat(10)));
    format!("{{k0: &a0 [{}], {}}}", "1,".repeat(14), String::from_iter(lists))
}

fn object(name: &str, spec: &str) -> String {
    format!("apiVersion: a.io/v1\nkind: A\nmetadata:\n  name: {name}\nspec: {spec}\n")
}

#[test]
fn a_file_with_too_many_nodes_is_refused() {
    let json = format!("{{\"items\": [{}1]}}", "{\"a\": 1},".repeat(340_000));
    let folder =
        Folder::with(&[("a.yaml", &object("a", &format!("[{}]", "{a: 1},".repeat(340_000)))), ("b.json", &json)]);
    folder.refuses("render a.yaml", &format!("a.yaml:5: {TOO_MANY}"));
    folder.refuses("render b.json", &format!("b.json:1: {TOO_MANY}"));
}

#[test]
fn a_package_s_files_and_templates_share_the_limit() {
    let folder = Folder::with(&[("a.yaml", &object("a", &aliased())), ("b.yaml.tera", &object("b", &aliased()))]);
    folder.run("lint").success();
    folder.write("c.yaml", object("c", &aliased()));
    folder.refuses("render .", &format!("b.yaml.tera:5: aliases expand to {TOO_MANY}"));
    folder.write("d.yaml", object("d", &aliased()));
    folder.refuses("render .", &format!("d.yaml:5: aliases expand to {TOO_MANY}"));
}

#[test]
fn a_template_cannot_build_too_many_nodes() {
    let doubling = "{% set x = 1 %}{% for n in range(end=19) %}{% set_global x = {'a': x, 'b': x} %}{% endfor %}";
    let folder = Folder::with(&[("a.tera", &format!("{doubling}{}", object("a", "{{ x | tojson }}")))]);
    folder.refuses("render .", &format!("this value has {TOO_MANY}"));
}

#[test]
fn a_repository_s_versions_share_a_limit() {
    let folder = Folder::with(&[("stable", "manifests: [{version: 1.0.0}]")]);
    for minor in 0..7 {
        folder.write(&format!("packages/a/1.{minor}.0/rollcall.yaml"), format!("values: {{example: {}}}", aliased()));
        folder.write(&format!("packages/a/1.{minor}.0/a.yaml"), object("a", "1"));
    }
    folder.refuses("render .", "keys and values in their settings; remove old ones");
}
