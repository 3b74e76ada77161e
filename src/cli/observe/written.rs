//! What an install has written, so that it does not take another's change for its own success or failure.

use serde_json::{Value, json};

use crate::api::parent::ParentSpec;
use crate::manifest::Object;

/// Both as the API server returned them.
#[derive(Clone)]
pub(in crate::cli) struct Written {
    pub parent: Value,
    pub bundle: Value,
}

impl Written {
    /// Says what has since been replaced, if anything. `bundle` is None if it cannot be read.
    pub fn replacement(&self, parent: &Value, bundle: Option<&Value>) -> Option<String> {
        // A watch's cache may still have an object from before the write.
        let is_later = |live: &Value, written: &Value| live.generation() > written.generation();
        if is_later(parent, &self.parent) && !still_asks_for(parent, &self.parent) {
            return Some("a later change to its spec has replaced this install's".to_owned());
        }
        let bundle = bundle.filter(|live| is_later(live, &self.bundle))?;
        (bundle["spec"]["source"] != self.bundle["spec"]["source"])
            .then(|| format!("a later change to bundle {} has replaced this install's package", bundle.name()))
    }
}

/// Further values and settings, and a suspension, replace nothing.
fn still_asks_for(live: &Value, written: &Value) -> bool {
    let (Ok(live), Ok(mut written)) = (ParentSpec::of(live), ParentSpec::of(written)) else { return false };
    written.settings.suspend = live.settings.suspend;
    (&live.choice, live.settings.rollback_to) == (&written.choice, written.settings.rollback_to)
        && contains(&json!(live), &json!(written))
}

fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(whole), Value::Object(part)) => {
            part.iter().all(|(key, value)| whole.get(key).is_some_and(|found| contains(found, value)))
        }
        _ => whole == part,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn only_a_later_change_that_undoes_what_was_written_replaces_it() {
        let object = |generation: u32, spec: &str| {
            let head = format!("apiVersion: rollcall.dev/v1alpha1, metadata: {{name: b, generation: {generation}}}");
            yaml(&format!("{{{head}, spec: {{{spec}}}}}"))
        };
        let (ours, source) = ("bundle: b, values: {a: {b: 1}}", "source: {files: {a: x}}");
        let written = Written { parent: object(2, &format!("{ours}, suspend: true")), bundle: object(2, source) };
        for (generation, spec, bundle, replaced) in [
            (3, ours, source, ""),
            (3, "bundle: b, values: {a: {b: 1, c: 2}}, adopt: true", source, ""),
            (3, ours, &format!("{source}, interval: 1m"), ""),
            (1, "bundle: b", "source: {files: {}}", ""),
            (3, "bundle: b, values: {a: {b: 2}}", source, "its spec"),
            (3, "bundle: b", source, "its spec"),
            (3, "bundle: c, values: {a: {b: 1}}", source, "its spec"),
            (3, &format!("{ours}, rollbackTo: 1"), source, "its spec"),
            (3, &format!("{ours}, version: 1.0.0"), source, "its spec"),
            (3, ours, "source: {files: {a: y}}", "bundle b"),
        ] {
            let found = written.replacement(&object(generation, spec), Some(&object(generation, bundle)));
            let what = found.as_deref().and_then(|it| it.strip_prefix("a later change to ")?.split(" has").next());
            assert_eq!(what.unwrap_or_default(), replaced, "{spec} {bundle}");
        }
    }
}
