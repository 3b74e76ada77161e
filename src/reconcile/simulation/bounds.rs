//! How much one reconcile takes on at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use super::controller::{Cache, Controller};
use super::package::{NAMESPACE, Name};
use super::world::World;
use crate::api::{Condition, READY};
use crate::plan::Desired;
use crate::reconcile::{Goal, Parent, ParentState, Priority, RenderInputs, Requeue, Scheduler};

/// A parent with this many ConfigMaps of about this many bytes, and its inventory recorded.
fn rendered(world: &World, children: usize, bytes: usize) -> (Parent, ParentState) {
    let mut parent = Parent::new(world.parents[&Name::App].object.clone(), <_>::default(), Arc::default());
    let (mut state, set) = (ParentState::new(&parent), Arc::new(parent.set.clone()));
    let child = |index: usize| {
        let metadata = json!({"namespace": NAMESPACE, "name": index.to_string()});
        let data = json!({"text": "x".repeat(bytes)});
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        Desired::new(object, &set, &BTreeMap::new()).unwrap()
    };
    state.set_render(&parent, RenderInputs::new("1", &(), true), (0..children).map(child).collect(), <_>::default());
    let patch = set.inventory_patch(&parent.object, state.inventory());
    json_patch::merge(&mut parent.object, &patch);
    (parent, state)
}

#[test]
fn a_round_is_bounded_by_the_number_and_the_size_of_its_children() {
    let (world, controller) = (World::new(0, None), &Controller::default());
    for (children, bytes, expected) in [(10, 10, 10), (100, 10, 64), (10, 300 << 10, 4), (2, 2 << 20, 1)] {
        let ((parent, mut state), mut requeue) = (rendered(&world, children, bytes), Requeue::default());
        let kinds = &Vec::from_iter(state.inventory().kinds.iter().cloned());
        let mut scheduler = Scheduler::new(&parent, &mut state, &mut requeue, Goal::Install { hold: None });
        let round = scheduler.schedule(&Cache { controller, parent: &parent, kinds }, world.now);
        assert_eq!(round.len(), expected, "{children} children of {bytes} bytes");
    }
}

#[test]
fn only_a_small_ready_parent_whose_child_has_changed_goes_ahead_of_a_listing() {
    let world = World::new(0, None);
    for (priority, is_ready, children, expected) in [
        (Priority::Health, true, 200, true),
        (Priority::Health, true, 201, false),
        (Priority::Health, false, 1, false),
        (Priority::Change, true, 1, false),
        (Priority::Bulk, true, 1, false),
    ] {
        let (mut parent, state) = rendered(&world, children, 1);
        parent.status.observed_generation = parent.generation();
        parent.status.conditions = vec![Condition::new(READY, is_ready, "Any", "")];
        assert_eq!(state.may_skip_listing(&parent, priority), expected, "{priority:?} {is_ready} {children}");
    }
}
