//! JSON objects one after another, which is not valid YAML.
//!
//! serde_json's own `Value` would keep the last of two equal keys without a word, and has no limit on nodes.

use std::fmt;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::{Document, Usage, duplicate_key};
use crate::manifest::Problem;

/// None if the text is not such a stream, and so is left to the YAML parser.
pub(super) fn read(file: &str, text: &str, usage: &mut Usage) -> Option<Result<Vec<Document>, Problem>> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Parsed>();
    let (mut documents, mut line, mut counted, mut total) = (Vec::new(), 1, 0, *usage);
    let result = loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        let Some(parsed) = stream.next() else { break Ok(documents) };
        let Parsed { value, nodes } = parsed.ok()?;
        match total.add_nodes(nodes).and(value) {
            Ok(value) => documents.push(Document { value, line }),
            Err(message) => {
                let read = &text.as_bytes()[start..stream.byte_offset()];
                let line = line + read.trim_ascii_end().iter().filter(|byte| **byte == b'\n').count();
                break Err(Problem::new(file, Some(line), message));
            }
        }
    };
    *usage = total;
    Some(result)
}

/// One document, or why it was refused. Text that is not JSON is the deserializer's error instead.
struct Parsed {
    value: Result<Value, String>,
    nodes: usize,
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut builder = Builder::default();
        let result = (&mut builder).deserialize(deserializer);
        let value = match builder.refusal {
            Some(message) => Err(message),
            None => Ok(result?),
        };
        Ok(Self { value, nodes: builder.usage.nodes })
    }
}

#[derive(Default)]
struct Builder {
    usage: Usage,
    /// Kept here because serde's errors carry only text, and could not be told from a syntax error.
    refusal: Option<String>,
}

impl Builder {
    fn refuse<E: de::Error>(&mut self, message: String) -> E {
        self.refusal = Some(message);
        E::custom("refused")
    }

    fn count<E: de::Error>(&mut self) -> Result<(), E> {
        self.usage.add_nodes(1).map_err(|message| self.refuse(message))
    }
}

impl<'de> DeserializeSeed<'de> for &mut Builder {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.count()?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Builder {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(&mut *self)? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            self.count()?;
            if map.contains_key(&key) {
                return Err(self.refuse(duplicate_key(&key)));
            }
            map.insert(key, access.next_value_seed(&mut *self)?);
        }
        Ok(map.into())
    }
}
