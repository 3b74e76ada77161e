//! values.schema.json. Helm fetches what a schema refers to, from the network and from files, so that is taken out.

use bytes::Bytes;
use serde_json::Value;

use crate::manifest::Problem;

const REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];
/// Those that are built into Helm.
const DRAFTS: [&str; 6] = ["", "draft-04/", "draft-06/", "draft-07/", "draft/2019-09/", "draft/2020-12/"];

/// The schema without its references to other documents, each of which then allows any value.
pub(super) fn make_local(file: &str, bytes: &[u8], skipped: &mut Vec<Problem>) -> Result<Bytes, Problem> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut schema: Value = serde_json::from_slice(bytes)
        .map_err(|error| Problem::new(file, Some(error.line()), format!("not valid JSON: {error}")))?;
    let mut removed = Vec::new();
    remove_references(&mut schema, &mut removed);
    skipped.extend(removed.first().map(|first| {
        let message = format!("refers to {first:?}, which is not fetched, so the values there are not checked");
        Problem::new(file, None, message)
    }));
    // Written anew in any case, so that Helm cannot read the text differently.
    Ok(schema.to_string().into())
}

fn remove_references(value: &mut Value, removed: &mut Vec<String>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| remove_references(item, removed)),
        Value::Object(map) => map.retain(|key, value| {
            let Value::String(target) = value else {
                remove_references(value, removed);
                return true;
            };
            let is_remote = if key == "$schema" {
                !is_draft(target)
            } else {
                REFERENCES.contains(&&**key) && !target.starts_with('#')
            };
            removed.extend(is_remote.then(|| target.clone()));
            !is_remote
        }),
        _ => {}
    }
}

fn is_draft(url: &str) -> bool {
    let address = url.strip_prefix("https://").or_else(|| url.strip_prefix("http://"));
    let path = address.and_then(|address| address.strip_prefix("json-schema.org/"));
    let draft = path.and_then(|path| path.strip_suffix('#').unwrap_or(path).strip_suffix("schema"));
    draft.is_some_and(|draft| DRAFTS.contains(&draft))
}
