//! Reads the Secrets and ConfigMaps of `valuesFrom`.

use std::sync::Arc;

use base64::prelude::*;
use serde_json::Value;

use crate::api::parent::{ValuesKind, ValuesSource};
use crate::cluster::{Cluster, Resource};
use crate::manifest::{self, Object, ObjectId, Usage};
use crate::status::mask::Mask;
use crate::status::{Obstacle, Reason};

#[derive(Clone, Debug)]
pub(crate) struct ValuesError {
    pub obstacle: Obstacle,
    /// The read itself failed. That can end with no change to the object, so it must be retried.
    pub is_read_failure: bool,
}

pub(crate) fn resource(kind: ValuesKind) -> Arc<Resource> {
    match kind {
        ValuesKind::Secret => Resource::known("v1", "Secret", "secrets"),
        ValuesKind::ConfigMap => Resource::known("v1", "ConfigMap", "configmaps"),
    }
}

pub(crate) fn id_of(parent: &ObjectId, source: &ValuesSource) -> ObjectId {
    resource(source.kind).kind.named(source.namespace.as_deref().unwrap_or(&parent.namespace), &source.name)
}

#[derive(Clone, Default)]
pub(crate) struct ValuesFrom {
    /// One map of values for each source.
    pub layers: Vec<Value>,
    /// Only those who may read a Secret know its uid. In a digest of the values, it keeps others from guessing them.
    pub secret_uids: Vec<String>,
}

/// What Secrets hold is added to `mask`, even if a later source fails.
pub(crate) async fn read_all(
    cluster: &Cluster,
    parent: &ObjectId,
    sources: &[ValuesSource],
    mask: &mut Mask,
) -> Result<ValuesFrom, ValuesError> {
    let (mut all, mut usage) = (ValuesFrom::default(), Usage::default());
    for source in sources {
        let layer = read(cluster, parent, source, mask, &mut usage, &mut all.secret_uids).await?;
        all.layers.push(layer);
    }
    Ok(all)
}

async fn read(
    cluster: &Cluster,
    parent: &ObjectId,
    source: &ValuesSource,
    mask: &mut Mask,
    usage: &mut Usage,
    secret_uids: &mut Vec<String>,
) -> Result<Value, ValuesError> {
    let id = id_of(parent, source);
    let key = source.key.as_deref().unwrap_or("values.yaml");
    let error = |reason, why: &str| ValuesError {
        obstacle: Obstacle::new(reason, format!("valuesFrom: {id}: {why}")),
        is_read_failure: false,
    };
    if id.namespace.is_empty() {
        return Err(error(Reason::InvalidValues, "a cluster-scoped parent must give its namespace"));
    }
    let object = cluster.read(&resource(source.kind), &id.namespace, &id.name).await.map_err(|failure| {
        // Short of a missing right nothing is known to be wrong, so the previous status may stand for a moment.
        let reason = if failure.code() == Some(403) { Reason::SourceNotReady } else { Reason::AwaitingStatus };
        ValuesError { is_read_failure: true, ..error(reason, &failure.to_string()) }
    })?;
    let object = object.ok_or_else(|| error(Reason::SourceNotReady, "does not exist; create it"))?;
    let stored = (object["data"][key].as_str())
        .ok_or_else(|| error(Reason::SourceNotReady, &format!("has no key {key}; add it, or name another in `key`")))?;
    let bytes = match source.kind {
        ValuesKind::Secret => BASE64_STANDARD.decode(stored).unwrap_or_default(),
        ValuesKind::ConfigMap => stored.into(),
    };
    let values = (manifest::text(key, &bytes).and_then(|text| manifest::read_value_counted(key, text, usage)))
        .map_err(|problem| error(Reason::InvalidValues, &problem.to_string()))?;
    if source.kind == ValuesKind::Secret {
        mask.add_values(&values);
        secret_uids.push(object.meta("uid").to_owned());
    }
    match values {
        Value::Null => Ok(Value::Object(<_>::default())),
        Value::Object(_) => Ok(values),
        _ => Err(error(Reason::InvalidValues, &format!("{key} is not a map; write the values as `name: value`"))),
    }
}
