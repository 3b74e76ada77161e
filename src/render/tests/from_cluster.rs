use serde_json::{Value, json};

use crate::api::parent::ParentSpec;
use crate::manifest::Object;
use crate::package::tests::load;
use crate::render::{Error, FromCluster, Generated, Input, Rendered, SALT, render};
use crate::testing::yaml;

const SETTINGS: &str = "
generated: {password: {}}
observedState:
  - {field: a, child: {kind: ConfigMap, name: a}, value: metadata.uid}
  - {field: b.uid, child: {kind: ConfigMap, name: b}, value: metadata.uid}
  - {field: w, child: {kind: Deployment, name: w}, value: metadata.generation}";

const WORKLOAD: &str = "{apiVersion: apps/v1, kind: Deployment,
    metadata: {name: w, annotations: {rollcall.dev/restart-on-change: 'true'}},
    spec: {template: {spec: {volumes: [{name: v, projected: {sources: [{configMap: {name: c}}]}}],
    containers: [{env: [{name: A, valueFrom: {secretKeyRef: {name: one-generated, key: password}}}]}]}}}}";

fn config_map(name: &str, wave: i32, value: &str) -> String {
    let metadata = format!("{{name: {name}, annotations: {{rollcall.dev/wave: '{wave}'}} }}");
    format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {metadata}\ndata:\n  value: \"{value}\"\n")
}

fn live(observed: &str, password: &str, is_stored: bool) -> FromCluster {
    let data = [("password", password), (SALT, "salt")].map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    let generated = Some(Generated { data, is_stored, ..<_>::default() });
    FromCluster { is_live: true, observed: yaml(observed), generated, ..<_>::default() }
}

fn rendered(files: &[(&str, &str)], from_cluster: FromCluster) -> Result<Rendered, Error> {
    let package = load(&[&[("rollcall.yaml", SETTINGS)], files].concat()).unwrap();
    let parent = json!({"kind": "ClusterAddonRelease", "metadata": {"name": "one"}});
    render(&package, &Input { from_cluster, ..Input::new(&parent, &ParentSpec::default(), Vec::new(), None) })
}

fn values(rendered: &Rendered) -> String {
    let maps = rendered.objects.iter().map(|found| &found.object).filter(|object| object.kind() == "ConfigMap");
    Vec::from_iter(maps.map(|map| format!("{}={}", map.name(), map["data"]["value"].as_str().unwrap()))).join(" ")
}

#[test]
fn a_file_waits_for_what_it_reads_and_offline_gets_a_placeholder() {
    let files = [
        ("a.yaml.tera", &*config_map("a", -1, "{{ generated.password }}")),
        ("b.yaml.tera", &config_map("b", 2, "{{ observed.a }}")),
        ("c.yaml.tera", &config_map("c", 3, "{{ observed.b.uid | default(value='none') }}")),
    ];
    for (from_cluster, expected, wave) in [
        (live("{}", "pw", false), "c=none", Some(-1)),
        (live("{}", "pw", true), "a=pw c=none", Some(2)),
        (live("{a: 'x: y', b: {uid: z}}", "pw", true), "a=pw b=x: y c=z", None),
        (FromCluster::default(), "a=placeholder-password b=placeholder c=none", None),
    ] {
        let found = rendered(&files, from_cluster).unwrap();
        assert_eq!((values(&found).as_str(), found.waiting.wave), (expected, wave));
        let secret = found.objects.iter().find(|found| found.object.name() == "one-generated").unwrap();
        assert_eq!(secret.object.annotation("rollcall.dev/wave"), Some("-1"));
    }
}

#[test]
fn a_loop_is_reported_even_once_its_fields_exist_and_a_typo_is_no_wait() {
    let [a_reads_a, a_reads_b] = ["a", "b.uid"].map(|field| config_map("a", 0, &format!("{{{{ observed.{field} }}}}")));
    let (b_reads_a, typo) = (config_map("b", 0, "{{ observed.a }}"), config_map("c", 0, "{{ observed.b.uuid }}"));
    for observed in ["{}", "{a: x, b: {uid: z}}"] {
        for (files, complaint) in [
            (
                &[("a.tera", &*a_reads_a)][..],
                "a loop: a.tera reads observed.a of ConfigMap a, and that is in a.tera; move",
            ),
            (&[("a.tera", &a_reads_b), ("b.tera", &b_reads_a)], "of ConfigMap b, and b.tera reads observed.a of"),
            (&[("c.tera", &config_map("c", 0, "{{ observed.w }}")), ("w.yaml", WORKLOAD)], "w, which restarts when"),
            (&[("c.tera", &typo)], "uuid"),
        ] {
            let error = rendered(files, live(observed, "pw", true)).unwrap_err().to_string();
            assert!(error.contains(complaint), "{error}");
        }
    }
}

#[test]
fn a_workload_s_digest_follows_only_what_it_uses_and_is_salted() {
    let (used, unused) = (config_map("c", 0, "{{ observed.a }}"), config_map("d", 0, "{{ observed.b.uid }}"));
    let digest = |from_cluster| {
        let found = rendered(&[("w.yaml", WORKLOAD), ("c.tera", &used), ("d.tera", &unused)], from_cluster).unwrap();
        let workload = found.objects.into_iter().find(|found| found.object.name() == "w");
        workload.map_or(Value::Null, |mut found| found.object["spec"]["template"]["metadata"]["annotations"].take())
    };
    let mut other_salt = live("{a: x}", "pw", true);
    other_salt.generated.as_mut().unwrap().data.insert(SALT.to_owned(), "pepper".to_owned());
    let first = digest(live("{a: x}", "pw", true));
    assert_eq!(digest(live("{a: x, b: {uid: z}}", "pw", true)), first);
    for changed in [live("{a: z}", "pw", true), live("{a: x}", "other", true), other_salt].map(digest) {
        assert!(changed.is_object() && changed != first);
    }
    assert_eq!([live("{}", "pw", true), live("{a: x}", "pw", false)].map(digest), [Value::Null, Value::Null]);
}
