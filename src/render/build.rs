//! What a render needs from outside programs, and what they gave.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::waiting::Fields;
use super::{Error, ErrorKind, Input, Rendered};
use crate::manifest::is_word;
use crate::package::template::Renderer;
use crate::package::{ChartUse, Package};

/// Helm's limit, which leaves room for suffixes in names of 63.
const MAX_RELEASE_NAME: usize = 53;

/// One run of an outside program that a render needs. Equal builds of one package content are the same input.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) enum Build {
    /// `path` is empty for a package that is a chart. A null in `values` deletes the chart's default.
    Chart {
        path: String,
        content_digest: String,
        release: String,
        namespace: String,
        values: Value,
    },
    Kustomization {
        path: String,
        content_digest: String,
    },
}

impl Build {
    pub fn is_chart(&self) -> bool {
        matches!(self, Self::Chart { .. })
    }
}

/// What that run gave. This is what is stored, so its serde form is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Built {
    /// YAML, in which a `# Source:` line names the file that each document came from.
    pub manifest: String,
    /// Likewise.
    pub hooks: String,
    pub notes: String,
}

/// The runs that [`super::render_built`] needs the results of, in its order. Most packages need none.
pub(crate) fn builds(package: &Package, input: &Input) -> Result<Vec<Build>, Error> {
    if !package.has_builds() {
        return Ok(Vec::new());
    }
    super::check_input(package, input)?;
    let values = super::values(package, input)?;
    let mut rendered = Rendered { observed_state: package.observed_state.clone(), ..<_>::default() };
    list(package, input, &values, &mut super::renderer(package, input, &values), &mut rendered)
}

/// The charts come first. While the values of one wait for the cluster there are none, and `rendered` says so.
pub(super) fn list(
    package: &Package,
    input: &Input,
    values: &Value,
    renderer: &mut Renderer<'_>,
    rendered: &mut Rendered,
) -> Result<Vec<Build>, Error> {
    let fields = Fields::new(package, input, &rendered.observed_state);
    let templates = package.charts.iter().filter(|_| package.reads_cluster).filter_map(|used| used.values.as_ref());
    let waits =
        Vec::from_iter(templates.filter_map(|file| fields.try_render(file, || renderer.value(file)).ok()?.err()));
    if !waits.is_empty() {
        rendered.waiting.messages.extend(waits);
        if input.from_cluster.is_live {
            rendered.waiting.wave = Some(rendered.waiting.wave.unwrap_or(0).min(0));
            return Ok(Vec::new());
        }
        fields.set_variables(renderer, true);
    }
    let chart = |used: &ChartUse| {
        let failed = |error| Error::of_templates(vec![error]);
        let release = used.release.as_ref().map(|template| renderer.text(template)).transpose().map_err(failed)?;
        let values = match &used.values {
            None if used.chart.path.is_empty() => values.clone(),
            None => Value::Null,
            Some(template) => renderer.value(template).map_err(failed)?,
        };
        if let Some(template) = used.values.as_ref().filter(|_| !values.is_object() && !values.is_null()) {
            return Err(Error::failed(format!("{template}: a chart's values must be a map, such as `replicas: 3`")));
        }
        Ok(Build::Chart {
            path: used.chart.path.clone(),
            content_digest: used.chart.content_digest.clone(),
            release: checked_release_name(release.as_deref().unwrap_or(input.release_name()))?,
            namespace: super::namespace(package, input).to_owned(),
            values: if values.is_null() { Value::Object(<_>::default()) } else { values },
        })
    };
    let kustomizations = package.kustomizations.iter().map(|kustomization| {
        let (path, content_digest) = (kustomization.path.clone(), kustomization.content_digest.clone());
        Ok(Build::Kustomization { path, content_digest })
    });
    package.charts.iter().map(chart).chain(kustomizations).collect()
}

fn checked_release_name(name: &str) -> Result<String, Error> {
    let is_valid = name.split('.').all(|label| is_word(label, "-")) && name == name.to_lowercase();
    if is_valid && name.len() <= MAX_RELEASE_NAME {
        return Ok(name.to_owned());
    }
    let message = format!(
        "{name:?} cannot name a Helm release, which takes at most {MAX_RELEASE_NAME} lower-case letters, digits, \
         dashes and dots; rename the parent, or set spec.releaseName"
    );
    Err(Error::new(ErrorKind::InvalidValues, [message]))
}

/// Helm's rule for one file of values over another. A null stays, so that it deletes the chart's default as well.
pub(super) fn merge_values(values: &mut Value, layer: &Value) {
    match (values, layer) {
        (Value::Object(values), Value::Object(layer)) => {
            layer.iter().for_each(|(key, item)| merge_values(values.entry(key).or_insert(Value::Null), item));
        }
        (values, _) => values.clone_from(layer),
    }
}
