//! CEL's `matches`, with the cost of compiling and of searching charged.

use cel::ExecutionError;

use super::cost::Meter;
use crate::pattern;

pub(super) struct Pattern(pattern::Pattern);

impl Pattern {
    pub fn compile(source: &str, meter: &Meter) -> Result<Self, ExecutionError> {
        let invalid = |error: &dyn std::fmt::Display| {
            ExecutionError::function_error("matches", format!("'{source}' not a valid regex:\n{error}"))
        };
        meter.spend(pattern::Pattern::parse_cost(source))?;
        let (built, cost) = pattern::Pattern::build(&regex_syntax::parse(source).map_err(|error| invalid(&error))?);
        meter.spend(cost)?;
        built.map(Self).map_err(|error| invalid(&error))
    }

    pub fn matches(&self, text: &str, meter: &Meter) -> Result<bool, ExecutionError> {
        meter.spend(self.0.search_cost(text.len()))?;
        Ok(self.0.regex.is_match(text))
    }
}
