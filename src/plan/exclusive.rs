//! Clears what would make an apply invalid.
//!
//! An apply merges, and removes only what we own. Where a default or an edit has left a field that excludes one of
//! ours, the API server would refuse the result for ever: two ports of one name, `value` beside `valueFrom`, or
//! `rollingUpdate` beside another strategy.

use serde_json::{Value, json};

use super::fields::{Entry, Fields};
use crate::api::FIELD_MANAGER;
use crate::manifest::Object;

/// Of each of these, an object has at most one field.
const ALTERNATIVES: [&[&str]; 2] = [&["value", "valueFrom"], &["exec", "grpc", "httpGet", "tcpSocket"]];

/// The merge patch to send before `body` can be applied to `live`, if one is needed.
pub(crate) fn clearing_patch(body: &Value, live: &Value) -> Option<Value> {
    if !live.group_kind().is_built_in() {
        return None;
    }
    let mut patch = json!({"metadata": {"resourceVersion": live.meta("resourceVersion")}});
    // Such a patch leaves an entry of its own. While that co-owned the fields, no apply could remove them.
    let of_patch = |entry: &Entry<'_>| {
        entry.manager() == FIELD_MANAGER && !entry.is_ours() && entry.fields().field("spec").exists()
    };
    if Entry::all(live).any(|entry| of_patch(&entry)) {
        let others = Entry::all(live).filter(|entry| !of_patch(entry));
        patch["metadata"]["managedFields"] = others.map(|entry| entry.0.clone()).collect();
        return Some(patch);
    }
    let (owned, mut spec) = (Entry::ours(live)?.fields().field("spec"), live["spec"].clone());
    clear(&body["spec"], &mut spec, owned).then(|| {
        patch["spec"] = spec;
        patch
    })
}

/// Replaces each live field that excludes a desired one, with null for a field that must go. Returns whether any did.
fn clear(desired: &Value, live: &mut Value, owned: Fields<'_>) -> bool {
    let mut cleared = false;
    match (desired, live) {
        (Value::Object(map), live @ Value::Object(_)) => {
            if let Some((ours, theirs)) =
                exclusive_pair(desired, live).filter(|(_, theirs)| !owned.field(theirs).exists())
            {
                (live[ours], live[theirs], cleared) = (desired[ours].clone(), Value::Null, true);
            }
            for (name, value) in map {
                cleared |= live.get_mut(name).is_some_and(|live| clear(value, live, owned.field(name)));
            }
        }
        // A list that we own whole is replaced whole.
        (Value::Array(items), Value::Array(live)) if !owned.is_leaf() => {
            for item in items {
                let Some(same_name) = live.iter_mut().find(|live| live["name"] == item["name"]) else { continue };
                let owned = owned.item(same_name);
                if is_other_port(item, same_name) && !owned.exists() {
                    same_name.map_at(&[]).extend(item.as_object().cloned().unwrap_or_default());
                    (same_name["protocol"], cleared) = (item["protocol"].clone(), true);
                } else if item["name"].is_string() {
                    cleared |= clear(item, same_name, owned);
                }
            }
        }
        _ => {}
    }
    cleared
}

/// A desired field, and a live one that it excludes.
fn exclusive_pair(desired: &Value, live: &Value) -> Option<(&'static str, &'static str)> {
    let in_the_way = |name: &str| desired[name].is_null() && !live[name].is_null();
    if in_the_way("rollingUpdate") && desired["type"].as_str().is_some_and(|strategy| strategy != "RollingUpdate") {
        return Some(("type", "rollingUpdate"));
    }
    ALTERNATIVES.iter().find_map(|names| {
        let ours = names.iter().find(|name| !desired[name].is_null())?;
        Some((*ours, *names.iter().find(|name| in_the_way(name))?))
    })
}

/// Ports are merged by number and protocol. Those of a Service need names that differ; a container's may have none.
fn is_other_port(desired: &Value, live: &Value) -> bool {
    let number = if desired["name"].is_string() && desired["port"].is_null() { "containerPort" } else { "port" };
    let protocol = |port: &'_ Value| port["protocol"].as_str().unwrap_or("TCP").to_owned();
    desired[number].is_number() && (desired[number] != live[number] || protocol(desired) != protocol(live))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn only_what_an_apply_cannot_remove_is_cleared() {
        const PORT: &str = r#"{'f:p': {'k:{"port":81}': {'f:port': {}}}}"#;
        for (desired, live, owned, expected) in [
            ("{type: Recreate}", "{type: R, rollingUpdate: {}}", "null", Some("{type: Recreate, rollingUpdate: null}")),
            ("{type: Recreate}", "{type: R, rollingUpdate: {}}", "{'f:rollingUpdate': {}}", None),
            ("{type: RollingUpdate}", "{type: RollingUpdate, rollingUpdate: {}}", "null", None),
            ("{p: [{port: 80}]}", "{p: [{port: 81}]}", "null", Some("{p: [{port: 80, protocol: null}]}")),
            ("{p: [{port: 80}]}", "{p: [{port: 81}]}", PORT, None),
            ("{p: [{port: 80}]}", "{p: [{port: 81}]}", "{'f:p': {}}", None),
            ("{p: [{name: a, port: 80}]}", "{p: [{name: b, port: 81}, {name: a, port: 80}]}", "null", None),
            (
                "{e: [{name: a, valueFrom: x}]}",
                "{e: [{name: b, value: v}, {name: a, value: v}]}",
                "null",
                Some("{e: [{name: b, value: v}, {name: a, value: null, valueFrom: x}]}"),
            ),
        ] {
            let managers = format!("[{{manager: rollcall, operation: Apply, fieldsV1: {{'f:spec': {owned}}}}}]");
            let live = yaml(&format!("{{apiVersion: v1, metadata: {{managedFields: {managers}}}, spec: {live}}}"));
            let patch = clearing_patch(&yaml(&format!("{{spec: {desired}}}")), &live);
            assert_eq!(patch.map(|patch| patch["spec"].clone()), expected.map(yaml), "{desired}");
        }
    }
}
