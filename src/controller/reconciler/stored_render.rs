//! A parent's stored render. Only its summary stays in memory.

use parking_lot::Mutex;

use crate::controller::context::Context;
use crate::reconcile::{ErrorKind, HookProgress, Parent, RequestError};
use crate::stored::{Error, Read, RenderContent, RenderSummary, Subject, Version};

#[derive(Default)]
pub(super) struct StoredRender {
    /// The executor saves the hooks' progress through a shared reference.
    head: Mutex<Head>,
}

#[derive(Clone, Default)]
enum Head {
    #[default]
    Unread,
    /// A write has failed, so what was made from the record may no longer be what is stored.
    Outdated,
    Absent,
    Damaged(Box<Version>),
    Found(Box<(Version, RenderSummary)>),
}

fn subject(parent: &Parent) -> Subject {
    Subject::Render(parent.id().clone())
}

/// The message for a request that has failed.
pub(super) fn describe(context: &Context, verb: &str, error: &Error) -> String {
    format!("cannot {verb} the stored render in namespace {}: {error}", context.storage.namespace())
}

impl StoredRender {
    pub fn summary(&self) -> Option<RenderSummary> {
        if let Head::Found(found) = &*self.head.lock() { Some(found.1.clone()) } else { None }
    }

    pub fn is_outdated(&self) -> bool {
        matches!(*self.head.lock(), Head::Outdated)
    }

    /// Whether a read may find something. It is false for a parent that never had a chart, at the cost of no request.
    pub fn may_exist(&self, context: &Context, parent: &Parent) -> bool {
        match *self.head.lock() {
            Head::Absent | Head::Damaged(_) => false,
            Head::Outdated | Head::Found(_) => true,
            Head::Unread => context.storage.may_exist(&subject(parent)).unwrap_or(true),
        }
    }

    /// Call this once the state no longer rests on the record.
    pub fn forget_if_outdated(&self) {
        if self.is_outdated() {
            *self.head.lock() = Head::Unread;
        }
    }

    pub fn is_seen(&self, context: &Context, parent: &Parent) -> bool {
        context.storage.may_exist(&subject(parent)) == Some(true)
    }

    pub fn is_unread(&self) -> bool {
        matches!(*self.head.lock(), Head::Unread)
    }

    /// None if there is no record, or it is damaged.
    pub async fn read(
        &self,
        context: &Context,
        parent: &Parent,
    ) -> Result<Option<(RenderSummary, RenderContent)>, Error> {
        let (head, found) = match context.storage.read::<RenderSummary, _>(&subject(parent)).await? {
            Read::Absent => (Head::Absent, None),
            Read::Damaged(version) => {
                tracing::warn!(parent = %parent.id(), secret = subject(parent).name(), "the stored render is damaged");
                (Head::Damaged(version.into()), None)
            }
            Read::Found(version, summary, content) => {
                (Head::Found((version, summary.clone()).into()), Some((summary, content)))
            }
        };
        *self.head.lock() = head;
        Ok(found)
    }

    /// Replaces the record that was last read. Without `content`, only its summary changes.
    pub async fn write(
        &self,
        context: &Context,
        parent: &Parent,
        summary: RenderSummary,
        content: Option<RenderContent>,
    ) -> Result<(), Error> {
        let (storage, subject) = (&context.storage, subject(parent));
        let result = match (content, self.version()) {
            (Some(content), previous) => storage.write(&subject, previous.as_ref(), &summary, content).await,
            (None, Some(previous)) => storage.write_summary(&subject, &previous, &summary).await,
            (None, None) => Err(Error::Conflict),
        };
        *self.head.lock() = result.clone().map_or(Head::Outdated, |version| Head::Found((version, summary).into()));
        result.map(drop)
    }

    pub async fn save_hook_progress(
        &self,
        context: &Context,
        parent: &Parent,
        progress: HookProgress,
    ) -> Result<(), RequestError> {
        let before = self.head.lock().clone();
        let result = match self.summary() {
            Some(summary) => self.write(context, parent, RenderSummary { progress, ..summary }, None).await,
            None => Err(Error::Conflict),
        };
        // If the write took effect after all, the next one meets a conflict. Until then there is no need to read.
        if result.as_ref().is_err_and(|error| !matches!(error, Error::Conflict)) {
            *self.head.lock() = before;
        }
        result.map_err(|error| RequestError { kind: ErrorKind::Uncertain, message: describe(context, "write", &error) })
    }

    /// Removes the record if there is one. After a failure it stays until the garbage collection finds no parent.
    pub async fn remove(&self, context: &Context, parent: &Parent) {
        if !self.is_seen(context, parent) || matches!(*self.head.lock(), Head::Absent) {
            return;
        }
        let result = async {
            if self.version().is_none() {
                self.read(context, parent).await?;
            }
            let Some(version) = self.version() else { return Ok(()) };
            context.storage.remove(&subject(parent), &version).await
        };
        if let Err(error) = result.await {
            tracing::warn!(parent = %parent.id(), "{}", describe(context, "delete", &error));
        }
        *self.head.lock() = Head::Absent;
    }

    fn version(&self) -> Option<Version> {
        match &*self.head.lock() {
            Head::Damaged(version) => Some(Version::clone(version)),
            Head::Found(found) => Some(found.0.clone()),
            Head::Unread | Head::Outdated | Head::Absent => None,
        }
    }
}
