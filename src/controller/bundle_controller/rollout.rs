//! Carries out what [`crate::rollout`] decides: keeps the packages that parents still need, and queues those that move.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::scope::BundleScope;
use crate::api::RETRY_ANNOTATION;
use crate::api::bundle::BundleStatus;
use crate::api::history::abbreviate;
use crate::api::rollout::{ABORT_ANNOTATION, APPROVE_ANNOTATION, RolloutPhase, RolloutStatus};
use crate::cluster::Entry;
use crate::controller::bundles::{Bundle, Fetched};
use crate::controller::events;
use crate::controller::parents::CachedParent;
use crate::manifest::Object;
use crate::package::Version;
use crate::reconcile::{Priority, status_of};
use crate::rollout::{self, Member, Requests, Rollout};
use crate::status::deadline;
use crate::stored::{Error, PackageContent, PackageSummary, Read, Subject};

type Parents = [Arc<Entry<CachedParent>>];

#[derive(Default)]
pub(super) struct RolloutState {
    /// The bundle as it was when its parents were last queued.
    followed: Option<Arc<Entry<Bundle>>>,
    /// The packages that are stored, or that cannot be.
    settled: BTreeSet<String>,
}

fn members(parents: &Parents) -> impl Iterator<Item = &Member> {
    parents.iter().map(|parent| &parent.value.member)
}

/// The rollout's next status, and when time alone changes it. `offered` is the rest of the bundle's next status.
pub(super) fn advance(
    bundle: &Bundle,
    fetched: &Fetched,
    offered: &BundleStatus,
    parents: &Parents,
) -> Option<(RolloutStatus, Option<Timestamp>)> {
    let Rollout { spec, status } = bundle.rollout()?;
    let annotation = |key| bundle.header.annotation(key);
    let requests = Requests {
        approvals: annotation(APPROVE_ANNOTATION).unwrap_or_default(),
        retry: annotation(RETRY_ANNOTATION),
        abort: annotation(ABORT_ANNOTATION),
    };
    let cause = |member: &Member| {
        let parent = parents.iter().find(|parent| parent.value.member.key == member.key);
        deadline::cause(&status_of(&parent.and_then(|it| it.value.packed.text().parse().ok()).unwrap_or_default()))
    };
    // What an unreachable source last gave may be older than what another shard has seen.
    let offered = fetched.error.is_none().then(|| (offered.revision.as_str(), offered.offers()));
    let members = Vec::from_iter(members(parents));
    let next = rollout::advance(spec, status.clone(), offered, &members, requests, &cause, Timestamp::now());
    Some((next.status, next.recheck_at))
}

/// All in a rollout's status that decides which package a parent gets, or that someone is waiting to see.
pub(super) fn decisions(status: Option<&RolloutStatus>) -> Option<RolloutStatus> {
    status.map(|status| RolloutStatus { message: String::new(), stages: Vec::new(), ..status.clone() })
}

impl BundleScope<'_> {
    /// Queues the parents of which the stored rollout now asks something else, whichever shard has written it.
    pub(super) fn follow_rollout(self, state: &mut RolloutState) {
        let Some(bundle) = self.bundles.get(self.name) else { return };
        let Some(before) = state.followed.replace(bundle.clone()) else { return };
        let (before, after) = (before.value.rollout(), bundle.value.rollout());
        if decisions(before.map(|it| it.status)) == decisions(after.map(|it| it.status)) {
            return;
        }
        for parent in self.context.parents.of_bundle(self.name).iter().filter(|parent| parent.value.in_shard) {
            let member = &parent.value.member;
            let [before, after] = [before, after]
                .map(|it| it.map(|it| (it.revision_for(member), it.has_moved(member), it.is_retried_for(member))));
            if before != after {
                self.context.queue.add(&member.key, Priority::Bulk);
            }
        }
    }

    /// Makes the packages that this shard's parents need available to them, from the last fetches or from storage.
    pub(super) async fn load_revisions(self, bundle: &Bundle, parents: &Parents) -> Result<(), Error> {
        let own = parents.iter().filter(|parent| parent.value.in_shard).map(|parent| &parent.value.member);
        let needed = bundle.rollout().map(|rollout| rollout.needed_revisions(own)).unwrap_or_default();
        self.source.revisions.lock().retain(|revision, _| needed.contains(revision.as_str()));
        let has_fetched = self.source.latest().is_some();
        for revision in needed {
            let known = self.source.revisions.lock().get(revision).cloned();
            let version = match (known, self.source.fetched_version(revision)) {
                (Some(Some(_)), _) | (Some(None), None) => continue,
                (_, Some(version)) => Some(version),
                // The first fetch is likely to bring it.
                (None, None) if !has_fetched && bundle.status.versions.iter().any(|it| it.revision == revision) => {
                    continue;
                }
                (None, None) => self.read_revision(revision).await?,
            };
            self.source.revisions.lock().insert(revision.to_owned(), version);
            if self.source.fetched_version(revision).is_none() {
                self.context.parents.enqueue_parents_of(self.name);
            }
        }
        Ok(())
    }

    async fn read_revision(self, revision: &str) -> Result<Option<Arc<Version>>, Error> {
        let loaded = match self.context.storage.read(&self.revision_subject(revision)).await {
            Ok(Read::Found(_, PackageSummary { package, .. }, content)) => {
                tokio::task::spawn_blocking(move || PackageContent::load(content, &package)).await.ok().flatten()
            }
            Err(error @ (Error::Request(_) | Error::Conflict)) => return Err(error),
            _ => None,
        };
        let version = loaded.and_then(|loaded| loaded.versions.into_iter().find(|it| it.revision == revision));
        if version.is_none() {
            let what = "a package that the rollout needs is not stored, so parents on it are not repaired";
            tracing::warn!(bundle = self.name, revision, "{what}");
        }
        Ok(version)
    }

    /// Stores the packages that `next` needs, before any parent is moved by it.
    pub(super) async fn store_revisions(
        self,
        state: &mut RolloutState,
        next: Option<Rollout<'_>>,
        parents: &Parents,
    ) -> Result<(), Error> {
        let storage = &self.context.storage;
        for revision in next.map(|next| next.needed_revisions(members(parents))).unwrap_or_default() {
            if state.settled.contains(revision) {
                continue;
            }
            let (subject, loaded) = (self.revision_subject(revision), self.source.loaded_with(revision));
            if !storage.is_stored(&subject) {
                let Some(loaded) = loaded else { continue };
                let summary =
                    PackageSummary { package: loaded.package.clone(), revisions: [revision.to_owned()].into() };
                let content = PackageContent::new(&summary, &loaded.repository, &loaded.files);
                match storage.write(&subject, None, &summary, content).await {
                    // With a conflict, another shard has stored it.
                    Ok(_) | Err(Error::Conflict) => {}
                    Err(error @ Error::Request(_)) => return Err(error),
                    Err(error) => {
                        let what =
                            "cannot store a package, so after a restart the parents that wait on it are not repaired";
                        tracing::warn!(bundle = self.name, %error, "{what}");
                    }
                }
            }
            state.settled.insert(revision.to_owned());
        }
        Ok(())
    }

    /// Deletes the packages that the stored rollout no longer needs. Any that stay are garbage collected.
    pub(super) async fn discard_revisions(self, state: &mut RolloutState, parents: &Parents) {
        let Some(bundle) = self.bundles.get(self.name).filter(|_| !state.settled.is_empty()) else { return };
        let needed = bundle.value.rollout().map(|it| it.needed_revisions(members(parents))).unwrap_or_default();
        for revision in Vec::from_iter(state.settled.extract_if(.., |revision| !needed.contains(revision.as_str()))) {
            if let Err(error) = self.context.storage.discard(&self.revision_subject(&revision)).await {
                tracing::warn!(bundle = self.name, %error, "cannot delete a stored package");
            }
        }
    }

    fn revision_subject(self, revision: &str) -> Subject {
        Subject::Revision { bundle: self.name.to_owned(), revision: revision.to_owned() }
    }

    /// Records an Event if the status that has just been written starts, stops or ends a rollout, or awaits an approval.
    pub(super) async fn announce_rollout(self, bundle: &Bundle, written: &BundleStatus) {
        let (Some(before), Some(after)) = (bundle.rollout().map(|it| it.status), &written.rollout) else { return };
        let is_new = (before.number, before.retries) != (after.number, after.retries)
            || (before.to != after.to && before.phase != RolloutPhase::Done && after.passed.is_empty());
        let change = abbreviate(if written.source_revision.is_empty() { &after.to } else { &written.source_revision });
        let (type_, reason, message) = match after.phase {
            _ if !is_new && (before.phase, &before.stage) == (after.phase, &after.stage) => return,
            RolloutPhase::Halted => ("Warning", "Halted", after.message.as_str()),
            RolloutPhase::RolledBack => ("Warning", "RolledBack", after.message.as_str()),
            RolloutPhase::AwaitingApproval => ("Normal", "AwaitingApproval", after.message.as_str()),
            RolloutPhase::Done => ("Normal", "RolledOut", "every stage is done"),
            _ if is_new => ("Normal", "RolloutStarted", after.message.as_str()),
            _ => return,
        };
        tracing::info!(bundle = self.name, change, reason, why = message, "the rollout changed");
        events::create(&self.context.cluster, &bundle.header, type_, reason, &format!("{change}: {message}")).await;
    }
}
