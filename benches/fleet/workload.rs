//! The objects that every contender is given.

use anyhow::Result;
use serde_json::{Map, Value, json};

use crate::ARGS;
use crate::cluster::Cluster;

pub const NAMESPACE: &str = "fleet";
pub const BUNDLES: &str = "/apis/rollcall.dev/v1alpha1/addonbundles";
pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
/// In place of a parent's name, this makes a template of an object.
pub const PARENT: &str = "{{ parent.name }}";
/// Likewise for a chart.
pub const RELEASE: &str = "{{ .Release.Name }}";
pub const CHART: &str = "apiVersion: v2\nname: addon\nversion: 0.1.0\n";
pub const CUSTOM_API: &str = "bench.example.org/v1";

pub fn parent_name(index: usize) -> String {
    format!("app-{index:05}")
}

pub fn collection(api_version: &str, kind: &str, namespace: &str) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    format!("/{root}/{api_version}/namespaces/{namespace}/{}s", kind.to_lowercase())
}

pub fn releases(namespace: &str) -> String {
    collection("rollcall.dev/v1alpha1", "AddonRelease", namespace)
}

pub fn object(api_version: &str, kind: &str, name: &str, mut fields: Value) -> Value {
    fields["apiVersion"] = api_version.into();
    fields["kind"] = kind.into();
    fields["metadata"] = json!({"name": name});
    fields
}

/// Six ConfigMaps, a Secret, a ServiceAccount, a Role and a Deployment. `edition` shows in one ConfigMap only.
pub fn children(parent: &str, edition: u32) -> Vec<Value> {
    let mut children = supporting_children(parent, edition);
    if ARGS.realistic {
        let settings =
            String::from_iter((0..500).map(|line| format!("{parent}.option-{line:03} = a value of its own\n")));
        children[1]["data"]["app.conf"] = settings.into();
        children[2] = service(parent);
    }
    children.push(if ARGS.realistic { web_server(parent) } else { deployment(parent, 0, "nginx:1.27") });
    children
}

/// A Deployment with one pod, and the fields that a chart's usually has.
fn web_server(name: &str) -> Value {
    let probe = json!({"httpGet": {"path": "/healthz", "port": "http"}, "periodSeconds": 10});
    let mut web = deployment(name, 1, "nginx:1.27");
    web["spec"]["template"]["spec"] = json!({
        "serviceAccountName": name,
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "volumes": [{"name": "config", "configMap": {"name": format!("{name}-1")}}],
        "containers": [{
            "name": "app", "image": "nginx:1.27", "ports": [{"name": "http", "containerPort": 8080}],
            "env": Vec::from_iter((0..12).map(|index| json!({"name": format!("OPTION_{index}"), "value": "on"}))),
            "envFrom": [{"secretRef": {"name": name}}], "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}],
            "livenessProbe": probe, "readinessProbe": probe,
            "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "64Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        }],
    });
    web
}

/// The files of a package of this many ConfigMaps.
pub fn many_config_maps(count: usize) -> Value {
    let child = config_map("child-{{ index }}", 1);
    json!({"all.yaml.tera": format!("{{% for index in range(end={count}) %}}\n---\n{child:#}\n{{% endfor %}}\n")})
}

/// All but the Deployment.
pub fn supporting_children(parent: &str, edition: u32) -> Vec<Value> {
    let settings = |index| config_map(&format!("{parent}-{index}"), if index == 0 { edition } else { 1 });
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list", "watch"]}]);
    let others = [
        object("v1", "Secret", parent, json!({"data": {"token": "YmVuY2htYXJr"}})),
        object("v1", "ServiceAccount", parent, json!({})),
        object("rbac.authorization.k8s.io/v1", "Role", parent, json!({"rules": rules})),
    ];
    (0..6).map(settings).chain(others).collect()
}

pub fn config_map(name: &str, edition: u32) -> Value {
    object("v1", "ConfigMap", name, json!({"data": {"name": name, "edition": edition.to_string()}}))
}

pub fn deployment(name: &str, replicas: u32, image: &str) -> Value {
    let pod = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": image}]}});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": pod});
    object("apps/v1", "Deployment", name, json!({"spec": spec}))
}

pub fn service(name: &str) -> Value {
    object("v1", "Service", name, json!({"spec": {"selector": {"app": name}, "ports": [{"port": 80}]}}))
}

/// Creates or changes a bundle with one template for each child.
pub async fn apply_bundle(cluster: &Cluster, name: &str, children: &[Value]) -> Result<()> {
    apply_bundle_of_files(cluster, name, templates(children)).await
}

pub fn templates(children: &[Value]) -> Value {
    let template = |(index, child): (usize, &Value)| (format!("{index}.yaml.tera"), format!("{child:#}").into());
    children.iter().enumerate().map(template).collect::<Map<_, _>>().into()
}

pub fn bundle_spec(files: Value) -> Value {
    json!({"source": {"files": files}, "tenants": {"namespaces": ["*"], "allow": ["valuesFrom"]}})
}

pub async fn apply_bundle_of_files(cluster: &Cluster, name: &str, files: Value) -> Result<()> {
    let bundle = object("rollcall.dev/v1alpha1", "AddonBundle", name, json!({"spec": bundle_spec(files)}));
    cluster.apply(BUNDLES, &bundle).await
}

pub async fn apply_parent(cluster: &Cluster, namespace: &str, name: &str, spec: Value) -> Result<()> {
    let parent = object("rollcall.dev/v1alpha1", "AddonRelease", name, json!({"spec": spec}));
    cluster.apply(&releases(namespace), &parent).await
}

/// In the fleet's namespace.
pub fn collection_of(object: &Value) -> String {
    let text = |field: &str| object[field].as_str().unwrap_or_default();
    collection(text("apiVersion"), text("kind"), NAMESPACE)
}

pub async fn apply(cluster: &Cluster, object: &Value) -> Result<()> {
    cluster.apply(&collection_of(object), object).await
}

/// Defines a kind that no controller serves, and returns the name of its CRD.
pub async fn define_kind(cluster: &Cluster, kind: &str) -> Result<String> {
    let plural = format!("{}s", kind.to_lowercase());
    let name = format!("{plural}.bench.example.org");
    let spec = json!({
        "group": "bench.example.org", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
        "versions": [{
            "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        }],
    });
    let crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name, json!({"spec": spec}));
    cluster.apply(CRDS, &crd).await?;
    cluster.until_served(&collection(CUSTOM_API, kind, NAMESPACE)).await?;
    Ok(name)
}
