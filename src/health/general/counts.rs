//! Compares how many replicas are ready with how many there should be.

use serde_json::Value;

use super::fields::Field;
use super::finding::{Finding, Scope};
use super::source::{Source, Test};
use super::words::{Meaning, Words, is_in};
use crate::health::condition::integer;
use crate::manifest::Object;

/// What operators count when they count replicas.
const UNITS: &str = "replicas members nodes instances pods machines brokers workers servers shards tasks count size";
const GOOD: &str = "ready available healthy updated";
const TOTAL: &str = "desired expected total number num scheduled";
/// Where a spec says how many replicas it wants, if not under the name that the status counts them by.
const WANTED_IN_SPEC: [&str; 5] = ["replicas", "replicaCount", "size", "instances", "minReplicas"];

fn less_ready(key: &str, want: String, scope: Scope, message: String) -> Finding {
    Finding::new(Source::field(key, Test::Count { want }), scope, Meaning::Progressing, "LessReady", message)
}

/// For a status with no count of ready replicas. A count of zero is left out, and a kind that counts updated replicas
/// counts ready ones too. Others may never do so, and can only be held to the number that exist.
pub(super) fn uncounted_replicas(fields: &[Field], holder: &Value, spec: &Value) -> Option<Finding> {
    let want = integer(&spec["replicas"]).filter(|want| *want > 0)?;
    if fields.iter().any(|field| field.name.any_in("ready available healthy unavailable unready")) {
        return None;
    }
    let (key, message) = match holder.get("updatedReplicas") {
        Some(_) => ("readyReplicas", format!("Ready: 0/{want}")),
        None => ("replicas", format!("replicas: {}/{want}", integer(&holder["replicas"]).filter(|have| *have < want)?)),
    };
    Some(less_ready(key, "spec.replicas".into(), Scope::Minor, message))
}

/// `spec` is null for a nested part.
pub(super) fn shortfall(field: &Field, fields: &[Field], spec: &Value) -> Option<Finding> {
    let Field { key, name, value } = field;
    if name.any_in("unavailable unready") && name.any_in(UNITS) {
        let missing = value.as_i64().filter(|missing| *missing > 0)?;
        let source = Source::field(key, Test::Value { value: missing.into(), healthy: 0.into() });
        return Some(Finding::new(
            source,
            Scope::Aspect,
            Meaning::Progressing,
            "LessAvailable",
            format!("{key}: {missing}"),
        ));
    }
    if name.starts_in("desired expected") {
        // A count of zero is left out, so with no count of ready ones, none is ready.
        let want = value.as_i64().filter(|want| *want > 0 && name.ends_in(UNITS))?;
        let is_counted = fields.iter().any(|other| other.name.any_in("ready available healthy current"));
        return (!is_counted)
            .then(|| less_ready("readyReplicas", want.to_string(), Scope::Minor, format!("Ready: 0/{want}")));
    }
    if name.all_in("unready unhealthy unavailable") && value.is_array() {
        let message = format!("{key}: {}", value.items().len());
        return Some(Finding::new(
            Source::field(key, Test::Present),
            Scope::Minor,
            Meaning::NotReady,
            "LessReady",
            message,
        ));
    }
    let name = &Words::of(&key.replace("upToDate", "updated"));
    let unit = name.besides(&format!("{GOOD} current number num status"));
    let unit = if unit == "replicacount" { "replicas".to_owned() } else { unit };
    let ratio = value.as_str().and_then(|ratio| ratio.split_once('/'));
    if !(name.any_in(GOOD) || (ratio.is_some() && !unit.is_empty())) || !(unit.is_empty() || is_in(UNITS, &unit)) {
        return None;
    }
    let (have, want, test): (i64, i64, _) = match ratio {
        Some((have, want)) => {
            let test = Test::Value { value: (*value).clone(), healthy: format!("{0}/{0}", want.trim()).into() };
            (have.trim().parse().ok()?, want.trim().parse().ok()?, test)
        }
        None => {
            let have = integer(value)?;
            let Some((want, cel)) = wanted(have, &unit, fields, spec) else {
                // A spec that leaves the number out gets a default, which is hardly zero.
                let is_none_ready = have == 0 && unit == "replicas" && spec.is_object() && !name.any_in("updated");
                let is_scaled_down = fields.iter().any(|other| other.key == "replicas" && *other.value == 0);
                let finding = || less_ready(key, "1".into(), Scope::Minor, format!("{key}: 0"));
                return (is_none_ready && !is_scaled_down).then(finding);
            };
            (have, want, Test::Count { want: cel })
        }
    };
    // Nothing works without a replica, whatever the conditions say.
    let is_down = have == 0 && unit == "replicas" && !name.any_in("updated") && integer(&spec["replicas"]) > Some(0);
    let (scope, meaning) = match have < want {
        true => (if is_down { Scope::Object } else { Scope::Aspect }, Meaning::Progressing),
        false => (Scope::Aspect, Meaning::Healthy),
    };
    Some(Finding::new(Source::field(key, test), scope, meaning, "LessReady", format!("{key}: {have}/{want}")))
}

/// How many of a unit there should be, as a number and as CEL.
fn wanted(have: i64, unit: &str, fields: &[Field], spec: &Value) -> Option<(i64, String)> {
    if let Some(want) = integer(&spec[unit]) {
        return Some((want, format!("spec.{unit}")));
    }
    let totals = fields.iter().filter(|total| {
        let counted = total.name.besides(TOTAL);
        counted == unit || (is_in(UNITS, &counted) && (unit.is_empty() || total.name.any_in("expected")))
    });
    let total = totals.filter_map(|total| Some((total.name.any_in("desired expected"), total.value.as_i64()?))).max();
    // A number under another name may count something else, so it only shows that more than none are wanted.
    let elsewhere = || {
        let holders = std::iter::once(spec).chain(spec.as_object().into_iter().flat_map(|spec| spec.values()));
        let nested = holders.filter_map(|holder| integer(&holder["replicas"])).max();
        WANTED_IN_SPEC
            .iter()
            .find_map(|key| integer(&spec[key]))
            .or(nested)
            .filter(|_| have == 0 && ["", "replicas"].contains(&unit))
    };
    let want = match total {
        Some((is_desired, total)) if is_desired || total > 0 => total,
        // Zero of zero is also what a new status holds, so it says nothing by itself.
        _ => elsewhere()?,
    };
    Some((want, want.to_string()))
}
