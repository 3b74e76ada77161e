//! Regular expressions, with what it costs at worst to compile one and to search with it. The unit is a visit: about
//! the work of reading one value, or 16 bytes of text.

use regex_automata::meta::{BuildError, Regex};
use regex_syntax::hir::{Class, Hir, HirKind};

const COMPILE_COST: usize = 1000;
const COST_PER_SOURCE_BYTE: usize = 50;
/// To ignore case, the parser visits every character of a class, and a class can hold all of Unicode.
const COST_PER_FOLDED_CLASS: usize = 20_000;
/// Compiling takes time in proportion to the memory of the result.
const COMPILED_BYTES_PER_VISIT: usize = 8;
/// At worst, a search tries every position of the pattern at every byte of the text.
const STEPS_PER_VISIT: usize = 8;

pub(crate) struct Pattern {
    pub regex: Regex,
    positions: usize,
    /// A bit for each ASCII character that an endless repetition can take, and whether one can take any other.
    repeated: (u128, bool),
}

impl Pattern {
    pub fn parse_cost(source: &str) -> usize {
        let folded_classes = if ignores_case(source) { source.matches(['[', '\\']).count() } else { 0 };
        let folding = folded_classes.saturating_mul(COST_PER_FOLDED_CLASS);
        source.len().saturating_mul(COST_PER_SOURCE_BYTE).saturating_add(COMPILE_COST).saturating_add(folding)
    }

    /// Also gives the cost, which a failure has too.
    pub fn build(syntax: &Hir) -> (Result<Self, Box<BuildError>>, usize) {
        let built = Regex::builder().build_from_hir(syntax).map_err(Box::new);
        let bytes = built.as_ref().map_or_else(|error| error.size_limit().unwrap_or_default(), Regex::memory_usage);
        let pattern = |regex| Self { regex, positions: positions(syntax), repeated: repeated(syntax, false) };
        (built.map(pattern), bytes / COMPILED_BYTES_PER_VISIT)
    }

    pub fn search_cost(&self, bytes: usize) -> usize {
        self.positions.saturating_mul(bytes + 1) / STEPS_PER_VISIT
    }

    /// How much of what follows a match the search for it may have read, in the hope of a better one. Each character
    /// that no endless repetition takes uses up a position.
    #[cfg_attr(not(feature = "controller"), allow(dead_code, reason = "only templates look for every match"))]
    pub fn lookahead(&self, following: &[u8]) -> usize {
        let ((ascii, others), mut used) = (self.repeated, 0);
        let is_out_of_reach = |byte: &u8| {
            let is_free = if byte.is_ascii() { (ascii >> byte) & 1 == 1 } else { others || *byte < 0xc0 };
            used += usize::from(!is_free);
            used > self.positions
        };
        following.iter().position(is_out_of_reach).unwrap_or(following.len())
    }
}

/// Whether a group's flags include `i`, as in `(?i)` or `(?si:...)`.
fn ignores_case(source: &str) -> bool {
    source.split("(?").skip(1).any(|group| group.chars().take_while(|c| !":)<".contains(*c)).any(|c| c == 'i'))
}

/// The length of a pattern with its counted repetitions written out.
fn positions(syntax: &Hir) -> usize {
    match syntax.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Repetition(repeat) => {
            positions(&repeat.sub).saturating_mul(repeat.max.unwrap_or(repeat.min).max(1) as usize)
        }
        other => other.subs().iter().map(positions).fold(1, usize::saturating_add),
    }
}

/// See [`Pattern::repeated`].
fn repeated(syntax: &Hir, is_endless: bool) -> (u128, bool) {
    let union = |a: (u128, bool), b: (u128, bool)| (a.0 | b.0, a.1 || b.1);
    let of_range = |first: u32, last: u32| ((first..=last.min(127)).map(|code| 1u128 << code).sum(), last > 127);
    let parts: Vec<(u128, bool)> = match syntax.kind() {
        HirKind::Repetition(repeat) => return repeated(&repeat.sub, is_endless || repeat.max.is_none()),
        HirKind::Literal(literal) if is_endless => {
            literal.0.iter().map(|byte| of_range((*byte).into(), (*byte).into())).collect()
        }
        HirKind::Class(Class::Unicode(class)) if is_endless => {
            class.iter().map(|range| of_range(range.start().into(), range.end().into())).collect()
        }
        HirKind::Class(Class::Bytes(class)) if is_endless => {
            class.iter().map(|range| of_range(range.start().into(), range.end().into())).collect()
        }
        other => other.subs().iter().map(|sub| repeated(sub, is_endless)).collect(),
    };
    parts.into_iter().fold((0, false), union)
}

#[cfg(all(test, feature = "controller"))]
mod tests {
    use super::*;

    #[test]
    fn a_search_looks_ahead_only_as_far_as_the_pattern_can_reach() {
        for (source, following, expected) in [
            ("ab", "xxxxxx", 2),
            ("ab", "éééé", 4),
            ("a+", "aaaxaxaa", 5),
            (".*", "abé\ncd\nef", 7),
            ("(?s).*", "a\nb\nc\n", 6),
        ] {
            let pattern = Pattern::build(&regex_syntax::parse(source).unwrap()).0.unwrap();
            assert_eq!(pattern.lookahead(following.as_bytes()), expected, "{source}");
        }
    }
}
