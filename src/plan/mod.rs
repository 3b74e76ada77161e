//! Rules about single objects: who owns one, whether it has drifted, what to write to it, and what deleting it does.

mod applyset;
pub(crate) mod cascade;
pub(crate) mod claims;
mod desired;
mod drift;
mod exclusive;
mod fields;
pub(crate) mod hook;
mod immutable;
mod nulls;
mod ownership;
mod references;
mod removal;
mod replacement;
mod rights;
mod shard;
mod step;
mod yields;

pub(crate) use applyset::{ApplySet, Inventory, PART_OF};
pub(crate) use desired::{Desired, normalise, place};
pub(crate) use drift::Drift;
pub(crate) use exclusive::clearing_patch;
pub(crate) use fields::as_applied;
pub(crate) use immutable::ImmutableChange;
pub(crate) use nulls::{drop_nulls, has_nulls};
pub(crate) use references::{ForwardReference, Need, forward_references};
pub(crate) use removal::{
    PruneAction, contains_any, prune_action, prune_action_of_recorded, release_patch, removal_order,
};
pub(crate) use replacement::{Orphaning, Replacement, replicas_at_stake};
pub(crate) use rights::Rights;
pub(crate) use shard::{OnlyParent, Shard, is_namespace_name};
pub(crate) use step::{Step, StepContext, remaining_drift, step};
pub(crate) use yields::{may_change_replicas, scale_target};
