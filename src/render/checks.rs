//! Mistakes that are caught before any child is changed.

use std::collections::HashMap;

use serde_json::Value;

use super::{Error, ErrorKind};
use crate::manifest::policy::Policy;
use crate::manifest::{self, Manifest, Object, Problem};
use crate::package::parse_version;

const MIN_OPERATOR_VERSION: &str = "addons.k8s.io/min-operator-version";

fn about(manifest: &Manifest, message: &str) -> Problem {
    manifest.problem(format!("{}: {message}", manifest.object.id()))
}

/// Every part of an object's identity goes into a URL.
pub(super) fn addressable(manifests: &[Manifest]) -> Result<(), Error> {
    let is_word = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    };
    let check = |manifest: &Manifest| {
        let (api_version, kind) = (manifest.object.api_version(), manifest.object.kind());
        if !api_version.splitn(2, '/').all(is_word) || !is_word(kind) {
            return Err(manifest.problem(format!("apiVersion {api_version:?} and kind {kind:?} cannot name a kind")));
        }
        manifest::require_name(manifest)
    };
    Error::unless_empty(manifests.iter().filter_map(|manifest| check(manifest).err()).collect())
}

pub(super) fn operator_version(manifests: &[Manifest], operator: Option<&str>) -> Result<(), Error> {
    let Some(operator) = operator.filter(|version| !version.is_empty()) else { return Ok(()) };
    for manifest in manifests {
        let Some(minimum) = manifest.object.annotation(MIN_OPERATOR_VERSION) else { continue };
        let parse = |what: &str, text: &str| {
            let complaint = || about(manifest, &format!("{what} is {text:?}, which is not a version such as 1.2.0"));
            parse_version(text).ok_or_else(|| Error::failed(complaint()))
        };
        if parse("the bundle's operatorVersion", operator)? < parse(MIN_OPERATOR_VERSION, minimum)? {
            let message = format!("needs operator version {minimum}, and the bundle's operatorVersion is {operator}");
            return Err(Error::new(ErrorKind::VersionMismatch, [about(manifest, &message)]));
        }
    }
    Ok(())
}

/// Hooks may repeat an object, for another phase.
pub(super) fn contents(manifests: &[Manifest], hooks: &[Manifest]) -> Result<(), Error> {
    let (mut seen, mut problems) = (HashMap::new(), Vec::new());
    for manifest in manifests.iter().chain(hooks) {
        if let Err(message) = text_maps(&manifest.object).and_then(|()| Policy::of(&manifest.object)) {
            problems.push(about(manifest, &message));
        }
    }
    for manifest in manifests {
        if let Some(first) = seen.insert(manifest.object.id(), manifest) {
            let message = format!("duplicate of the object at {}:{}; rename or remove one", first.file, first.line);
            problems.push(about(manifest, &message));
        }
    }
    Error::unless_empty(problems)
}

/// The API server answers these with a 500 that quotes the value, be it a Secret's.
fn text_maps(object: &Value) -> Result<(), String> {
    let holds_data = object.is("", "Secret") || object.is("", "ConfigMap");
    let data = ["/data", "/stringData", "/binaryData"].into_iter().filter(|_| holds_data);
    for pointer in ["/metadata/labels", "/metadata/annotations"].into_iter().chain(data) {
        let field = || pointer[1..].replace('/', ".");
        match object.pointer(pointer) {
            None | Some(Value::Null) => {}
            Some(Value::Object(map)) => {
                if let Some((key, _)) = map.iter().find(|(_, value)| !value.is_string() && !value.is_null()) {
                    return Err(format!("{}[{key:?}] is not text; put it in quotes", field()));
                }
            }
            Some(_) => return Err(format!("{} is not a map", field())),
        }
    }
    Ok(())
}
