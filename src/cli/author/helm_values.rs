//! The syntax of Helm's `--set` flags: `a.b[0].c=1,d={x,y}`, with `\` before a character that is meant as it is.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use crate::cli::input;
use crate::package::schema::merge;

/// Both limits are Helm's.
const MAX_DEPTH: usize = 31;
const MAX_INDEX: usize = 65_536;

/// How the text after `=` is read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Typed,
    Text,
    Json,
    /// The name of a file that holds the text.
    File,
    /// All the rest, commas and backslashes too.
    Literal,
}

enum Step {
    Key(String),
    Index(usize),
}

/// Carries out one flag's assignments. An index changes that item of a list that `values` already has.
/// Errors name keys and never values, which may be secret.
pub(super) fn assign(values: &mut Value, text: &str, form: Form) -> anyhow::Result<()> {
    if form == Form::Json && text.trim_start().starts_with('{') {
        merge(values, serde_json::from_str(text).context("not valid JSON")?);
        return Ok(());
    }
    let mut parser = Parser { rest: text, form };
    while !parser.rest.is_empty() {
        let before = parser.rest;
        let path = parser.path()?;
        let key = &before[..before.len() - parser.rest.len() - 1];
        let value = parser.value().with_context(|| key.to_owned())?;
        *slot(values, &path).with_context(|| format!("{key}: a part of this key is set already, to another type"))? =
            value;
    }
    Ok(())
}

/// The place that a path names. Maps and lists on the way are made, and a list is filled up with nulls.
fn slot<'a>(mut value: &'a mut Value, path: &[Step]) -> Option<&'a mut Value> {
    for (at, step) in path.iter().enumerate() {
        let empty = match path.get(at + 1) {
            Some(Step::Key(_)) => json!({}),
            Some(Step::Index(_)) => json!([]),
            None => Value::Null,
        };
        value = match step {
            Step::Key(key) => value.as_object_mut()?.entry(key).or_insert(empty),
            Step::Index(index) => {
                let items = value.as_array_mut()?;
                items.resize(items.len().max(index + 1), Value::Null);
                let item = &mut items[*index];
                if item.is_null() || (empty.is_object() && !item.is_object()) {
                    *item = empty;
                }
                item
            }
        };
    }
    Some(value)
}

struct Parser<'a> {
    rest: &'a str,
    form: Form,
}

impl Parser<'_> {
    /// Takes the text up to one of `stops`, and that character too unless the text ends first.
    fn until(&mut self, stops: &str) -> (String, Option<char>) {
        let (mut characters, mut text) = (self.rest.chars(), String::new());
        let stop = loop {
            match characters.next() {
                Some('\\') if self.form != Form::Literal => text.extend(characters.next()),
                Some(character) if !stops.contains(character) => text.push(character),
                stop => break stop,
            }
        };
        self.rest = characters.as_str();
        (text, stop)
    }

    fn eat(&mut self, character: char) -> bool {
        self.rest.strip_prefix(character).map(|rest| self.rest = rest).is_some()
    }

    /// Takes a key and its `=`.
    fn path(&mut self) -> anyhow::Result<Vec<Step>> {
        let mut path = Vec::new();
        loop {
            let (key, mut stop) = self.until(if self.form == Form::Literal { "=[." } else { "=[.," });
            ensure!(!key.is_empty(), "a key is empty; write KEY=VALUE, such as web.port=80");
            path.push(Step::Key(key));
            while stop == Some('[') && path.len() <= MAX_DEPTH {
                let index = Some(self.until("]")).filter(|(_, end)| end.is_some()).and_then(|(it, _)| it.parse().ok());
                let index = index.filter(|index| *index <= MAX_INDEX);
                path.push(Step::Index(index.with_context(|| format!("an index is a number up to {MAX_INDEX}"))?));
                let (between, next) = self.until("=[.");
                ensure!(between.is_empty(), "an index must be followed by `=`, `.` or another index");
                stop = next;
            }
            ensure!(path.len() <= MAX_DEPTH, "a key has more than {MAX_DEPTH} parts");
            match stop {
                Some('=') => return Ok(path),
                Some('.') => {}
                _ => bail!("a key has no value; write KEY=VALUE, and a comma inside a value as `\\,`"),
            }
        }
    }

    /// Takes a value and the comma after it.
    fn value(&mut self) -> anyhow::Result<Value> {
        match self.form {
            Form::Literal => Ok(std::mem::take(&mut self.rest).into()),
            Form::Json => self.json(),
            _ if self.rest.is_empty() => Ok("".into()),
            _ if self.rest.starts_with('{') => self.list(),
            _ => {
                let (text, _) = self.until(",");
                self.scalar(text)
            }
        }
    }

    fn json(&mut self) -> anyhow::Result<Value> {
        self.rest = self.rest.trim_start();
        if self.rest.is_empty() || self.eat(',') {
            return Ok(Value::Null);
        }
        let mut stream = serde_json::Deserializer::from_str(self.rest).into_iter();
        let value = stream.next().transpose().context("not valid JSON")?.unwrap_or_default();
        self.rest = self.rest[stream.byte_offset()..].trim_start();
        self.eat(',');
        Ok(value)
    }

    fn list(&mut self) -> anyhow::Result<Value> {
        let mut items = Vec::new();
        self.eat('{');
        loop {
            let (text, stop) = self.until(",}");
            ensure!(stop.is_some(), "a list must end with `}}`");
            items.push(self.scalar(text)?);
            if stop == Some('}') {
                self.eat(',');
                return Ok(items.into());
            }
        }
    }

    /// Fractions, and numbers with a leading zero, stay text.
    fn scalar(&self, text: String) -> anyhow::Result<Value> {
        let whole = text.parse::<i64>().ok().filter(|_| text == "0" || !text.starts_with('0'));
        Ok(match (self.form, text.to_lowercase().as_str(), whole) {
            (Form::File, ..) => String::from_utf8(input::read_bytes(Path::new(&text))?)
                .with_context(|| format!("{text} is not text; encode it in base64"))?
                .into(),
            (Form::Typed, "true", _) => true.into(),
            (Form::Typed, "false", _) => false.into(),
            (Form::Typed, "null", _) => Value::Null,
            (Form::Typed, _, Some(number)) => number.into(),
            _ => text.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn assignments_build_on_what_is_there() {
        let mut values = json!({"hosts": ["a", "b"]});
        assign(&mut values, r"hosts[1]=c,ports[1].at=80,a\.b={x,NULL},tag=007", Form::Typed).unwrap();
        assert_eq!(values, json!({"hosts": ["a", "c"], "ports": [null, {"at": 80}], "a.b": ["x", null], "tag": "007"}));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn any_text_arrives_as_it_is_when_escaped_and_none_panics(text in r"[aé1=.,\[\]{}\\ ]{0,12}") {
            let escaped: String = text.chars().flat_map(|character| ['\\', character]).collect();
            let mut values = json!({});
            assign(&mut values, &format!("a={escaped}"), Form::Text).unwrap();
            assign(&mut values, &format!("b={text}"), Form::Literal).unwrap();
            prop_assert_eq!(&values, &json!({"a": text, "b": text}));
            for form in [Form::Typed, Form::Json, Form::Literal] {
                let _ = assign(&mut values, &text, form);
            }
        }
    }
}
