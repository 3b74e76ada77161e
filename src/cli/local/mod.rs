//! `--local`: runs the controller inside a command, for one parent and with the user's rights.

mod lock;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::future::OptionFuture;
use serde_json::Value;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

use super::installation::crds::{self, State};
use super::installation::{access, leader};
use super::show::span;
use super::signals::interruption;
use super::target::Target;
use super::wait::Wait;
use super::{Outcome, output};
use crate::api::BUNDLE;
use crate::api::local::LocalMark;
use crate::cluster::{Cluster, Resource};
use crate::controller::{Controller, Options};
use crate::manifest::Object;
use crate::plan::OnlyParent;
use crate::stored;
use lock::Acquired;

const REFRESH_TIMEOUT: Duration = Duration::from_secs(120);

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

/// Who reconciles the parent while a command runs.
pub(super) enum Reconciler {
    Controller,
    /// `cluster` writes only while the command holds the parent's lock.
    Command {
        cluster: Cluster,
        watch_namespace: Option<String>,
    },
}

impl Local {
    /// `parent` is null if there is none yet.
    pub fn state_namespace(&self, parent: &Value) -> String {
        let earlier = LocalMark::of(parent).map(|mark| mark.state_namespace);
        if let Some((given, earlier)) = self.state_namespace.as_ref().zip(earlier.as_ref())
            && self.is_on
            && given != earlier
        {
            output::warn(&format!(
                "the history of {} is in namespace {earlier}, and will not be found in {given}; leave out --state-namespace",
                parent.id()
            ));
        }
        self.state_namespace.clone().or(earlier).unwrap_or_else(|| stored::DEFAULT_NAMESPACE.to_owned())
    }

    /// Runs a command that ends in a verdict on a parent that exists. With --local, `wait` starts when the command does.
    pub async fn with(
        &self,
        target: Target,
        wait: Option<Wait>,
        command: impl AsyncFnOnce(Target, Option<Wait>) -> anyhow::Result<Outcome>,
    ) -> anyhow::Result<Outcome> {
        let lock_timeout = wait.as_ref().map(|wait| wait.timeout).unwrap_or_default();
        let wait = || if self.is_on { wait.map(Wait::restarted) } else { wait };
        self.with_target(target, true, lock_timeout, async |target| command(target, wait()).await).await
    }

    /// Runs a command that stops or deletes the parent, so that nothing should be repaired first.
    pub async fn without_refresh(
        &self,
        target: Target,
        lock_timeout: Duration,
        command: impl AsyncFnOnce(Target) -> anyhow::Result<Outcome>,
    ) -> anyhow::Result<Outcome> {
        self.with_target(target, false, lock_timeout, command).await
    }

    async fn with_target(
        &self,
        mut target: Target,
        refreshes: bool,
        lock_timeout: Duration,
        command: impl AsyncFnOnce(Target) -> anyhow::Result<Outcome>,
    ) -> anyhow::Result<Outcome> {
        if !self.is_on {
            return command(target).await;
        }
        let only = async |target: &Target| {
            anyhow::Ok(OnlyParent { id: target.id(), bundle: target.parent().await?.spec.bundle })
        };
        let (client, before) = (target.client.clone(), only(&target).await?);
        let locked = async |reconciler: Reconciler| {
            ensure!(target.refresh().await?, "{} has been deleted", target.id());
            let state_namespace = self.state_namespace(&target.live);
            let subject = Subject { only: only(&target).await?, state_namespace, refreshes };
            let command = async {
                // The reconcile may have written a new status.
                if refreshes {
                    target.refresh().await?;
                }
                command(target).await
            };
            reconciler.beside(subject, command).await
        };
        self.locked(client, &before, lock_timeout, locked).await
    }

    /// If --local is given and no controller runs, waits for the parent's lock and holds it throughout the command.
    /// What was read before may be out of date by then.
    pub async fn locked(
        &self,
        client: kube::Client,
        OnlyParent { id, bundle }: &OnlyParent,
        lock_timeout: Duration,
        command: impl AsyncFnOnce(Reconciler) -> anyhow::Result<Outcome>,
    ) -> anyhow::Result<Outcome> {
        if !self.is_on {
            return command(Reconciler::Controller).await;
        }
        let cluster = Cluster::new(client);
        leader::assume_present();
        if let Some(leader) = running_controller(&cluster).await {
            output::note(&output::inert(&format!("A controller holds Lease {}, so it does the work.", leader.lease)));
            return command(Reconciler::Controller).await;
        }
        let live = cluster.read(&Resource::of_rollcall(BUNDLE), "", bundle).await?.unwrap_or_default();
        ensure_no_stages(bundle, !live["spec"]["rollout"].is_null())?;
        let is_admin = lacking(&cluster, access::everything()).await?.is_empty();
        let watch_namespace = if is_admin { None } else { reach(&cluster, &id.namespace).await? };
        let mut lock = match lock::acquire(&cluster, id, is_admin, lock_timeout).await? {
            Acquired::Lock(lock) => Some(lock),
            Acquired::Nothing => None,
            Acquired::TimedOut(why) => return Ok(output::fail(&why)),
        };
        let interrupted = interruption()?;
        let outcome = tokio::select! {
            outcome = Box::pin(command(Reconciler::Command { cluster, watch_namespace })) => outcome,
            Some(()) = OptionFuture::from(lock.as_mut().map(|lock| lock.hold())) => {
                Ok(output::fail(&format!("this command has lost its lock, so another may be changing {id}; run it again")))
            }
            code = interrupted => {
                output::note(&output::inert(&format!(
                    "\nInterrupted. {id} may be half changed, and stays so until the next command with --local."
                )));
                Ok(Outcome::Interrupted(code))
            }
        };
        if let Some(lock) = lock {
            lock.release().await;
        }
        outcome
    }
}

impl Reconciler {
    /// Reconciles the parent for as long as the command runs, unless a controller does.
    pub async fn beside(
        self,
        Subject { only, state_namespace, refreshes }: Subject,
        command: impl Future<Output = anyhow::Result<Outcome>>,
    ) -> anyhow::Result<Outcome> {
        let Self::Command { cluster, watch_namespace } = self else { return command.await };
        let options = Options { watch_namespace, state_namespace: Some(state_namespace), ..<_>::default() };
        let ((stop, stopped), has_reported) = (oneshot::channel::<()>(), Arc::new(Notify::new()));
        let late = format!("{} could not be reconciled within {}", only.id, span(REFRESH_TIMEOUT));
        let controller = Controller::only_for(cluster, only, has_reported.clone()).with_options(options);
        let mut controller = Box::pin(controller.run(async { _ = stopped.await }));
        let command = async {
            if refreshes {
                timeout(REFRESH_TIMEOUT, has_reported.notified()).await.ok().context(late)?;
            }
            command.await
        };
        let outcome = tokio::select! {
            outcome = Box::pin(command) => outcome,
            ended = &mut controller => return Err(ended.err().context("the reconcile ended too soon")?.into()),
        };
        drop(stop);
        controller.await?;
        if matches!(outcome, Ok(Outcome::Failure)) {
            output::note("Nothing reconciles it until the next command with --local.");
        }
        outcome
    }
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

async fn lacking(cluster: &Cluster, needed: Vec<access::Right>) -> anyhow::Result<Vec<String>> {
    access::lacking(cluster, None, needed).await.context("cannot ask for your rights")
}

/// The only namespace to watch, for a user who may not see the whole cluster.
async fn reach(cluster: &Cluster, namespace: &str) -> anyhow::Result<Option<String>> {
    let missing = lacking(cluster, access::to_reconcile(namespace)).await?;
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
