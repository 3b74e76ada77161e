//! Reads conditions of types that it has never seen.

use serde_json::Value;

use super::finding::{Finding, Scope};
use super::source::{Source, Test};
use super::subject::Subject;
use super::words::{Meaning, Words, is_in};
use crate::health::Health;
use crate::health::condition::{Condition, text};
use crate::manifest::Object;

/// Words that do not narrow a type down: `ClusterReady` and `HasErrors` are about the whole object.
const FILLER: &str = "is has occurred resource resources cluster app application instance object overall all spec \
    config configuration reconcile reconciliation sync last operation async install installation provision \
    provisioning create creation release remote fully";
const SUMMARY: &str = "ready available healthy succeeded successful success complete completed synced synchronized \
    reconciled established accepted admitted programmed valid installed deployed applied provisioned attached";
const FAILURE: &str = "failed failure failing error errors errored degraded stalled invalid terminal unhealthy \
    fatal rejected recoverable notready unavailable irreconcilable";
const STEP: &str = "progressing reconciling pending inprogress creating updating upgrading initializing deploying \
    installing processing deleting terminating starting";
/// Types that are true or false in the ordinary course of things.
const NEUTRAL: &str = "active enabled idle standby latest upgradeable allowed limited deprecat* warning* drift* \
    paused suspended hibernat* advisory";
/// Endings of types that report news, not a goal that has been met.
const NEWS: &str = "changed detected required needed reached used modified triggered limited locked throttled restarted \
    evicted preempted interrupted disrupted scaled consolidatable migratable upgradable updatable";

pub(super) fn read(holder: &Value, subject: &Subject) -> Vec<Finding> {
    // Some operators append to the list, so that only the last of a type is in force.
    let mut conditions: Vec<Condition> = Vec::new();
    for condition in Condition::all(holder).rev().filter(|it| !it.type_.is_empty()).take(64) {
        if conditions.iter().all(|later| later.type_ != condition.type_) {
            conditions.insert(0, condition);
        }
    }
    let newest = conditions.iter().filter_map(Condition::observed_generation).max();
    let is_left_behind = |it: &Condition| it.observed_generation().is_some_and(|seen| seen > 0 && Some(seen) < newest);
    let has_finished = conditions.iter().any(|it| it.is_true() && Words::of(it.type_).all_in("succeeded complete*"));
    // In OpenShift's convention this pair says what Ready does, and the other conditions are details.
    let follows_openshift =
        Condition::with(holder, "Degraded", false).is_some() && Condition::find(holder, "Ready").is_none();
    let own_ready = format!("{}Ready", subject.object.kind());
    let stands_for_ready = |type_: &str| {
        (follows_openshift && type_ == "Available")
            || (type_ == own_ready && Condition::find(holder, "Ready").is_none())
    };
    let mut findings: Vec<_> = (conditions.iter())
        .filter(|it| !(has_finished && it.type_ == "Running"))
        .filter_map(|it| {
            let mut finding = finding(it, subject)?;
            if is_left_behind(it) && finding.meaning != Meaning::Healthy {
                finding.scope = Scope::Minor;
            } else if stands_for_ready(it.type_) {
                finding.scope = Scope::Ready;
            }
            Some(finding)
        })
        .collect();
    // Others never set one to False, so that the list is a log of the states that the object went through.
    let is_log =
        conditions.iter().all(|it| it.is_true() && !["Stalled", "Degraded", "Reconciling"].contains(&it.type_));
    let is_working = |finding: &Finding| finding.is_healthy() && finding.scope >= Scope::Object;
    if is_log && findings.last().is_some_and(is_working) {
        // Times are in whole seconds or absent, so the order must show that the first step is over.
        let since = findings.last().and_then(|last| last.since);
        findings.retain(|finding| !(is_first_step(finding) && finding.since <= since));
    }
    let healthy = findings.iter().filter(|finding| is_working(finding));
    if let Some(healthy_since) = healthy.filter_map(|finding| finding.since).max().filter(|_| is_log) {
        findings.retain(|finding| {
            finding.meaning == Meaning::Healthy || finding.since.is_none_or(|since| since >= healthy_since)
        });
    }
    findings
}

fn is_first_step(finding: &Finding) -> bool {
    matches!(&finding.source.test, Test::Condition { type_, .. } if name_of(type_).all_in("creating initializing starting pending"))
}

/// The words of a type, without a prefix such as `example.com/`.
fn name_of(type_: &str) -> Words {
    Words::of(type_.rsplit(['/', '.']).next().unwrap_or_default())
}

/// Whether a type is one that says that the whole object works, such as Available.
pub(super) fn is_summary(type_: &str) -> bool {
    is_in(SUMMARY, &name_of(type_).besides(FILLER))
}

fn is_unfamiliar(type_: &str) -> bool {
    let name = name_of(type_);
    name.len() > 0
        && polarity(&name).is_none()
        && name.meaning().is_none()
        && !name.any_in(NEUTRAL)
        && !name.ends_in(NEWS)
}

/// The first condition, if none has a name that means anything and all are true.
pub(super) fn only_unfamiliar(status: &Value) -> Option<Condition<'_>> {
    Condition::all(status).next().filter(|_| Condition::all(status).all(|it| it.is_true() && is_unfamiliar(it.type_)))
}

/// For a status that says nothing else. Most types are meant to be true, so one that is not is taken as not ready.
/// One with no reason, message or time is only a default, and no report.
pub(super) fn unmet_unfamiliar(status: &Value, subject: &Subject) -> Option<Finding> {
    let unmet = Condition::all(status).find(|it| {
        let why = Words::of(it.reason);
        let is_fine = why.say_unused() || why.any_in("expected") || why.meaning() == Some(Meaning::Healthy);
        let is_report = !it.reason.is_empty() || !it.message.is_empty() || it.since().is_some();
        is_report && (is_unfamiliar(it.type_) || it.type_ == "Active") && !it.is_true() && !is_fine
    });
    Some(found(&unmet.filter(|_| !subject.is_told_to_stop && !subject.is_schedule)?, Scope::Aspect, Meaning::NotReady))
}

fn found(condition: &Condition, scope: Scope, meaning: Meaning) -> Finding {
    let is_goal = polarity(&name_of(condition.type_)).is_none_or(|polarity| polarity == Meaning::Healthy);
    let test = Test::Condition {
        type_: condition.type_.to_owned(),
        status: condition.fields["status"].clone(),
        reason: condition.reason.to_owned(),
        healthy: condition.status.filter(|_| meaning == Meaning::Healthy).unwrap_or(is_goal),
    };
    let words = condition.verdict(Health::InProgress);
    let finding = Finding::new(Source::field("conditions", test), scope, meaning, &words.reason, words.message);
    Finding { since: condition.since(), ..finding }
}

fn finding(condition: &Condition, subject: &Subject) -> Option<Finding> {
    let name = name_of(condition.type_);
    // Whatever a CRD's column shows under a name that is not bad news is meant to be true.
    let is_shown = subject.shows_condition(condition.type_) && is_unfamiliar(condition.type_);
    let core = name.besides(&format!("{FILLER} {}", subject.kind_words));
    let scope = if condition.type_.eq_ignore_ascii_case("ready") {
        Scope::Ready
    } else if is_shown || [SUMMARY, FAILURE, STEP].iter().any(|list| is_in(list, &core)) {
        Scope::Object
    } else {
        Scope::Aspect
    };
    let why = Words::of(condition.reason);
    let error = why.meaning().filter(|meaning| *meaning >= Meaning::Error && !why.say_unused());
    let is_unused = why.say_unused() || (error.is_none() && Words::of(condition.message).any_in("disabled"));
    let holds = condition.status.or(condition.fields.get("status").is_none().then_some(true));
    let (scope, meaning) = match (polarity(&name).or(is_shown.then_some(Meaning::Healthy)), holds) {
        (Some(Meaning::Healthy), Some(true))
            if core == "running" && (subject.runs_to_completion || is_reconciling(condition)) =>
        {
            (scope, Meaning::Progressing)
        }
        // It is over, and went badly.
        (Some(Meaning::Healthy), Some(true)) if name.ends_in("complete* finished") => {
            (scope, error.unwrap_or(Meaning::Healthy))
        }
        (Some(Meaning::Healthy), Some(true)) => (scope, Meaning::Healthy),
        (Some(Meaning::Healthy), _) if scope == Scope::Aspect && is_unused => return None,
        (Some(Meaning::Healthy), Some(false)) if is_stopped_on_purpose(condition, subject) => (scope, Meaning::Idle),
        (Some(Meaning::Healthy), None) => undecided(condition, scope),
        (Some(Meaning::Healthy), Some(false)) => {
            let is_refusal = name.ends_in("accepted admitted attached valid validated succeeded successful success");
            match severity(condition) {
                Some(meaning) => (scope, meaning),
                None if is_refusal && (scope > Scope::Aspect || !name.ends_in("attached")) => (scope, Meaning::Error),
                // The polarity is a guess, and the reason does not bear it out.
                None if name.meaning().is_none() && !is_shown => (Scope::Minor, Meaning::NotReady),
                None => (scope, Meaning::NotReady),
            }
        }
        // A Deployment's Progressing stays true when it is done, and many operators copy that.
        (Some(Meaning::Progressing), Some(true)) if is_finished(&why) => (Scope::Aspect, Meaning::Healthy),
        (Some(Meaning::Progressing), Some(true)) => (scope, Meaning::Progressing),
        (Some(Meaning::Progressing), Some(false)) => (scope, error?),
        (Some(Meaning::Progressing), None) => {
            (Scope::Aspect, severity(condition).filter(|meaning| *meaning == Meaning::Progressing)?)
        }
        (Some(Meaning::NotReady), Some(true)) => (scope, severity(condition).unwrap_or(Meaning::NotReady)),
        (Some(Meaning::Error), Some(true)) if core == "failed" => (scope, Meaning::Fatal),
        (Some(meaning @ (Meaning::Error | Meaning::Fatal)), Some(true)) => (scope, meaning),
        (None, Some(false)) => (Scope::Aspect, error?),
        (None, Some(true)) if !name.any_in(NEUTRAL) => {
            (Scope::Minor, why.meaning().filter(|meaning| *meaning != Meaning::Idle)?)
        }
        _ => return None,
    };
    Some(found(condition, scope, meaning))
}

/// Whether a false condition only reports what the spec asks for: a pause, or no replicas.
fn is_stopped_on_purpose(condition: &Condition, subject: &Subject) -> bool {
    let why = Words::of(condition.reason).meaning();
    let is_scaled_to_zero = subject.object["spec"]["replicas"] == 0 && condition.type_ == "Available";
    (subject.is_told_to_stop && why == Some(Meaning::Idle)) || (is_scaled_to_zero && why <= Some(Meaning::NotReady))
}

/// For a condition that should be true, and is neither true nor false. Its status may be a state, such as Degraded.
fn undecided(condition: &Condition, scope: Scope) -> (Scope, Meaning) {
    match Words::of(text(&condition.fields["status"])).meaning() {
        Some(meaning @ (Meaning::Healthy | Meaning::Error | Meaning::Fatal)) => (scope, meaning),
        // Many operators list every type from the start, also those that never come to apply.
        _ if scope == Scope::Aspect && condition.reason.is_empty() => (Scope::Minor, Meaning::Progressing),
        _ if scope == Scope::Object && condition.reason.is_empty() => (Scope::Aspect, Meaning::Progressing),
        _ => (scope, Meaning::Progressing),
    }
}

/// Whether what is Running is the operator's own work, as with those built on Ansible.
fn is_reconciling(running: &Condition) -> bool {
    let (why, prose) = (Words::of(running.reason), Words::of(running.message));
    !is_finished(&why)
        && (why.meaning() == Some(Meaning::Progressing)
            || prose.first_meaning() == Some(Meaning::Progressing)
            || prose.any_in("reconcil*"))
}

fn is_finished(reason: &Words) -> bool {
    if reason.all_in("created initialized provisioned installed updated") {
        return true;
    }
    reason.meaning() == Some(Meaning::Healthy)
        && reason.any_in("succe* complete* done finished available ready reconciled deployed healthy stable")
}

/// What it says of an object when a condition of this type is true.
fn polarity(name: &Words) -> Option<Meaning> {
    // `UpgradeAvailable` is an offer, and says nothing about what runs.
    let is_offer = name.ends_in("available") && name.any_in("update updates upgrade upgrades new newer");
    if name.ends_in(NEUTRAL) || is_offer {
        return None;
    }
    match name.meaning() {
        // In `ScalingReady` the last word counts.
        Some(Meaning::Progressing)
            if name.ends_in(SUMMARY) || name.ends_in("configured created initialized verified validated") =>
        {
            Some(Meaning::Healthy)
        }
        Some(Meaning::Error) if name.ends_in("free tolerant") => Some(Meaning::Healthy),
        Some(Meaning::Idle) => None,
        None if name.all_in("sync health readiness liveness reconcile reconciliation") => Some(Meaning::Healthy),
        None if name.starts_in("no not") => Some(Meaning::NotReady),
        // A past participle names a step that is meant to be taken, and a word in -able something meant to be possible.
        None if name.iter().next_back().is_some_and(is_goal) => Some(Meaning::Healthy),
        meaning => meaning,
    }
}

fn is_goal(word: &str) -> bool {
    (word.ends_with("ed") || word.ends_with("able")) && !is_in(NEWS, word)
}

/// How bad the reason for an unmet condition is; `None` if it gives none that is understood.
fn severity(condition: &Condition) -> Option<Meaning> {
    let (why, prose) = (Words::of(condition.reason), Words::of(condition.message));
    let is_being_done = prose.first_meaning() == Some(Meaning::Progressing)
        || (condition.message.contains(" being ") && prose.meaning() < Some(Meaning::Error));
    // What is invalid is not the object but something that it uses, which the operator will try again.
    let is_elsewhere = why.any_in("invalid") && why.any_in("provider credential* secret token");
    let reason =
        if is_elsewhere { Some(Meaning::Error) } else { why.meaning().filter(|meaning| *meaning != Meaning::Healthy) };
    match (text(&condition.fields["severity"]), reason) {
        ("Error", _) => Some(Meaning::Error).max(reason),
        ("Info", _) => Some(Meaning::Progressing),
        // Something is absent, and the message says what is being done about it.
        (_, Some(Meaning::Error)) if !why.any_in("fail* err*") && is_being_done => Some(Meaning::Progressing),
        (_, Some(Meaning::Progressing | Meaning::Error | Meaning::Fatal)) => reason,
        // Prose is full of words in -ing, so only its first counts as a step. An error in it is one that a retry may fix.
        _ if prose.meaning() >= Some(Meaning::Error) => Some(Meaning::Error),
        _ if is_being_done || prose.any_in("wait* pending progress") => Some(Meaning::Progressing),
        _ => reason.map(|_| Meaning::NotReady),
    }
}
