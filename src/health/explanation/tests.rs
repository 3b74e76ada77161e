use proptest::prelude::*;

use super::*;
use crate::health::Health;
use crate::health::tests::{any_status, now, object};
use crate::testing::{seeded, yaml};

/// The explanation, after checking that its rule, as printed, gives the same health.
#[track_caller]
fn explain(object: &Value) -> Explanation {
    let context = Context::at(now());
    let explanation = Judge::default().explain(object, &context, None);
    assert_eq!(explanation.verdict, Judge::default().judge(object, &context));
    if let Some((_, printed)) = explanation.to_string().split_once("rollcall.yaml:\n") {
        let rules = manifest::decode(&yaml(printed)["health"]).unwrap();
        let (expected, health) = (explanation.verdict.health, Judge::with_rules(rules).judge(object, &context).health);
        assert!(health == expected || (expected, health) == (Health::Unknown, Health::InProgress), "{explanation}");
    }
    explanation
}

#[test]
fn the_general_judge_names_what_decided_and_what_was_overruled() {
    let status = "status: {phase: Running, lastError: earlier, members: [{state: Ready}, {state: Failed}]}";
    let expected = "\
Decided by the general judge, from:
  status.members[1].state -> an error that a retry may fix (decides): members: state is Failed
  status.lastError -> an error that a retry may fix (overruled): lastError: earlier
  status.phase -> healthy: phase is Running
  status.members[0].state -> healthy: members: state is Ready
If that is wrong, start from this rule in rollcall.yaml:
";
    let explanation = explain(&object("example.com/v1 Widget", status));
    assert!(explanation.to_string().starts_with(expected), "{explanation}");
    let rule = json!({
        "apiVersion": "example.com/v1", "kind": "Widget",
        "failed": "status.members.exists(e, e.state == 'Failed')", "current": "status.phase == 'Running'",
    });
    assert_eq!(json!(explanation.rule), rule);
}

#[test]
fn a_rule_does_not_take_a_healthy_field_for_the_fault() {
    let accepted = "{parentRef: {name: a}, conditions: [{type: Accepted, status: 'True'}]}";
    let fields = format!("spec: {{parentRefs: [{{name: a}}, {{name: b}}]}}, status: {{parents: [{accepted}]}}");
    let explanation = explain(&object("gateway.networking.k8s.io/v1 HTTPRoute", &fields));
    assert_eq!(explanation.verdict.health, Health::InProgress);
    assert_eq!(json!(explanation.rule)["inProgress"], "true");
}

#[test]
fn each_judge_is_named_with_its_first_field() {
    let widget = "example.com/v1 Widget";
    for (kind, fields, decided_by, field, has_rule) in [
        (widget, "metadata: {deletionTimestamp: now}", DecidedBy::Deletion, "metadata.deletionTimestamp", false),
        (
            widget,
            "metadata: {annotations: {rollcall.dev/health: exists}}",
            DecidedBy::Annotation,
            "metadata.ann",
            false,
        ),
        (
            widget,
            "status: {observedGeneration: 1, phase: Failed}",
            DecidedBy::GeneralJudge,
            "metadata.generation",
            true,
        ),
        (widget, "status: {phase: Purple}", DecidedBy::GeneralJudge, "status.phase", true),
        (
            widget,
            "status: {\"it's in\": {state: \"can't\\ngo\"}}",
            DecidedBy::GeneralJudge,
            "status.it's in.state",
            true,
        ),
        (
            "apps/v1 Deployment",
            "spec: {replicas: 2}, status: {observedGeneration: 2}",
            DecidedBy::BuiltIn,
            "spec.replicas",
            true,
        ),
        ("networking.istio.io/v1 Sidecar", "", DecidedBy::ShippedRule, "current: true", true),
    ] {
        let explanation = explain(&object(kind, fields));
        assert_eq!((explanation.decided_by, explanation.rule.is_some()), (decided_by, has_rule), "{fields}");
        assert!(explanation.fields[0].field.starts_with(field), "{explanation}");
    }
}

proptest! {
    #![proptest_config(seeded(60))]
    #[test]
    fn any_status_gets_a_rule_that_agrees(status in any_status()) {
        for kind in ["example.com/v1 Widget", "v1 Pod"] {
            let mut object = object(kind, "");
            object["status"] = status.clone();
            prop_assert!(explain(&object).rule.is_some(), "{object}");
        }
    }
}
