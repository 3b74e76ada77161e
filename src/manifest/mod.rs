//! Kubernetes objects, their identity, and YAML as kubectl reads it.

mod emit;
mod identity;
pub(crate) mod kinds;
mod object;
pub(crate) mod path;
pub(crate) mod policy;
pub(crate) mod quantity;
mod scalar;
pub(crate) mod yaml;

use std::fmt;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use emit::{to_yaml, to_yaml_stream};
pub(crate) use identity::{GroupKind, ObjectId, group_of};
pub(crate) use object::Object;
pub(crate) use yaml::Usage;

/// Something wrong in a file that a person wrote.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Problem {
    pub file: String,
    pub line: Option<usize>,
    pub message: String,
}

impl Problem {
    pub fn new(file: &str, line: Option<usize>, message: impl Into<String>) -> Self {
        Self { file: file.to_owned(), line, message: message.into() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

impl std::error::Error for Problem {}

/// An object, and where it was written.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Manifest {
    pub object: Value,
    pub file: String,
    pub line: usize,
}

impl Manifest {
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(&self.file, Some(self.line), message)
    }
}

/// A file's bytes as text.
pub(crate) fn text<'a>(file: &str, bytes: &'a [u8]) -> Result<&'a str, Problem> {
    std::str::from_utf8(bytes)
        .map_err(|error| Problem::new(file, None, format!("is not UTF-8 ({error}); save it as UTF-8")))
}

/// Every object in a YAML or JSON file. Names are not required: see [`require_name`].
pub(crate) fn read_objects(file: &str, text: &str) -> Result<Vec<Manifest>, Problem> {
    read_objects_counted(file, text, &mut Usage::default())
}

/// Like [`read_objects`], for one of several files that share the limits.
pub(crate) fn read_objects_counted(file: &str, text: &str, usage: &mut Usage) -> Result<Vec<Manifest>, Problem> {
    objects_of(file, yaml::read_documents(file, text, usage)?)
}

/// The objects in parsed documents, with lists flattened.
pub(crate) fn objects_of(file: &str, documents: Vec<yaml::Document>) -> Result<Vec<Manifest>, Problem> {
    let mut manifests = Vec::new();
    for document in documents {
        flatten(Manifest { object: document.value, file: file.to_owned(), line: document.line }, &mut manifests)?;
    }
    Ok(manifests)
}

fn flatten(mut manifest: Manifest, into: &mut Vec<Manifest>) -> Result<(), Problem> {
    // An array is what `rollcall render -o json` prints.
    let items = if manifest.object.is_array() {
        Some(manifest.object.take())
    } else if manifest.object.kind().ends_with("List") {
        manifest.object.get_mut("items").filter(|items| items.is_array() || items.is_null()).map(Value::take)
    } else {
        None
    };
    match items {
        Some(Value::Array(items)) => {
            let item_kind = manifest.object.kind().strip_suffix("List").unwrap_or_default();
            for mut object in items {
                // The API server's lists say once what all their items are.
                if !item_kind.is_empty()
                    && object.is_object()
                    && object.kind().is_empty()
                    && object.api_version().is_empty()
                {
                    (object["apiVersion"], object["kind"]) = (manifest.object.api_version().into(), item_kind.into());
                }
                flatten(Manifest { object, file: manifest.file.clone(), line: manifest.line }, into)?;
            }
        }
        Some(_) => {}
        None => {
            for (field, value) in [("apiVersion", manifest.object.api_version()), ("kind", manifest.object.kind())] {
                if value.is_empty() {
                    return Err(manifest.problem(format!(
                        "this document has no `{field}`, so it is not a Kubernetes object; add one, or remove the document"
                    )));
                }
            }
            into.push(manifest);
        }
    }
    Ok(())
}

/// Checks that an object can be addressed: that its name and namespace are text that fits in a URL's path.
pub(crate) fn require_name(manifest: &Manifest) -> Result<(), Problem> {
    let kind = manifest.object.kind();
    for field in ["name", "namespace"] {
        let complaint = match &manifest.object["metadata"][field] {
            Value::Null if field == "namespace" => continue,
            Value::Null => "is missing; give the object a fixed name".to_owned(),
            Value::String(text) if text.is_empty() && field == "name" => "is empty".to_owned(),
            Value::String(text)
                if text == "." || text == ".." || text.contains(|c: char| c.is_control() || "/%".contains(c)) =>
            {
                format!("is {text:?}, which Kubernetes does not accept as a name")
            }
            Value::String(_) => continue,
            other => format!("is {other}, not text; put it in quotes"),
        };
        return Err(manifest.problem(format!("{kind}: metadata.{field} {complaint}")));
    }
    Ok(())
}

/// The one document of a settings file; null if the file is empty.
pub(crate) fn read_value(file: &str, text: &str) -> Result<Value, Problem> {
    read_value_counted(file, text, &mut Usage::default())
}

/// Like [`read_value`], for one of several files that share the limits.
pub(crate) fn read_value_counted(file: &str, text: &str, usage: &mut Usage) -> Result<Value, Problem> {
    let mut documents = yaml::read_documents(file, text, usage)?.into_iter();
    match (documents.next(), documents.next()) {
        (_, Some(second)) => Err(Problem::new(
            file,
            Some(second.line),
            "a second document starts here, and only one is read; merge the two",
        )),
        (first, None) => Ok(first.map_or(Value::Null, |document| document.value)),
    }
}

/// Whether a text is of letters and digits, and between them also of the characters in `inner`.
pub(crate) fn is_word(text: &str, inner: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_edge) && text.ends_with(is_edge) && text.chars().all(|c| is_edge(c) || inner.contains(c))
}

/// Typed data from a value. The error names the field.
pub(crate) fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str) -> Vec<String> {
        read_objects("f.yaml", text).unwrap().iter().map(|m| m.object.name().to_owned()).collect()
    }

    #[test]
    fn lists_are_flattened() {
        let item = |name: &str| format!("{{apiVersion: v1, kind: Secret, metadata: {{name: {name}}}}}");
        assert_eq!(
            names(&format!("apiVersion: v1\nkind: SecretList\nitems: [{}, {}]", item("a"), item("b"))),
            ["a", "b"]
        );
        assert_eq!(names(&format!("[{}]", item("a"))), ["a"]);
        let typed = read_objects("f", "{apiVersion: apps/v1, kind: DeploymentList, items: [{metadata: {name: a}}]}");
        assert!(typed.unwrap()[0].object.is("apps", "Deployment"));
        assert!(names("apiVersion: v1\nkind: List\nitems:\n").is_empty());
        assert_eq!(names("{apiVersion: x/v1, kind: AllowList, metadata: {name: c}}"), ["c"]);
    }

    #[test]
    fn what_is_not_an_addressable_object_is_refused_with_its_line() {
        let error = read_objects("f.yaml", "# note\n---\nreplicas: 3\n").unwrap_err().to_string();
        assert!(error.starts_with("f.yaml:3: this document has no `apiVersion`"), "{error}");
        for (metadata, complaint) in [
            ("{}", "metadata.name is missing"),
            ("{name: 12}", "metadata.name is 12, not text"),
            ("{name: a/b}", "does not accept"),
            ("{name: a, namespace: ..}", "metadata.namespace is \"..\""),
        ] {
            let manifests = read_objects("f", &format!("{{apiVersion: v1, kind: Pod, metadata: {metadata}}}")).unwrap();
            let error = require_name(&manifests[0]).unwrap_err().message;
            assert!(error.contains(complaint), "{error}");
        }
    }

    #[test]
    fn a_settings_file_holds_at_most_one_document() {
        assert_eq!(read_value("f", "# nothing\n").unwrap(), Value::Null);
        assert_eq!(read_value("f", "a: 1\n---\nb: 2\n").unwrap_err().line, Some(3));
    }
}
