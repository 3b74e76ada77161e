//! `rollcall suspend`

use serde_json::json;

use super::connection::Connection;
use super::local::Local;
use super::target::{CONTROLLER_TIMEOUT, ParentName, Target};
use super::wait::NO_ANSWER;
use super::{Outcome, output};
use crate::api::parent::PAUSED;

/// Stop applying, repairing and pruning a parent's children
///
/// Health is still reported. Returns once the controller has taken note, so a
/// change that you then make by hand stays, until `resume`.
#[derive(clap::Args)]
#[command(verbatim_doc_comment, after_help = "Examples:\n  rollcall suspend shop -n shop")]
pub(super) struct Args {
    #[command(flatten)]
    parent: ParentName,
    /// Do not wait for the controller
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    local: Local,
    #[command(flatten)]
    connection: Connection,
}

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let target = args.parent.find(&args.connection).await?;
    args.local.without_refresh(target, CONTROLLER_TIMEOUT, async |target| suspend(target, args.no_wait).await).await
}

async fn suspend(mut target: Target, no_wait: bool) -> anyhow::Result<Outcome> {
    target.ensure_staying()?;
    // With the mark of an interrupted install, the next one would resume it.
    target.configure(json!({"suspend": true}), json!({PAUSED: null})).await?;
    target.announce("is suspended")?;
    if no_wait || target.until(CONTROLLER_TIMEOUT, Target::is_observed).await? {
        return Ok(Outcome::Success);
    }
    Ok(output::fail(NO_ANSWER))
}
