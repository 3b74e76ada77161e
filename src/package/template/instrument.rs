//! Rewrites a template so that Tera, which has no hooks, calls our filters wherever a value is printed, read or
//! computed.
//!
//! | Filter | Inserted | So that |
//! | --- | --- | --- |
//! | `__print` | on whatever is printed | a string becomes a token |
//! | `__text`, `__unmarked` | wherever markup could be computed with | no operator, filter or test sees a token |
//! | `__need` | after names | an undefined one is an error |
//! | `__joined` | on both sides of `~` | a null, a map or a list is an error |
//! | `__set`, `__loop` | on assignments and loops | work is bounded |
//! | `__included` | around `include` | its text stays in a block scalar |
//!
//! No line break is added, so Tera's line numbers stay those of the source.

use std::ops::Range;

use super::syntax::{Item, Segment, segments};
use super::{blocks, markup};
use crate::package::schema::lacks;

/// The filters that take markup, or give it.
const MARKUP_FILTERS: [&str; 8] = ["safe", "indent", "trim", "trim_start", "trim_end", "tojson", "toyaml", "default"];

/// A path below `values` that a template reads.
pub(super) struct ValuesPath {
    pub keys: Vec<String>,
    pub offset: usize,
}

pub(super) struct Instrumented {
    pub source: String,
    /// The paths that the schema rules out.
    pub unknown_values: Vec<ValuesPath>,
}

/// `first_line` numbers the template's first line among all of the package's.
pub(super) fn instrument(source: &str, first_line: usize, schema: Option<&serde_json::Value>) -> Instrumented {
    let mut writer = Rewriter { source, schema, edits: Vec::new(), loops: Vec::new(), unknown_values: Vec::new() };
    let segments = segments(source);
    blocks::edits(source, &segments).into_iter().for_each(|(offset, text)| writer.insert(offset, text));
    for segment in segments {
        match segment {
            Segment::Text(range) => writer.mark_lines(range),
            Segment::Print(start, items) => writer.print(start, &items),
            Segment::Statement(items) => writer.statement(&items),
        }
    }
    // The sort is stable: edits at one offset were made in the order in which they must stand.
    writer.edits.sort_by_key(|(offset, _)| *offset);
    let (mut out, mut copied, mut line) = (String::with_capacity(source.len() * 2), 0, first_line);
    for (offset, edit) in writer.edits {
        line += source[copied..offset].matches('\n').count();
        out.push_str(&source[copied..offset]);
        copied = offset;
        out.push_str(&edit.unwrap_or_else(|| markup::line_mark(line)));
    }
    Instrumented { source: out + &source[copied..], unknown_values: writer.unknown_values }
}

/// What becomes of an expression's result.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// Printed or assigned, so it may stay markup.
    Passed,
    /// Only its truth counts.
    Tested,
    Computed,
}

struct Rewriter<'a> {
    source: &'a str,
    schema: Option<&'a serde_json::Value>,
    /// What to insert where; `None` is a line mark.
    edits: Vec<(usize, Option<String>)>,
    /// Where the head of each open loop ends.
    loops: Vec<usize>,
    unknown_values: Vec<ValuesPath>,
}

/// A filter, a test or a subscript after an operand.
struct Suffix<'i, 'a> {
    /// `|`, `is` or `[`.
    kind: &'a str,
    name: &'a str,
    arguments: &'i [Item<'a>],
    end: usize,
}

impl Suffix<'_, '_> {
    fn passes_markup(&self) -> bool {
        // `default(boolean=true)` asks whether the text is empty, which a token never is.
        self.kind == "|"
            && MARKUP_FILTERS.contains(&self.name)
            && !self.arguments.iter().any(|item| item.text == "boolean")
    }

    fn expects_undefined(&self) -> bool {
        matches!((self.kind, self.name), ("|", "default") | ("is", "defined" | "undefined"))
    }
}

fn text_at<'a>(items: &[Item<'a>], index: usize) -> &'a str {
    items.get(index).map_or("", |item| item.text)
}

impl Rewriter<'_> {
    fn insert(&mut self, offset: usize, text: impl Into<String>) {
        self.edits.push((offset, Some(text.into())));
    }

    /// Marks go after a line's indentation, where Tera's whitespace control does not reach.
    fn mark_lines(&mut self, range: Range<usize>) {
        let mut offset = range.start;
        for line in self.source[range].split_inclusive('\n') {
            if let Some(column) = line.find(|c: char| !c.is_whitespace()) {
                self.edits.push((offset + column, None));
            }
            offset += line.len();
        }
    }

    fn print(&mut self, start: usize, items: &[Item<'_>]) {
        if !self.source[start..].starts_with("{{-") && self.source[..start].trim_end_matches(' ').ends_with('\n') {
            self.edits.push((start, None));
        }
        self.wrap(items, Use::Passed, " | __print");
    }

    fn statement(&mut self, items: &[Item<'_>]) {
        let Some((keyword, rest)) = items.split_first() else { return };
        let end = rest.last().unwrap_or(keyword).end;
        match (keyword.text, rest) {
            ("if" | "elif", _) => self.expression(rest, Use::Tested),
            ("for", _) => {
                self.wrap(after_in(rest), Use::Computed, "");
                self.loops.push(end);
            }
            ("endfor", _) => {
                if let Some(head) = self.loops.pop() {
                    self.insert(head, format!(" | __loop(body={})", keyword.start - head));
                }
            }
            ("set" | "set_global", [_, equals, value @ ..]) if equals.text == "=" => {
                self.wrap(value, Use::Passed, " | __set");
            }
            ("set" | "set_global", [name, filters @ ..]) => self.captured(name.end, &suffixes(filters).0, " | __text"),
            ("filter", [first, ..]) => {
                let (first_filter, length) = call("|", rest);
                let mut filters = suffixes(&rest[length..]).0;
                filters.insert(0, first_filter);
                self.captured(first.start, &filters, "__text | ");
                self.insert(end, " | __print");
            }
            ("<", _) => self.component(items),
            _ => {}
        }
    }

    fn wrap(&mut self, items: &[Item<'_>], usage: Use, filter: &str) {
        let (Some(first), Some(last)) = (items.first(), items.last()) else { return };
        self.insert(first.start, "(");
        self.expression(items, usage);
        self.insert(last.end, format!("){filter}"));
    }

    /// The filters of a `set` or `filter` block.
    fn captured(&mut self, start: usize, filters: &[Suffix<'_, '_>], to_text: &str) {
        if !filters.iter().all(Suffix::passes_markup) {
            self.insert(start, to_text);
        }
        self.suffixes(filters, true);
    }

    fn component(&mut self, items: &[Item<'_>]) {
        let name_end = 2 + items.iter().skip(2).step_by(2).take_while(|item| item.text == ".").count() * 2;
        for (index, item) in items.iter().enumerate().skip(name_end) {
            if item.text == "{" {
                self.list(&item.inside);
            } else if item.is_name() && text_at(items, index + 1) != "=" {
                self.insert(item.end, format!("={{{0} | __need(name=\"{0}\") | __text}}", item.text));
            }
        }
    }

    /// What brackets hold: items, entries, arguments, the bounds of a slice, or a comprehension.
    fn list(&mut self, items: &[Item<'_>]) {
        if let Some(at) = items.iter().position(|item| item.text == "for").filter(|at| starts_clause(items, *at)) {
            let rest = after_in(&items[at..]);
            let split = (0..rest.len()).find(|at| rest[*at].text == "if" && starts_clause(rest, *at));
            let (target, condition) = rest.split_at(split.unwrap_or(rest.len()));
            self.expression(&items[..at], Use::Computed);
            self.wrap(target, Use::Computed, " | __loop(body=0)");
            return self.expression(condition.get(1..).unwrap_or_default(), Use::Tested);
        }
        for entry in items.split(|item| matches!(item.text, "," | ":" | "...")) {
            let named = text_at(entry, 1) == "=" && entry[0].is_name();
            self.expression(&entry[if named { 2 } else { 0 }..], Use::Computed);
        }
    }

    fn expression(&mut self, items: &[Item<'_>], usage: Use) {
        let (mut at, mut before, mut open_conditions) = (0, "", 0);
        while let Some(item) = items.get(at) {
            if matches!(item.text, "-" | "not") {
                (before, at) = (item.text, at + 1);
                continue;
            }
            let primary = &items[at..at + primary_length(&items[at..])];
            let (suffixes, length) = suffixes(&items[at + primary.len()..]);
            at += primary.len() + length;
            let end = items[at - 1].end;
            at += usize::from(text_at(items, at) == "not");
            let after = text_at(items, at);
            let usage = if open_conditions > 0 { Use::Tested } else { usage };
            self.operand(primary, &suffixes, use_between(before, &suffixes, after, usage));
            if (before == "~" || after == "~") && suffixes.last().is_none_or(|suffix| suffix.kind != "is") {
                self.insert(end, " | __joined");
            }
            open_conditions += i32::from(after == "if") - i32::from(after == "else");
            (before, at) = (after, at + 1);
        }
    }

    fn operand(&mut self, primary: &[Item<'_>], suffixes: &[Suffix<'_, '_>], usage: Use) {
        let (Some(first), Some(last)) = (primary.first(), primary.last()) else { return };
        let passed = usage == Use::Passed && suffixes.iter().all(Suffix::passes_markup);
        let to_text = if passed { "" } else { " | __text" };
        match first.text {
            "(" if passed => self.expression(&first.inside, Use::Passed),
            "(" if usage == Use::Tested => self.expression(&first.inside, Use::Tested),
            "(" => self.expression(&first.inside, Use::Computed),
            "[" | "{" => self.list(&first.inside),
            "<" => {
                self.insert(first.start, "(");
                self.component(primary);
                self.insert(last.end, format!("{to_text})"));
            }
            _ if !first.is_name() => {}
            _ => {
                let optional = suffixes.first().is_some_and(Suffix::expects_undefined);
                let may_be_unset = self.may_be_unset(primary);
                self.insert(first.start, "(");
                self.path(primary);
                let lenient = optional || (usage == Use::Tested && may_be_unset);
                let need = if lenient { String::new() } else { self.need(first.start..last.end) };
                self.insert(last.end, format!("{need}{to_text})"));
            }
        }
        self.suffixes(suffixes, usage == Use::Passed);
    }

    fn need(&self, range: Range<usize>) -> String {
        format!(" | __need(name=\"{}\")", self.source[range].replace(['\n', '\\'], " ").replace('"', "\\\""))
    }

    /// A name with its fields and subscripts, or a function call.
    fn path(&mut self, path: &[Item<'_>]) {
        // Only a variable can hold markup, and a slice must cut its text.
        if let [root, subscripts @ ..] = path
            && !subscripts.is_empty()
            && subscripts.iter().all(|item| item.text == "[")
        {
            self.insert(root.start, "(");
            self.insert(root.end, format!("{} | __text)", self.need(root.start..root.end)));
        }
        // `?[` cannot follow a parenthesis, so there markup is refused instead.
        let guarded = path.iter().any(|item| item.text == "?[") && !path.iter().any(|item| item.text.ends_with('.'));
        if guarded {
            self.insert(path[0].start, format!("({} | __unmarked or ", path[0].text));
        }
        path.iter().for_each(|item| self.list(&item.inside));
        if let Some(last) = path.last().filter(|_| guarded) {
            self.insert(last.end, ")");
        }
    }

    /// Whether a path could name an optional field, rather than be a typo.
    fn may_be_unset(&mut self, path: &[Item<'_>]) -> bool {
        let steps = path[1..].iter().filter(|item| !matches!(item.text, "." | "?."));
        let keys: Vec<String> = steps.map_while(literal_key).map(str::to_owned).collect();
        match path[0].text {
            "values" if self.schema.is_some_and(|schema| lacks(schema, &keys)) => {
                self.unknown_values.push(ValuesPath { keys, offset: path[0].start });
                false
            }
            "parent" | "package" => path.len() > 3,
            _ => path.len() > 1,
        }
    }

    fn suffixes(&mut self, suffixes: &[Suffix<'_, '_>], passed: bool) {
        let computed = suffixes.iter().rposition(|suffix| !passed || !suffix.passes_markup());
        for (index, suffix) in suffixes.iter().enumerate() {
            self.list(suffix.arguments);
            if suffix.kind == "[" && !suffixes.get(index + 1).is_some_and(Suffix::expects_undefined) {
                self.insert(suffix.end, " | __need(name=\"this item\")");
            } else if suffix.kind == "|" && computed.is_some_and(|last| index <= last) {
                self.insert(suffix.end, " | __text");
            }
        }
    }
}

/// The key that a step of a path names, as `.key` or `["key"]`, unless it is computed.
pub(super) fn literal_key<'a>(step: &Item<'a>) -> Option<&'a str> {
    match (step.text, &step.inside[..]) {
        ("[" | "?[", [key]) if !key.text.contains('\\') => {
            key.text.strip_prefix(['"', '\'', '`'])?.strip_suffix(['"', '\'', '`'])
        }
        ("[" | "?[" | "(", _) => None,
        (name, _) => Some(name),
    }
}

/// Whether a word is a keyword here, and not the name of a field.
fn starts_clause(items: &[Item<'_>], at: usize) -> bool {
    at > 0 && !matches!(items[at - 1].text, "." | "?.") && text_at(items, at + 1) != "="
}

fn after_in<'i, 'a>(items: &'i [Item<'a>]) -> &'i [Item<'a>] {
    &items[items.iter().position(|item| item.text == "in").map_or(items.len(), |at| at + 1)..]
}

/// What becomes of an operand that stands between two operators, in an expression that is put to `usage`.
fn use_between(before: &str, suffixes: &[Suffix<'_, '_>], after: &str, usage: Use) -> Use {
    let is_logical = |operator| matches!(operator, "" | "and" | "or" | "not" | "==" | "!=" | "if" | "else");
    let asks = matches!(before, "not" | "==" | "!=") || matches!(after, "and" | "or" | "==" | "!=" | "in");
    let unfiltered = suffixes.first().is_none_or(|suffix| suffix.kind == "is");
    if unfiltered && is_logical(before) && (is_logical(after) || after == "in") && (asks || usage == Use::Tested) {
        Use::Tested
    } else if usage == Use::Passed && matches!(before, "" | "else") && matches!(after, "" | "if") {
        Use::Passed
    } else {
        Use::Computed
    }
}

fn primary_length(items: &[Item<'_>]) -> usize {
    if items[0].text == "<" {
        return items.iter().position(|item| item.text == ">").map_or(items.len(), |at| at + 1);
    }
    let mut length = 1;
    while items[0].is_name() {
        match text_at(items, length) {
            "(" if length == 1 => return 2,
            "[" | "?[" => length += 1,
            "." | "?." => length += 2,
            _ => break,
        }
    }
    length.min(items.len())
}

/// The suffixes at the start of `items`, and how many items they take.
fn suffixes<'i, 'a>(items: &'i [Item<'a>]) -> (Vec<Suffix<'i, 'a>>, usize) {
    let (mut found, mut at) = (Vec::new(), 0);
    loop {
        match &items[at..] {
            [item, ..] if item.text == "[" => {
                found.push(Suffix { kind: "[", name: "", arguments: &item.inside, end: item.end });
                at += 1;
            }
            [item, next, ..] if matches!(item.text, "|" | "is") => {
                at += 1 + usize::from(next.text == "not");
                let (suffix, length) = call(item.text, &items[at..]);
                found.push(suffix);
                at += length;
            }
            _ => return (found, at),
        }
    }
}

/// A filter or a test, from its name on.
fn call<'i, 'a>(kind: &'a str, items: &'i [Item<'a>]) -> (Suffix<'i, 'a>, usize) {
    let call = &items[..items.len().min(1 + usize::from(text_at(items, 1) == "("))];
    let (arguments, end) = call.last().map_or((&[][..], 0), |last| (&last.inside[..], last.end));
    (Suffix { kind, name: text_at(call, 0), arguments, end }, call.len())
}
