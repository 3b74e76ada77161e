use serde_json::json;

use super::*;

fn evaluate(source: &str, object: &Value) -> Result<Option<Value>, Error> {
    Expression::compile(source).unwrap().evaluate(object)
}

#[test]
fn work_that_a_loop_repeats_or_a_function_multiplies_is_refused() {
    let text = "a".repeat(1 << 20);
    let object = json!({
        "l": vec![1; 2000], "words": vec!["a"; 2000], "s": text, "part": format!("{}b", &text[..50_000]),
        "m": {"s": text}, "patterns": Vec::from_iter((0..2000).map(|n| format!("\\w{{20}}{n}"))),
    });
    for source in [
        "l.all(a, l.all(b, !s.matches('(a|b)*c')))",
        "words.all(a, words.all(b, b.matches('^\\\\w{1,40}$')))",
        "patterns.exists(p, 'a'.matches(p))",
        "s.matches('[ab]{1000}c')",
        "'a'.matches(s)",
        "l.all(a, !s.contains('b'))",
        "l.all(a, s.upperAscii() != '')",
        "l.all(a, size(s) > 0)",
        "l.all(a, s + 'a' != '')",
        "l.all(a, s == m.s)",
        "l.all(a, s <= m.s)",
        "l.all(a, !(s in m))",
        "l.all(a, !('' in [s]))",
        "[[s]].all(big, l.all(a, !('' in big)))",
        "l.all(a, m[s] == 1 || true)",
        "l.all(a, m.?s.hasValue() || true)",
        "l.all(a, size({'k': s}) == 1)",
        "[optional.of(m)].all(o, l.all(a, has(o.s)))",
        "l.map(a, s)",
        "l.map(a, a > 0 ? s : '')",
        "s.replace('a', s)",
        "s.replace('', s)",
        "words.join(s)",
        "s.indexOf(part)",
        "l.all(a, size(s.split('')) > 0)",
        &format!("{}s{}", "strings.quote(".repeat(12), ")".repeat(12)).replace("(s)", "(s.replace('a', '\"'))"),
        // An error must not be lost to an operator that can do without its operand.
        "s.replace('a', s) == '' || true",
        "l.exists(a, s.replace('a', s) == '' || absent)",
    ] {
        let error = evaluate(source, &object).expect_err(source).to_string();
        assert!(error.contains("visits more than 5000000 values"), "{source}: {error}");
    }
}

#[test]
fn rules_over_large_objects_stay_within_the_limit() {
    let member = |n| json!({"name": format!("member-{n}"), "state": "Running", "roles": ["data", "voter"]});
    let members = Vec::from_iter((0..2000).map(member));
    let by_name: serde_json::Map<_, _> = (0..2000).map(|n| (format!("member-{n}"), member(n))).collect();
    let object = json!({"spec": {"few": members[..100], "byName": by_name}, "status": {"members": members}});
    for source in [
        "status.members.all(m, m.name.matches('^[a-z]+-\\\\d{1,5}$') && m.state.matches('(?i)^\\\\w+ing$'))",
        "status.members.all(m, m.name in spec.byName && spec.byName[m.name].state == m.state)",
        "status.members.all(m, size(status.members) > 1 && spec.?paused.orValue(true))",
        "spec.few.all(a, spec.few.exists(b, a.name == b.name && 'voter' in b.roles))",
        "status.members.filter(m, m.state != '').map(m, m.name + ':' + m.state).join(', ').endsWith('Running')",
    ] {
        assert_eq!(evaluate(source, &object), Ok(Some(json!(true))), "{source}");
    }
}

#[test]
fn metering_changes_no_result() {
    let object = json!({"s": "a,b", "l": [1, 2], "m": {"k": {"n": 1}}});
    for source in [
        "s.split(',').join('+') + string(l[1] - l[0])",
        "[s.matches('^a'), matches(s, 'c'), s.size(), size(l), 1 in l, 'k' in m, type(s) == string]",
        "[m.?k.?n, m[?'k'].n, l[?5], m.?x.y, s.?x].map(o, o.orValue(0))",
        "[?m.?x, ?m.?k, {?'a': m.?x, s: l}]",
        "m.?k.optMap(k, k.n + 1).or(optional.none()).value()",
        "m.?k.optFlatMap(k, k.?n).value()",
        "[base64.encode(bytes(s)), strings.quote(s), '%d'.format([l[0]]), s.replace(',', ''), s.indexOf('b')]",
        "[l.exists_one(a, a == 2), l.map(a, a > 1, a * 2), m.filter(k, k != ''), l + l]",
        "string(timestamp('2026-01-01T00:00:00Z') + duration('1h'))",
        "s.matches(1)",
        "s + 1",
        "s.all(a, true)",
    ] {
        let mut context = cel::Context::with_env(ENV.clone());
        ["s", "l", "m"].into_iter().for_each(|name| context.add_variable_from_value(name, to_cel(&object[name])));
        let expected = context.resolve(&ENV.parser().parse(source).unwrap());
        let expected = expected.map(|value| to_json(&value).ok()).map_err(|error| one_line(&error.to_string(), 200));
        assert_eq!(evaluate(source, &object).map_err(|error| error.to_string()), expected, "{source}");
    }
}

#[test]
fn metering_does_not_overflow_a_small_stack() {
    let check = || {
        for (open, close) in [("", ".trim()"), ("", ".?a"), ("[", "][0]"), ("(true ? ", " : s) == s"), ("l[", "]")] {
            let nested = |depth: usize| format!("{}s{}", open.repeat(depth), close.repeat(depth));
            let deepest = (1..60).map_while(|depth| Expression::compile(&nested(depth)).ok()).last().unwrap();
            let object = if open == "l[" { json!({"s": 0, "l": [0]}) } else { json!({"s": "a"}) };
            assert!(deepest.evaluate(&object).is_ok(), "{deepest:?}");
        }
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(check).unwrap().join().unwrap();
}
