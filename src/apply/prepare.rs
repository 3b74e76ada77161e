//! Turns rendered objects into desired children, by what the cluster says of their kinds.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::cluster::Discovery;
use crate::manifest::{self, Manifest, Object};
use crate::plan::hook::{Hook, HookPhases};
use crate::plan::{self, Desired};
use crate::reconcile::{HookRun, Parent};
use crate::status::{Obstacle, Reason};

/// The objects, each in its namespace and marked as the parent's, in the order in which they are applied.
pub(crate) async fn prepare(
    discovery: &Discovery,
    parent: &Parent,
    mut manifests: Vec<Manifest>,
    default_namespace: &str,
) -> Result<Vec<Desired>, Obstacle> {
    let failed = |problem: manifest::Problem| Obstacle::new(Reason::RenderFailed, problem.to_string());
    let (set, shard_labels) = (Arc::new(parent.set.clone()), parent.shard.labels_for_children(&parent.object));
    let (mut children, mut ids) = (Vec::with_capacity(manifests.len()), HashSet::new());
    drop_nulls(discovery, &mut manifests).await;
    for mut manifest in manifests {
        manifest::require_name(&manifest).map_err(failed)?;
        // A kind that is not served yet keeps the scope that the render guessed.
        if let Ok(Some(resource)) = discovery.resolve(manifest.object.api_version(), manifest.object.kind()).await {
            plan::place(&mut manifest.object, resource.namespaced, default_namespace);
        }
        let child = Desired::new(manifest.object.take(), &set, &shard_labels)
            .map_err(|error| failed(manifest.problem(error)))?;
        if child.id == set.parent {
            return Err(failed(manifest.problem(format!("{} is the parent itself; give it another name", child.id))));
        }
        if !ids.insert(child.id.clone()) {
            return Err(failed(manifest.problem(format!("{} is rendered twice; remove or rename one", child.id))));
        }
        children.push(child);
    }
    children.sort_by_cached_key(|child| (child.policy.wave, child.id.kind.stage()));
    if_in_reach(parent, children)
}

/// The children of a render from the history, each with the digest that it had.
pub(crate) fn prepare_stored(
    parent: &Parent,
    stored: impl Iterator<Item = (String, serde_json::Value)>,
) -> Result<Vec<Desired>, Obstacle> {
    let (set, shard_labels) = (Arc::new(parent.set.clone()), parent.shard.labels_for_children(&parent.object));
    let mut children = Vec::new();
    for (digest, object) in stored {
        let mut child =
            Desired::new(object, &set, &shard_labels).map_err(|it| Obstacle::new(Reason::RenderFailed, it))?;
        child.digest = digest.into();
        children.push(child);
    }
    if_in_reach(parent, children)
}

fn if_in_reach(parent: &Parent, children: Vec<Desired>) -> Result<Vec<Desired>, Obstacle> {
    let out_of_reach = Vec::from_iter(children.iter().filter_map(|child| parent.check_reach(&child.id).err()));
    if out_of_reach.is_empty() { Ok(children) } else { Err(Obstacle::with_messages(Reason::Forbidden, out_of_reach)) }
}

/// Goes by the CRD among the manifests, or else by the cluster's. Without either, the API server has the last word.
async fn drop_nulls(discovery: &Discovery, manifests: &mut [Manifest]) {
    let mut crds = HashMap::new();
    for at in 0..manifests.len() {
        let object = &manifests[at].object;
        if !plan::has_nulls(object) {
            continue;
        }
        let kind = object.group_kind();
        if !crds.contains_key(&kind) {
            let mut own = manifests.iter().map(|it| &it.object).filter(|it| it.group_kind().is_crd());
            let own = own.find(|crd| crd["spec"]["group"] == *kind.group && crd["spec"]["names"]["kind"] == *kind.kind);
            let crd = if own.is_some() {
                own.cloned()
            } else if let Ok(Some(resource)) = discovery.resolve(object.api_version(), object.kind()).await {
                discovery.crd(&resource).await.ok().flatten()
            } else {
                None
            };
            crds.insert(kind.clone(), crd);
        }
        if let Some(Some(crd)) = crds.get(&kind) {
            plan::drop_nulls(&mut manifests[at].object, crd);
        }
    }
}

/// The hooks of these phases that have not run. One that is in both phases is there twice.
pub(crate) async fn prepare_hooks(
    discovery: &Discovery,
    parent: &Parent,
    manifests: &[Manifest],
    default_namespace: &str,
    run: &HookRun,
    phases: HookPhases,
) -> Result<Vec<Hook>, Obstacle> {
    let mut hooks = Vec::new();
    for phase in phases.both().into_iter().filter(|phase| !run.progress.is_phase_done(*phase)) {
        let mut of_phase = Vec::from_iter(manifests.iter().filter(|hook| phase.includes(&hook.object)).cloned());
        of_phase.iter_mut().for_each(|hook| phase.mark(&mut hook.object, &run.id));
        let prepared = prepare(discovery, parent, of_phase, default_namespace).await?;
        hooks.extend(prepared.into_iter().map(|desired| Hook { phase, desired }));
    }
    Ok(hooks)
}
