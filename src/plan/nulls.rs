//! Nulls in custom resources, as a template leaves them when it writes a key and nothing below it.
//!
//! The API server drops them from a create or an update, and refuses them in a server-side apply.

use serde_json::Value;

use crate::manifest::Object;

/// Exported manifests often have nulls here, which are no reason to read the CRD.
const OUTSIDE_SCHEMA: [&str; 2] = ["metadata", "status"];

/// Whether this is a custom resource for which [`drop_nulls`] may have work.
pub(crate) fn has_nulls(object: &Value) -> bool {
    let mut fields = object.as_object().into_iter().flatten();
    !object.group_kind().is_built_in()
        && fields.any(|(name, value)| !OUTSIDE_SCHEMA.contains(&name.as_str()) && contains_null(value))
}

fn contains_null(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Object(map) => map.values().any(contains_null),
        _ => value.items().iter().any(contains_null),
    }
}

/// Removes each null field that `crd` describes and does not make nullable. Any other null may have a meaning.
pub(crate) fn drop_nulls(object: &mut Value, crd: &Value) {
    let version = object.api_version().rsplit('/').next().unwrap_or_default();
    if let Some(version) = crd["spec"]["versions"].items().iter().find(|it| it["name"] == version) {
        drop_below(object, &version["schema"]["openAPIV3Schema"]);
    }
}

fn drop_below(value: &mut Value, schema: &Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| drop_below(item, &schema["items"])),
        Value::Object(map) => map.retain(|name, field| {
            let schema = schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
            drop_below(field, schema);
            !(field.is_null() && schema.is_object() && schema["nullable"] != true)
        }),
        _ => {}
    }
}
