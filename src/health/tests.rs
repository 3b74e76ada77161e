//! Precedence, rules and expressions, and what holds for every object.

use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::Health::*;
use super::*;
use crate::manifest::decode;
use crate::testing::{awkward_text, seeded, yaml};

pub(super) fn now() -> Timestamp {
    "2026-01-01T12:00:00Z".parse().unwrap()
}

/// An object of generation 2 whose kind is written `group/version Kind`, with more fields in flow-style YAML.
pub(super) fn object(kind: &str, fields: &str) -> Value {
    let (api_version, kind) = kind.split_once(' ').unwrap();
    let mut object = yaml(&format!("{{apiVersion: {api_version}, kind: {kind}, {fields}}}"));
    object["metadata"]["generation"] = 2.into();
    object
}

fn rule(fields: &str) -> Rule {
    decode(&yaml(&format!("{{apiVersion: example.com/v1, kind: Widget, {fields}}}"))).unwrap()
}

fn by_rule(fields: &str, status: &str) -> Verdict {
    let widget = object("example.com/v2 Widget", &format!("status: {status}"));
    Judge::with_rules(vec![rule(fields)]).judge(&widget, &Context::at(now()))
}

fn evaluate(source: &str, object: &Value) -> Result<Option<Value>, Error> {
    Expression::compile(source)?.evaluate(object)
}

#[test]
fn each_judge_yields_to_the_one_before() {
    let context = Context::at(now());
    let mut monitor = object("monitoring.coreos.com/v1 ServiceMonitor", "spec: {}");
    assert_eq!(Judge::default().without_shipped_rules().judge(&monitor, &context).health, Unknown);
    assert_eq!(Judge::default().judge(&monitor, &context).health, Current);

    let never = |api_version| decode::<Rule>(&json!({"apiVersion": api_version, "current": "false"})).unwrap();
    let ruled = Judge::with_rules(vec![never("*.coreos.com/v1"), never("v1")]);
    assert_eq!(ruled.judge(&monitor, &context).health, InProgress);
    assert_eq!(ruled.judge(&object("v1 ConfigMap", ""), &context).health, InProgress);

    let checked = ruled.with_check("monitoring.coreos.com", "ServiceMonitor", |_| Verdict::new(Failed, "Mine", ""));
    assert_eq!(checked.judge(&monitor, &context).reason, "Mine");
    monitor["status"] = json!({"observedGeneration": 1});
    assert!(checked.judge(&monitor, &context).stale);
    monitor["metadata"]["annotations"] = json!({"rollcall.dev/health": "exists"});
    assert_eq!(checked.judge(&monitor, &context).health, Current);
    monitor["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    assert_eq!(checked.judge(&monitor, &context).health, Terminating);
}

#[test]
fn expressions_in_the_style_of_flux_are_not_true_of_an_absent_condition() {
    let each = |type_, status| {
        format!(
            "\"status.conditions.filter(e, e.type == '{type_}').all(e, e.observedGeneration == metadata.generation && e.status == '{status}')\""
        )
    };
    let fields = format!(
        "inProgress: {}, failed: {}, current: {}",
        each("Issuing", "True"),
        each("Ready", "False"),
        each("Ready", "True")
    );
    for (conditions, health) in [
        ("{type: Ready, status: 'True', observedGeneration: 2}", Current),
        ("{type: Ready, status: true, observedGeneration: 2}", Current),
        ("{type: Ready, status: 'False', observedGeneration: 2}", Failed),
        ("{type: Ready, status: 'False', observedGeneration: 1}", InProgress),
        (
            "{type: Ready, status: 'False', observedGeneration: 2}, {type: Issuing, status: 'True', observedGeneration: 2}",
            InProgress,
        ),
        ("{type: Ready, status: 'True'}", InProgress),
        ("{type: Other, status: 'True'}", InProgress),
        ("", Unknown),
    ] {
        assert_eq!(by_rule(&fields, &format!("{{conditions: [{conditions}]}}")).health, health, "{conditions}");
    }
    let denied = "current: \"!status.conditions.filter(e, e.type == 'Ready').all(e, e.status == 'False')\"";
    assert_eq!(by_rule(denied, "{conditions: [{type: Other}]}").health, InProgress);
    assert_eq!(by_rule("current: status.state != 'Broken'", "{size: 1}").health, InProgress);
}

#[test]
fn a_rule_says_why() {
    let message = |fields, status| by_rule(fields, status).message;
    assert_eq!(message("current: status.up, message: status.why", "{up: false, why: cold}"), "cold");
    assert_eq!(message("current: status.up, message: status.why", "{phase: Pending}"), "phase is Pending");
    assert_eq!(message("current: status.n > 2", "{'n': 1}"), "the health rule's `current` is not true: status.n > 2");
    for source in ["status.size", "status.size + 'a' == 'b'"] {
        let verdict = by_rule(&format!("current: \"{source}\""), "{size: 1}");
        assert_eq!(
            (verdict.health, verdict.reason.as_str(), verdict.stale),
            (Unknown, "HealthRuleError", false),
            "{source}"
        );
    }
}

#[test]
fn a_wrong_rule_is_refused_by_field_and_a_right_one_round_trips() {
    for (text, complaint) in [
        ("{apiVersion: a.io/v1, kind: A}", "missing field `current`"),
        ("{apiVersion: a.io/v1, current: 'true', faild: 'true'}", "unknown field `faild`"),
        ("{apiVersion: a.io, current: 'true'}", "not an API version"),
        ("{apiVersion: a.io/v1, current: 'a =='}", "current: not valid CEL: 1:"),
        ("{apiVersion: a.io/v1, current: ''}", "current: not valid CEL"),
    ] {
        let error = decode::<Rule>(&yaml(text)).unwrap_err();
        assert!(error.contains(complaint), "{error}");
    }
    let rule = rule("current: status.up, inProgress: status.busy");
    assert_eq!(decode::<Rule>(&serde_json::to_value(&rule).unwrap()).unwrap(), rule);
}

#[test]
fn values_keep_their_types_and_absence_is_none() {
    let object = json!({"spec": {"n": 3, "f": 0.5, "none": null, "list": [{"a": true}], "text": "a,b"}});
    for (source, value) in [
        ("spec.n + 1", json!(4)),
        ("spec.f", json!(0.5)),
        ("spec.list", json!([{"a": true}])),
        ("{'k': spec.text.split(',')}", json!({"k": ["a", "b"]})),
        ("spec.?gone.orValue(7)", json!(7)),
        ("spec.gone || spec.n == 3", json!(true)),
        ("spec.list.all(e, e.a)", json!(true)),
    ] {
        assert_eq!(evaluate(source, &object), Ok(Some(value)), "{source}");
    }
    for source in ["status.a", "spec.gone", "spec.none", "spec.none.deeper", "spec.list[3].a", "spec.?gone", "null"] {
        assert_eq!(evaluate(source, &object), Ok(None), "{source}");
    }
}

#[test]
fn a_secret_shows_its_keys_and_no_values() {
    let copy = "kubectl.kubernetes.io/last-applied-configuration";
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "data": {"k": "c2VjcmV0"}, "metadata": {"annotations": {copy: "c2VjcmV0"}}});
    assert_eq!(evaluate("has(data.k)", &secret), Ok(Some(json!(true))));
    assert_eq!(evaluate("[data, metadata]", &secret), Ok(Some(json!([{"k": null}, {"annotations": {}}]))));
}

#[test]
fn no_expression_overflows_a_small_stack() {
    let shapes = [
        ("(", "1", ")"),
        ("[", "1", "]"),
        ("-(", "1", ")"),
        ("", "1", "+1"),
        ("", "a", ".a"),
        ("", "a", "[0]"),
        ("int(", "1", ")"),
        ("{1:", "1", "}"),
        ("true?1:", "1", ""),
        ("[1].map(x,", "x", ")"),
        ("", "[1]", ".map(x,x)"),
    ];
    let check = move || {
        for (open, middle, close) in shapes {
            let nested = |depth: usize| format!("{}{middle}{}", open.repeat(depth), close.repeat(depth));
            let deepest = (1..60).map_while(|depth| Expression::compile(&nested(depth)).ok()).last().unwrap();
            assert!(deepest.evaluate(&json!({})).is_ok(), "{deepest:?}");
            let most = 4000 / (open.len() + close.len());
            assert_eq!(Expression::compile(&nested(most)), Err(Error::TooDeep), "{open}{close}");
        }
        assert_eq!(Expression::compile(&"a".repeat(5000)), Err(Error::TooLong));
    };
    // Half of a thread's usual stack, since callers use some too.
    std::thread::Builder::new().stack_size(1 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn loops_that_run_away_are_stopped() {
    let object = json!({"l": vec!["x".repeat(4000); 100]});
    for source in ["l.map(a, l.map(b, l.map(c, 1)))", &format!("l{}", ".map(a, a + a + a + a)".repeat(8))] {
        let error = evaluate(source, &object).unwrap_err().to_string();
        assert!(error.contains("visits more than"), "{error}");
    }
}

#[test]
fn shipped_rules_know_what_the_general_judge_cannot() {
    let ready = "{type: Ready, status: 'True'}";
    for (kind, fields, health) in [
        ("networking.istio.io/v1beta1 VirtualService", String::new(), Current),
        ("aws.upbound.io/v1beta1 ProviderConfig", String::new(), Current),
        ("source.toolkit.fluxcd.io/v1 HelmRepository", "spec: {type: oci}".into(), Current),
        ("source.toolkit.fluxcd.io/v1 HelmRepository", "spec: {url: u}".into(), Unknown),
        (
            "cert-manager.io/v1 Certificate",
            "status: {conditions: [{type: Ready, status: 'False', reason: DoesNotExist}]}".into(),
            InProgress,
        ),
        (
            "cert-manager.io/v1 Certificate",
            "status: {conditions: [{type: Ready, status: 'False'}, {type: Issuing, status: 'False', reason: Failed}]}"
                .into(),
            Failed,
        ),
        (
            "argoproj.io/v1alpha1 Application",
            "status: {health: {status: Healthy}, sync: {status: OutOfSync}}".into(),
            InProgress,
        ),
        (
            "argoproj.io/v1alpha1 Application",
            "status: {health: {status: Healthy}, sync: {status: Synced}}".into(),
            Current,
        ),
        (
            "keda.sh/v1alpha1 ScaledObject",
            format!("status: {{conditions: [{ready}, {{type: Fallback, status: 'True'}}]}}"),
            Failed,
        ),
        (
            "kafka.strimzi.io/v1 KafkaConnector",
            format!("status: {{conditions: [{ready}], connectorStatus: {{tasks: [{{state: FAILED}}]}}}}"),
            Failed,
        ),
        ("kafka.strimzi.io/v1 KafkaNodePool", "status: {observedGeneration: 2, conditions: []}".into(), Current),
        (
            "kubevirt.io/v1 VirtualMachine",
            "spec: {runStrategy: Halted}, status: {printableStatus: Stopped}".into(),
            Current,
        ),
        (
            "kubevirt.io/v1 VirtualMachine",
            "spec: {runStrategy: Always}, status: {printableStatus: Stopped}".into(),
            InProgress,
        ),
        ("flink.apache.org/v1beta1 FlinkSessionJob", "status: {jobStatus: {state: RUNNING}}".into(), Current),
    ] {
        assert_eq!(judge(&object(kind, &fields), now()).health, health, "{kind} {fields}");
    }
}

#[test]
fn shipped_rules_know_which_templates_and_crons_report() {
    let context = Context { declares_status: Some(true), ..Context::at(now()) };
    let constraint = "templates.gatekeeper.sh/v1 ConstraintTemplate";
    for (kind, fields, health) in [
        ("argoproj.io/v1alpha1 CronWorkflow", "", Current),
        ("infrastructure.cluster.x-k8s.io/v1beta2 AWSMachineTemplate", "", Current),
        ("infrastructure.cluster.x-k8s.io/v1beta2 AWSMachine", "", Unknown),
        (constraint, "", Unknown),
        (constraint, "status: {created: true, byPod: [{observedGeneration: 2}]}", Current),
        (constraint, "status: {created: true, byPod: [{observedGeneration: 1}]}", InProgress),
        (constraint, "status: {created: true, byPod: [{observedGeneration: 2, errors: [{code: a}]}]}", Failed),
    ] {
        assert_eq!(Judge::default().judge(&object(kind, fields), &context).health, health, "{kind} {fields}");
    }
}

#[test]
fn a_name_that_could_only_read_as_absent_is_refused() {
    for (source, complaint) in [
        ("nonsense(status)", "there is no function nonsense"),
        ("status.a.all(e, e.isSorted())", "there is no function isSorted"),
        ("sets.contains(status.a, ['b'])", "there is no function sets.contains"),
        ("stauts.state == 'Broken'", "write status"),
        ("has(Status.state)", "write status"),
        ("spc.a", "write spec"),
        ("metadate.name", "write metadata"),
        ("self.status.up", "leave out `self.`"),
    ] {
        let error = Expression::compile(source).unwrap_err().to_string();
        assert!(error.contains(complaint), "{source}: {error}");
    }
    for source in [
        "size(specs) + data.size() + int(type) > 0 && type(dyn(1)) == int",
        "status.a.all(stats, stats.up) && status.a.exists_one(sets, sets.contains('a') || sets.matches('a'))",
        "base64.encode(bytes(strings.quote('a'))).lowerAscii().startsWith('%s'.format(['a']))",
        "status.?a.or(optional.of(1)).optMap(a, a + 1).hasValue() && optional.none().value()",
        "(timestamp(status.at) + duration('1s')).getHours() in [1]",
    ] {
        assert_eq!(Expression::compile(source).err(), None, "{source}");
    }
}

pub(super) fn any_status() -> impl Strategy<Value = Value> {
    let known = |words: &'static str| prop::sample::select(words.split(' ').collect::<Vec<_>>()).prop_map(String::from);
    let key = known(
        "conditions type status reason message phase state replicas readyReplicas desiredNumberScheduled error parents listeners containerStatuses waiting lastTransitionTime partition succeeded",
    );
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        prop::sample::select(vec![i64::MIN, -1, 0, 2, i64::MAX]).prop_map(Value::from),
        known("Ready True False Failed Pending Running 1/2 9999-12-30T22:00:00Z").prop_map(Value::from),
        awkward_text().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 48, 6, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((key.clone(), inner), 0..6).prop_map(|fields| fields.into_iter().collect()),
        ]
    })
}

proptest! {
    #![proptest_config(seeded(300))]
    #[test]
    fn any_status_gets_a_verdict_and_an_old_one_is_never_believed(spec in any_status(), status in any_status()) {
        for kind in ["example.com/v1 Widget", "apps/v1 Deployment", "apps/v1 StatefulSet", "apps/v1 DaemonSet", "cert-manager.io/v1 Certificate", "rollcall.dev/v1alpha1 AddonRelease", "batch/v1 Job", "v1 Pod", "gateway.networking.k8s.io/v1 Gateway"] {
            let mut object = object(kind, "");
            (object["spec"], object["status"]) = (spec.clone(), status.clone());
            let verdict = judge(&object, now());
            prop_assert!(verdict.health == Current || !verdict.message.is_empty(), "{kind}: {verdict:?}");
            let reports_generation = !["Job", "Pod", "Gateway"].iter().any(|end| kind.ends_with(end));
            if status.is_object() && reports_generation {
                object["status"]["observedGeneration"] = 2.into();
                prop_assert_ne!(judge(&object, now()).reason, "LatestGenerationNotObserved");
                object["status"]["observedGeneration"] = 1.into();
                let verdict = judge(&object, now());
                prop_assert!(verdict.stale && verdict.health == InProgress, "{kind}: {verdict:?}");
            }
        }
    }
}
