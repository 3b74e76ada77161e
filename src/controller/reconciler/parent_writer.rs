//! Writes to the parent: its metadata, its status and its Events. These always use the controller's rights.

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::api::history::describe_package;
use crate::api::{FINALIZER, Status};
use crate::cluster::Raw;
use crate::controller::context::Context;
use crate::controller::events;
use crate::controller::parents::ParentKind;
use crate::controller::queue::Key;
use crate::manifest::{Object, ObjectId};
use crate::reconcile::{Parent, Priority, RequestError};
use crate::status::clip;

/// Each write fails if anyone else has changed the parent since this reconcile began.
pub(super) struct ParentWriter<'a> {
    context: &'a Context,
    pub kind: &'a ParentKind,
    parent: &'a Parent,
    /// After this reconcile's own writes.
    resource_version: Mutex<String>,
}

impl<'a> ParentWriter<'a> {
    pub fn new(context: &'a Context, kind: &'a ParentKind, parent: &'a Parent) -> Self {
        Self { context, kind, parent, resource_version: Mutex::new(parent.object.meta("resourceVersion").to_owned()) }
    }

    pub async fn patch(&self, mut patch: Value) -> Result<(), RequestError> {
        let header = self.header();
        patch.set_meta("resourceVersion", header.meta("resourceVersion"));
        self.cache(&self.context.cluster.merge_patch(&self.kind.store.resource, &header, &patch).await?);
        Ok(())
    }

    pub async fn write_status(&self, status: &Status) -> Result<(), RequestError> {
        self.cache(&self.context.cluster.write_status(&self.kind.store.resource, &self.header(), json!(status)).await?);
        Ok(())
    }

    /// After the last finalizer is removed the parent is gone, though the answer to that patch still shows it.
    pub fn forget_if_gone(&self, key: &Key) {
        if self.parent.finalizers().all(|finalizer| finalizer == FINALIZER) {
            let (store, ObjectId { namespace, name, .. }) = (&self.kind.store, self.parent.id());
            // A new parent of the same name may be there already.
            let cached = store.get(namespace, name);
            let gone = cached.filter(|it| {
                store.resource.parse(&it.value.packed.text()).meta("uid") == self.parent.object.meta("uid")
            });
            gone.inspect(|entry| store.forget(namespace, name, entry.serial));
            // The reconcile that finds no parent frees what is retained of it.
            self.context.queue.add(key, Priority::Bulk);
        }
    }

    pub async fn record_event(&self, status: &Status) {
        let Some(ready) = status.ready() else { return };
        let (id, why) = (self.parent.id(), clip(&ready.message, events::MAX_BYTES));
        tracing::info!(parent = %id, ready = ?ready.status, reason = ready.reason, why, "status changed");
        let type_ = if status.healthy || self.parent.object.is_terminating() { "Normal" } else { "Warning" };
        // A failed change names its package itself.
        let message = match status.source_revision.is_empty() || status.is_rolled_back() {
            true => ready.message.clone(),
            false => format!("{}: {}", describe_package(&status.version, &status.source_revision), ready.message),
        };
        self.create_event(type_, if status.healthy { "Ready" } else { &ready.reason }, &message).await;
    }

    pub async fn create_event(&self, type_: &str, reason: &str, message: &str) {
        events::create(&self.context.cluster, &self.parent.object, type_, reason, message).await;
    }

    /// The parent's name, at the version that the next write must find.
    fn header(&self) -> Value {
        let ObjectId { namespace, name, .. } = self.parent.id();
        json!({"metadata": {"namespace": namespace, "name": name, "resourceVersion": *self.resource_version.lock()}})
    }

    fn cache(&self, written: &Raw) {
        self.resource_version.lock().clone_from(&written.resource_version);
        self.context.parents.cache_answer(self.kind, written);
    }
}
