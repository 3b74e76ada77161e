//! Judges whether a Kubernetes object is healthy, whatever its kind.
//!
//! Judging is a pure function of an object and a time: it makes no request and reads no clock.
//!
//! ```
//! use rollcall::health::{Health, judge};
//! use serde_json::json;
//!
//! let database = json!({
//!     "apiVersion": "example.com/v1", "kind": "Database",
//!     "status": {"phase": "Provisioning"},
//! });
//! assert_eq!(judge(&database, jiff::Timestamp::now()).health, Health::InProgress);
//! ```
//!
//! The first of these that applies decides:
//!
//! 1. A deletion timestamp, which means [`Health::Terminating`].
//! 2. The annotation `rollcall.dev/health: exists`.
//! 3. A check or a [`Rule`] given to the [`Judge`].
//! 4. The built-in knowledge of Kubernetes' own kinds, Gateway API and Rollcall's kinds.
//! 5. A rule that ships with Rollcall.
//! 6. The general judge, which reads a status the way operators at large write them.

mod builtin;
pub(crate) mod cause;
mod condition;
mod crd;
mod explanation;
mod expression;
mod general;
mod generation;
mod judge;
mod names;
mod rule;
mod shipped;
#[cfg(test)]
mod tests;
mod verdict;

pub(crate) use crd::CrdHints;
pub(crate) use explanation::Explanation;
pub use expression::{Error, Expression};
pub(crate) use generation::is_behind;
pub use judge::{Context, Judge, judge};
pub use rule::Rule;
pub use verdict::{Health, Verdict};
