//! Regular expressions. Compiling and each search are charged at their worst.

use std::rc::Rc;

use regex_automata::util::captures::Captures;
use regex_automata::util::interpolate;
use regex_automata::{Input, PatternID, Span};
use tera::{Kwargs, Value};

use super::{Filtered, text};
use crate::package::template::markup::{self, MAX_OUTPUT, STEP, check_size, spend};
use crate::pattern::Pattern;

const MAX_PATTERN: usize = 4096;
const WORK_PER_VISIT: usize = 64;

fn spend_visits(visits: usize) -> Result<(), String> {
    spend(visits.saturating_mul(WORK_PER_VISIT))
}

/// The argument `pat`.
fn pattern(arguments: &Kwargs) -> Result<Rc<Pattern>, Box<dyn std::error::Error>> {
    let source = arguments.must_get::<&str>("pat")?;
    if source.len() > MAX_PATTERN {
        return Err(format!("`pat` is longer than {MAX_PATTERN} bytes; shorten it").into());
    }
    Ok(markup::pattern(source, compile)?)
}

fn compile(source: &str) -> Result<Pattern, String> {
    spend_visits(Pattern::parse_cost(source))?;
    let syntax = regex_syntax::parse(source).map_err(|error| {
        // The whole error would show the pattern.
        let cause = match error {
            regex_syntax::Error::Parse(error) => error.kind().to_string(),
            regex_syntax::Error::Translate(error) => error.kind().to_string(),
            _ => "check its syntax".to_owned(),
        };
        format!("`pat` is not a regular expression: {cause}")
    })?;
    let (built, cost) = Pattern::build(&syntax);
    spend_visits(cost)?;
    let pattern = built.map_err(|_| "`pat` is too large once compiled; use smaller counts in `{}`")?;
    // A search keeps the bounds of every group for every state.
    spend(pattern.regex.memory_usage().saturating_mul(4 * pattern.regex.captures_len()))?;
    Ok(pattern)
}

/// Calls `found` with each match in turn.
fn each_match(
    pattern: &Pattern,
    text: &str,
    mut found: impl FnMut(Span, &Captures) -> Result<(), String>,
) -> Result<(), String> {
    let search = |bytes| spend_visits(pattern.search_cost(bytes).saturating_mul(1 + pattern.regex.captures_len() / 8));
    search(text.len())?;
    for captures in pattern.regex.captures_iter(Input::new(text)) {
        let Some(span) = captures.get_group(0) else { continue };
        spend(STEP)?;
        // The next search reads this again, which can make the whole quadratic.
        search(pattern.lookahead(&text.as_bytes()[span.end..]))?;
        found(span, &captures)?;
    }
    Ok(())
}

fn first_match(text: &str, arguments: &Kwargs) -> Result<Option<Span>, Box<dyn std::error::Error>> {
    let pattern = pattern(arguments)?;
    spend_visits(pattern.search_cost(text.len()))?;
    Ok(pattern.regex.find(text).map(|found| found.span()))
}

pub(super) fn is_match(value: &Value, arguments: &Kwargs) -> Filtered {
    Ok(first_match(&text(value)?, arguments)?.is_some().into())
}

pub(super) fn find(value: &Value, arguments: &Kwargs) -> Filtered {
    let text = text(value)?;
    Ok(first_match(&text, arguments)?.map_or("", |span| &text[span.range()]).into())
}

pub(super) fn find_all(value: &Value, arguments: &Kwargs) -> Filtered {
    let (text, mut items) = (text(value)?, Vec::new());
    each_match(&*pattern(arguments)?, &text, |span, _| {
        items.push(Value::from(&text[span.range()]));
        Ok(())
    })?;
    Ok(items.into())
}

pub(super) fn split(value: &Value, arguments: &Kwargs) -> Filtered {
    let (text, mut items, mut start) = (text(value)?, Vec::new(), 0);
    each_match(&*pattern(arguments)?, &text, |span, _| {
        // As in Go, an empty match at either end separates nothing.
        if span.end > 0 && span.start < text.len() {
            items.push(Value::from(&text[start..span.start]));
            start = span.end;
        }
        Ok(())
    })?;
    items.push(text[start..].into());
    Ok(items.into())
}

pub(super) fn replace(value: &Value, arguments: &Kwargs) -> Filtered {
    let (text, pattern, to) = (text(value)?, pattern(arguments)?, arguments.must_get::<&str>("to")?);
    let is_literal = arguments.get::<bool>("literal")?.unwrap_or_default();
    let group = |name: &str| pattern.regex.group_info().to_index(PatternID::ZERO, name);
    spend(to.len())?;
    if !is_literal && names_unknown_group(to, &pattern) {
        return Err("`to` names a group that `pat` lacks; write `${1}` before a letter or a digit, `$$` for a \
            dollar sign, or add `literal=true`"
            .into());
    }
    let (mut replaced, mut copied) = (String::new(), 0);
    each_match(&pattern, &text, |span, captures| {
        spend(to.len() * 8)?;
        replaced.push_str(&text[copied..span.start]);
        copied = span.end;
        let append = |index, out: &mut String| {
            let span = captures.get_group(index).filter(|_| out.len() <= MAX_OUTPUT);
            out.push_str(span.map_or("", |span| &text[span.range()]));
        };
        if is_literal {
            replaced.push_str(to)
        } else {
            interpolate::string(to, append, group, &mut replaced)
        }
        check_size(replaced.len())
    })?;
    Ok((replaced + &text[copied..]).into())
}

/// Such a group would silently give nothing, as `$1x` does in Helm.
fn names_unknown_group(to: &str, pattern: &Pattern) -> bool {
    let (groups, mut is_unknown) = (pattern.regex.group_info(), false);
    let count = groups.group_len(PatternID::ZERO);
    let index = |name: &str| Some(groups.to_index(PatternID::ZERO, name).unwrap_or(count));
    interpolate::string(to, |index, _| is_unknown |= index >= count, index, &mut String::new());
    is_unknown
}

pub(super) fn escape(value: &Value, _: &Kwargs) -> Filtered {
    Ok(regex_syntax::escape(&text(value)?).into())
}
