use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;
use crate::api::parent::ParentSpec;
use crate::testing::seeded;

fn rendered(object: &Value) -> Result<Rendered, String> {
    let spec: ParentSpec = crate::manifest::decode(&yaml("{bundle: b}")).unwrap();
    let input = Input::new(&json!({"kind": "ClusterAddonRelease", "metadata": {"name": "one"}}), &spec, vec![], None);
    render(&load(&[("a.json", &object.to_string())])?, &input).map_err(|error| error.to_string())
}

/// A list of a pod's spec or of its container, as it is rendered.
fn resolved(field: &str, list: Value) -> Result<Value, String> {
    let mut pod = yaml("{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c}]}}");
    let holder = if ["env", "ports", "volumeMounts"].contains(&field) { "/spec/containers/0" } else { "/spec" };
    pod.pointer_mut(holder).unwrap()[field] = list.clone();
    let rendered = rendered(&pod)?;
    let after = rendered.objects[0].object.pointer(holder).unwrap()[field].clone();
    assert_eq!(rendered.warnings.is_empty(), after == list, "{:?}", rendered.warnings);
    Ok(after)
}

#[test]
fn a_repeat_with_one_meaning_is_given_that_meaning() {
    for (field, written, expected) in [
        ("env", "[{name: A, value: x}, {name: B}, {name: A, value: z}]", "[{name: B}, {name: A, value: z}]"),
        ("env", "[{name: A, value: x}, {name: A, value: '$(A):$$(A)'}]", "[{name: A, value: 'x:$$(A)'}]"),
        (
            "env",
            "[{name: A, valueFrom: {fieldRef: {}}}, {name: A, value: '$(A):80'}]",
            "[{name: ROLLCALL_0_A, valueFrom: {fieldRef: {}}}, {name: A, value: '$(ROLLCALL_0_A):80'}]",
        ),
        (
            "ports",
            "[{containerPort: 80}, {containerPort: 80, protocol: TCP, name: web}, {containerPort: 80, protocol: UDP}]",
            "[{containerPort: 80, protocol: TCP, name: web}, {containerPort: 80, protocol: UDP}]",
        ),
        ("ports", "[{containerPort: 80, name: a}, {containerPort: 80, name: b}]", "[{containerPort: 80, name: a}]"),
        ("imagePullSecrets", "[{name: a}, {}, {name: a}, {name: ''}]", "[{name: a}, {}]"),
        ("hostAliases", "[{ip: i, hostnames: [a, b]}, {ip: i, hostnames: [b, c]}]", "[{ip: i, hostnames: [a, b, c]}]"),
        ("volumes", "[{name: v, emptyDir: {}}, {name: v, emptyDir: {}}]", "[{name: v, emptyDir: {}}]"),
        ("tolerations", "[{key: k}, {key: k}]", "[{key: k}, {key: k}]"),
    ] {
        assert_eq!(resolved(field, yaml(written)), Ok(yaml(expected)), "{written}");
    }
}

#[test]
fn any_other_repeat_is_refused_with_its_file_and_entry() {
    for (field, written, complaint) in [
        (
            "volumeMounts",
            "[{name: a, mountPath: /m}, {name: b, mountPath: /m}]",
            "a.json:1: Pod default/p: spec.containers[0].volumeMounts[1] repeats mountPath \"/m\" from entry 0, and they",
        ),
        ("ports", "[{containerPort: 80, hostPort: 1}, {containerPort: 80, hostPort: 2}]", "they differ"),
        (
            "env",
            "[{name: A, value: hunter2}, {name: A, valueFrom: {secretKeyRef: {optional: true}}}]",
            "env repeats name \"A\", and entry 1 is optional",
        ),
        (
            "env",
            "[{name: A, valueFrom: {secretKeyRef: {optional: true}}}, {name: A, value: '$(A)hunter2'}]",
            "entry 0 is optional",
        ),
    ] {
        assert_refused(resolved(field, yaml(written)), complaint);
    }
}

#[test]
fn a_port_with_two_names_keeps_one_and_is_still_reached() {
    let object = |version: &str, kind: &str, name: &str, spec: &str| {
        yaml(&format!("{{apiVersion: {version}, kind: {kind}, metadata: {{name: {name}}}, spec: {spec}}}"))
    };
    let workload = |name, container: &str| {
        let pod = format!("{{metadata: {{labels: {{app: web}}}}, spec: {{containers: [{container}]}}}}");
        object("apps/v1", "Deployment", name, &format!("{{template: {pod}}}"))
    };
    let service = |app: &str| {
        let ports = "[{port: 1, targetPort: a}, {port: 2, targetPort: b}]";
        object("v1", "Service", app, &format!("{{selector: {{app: {app}}}, ports: {ports}}}"))
    };
    let policy = |ports: &str| {
        object("networking.k8s.io/v1", "NetworkPolicy", "p", &format!("{{ingress: [{{ports: {ports}}}]}}"))
    };
    // The container's port names, its probe's port, and the target ports of its own Service and of another.
    let outcome = |extra: Option<Value>| {
        let ports = "[{containerPort: 80, name: a}, {containerPort: 80, name: b}]";
        let web = workload("web", &format!("{{name: c, ports: {ports}, readinessProbe: {{httpGet: {{port: b}}}}}}"));
        let items = Vec::from_iter([web, service("web"), service("other")].into_iter().chain(extra));
        let found = rendered(&json!({"apiVersion": "v1", "kind": "List", "items": items}))?;
        assert!(found.warnings[0].to_string().contains("port 80 keeps the name"), "{:?}", found.warnings);
        let spec = |kind, name| {
            &found.objects.iter().find(|m| m.object.kind() == kind && m.object.name() == name).unwrap().object["spec"]
        };
        let each = |of: &Value, field: &str| Value::from_iter(of["ports"].items().iter().map(|p| p[field].clone()));
        let container = &spec("Deployment", "web")["template"]["spec"]["containers"][0];
        let [own, other] = ["web", "other"].map(|name| each(spec("Service", name), "targetPort"));
        Ok(json!([each(container, "name"), container["readinessProbe"]["httpGet"]["port"], own, other]))
    };
    assert_eq!(outcome(None), Ok(yaml("[[a], 80, [a, 80], [a, b]]")));
    let keeps_b = Ok(yaml("[[b], b, [80, b], [a, b]]"));
    assert_eq!(outcome(Some(policy("[{port: b}]"))), keeps_b);
    let canary = workload("canary", "{name: c, ports: [{containerPort: 80, name: a}, {containerPort: 81, name: b}]}");
    assert_eq!(outcome(Some(canary)), keeps_b);
    assert_refused(outcome(Some(policy("[{port: a}, {port: b}]"))), "other objects need both names");
}

#[test]
fn a_custom_resource_keeps_all_but_its_metadata_as_written() {
    let spec = "spec: {template: {spec: {volumes: [{name: v}, {name: v}]}}}";
    let object =
        yaml(&format!("{{apiVersion: a.io/v1, kind: Job, metadata: {{name: j, finalizers: [f, f]}}, {spec}}}"));
    let found = rendered(&object).unwrap().objects.remove(0).object;
    assert_eq!((&found["spec"], &found["metadata"]["finalizers"]), (&object["spec"], &json!(["f"])));
}

#[test]
fn hooks_are_resolved_too() {
    let mut rendered = rendered(&yaml("{apiVersion: v1, kind: ServiceAccount, metadata: {name: s}}")).unwrap();
    rendered.hooks = rendered.objects.clone();
    rendered.hooks[0].object["secrets"] = yaml("[{name: a}, {name: a}]");
    super::super::repeated::resolve(&mut rendered).unwrap();
    assert_eq!(rendered.hooks[0].object["secrets"], yaml("[{name: a}]"));
}

#[test]
fn values_that_double_do_not_grow_without_bound() {
    let doubling = std::iter::repeat_n(json!({"name": "A", "value": "$(A)$(A)"}), 100);
    let env = std::iter::once(json!({"name": "A", "value": "x"})).chain(doubling).collect();
    assert!(resolved("env", env).unwrap().to_string().len() < 20_000);
}

/// The variables that a container gets, by the rules in the API reference for `env`.
fn environment(env: &Value) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::<String, String>::new();
    for entry in env.items() {
        let (mut rest, mut value) = (entry["value"].as_str().unwrap_or_default(), String::new());
        while !rest.is_empty() {
            let reference = rest.strip_prefix("$(").and_then(|inner| inner.split_once(')'));
            let (text, after) = match reference {
                Some((name, after)) => (variables.get(name).cloned().unwrap_or(format!("$({name})")), after),
                None => (rest[..1].to_owned(), &rest[if rest.starts_with("$$") { 2 } else { 1 }..]),
            };
            (value, rest) = (value + &text, after);
        }
        let value = entry.get("valueFrom").map_or(value, Value::to_string);
        variables.insert(entry["name"].as_str().unwrap().to_owned(), value);
    }
    variables
}

proptest! {
    #![proptest_config(seeded(300))]
    #[test]
    fn every_variable_keeps_its_value(
        entries in prop::collection::vec(("[ABC]", r"(\$\([ABC]\)|\$\([ABC]\)|[xy$()]){0,4}", 0..5), 2..7),
    ) {
        let entry = |(name, text, source): &(String, String, i32)| match source {
            0 => json!({"name": name, "valueFrom": {"secretKeyRef": {"key": text}}}),
            _ => json!({"name": name, "value": text}),
        };
        let written: Value = entries.iter().map(entry).collect();
        let after = resolved("env", written.clone()).unwrap();
        let mut variables = environment(&after);
        prop_assert_eq!(variables.len(), after.items().len());
        variables.retain(|name, _| !name.starts_with("ROLLCALL_"));
        prop_assert_eq!(variables, environment(&written));
    }
}
