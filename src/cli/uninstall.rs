//! `rollcall uninstall`

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::connection::Connection;
use super::installation::leader;
use super::local::Local;
use super::observe::Node;
use super::output::{self, inert};
use super::show::{self, Progress, span};
use super::target::{ParentName, Target};
use super::wait::Timeout;
use super::{Outcome, diff};
use crate::api::parent::DeletionPolicy;
use crate::api::{BUNDLE, CLUSTER_RELEASE, GROUP, RELEASE};
use crate::apply::{self, Action, Effect};
use crate::cluster::{self, Discovery, Query, Resource};
use crate::manifest::policy::OWNER;
use crate::manifest::{Object, ObjectId};
use crate::plan::hook::HookPhases;
use crate::reconcile::Parent;
use crate::stored::{self, Read, RenderContent, RenderSummary, Storage, Subject};

/// How often a delete is sent again because the controller wrote a status in between.
const ATTEMPTS: usize = 10;

/// Delete a parent, after showing what goes and what is kept
///
/// Asks first on a terminal, and needs --yes anywhere else. Then it waits until
/// the parent has gone, and says what holds it up. The bundle stays.
#[derive(clap::Args)]
#[command(verbatim_doc_comment, after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(flatten)]
    parent: ParentName,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Only show what would go
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    timeout: Timeout,
    /// Do not wait for the parent to go
    #[arg(long, display_order = 101)]
    no_wait: bool,
    #[command(flatten)]
    local: Local,
    #[command(flatten)]
    connection: Connection,
}

const EXAMPLES: &str = "\
Examples:
  rollcall uninstall shop -n shop --dry-run
  rollcall uninstall ar/shop -n shop --yes";

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let target = args.parent.find(&args.connection).await?;
    let (id, parent) = (target.id(), target.parent().await?);
    match apply::preview_uninstall(&target.cluster, &Discovery::new(target.cluster.clone()), &parent).await {
        Ok(effects) => {
            show_plan(&effects, &delete_hooks(&target, &parent, &args.local.state_namespace(&target.live)).await)?
        }
        Err(error) if args.dry_run => return Err(error.into()),
        // Someone who may delete the parent need not be allowed to see its children.
        Err(error) => output::warn(&format!("what would go cannot be shown: {error}")),
    }
    if let Some(owner) = target.live.annotation(OWNER).and_then(ObjectId::decode) {
        output::warn(&format!("{id} is a child of {owner}, which will create it again"));
    }
    if args.dry_run {
        return Ok(Outcome::Success);
    }
    if !target.live.is_terminating() && !args.yes && !confirm(&id)? {
        return Ok(output::fail("nothing was deleted"));
    }
    args.local
        .without_refresh(target, args.timeout.timeout, async |target| {
            uninstall(&args, target, &parent.spec.bundle).await
        })
        .await
}

async fn uninstall(args: &Args, mut target: Target, bundle: &str) -> anyhow::Result<Outcome> {
    if !target.live.is_terminating() {
        delete(&mut target).await?;
    }
    if args.no_wait {
        target.announce("is being deleted")?;
        return Ok(Outcome::Success);
    }
    let outcome = until_gone(&mut target, args.timeout.timeout).await?;
    if outcome == Outcome::Success && is_unused(&target, bundle).await.unwrap_or_default() {
        let advice =
            format!("Bundle {bundle} has no parent left. To delete it:\n  kubectl delete addonbundle {bundle}");
        output::note(&inert(&advice));
    }
    Ok(outcome)
}

fn show_plan(effects: &[Effect], hooks: &[String]) -> std::io::Result<()> {
    let (kept, deleted): (Vec<&Effect>, Vec<_>) = effects.iter().partition(|effect| effect.action == Action::Keep);
    for (word, style, effects) in [("delete", output::BAD, &deleted), ("keep", output::CAUTION, &kept)] {
        for Effect { id, message, .. } in effects {
            output::print(&diff::heading(style, word, &id.to_string(), message))?;
        }
    }
    hooks.iter().for_each(|hook| output::note(&format!("Would run the {}", inert(hook))));
    output::note(&format!("{} to delete, {} to keep.", deleted.len(), kept.len()));
    Ok(())
}

/// One line for each hook that the controller would run.
async fn delete_hooks(target: &Target, parent: &Parent, state_namespace: &str) -> Vec<String> {
    if parent.deletion_policy() == DeletionPolicy::Orphan {
        return Vec::new();
    }
    let (storage, subject) = (Storage::new(target.cluster.clone(), state_namespace), Subject::Render(target.id()));
    let hooks = match storage.read::<RenderSummary, RenderContent>(&subject).await {
        Ok(Read::Found(_, _, content)) => content.delete_hooks,
        Ok(Read::Absent | Read::Damaged(_)) => Vec::new(),
        Err(error) => {
            let why =
                if let stored::Error::Forbidden(_) = error { "you may not".to_owned() } else { error.to_string() };
            output::warn(&format!("a chart's delete hooks are not shown: cannot read {state_namespace}: {why}"));
            Vec::new()
        }
    };
    let lines = HookPhases::DELETE.both().into_iter().flat_map(|phase| {
        let of_phase = hooks.iter().filter(move |hook| phase.includes(hook));
        of_phase.map(move |hook| format!("{} hook: {}", phase.name(), hook.id()))
    });
    lines.collect()
}

fn confirm(id: &ObjectId) -> anyhow::Result<bool> {
    let can_ask = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    ensure!(can_ask, "there is no terminal to ask on, so nothing was deleted; give --yes");
    console::Term::stderr().write_str(&inert(&format!("Uninstall {id}? [y/N] ")))?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Deletes the parent, unless its spec is no longer the one whose plan was shown.
async fn delete(target: &mut Target) -> anyhow::Result<()> {
    let (id, shown) = (target.id(), target.live.generation());
    let mut attempts = 1;
    loop {
        match target.cluster.delete(&target.resource, &target.live).await {
            Err(error) if error.is_conflict() && attempts < ATTEMPTS => attempts += 1,
            answer => return answer.map(drop).with_context(|| format!("cannot delete {id}")),
        }
        let is_same = target.refresh().await? && target.live.generation() == shown;
        ensure!(is_same, "{id} has changed meanwhile, so nothing was deleted; run this again");
    }
}

async fn until_gone(target: &mut Target, timeout: Duration) -> anyhow::Result<Outcome> {
    let (started, mut observer, mut progress) = (Instant::now(), target.observer(), Progress::new());
    let mut latest = Vec::new();
    let follow = async {
        loop {
            // Before the parent, so that a tree in which it is missing is never shown.
            let nodes = observer.read_cached().await;
            if let Ok(false) = target.refresh().await {
                return;
            }
            if let Ok(nodes) = nodes {
                if nodes.iter().all(Node::awaits_controller)
                    && let Some(advice) = leader::advice_if_absent(&target.cluster, started).await
                {
                    progress.clear();
                    output::note(advice);
                }
                progress.show(&nodes);
                latest = nodes;
            }
            observer.changed().await;
        }
    };
    let is_gone = timeout_at(started + timeout, follow).await.is_ok() || !target.refresh().await?;
    drop(progress);
    if is_gone {
        let (mark, id) = (output::paint(output::GOOD, "✓"), inert(&target.id().to_string()));
        output::print(&format!("{mark} {id} is uninstalled ({})\n", span(started.elapsed())))?;
        return Ok(Outcome::Success);
    }
    let nodes = observer.read_live().await.unwrap_or(latest);
    output::print(&show::tree(&show::abnormal(&nodes), Timestamp::now(), output::width()))?;
    Ok(output::fail(&format!("timed out after {}: {} is still being deleted", span(timeout), target.id())))
}

/// Whether the bundle exists and has no parent. Its own count may lag, so the parents are listed.
async fn is_unused(Target { cluster, resource, .. }: &Target, bundle: &str) -> Result<bool, cluster::Error> {
    if bundle.is_empty() {
        return Ok(false);
    }
    let is_own_kind = resource.kind.group != GROUP;
    let kinds =
        if is_own_kind { vec![resource.clone()] } else { [RELEASE, CLUSTER_RELEASE].map(Resource::of_rollcall).into() };
    let mut is_used = false;
    for kind in kinds {
        let check = |raw: cluster::Raw| is_used |= is_own_kind || kind.parse(&raw.text)["spec"]["bundle"] == *bundle;
        cluster.list(&Query::new(&kind, ""), check).await?;
    }
    let live: Option<Value> = cluster.read(&Resource::of_rollcall(BUNDLE), "", bundle).await?;
    Ok(!is_used && live.is_some_and(|live| !live.is_terminating()))
}
