//! Objects as a table, one line each.

use console::truncate_str;
use jiff::Timestamp;

use super::grid;
use super::text::{age, cell, or_dash, short_revision, style};
use crate::cli::observe::Node;
use crate::cli::output::paint;

const TITLES: [&str; 9] = ["NAMESPACE", "NAME", "HEALTH", "CURRENT", "VERSION", "PARENTS", "SOURCE", "FETCHED", "AGE"];

/// Each row ends with the first thing that is wrong, cut short if there is a `width`.
pub(in crate::cli) fn table(nodes: &[Node], with_namespace: bool, now: Timestamp, width: Option<usize>) -> String {
    let of_parents = nodes.iter().any(|node| node.parent.is_some());
    let of_bundles = nodes.iter().any(|node| node.parents.is_some());
    let has_sources = nodes.iter().any(|node| !node.source_revision.is_empty());
    let has_fetches = nodes.iter().any(|node| node.last_fetched_at.is_some());
    let shown = [with_namespace, true, true, of_parents, of_parents, of_bundles, has_sources, has_fetches, true];
    let row = |node: &Node| {
        let parent = node.parent.clone().unwrap_or_default();
        let cells = [
            or_dash(&node.namespace),
            cell(&format!("{}/{}", node.kind.to_lowercase(), node.name)),
            paint(style(node.health), node.health),
            or_dash(&parent.summary),
            or_dash(&parent.version),
            or_dash(&node.parents.map(|counts| format!("{}/{}", counts.ready, counts.total)).unwrap_or_default()),
            or_dash(short_revision(&node.source_revision)),
            age(node.last_fetched_at, now),
            age(node.since, now),
        ];
        let room = width.map_or(usize::MAX, |width| width * 3 / 2);
        (pick(cells, shown), truncate_str(&cell(&first_problem(node)), room, "...").into_owned())
    };
    grid(&pick(TITLES, shown), &nodes.iter().map(row).collect::<Vec<_>>(), width)
}

fn pick<T>(cells: [T; 9], shown: [bool; 9]) -> Vec<T> {
    cells.into_iter().zip(shown).filter_map(|(cell, is_shown)| is_shown.then_some(cell)).collect()
}

fn first_problem(node: &Node) -> String {
    match node.children.first() {
        _ if node.is_current() => String::new(),
        Some(child) if node.message.is_empty() && !child.is_current() => {
            format!("{} {}: {}", child.kind, child.name, child.why())
        }
        _ => node.why(),
    }
}
