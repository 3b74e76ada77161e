//! `rollcall fetch`

use super::connection::Connection;
use super::show::span;
use super::target::{BundleName, Target};
use super::wait::Timeout;
use super::{Outcome, output};
use crate::api::bundle::FETCH_ANNOTATION;
use crate::api::{Condition, READY};
use crate::status::bundle::SourceFault;

/// Have the controller fetch a bundle's source now
///
/// Prints the commit or the digest that it found. Exits with 1 if the source
/// does not load. It does not wait for the parents: `wait --revision` does.
#[derive(clap::Args)]
#[command(verbatim_doc_comment, after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(flatten)]
    bundle: BundleName,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    connection: Connection,
}

const EXAMPLES: &str = "\
Examples:
  git push && rollcall fetch shop
  rollcall wait ab/shop --revision $(git rev-parse HEAD)";

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let (mut target, Timeout { timeout }) = (args.bundle.find(&args.connection).await?, args.timeout);
    target.request(FETCH_ANNOTATION).await?;
    let is_fetched =
        |it: &Target| it.is_observed() && it.has_handled(FETCH_ANNOTATION, &it.bundle_status().last_handled_fetch);
    if !target.until(timeout, is_fetched).await? {
        let why = "the source is slow, or no controller runs";
        return Ok(output::fail(&format!("{} was not fetched within {}: {why}", target.id(), span(timeout))));
    }
    let status = target.bundle_status();
    let broken = Condition::find(&status.conditions, READY).filter(|ready| !ready.is_true());
    let revision = if status.source_revision.is_empty() { &status.revision } else { &status.source_revision };
    // A source that did not answer still shows what it gave before.
    if !revision.is_empty() && broken.is_none_or(|broken| !SourceFault::keeps_earlier_offer(&broken.reason)) {
        target.announce(&format!("is at {revision}"))?;
    }
    Ok(broken.map_or(Outcome::Success, |it| output::fail(&format!("{}: {}", it.reason, it.message))))
}
