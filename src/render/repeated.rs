//! Entries that repeat in a list whose entries have keys.
//!
//! Helm 3 and client-side kubectl let several such repeats through, and server-side apply refuses every one. Where the
//! repeat has one meaning, the list is rewritten to say the same without it. Otherwise the render fails.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use super::{Error, Rendered, port_names};
use crate::manifest::{GroupKind, Object};

/// A longer value is not copied into the entries that refer to it, since copies of copies would grow without bound.
const MAX_INLINED_BYTES: usize = 256;

/// What entries with the same key mean.
#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    /// Nothing, unless they are equal.
    CopiesOnly,
    /// The kubelet takes the last, after it has expanded `$(NAME)` in each from those before it.
    Env,
    /// One port, which can keep only one name.
    ContainerPort,
    /// Each is a line of /etc/hosts, so all their host names count.
    HostAlias,
}

/// A list's path, in which `*` stands for each entry of a list, and its key's fields: none if the entry is its own key.
type List = (&'static str, &'static [&'static str], Meaning);

const NAME: &[&str] = &["name"];
const METADATA: &[List] =
    &[("metadata.finalizers", &[], Meaning::CopiesOnly), ("metadata.ownerReferences", &["uid"], Meaning::CopiesOnly)];
pub(super) const CONTAINER_LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];
const CONTAINER: &[List] = &[
    ("env", NAME, Meaning::Env),
    ("ports", &["containerPort", "protocol"], Meaning::ContainerPort),
    ("volumeMounts", &["mountPath"], Meaning::CopiesOnly),
    ("volumeDevices", &["devicePath"], Meaning::CopiesOnly),
    ("resources.claims", NAME, Meaning::CopiesOnly),
];
const POD: &[List] = &[
    ("spec.containers", NAME, Meaning::CopiesOnly),
    ("spec.initContainers", NAME, Meaning::CopiesOnly),
    ("spec.ephemeralContainers", NAME, Meaning::CopiesOnly),
    ("spec.volumes", NAME, Meaning::CopiesOnly),
    ("spec.imagePullSecrets", NAME, Meaning::CopiesOnly),
    ("spec.schedulingGates", NAME, Meaning::CopiesOnly),
    ("spec.resourceClaims", NAME, Meaning::CopiesOnly),
    ("spec.topologySpreadConstraints", &["topologyKey", "whenUnsatisfiable"], Meaning::CopiesOnly),
    ("spec.hostAliases", &["ip"], Meaning::HostAlias),
];

/// Rewrites the objects and the hooks, and adds a warning for each list that it changes.
pub(super) fn resolve(Rendered { objects, hooks, warnings, .. }: &mut Rendered) -> Result<(), Error> {
    let (mut problems, mut lists_by_kind) = (Vec::new(), HashMap::new());
    let mut manifests = Vec::from_iter(objects.iter_mut().chain(hooks));
    let renamed = port_names::resolve(&mut Vec::from_iter(manifests.iter_mut().map(|manifest| &mut manifest.object)));
    for (at, warning) in renamed {
        warnings.push(manifests[at].problem(format!("{}: {warning}", manifests[at].object.id())));
    }
    for manifest in manifests {
        let mut findings = Vec::new();
        let lists = lists_by_kind.entry(manifest.object.group_kind()).or_insert_with_key(lists_of);
        for (path, keys, meaning) in &*lists {
            visit(&mut manifest.object, path, "", &mut |entries, path| {
                findings.extend(resolve_list(entries, path, keys, *meaning));
            });
        }
        for finding in findings {
            let about = |message| manifest.problem(format!("{}: {message}", manifest.object.id()));
            finding.map_or_else(|error| problems.push(about(error)), |warning| warnings.push(about(warning)));
        }
    }
    Error::unless_empty(problems)
}

/// Where a built-in kind has its pod's `metadata` and `spec`, as a prefix of their paths.
pub(super) fn pod_path(kind: &GroupKind) -> Option<&'static str> {
    match (kind.group.as_str(), kind.kind.as_str()) {
        ("", "Pod") => Some(""),
        ("", "PodTemplate") => Some("template."),
        ("batch", "CronJob") => Some("spec.jobTemplate.spec.template."),
        ("apps", _) | ("batch", "Job") | ("", "ReplicationController") => Some("spec.template."),
        _ => None,
    }
}

/// A custom kind has only the lists of its metadata: its CRD refuses other repeats to every client alike.
fn lists_of(kind: &GroupKind) -> Vec<(String, &'static [&'static str], Meaning)> {
    let mut all = Vec::new();
    let mut add = |prefix: &str, lists: &[List]| {
        all.extend(lists.iter().map(|(path, keys, meaning)| (format!("{prefix}{path}"), *keys, *meaning)));
    };
    add("", METADATA);
    if let Some(pod) = pod_path(kind) {
        add(pod, METADATA);
        CONTAINER_LISTS.iter().for_each(|containers| add(&format!("{pod}spec.{containers}.*."), CONTAINER));
        add(pod, POD);
    }
    let own: &[(&str, &[&str])] = match (kind.group.as_str(), kind.kind.as_str()) {
        ("", "Service") => &[("spec.ports", &["port", "protocol"])],
        ("", "ServiceAccount") => &[("secrets", NAME)],
        ("batch", "CronJob") => &[("spec.jobTemplate.metadata.finalizers", &[])],
        ("storage.k8s.io", "CSIDriver") => &[("spec.volumeLifecycleModes", &[])],
        ("admissionregistration.k8s.io", _) => &[
            ("webhooks.*.matchConditions", NAME),
            ("webhooks", NAME),
            ("spec.matchConditions", NAME),
            ("spec.variables", NAME),
            ("spec.validationActions", &[]),
        ],
        _ => &[],
    };
    own.iter().for_each(|(path, keys)| add("", &[(path, keys, Meaning::CopiesOnly)]));
    all
}

/// Calls `found` with each list of several entries at `path` below `value`, and with its whole path.
fn visit(value: &mut Value, path: &str, walked: &str, found: &mut dyn FnMut(&mut Vec<Value>, &str)) {
    match (path.split_once('.').unwrap_or((path, "")), value) {
        (("", _), Value::Array(entries)) if entries.len() > 1 => found(entries, walked.trim_start_matches('.')),
        (("*", rest), Value::Array(entries)) => {
            for (at, entry) in entries.iter_mut().enumerate() {
                visit(entry, rest, &format!("{walked}[{at}]"), found);
            }
        }
        ((field, rest), Value::Object(map)) => {
            if let Some(inner) = map.get_mut(field) {
                visit(inner, rest, &format!("{walked}.{field}"), found);
            }
        }
        _ => {}
    }
}

/// An entry's key as it is shown, with the defaults that the API server would fill in.
fn key_of(entry: &Value, keys: &[&str]) -> String {
    let field = |key: &&str| match &entry[*key] {
        value if *key == "protocol" && (value.is_null() || value == "") => format!("{key} \"TCP\""),
        Value::Null => format!("{key} \"\""),
        value => format!("{key} {value}"),
    };
    if keys.is_empty() { entry.to_string() } else { Vec::from_iter(keys.iter().map(field)).join(" and ") }
}

/// A warning for each repeat that was resolved, and an error for each that cannot be. Neither quotes a value.
fn resolve_list(entries: &mut Vec<Value>, path: &str, keys: &[&str], meaning: Meaning) -> Vec<Result<String, String>> {
    let (mut first_by_key, mut repeats) = (HashMap::new(), Vec::new());
    for (at, entry) in entries.iter().enumerate() {
        match first_by_key.entry(key_of(entry, keys)) {
            Entry::Vacant(vacant) => drop(vacant.insert(at)),
            Entry::Occupied(first) => {
                let (key, first) = (first.key(), *first.get());
                repeats.push((first, at, format!("{path}[{at}] repeats {key} from entry {first}")));
            }
        }
    }
    if repeats.is_empty() {
        return Vec::new();
    }
    if meaning == Meaning::Env {
        if let Err(at) = resolve_env(entries) {
            let name = key_of(&entries[at], keys);
            let why = "is optional, so which one counts is known only when the pod starts; keep one of them";
            return vec![Err(format!("{path} repeats {name}, and entry {at} {why}"))];
        }
        return repeats.into_iter().map(|(.., what)| Ok(format!("{what}; the last one counts"))).collect();
    }
    let repeated: HashSet<usize> = repeats.iter().map(|(_, at, _)| *at).collect();
    let mut findings = Vec::new();
    for (first, at, what) in repeats {
        let repeat = entries[at].take();
        let outcome = merge(&mut entries[first], &repeat, keys, meaning);
        findings.push(outcome.map(|how| format!("{what}; {how}")).map_err(|why| format!("{what}, {why}")));
    }
    remove(entries, &repeated);
    findings
}

fn remove(entries: &mut Vec<Value>, positions: &HashSet<usize>) {
    let kept = entries.drain(..).enumerate().filter(|(at, _)| !positions.contains(at));
    *entries = kept.map(|(_, entry)| entry).collect();
}

/// Folds `repeat` into `first`. Says how, or why that cannot be done.
fn merge(first: &mut Value, repeat: &Value, keys: &[&str], meaning: Meaning) -> Result<&'static str, &'static str> {
    let agree_but_for = |ignored: &str| {
        let fields = [&*first, repeat].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
        fields.map(String::as_str).all(|key| key == ignored || keys.contains(&key) || first[key] == repeat[key])
    };
    let is_named = |port: &Value| port["name"].as_str().is_some_and(|name| !name.is_empty());
    match meaning {
        _ if agree_but_for("") => Ok("the copy is left out"),
        Meaning::HostAlias if agree_but_for("hostnames") => {
            let names = first["hostnames"].items().iter().chain(repeat["hostnames"].items());
            let mut seen = HashSet::new();
            let names: Value = names.filter(|name| seen.insert(*name)).cloned().collect();
            first.map_at(&[]).insert("hostnames".to_owned(), names);
            Ok("their host names are joined")
        }
        Meaning::ContainerPort if agree_but_for("name") => {
            if is_named(first) && is_named(repeat) {
                return Err(
                    "and other objects need both names, but server-side apply keeps one name for a port; remove one, and refer to the other",
                );
            }
            if is_named(repeat) {
                first.clone_from(repeat);
            }
            Ok("the one with a name is kept")
        }
        _ => Err("and they differ; remove one, or change its key"),
    }
}

/// Keeps the last entry of each name, and gives every variable the value that it would have had.
///
/// An entry may refer to a hidden one, as in `PATH=$(PATH):/opt`. A plain value is then written into the reference. Any
/// other stays, under a new name. Fails with the position of an optional entry on which the outcome depends.
fn resolve_env(entries: &mut Vec<Value>) -> Result<(), usize> {
    let name_of = |entry: &Value| entry["name"].as_str().unwrap_or_default().to_owned();
    let is_optional = |entry: &Value| {
        entry["valueFrom"].as_object().is_some_and(|sources| sources.values().any(|source| source["optional"] == true))
    };
    let last: HashMap<String, usize> = entries.iter().map(name_of).zip(0..).collect();
    let mut resolved = entries.clone();
    // For each name, the entry that is in force so far, if a later one will hide it.
    let (mut hidden, mut unused) = (HashMap::<String, usize>::new(), HashSet::new());
    for (at, entry) in entries.iter().enumerate() {
        if let Some(value) = entry["value"].as_str() {
            let value = replace_references(value, |name| {
                let Some(&source) = hidden.get(name) else { return Ok(None) };
                if is_optional(&entries[source]) {
                    return Err(source);
                }
                let text = resolved[source]["value"].as_str().unwrap_or_default();
                if resolved[source]["valueFrom"].is_null() && !text.contains('$') && text.len() <= MAX_INLINED_BYTES {
                    return Ok(Some(text.to_owned()));
                }
                let new_name = format!("ROLLCALL_{source}_{name}");
                resolved[source].map_at(&[]).insert("name".to_owned(), new_name.as_str().into());
                unused.remove(&source);
                Ok(Some(format!("$({new_name})")))
            })?;
            resolved[at]["value"] = value.into();
        }
        let name = name_of(entry);
        match last[&name] {
            winner if winner == at => drop(hidden.remove(&name)),
            // The kubelet skips an optional entry whose source is missing, and the earlier value then stands.
            winner if is_optional(&entries[winner]) && entries[winner] != *entry => return Err(winner),
            _ => {
                hidden.insert(name, at);
                unused.insert(at);
            }
        }
    }
    remove(&mut resolved, &unused);
    *entries = resolved;
    Ok(())
}

/// Replaces each `$(NAME)` for which `replacement` has a text. `$$` is an escaped dollar, and starts no reference.
fn replace_references<E>(
    mut text: &str,
    mut replacement: impl FnMut(&str) -> Result<Option<String>, E>,
) -> Result<String, E> {
    let mut replaced = String::new();
    while let Some((before, after)) = text.split_once('$') {
        replaced += before;
        if let Some(reference) = after.strip_prefix('(') {
            let Some((name, rest)) = reference.split_once(')') else { return Ok(format!("{replaced}${after}")) };
            replaced += &replacement(name)?.unwrap_or_else(|| format!("$({name})"));
            text = rest;
        } else {
            text = after.strip_prefix('$').unwrap_or(after);
            replaced += if text.len() < after.len() { "$$" } else { "$" };
        }
    }
    Ok(replaced + text)
}
