//! Which regular expressions the API server, whose dialect is Go's, reads as JSON Schema means them.

/// Go's limit on a counted repetition, nested ones multiplied.
const MAX_REPEAT: u64 = 1000;

/// When in doubt the answer is no, which is safe: a pattern that is left out of the CRD is still checked at render
/// time.
pub(super) fn is_portable(pattern: &str) -> bool {
    // The highest repetition in each open group, and in the piece that a count would apply to.
    let (mut groups, mut piece) = (vec![1], 1u64);
    let mut in_class = false;
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        let rest = chars.as_str();
        match c {
            '\\' => {
                let known = |c: char| c.is_ascii_punctuation() || "dDwWsSnrt".contains(c) || (c == 'b' && !in_class);
                if !chars.next().is_some_and(known) {
                    return false;
                }
                piece = 1;
            }
            '[' if in_class || rest.starts_with(']') || rest.starts_with("^]") => return false,
            '[' => (in_class, piece) = (true, 1),
            ']' => in_class = false,
            '-' if in_class && ["\\d", "\\D", "\\w", "\\W", "\\s", "\\S"].iter().any(|set| rest.starts_with(set)) => {
                return false;
            }
            _ if in_class => {}
            '(' if rest.starts_with('?') && !rest.starts_with("?:") => return false,
            '(' => groups.push(1),
            ')' => piece = groups.pop().unwrap_or(1),
            '*' | '+' | '?' | '}' if rest.starts_with(['*', '+', '{']) => return false,
            '{' => {
                let counts = rest.split('}').next().unwrap_or_default().split(',');
                let highest = counts.filter_map(|count| count.parse::<u64>().ok()).max();
                piece = piece.saturating_mul(highest.unwrap_or(u64::MAX));
            }
            _ => piece = 1,
        }
        match groups.last_mut() {
            Some(highest) if piece <= MAX_REPEAT => *highest = piece.max(*highest),
            _ => return false,
        }
    }
    groups.len() == 1 && !in_class
}
