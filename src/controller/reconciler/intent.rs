//! The result of a reconcile's first step: what the children should be, and which change that is.

use super::package::ResolvedPackage;
use crate::api::history::HistoryEntry;
use crate::api::parent::DeletionPolicy;
use crate::health::Judge;
use crate::reconcile::RenderInputs;
use crate::status::{Observation, Obstacle};

pub(super) enum Intent {
    /// The state holds the desired children.
    Apply(RenderInputs),
    /// The state holds a render from the history. The obstacle is what is wrong with the spec's own.
    GoBack(Box<HistoryEntry>, Option<Obstacle>),
    /// The new render is not built yet, for the reason given. The state holds the one before it.
    RepairEarlier(Obstacle),
    /// There is nothing to apply. With no obstacle, the source is out of reach but this generation is applied.
    Observe { obstacle: Option<Obstacle>, judge: Judge },
    /// The parent is being deleted. The state holds its delete hooks, if it has any.
    Uninstall(DeletionPolicy),
}

/// What the spec asks for, as far as that is known.
#[derive(Default)]
pub(super) struct Change {
    pub package: Option<ResolvedPackage>,
    /// The digest by which the history and a rollout know it. None if neither is in use.
    pub digest: Option<String>,
    /// Whether someone has asked that what has failed be tried again.
    pub is_retry: bool,
    /// Whether the package is one that its bundle's rollout has gone back to.
    pub is_rollback: bool,
}

impl Intent {
    pub fn blocked_by(obstacle: Obstacle) -> Self {
        Self::Observe { obstacle: Some(obstacle), judge: Judge::default() }
    }

    /// Makes an observation say which package it is about. Returns the commit or the digest that brought it.
    pub fn label<'a>(&'a self, change: &'a Change, observation: &mut Observation) -> Option<&'a str> {
        match self {
            Self::RepairEarlier(obstacle) => {
                observation.children.iter_mut().for_each(|child| child.applied = false);
                observation.obstacles.retain(|other| other != obstacle);
                observation.obstacles.push(obstacle.clone());
            }
            Self::GoBack(_, obstacle) => observation.obstacles.extend(obstacle.clone()),
            _ => {}
        }
        let (version, revision, source_revision) = match (self, &change.package) {
            (Self::GoBack(entry, _), _) => (&entry.version, &entry.revision, &entry.source_revision),
            (_, Some(ResolvedPackage { version, source_revision, .. })) => {
                (&version.version, &version.revision, source_revision)
            }
            (_, None) => return None,
        };
        (observation.version, observation.revision) = (version.clone(), revision.clone());
        Some(source_revision)
    }
}
