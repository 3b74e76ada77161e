use std::path::Path;
use std::time::Duration;

use super::signals::interruption;
use super::{Outcome, output};
use crate::sandbox::{Options, Sandbox};

/// Run a local control plane with a simulated node
///
/// The API server, etcd, the controllers and the scheduler are real, and need
/// neither Docker nor root. No container runs: pods are only reported as
/// running. Everything is removed when the command ends.
#[derive(clap::Args)]
#[command(verbatim_doc_comment, after_help = EXAMPLES)]
pub(super) struct Args {
    /// Record requests in an audit log
    #[arg(long)]
    audit: bool,
}

const EXAMPLES: &str = "\
Examples:
  rollcall sandbox                 Then paste its line into another shell
  rollcall sandbox > sandbox.env   Then, in another shell: . ./sandbox.env
  rollcall install CHART --name web --local    In that other shell

Environment:
  ROLLCALL_SANDBOX_BIN     A folder with etcd, kubectl and the servers
  ROLLCALL_SANDBOX_MIRROR  A mirror of their releases, to install from";

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let interrupted = interruption()?;
    tokio::select! {
        result = serve(args) => result,
        _ = interrupted => Ok(Outcome::Success),
    }
}

/// Returns only if something fails.
async fn serve(args: Args) -> anyhow::Result<Outcome> {
    output::note("Starting a local control plane...");
    let sandbox = Sandbox::start(Options { audit: args.audit, ..Options::default() }).await?;
    output::note(&format!("Ready at https://{}. Its node is simulated: no container runs.", sandbox.server()));
    output::note(&output::inert(&format!("kubectl is at {}", shell_word(&sandbox.program("kubectl")))));
    if args.audit {
        output::note(&output::inert(&format!("The audit log is at {}", shell_word(&sandbox.audit_log()))));
    }
    output::note("Ctrl-C stops it and removes its data. To use it, run this in another shell:");
    output::print(&format!("export KUBECONFIG={}\n", shell_word(sandbox.kubeconfig())))?;
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        sandbox.check()?;
    }
}

pub(super) fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        text.into_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
