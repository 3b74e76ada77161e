//! `rollcall resume`

use anyhow::ensure;
use serde_json::json;

use super::Outcome;
use super::connection::Connection;
use super::local::Local;
use super::target::{ParentName, Target};
use super::wait::{Wait, Waiting};
use crate::api::parent::PAUSED;
use crate::manifest::Object;

/// Resume a suspended parent, and wait until it is ready
///
/// Whatever has changed meanwhile is applied, and drift is repaired.
#[derive(clap::Args)]
#[command(verbatim_doc_comment, after_help = "Examples:\n  rollcall resume shop -n shop")]
pub(super) struct Args {
    #[command(flatten)]
    parent: ParentName,
    /// Resume it even if an interrupted install has suspended it
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    local: Local,
    #[command(flatten)]
    connection: Connection,
}

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let wait = args.waiting.start()?;
    let target = args.parent.find(&args.connection).await?;
    args.local.with(target, wait, async |target, wait| resume(&args, target, wait).await).await
}

async fn resume(args: &Args, mut target: Target, wait: Option<Wait>) -> anyhow::Result<Outcome> {
    target.ensure_staying()?;
    if target.spec()?.settings.suspend {
        ensure!(
            args.force || target.live.annotation(PAUSED).is_none(),
            "an install suspended {} and did not finish, so its new package may meet its old values; \
             run that install again, or give --force",
            target.id()
        );
        target.configure(json!({"suspend": null}), json!({PAUSED: null})).await?;
        target.announce("is resumed")?;
    } else {
        target.announce("is not suspended")?;
    }
    match wait {
        Some(wait) => wait.until_ready(target.observer()).await,
        None => Ok(Outcome::Success),
    }
}
