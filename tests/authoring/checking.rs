//! `new`, `lint` and `test`.

use super::*;

#[test]
fn the_starters_pass_lint_and_test() {
    let folder = Folder::with(&[]);
    for starter in ["web", "minimal"] {
        folder.run(&format!("new my-{starter} --starter {starter}")).success();
        assert_eq!(folder.run(&format!("lint my-{starter}")).success(), "");
        assert_contains(&folder.run(&format!("test my-{starter}")).success(), "ok    tests/default.yaml");
    }
    folder.refuses("new my-web", "exists already");
}

#[test]
fn a_new_package_in_a_repository_has_the_version_of_its_folder() {
    let folder = Folder::with(&[]);
    let service = "{apiVersion: v1, kind: Service, metadata: {name: a}}";
    folder.pipe("new packages/shop/0.2.0 --from -", service).success();
    folder.pipe("new packages/shop/nightly --from -", service).success();
    folder.run("new packages/shop/1.10").success();
    folder.run("new packages/shop/../shop/v2.0.0-rc.1/ --starter minimal").success();
    assert_eq!(folder.run("lint").success(), "");
    folder.run("render packages/shop/1.10 --version 1.10").success();
}

#[test]
fn a_number_for_a_text_is_refused_with_the_flag_that_gives_text() {
    let folder = Folder::with(&[]);
    folder.run("new shop --starter minimal").success();
    folder.refuses("render shop --set greeting=1.1", "use --set-string");
    assert_contains(&folder.run("render shop --set-string greeting=1.1").success(), "1.1");
}

#[test]
fn a_package_can_start_from_live_objects() {
    let folder = Folder::with(&[]);
    let live = "{apiVersion: v1, kind: Service, metadata: {name: a, uid: u, resourceVersion: '7'}, status: {a: b}}";
    folder.pipe("new shop --from -", live).success();
    folder.run("test shop").success();
    let expected = serde_json::json!({"name": "a", "namespace": "default"});
    assert_eq!(folder.render("shop")[0]["metadata"], expected);

    let claim = "{apiVersion: v1, kind: PersistentVolumeClaim, spec: {volumeName: pvc-1, storageClassName: fast},
        metadata: {name: a, uid: u, finalizers: [kubernetes.io/pvc-protection],
          annotations: {pv.kubernetes.io/bound-by-controller: 'yes', volume.kubernetes.io/selected-node: one}}}";
    folder.pipe("new data --from -", claim).success();
    let claim = &folder.render("data")[0];
    assert_eq!((&claim["metadata"], &claim["spec"]), (&expected, &serde_json::json!({"storageClassName": "fast"})));

    folder.write("overlay/a.yaml", live);
    folder.write("overlay/kustomization.yaml", "{namePrefix: prod-, resources: [a.yaml]}");
    folder.refuses("new prod --from overlay", "kustomize build DIR | rollcall new");
}

#[test]
fn lint_lists_every_problem_once() {
    let settings = "version: 9.0.0\nvalues: {properties: {greeting: {type: string}, extra: {type: boolean}}}
conditions: [{child: {kind: Pod, name: optional}, prefix: A}, {child: {kind: Pod, name: never}, prefix: B}]";
    let optional = "{% if values.extra %}{apiVersion: v1, kind: Pod, metadata: {name: optional} }{% endif %}
# {{ values.greting | default(value=1) }}";
    let folder = Folder::with(&[
        ("stable", "manifests: [{version: 3.0.0}]"),
        ("beta", "manifests: ["),
        ("packages/shop/1.0.0/rollcall.yaml", settings),
        ("packages/shop/1.0.0/a.tera", GREETING),
        ("packages/shop/1.0.0/b.tera", optional),
        ("packages/shop/1.0.0/tests/extra.yaml", "values: {extra: true}"),
        ("packages/shop/1.0.0/tests/typo.yaml", "value: {}"),
        ("packages/shop/1.0.0/tests/wrong.yaml", "values: {extra: 1}"),
        ("packages/shop/2.0.0/a.tera", "{% if %}"),
        ("packages/shop/2.0.0/b.yaml", "a: 1"),
    ]);
    let output = folder.run("lint");
    assert_eq!((output.code, &*output.stderr), (1, "9 problems\n"), "{}", output.stdout);
    for problem in [
        "stable: channel stable points at version 3.0.0, which is not there",
        "beta:1: not valid YAML",
        "1.0.0/rollcall.yaml: version is 9.0.0",
        "1.0.0/b.tera:2: `values.greting` is not in the schema",
        "1.0.0/tests/typo.yaml: value: unknown field",
        "1.0.0/tests/wrong.yaml: values.extra is not of type \"boolean\"",
        "conditions[1]: no case renders Pod never",
        "2.0.0/a.tera:1: ",
        "2.0.0/b.yaml:1: this document has no `apiVersion`",
    ] {
        assert_contains(&output.stdout, problem);
    }
}

#[test]
fn test_shows_a_difference_until_it_is_accepted() {
    let folder = Folder::with(&[("a.tera", GREETING)]);
    folder.refuses("test", "there are no cases");
    folder.write("tests/a.yaml", "");
    assert_contains(&folder.run("test").stdout, "tests/a.expected.yaml is missing");
    folder.run("test --update").success();
    folder.write("tests/a.yaml", "values: {greeting: hi}");
    let output = folder.run("test");
    assert_eq!(output.code, 1);
    assert_contains(&output.stdout, "-  greeting: hello\n      +  greeting: hi");
    folder.run("test --update").success();
    folder.run("test").success();
}

#[test]
fn test_checks_errors_and_the_status() {
    let settings = "health: [{apiVersion: a.io/v1, kind: Db, current: status.up, failed: status.lost}]";
    let folder = Folder::with(&[
        ("rollcall.yaml", settings),
        ("a.yaml", "{apiVersion: a.io/v1, kind: Db, metadata: {name: d}}"),
    ]);
    let observed = |status: &str| format!("observed: [{{kind: Db, metadata: {{name: d}}, status: {{{status}}}}}]\n");
    let ready = "status: {phase: Current, conditions: [{type: Ready, status: True}]}";
    for (case, code, said) in [
        (observed("up: true, lost: false") + ready, 0, "ok"),
        (observed("up: true, lost: true") + ready, 1, "status.phase is \"Failed\", not \"Current\""),
        (observed("up: false, lost: false") + ready, 1, "status.conditions has no item like"),
        (observed("").replace("name: d", "name: e") + ready, 2, "observed[0]: Db e is not rendered"),
        (observed(""), 2, "checks nothing"),
        ("error: anything".to_owned(), 1, "it renders, and should fail"),
        ("spec: {patches: [{}]}\nerror: a partial object".to_owned(), 0, "ok"),
        ("spec: {patches: [{}]}\nerror: another".to_owned(), 1, "it should fail with \"another\""),
    ] {
        folder.write("tests/a.yaml", &case);
        let output = folder.run("test");
        assert_eq!(output.code, code, "{case}");
        assert_contains(&(output.stdout + &output.stderr), said);
    }
}

/// The nth YAML example of a page.
fn example(page: &str, index: usize) -> &str {
    page.split("```yaml\n").nth(index + 1).unwrap().split("```").next().unwrap()
}

#[test]
fn the_examples_in_the_docs_work() {
    let [packages, templates, testing] = [
        include_str!("../../docs/packages.md"),
        include_str!("../../docs/templates.md"),
        include_str!("../../docs/testing-packages.md"),
    ];
    let head = "apiVersion: a.io/v1\nkind: K\n";
    let named = example(templates, 1).replace("metadata:\n", "metadata:\n  name: b\n");
    let folder = Folder::with(&[
        ("a/a.tera", &format!("{head}metadata: {{name: a}}\n{}---\n{head}{named}", example(templates, 0))),
        ("values.yaml", "{text: 'a: b', host: h, key: k, labels: {c: d}, config: {e: 1, f: 2}, resources: {}}"),
        ("b/rollcall.yaml", &(example(packages, 0).to_owned() + "    failed: status.state == 'Broken'\n")),
        ("b/a.yaml", "{apiVersion: example.com/v1, kind: Database, metadata: {name: example}}"),
        ("b/tests/broken.yaml", example(testing, 0)),
    ]);
    let objects = folder.render("a --values values.yaml");
    assert_eq!(objects[0]["data"]["script"], "echo a: b\n");
    assert_eq!(objects[1]["metadata"]["labels"], serde_json::json!({"app": "web", "c": "d"}));
    assert_eq!(objects[1]["spec"]["nested.yaml"], "server:\n  e: 1\n  f: 2\n");
    folder.run("test b").success();
}

#[test]
fn a_real_install_finds_what_only_an_api_server_knows() {
    let folder = Folder::with(&[]);
    folder.run("new shop").success();
    folder.write("shop/tests/default.yaml", "namespace: team");
    folder.write(
        "shop/tests/typo.yaml",
        "spec: {patches: [{kind: Service, metadata: {name: example}, spec: {tpye: a}}]}",
    );
    let output = folder.run("test shop --update --sandbox");
    assert_eq!(output.code, 1, "{output:?}");
    for line in ["ok    tests/default.yaml", "FAIL  tests/typo.yaml", "ApplyFailed", "tpye"] {
        assert_contains(&output.stdout, line);
    }
}

#[test]
fn what_a_cluster_assigned_stays_out_of_a_new_package() {
    let marks =
        "labels: {applyset.kubernetes.io/part-of: s}, annotations: {rollcall.dev/owner: o, rollcall.dev/digest: d}";
    for (uid, address, namespace, kept) in
        [("uid: u,", "10.0.0.9", "other", false), ("uid: u,", "None", "other", true), ("", "10.0.0.9", "shop", true)]
    {
        let folder = Folder::with(&[]);
        let spec = format!("{{clusterIP: {address}, clusterIPs: [{address}]}}");
        let live = format!(
            "{{apiVersion: v1, kind: Service, metadata: {{name: a, namespace: shop, {uid} {marks}}}, spec: {spec}}}"
        );
        folder.pipe("new shop --from -", &live).success();
        let service = &folder.render("shop -n other")[0];
        assert_eq!(service["metadata"], serde_json::json!({"name": "a", "namespace": namespace}));
        assert_eq!(["clusterIP", "clusterIPs"].map(|field| !service["spec"][field].is_null()), [kept; 2], "{live}");
    }
}

#[test]
fn an_unknown_value_hides_no_other_problem() {
    let settings =
        "values: {properties: {a: {type: string}}}\nconditions: [{child: {kind: Pod, name: never}, prefix: B}]";
    let template = format!("{GREETING}  typo: {{{{ values.typo }}}}\n").replace("values.greeting", "values.a");
    let output = Folder::with(&[("rollcall.yaml", settings), ("a.tera", &template)]).run("lint");
    assert_eq!(output.stderr, "2 problems\n", "{}", output.stdout);
    assert_contains(&output.stdout, "no case renders Pod never");
}

#[test]
fn a_no_break_space_is_named_in_manifests_and_templates() {
    let folder = Folder::with(&[
        ("a.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name:\u{a0}a\n"),
        ("b.tera", &GREETING.replace("greeting: ", "greeting:\u{a0}")),
        ("c.tera", "apiVersion: v1\nkind:\u{a0}ConfigMap\nmetadata: {{ parent | tojson }}\n"),
    ]);
    let complaint = "there is a no-break space (U+00A0) after a key";
    folder.refuses("render a.yaml", &format!("a.yaml:4: {complaint}"));
    folder.refuses("render b.tera", &format!("b.tera:6: {complaint}"));
    folder.refuses("render c.tera", &format!("c.tera:2: not valid YAML: {complaint}"));
}

#[test]
fn lint_reports_an_unknown_value_once_however_it_is_read() {
    for reading in ["{{ values.tga }}", "{{ values.tga | upper }}", "{{ values.tga.a }}", "{{ values.tga ~ 'a' }}"] {
        let template = format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {reading}\n");
        let folder = Folder::with(&[("rollcall.yaml", "values: {properties: {tag: {}}}"), ("a.tera", &template)]);
        assert_eq!(folder.run("lint").stderr, "1 problem\n", "{reading}");
    }
}

#[test]
fn lint_warns_of_a_repeated_entry_and_passes() {
    let account = "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: a}\nsecrets: [{name: s}, {name: s}]";
    let output = Folder::with(&[("p/a.yaml", account)]).run("lint p");
    assert_contains(&output.stderr, "a.yaml:1: ServiceAccount default/a: secrets[1] repeats name \"s\" from entry 0");
    assert_eq!(output.success(), "");
}

#[test]
fn healthy_for_must_be_a_time_with_its_unit() {
    for bad in ["30", "soon", "-1s", "25h", "[30s]"] {
        let output =
            Folder::with(&[("a.yaml.tera", GREETING), ("rollcall.yaml", &format!("healthyFor: {bad}"))]).run("lint");
        assert_eq!(output.code, 1, "{bad}");
        assert_contains(&output.stdout, "rollcall.yaml: healthyFor: ");
    }
}
