//! Reads a render from the history, and tries going back to it in a dry run.

use anyhow::{anyhow, bail};

use super::preview::writer;
use crate::apply::values::ValuesReader;
use crate::apply::{self, Direction, Preview};
use crate::cli::rollback::restorable;
use crate::cli::target::Target;
use crate::cluster::Discovery;
use crate::status::mask::Mask;
use crate::stored::{self, Storage, Unrestorable};

/// Adds to `mask` what must not be shown, even if it fails.
pub(super) async fn preview(
    target: &Target,
    number: i64,
    state_namespace: &str,
    mask: &mut Mask,
) -> anyhow::Result<Preview> {
    let (cluster, parent) = (&target.cluster, &target.parent().await?);
    let storage = Storage::new(cluster.clone(), state_namespace);
    let content = match stored::read_entry(&storage, parent, restorable(target, &parent.status, number)?).await {
        Ok(content) => content,
        Err(Unrestorable::Unreadable(_, stored::Error::Forbidden(_))) => bail!(
            "render {number} is stored in a Secret of namespace {state_namespace}, which you may not read; \
             `rollcall rollback` needs no such right"
        ),
        Err(why @ Unrestorable::Lost { .. }) => {
            bail!("{why}; if the controller has another --state-namespace, give that here too")
        }
        Err(why) => bail!("{why}"),
    };
    mask.include(&content.mask);
    // The live children hold the secrets of a later render, or of the present sources.
    let since = parent.status.history.iter().filter(|it| it.stored && Some(it.number) == parent.status.current_render);
    for running in since.chain(parent.status.history.first()) {
        stored::read_entry(&storage, parent, running).await.inspect(|content| mask.include(&content.mask)).ok();
    }
    stored::check_generated(cluster, &content, number).await?;
    let discovery = Discovery::new(cluster.clone());
    let reader = ValuesReader { client: cluster, discovery: &discovery, parent };
    for source in &parent.spec.settings.values_from {
        reader.read_all(std::slice::from_ref(source), mask, |_, _| {}).await.ok();
    }

    let children = content.children.into_iter().map(|child| (child.digest, child.object));
    let desired = apply::prepare_stored(parent, children).map_err(|it| anyhow!(it.messages.join("\n")))?;
    let writer = writer(cluster, &parent.rights).await;
    Ok(apply::preview(cluster, &writer, &discovery, parent, desired, Direction::Back).await?)
}
