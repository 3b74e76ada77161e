//! `rollcall install`

mod atomic;
mod write;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{bail, ensure};
use serde_json::Value;
use tokio::time::sleep;

use super::local::{self, Local, Reconciler};
use super::observe::{Address, Catalog, Detail, Observer, Subject};
use super::proposal::{Change, Flags, NotBuilt, Proposal};
use super::show::count;
use super::wait::{Wait, Waiting};
use super::{Outcome, input, output};
use crate::api::bundle::Source;
use crate::api::local::LocalMark;
use crate::api::parent::ParentSpec;
use crate::cluster;
use crate::manifest::policy::OWNER;
use crate::manifest::{Object, ObjectId, decode};
use crate::package::helm_release;
use crate::plan::OnlyParent;
use atomic::WayBack;
use write::{Writes, changes_source, write_all};

/// Of several installs that meet, at least one gets through each time.
const MAX_ATTEMPTS: u64 = 20;

/// Install or upgrade a package, and wait until it is ready
///
/// Checks the values, writes a bundle and a parent, and waits as `wait` does.
/// The parent is of the bundle's own kind if it has one, an AddonRelease if -n
/// is given and the package stays in that namespace, and a ClusterAddonRelease
/// otherwise. An upgrade keeps the values and settings that no flag changes,
/// and ends a rollback. With --local it needs no controller.
#[derive(clap::Args)]
#[command(verbatim_doc_comment, after_help = EXAMPLES)]
pub(super) struct Args {
    /// A package, a repository, a chart, a bundle's file, a file of manifests, or -
    path: PathBuf,
    #[command(flatten)]
    waiting: Waiting,
    /// If it fails or times out, go back to the render that ran before
    #[arg(long, display_order = 101, conflicts_with = "no_wait")]
    atomic: bool,
    /// Replace a bundle even if it has a remote source or is a parent's child, and change values ahead of a rollout
    #[arg(long, display_order = 102)]
    force: bool,
    #[command(flatten)]
    local: Local,
    #[command(flatten)]
    flags: Flags,
}

const EXAMPLES: &str = "\
Examples:
  rollcall install ./shop --name shop
  rollcall install ./shop --name shop --local
  rollcall install ./shop --name shop -n team-a --set replicas=3
  rollcall install ./shop --name shop --atomic --timeout 10m
  rollcall install ./channels --name shop --channel beta --values prod.yaml
  rollcall install oci://registry.example.com/charts/web --name web -n shop
  rollcall install web --repo https://charts.example.com --name web --from-helm";

pub(super) async fn run(mut args: Args) -> anyhow::Result<Outcome> {
    let wait = args.waiting.start()?;
    if args.atomic {
        args.flags.make_atomic()?;
    }
    args.flags.installs_crds = args.local.is_on;
    let plan = Plan::new(&args).await?;
    let (client, first) = (plan.proposal.client.clone(), only_parent(&plan.proposal));
    let lock_timeout = wait.as_ref().map(|wait| wait.timeout).unwrap_or_default();
    let locked = async |reconciler: Reconciler| {
        let is_outdated = matches!(reconciler, Reconciler::Command { .. }) && has_changed(&plan.proposal).await;
        let plan = if is_outdated { plan.again(&args).await? } else { plan };
        let Change { live, wanted, .. } = &plan.proposal.parent;
        // A new spec makes the stored status out of date for all to see. Otherwise only a reconcile does.
        let refreshes = args.atomic || live.as_ref().is_some_and(|live| live["spec"] == wanted["spec"]);
        let (only, state_namespace) = (only_parent(&plan.proposal), plan.state_namespace.clone());
        reconciler.beside(local::Subject { only, state_namespace, refreshes }, install(&args, plan, wait)).await
    };
    args.local.locked(client, &first, lock_timeout, locked).await
}

/// A proposal that has passed every check.
struct Plan {
    proposal: Proposal,
    /// Those of the package's charts.
    notes: String,
    state_namespace: String,
}

impl Plan {
    async fn new(args: &Args) -> anyhow::Result<Self> {
        let mut proposal = args.flags.propose(Some(&args.path)).await?;
        proposal.check_rights()?;
        let notes = check_render(&proposal).await?;
        if !args.force {
            check_stage(&proposal)?;
        }
        check_replaceable(&proposal, args.force)?;
        let state_namespace = args.local.state_namespace(proposal.parent.live.as_ref().unwrap_or(&Value::Null));
        if args.local.is_on {
            if proposal.bundle.live.is_none() {
                local::ensure_no_stages(proposal.bundle.wanted.name(), proposal.bundle_spec.rollout.is_some())?;
            }
            LocalMark::set(&mut proposal.parent.wanted, &state_namespace);
        }
        Ok(Self { proposal, notes, state_namespace })
    }

    /// Starts over from what someone else has written meanwhile.
    async fn again(self, args: &Args) -> anyhow::Result<Self> {
        input::rewind();
        let next = Self::new(args).await?;
        let (before, now) = (only_parent(&self.proposal), only_parent(&next.proposal));
        // The lock and the reconcile of --local are for one parent and its bundle.
        let is_same = (&before.id, &before.bundle) == (&now.id, &now.bundle);
        ensure!(is_same || !args.local.is_on, "another command has changed {} meanwhile; run this again", now.id);
        Ok(next)
    }
}

fn only_parent(Proposal { parent, bundle, .. }: &Proposal) -> OnlyParent {
    OnlyParent { id: parent.wanted.id(), bundle: bundle.wanted.name().to_owned() }
}

/// Whether the parent's or the bundle's spec is no longer the one that the proposal was made from.
async fn has_changed(Proposal { cluster, bundle, parent, .. }: &Proposal) -> bool {
    parent.has_changed(cluster).await || bundle.has_changed(cluster).await
}

async fn install(args: &Args, mut plan: Plan, wait: Option<Wait>) -> anyhow::Result<Outcome> {
    let mut attempts = 1;
    let (writes, way_back, wait) = loop {
        let way_back = if args.atomic { Some(WayBack::prepare(&mut plan.proposal).await?) } else { None };
        let wait = wait.map(Wait::restarted);
        match write_all(&plan.proposal, wait.is_some()).await {
            Err(error) if error.downcast_ref().is_some_and(cluster::Error::is_conflict) => {
                if attempts == MAX_ATTEMPTS {
                    return Err(error);
                }
                output::note("Someone else has changed the bundle or the parent meanwhile, so this starts over.");
                // Installs that start over together would otherwise meet again.
                sleep(Duration::from_millis(fastrand::u64(..100 * attempts))).await;
                (plan, attempts) = (plan.again(args).await?, attempts + 1);
            }
            writes => break (writes, way_back, wait),
        }
    };
    let Plan { proposal, notes, .. } = plan;
    let (result, written) = match (writes, &wait) {
        (Ok(Writes::Done(written)), Some(wait)) => {
            let subject = Subject::Named(vec![Address::of(&proposal.parent.wanted)]);
            let detail = if proposal.spec.settings.adopt { Detail::Causes } else { Detail::Adoption };
            let observer = Observer::new(proposal.client.clone(), subject, Catalog::default(), detail);
            (wait.until_ready(observer.after(written.clone())).await, Some(written))
        }
        (Ok(Writes::Done(written)), None) => (Ok(Outcome::Success), Some(written)),
        (Ok(Writes::Stopped(obstacle)), _) => (Ok(output::fail(&obstacle)), None),
        (Err(error), _) => (Err(error), None),
    };
    match (result, way_back.zip(wait)) {
        (Ok(Outcome::Success), _) => Ok(output::print(&closing_words(&proposal, &notes)).map(|()| Outcome::Success)?),
        (result, Some((way_back, wait))) if written.is_some() || atomic::has_written(&proposal).await => {
            result.inspect_err(output::error).ok();
            way_back.take(&proposal, written.as_ref(), wait).await
        }
        (result, _) => result,
    }
}

/// Fails if the values do not render. Returns the notes of the package's charts.
async fn check_render(proposal: &Proposal) -> anyhow::Result<String> {
    if !proposal.spec.settings.values_from.is_empty() {
        return Ok(String::new());
    }
    match proposal.render().await.map_err(anyhow::Error::downcast::<NotBuilt>) {
        Ok(rendered) => Ok(rendered.notes),
        Err(Ok(why)) => {
            output::warn(&format!(
                "{why}
Only the controller will check the values, and no notes are shown."
            ));
            Ok(String::new())
        }
        Err(Err(error)) => Err(error),
    }
}

/// What to read once the install has succeeded.
fn closing_words(Proposal { takeover, parent, spec, .. }: &Proposal, notes: &str) -> String {
    match takeover {
        Some(_) => {
            let release = spec.settings.release_name.as_deref().unwrap_or(parent.wanted.name());
            let own = Some(parent.wanted.namespace()).filter(|name| !name.is_empty());
            let namespace = spec.settings.target_namespace.as_deref().or(own).unwrap_or("default");
            format!(
                "\nHelm still lists this release. Do not run `helm uninstall`, which would delete its objects.\n\
                 Once {} is ready, delete only Helm's record:\n  kubectl delete secret -n {namespace} -l {}\n",
                parent.wanted.id(),
                helm_release::selector(release)
            )
        }
        None if notes.trim().is_empty() => String::new(),
        None => format!("\nNOTES:\n{}\n", output::inert(notes.trim_matches('\n'))),
    }
}

fn check_replaceable(Proposal { bundle, bundle_spec, parent, .. }: &Proposal, force: bool) -> anyhow::Result<()> {
    for live in [&bundle.live, &parent.live].into_iter().flatten() {
        let hint =
            LocalMark::of(live).map_or("", |_| ". Without a controller, `rollcall uninstall --local` finishes that");
        ensure!(!live.is_terminating(), "{} is being deleted; try again when it is gone{hint}", live.id());
        if let Some(owner) = live.annotation(OWNER).and_then(ObjectId::decode).filter(|_| !force) {
            bail!("{} is a child of {owner}, which would undo this; change it there, or give --force", live.id());
        }
    }
    let Some(live) = bundle.live.as_ref().filter(|_| changes_source(bundle)) else { return Ok(()) };
    let source = &live["spec"]["source"];
    let is_upgrade = |present: Source| match (&present, &bundle_spec.source) {
        (Source::Helm(old), Source::Helm(new)) => old.is_same_chart(new),
        _ => present.is_inline(),
    };
    ensure!(
        force || decode(source).is_ok_and(is_upgrade),
        "bundle {} gets its packages from a {} source, which this would replace; give another --bundle, or --force",
        live.name(),
        source.as_object().and_then(|source| source.keys().next()).map_or("remote", String::as_str),
    );
    let total = live["status"]["parents"]["total"].as_u64().unwrap_or_default() as usize;
    let others = total.saturating_sub(parent.live.iter().len());
    if others > 0 {
        let how = if bundle_spec.rollout.is_some() { ", in stages" } else { "" };
        output::warn(&format!("this also changes {} of bundle {}{how}", count(others, "other parent"), live.name()));
    }
    Ok(())
}

/// A parent that waits for its stage takes changes to its own spec, so its new values would meet the old package.
fn check_stage(Proposal { bundle, bundle_spec, parent, spec, .. }: &Proposal) -> anyhow::Result<()> {
    let present = parent.live.as_ref().and_then(|live| ParentSpec::of(live).ok());
    let (Some(rollout), Some(present)) = (&bundle_spec.rollout, present) else { return Ok(()) };
    let at = rollout.stage_of(&decode(&parent.wanted["metadata"]["labels"]).unwrap_or_default());
    let Some(stage) = rollout.stages.get(at) else { return Ok(()) };
    let may_wait = at > 0 || stage.approval || stage.max_concurrent.is_some();
    ensure!(
        !(may_wait && changes_source(bundle) && present.values != spec.values),
        "{} gets the new package only in stage {}, and until then its new values would meet the old one; \
         change the package and the values in two installs, or give --force",
        parent.wanted.id(),
        stage.name
    );
    Ok(())
}
