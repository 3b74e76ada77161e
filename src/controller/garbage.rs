//! Deletes the stored records that nothing refers to. One normally goes with its parent, so this is for those whose
//! parent or bundle vanished unseen, and for the chunks of a write that was cut short.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::sleep;

use super::context::{Context, Packages};
use crate::backoff::Backoff;
use crate::manifest::ObjectId;
use crate::package::Package;
use crate::reconcile::status_of;
use crate::stored::{Error, Listed, Subject};

const INTERVAL: Duration = Duration::from_secs(600);
/// No write that is still under way has chunks this old.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_hours(1);

/// Collects at the start, and then at an interval for as long as there are records.
pub(super) async fn collect(context: Arc<Context>) {
    if let Packages::Embedded(addon) = &context.packages
        && !addon.repository.versions.iter().flat_map(|version| &version.package).any(Package::has_builds)
    {
        // Such an operator needs no right to the state namespace, until a parent asks for a history.
        context.storage.assume_empty();
        until_any_record(&context).await;
    }
    if context.shard.only.is_some() {
        // Its reconciles need the listing, but the other parents' records are not its business.
        list(&context).await;
        return;
    }
    // While the controller runs, a record must be unused twice in a row: a restore may create it before its parent.
    let mut unused_before: Option<HashSet<String>> = None;
    loop {
        let listed = list(&context).await;
        context.until_caches_synced().await;
        let mut unused = HashSet::new();
        for secret in &listed {
            let is_abandoned = !secret.is_head
                && !listed.iter().any(|head| head.refers_to(secret))
                && Timestamp::now().duration_since(secret.created) > ABANDONED_AFTER;
            let name = secret.subject.name();
            let is_unused =
                unused.contains(&name) || is_dropped(&context, secret) || is_gone(&context, &secret.subject).await;
            if is_abandoned || (is_unused && unused_before.as_ref().is_none_or(|before| before.contains(&name))) {
                match context.storage.delete(secret).await {
                    Ok(()) => tracing::info!(record = name, "deleted stored state that nothing refers to"),
                    Err(error) => tracing::warn!(record = name, %error, "cannot delete stored state"),
                }
            }
            unused.extend(is_unused.then_some(name));
        }
        unused_before = Some(unused);
        sleep(INTERVAL).await;
        until_any_record(&context).await;
    }
}

async fn until_any_record(context: &Context) {
    while !context.storage.has_seen_any() {
        sleep(INTERVAL).await;
    }
}

async fn list(context: &Context) -> Vec<Listed> {
    let mut backoff = Backoff::default();
    loop {
        match context.storage.list().await {
            Ok(listed) => return listed,
            Err(error @ Error::Forbidden(_)) => {
                tracing::warn!(
                    namespace = context.storage.namespace(),
                    %error,
                    "cannot use stored state, so charts and kustomizations are refused, no parent can be rolled back, \
                    and after a restart no drift is repaired while a source is down or a parent waits for its stage"
                );
                return Vec::new();
            }
            Err(_) => sleep(backoff.next()).await,
        }
    }
}

/// Whether the parent or the bundle exists, and no longer refers to the record.
fn is_dropped(context: &Context, secret: &Listed) -> bool {
    // A record is written before the status that refers to it.
    let is_settled = Timestamp::now().duration_since(secret.created) > ABANDONED_AFTER;
    is_settled
        && match (&secret.subject, &context.packages) {
            (Subject::History { parent, number }, _) => context.parents.get(parent).is_some_and(|parent| {
                let status = status_of(&parent.value.packed.text().parse().unwrap_or_default());
                status.history.iter().all(|entry| entry.number != *number)
            }),
            (Subject::Revision { bundle, revision }, Packages::Bundles(bundles))
                if context.shard.namespace.is_empty() =>
            {
                let parents = context.parents.of_bundle(bundle);
                bundles.get(bundle).is_some_and(|bundle| {
                    let members = parents.iter().map(|parent| &parent.value.member);
                    bundle.value.rollout().is_none_or(|it| !it.needed_revisions(members).contains(revision.as_str()))
                })
            }
            _ => false,
        }
}

/// True only if the API server confirms it. So nothing that another shard or another operator serves is ever gone.
async fn is_gone(context: &Context, subject: &Subject) -> bool {
    match (subject, &context.packages) {
        (Subject::Render(parent) | Subject::History { parent, .. }, _) => is_parent_gone(context, parent).await,
        (Subject::Package { bundle, .. } | Subject::Revision { bundle, .. }, Packages::Bundles(bundles)) => {
            bundles.get(bundle).is_none()
                && matches!(context.cluster.get(&bundles.store.resource, "", bundle).await, Ok(None))
        }
        (_, Packages::Embedded(_)) => false,
    }
}

async fn is_parent_gone(context: &Context, id: &ObjectId) -> bool {
    let is_visible = context.shard.namespace.is_empty() || context.shard.namespace == id.namespace;
    if !is_visible || context.parents.get(id).is_some() {
        return false;
    }
    match context.parents.kind(&id.kind) {
        Some(kind) => matches!(context.cluster.get(&kind.store.resource, &id.namespace, &id.name).await, Ok(None)),
        None => matches!(context.discovery.preferred(&id.kind).await, Ok(None)),
    }
}
