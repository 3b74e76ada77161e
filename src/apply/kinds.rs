//! Finds the API resource for each kind of which a parent has, or is to have, children.

use std::sync::Arc;

use crate::cluster::{Discovery, Resource};
use crate::manifest::GroupKind;
use crate::plan::{Desired, Inventory};
use crate::reconcile::{Parent, UnknownKind};

#[derive(Default)]
pub(crate) struct Kinds {
    /// A kind is here more than once only if children are desired at several of its versions.
    pub served: Vec<Arc<Resource>>,
    unserved: Vec<Unserved>,
    pub unknown: Vec<UnknownKind>,
}

struct Unserved {
    api_version: String,
    kind: GroupKind,
    problem: String,
}

/// The CRD was not served at render time, so the kind's scope was guessed, and wrongly. Render again with the real one.
#[derive(Debug, thiserror::Error)]
#[error("a kind's scope changed after the render")]
pub(crate) struct ScopeChanged;

impl Kinds {
    /// Resolves the kinds of the `desired` children, and the others in the `inventory`. `known` needs no discovery.
    pub async fn resolve(
        discovery: &Discovery,
        parent: &Parent,
        desired: &[&Desired],
        inventory: &Inventory,
        known: &[Arc<Resource>],
    ) -> Result<Self, ScopeChanged> {
        let mut kinds = Self::default();
        for Desired { api_version, id, .. } in desired {
            if kinds.at(api_version, &id.kind).is_some() || kinds.problem(api_version, &id.kind).is_some() {
                continue;
            }
            let resolved = match known.iter().find(|it| it.api_version == *api_version && it.kind == id.kind) {
                Some(resource) => Ok(Some(resource.clone())),
                None => discovery.resolve(api_version, &id.kind.kind).await,
            };
            let problem = match resolved {
                Ok(Some(resource)) if resource.namespaced == id.namespace.is_empty() => return Err(ScopeChanged),
                Ok(Some(resource)) => {
                    kinds.served.push(resource);
                    continue;
                }
                Ok(None) => format!(
                    "the cluster does not serve {} in {api_version}; install its CRD, or correct the apiVersion",
                    id.kind.kind
                ),
                Err(error) => format!("cannot look up {api_version}: {error}"),
            };
            kinds.unserved.push(Unserved { api_version: api_version.to_string(), kind: id.kind.clone(), problem });
        }
        for kind in &inventory.kinds {
            if kinds.any_version(kind).is_some() {
                continue;
            }
            if let Some(resource) = known.iter().find(|resource| resource.kind == *kind) {
                kinds.served.push(resource.clone());
            } else if kinds.unserved.iter().all(|unserved| unserved.kind != *kind) {
                kinds.resolve_former(discovery, parent, kind).await;
            }
        }
        Ok(kinds)
    }

    async fn resolve_former(&mut self, discovery: &Discovery, parent: &Parent, kind: &GroupKind) {
        // The version that was applied is the one that health rules and repeated fields were written for.
        let recorded = parent.status.children.iter().find(|child| child.kind == kind.kind && child.id().kind == *kind);
        let resolved = match recorded {
            Some(child) => discovery.resolve(&child.api_version, &child.kind).await,
            None => Ok(None),
        };
        match if matches!(resolved, Ok(None)) { discovery.preferred(kind).await } else { resolved } {
            Ok(resource) => {
                let is_in_reach = |it: &Arc<Resource>| it.namespaced || parent.check_reach(&kind.named("", "")).is_ok();
                self.served.extend(resource.filter(is_in_reach));
            }
            Err(error) => self.unknown.push(UnknownKind { kind: kind.clone(), error: error.to_string() }),
        }
    }

    /// The position in `served`.
    pub fn at(&self, api_version: &str, kind: &GroupKind) -> Option<usize> {
        self.served.iter().position(|resource| resource.kind == *kind && resource.api_version == api_version)
    }

    /// The first position of the kind in `served`.
    pub fn any_version(&self, kind: &GroupKind) -> Option<usize> {
        self.served.iter().position(|resource| resource.kind == *kind)
    }

    /// Each kind once, with its position in `served`.
    pub fn distinct(&self) -> impl Iterator<Item = (usize, &GroupKind)> {
        let all = self.served.iter().map(|resource| &resource.kind).enumerate();
        all.filter(|(at, kind)| self.any_version(kind) == Some(*at))
    }

    /// Why a desired kind is not served.
    pub fn problem(&self, api_version: &str, kind: &GroupKind) -> Option<&str> {
        let unserved = self.unserved.iter().find(|it| it.kind == *kind && it.api_version == api_version);
        unserved.map(|unserved| unserved.problem.as_str())
    }
}
