//! Whether a child may be deleted so that it can be created again, and what to say if it may not.

use serde_json::Value;

use super::request::{Context, DeleteReason, ErrorKind, RequestError, Response};
use crate::manifest::ObjectId;
use crate::plan::cascade::{self, Cascade, Deletion};
use crate::plan::{self, Desired, ImmutableChange, Orphaning, Replacement};

const MAX_NAMED_OBJECTS: usize = 3;

/// Why a child whose immutable field has changed is not deleted and created again.
#[derive(Clone, Debug)]
pub(crate) enum RecreateBlocker {
    NotAnnotated(Replacement),
    Kept,
    /// These kept objects would be deleted with it.
    Cascade(Vec<ObjectId>, Replacement),
    /// It is a StatefulSet that someone else has scaled up to this count.
    Replicas(i64),
}

impl RecreateBlocker {
    /// The rest of a sentence that starts with "this field cannot change".
    pub fn explain(&self) -> String {
        match self {
            Self::NotAnnotated(replacement) => {
                let effect = match replacement {
                    Replacement::Plain => "",
                    Replacement::KeepsPods => ", which keeps its pods and claims",
                    Replacement::DeletesPods { .. } => ", which deletes its pods and keeps its claims",
                };
                format!("; undo the change, rename the object, or annotate it rollcall.dev/recreate: \"true\"{effect}")
            }
            Self::Kept => {
                ", and a kept object is never recreated; undo the change, or give the object a new name".to_owned()
            }
            Self::Cascade(objects, replacement) => {
                let mut names = Vec::from_iter(objects.iter().take(MAX_NAMED_OBJECTS).map(ToString::to_string));
                names.extend(objects.len().checked_sub(MAX_NAMED_OBJECTS + 1).map(|more| format!("{} more", more + 1)));
                let then = if *replacement == Replacement::Plain { "" } else { ", and then delete its pods" };
                format!(
                    ", and recreating it would delete {}; undo the change, or delete it with \
                     `kubectl delete --cascade=orphan`, which leaves what it owns{then}",
                    names.join(", ")
                )
            }
            Self::Replicas(count) => format!(
                ", and recreating it would scale it down from {count} replicas; undo the change, or set \
                 spec.replicas to {count} in its manifest"
            ),
        }
    }
}

/// What to do about a change that the API server has refused for an immutable field.
pub(super) enum Recreate {
    Refuse(ImmutableChange, RecreateBlocker),
    /// Send this merge patch, and decide again.
    RetainClaims(Value),
    /// The object's next status will bring the parent back.
    Wait,
    /// The delete takes nothing along.
    Delete(DeleteReason),
    /// Even if it is not annotated: the status must not advise a recreate that would be refused.
    CheckCascade(DeleteReason),
}

impl Recreate {
    /// `fields` are those that the API server named.
    pub fn plan(fields: &[String], desired: &Desired, live: &Value, is_kept: bool, is_autoscaled: bool) -> Self {
        let change = ImmutableChange::find(fields, desired, live);
        let replacement = Replacement::of(&desired.object(), live);
        match (plan::replicas_at_stake(desired, live, is_autoscaled), replacement) {
            _ if is_kept => Self::Refuse(change, RecreateBlocker::Kept),
            (Some(count), _) => Self::Refuse(change, RecreateBlocker::Replicas(count)),
            (None, Replacement::KeepsPods) if desired.policy.recreate => match Orphaning::of(live) {
                Orphaning::Retain(patch) => Self::RetainClaims(patch),
                Orphaning::Wait => Self::Wait,
                Orphaning::Safe => Self::Delete(DeleteReason::Recreate { change, replacement }),
            },
            (None, Replacement::KeepsPods) => Self::Refuse(change, RecreateBlocker::NotAnnotated(replacement)),
            (None, _) => Self::CheckCascade(DeleteReason::Recreate { change, replacement }),
        }
    }
}

/// What stops a delete that takes the object's dependents along, if anything does. `listing` answers the search for them.
pub(super) fn cascade_blocker(
    desired: &Desired,
    live: &Value,
    listing: Response,
    cx: &Context<'_>,
) -> Result<Option<RecreateBlocker>, RequestError> {
    let listed = match listing {
        Ok(reply) => reply.into_objects(),
        // A controller that may not list claims goes by its own children, unless claims are sure to be at stake.
        Err(error) if error.kind == ErrorKind::Forbidden && !cascade::deletes_its_claims(live) => Vec::new(),
        Err(error) => return Err(error),
    };
    let siblings = cx.live.children(&|_, _, _| true);
    let objects = Vec::from_iter(siblings.iter().map(|sibling| &*sibling.object).chain(&listed));
    let replacement = Replacement::of(&desired.object(), live);
    Ok(match Cascade::of(live, Deletion::Recreate, &objects).protected {
        protected if !protected.is_empty() => Some(RecreateBlocker::Cascade(protected, replacement)),
        _ if desired.policy.recreate => None,
        _ => Some(RecreateBlocker::NotAnnotated(replacement)),
    })
}
