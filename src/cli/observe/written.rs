//! What an install has written, so that it does not take another's change for its own success or failure.

use serde_json::{Value, json};

use crate::api::bundle::BundleStatus;
use crate::api::parent::{ParentSpec, Settings};
use crate::manifest::{Object, decode};

#[derive(Clone)]
pub(in crate::cli) struct Written {
    /// This and the bundle are as the API server returned them.
    pub parent: Value,
    pub bundle: Value,
    /// Of the package that the parent is to get.
    pub revision: Option<String>,
}

impl Written {
    /// Says what has since been replaced, if anything. `bundle` is None if it cannot be read.
    pub fn replacement(&self, parent: &Value, bundle: Option<&Value>) -> Option<String> {
        let still_asks_for_it = |(live, written): &(ParentSpec, ParentSpec)| {
            (&live.choice, live.settings.rollback_to) == (&written.choice, written.settings.rollback_to)
                && contains(&json!(live), &json!(written))
        };
        if !self.specs(parent).iter().all(still_asks_for_it) {
            return Some("a later change to its spec has replaced this install's".to_owned());
        }
        let bundle = bundle.filter(|live| self.offers_another_package(live))?;
        Some(format!("a later change to bundle {} has replaced this install's package", bundle.name()))
    }

    /// Whether going back would undo more than this install. Unlike a replacement, that includes added values.
    pub fn is_overtaken(&self, parent: &Value, bundle: Option<&Value>) -> bool {
        self.specs(parent).is_some_and(|(live, written)| live != written) || self.replacement(parent, bundle).is_some()
    }

    /// The live spec and the written one, without the settings that change no child. None unless the live one is later,
    /// since a watch's cache may still have a parent from before the write.
    fn specs(&self, live: &Value) -> Option<(ParentSpec, ParentSpec)> {
        let rendered = |parent: &Value| {
            let spec = ParentSpec::of(parent).unwrap_or_default();
            let Settings { suspend, history, deadline, on_failure, .. } = Settings::default();
            ParentSpec { settings: Settings { suspend, history, deadline, on_failure, ..spec.settings }, ..spec }
        };
        (live.generation() > self.parent.generation()).then(|| (rendered(live), rendered(&self.parent)))
    }

    /// A changed source may still give the same package, as when only another channel has moved.
    fn offers_another_package(&self, live: &Value) -> bool {
        if live.generation() <= self.bundle.generation() || live["spec"]["source"] == self.bundle["spec"]["source"] {
            return false;
        }
        let status: BundleStatus = decode(&live["status"]).unwrap_or_default();
        let choice = ParentSpec::of(&self.parent).unwrap_or_default().choice;
        let offered = status.offer(choice.version(), choice.channel()).map(|offer| &offer.revision);
        Some(status.observed_generation) == live.generation() && offered != self.revision.as_ref()
    }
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
        let object = |generation: u32, rest: &str| {
            yaml(&format!(
                "{{apiVersion: rollcall.dev/v1alpha1, metadata: {{name: b, generation: {generation}}}, {rest}}}"
            ))
        };
        let parent = |generation, spec: &str| object(generation, &format!("spec: {{{spec}}}"));
        let bundle = |generation, (file, observed, revision): (&str, u32, &str)| {
            let status = format!("observedGeneration: {observed}, versions: [{{revision: {revision}}}]");
            object(generation, &format!("spec: {{source: {{files: {{a: {file}}}}}}}, status: {{{status}}}"))
        };
        let (ours, same) = ("bundle: b, values: {a: {b: 1}}", ("x", 3, "ours"));
        let written = Written {
            parent: parent(2, &format!("{ours}, suspend: true, deadline: 5m")),
            bundle: bundle(2, same),
            revision: Some("ours".to_owned()),
        };
        for (generation, spec, offer, expected) in [
            (3, ours, same, ("", false)),
            (3, &format!("{ours}, deadline: 9m, history: 3"), same, ("", false)),
            (3, "bundle: b, values: {a: {b: 1, c: 2}}", same, ("", true)),
            (1, "bundle: b", ("z", 1, "old"), ("", false)),
            (3, "bundle: b, values: {a: {b: 2}}", same, ("its spec", true)),
            (3, "bundle: b", same, ("its spec", true)),
            (3, "bundle: c, values: {a: {b: 1}}", same, ("its spec", true)),
            (3, &format!("{ours}, rollbackTo: 1"), same, ("its spec", true)),
            (3, &format!("{ours}, version: 1.0.0"), same, ("its spec", true)),
            (3, ours, ("z", 3, "new"), ("bundle b", true)),
            (3, ours, ("z", 3, "ours"), ("", false)),
            (3, ours, ("z", 1, "old"), ("", false)),
        ] {
            let (parent, bundle) = (parent(generation, spec), bundle(generation, offer));
            let found = written.replacement(&parent, Some(&bundle));
            let what = found.as_deref().and_then(|it| it.strip_prefix("a later change to ")?.split(" has").next());
            assert_eq!(
                (what.unwrap_or_default(), written.is_overtaken(&parent, Some(&bundle))),
                expected,
                "{spec} {offer:?}"
            );
        }
    }
}
