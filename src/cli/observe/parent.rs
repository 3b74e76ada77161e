//! A parent's health: what its status says, unless that status is out of date.
//!
//! A changed bundle does not raise the parent's generation, so the status must also name the revision that the bundle
//! offers now. Only a parent that `rollbackTo` holds is judged without its bundle.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::stage::{self, Turn};
use crate::api::bundle::{BundleStatus, Tenants};
use crate::api::parent::{Choice, ParentSpec};
use crate::api::{Condition, GROUP, READY, Status};
use crate::health::Health;
use crate::manifest::{Object, decode};
use crate::plan::Rights;
use crate::status::Reason;

/// After this long without a first status, the controller is more likely absent than busy.
const FIRST_STATUS_TIMEOUT: SignedDuration = SignedDuration::from_secs(10);
const NO_CONTROLLER: &str = "no controller has reported on it; check that Rollcall's is running, \
    and that the --selector and --watch-namespace of some shard cover it";

const NO_STATUS: &str = "NoStatus";
const SPEC_NOT_OBSERVED: &str = "SpecNotObserved";
const BUNDLE_NOT_OBSERVED: &str = "BundleNotObserved";
pub(super) const NOT_OBSERVED_REASONS: [&str; 3] = [NO_STATUS, SPEC_NOT_OBSERVED, BUNDLE_NOT_OBSERVED];

/// What is known of a parent's bundle.
pub(super) enum Bundle<'a> {
    Found(&'a Value),
    Absent(&'a str),
    /// It could not be read just now.
    Unreadable(String),
    /// There is none to check against, or the user may not read it.
    Unchecked,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ParentHealth {
    pub health: Health,
    pub reason: String,
    pub message: String,
    /// The status describes an earlier generation or revision.
    pub outdated: bool,
}

impl ParentHealth {
    pub fn outdated(reason: &str, message: impl Into<String>) -> Self {
        Self { health: Health::InProgress, reason: reason.to_owned(), message: message.into(), outdated: true }
    }
}

pub(super) fn parent_health(parent: &Value, status: &Status, bundle: &Bundle<'_>, now: Timestamp) -> ParentHealth {
    let generation = parent.generation().unwrap_or_default();
    let (reason, message) = status.ready().map(|ready| (ready.reason.clone(), own_lines(ready))).unwrap_or_default();
    let as_reported =
        |health| ParentHealth { health, reason: reason.clone(), message: message.clone(), outdated: false };
    match (parent.is_terminating(), status.observed_generation == generation) {
        (true, true) => return as_reported(Health::Terminating),
        (true, false) => {
            return ParentHealth {
                health: Health::Terminating,
                ..ParentHealth::outdated("Terminating", "being deleted")
            };
        }
        (false, false) if status.observed_generation < 0 => {
            let created = parent.meta("creationTimestamp").parse::<Timestamp>();
            let overdue = created.is_ok_and(|created| now.duration_since(created) > FIRST_STATUS_TIMEOUT);
            return ParentHealth::outdated(
                NO_STATUS,
                if overdue { NO_CONTROLLER } else { "waiting for the controller" },
            );
        }
        (false, false) => {
            return ParentHealth::outdated(SPEC_NOT_OBSERVED, "the controller has not reported on the latest spec yet");
        }
        (false, true) => {}
    }
    let reported = as_reported(match (status.is_ready(generation), status.is_stalled(generation)) {
        (true, _) => Health::Current,
        (_, true) => Health::Failed,
        _ => Health::InProgress,
    });
    // A bundle that refuses the tenant overrules `rollbackTo`.
    let is_held = ParentSpec::of(parent).is_ok_and(|spec| spec.settings.rollback_to.is_some())
        && reported.reason != Reason::Forbidden.to_string();
    match bundle {
        _ if is_held => reported,
        Bundle::Unchecked => reported,
        Bundle::Found(bundle) => check_against_bundle(parent, status, &reported, bundle).unwrap_or(reported),
        _ if reported.health == Health::InProgress => reported,
        Bundle::Absent(name) => ParentHealth::outdated("SourceNotReady", format!("bundle {name} does not exist")),
        Bundle::Unreadable(error) => ParentHealth::outdated("Unreadable", format!("cannot read its bundle: {error}")),
    }
}

/// The health to show instead of `reported`, if the bundle has changed since the status was written.
fn check_against_bundle(
    parent: &Value,
    status: &Status,
    reported: &ParentHealth,
    bundle: &Value,
) -> Option<ParentHealth> {
    let name = bundle.name();
    let offers: BundleStatus = decode(&bundle["status"]).unwrap_or_default();
    if Some(offers.observed_generation) != bundle.generation() {
        return Some(ParentHealth::outdated(
            BUNDLE_NOT_OBSERVED,
            format!("the controller has not loaded bundle {name} yet"),
        ));
    }
    let is = |reason: Reason| reported.reason == reason.to_string();
    // The controller checks `tenants` before it reads a package, so the revision cannot show whether such a refusal is
    // out of date. Check the bundle's present rules instead.
    if is(Reason::Forbidden) && !is_allowed(parent, bundle) {
        return None;
    }
    if is(Reason::Forbidden) && was_refused_as_tenant(parent, status, name) {
        return Some(ParentHealth::outdated("TenantsChanged", format!("bundle {name} now allows what it refused")));
    }
    let choice: Choice = decode(&parent["spec"]).unwrap_or_default();
    let offer = offers.offer(choice.version(), choice.channel());
    // A source that is merely unreachable still offers what it last did.
    let broken = Condition::find(&offers.conditions, READY)
        .filter(|ready| !ready.is_true() && (offer.is_none() || ready.reason == "SourceInvalid"));
    // No fetch is retried for these: only a change to the bundle can fix them.
    let is_inline = ["files", "archive"].iter().any(|source| !bundle["spec"]["source"][source].is_null());
    let broken =
        broken.map(|broken| ParentHealth::outdated(&broken.reason, format!("bundle {name}: {}", broken.message)));
    let staged = match (broken.clone(), stage::turn(parent, status, reported, bundle, &offers)) {
        (Some(verdict), _) if is_inline => return Some(ParentHealth { health: Health::Failed, ..verdict }),
        (_, Some(Turn::Decided(verdict))) => return Some(verdict),
        // Under a rollout a parent keeps its package, whatever has become of the source.
        (_, Some(Turn::Runs(revision))) => Some(revision),
        (Some(verdict), None) => return (reported.health == Health::Current).then_some(verdict),
        (None, None) => None,
    };
    let Some(revision) = staged.as_ref().or(offer.map(|offer| &offer.revision)) else {
        let withdrawn = format!("bundle {name} no longer offers what is installed");
        return (reported.health == Health::Current).then(|| ParentHealth::outdated("RevisionReplaced", withdrawn));
    };
    // That is also the reason when the render to go back to is lost.
    let has_failed_on_it = status.history.first().is_some_and(|it| it.rolled_back && it.revision == *revision);
    // A status that found no package keeps the revision that it had.
    let is_behind = match is(Reason::VersionNotFound) {
        true => !has_failed_on_it,
        false => revision != status.attempted_revision() && !is(Reason::SourceNotReady),
    };
    if !is_behind {
        let remark = broken.filter(|_| reported.health == Health::Current);
        return remark.map(|broken| ParentHealth { message: broken.message, ..reported.clone() });
    }
    let what = match offer.map_or("", |offer| offer.version.as_str()) {
        version if version.is_empty() || version == status.version => "a changed package".to_owned(),
        version => format!("version {version}"),
    };
    Some(ParentHealth::outdated(
        "RevisionReplaced",
        format!("bundle {name} now offers {what}, which is not applied yet"),
    ))
}

fn is_allowed(parent: &Value, bundle: &Value) -> bool {
    let own_kind = parent.group() != GROUP;
    let spec = ParentSpec::of(parent);
    let tenants = decode(&bundle["spec"]["tenants"]).unwrap_or_default();
    let is_its_kind = bundle["spec"]["api"]["kind"].as_str() == own_kind.then(|| parent.kind());
    let refusals = |spec| Rights::of(&parent.id(), &spec).refusals(&parent.id(), &spec, &tenants, own_kind);
    is_its_kind && spec.is_ok_and(|spec| refusals(spec).is_empty())
}

/// Whether the status holds a refusal that a bundle's `tenants` can lift. A child out of the parent's reach is
/// Forbidden too, so the errors are compared with those that a bundle without tenants would give.
fn was_refused_as_tenant(parent: &Value, status: &Status, bundle: &str) -> bool {
    let Ok(spec) = ParentSpec::of(parent) else { return false };
    let (id, spec) = (parent.id(), ParentSpec { bundle: bundle.to_owned(), ..spec });
    let nobody = Tenants { namespaces: Some(Vec::new()), allow: Vec::new() };
    let refusals = Rights::of(&id, &spec).refusals(&id, &spec, &nobody, parent.group() != GROUP);
    refusals.iter().any(|refusal| status.errors.contains(refusal))
}

/// The Ready message without its lines about children, which the tree shows under the children.
fn own_lines(ready: &Condition) -> String {
    let about_child = |line: &&str| line.split_once(", Kind=").is_some_and(|(version, _)| !version.contains(' '));
    let lines = ready.message.lines().take_while(|line| !about_child(line));
    if ready.is_true() { String::new() } else { lines.collect::<Vec<_>>().join("\n") }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    const IS_READY: &str = "conditions: [{type: Ready, status: 'True', reason: Normal}]";
    const IS_STALLED: &str =
        "conditions: [{type: Ready, status: 'False', reason: WHY}, {type: Stalled, status: 'True'}]";

    fn judged(seen: i64, revision: &str, conditions: &str, bundle: &Bundle<'_>) -> String {
        let parent = yaml("{apiVersion: rollcall.dev/v1alpha1, metadata: {generation: 2}, spec: {bundle: b}}");
        let status = yaml(&format!("{{observedGeneration: {seen}, revision: '{revision}', {conditions}}}"));
        let verdict = parent_health(&parent, &decode(&status).unwrap(), bundle, Timestamp::now());
        format!("{} {}", verdict.health, verdict.reason)
    }

    #[test]
    fn a_status_counts_only_for_this_generation_and_the_revision_on_offer() {
        let offering = "observedGeneration: 5, versions: [{revision: new}]";
        let lagging = "observedGeneration: 4, versions: [{revision: old}]";
        let broken = "observedGeneration: 5, conditions: [{type: Ready, status: 'False', reason: Broken}]";
        let stalled = |reason| IS_STALLED.replace("WHY", reason);
        for (seen, revision, conditions, source, offers, expected) in [
            (2, "new", IS_READY, "git", offering, "Current Normal"),
            (1, "new", IS_READY, "git", offering, "InProgress SpecNotObserved"),
            (-1, "", "", "git", offering, "InProgress NoStatus"),
            (2, "old", IS_READY, "git", offering, "InProgress RevisionReplaced"),
            (2, "old", IS_READY, "git", lagging, "InProgress BundleNotObserved"),
            (2, "old", IS_READY, "git", "observedGeneration: 5", "InProgress RevisionReplaced"),
            (2, "old", IS_READY, "git", broken, "InProgress Broken"),
            (2, "old", IS_READY, "files", broken, "Failed Broken"),
            (2, "new", &stalled("RenderFailed"), "git", offering, "Failed RenderFailed"),
            (1, "new", &stalled("RenderFailed"), "git", offering, "InProgress SpecNotObserved"),
            (2, "old", &stalled("RenderFailed"), "git", offering, "InProgress RevisionReplaced"),
            (2, "old", &stalled("RenderFailed"), "git", lagging, "InProgress BundleNotObserved"),
            (2, "new", &stalled("Forbidden"), "git", offering, "Failed Forbidden"),
            (2, "old", &stalled("Forbidden"), "git", offering, "InProgress RevisionReplaced"),
            (2, "new", &stalled("VersionNotFound"), "git", offering, "InProgress RevisionReplaced"),
            (2, "", &stalled("VersionNotFound"), "git", "observedGeneration: 5", "Failed VersionNotFound"),
        ] {
            let bundle = yaml(&format!(
                "{{metadata: {{name: b, generation: 5}}, spec: {{source: {{{source}: {{}}}}}}, status: {{{offers}}}}}"
            ));
            let found = judged(seen, revision, conditions, &Bundle::Found(&bundle));
            assert_eq!(found, expected, "{seen} {revision} {conditions} {offers}");
        }
    }

    #[test]
    fn rollbacks_and_stages_decide_which_package_counts() {
        let rolled_back = |failed| {
            format!("history: [{{revision: {failed}, rolledBack: true}}], {}", IS_STALLED.replace("WHY", "RolledBack"))
        };
        let unready = "conditions: [{type: Ready, status: 'False', reason: ManifestsNotReady}]";
        let offering = "versions: [{revision: new}]".to_owned();
        let rollout = |rest: &str| {
            let offers = "fromOffers: {revisions: {channel/*: old}}, toOffers: {revisions: {channel/*: new}}";
            format!("rollout: {{number: 1, {offers}, {rest}}}")
        };
        let staged = |rest| format!("{offering}, {}", rollout(rest));
        let broken = format!(
            "conditions: [{{type: Ready, status: 'False', reason: SourceInvalid}}], {}",
            rollout("phase: Done")
        );
        for (spec, revision, conditions, offers, expected) in [
            ("rollbackTo: 1", "old", IS_READY, offering.clone(), "Current Normal"),
            ("", "old", &rolled_back("new"), offering.clone(), "Failed RolledBack"),
            ("", "old", &rolled_back("bad"), offering.clone(), "InProgress RevisionReplaced"),
            ("", "new", &IS_STALLED.replace("WHY", "DeadlineExceeded"), offering.clone(), "Failed DeadlineExceeded"),
            ("", "old", IS_READY, staged("phase: Soaking, stage: a"), "InProgress AwaitingStage"),
            ("", "old", IS_READY, staged("phase: Halted, stage: a"), "Failed Halted"),
            ("", "old", IS_READY, staged("phase: RolledBack, stage: b"), "Failed RolledBack"),
            ("", "old", IS_READY, staged("phase: Progressing, stage: b, admitted: '*'"), "InProgress RevisionReplaced"),
            ("", "new", IS_READY, staged("phase: Halted, stage: b, admitted: '*'"), "Current Normal"),
            ("", "new", unready, staged("phase: Halted, stage: b, admitted: '*', failed: [p]"), "Failed Halted"),
            ("", "new", IS_READY, broken, "Current Normal"),
        ] {
            let parent = format!(
                "{{apiVersion: rollcall.dev/v1alpha1, kind: K, metadata: {{name: p, generation: 2}}, spec: {{bundle: b, {spec}}}}}"
            );
            let status = yaml(&format!("{{observedGeneration: 2, revision: {revision}, {conditions}}}"));
            let stages = "rollout: {stages: [{name: a, selector: {matchLabels: {a: a}}}, {name: b}]}";
            let stages = if offers.contains("rollout") { stages } else { "" };
            let bundle = yaml(&format!(
                "{{metadata: {{generation: 5}}, spec: {{{stages}}}, status: {{observedGeneration: 5, {offers}}}}}"
            ));
            let found =
                parent_health(&yaml(&parent), &decode(&status).unwrap(), &Bundle::Found(&bundle), Timestamp::now());
            assert_eq!(format!("{} {}", found.health, found.reason), expected, "{revision} {conditions} {offers}");
        }
    }

    #[test]
    fn a_bundle_that_is_missing_or_out_of_reach_is_never_ready() {
        assert_eq!(judged(2, "r", IS_READY, &Bundle::Absent("b")), "InProgress SourceNotReady");
        assert_eq!(judged(2, "r", IS_READY, &Bundle::Unreadable(String::new())), "InProgress Unreadable");
        assert_eq!(judged(2, "r", IS_READY, &Bundle::Unchecked), "Current Normal");
    }

    #[test]
    fn lines_about_children_are_left_to_the_children() {
        let message = "values are wrong\n/v1, Kind=Service/a/b:no address\nand 3 more";
        assert_eq!(own_lines(&Condition::new(READY, false, "X", message)), "values are wrong");
    }

    #[test]
    fn a_refusal_is_outdated_once_the_bundle_admits_the_tenant() {
        let parent =
            yaml("{apiVersion: rollcall.dev/v1alpha1, metadata: {namespace: a, generation: 2}, spec: {bundle: b}}");
        let (id, spec) = (parent.id(), ParentSpec::of(&parent).unwrap());
        let rights = Rights::of(&id, &spec);
        let not_a_tenant = rights.refusals(&id, &spec, &Tenants::default(), false);
        let out_of_reach = vec![rights.check_child(&id.kind.named("other", "child")).unwrap_err()];
        for (errors, tenant, expected) in [
            (&not_a_tenant, "a", "TenantsChanged"),
            (&not_a_tenant, "z", "Forbidden"),
            (&out_of_reach, "a", "Forbidden"),
        ] {
            let status =
                yaml(&format!("{{observedGeneration: 2, revision: r, {}}}", IS_STALLED.replace("WHY", "Forbidden")));
            let status = Status { errors: errors.clone(), ..decode(&status).unwrap() };
            let bundle = yaml(&format!(
                "{{metadata: {{name: b, generation: 5}}, spec: {{tenants: {{namespaces: [{tenant}]}}}},
                  status: {{observedGeneration: 5, versions: [{{revision: r}}]}}}}"
            ));
            assert_eq!(parent_health(&parent, &status, &Bundle::Found(&bundle), Timestamp::now()).reason, expected);
        }
    }
}
