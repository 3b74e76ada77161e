//! A real control plane on loopback, with a simulated node. No container runs.

mod audit;
mod control_plane;
mod credentials;
mod node;
mod processes;
mod programs;

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::ServiceAccount;
use tokio::task::JoinSet;

pub use audit::Request;
use control_plane::ControlPlane;

/// What a sandbox's kubeconfig calls it.
pub(crate) const CLUSTER_NAME: &str = "rollcall-sandbox";

#[derive(Clone, Debug)]
pub struct Options {
    /// Record requests, for [`Sandbox::audit`].
    pub audit: bool,
    /// Simulate a node. Without one there is no scheduler either, and pods stay Pending.
    pub node: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { audit: false, node: true }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot get the sandbox's programs: {0}")]
    Programs(String),
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    #[error("the sandbox's {program} stopped ({status}). Its log ends:\n{log}")]
    Stopped { program: &'static str, status: std::process::ExitStatus, log: String },
    #[error("the sandbox gave up waiting for {0}")]
    TimedOut(&'static str),
    #[error("cannot make the sandbox's certificates: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("the sandbox's API server failed: {0}")]
    Api(#[from] kube::Error),
}

/// For `map_err`: says what was being done, and to which file.
fn cannot(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error + use<> {
    let action = format!("{verb} {}", path.display());
    |cause| Error::Io { action, cause }
}

/// The folder of the sandbox's programs, which are installed if need be. From now on, this process builds charts and
/// kustomizations with the `helm` and `kustomize` there.
pub async fn programs() -> Result<PathBuf, Error> {
    programs::folder().await.inspect(|folder| crate::tools::also_search(folder))
}

/// Like [`programs`], for a command that talks to a sandbox which another process runs. It installs nothing.
#[cfg(feature = "cli")]
pub(crate) fn use_installed_programs() {
    programs::installed().inspect(|folder| crate::tools::also_search(folder));
}

/// A running cluster. Its processes and files go when it is dropped, or when this process ends in any way.
pub struct Sandbox {
    _node: JoinSet<()>,
    plane: ControlPlane,
    kubeconfig: PathBuf,
}

impl Sandbox {
    /// Returns once pods can be created and will start. The node runs on the caller's runtime.
    pub async fn start(options: Options) -> Result<Self, Error> {
        let plane = ControlPlane::start(programs().await?, &options).await?;
        let client = kube::Client::try_from(plane.config())?;
        let node = if options.node { node::start(client.clone()).await? } else { JoinSet::new() };
        let accounts = kube::Api::<ServiceAccount>::namespaced(client, "default");
        plane.wait_for("the default ServiceAccount", || accounts.get("default")).await?;

        let sandbox = Self { _node: node, kubeconfig: plane.file("kubeconfig"), plane };
        let server = format!("https://{}", sandbox.server());
        sandbox.write_kubeconfig(&sandbox.kubeconfig, &server, None).map_err(cannot("write", &sandbox.kubeconfig))?;
        Ok(sandbox)
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    pub fn config(&self) -> kube::Config {
        self.plane.config()
    }

    /// A new client on the current runtime, so that tests with a runtime each can share a sandbox.
    pub fn client(&self) -> kube::Client {
        kube::Client::try_from(self.config()).expect("the same configuration made a client at the start")
    }

    pub fn server(&self) -> SocketAddr {
        self.plane.address
    }

    /// Writes a kubeconfig that trusts this sandbox. Without a token, it has the administrator's.
    pub fn write_kubeconfig(&self, path: impl AsRef<Path>, server_url: &str, token: Option<&str>) -> io::Result<()> {
        let credentials = &self.plane.credentials;
        credentials.write_kubeconfig(path.as_ref(), server_url, token.unwrap_or(&credentials.token(credentials::ADMIN)))
    }

    /// Where `kubectl` is. `helm` and `kustomize` are there too, unless a mirror or the user's own folder lacks them.
    pub fn program(&self, name: &str) -> PathBuf {
        self.plane.programs.join(name)
    }

    /// The process of `etcd`, `kube-apiserver`, `kube-controller-manager` or `kube-scheduler`.
    pub fn pid_of(&self, name: &str) -> Option<u32> {
        self.plane.processes.pid_of(name)
    }

    /// Kills the API server, and returns when a new one is ready on the same port.
    pub async fn restart_api_server(&self) -> Result<(), Error> {
        self.plane.restart_api_server().await
    }

    /// Fails if one of the programs has stopped.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.plane.processes.check()
    }

    /// Every request so far, but for those that the API server makes to itself. Needs [`Options::audit`].
    pub fn audit(&self) -> io::Result<Vec<Request>> {
        audit::read(&self.audit_log())
    }

    pub fn audit_log(&self) -> PathBuf {
        self.plane.file(audit::LOG)
    }
}
