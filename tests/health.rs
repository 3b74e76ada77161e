//! `rollcall health`

use serde_json::{Value, json};

use crate::support::command::{Output, assert_contains, rollcall, run};

const OBJECTS: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop, generation: 1}
spec: {replicas: 2}
status: {observedGeneration: 1}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
";
const MONITOR: &str = "{apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor}";

fn health(args: &[&str], objects: &str) -> Output {
    run(rollcall(&["health", "-f", "-"]).args(args), objects)
}

fn with_rules(rules: &str, objects: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("rollcall.yaml");
    std::fs::write(&file, rules).unwrap();
    health(&["--rules", file.to_str().unwrap()], objects)
}

#[test]
fn json_has_every_object_in_input_order() {
    let output = health(&["-o", "json"], OBJECTS);
    assert_eq!(output.code, 1);
    assert_eq!(
        serde_json::from_str::<Value>(&output.stdout).unwrap(),
        json!([
            {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "shop", "name": "web",
             "health": "InProgress", "reason": "LessAvailable", "message": "Available: 0/2"},
            {"apiVersion": "monitoring.coreos.com/v1", "kind": "ServiceMonitor", "namespace": "", "name": "",
             "health": "Current", "reason": "", "message": ""},
        ])
    );
}

#[test]
fn the_table_is_aligned_however_the_file_was_saved() {
    let table = "\
KIND             NAME       HEALTH       REASON          MESSAGE
Deployment       shop/web   InProgress   LessAvailable   Available: 0/2
ServiceMonitor   -          Current
";
    assert_eq!(health(&[], OBJECTS).stdout, table);
    assert_eq!(health(&[], &format!("\u{feff}---\n{OBJECTS}---\n").replace('\n', "\r\n")).stdout, table);
}

#[test]
fn a_name_cannot_steer_the_terminal_or_add_a_line() {
    let output = health(&[], r#"{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a\u001b[2J\nb"}}"#);
    assert_contains(&output.success(), "a\\u{1b}[2J b   Current\n");
}

#[test]
fn rules_can_be_added_and_taken_away() {
    assert_eq!(health(&[], MONITOR).code, 0);
    assert_contains(&health(&["--no-shipped-rules"], MONITOR).stdout, "Unknown");
    let rules = "version: 0.1.0\nhealth: [{apiVersion: apps/v1, kind: Deployment, current: spec.replicas == 2}]";
    assert_eq!(with_rules(rules, OBJECTS).code, 0);
}

const WIDGET: &str = "{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}, status: {mood: Crashed}}";

#[test]
fn a_crd_in_the_input_says_which_field_is_the_health() {
    let version = "{name: v1, additionalPrinterColumns: [{name: Status, type: string, jsonPath: .status.mood}]}";
    let spec = format!("{{group: example.com, names: {{kind: Widget}}, versions: [{version}]}}");
    let crd = format!("{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, spec: {spec}}}");
    let first = |objects: &str| health(&["-o", "json"], objects).stdout.parse::<Value>().unwrap()[0]["health"].clone();
    assert_eq!([first(&format!("---\n{WIDGET}")), first(&format!("---\n{WIDGET}\n---\n{crd}"))], ["Current", "Failed"]);
}

#[test]
fn explain_prints_a_rule_that_can_be_pasted() {
    let objects = format!("---\n{}", WIDGET.replace("mood", "phase"));
    let output = health(&["--explain"], &objects);
    assert_eq!(output.code, 1);
    assert_contains(&output.stdout, "Widget w is Failed: phase is Crashed\n  Decided by the general judge, from:\n");
    assert_contains(&output.stdout, "    status.phase -> an error that a retry may fix (decides)");
    let rule = output.stdout.split_once("rollcall.yaml:\n").unwrap().1;
    assert_contains(&with_rules(rule, &objects).stdout, "Failed");
    assert_eq!(with_rules(&rule.replace("Ready", "Crashed").replace("failed:", "message:"), &objects).code, 0);

    let json: Value = health(&["--explain", "-o", "json"], &objects).stdout.parse().unwrap();
    assert_eq!(json[0]["explanation"]["decidedBy"], "GeneralJudge");
    assert_eq!(json[0]["explanation"]["rule"]["failed"], "status.phase == 'Crashed'");
}

#[test]
fn bad_input_is_named_and_exits_with_2() {
    for (output, complaint) in [
        (health(&[], ""), "no objects in standard input"),
        (health(&[], "a: 1"), "standard input:1: this document has no `apiVersion`"),
        (with_rules("helth: []", MONITOR), "rollcall.yaml has no rules"),
        (
            with_rules("health: [{apiVersion: v1, current: 'a +'}]", MONITOR),
            "rollcall.yaml: health[0].current: not valid CEL",
        ),
    ] {
        assert_eq!((output.code, output.stdout.as_str()), (2, ""));
        assert_contains(&output.stderr, complaint);
    }
}
