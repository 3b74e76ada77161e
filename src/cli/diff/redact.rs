//! Makes the two sides of a change fit to show: without bookkeeping, and without secrets.

use serde_json::Value;

use crate::manifest::Object;
use crate::manifest::policy::{DIGEST, OWNER};
use crate::plan::PART_OF;
use crate::status::mask::Mask;

const HIDDEN: &str = "***";

/// Removes what the API server, kubectl and Rollcall write for themselves.
pub(super) fn remove_bookkeeping(object: &mut Value) {
    const BY_SERVER: [&str; 5] = ["creationTimestamp", "generation", "managedFields", "resourceVersion", "uid"];
    // kubectl's copy of the manifest would show a Secret's data.
    const MARKS: [&str; 4] = [PART_OF, DIGEST, OWNER, "kubectl.kubernetes.io/last-applied-configuration"];
    object.map_at(&[]).remove("status");
    for map in ["labels", "annotations"] {
        object.map_at(&["metadata", map]).retain(|key, _| !MARKS.contains(&key.as_str()));
    }
    let is_empty = |value: &Value| value.as_object().is_some_and(|map| map.is_empty());
    object.map_at(&["metadata"]).retain(|key, value| !BY_SERVER.contains(&key.as_str()) && !is_empty(value));
}

/// Null stands for a side that does not exist. What differed still differs afterwards.
pub(super) fn redact(before: &mut Value, after: &mut Value, mask: &Mask) {
    if before.is("", "Secret") || after.is("", "Secret") {
        let [old, new] = [&*before, &*after].map(|side| side["data"].clone());
        for (side, other, label) in [(&mut *before, new, "before"), (&mut *after, old, "after")] {
            for (key, value) in side.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten() {
                let is_changed = other.get(key).is_some_and(|theirs| theirs != value);
                *value = if is_changed { format!("{HIDDEN} ({label})") } else { HIDDEN.to_owned() }.into();
            }
        }
    }
    mask_pair(before, after, mask);
}

/// A field that holds a secret now may hold an earlier one on the live object, which no mask knows.
fn mask_pair(before: &mut Value, after: &mut Value, mask: &Mask) {
    let mut absent = Value::Null;
    match (before, after) {
        (Value::Object(before), Value::Object(after)) => {
            before.iter_mut().filter(|(key, _)| !after.contains_key(*key)).for_each(|(_, old)| mask.value(old));
            after.iter_mut().for_each(|(key, new)| mask_pair(before.get_mut(key).unwrap_or(&mut absent), new, mask));
        }
        (Value::Array(before), Value::Array(after)) => {
            let mut unpaired: Vec<Option<&mut Value>> = before.iter_mut().map(Some).collect();
            for (index, new) in after.iter_mut().enumerate() {
                let has_same_name =
                    |old: &Option<&mut Value>| old.as_ref().is_some_and(|old| old["name"] == new["name"]);
                let at = if new["name"].is_string() { unpaired.iter().position(has_same_name) } else { Some(index) };
                mask_pair(at.and_then(|at| unpaired.get_mut(at)?.take()).unwrap_or(&mut absent), new, mask);
            }
            unpaired.into_iter().flatten().for_each(|old| mask.value(old));
        }
        (before, after) => {
            let (old, new) = (before.clone(), after.clone());
            mask.value(before);
            mask.value(after);
            if old != new && !old.is_null() && *after != new && (*before == old || before == after) {
                *before = format!("{HIDDEN} (before)").into();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn secrets_are_hidden_and_their_changes_are_not() {
        let mut mask = Mask::default();
        mask.add_values(&yaml("[hunter2, hunter3]"));
        for (before, after, shown_before, shown_after) in [
            (
                "{apiVersion: v1, kind: Secret, data: {a: x, b: x, c: x}}",
                "{apiVersion: v1, kind: Secret, data: {a: x, b: z}}",
                "{apiVersion: v1, kind: Secret, data: {a: '***', b: '*** (before)', c: '***'}}",
                "{apiVersion: v1, kind: Secret, data: {a: '***', b: '*** (after)'}}",
            ),
            ("null", "{url: 'db:hunter2'}", "null", "{url: 'db:***'}"),
            ("{url: 'a:hunter2'}", "{url: 'b:hunter2'}", "{url: 'a:***'}", "{url: 'b:***'}"),
            ("{url: 'a:hunter2'}", "{url: 'a:hunter3'}", "{url: '*** (before)'}", "{url: 'a:***'}"),
            (
                "[{name: pw, value: rotated-away}]",
                "[{name: new, value: x}, {name: pw, value: hunter2}]",
                "[{name: pw, value: '*** (before)'}]",
                "[{name: new, value: x}, {name: pw, value: '***'}]",
            ),
        ] {
            let (mut before, mut after) = (yaml(before), yaml(after));
            redact(&mut before, &mut after, &mask);
            assert_eq!((before, after), (yaml(shown_before), yaml(shown_after)));
        }
    }
}
