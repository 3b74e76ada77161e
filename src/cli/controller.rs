use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use tracing_subscriber::EnvFilter;

use super::Outcome;
use super::connection::Connection;
use crate::controller::{Controller, Error, Options};

/// Run the controller
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rollcall controller
  rollcall controller --leader-elect --listen :8080 --log-format json
  rollcall controller --selector shard=a --leader-elect

RUST_LOG sets the detail of the log, as in RUST_LOG=rollcall=debug.")]
pub(super) struct Args {
    /// The folder below which bundles may name a `directory` source
    #[arg(long, value_name = "DIR")]
    repository_root: Option<PathBuf>,
    /// Serve /metrics, /healthz and /readyz on this address
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Act only while holding a Lease in the namespace of -n
    #[arg(long)]
    leader_elect: bool,
    /// How long after the leader's last sign of life another takes over
    #[arg(long, value_name = "SECONDS", default_value_t = 15, requires = "leader_elect")]
    #[arg(value_parser = clap::value_parser!(u64).range(2..=3600))]
    lease_duration: u64,
    /// Serve only the parents of this namespace
    #[arg(long, value_name = "NAME")]
    watch_namespace: Option<String>,
    /// Serve only the parents that match this label selector
    #[arg(long, short = 'l')]
    selector: Option<String>,
    /// Where to store renders of charts, and the last good packages [default: the pod's, or else rollcall-system]
    #[arg(long, value_name = "NAME")]
    state_namespace: Option<String>,
    /// The form of the log, which goes to standard error
    #[arg(long, value_enum, default_value_t = LogFormat::Text)]
    log_format: LogFormat,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// Also takes `:8080` for every address, as Kubernetes' own components do.
fn address(text: &str) -> Result<SocketAddr, String> {
    let host = if text.starts_with(':') { "[::]" } else { "" };
    format!("{host}{text}").parse().map_err(|_| "expected an address and a port, such as 127.0.0.1:8080".to_owned())
}

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("rollcall=info"));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(anstream::stderr);
    match args.log_format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
    if let Some(root) = &args.repository_root {
        ensure!(root.is_dir(), "--repository-root {} is not a folder", root.display());
    }
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    super::allocator::return_freed_memory();
    let interrupted = super::signals::interruption()?;
    let shutdown = async { _ = interrupted.await };
    let options = Options {
        repository_root: args.repository_root,
        listen: args.listen,
        lease: args.leader_elect.then_some(Duration::from_secs(args.lease_duration)),
        watch_namespace: args.watch_namespace,
        selector: args.selector,
        state_namespace: args.state_namespace,
    };
    let outcome = Controller::new(args.connection.client().await?).with_options(options).run(shutdown).await;
    if let Err(error @ (Error::LeadershipLost | Error::TaskPanicked(_))) = outcome {
        // An event in the life of a running controller, so it belongs in the log, in the log's form.
        tracing::error!("{error}");
        return Ok(Outcome::Failure);
    }
    outcome?;
    tracing::info!("stopped");
    Ok(Outcome::Success)
}
