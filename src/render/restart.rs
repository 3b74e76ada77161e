//! `rollcall.dev/restart-on-change`: a workload's pods are replaced when a Secret or a ConfigMap that they use changes.
//!
//! The pod template gets a digest of that data. It is salted with a generated value, so that those who may read the
//! workload and not the Secret cannot use it to check a guess.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::from_cluster::{FromCluster, PLACEHOLDER, SALT};
use super::repeated::pod_path;
use super::{Error, Input, Rendered};
use crate::manifest::policy::{self, RESTART_ON_CHANGE};
use crate::manifest::{GroupKind, Manifest, Object, ObjectId};
use crate::package::Package;

const CONFIG_DIGEST: &str = "rollcall.dev/config-digest";

/// A Secret or a ConfigMap, or only one of its keys.
type Used = (ObjectId, Option<String>);

/// The salt must exist before the render that would show whether it is needed, so any mention counts.
pub(super) fn may_be_asked(package: &Package, input: &Input) -> bool {
    package.mentions_restart || input.patches.iter().chain(&input.values).any(mentions_it)
}

fn mentions_it(value: &Value) -> bool {
    match value {
        Value::String(text) => policy::mentions_restart(text),
        Value::Object(map) => map.iter().any(|(key, value)| policy::mentions_restart(key) || mentions_it(value)),
        _ => value.items().iter().any(mentions_it),
    }
}

/// Stamps the workloads that ask for it. One whose data is not known yet waits, so that its pods start only once.
pub(super) fn stamp(rendered: &mut Rendered, input: &Input, withheld: &[ObjectId]) -> Result<(), Error> {
    let Rendered { objects, waiting, .. } = rendered;
    let mut held = Vec::new();
    for at in 0..objects.len() {
        let workload = &objects[at].object;
        if workload.annotation(RESTART_ON_CHANGE) != Some("true") {
            continue;
        }
        let (id, pod) = (workload.id(), pod_path(&workload.group_kind()).filter(|path| !path.is_empty()));
        let refuse = |why: &str| Error::failed(objects[at].problem(format!("{id}: {RESTART_ON_CHANGE} {why}")));
        let pod = pod.ok_or_else(|| refuse("is for a built-in workload with a pod template; remove it"))?;
        if input.from_cluster.is_live && input.from_cluster.generated.is_none() {
            return Err(refuse("must be spelt out in a file of the package, a patch or a value"));
        }
        let pod = Vec::from_iter(pod.split_terminator('.'));
        let mut used = Vec::new();
        collect(pod.iter().fold(workload, |value, key| &value[key]), &id.namespace, &mut used);
        match digest(used, objects, withheld, &input.from_cluster) {
            Ok(digest) => {
                let annotations = objects[at].object.map_at(&[&pod[..], &["metadata", "annotations"]].concat());
                annotations.insert(CONFIG_DIGEST.to_owned(), digest.into());
            }
            Err(awaited) => {
                waiting.messages.push(format!("{id} waits for {awaited}"));
                held.push(id);
            }
        }
    }
    if !held.is_empty() {
        waiting.withhold(objects, |manifest| held.contains(&manifest.object.id()));
    }
    Ok(())
}

/// Each workload that asks for it, with each object that it restarts for.
pub(super) fn triggers(rendered: &Rendered) -> Vec<(ObjectId, ObjectId)> {
    let mut triggers = Vec::new();
    let objects = rendered.objects.iter().map(|manifest| &manifest.object);
    for workload in objects.filter(|object| object.annotation(RESTART_ON_CHANGE) == Some("true")) {
        let (id, mut used) = (workload.id(), Vec::new());
        collect(
            &workload["spec"],
            if id.namespace.is_empty() { &rendered.namespace } else { &id.namespace },
            &mut used,
        );
        triggers.extend(used.into_iter().map(|(used, _)| (id.clone(), used)));
    }
    triggers
}

/// Finds what a pod template refers to, in its variables and its volumes.
fn collect(value: &Value, namespace: &str, used: &mut Vec<Used>) {
    for (field, inner) in value.as_object().into_iter().flatten() {
        let kind = match field.as_str() {
            "secretKeyRef" | "secretRef" | "secret" => "Secret",
            "configMapKeyRef" | "configMapRef" | "configMap" => "ConfigMap",
            _ => {
                collect(inner, namespace, used);
                continue;
            }
        };
        let Some(name) = inner["name"].as_str().or(inner["secretName"].as_str()) else { continue };
        let id = GroupKind::new("", kind).named(namespace, name);
        let keys = Vec::from_iter(inner["items"].items().iter().chain([inner]).filter_map(|it| it["key"].as_str()));
        used.extend(keys.is_empty().then(|| (id.clone(), None)));
        used.extend(keys.into_iter().map(|key| (id.clone(), Some(key.to_owned()))));
    }
    value.items().iter().for_each(|item| collect(item, namespace, used));
}

/// The error is what is not known yet. An object that is no child is left out.
fn digest(used: Vec<Used>, objects: &[Manifest], withheld: &[ObjectId], from: &FromCluster) -> Result<String, String> {
    let salt = from.stored().and_then(|data| data.get(SALT)).map(String::as_str);
    let salt = salt.or((!from.is_live).then_some(PLACEHOLDER)).ok_or("the generated values to be stored")?;
    let mut contents = BTreeMap::new();
    for (id, key) in used {
        let object = match objects.iter().map(|manifest| &manifest.object).find(|object| object.id() == id) {
            None if withheld.contains(&id) => return Err(id.to_string()),
            None => continue,
            Some(object) if from.is_live && policy::is_watched_only(object) => {
                from.watched.get(&id.encode()).ok_or_else(|| id.to_string())?
            }
            Some(object) => object,
        };
        let data =
            ["data", "stringData", "binaryData"].map(|map| key.as_ref().map_or(&object[map], |key| &object[map][key]));
        contents.insert(format!("{}/{}", id.encode(), key.unwrap_or_default()), data);
    }
    Ok(format!("{:.32x}", Sha256::digest(json!([salt, contents]).to_string())))
}
