//! As much of an API server, a garbage collector and a kubelet as the core can tell from the real ones.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::package::BAD_IMAGE;
use crate::manifest::{Object, ObjectId};
use crate::reconcile::{ErrorKind, RequestError};

/// A state of an object. None once it is deleted.
#[derive(Clone)]
pub(super) struct Event {
    pub version: u64,
    pub id: ObjectId,
    pub object: Option<Arc<Value>>,
}

#[derive(Default)]
pub(super) struct ApiServer {
    pub objects: BTreeMap<ObjectId, Arc<Value>>,
    pub events: Vec<Event>,
}

pub(super) fn error(kind: ErrorKind) -> RequestError {
    RequestError { message: format!("{kind:?}"), kind }
}

impl ApiServer {
    pub fn version(&self) -> u64 {
        // A create-only apply carries version 1, which no object may have.
        self.events.len() as u64 + 1
    }

    /// Stores an object, whoever wrote it.
    pub fn put(&mut self, mut object: Value) -> Arc<Value> {
        let (id, version) = (object.id(), self.version() + 1);
        let before = self.objects.get(&id).map_or(&Value::Null, |before| &**before);
        let generation = before.generation().unwrap_or(0) + i64::from(before["spec"] != object["spec"]);
        let uid = before["metadata"]["uid"].as_str().map_or(version.to_string(), str::to_owned);
        object["metadata"]["generation"] = generation.into();
        object.set_meta("uid", &uid);
        object.set_meta("resourceVersion", &version.to_string());
        let object = Arc::new(object);
        self.objects.insert(id.clone(), object.clone());
        self.events.push(Event { version, id, object: Some(object.clone()) });
        object
    }

    pub fn edit(&mut self, id: &ObjectId, edit: impl FnOnce(&mut Value)) {
        if let Some(mut object) = self.objects.get(id).map(|object| Value::clone(object)) {
            edit(&mut object);
            self.put(object);
        }
    }

    /// Deletes an object and all that it owns, and returns them.
    pub fn remove(&mut self, id: &ObjectId) -> Vec<Arc<Value>> {
        let Some(object) = self.objects.remove(id) else { return Vec::new() };
        self.events.push(Event { version: self.version() + 1, id: id.clone(), object: None });
        let is_dependent = |other: &Value| other["metadata"]["ownerReferences"][0]["uid"] == object.meta("uid");
        let dependents = Vec::from_iter(self.objects.values().filter(|other| is_dependent(other)).map(|it| it.id()));
        dependents.iter().flat_map(|id| self.remove(id)).chain([object.clone()]).collect()
    }

    /// The object, if it is still at the version that a request names.
    pub fn check_version(&self, id: &ObjectId, request: &Value) -> Result<Arc<Value>, RequestError> {
        let live = self.objects.get(id).ok_or(error(ErrorKind::NotFound))?;
        let is_same = live.meta("resourceVersion") == request.meta("resourceVersion");
        is_same.then(|| live.clone()).ok_or(error(ErrorKind::Conflict))
    }

    pub fn apply(&mut self, body: &Value) -> Result<Arc<Value>, RequestError> {
        let mut object = match self.check_version(&body.id(), body) {
            Ok(live) if live["immutable"] == true && live["data"] != body["data"] => {
                return Err(error(ErrorKind::Immutable(vec!["data".to_owned()])));
            }
            Ok(live) => Value::clone(&live),
            Err(error) if error.kind == ErrorKind::NotFound && body.meta("uid").is_empty() => {
                json!({"status": {"phase": "Pending"}})
            }
            Err(_) => return Err(error(ErrorKind::Conflict)),
        };
        json_patch::merge(&mut object, body);
        object["metadata"]["managedFields"] =
            json!([{"manager": "rollcall", "operation": "Apply", "fieldsV1": fields(body)}]);
        Ok(self.put(object))
    }

    pub fn patch(&mut self, id: &ObjectId, patch: &Value) -> Result<Arc<Value>, RequestError> {
        let mut object = Value::clone(&*self.check_version(id, patch)?);
        json_patch::merge(&mut object, patch);
        for label in patch["metadata"]["labels"].as_object().into_iter().flat_map(|labels| labels.keys()) {
            disown(&mut object, &["metadata", "labels"], label);
        }
        Ok(self.put(object))
    }

    /// Another writer changes a field, and so takes it out of Rollcall's managed fields.
    pub fn overwrite(&mut self, id: &ObjectId, path: &[&str], key: &str, value: Value) {
        self.edit(id, |object| {
            object.map_at(path).insert(key.to_owned(), value);
            object.map_at(path).retain(|_, value| !value.is_null());
            disown(object, path, key);
        });
    }

    /// Every workload reports on its present spec, and every Job completes. Returns the workloads that are ready.
    pub fn run_pods(&mut self) -> Vec<Arc<Value>> {
        let mut ready = Vec::new();
        for live in Vec::from_iter(self.objects.values().cloned()) {
            let up = i64::from(live["spec"]["image"] != BAD_IMAGE);
            let status = match live.kind() {
                "Job" => json!({"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]}),
                "ReplicaSet" => json!({
                    "observedGeneration": live.generation(), "replicas": 1, "fullyLabeledReplicas": 1,
                    "readyReplicas": up, "availableReplicas": up,
                }),
                _ => continue,
            };
            if live["status"] != status {
                self.edit(&live.id(), |object| object["status"] = status);
            }
            ready.extend((up == 1).then_some(live));
        }
        ready
    }
}

fn disown(object: &mut Value, path: &[&str], key: &str) {
    let pointer = path.iter().map(|field| format!("/f:{field}")).collect::<String>();
    if let Some(owned) = object.pointer_mut(&format!("/metadata/managedFields/0/fieldsV1{pointer}")) {
        owned.map_at(&[]).remove(&format!("f:{key}"));
    }
}

/// The managed fields of an apply.
fn fields(value: &Value) -> Value {
    let entries = value.as_object().into_iter().flatten();
    Value::Object(entries.map(|(name, value)| (format!("f:{name}"), fields(value))).collect())
}
