//! Makes a command with `--local` wait until no other changes its parent.

use std::time::Duration;

use anyhow::Context;
use tokio::time::{Instant, sleep};

use crate::cli::installation::access;
use crate::cli::show::span;
use crate::cli::{namespace, output};
use crate::cluster::Cluster;
use crate::controller::ParentLock;
use crate::manifest::ObjectId;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The least time to wait, so that even a short --timeout outlasts the Lease of a command that was killed.
const MIN_TIMEOUT: Duration = ParentLock::DURATION.saturating_add(Duration::from_secs(5));

pub(super) enum Acquired {
    Lock(Box<ParentLock>),
    /// The cluster allows this user no Lease. `--local` serves such users too.
    Nothing,
    /// With the message that says who holds it.
    TimedOut(String),
}

/// `fenced` writes only while the lock is held.
pub(super) async fn acquire(
    fenced: &Cluster,
    id: &ObjectId,
    is_admin: bool,
    timeout: Duration,
) -> anyhow::Result<Acquired> {
    let unlocked = |why: String| {
        output::warn(&format!("{id} is not locked, so run no other command with --local for it meanwhile: {why}"));
        Ok(Acquired::Nothing)
    };
    if !is_admin {
        let missing = super::lacking(fenced, access::to_lock(ParentLock::namespace(id))).await?;
        if !missing.is_empty() {
            return unlocked(format!("you may not {}", missing.join(", ")));
        }
    }
    let (mut lock, timeout) = (ParentLock::new(fenced, id), timeout.max(MIN_TIMEOUT));
    let (deadline, mut named, mut has_namespace) = (Instant::now() + timeout, None, false);
    loop {
        let is_late = Instant::now() >= deadline;
        match lock.try_acquire().await {
            Ok(None) => return Ok(Acquired::Lock(lock.into())),
            Ok(Some(holder)) if is_late => {
                return Ok(Acquired::TimedOut(format!(
                    "timed out after {}, and nothing was changed: another command, {holder}, is still changing {id}; \
                     wait for it, or stop it",
                    span(timeout)
                )));
            }
            Ok(Some(holder)) if named.as_ref() == Some(&holder) => {}
            Ok(Some(holder)) => {
                output::note(&output::inert(&format!(
                    "Waiting for another command, {holder}, that is changing {id}. If it was killed, this takes {}.",
                    span(ParentLock::DURATION)
                )));
                named = Some(holder);
            }
            Err(error) if error.is_not_found() && !has_namespace => {
                namespace::ensure_exists(fenced, ParentLock::namespace(id)).await?;
                has_namespace = true;
                continue;
            }
            Err(error) if !error.is_transient() && error.code() != Some(409) => {
                return unlocked(error.to_string());
            }
            Err(error) if is_late => return Err(error).with_context(|| format!("cannot lock {id}")),
            Err(_) => {}
        }
        sleep(RETRY_INTERVAL).await;
    }
}
