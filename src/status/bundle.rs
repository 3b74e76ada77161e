//! Folds a source and its parents into a bundle's status.

use jiff::Timestamp;
use serde_json::json;

use super::message::{clip, first_lines};
use crate::api::bundle::{BundleStatus, OfferedVersion, ParentCounts};
use crate::api::parent::{Choice, DEFAULT_CHANNEL};
use crate::api::rollout::{RolloutPhase, RolloutStatus};
use crate::api::{Condition, READY, RECONCILING, ROLLED_OUT, STALLED};
use crate::manifest::ObjectId;
use crate::package::Repository;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SourceFault {
    Unreachable,
    Unverified,
    Invalid,
}

impl SourceFault {
    fn reason(self) -> &'static str {
        match self {
            Self::Unreachable => "SourceUnreachable",
            Self::Unverified => "SourceUnverified",
            Self::Invalid => "SourceInvalid",
        }
    }

    /// Whether a bundle with this reason for Ready still offers what its source gave before.
    #[cfg(feature = "cli")]
    pub fn keeps_earlier_offer(reason: &str) -> bool {
        [Self::Unreachable, Self::Unverified].iter().any(|fault| fault.reason() == reason)
    }
}

pub(crate) struct BundleObservation<'a> {
    pub generation: i64,
    pub repository: Option<&'a Repository>,
    /// Why the source did not load.
    pub error: Option<(SourceFault, String)>,
    /// A reason and a message.
    pub kind_problem: Option<(&'static str, String)>,
    /// None if not every parent can be seen.
    pub parents: Option<Vec<ParentSummary<'a>>>,
    pub deleting: bool,
    /// The commit or the digest that a version came from.
    pub source_revision: &'a dyn Fn(&str) -> String,
}

/// A parent, as its bundle sees it.
pub(crate) struct ParentSummary<'a> {
    /// Its encoded id.
    pub key: &'a str,
    pub choice: &'a Choice,
    /// The revision in its status, if that is of its present generation.
    pub revision: Option<&'a str>,
    pub ready: bool,
}

/// `rollout` is given what the source offers, and returns the rollout's next status if the bundle has stages.
pub(crate) fn fold(
    observation: BundleObservation<'_>,
    previous: &BundleStatus,
    rollout: impl FnOnce(&BundleStatus) -> Option<RolloutStatus>,
    now: Timestamp,
) -> BundleStatus {
    let mut status = match (observation.repository, &observation.error) {
        (Some(repository), _) => contents(repository, observation.source_revision),
        // After a restart in an outage, the status is the only record of what was offered.
        (None, Some((SourceFault::Unreachable | SourceFault::Unverified, _))) => previous.clone(),
        (None, _) => BundleStatus { source_revision: (observation.source_revision)(""), ..<_>::default() },
    };
    status.observed_generation = observation.generation;
    let ready = ready(&observation, &status);
    status.parents = observation.parents.as_deref().map(|parents| count(parents, &status));
    status.rollout = rollout(&status);
    let under_way = status.rollout.as_ref().filter(|rollout| rollout.phase != RolloutPhase::Done);
    let rolled_out = status.parents.map(|counts| rolled_out(counts, under_way, &observation));
    let for_kstatus = under_way.map(|rollout| {
        let type_ = if rollout.phase.is_stopped() { STALLED } else { RECONCILING };
        Condition { type_: type_.to_owned(), status: true.into(), ..not_rolled_out(rollout) }
    });
    status.parents = status.parents.or(previous.parents);

    let ours = std::iter::once(ready).chain(rolled_out).chain(for_kstatus);
    status.conditions =
        ours.map(|condition| condition.stamped(observation.generation, &previous.conditions, now)).collect();
    let others = previous.conditions.iter().filter(|old| ![STALLED, RECONCILING].contains(&old.type_.as_str()));
    let others = others.filter(|old| Condition::find(&status.conditions, &old.type_).is_none());
    status.conditions.extend(others.cloned().collect::<Vec<_>>());
    status
}

fn contents(repository: &Repository, source_revision: &dyn Fn(&str) -> String) -> BundleStatus {
    let versions = repository.versions.iter().map(|version| OfferedVersion {
        version: version.version.clone(),
        revision: version.revision.clone(),
        source_revision: source_revision(&version.version),
        health: version.package.iter().flat_map(|package| &package.health).map(|rule| json!(rule)).collect(),
        healthy_for_millis: version.package.as_ref().map_or(0, |package| package.healthy_for.as_millis() as i64),
    });
    let errors = repository.versions.iter().flat_map(|version| {
        let prefix = if repository.is_single { String::new() } else { format!("{}: ", version.version) };
        version
            .package
            .as_ref()
            .err()
            .into_iter()
            .flatten()
            .map(move |problem| clip(&format!("{prefix}{problem}"), 1500))
    });
    BundleStatus {
        revision: repository.revision.clone(),
        source_revision: source_revision(repository.channels.get(DEFAULT_CHANNEL).map_or("", String::as_str)),
        versions: versions.collect(),
        channels: repository.channels.clone(),
        needs_channel: !repository.is_single,
        errors: first_lines(
            errors.chain(repository.broken_channels.values().map(ToString::to_string)).collect::<Vec<_>>().into_iter(),
        ),
        ..BundleStatus::default()
    }
}

fn ready(observation: &BundleObservation<'_>, status: &BundleStatus) -> Condition {
    let (reason, message) = match (&observation.error, &observation.kind_problem) {
        (Some((fault, why)), _) if *fault == SourceFault::Invalid || status.revision.is_empty() => {
            (fault.reason(), why.clone())
        }
        (Some((fault, why)), _) => (fault.reason(), format!("{why}; parents stay on the last good revision")),
        _ if !status.errors.is_empty() => ("PackageInvalid", status.errors.join("\n")),
        (None, Some((reason, why))) => (*reason, why.clone()),
        (None, None) => return Condition::new(READY, true, "Loaded", "the source is loaded"),
    };
    Condition::new(READY, false, reason, clip(&message, 32_000))
}

fn count(parents: &[ParentSummary<'_>], status: &BundleStatus) -> ParentCounts {
    let mut counts = ParentCounts::default();
    for ParentSummary { choice, revision, ready, .. } in parents {
        let updated = status
            .offer(choice.version(), choice.channel())
            .is_some_and(|offered| Some(&*offered.revision) == *revision);
        counts.total += 1;
        counts.updated += i64::from(updated);
        counts.ready += i64::from(updated && *ready);
    }
    counts
}

fn rolled_out(
    ParentCounts { total, updated, ready }: ParentCounts,
    rollout: Option<&RolloutStatus>,
    observation: &BundleObservation<'_>,
) -> Condition {
    let not = |reason, message: String| Condition::new(ROLLED_OUT, false, reason, message);
    match &observation.kind_problem {
        _ if observation.deleting => not("InUse", format!("the bundle is deleted once its parents are: {total} left")),
        _ if let Some(rollout) = rollout => not_rolled_out(rollout),
        _ if observation.error.is_some() => not("SourceNotReady", "what the source now offers is not known".to_owned()),
        Some((reason, why)) => not(reason, clip(why, 32_000)),
        None if ready < total => {
            let unreported = unreported(observation.parents.as_deref().unwrap_or_default());
            not("Progressing", format!("{ready} of {total} parents are Ready on it, and {updated} updated{unreported}"))
        }
        None => Condition::new(ROLLED_OUT, true, "RolledOut", format!("{ready} of {total} parents are Ready on it")),
    }
}

fn not_rolled_out(RolloutStatus { phase, message, .. }: &RolloutStatus) -> Condition {
    let way_out = match phase {
        RolloutPhase::Halted => "\nfix the bundle, or run `rollcall rollout retry` or `rollcall rollout abort`",
        RolloutPhase::RolledBack => "\nthose that moved go back; fix the bundle, or run `rollcall rollout retry`",
        _ => "",
    };
    Condition::new(ROLLED_OUT, false, &format!("{phase:?}"), format!("{message}{way_out}"))
}

/// Names a parent whose present spec has no status. If that lasts, no shard's selector matches it.
fn unreported(parents: &[ParentSummary<'_>]) -> String {
    let keys = Vec::from_iter(parents.iter().filter(|parent| parent.revision.is_none()).map(|parent| parent.key));
    let Some(first) = keys.iter().min().and_then(|key| ObjectId::decode(key)) else { return String::new() };
    let more = if keys.len() > 1 { format!(" and {} more", keys.len() - 1) } else { String::new() };
    format!("; no controller has reported on {first}{more}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_offers_what_the_repository_resolves() {
        for paths in [&["a.yaml"][..], &["packages/p/1.0.0/a.yaml"], &["packages/p/1.0.0/a.yaml", "stable"]] {
            let files = paths.iter().map(|path| ((*path).to_owned(), "manifests: [{version: 1.0.0}]".into())).collect();
            let repository = Repository::load(&files, "p").unwrap();
            for (version, channel) in [(None, "stable"), (None, "beta"), (Some("1.0.0"), "beta"), (Some("2"), "stable")]
            {
                assert_eq!(
                    contents(&repository, &|_| String::new()).offer(version, channel).map(|offered| &offered.revision),
                    repository.resolve(version, channel).ok().map(|resolved| &resolved.revision),
                    "{paths:?} {version:?} {channel}"
                );
            }
        }
    }

    #[test]
    fn rolled_out_needs_every_parent_ready_on_the_offered_revision() {
        let files = [("a.yaml".to_owned(), "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}".into())].into();
        let repository = Repository::load(&files, "p").unwrap();
        let (choice, offered) = (Choice::default(), repository.versions[0].revision.as_str());
        for (revision, ready, error, expected) in [
            (Some(offered), true, None, (1, 1, true)),
            (Some(offered), false, None, (1, 0, false)),
            (Some("sha256:old"), true, None, (0, 0, false)),
            (None, false, None, (0, 0, false)),
            (Some(offered), true, Some((SourceFault::Unreachable, "down".to_owned())), (1, 1, false)),
        ] {
            let parents = Some(vec![ParentSummary { key: "K/n/a", choice: &choice, revision, ready }]);
            let observation = BundleObservation {
                generation: 1,
                repository: Some(&repository),
                error,
                kind_problem: None,
                parents,
                deleting: false,
                source_revision: &|_| String::new(),
            };
            let status = fold(observation, &BundleStatus::default(), |_| None, Timestamp::UNIX_EPOCH);
            let counts = status.parents.unwrap();
            assert_eq!((counts.updated, counts.ready, status.conditions[1].is_true()), expected);
        }
    }
}
