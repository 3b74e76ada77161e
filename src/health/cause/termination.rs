//! Picks the one line of a container's termination message that is worth showing.

/// The kubelet keeps only the last 2,048 bytes of a log that stands in for a termination message.
const LOG_TAIL_BYTES: usize = 2048;
const ERROR_WORDS: [&str; 8] = ["error", "exception", "fatal", "panic", "fail", "cannot", "unable", "denied"];

/// A panic, else the last line that names an error, else the last line. Indented lines are stack frames.
///
/// The line keeps its spaces and tabs, so that a secret in it still matches when it is masked.
pub(super) fn line(message: &str) -> Option<String> {
    // The kubelet may have cut the first line, and with it a secret.
    let is_cut = message.len() >= LOG_TAIL_BYTES && message.trim_end().contains('\n');
    let lines = || message.lines().skip(usize::from(is_cut)).filter(|line| !line.trim().is_empty());
    let names_error = |line: &&str| {
        !line.starts_with(char::is_whitespace) && ERROR_WORDS.iter().any(|word| line.to_lowercase().contains(word))
    };
    let chosen = (lines().find(|line| line.starts_with("panic: ") || line.starts_with("fatal error: ")))
        .or_else(|| lines().filter(names_error).last())
        .or_else(|| lines().last())?;
    let is_unprintable = |c: char| c != '\t' && (c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'));
    Some(without_timestamp(chosen.trim()).replace(is_unprintable, " "))
}

/// Drops a log line's leading date and time, which would make each restart rewrite the status.
fn without_timestamp(line: &str) -> &str {
    let is_numeric = |word: &str| word.chars().all(|c| c.is_ascii_digit() || "-/:.,+[]TZIWEF".contains(c));
    let mut rest = line;
    // A date may come first, as in `2026/01/02 15:04:05` or klog's `E0102 15:04:05.000`.
    for _ in 0..2 {
        let Some((word, after)) = rest.split_once([' ', '\t']).filter(|(word, _)| is_numeric(word)) else { break };
        rest = after.trim_start();
        if word.matches(':').count() >= 2 {
            return rest;
        }
    }
    line
}
