//! Progress on standard error: a live tree on a terminal, and one line for each change anywhere else.

use std::collections::HashMap;
use std::time::Instant;

use jiff::Timestamp;

use super::text::{cell, span, style};
use super::{Screen, abnormal, tree};
use crate::cli::observe::Node;
use crate::cli::output::{self, paint};
use crate::health::Health;
use crate::manifest::ObjectId;

pub(in crate::cli) struct Progress {
    started: Instant,
    screen: Option<Screen>,
    last_shown: HashMap<ObjectId, (Health, String)>,
}

impl Progress {
    pub fn new() -> Self {
        Self { started: Instant::now(), screen: Screen::stderr(), last_shown: HashMap::new() }
    }

    pub fn show(&mut self, nodes: &[Node]) {
        let elapsed = span(self.started.elapsed());
        if let Some(screen) = &mut self.screen {
            let ready = nodes.iter().filter(|node| node.is_current()).count();
            let tally = if nodes.len() > 1 { format!(": {ready} of {} ready", nodes.len()) } else { String::new() };
            let tree = tree(&abnormal(nodes), Timestamp::now(), Some(screen.width()));
            return screen.draw(&format!("Waiting for {elapsed}{tally}\n{tree}"));
        }
        let mut lines = Vec::new();
        nodes.iter().for_each(|node| self.changes(node, &mut lines));
        lines.iter().for_each(|line| output::note(&format!("{elapsed:>5}  {line}")));
    }

    /// Adds a line for each change of health. An object that was healthy from the start gets none.
    fn changes(&mut self, node: &Node, lines: &mut Vec<String>) {
        let why = if node.is_current() { String::new() } else { cell(&node.why()) };
        let before = self.last_shown.insert(node.id(), (node.health, why.clone()));
        // A workload's message has its pods' cause.
        node.children.iter().filter(|_| node.parent.is_some()).for_each(|child| self.changes(child, lines));
        if before.map_or(!node.is_current(), |before| before != (node.health, why.clone())) {
            let health = paint(style(node.health), node.health);
            let why = if why.is_empty() { why } else { format!(": {why}") };
            lines.push(format!("{} is {health}{why}", cell(&node.id().to_string())));
        }
    }

    /// Erases the live tree, so that other output can be printed.
    pub fn clear(&mut self) {
        self.screen.iter_mut().for_each(|screen| screen.draw(""));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}
