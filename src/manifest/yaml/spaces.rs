//! Characters that look like a space, or like nothing, but are text to YAML. They come with text that was copied from
//! a web page. Where YAML needs a real space they cause a syntax error, or silently become part of a key.

/// How many lines with content to search, from a syntax error upwards. The parser notices a missing `: ` only when
/// it reaches a later key.
const LINES_SEARCHED: usize = 3;

fn is_lookalike(c: char) -> bool {
    (c.is_whitespace() && !c.is_ascii()) || matches!(c, '\u{180e}' | '\u{200b}' | '\u{2060}' | '\u{feff}')
}

fn complaint(c: char, place: &str) -> String {
    let (name, fix) = match c {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => ("a no-break space", "replace it with an ordinary space"),
        '\u{180e}' | '\u{200b}' | '\u{2060}' | '\u{feff}' => ("a zero-width space", "remove it"),
        _ => ("a Unicode space", "replace it with an ordinary space"),
    };
    format!("there is {name} (U+{:04X}) {place}; {fix}", u32::from(c))
}

fn leading(text: &str) -> Option<char> {
    text.chars().next().filter(|c| is_lookalike(*c))
}

fn trim_start(text: &str) -> &str {
    text.trim_start_matches(|c| c == ' ' || is_lookalike(c))
}

/// What follows the colon, if the text starts with a key such as Kubernetes uses.
fn after_key(text: &str) -> Option<&str> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "-_./".contains(c));
    rest.strip_prefix(':').filter(|_| rest.len() < text.len())
}

/// Checks an unquoted scalar that starts a line or a list item, and may have been meant as an entry or an item.
pub(in crate::manifest) fn in_entry(text: &str) -> Option<String> {
    if let Some(c) = leading(text) {
        let rest = trim_start(text);
        let is_structure = rest.is_empty() || rest.starts_with('-') || after_key(rest).is_some();
        return is_structure.then(|| complaint(c, "in the indentation"));
    }
    let after_dash = text.strip_prefix('-').and_then(leading).map(|c| complaint(c, "after `-`"));
    after_dash.or_else(|| after_key(text).and_then(leading).map(|c| complaint(c, "after a key")))
}

/// Checks an unquoted key.
pub(in crate::manifest) fn in_key(text: &str) -> Option<String> {
    let before = leading(text).map(|c| complaint(c, "in the indentation, or before a key"));
    let after = || text.chars().next_back().filter(|c| is_lookalike(*c)).map(|c| complaint(c, "after a key"));
    before.or_else(after).or_else(|| in_entry(text))
}

/// The look-alike space that is likely to have caused a syntax error on a line, and its own line.
pub(super) fn near_error(text: &str, error_line: usize) -> Option<(usize, String)> {
    let has_content = |(_, line): &(usize, &str)| !matches!(line.trim_ascii_start().chars().next(), None | Some('#'));
    let mut nearest = std::collections::VecDeque::new();
    for line in (1..=error_line).zip(text.lines()).filter(has_content) {
        nearest.truncate(LINES_SEARCHED - 1);
        nearest.push_front(line);
    }
    nearest.into_iter().find_map(|(number, line)| Some((number, in_line(line)?)))
}

fn in_line(line: &str) -> Option<String> {
    let content = line.trim_ascii_start().trim_start_matches("- ").trim_ascii_start();
    if let Some(c) = leading(content) {
        return Some(complaint(c, "in the indentation"));
    }
    in_entry(content).or_else(|| {
        let (key, value) = content.split_once(':')?;
        let c = key.chars().next_back().filter(|c| is_lookalike(*c)).or_else(|| leading(value.trim_ascii_start()))?;
        Some(complaint(c, "after a key"))
    })
}
