//! Helm charts and kustomizations, with the real programs.

mod hooks;
mod state;
mod rendering;
