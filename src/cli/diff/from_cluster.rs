//! Reads what the proposed render takes from the cluster, as the controller would.

use crate::cli::proposal::Proposal;
use crate::cluster::Resource;
use crate::generate::{self, Known};
use crate::manifest::{Object, policy};
use crate::package::Package;
use crate::reconcile::Parent;
use crate::render::{self, FromCluster, Generated, Input};
use crate::status::mask::Mask;

/// Completes `input`, and adds the generated values to `mask`.
pub(super) async fn read(
    Proposal { cluster, discovery, .. }: &Proposal,
    parent: &Parent,
    package: &Package,
    input: &mut Input,
    mask: &mut Mask,
) -> anyhow::Result<()> {
    // The live children hold them, even if the proposed package generates nothing.
    let secrets = parent.status.children.iter().map(|child| child.id()).filter(|id| id.kind.is("", "Secret"));
    for id in secrets.filter(|id| id.name == render::secret_name(&parent.id().name)) {
        let secret = cluster.read(&Resource::secrets(), &id.namespace, &id.name).await?;
        mask.include(&generate::mask(&generate::read(parent, secret.as_ref())));
    }
    if !render::has_needs(package, input) {
        return Ok(());
    }
    let needs = render::needs(package, input)?;
    let observed = parent.status.observed_state.clone().into();
    input.from_cluster = FromCluster { is_live: true, observed, ..<_>::default() };
    if needs.cluster {
        input.from_cluster.cluster = Some(discovery.cluster_facts().await?);
    }
    if let Some(id) = &needs.secret {
        let secret = cluster.read(&Resource::secrets(), &id.namespace, &id.name).await?;
        let live = &generate::read(parent, secret.as_ref());
        mask.include(&generate::mask(live));
        let (recorded, requests) = (&parent.status.generated, &parent.rotation_requests());
        let known = Known { live, remembered: live, recorded, requests };
        let next =
            generate::next(&needs, &known, jiff::Timestamp::now()).map_err(|why| anyhow::anyhow!("{id}: {why}"))?;
        mask.include(&generate::mask(&next.generated));
        // A new value stands for the one that the controller will make.
        input.from_cluster.generated = Some(Generated { is_stored: true, ..next.generated });
    }
    // Only a render shows which objects are watched. Their data goes into the digests of the workloads that use them.
    let rendered = (needs.salt && !package.has_builds()).then(|| render::render(package, input)).transpose()?;
    for object in rendered.iter().flat_map(|it| &it.objects).map(|found| &found.object) {
        if policy::is_watched_only(object)
            && (object.is("", "Secret") || object.is("", "ConfigMap"))
            && let Some(resource) = discovery.resolve("v1", object.kind()).await?
        {
            let live = cluster.read(&resource, object.namespace(), object.name()).await?;
            input.from_cluster.watch(&object.id(), live.as_ref());
        }
    }
    Ok(())
}
