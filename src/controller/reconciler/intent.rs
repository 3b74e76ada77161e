//! The result of a reconcile's first step: what the children should be, and which change that is.

use super::package::ResolvedPackage;
use crate::api::history::HistoryEntry;
use crate::api::parent::DeletionPolicy;
use crate::health::Judge;
use crate::reconcile::history::Observed;
use crate::reconcile::{Parent, Progress, RenderInputs};
use crate::rollout::Member;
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

    /// The version, the revision and the source revision of what is to run, if that is known.
    fn package<'a>(&'a self, change: &'a Change) -> Option<[&'a String; 3]> {
        match (self, &change.package) {
            (Self::GoBack(entry, _), _) => Some([&entry.version, &entry.revision, &entry.source_revision]),
            (_, package) => package.as_ref().map(|it| [&it.version.version, &it.version.revision, &it.source_revision]),
        }
    }

    /// Makes an observation say which package it is about, and what keeps the spec's own from running.
    pub fn label(&self, change: &Change, observation: &mut Observation) {
        match self {
            Self::RepairEarlier(obstacle) => {
                observation.children.iter_mut().for_each(|child| child.applied = false);
                observation.obstacles.retain(|other| other != obstacle);
                observation.obstacles.push(obstacle.clone());
            }
            Self::GoBack(_, obstacle) => observation.obstacles.extend(obstacle.clone()),
            _ => {}
        }
        if let Some([version, revision, _]) = self.package(change) {
            (observation.version, observation.revision) = (version.clone(), revision.clone());
        }
    }

    /// What the status is to record of the change, besides its health.
    pub fn progress<'a>(
        &'a self,
        change: &'a Change,
        render: Observed,
        parent: &'a Parent,
        member: &'a Member,
    ) -> Progress<'a> {
        let settings = &parent.spec.settings;
        let is_retry_pending = match self {
            Self::GoBack(..) | Self::RepairEarlier(_) => true,
            Self::Apply(_) => settings.tracks_renders() && matches!(render, Observed::Other),
            Self::Observe { .. } | Self::Uninstall(_) => false,
        };
        let rolled_back_with = change.digest.as_deref().filter(|_| change.is_rollback);
        // With `rollbackTo` it does not take the rollout's package, and without its values it has not gone back yet.
        let follows_rollout = settings.rollback_to.is_none() && (rolled_back_with.is_some() || !change.is_rollback);
        let rollout = change.package.as_ref().and_then(|package| package.rollout()).filter(|_| follows_rollout);
        Progress {
            render,
            source_revision: self.package(change).map(|[.., source_revision]| source_revision.as_str()),
            retry: parent.retry_request().filter(|_| !is_retry_pending),
            rollout: rollout.map(|rollout| (rollout, member)),
            is_unstaged: change.package.as_ref().is_some_and(|package| package.rollout().is_none()),
            rolled_back_with,
            generated: None,
        }
    }
}
