//! Folds children's verdicts into a parent's status.
//!
//! [`fold`] is a pure function of what was observed, the previous status and the time. Write its result only if it
//! differs from the previous status, and only once [`Grace`] lets it through.
//!
//! ```
//! use rollcall::health::judge;
//! use rollcall::status::{Child, Observation, Status, fold};
//!
//! let now = jiff::Timestamp::now();
//! let web = serde_json::json!({
//!     "apiVersion": "apps/v1", "kind": "Deployment",
//!     "metadata": {"namespace": "shop", "name": "web", "generation": 1},
//!     "spec": {"replicas": 2},
//!     "status": {"observedGeneration": 1, "replicas": 2, "updatedReplicas": 2},
//! });
//! let observation = Observation::new(4, vec![Child::applied(&web, judge(&web, now))]);
//! let status = fold(&observation, &Status::default(), now);
//!
//! assert!(!status.is_ready(4));
//! assert!(status.ready().unwrap().message.starts_with("apps/v1, Kind=Deployment/shop/web:"));
//! ```

#[cfg(feature = "controller")]
pub(crate) mod bundle;
mod child;
#[cfg(feature = "controller")]
pub(crate) mod deadline;
mod fold;
mod grace;
#[cfg(feature = "controller")]
pub(crate) mod mask;
mod message;
mod obstacle;
#[cfg(feature = "controller")]
pub(crate) mod repeat;
#[cfg(test)]
mod tests;

pub use child::Child;
pub(crate) use fold::withdraw_ready;
pub use fold::{Observation, fold};
pub use grace::Grace;
#[cfg(feature = "controller")]
pub(crate) use message::clip;
pub use obstacle::{Obstacle, Reason};

pub use crate::api::{ChildStatus, Condition, ConditionStatus, Phase, Status};
