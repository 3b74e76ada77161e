//! The caches of bundles, of their own kinds' CRDs, and of what their sources last gave.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::api::BUNDLE;
use crate::api::bundle::{BundleSpec, BundleStatus};
use crate::api::crd::{BUNDLE_ANNOTATION, OWN_KIND_LABEL};
use crate::api::parent::Choice;
use crate::api::rollout::RolloutStatus;
use crate::cluster::{Cluster, Entry, Query, Raw, Resource, Store};
use crate::manifest::{Object, decode};
use crate::package::{Files, Repository, Version};
use crate::rollout::{self, Member, Rollout};
use crate::source::{self, Signers, SourceRevisions};

pub(super) struct Bundle {
    /// The object's identity, its finalizers and Rollcall's annotations, without its spec.
    pub header: Value,
    pub spec: Result<BundleSpec, String>,
    pub status: BundleStatus,
    /// Set if the spec has stages.
    rollout: Option<RolloutStatus>,
}

impl Bundle {
    pub fn rollout(&self) -> Option<Rollout<'_>> {
        Some(Rollout { spec: self.spec.as_ref().ok()?.rollout.as_ref()?, status: self.rollout.as_ref()? })
    }

    pub fn generation(&self) -> BundleGeneration {
        let (uid, generation) = (self.header.meta("uid").to_owned(), self.header.generation().unwrap_or_default());
        BundleGeneration { uid, generation }
    }
}

/// Identifies one spec of a bundle. The uid is part of it, since a bundle that is created again starts over at 1.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct BundleGeneration {
    pub uid: String,
    pub generation: i64,
}

/// The result of the latest fetch of a bundle's source.
pub(super) struct Fetched {
    pub generation: BundleGeneration,
    /// The last good one, while the source is merely unreachable.
    pub repository: Option<Arc<Repository>>,
    /// Whether `repository` was fetched for this generation, and not left from an earlier one.
    pub is_current: bool,
    pub error: Option<source::Error>,
    pub started_at: Instant,
    /// The files that `repository` was loaded from.
    pub loaded: Option<Arc<Loaded>>,
    pub source_revisions: SourceRevisions,
    /// When the source last answered. None for an inline one.
    pub succeeded_at: Option<Timestamp>,
    /// The bundle's request for a fetch, as it was when this one began.
    pub request: String,
}

/// What a source gave.
pub(super) struct Loaded {
    pub package: String,
    pub files: Arc<Files>,
    pub repository: Arc<Repository>,
    /// The keys that it was checked against.
    pub signers: Option<Signers>,
}

impl Fetched {
    pub fn is_for(&self, bundle: &Bundle) -> bool {
        self.generation == bundle.generation()
    }
}

/// What a bundle's controller shares with the reconciles of its parents.
#[derive(Default)]
pub(super) struct SourceState {
    pub fetched: watch::Sender<Option<Arc<Fetched>>>,
    pub fetch_requested: Notify,
    /// The bundle's status reflects all that the caches held at this time.
    pub status_current_at: watch::Sender<Option<Instant>>,
    /// Earlier versions, while the source gives nothing that may be used. They are not offered: a parent may only keep its own.
    pub last_good: Mutex<Option<Arc<Repository>>>,
    /// What the source gave before its latest change, until the status has that change. The same edit may have
    /// brought the bundle its first stages, and then no package is stored yet.
    pub replaced: Mutex<Option<Arc<Loaded>>>,
    /// The packages that the rollout needs, by their digests. None for one that is lost.
    pub revisions: Mutex<HashMap<String, Option<Arc<Version>>>>,
}

impl SourceState {
    pub fn latest(&self) -> Option<Arc<Fetched>> {
        self.fetched.borrow().clone()
    }

    /// The fetch that has the package with this digest.
    pub fn loaded_with(&self, revision: &str) -> Option<Arc<Loaded>> {
        let (latest, replaced) = (self.latest().and_then(|it| it.loaded.clone()), self.replaced.lock().clone());
        latest.into_iter().chain(replaced).find(|it| it.repository.versions.iter().any(|it| it.revision == revision))
    }

    pub fn fetched_version(&self, revision: &str) -> Option<Arc<Version>> {
        self.loaded_with(revision)?.repository.versions.iter().find(|it| it.revision == revision).cloned()
    }

    /// The package with this digest, even if the source no longer has it.
    pub fn version(&self, revision: &str) -> Option<Arc<Version>> {
        self.fetched_version(revision).or_else(|| self.revisions.lock().get(revision)?.clone())
    }

    pub fn request_fetch(&self) {
        self.fetch_requested.notify_one();
    }
}

pub(super) struct Bundles {
    pub store: Store<Bundle>,
    /// The CRDs of the bundles' own kinds, indexed by their bundle. They outlive it, and so do their parents.
    pub crds: Store<Value>,
    /// Signals any change in either store.
    pub changed: watch::Sender<()>,
    pub sources: Mutex<HashMap<String, Arc<SourceState>>>,
}

impl Bundles {
    pub fn watch(cluster: &Cluster) -> Self {
        let changed = watch::Sender::new(());
        let (bundle_changed, crd_changed) = (changed.clone(), changed.clone());
        let bundles = Resource::of_rollcall(BUNDLE);
        let crds = Resource::crds();
        let (bundle_query, crd_query) = (Query::new(&bundles, ""), Query::new(&crds, "").labels(OWN_KIND_LABEL));
        let bundle = move |raw: &Raw| {
            let mut header = bundles.parse(&raw.text);
            header.map_at(&["metadata"]).retain(|key, _| key != "managedFields");
            header.map_at(&["metadata", "annotations"]).retain(|key, _| key.starts_with("rollcall.dev/"));
            let (spec, status) = (decode(&header["spec"].take()), decode(&header["status"].take()).unwrap_or_default());
            let has_stages = spec.as_ref().is_ok_and(|spec: &BundleSpec| spec.rollout.is_some());
            let rollout = has_stages.then(|| rollout::recorded(&status));
            Some((String::new(), Bundle { header, spec, status, rollout }))
        };
        let crd = move |raw: &Raw| {
            let crd = crds.parse(&raw.text);
            Some((crd.annotation(BUNDLE_ANNOTATION)?.to_owned(), crd))
        };
        Self {
            store: Store::start(cluster, bundle_query, bundle, move |_, _| bundle_changed.send_replace(())),
            crds: Store::start(cluster, crd_query, crd, move |_, _| crd_changed.send_replace(())),
            changed,
            sources: Mutex::default(),
        }
    }

    pub fn get(&self, name: &str) -> Option<Arc<Entry<Bundle>>> {
        self.store.get("", name)
    }

    pub fn source(&self, name: &str) -> Option<Arc<SourceState>> {
        self.sources.lock().get(name).cloned()
    }

    /// The revision that a bundle's present spec offers this parent. None if that is not known, or there is none.
    pub fn offered_revision(&self, name: &str, choice: &Choice, member: &Member) -> Option<String> {
        let bundle = self.get(name)?;
        let fetched =
            self.source(name)?.latest().filter(|fetched| fetched.is_for(&bundle.value) && fetched.is_current)?;
        let repository = fetched.repository.as_ref()?;
        match bundle.value.rollout() {
            Some(rollout) if rollout.status.to != repository.revision => None,
            Some(rollout) => rollout.revision_for(member).map(str::to_owned),
            None => Some(repository.resolve(choice.version(), choice.channel()).ok()?.revision.clone()),
        }
    }
}
