//! Limits on what reading may allocate. A file's size does not bound that: the 7 bytes of `{a: 1},` take about 700
//! in memory, and an alias copies a whole subtree.

use std::ops::AddAssign;

/// Keys, scalars, lists and maps.
pub(crate) const MAX_NODES: usize = 1_000_000;
/// What anchors and aliases may copy, in bytes, roughly.
const MAX_COPIED: usize = 64 << 20;

/// What has been read so far. Files that are read with one `Usage` share the limits.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Usage {
    pub nodes: usize,
    pub copied: usize,
}

impl Usage {
    pub fn is_exceeded(self) -> bool {
        self.nodes > MAX_NODES || self.copied > MAX_COPIED
    }

    /// Counts nodes that are written out in the text.
    pub(super) fn add_nodes(&mut self, nodes: usize) -> Result<(), String> {
        self.nodes += nodes;
        if self.nodes > MAX_NODES {
            return Err(format!(
                "more than {MAX_NODES} keys and values by this line, which is the limit for a file or a package; split it"
            ));
        }
        Ok(())
    }

    /// Counts what an anchor or an alias copies.
    pub(super) fn add_copy(&mut self, nodes: usize, bytes: usize) -> Result<(), String> {
        *self += Self { nodes, copied: bytes };
        if self.is_exceeded() {
            let mebibytes = MAX_COPIED >> 20;
            return Err(format!(
                "aliases expand to more than {MAX_NODES} keys and values, or {mebibytes} MiB; use fewer"
            ));
        }
        Ok(())
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.nodes += other.nodes;
        self.copied += other.copied;
    }
}
