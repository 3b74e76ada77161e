//! `rollcall retry`

use super::connection::Connection;
use super::local::Local;
use super::target::{CONTROLLER_TIMEOUT, ParentName, Target};
use super::wait::{NO_ANSWER, Wait, Waiting};
use super::{Outcome, output};
use crate::api::RETRY_ANNOTATION;

/// Try a failed render again, and wait until it is ready
///
/// The controller never does that by itself while the package and the values
/// stay the same. Failed Jobs and hooks run again, and the deadline starts anew.
#[derive(clap::Args)]
#[command(verbatim_doc_comment, after_help = "Examples:\n  rollcall retry shop -n shop")]
pub(super) struct Args {
    #[command(flatten)]
    parent: ParentName,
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
    args.local.with(target, wait, async |target, wait| retry(target, wait).await).await
}

async fn retry(mut target: Target, wait: Option<Wait>) -> anyhow::Result<Outcome> {
    target.ensure_staying()?;
    target.ensure_follows_spec("nothing would be tried")?;
    let id = target.id();
    target.request(RETRY_ANNOTATION).await?;
    target.announce("is to be tried again")?;
    let Some(wait) = wait else { return Ok(Outcome::Success) };

    // Until then, the status is that of the failure.
    let is_handled = |it: &Target| it.has_handled(RETRY_ANNOTATION, &it.status().last_handled_retry);
    if target.until(wait.timeout.max(CONTROLLER_TIMEOUT), is_handled).await? {
        return wait.until_ready(target.observer()).await;
    }
    let status = target.status();
    let why = match status.ready().filter(|ready| !ready.is_true()) {
        Some(ready) => format!("the controller has not begun the retry; {id} still says: {}", ready.message),
        None => NO_ANSWER.to_owned(),
    };
    Ok(output::fail(&why))
}
