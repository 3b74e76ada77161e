//! Removes the children of a parent that is being deleted, and then its finalizer. It needs no render.

use serde_json::{Value, json};

use super::parent::Parent;
use super::prune::Prune;
use super::request::{Context, PARENT, Request, Response, Round, Ticket};
use super::state::ParentState;
use crate::api::FINALIZER;
use crate::api::parent::DeletionPolicy;
use crate::manifest::Object;
use crate::status::{Observation, Obstacle, Reason};

/// Records `--cascade=orphan`, of which the garbage collector leaves no trace.
const ORPHANING: &str = "rollcall.dev/orphaning";

enum Step {
    RecordOrphaning,
    Prune,
    /// Our finalizer was gone before this reconcile.
    AwaitOtherFinalizers,
    Blocked,
    Finalized,
}

pub(super) struct Uninstall {
    orphan: bool,
    step: Step,
    prune: Prune,
}

fn finalizers(parent: &Parent) -> impl Iterator<Item = &str> {
    parent.object["metadata"]["finalizers"].items().iter().filter_map(Value::as_str)
}

impl Uninstall {
    pub fn new(parent: &Parent, cascade_orphan: bool) -> Self {
        let is_recorded = parent.object.annotation(ORPHANING).is_some();
        let orphan = cascade_orphan || is_recorded || parent.spec.settings.deletion_policy == DeletionPolicy::Orphan;
        let step = match () {
            () if finalizers(parent).all(|finalizer| finalizer != FINALIZER) => Step::AwaitOtherFinalizers,
            () if cascade_orphan && !is_recorded => Step::RecordOrphaning,
            () => Step::Prune,
        };
        Self { orphan, step, prune: Prune::new(orphan) }
    }

    pub fn schedule(&mut self, state: &mut ParentState, cx: &mut Context<'_>) -> Round {
        let patch_parent = |metadata| vec![(PARENT, Request::PatchParent(json!({"metadata": metadata})))];
        match self.step {
            Step::RecordOrphaning => {
                self.step = Step::Prune;
                patch_parent(json!({"annotations": {ORPHANING: "true"}}))
            }
            Step::Prune => {
                state.unrendered.clear();
                let round = self.prune.schedule(state, cx);
                if !round.is_empty() {
                    return round;
                }
                if !self.prune.remaining.is_empty() || (!self.prune.unknown.is_empty() && !self.orphan) {
                    self.step = Step::Blocked;
                    return Round::new();
                }
                self.step = Step::Finalized;
                patch_parent(json!({"finalizers": Vec::from_iter(finalizers(cx.parent).filter(|it| *it != FINALIZER))}))
            }
            Step::AwaitOtherFinalizers | Step::Blocked | Step::Finalized => Round::new(),
        }
    }

    pub fn record(&mut self, state: &mut ParentState, ticket: Ticket, response: Response, cx: &mut Context<'_>) {
        self.prune.record(state, ticket, response, cx);
    }

    /// What the deletion waits for. None once the finalizer is removed.
    pub fn finish(self, state: &mut ParentState, cx: &mut Context<'_>) -> Option<Observation> {
        let messages = match self.step {
            Step::Finalized => {
                tracing::info!(parent = %cx.parent.id(), orphan = self.orphan, kept = ?state.released, "deleted");
                return None;
            }
            Step::AwaitOtherFinalizers => {
                vec![format!("waits for the finalizer {}", Vec::from_iter(finalizers(cx.parent)).join(", "))]
            }
            _ => self.prune.report_unknown(state, cx),
        };
        let obstacles = vec![Obstacle::with_messages(Reason::Terminating, messages)];
        Some(Observation { obstacles, children: self.prune.remaining, ..Observation::default() })
    }
}
