use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anstyle::Style;
use anyhow::{Context, bail, ensure};
use include_dir::{Dir, include_dir};
use tokio::process::Command;
use tokio::time::{Instant, sleep};

use super::sandbox::shell_word;
use super::signals::interruption;
use super::{Outcome, output};
use crate::controller::Controller;
use crate::sandbox::{Options, Sandbox};

static MANIFESTS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/manifests");

const PUBLISH: &str = "rollcall pack manifests/channels --api addons.example.org/v1alpha1/Guestbook \\
    | kubectl apply --server-side -f -";

/// Both parents, so that the canary is known to have been Ready.
const ROLLED_OUT: &str = "rollcall wait addonbundle/guestbook --timeout 0 | grep '2 of 2'";

/// Show the whole product on a local control plane, then exit
///
/// Installs an example, breaks it, fixes it, upgrades it, stops a bad change at
/// a canary, and deletes it. It needs neither Docker nor root, and does not
/// touch your kubeconfig.
#[derive(clap::Args)]
#[command(verbatim_doc_comment, after_help = "Examples:\n  rollcall demo\n  rollcall demo --keep")]
pub(super) struct Args {
    /// Leave the example, the controller and the control plane running until Ctrl-C
    #[arg(long)]
    keep: bool,
}

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let interrupted = interruption()?;
    tokio::select! {
        result = demonstrate(args.keep) => result.map(|()| Outcome::Success),
        _ = interrupted => Ok(args.keep.into()),
    }
}

async fn demonstrate(keep: bool) -> anyhow::Result<()> {
    output::note("Starting a local control plane. It is real, but its node is simulated:\nno container runs.");
    let sandbox = Sandbox::start(Options::default()).await?;
    let shell = Shell::new(&sandbox)?;
    heading("Install Rollcall, and start its controller")?;
    shell.show("rollcall crds | kubectl apply --server-side -f -").await?;
    shell.until("kubectl get rollcall").await?;
    tokio::select! {
        result = Controller::new(sandbox.client()).run(std::future::pending()) => Ok(result?),
        result = tour(&shell, keep) => result,
    }
}

async fn tour(shell: &Shell<'_>, keep: bool) -> anyhow::Result<()> {
    heading("A platform team publishes an addon, with a kind of its own")?;
    shell.show(PUBLISH).await?;
    shell.show("kubectl wait --for=condition=Ready --timeout=2m addonbundle/guestbook").await?;

    heading("A user installs it")?;
    shell.until("kubectl get guestbooks").await?;
    shell.show("kubectl apply -f manifests/guestbook.yaml").await?;
    shell.wait_until_ready().await?;

    heading("A bad change: Ready turns False, and says why")?;
    shell
        .show(
            r#"kubectl patch guestbook shop --type=merge \
    -p '{"spec": {"tag": "does-not-exist"}}'"#,
        )
        .await?;
    let message = r#"kubectl get guestbook shop \
    -o jsonpath='{.status.conditions[?(@.type=="Ready")].message}{"\n"}'"#;
    shell.until(&format!("{message} | grep ImagePullBackOff")).await?;
    shell.show(message).await?;
    shell.show_expecting(1, "rollcall status guestbook/shop").await?;

    heading("Fix it")?;
    shell.show(r#"kubectl patch guestbook shop --type=merge -p '{"spec": {"tag": null}}'"#).await?;
    shell.wait_until_ready().await?;

    heading("Upgrade, by following another channel")?;
    shell.show(r#"kubectl patch guestbook shop --type=merge -p '{"spec": {"channel": "beta"}}'"#).await?;
    shell.wait_until_ready().await?;

    stop_at_the_canary(shell).await?;

    if keep {
        output::note("\nIt all keeps running until Ctrl-C. To look around, run this in another shell:");
        output::note(&output::inert(&format!("export PATH={}:$PATH", shell_word(&shell.folder.path().join("bin")))));
        output::print(&format!("export KUBECONFIG={}\n", shell_word(shell.sandbox.kubeconfig())))?;
        std::future::pending::<()>().await;
    }
    heading("Delete it: the workloads go, and the data stays")?;
    shell.show("kubectl delete guestbook shop --timeout=2m").await?;
    shell.show("kubectl get deployments,statefulsets,persistentvolumeclaims -o name").await?;
    output::note("\nThat is all. The control plane is being removed.");
    Ok(())
}

async fn stop_at_the_canary(shell: &Shell<'_>) -> anyhow::Result<()> {
    const TEMPLATE: &str = "manifests/channels/packages/guestbook/0.2.0/web.yaml.tera";
    heading("The team adds a canary, which gets each change first")?;
    shell.show("kubectl create namespace staging").await?;
    shell
        .show(
            "kubectl apply -f - <<END
apiVersion: addons.example.org/v1alpha1
kind: Guestbook
metadata: {name: trial, namespace: staging, labels: {tier: canary}}
spec: {channel: beta, replicas: 1}
END",
        )
        .await?;
    shell
        .show(
            "kubectl patch addonbundle guestbook --type=merge -p '
spec:
  rollout:
    stages:
      - {name: canary, selector: {matchLabels: {tier: canary}}}
      - {name: rest}
    deadline: 5s
    onFailure: Rollback'",
        )
        .await?;
    shell.until(ROLLED_OUT).await?;

    heading("It publishes a bad image. The change stops at the canary, which goes back")?;
    shell.show(&format!("sed -i.good 's/guestbook:.*/guestbook:does-not-exist/' \\\n    {TEMPLATE}")).await?;
    // Left where it is, the copy would be a file of the package.
    let folder = shell.folder.path();
    std::fs::rename(folder.join(format!("{TEMPLATE}.good")), folder.join("web.good"))?;
    shell.show(PUBLISH).await?;
    shell.until("rollcall rollout status guestbook | grep RolledBack").await?;
    shell.show_expecting(1, "rollcall rollout status guestbook").await?;
    shell.until("kubectl get guestbook trial -n staging -o jsonpath='{.status.healthy}' | grep true").await?;
    shell.show("kubectl get guestbooks -A").await?;

    heading("It publishes the good one again")?;
    std::fs::rename(folder.join("web.good"), folder.join(TEMPLATE))?;
    shell.show(PUBLISH).await?;
    shell.show("rollcall wait addonbundle/guestbook").await
}

fn heading(text: &str) -> std::io::Result<()> {
    let bold = Style::new().bold();
    output::print(&format!("\n{bold}# {text}{bold:#}\n"))
}

/// Runs the commands that it shows, in a folder that holds the example and the programs.
struct Shell<'a> {
    sandbox: &'a Sandbox,
    folder: tempfile::TempDir,
}

impl<'a> Shell<'a> {
    fn new(sandbox: &'a Sandbox) -> anyhow::Result<Self> {
        // Among the sandbox's files, which are removed even if this process is killed.
        let folder = tempfile::tempdir_in(sandbox.kubeconfig().parent().unwrap_or(Path::new(".")))?;
        let (manifests, bin) = (folder.path().join("manifests"), folder.path().join("bin"));
        std::fs::create_dir(&manifests)?;
        MANIFESTS.extract(&manifests)?;
        std::fs::create_dir(&bin)?;
        std::os::unix::fs::symlink(std::env::current_exe()?, bin.join("rollcall"))?;
        for name in ["kubectl", "helm", "kustomize"] {
            std::os::unix::fs::symlink(std::path::absolute(sandbox.program(name))?, bin.join(name))?;
        }
        Ok(Self { sandbox, folder })
    }

    fn command(&self, line: &str) -> anyhow::Result<Command> {
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path = std::env::join_paths(
            std::iter::once(self.folder.path().join("bin")).chain(std::env::split_paths(&inherited)),
        )?;
        let mut command = Command::new("sh");
        command.args(["-c", line]).current_dir(self.folder.path()).stdin(Stdio::null()).kill_on_drop(true);
        // kubectl keeps a cache and reads preferences in the home folder.
        command.env("PATH", path).env("KUBECONFIG", self.sandbox.kubeconfig()).env("HOME", self.folder.path());
        Ok(command)
    }

    async fn show(&self, line: &str) -> anyhow::Result<()> {
        self.show_expecting(0, line).await
    }

    async fn show_expecting(&self, code: i32, line: &str) -> anyhow::Result<()> {
        let dim = Style::new().dimmed();
        output::print(&format!("{dim}${dim:#} {line}\n"))?;
        let status = self.command(line)?.status().await.context("cannot run sh")?;
        ensure!(status.code() == Some(code), "the demo's last command ended with {status}");
        Ok(())
    }

    async fn wait_until_ready(&self) -> anyhow::Result<()> {
        self.show("kubectl wait --for=condition=Ready --timeout=2m guestbook/shop").await?;
        self.show("kubectl get guestbook shop").await
    }

    /// Repeats a command, without showing it, until it succeeds.
    async fn until(&self, line: &str) -> anyhow::Result<()> {
        let deadline = Instant::now() + Duration::from_secs(120);
        while Instant::now() < deadline {
            if self.command(line)?.output().await?.status.success() {
                return Ok(());
            }
            sleep(Duration::from_millis(250)).await;
        }
        bail!("gave up waiting for this to succeed: {line}")
    }
}
