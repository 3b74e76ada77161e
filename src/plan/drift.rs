//! Finds the fields of a live object that are no longer as they were applied.
//!
//! Values alone cannot tell: the API server rewrites `0.5` to `500m`, and webhooks rewrite anything. But whoever
//! changes or removes a field takes it out of our `managedFields` entry, which rewriting does not. So a desired field
//! has drifted if we no longer own it. Values are compared only where that entry is blind.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::fields::{Entry, Fields};
use crate::api::FIELD_MANAGER;
use crate::manifest::Object;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Drift {
    /// The first field that differs.
    pub field: String,
    /// The manager that has it now, where one is recorded.
    pub writer: Option<String>,
    /// Tells one state of all the differing fields from another.
    pub fingerprint: u64,
}

#[derive(Clone, Copy)]
enum Segment<'a> {
    Field(&'a str),
    Item(usize, &'a Value),
}

#[derive(Default)]
struct Search<'a> {
    path: Vec<Segment<'a>>,
    first: Option<Vec<Segment<'a>>>,
    hasher: DefaultHasher,
}

pub(super) fn find(desired: &Value, live: &Value) -> Option<Drift> {
    let owned = Entry::ours(live).map_or(Fields::NONE, Entry::fields);
    let mut search = Search::default();
    for (name, value) in desired.as_object()? {
        search.path = vec![Segment::Field(name)];
        match name.as_str() {
            // Identity is never owned, and a status is dropped where it is a subresource.
            "apiVersion" | "kind" => {}
            "status" if !owned.field(name).exists() => {}
            // A write to `stringData` changes the data, and takes no ownership of it.
            "data" if live.is("", "Secret") && !contains(&live[name], value) => search.differs(&live[name]),
            _ => search.compare(value, &live[name], owned.field(name)),
        }
    }
    // A count that was applied as an autoscaler had it is ours, and yet not the manifest's.
    let (count, live_count) = (&desired["spec"]["replicas"], &live["spec"]["replicas"]);
    if count.is_i64() && live_count.is_i64() && count != live_count {
        search.path = vec![Segment::Field("spec"), Segment::Field("replicas")];
        search.differs(live_count);
    }
    let path = search.first?;
    let holds = |entry: &Entry<'_>| {
        let descend = |fields, segment: &Segment<'_>| match *segment {
            _ if Fields::is_leaf(fields) => fields,
            Segment::Field(name) => fields.field(name),
            Segment::Item(_, item) => fields.item(item),
        };
        path.iter().fold(entry.fields(), descend).exists()
    };
    let writer = Entry::all(live).filter(|entry| entry.manager() != FIELD_MANAGER).find(holds);
    Some(Drift {
        field: format_path(&path),
        writer: writer.map(|entry| entry.manager().to_owned()),
        fingerprint: search.hasher.finish(),
    })
}

impl<'a> Search<'a> {
    fn compare(&mut self, desired: &'a Value, live: &Value, owned: Fields<'_>) {
        if self.has_lost_empty_text(desired, live, owned) || (!owned.is_leaf() && self.is_reordered(desired, live)) {
            return self.differs(live);
        }
        match desired {
            Value::Null => {}
            // An entry that has lost every field of a map looks like one that owns the map whole.
            Value::Object(_) if owned.is_leaf() && contains(live, desired) => {}
            Value::Object(map) => {
                for (name, value) in map {
                    if matches!((&self.path[..], name.as_str()), ([Segment::Field("metadata")], "name" | "namespace")) {
                        continue;
                    }
                    self.path.push(Segment::Field(name));
                    self.compare(value, &live[name], owned.field(name));
                    self.path.pop();
                }
            }
            Value::Array(items) if owned.exists() && !owned.is_leaf() => {
                for (index, item) in items.iter().enumerate() {
                    self.path.push(Segment::Item(index, item));
                    let same_name = |candidate: &&Value| item["name"].is_string() && candidate["name"] == item["name"];
                    let live_item = live.items().iter().find(same_name).unwrap_or(&live[index]);
                    self.compare(item, live_item, owned.item(item));
                    self.path.pop();
                }
            }
            _ if owned.exists() || (is_empty(desired) && is_empty(live)) => {}
            _ => self.differs(live),
        }
    }

    /// The API server leaves an empty field out, but never a key of these maps.
    fn has_lost_empty_text(&self, desired: &Value, live: &Value, owned: Fields<'_>) -> bool {
        let is_lost =
            |(key, value): (&String, &Value)| value == "" && live.get(key).is_none() && !owned.field(key).exists();
        matches!(
            self.path[..],
            [Segment::Field("data" | "binaryData")]
                | [.., Segment::Field("metadata"), Segment::Field("labels" | "annotations")]
                | [.., Segment::Field("nodeSelector")]
        ) && desired.as_object().is_some_and(|map| map.iter().any(is_lost))
    }

    /// Order has no owner, and yet a variable can refer only to earlier ones, and init containers run in turn.
    fn is_reordered(&self, desired: &Value, live: &Value) -> bool {
        let position = |item: &Value| live.items().iter().position(|other| other["name"] == item["name"]);
        matches!(self.path[..], [.., Segment::Field("env" | "initContainers")])
            && !desired.items().iter().filter_map(position).is_sorted()
    }

    fn differs(&mut self, live: &Value) {
        (format_path(&self.path), live).hash(&mut self.hasher);
        self.first.get_or_insert_with(|| self.path.clone());
    }
}

fn format_path(path: &[Segment<'_>]) -> String {
    let segment = |segment: &Segment<'_>| match segment {
        Segment::Field(name) => format!("/{}", name.replace('~', "~0").replace('/', "~1")),
        Segment::Item(index, item) => {
            item["name"].as_str().map_or(format!("/{index}"), |name| format!("/[name={name}]"))
        }
    };
    path.iter().map(segment).collect()
}

/// Whether the API server may leave this value out.
pub(super) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(set) => !set,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.values().all(is_empty),
    }
}

fn contains(live: &Value, desired: &Value) -> bool {
    match (live, desired) {
        (_, Value::Null) => true,
        (Value::Null, _) => is_empty(desired),
        (_, Value::Object(map)) => map.iter().all(|(name, value)| contains(&live[name], value)),
        (Value::Array(live), Value::Array(desired)) => {
            live.len() == desired.len() && live.iter().zip(desired).all(|(live, desired)| contains(live, desired))
        }
        _ => live == desired,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    /// The drift of `spec`, where we own `ours` of it and kubectl owns `theirs`.
    fn drift(desired: &str, live: &str, ours: &str, theirs: &str) -> Option<String> {
        let managers = format!(
            "[{{manager: rollcall, operation: Apply, fieldsV1: {{'f:spec': {ours}}}}},
              {{manager: kubectl, operation: Update, fieldsV1: {{'f:spec': {theirs}}}}}]"
        );
        let live = yaml(&format!("{{metadata: {{name: a, managedFields: {managers}}}, spec: {live}}}"));
        let drift = find(&yaml(&format!("{{metadata: {{name: a}}, spec: {desired}}}")), &live)?;
        Some(format!("{} {}", drift.field, drift.writer.unwrap_or_default()))
    }

    #[test]
    fn ownership_tells_a_rewrite_from_an_edit() {
        const PORT: &str = r#"{'f:p': {'k:{"port":80,"protocol":"TCP"}': {.: {}, 'f:port': {}}}}"#;
        const ENV: &str =
            r#"{'f:env': {'k:{"name":"a"}': {.: {}, 'f:name': {}}, 'k:{"name":"b"}': {.: {}, 'f:name': {}}}}"#;
        for (desired, live, ours, theirs, expected) in [
            ("{cpu: 0.5}", "{cpu: 500m, extra: 1}", "{'f:cpu': {}}", "{'f:extra': {}}", None),
            ("{a: 1, b: 1}", "{a: 1, b: 2}", "{'f:a': {}}", "{'f:b': {}}", Some("/spec/b kubectl")),
            ("{replicas: 1}", "{replicas: 3}", "{'f:replicas': {}}", "null", Some("/spec/replicas ")),
            ("{a: 1, b: 1}", "{a: 1}", "{'f:a': {}}", "null", Some("/spec/b ")),
            ("{a: 1, b: [], c: null, d: false}", "{a: 1}", "{'f:a': {}}", "null", None),
            ("{a: 1, l: [x]}", "{a: 1, l: [x, z]}", "{'f:a': {}}", "{'f:l': {}}", Some("/spec/l kubectl")),
            ("{m: {k: 1}}", "{m: {k: 1}}", "{'f:m': {}}", "null", None),
            ("{m: {k: 1}}", "{m: {k: 2}}", "{'f:m': {}}", "{'f:m': {'f:k': {}}}", Some("/spec/m/k kubectl")),
            ("{p: [{port: 80}]}", "{p: [{port: 9}, {port: 80, protocol: TCP}]}", PORT, "null", None),
            ("{p: [{port: 80}, {port: 81}]}", "{p: [{port: 80}]}", PORT, "null", Some("/spec/p/1/port ")),
            ("{a: '', m: {k: ''}}", "{}", "null", "null", None),
            ("{nodeSelector: {k: ''}}", "{}", "null", "null", Some("/spec/nodeSelector ")),
            ("{metadata: {labels: {k: ''}}}", "{metadata: {}}", "null", "null", Some("/spec/metadata/labels ")),
            ("{metadata: {labels: {k: ''}}}", "{metadata: {labels: {k: ''}}}", "null", "null", None),
            ("{env: [{name: a}, {name: b}]}", "{env: [{name: a}, {name: x}, {name: b}]}", ENV, "null", None),
            ("{env: [{name: a}, {name: b}]}", "{env: [{name: b}, {name: a}]}", ENV, "null", Some("/spec/env ")),
        ] {
            assert_eq!(drift(desired, live, ours, theirs).as_deref(), expected, "{desired} against {live}");
        }
    }

    #[test]
    fn a_secret_s_data_is_compared_by_value() {
        let secret = |data: &str| {
            yaml(&format!(
                "{{apiVersion: v1, kind: Secret, data: {{k: {data}}},
                  metadata: {{managedFields: [{{manager: rollcall, operation: Apply, fieldsV1: {{'f:data': {{'f:k': {{}}}}}}}}]}}}}"
            ))
        };
        let desired = yaml("{data: {k: eA==}}");
        assert_eq!(find(&desired, &secret("eA==")), None);
        assert_ne!(
            find(&desired, &secret("eQ==")).unwrap().fingerprint,
            find(&desired, &secret("eg==")).unwrap().fingerprint
        );
    }
}
