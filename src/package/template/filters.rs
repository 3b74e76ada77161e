//! The filters that manifests need, the hooks that `instrument` inserts, and stand-ins for those of Tera's own filters
//! that would mishandle markup, vary between runs or grow without bound.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};
use tera::{Kwargs, State, Tera, Value};

use super::markup::{self, Form, Indent, Part, Piece, STEP, check_size, spend};
use crate::manifest::to_yaml;
use crate::manifest::yaml::MAX_NODES;

const MAX_DEPTH: usize = 100;

type Filtered = Result<Value, Box<dyn std::error::Error>>;
type Filter = fn(&Value, &Kwargs) -> Filtered;

pub(super) fn engine() -> Tera {
    let filters: [(&str, Filter); 22] = [
        ("__print", print),
        ("__text", to_text),
        ("__unmarked", unmarked),
        ("__need", need),
        ("__joined", joined),
        ("__set", assign),
        ("__loop", iterate),
        ("tojson", tojson),
        ("toyaml", toyaml),
        ("base64", |value, _| Ok(STANDARD.encode(bytes(value)?).into())),
        ("base64_decode", base64_decode),
        ("sha256", |value, _| Ok(format!("{:x}", Sha256::digest(bytes(value)?)).into())),
        ("safe", safe),
        ("escape", escape),
        ("indent", indent),
        ("trim", |value, arguments| trim(value, arguments, &[Side::Start, Side::End])),
        ("trim_start", |value, arguments| trim(value, arguments, &[Side::Start])),
        ("trim_end", |value, arguments| trim(value, arguments, &[Side::End])),
        ("replace", replace),
        ("join", join),
        ("unique", unique),
        ("group_by", group_by),
    ];
    let mut tera = Tera::new();
    // Only with escaping on does Tera flag captured text as safe. Nothing is left for it to escape.
    tera.autoescape_on([""]);
    for (name, filter) in filters {
        tera.register_filter(name, move |value: &Value, arguments: Kwargs, _: &State| {
            filter(value, &arguments).map_err(tera::Error::message)
        });
    }
    tera
}

fn as_markup(value: &Value) -> Option<&str> {
    value.as_str().filter(|_| value.is_safe())
}

fn text(value: &Value) -> Result<Cow<'_, str>, String> {
    match value.as_str() {
        Some(markup) if value.is_safe() => markup::expand(markup).map(Cow::Owned),
        Some(text) => Ok(text.into()),
        None if value.is_number() || value.is_bool() => Ok(value.to_string().into()),
        None => Err(not_text(value)),
    }
}

fn not_text(value: &Value) -> String {
    if value.is_bytes() {
        "this file is not UTF-8 text; add `| base64`".to_owned()
    } else if value.is_map() || value.is_array() {
        "a map or a list is used as text; add `| tojson` to place it, or `| toyaml` to embed it".to_owned()
    } else {
        format!("expected text, found {}", value.name())
    }
}

fn bytes(value: &Value) -> Result<Vec<u8>, String> {
    value.as_bytes().map_or_else(|| Ok(text(value)?.into_owned().into()), |bytes| Ok(bytes.to_vec()))
}

fn list(value: &Value) -> Result<&[Value], String> {
    value.as_array().ok_or_else(|| format!("expected a list, found {}", value.name()))
}

fn placed(piece: Piece) -> Filtered {
    Ok(Value::safe_string(&piece.token()?))
}

fn print(value: &Value, _: &Kwargs) -> Filtered {
    spend(STEP)?;
    if let Some(markup) = as_markup(value) {
        spend(markup.len() * 2)?;
        Ok(value.clone())
    } else if value.is_f64() && value.as_f64().is_some_and(|number| !number.is_finite()) {
        Err("this is not a number that Kubernetes can store".into())
    } else if value.is_number() || value.is_bool() {
        Ok(value.clone())
    } else if value.is_none() {
        placed(Piece::new("null", Form::Null))
    } else {
        placed(Piece::new(&text(value)?, Form::Text))
    }
}

fn to_text(value: &Value, _: &Kwargs) -> Filtered {
    let value = as_markup(value).map(markup::expand).transpose()?.map_or_else(|| value.clone(), Value::from);
    let size = value.as_str().map_or(0, str::len);
    check_size(size)?;
    spend(STEP + size + value.as_array().map_or(0, <[Value]>::len))?;
    Ok(value)
}

fn unmarked(value: &Value, _: &Kwargs) -> Filtered {
    as_markup(value).map_or(Ok(false.into()), |_| Err("`?[` does not work on captured text; write `[`".into()))
}

fn need(value: &Value, arguments: &Kwargs) -> Filtered {
    if value.is_undefined() {
        let name: &str = arguments.must_get("name")?;
        markup::note_undefined();
        return Err(
            format!("`{name}` is not defined; check its spelling, set it, or add `| default(value=...)`").into()
        );
    }
    Ok(value.clone())
}

/// Tera's `~` would drop a null, and write a map or a list in a notation of its own.
fn joined(value: &Value, _: &Kwargs) -> Filtered {
    if value.is_none() {
        return Err("a null is used as text; set it, or test for it with `if`".into());
    }
    if value.is_map() || value.is_array() || value.is_bytes() {
        return Err(not_text(value).into());
    }
    Ok(value.clone())
}

/// Assigning in a loop is how a value can double, or nest, without end.
fn assign(value: &Value, _: &Kwargs) -> Filtered {
    fn weigh(value: &Value, depth: usize, size: &mut usize) -> Result<(), String> {
        *size += 8 + value.as_str().map_or(0, str::len);
        check_size(*size)?;
        if depth > MAX_DEPTH {
            return Err(format!("this value is nested more than {MAX_DEPTH} levels deep"));
        }
        let entries = value.as_map().into_iter().flat_map(|map| map.values());
        entries.chain(value.as_array().unwrap_or_default()).try_for_each(|item| weigh(item, depth + 1, size))
    }
    let mut size = 0;
    weigh(value, 0, &mut size)?;
    spend(size)?;
    Ok(value.clone())
}

fn iterate(value: &Value, arguments: &Kwargs) -> Filtered {
    spend(value.len().unwrap_or_default().saturating_mul(STEP + arguments.must_get::<usize>("body")?))?;
    Ok(value.clone())
}

fn data(value: &Value) -> Result<serde_json::Value, Box<dyn std::error::Error>> {
    if value.is_bytes() || value.is_undefined() {
        return Err(not_text(value).into());
    }
    let mut size = DataSize::default();
    size.add(value)?;
    spend(size.nodes * STEP)?;
    Ok(serde_json::to_value(to_text(value, &Kwargs::default())?)?)
}

/// Tera shares a value that occurs several times in another. A conversion to JSON copies each occurrence.
#[derive(Default)]
struct DataSize {
    nodes: usize,
    bytes: usize,
}

impl DataSize {
    fn add(&mut self, value: &Value) -> Result<(), String> {
        self.nodes += 1;
        self.bytes += value.as_str().map_or(0, str::len);
        if self.nodes > MAX_NODES {
            return Err(format!("this value has more than {MAX_NODES} keys and values; split it"));
        }
        check_size(self.bytes)?;
        for (key, item) in value.as_map().into_iter().flat_map(|map| map.iter()) {
            self.nodes += 1;
            self.bytes += key.as_str().map_or(0, str::len);
            self.add(item)?;
        }
        value.as_array().unwrap_or_default().iter().try_for_each(|item| self.add(item))
    }
}

fn tojson(value: &Value, _: &Kwargs) -> Filtered {
    placed(Piece::new(&data(value)?.to_string(), Form::Json))
}

fn toyaml(value: &Value, _: &Kwargs) -> Filtered {
    let data = data(value)?;
    let yaml = to_yaml(&data);
    // The template's own line break follows. A last string that ends in one needs it in any case.
    let last = std::iter::successors(Some(&data), |node| match node {
        serde_json::Value::Object(map) => map.values().next_back(),
        _ => node.as_array()?.last(),
    });
    let needs_break = last.last().and_then(|leaf| leaf.as_str()).is_some_and(|text| text.ends_with('\n'));
    placed(Piece::new(if needs_break { &yaml } else { yaml.trim_end_matches('\n') }, Form::Yaml(Rc::new(data))))
}

fn base64_decode(value: &Value, _: &Kwargs) -> Filtered {
    let bytes = STANDARD.decode(text(value)?.trim()).map_err(|_| "this text is not base64")?;
    Ok(String::from_utf8(bytes).map_err(|_| "this base64 does not hold UTF-8 text")?.into())
}

fn safe(value: &Value, _: &Kwargs) -> Filtered {
    let indented_text = |piece: &Piece| matches!(piece.form, Form::Text) && piece.indent.is_some();
    match as_markup(value) {
        Some(markup) if markup::sole_piece(markup).filter(indented_text).is_none() => Ok(value.clone()),
        _ => Ok(Value::safe_string(&markup::raw(&text(value)?)?)),
    }
}

fn escape(value: &Value, _: &Kwargs) -> Filtered {
    let mut escaped = Vec::new();
    tera::escape_html(&text(value)?, &mut escaped)?;
    Ok(String::from_utf8(escaped)?.into())
}

fn indent(value: &Value, arguments: &Kwargs) -> Filtered {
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
    let mut moved = String::new();
    for part in markup::parts(markup) {
        // What was indented to fit its surroundings moves with them.
        if let Part::Token(index) = part
            && let piece @ Piece { indent: Some(inner), .. } = markup::piece(index)?
        {
            let text = if inner.first { " ".repeat(inner.width) } else { String::new() };
            let indent = Some(Indent { width: inner.width + width, first: false, ..inner });
            moved.extend([text, Piece { indent, ..piece }.token()?]);
        } else {
            markup::write(part, &mut moved);
        }
    }
    Ok(Value::safe_string(&indent.apply(&moved, " ")?))
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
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

fn trim(value: &Value, arguments: &Kwargs, sides: &[Side]) -> Filtered {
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

fn replace(value: &Value, arguments: &Kwargs) -> Filtered {
    let (text, from, to) = (text(value)?, arguments.must_get::<&str>("from")?, arguments.must_get::<&str>("to")?);
    check_size(text.matches(from).count().saturating_mul(to.len()))?;
    Ok(text.replace(from, to).into())
}

fn join(value: &Value, arguments: &Kwargs) -> Filtered {
    let (items, separator) = (list(value)?, arguments.get::<&str>("sep")?.unwrap_or_default());
    let texts = items.iter().map(text).collect::<Result<Vec<_>, _>>()?;
    check_size(texts.iter().map(|text| text.len() + separator.len()).sum())?;
    Ok(texts.join(separator).into())
}

fn unique(value: &Value, _: &Kwargs) -> Filtered {
    let mut seen = Vec::new();
    for item in list(value)? {
        spend(seen.len() * 4)?;
        if !seen.contains(item) {
            seen.push(item.clone());
        }
    }
    Ok(seen.into())
}

fn group_by(value: &Value, arguments: &Kwargs) -> Filtered {
    let attribute = arguments.must_get::<&str>("attribute")?;
    let mut groups = BTreeMap::<tera::value::Key<'static>, Vec<Value>>::new();
    for item in list(value)? {
        let key = item.get_from_path(attribute).ok_or_else(|| format!("an item has no `{attribute}`"))?;
        if !key.is_none() {
            let key = key.as_i128().map_or_else(|| text(key).map(|text| text.into_owned().into()), |n| Ok(n.into()))?;
            groups.entry(key).or_default().push(item.clone());
        }
    }
    Ok(groups.into())
}
