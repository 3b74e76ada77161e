//! Notices that a reconcile's requests hang, as behind a webhook that times out.
//!
//! A status is published only when a reconcile ends, which may then take minutes. So Ready is withdrawn meanwhile, and
//! the worker is told to take the next parent.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{Notify, OnceCell};
use tokio::time::timeout;

use super::parent_writer::ParentWriter;
use crate::api::Status;
use crate::apply::now;
use crate::manifest::Object;
use crate::reconcile::{Parent, Request, Response};
use crate::status::{self, Child};

/// A request hangs once none of its reconcile's has been answered for this long. Until then, it may only be waiting
/// for its turn.
const SILENCE: Duration = Duration::from_secs(2);

pub(super) struct Hangs<'a> {
    parent: &'a Parent,
    writer: &'a ParentWriter<'a>,
    worker: &'a Notify,
    answers: AtomicUsize,
    /// The status that withdrew Ready, unless writing it failed.
    withdrawal: OnceCell<Option<Box<Status>>>,
}

impl<'a> Hangs<'a> {
    pub fn new(parent: &'a Parent, writer: &'a ParentWriter<'a>, worker: &'a Notify) -> Self {
        Self { parent, writer, worker, answers: AtomicUsize::new(0), withdrawal: OnceCell::new() }
    }

    /// The child to name if this request hangs. A read proves nothing against a Ready that stands.
    pub fn child_to_blame(&self, request: &Request) -> Option<Box<Child>> {
        let object = match request {
            _ if !self.parent.status.is_ready(self.parent.generation()) => return None,
            Request::Apply { body, .. } => body,
            Request::Patch { live, .. } | Request::Delete { live, .. } => &live.object,
            _ => return None,
        };
        Some(Child::missing(object.api_version(), object.kind(), object.namespace(), object.name()).into())
    }

    pub async fn watch(
        &self,
        mut response: impl Future<Output = Response> + Unpin,
        child: Option<Box<Child>>,
    ) -> Response {
        let response = loop {
            let answers = self.answers.load(Ordering::Relaxed);
            match timeout(SILENCE, &mut response).await {
                Ok(response) => break response,
                Err(_) if self.answers.load(Ordering::Relaxed) != answers => {}
                Err(_) => {
                    self.worker.notify_one();
                    break tokio::join!(response, Box::pin(self.withdraw_ready(child))).0;
                }
            }
        };
        self.answers.fetch_add(1, Ordering::Relaxed);
        response
    }

    async fn withdraw_ready(&self, child: Option<Box<Child>>) {
        let Some(child) = child else { return };
        let write = async || {
            let status = status::withdraw_ready(&self.parent.status, *child, now().timestamp);
            self.writer.write_status(&status).await.ok()?;
            self.writer.record_event(&status).await;
            Some(status.into())
        };
        self.withdrawal.get_or_init(write).await;
    }

    /// The parent as it is stored now, if Ready was withdrawn.
    pub fn into_withdrawn(self) -> Option<Box<Parent>> {
        let Parent { object, spec, shard, .. } = self.parent;
        let status = *self.withdrawal.into_inner()??;
        Some(Parent { status, ..Parent::new(object.clone(), spec.clone(), shard.clone()) }.into())
    }
}
