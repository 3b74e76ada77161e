//! `wait --revision`: whether a parent or a bundle runs what a given commit or digest brought.

use serde_json::Value;

use super::Node;
use super::parent::{Bundle, NOT_OBSERVED_REASONS, ParentHealth, parent_health};
use crate::api::bundle::BundleStatus;
use crate::api::history::abbreviate;
use crate::api::parent::ParentSpec;
use crate::api::{Condition, READY, Status};
use crate::health::Health;
use crate::manifest::{Object, decode};
use crate::status::bundle::SourceFault;

const AWAITING_REVISION: &str = "AwaitingRevision";
/// As in git. Fewer could match another commit by chance.
const MIN_DIGITS: usize = 7;

/// The first digits of a commit or a digest.
#[derive(Clone, Debug)]
pub(in crate::cli) struct Revision(String);

fn digits(revision: &str) -> &str {
    revision.strip_prefix("sha256:").unwrap_or(revision)
}

impl std::str::FromStr for Revision {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_valid = digits(text).len() >= MIN_DIGITS && digits(text).chars().all(|c| c.is_ascii_hexdigit());
        let hint = "give a commit or a digest, with at least 7 digits; `git rev-parse` gives a branch's or a tag's";
        is_valid.then(|| Self(text.to_ascii_lowercase())).ok_or(hint)
    }
}

impl std::fmt::Display for Revision {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(abbreviate(&self.0))
    }
}

impl Revision {
    pub fn is(&self, full: &str) -> bool {
        digits(full).starts_with(digits(&self.0))
    }

    /// A parent keeps the commit that brought its package. A later one that gives the same shows only on the bundle.
    pub(super) fn judge_parent(
        &self,
        parent: &Value,
        status: &Status,
        bundle: &Bundle<'_>,
        now: jiff::Timestamp,
    ) -> ParentHealth {
        if status.healthy && (self.is(&status.source_revision) || self.is(&status.revision)) {
            // Whatever the bundle has come to offer since.
            return parent_health(parent, status, &Bundle::Unchecked, now);
        }
        let verdict = parent_health(parent, status, bundle, now);
        if parent.is_terminating() || NOT_OBSERVED_REASONS.contains(&verdict.reason.as_str()) {
            return verdict;
        }
        let failed =
            |reason: &str, message| ParentHealth { health: Health::Failed, ..ParentHealth::outdated(reason, message) };
        let Bundle::Found(bundle) = bundle else {
            let attempt = status.history.first().filter(|_| status.is_rolled_back());
            let (source, package) =
                (attempt.map_or(&status.source_revision, |it| &it.source_revision), status.attempted_revision());
            return match self.is(source) || self.is(package) {
                true => verdict,
                false => ParentHealth::outdated(
                    AWAITING_REVISION,
                    format!("waits for {self}; it is on {}", known_as(source, package)),
                ),
            };
        };
        let (offers, spec) =
            (decode::<BundleStatus>(&bundle["status"]).unwrap_or_default(), ParentSpec::of(parent).unwrap_or_default());
        let offer = offers.offer(spec.choice.version(), spec.choice.channel());
        let is_fetched = match offer {
            Some(offer) => [&offer.source_revision, &offer.revision, &offers.revision].iter().any(|it| self.is(it)),
            None => self.is(&offers.source_revision),
        };
        let invalid = Condition::find(&offers.conditions, READY).filter(|ready| ready.reason == "SourceInvalid");
        match (invalid, spec.settings.rollback_to) {
            _ if !is_fetched => ParentHealth::outdated(AWAITING_REVISION, self.awaited(bundle.name(), &offers)),
            (Some(invalid), _) => failed(&invalid.reason, format!("bundle {}: {}", bundle.name(), invalid.message)),
            _ if offer.is_some_and(|offer| offer.revision == status.revision) => verdict,
            (None, Some(number)) => {
                failed("RollbackTo", format!("rollbackTo holds it at render {number}, which is not of {self}"))
            }
            _ if verdict.health == Health::Current => {
                ParentHealth::outdated(AWAITING_REVISION, format!("{self} is fetched, and not applied yet"))
            }
            _ => verdict,
        }
    }

    /// What an earlier revision has come to, good or bad, says nothing of this one.
    pub(super) fn judge_bundle(&self, node: Node, bundle: &Value) -> Node {
        let offers: BundleStatus = decode(&bundle["status"]).unwrap_or_default();
        let of_versions = offers.versions.iter().flat_map(|version| [&version.source_revision, &version.revision]);
        if of_versions.chain([&offers.source_revision, &offers.revision]).any(|it| self.is(it)) {
            return node;
        }
        let (reason, message) = (AWAITING_REVISION.to_owned(), self.awaited(bundle.name(), &offers));
        Node { health: Health::InProgress, reason, message, ..node }
    }

    fn awaited(&self, name: &str, offers: &BundleStatus) -> String {
        let unreachable =
            Condition::find(&offers.conditions, READY).filter(|it| SourceFault::keeps_earlier_offer(&it.reason));
        let hint = match unreachable {
            Some(unreachable) => unreachable.message.clone(),
            None => format!("`rollcall fetch {name}` looks at its source now"),
        };
        format!(
            "waits for {self}, but bundle {name} is at {}; {hint}",
            known_as(&offers.source_revision, &offers.revision)
        )
    }
}

fn known_as<'a>(source_revision: &'a str, revision: &'a str) -> &'a str {
    [source_revision, revision].into_iter().find(|it| !it.is_empty()).map_or("no revision", abbreviate)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn a_revision_is_a_long_enough_prefix() {
        for (text, full, expected) in [
            ("52138E5", "52138e5c01", Some(true)),
            ("52138e5", "sha256:52138e5c01", Some(true)),
            ("sha256:52138e5", "sha256:52138e5c01", Some(true)),
            ("52138e6", "52138e5c01", Some(false)),
            ("52138e5", "", Some(false)),
            ("52138e", "52138e5c01", None),
            ("release-1", "release-1", None),
        ] {
            assert_eq!(text.parse::<Revision>().ok().map(|it| it.is(full)), expected, "{text} {full}");
        }
    }

    #[test]
    fn a_parent_must_be_ready_on_the_package_that_the_commit_gives() {
        let ready = "healthy: true, conditions: [{type: Ready, status: 'True', reason: Normal}]";
        let failed =
            "conditions: [{type: Ready, status: 'False', reason: RenderFailed}, {type: Stalled, status: 'True'}]";
        let at = |commit, package| {
            format!("sourceRevision: {commit}, versions: [{{revision: {package}, sourceRevision: {commit}}}]")
        };
        let invalid = "sourceRevision: bbbbbbb, conditions: [{type: Ready, status: 'False', reason: SourceInvalid}]";
        for (wanted, spec, conditions, offers, expected) in [
            ("aaaaaaa", "", ready, at("aaaaaaa", "ddddddd"), "Current Normal"),
            ("ddddddd", "", ready, at("aaaaaaa", "ddddddd"), "Current Normal"),
            ("aaaaaaa", "", ready, at("bbbbbbb", "eeeeeee"), "Current Normal"),
            ("bbbbbbb", "", ready, at("aaaaaaa", "ddddddd"), "InProgress AwaitingRevision"),
            ("bbbbbbb", "", failed, at("aaaaaaa", "ddddddd"), "InProgress AwaitingRevision"),
            ("aaaaaaa", "", failed, at("aaaaaaa", "ddddddd"), "Failed RenderFailed"),
            ("bbbbbbb", "", ready, at("bbbbbbb", "ddddddd"), "Current Normal"),
            ("bbbbbbb", "", ready, at("bbbbbbb", "eeeeeee"), "InProgress RevisionReplaced"),
            ("bbbbbbb", "rollbackTo: 1", ready, at("bbbbbbb", "eeeeeee"), "Failed RollbackTo"),
            ("bbbbbbb", "", ready, invalid.to_owned(), "Failed SourceInvalid"),
        ] {
            let parent = yaml(&format!(
                "{{apiVersion: rollcall.dev/v1alpha1, metadata: {{generation: 1}}, spec: {{bundle: b, {spec}}}}}"
            ));
            let status =
                yaml(&format!("{{observedGeneration: 1, sourceRevision: aaaaaaa, revision: ddddddd, {conditions}}}"));
            let bundle =
                yaml(&format!("{{metadata: {{name: b, generation: 1}}, status: {{observedGeneration: 1, {offers}}}}}"));
            let revision: Revision = wanted.parse().unwrap();
            let found =
                revision.judge_parent(&parent, &decode(&status).unwrap(), &Bundle::Found(&bundle), <_>::default());
            assert_eq!(format!("{} {}", found.health, found.reason), expected, "{wanted} {spec} {offers}");
        }
    }
}
