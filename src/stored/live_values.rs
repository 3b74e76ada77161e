//! Finds what a chart generates, by comparing two renders of it, and puts the live objects' values in its place.

use serde_json::Value;

use crate::manifest::{Object, ObjectId, Problem, to_yaml};
use crate::{plan, render};

/// A render with the live values in it.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Merged {
    pub manifest: String,
    /// The objects that have generated values and do not exist, so that those values are new.
    pub regenerated: Vec<ObjectId>,
}

/// `first`, with the live value wherever `second` differs from it.
///
/// An object that only `first` has may have a generated name. With `is_unchanged` it is left out unless it exists.
pub(super) fn merge(
    [first, second]: [&str; 2],
    live: &[Value],
    namespace: &str,
    is_unchanged: bool,
) -> Result<Merged, Problem> {
    let (second, mut merged) = (objects(second)?, Merged::default());
    for (source, mut object) in objects(first)? {
        let mut id = object.id();
        let other = second.iter().map(|(_, other)| other).find(|other| other.id() == id);
        if id.namespace.is_empty() {
            id.namespace = namespace.into();
        }
        let is_there = |live: &&Value| {
            live.name() == id.name && live.group_kind() == id.kind && ["", &id.namespace].contains(&live.namespace())
        };
        match (other, live.iter().find(is_there)) {
            (Some(other), Some(live)) => keep_live(&mut object, other, live),
            (Some(other), None) if *other != object => merged.regenerated.push(id),
            (None, Some(live)) => keep_live(&mut object, &Value::Null, live),
            (None, None) if is_unchanged => continue,
            (_, None) => {}
        }
        merged.manifest += &document(&source, &object);
    }
    Ok(merged)
}

pub(super) fn document(source: &str, object: &Value) -> String {
    format!("---\n# Source: {source}\n{}", to_yaml(object))
}

/// Each with the file that it came from, and with a Secret's values in `data`, as the live one has them.
fn objects(text: &str) -> Result<Vec<(String, Value)>, Problem> {
    let mut manifests = render::chart_documents(text, &mut <_>::default())?;
    manifests.iter_mut().for_each(|found| plan::normalise(&mut found.object));
    Ok(manifests.into_iter().map(|found| (found.file, found.object)).collect())
}

fn keep_live(first: &mut Value, second: &Value, live: &Value) {
    if first == second {
        return;
    }
    match first {
        Value::Object(map) if live.is_object() => {
            map.retain(|key, value| *value == second[key] || !live[key].is_null());
            map.iter_mut().for_each(|(key, value)| keep_live(value, &second[key], &live[key]));
            let only_second = second.as_object().into_iter().flatten().filter(|(key, _)| !live[key].is_null());
            only_second.for_each(|(key, _)| _ = map.entry(key).or_insert_with(|| live[key].clone()));
        }
        Value::Array(items) if live.is_array() && items.len() == second.items().len() => {
            for (index, item) in items.iter_mut().enumerate() {
                // A webhook may have added items, such as a sidecar.
                let by_name = live.items().iter().find(|it| item["name"].is_string() && it["name"] == item["name"]);
                keep_live(item, &second[index], by_name.unwrap_or(&live[index]));
            }
        }
        _ if !live.is_null() => first.clone_from(live),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn only_what_differs_takes_the_live_value() {
        for (first, second, live, expected) in [
            ("{a: 1, b: r1}", "{a: 1, b: r2}", "{a: drift, b: r0, c: default}", "{a: 1, b: r0}"),
            ("{a: {k1: x}}", "{a: {}}", "{a: {}}", "{a: {}}"),
            ("{a: 1}", "{a: 1, b: install}", "{a: 1, b: kept}", "{a: 1, b: kept}"),
            ("[x, r1]", "[x, r2]", "[drift, r0]", "[x, r0]"),
            ("[{name: a, v: r1}]", "[{name: a, v: r2}]", "[{name: z, v: z}, {name: a, v: r0}]", "[{name: a, v: r0}]"),
            ("[a, b]", "[a]", "[a]", "[a]"),
            ("[r1]", "[r2]", "[]", "[r1]"),
        ] {
            let mut value = yaml(first);
            keep_live(&mut value, &yaml(second), &yaml(live));
            assert_eq!(value, yaml(expected), "{first}");
        }
    }

    #[test]
    fn objects_are_matched_with_the_live_ones() {
        let secret = |name: &str, password: &str| {
            let text =
                format!("{{apiVersion: v1, kind: Secret, metadata: {{name: {name}}}, stringData: {{p: {password}}}}}");
            document(&format!("{name}.yaml"), &yaml(&text))
        };
        let render = |random: &str| [secret("kept", random), secret("gone", random), secret(random, "a")].concat();
        let live =
            [yaml("{apiVersion: v1, kind: Secret, metadata: {name: kept, namespace: shop}, data: {p: bGl2ZQ==}}")];
        for (is_unchanged, expected) in
            [(true, &["kept.yaml", "gone.yaml"][..]), (false, &["kept.yaml", "gone.yaml", "one.yaml"])]
        {
            let merged = merge([&render("one"), &render("two")], &live, "shop", is_unchanged).unwrap();
            let objects = objects(&merged.manifest).unwrap();
            assert_eq!(Vec::from_iter(objects.iter().map(|(source, _)| &**source)), expected);
            assert_eq!(objects[0].1["data"], live[0]["data"]);
            assert_eq!(Vec::from_iter(merged.regenerated.iter().map(ToString::to_string)), ["Secret shop/gone"]);
        }
    }
}
