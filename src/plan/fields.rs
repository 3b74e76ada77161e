//! Reads `metadata.managedFields`: who set which field.

use serde_json::Value;

use super::PART_OF;
use crate::api::FIELD_MANAGER;
use crate::manifest::Object;

/// A manifest with the fields that Rollcall has applied to `live`, at their present values.
pub(crate) fn as_applied(live: &Value) -> Value {
    let mut object = Entry::ours(live).map(|entry| entry.fields().extract(live)).unwrap_or_default();
    object.map_at(&["metadata", "labels"]).remove(PART_OF);
    object.set_meta("name", live.name());
    super::place(&mut object, !live.namespace().is_empty(), live.namespace());
    (object["apiVersion"], object["kind"]) = (live.api_version().into(), live.kind().into());
    object
}

/// One manager's entry.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a>(pub &'a Value);

impl<'a> Entry<'a> {
    pub fn all(object: &'a Value) -> impl Iterator<Item = Self> {
        object["metadata"]["managedFields"].items().iter().map(Self)
    }

    /// The entry of Rollcall's applies. Unlike a label, nothing copies it to other objects.
    pub fn ours(object: &'a Value) -> Option<Self> {
        Self::all(object).find(|entry| entry.is_ours())
    }

    pub fn is_ours(self) -> bool {
        self.manager() == FIELD_MANAGER && self.0["operation"] == "Apply" && self.subresource().is_empty()
    }

    pub fn manager(self) -> &'a str {
        self.0["manager"].as_str().unwrap_or_default()
    }

    pub fn subresource(self) -> &'a str {
        self.0["subresource"].as_str().unwrap_or_default()
    }

    pub fn fields(self) -> Fields<'a> {
        Fields(&self.0["fieldsV1"])
    }
}

/// The part of a manager's field set at one place in the object.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(&'a Value);

impl<'a> Fields<'a> {
    pub const NONE: Fields<'static> = Fields(&Value::Null);

    /// Whether the manager owns this field, or something in it.
    pub fn exists(self) -> bool {
        self.0.is_object()
    }

    /// Whether the set ends here: at a scalar, or at a map or list that is owned as a whole.
    pub fn is_leaf(self) -> bool {
        self.0.as_object().is_some_and(|map| map.is_empty())
    }

    pub fn field(self, name: &str) -> Self {
        Self(&self.0[format!("f:{name}")])
    }

    /// The set of a list item. An item may leave out a key that has a default, as ports do with `protocol`.
    pub fn item(self, item: &Value) -> Self {
        let fit = |(key, fields): (&String, &'a Value)| {
            let key_value: Value = serde_json::from_str(key.get(2..)?).ok()?;
            if key.starts_with("v:") {
                return (key_value == *item).then_some((0, fields));
            }
            let keys = key_value.as_object()?;
            let given = keys.keys().filter(|name| !item[name].is_null());
            let agrees = given.clone().all(|name| item[name] == keys[name]);
            // The entry that lists exactly the keys which the item gives is its own.
            let listed = keys.keys().filter(|name| item[name].is_null() != Self(fields).field(name).exists()).count();
            (agrees && given.count() > 0).then_some((listed, fields))
        };
        let best = self.0.as_object().into_iter().flatten().filter_map(fit).max_by_key(|(listed, _)| *listed);
        best.map_or(Fields::NONE, |(_, fields)| Self(fields))
    }

    /// The part of `value` that the manager owns.
    fn extract(self, value: &Value) -> Value {
        let owned = |fields: Self, value| fields.exists().then(|| fields.extract(value));
        match value {
            Value::Object(map) if !self.is_leaf() => {
                map.iter().filter_map(|(name, value)| Some((name.clone(), owned(self.field(name), value)?))).collect()
            }
            Value::Array(items) if !self.is_leaf() => {
                items.iter().filter_map(|item| owned(self.item(item), item)).collect()
            }
            _ => value.clone(),
        }
    }

    /// Whether a field of this name is owned anywhere below.
    pub fn mentions(self, name: &str) -> bool {
        self.field(name).exists()
            || self.0.as_object().is_some_and(|map| map.values().any(|below| Self(below).mentions(name)))
    }

    /// Whether the manager owns anything that `value` sets.
    pub fn overlaps(self, value: &Value) -> bool {
        match value {
            _ if !self.exists() => false,
            Value::Object(map) if !self.is_leaf() => map.iter().any(|(name, value)| self.field(name).overlaps(value)),
            Value::Array(items) if !self.is_leaf() => items.iter().any(|item| self.item(item).overlaps(item)),
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::yaml;

    #[test]
    fn what_was_applied_is_told_from_what_others_have_set() {
        let live = yaml(
            r#"
apiVersion: v1
kind: Service
metadata:
  name: a
  namespace: shop
  uid: u
  labels: {applyset.kubernetes.io/part-of: x, ours: "1", theirs: "1"}
  managedFields:
    - manager: rollcall
      operation: Apply
      fieldsV1:
        f:metadata: {f:labels: {f:applyset.kubernetes.io/part-of: {}, f:ours: {}}}
        f:spec: {f:selector: {}, f:ports: {'k:{"port":80}': {.: {}, f:port: {}}}}
spec: {clusterIP: 10.0.0.1, selector: {app: a}, ports: [{port: 80, targetPort: 80}, {port: 81}]}"#,
        );
        let expected = "{apiVersion: v1, kind: Service, metadata: {name: a, namespace: shop, labels: {ours: '1'}}, \
            spec: {selector: {app: a}, ports: [{port: 80}]}}";
        assert_eq!(super::as_applied(&live), yaml(expected));
    }
}
