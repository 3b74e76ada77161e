//! What a status should have and lacks. A controller that has only begun reports no trouble yet.

use serde_json::Value;

use super::conditions;
use super::finding::{Finding, Scope};
use super::source::{Source, Step, Test};
use super::subject::Subject;
use super::words::{Meaning, Words};
use crate::health::condition::{Condition, is_blank};

/// A finding for the condition or field that will say whether the object works, if it is not there yet.
pub(super) fn find(subject: &Subject, findings: &[Finding]) -> Option<Finding> {
    let status = &subject.object["status"];
    if Condition::find(status, "Ready").is_some() || subject.is_schedule || subject.is_told_to_stop {
        return None;
    }
    let about_object = || findings.iter().filter(|finding| finding.scope >= Scope::Object);
    // Its own words say more than that something is absent.
    if findings.iter().any(|finding| !finding.is_healthy() && finding.scope > Scope::Minor) {
        return None;
    }
    let has_state = about_object().any(|finding| matches!(finding.source.test, Test::Value { .. }));
    let expects_ready =
        subject.shows_condition("Ready") || is_only_synced(subject) || awaits_conditions(status, findings);
    let source = if expects_ready && !has_state {
        Source::missing_condition("Ready")
    } else if about_object().next().is_some() {
        return None;
    } else if subject.runs_to_completion && is_only_created(status) {
        Source::missing_condition("Succeeded")
    } else {
        shown_but_absent(subject)?
    };
    let message = match &source.test {
        _ if awaits_conditions(status, findings) => "its controller has set no conditions yet".to_owned(),
        Test::Condition { type_, .. } => format!("{type_} is not reported yet"),
        _ => format!("{source} is not reported yet"),
    };
    Some(Finding::new(source, Scope::Object, Meaning::Progressing, "NotReported", message))
}

fn is_only_created(status: &Value) -> bool {
    Condition::with(status, "Created", true).is_some() && Condition::all(status).count() == 1
}

/// An empty list beside `observedGeneration` shows a controller that has seen the object and concluded nothing. A kind
/// that counts replicas may use conditions only for trouble, as a StatefulSet does.
fn awaits_conditions(status: &Value, findings: &[Finding]) -> bool {
    status["conditions"].as_array().is_some_and(Vec::is_empty)
        && !status["observedGeneration"].is_null()
        && status["replicas"].is_null()
        && findings.is_empty()
}

/// In Crossplane's convention, which others follow, Synced says that a reconcile ran and Ready comes later. For
/// operators that only copy settings somewhere, Synced is final. The CRD's columns tell which, where they are known.
fn is_only_synced(subject: &Subject) -> bool {
    let (spec, status) = (&subject.object["spec"], &subject.object["status"]);
    let Some(synced) = Condition::with(status, "Synced", true) else { return false };
    if subject.crd.is_some_and(|crd| !crd.shown_conditions.is_empty()) {
        return false;
    }
    let has_other_result = Condition::all(status)
        .any(|other| other.type_ != "Synced" && other.is_true() && conditions::is_summary(other.type_));
    let follows_crossplane = synced.reason == "ReconcileSuccess"
        || status["atProvider"].is_object()
        || ["forProvider", "providerConfigRef", "compositionRef", "crossplane"].iter().any(|key| spec[key].is_object());
    let says_nothing_else = synced.reason.is_empty()
        && synced.message.is_empty()
        && Condition::all(status).count() == 1
        && status.as_object().is_some_and(|status| status.len() == 1);
    !has_other_result && (follows_crossplane || says_nothing_else)
}

/// What the CRD's columns show as the health, if the status has none of it.
fn shown_but_absent(subject: &Subject) -> Option<Source> {
    let (crd, status) = (subject.crd?, &subject.object["status"]);
    let has_field = |path: &Vec<String>| !is_blank(path.iter().fold(status, |value, key| &value[key]));
    if crd.health_fields.iter().any(has_field)
        || crd.shown_conditions.iter().any(|it| Condition::find(status, it).is_some())
    {
        return None;
    }
    if let Some(type_) = crd.shown_conditions.iter().find(|type_| conditions::is_summary(type_)) {
        return Some(Source::missing_condition(type_));
    }
    let path = crd.health_fields.first()?;
    let is_flag = path.last().is_some_and(|key| Words::of(key).meaning() == Some(Meaning::Healthy));
    let healthy = if is_flag { true.into() } else { super::state::healthy_value(subject.allowed_values(path)) };
    Some(Source {
        path: path.iter().cloned().map(Step::Key).collect(),
        test: Test::Value { value: Value::Null, healthy },
    })
}
