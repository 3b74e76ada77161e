//! What a render takes from the cluster: generated values, its own children's fields, and the cluster's version.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Error, Input, restart};
use crate::api::repeat::ObservedField;
use crate::manifest::policy::{BEFORE_HOOKS, KEEP, ROTATED, WAVE};
use crate::manifest::{GroupKind, Manifest, Object, ObjectId, policy};
use crate::package::generated::Generator;
use crate::package::{Package, child_templates};

/// Stands for a value that is not known.
pub(super) const PLACEHOLDER: &str = "placeholder";
/// The key in the generated Secret that holds the salt of [`restart`]'s digests.
pub(crate) const SALT: &str = "restart.salt";
/// Each field of a generated certificate, with how its key in the Secret ends.
pub(crate) const CERTIFICATE_FIELDS: [(&str, &str); 3] = [("ca", ".ca.crt"), ("cert", ".crt"), ("key", ".key")];

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct FromCluster {
    /// False for the offline commands, which get placeholders where the controller would wait.
    pub is_live: bool,
    /// None if nothing has been generated, as offline.
    pub generated: Option<Generated>,
    /// Shaped like `status.observedState`.
    pub observed: Value,
    /// The contents of the Secrets and ConfigMaps that are only watched, by their encoded ids. Null if there is none.
    pub watched: BTreeMap<String, Value>,
    pub cluster: Option<ClusterFacts>,
}

/// What the Secret of generated values is to hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Generated {
    pub data: BTreeMap<String, String>,
    /// By the value's name, the request for a rotation that it was made for.
    pub rotations: BTreeMap<String, String>,
    /// Templates see none of it until then, so that no child ever gets a value that a crash could lose.
    pub is_stored: bool,
}

/// What templates see as `cluster`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ClusterFacts {
    pub version: String,
    /// Such as `v1` and `apps/v1`.
    pub apis: Vec<String>,
}

/// For the offline commands.
impl Default for ClusterFacts {
    fn default() -> Self {
        let apis = "v1 admissionregistration.k8s.io/v1 apiextensions.k8s.io/v1 apps/v1 autoscaling/v2 batch/v1 \
            networking.k8s.io/v1 policy/v1 rbac.authorization.k8s.io/v1 storage.k8s.io/v1";
        Self { version: "v1.34.0".to_owned(), apis: apis.split_whitespace().map(str::to_owned).collect() }
    }
}

/// What must be read from the cluster before a render.
#[derive(Clone, Debug, Default)]
pub(crate) struct Needs {
    /// The Secret of generated values, if there are any.
    pub secret: Option<ObjectId>,
    pub generated: Vec<(String, Generator)>,
    /// Whether a workload may ask to be restarted when its configuration changes.
    pub salt: bool,
    /// The fields that a template reads.
    pub observed: Vec<ObservedField>,
    pub cluster: bool,
}

/// Whether [`needs`] finds anything. This costs no render.
pub(crate) fn has_needs(package: &Package, input: &Input) -> bool {
    package.reads_cluster || restart::may_be_asked(package, input)
}

pub(crate) fn needs(package: &Package, input: &Input) -> Result<Needs, Error> {
    super::check_input(package, input)?;
    let renderer = super::renderer(package, input, &super::values(package, input)?);
    let (mut generated, mut observed) = (package.generated.clone(), package.observed_state.clone());
    let names = generated.iter_mut().flat_map(|(name, generator)| generator.templates(name));
    for (name, text) in names.chain(child_templates(&mut [], &mut observed)) {
        *text = renderer.text(&name).map_err(|error| Error::of_templates(vec![error]))?;
    }
    observed.retain(|rule| package.templates.any_reads("observed", &rule.field));
    let salt = restart::may_be_asked(package, input);
    let secret = (salt || !generated.is_empty()).then(|| secret_id(package, input));
    Ok(Needs { secret, generated, salt, observed, cluster: package.reads_cluster_facts() })
}

fn secret_id(package: &Package, input: &Input) -> ObjectId {
    GroupKind::new("", "Secret").named(super::namespace(package, input), &secret_name(&input.parent.name))
}

pub(crate) fn secret_name(parent: &str) -> String {
    format!("{parent}-generated")
}

impl FromCluster {
    /// Adds a Secret or a ConfigMap that is only watched.
    pub fn watch(&mut self, id: &ObjectId, live: Option<&Value>) {
        let data = live.map(|live| json!({"data": live["data"], "binaryData": live["binaryData"]}));
        self.watched.insert(id.encode(), data.into());
    }

    /// The data that templates may see.
    pub(super) fn stored(&self) -> Option<&BTreeMap<String, String>> {
        self.generated.as_ref().filter(|generated| generated.is_stored).map(|generated| &generated.data)
    }

    pub(super) fn field(&self, field: &str) -> &Value {
        field.split('.').fold(&self.observed, |value, key| &value[key])
    }

    /// Fails if someone has given a field that the package does not observe.
    pub fn check_observed(&self, package: &Package) -> Result<(), Error> {
        let mut unchecked = vec![(String::new(), &self.observed)];
        while let Some((path, value)) = unchecked.pop() {
            match value {
                _ if package.observed_state.iter().any(|rule| rule.field == path) => {}
                Value::Object(map) => {
                    let within = if path.is_empty() { path } else { path + "." };
                    unchecked.extend(map.iter().map(|(key, value)| (format!("{within}{key}"), value)));
                }
                Value::Null => {}
                _ => {
                    return Err(Error::failed(format!(
                        "observed.{path} is given, but is no field of observedState in rollcall.yaml"
                    )));
                }
            }
        }
        Ok(())
    }

    /// The names that templates see. With `placeholders`, no field is missing.
    pub(super) fn variables(&self, package: &Package, placeholders: bool) -> Vec<(&'static str, Value)> {
        let mut variables = Vec::new();
        if !package.observed_state.is_empty() {
            let mut observed = json!({});
            for ObservedField { field, .. } in &package.observed_state {
                let keys = Vec::from_iter(field.split('.'));
                let Some((last, outer)) = keys.split_last() else { continue };
                // The maps around a missing field exist, so that `default` works on it.
                let (map, known) = (observed.map_at(outer), Some(self.field(field)).filter(|it| !it.is_null()));
                map.extend(known.cloned().or(placeholders.then(|| PLACEHOLDER.into())).map(|it| ((*last).into(), it)));
            }
            variables.push(("observed", observed));
        }
        if !package.generated.is_empty() {
            let offline = placeholder_data(package);
            let data = self.stored().or(Some(&offline).filter(|_| placeholders || !self.is_live));
            variables.push(("generated", data.map_or(json!({}), |data| generated_variable(package, data))));
        }
        if package.reads_cluster_facts() {
            variables.push(("cluster", json!(self.cluster.clone().unwrap_or_default())));
        }
        variables
    }
}

fn generated_variable(package: &Package, data: &BTreeMap<String, String>) -> Value {
    let value = |(name, generator): &(String, Generator)| match generator {
        Generator::Text { .. } => json!(data.get(name)),
        Generator::Certificate { .. } => {
            CERTIFICATE_FIELDS.iter().map(|(field, end)| (*field, json!(data.get(&format!("{name}{end}"))))).collect()
        }
    };
    package.generated.iter().map(|entry| (entry.0.clone(), value(entry))).collect()
}

fn placeholder_data(package: &Package) -> BTreeMap<String, String> {
    let keys = |(name, generator): &(String, Generator)| match generator {
        Generator::Text { .. } => vec![name.clone()],
        Generator::Certificate { .. } => CERTIFICATE_FIELDS.map(|(_, end)| format!("{name}{end}")).into(),
    };
    package.generated.iter().flat_map(keys).map(|key| (key.clone(), format!("{PLACEHOLDER}-{key}"))).collect()
}

/// The Secret of generated values, if the render has one. It goes before all of `objects` but its Namespace.
pub(super) fn generated_secret(package: &Package, input: &Input, objects: &[Manifest]) -> Option<Manifest> {
    let salt = restart::may_be_asked(package, input).then(|| (SALT.to_owned(), PLACEHOLDER.to_owned()));
    let offline = || Generated { data: placeholder_data(package).into_iter().chain(salt).collect(), ..<_>::default() };
    let Generated { data, rotations, .. } = input.from_cluster.generated.clone().unwrap_or_else(offline);
    data.first_key_value()?;

    let ObjectId { namespace, name, .. } = secret_id(package, input);
    let metadata = json!({"name": name, "namespace": namespace, "annotations": {KEEP: "true"}});
    let mut object = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
    let objects = || objects.iter().map(|manifest| &manifest.object);
    let own_namespace = objects().find(|object| object.is("", "Namespace") && object.name() == namespace);
    let wave = own_namespace.map(policy::wave).or(objects().map(policy::wave).min()).filter(|wave| *wave != 0);
    wave.inspect(|wave| object.set_annotation(WAVE, &wave.to_string()));
    if !rotations.is_empty() {
        object.set_annotation(ROTATED, &json!(rotations).to_string());
    }
    if !package.charts.is_empty() {
        object.set_annotation(BEFORE_HOOKS, "true");
    }
    Some(Manifest { object, file: "generated".to_owned(), line: 1 })
}
