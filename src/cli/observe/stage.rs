//! What a bundle's staged rollout means for one parent's health.

use serde_json::Value;

use super::parent::ParentHealth;
use crate::api::Status;
use crate::api::bundle::BundleStatus;
use crate::api::parent::ParentSpec;
use crate::api::rollout::{RolloutPhase, RolloutSpec};
use crate::health::Health;
use crate::manifest::{Object, decode};
use crate::rollout::{Member, Rollout, recorded};

pub(super) enum Turn {
    /// The parent is to run the package with this digest.
    Runs(String),
    /// It waits for its stage, or the rollout has stopped.
    Decided(ParentHealth),
}

/// None if the bundle has no stages, or they give this parent no package.
pub(super) fn turn(
    parent: &Value,
    status: &Status,
    reported: &ParentHealth,
    bundle: &Value,
    offers: &BundleStatus,
) -> Option<Turn> {
    let spec = decode::<Option<RolloutSpec>>(&bundle["spec"]["rollout"]).ok()??;
    let (name, member) = (bundle.name(), Member::new(parent, &ParentSpec::of(parent).ok()?, status));
    let rollout = Rollout { spec: &spec, status: &recorded(offers) };
    let (revision, phase, why) = (rollout.revision_for(&member)?, rollout.status.phase, &rollout.status.message);
    let has_failed_it = phase == RolloutPhase::Halted
        && reported.health != Health::Current
        && rollout.status.failed.contains(&member.name());
    let stopped = |outdated, message| {
        Turn::Decided(ParentHealth { health: Health::Failed, reason: format!("{phase:?}"), message, outdated })
    };
    Some(match rollout.stage_awaited(&member) {
        Some(_) if phase.is_stopped() => {
            stopped(true, format!("the rollout of bundle {name} has stopped, so it keeps the earlier package: {why}"))
        }
        Some(stage) => {
            let message = format!("waits for its turn in stage {stage} of bundle {name}; {why}");
            Turn::Decided(ParentHealth::outdated("AwaitingStage", message))
        }
        None if has_failed_it => {
            let message = format!("it has failed the rollout of bundle {name}\n{}", reported.message);
            stopped(false, message.trim_end().to_owned())
        }
        None => Turn::Runs(revision.to_owned()),
    })
}
