//! `--local`: runs the controller inside a command, for one parent and with the user's rights.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::FutureExt;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::installation::crds::{self, State};
use super::installation::{access, leader};
use super::show::span;
use super::signals::interruption;
use super::target::Target;
use super::{Outcome, output};
use crate::api::BUNDLE;
use crate::api::local::LocalMark;
use crate::cluster::{Cluster, Resource};
use crate::controller::{Controller, Error, LocalProgress, Options};
use crate::manifest::ObjectId;
use crate::plan::OnlyParent;
use crate::stored;

const REFRESH_TIMEOUT: Duration = Duration::from_secs(120);
/// How long Ctrl-C lets a reconcile go on.
const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(super) struct Local {
    /// Do the controller's work in this command, with your own rights
    #[arg(long = "local", display_order = 103, conflicts_with = "no_wait")]
    pub is_on: bool,
    /// Where the controller, or --local, stores renders [default: where --local last did, or else rollcall-system]
    #[arg(long, value_name = "NAME", display_order = 103)]
    state_namespace: Option<String>,
}

/// The parent that a command is about.
pub(super) struct Subject {
    pub only: OnlyParent,
    pub state_namespace: String,
    /// Whether to reconcile it before the command begins. Until then, its stored status may be days old.
    pub refreshes: bool,
}

impl Local {
    /// `parent` is null if there is none yet.
    pub fn state_namespace(&self, parent: &Value) -> String {
        let earlier = || LocalMark::of(parent).map(|mark| mark.state_namespace);
        self.state_namespace.clone().or_else(earlier).unwrap_or_else(|| stored::DEFAULT_NAMESPACE.to_owned())
    }

    /// Runs a command that ends in a verdict on a parent that exists.
    pub async fn with(
        &self,
        target: Target,
        command: impl AsyncFnOnce(Target) -> anyhow::Result<Outcome>,
    ) -> anyhow::Result<Outcome> {
        self.with_target(target, true, command).await
    }

    /// Runs a command that stops or deletes the parent, so that nothing should be repaired first.
    pub async fn without_refresh(
        &self,
        target: Target,
        command: impl AsyncFnOnce(Target) -> anyhow::Result<Outcome>,
    ) -> anyhow::Result<Outcome> {
        self.with_target(target, false, command).await
    }

    async fn with_target(
        &self,
        mut target: Target,
        refreshes: bool,
        command: impl AsyncFnOnce(Target) -> anyhow::Result<Outcome>,
    ) -> anyhow::Result<Outcome> {
        if !self.is_on {
            return command(target).await;
        }
        let only = OnlyParent { id: target.id(), bundle: target.parent().await?.spec.bundle };
        let subject = Subject { only, state_namespace: self.state_namespace(&target.live), refreshes };
        let client = target.client.clone();
        let command = async {
            target.refresh().await?;
            command(target).await
        };
        self.beside(client, subject, command).await
    }

    /// Reconciles the parent for as long as the command runs, if --local is given and no controller does.
    pub async fn beside(
        &self,
        client: kube::Client,
        Subject { only, state_namespace, refreshes }: Subject,
        command: impl Future<Output = anyhow::Result<Outcome>>,
    ) -> anyhow::Result<Outcome> {
        if !self.is_on {
            return command.await;
        }
        let cluster = Cluster::new(client.clone());
        leader::assume_present();
        if let Some(leader) = running_controller(&cluster).await {
            output::note(&output::inert(&format!("A controller holds Lease {}, so it does the work.", leader.lease)));
            return command.await;
        }
        let live = cluster.read(&Resource::of_rollcall(BUNDLE), "", &only.bundle).await?.unwrap_or_default();
        ensure_no_stages(&only.bundle, !live["spec"]["rollout"].is_null())?;
        let watch_namespace = reach(&cluster, &only.id.namespace).await?;
        let options = Options { watch_namespace, state_namespace: Some(state_namespace), ..<_>::default() };

        let interrupted = interruption()?;
        let (stop, stopped) = oneshot::channel::<()>();
        let progress = Arc::new(LocalProgress::default());
        let mut controller = Box::pin(reconcile(client, options, &only, &progress, stopped));
        let command = async {
            if refreshes {
                timeout(REFRESH_TIMEOUT, progress.has_reported.notified())
                    .await
                    .ok()
                    .with_context(|| format!("{} could not be reconciled within {}", only.id, span(REFRESH_TIMEOUT)))?;
            }
            command.await
        };
        let outcome = tokio::select! {
            outcome = Box::pin(command) => outcome,
            ended = &mut controller => return Err(ended.err().context("the reconcile ended too soon")?.into()),
            never = note_wait(&only.id, &progress) => match never {},
            code = interrupted => {
                // The controller releases the Lease as it ends, so that the next command need not wait for it.
                drop(stop);
                let _ = timeout(INTERRUPT_TIMEOUT, controller).await;
                std::process::exit(code);
            }
        };
        drop(stop);
        controller.await?;
        if matches!(outcome, Ok(Outcome::Failure)) {
            output::note("Nothing reconciles it until the next command with --local.");
        }
        outcome
    }
}

/// Runs the controller until `stopped`. If it loses the Lease, as after a pause of this machine, it starts anew.
async fn reconcile(
    client: kube::Client,
    options: Options,
    only: &OnlyParent,
    progress: &Arc<LocalProgress>,
    stopped: oneshot::Receiver<()>,
) -> Result<(), Error> {
    let stopped = stopped.map(drop).shared();
    loop {
        let controller = Controller::new(client.clone()).with_options(options.clone());
        match controller.only_for(only.clone(), progress.clone()).run(stopped.clone()).await {
            Err(Error::LeadershipLost) => {}
            result => return result,
        }
    }
}

async fn note_wait(id: &ObjectId, progress: &LocalProgress) -> Infallible {
    progress.is_waiting.notified().await;
    output::note(&output::inert(&format!(
        "Another command with --local is reconciling {id}. This one takes over when that ends, or 15s after it was killed."
    )));
    std::future::pending().await
}

/// Whoever may not see the Leases is taken at their word that there is none.
async fn running_controller(cluster: &Cluster) -> Option<leader::Leader> {
    leader::find(cluster).await.ok()?.pop()
}

/// The other parents would never take their turn, and so would fail the rollout.
pub(super) fn ensure_no_stages(bundle: &str, has_stages: bool) -> anyhow::Result<()> {
    ensure!(!has_stages, "bundle {bundle} rolls out in stages, which needs a controller; see `rollcall bootstrap`");
    Ok(())
}

/// The only namespace to watch, for a user who may not see the whole cluster.
async fn reach(cluster: &Cluster, namespace: &str) -> anyhow::Result<Option<String>> {
    let lacking = async |needed| access::lacking(cluster, None, needed).await.context("cannot ask for your rights");
    if lacking(access::everything()).await?.is_empty() {
        return Ok(None);
    }
    let missing = lacking(access::to_reconcile(namespace)).await?;
    ensure!(missing.is_empty(), "--local acts with your rights, and you may not: {}", missing.join(", "));
    Ok(Some(namespace.to_owned()).filter(|name| !name.is_empty()))
}

/// Installs or upgrades Rollcall's CRDs, unless they are a running controller's.
pub(super) async fn ensure_crds(cluster: &Cluster) -> anyhow::Result<()> {
    let state = crds::state(cluster).await.context("--local needs to read Rollcall's CRDs")?;
    if state == State::Same || running_controller(cluster).await.is_some() {
        return Ok(());
    }
    if let State::Newer(field) = &state {
        bail!("the cluster's CRDs are of a later Rollcall, with {field}; upgrade this command to use --local");
    }
    crds::install(cluster)
        .await
        .context("--local needs Rollcall's CRDs; an administrator can apply `rollcall crds`")?;
    Ok(output::print(&format!("Rollcall's CRDs {}\n", if state == State::Missing { "created" } else { "upgraded" }))?)
}
