//! Upgrades, pruning, drift, deletion and tenants: a lifecycle that destroys nothing.

mod cascade;
mod deadlocks;
mod deletion;
mod drift;
mod immutable;
mod inputs;
mod marks;
mod order;
mod ownership;
mod pruning;
mod restart;
mod rights;
mod settings;
mod stateful_sets;

use serde_json::{Value, json};

use crate::support::parent::Parent;
use crate::support::scene::Scene;
use crate::support::world::is_write;

const PART_OF: &str = "applyset.kubernetes.io/part-of";
const OWNER: &str = "rollcall.dev/owner";
const KINDS: &str = "applyset.kubernetes.io/contains-group-kinds";
const HOLD: &str = "example.com/hold";

/// A document for the functions of `scene` to annotate. `body` is YAML at the top level.
fn object(api_version: &str, kind: &str, name: &str, body: &str) -> String {
    format!("---\napiVersion: {api_version}\nkind: {kind}\nmetadata:\n  name: {name}\n{body}\n")
}

fn claim(name: &str, mode: &str) -> String {
    let spec = format!("spec: {{accessModes: [{mode}], resources: {{requests: {{storage: 1Gi}}}}}}");
    object("v1", "PersistentVolumeClaim", name, &spec)
}

fn service(name: &str) -> String {
    object("v1", "Service", name, "spec: {selector: {app: web}, ports: [{name: http, port: 80}]}")
}

/// Template text that is left out once the value `drop` is true.
fn droppable(documents: &str) -> String {
    format!("{{% if not values.drop %}}\n{documents}{{% endif %}}\n")
}

fn uid(object: &Value) -> Value {
    object["metadata"]["uid"].clone()
}

fn is_member(object: &Value) -> bool {
    object["metadata"]["labels"][PART_OF].is_string()
}

fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

impl<'a> Scene<'a> {
    fn template(&self, text: &str) {
        self.bundle(&[("all.yaml.tera", text)]);
    }

    /// A release of this template, once it is Ready.
    #[track_caller]
    fn installed(&self, template: &str, spec: Value) -> Parent<'a> {
        self.template(template);
        let parent = self.release(spec);
        parent.ready();
        parent
    }

    /// The `value` of a ConfigMap.
    #[track_caller]
    fn value(&self, name: &str) -> Value {
        self.find("ConfigMap", name)["data"]["value"].clone()
    }

    fn set_value(&self, name: &str, value: &str) {
        self.patch("ConfigMap", name, json!({"data": {"value": value}}));
    }

    #[track_caller]
    fn until_value(&self, name: &str, value: &str) {
        self.find_where("ConfigMap", name, |map| map["data"]["value"] == value);
    }

    /// Puts a finalizer on an object, or takes it off.
    fn hold(&self, kind: &str, name: &str, hold: bool) {
        self.patch(kind, name, json!({"metadata": {"finalizers": hold.then_some([HOLD])}}));
    }

    fn pod_uids(&self) -> Vec<Value> {
        self.list("Pod").iter().map(uid).collect()
    }

    /// How many writes to objects of this name Rollcall has tried.
    fn writes_to(&self, name: &str) -> usize {
        self.requests().iter().filter(|request| is_write(request) && request.name == name).count()
    }

    /// Creates or changes the account `deployer`, which may use these verbs on ConfigMaps and Secrets.
    fn deployer(&self, verbs: &str) {
        let rbac = "rbac.authorization.k8s.io/v1";
        let rules = format!("rules: [{{apiGroups: [''], resources: [configmaps, secrets], verbs: [{verbs}]}}]");
        let binding = "roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: deployer}
subjects: [{kind: ServiceAccount, name: deployer}]";
        self.apply(
            &(object("v1", "ServiceAccount", "deployer", "")
                + &object(rbac, "Role", "deployer", &rules)
                + &object(rbac, "RoleBinding", "deployer", binding)),
        );
    }
}
