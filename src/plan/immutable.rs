//! Says what has changed, when the API server refuses an update for an immutable field.
//!
//! The server names a field that may be as broad as `spec`. Comparing the manifest with the live object narrows it.

use serde_json::Value;

use super::Desired;
use super::drift::is_empty;
use super::fields::{Entry, Fields};
use crate::manifest::Object;
use crate::manifest::quantity::Quantity;

const MAX_DETAILS: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ImmutableChange {
    fields: Vec<String>,
    /// What differs within them.
    details: Vec<String>,
}

impl ImmutableChange {
    /// `reported` are the fields that the API server named.
    pub fn find(reported: &[String], desired: &Desired, live: &Value) -> Self {
        let mut object = desired.object();
        desired.policy.ignored_fields.iter().for_each(|path| path.copy(live, &mut object));
        let owned = Entry::ours(live).map(Entry::fields).filter(|it| !it.is_leaf()).unwrap_or(Fields::NONE);
        let mut differences = Vec::new();
        compare("", &object, live, owned, &mut differences);

        let (mut fields, mut details) = (Vec::new(), Vec::new());
        for field in reported {
            // A volume's source is several fields of its spec, and goes by this name only in errors.
            let is_whole_spec = field == "spec" || field == "spec.persistentvolumesource";
            let is_to_blame = |it: &&Difference| match is_whole_spec {
                true => is_within(&it.path, "spec") && !is_mutable(live, &it.path),
                false => is_within(&it.path, field),
            };
            let found = Vec::from_iter(differences.iter().filter(is_to_blame));
            let names = match is_whole_spec && !found.is_empty() {
                true => Vec::from_iter(found.iter().map(|difference| field_of_spec(&difference.path))),
                false => vec![field.as_str()],
            };
            details.extend(found.iter().filter(|it| !names.contains(&it.path.as_str())).map(|it| it.describe()));
            fields.extend(names.into_iter().map(str::to_owned));
        }
        for list in [&mut fields, &mut details] {
            list.sort();
            list.dedup();
        }
        Self { fields, details }
    }

    /// The start of a sentence, such as "spec.selector is immutable (spec.selector.matchLabels.app changes)".
    pub fn describe(&self, verb: &str) -> String {
        let mut details = Vec::from_iter(self.details.iter().take(MAX_DETAILS).cloned());
        details.extend(self.details.len().checked_sub(MAX_DETAILS + 1).map(|more| format!("{} more", more + 1)));
        let details = if details.is_empty() { String::new() } else { format!(" ({})", details.join(", ")) };
        format!("{} {verb}{details}", self.fields.join(", "))
    }
}

struct Difference<'a> {
    path: String,
    live: &'a Value,
    desired: &'a Value,
}

impl Difference<'_> {
    /// Of all values only a volume's size is shown. Any other may be a Secret's, even one that no mask knows any more.
    fn describe(&self) -> String {
        let Self { path, live, desired } = self;
        let is_size = path.ends_with(".resources.requests.storage") && path.starts_with("spec.");
        let size = |value: &Value| Quantity::of(value).map(|_| value.as_str().map_or(value.to_string(), str::to_owned));
        match size(live).zip(size(desired)).filter(|_| is_size) {
            Some((from, to)) => format!("{path} changes from {from} to {to}"),
            None if live.is_null() => format!("{path} is added"),
            None if desired.is_null() => format!("{path} is removed"),
            None => format!("{path} changes"),
        }
    }
}

/// Collects where applying `desired` would change `live`. What `desired` omits goes only if we have set it.
fn compare<'a>(path: &str, desired: &'a Value, live: &'a Value, owned: Fields<'_>, found: &mut Vec<Difference<'a>>) {
    let is_same = match (desired, live) {
        (Value::Null, _) => !owned.exists() || is_empty(live),
        (_, Value::Null) => is_empty(desired),
        (Value::Object(wanted), Value::Object(present)) => {
            let omitted = present.keys().filter(|key| !wanted.contains_key(*key));
            for key in wanted.keys().chain(omitted) {
                if !(owned.is_leaf() && is_filled_in(key, &desired[key], &live[key])) {
                    let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                    let owned = if owned.is_leaf() { owned } else { owned.field(key) };
                    compare(&path, &desired[key], &live[key], owned, found);
                }
            }
            true
        }
        (Value::Array(wanted), Value::Array(present)) => compare_items(path, wanted, present, owned, found),
        _ => {
            let holds_quantities = [".resources.", ".overhead.", ".sizeLimit"].iter().any(|part| path.contains(part));
            let quantities = Quantity::of(desired).zip(Quantity::of(live)).filter(|_| holds_quantities);
            // The server rewrites `0.5` to `500m`, and fills in a default for empty text.
            desired == live || quantities.is_some_and(|(a, b)| a == b) || (desired == "" && !owned.exists())
        }
    };
    if !is_same {
        found.push(Difference { path: path.to_owned(), live, desired });
    }
}

/// Whether the server has set this field. Within a value that is owned as a whole, `managedFields` cannot tell.
fn is_filled_in(key: &str, desired: &Value, live: &Value) -> bool {
    match key {
        "status" => live.is_object(),
        "volumeMode" => desired.is_null() && live == "Filesystem",
        "apiGroup" | "apiVersion" | "creationTimestamp" | "divisor" | "expirationSeconds" | "kind" => desired.is_null(),
        _ => false,
    }
}

/// Pairs the items by name if they have names. False if the lists differ in a way that no one item accounts for.
fn compare_items<'a>(
    path: &str,
    wanted: &'a [Value],
    present: &'a [Value],
    owned: Fields<'_>,
    found: &mut Vec<Difference<'a>>,
) -> bool {
    let owned = |item: &Value| if owned.is_leaf() { owned } else { owned.item(item) };
    let names = |items: &'a [Value]| {
        let names: Vec<&str> = items.iter().map(name_of).collect::<Option<_>>()?;
        // A volume can be mounted twice under one name.
        names.iter().enumerate().all(|(at, name)| !names[..at].contains(name)).then_some(names)
    };
    let Some((wanted_names, present_names)) = names(wanted).zip(names(present)) else {
        let is_same_length = wanted.len() == present.len();
        for (at, (desired, live)) in wanted.iter().zip(present).enumerate().filter(|_| is_same_length) {
            compare(&format!("{path}[{at}]"), desired, live, owned(live), found);
        }
        return is_same_length;
    };
    for name in wanted_names.iter().chain(present_names.iter().filter(|name| !wanted_names.contains(name))) {
        let pick = |items: &'a [Value]| items.iter().find(|item| name_of(item) == Some(name)).unwrap_or(&Value::Null);
        compare(&format!("{path}[{name}]"), pick(wanted), pick(present), owned(pick(present)), found);
    }
    let order_in_manifest = wanted_names.iter().filter(|name| present_names.contains(name));
    order_in_manifest.eq(present_names.iter().filter(|name| wanted_names.contains(name)))
}

fn name_of(item: &Value) -> Option<&str> {
    item["name"].as_str().or(item["metadata"]["name"].as_str())
}

fn is_within(path: &str, field: &str) -> bool {
    path.strip_prefix(field).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

/// `spec.a` of `spec.a[0].b`.
fn field_of_spec(path: &str) -> &str {
    path.match_indices(['.', '[']).nth(1).map_or(path, |(at, _)| &path[..at])
}

/// For the kinds whose errors blame the whole spec: whether this part of it may change all the same.
fn is_mutable(live: &Value, path: &str) -> bool {
    let fields = match (live.group(), live.kind()) {
        ("apps", "StatefulSet") => {
            "minReadySeconds ordinals persistentVolumeClaimRetentionPolicy replicas revisionHistoryLimit template \
             updateStrategy"
        }
        ("", "PersistentVolumeClaim") if live["status"]["phase"] == "Bound" => {
            "resources.requests volumeAttributesClassName"
        }
        ("", "PersistentVolume") => {
            "accessModes capacity claimRef mountOptions nodeAffinity persistentVolumeReclaimPolicy storageClassName \
             volumeAttributesClassName volumeMode"
        }
        ("", "Pod") if path.ends_with("].image") => return true,
        ("", "Pod") => "activeDeadlineSeconds schedulingGates tolerations",
        _ => "",
    };
    fields.split_whitespace().any(|field| is_within(path, &format!("spec.{field}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::desired::tests::desired;
    use crate::testing::yaml;

    /// `ours` is what we own of the live object.
    fn describe(kind: &str, reported: &str, manifest: &str, live: &str, ours: &str) -> String {
        let managers = format!("managedFields: [{{manager: rollcall, operation: Apply, fieldsV1: {{{ours}}}}}]");
        let live = yaml(&format!("{{{kind}, metadata: {{{managers}}}, {live}}}"));
        let reported = Vec::from_iter(reported.split(' ').map(str::to_owned));
        ImmutableChange::find(&reported, &desired(&format!("{{{kind}, {manifest}}}")), &live).describe("is immutable")
    }

    #[test]
    fn a_stateful_set_s_spec_is_narrowed_to_what_changed() {
        let live = "spec: {replicas: 1, serviceName: a, podManagementPolicy: OrderedReady, volumeClaimTemplates: [
            {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, status: {phase: Pending},
             spec: {storageClassName: x, volumeMode: Filesystem, resources: {requests: {storage: 1Gi}}}}]}";
        let ours = "'f:spec': {'f:replicas': {}, 'f:serviceName': {}, 'f:volumeClaimTemplates': {}}";
        let template = |name: &str, class: &str, size: &str| {
            let spec = format!("{{{class} resources: {{requests: {{storage: {size}}}}}}}");
            format!("{{metadata: {{name: {name}}}, spec: {spec}, status: {{}}}}")
        };
        let (class, list) = ("storageClassName: x,", "spec.volumeClaimTemplates");
        let same = template("data", class, "1024Mi");
        for (rest, templates, expected) in [
            (
                "replicas: 2, serviceName: a",
                template("data", class, "2Gi"),
                format!("{list} is immutable ({list}[data].spec.resources.requests.storage changes from 1Gi to 2Gi)"),
            ),
            (
                "serviceName: a",
                template("data", "", "1Gi"),
                format!("{list} is immutable ({list}[data].spec.storageClassName is removed)"),
            ),
            (
                "serviceName: a",
                template("logs", class, "1Gi"),
                format!("{list} is immutable ({list}[data] is removed, {list}[logs] is added)"),
            ),
            ("serviceName: b", same.clone(), "spec.serviceName is immutable".to_owned()),
            (
                "podManagementPolicy: Parallel",
                same.clone(),
                "spec.podManagementPolicy, spec.serviceName is immutable".to_owned(),
            ),
            ("replicas: 2, serviceName: a", same.clone(), "spec is immutable".to_owned()),
        ] {
            let manifest = format!("spec: {{{rest}, volumeClaimTemplates: [{templates}]}}");
            assert_eq!(describe("apiVersion: apps/v1, kind: StatefulSet", "spec", &manifest, live, ours), expected);
        }
    }

    #[test]
    fn every_kind_gets_the_path_and_no_value() {
        for (kind, reported, manifest, live, ours, expected) in [
            (
                "v1, kind: Secret",
                "data type",
                "type: b, stringData: {pin: '1234', same: x}",
                "type: a, data: {pin: MTIzNQ==, same: eA==, old: eA==, theirs: eA==}",
                "'f:data': {'f:pin': {}, 'f:old': {}}",
                "data, type is immutable (data.old is removed, data.pin changes)",
            ),
            (
                "v1, kind: ConfigMap",
                "data",
                "data: {a: '1', b: '1', c: '1', d: '1', e: '1'}",
                "data: {z: '1'}",
                "",
                "data is immutable (data.a is added, data.b is added, data.c is added, 2 more)",
            ),
            (
                "v1, kind: Pod",
                "spec",
                "spec: {containers: [{name: m, image: b, args: [x, b], resources: {limits: {cpu: 0.5}}}]}",
                "spec: {nodeName: k, containers: [{name: m, image: a, args: [x, a], resources: {limits: {cpu: 500m}}}]}",
                "",
                "spec.containers is immutable (spec.containers[m].args[1] changes)",
            ),
            (
                "v1, kind: PersistentVolumeClaim",
                "spec",
                "spec: {storageClassName: b, resources: {requests: {storage: 2Gi}}}",
                "spec: {storageClassName: a, resources: {requests: {storage: 1Gi}}}, status: {phase: Bound}",
                "",
                "spec.storageClassName is immutable",
            ),
            (
                "v1, kind: PersistentVolume",
                "spec.persistentvolumesource",
                "spec: {nfs: {path: /b}, capacity: {storage: 2Gi}}",
                "spec: {nfs: {path: /a}, capacity: {storage: 1Gi}}",
                "",
                "spec.nfs is immutable (spec.nfs.path changes)",
            ),
            (
                "batch/v1, kind: Job",
                "spec.template",
                "spec: {template: {spec: {initContainers: [{name: b}, {name: a}]}}}",
                "spec: {template: {metadata: {labels: {job-name: j}}, spec: {initContainers: [{name: a}, {name: b}]}}}",
                "",
                "spec.template is immutable (spec.template.spec.initContainers changes)",
            ),
            (
                "example.com/v1, kind: Disk",
                "spec",
                "metadata: {annotations: {rollcall.dev/ignore-fields: /spec/size}}, spec: {zone: b, size: 2}",
                "spec: {zone: a, size: 1}",
                "",
                "spec.zone is immutable",
            ),
            ("v1, kind: Service", "spec.clusterIPs[0]", "spec: {}", "spec: {}", "", "spec.clusterIPs[0] is immutable"),
        ] {
            assert_eq!(describe(&format!("apiVersion: {kind}"), reported, manifest, live, ours), expected);
        }
    }
}
