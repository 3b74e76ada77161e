//! Helm charts and kustomizations, with the real programs.

mod hooks;
mod install;
mod rendering;
mod sources;
mod state;
