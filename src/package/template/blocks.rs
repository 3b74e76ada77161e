//! Finds the `include` tags that stand in a block scalar, from the template's own indentation.

use std::ops::Range;

use super::syntax::{Item, Segment};

/// What to insert where, so that the text of each `include` goes through the filter `__included`.
pub(super) fn edits(source: &str, segments: &[Segment<'_>]) -> Vec<(usize, String)> {
    // Text that is captured after a block has opened is laid out by whoever prints it.
    let (lines, mut captures, mut edits) = (lines_with_includes(source), Vec::new(), Vec::new());
    for segment in segments {
        let Segment::Statement(items) = segment else { continue };
        let Some((Item { text: keyword, start, .. }, rest)) = items.split_first() else { continue };
        match (*keyword, rest) {
            ("set" | "set_global", [_, equals, ..]) if equals.text == "=" => {}
            ("set" | "set_global" | "filter" | "component" | "<", _) => captures.push(*start),
            ("endset" | "endfilter" | "endcomponent" | "</", _) => _ = captures.pop(),
            ("include", [.., name]) => {
                let joins_line_above = source[..*start].trim_end().ends_with('-');
                let line = lines.get(lines.partition_point(|line| line.range.end <= *start)).filter(|line| {
                    line.range.contains(start)
                        && !joins_line_above
                        && captures.last().is_none_or(|at| *at < line.header)
                });
                let (block, column) = line.map_or((0, 0), |line| (line.block, line.column));
                edits.push((*start, format!("filter __included(block={block}, column={column}) %}}{{% ")));
                edits.push((name.end, " %}{% endfilter".to_owned()));
            }
            _ => {}
        }
    }
    edits
}

/// A line of a block scalar that may hold an `include`.
struct BlockLine {
    range: Range<usize>,
    /// Where the line that opens the block ends.
    header: usize,
    /// The column at which the block's text starts.
    block: usize,
    /// The column at which this line starts.
    column: usize,
}

struct Block {
    header: usize,
    /// The column of its key or its dash.
    parent: usize,
    text: Option<usize>,
}

fn lines_with_includes(source: &str) -> Vec<BlockLine> {
    let (mut found, mut open, mut end, mut continued) = (Vec::new(), None::<Block>, 0, None);
    for line in source.split_inclusive('\n') {
        let start = end;
        end += line.len();
        let text = line.trim();
        if text.is_empty() {
            continue;
        }
        // After `-%}`, a line goes on where the one before it started.
        let column = continued.take().unwrap_or(line.len() - line.trim_start_matches(' ').len());
        let includes = text.contains("include");
        if !includes && is_only_tags(text) {
            continued = (text.ends_with("-%}") || text.ends_with("-#}")).then_some(column);
            continue;
        }
        match &mut open {
            Some(block) if column > block.parent => {
                let (header, block) = (block.header, column.min(*block.text.get_or_insert(column)));
                found.extend(includes.then_some(BlockLine { range: start..end, header, block, column }));
            }
            _ => open = parent_column(text).map(|at| Block { header: end, parent: column + at, text: None }),
        }
    }
    found
}

fn is_only_tags(mut line: &str) -> bool {
    fn after<'a>(line: &'a str, open: &str, close: &str) -> Option<&'a str> {
        Some(line.strip_prefix(open)?.split_once(close)?.1)
    }
    while let Some(rest) = after(line, "{%", "%}").or_else(|| after(line, "{#", "#}")) {
        line = rest.trim_start();
    }
    line.is_empty()
}

/// If a line opens a block scalar, where in it the key or the dash stands that the block belongs to.
fn parent_column(line: &str) -> Option<usize> {
    let (before, indicator) = line.split(" #").next()?.trim_end().rsplit_once(' ')?;
    let options = indicator.strip_prefix(['|', '>'])?;
    let owner = before.split_whitespace().rfind(|word| !word.starts_with(['&', '!']))?;
    if line.starts_with('#') || !options.chars().all(|c| matches!(c, '+' | '-' | '1'..='9')) {
        return None;
    }
    let dashes = &line[..line.len() - line.trim_start_matches(['-', ' ']).len()];
    match owner {
        "-" => dashes.rfind('-'),
        _ => owner.ends_with(':').then(|| dashes.rfind(' ').map_or(0, |at| at + 1)),
    }
}
