//! One container port under several names, of which server-side apply can keep only one.
//!
//! The other names are removed, and the probes and Services that used them get the port's number.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::repeated::{CONTAINER_LISTS, pod_path};
use crate::manifest::Object;

const HANDLERS: [&str; 5] =
    ["/livenessProbe", "/readinessProbe", "/startupProbe", "/lifecycle/postStart", "/lifecycle/preStop"];

/// The named entries of one port of one container.
struct Port {
    /// A JSON pointer.
    container: String,
    number: u64,
    /// Each with its position in the container's `ports`.
    names: Vec<(usize, String)>,
}

/// Returns warnings, each with the position of its object. A port that needs two of its names is left as it is.
pub(super) fn resolve(objects: &mut [&mut Value]) -> Vec<(usize, String)> {
    let mut warnings = Vec::new();
    for at in 0..objects.len() {
        for port in ports(objects[at]) {
            let names = BTreeSet::from_iter(port.names.iter().map(|(_, name)| name));
            if names.len() < 2 {
                continue;
            }
            let needed = Vec::from_iter(names.into_iter().filter(|name| is_needed(objects, at, name, port.number)));
            let kept = match needed[..] {
                [] => &port.names[0].1,
                [only] => only,
                _ => continue,
            };
            for (entry, name) in port.names.iter().filter(|(_, name)| name != kept) {
                remove_name(objects, at, &port, *entry, name);
                let number = port.number;
                let what = format!("port {number} keeps the name {kept:?} and loses {name:?}");
                warnings.push((at, format!("{what}; the probes and Services of this package use its number instead")));
            }
        }
    }
    warnings
}

fn pod_pointer(object: &Value) -> Option<String> {
    pod_path(&object.group_kind()).map(|path| format!("/{}", path.replace('.', "/")))
}

fn ports(object: &Value) -> Vec<Port> {
    let Some(pod) = pod_pointer(object) else { return Vec::new() };
    let mut ports = BTreeMap::new();
    for list in CONTAINER_LISTS.map(|list| format!("{pod}spec/{list}")) {
        for (at, container) in object.pointer(&list).map_or(&[][..], Value::items).iter().enumerate() {
            for (entry, port) in container["ports"].items().iter().enumerate() {
                let text = |field: &str| port[field].as_str().filter(|text| !text.is_empty());
                if let (Some(number), Some(name)) = (port["containerPort"].as_u64(), text("name")) {
                    let key = (format!("{list}/{at}"), number, text("protocol").unwrap_or("TCP"));
                    ports.entry(key).or_insert_with(Vec::new).push((entry, name.to_owned()));
                }
            }
        }
    }
    ports.into_iter().map(|((container, number, _), names)| Port { container, number, names }).collect()
}

fn selects(service: &Value, workload: &Value) -> bool {
    let Some(selector) = service["spec"]["selector"].as_object().filter(|_| service.is("", "Service")) else {
        return false;
    };
    let labels = pod_pointer(workload).and_then(|pod| workload.pointer(&format!("{pod}metadata/labels")));
    service.namespace() == workload.namespace()
        && !selector.is_empty()
        && labels.is_some_and(|labels| selector.iter().all(|(key, value)| labels[key] == *value))
}

/// Whether something may refer to the port by `name`, and could not be given the number instead.
fn is_needed(objects: &[&mut Value], workload: usize, name: &str, number: u64) -> bool {
    let has_same_port =
        |other: &Value| ports(other).iter().any(|port| port.number == number && port.names.iter().any(|n| n.1 == name));
    objects.iter().any(|object| match object.kind() {
        // A Service sends traffic only to the pods that have the name, and to each on its own number.
        "Service" => {
            selects(object, objects[workload])
                && mentions(&object["spec"], "targetPort", name)
                && objects.iter().any(|other| selects(object, other) && !has_same_port(other))
        }
        "ServiceMonitor" => mentions(&object["spec"], "targetPort", name),
        kind if kind == "PodMonitor" || kind.ends_with("NetworkPolicy") => {
            ["port", "targetPort"].iter().any(|field| mentions(&object["spec"], field, name))
        }
        _ => false,
    })
}

fn mentions(value: &Value, field: &str, name: &str) -> bool {
    match value {
        Value::Object(map) => value[field] == name || map.values().any(|inner| mentions(inner, field, name)),
        _ => value.items().iter().any(|inner| mentions(inner, field, name)),
    }
}

fn remove_name(objects: &mut [&mut Value], workload: usize, port: &Port, entry: usize, name: &str) {
    let use_number = |reference: Option<&mut Value>| {
        if let Some(reference) = reference.filter(|reference| **reference == name) {
            *reference = port.number.into();
        }
    };
    if let Some(container) = objects[workload].pointer_mut(&port.container) {
        container["ports"][entry].map_at(&[]).remove("name");
        for handler in HANDLERS {
            use_number(container.pointer_mut(&format!("{handler}/httpGet/port")));
            use_number(container.pointer_mut(&format!("{handler}/tcpSocket/port")));
        }
    }
    for at in 0..objects.len() {
        if selects(objects[at], objects[workload])
            && let Some(Value::Array(ports)) = objects[at].pointer_mut("/spec/ports")
        {
            ports.iter_mut().for_each(|port| use_number(port.get_mut("targetPort")));
        }
    }
}
