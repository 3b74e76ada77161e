//! Stores the versions that a bundle's parents use, so that a restart while its source is down still repairs drift.

use std::sync::Arc;
use std::time::Duration;

use serde::de::IgnoredAny;
use tokio::time::{sleep, timeout};

use super::scope::BundleScope;
use crate::api::leader_info::LEASE_NAME;
use crate::cluster::Backoff;
use crate::controller::bundles::Loaded;
use crate::controller::parents::CachedParent;
use crate::package::Repository;
use crate::stored::{Error, PackageContent, PackageSummary, Read, Subject, Version};

/// Between two looks at which versions are in use, each of which goes over every parent.
const INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct LastGood {
    /// None until it has been read, and after a failure.
    head: Option<Head>,
    has_failed: bool,
}

struct Head {
    /// None if there is no record.
    version: Option<Version>,
    /// What needs no write.
    summary: PackageSummary,
}

impl BundleScope<'_> {
    fn subject(self) -> Subject {
        Subject::Package { bundle: self.name.to_owned(), shard: self.context.shard.lease_name(LEASE_NAME) }
    }

    /// Keeps the record in step with the parents. Never returns.
    pub(super) async fn keep_last_good(self, state: &mut LastGood, loaded: Option<&Loaded>) {
        if loaded.is_none() {
            return std::future::pending().await;
        }
        let (mut parents, mut backoff) = (self.context.parents.subscribe(self.name), Backoff::default());
        loop {
            let retry =
                self.store_last_good(state, loaded).await.is_err_and(|error| !matches!(error, Error::Forbidden(_)));
            sleep(INTERVAL).await;
            let _ = timeout(if retry { backoff.next() } else { Duration::MAX }, parents.changed()).await;
        }
    }

    /// `loaded` is None for an inline source, which needs no record.
    pub(super) async fn store_last_good(self, state: &mut LastGood, loaded: Option<&Loaded>) -> Result<(), Error> {
        let (summary, is_installed) = loaded.map(|loaded| self.in_use(loaded)).unwrap_or_default();
        let result = self.update(state, loaded, &summary, is_installed).await;
        if let Err(error) = &result {
            if !state.has_failed {
                let what = "cannot store the last good package, so a restart while the source is down repairs no drift";
                tracing::warn!(bundle = self.name, %error, "{what}");
            }
            // Neither a missing right nor a package that is too large is worth another try, until something changes.
            let is_lasting = matches!(error, Error::Forbidden(_) | Error::Encoding(_) | Error::NewerFormat(_));
            let version = state.head.take().and_then(|head| head.version);
            state.head = is_lasting.then_some(Head { version, summary });
        }
        state.has_failed = result.is_err();
        result
    }

    /// The versions that this shard's parents resolve to, and whether each parent's status already names its own.
    fn in_use(self, Loaded { package, repository, .. }: &Loaded) -> (PackageSummary, bool) {
        let (mut summary, mut is_installed) = (PackageSummary::default(), true);
        // A command that reconciles one parent shares the record with the controller of them all.
        let counts = |parent: &&CachedParent| parent.in_shard || self.context.shard.only.is_some();
        for parent in self.context.parents.of_bundle(self.name).iter().map(|it| &it.value).filter(counts) {
            if let Ok(version) = repository.resolve(parent.choice.version(), parent.choice.channel()) {
                is_installed &= parent.revision.as_ref() == Some(&version.revision);
                summary.revisions.insert(version.revision.clone());
                summary.package.clone_from(package);
            }
        }
        (summary, is_installed)
    }

    async fn update(
        self,
        state: &mut LastGood,
        loaded: Option<&Loaded>,
        summary: &PackageSummary,
        is_installed: bool,
    ) -> Result<(), Error> {
        let (storage, subject) = (&self.context.storage, self.subject());
        let head = match &mut state.head {
            Some(head) => head,
            None => {
                let may_exist = storage.may_exist(&subject).unwrap_or(loaded.is_some());
                state.head.insert(match if may_exist { storage.read(&subject).await? } else { Read::Absent } {
                    Read::Found(version, summary, IgnoredAny) => Head { version: Some(version), summary },
                    Read::Damaged(version) => Head { version: Some(version), summary: <_>::default() },
                    Read::Absent => Head::absent(summary, is_installed && !state.has_failed),
                })
            }
        };
        if head.summary == *summary {
            return Ok(());
        }
        head.version = match (loaded.filter(|_| !summary.revisions.is_empty()), &head.version) {
            (Some(Loaded { files, repository, .. }), previous) => {
                let content = PackageContent::new(summary, repository, files);
                Some(storage.write(&subject, previous.as_ref(), summary, content).await?)
            }
            (None, Some(version)) => storage.remove(&subject, version).await.map(|()| None)?,
            (None, None) => None,
        };
        head.summary = summary.clone();
        Ok(())
    }

    /// The stored versions of this package, if there are any.
    pub(super) async fn read_last_good(self, package: &str) -> Option<Arc<Repository>> {
        let (storage, subject, package) = (&self.context.storage, self.subject(), package.to_owned());
        if storage.may_exist(&subject) == Some(false) {
            return None;
        }
        let Ok(Read::Found(_, PackageSummary { package: stored, .. }, content)) = storage.read(&subject).await else {
            return None;
        };
        let load = move || PackageContent::load(content, &package).filter(|_| stored == package);
        tokio::task::spawn_blocking(load).await.ok()?.map(Arc::new)
    }
}

impl Head {
    /// A controller that starts over settled parents writes nothing, so their first record waits for a change.
    fn absent(in_use: &PackageSummary, is_settled: bool) -> Self {
        Self { version: None, summary: if is_settled { in_use.clone() } else { PackageSummary::default() } }
    }
}
