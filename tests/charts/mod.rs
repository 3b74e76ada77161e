//! Helm charts and kustomizations, with the real programs.

mod hooks;
mod rendering;
mod state;
