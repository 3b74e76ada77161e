//! The caches of bundles, of their own kinds' CRDs, and of what their sources last gave.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::api::BUNDLE;
use crate::api::bundle::{BundleSpec, BundleStatus};
use crate::api::crd::{BUNDLE_ANNOTATION, OWN_KIND_LABEL};
use crate::api::parent::Choice;
use crate::cluster::{Cluster, Entry, Query, Raw, Resource, Store};
use crate::manifest::{Object, decode};
use crate::package::Repository;
use crate::source;

pub(super) struct Bundle {
    /// The object's identity and finalizers, without its spec.
    pub header: Value,
    pub spec: Result<BundleSpec, String>,
    pub status: BundleStatus,
}

impl Bundle {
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
    /// The stored versions, while the source gives nothing. They are not offered: a parent may only keep its own.
    pub last_good: Mutex<Option<Arc<Repository>>>,
}

impl SourceState {
    pub fn latest(&self) -> Option<Arc<Fetched>> {
        self.fetched.borrow().clone()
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
            header.map_at(&["metadata"]).retain(|key, _| key != "managedFields" && key != "annotations");
            let (spec, status) = (decode(&header["spec"].take()), decode(&header["status"].take()).unwrap_or_default());
            Some((String::new(), Bundle { header, spec, status }))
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

    /// The revision that a bundle's present spec offers for this choice. None if that is not known, or there is none.
    pub fn offered_revision(&self, name: &str, choice: &Choice) -> Option<String> {
        let bundle = self.get(name)?;
        let fetched =
            self.source(name)?.latest().filter(|fetched| fetched.is_for(&bundle.value) && fetched.is_current)?;
        Some(fetched.repository.as_ref()?.resolve(choice.version(), choice.channel()).ok()?.revision.clone())
    }
}
