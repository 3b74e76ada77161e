//! A package and a parent make objects.

mod build;
mod built;
mod checks;
mod from_cluster;
mod images;
mod input;
mod patches;
mod port_names;
mod repeated;
mod restart;
mod strategic;
mod templates;
mod waiting;

use std::collections::HashSet;
use std::fmt;

use serde_json::{Map, Value, json};

use crate::api::repeat::{ConditionRule, ObservedField};
use crate::manifest::{GroupKind, Manifest, Object, Problem};
use crate::package::patch::Patch;
use crate::package::schema::{self, Violation};
use crate::package::template::Renderer;
use crate::package::{Package, SETTINGS, template};
pub(crate) use build::{Build, Built, builds};
pub(crate) use built::crds;
pub(crate) use built::documents as chart_documents;
pub(crate) use from_cluster::{
    CERTIFICATE_FIELDS, ClusterFacts, FromCluster, Generated, Needs, SALT, has_needs, needs, secret_name,
};
pub(crate) use input::Input;
pub(crate) use waiting::Waiting;

const MAX_OBJECTS: usize = 10_000;
const MAX_MESSAGES: usize = 20;

#[derive(Clone, Debug, Default)]
pub(crate) struct Rendered {
    /// Where children go by default.
    pub namespace: String,
    pub objects: Vec<Manifest>,
    /// The hooks of its charts, without tests. An object may be both a hook and a child.
    pub hooks: Vec<Manifest>,
    /// What its charts have to say to whoever installs them.
    pub notes: String,
    /// What was wrong and has been put right, for `lint`.
    pub warnings: Vec<Problem>,
    pub conditions: Vec<ConditionRule>,
    pub observed_state: Vec<ObservedField>,
    pub waiting: Waiting,
}

impl Rendered {
    /// The children, and then the hooks.
    pub fn manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.objects.iter().chain(&self.hooks)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    InvalidValues,
    RenderFailed,
    VersionMismatch,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Error {
    pub kind: ErrorKind,
    pub messages: Vec<String>,
    /// One for each message.
    causes: Vec<Cause>,
}

/// What a message is about, for callers that treat some causes differently.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Cause {
    /// The schema requires a value that is not given.
    MissingValue,
    /// A template read a name that is not set.
    Undefined {
        file: String,
        line: Option<usize>,
    },
    Other,
}

impl Error {
    pub fn new<T: ToString>(kind: ErrorKind, messages: impl IntoIterator<Item = T>) -> Self {
        Self::with_causes(kind, messages.into_iter().map(|message| (message.to_string(), Cause::Other)))
    }

    fn with_causes(kind: ErrorKind, entries: impl Iterator<Item = (String, Cause)>) -> Self {
        let (messages, causes) = entries.take(MAX_MESSAGES).unzip();
        Self { kind, messages, causes }
    }

    fn of_values(violations: Vec<Violation>) -> Self {
        let entry = |violation| match violation {
            Violation::Missing(message) => (message, Cause::MissingValue),
            Violation::Invalid(message) => (message, Cause::Other),
        };
        Self::with_causes(ErrorKind::InvalidValues, violations.into_iter().map(entry))
    }

    fn of_templates(errors: Vec<template::Error>) -> Self {
        let (mut entries, mut required) = (Vec::new(), std::collections::BTreeSet::new());
        for error in errors {
            match error {
                template::Error::Undefined(problem) => {
                    entries.push((problem.to_string(), Cause::Undefined { file: problem.file, line: problem.line }));
                }
                template::Error::Required(messages) => required.extend(messages),
                template::Error::Other(problem) => entries.push((problem.to_string(), Cause::Other)),
            }
        }
        if !required.is_empty() {
            return Self::of_values(required.into_iter().map(Violation::Missing).collect());
        }
        Self::with_causes(ErrorKind::RenderFailed, entries.into_iter())
    }

    /// Each message with its cause.
    pub fn entries(&self) -> impl Iterator<Item = (&String, &Cause)> {
        self.messages.iter().zip(&self.causes)
    }

    pub fn failed(message: impl ToString) -> Self {
        Self::new(ErrorKind::RenderFailed, [message])
    }

    fn unless_empty<T: ToString>(messages: Vec<T>) -> Result<(), Self> {
        if messages.is_empty() { Ok(()) } else { Err(Self::new(ErrorKind::RenderFailed, messages)) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.messages.join("\n"))
    }
}

impl std::error::Error for Error {}

/// The children that a parent should have. The same package and input always give the same objects.
pub(crate) fn render(package: &Package, input: &Input) -> Result<Rendered, Error> {
    render_built(package, input, &[])
}

/// Like [`render`], given the result of each of the package's [`builds`].
pub(crate) fn render_built(package: &Package, input: &Input, built: &[Built]) -> Result<Rendered, Error> {
    check_input(package, input)?;
    let values = values(package, input)?;
    let (mut renderer, mut usage) = (renderer(package, input, &values), package.usage);
    let mut rendered = templates::run(package, input, &mut renderer, &mut usage)?;
    let builds = build::list(package, input, &values, &mut renderer, &mut rendered)?;
    let output = built::read(package, &builds, built, &mut usage)?;
    rendered.notes = output.notes;
    let Rendered { namespace, objects, hooks, waiting, .. } = &mut rendered;
    objects.extend(output.manifests);
    check_count(objects)?;
    let is_empty = objects.is_empty();
    let has_namespace =
        objects.iter().any(|found| found.object.is("", "Namespace") && found.object.name() == namespace);
    if input.create_namespace && !has_namespace {
        let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
        objects.insert(0, Manifest { object, file: "createNamespace".to_owned(), line: 1 });
    }
    objects.extend(from_cluster::generated_secret(package, input, objects));
    checks::addressable(objects)?;
    place(objects, namespace);
    if !package.patches.is_empty() || !input.patches.is_empty() {
        // A patch's target may be in a chart or a file that waits, and whose objects are not known.
        patch(objects, package, input, !waiting.messages.is_empty())?;
        checks::addressable(objects)?;
        place(objects, namespace);
    }
    if (is_empty || objects.is_empty()) && !package.allow_empty && waiting.messages.is_empty() {
        return Err(Error::failed(
            "the package renders no objects, so every child would be deleted; if that is meant, set allowEmpty in rollcall.yaml",
        ));
    }
    let withheld = waiting.withhold(objects, |manifest| manifest.file.ends_with(waiting::MARK));
    for Manifest { object, .. } in objects.iter_mut() {
        if let Some(registry) = input.registry() {
            images::rewrite(object, registry);
        }
    }
    checks::operator_version(objects, input.operator_version.as_deref())?;
    *hooks = objects.extract_if(.., |manifest| output.hook_files.is_hook(manifest)).collect();
    checks::contents(objects, hooks)?;
    for Manifest { object, .. } in objects.iter_mut().chain(hooks) {
        input.common_labels.iter().for_each(|(key, value)| object.set_label(key, value));
    }
    repeated::resolve(&mut rendered)?;
    restart::stamp(&mut rendered, input, &withheld)?;
    Ok(rendered)
}

fn check_input(package: &Package, input: &Input) -> Result<(), Error> {
    if let Some(requirement) = &package.unmet_requirement {
        let own = env!("CARGO_PKG_VERSION");
        let message = format!("the package requires Rollcall {requirement}, and this is {own}; change one of the two");
        return Err(Error::new(ErrorKind::VersionMismatch, [message]));
    }
    // The text is not quoted, since it may hold a password.
    if input.registry().is_some_and(|registry| !images::is_registry(registry)) {
        let message = "imageRegistry must be a host with an optional port and lower-case path, such as \
            mirror.example.com:5000/team; leave out any scheme, user, tag or space";
        return Err(Error::new(ErrorKind::InvalidValues, [message]));
    }
    Ok(())
}

fn values(package: &Package, input: &Input) -> Result<Value, Error> {
    let mut values = Value::Object(Map::new());
    for layer in input.values.iter().filter(|layer| !layer.is_null()) {
        if !layer.is_object() {
            return Err(Error::new(ErrorKind::InvalidValues, ["values must be a map, such as `replicas: 3`"]));
        }
        if package.is_chart() {
            build::merge_values(&mut values, layer)
        } else {
            schema::merge(&mut values, layer.clone())
        }
    }
    if let Some(schema) = &package.schema {
        schema.complete(&mut values).map_err(Error::of_values)?;
    }
    Ok(values)
}

/// Where children go by default.
fn namespace<'a>(package: &'a Package, input: &'a Input) -> &'a str {
    let choices = [input.target_namespace.as_ref(), Some(&input.parent.namespace), package.default_namespace.as_ref()];
    choices.into_iter().flatten().find(|name| !name.is_empty()).map_or("default", String::as_str)
}

fn renderer<'a>(package: &'a Package, input: &Input, values: &Value) -> Renderer<'a> {
    let mut context = tera::Context::new();
    context.insert("values", values);
    context.insert("parent", &input.parent);
    context.insert("namespace", namespace(package, input));
    context.insert("imageRegistry", input.registry().unwrap_or_default());
    context.insert("package", &json!({"name": package.name, "version": package.version}));
    context.insert_value("files", package.files.clone().into());
    input.from_cluster.variables(package, false).iter().for_each(|(name, value)| context.insert(*name, value));
    package.templates.renderer(context)
}

fn check_count(objects: &[Manifest]) -> Result<(), Error> {
    if objects.len() > MAX_OBJECTS {
        return Err(Error::failed(format!("the package renders more than {MAX_OBJECTS} objects; split it")));
    }
    Ok(())
}

/// Gives each namespaced object a namespace, and takes it from the others.
fn place(manifests: &mut [Manifest], namespace: &str) {
    let spec_of = |crd: &Value| Some(GroupKind::new(crd["group"].as_str()?, crd["names"]["kind"].as_str()?));
    let crds = manifests.iter().map(|manifest| &manifest.object).filter(|object| object.group_kind().is_crd());
    let cluster_scoped: HashSet<GroupKind> =
        crds.filter(|crd| crd["spec"]["scope"] == "Cluster").filter_map(|crd| spec_of(&crd["spec"])).collect();
    for Manifest { object, .. } in manifests {
        let kind = object.group_kind();
        if kind.is_known_cluster_scoped() || cluster_scoped.contains(&kind) {
            object.map_at(&["metadata"]).remove("namespace");
        } else if object.namespace().is_empty() {
            object.set_meta("namespace", namespace);
        }
    }
}

fn patch(manifests: &mut Vec<Manifest>, package: &Package, input: &Input, is_partial: bool) -> Result<(), Error> {
    let present = Vec::from_iter(manifests.iter().filter(|_| is_partial).map(|manifest| manifest.object.clone()));
    let is_skipped = |patch: &Patch| is_partial && !present.iter().any(|object| patch.target.matches(object));
    let mut patcher = patches::Patcher::new(manifests);
    let mut apply = |patch: &Patch| if is_skipped(patch) { Ok(()) } else { patcher.apply(patch) };
    for (index, patch) in package.patches.iter().enumerate() {
        apply(patch).map_err(|error| Error::failed(format!("{SETTINGS}: patches[{index}]: {error}")))?;
    }
    for (index, written) in input.patches.iter().enumerate() {
        let applied = Patch::parse(written).and_then(|patch| apply(&patch));
        applied.map_err(|error| Error::failed(format!("spec.patches[{index}]: {error}")))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
