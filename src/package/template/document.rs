//! Markup to YAML documents. Values go in after parsing, so they cannot change what is parsed.

use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle};
use serde_json::{Map, Value};

use super::markup::{self, Form, Indent, OPEN, Part, Piece};
use crate::manifest::yaml::{self, Document, Usage};

/// What went wrong, and on which of the package's template lines.
pub(super) type LineError = (usize, String);

/// A value such as the result of `toyaml` means something else in a block scalar than as a node of its own. So if there
/// are any, the text is first parsed with a probe in place of each, to learn where it stands.
///
/// Each document's `line` is one of the package's template lines. `first_line` is that of the template.
pub(super) fn read(output: &str, first_line: usize, usage: &mut Usage) -> Result<Vec<Document>, LineError> {
    let mut probes = 0;
    let mut layout = Layout::build(output, first_line, |placeholder| {
        probes += 1;
        Ok(placeholder.probe(probes - 1))
    })?;
    if probes > 0 {
        let (places, mut numbers) = (layout.places()?, 0..);
        layout = Layout::build(output, first_line, |placeholder| {
            placeholder.resolve(numbers.next().and_then(|n| places.get(&n)))
        })?;
    }
    let mut documents = yaml::read_documents("", &layout.text, usage).map_err(|problem| {
        let message = markup::expand(&problem.message).unwrap_or(problem.message);
        (layout.origin(problem.line.unwrap_or(1)), message)
    })?;
    for document in &mut documents {
        document.line = layout.origin(document.line);
        fill(&mut document.value).map_err(|message| (document.line, message))?;
    }
    Ok(documents)
}

/// Probes are numbered from here, clear of the tokens.
const PROBES: usize = 1 << 30;

/// How the YAML parser saw a probe. Where there is none, it was part of a longer or a quoted scalar.
enum Place {
    /// An unquoted scalar of its own.
    Node,
    /// In a block scalar, with this many spaces at the start of its line.
    Block(usize),
}

/// A piece whose meaning depends on where it stands.
struct Placeholder<'a> {
    piece: Piece,
    /// What precedes it on its line.
    before: &'a str,
    ends_line: bool,
}

impl Placeholder<'_> {
    /// The spaces of `indent(first=true)` that are YAML's own, because they start a line.
    fn margin(&self) -> String {
        let indent = self.piece.indent.filter(|indent| indent.first && self.before.bytes().all(|byte| byte == b' '));
        " ".repeat(indent.map_or(0, |indent| indent.width))
    }

    /// The data of a `toyaml` that has its line to itself, and so may be meant as entries or items.
    fn spliced(&self) -> Option<&Value> {
        let alone = self.ends_line && self.before.replace("- ", "").trim_matches(' ').is_empty();
        match &self.piece.form {
            Form::Yaml(data) if alone => Some(data),
            _ => None,
        }
    }

    /// A stand-in that is valid YAML wherever the piece could be.
    fn probe(&self, number: usize) -> String {
        let (margin, token) = (self.margin(), markup::numbered(PROBES + number));
        match self.spliced() {
            Some(Value::Object(_)) => format!("{margin}{token}: 0"),
            Some(Value::Array(_)) => format!("{margin}- {token}"),
            _ => margin + &token,
        }
    }

    fn resolve(&self, place: Option<&Place>) -> Result<String, String> {
        let margin = self.margin();
        let column = self.before.len() + margin.len();
        let mut indent = self.piece.indent.map(|indent| Indent { first: indent.first && margin.is_empty(), ..indent });
        match (place, &self.piece.form, self.spliced()) {
            (Some(Place::Node), Form::Json | Form::Null, _) => return Ok(margin + &json_as_yaml(&self.piece.text)?),
            (Some(Place::Node), _, Some(data)) => return Ok(margin + &json_as_yaml(&entries(data, column))?),
            (Some(Place::Block(kept)), ..) => {
                let stripped = (leading_spaces(self.before) + margin.len()).saturating_sub(*kept);
                indent = indent.map(|indent| Indent { width: indent.width.saturating_sub(stripped), ..indent });
            }
            _ => {}
        }
        Ok(margin + &markup::token(&Piece { indent, ..self.piece.clone() }.indented()?)?)
    }
}

fn leading_spaces(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

/// A map's entries or a list's items, one a line, so that they can join the template's own.
fn entries(data: &Value, column: usize) -> String {
    let lines: Vec<String> = match data {
        Value::Object(map) if map.is_empty() => vec!["<<: {}".to_owned()],
        Value::Object(map) => map.iter().map(|(key, value)| format!("{}: {value}", Value::from(&**key))).collect(),
        Value::Array(items) => items.iter().map(|item| format!("- {item}")).collect(),
        scalar => vec![scalar.to_string()],
    };
    lines.join(&format!("\n{}", " ".repeat(column)))
}

/// JSON is YAML, but for the characters that only YAML wants escaped.
fn json_as_yaml(json: &str) -> Result<String, String> {
    let mut yaml = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                yaml.push_str(&format!("\\u{:04x}", u32::from(c)));
            }
            _ => yaml.push(c),
        }
    }
    markup::raw(&yaml)
}

/// YAML with tokens in it, and the template line behind each of its lines.
struct Layout {
    text: String,
    origins: Vec<usize>,
}

impl Layout {
    fn build(
        output: &str,
        first_line: usize,
        mut stand_in: impl FnMut(Placeholder<'_>) -> Result<String, String>,
    ) -> Result<Self, LineError> {
        let mut layout = Self { text: String::with_capacity(output.len()), origins: Vec::new() };
        let mut latest = first_line;
        for line in output.split_inclusive('\n') {
            let (start, mut origin) = (layout.text.len(), None);
            let mut parts = markup::parts(line).peekable();
            while let Some(part) = parts.next() {
                match part {
                    Part::Line(number) => (origin, latest) = (origin.or(Some(number)), number),
                    Part::Literal(text) => layout.text.push_str(text),
                    Part::Token(index) => {
                        let piece = markup::piece(index).map_err(|message| (latest, message))?;
                        if piece.is_plain() {
                            markup::write(part, &mut layout.text);
                            continue;
                        }
                        let ends_line = parts
                            .peek()
                            .is_none_or(|next| matches!(next, Part::Literal(text) if text.trim_matches(' ') == "\n"));
                        let text = stand_in(Placeholder { piece, before: &layout.text[start..], ends_line });
                        layout.text.push_str(&text.map_err(|message| (latest, message))?);
                        markup::check_size(layout.text.len()).map_err(|message| (latest, message))?;
                    }
                }
            }
            let lines = layout.text[start..].split_inclusive('\n').count();
            layout.origins.extend(std::iter::repeat_n(origin.unwrap_or(latest), lines));
        }
        layout.origins.push(latest);
        Ok(layout)
    }

    fn origin(&self, line: usize) -> usize {
        self.origins[line.saturating_sub(1).min(self.origins.len() - 1)]
    }

    fn places(&self) -> Result<HashMap<usize, Place>, LineError> {
        let probe = |part: Part<'_>| if let Part::Token(index) = part { index.checked_sub(PROBES) } else { None };
        let mut places = HashMap::new();
        for event in Parser::new_from_str(&self.text) {
            let (event, _) = event.map_err(|error| {
                let problem = yaml::syntax_problem("", &self.text, &error);
                (self.origin(problem.line.unwrap_or(1)), problem.message)
            })?;
            let Event::Scalar { value, style, tag, .. } = event else { continue };
            match style {
                ScalarStyle::Plain { .. } if tag.is_none() && markup::parts(&value).count() == 1 => {
                    places.extend(markup::parts(&value).filter_map(probe).map(|number| (number, Place::Node)));
                }
                ScalarStyle::Literal { .. } | ScalarStyle::Folded { .. } => {
                    for line in value.lines() {
                        let numbers = markup::parts(line).filter_map(probe);
                        places.extend(numbers.map(|number| (number, Place::Block(leading_spaces(line)))));
                    }
                }
                _ => {}
            }
        }
        Ok(places)
    }
}

fn fill(value: &mut Value) -> Result<(), String> {
    match value {
        Value::String(text) => fill_text(text)?,
        Value::Array(items) => items.iter_mut().try_for_each(fill)?,
        Value::Object(map) => {
            map.values_mut().try_for_each(fill)?;
            if map.keys().any(|key| key.contains(OPEN)) {
                *map = with_keys_filled(std::mem::take(map))?;
            }
        }
        _ => {}
    }
    Ok(())
}

fn fill_text(text: &mut String) -> Result<(), String> {
    if text.contains(OPEN) {
        let filled = markup::expand(text)?;
        markup::count_output(filled.len().saturating_sub(text.len()))?;
        *text = filled;
    }
    Ok(())
}

fn with_keys_filled(map: Map<String, Value>) -> Result<Map<String, Value>, String> {
    let mut filled = Map::new();
    for (mut key, value) in map {
        fill_text(&mut key)?;
        if filled.contains_key(&key) {
            return Err(format!("duplicate key {key:?} in this document; a value gives a key that is there already"));
        }
        filled.insert(key, value);
    }
    Ok(filled)
}
