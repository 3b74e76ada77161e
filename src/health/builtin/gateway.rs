//! Gateway API, which reports per listener, per parent and per ancestor.

use jiff::Timestamp;
use serde_json::Value;

use crate::health::condition::{Condition, is_blank, text};
use crate::health::verdict::ERROR_GRACE_PERIOD;
use crate::health::{Health, Verdict, general, generation};
use crate::manifest::Object;

/// Implementations differ in which of these they report for a policy.
const POLICY_IS_IN_FORCE: &[&str] = &["Accepted", "Attached"];

pub(super) fn judge(object: &Value, now: Timestamp) -> Option<Verdict> {
    let status = &object["status"];
    let whole = |required| Report { label: String::new(), holder: status, required };
    let parts = |list: &str, label: &str, name: &str, required| -> Vec<Report<'_>> {
        let label = |part: &Value| format!("{label} {}: ", part.pointer(name).map_or("", text));
        status[list].items().iter().map(|holder| Report { label: label(holder), holder, required }).collect()
    };
    let reports = match object.kind() {
        "ReferenceGrant" => return Some(Verdict::current()),
        "GatewayClass" => vec![whole(&["Accepted"])],
        "Gateway" | "ListenerSet" | "XListenerSet" => {
            std::iter::once(whole(&["Programmed"])).chain(parts("listeners", "listener", "/name", &[])).collect()
        }
        kind if kind.ends_with("Route") => parts("parents", "parent", "/parentRef/name", &["Accepted"]),
        kind if kind.ends_with("Policy") => {
            match parts("ancestors", "ancestor", "/ancestorRef/name", POLICY_IS_IN_FORCE) {
                // Policies from before `ancestors` have one list of conditions.
                none if none.is_empty() && Condition::all(status).next().is_some() => vec![whole(POLICY_IS_IN_FORCE)],
                ancestors => ancestors,
            }
        }
        _ => return None,
    };
    if is_blank(status) || reports.is_empty() {
        return Some(general::no_status());
    }
    Some(if object.kind().ends_with("Route") { route(object, &reports, now) } else { worst(object, &reports, now) })
}

fn worst<'a>(object: &Value, reports: impl IntoIterator<Item = &'a Report<'a>>, now: Timestamp) -> Verdict {
    let reports: Vec<_> = reports.into_iter().collect();
    if reports.iter().any(|report| report.is_stale(object)) {
        return generation::not_observed();
    }
    let problems = reports.iter().filter_map(|report| report.problem(now));
    problems.min_by_key(|verdict| verdict.health != Health::Failed).unwrap_or_else(Verdict::current)
}

/// Each of the route's `parentRefs` needs an entry of its own in the status.
fn route(route: &Value, reports: &[Report], now: Timestamp) -> Verdict {
    let wanted = route["spec"]["parentRefs"].items();
    let answers =
        |report: &Report, parent: &Value| is_same_parent(&report.holder["parentRef"], parent, route.namespace());
    let missing: Vec<_> = wanted.iter().filter(|parent| !reports.iter().any(|it| answers(it, parent))).collect();
    // An entry for a parent that the spec no longer names may be left behind for good. It counts only if it is about
    // this generation and may be the missing answer, from a controller that did not repeat the reference exactly.
    let may_count = !missing.is_empty() || wanted.is_empty();
    let counted: Vec<_> = (reports.iter())
        .filter(|it| wanted.iter().any(|parent| answers(it, parent)) || (may_count && !it.is_stale(route)))
        .collect();
    if counted.is_empty() {
        return generation::not_observed();
    }
    match (worst(route, counted, now), missing.first()) {
        (verdict, Some(parent)) if verdict.health == Health::Current => {
            let (have, want) = (wanted.len() - missing.len(), wanted.len());
            let message = format!("Accepted: {have}/{want} parents; no answer from {}", describe_parent(parent));
            Verdict::in_progress("NotAccepted", message)
        }
        (verdict, _) => verdict,
    }
}

/// Compares two parent references, with the API's defaults filled in.
fn is_same_parent(a: &Value, b: &Value, route_namespace: &str) -> bool {
    let same =
        |field: &str, default: &str| a[field].as_str().unwrap_or(default) == b[field].as_str().unwrap_or(default);
    // A route in a file may have no namespace, and then the default is not known.
    let is_namespace_unknown = route_namespace.is_empty() && (a["namespace"].is_null() || b["namespace"].is_null());
    same("group", "gateway.networking.k8s.io")
        && same("kind", "Gateway")
        && (is_namespace_unknown || same("namespace", route_namespace))
        && same("name", "")
        && same("sectionName", "")
        && a["port"] == b["port"]
}

fn describe_parent(parent: &Value) -> String {
    let namespace = parent["namespace"].as_str().map(|namespace| format!("{namespace}/")).unwrap_or_default();
    let section = parent["sectionName"].as_str().map(|section| format!(", section {section}")).unwrap_or_default();
    let port = parent["port"].as_i64().map(|port| format!(", port {port}")).unwrap_or_default();
    format!("{} {namespace}{}{section}{port}", parent["kind"].as_str().unwrap_or("Gateway"), text(&parent["name"]))
}

/// One list of conditions.
struct Report<'a> {
    label: String,
    holder: &'a Value,
    /// One of these conditions must be there, unless the list is empty.
    required: &'static [&'static str],
}

impl Report<'_> {
    fn required_condition(&self) -> Option<Condition<'_>> {
        self.required.iter().find_map(|type_| Condition::find(self.holder, type_))
    }

    fn is_stale(&self, object: &Value) -> bool {
        let newest = Condition::all(self.holder).filter_map(|condition| condition.observed_generation()).max();
        let seen = self.required_condition().and_then(|it| it.observed_generation()).or(newest);
        seen.zip(object.generation()).is_some_and(|(seen, generation)| seen < generation)
    }

    fn problem(&self, now: Timestamp) -> Option<Verdict> {
        let verdicts = Condition::all(self.holder).filter_map(|condition| {
            let is_waiting = condition.status.is_none() || ["Pending", "NotReconciled"].contains(&condition.reason);
            match (condition.type_, condition.is_true()) {
                // What it refers to may be on its way, such as a certificate that is being issued.
                ("Accepted" | "Attached" | "ResolvedRefs", false) if !is_waiting => {
                    Some(condition.verdict(Health::Failed).failing_after(ERROR_GRACE_PERIOD, condition.since(), now))
                }
                ("Conflicted" | "PartiallyInvalid", true) => Some(condition.verdict(Health::Failed)),
                ("Accepted" | "Attached" | "ResolvedRefs" | "Programmed", false) => {
                    Some(condition.verdict(Health::InProgress))
                }
                _ => None,
            }
        });
        let verdict = verdicts.min_by_key(|verdict| verdict.health != Health::Failed).or_else(|| {
            let missing = self.required.first().filter(|_| self.required_condition().is_none())?;
            Some(Verdict::in_progress("Pending", format!("{missing} is not reported yet")))
        })?;
        let message = format!("{}{}", self.label, verdict.message);
        Some(Verdict { recheck_at: verdict.recheck_at, ..Verdict::new(verdict.health, verdict.reason, message) })
    }
}
