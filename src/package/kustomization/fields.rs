//! The fields in which a kustomization, or one of kustomize's built-in generators and transformers, names a file.

use serde_json::Value;

use crate::manifest::Object;

pub(super) const BUILD_FIRST: &str = "build it first: `kustomize build DIR | rollcall pack - --name NAME`";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    /// A file of manifests, or a folder with a kustomization.
    Resource,
    /// Likewise, or YAML in place, that configures generators or transformers.
    Plugin,
    /// A file, or YAML in place.
    Patch,
    File,
    /// A file, perhaps after `KEY=`.
    KeyedFile,
}

#[derive(Clone, Copy)]
pub(super) struct Reference<'a> {
    pub field: &'static str,
    pub text: &'a str,
    pub role: Role,
}

impl Reference<'_> {
    pub fn is_inline(&self) -> bool {
        let looks_like_a_map = self.text.contains('\n') || self.text.starts_with('{');
        matches!(self.role, Role::Plugin | Role::Patch) && looks_like_a_map
    }
}

/// A list on the way is entered without being named.
const OF_KUSTOMIZATION: [(&str, Role); 19] = [
    ("resources", Role::Resource),
    ("bases", Role::Resource),
    ("components", Role::Resource),
    ("generators", Role::Plugin),
    ("transformers", Role::Plugin),
    ("validators", Role::Plugin),
    ("crds", Role::File),
    ("configurations", Role::File),
    ("openapi.path", Role::File),
    ("patches.path", Role::File),
    ("patchesJson6902.path", Role::File),
    ("patchesStrategicMerge", Role::Patch),
    ("replacements.path", Role::File),
    ("configMapGenerator.files", Role::KeyedFile),
    ("configMapGenerator.envs", Role::File),
    ("configMapGenerator.env", Role::File),
    ("secretGenerator.files", Role::KeyedFile),
    ("secretGenerator.envs", Role::File),
    ("secretGenerator.env", Role::File),
];
const OF_PLUGIN: [(&str, Role); 7] = [
    ("path", Role::File),
    ("paths", Role::Patch),
    ("files", Role::KeyedFile),
    ("envs", Role::File),
    ("env", Role::File),
    ("replacements.path", Role::File),
    ("targetFilePath", Role::File),
];
const HELM_FIELDS: [&str; 2] = ["helmCharts", "helmChartInflationGenerator"];

pub(super) fn of_kustomization(kustomization: &Value) -> Result<Vec<Reference<'_>>, String> {
    for field in HELM_FIELDS {
        if !values_at(kustomization, field)?.is_empty() {
            return Err(format!("uses `{field}`, which is not run; list the chart under `charts` in rollcall.yaml"));
        }
    }
    references(kustomization, &OF_KUSTOMIZATION)
}

pub(super) fn of_plugin(configuration: &Value) -> Result<Vec<Reference<'_>>, String> {
    references(configuration, &OF_PLUGIN)
}

fn references<'a>(document: &'a Value, fields: &[(&'static str, Role)]) -> Result<Vec<Reference<'a>>, String> {
    let mut references = Vec::new();
    for &(field, role) in fields {
        for value in values_at(document, field)? {
            let text = value.as_str().ok_or_else(|| format!("{field}: an entry is not text; put it in quotes"))?;
            let text = text.split_once('=').filter(|_| role == Role::KeyedFile).map_or(text, |(_, path)| path);
            references.extend((!text.is_empty()).then_some(Reference { field, text, role }));
        }
    }
    Ok(references)
}

/// Go matches a field's name in any case, and takes a few letters outside ASCII for ones inside it.
fn values_at<'a>(document: &'a Value, path: &str) -> Result<Vec<&'a Value>, String> {
    let mut values = vec![document];
    for name in path.split('.') {
        let entries = Vec::from_iter(values.iter().filter_map(|value| value.as_object()).flatten());
        if let Some((key, _)) = entries.iter().find(|(key, _)| !key.is_ascii()) {
            return Err(format!("{key:?} is no field of kustomize's; check its spelling"));
        }
        let found = entries.into_iter().filter(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null());
        let each = |value: &'a Value| if value.is_array() { value.items() } else { std::slice::from_ref(value) };
        values = found.flat_map(|(_, value)| each(value)).collect();
    }
    Ok(values)
}
