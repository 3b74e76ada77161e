//! `dependsOn`: other parents that must be Ready, or objects that must be Current, before changes are applied.
//!
//! A dependency's Ready counts only if it is about what that parent should be running now. Its bundle or its values
//! can change with no new generation, and until it has been reconciled its status still says Ready.

use std::collections::HashSet;

use super::install::Hold;
use crate::api::parent::Dependency;
use crate::health::{Health, Verdict};
use crate::manifest::{GroupKind, ObjectId};
use crate::status::{Obstacle, Reason};

const MAX_CYCLE_LENGTH: usize = 100;

/// The controller's cache of all parents.
pub(crate) trait Parents {
    /// The kinds of parent that are served, each with whether it is namespaced.
    fn kinds(&self) -> Vec<(GroupKind, bool)>;
    fn get(&self, id: &ObjectId) -> Option<DependencyState>;
}

pub(crate) struct DependencyState {
    /// The revision on which it is Ready, at its present generation.
    pub ready_on: Option<String>,
    /// The revision that its bundle offers it. None while that is not known, as when the bundle is still loading.
    pub offered: Option<String>,
    /// It is queued or being reconciled, or its last reconcile held the status back.
    pub is_reconciling: bool,
    pub depends_on: Vec<Dependency>,
}

/// Why one dependency is not met.
pub(crate) struct Unmet {
    message: String,
    is_transient: bool,
}

impl From<String> for Unmet {
    fn from(message: String) -> Self {
        Self { message, is_transient: false }
    }
}

/// The kinds of parent that an entry may mean, each with whether it is namespaced. With none, it names another object.
pub(crate) fn parent_kinds(
    Dependency { kind, group, .. }: &Dependency,
    parents: &impl Parents,
) -> Vec<(GroupKind, bool)> {
    let mut fitting = parents.kinds();
    fitting.retain(|(served, _)| served.kind == *kind && group.as_ref().is_none_or(|group| *group == served.group));
    fitting
}

/// The parent that an entry in the `dependsOn` of `of` names.
pub(crate) fn identify(dependency: &Dependency, of: &ObjectId, parents: &impl Parents) -> Result<ObjectId, Unmet> {
    let (Dependency { kind, name, namespace, .. }, fitting) = (dependency, parent_kinds(dependency, parents));
    let message = match (&fitting[..], namespace.as_deref().unwrap_or(&of.namespace)) {
        ([(served, false)], _) => return Ok(served.named("", name)),
        ([_], "") => format!("dependsOn: {kind} {name} is namespaced; give `namespace`"),
        ([(served, true)], namespace) => return Ok(served.named(namespace, name)),
        ([], _) => format!("waits for {kind} {name}, but no such kind of parent is served"),
        _ => format!("dependsOn: several groups have the kind {kind}; give `group`"),
    };
    Err(message.into())
}

/// Whether `id`, on which `dependant` depends, lets its changes through.
pub(crate) fn check(id: &ObjectId, dependant: &ObjectId, parents: &impl Parents) -> Result<(), Unmet> {
    let state = parents.get(id).ok_or_else(|| format!("waits for {id}, which does not exist"))?;
    let transient = |why: &str| Err(Unmet { message: format!("waits for {id}, {why}"), is_transient: true });
    match (&state.ready_on, &state.offered) {
        (Some(_), None) => return transient("whose bundle has not loaded its present source"),
        (Some(ready_on), Some(offered)) if ready_on == offered && state.is_reconciling => {
            return transient("which is being reconciled");
        }
        (Some(ready_on), Some(offered)) if ready_on == offered => return Ok(()),
        _ => {}
    }
    let mut path = vec![dependant.clone()];
    if leads_back(id, parents, &mut path, &mut HashSet::new()) {
        let names: Vec<String> = path.iter().map(ToString::to_string).collect();
        return Err(format!("dependency cycle: {}; remove one of these dependsOn entries", names.join(" -> ")).into());
    }
    // A source can change back before the dependency's status changes at all.
    let is_transient = state.ready_on.is_some();
    Err(Unmet { message: format!("waits for {id}, which is not Ready"), is_transient })
}

/// Whether an object that is no parent lets its dependant's changes through.
pub(crate) fn check_object(id: &ObjectId, verdict: &Verdict) -> Result<(), Unmet> {
    let why = if verdict.message.is_empty() { verdict.health.to_string() } else { verdict.message.clone() };
    let is_transient = verdict.stale || verdict.health == Health::Unknown;
    if verdict.health == Health::Current {
        Ok(())
    } else {
        Err(Unmet { message: format!("waits for {id}: {why}"), is_transient })
    }
}

/// The hold that these unmet dependencies amount to, if there are any.
pub(crate) fn hold(unmet: Vec<Unmet>) -> Option<Hold> {
    unmet.first()?;
    let is_transient = unmet.iter().all(|unmet| unmet.is_transient);
    let messages = unmet.into_iter().map(|unmet| unmet.message).collect();
    Some(Hold { obstacle: Obstacle::with_messages(Reason::DependencyNotReady, messages), is_transient })
}

/// Whether `id` depends on the first of `path`, however indirectly. If so, `path` ends up holding the cycle.
fn leads_back(
    id: &ObjectId,
    parents: &impl Parents,
    path: &mut Vec<ObjectId>,
    visited: &mut HashSet<ObjectId>,
) -> bool {
    path.push(id.clone());
    if *id == path[0] {
        return true;
    }
    if path.len() < MAX_CYCLE_LENGTH && visited.insert(id.clone()) {
        let depends_on = parents.get(id).map(|state| state.depends_on).unwrap_or_default();
        let mut next = depends_on.iter().filter_map(|next| identify(next, id, parents).ok());
        if next.any(|next| leads_back(&next, parents, path, visited)) {
            return true;
        }
    }
    path.pop();
    false
}
