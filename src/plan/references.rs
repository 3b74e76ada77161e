//! Finds children that refer to a child of a later wave, and so could wait for it for ever.

use std::collections::HashMap;

use serde_json::Value;

use crate::manifest::Object;
use crate::manifest::policy::{self, HEALTH};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Need {
    /// The child only acts on the other, as an autoscaler does. Its health is not awaited before the other's wave.
    Target,
    /// The child cannot be created or cannot start without the other. The package must change its waves.
    Prerequisite,
}

/// `from` and `to` are positions in the list of objects.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ForwardReference {
    pub from: usize,
    pub to: usize,
    pub need: Need,
}

/// A kind and a name, in the referring object's namespace or in none.
type Name<'a> = (&'a str, &'a str);

pub(crate) fn forward_references(objects: &[&Value]) -> Vec<ForwardReference> {
    let waves: Vec<i32> = objects.iter().map(|object| policy::wave(object)).collect();
    let Some(&last_wave) = waves.iter().max() else { return Vec::new() };
    let by_name: HashMap<_, _> = objects
        .iter()
        .enumerate()
        .map(|(at, object)| ((object.kind(), object.namespace(), object.name()), at))
        .collect();
    let crds: HashMap<_, _> = (objects.iter().enumerate())
        .filter(|(_, object)| object.group_kind().is_crd())
        .map(|(at, crd)| ((crd["spec"]["group"].as_str(), crd["spec"]["names"]["kind"].as_str()), at))
        .collect();

    let mut found = Vec::new();
    for (from, object) in objects.iter().enumerate().filter(|(from, _)| waves[*from] < last_wave) {
        let find = |(kind, name): Name<'_>| {
            [object.namespace(), ""].into_iter().find_map(|namespace| by_name.get(&(kind, namespace, name)).copied())
        };
        let mut prerequisites = Vec::from_iter(crds.get(&(Some(object.group()), Some(object.kind()))).copied());
        prerequisites.extend(find(("Namespace", object.namespace())));
        if object.annotation(HEALTH) != Some("exists") {
            prerequisites.extend(needed_to_start(object).into_iter().filter_map(find));
        }
        let targets = targets(object).into_iter().filter_map(find).chain(backends(object, objects));
        let needs =
            prerequisites.into_iter().map(|to| (to, Need::Prerequisite)).chain(targets.map(|to| (to, Need::Target)));
        for (to, need) in needs {
            let reference = ForwardReference { from, to, need };
            if waves[to] > waves[from] && !found.contains(&reference) {
                found.push(reference);
            }
        }
    }
    found
}

/// What a claim cannot bind without, and what a workload's pods cannot start without.
fn needed_to_start(object: &Value) -> Vec<Name<'_>> {
    let spec = &object["spec"];
    let mut names = Vec::new();
    let pod = match (object.group(), object.kind()) {
        ("", "Pod") => spec,
        ("apps", _) | ("batch", "Job") | ("", "ReplicationController") => &spec["template"]["spec"],
        ("", "PersistentVolumeClaim") => {
            names.extend([("StorageClass", &spec["storageClassName"]), ("PersistentVolume", &spec["volumeName"])]);
            &Value::Null
        }
        _ => &Value::Null,
    };
    names.extend([
        ("ServiceAccount", &pod["serviceAccountName"]),
        ("PriorityClass", &pod["priorityClassName"]),
        ("RuntimeClass", &pod["runtimeClassName"]),
    ]);
    let claim_templates = spec["volumeClaimTemplates"].items().iter();
    names.extend(claim_templates.map(|template| ("StorageClass", &template["spec"]["storageClassName"])));

    let mut sources = Vec::new();
    for volume in pod["volumes"].items() {
        names.push(("PersistentVolumeClaim", &volume["persistentVolumeClaim"]["claimName"]));
        for source in volume["projected"]["sources"].items().iter().chain([volume]) {
            sources.extend([("ConfigMap", &source["configMap"]), ("Secret", &source["secret"])]);
        }
    }
    for container in pod["initContainers"].items().iter().chain(pod["containers"].items()) {
        for from in container["envFrom"].items() {
            sources.extend([("ConfigMap", &from["configMapRef"]), ("Secret", &from["secretRef"])]);
        }
        for from in container["env"].items().iter().map(|variable| &variable["valueFrom"]) {
            sources.extend([("ConfigMap", &from["configMapKeyRef"]), ("Secret", &from["secretKeyRef"])]);
        }
    }
    let required = sources.into_iter().filter(|(_, source)| source["optional"] != true);
    names.extend(required.map(|(kind, source)| (kind, source.get("secretName").unwrap_or(&source["name"]))));
    names.into_iter().filter_map(|(kind, name)| Some((kind, name.as_str()?))).collect()
}

/// The objects named by fields such as `scaleTargetRef`, `issuerRef` and `parentRefs`, at any depth of the spec.
fn targets(object: &Value) -> Vec<Name<'_>> {
    let spec = &object["spec"];
    let classes = [("IngressClass", &spec["ingressClassName"]), ("GatewayClass", &spec["gatewayClassName"])];
    let mut names = Vec::from_iter(classes.into_iter().filter_map(|(kind, name)| Some((kind, name.as_str()?))));
    let mut unvisited = vec![spec];
    while let Some(value) = unvisited.pop() {
        unvisited.extend(value.items());
        for (field, value) in value.as_object().into_iter().flatten() {
            unvisited.push(value);
            let default_kind = match field.as_str() {
                "scaleTargetRef" => Some("Deployment"),
                "parentRefs" => Some("Gateway"),
                "backendRefs" => Some("Service"),
                "issuerRef" => Some("Issuer"),
                _ if field.ends_with("Ref") || field.ends_with("Refs") => None,
                _ => continue,
            };
            let references = value.items().iter().chain([value]);
            names.extend(references.filter_map(|to| to["kind"].as_str().or(default_kind).zip(to["name"].as_str())));
        }
    }
    names
}

/// The Service of an APIService, and the workloads behind it.
fn backends(object: &Value, objects: &[&Value]) -> Vec<usize> {
    if !object.is("apiregistration.k8s.io", "APIService") {
        return Vec::new();
    }
    let reference = &object["spec"]["service"];
    let in_namespace = || objects.iter().enumerate().filter(|(_, other)| reference["namespace"] == other.namespace());
    let service = in_namespace().find(|(_, other)| other.is("", "Service") && reference["name"] == other.name());
    let Some((at, service)) = service else { return Vec::new() };
    let is_selected = |workload: &Value| {
        let labels = &workload["spec"]["template"]["metadata"]["labels"];
        service["spec"]["selector"].as_object().is_some_and(|all| all.iter().all(|(key, value)| labels[key] == *value))
    };
    in_namespace().filter(|(_, other)| is_selected(other)).map(|(at, _)| at).chain([at]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn only_references_to_a_later_wave_are_found() {
        let pod = |spec: &str| format!("apiVersion: apps/v1, kind: Deployment, spec: {{template: {{spec: {spec}}}}}");
        let secret = "apiVersion: v1, kind: Secret";
        let (prerequisite, target) = (Some(Need::Prerequisite), Some(Need::Target));
        for (early, late, expected) in [
            (pod("{volumes: [{secret: {secretName: b}}]}"), secret, prerequisite),
            (pod("{volumes: [{projected: {sources: [{secret: {name: b}}]}}]}"), secret, prerequisite),
            (pod("{containers: [{env: [{valueFrom: {secretKeyRef: {name: b}}}]}]}"), secret, prerequisite),
            (pod("{containers: [{envFrom: [{secretRef: {name: b, optional: true}}]}]}"), secret, None),
            (pod("{volumes: [{configMap: {name: b}}]}"), secret, None),
            ("kind: HorizontalPodAutoscaler, spec: {scaleTargetRef: {kind: K, name: b}}".into(), "kind: K", target),
            ("kind: HTTPRoute, spec: {rules: [{backendRefs: [{name: b}]}]}".into(), "kind: Service", target),
            (
                "apiVersion: apiregistration.k8s.io/v1, kind: APIService, spec: {service: {namespace: ns, name: b}}"
                    .into(),
                "apiVersion: v1, kind: Service",
                target,
            ),
            (
                "apiVersion: x.io/v1, kind: K".into(),
                "apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, spec: {group: x.io, names: {kind: K}}",
                prerequisite,
            ),
        ] {
            let object = |fields: &str, name, wave| {
                let metadata = format!("{{namespace: ns, name: {name}, annotations: {{rollcall.dev/wave: '{wave}'}}}}");
                yaml(&format!("{{{fields}, metadata: {metadata}}}"))
            };
            let found = |wave| forward_references(&[&object(&early, "a", 0), &object(late, "b", wave)]);
            assert_eq!(
                found(1),
                Vec::from_iter(expected.map(|need| ForwardReference { from: 0, to: 1, need })),
                "{early}"
            );
            assert_eq!((found(0), found(-1)), (vec![], vec![]));
        }
    }
}
