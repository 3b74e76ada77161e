//! Keeps strings that came from Secrets out of what Rollcall shows.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use base64::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Observation;
use crate::manifest::Object;

const MASK: &str = "***";
/// Shorter strings are too common in ordinary words: masking them would garble messages, and so give them away.
const MIN_LENGTH: usize = 6;
/// Of the Secret data of one chart, since a mask stays in memory. Passwords and keys are short, and come first.
const MAX_GENERATED_BYTES: usize = 16 << 10;

/// A stored format, as part of a history.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Mask {
    /// Longest first, so that no part of one is left behind by masking another.
    secrets: BTreeSet<(Reverse<usize>, String)>,
}

impl Mask {
    /// Masks every string and number in `value`.
    pub fn add_values(&mut self, value: &Value) {
        match value {
            Value::String(text) => self.add(text),
            Value::Number(number) => self.add(&number.to_string()),
            Value::Array(items) => items.iter().for_each(|item| self.add_values(item)),
            Value::Object(map) => map.values().for_each(|item| self.add_values(item)),
            Value::Null | Value::Bool(_) => {}
        }
    }

    /// The mask for what the API server or a webhook says about `object`, which may quote a Secret's data.
    pub fn of_object(object: &Value) -> Self {
        let mut mask = Self::default();
        secret_values(object).for_each(|value| mask.add(&value));
        mask
    }

    /// The mask for a chart's Secrets. `public` are words that charts put there and that messages cannot do without.
    pub fn of_generated(secrets: impl IntoIterator<Item = Value>, public: &[&str]) -> Self {
        let mut values = BTreeSet::new();
        for secret in secrets {
            let strings = secret["stringData"].as_object().into_iter().flat_map(|strings| strings.values());
            let all = secret_values(&secret).chain(strings.filter_map(Value::as_str).map(str::to_owned));
            values.extend(all.filter(|value| !public.contains(&value.as_str())).map(|value| (value.len(), value)));
        }
        let (mut mask, mut total) = (Self::default(), 0);
        for (length, value) in values {
            total += length;
            if total <= MAX_GENERATED_BYTES {
                mask.add(&value);
            }
        }
        mask
    }

    fn add(&mut self, secret: &str) {
        if secret.len() < MIN_LENGTH {
            return;
        }
        let quoted = Value::from(secret).to_string();
        let whole = [secret.to_owned(), quoted[1..quoted.len() - 1].to_owned(), BASE64_STANDARD.encode(secret)];
        let lines = secret.lines().map(str::trim).filter(|line| line.len() >= MIN_LENGTH).map(str::to_owned);
        self.secrets.extend(whole.into_iter().chain(lines).map(|form| (Reverse(form.len()), form)));
    }

    pub fn include(&mut self, other: &Self) {
        self.secrets.extend(other.secrets.iter().cloned());
    }

    pub fn text(&self, text: &mut String) {
        for (_, secret) in &self.secrets {
            if text.contains(secret) {
                *text = text.replace(secret, MASK);
            }
        }
    }

    pub fn value(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Number(number) if self.secrets.iter().any(|(_, secret)| *secret == number.to_string()) => {
                *value = MASK.into()
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(map) => {
                for (mut key, mut item) in std::mem::take(map) {
                    self.text(&mut key);
                    self.value(&mut item);
                    map.insert(key, item);
                }
            }
            _ => {}
        }
    }

    /// Masks an observation before it is folded, which could cut a secret in two.
    pub fn observation(&self, observation: &mut Observation) {
        observation.obstacles.iter_mut().flat_map(|obstacle| &mut obstacle.messages).for_each(|text| self.text(text));
        for child in &mut observation.children {
            self.text(&mut child.verdict.message);
            self.text(&mut child.version);
            child.conditions.iter_mut().for_each(|condition| self.text(&mut condition.message));
            child.state.iter_mut().for_each(|(_, value)| self.value(value));
        }
    }
}

/// The values in a Secret's `data`, decoded.
fn secret_values(object: &Value) -> impl Iterator<Item = String> {
    let data = object["data"].as_object().filter(|_| object.is("", "Secret"));
    data.into_iter().flat_map(|data| data.values()).filter_map(Value::as_str).map(|encoded| {
        BASE64_STANDARD.decode(encoded).map_or(encoded.to_owned(), |bytes| String::from_utf8_lossy(&bytes).into())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_chart_s_secrets_are_masked_up_to_a_limit_and_the_shortest_first() {
        let (large, data) = ("x".repeat(MAX_GENERATED_BYTES), json!({"a": "aHVudGVyMg=="}));
        let strings = json!({"large": large, "b": "swordfish", "user": "release"});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "data": data, "stringData": strings});
        let mut text = format!("release hunter2 swordfish {large}");
        Mask::of_generated([secret], &["release"]).text(&mut text);
        assert_eq!(text, format!("release *** *** {large}"));
    }

    #[test]
    fn secrets_are_masked_in_the_forms_that_messages_quote() {
        let mut mask = Mask::default();
        mask.add_values(&json!({"a": ["hunter2", "hunter2\"more"], "pin": 12345678, "short": "app"}));
        let mut text = r#"app: "hunter2\"more", hunter2, aHVudGVyMg==, 12345678"#.to_owned();
        mask.text(&mut text);
        assert_eq!(text, r#"app: "***", ***, ***, ***"#);
        let mut state = json!({"hunter2": [12345678]});
        mask.value(&mut state);
        assert_eq!(state, json!({"***": ["***"]}));
    }
}
