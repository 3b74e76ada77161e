//! Results go to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::Outcome;

pub(super) const GOOD: Style = AnsiColor::Green.on_default();
pub(super) const CAUTION: Style = AnsiColor::Yellow.on_default();
pub(super) const BAD: Style = AnsiColor::Red.on_default();
pub(super) const STRONG: Style = Style::new().bold();
pub(super) const DIM: Style = Style::new().dimmed();

pub(super) fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// The columns of standard output, if it is a terminal.
pub(super) fn width() -> Option<usize> {
    console::Term::stdout().size_checked().map(|(_, columns)| columns.into())
}

/// Prints a result, as it is. Styles are dropped off a terminal. A closed pipe is not an error.
pub(super) fn print(text: &str) -> io::Result<()> {
    try_print(text).map(drop)
}

/// Like [`print`], and returns false if the pipe is closed.
pub(super) fn try_print(text: &str) -> io::Result<bool> {
    match anstream::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true),
    }
}

/// Prints a line of progress, a warning or an error.
pub(super) fn note(line: &str) {
    let _ = writeln!(anstream::stderr().lock(), "{line}");
}

pub(super) fn warn(text: &str) {
    note(&format!("{} {}", paint(CAUTION, "warning:"), inert(text)));
}

pub(super) fn error(error: &anyhow::Error) {
    note(&format!("{} {}", paint(BAD, "error:"), inert(&format!("{error:#}"))));
}

/// Says why a command that could do its work ends with 1.
pub(super) fn fail(why: &str) -> Outcome {
    note(&format!("{} {}", paint(BAD, "✗"), inert(why)));
    Outcome::Failure
}

/// Text from a file or a cluster, with control characters escaped so that a terminal does not act on them.
pub(super) fn inert(text: &str) -> String {
    let mut inert = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (c.is_control() && c != '\n' && c != '\t') || reorders {
            inert.extend(c.escape_default());
        } else {
            inert.push(c);
        }
    }
    inert
}

#[cfg(test)]
mod tests {
    #[test]
    fn escape_codes_are_spelt_out() {
        assert_eq!(super::inert("a\u{1b}[2J\r\u{9b}é\n"), "a\\u{1b}[2J\\r\\u{9b}é\n");
    }
}
