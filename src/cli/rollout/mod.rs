//! `rollcall rollout`

mod stages;

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use jiff::Timestamp;
use serde_json::json;

use super::connection::Connection;
use super::observe::Revision;
use super::show::Screen;
use super::target::{BundleName, CONTROLLER_TIMEOUT, Target};
use super::wait::NO_ANSWER;
use super::{Outcome, output};
use crate::api::RETRY_ANNOTATION;
use crate::api::history::abbreviate;
use crate::api::rollout::{ABORT_ANNOTATION, APPROVE_ANNOTATION, RolloutPhase, RolloutSpec, RolloutStatus, Stage};
use crate::manifest::{Object, decode};
use crate::rollout::recorded;

const REDRAW_INTERVAL: Duration = Duration::from_secs(1);

/// Follow and steer a bundle's change through its stages
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  rollcall rollout status shop
  rollcall rollout approve shop production --revision $(git rev-parse HEAD)
  rollcall rollout abort shop";

#[derive(clap::Subcommand)]
enum Command {
    /// Draw the stages with their progress
    ///
    /// On a terminal it follows the rollout until that is done or has stopped.
    /// Exits with 0 if it is done, and with 1 if not.
    #[command(verbatim_doc_comment)]
    Status {
        #[command(flatten)]
        bundle: BundleName,
        /// Print once, on a terminal too
        #[arg(long)]
        once: bool,
        #[command(flatten)]
        connection: Connection,
    },
    /// Let a stage start on the change that is under way
    ///
    /// An approval holds for that one stage and change. It may be given before the
    /// stage's turn.
    #[command(verbatim_doc_comment)]
    Approve {
        #[command(flatten)]
        bundle: BundleName,
        /// The stage [default: the one that waits, or else the next that will]
        stage: Option<String>,
        /// Refuse unless the change is this commit or digest
        #[arg(long, value_name = "REVISION")]
        revision: Option<Revision>,
        #[command(flatten)]
        connection: Connection,
    },
    /// Let the present stage pass although none of its parents is Ready on the change
    Skip {
        #[command(flatten)]
        bundle: BundleName,
        #[command(flatten)]
        connection: Connection,
    },
    /// Go on with a rollout that has stopped, and try its failed parents again
    Retry {
        #[command(flatten)]
        bundle: BundleName,
        #[command(flatten)]
        connection: Connection,
    },
    /// Stop a rollout, and take back the parents that have moved
    Abort {
        #[command(flatten)]
        bundle: BundleName,
        #[command(flatten)]
        connection: Connection,
    },
}

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let (Command::Status { bundle, connection, .. }
    | Command::Approve { bundle, connection, .. }
    | Command::Skip { bundle, connection }
    | Command::Retry { bundle, connection }
    | Command::Abort { bundle, connection }) = &args.command;
    let mut target = bundle.find(connection).await?;
    spec_of(&target)?;
    // Before that, the status is of the change before.
    if !target.until(CONTROLLER_TIMEOUT, Target::is_observed).await? {
        return Ok(output::fail(NO_ANSWER));
    }
    let (name, RolloutStatus { phase, .. }) = (target.live.name().to_owned(), status_of(&target));
    match args.command {
        Command::Status { once, .. } => show(target, once).await,
        Command::Approve { stage, revision, .. } => approve(target, stage.as_deref(), revision.as_ref()).await,
        Command::Skip { .. } => skip(target).await,
        Command::Retry { .. } => {
            ensure!(phase.is_stopped(), "the rollout of bundle {name} is {phase:?}, so there is nothing to retry");
            steer(target, RETRY_ANNOTATION, |status| status.last_handled_retry).await
        }
        Command::Abort { .. } => {
            let is_over = matches!(phase, RolloutPhase::Done | RolloutPhase::RolledBack);
            ensure!(!is_over, "the rollout of bundle {name} is {phase:?}, so there is nothing to abort");
            steer(target, ABORT_ANNOTATION, |status| status.last_handled_abort).await
        }
    }
}

fn spec_of(target: &Target) -> anyhow::Result<RolloutSpec> {
    let (name, spec) = (target.live.name(), decode::<Option<RolloutSpec>>(&target.live["spec"]["rollout"]));
    spec.map_err(|error| anyhow!("bundle {name}: spec.rollout.{error}"))?.with_context(|| {
        format!(
            "bundle {name} has no spec.rollout, so a change reaches all at once; `rollcall wait ab/{name}` follows it"
        )
    })
}

fn status_of(target: &Target) -> RolloutStatus {
    recorded(&target.bundle_status())
}

fn drawing(target: &Target) -> anyhow::Result<String> {
    let (spec, bundle) = (spec_of(target)?, target.bundle_status());
    Ok(stages::draw(target.live.name(), &spec, &bundle, Timestamp::now(), output::width()))
}

async fn show(mut target: Target, once: bool) -> anyhow::Result<Outcome> {
    let is_over = |phase: RolloutPhase| phase == RolloutPhase::Done || phase.is_stopped();
    if let Some(mut screen) = Screen::stdout().filter(|_| !once) {
        while !is_over(status_of(&target).phase) {
            screen.draw(&drawing(&target)?);
            tokio::time::sleep(REDRAW_INTERVAL).await;
            match target.refresh().await {
                Ok(exists) => ensure!(exists, "{} has been deleted", target.id()),
                Err(error) => {
                    screen.draw("");
                    output::warn(&format!("{error}; still trying"));
                }
            }
        }
        // The screen cuts what does not fit, and the result must be whole.
        screen.draw("");
    }
    output::print(&drawing(&target)?)?;
    Ok((status_of(&target).phase == RolloutPhase::Done).into())
}

/// Makes a request, and shows where the rollout stands once the controller has acted on it.
async fn steer(mut target: Target, annotation: &str, handled: fn(RolloutStatus) -> String) -> anyhow::Result<Outcome> {
    target.request(annotation).await?;
    if !target.until(CONTROLLER_TIMEOUT, |it| it.has_handled(annotation, &handled(status_of(it)))).await? {
        return Ok(output::fail(NO_ANSWER));
    }
    output::print(&drawing(&target)?)?;
    Ok(Outcome::Success)
}

async fn approve(mut target: Target, stage: Option<&str>, revision: Option<&Revision>) -> anyhow::Result<Outcome> {
    let (spec, status) = (spec_of(&target)?, status_of(&target));
    let change = stages::change(&target.bundle_status(), &status).to_owned();
    let context = || format!("cannot approve the rollout of bundle {}", target.live.name());
    if let Some(revision) = revision {
        let offers = &status.to_offers;
        let mut known = offers.source_revisions.values().chain(offers.revisions.values()).chain([&status.to]);
        ensure!(known.any(|it| revision.is(it)), "{}: it is of {}, not of {revision}", context(), abbreviate(&change));
    }
    let stage = stage_to_approve(&spec, &status, stage).with_context(context)?;
    add_approval(&mut target, &stage.approval_of(&status.to), &status.to).await?;
    target.announce(&format!("may go on to stage {} with {}", stage.name, abbreviate(&change)))?;

    let still_waits = |now: RolloutStatus| {
        now.phase == RolloutPhase::AwaitingApproval && now.stage == stage.name && now.to == status.to
    };
    let has_started = target.until(CONTROLLER_TIMEOUT, |it| !still_waits(status_of(it))).await?;
    Ok(if has_started { Outcome::Success } else { output::fail(NO_ANSWER) })
}

async fn skip(mut target: Target) -> anyhow::Result<Outcome> {
    let (spec, status, name) = (spec_of(&target)?, status_of(&target), target.live.name());
    let stage = spec.stages.iter().find(|it| it.name == status.stage && status.phase == RolloutPhase::Progressing);
    let stage = stage
        .with_context(|| format!("the rollout of bundle {name} is {:?}, so there is nothing to skip", status.phase))?;
    add_approval(&mut target, &stage.skip_of(&status.to), &status.to).await?;
    target.announce(&format!("may pass stage {} with no parent that is Ready on the change", stage.name))?;
    Ok(Outcome::Success)
}

async fn add_approval(target: &mut Target, new: &str, revision: &str) -> anyhow::Result<()> {
    let approvals = with_approval(target.live.annotation(APPROVE_ANNOTATION).unwrap_or_default(), new, revision);
    target.patch(&json!({"metadata": {"annotations": {APPROVE_ANNOTATION: approvals}}})).await?;
    Ok(())
}

fn stage_to_approve<'a>(
    spec: &'a RolloutSpec,
    status: &RolloutStatus,
    name: Option<&str>,
) -> anyhow::Result<&'a Stage> {
    ensure!(status.phase != RolloutPhase::Done, "no change is under way");
    ensure!(!status.phase.is_stopped(), "it is {:?}; fix the bundle, or run `rollcall rollout retry`", status.phase);
    let has_started = |stage: &Stage| {
        status.passed.contains(&stage.name) || (stage.name == status.stage && !status.admitted.is_empty())
    };
    let Some(name) = name else {
        let next = spec.stages.iter().find(|stage| stage.approval && !has_started(stage));
        return next.context("no stage that is still to come needs an approval");
    };
    match spec.stages.iter().find(|stage| stage.name == name) {
        Some(stage) if stage.approval => Ok(stage),
        Some(_) => bail!("stage {name} needs no approval"),
        None => {
            let names = Vec::from_iter(spec.stages.iter().map(|stage| stage.name.as_str()));
            bail!("it has no stage {name}, only {}", names.join(", "))
        }
    }
}

/// The annotation with this approval added. Those of other revisions go, or it would grow with every change.
fn with_approval(present: &str, new: &str, revision: &str) -> String {
    let is_kept = |entry: &&str| *entry != new && entry.split_once('@').is_some_and(|(_, of)| of == revision);
    Vec::from_iter(present.split(',').map(str::trim).filter(is_kept).chain([new])).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn an_approval_is_for_the_next_stage_that_needs_one() {
        let spec = decode(&yaml("stages: [{name: a}, {name: b, approval: true}, {name: c, approval: true}]")).unwrap();
        for (status, name, expected) in [
            ("{phase: Soaking, stage: a, admitted: '*'}", None, "b"),
            ("{phase: AwaitingApproval, stage: b, passed: [a]}", None, "b"),
            ("{phase: Progressing, stage: b, passed: [a], admitted: '*'}", None, "c"),
            ("{phase: Progressing, stage: c, passed: [a, b], admitted: '*'}", None, "no stage that is still"),
            ("{phase: Progressing, stage: a}", Some("c"), "c"),
            ("{phase: Progressing, stage: a}", Some("a"), "stage a needs no approval"),
            ("{phase: Progressing, stage: a}", Some("d"), "it has no stage d, only a, b, c"),
            ("{phase: Halted, stage: a}", None, "it is Halted"),
            ("{phase: Done}", Some("b"), "no change is under way"),
        ] {
            let found = stage_to_approve(&spec, &decode(&yaml(status)).unwrap(), name);
            let found = found.map_or_else(|error| error.to_string(), |stage| stage.name.clone());
            assert!(found.starts_with(expected), "{status} {name:?}: {found}");
        }
    }

    #[test]
    fn approvals_of_other_revisions_are_dropped() {
        let stage = Stage { name: "c".to_owned(), ..Stage::default() };
        for (present, expected) in [("", "c@new"), ("b@old, b@new,junk", "b@new,c@new"), ("c@new", "c@new")] {
            assert_eq!(with_approval(present, &stage.approval_of("new"), "new"), expected);
        }
    }
}
