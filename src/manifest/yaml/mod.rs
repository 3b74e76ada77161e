//! YAML and JSON text to values, as kubectl reads it.

mod json;
pub(super) mod spaces;
mod usage;

use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle, ScanError, Tag};
use serde_json::{Map, Value};

use super::{Problem, scalar};
pub(crate) use usage::{MAX_NODES, Usage};

pub(crate) const MAX_BYTES: usize = 64 << 20;
/// Below serde_json's own limit, so that whatever is read here can be read again from the API server.
const MAX_DEPTH: usize = 100;

/// A document that is not empty, and the line on which it starts.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Document {
    pub value: Value,
    pub line: usize,
}

/// Reads every document. Errors never quote a value, which may be a secret.
pub(crate) fn read_documents(file: &str, text: &str, usage: &mut Usage) -> Result<Vec<Document>, Problem> {
    let text = within_limit(file, text)?;
    json::read(file, text, usage).unwrap_or_else(|| read_yaml(file, text, usage, false))
}

/// Like [`read_documents`], for text that its user cannot fix, such as a chart's. As in Helm, the last of two equal
/// keys wins, and a character that only looks like a space is text.
pub(crate) fn read_leniently(file: &str, text: &str, usage: &mut Usage) -> Result<Vec<Document>, Problem> {
    let text = within_limit(file, text)?;
    json::read(file, text, usage).filter(Result::is_ok).unwrap_or_else(|| read_yaml(file, text, usage, true))
}

fn within_limit<'a>(file: &str, text: &'a str) -> Result<&'a str, Problem> {
    if text.len() > MAX_BYTES {
        return Err(Problem::new(file, None, format!("is larger than {} MiB; split it", MAX_BYTES >> 20)));
    }
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

fn read_yaml(file: &str, text: &str, usage: &mut Usage, is_lenient: bool) -> Result<Vec<Document>, Problem> {
    let mut builder =
        Builder { documents: Vec::new(), open: Vec::new(), anchors: HashMap::new(), key_line: 0, usage, is_lenient };
    let options = granit_parser::options! { emit_comments: false };
    for event in Parser::new_from_str_with_options(text, options) {
        let (event, span) = event.map_err(|error| syntax_problem(file, text, &error))?;
        let line = span.start.line();
        builder.accept(event, line).map_err(|message| Problem::new(file, Some(line), message))?;
    }
    Ok(builder.documents)
}

/// The parser's complaint about `text`, with its cause if that is a character that only looks like a space.
pub(crate) fn syntax_problem(file: &str, text: &str, error: &ScanError) -> Problem {
    let (line, info) = (error.marker().line(), error.info());
    match spaces::near_error(text, line) {
        Some((line, cause)) => Problem::new(file, Some(line), format!("not valid YAML: {cause} ({info})")),
        None => Problem::new(file, Some(line), format!("not valid YAML: {info}")),
    }
}

fn duplicate_key(name: &str) -> String {
    format!("duplicate key {name:?}; keep one of the two")
}

enum Key {
    Name(String),
    Merge,
}

enum Open {
    List(Vec<Value>),
    Map { own: Map<String, Value>, merged: Map<String, Value>, key: Option<Key> },
}

struct Builder<'a> {
    documents: Vec<Document>,
    /// The collections being read, each with its anchor and first line.
    open: Vec<(Open, usize, usize)>,
    anchors: HashMap<usize, Value>,
    /// The line of the latest key.
    key_line: usize,
    usage: &'a mut Usage,
    is_lenient: bool,
}

impl Builder<'_> {
    fn accept(&mut self, event: Event<'_>, line: usize) -> Result<(), String> {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                self.usage.add_nodes(1)?;
                self.check_spaces(&value, style, line)?;
                if let Some((Open::Map { key: key @ None, .. }, ..)) = self.open.last_mut()
                    && matches!(style, ScalarStyle::Plain { .. })
                    && value == "<<"
                {
                    *key = Some(Key::Merge);
                    return Ok(());
                }
                self.place(typed(&value, style, tag.as_deref())?, anchor_id, line)
            }
            Event::Alias { anchor_id, .. } => {
                let value = self.anchors.get(&anchor_id).ok_or("an alias refers to the node that contains it")?.clone();
                self.account_for_copy(&value, self.open.len())?;
                self.place(value, 0, line)
            }
            Event::SequenceStart { anchor_id, .. } => self.start(Open::List(Vec::new()), anchor_id, line),
            Event::MappingStart { anchor_id, .. } => {
                self.start(Open::Map { own: Map::new(), merged: Map::new(), key: None }, anchor_id, line)
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => match self.open.pop() {
                Some((Open::List(items), anchor, line)) => self.place(items.into(), anchor, line),
                Some((Open::Map { mut own, merged, .. }, anchor, line)) => {
                    for (key, value) in merged {
                        own.entry(key).or_insert(value);
                    }
                    self.place(own.into(), anchor, line)
                }
                None => Ok(()),
            },
            _ => Ok(()),
        }
    }

    /// Quoted text, and a value on the line of its key, may hold any kind of space.
    fn check_spaces(&mut self, text: &str, style: ScalarStyle, line: usize) -> Result<(), String> {
        let is_key = matches!(self.open.last(), Some((Open::Map { key: None, .. }, ..)));
        if is_key {
            self.key_line = line;
        }
        let complaint = match style {
            _ if self.is_lenient => None,
            ScalarStyle::Plain { .. } if is_key => spaces::in_key(text),
            ScalarStyle::Plain { .. } if line != self.key_line => spaces::in_entry(text),
            _ => None,
        };
        complaint.map_or(Ok(()), |complaint| Err(format!("{complaint}, or put the text in quotes")))
    }

    fn start(&mut self, open: Open, anchor: usize, line: usize) -> Result<(), String> {
        self.usage.add_nodes(1)?;
        check_depth(self.open.len())?;
        self.open.push((open, anchor, line));
        Ok(())
    }

    fn account_for_copy(&mut self, value: &Value, depth: usize) -> Result<(), String> {
        check_depth(depth)?;
        self.usage.add_copy(1, size_of::<Value>() + value.as_str().map_or(0, str::len))?;
        match value {
            Value::Array(items) => items.iter().try_for_each(|item| self.account_for_copy(item, depth + 1)),
            Value::Object(map) => map.iter().try_for_each(|(key, item)| {
                self.usage.add_copy(1, key.len())?;
                self.account_for_copy(item, depth + 1)
            }),
            _ => Ok(()),
        }
    }

    fn place(&mut self, value: Value, anchor: usize, line: usize) -> Result<(), String> {
        if anchor != 0 {
            self.account_for_copy(&value, 0)?;
            self.anchors.insert(anchor, value.clone());
        }
        match self.open.last_mut() {
            None if value.is_null() => {}
            None => self.documents.push(Document { value, line }),
            Some((Open::List(items), ..)) => items.push(value),
            Some((Open::Map { own, merged, key }, ..)) => match key.take() {
                Some(Key::Name(name)) => drop(own.insert(name, value)),
                Some(Key::Merge) => merge(value, merged)?,
                None => {
                    let name = key_text(value)?;
                    if own.contains_key(&name) && !self.is_lenient {
                        return Err(duplicate_key(&name));
                    }
                    *key = Some(Key::Name(name));
                }
            },
        }
        Ok(())
    }
}

fn check_depth(depth: usize) -> Result<(), String> {
    if depth >= MAX_DEPTH {
        return Err(format!("nested more than {MAX_DEPTH} levels deep"));
    }
    Ok(())
}

fn typed(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, String> {
    match tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default()).as_deref() {
        None if matches!(style, ScalarStyle::Plain { .. }) => scalar::resolve(text),
        Some("int" | "float" | "bool" | "null") => match scalar::resolve(text)? {
            Value::String(_) => Err("this value is not of the type that its tag names; remove the tag".to_owned()),
            value => Ok(value),
        },
        Some("binary") => {
            Err("the tag !!binary is not supported; write the text, or base64 without the tag".to_owned())
        }
        _ => Ok(text.into()),
    }
}

fn key_text(key: Value) -> Result<String, String> {
    match key {
        Value::String(text) => Ok(text),
        Value::Bool(_) | Value::Number(_) => Ok(key.to_string()),
        Value::Null => Err("a key is empty or null; put it in quotes".to_owned()),
        _ => Err("a key is a map or a list; if this is `{{ ... }}`, only files named *.tera are rendered".to_owned()),
    }
}

/// `<<`: the earlier source wins.
fn merge(source: Value, into: &mut Map<String, Value>) -> Result<(), String> {
    match source {
        Value::Object(map) => {
            for (key, value) in map {
                into.entry(key).or_insert(value);
            }
            Ok(())
        }
        Value::Array(sources) => sources.into_iter().try_for_each(|source| merge(source, into)),
        _ => Err("`<<` takes a map, or a list of maps".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn values(text: &str) -> Vec<Value> {
        read_documents("f", text, &mut Usage::default()).unwrap().into_iter().map(|document| document.value).collect()
    }

    #[test]
    fn scalars_follow_kubectl() {
        for (text, expected) in [
            ("0755", json!(493)),
            ("-0x10", json!(-16)),
            ("09", json!(9)),
            ("2_0", json!(20)),
            ("2.50", json!(2.5)),
            ("2e2", json!(200)),
            ("OFF", json!(false)),
            ("oFF", json!("oFF")),
            ("0x", json!("0x")),
            ("0é", json!("0é")),
            ("-inf", json!("-inf")),
            ("1e999", json!("1e999")),
            ("22:22", json!("22:22")),
            ("!!str 1", json!("1")),
            ("!!int '1'", json!(1)),
            ("'no'", json!("no")),
            ("", json!(null)),
        ] {
            assert_eq!(values(&format!("k: {text}")), [json!({"k": expected})], "{text}");
        }
    }

    #[test]
    fn files_as_people_save_them_read_like_clean_ones() {
        let expected = [json!({"a": "x\ny\n"}), json!({"b": 1})];
        for text in [
            "a: |\n  x\n  y\n---\nb: 1\n",
            "\u{feff}a: |\r\n  x\r\n  y\r\n---\r\nb: 1",
            "---\n---\na: |\n  x\n  y\n--- # next\n# nothing\n---\nb: 1\n...\n",
            "{\"a\": \"x\\ny\\n\"}\n{\"b\": 1}",
        ] {
            assert_eq!(values(text), expected, "{text:?}");
        }
    }

    #[test]
    fn a_map_s_own_keys_win_over_merged_ones() {
        assert_eq!(values("a: &a {p: 1, q: 1}\nb: {q: 2, <<: *a}")[0]["b"], json!({"p": 1, "q": 2}));
    }

    #[test]
    fn bad_text_is_refused_with_its_line_and_cause() {
        let bomb: String = (1..30).map(|n| format!("k{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
        for (text, line, cause) in [
            ("a: 1\nb: 2\na: 3".to_owned(), Some(3), "duplicate key \"a\""),
            ("a: 1\nb: .nan".to_owned(), Some(2), "put it in quotes"),
            ("a: 1\nb: {{ values.b }}".to_owned(), Some(2), "*.tera"),
            ("a: 1\n  b: 2".to_owned(), Some(2), "not valid YAML"),
            ("[".repeat(150) + &"]".repeat(150), Some(1), "levels deep"),
            (format!("k0: &a0 x\n{bomb}"), None, "aliases expand"),
        ] {
            let problem = read_documents("f", &text, &mut Usage::default()).unwrap_err();
            assert!(problem.message.contains(cause), "{problem}");
            assert!(line.is_none() || problem.line == line, "{problem}");
        }
    }

    fn refusal(text: &str) -> String {
        read_documents("f", text, &mut Usage::default()).unwrap_err().to_string()
    }

    #[test]
    fn json_is_read_as_serde_reads_it_but_for_duplicate_keys() {
        let text = r#"{"a": [null, true, -1, 18446744073709551615, 1.0, "\ud83d\ude00"], "<<": {}}"#;
        assert_eq!(values(text), [text.parse::<Value>().unwrap()]);
        assert_eq!(values("{\"a\": 1, b: 2}"), [json!({"a": 1, "b": 2})]);
        for (text, line) in [
            ("{\"a\": 1}\n\n{\"b\": [{\"a\": 1,\n\"a\"\n: 2}]}", 4),
            // The YAML parser stops at a surrogate pair.
            (r#"{"x": "\ud83d\ude00", "a": 1, "\u0061": 2}"#, 1),
        ] {
            assert_eq!(refusal(text), format!("f:{line}: duplicate key \"a\"; keep one of the two"));
        }
    }

    #[test]
    fn nodes_are_counted_alike_in_every_notation_and_across_files() {
        for (text, nodes) in [
            ("a: [1, {b: 2}]", 7),
            (r#"{"a": [1, {"b": 2}]}"#, 7),
            (r#"{"a": [1, {b: 2}]}"#, 7),
            (r#"{"a": 1} {"b": 2}"#, 6),
            // The anchor keeps a copy, and the alias makes another.
            ("[&x {a: 1}, *x]", 10),
        ] {
            let mut usage = Usage { nodes: MAX_NODES - nodes, copied: 0 };
            assert!(read_documents("f", text, &mut usage).is_ok(), "{text}");
            assert_eq!(usage.nodes, MAX_NODES, "{text}");
            let mut usage = Usage { nodes: MAX_NODES - nodes + 1, copied: 0 };
            let problem = read_documents("f", text, &mut usage).unwrap_err();
            assert!(problem.message.contains("more than 1000000 keys and values") && usage.is_exceeded(), "{problem}");
        }
    }

    #[test]
    fn a_character_that_only_looks_like_a_space_is_named_with_its_line() {
        for (text, line, place) in [
            ("a:_1", 1, "after a key"),
            ("a:_1\nb: 2", 1, "after a key"),
            ("a: 1\nb:_2\n\n# note\nc: 3", 2, "after a key"),
            ("a: 1\nb:_2", 2, "after a key"),
            ("a: 1\n\"b\":_2\nc: 3", 2, "after a key"),
            ("a:\n  b:_1\nc: 2", 2, "after a key"),
            ("a:_\n  b: 1", 1, "after a key"),
            ("a: _\n  b: 1", 1, "after a key"),
            ("a: 1\nb_: 2", 2, "after a key"),
            ("a: {b:_1}", 1, "after a key"),
            ("a:\n- b:_1", 2, "after a key"),
            ("a:\n  -_b", 2, "after `-`"),
            ("a:\n  -_b: 1", 2, "after `-`"),
            ("a:\n__b: 1", 2, "in the indentation"),
            ("a:\n  b: 1\n _c: 2", 3, "in the indentation"),
            ("a:\n  _- b", 2, "in the indentation"),
            ("a: 1\n_\nb: 2", 2, "in the indentation"),
        ] {
            for (space, name) in [
                ("\u{a0}", "no-break space (U+00A0)"),
                ("\u{202f}", "no-break space (U+202F)"),
                ("\u{2003}", "Unicode space (U+2003)"),
                ("\u{3000}", "Unicode space (U+3000)"),
                ("\u{200b}", "zero-width space (U+200B)"),
            ] {
                let error = refusal(&text.replace('_', space));
                let is_named = error.starts_with(&format!("f:{line}: ")) && error.contains(&format!("{name} {place}"));
                assert!(is_named, "{text:?}: {error}");
            }
        }
    }

    #[test]
    fn such_a_character_in_text_stays_text() {
        let text = "a: Note:_1_km_\n'b_': ['c:_d']\nc: |\n  _e:_f\nd:\n- 5_km\ne_f: _g".replace('_', "\u{a0}");
        let expected = r#"{"a": "Note:_1_km_", "b_": ["c:_d"], "c": "_e:_f\n", "d": ["5_km"], "e_f": "_g"}"#;
        assert_eq!(values(&text), values(&expected.replace('_', "\u{a0}")));
    }
}
