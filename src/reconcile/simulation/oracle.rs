//! The guarantees, checked against what really happened rather than against what the controller believes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::package::{Inputs, Name};
use crate::api::Status;
use crate::health::Health;
use crate::manifest::policy::{self, DIGEST, HOOK_RUN};
use crate::manifest::{Object, ObjectId};
use crate::plan::Desired;

pub(super) type Checked = Result<(), String>;

pub(super) fn require(holds: bool, violation: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(violation()) }
}

#[derive(Default)]
pub(super) struct Oracle {
    /// The digest of the last apply that took effect on each object.
    applied: BTreeMap<ObjectId, String>,
    /// The inputs of each workload as it was last applied, and whether it has been ready since.
    workloads: BTreeMap<ObjectId, (Inputs, bool)>,
    hooks_started: BTreeSet<String>,
    /// The hooks that have run to their end, by their run and phase.
    hooks_completed: BTreeSet<String>,
}

/// What the reconcile under way should be working towards.
pub(super) struct Expected<'a> {
    pub name: Name,
    pub inputs: Inputs,
    pub children: &'a [Desired],
    /// What `base` should be running, whether or not the controller knows it yet.
    pub base: Inputs,
    /// The marks of the hooks that must run before and after the children.
    pub hooks: Option<[String; 2]>,
}

fn inputs_of(workload: &Value) -> Inputs {
    let field = |name: &str| workload["spec"][name].as_u64().unwrap() as u8;
    Inputs { revision: field("revision"), image: field("image") }
}

impl Oracle {
    pub fn note_ready(&mut self, live: &Value) {
        self.hooks_completed.extend(live.annotation(HOOK_RUN).map(str::to_owned));
        if let Some((inputs, has_been_ready)) = self.workloads.get_mut(&live.id()) {
            *has_been_ready |= *inputs == inputs_of(live);
        }
    }

    fn has_been_ready(&self, name: Name, inputs: Inputs) -> bool {
        self.workloads.get(&name.workload()) == Some(&(inputs, true))
    }

    fn has_hook_run(&self, expected: &Expected<'_>, index: usize) -> bool {
        expected.hooks.as_ref().is_none_or(|marks| self.hooks_completed.contains(&marks[index]))
    }

    fn is_all_applied(&self, children: &[Desired]) -> bool {
        children.iter().all(|child| self.applied.get(&child.id).is_some_and(|digest| *digest == child.digest))
    }

    /// An apply has taken effect. `before` is the object as it was.
    pub fn check_apply(&mut self, body: &Value, before: Option<&Value>, expected: &Expected<'_>) -> Checked {
        let (id, digest) = (body.id(), body.annotation(DIGEST).unwrap().to_owned());
        require(before.is_none_or(|live| !is_foreign(live)), || format!("{id} is foreign, and was overwritten"))?;
        if let Some(mark) = body.annotation(HOOK_RUN) {
            let is_after = expected.hooks.as_ref().is_some_and(|marks| marks[1] == mark);
            require(!is_after || self.is_all_applied(expected.children), || format!("{mark} ran too early"))?;
            let is_rerun = before.is_none() && !self.hooks_started.insert(mark.to_owned());
            return require(!is_rerun, || format!("hook {mark} ran twice"));
        }
        if self.applied.insert(id.clone(), digest.clone()) == Some(digest) {
            // A repair waits for nothing.
            return Ok(());
        }
        if id == expected.name.workload() {
            self.workloads.insert(id.clone(), (inputs_of(body), false));
        }
        let is_in_order = policy::wave(body) == 0 || self.has_been_ready(expected.name, expected.inputs);
        require(is_in_order && self.has_hook_run(expected, 0), || format!("{id} was changed out of order"))?;
        self.check_dependency(&id, expected)
    }

    fn check_dependency(&self, id: &ObjectId, expected: &Expected<'_>) -> Checked {
        let is_met = expected.name == Name::Base || self.has_been_ready(Name::Base, expected.base);
        require(is_met, || format!("{id} was changed before its dependency was Ready"))
    }

    /// A delete has taken effect, on these objects in all. `expected` is None in an uninstall.
    pub fn check_delete(&self, id: &ObjectId, deleted: &[Arc<Value>], expected: Option<&Expected<'_>>) -> Checked {
        for object in deleted {
            require(!is_foreign(object) && !policy::is_kept(object), || format!("{} went with {id}", object.id()))?;
        }
        let is_prune =
            |expected: &&Expected<'_>| id.kind.kind != "Job" && expected.children.iter().all(|it| it.id != *id);
        expected.filter(is_prune).map_or(Ok(()), |expected| {
            require(self.is_all_applied(expected.children), || format!("{id} was pruned before all was applied"))?;
            self.check_dependency(id, expected)
        })
    }

    /// A status has been written.
    pub fn check_status(&self, before: &Status, status: &Status, expected: Option<&Expected<'_>>) -> Checked {
        let ready = status.ready().ok_or("a status has no Ready")?;
        require(status.observed_generation >= before.observed_generation, || "observedGeneration went back".into())?;
        require(status.healthy == ready.is_true(), || "healthy does not follow Ready".into())?;
        let keeps_time = |old: &crate::api::Condition| {
            old.status != ready.status || old.last_transition_time == ready.last_transition_time
        };
        require(before.ready().is_none_or(keeps_time), || "Ready's time moved, and its status did not".into())?;
        let abnormal = Vec::from_iter(status.children.iter().filter(|child| child.health != Health::Current));
        let is_named = |name: &str| ready.message.contains(&format!("/{name}:"));
        require(abnormal.iter().all(|child| is_named(&child.name)), || format!("a child is missing from {ready:?}"))?;
        let is_true = |it: &Expected<'_>| {
            abnormal.is_empty()
                && self.is_all_applied(it.children)
                && self.has_been_ready(it.name, it.inputs)
                && self.has_hook_run(it, 1)
        };
        require(!status.healthy || expected.is_some_and(is_true), || format!("Ready lied: {status:?}"))
    }
}

fn is_foreign(live: &Value) -> bool {
    live["metadata"]["managedFields"].is_null()
}
