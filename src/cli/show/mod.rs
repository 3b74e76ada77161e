//! What `status`, `wait` and `install` put on the screen.

mod grid;
mod progress;
mod screen;
mod table;
mod text;
mod tree;

pub(super) use grid::grid;
pub(super) use progress::Progress;
pub(super) use screen::Screen;
pub(super) use table::table;
pub(super) use text::{age, cell, count, or_dash, short_revision, span, wrap};
pub(super) use tree::tree;

use super::observe::Node;

/// Only the branches that lead to something abnormal.
pub(super) fn abnormal(nodes: &[Node]) -> Vec<Node> {
    let prune = |node: &Node| Node { children: abnormal(&node.children), ..node.clone() };
    nodes.iter().filter(|node| !node.is_current()).map(prune).collect()
}
