//! Reads from one child what its package repeats on the parent.

use serde_json::Value;

use super::Child;
use crate::api::repeat::{ConditionRule, ObservedField, valid_reason};
use crate::api::{Condition, ConditionStatus};
use crate::health::{self, Health};
use crate::manifest::Object;

/// A larger value is left out, so that one field cannot make the whole status too large to store.
const MAX_VALUE_BYTES: usize = 16 << 10;

impl Child {
    /// Fills in the repeated conditions and fields. `live` is given only if this parent has applied it.
    pub(crate) fn repeating(
        mut self,
        conditions: &[ConditionRule],
        fields: &[ObservedField],
        live: Option<&Value>,
    ) -> Self {
        let id = self.id();
        let live = live.unwrap_or(&Value::Null);
        let observed = self.applied && !self.verdict.stale && !health::is_behind(live);
        let is_settled = self.verdict.health == Health::Current;
        let rules = conditions.iter().filter(|rule| rule.child.matches(&id));
        self.conditions = rules.flat_map(|rule| repeat(rule, live, observed, is_settled)).collect();
        let fields = fields.iter().filter(|field| field.child.matches(&id) && !live.is_null());
        self.state = fields.filter_map(|field| Some((field.field.clone(), read(field, live)?))).collect();
        self
    }
}

fn repeat(rule: &ConditionRule, live: &Value, observed: bool, is_settled: bool) -> Vec<Condition> {
    let awaiting = |name: String| Condition::awaiting_child(&name);
    let reported = live["status"]["conditions"].items();
    if reported.is_empty() && !observed {
        return rule.listed_types().filter_map(|type_| rule.name_for(type_)).map(awaiting).collect();
    }
    let one = |condition: &Value| {
        let name = rule.name_for(condition["type"].as_str()?)?;
        // 0 is a field that is never filled in, and what a settled child has left behind will not be written again.
        let seen = condition["observedGeneration"].as_i64().filter(|seen| *seen > 0 && !is_settled);
        let behind = seen.zip(live.generation()).is_some_and(|(seen, is)| seen < is);
        if !observed || behind {
            return Some(awaiting(name));
        }
        let status = match &condition["status"] {
            Value::Bool(holds) => (*holds).into(),
            Value::String(word) => word.to_lowercase().parse::<bool>().map_or(ConditionStatus::Unknown, Into::into),
            _ => ConditionStatus::Unknown,
        };
        let text = |field: &str| condition[field].as_str().unwrap_or_default();
        Some(Condition::new(&name, status, &valid_reason(text("reason")), text("message")))
    };
    reported.iter().filter_map(one).collect()
}

pub(crate) fn read(field: &ObservedField, live: &Value) -> Option<Value> {
    let value = if live.is("", "Secret") {
        // Annotations go too: kubectl's holds a copy of the data.
        let mut harmless = live.clone();
        harmless.map_at(&[]).remove("data");
        harmless.map_at(&["metadata"]).remove("annotations");
        field.value.evaluate(&harmless)
    } else {
        field.value.evaluate(live)
    };
    value.ok().flatten().filter(|value| value.to_string().len() <= MAX_VALUE_BYTES)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::health::Verdict;
    use crate::manifest::decode;
    use crate::testing::yaml;

    fn child(live: &Value) -> Child {
        Child::applied(live, Verdict::new(Health::Current, "", ""))
    }

    #[test]
    fn a_condition_is_unknown_until_its_child_has_observed_the_spec() {
        let rules = [decode(&yaml("{child: {kind: K, name: a}, prefix: P, types: [Up, Rare]}")).unwrap()];
        for (applied, conditions, expected) in [
            (true, "[{type: Up, status: 'True'}, {type: Other, status: 'True'}]", "PUp=True"),
            (true, "[{type: Up, status: false}]", "PUp=False"),
            (true, "[{type: Up, status: 'True', observedGeneration: 1}]", "PUp=Unknown"),
            (true, "[{type: Up, status: 'True', observedGeneration: 0}]", "PUp=True"),
            (
                true,
                "[{type: Up, status: 'True', observedGeneration: 1}, {type: Ready, observedGeneration: 2}]",
                "PUp=True",
            ),
            (false, "[{type: Up, status: 'True'}]", "PUp=Unknown"),
            (false, "[]", "PUp=Unknown PRare=Unknown"),
        ] {
            let live = yaml(&format!(
                "{{kind: K, metadata: {{name: a, generation: 2}}, status: {{conditions: {conditions}}}}}"
            ));
            let repeated = Child { applied, ..child(&live) }.repeating(&rules, &[], Some(&live)).conditions;
            let found: Vec<String> = repeated.iter().map(|c| format!("{}={:?}", c.type_, c.status)).collect();
            assert_eq!(found.join(" "), expected, "{conditions}");
        }
    }

    #[test]
    fn an_old_condition_of_an_unsettled_child_is_unknown_and_words_are_made_valid() {
        let rules = [decode(&yaml("{child: {kind: K, name: a}, prefix: P}")).unwrap()];
        let live = yaml(
            "{kind: K, metadata: {name: a, generation: 2}, status: {conditions: [
                {type: Up, status: 'True', observedGeneration: 1},
                {type: disk full, status: 'True', reason: no space left, observedGeneration: 2}]}}",
        );
        let child = Child::applied(&live, Verdict::new(Health::InProgress, "", ""));
        let repeated = child.repeating(&rules, &[], Some(&live)).conditions;
        let found: Vec<_> = repeated.iter().map(|it| (it.type_.as_str(), it.reason.as_str())).collect();
        assert_eq!(found, [("PUp", "AwaitingStatus"), ("PdiskFull", "NoSpaceLeft")]);
    }

    #[test]
    fn a_secret_s_data_is_out_of_reach() {
        let live = yaml("{apiVersion: v1, kind: Secret, metadata: {name: a}, type: Opaque, data: {k: cw==}}");
        let field = |value: &str| {
            decode(&json!({"field": "f", "child": {"kind": "Secret", "name": "a"}, "value": value})).unwrap()
        };
        let state =
            child(&live).repeating(&[], &[field("data.k"), field("data"), field("metadata.name")], Some(&live)).state;
        assert_eq!(state, [("f".to_owned(), json!("a"))]);
    }
}
