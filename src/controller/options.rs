//! How a controller is configured, and how it can fail.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::plan::is_namespace_name;
use crate::stored::DEFAULT_NAMESPACE;

/// Why a controller could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// One of the [`Options`] is malformed.
    #[error("{0}")]
    Options(String),
    /// The address in [`Options::listen`] cannot be bound.
    #[error("cannot listen on {0}")]
    Listen(SocketAddr, #[source] std::io::Error),
    /// An [`Addon`]'s files cannot be read, or do not make a package.
    #[error("the addon's package cannot be used: {0}")]
    Package(String),
    /// Another replica may be leading now. Exit, and start again as a candidate.
    #[error("stopped, because the leader's lease could not be renewed in time")]
    LeadershipLost,
    /// A background task, which is named, has met a bug. Exit, and start again.
    #[error("stopped, because {0} panicked")]
    TaskPanicked(String),
}

/// How a controller runs. The default serves the whole cluster, alone, and listens nowhere.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The folder below which bundles may name a `directory` source.
    pub repository_root: Option<PathBuf>,
    /// Where to serve `/metrics`, `/healthz` and `/readyz`.
    pub listen: Option<SocketAddr>,
    /// Act only while holding a Lease of this duration, from 2 s to an hour, in the client's default namespace.
    pub lease: Option<Duration>,
    /// Serve only this namespace's parents, and see only its objects.
    pub watch_namespace: Option<String>,
    /// Serve only the parents that this label selector matches.
    pub selector: Option<String>,
    /// Where to store renders of charts and the last good packages, as Secrets. By default it is the pod's own
    /// namespace, and outside a pod `rollcall-system`. It is created when it is first needed.
    pub state_namespace: Option<String>,
}

impl Options {
    pub(super) fn check_state_namespace(&self) -> Result<(), Error> {
        match self.state_namespace.as_deref().filter(|name| !is_namespace_name(name)) {
            Some(name) => Err(Error::Options(format!("the state namespace {name:?} is not the name of a namespace"))),
            None => Ok(()),
        }
    }

    pub(super) fn state_namespace_or_default(&self) -> String {
        let of_pod = || kube::Config::incluster().ok().map(|config| config.default_namespace);
        self.state_namespace.clone().or_else(of_pod).unwrap_or_else(|| DEFAULT_NAMESPACE.to_owned())
    }
}
