//! The filters that move and trim markup, and leave the values in it values.

use std::rc::Rc;

use tera::{Kwargs, Value};

use super::{Filtered, as_markup, placed, text};
use crate::package::template::markup::{self, Form, Indent, Part, Piece, STEP, spend};

pub(super) fn safe(value: &Value, _: &Kwargs) -> Filtered {
    let indented_text = |piece: &Piece| matches!(piece.form, Form::Text) && piece.indent.is_some();
    match as_markup(value) {
        Some(markup) if markup::sole_piece(markup).filter(indented_text).is_none() => Ok(value.clone()),
        _ => Ok(Value::safe_string(&markup::raw(&text(value)?)?)),
    }
}

pub(super) fn indent(value: &Value, arguments: &Kwargs) -> Filtered {
    let flag = |name| arguments.get::<bool>(name).map(Option::unwrap_or_default);
    let width = arguments.get("width")?.unwrap_or(4).min(1000);
    let indent = Indent { width, first: flag("first")?, blank: flag("blank")? };
    if let Some(fill) = arguments.get::<&str>("indentation")?.filter(|fill| *fill != " ") {
        return Ok(indent.apply(&text(value)?, fill)?.into());
    }
    let Some(markup) = as_markup(value) else {
        return placed(Piece { indent: Some(indent), ..Piece::new(&text(value)?, Form::Text) });
    };
    if let Some(piece) = markup::sole_piece(markup).filter(|piece| piece.indent.is_none()) {
        return placed(Piece { indent: Some(indent), ..piece });
    }
    indent_markup(markup, indent)
}

fn indent_markup(markup: &str, indent: Indent) -> Filtered {
    let mut moved = String::new();
    for part in markup::parts(markup) {
        // What was indented to fit its surroundings moves with them.
        if let Part::Token(index) = part
            && let piece @ Piece { indent: Some(inner), .. } = markup::piece(index)?
        {
            let text = if inner.first { " ".repeat(inner.width) } else { String::new() };
            let indent = Some(Indent { width: inner.width + indent.width, first: false, ..inner });
            moved.extend([text, Piece { indent, ..piece }.token()?]);
        } else {
            markup::write(part, &mut moved);
        }
    }
    Ok(Value::safe_string(&indent.apply(&moved, " ")?))
}

/// What an `include` gave. In a block scalar whose lines start at column `block`, text that would leave the block
/// moves to the `column` of the tag. Text that was indented to fit stays.
pub(super) fn included(value: &Value, arguments: &Kwargs) -> Filtered {
    let markup = value.as_str().unwrap_or_default();
    spend(STEP + markup.len())?;
    let (block, width) = (arguments.must_get::<usize>("block")?, arguments.must_get("column")?);
    if markup.split('\n').skip(1).filter_map(margin).any(|margin| margin < block) {
        spend(markup.matches('\n').count().saturating_mul(width))?;
        return indent_markup(markup, Indent { width, ..Indent::default() });
    }
    Ok(value.clone())
}

/// The column at which a line of markup starts, unless it is blank.
fn margin(line: &str) -> Option<usize> {
    let mut spaces = 0;
    for part in markup::parts(line) {
        match part {
            Part::Line(_) => {}
            Part::Literal(text) if text.trim_start_matches(' ').is_empty() => spaces += text.len(),
            Part::Literal(text) => return Some(spaces + text.len() - text.trim_start_matches(' ').len()),
            Part::Token(index) => {
                let indent = markup::piece(index).ok()?.indent.filter(|indent| indent.first);
                return Some(spaces + indent.map_or(0, |indent| indent.width));
            }
        }
    }
    None
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Start,
    End,
}

impl Side {
    fn trim<'a>(self, text: &'a str, pattern: Option<&str>) -> &'a str {
        match (self, pattern) {
            (Self::Start, None) => text.trim_start(),
            (Self::End, None) => text.trim_end(),
            (Self::Start, Some(pattern)) => text.trim_start_matches(pattern),
            (Self::End, Some(pattern)) => text.trim_end_matches(pattern),
        }
    }
}

pub(super) fn trim(value: &Value, arguments: &Kwargs, sides: &[Side]) -> Filtered {
    let pattern = arguments.get::<&str>("pat")?;
    match as_markup(value).filter(|_| pattern.is_none()) {
        Some(markup) => {
            let trimmed = sides.iter().try_fold(markup.to_owned(), |markup, side| trim_markup(&markup, *side))?;
            Ok(Value::safe_string(&trimmed))
        }
        None => Ok(sides.iter().fold(&*text(value)?, |text, side| side.trim(text, pattern)).into()),
    }
}

/// Trims into a value at the edge, unless the markup is YAML's keys or items, in which a value stays as it is.
fn trim_markup(markup: &str, side: Side) -> Result<String, String> {
    let mut parts: Vec<Part<'_>> = markup::parts(markup).collect();
    let shape = |part: &Part<'_>| match *part {
        Part::Literal(text) => text.to_owned(),
        Part::Token(_) => "x".to_owned(),
        Part::Line(_) => String::new(),
    };
    let is_entry = |line: &str| line.contains(": ") || line.ends_with(':') || line.trim_start().starts_with("- ");
    let is_structure = parts.iter().map(shape).collect::<String>().lines().any(is_entry);
    let mut written = vec![None; parts.len()];
    for step in 0..parts.len() {
        let at = if side == Side::Start { step } else { parts.len() - 1 - step };
        let is_used_up = match &mut parts[at] {
            Part::Line(_) => true,
            Part::Literal(text) => {
                *text = side.trim(text, None);
                text.is_empty()
            }
            Part::Token(_) if is_structure => false,
            Part::Token(index) => {
                let piece = markup::piece(*index)?;
                let text: Rc<str> = side.trim(&piece.text, None).into();
                let indent = piece.indent.map(|indent| Indent { first: indent.first && side == Side::End, ..indent });
                written[at] = Some(Piece { text: text.clone(), indent, ..piece }.token()?);
                text.is_empty()
            }
        };
        if !is_used_up {
            break;
        }
    }
    let mut trimmed = String::new();
    for (part, token) in parts.into_iter().zip(written) {
        match token {
            Some(token) => trimmed.push_str(&token),
            None => markup::write(part, &mut trimmed),
        }
    }
    Ok(trimmed)
}
