//! `rollcall rotate`

use anyhow::{bail, ensure};

use super::connection::Connection;
use super::local::Local;
use super::target::{CONTROLLER_TIMEOUT, ParentName, Target};
use super::wait::{NO_ANSWER, Wait, Waiting};
use super::{Outcome, output};
use crate::api::parent::ROTATE_ANNOTATION_PREFIX;

/// Make a generated value anew, and wait until the parent is ready with it
///
/// Every child that has the value is updated. The old one cannot be brought
/// back, and a database is not told of its new password.
#[derive(clap::Args)]
#[command(verbatim_doc_comment, after_help = "Examples:\n  rollcall rotate shop dbPassword -n shop")]
pub(super) struct Args {
    #[command(flatten)]
    parent: ParentName,
    /// The values, by their names under `generated` in rollcall.yaml
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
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
    args.local.with(target, wait, async |target, wait| rotate(&args, target, wait).await).await
}

async fn rotate(args: &Args, mut target: Target, wait: Option<Wait>) -> anyhow::Result<Outcome> {
    target.ensure_staying()?;
    let (id, generated) = (target.id(), target.status().generated);
    ensure!(!generated.is_empty(), "{id} has no generated values");
    if let Some(name) = args.names.iter().find(|name| !generated.contains_key(*name)) {
        bail!("{id} has no generated value {name}; it has: {}", Vec::from_iter(generated.into_keys()).join(", "));
    }
    target.ensure_follows_spec("nothing would change")?;
    let annotation = |name: &str| format!("{ROTATE_ANNOTATION_PREFIX}{name}");
    for name in &args.names {
        target.request(&annotation(name)).await?;
    }
    target.announce(&format!("is to get a new {}", args.names.join(" and ")))?;
    let Some(wait) = wait else { return Ok(Outcome::Success) };

    // Until then, Ready is about the old value.
    let is_stored = |it: &Target| {
        let generated = it.status().generated;
        args.names.iter().all(|name| generated.get(name).is_some_and(|last| it.has_handled(&annotation(name), last)))
    };
    if target.until(wait.timeout.max(CONTROLLER_TIMEOUT), is_stored).await? {
        return wait.until_ready(target.observer()).await;
    }
    let why = match target.status().ready().filter(|ready| !ready.is_true()) {
        Some(ready) => format!("the new value is not stored yet; {id} says: {}", ready.message),
        None => NO_ANSWER.to_owned(),
    };
    Ok(output::fail(&why))
}
