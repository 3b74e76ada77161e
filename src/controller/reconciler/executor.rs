//! Sends the scheduler's requests to the API server, and shows it the controller's caches.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::hangs::Hangs;
use super::parent_writer::ParentWriter;
use super::stored_render::StoredRender;
use super::watches::{Watches, WorkloadWatch};
use crate::apply::{Executor, Kinds, reads};
use crate::cluster::{Cluster, Entry, Error, Freshness, Packed, Raw, Resource, health_facts};
use crate::controller::child_watches::ChildStore;
use crate::controller::context::Context;
use crate::controller::object_watches::Subscription;
use crate::controller::queue::Key;
use crate::health::Verdict;
use crate::manifest::{GroupKind, Object, ObjectId};
use crate::plan::Desired;
use crate::reconcile::{Live, LiveObjects, Parent, PodReport, Priority, Reply, Request, Response, UnknownKind};

/// Most workloads that are not ready are only starting, and not worth a watch on their pods.
const POD_WATCH_DELAY: Duration = Duration::from_secs(1);
const AUTOSCALER_LISTING_WAIT: Duration = Duration::from_secs(5);

pub(super) struct LiveExecutor<'a> {
    pub context: &'a Context,
    pub key: &'a Key,
    pub parent: &'a Parent,
    /// The client with the parent's rights.
    pub client: &'a Cluster,
    pub writer: &'a ParentWriter<'a>,
    pub watches: &'a Watches,
    pub kinds: &'a Kinds,
    pub stored: &'a StoredRender,
    /// One request of each reconcile needs no share of the common limit, which requests that hang may have used up.
    pub own_request: Semaphore,
    pub hangs: Hangs<'a>,
}

impl Executor for LiveExecutor<'_> {
    async fn execute(&self, request: Request) -> Response {
        let child = self.hangs.child_to_blame(&request);
        self.hangs.watch(std::pin::pin!(self.send(request)), child).await
    }
}

impl LiveExecutor<'_> {
    async fn send(&self, request: Request) -> Response {
        let (controller, discovery) = (&self.context.cluster, &self.context.discovery);
        Ok(match request {
            Request::Get { api_version, id } => Reply::Object(self.read(self.client, &api_version, &id).await?),
            Request::GetAsController(id) => Reply::Object(self.read(controller, "", &id).await?),
            Request::Apply { body, .. } => Reply::Object(Some(self.apply(&body).await?)),
            Request::Patch { live, patch, .. } => Reply::Object(Some(self.patch(&live, &patch).await?)),
            Request::Delete { live, reason } => Reply::Object(self.delete(&live, reason.orphans_dependents()).await?),
            Request::ListChildren { kind, namespace } => {
                let (resource, _permit) = (&self.store("", &kind)?.resource, self.permit().await);
                Reply::Objects(reads::list_children(controller, self.parent, resource, &namespace).await?)
            }
            Request::ListWithOwners(scopes) => {
                let _permit = self.permit().await;
                Reply::Objects(reads::list_with_owners(controller, discovery, scopes).await?)
            }
            Request::ListClaims(set) => {
                let _permit = self.permit().await;
                Reply::Objects(reads::list_claims(controller, &set.object).await?)
            }
            Request::GetStorageClass(name) => {
                let _permit = self.permit().await;
                let class = controller.read(&Resource::storage_classes(), "", &name).await?;
                Reply::Object(class.map(|class| Live { object: Arc::new(class), serial: None }))
            }
            Request::GrowClaim { claim, patch } => {
                let _permit = self.permit().await;
                tracing::info!(parent = %self.parent.id(), claim = %claim.id(), "growing a claim");
                self.client.merge_patch(&Resource::claims(), &claim, &patch).await.map(|_| Reply::Done)?
            }
            Request::IsAutoscaled(id) => Reply::Bool(self.is_autoscaled(&id).await?),
            Request::IsAccountGone => Reply::Bool(reads::is_account_gone(controller, self.parent).await),
            Request::HealthFacts(Live { object, .. }) if let Some((resource, _)) = self.watch_of_named(&object) => {
                Reply::Facts(health_facts(discovery, resource, &object, None).await)
            }
            Request::HealthFacts(Live { object, .. }) => {
                let store = self.store_of(&object)?;
                let watched_since = store.reconnected_at().unwrap_or(store.started_at);
                Reply::Facts(health_facts(discovery, &store.resource, &object, Some(watched_since)).await)
            }
            Request::WatchPods { workload, urgent } => {
                self.watch_pods(&workload.object, urgent);
                Reply::Done
            }
            Request::SaveHookProgress(progress) => {
                self.stored.save_hook_progress(self.context, self.parent, progress).await.map(|()| Reply::Done)?
            }
            Request::PatchParent(patch) => self.writer.patch(patch).await.map(|()| Reply::Done)?,
        })
    }

    async fn permit(&self) -> Option<SemaphorePermit<'_>> {
        tokio::select! {
            biased;
            own = self.own_request.acquire() => own.ok(),
            common = self.context.child_requests.acquire() => common.ok(),
        }
    }

    /// The cache of a kind at this version, or else at whichever is watched.
    fn store(&self, api_version: &str, kind: &GroupKind) -> Result<&ChildStore, Error> {
        let at = self.kinds.at(api_version, kind).or_else(|| self.kinds.any_version(kind));
        at.map(|at| &*self.watches.stores[at]).ok_or_else(|| Error::NoAnswer(format!("{kind} is not watched")))
    }

    fn store_of(&self, object: &Value) -> Result<&ChildStore, Error> {
        self.store(object.api_version(), &object.group_kind())
    }

    fn watch_of_named(&self, object: &Value) -> Option<&(Arc<Resource>, Subscription)> {
        self.watches.named.get(&(Some(object.api_version().to_owned()), object.id()))?.watch.as_ref()
    }

    fn entry(&self, api_version: &str, id: &ObjectId) -> Option<(&ChildStore, Arc<Entry<Packed>>)> {
        let store = self.store(api_version, &id.kind).ok()?;
        Some((store, store.get(&id.namespace, &id.name).filter(|entry| *entry.index == *self.parent.set.owner)?))
    }

    /// Parses an answer, and caches it if the watch will keep it current.
    fn cache(&self, store: &ChildStore, answer: &Raw) -> Live {
        let object = store.resource.parse(&answer.text);
        let serial = self.parent.watches(&object).then(|| store.cache_answer(answer)).flatten();
        Live { object: Arc::new(object), serial }
    }

    async fn read(&self, client: &Cluster, api_version: &str, id: &ObjectId) -> Result<Option<Live>, Error> {
        let (store, cached) = (self.store(api_version, &id.kind)?, self.serial(api_version, id));
        let _permit = self.permit().await;
        let live = client.get(&store.resource, &id.namespace, &id.name).await?.map(|raw| self.cache(store, &raw));
        if let (None, Some(serial)) = (&live, cached) {
            store.forget(&id.namespace, &id.name, serial);
        }
        Ok(live)
    }

    async fn apply(&self, body: &Value) -> Result<Live, Error> {
        let (store, _permit) = (self.store_of(body)?, self.permit().await);
        let answer = self.client.apply(&store.resource, body).await;
        if answer.as_ref().is_err_and(Error::is_not_found) {
            // An apply creates what is missing, so it is the kind or the namespace that has gone.
            self.context.discovery.invalidate(&store.resource);
        }
        if store.resource.kind.is_crd() {
            self.context.discovery.crd_hints.invalidate(body.name());
        }
        Ok(self.cache(store, &answer?))
    }

    async fn patch(&self, live: &Live, patch: &Value) -> Result<Live, Error> {
        let (store, _permit) = (self.store_of(&live.object)?, self.permit().await);
        let answer = self.client.merge_patch(&store.resource, &live.object, patch).await;
        let answer = answer.map(|answer| self.cache(store, &answer));
        // A released child is no longer watched.
        if answer.as_ref().map_or_else(Error::is_not_found, |answer| !self.parent.watches(&answer.object)) {
            forget(store, live);
        }
        answer
    }

    async fn delete(&self, live: &Live, orphans: bool) -> Result<Option<Live>, Error> {
        let (store, _permit) = (self.store_of(&live.object)?, self.permit().await);
        let answer = match orphans {
            true => self.client.delete_orphaning(&store.resource, &live.object).await?,
            false => self.client.delete(&store.resource, &live.object).await?,
        };
        if answer.is_none() {
            forget(store, live);
        }
        Ok(answer.map(|answer| self.cache(store, &answer)))
    }

    async fn is_autoscaled(&self, workload: &ObjectId) -> Result<bool, Error> {
        let autoscalers =
            self.watches.autoscalers.lock().get_or_insert_with(|| self.context.child_watches.autoscalers()).clone();
        match autoscalers.started(AUTOSCALER_LISTING_WAIT).await {
            // Without the right to see autoscalers there is nothing to go by.
            Freshness::Unavailable(error) if error.code() == Some(403) => Ok(false),
            Freshness::Unavailable(error) => Err(error),
            Freshness::Starting => Err(Error::NoAnswer("the autoscalers are not listed yet".to_owned())),
            Freshness::Live | Freshness::Broken(_) => Ok(self.is_still_autoscaled(workload)),
        }
    }

    fn watch_pods(&self, workload: &Value, is_urgent: bool) {
        let mut watches = self.watches.pod_watches.lock();
        match watches.get_mut(&workload.id()).filter(|watch| watch.pods.update_workload(workload)) {
            Some(watch) if is_urgent => {
                // What made it fail, or a crash, may have happened since the pods were last checked.
                watch.pods.refresh();
                watch.is_urgent = true;
            }
            Some(_) => {}
            None => {
                let (queue, key) = (self.context.queue.clone(), self.key.clone());
                let delay = if is_urgent { Duration::ZERO } else { POD_WATCH_DELAY };
                let pods = self.context.pod_watches.start(workload, delay, move || queue.add(&key, Priority::Health));
                watches.insert(workload.id(), WorkloadWatch { pods, is_urgent });
            }
        }
    }
}

fn forget(store: &ChildStore, live: &Live) {
    live.serial.inspect(|serial| store.forget(live.object.namespace(), live.object.name(), *serial));
}

fn parse(store: &ChildStore, entry: &Entry<Packed>) -> Live {
    Live { object: Arc::new(store.resource.parse(&entry.value.text())), serial: Some(entry.serial) }
}

impl LiveObjects for LiveExecutor<'_> {
    fn check_kind(&self, api_version: &str, kind: &GroupKind) -> Result<(), String> {
        if let Some(problem) = self.kinds.problem(api_version, kind) {
            return Err(problem.to_owned());
        }
        let store = self.store(api_version, kind).map_err(|error| error.to_string())?;
        match store.freshness() {
            Freshness::Unavailable(error) => {
                Err(format!("the controller cannot watch {}: {error}", store.resource.plural))
            }
            _ => Ok(()),
        }
    }

    fn watched_kinds(&self) -> Vec<GroupKind> {
        self.kinds.distinct().map(|(_, kind)| kind.clone()).collect()
    }

    fn unknown_kinds(&self) -> &[UnknownKind] {
        &self.kinds.unknown
    }

    fn serial(&self, api_version: &str, id: &ObjectId) -> Option<u64> {
        self.entry(api_version, id).map(|(_, entry)| entry.serial)
    }

    fn get(&self, api_version: &str, id: &ObjectId) -> Option<Live> {
        self.entry(api_version, id).map(|(store, entry)| parse(store, &entry))
    }

    fn children(&self, filter: &dyn Fn(&GroupKind, &str, &str) -> bool) -> Vec<Live> {
        let of_kind = |(at, kind): (usize, &GroupKind)| {
            let store = &self.watches.stores[at];
            let entries = store.indexed_where(&self.parent.set.owner, |namespace, name| filter(kind, namespace, name));
            entries.into_iter().map(move |entry| parse(store, &entry))
        };
        self.kinds.distinct().flat_map(of_kind).collect()
    }

    fn watched(&self, child: &Desired) -> Result<Option<Live>, Verdict> {
        let named = self.watches.named.get(&(Some(child.api_version.to_string()), child.id.clone()));
        named.map_or(Ok(None), |named| named.live.clone())
    }

    fn parent_may_exist(&self, id: &ObjectId) -> bool {
        self.context.parents.may_exist(id)
    }

    fn is_still_autoscaled(&self, id: &ObjectId) -> bool {
        self.watches.autoscalers.lock().as_ref().is_some_and(|all| !all.indexed(&id.encode()).is_empty())
    }

    fn pod_report(&self, id: &ObjectId) -> PodReport {
        let report = |watch: &WorkloadWatch| PodReport {
            // Read first: a check that ends in between must not vouch for the result of the one before.
            is_pending: watch.is_urgent && !watch.pods.is_up_to_date(),
            ..watch.pods.report()
        };
        self.watches.pod_watches.lock().get(id).map(report).unwrap_or_default()
    }
}
