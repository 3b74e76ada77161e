//! Decides what to do next for one parent. It makes no request and reads no clock.
//!
//! The caller keeps a [`ParentState`] for each parent, gives it each new render, and then runs a [`Scheduler`]:
//!
//! ```text
//! loop {
//!     requests = scheduler.schedule(live objects, now)      empty when nothing more can be done now
//!     for each request: scheduler.record(its response, now)
//! }
//! scheduler.finish()  ->  publisher.decide()  ->  a status to write, and when to requeue
//! ```
//!
//! The controller sends the requests, `diff` tries them in a dry run, and the simulation answers them from memory.
//!
//! Guarantees, which the simulation checks:
//!
//! - A change is written only when every lower wave is Current and every dependency is Ready. A repair does not wait.
//! - Nothing is pruned before all that is desired is applied. Nothing foreign or kept is deleted.
//! - Nor is anything kept deleted by a cascade, provided that the controller may list claims.
//! - A `ParentState` can be dropped at any moment. A new one, made from the parent and its children, is as safe.
//!
//! It assumes that the caller caches the answer to each request before recording it, so that [`LiveObjects`] is never
//! older than this parent's own writes.

mod child;
mod claims;
mod converge;
pub(crate) mod dependencies;
mod drift_loop;
mod health;
pub(crate) mod history;
mod hook_state;
mod hooks;
mod install;
mod listing;
mod observe;
mod parent;
mod prune;
mod publish;
mod recreate;
mod refusal;
mod removal;
mod request;
mod retry;
mod rollback;
mod scheduler;
#[cfg(test)]
mod simulation;
mod stability;
mod state;
mod timing;
mod uninstall;
mod waves;

pub(crate) use health::HealthRules;
pub(crate) use hook_state::{HookProgress, HookRun};
pub(crate) use install::Hold;
pub(crate) use parent::{Parent, child_counts, status_of};
pub(crate) use publish::{Progress, Publish, Publisher};
pub(crate) use refusal::RefusalCause;
pub(crate) use request::{
    ApplyReason, DeleteReason, ErrorKind, HealthFacts, Live, LiveObjects, Outcome, PatchReason, PodReport, Reply,
    Request, RequestError, Response, UnknownKind,
};
pub(crate) use scheduler::{Goal, Scheduler};
pub(crate) use state::{ParentState, RenderInputs};
pub(crate) use timing::{BriefWait, Now, POLL_INTERVAL, Priority, Requeue, Retry};
