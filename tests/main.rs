//! Every test that runs the binary or needs a cluster. One test binary keeps builds short.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod architecture;
mod authoring;
mod charts;
mod commands;
mod compatibility;
mod corpus;
mod engine;
mod faults;
mod guides;
mod health;
mod history;
mod lifecycle;
mod production;
mod rollout;
mod sandbox;
mod sources;
mod support;
mod values;
