//! Turns what `helm` and `kustomize` printed into the objects that `helm install` and `kubectl apply` would make.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::{Build, Built, Error, place};
use crate::manifest::policy::{BEFORE_HOOKS, KEEP};
use crate::manifest::{self, Manifest, Object, Problem, Usage, yaml};
use crate::package::Package;
use crate::package::chart::Chart;

const SOURCE: &str = "---\n# Source: ";
const HOOK: &str = "helm.sh/hook";

#[derive(Default)]
pub(super) struct Output {
    /// Children and hooks together, so that patches reach both.
    pub manifests: Vec<Manifest>,
    pub hook_files: HookFiles,
    pub notes: String,
}

/// The templates that gave hooks. A hook's annotation on any other manifest means nothing.
#[derive(Default)]
pub(super) struct HookFiles(HashSet<String>);

impl HookFiles {
    pub fn is_hook(&self, manifest: &Manifest) -> bool {
        self.0.contains(&manifest.file) && manifest.object.annotation(HOOK).is_some()
    }
}

pub(super) fn read(package: &Package, builds: &[Build], built: &[Built], usage: &mut Usage) -> Result<Output, Error> {
    if builds.len() != built.len() {
        return Err(Error::failed("the package's charts and kustomizations have not been built"));
    }
    let mut output = Output::default();
    for (build, built) in builds.iter().zip(built) {
        let result = match build {
            Build::Chart { path, release, namespace, values, .. } => {
                let crds = package.chart(path).map_or(Ok(Vec::new()), |chart| crds(chart, values, usage));
                crds.and_then(|crds| output.add_chart(crds, built, (release, namespace), usage))
            }
            Build::Kustomization { path, .. } => {
                objects(path, &built.manifest, usage).map(|manifests| output.manifests.extend(manifests))
            }
        };
        result.map_err(Error::failed)?;
    }
    Ok(output)
}

/// The objects in a chart's `crds/`, and in those of the subcharts that the values enable.
pub(crate) fn crds(chart: &Chart, values: &Value, usage: &mut Usage) -> Result<Vec<Manifest>, Problem> {
    let mut crds = Vec::new();
    for (file, bytes) in chart.crds(values)? {
        crds.extend(objects(&file, manifest::text(&file, bytes)?, usage)?);
    }
    Ok(crds)
}

impl Output {
    fn add_chart(
        &mut self,
        mut manifests: Vec<Manifest>,
        built: &Built,
        (release, namespace): (&str, &str),
        usage: &mut Usage,
    ) -> Result<(), Problem> {
        manifests.iter_mut().for_each(|crd| crd.object.set_annotation(BEFORE_HOOKS, "true"));
        // Two charts of one package may bring the same CRD.
        manifests.retain(|crd| !self.manifests.iter().any(|earlier| earlier.object == crd.object));
        for mut manifest in documents(&built.manifest, usage)? {
            manifest.object.set_label("app.kubernetes.io/managed-by", "Helm");
            manifest.object.set_annotation("meta.helm.sh/release-name", release);
            manifest.object.set_annotation("meta.helm.sh/release-namespace", namespace);
            manifests.push(manifest);
        }
        manifests.iter_mut().for_each(|manifest| translate_metadata(&mut manifest.object));
        place(&mut manifests, namespace);
        self.manifests.extend(keep_last(manifests));

        for mut hook in documents(&built.hooks, usage)?.into_iter().filter(|hook| !is_test(&hook.object)) {
            translate_metadata(&mut hook.object);
            self.hook_files.0.insert(hook.file.clone());
            self.manifests.push(hook);
        }
        if !built.notes.trim().is_empty() {
            self.notes += if self.notes.is_empty() { "" } else { "\n" };
            self.notes += &built.notes;
        }
        Ok(())
    }
}

fn objects(file: &str, text: &str, usage: &mut Usage) -> Result<Vec<Manifest>, Problem> {
    manifest::objects_of(file, yaml::read_leniently(file, text, usage)?)
}

/// Each object with the template that it came from. Its line counts from the start of the rendered document.
pub(crate) fn documents(text: &str, usage: &mut Usage) -> Result<Vec<Manifest>, Problem> {
    let starts = text.match_indices(SOURCE).map(|(at, _)| at).filter(|at| *at == 0 || text[..*at].ends_with('\n'));
    let bounds: Vec<usize> = std::iter::once(0).chain(starts).chain([text.len()]).collect();
    let mut manifests = Vec::new();
    for part in bounds.windows(2).map(|bounds| &text[bounds[0]..bounds[1]]) {
        let named = part.strip_prefix(SOURCE).and_then(|rest| rest.split_once('\n'));
        let (file, document) = named.unwrap_or(("the chart's output", part));
        manifests.extend(objects(file, document, usage)?);
    }
    Ok(manifests)
}

/// `test-success` is an old name for `test`.
fn is_test(hook: &Value) -> bool {
    let mut events = hook.annotation(HOOK).unwrap_or_default().split(',');
    events.all(|event| ["test", "test-success"].iter().any(|test| event.trim().eq_ignore_ascii_case(test)))
}

fn translate_metadata(object: &mut Value) {
    // Helm reads a null label or annotation as empty text.
    for field in ["/metadata/labels", "/metadata/annotations"] {
        let entries = object.pointer_mut(field).and_then(Value::as_object_mut).into_iter().flatten();
        entries.filter(|(_, value)| value.is_null()).for_each(|(_, value)| *value = "".into());
    }
    let policy = object.annotation("helm.sh/resource-policy");
    if policy.is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep")) && object.annotation(KEEP).is_none() {
        object.set_annotation(KEEP, "true");
    }
}

/// Helm applies an object that is there twice two times, so the last one stays.
fn keep_last(manifests: Vec<Manifest>) -> Vec<Manifest> {
    let (mut kept, mut positions) = (Vec::<Manifest>::new(), HashMap::new());
    for mut manifest in manifests {
        let position = *positions.entry(manifest.object.id()).or_insert(kept.len());
        match kept.get_mut(position) {
            // One without a name is refused later, and so is each like it.
            Some(earlier) if !manifest.object.name().is_empty() => {
                if earlier.object.annotation(BEFORE_HOOKS).is_some() {
                    manifest.object.set_annotation(BEFORE_HOOKS, "true");
                }
                *earlier = manifest;
            }
            _ => kept.push(manifest),
        }
    }
    kept
}
