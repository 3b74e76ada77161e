//! Small pieces of text.

use std::time::Duration;

use anstyle::Style;
use console::{measure_text_width, truncate_str};
use jiff::Timestamp;

use crate::cli::output::{self, inert};
use crate::health::Health;

/// The colour of a health. It is never the only sign of it.
pub(super) fn style(health: Health) -> Style {
    match health {
        Health::Current => output::GOOD,
        Health::Failed => output::BAD,
        _ => output::CAUTION,
    }
}

/// Text from the cluster, fit for one line.
pub(in crate::cli) fn cell(text: &str) -> String {
    inert(text).replace(['\n', '\t'], " ")
}

pub(in crate::cli) fn or_dash(text: &str) -> String {
    if text.is_empty() { "-".to_owned() } else { cell(text) }
}

/// A commit or a digest for a table: eight digits, which is enough for `--revision`.
pub(in crate::cli) fn short_revision(revision: &str) -> &str {
    let digits = revision.rsplit(':').next().unwrap_or_default();
    &digits[..digits.floor_char_boundary(8)]
}

/// Like kubectl's ages: `45s`, `3m20s`, `95m`, `5h`, `12d`.
pub(in crate::cli) fn span(span: Duration) -> String {
    match span.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..600 if seconds % 60 > 0 => format!("{}m{}s", seconds / 60, seconds % 60),
        seconds @ ..10_800 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub(in crate::cli) fn age(since: Option<Timestamp>, now: Timestamp) -> String {
    since.map_or_else(|| "-".to_owned(), |since| span(now.duration_since(since).try_into().unwrap_or_default()))
}

pub(in crate::cli) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Leaves out the middle of a name that is too long, as names tend to differ at their ends.
pub(super) fn shorten(name: &str, width: usize) -> String {
    if measure_text_width(name) <= width {
        return name.to_owned();
    }
    let reversed = |text: &str| text.chars().rev().collect::<String>();
    let room = width.saturating_sub(3);
    let tail = reversed(&truncate_str(&reversed(name), room - room / 2, ""));
    format!("{}...{tail}", truncate_str(name, room / 2, ""))
}

/// Breaks a line at spaces. A word that is too long stays whole, so that it can be copied.
pub(in crate::cli) fn wrap(line: &str, width: usize) -> Vec<String> {
    if measure_text_width(line) <= width {
        return vec![line.to_owned()];
    }
    let mut lines: Vec<String> = Vec::new();
    for word in line.split(' ') {
        match lines.last_mut() {
            Some(last) if measure_text_width(last) + 1 + measure_text_width(word) <= width => {
                last.push(' ');
                last.push_str(word);
            }
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_lose_precision_as_they_grow() {
        let spans = [0, 119, 120, 200, 601, 10_800, 172_800].map(|seconds| span(Duration::from_secs(seconds)));
        assert_eq!(spans, ["0s", "119s", "2m", "3m20s", "10m", "3h", "2d"]);
    }

    #[test]
    fn lines_break_between_words() {
        assert_eq!(wrap("aa bb cc dddddddd e", 5), ["aa bb", "cc", "dddddddd", "e"]);
    }
}
