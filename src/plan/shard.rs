//! The part of the cluster that one controller serves.

use std::collections::BTreeMap;

use kube::core::{Expression, Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::PART_OF;
use crate::manifest::{Object, ObjectId, is_word};

pub(crate) struct Shard {
    /// Empty for the whole cluster.
    pub namespace: String,
    selector: Selector,
    /// The labels that decide whether this shard's watches see a child.
    pub watched_labels: Vec<String>,
    /// Set in a command that reconciles by itself. It stands in for the whole shard, and leaves the same marks.
    pub only: Option<OnlyParent>,
}

pub(crate) struct OnlyParent {
    pub id: ObjectId,
    pub bundle: String,
}

/// The whole cluster.
impl Default for Shard {
    fn default() -> Self {
        Self {
            namespace: String::new(),
            selector: Selector::default(),
            watched_labels: vec![PART_OF.to_owned()],
            only: None,
        }
    }
}

impl Shard {
    pub fn new(namespace: Option<&str>, selector: Option<&str>) -> Result<Self, String> {
        // An empty selector or name, as an unset variable gives, must not mean the whole cluster.
        let mut requirements = match selector {
            None => Vec::new(),
            Some(text) => parse(text).ok_or_else(|| {
                format!("{text:?} is not a label selector such as shard=a, 'shard in (a,b)' or '!shard'")
            })?,
        };
        // Replicas that give the same requirements in another order must still share a Lease.
        requirements.sort_by_cached_key(|(_, expression)| expression.to_string());
        let (keys, expressions): (Vec<_>, Vec<_>) = requirements.into_iter().unzip();
        if let Some(name) = namespace.filter(|name| !is_namespace_name(name)) {
            return Err(format!("{name:?} is not the name of one namespace; run a controller for each"));
        }
        Ok(Self {
            namespace: namespace.unwrap_or_default().to_owned(),
            selector: expressions.into_iter().collect(),
            watched_labels: keys.into_iter().chain([PART_OF.to_owned()]).collect(),
            only: None,
        })
    }

    pub fn has_selector(&self) -> bool {
        !self.selector.selects_all()
    }

    pub fn selects(&self, object: &Value) -> bool {
        self.selector.selects_all() || self.selector.matches(&labels_of(object))
    }

    pub fn serves_parent(&self, parent: &Value) -> bool {
        self.selects(parent) && self.only.as_ref().is_none_or(|only| only.id == parent.id())
    }

    pub fn serves_bundle(&self, name: &str) -> bool {
        self.only.as_ref().is_none_or(|only| only.bundle == name)
    }

    /// The parent's labels that its children need, for the selector to match them too.
    pub fn labels_for_children(&self, parent: &Value) -> BTreeMap<String, String> {
        labels_of(parent).into_iter().filter(|(key, _)| key != PART_OF && self.watched_labels.contains(key)).collect()
    }

    pub fn children_selector(&self) -> String {
        if self.selector.selects_all() { PART_OF.to_owned() } else { format!("{PART_OF},{}", self.selector) }
    }

    /// Replicas of one shard share a Lease, and other shards have others.
    pub fn lease_name(&self, base: &str) -> String {
        if self.namespace.is_empty() && self.selector.selects_all() {
            return base.to_owned();
        }
        format!("{base}-{:.10x}", Sha256::digest(format!("{}/{}", self.namespace, self.selector)))
    }
}

fn labels_of(object: &Value) -> BTreeMap<String, String> {
    BTreeMap::deserialize(&object["metadata"]["labels"]).unwrap_or_default()
}

pub(crate) fn is_namespace_name(name: &str) -> bool {
    name.len() <= 63 && is_word(name, "-") && !name.contains(|c: char| c.is_ascii_uppercase())
}

fn is_label_value(text: &str) -> bool {
    text.is_empty() || (text.len() <= 63 && is_word(text, "-_."))
}

fn is_label_key(key: &str) -> bool {
    let (domain, name) = key.split_once('/').map_or((None, key), |(domain, name)| (Some(domain), name));
    !name.is_empty() && is_label_value(name) && domain.is_none_or(|domain| domain.split('.').all(is_namespace_name))
}

/// Each requirement with its key.
fn parse(text: &str) -> Option<Vec<(String, Expression)>> {
    let mut in_set = false;
    let separates = |c| {
        in_set = (in_set || c == '(') && c != ')';
        c == ',' && !in_set
    };
    text.split(separates).map(|part| requirement(part.trim())).collect()
}

fn requirement(text: &str) -> Option<(String, Expression)> {
    let word = |text: &str| Some(text.trim().to_owned()).filter(|text| is_label_value(text));
    let negated = text.strip_prefix('!');
    let text = negated.unwrap_or(text);
    let (key, rest) = text.split_at(text.find([' ', '=', '!']).unwrap_or(text.len()));
    let (key, rest) = (is_label_key(key).then(|| key.to_owned())?, rest.trim());
    let set =
        |list: &str| list.trim().strip_prefix('(')?.strip_suffix(')')?.split(',').map(word).collect::<Option<_>>();
    let name = key.clone();
    let expression = match (negated, rest) {
        (Some(_), "") => Expression::DoesNotExist(name),
        (Some(_), _) => return None,
        (None, "") => Expression::Exists(name),
        _ if rest.starts_with("!=") => Expression::NotEqual(name, word(&rest[2..])?),
        _ if rest.starts_with('=') => Expression::Equal(name, word(rest.strip_prefix("==").unwrap_or(&rest[1..]))?),
        _ if rest.starts_with("notin") => Expression::NotIn(name, set(&rest[5..])?),
        _ => Expression::In(name, set(rest.strip_prefix("in")?)?),
    };
    Some((key, expression))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shard(selector: &str) -> Result<Shard, String> {
        Shard::new(None, Some(selector))
    }

    #[test]
    fn selectors_read_as_kubectl_reads_them() {
        let labels = crate::testing::yaml("metadata: {labels: {shard: a, team: x}}");
        for (selector, expected) in [
            ("shard=a", true),
            ("shard == b", false),
            ("shard!=b, team", true),
            ("shard in (b, a),team=x", true),
            ("shard notin (a)", false),
            ("!shard", false),
        ] {
            assert_eq!(shard(selector).unwrap().selects(&labels), expected, "{selector}");
        }
        assert_eq!(Vec::from_iter(shard("shard=a").unwrap().labels_for_children(&labels).into_keys()), ["shard"]);
        for malformed in ["", " ", "=a", "a,,b", "a in b", "a b", "!a=b", "a=b&c", "a=b/c", "a/b/c", "/a", "a=-b"] {
            assert!(shard(malformed).is_err(), "{malformed}");
        }
    }

    #[test]
    fn one_shard_has_one_lease_however_it_is_spelt() {
        let lease = |selector| shard(selector).unwrap().lease_name("rollcall");
        assert_eq!(Shard::default().lease_name("rollcall"), "rollcall");
        assert_eq!(lease("x.io/a=1,b in (x,y)"), lease("b in (y, x), x.io/a == 1"));
        assert_ne!(lease("a=1"), lease("a=2"));
    }

    #[test]
    fn only_one_whole_namespace_can_be_watched() {
        for (name, valid) in [("team-1", true), ("", false), ("a,b", false), ("Shop", false), ("team-*", false)] {
            assert_eq!(Shard::new(Some(name), None).is_ok(), valid, "{name}");
        }
    }
}
