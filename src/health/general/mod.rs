//! The judge of kinds that Rollcall has never seen.
//!
//! It collects findings from a status, by the words that operators at large use. The worst finding decides, unless one
//! of a wider scope overrules it.

mod conditions;
mod counts;
mod fields;
mod finding;
mod missing;
#[cfg(test)]
mod operator_tests;
mod parts;
mod source;
mod state;
mod subject;
#[cfg(test)]
mod tests;
mod words;

use serde_json::Value;

use self::finding::Scope;
pub(super) use self::finding::{Finding, decisive, narrowest_counted};
use self::parts::Part;
pub(super) use self::source::Source;
use self::source::Test;
use self::subject::Subject;
pub(super) use self::words::Meaning;
use super::condition::is_blank;
use super::{Context, CrdHints, Health, Verdict, generation};
use crate::manifest::Object;

pub(super) fn judge(object: &Value, context: &Context, crd: Option<&CrdHints>) -> Verdict {
    let (status, subject) = (&object["status"], Subject::of(object, crd));
    if is_blank(status) {
        // Without the CRD, the name is the best guess: most templates are only read, and a cron waits for its first run.
        let seems_passive = object.kind().ends_with("Template") || object.kind().contains("Cron");
        let declares_status = context.declares_status.or(crd.map(|crd| crd.declares_status));
        return if declares_status.unwrap_or(!seems_passive) { no_status() } else { Verdict::current() };
    }
    if let Some(stale) = generation::lag(object) {
        return stale;
    }
    let findings = collect(&subject);
    if let Some((_, what)) = unfamiliar(&subject, &findings) {
        let way_out = "add a health rule for the kind, or annotate it with rollcall.dev/health: exists";
        return Verdict::new(Health::Unknown, "UnknownState", format!("{what}, which is not understood; {way_out}"));
    }
    match decisive(&findings) {
        Some(finding) => finding.verdict(context.now),
        None if is_placeholder(status) && !subject.is_schedule && !subject.is_told_to_stop => no_status(),
        None => Verdict::current(),
    }
}

/// Everything that a status says about health.
pub(super) fn findings(object: &Value, crd: Option<&CrdHints>) -> Vec<Finding> {
    collect(&Subject::of(object, crd))
}

/// The state or the condition that makes the verdict Unknown, and what it says.
pub(super) fn unfamiliar_field(object: &Value, crd: Option<&CrdHints>) -> Option<(Source, String)> {
    let subject = Subject::of(object, crd);
    unfamiliar(&subject, &collect(&subject))
}

fn unfamiliar(subject: &Subject, findings: &[Finding]) -> Option<(Source, String)> {
    let status = &subject.object["status"];
    if decisive(findings).is_some_and(|finding| !finding.is_healthy() || finding.scope > Scope::Minor) {
        return None;
    }
    if let Some((key, state)) = fields::main_state(&Part::top(status), subject) {
        let healthy = state::healthy_value(subject.allowed_values(&[key.to_owned()]));
        return Some((Source::field(key, Test::Value { value: state.into(), healthy }), format!("{key} is {state}")));
    }
    let condition = conditions::only_unfamiliar(status).filter(|_| findings.is_empty())?;
    Some((Source::missing_condition("Ready"), format!("it has no Ready condition, only {}", condition.type_)))
}

/// Whether a status with no finding is what a struct's zero value looks like, rather than a report.
fn is_placeholder(status: &Value) -> bool {
    let is_zero = |value: &Value| is_blank(value) || *value == 0 || *value == false;
    let awaits_conditions = status["conditions"].as_array().is_some_and(Vec::is_empty);
    status["observedGeneration"].is_null()
        && (awaits_conditions || status.as_object().is_some_and(|status| status.values().all(is_zero)))
}

/// The reason and the message with which a status itself says that something is wrong, if it does.
pub(super) fn problem(object: &Value) -> Option<(String, String)> {
    let findings = reported(&Subject::of(object, None));
    let finding = decisive(&findings).filter(|finding| !finding.is_healthy())?;
    Some((finding.reason.clone(), finding.message.clone()))
}

pub(super) fn no_status() -> Verdict {
    let message = "it has no status yet; if it never gets one, annotate it with rollcall.dev/health: exists";
    Verdict::new(Health::Unknown, "NoStatus", message).into_stale()
}

fn collect(subject: &Subject) -> Vec<Finding> {
    let mut findings = reported(subject);
    if findings.iter().all(|finding| finding.is_healthy() && finding.scope == Scope::Minor) {
        findings.extend(conditions::unmet_unfamiliar(&subject.object["status"], subject));
    }
    findings.extend(missing::find(subject, &findings));
    findings
}

fn reported(subject: &Subject) -> Vec<Finding> {
    let status = &subject.object["status"];
    if status.is_string() {
        let mut findings = fields::read(&Part::top(&serde_json::json!({"status": status})), subject);
        findings.iter_mut().for_each(|finding| finding.source.path.clear());
        return findings;
    }
    let mut findings = conditions::read(status, subject);
    findings.extend(fields::read(&Part::top(status), subject));
    findings.extend(parts::nested(status).iter().flat_map(|part| part.findings(subject)));
    for finding in findings.iter_mut().filter(|finding| finding.meaning == Meaning::Idle && subject.is_told_to_stop) {
        finding.meaning = Meaning::Healthy;
    }
    findings
}
