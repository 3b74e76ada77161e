//! Takes a rollout as far as its parents' health allows.
//!
//! ```text
//!                +------------------ the next stage -------------------+
//!                v                                                     |
//! a change --> (AwaitingApproval) --> Progressing --> (Soaking) -------+--> Done
//!                                          |              |
//!                                          +--------------+--> Halted or RolledBack --> a retry, or another change
//! ```

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{ALL, Member, Rollout};
use crate::api::rollout::{
    Offers, RolloutFailurePolicy, RolloutPhase, RolloutSpec, RolloutStatus, Stage, StageProgress,
};
use crate::api::{ConditionStatus, whole_seconds};
use crate::status::deadline::{self, span};

/// Beyond `maxFailures`, so that the status stays small.
const MAX_LISTED: usize = 100;
const MAX_EXPLAINED: usize = 10;
const MAX_AWAITED: usize = 3;

/// What people have asked for, in the bundle's annotations.
#[derive(Clone, Copy, Default)]
pub(crate) struct Requests<'a> {
    pub approvals: &'a str,
    pub retry: Option<&'a str>,
    pub abort: Option<&'a str>,
}

pub(crate) struct Advanced {
    pub status: RolloutStatus,
    /// When time alone changes the result.
    pub recheck_at: Option<Timestamp>,
}

/// How a parent stands with the change.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Standing {
    /// It has yet to be Ready on the change, whether or not its turn has come.
    Pending,
    Ready,
    Failed,
    /// It was not Ready before, or is paused, and so counts neither way.
    Exempt,
}

struct Judged<'a> {
    member: &'a Member,
    stage: usize,
    standing: Standing,
}

/// `offered` is the source's revision and what it offers, if the source has loaded. `cause` says why a parent is not
/// Ready.
pub(crate) fn advance(
    spec: &RolloutSpec,
    mut status: RolloutStatus,
    offered: Option<(&str, Offers)>,
    members: &[&Member],
    requests: Requests<'_>,
    cause: &dyn Fn(&Member) -> String,
    now: Timestamp,
) -> Advanced {
    // First, since they were meant for the change before any new one.
    handle_requests(&mut status, requests);
    if let Some((revision, mut offers)) = offered {
        keep_followed(&mut offers, &status.to_offers, members);
        take_change(&mut status, revision, offers);
    }
    if status.phase == RolloutPhase::Done {
        return Advanced { status, recheck_at: None };
    }
    let (judged, mut recheck_at) = judge_all(Rollout { spec, status: &status }, members, now);
    status.stages = count(Rollout { spec, status: &status }, &judged);
    if !status.phase.is_stopped() {
        note_failures(spec, &mut status, &judged, cause, now);
    }
    if status.phase == RolloutPhase::Halted && spec.on_failure == RolloutFailurePolicy::Rollback {
        status.phase = RolloutPhase::RolledBack;
    }
    if status.phase.is_stopped() {
        return Advanced { status, recheck_at: None };
    }
    for (index, stage) in spec.stages.iter().enumerate() {
        if status.passed.contains(&stage.name) {
            continue;
        }
        if status.stage != stage.name {
            enter(&mut status, &stage.name);
        }
        match run_stage(spec, &mut status, index, &judged, requests.approvals, now) {
            StageResult::Passed => status.passed.push(stage.name.clone()),
            StageResult::Waits(until) => {
                recheck_at = recheck_at.into_iter().chain(until).min();
                return Advanced { status, recheck_at };
            }
        }
    }
    enter(&mut status, "");
    (status.phase, status.passed, status.from_offers) = (RolloutPhase::Done, Vec::new(), Offers::default());
    Advanced { status, recheck_at: None }
}

fn enter(status: &mut RolloutStatus, stage: &str) {
    (status.phase, status.stage) = (RolloutPhase::Progressing, stage.to_owned());
    (status.admitted, status.soaking_since, status.message) = <_>::default();
}

fn restart(status: &mut RolloutStatus) {
    enter(status, "");
    (status.passed, status.failed) = <_>::default();
}

fn handle_requests(status: &mut RolloutStatus, requests: Requests<'_>) {
    let is_new = |request: Option<&str>, handled: &mut String| {
        request.is_some_and(|request| std::mem::replace(handled, request.to_owned()) != request)
    };
    if is_new(requests.retry, &mut status.last_handled_retry) && status.phase.is_stopped() {
        if status.phase == RolloutPhase::RolledBack {
            restart(status);
        }
        (status.phase, status.retries) = (RolloutPhase::Progressing, status.retries + 1);
        (status.failed, status.soaking_since) = <_>::default();
    }
    if is_new(requests.abort, &mut status.last_handled_abort) && status.phase != RolloutPhase::Done {
        if !status.phase.is_stopped() {
            status.message = format!("aborted at stage {}", status.stage);
        }
        status.phase = RolloutPhase::RolledBack;
    }
}

/// Keeps a version or a channel that has left the source for as long as a parent follows it. Otherwise its return with
/// another package would be no change, and would reach every parent at once.
fn keep_followed(offers: &mut Offers, before: &Offers, members: &[&Member]) {
    for Member { choice, .. } in members {
        if let Some(revision) = before.get(choice).filter(|_| offers.get(choice).is_none()) {
            offers.revisions.insert(choice.clone(), revision.to_owned());
            let source_revision = before.source_revisions.get(revision).cloned();
            offers.source_revisions.extend(source_revision.map(|it| (revision.to_owned(), it)));
        }
    }
}

/// A revision that changes no parent's package, as when a version is added, neither starts nor restarts a rollout.
fn take_change(status: &mut RolloutStatus, revision: &str, offers: Offers) {
    if status.phase == RolloutPhase::Done && !changes(&status.to_offers, &offers).is_empty() {
        (status.from, status.from_offers) = (status.to.clone(), status.to_offers.clone());
        status.number += 1;
        restart(status);
    } else if changes(&status.from_offers, &status.to_offers) != changes(&status.from_offers, &offers) {
        restart(status);
    }
    (status.to, status.to_offers) = (revision.to_owned(), offers);
}

/// The new package of each choice that had another.
fn changes<'a>(from: &'a Offers, to: &'a Offers) -> BTreeMap<&'a str, &'a str> {
    let choices = from.revisions.keys().chain(to.revisions.keys());
    let change = |choice: &'a String| {
        let (old, new) = from.get(choice).zip(to.get(choice))?;
        (old != new).then_some((choice.as_str(), new))
    };
    choices.filter_map(change).collect()
}

/// The parents that the change concerns, in the order in which they are admitted, and when one may next fail.
fn judge_all<'a>(rollout: Rollout<'_>, members: &[&'a Member], now: Timestamp) -> (Vec<Judged<'a>>, Option<Timestamp>) {
    let (mut judged, mut next_failure) = (Vec::new(), None::<Timestamp>);
    for &member in members.iter().filter(|member| rollout.concerns(member)) {
        let stage = rollout.spec.stage_of(&member.labels);
        let standing = match judge(rollout, member, stage) {
            (_, Some(fails_at)) if fails_at <= now => Standing::Failed,
            (standing, fails_at) => {
                next_failure = next_failure.into_iter().chain(fails_at).min();
                standing
            }
        };
        judged.push(Judged { member, stage, standing });
    }
    judged.sort_unstable_by(|a, b| a.member.key.cmp(&b.member.key));
    (judged, next_failure)
}

/// Also returns when the parent will have failed, if it stays as it is.
fn judge(rollout: Rollout<'_>, member: &Member, stage: usize) -> (Standing, Option<Timestamp>) {
    let Rollout { spec, status } = rollout;
    if !status.failed.is_empty() && status.failed.contains(&member.name()) {
        return (Standing::Failed, None);
    }
    let position = rollout.position_of(member);
    let taken = position.filter(|it| is_on_change(rollout, member) && it.retries == status.retries);
    let counts = position.is_some_and(|it| it.was_ready) || (taken.is_none() && member.was_ready);
    // Were it merely paused, taking a canary back by hand would send the change on to all the others.
    if counts && taken.is_some_and(|it| member.rejected.as_deref() == Some(&it.revision)) {
        return (Standing::Failed, None);
    }
    let (Some(position), Some(report)) = (taken.filter(|_| rollout.admits(member)), member.report) else {
        return (if counts && !member.is_paused { Standing::Pending } else { Standing::Exempt }, None);
    };
    // After a change to its own spec a parent may be unready for a while, so then only the deadline applies.
    let is_soaking = status.phase == RolloutPhase::Soaking
        && spec.stages.get(stage).is_some_and(|own| own.name == status.stage)
        && position.ready_generation == Some(report.generation);
    match report.ready {
        _ if !counts || member.is_paused => (Standing::Exempt, None),
        ConditionStatus::True => (Standing::Ready, None),
        ConditionStatus::False if is_soaking => (Standing::Failed, None),
        _ => {
            let fails_at = |since| deadline::fails_at(since, spec.deadline(), report.stall);
            (Standing::Pending, position.unready_since.and_then(fails_at))
        }
    }
}

fn is_on_change(rollout: Rollout<'_>, member: &Member) -> bool {
    rollout.position_of(member).is_some_and(|it| Some(&*it.revision) == rollout.status.to_offers.get(&member.choice))
}

fn count(rollout: Rollout<'_>, judged: &[Judged<'_>]) -> Vec<StageProgress> {
    let empty = |stage: &Stage| StageProgress { name: stage.name.clone(), ..<_>::default() };
    let mut stages = Vec::from_iter(rollout.spec.stages.iter().map(empty));
    for Judged { member, stage, standing } in judged {
        let Some(progress) = stages.get_mut(*stage) else { continue };
        let is_updated = is_on_change(rollout, member);
        progress.total += 1;
        progress.updated += i64::from(is_updated);
        progress.ready += i64::from(is_updated && member.is_ready());
        progress.failed += i64::from(*standing == Standing::Failed);
    }
    stages
}

/// A failure counts until a retry, even if the parent recovers.
fn note_failures(
    spec: &RolloutSpec,
    status: &mut RolloutStatus,
    judged: &[Judged<'_>],
    cause: &dyn Fn(&Member) -> String,
    now: Timestamp,
) {
    let allowed = usize::try_from(spec.max_failures).unwrap_or_default();
    let failed = Vec::from_iter(judged.iter().filter(|it| it.standing == Standing::Failed).map(|it| it.member));
    for name in failed.iter().map(|member| member.name()) {
        if status.failed.len() < allowed + MAX_LISTED && !status.failed.contains(&name) {
            status.failed.push(name);
        }
    }
    if status.failed.len() > allowed {
        let count = failed.len().max(status.failed.len());
        let mut lines = vec![format!("{} failed by stage {}", parents(count), status.stage)];
        let cause = |member: &Member| {
            let since = member.position.as_ref().and_then(|it| it.unready_since);
            let is_late =
                since.and_then(|since| deadline::expires_at(since, spec.deadline())).is_some_and(|it| it <= now);
            match spec.deadline().filter(|_| is_late) {
                _ if member.rejected.is_some() => "taken back with rollbackTo".to_owned(),
                Some(deadline) => format!("not Ready within {}: {}", span(deadline), cause(member)),
                None => cause(member),
            }
        };
        lines.extend(failed.iter().take(MAX_EXPLAINED).map(|member| format!("{}: {}", member.name(), cause(member))));
        (status.phase, status.message) = (RolloutPhase::Halted, lines.join("\n"));
    }
}

enum StageResult {
    Passed,
    /// For a parent or an approval, or until this time.
    Waits(Option<Timestamp>),
}

fn run_stage(
    spec: &RolloutSpec,
    status: &mut RolloutStatus,
    index: usize,
    judged: &[Judged<'_>],
    approvals: &str,
    now: Timestamp,
) -> StageResult {
    let (stage, own) = (&spec.stages[index], Vec::from_iter(judged.iter().filter(|it| it.stage == index)));
    let [is_approved, is_skipped] = [stage.approval_of(&status.to), stage.skip_of(&status.to)]
        .map(|wanted| approvals.split(',').any(|approval| approval.trim() == wanted));
    let had_parents = !own.is_empty() || !status.admitted.is_empty();
    if !own.is_empty() && stage.approval && status.admitted.is_empty() && !is_approved {
        status.phase = RolloutPhase::AwaitingApproval;
        status.message = format!("stage {} waits for `rollcall rollout approve`", stage.name);
        return StageResult::Waits(None);
    }

    let is_moving = |it: &&Judged<'_>, status: &RolloutStatus| {
        it.standing == Standing::Pending && Rollout { spec, status }.admits(it.member)
    };
    // A parent of an earlier stage that is no longer Ready may be the first sign of a bad change.
    if !judged.iter().any(|it| it.stage != index && is_moving(&it, status)) {
        admit(spec, status, stage, &own);
    }
    let moving = Vec::from_iter(judged.iter().filter(|it| is_moving(it, status)));
    if !moving.is_empty() {
        let names = Vec::from_iter(moving.iter().take(MAX_AWAITED).map(|it| it.member.name())).join(", ");
        let more = moving.len().saturating_sub(MAX_AWAITED);
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        (status.phase, status.soaking_since) = (RolloutPhase::Progressing, None);
        status.message = format!("stage {} waits for {names}{more} to be Ready", stage.name);
        return StageResult::Waits(None);
    }
    let is_ready = |it: &&&Judged<'_>| {
        it.standing != Standing::Failed && it.member.is_ready() && is_on_change(Rollout { spec, status }, it.member)
    };
    let ready = Vec::from_iter(own.iter().filter(is_ready).filter_map(|it| it.member.report));
    // Otherwise suspending or deleting a failing canary would send its change on to all the others.
    if ready.is_empty() && had_parents && !is_skipped && judged.iter().any(|it| it.stage > index) {
        (status.phase, status.soaking_since) = (RolloutPhase::Progressing, None);
        status.message = format!(
            "no parent of stage {} is Ready on the change; to go on without one, run `rollcall rollout skip`",
            stage.name
        );
        return StageResult::Waits(None);
    }
    if ready.is_empty() || stage.soak().is_zero() {
        return StageResult::Passed;
    }

    // A parent that was unready for too short a time to be seen starts the soak again.
    let since = ready.iter().map(|it| it.since).fold(status.soaking_since.unwrap_or(whole_seconds(now)), Ord::max);
    // Stored times are cut to whole seconds.
    let end = since.saturating_add(stage.soak()).and_then(|end| end.saturating_add(SignedDuration::from_secs(1)));
    let Some(end) = end.ok().filter(|end| now < *end) else { return StageResult::Passed };
    (status.phase, status.soaking_since) = (RolloutPhase::Soaking, Some(since));
    status.message = format!("stage {} is Ready, and must stay so for {}", stage.name, span(stage.soak()));
    StageResult::Waits(Some(end))
}

/// Admits the stage's next parents, as far as its limit allows.
fn admit(spec: &RolloutSpec, status: &mut RolloutStatus, stage: &Stage, own: &[&Judged<'_>]) {
    let Some(limit) = &stage.max_concurrent else { return ALL.clone_into(&mut status.admitted) };
    let (admitted, waiting): (Vec<&Judged<'_>>, Vec<_>) =
        own.iter().partition(|it| Rollout { spec, status }.admits(it.member));
    let moving = admitted.iter().filter(|it| it.standing == Standing::Pending).count();
    let mut free = limit.of(own.len()).saturating_sub(moving);
    for next in waiting {
        if free == 0 {
            break;
        }
        free -= usize::from(next.standing == Standing::Pending);
        status.admitted = next.member.key.to_string();
    }
}

fn parents(count: usize) -> String {
    if count == 1 { "1 parent".to_owned() } else { format!("{count} parents") }
}
