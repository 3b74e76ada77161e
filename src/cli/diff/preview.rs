//! Renders the proposed parent, and reconciles it in a dry run.

use std::sync::Arc;

use anyhow::anyhow;

use super::render::{Renderer, pending_hooks};
use crate::api::parent::ParentSpec;
use crate::apply::values::ValuesReader;
use crate::apply::{self, Direction, Preview};
use crate::cli::output;
use crate::cli::proposal::Proposal;
use crate::cluster::{Cluster, Resource};
use crate::manifest::Object;
use crate::plan::Rights;
use crate::reconcile::Parent;
use crate::status::Obstacle;
use crate::status::mask::Mask;

/// Also returns the hooks that would run. Adds to `mask` what must not be shown, even if it fails.
pub(super) async fn preview(
    proposal: &Proposal,
    state_namespace: &str,
    mask: &mut Mask,
) -> anyhow::Result<(Preview, Vec<String>)> {
    let Proposal { cluster, discovery, parent, spec, .. } = proposal;
    let failed = |obstacle: Obstacle| anyhow!(obstacle.messages.join("\n"));
    // The live parent knows its children. The proposed spec says what they should become.
    let parent = Parent::new(parent.live.as_ref().unwrap_or(&parent.wanted).clone(), spec.clone(), Arc::default());

    let reader = ValuesReader { client: cluster, discovery, parent: &parent };
    let layers = reader.read_all(&spec.settings.values_from, mask, |_, _| {}).await.map(|read| read.layers);
    let layers = layers.map_err(|error| failed(error.obstacle))?;
    // The live children hold what the present sources gave, which must be masked too.
    let present = ParentSpec::of(&parent.object);
    for source in present.iter().flat_map(|present| &present.settings.values_from) {
        if !spec.settings.values_from.contains(source) {
            reader.read_all(std::slice::from_ref(source), mask, |_, _| {}).await.ok();
        }
    }
    let client = &writer(cluster, &parent.rights).await;
    let (rendered, run) = Renderer { proposal, parent: &parent, client, state_namespace }.render(layers, mask).await?;
    rendered
        .waiting
        .messages
        .iter()
        .for_each(|waits| output::warn(&format!("{waits}, so it is not shown, and nothing is pruned")));
    let pending = run.as_ref().map(|run| pending_hooks(&rendered, run)).unwrap_or_default();
    if run.is_some() {
        let secrets = rendered.objects.iter().map(|found| &found.object).filter(|object| object.is("", "Secret"));
        mask.include(&Mask::of_generated(secrets.cloned(), &[&parent.id().name, &parent.id().namespace]));
    }
    let hooks = rendered.hooks.iter().map(|hook| hook.object.id()).collect();
    let desired = apply::prepare(discovery, &parent, rendered.objects, &rendered.namespace).await.map_err(failed)?;
    Ok((
        apply::preview(
            cluster,
            client,
            discovery,
            &parent,
            desired,
            Direction::Forward { hooks, waiting: rendered.waiting },
        )
        .await?,
        pending,
    ))
}

/// A client with the rights that the controller would write with, as far as the user may have them.
pub(super) async fn writer(cluster: &Cluster, rights: &Rights) -> Cluster {
    let Rights::Account(account) = rights else { return cluster.clone() };
    let impersonating = cluster.impersonating(account);
    let review = serde_json::json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let reviews = Resource::known(review.api_version(), review.kind(), "selfsubjectreviews");
    match impersonating.create(&reviews, &review).await {
        Err(error) if error.code() == Some(403) => {
            output::warn(&format!("you may not impersonate {account}, so this is tried with your own rights"));
            cluster.clone()
        }
        _ => impersonating,
    }
}
