//! Talks to the API server: requests with deadlines, discovery, watches, and caches.

mod client;
mod discovery;
mod error;
mod facts;
mod limit;
mod packed;
mod pod_watch;
mod resource;
mod store;
mod task;
mod watch;

pub(crate) use crate::backoff::Backoff;
pub(crate) use client::{Cluster, RequestCounter};
pub(crate) use discovery::Discovery;
pub(crate) use error::Error;
#[cfg(feature = "cli")]
pub(crate) use error::root_cause;
pub(crate) use facts::health_facts;
pub(crate) use packed::{Packed, Packer};
pub(crate) use pod_watch::{PodWatch, PodWatches};
pub(crate) use resource::{Query, Raw, Resource};
pub(crate) use store::{Entry, Freshness, Store};
pub(crate) use task::{Supervisor, Task};
pub(crate) use watch::{Update, watch};
