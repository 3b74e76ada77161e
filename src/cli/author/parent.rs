//! A parent, from flags or from a file.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde_json::{Map, Value, json};

use super::Addon;
use super::helm_values::{self, Form};
use crate::api::crd::decode_strictly;
use crate::api::parent::{ParentSpec, Settings};
use crate::api::{API_VERSION, BUNDLE, CLUSTER_RELEASE, GROUP, RELEASE};
use crate::cli::{input, output};
use crate::manifest::{self, Manifest, Object};
use crate::package::schema::merge;
use crate::package::{Package, Part};

const MAX_KEYS: usize = 64;

/// What to install, and with which values.
#[derive(clap::Args)]
pub(in crate::cli) struct ValueFlags {
    /// A YAML file of values, or - for standard input; a later one wins
    #[arg(short = 'f', long, value_name = "FILE")]
    values: Vec<PathBuf>,
    /// One value, such as web.replicas=3 or hosts=[a,b]; for a chart, as in Helm
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Like --set, and always text
    #[arg(long, value_name = "KEY=VALUE")]
    set_string: Vec<String>,
    /// Like --set, with JSON; or one JSON object
    #[arg(long, value_name = "KEY=JSON")]
    set_json: Vec<String>,
    /// Like --set, with the text of a file
    #[arg(long, value_name = "KEY=FILE")]
    set_file: Vec<String>,
    /// Like --set-string, and no character in the value is special
    #[arg(long, value_name = "KEY=VALUE")]
    set_literal: Vec<String>,
    /// The package's version, or a range for a remote chart; wins over --channel
    #[arg(long)]
    pub version: Option<String>,
    /// The channel to follow [default: stable]
    #[arg(long)]
    channel: Option<String>,
}

impl ValueFlags {
    /// Lays the flags over a spec. Whatever their order on the command line, they count in Helm's.
    pub fn apply_to(&self, spec: &mut ParentSpec, addon: &Addon) -> anyhow::Result<()> {
        let is_chart = addon.is_chart();
        let mut values = Value::Object(std::mem::take(&mut spec.values));
        for path in self.values.iter().flat_map(|given| files_in(given, is_chart)) {
            for layer in read_layers(&path, is_chart)? {
                ensure!(layer.is_object(), "{}: values must be a map, such as `replicas: 3`", input::label(&path));
                merge(&mut values, layer);
            }
        }
        for (flag, form, given) in [
            ("--set-json", Form::Json, &self.set_json),
            ("--set", Form::Typed, &self.set),
            ("--set-string", Form::Text, &self.set_string),
            ("--set-file", Form::File, &self.set_file),
            ("--set-literal", Form::Literal, &self.set_literal),
        ] {
            for assignment in given {
                match form {
                    Form::Typed if !is_chart => merge(&mut values, assigned(assignment, typed).context(flag)?),
                    Form::Text if !is_chart => {
                        merge(&mut values, assigned(assignment, |text| Ok(text.into())).context(flag)?);
                    }
                    _ => helm_values::assign(&mut values, assignment, form).context(flag)?,
                }
            }
        }
        spec.values = std::mem::take(values.map_at(&[]));
        if !spec.values.is_empty() && addon.packages().is_ok_and(|all| all.into_iter().all(is_only_kustomized)) {
            output::warn(
                "a kustomization takes no values, so these have no effect; change the overlay, or add patches",
            );
        }
        if let Some(channel) = &self.channel {
            spec.choice.channel.clone_from(channel);
            spec.choice.version.clear();
        }
        match &self.version {
            // The range is the bundle's, and the parent follows it.
            Some(_) if addon.remote.is_some() => spec.choice.version.clear(),
            Some(version) => spec.choice.version.clone_from(version),
            None => {}
        }
        Ok(())
    }
}

fn is_only_kustomized(package: &Package) -> bool {
    let has_template = package.parts.iter().any(|part| matches!(part, Part::Template(_)));
    !package.kustomizations.is_empty() && package.charts.is_empty() && package.values_schema.is_none() && !has_template
}

/// Helm takes several files in one flag, with commas between them.
fn files_in(given: &Path, is_chart: bool) -> Vec<PathBuf> {
    let list = given.to_str().filter(|_| is_chart && !given.exists());
    list.map_or_else(|| vec![given.to_owned()], |list| list.split(',').map(PathBuf::from).collect())
}

/// Helm merges the documents of a file.
fn read_layers(path: &Path, is_chart: bool) -> anyhow::Result<Vec<Value>> {
    let (label, text) = (input::label(path), input::read_text(path)?);
    if is_chart {
        let documents = manifest::yaml::read_leniently(&label, &text, &mut <_>::default())?;
        return Ok(documents.into_iter().map(|document| document.value).collect());
    }
    Ok(Some(manifest::read_value(&label, &text)?).filter(|layer| !layer.is_null()).into_iter().collect())
}

/// `a.b=1` as `{a: {b: 1}}`. A dot in a key is written `\.`.
fn assigned(assignment: &str, read: fn(&str) -> anyhow::Result<Value>) -> anyhow::Result<Value> {
    let (path, text) = assignment.split_once('=').context("expected KEY=VALUE")?;
    let keys: Vec<String> = path.replace("\\.", "\0").split('.').map(|key| key.replace('\0', ".")).collect();
    ensure!(!path.contains('['), "{path}: a list is set as a whole, such as hosts=[a,b]");
    ensure!(keys.len() <= MAX_KEYS && keys.iter().all(|key| !key.is_empty()), "{path:?} is not a key such as web.port");
    Ok(keys.into_iter().rev().fold(read(text)?, |value, key| Map::from_iter([(key, value)]).into()))
}

/// Text becomes a number only if that number prints as the same text. So 1.0, 1.10 and 007 stay text, as do yes and no.
fn typed(text: &str) -> anyhow::Result<Value> {
    if text.starts_with(['[', '{']) {
        let read = manifest::read_value("", text);
        return read.map_err(|problem| anyhow::anyhow!("{}; for text, use --set-string", problem.message));
    }
    // The API server stores 1.0 as 1.
    let prints_back = |value: &Value| {
        !value.is_string() && !text.ends_with(".0") && serde_json::to_string(value).is_ok_and(|json| json == text)
    };
    Ok(text.parse().ok().filter(prints_back).unwrap_or_else(|| text.into()))
}

/// A release with only its identity.
pub(super) fn release(name: &str, namespace: Option<&str>) -> Value {
    match namespace {
        Some(namespace) => {
            json!({"apiVersion": API_VERSION, "kind": RELEASE, "metadata": {"name": name, "namespace": namespace}})
        }
        None => json!({"apiVersion": API_VERSION, "kind": CLUSTER_RELEASE, "metadata": {"name": name}}),
    }
}

/// The one parent in a file, of any kind. The spec of a bundle's own kind names no bundle.
pub(in crate::cli) fn read_parent(path: &Path) -> anyhow::Result<(Value, ParentSpec)> {
    let mut manifests = input::read_manifests(&[path.to_owned()])?;
    manifests.retain(|found| !found.object.group_kind().is_built_in() && !found.object.is(GROUP, BUNDLE));
    let Ok([parent]) = <[Manifest; 1]>::try_from(manifests) else {
        bail!("{} must hold exactly one parent: a release, or an object of a bundle's own kind", input::label(path));
    };
    manifest::require_name(&parent)?;
    let spec = &parent.object["spec"];
    let spec = if parent.object.group() == GROUP { decode_strictly(spec) } else { own_kind_spec(spec) };
    let spec = spec.map_err(|error| parent.problem(format!("spec: {error}")))?;
    Ok((parent.object, spec))
}

fn own_kind_spec(spec: &Value) -> Result<ParentSpec, String> {
    if let Some(settings) = spec.get("rollcall").filter(|settings| !settings.is_null()) {
        decode_strictly::<Settings>(settings).map_err(|error| format!("rollcall: {error}"))?;
    }
    ParentSpec::of_own_kind("", spec)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn set_types_only_what_cannot_be_meant_as_text() {
        for (assignment, expected) in [
            ("a.b=3", json!({"a": {"b": 3}})),
            ("a\\.b=x=y", json!({"a.b": "x=y"})),
            ("a=true", json!({"a": true})),
            ("a=null", json!({"a": null})),
            ("a=[b, 1]", json!({"a": ["b", 1]})),
            ("a=1.10", json!({"a": "1.10"})),
            ("a=1.0", json!({"a": "1.0"})),
            ("a=0.5", json!({"a": 0.5})),
            ("a=010", json!({"a": "010"})),
            ("a=no", json!({"a": "no"})),
            ("a=b: c # d", json!({"a": "b: c # d"})),
            ("a=", json!({"a": ""})),
        ] {
            assert_eq!(assigned(assignment, typed).unwrap(), expected);
        }
        for wrong in ["a", "=1", "a..b=1", "a[0]=1", "a=[b"] {
            assert!(assigned(wrong, typed).is_err(), "{wrong}");
        }
    }
}
