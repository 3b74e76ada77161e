//! The values schema: OpenAPI v3 as in a CRD, with its defaults.

use std::collections::BTreeSet;

use jsonschema::error::{TypeKind, ValidationErrorKind};
use jsonschema::{Draft, JsonType, PatternOptions, ValidationError, Validator};
use serde_json::{Map, Value, json};

use crate::manifest::Object;

const MAX_ERRORS: usize = 20;

const KEYWORDS: &str = "type properties additionalProperties required items default description title example enum \
    format nullable pattern minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength minItems \
    maxItems uniqueItems minProperties maxProperties allOf anyOf oneOf not externalDocs";

/// Why values do not fit the schema. The message names the field.
#[derive(Debug, PartialEq)]
pub(crate) enum Violation {
    /// A required value is not given.
    Missing(String),
    Invalid(String),
}

pub(crate) struct Schema {
    written: Value,
    validator: Validator,
}

impl Schema {
    pub fn compile(written: &Value) -> Result<Self, String> {
        if !written["type"].is_null() && written["type"] != "object" {
            return Err("values.type: must be object".to_owned());
        }
        let mut translated = written.clone();
        translate(&mut translated, "values", true)?;
        // Draft 4 is the one that OpenAPI v3 builds on. Patterns run in linear time, as on the API server.
        let options = jsonschema::options().with_draft(Draft::Draft4).with_pattern_options(PatternOptions::regex());
        let validator = options.build(&translated).map_err(|error| format!("{}: {error}", field(&error)))?;
        Ok(Self { written: written.clone(), validator })
    }

    /// Fills in defaults, then checks. No message quotes a value, which may be a secret.
    pub fn complete(&self, values: &mut Value) -> Result<(), Vec<Violation>> {
        fill_defaults(&self.written, values);
        let describe = |error| describe(&error, &self.written);
        let errors: Vec<_> = self.validator.iter_errors(values).flat_map(describe).take(MAX_ERRORS).collect();
        if errors.is_empty() { Ok(()) } else { Err(errors) }
    }
}

fn field(error: &ValidationError<'_>) -> String {
    format!("values{}", error.instance_path().as_str().replace('/', ".").replace("~1", "/").replace("~0", "~"))
}

fn describe(error: &ValidationError<'_>, schema: &Value) -> Vec<Violation> {
    let field = field(error);
    let takes_text = |kind: &TypeKind| match kind {
        TypeKind::Single(only) => *only == JsonType::String,
        TypeKind::Multiple(types) => types.contains(JsonType::String),
    };
    match error.kind() {
        ValidationErrorKind::AdditionalProperties { unexpected } => unexpected
            .iter()
            .map(|key| Violation::Invalid(format!("{field}.{key} is unknown to this package; check its spelling")))
            .collect(),
        ValidationErrorKind::Required { property } => {
            let steps = error.instance_path().as_str().split('/').skip(1);
            let map = steps.fold(schema, |schema, step| match schema.get("items") {
                Some(items) => items,
                None => schema_of(schema, &step.replace("~1", "/").replace("~0", "~")),
            });
            let key = property.as_str().unwrap_or_default();
            required_at(schema_of(map, key), &format!("{field}.{key}")).into_iter().map(Violation::Missing).collect()
        }
        ValidationErrorKind::Type { kind } if takes_text(kind) && !error.instance().is_null() => {
            let way_out = "if it is meant as text, put it in quotes, or use --set-string in place of --set";
            vec![Violation::Invalid(format!("{}; {way_out}", error.masked_with(field.as_str())))]
        }
        ValidationErrorKind::Enum { options } => vec![Violation::Invalid(format!("{field} is not one of {options}"))],
        // For every other keyword that is allowed, the library's message has the field's name in place of the value.
        _ => vec![Violation::Invalid(error.masked_with(field.as_str()).to_string())],
    }
}

fn schema_of<'a>(map: &'a Value, key: &str) -> &'a Value {
    map["properties"].get(key).unwrap_or(&map["additionalProperties"])
}

/// The complaints about a required value that is not set. For a map, they name the fields that must be given.
fn required_at(schema: &Value, path: &str) -> Vec<String> {
    let inside = required_inside(schema, path);
    if inside.is_empty() { vec![format!("{path} is required")] } else { inside }
}

fn required_inside(map: &Value, path: &str) -> Vec<String> {
    let keys = BTreeSet::from_iter(map["required"].items().iter().filter_map(Value::as_str));
    let lacking = keys.into_iter().filter(|key| map["properties"].get(key).and_then(default_of).is_none());
    lacking.flat_map(|key| required_at(schema_of(map, key), &format!("{path}.{key}"))).take(MAX_ERRORS).collect()
}

/// The complaints about what must be given for a path to exist, of whose keys only the first `set` do.
pub(super) fn required_along(mut schema: &Value, keys: &[&str], set: usize) -> Vec<String> {
    let (mut path, mut complaints) = ("values".to_owned(), Vec::new());
    for (at, key) in keys.iter().enumerate() {
        (schema, path) = (schema_of(schema, key), format!("{path}.{key}"));
        if at >= set {
            complaints.extend(required_inside(schema, &path));
        }
    }
    complaints
}

/// Whether a map may hold only the fields that its schema lists.
fn is_closed(schema: &Value) -> bool {
    schema["properties"].as_object().is_some_and(|properties| !properties.is_empty())
        && schema["x-kubernetes-preserve-unknown-fields"] != true
        && matches!(schema["additionalProperties"], Value::Null | Value::Bool(false))
}

/// Whether the schema rules out a value at this path.
pub(super) fn lacks(schema: &Value, keys: &[String]) -> bool {
    let Some((key, rest)) = keys.split_first() else { return false };
    match schema["properties"].get(key) {
        Some(property) => lacks(property, rest),
        None => is_closed(schema) || lacks(&schema["additionalProperties"], rest),
    }
}

/// OpenAPI to JSON Schema. A branch of `anyOf` and its like lists only some of the fields, so it is not `whole`.
fn translate(schema: &mut Value, path: &str, whole: bool) -> Result<(), String> {
    let closed = whole && is_closed(schema);
    let map = schema.as_object_mut().ok_or_else(|| format!("{path}: expected a schema, such as {{type: string}}"))?;
    for (keyword, inner) in map.iter_mut() {
        let path = format!("{path}.{keyword}");
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(properties)) => {
                properties.iter_mut().try_for_each(|(key, inner)| translate(inner, &format!("{path}.{key}"), whole))?;
            }
            ("items" | "additionalProperties", inner @ Value::Object(_)) => translate(inner, &path, whole)?,
            ("not", inner) => translate(inner, &path, false)?,
            ("allOf" | "anyOf" | "oneOf", Value::Array(branches)) => {
                branches.iter_mut().try_for_each(|branch| translate(branch, &path, false))?;
            }
            ("x-kubernetes-validations", _) => {
                let way_out = "use the schema's other keywords, or `throw(message=...)` in a template";
                return Err(format!("{path}: nothing would enforce these rules; {way_out}"));
            }
            _ if keyword.starts_with("x-") || KEYWORDS.split(' ').any(|known| known == keyword) => {}
            _ => return Err(format!("{path}: not a keyword of a CRD's schema; values are listed under `properties`")),
        }
    }
    if closed {
        map.insert("additionalProperties".to_owned(), false.into());
    }
    if map.get("required").is_some_and(|required| *required == json!([])) {
        map.remove("required");
    }
    let nullable = schema["nullable"] == true;
    if schema["x-kubernetes-int-or-string"] == true {
        schema["type"] = if nullable { json!(["integer", "string", "null"]) } else { json!(["integer", "string"]) };
    } else if nullable && schema["type"].is_string() {
        schema["type"] = json!([schema["type"], "null"]);
    }
    Ok(())
}

/// Maps merge deeply; anything else in `later` replaces what was there.
pub(crate) fn merge(into: &mut Value, later: Value) {
    match (into, later) {
        (Value::Object(into), Value::Object(later)) => {
            for (key, value) in later {
                merge(into.entry(key).or_insert(Value::Null), value);
            }
        }
        (into, later) => *into = later,
    }
}

fn fill_defaults(schema: &Value, value: &mut Value) {
    if let Value::Array(items) = value {
        return items.iter_mut().for_each(|item| fill_defaults(&schema["items"], item));
    }
    if value.is_object() && schema["default"].is_object() {
        let given = std::mem::replace(value, schema["default"].clone());
        merge(value, given);
    }
    let Value::Object(map) = value else { return };
    let schema_of = |key: &str| schema_of(schema, key);
    // As on the API server, a null is no value unless the schema says that it is.
    map.retain(|key, value| !value.is_null() || !schema_of(key).is_object() || schema_of(key)["nullable"] == true);
    map.iter_mut().for_each(|(key, value)| fill_defaults(schema_of(key), value));
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        if !map.contains_key(key) {
            map.extend(default_of(property).map(|default| (key.clone(), default)));
        }
    }
}

/// A map without a default has those of its fields, if they make a complete one.
fn default_of(schema: &Value) -> Option<Value> {
    let mut default = schema.get("default").cloned().unwrap_or_else(|| Map::new().into());
    fill_defaults(schema, &mut default);
    let is_complete = schema["required"].items().iter().filter_map(Value::as_str).all(|key| default.get(key).is_some());
    (schema.get("default").is_some() || (is_complete && default != json!({}))).then_some(default)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    const SCHEMA: &str = "
        type: object
        properties:
          replicas: {type: integer, default: 2, minimum: 0}
          image: {type: object, properties: {name: {type: string, default: web}, tag: {type: string}}}
          limits: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}, default: {cpu: 1}}
          tls: {type: object, required: [host], properties: {host: {type: string}, port: {default: 443}}}
          ports: {type: array, items: {type: object, properties: {protocol: {enum: [TCP, UDP], default: TCP}}}}
          surge: {x-kubernetes-int-or-string: true, nullable: true}
          note: {type: string, nullable: true, pattern: '^[a-z]*$'}";

    fn complete(values: &str) -> Result<Value, Vec<String>> {
        let mut values = yaml(values);
        Schema::compile(&yaml(SCHEMA)).unwrap().complete(&mut values).map(|()| values).map_err(messages)
    }

    fn messages(violations: Vec<Violation>) -> Vec<String> {
        violations.into_iter().map(|(Violation::Missing(message) | Violation::Invalid(message))| message).collect()
    }

    #[test]
    fn every_keyword_s_complaint_names_the_field() {
        for (schema, value) in [
            ("type: string", "1"),
            ("format: date-time", "x"),
            ("pattern: a", "x"),
            ("minimum: 1, exclusiveMinimum: true", "1"),
            ("maximum: 1, exclusiveMaximum: true", "1"),
            ("maximum: 0", "1"),
            ("multipleOf: 2", "1"),
            ("minLength: 2", "x"),
            ("maxLength: 0", "x"),
            ("minItems: 1", "[]"),
            ("maxItems: 0", "[1]"),
            ("uniqueItems: true", "[1, 1]"),
            ("minProperties: 1", "{}"),
            ("maxProperties: 0", "{b: 1}"),
            ("additionalProperties: false", "{b: 1}"),
            ("allOf: [{type: string}]", "1"),
            ("anyOf: [{type: string}, {type: array}]", "1"),
            ("oneOf: [{type: string}, {type: array}]", "1"),
            ("oneOf: [{type: integer}, {type: number}]", "1"),
            ("not: {type: integer}", "1"),
        ] {
            let compiled = Schema::compile(&yaml(&format!("properties: {{a: {{{schema}}}}}"))).unwrap();
            let found = messages(compiled.complete(&mut yaml(&format!("a: {value}"))).expect_err(schema));
            assert!(found.iter().all(|message| message.contains("values.a")), "{schema}: {found:?}");
        }
    }

    #[test]
    fn defaults_fill_in_at_every_depth() {
        for (given, changed) in [
            ("{}", "{}"),
            ("{replicas: null, note: null, surge: null}", "{note: null, surge: null}"),
            ("{replicas: 0, image: {tag: v1}}", "{replicas: 0, image: {tag: v1}}"),
            ("{limits: {memory: 1Gi}}", "{limits: {memory: 1Gi}}"),
            ("{tls: {host: a}, ports: [{}]}", "{tls: {host: a, port: 443}, ports: [{protocol: TCP}]}"),
        ] {
            let mut expected = yaml("{replicas: 2, image: {name: web}, limits: {cpu: 1}}");
            merge(&mut expected, yaml(changed));
            assert_eq!(complete(given), Ok(expected), "{given}");
        }
    }

    #[test]
    fn wrong_values_are_named_and_never_quoted() {
        let as_text = "if it is meant as text, put it in quotes, or use --set-string in place of --set";
        for (given, expected) in [
            ("{replicas: -1}", "values.replicas is less than the minimum of 0"),
            ("{replicas: hunter2}", "values.replicas is not of type \"integer\""),
            ("{note: hunter2}", "values.note does not match \"^[a-z]*$\""),
            ("{image: {tga: hunter2}}", "values.image.tga is unknown to this package; check its spelling"),
            ("{image: {tag: 1.1}}", &*format!("values.image.tag is not of type \"string\"; {as_text}")),
            ("{note: true}", &*format!("values.note is not of types \"null\", \"string\"; {as_text}")),
            ("{tls: {}}", "values.tls.host is required"),
            ("{ports: [{protocol: hunter2}]}", "values.ports.0.protocol is not one of [\"TCP\",\"UDP\"]"),
        ] {
            assert_eq!(complete(given), Err(vec![expected.to_owned()]));
        }
    }

    #[test]
    fn a_wrong_schema_is_refused_by_field() {
        for (schema, field) in [
            ("{replicas: 2}", "values.replicas: not a keyword"),
            ("{properties: {a: {defualt: 1}}}", "values.properties.a.defualt"),
            ("{properties: {a: {$ref: other.json}}}", "values.properties.a.$ref"),
            ("{properties: {a: 1}}", "values.properties.a: expected a schema"),
            ("{properties: {a: {type: text}}}", "values.properties.a.type"),
            ("{type: array}", "values.type"),
            (
                "{items: {x-kubernetes-validations: [{rule: self > 1}]}}",
                "values.items.x-kubernetes-validations: nothing",
            ),
        ] {
            let error = Schema::compile(&yaml(schema)).err().unwrap();
            assert!(error.starts_with(field), "{error}");
        }
    }
}
