//! What the value of a field such as `phase` means.

use serde_json::Value;

use super::subject::Subject;
use super::words::{Meaning, STEADY_STATES, Words};

/// States that are final for some kinds and only a first step for others.
const EARLY: &str = "created accepted admitted initialized scheduled started validated approved configured";
/// Past participles that announce work, where most report that it is done.
const WORK_AHEAD: &str = "required needed detected planned triggered modified changed received";
const WORKING: &str = "ready running available healthy active online";
const FINISHED: &str = "succe* complete* finished done";

/// `allowed` holds the values that the CRD's schema gives the field, if it does.
pub(super) fn meaning(state: &str, allowed: &[String], subject: &Subject) -> Option<Meaning> {
    let words = Words::of(state);
    let allows = |list| allowed.iter().any(|value| Words::of(value).all_in(list));
    let must_finish = subject.runs_to_completion && (allowed.is_empty() || allows(FINISHED));
    match words.meaning() {
        Some(Meaning::Healthy) if must_finish && words.all_in("running active started created scheduled") => {
            Some(Meaning::Progressing)
        }
        Some(Meaning::Healthy) if words.all_in(EARLY) && (allows(WORKING) || allows(FINISHED)) => {
            Some(Meaning::Progressing)
        }
        // "Exists" is a state, but "already exists" is usually a complaint.
        Some(Meaning::Healthy) if words.any_in("already") => None,
        // A kind whose every other state is bad news or a step must be healthy in this one, whatever its ending.
        Some(Meaning::Progressing) | None if is_only_candidate(state, allowed) => Some(Meaning::Healthy),
        Some(meaning) => Some(meaning),
        None if words.ends_in(WORK_AHEAD) && !words.any_in("no not") => Some(Meaning::Progressing),
        None if words.all_in("false no") => Some(Meaning::NotReady),
        None if allows(WORKING) && !words.all_in(STEADY_STATES) && !state.ends_with("ed") => Some(Meaning::NotReady),
        None if words.all_in(STEADY_STATES) => Some(Meaning::Healthy),
        // A past participle that is not known to be bad says that something has been done.
        None if words.len() <= 2 && state.to_lowercase().ends_with("ed") && !words.any_in("un* not limit quota") => {
            Some(Meaning::Healthy)
        }
        None => None,
    }
}

/// Whether every other value of an enum is known not to be the healthy one, and this one is not a known step.
fn is_only_candidate(state: &str, allowed: &[String]) -> bool {
    let is_ruled_out = |value: &String| value.is_empty() || Words::of(value).is_known_not_healthy();
    let mut candidates = allowed.iter().filter(|value| !is_ruled_out(value));
    allowed.len() > 1 && candidates.next().is_some_and(|only| only == state) && candidates.next().is_none()
}

/// The value to start a rule from: the best of an enum, else a guess.
pub(super) fn healthy_value(allowed: &[String]) -> Value {
    let among = |list| allowed.iter().find(|value| Words::of(value).all_in(list));
    let any_healthy = || allowed.iter().find(|value| Words::of(value).meaning() == Some(Meaning::Healthy));
    among(FINISHED).or(among(WORKING)).or_else(any_healthy).map_or("Ready", String::as_str).into()
}
