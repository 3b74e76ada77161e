//! `rollcall rollback`

use anyhow::{Context, anyhow, ensure};
use serde_json::{Value, json};

use super::Outcome;
use super::connection::Connection;
use super::local::Local;
use super::target::{ParentName, Target};
use super::wait::{Wait, Waiting};
use crate::api::Status;
use crate::api::history::{self, HistoryEntry};
use crate::stored;

/// Go back to an earlier render, and wait until it is ready
///
/// Sets rollbackTo. The parent then holds that render, whatever its bundle and
/// its values say, until the next `install` or `rollback --clear`. Going back
/// changes nothing that is kept, and runs no Job or hook.
#[derive(clap::Args)]
#[command(verbatim_doc_comment, after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(flatten)]
    parent: ParentName,
    /// A render from `history` [default: the last Ready one before that which runs]
    number: Option<i64>,
    /// Remove rollbackTo, so that the parent follows its spec again
    #[arg(long, conflicts_with = "number")]
    clear: bool,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    local: Local,
    #[command(flatten)]
    connection: Connection,
}

const EXAMPLES: &str = "\
Examples:
  rollcall rollback shop -n shop           To the last render that was Ready
  rollcall rollback ar/shop 3 -n shop      To render 3
  rollcall rollback shop --clear -n shop   Forward again, to what the spec says";

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let wait = args.waiting.start()?;
    let target = args.parent.find(&args.connection).await?;
    args.local.with(target, wait, async |target, wait| roll_back(&args, target, wait).await).await
}

async fn roll_back(args: &Args, mut target: Target, wait: Option<Wait>) -> anyhow::Result<Outcome> {
    target.ensure_staying()?;
    let (id, settings, status) = (target.id(), target.spec()?.settings, target.status());
    if args.clear {
        ensure!(settings.rollback_to.is_some(), "{id} has no rollbackTo, so there is nothing to clear");
        target.configure(json!({"rollbackTo": null}), Value::Null).await?;
        target.announce("follows its spec again")?;
    } else {
        ensure!(!settings.suspend, "{id} is suspended, so it would not go back; run `rollcall resume` first");
        let entry = match args.number {
            Some(number) => restorable(&target, &status, number)?,
            None => {
                ensure_history(&target, &status)?;
                earlier_ready(&status).with_context(|| {
                    format!("{id} has no stored render that was Ready before the one that runs; {CHOOSE}")
                })?
            }
        };
        target.configure(json!({"rollbackTo": entry.number}), Value::Null).await?;
        target.announce(&format!("goes back to {entry}"))?;
    }
    match wait {
        Some(wait) => wait.until_ready(target.observer()).await,
        None => Ok(Outcome::Success),
    }
}

const CHOOSE: &str = "`rollcall history` lists those that it has";

fn ensure_history(target: &Target, status: &Status) -> anyhow::Result<()> {
    let way_out = "from now on it can keep one, with `history: 10` or `rollcall install --history 10`";
    ensure!(!status.history.is_empty(), "{} has no history to go back in; {way_out}", target.id());
    Ok(())
}

/// The entry of this number, if the parent can go back to it.
pub(super) fn restorable<'a>(target: &Target, status: &'a Status, number: i64) -> anyhow::Result<&'a HistoryEntry> {
    ensure_history(target, status)?;
    stored::find_entry(status, number).map_err(|why| anyhow!("{}: {why}; {CHOOSE}", target.id()))
}

fn is_good(entry: &&HistoryEntry) -> bool {
    entry.stored && entry.outcome == history::Outcome::Ready
}

fn running(status: &Status) -> Option<&HistoryEntry> {
    status.history.iter().find(|entry| Some(entry.number) == status.current_render)
}

/// The last stored render that was Ready before the one that runs.
fn earlier_ready(status: &Status) -> Option<&HistoryEntry> {
    let (running, good) = (running(status)?, || status.history.iter().filter(is_good));
    // After an earlier rollback, the fallback is not the next lower number.
    good().find(|it| Some(it.number) == running.fallback).or_else(|| good().find(|it| it.number < running.number))
}

/// What to go back to if the next change fails.
pub(super) fn last_ready(status: &Status) -> Option<&HistoryEntry> {
    running(status).filter(is_good).or_else(|| earlier_ready(status))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::decode;
    use crate::testing::yaml;

    #[test]
    fn the_default_is_the_last_stored_render_that_ran_and_was_ready() {
        let history = "[{number: 6, outcome: Failed, stored: true, fallback: 2},
            {number: 5, outcome: Ready, stored: true, fallback: 4}, {number: 4, outcome: Ready, fallback: 2},
            {number: 3, outcome: Failed, stored: true, fallback: 2}, {number: 2, outcome: Ready, stored: true}]";
        for (current, earlier, last) in [(6, Some(2), Some(2)), (5, Some(2), Some(5)), (2, None, Some(2))] {
            let status: Status = decode(&yaml(&format!("{{currentRender: {current}, history: {history}}}"))).unwrap();
            let found = [earlier_ready(&status), last_ready(&status)].map(|entry| entry.map(|it| it.number));
            assert_eq!(found, [earlier, last], "{current}");
        }
    }
}
