//! CEL's `matches`, with the cost of compiling and of searching charged.

use cel::ExecutionError;
use regex_automata::meta::Regex;
use regex_syntax::hir::{Hir, HirKind};

use super::cost::Meter;

const COMPILE_COST: usize = 1000;
const COST_PER_SOURCE_BYTE: usize = 50;
/// To ignore case, the parser visits every character of a class, and a class can hold all of Unicode.
const COST_PER_FOLDED_CLASS: usize = 20_000;
/// Compiling takes time in proportion to the memory of the result.
const COMPILED_BYTES_PER_VISIT: usize = 8;
/// At worst, a search tries every position of the pattern at every byte of the text.
const STEPS_PER_VISIT: usize = 8;

pub(super) struct Pattern {
    regex: Regex,
    positions: usize,
}

impl Pattern {
    pub fn compile(source: &str, meter: &Meter) -> Result<Self, ExecutionError> {
        let invalid = |error: &dyn std::fmt::Display| {
            ExecutionError::function_error("matches", format!("'{source}' not a valid regex:\n{error}"))
        };
        let folded_classes = if ignores_case(source) { source.matches(['[', '\\']).count() } else { 0 };
        meter.spend(COMPILE_COST + source.len().saturating_mul(COST_PER_SOURCE_BYTE))?;
        meter.spend(folded_classes.saturating_mul(COST_PER_FOLDED_CLASS))?;
        let syntax = regex_syntax::parse(source).map_err(|error| invalid(&error))?;
        let built = Regex::builder().build_from_hir(&syntax);
        let bytes = built.as_ref().map_or_else(|error| error.size_limit().unwrap_or_default(), Regex::memory_usage);
        meter.spend(bytes / COMPILED_BYTES_PER_VISIT)?;
        Ok(Self { regex: built.map_err(|error| invalid(&error))?, positions: positions(&syntax) })
    }

    pub fn matches(&self, text: &str, meter: &Meter) -> Result<bool, ExecutionError> {
        meter.spend(self.positions.saturating_mul(text.len() + 1) / STEPS_PER_VISIT)?;
        Ok(self.regex.is_match(text))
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
