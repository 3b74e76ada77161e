//! What the tests share.

mod checks;
pub mod command;
mod controller;
pub mod invariants;
pub mod panics;
pub mod parent;
pub mod proxy;
pub mod scene;
mod tests;
pub mod world;
