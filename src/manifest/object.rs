//! The fields that every Kubernetes object has, on objects whose other fields are unknown.

use serde_json::{Map, Value};

use super::identity::{GroupKind, ObjectId, group_of};

/// Accessors that read an absent or mistyped field as empty.
pub(crate) trait Object {
    fn api_version(&self) -> &str;
    fn kind(&self) -> &str;
    fn meta(&self, field: &str) -> &str;
    fn label(&self, key: &str) -> Option<&str>;
    fn annotation(&self, key: &str) -> Option<&str>;
    fn generation(&self) -> Option<i64>;
    fn is_terminating(&self) -> bool;
    /// The elements of this value if it is a list, else none.
    fn items(&self) -> &[Value];
    /// The map at `path`. Whatever else is there, or on the way there, is replaced.
    fn map_at(&mut self, path: &[&str]) -> &mut Map<String, Value>;

    fn group(&self) -> &str {
        group_of(self.api_version())
    }

    fn name(&self) -> &str {
        self.meta("name")
    }

    fn namespace(&self) -> &str {
        self.meta("namespace")
    }

    fn is(&self, group: &str, kind: &str) -> bool {
        self.kind() == kind && self.group() == group
    }

    fn group_kind(&self) -> GroupKind {
        GroupKind::new(self.group(), self.kind())
    }

    fn id(&self) -> ObjectId {
        ObjectId { kind: self.group_kind(), namespace: self.namespace().into(), name: self.name().into() }
    }

    fn set_label(&mut self, key: &str, value: &str) {
        self.map_at(&["metadata", "labels"]).insert(key.to_owned(), value.into());
    }

    fn set_annotation(&mut self, key: &str, value: &str) {
        self.map_at(&["metadata", "annotations"]).insert(key.to_owned(), value.into());
    }

    fn set_meta(&mut self, field: &str, value: &str) {
        self.map_at(&["metadata"]).insert(field.to_owned(), value.into());
    }
}

impl Object for Value {
    fn api_version(&self) -> &str {
        self["apiVersion"].as_str().unwrap_or_default()
    }

    fn kind(&self) -> &str {
        self["kind"].as_str().unwrap_or_default()
    }

    fn meta(&self, field: &str) -> &str {
        self["metadata"][field].as_str().unwrap_or_default()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    fn generation(&self) -> Option<i64> {
        self["metadata"]["generation"].as_i64()
    }

    fn is_terminating(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn map_at(&mut self, path: &[&str]) -> &mut Map<String, Value> {
        let Value::Object(map) = self else {
            *self = Value::Object(Map::new());
            return self.map_at(path);
        };
        match path.split_first() {
            None => map,
            Some((key, rest)) => map.entry(*key).or_insert(Value::Null).map_at(rest),
        }
    }
}
