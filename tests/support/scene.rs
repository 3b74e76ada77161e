//! One test's corner of a world: a namespace and a bundle of one name.

use rollcall::sandbox::Request;
use serde_json::{Value, json};

use super::parent::Parent;
use super::world::{World, eventually, until};

pub const API: &str = "/apis/rollcall.dev/v1alpha1";

/// When dropped, it fails the test if one of its releases broke an invariant or made the shared controller panic.
pub struct Scene<'a> {
    pub world: &'a World,
    pub name: String,
}

impl Drop for Scene<'_> {
    fn drop(&mut self) {
        self.world.checks.end_scene(self.world, &self.name);
    }
}

impl Scene<'static> {
    /// In the shared world. `name` must be no other test's.
    pub fn new(name: &str) -> Self {
        Self::within(World::shared(), name)
    }
}

impl<'a> Scene<'a> {
    pub fn within(world: &'a World, name: &str) -> Self {
        world.request("POST", "/api/v1/namespaces", &json!({"metadata": {"name": name}})).unwrap();
        world.checks.start_scene(name);
        let scene = Self { world, name: name.to_owned() };
        scene.find("ServiceAccount", "default");
        scene
    }

    /// Creates or replaces the scene's bundle, which lends its namespace everything that a tenant can have.
    pub fn bundle(&self, files: &[(&str, &str)]) {
        let files: serde_json::Map<_, _> =
            files.iter().map(|(path, text)| ((*path).to_owned(), (*text).into())).collect();
        let tenants = json!({"namespaces": [self.name], "allow": ["patches", "imageRegistry", "valuesFrom", "adopt"]});
        self.bundle_with(&self.name, json!({"source": {"files": files}, "tenants": tenants}));
    }

    /// Creates or replaces any bundle, and waits until the API server has it.
    pub fn bundle_with(&self, name: &str, spec: Value) {
        let bundle = json!({"apiVersion": "rollcall.dev/v1alpha1", "kind": "AddonBundle", "metadata": {"name": name}, "spec": spec});
        self.world.apply(&bundle.to_string());
    }

    /// Waits until the condition of the scene's bundle has this reason at its generation, and returns the bundle.
    #[track_caller]
    pub fn bundle_reason(&self, condition: &str, reason: &str) -> Value {
        eventually(&format!("the bundle's {condition} to say {reason}"), || {
            self.world.get(&format!("{API}/addonbundles/{}", self.name)).filter(|bundle| {
                let found = super::parent::condition(bundle, condition);
                found["reason"] == reason && found["observedGeneration"] == bundle["metadata"]["generation"]
            })
        })
    }

    /// An AddonRelease called `app`, of the scene's bundle unless `spec` names another.
    pub fn release(&self, spec: Value) -> Parent<'a> {
        self.release_named("app", spec)
    }

    pub fn release_named(&self, name: &str, spec: Value) -> Parent<'a> {
        self.create_parent(&format!("{API}/namespaces/{}/addonreleases", self.name), "AddonRelease", name, spec)
    }

    /// A ClusterAddonRelease of the scene's name, whose children go to the scene's namespace unless `spec` says otherwise.
    pub fn cluster_release(&self, mut spec: Value) -> Parent<'a> {
        spec.as_object_mut().unwrap().entry("targetNamespace").or_insert(self.name.as_str().into());
        self.create_parent(&format!("{API}/clusteraddonreleases"), "ClusterAddonRelease", &self.name, spec)
    }

    fn create_parent(&self, collection: &str, kind: &str, name: &str, mut spec: Value) -> Parent<'a> {
        spec.as_object_mut().unwrap().entry("bundle").or_insert(self.name.as_str().into());
        let object =
            json!({"apiVersion": "rollcall.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        Parent::create(self.world, collection, &object)
    }

    /// `kind` is a built-in kind, or `Kind.group` for a namespaced custom kind at v1. An empty name gives the list.
    pub fn path(&self, kind: &str, name: &str) -> String {
        let (kind, custom_group) = kind.split_once('.').unwrap_or((kind, ""));
        let group = match kind {
            _ if !custom_group.is_empty() => custom_group,
            "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet" => "apps",
            "Job" => "batch",
            "HorizontalPodAutoscaler" => "autoscaling",
            "Role" | "RoleBinding" | "ClusterRole" | "ClusterRoleBinding" => "rbac.authorization.k8s.io",
            "CustomResourceDefinition" => "apiextensions.k8s.io",
            "ValidatingWebhookConfiguration" => "admissionregistration.k8s.io",
            "Lease" => "coordination.k8s.io",
            _ => "",
        };
        let cluster_scoped = kind.starts_with("Cluster")
            || matches!(
                kind,
                "Namespace" | "PersistentVolume" | "CustomResourceDefinition" | "ValidatingWebhookConfiguration"
            );
        let root = if group.is_empty() { "/api/v1".to_owned() } else { format!("/apis/{group}/v1") };
        let namespace = if cluster_scoped { String::new() } else { format!("/namespaces/{}", self.name) };
        let path = format!("{root}{namespace}/{}s/{name}", kind.to_lowercase().trim_end_matches('s'));
        path.trim_end_matches('/').to_owned()
    }

    pub fn get(&self, kind: &str, name: &str) -> Option<Value> {
        self.world.get(&self.path(kind, name))
    }

    pub fn list(&self, kind: &str) -> Vec<Value> {
        self.get(kind, "").unwrap()["items"].as_array().unwrap().clone()
    }

    /// Waits for the object.
    #[track_caller]
    pub fn find(&self, kind: &str, name: &str) -> Value {
        self.find_where(kind, name, |_| true)
    }

    #[track_caller]
    pub fn find_where(&self, kind: &str, name: &str, test: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{kind} {name}"), || self.get(kind, name).filter(&test))
    }

    #[track_caller]
    pub fn until_gone(&self, kind: &str, name: &str) {
        until(&format!("{kind} {name} to go"), || self.get(kind, name).is_none());
    }

    /// A merge patch by the manager `tester`. `name` may end in a subresource, as in `web/status`.
    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        self.world.request("PATCH", &self.path(kind, name), &patch).unwrap()
    }

    #[track_caller]
    pub fn delete(&self, kind: &str, name: &str) {
        self.world.request("DELETE", &self.path(kind, name), &json!({"propagationPolicy": "Background"})).unwrap();
    }

    #[track_caller]
    pub fn kubectl(&self, args: &str) -> String {
        self.world.kubectl(&format!("-n {} {args}", self.name))
    }

    #[track_caller]
    pub fn apply(&self, yaml: &str) {
        self.world.try_kubectl(&format!("-n {} apply --server-side --force-conflicts -f -", self.name), yaml).success();
    }

    /// Rollcall's requests in the scene's namespace so far.
    pub fn requests(&self) -> Vec<Request> {
        self.world.requests().into_iter().filter(|request| request.namespace == self.name).collect()
    }

    /// For a test that writes statuses itself: the invariants are then checked only by a [`Parent`] that it holds.
    pub fn forges_statuses(&self) {
        self.world.checks.exempt(&self.name);
    }

    /// Proves that the controller has seen every earlier change to objects of this kind, and has since finished a
    /// reconcile of this child's parent. Call it before asserting that nothing happened. It costs two writes to the child.
    ///
    /// It deletes the child and waits for the repair. A watch delivers in order, so earlier events have arrived. A
    /// parent has one reconcile at a time, so the second repair shows that the first one's reconcile has ended.
    #[track_caller]
    pub fn witness(&self, kind: &str, name: &str) {
        for _ in 0..2 {
            let uid = self.find(kind, name)["metadata"]["uid"].take();
            self.delete(kind, name);
            self.find_where(kind, name, |child| child["metadata"]["uid"] != uid);
        }
    }

    /// Returns once the controller has seen all that has happened to ConfigMaps and parents, and done a whole install
    /// elsewhere. It proves nothing about other kinds: for those, and for one parent's reconcile, use [`Self::witness`].
    pub fn barrier(&self) {
        let other = Scene::within(self.world, &format!("barrier-{:08x}", fastrand::u32(..)));
        other.bundle(&[("a.yaml", &config_map("a", "1"))]);
        let parent = other.release(json!({}));
        parent.ready();
        other.delete("ConfigMap", "a");
        other.find("ConfigMap", "a");
    }
}

/// A document with the one key `value`.
pub fn config_map(name: &str, value: &str) -> String {
    format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  value: \"{value}\"\n")
}

/// A document with one container, `main`. The tag `does-not-exist` fails to pull.
pub fn deployment(name: &str, replicas: &str, image: &str) -> String {
    format!(
        "---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {name}
spec:
  replicas: {replicas}
  selector: {{matchLabels: {{app: {name}}}}}
  template:
    metadata:
      labels: {{app: {name}}}
    spec:
      containers:
        - name: main
          image: \"{image}\"
"
    )
}

/// Adds annotations, written as `key: value, key: value`, to a document from the functions above.
pub fn annotated(document: &str, annotations: &str) -> String {
    document.replacen("\nmetadata:\n", &format!("\nmetadata:\n  annotations: {{{annotations}}}\n"), 1)
}

/// A namespaced CRD at v1 that takes any fields, and has a status subresource if asked.
pub fn open_crd(kind: &str, group: &str, status: bool) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    let version = json!({
        "name": "v1", "served": true, "storage": true,
        "subresources": if status { json!({"status": {}}) } else { json!({}) },
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
    });
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
    format!(
        "---\napiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata:\n  name: {plural}.{group}\nspec: {spec}\n"
    )
}
