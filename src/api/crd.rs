//! The CustomResourceDefinitions of Rollcall's kinds, and of a bundle's own.

use kube::core::schema::{OptionalEnum, StructuralSchemaRewriter};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::bundle::{BundleSpec, BundleStatus, OwnKind, Scope};
use super::parent::{Choice, ParentSpec, Settings};
use super::{BUNDLE, CLUSTER_RELEASE, GROUP, RELEASE, Status};
use crate::manifest::{Object, decode};

/// The label by which the controller finds the CRDs that bundles define.
pub(crate) const OWN_KIND_LABEL: &str = "rollcall.dev/own-kind";
/// The annotation that names the bundle, whose name may be too long for a label.
pub(crate) const BUNDLE_ANNOTATION: &str = "rollcall.dev/bundle";

/// AddonBundle, AddonRelease and ClusterAddonRelease.
pub(crate) fn core() -> [Value; 3] {
    let kind = |kind: &str, short_name: &str, scope| OwnKind {
        group: GROUP.to_owned(),
        version: "v1alpha1".to_owned(),
        kind: kind.to_owned(),
        scope,
        plural: None,
        short_names: vec![short_name.to_owned()],
        adopt: false,
        allow_breaking_changes: false,
    };
    let bundle = definition(
        &kind(BUNDLE, "ab", Scope::Cluster),
        root("Says where an addon's packages are.", schema_of::<BundleSpec>(), schema_of::<BundleStatus>()),
        json!([
            condition_column("Ready", "Ready", "status", 0),
            condition_column("Rolled-Out", "RolledOut", "status", 0),
            column("Parents", "integer", ".status.parents.total", 0),
            column("Parents-Ready", "integer", ".status.parents.ready", 0),
            column("Age", "date", ".metadata.creationTimestamp", 0),
            condition_column("Message", "Ready", "message", 1),
            column("Rollout", "string", ".status.rollout.phase", 1),
            column("Source-Revision", "string", ".status.sourceRevision", 1),
            column("Fetched", "date", ".status.lastFetchedAt", 1),
        ]),
    );
    let mut spec = schema_of::<ParentSpec>();
    // Server-side apply does not drop a null as other writes do, and turns a map that loses its last field into one.
    spec["properties"]["values"]["nullable"] = true.into();
    let namespaced =
        parent(&kind(RELEASE, "ar", Scope::Namespaced), "One install of an addon, in a namespace.", spec.clone());
    spec["x-kubernetes-validations"] = json!([
        {
            "rule": "!has(self.serviceAccountName)",
            "message": "a cluster-scoped parent acts with the controller's rights; to use serviceAccountName, create an AddonRelease",
        },
        {
            "rule": "!has(self.valuesFrom) || self.valuesFrom.all(source, has(source.__namespace__) || !(source.kind in ['Secret', 'ConfigMap']))",
            "message": "each valuesFrom entry of a cluster-scoped parent needs a namespace",
        },
    ]);
    let cluster =
        parent(&kind(CLUSTER_RELEASE, "car", Scope::Cluster), "One install of an addon, for the cluster.", spec);
    [bundle, namespaced, cluster].map(|mut crd| {
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["required"] = json!(["spec"]);
        crd
    })
}

/// The CRD of a bundle's own kind. `values` is a structural schema of type object.
pub(crate) fn own_kind(bundle: &str, kind: &OwnKind, mut values: Value) -> Value {
    let mut choice = schema_of::<Choice>();
    let properties = values.map_at(&["properties"]);
    properties.append(choice.map_at(&["properties"]));
    properties.insert("rollcall".to_owned(), schema_of::<Settings>());
    // For the reason that a release's `values` is nullable.
    values["nullable"] = true.into();
    values["properties"]["rollcall"]["nullable"] = true.into();
    let mut crd = parent(kind, &format!("One install of the addon {bundle}."), values);
    crd.set_label(OWN_KIND_LABEL, "true");
    crd.set_annotation(BUNDLE_ANNOTATION, bundle);
    crd
}

fn parent(kind: &OwnKind, description: &str, spec: Value) -> Value {
    let columns = json!([
        condition_column("Ready", "Ready", "status", 0),
        column("Phase", "string", ".status.phase", 0),
        column("Summary", "string", ".status.summary", 0),
        column("Version", "string", ".status.version", 0),
        column("Age", "date", ".metadata.creationTimestamp", 0),
        condition_column("Message", "Ready", "message", 1),
    ]);
    let mut crd = definition(kind, root(description, spec, schema_of::<Status>()), columns);
    crd.set_label("applyset.kubernetes.io/is-parent-type", "true");
    crd
}

fn root(description: &str, spec: Value, mut status: Value) -> Value {
    // Without this, kstatus and the tools built on it take a new object for ready.
    status["default"] = json!({"observedGeneration": -1});
    json!({"type": "object", "description": description, "properties": {"spec": spec, "status": status}})
}

fn definition(kind: &OwnKind, schema: Value, columns: Value) -> Value {
    let mut crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.crd_name()},
        "spec": {
            "group": kind.group,
            "scope": kind.scope,
            "names": {
                "kind": kind.kind,
                "plural": kind.plural(),
                "singular": kind.kind.to_lowercase(),
                "categories": ["rollcall"],
            },
            "versions": [{
                "name": kind.version,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    });
    if !kind.short_names.is_empty() {
        crd["spec"]["names"]["shortNames"] = json!(kind.short_names);
    }
    crd
}

fn column(name: &str, type_: &str, path: &str, priority: u8) -> Value {
    let mut column = json!({"name": name, "type": type_, "jsonPath": path});
    if priority > 0 {
        column["priority"] = priority.into();
    }
    column
}

fn condition_column(name: &str, condition: &str, field: &str, priority: u8) -> Value {
    column(name, "string", &format!(".status.conditions[?(@.type==\"{condition}\")].{field}"), priority)
}

fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let generator = settings.with_transform(StructuralSchemaRewriter).with_transform(OptionalEnum).into_generator();
    let mut schema = generator.into_root_schema_for::<T>().to_value();
    tidy(&mut schema);
    schema
}

/// Typed data from a file. An unknown field is refused, as kubectl would have the API server do.
pub(crate) fn decode_strictly<T: JsonSchema + DeserializeOwned>(value: &Value) -> Result<T, String> {
    refuse_unknown(value, &schema_of::<T>(), "")?;
    decode(value)
}

fn refuse_unknown(value: &Value, schema: &Value, path: &str) -> Result<(), String> {
    if let (Some(fields), Some(known)) = (value.as_object(), schema["properties"].as_object()) {
        for (name, field) in fields {
            let unknown = || {
                let known = Vec::from_iter(known.keys().map(String::as_str)).join(", ");
                format!("unknown field `{path}{name}`; the fields there are {known}")
            };
            refuse_unknown(field, known.get(name).ok_or_else(unknown)?, &format!("{path}{name}."))?;
        }
    }
    let mut items = value.items().iter().enumerate();
    items.try_for_each(|(index, item)| refuse_unknown(item, &schema["items"], &format!("{path}{index}.")))
}

/// Drops what serde's defaults and options leave in a schema. A default would be written into users' objects.
fn tidy(schema: &mut Value) {
    let Value::Object(map) = schema else { return };
    map.retain(|key, _| !matches!(key.as_str(), "title" | "default" | "nullable" | "oneOf"));
    if let Some(Value::Array(variants)) = map.get_mut("enum") {
        variants.retain(|variant| !variant.is_null());
    }
    for (key, value) in map {
        match (key.as_str(), value) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(tidy),
            ("items" | "additionalProperties", value) => tidy(value),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn undescribed(path: &str, schema: &Value, found: &mut Vec<String>) {
        let properties = schema["properties"].as_object().or(schema["items"]["properties"].as_object());
        for (name, property) in properties.into_iter().flatten() {
            let path = format!("{path}.{name}");
            if !property["description"].is_string() {
                found.push(path.clone());
            }
            undescribed(&path, property, found);
        }
    }

    #[test]
    fn every_field_is_described() {
        let mut found = Vec::new();
        for crd in core() {
            undescribed(crd.name(), &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], &mut found);
        }
        assert_eq!(found, [""; 0]);
    }
}
