//! Objects that a parent names and does not manage: its dependencies, and its children that are only watched.
//!
//! Each is read with the parent's rights, and again whenever the shared watch of its kind says that it has changed.

use std::collections::HashMap;
use std::sync::Arc;

use crate::apply::now;
use crate::backoff::TRANSIENT;
use crate::cluster::{Cluster, Resource};
use crate::controller::context::Context;
use crate::controller::object_watches::Subscription;
use crate::controller::queue::Key;
use crate::health::{Health, Verdict};
use crate::manifest::{Object, ObjectId};
use crate::reconcile::{Live, Parent, Priority, Requeue, Retry};

/// An object's id, and its API version unless any will do. The namespace is dropped if the kind has none.
pub(super) type Reference = (Option<String>, ObjectId);

#[derive(Default)]
pub(super) struct NamedObjects {
    /// The account that read them.
    account: Option<String>,
    objects: HashMap<Reference, Named>,
}

pub(super) struct Named {
    /// None while the kind is not served.
    pub watch: Option<(Arc<Resource>, Subscription)>,
    /// The error says why the object could not be read.
    pub live: Result<Option<Live>, Verdict>,
    /// Set while that is for a reason whose end sends no event.
    retry: Option<Retry>,
}

pub(super) struct Reader<'a> {
    pub context: &'a Context,
    pub key: &'a Key,
    pub parent: &'a Parent,
    pub client: &'a Cluster,
}

impl NamedObjects {
    /// Holds exactly these objects from now on, each as it now is.
    pub async fn refresh(&mut self, reader: &Reader<'_>, wanted: Vec<Reference>, requeue: &mut Requeue) {
        let mut before = std::mem::take(&mut self.objects);
        let account = &reader.parent.spec.settings.service_account_name;
        if *account != self.account {
            (self.account, before) = (account.clone(), HashMap::new());
        }
        for reference in wanted {
            let mut named = before.remove(&reference);
            let is_due = |named: &Named| {
                named.watch.as_ref().is_some_and(|(_, subscription)| subscription.take_change())
                    || named.retry.is_some_and(|retry| retry.is_due(now()))
            };
            let named = match named.take_if(|named| !is_due(named)) {
                Some(unchanged) => unchanged,
                None => reader.read(&reference, named).await,
            };
            named.retry.inspect(|retry| requeue.at(retry.at, Priority::Bulk));
            self.objects.insert(reference, named);
        }
    }

    pub fn get(&self, reference: &Reference) -> Option<&Named> {
        self.objects.get(reference)
    }

    pub fn all(&self) -> impl Iterator<Item = (&ObjectId, &Named)> {
        self.objects.iter().map(|((_, id), named)| (id, named))
    }

    pub fn are_watched(&self) -> bool {
        self.objects
            .values()
            .filter_map(|named| named.watch.as_ref())
            .all(|(_, subscription)| subscription.is_watched())
    }
}

impl Reader<'_> {
    async fn read(&self, reference: &Reference, earlier: Option<Named>) -> Named {
        let (mut watch, earlier_retry) = earlier.map_or((None, None), |earlier| (earlier.watch, earlier.retry));
        let live = self.try_read(reference, &mut watch).await;
        Named { retry: live.is_err().then(|| Retry::after(earlier_retry, TRANSIENT, now())), watch, live }
    }

    async fn try_read(
        &self,
        (api_version, id): &Reference,
        watch: &mut Option<(Arc<Resource>, Subscription)>,
    ) -> Result<Option<Live>, Verdict> {
        let Self { context, key, parent, client } = self;
        let unreadable = |error: crate::cluster::Error| {
            // Short of a missing right nothing is known to be wrong.
            let health = if error.code() == Some(403) { Health::InProgress } else { Health::Unknown };
            Verdict::new(health, "Unreadable", format!("cannot be read: {error}"))
        };
        // An operator's upgrade may have moved the kind to another version.
        if let Some((resource, _)) = watch.take_if(|(_, subscription)| subscription.is_kind_gone()) {
            context.discovery.invalidate(&resource);
        }
        let resource = match (&*watch, api_version) {
            (Some((resource, _)), _) => Ok(Some(resource.clone())),
            (None, Some(api_version)) => context.discovery.resolve(api_version, &id.kind.kind).await,
            (None, None) => context.discovery.preferred(&id.kind).await,
        };
        let unserved = || Verdict::new(Health::NotFound, "NotFound", format!("the cluster does not serve {}", id.kind));
        let resource = resource.map_err(unreadable)?.ok_or_else(unserved)?;
        let id = id.kind.named(if resource.namespaced { &id.namespace } else { "" }, &id.name);
        // Before the watch and the read, so that a tenant cannot even learn whether it exists.
        let refused = |why: String| Verdict::new(Health::InProgress, "Forbidden", why);
        parent.check_reach(&id).map_err(refused)?;
        if resource.namespaced && id.namespace.is_empty() {
            return Err(refused(format!("{} is namespaced; give `namespace`", id.kind.kind)));
        }
        let (_, subscription) =
            watch.get_or_insert_with(|| (resource.clone(), context.object_watches.subscribe(key, &resource, &id)));
        subscription.take_change();
        let object = client.read(&resource, &id.namespace, &id.name).await.map_err(unreadable)?;
        Ok(object.map(|object| Live { serial: object.meta("resourceVersion").parse().ok(), object: Arc::new(object) }))
    }
}
