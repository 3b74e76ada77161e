//! Rollcall installs Kubernetes addons and reports one Ready condition that never lies.
//!
//! | Module | For | Cargo feature |
//! | --- | --- | --- |
//! | [`health`] | Judging any Kubernetes object, as kstatus does in Go | none |
//! | [`status`] | Folding children's verdicts into a parent's status | none |
//! | `controller` | Running the whole controller in an operator of your own | `controller` |
//!
//! With `default-features = false` there is no client, runtime or template engine in the build.

// The commands use what the smaller builds leave over.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod api;
#[cfg(feature = "controller")]
mod apply;
#[cfg(feature = "controller")]
mod backoff;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "controller")]
mod cluster;
#[cfg(feature = "controller")]
pub mod controller;
#[cfg(feature = "controller")]
mod generate;
pub mod health;
mod manifest;
#[cfg(feature = "controller")]
mod package;
mod pattern;
#[cfg(feature = "controller")]
mod plan;
#[cfg(feature = "controller")]
mod reconcile;
#[cfg(feature = "controller")]
mod render;
#[cfg(feature = "controller")]
mod rollout;
#[cfg(feature = "sandbox")]
#[doc(hidden)]
pub mod sandbox;
#[cfg(feature = "controller")]
mod source;
pub mod status;
#[cfg(feature = "controller")]
mod stored;
#[cfg(test)]
mod testing;
#[cfg(feature = "controller")]
mod tools;
