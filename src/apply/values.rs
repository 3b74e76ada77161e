//! Reads the objects of `valuesFrom`.

use std::sync::Arc;

use base64::prelude::*;
use serde_json::Value;

use crate::api::parent::ValuesSource;
use crate::cluster::{self, Cluster, Discovery, Resource};
use crate::health::Expression;
use crate::manifest::{self, GroupKind, Object, ObjectId, Usage};
use crate::reconcile::Parent;
use crate::status::mask::Mask;
use crate::status::{Obstacle, Reason};

const DEFAULT_KEY: &str = "values.yaml";

#[derive(Clone, Debug)]
pub(crate) struct ValuesError {
    pub obstacle: Obstacle,
    /// No change to the object need tell of its end, so it must be retried.
    pub is_read_failure: bool,
}

#[derive(Clone, Default)]
pub(crate) struct ValuesFrom {
    /// One map of values for each source.
    pub layers: Vec<Value>,
    /// Only those who may read a Secret know its uid. In a digest of the values, it keeps others from guessing them.
    pub secret_uids: Vec<String>,
    /// Whether an optional source is of a kind that is not served, and so cannot be watched.
    pub lacks_a_kind: bool,
}

pub(crate) struct ValuesReader<'a> {
    /// The client with the parent's rights.
    pub client: &'a Cluster,
    pub discovery: &'a Discovery,
    pub parent: &'a Parent,
}

fn error(id: &ObjectId, reason: Reason, why: &str) -> ValuesError {
    ValuesError { obstacle: Obstacle::new(reason, format!("valuesFrom: {id}: {why}")), is_read_failure: false }
}

fn read_failure(id: &ObjectId, failure: &cluster::Error) -> ValuesError {
    // Short of a missing right nothing is known to be wrong, so the previous status may stand for a moment.
    let reason = if failure.code() == Some(403) { Reason::SourceNotReady } else { Reason::AwaitingStatus };
    ValuesError { is_read_failure: true, ..error(id, reason, &failure.to_string()) }
}

impl ValuesReader<'_> {
    /// What Secrets hold is added to `mask`, even if a later source fails. `watch` is called before each read.
    pub async fn read_all(
        &self,
        sources: &[ValuesSource],
        mask: &mut Mask,
        mut watch: impl FnMut(&Arc<Resource>, &ObjectId),
    ) -> Result<ValuesFrom, ValuesError> {
        let (mut all, mut usage) = (ValuesFrom::default(), Usage::default());
        for source in sources {
            let Some((resource, id)) = self.locate(source).await? else {
                all.lacks_a_kind = true;
                continue;
            };
            watch(&resource, &id);
            let object = self.client.read(&resource, &id.namespace, &id.name).await;
            let object = object.map_err(|failure| read_failure(&id, &failure))?;
            let found = object.as_ref().ok_or(Absent::Object).and_then(|object| extract(source, object, &mut usage));
            match found {
                Ok(value) => {
                    if let Some(secret) = object.filter(|object| object.is("", "Secret")) {
                        mask.add_values(&value);
                        all.secret_uids.push(secret.meta("uid").to_owned());
                    }
                    all.layers.push(nest(source, value).map_err(|why| error(&id, Reason::InvalidValues, &why))?);
                }
                Err(Absent::Invalid(why)) => return Err(error(&id, Reason::InvalidValues, &why)),
                Err(_) if source.optional => {}
                Err(Absent::Object) => return Err(error(&id, Reason::SourceNotReady, "does not exist; create it")),
                Err(Absent::Field(why)) => return Err(error(&id, Reason::SourceNotReady, &why)),
            }
        }
        Ok(all)
    }

    /// None for an optional source whose kind is not served.
    async fn locate(&self, source: &ValuesSource) -> Result<Option<(Arc<Resource>, ObjectId)>, ValuesError> {
        let (api_version, parent) = (source.api_version.as_deref().unwrap_or("v1"), self.parent);
        let namespace = source.namespace.as_deref().unwrap_or(&parent.id().namespace);
        let mut id = GroupKind::of(api_version, &source.kind).named(namespace, &source.name);
        let resource = match (api_version, source.kind.as_str()) {
            ("v1", "Secret") => Some(Resource::secrets()),
            ("v1", "ConfigMap") => Some(Resource::known("v1", "ConfigMap", "configmaps")),
            (_, kind) => self.discovery.resolve(api_version, kind).await.map_err(|it| read_failure(&id, &it))?,
        };
        let Some(resource) = resource else {
            let why = format!(
                "the cluster does not serve this kind in {api_version}; install its CRD, or correct the apiVersion"
            );
            let unserved = ValuesError { is_read_failure: true, ..error(&id, Reason::SourceNotReady, &why) };
            return if source.optional { Ok(None) } else { Err(unserved) };
        };
        if !resource.namespaced {
            id.namespace.clear();
        } else if id.namespace.is_empty() {
            return Err(error(&id, Reason::InvalidValues, "a cluster-scoped parent must give its namespace"));
        }
        // Before the read, so that a tenant cannot even learn whether it exists.
        let refused = |why| ValuesError {
            obstacle: Obstacle::new(Reason::Forbidden, format!("valuesFrom: {why}")),
            is_read_failure: false,
        };
        parent.check_reach(&id).map_err(refused)?;
        Ok(Some((resource, id)))
    }
}

/// Why a source gives no value.
#[derive(Debug, PartialEq)]
enum Absent {
    Object,
    Field(String),
    /// Not even `optional` excuses this.
    Invalid(String),
}

fn extract(source: &ValuesSource, object: &Value, usage: &mut Usage) -> Result<Value, Absent> {
    let (is_secret, invalid) = (object.is("", "Secret"), |why: &str| Absent::Invalid(why.to_owned()));
    match (&source.value, &source.key) {
        (Some(_), Some(_)) => Err(invalid("has both `key` and `value`; remove one")),
        (Some(text), None) => {
            let expression = Expression::compile(text).map_err(|error| invalid(&format!("value: {error}")))?;
            // An error may quote what it could not compute with.
            let hide = |error: String| if is_secret { "it fails on this Secret".to_owned() } else { error };
            let value = expression
                .evaluate(object)
                .map_err(|it| invalid(&format!("value `{text}`: {}", hide(it.to_string()))))?;
            value.ok_or_else(|| {
                Absent::Field(format!("has no `{text}` yet; wait for it, correct it, or set `optional`"))
            })
        }
        (None, _) if !is_secret && !object.is("", "ConfigMap") => {
            Err(invalid("needs `value`, such as `value: spec.clusterIP`, to say what to read"))
        }
        (None, key) => {
            let key = key.as_deref().unwrap_or(DEFAULT_KEY);
            let missing = || Absent::Field(format!("has no key {key}; add it, or name another in `key`"));
            let stored = object["data"][key].as_str().ok_or_else(missing)?;
            let bytes = if is_secret { BASE64_STANDARD.decode(stored).unwrap_or_default() } else { stored.into() };
            if source.target_path.is_some() {
                return String::from_utf8(bytes)
                    .map(Value::from)
                    .map_err(|_| invalid(&format!("{key} is not UTF-8 text")));
            }
            let values = manifest::text(key, &bytes).and_then(|text| manifest::read_value_counted(key, text, usage));
            values.map_err(|problem| invalid(&problem.to_string()))
        }
    }
}

/// The map of values that a source's value makes.
fn nest(source: &ValuesSource, value: Value) -> Result<Value, String> {
    let Some(path) = &source.target_path else {
        let what = source.value.as_deref().or(source.key.as_deref()).unwrap_or(DEFAULT_KEY);
        return match value {
            Value::Null => Ok(Value::Object(<_>::default())),
            Value::Object(_) => Ok(value),
            _ => Err(format!("{what} is not a map; write the values as `name: value`, or give `targetPath`")),
        };
    };
    // As in Helm's --set, a backslash makes a dot part of a key.
    let keys = Vec::from_iter(path.replace("\\.", "\0").split('.').map(|key| key.replace('\0', ".")));
    if keys.iter().any(|key| key.is_empty() || key.contains('[')) || keys.len() > 32 {
        return Err(format!("targetPath {path:?} is not a path of up to 32 keys, such as db.password"));
    }
    Ok(keys.into_iter().rfold(value, |inner, key| Value::from_iter([(key, inner)])))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn a_source_gives_a_document_one_key_or_an_expression_s_value() {
        let secret = "{apiVersion: v1, kind: Secret, data: {pin: MDEyMwo=, values.yaml: YTogMQ==}}";
        let service = "{apiVersion: v1, kind: Service, spec: {ports: [{port: 80}], selector: {app: a}}}";
        for (object, source, expected) in [
            (secret, "", Ok("{a: 1}")),
            (secret, "key: pin, targetPath: 'db.a\\.b'", Ok("{db: {a.b: \"0123\\n\"}}")),
            (service, "value: 'spec.ports[0].port', targetPath: port", Ok("{port: 80}")),
            (service, "value: spec.selector", Ok("{app: a}")),
            (secret, "key: pin", Err("give `targetPath`")),
            (secret, "key: none, targetPath: a", Err("Field(\"has no key none")),
            (secret, "value: 'int(data.pin)', targetPath: a", Err("it fails on this Secret")),
            (service, "value: spec.clusterIP, targetPath: a", Err("Field(\"has no `spec.clusterIP` yet")),
            (service, "value: 'spec.(', targetPath: a", Err("Invalid(\"value: ")),
            (service, "", Err("needs `value`")),
            (service, "value: spec, targetPath: 'a[0]'", Err("is not a path")),
        ] {
            let source: ValuesSource = manifest::decode(&yaml(&format!("{{kind: K, name: a, {source}}}"))).unwrap();
            let found = extract(&source, &yaml(object), &mut Usage::default()).map_err(|why| format!("{why:?}"));
            match (found.and_then(|value| nest(&source, value)), expected) {
                (Err(found), Err(expected)) => assert!(found.contains(expected), "{found}"),
                (found, expected) => assert_eq!(found.ok(), expected.ok().map(yaml), "{source:?}"),
            }
        }
    }
}
