//! Addresses of objects, and objects as the API server sends them.

use std::borrow::Cow;
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;

use super::Error;
use crate::api::API_VERSION;
use crate::manifest::kinds::CRD_KIND;
use crate::manifest::{GroupKind, Object};

/// A kind at one API version.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Resource {
    pub api_version: String,
    pub kind: GroupKind,
    pub plural: String,
    pub namespaced: bool,
    pub has_status: bool,
}

impl Resource {
    /// A kind that needs no discovery.
    pub fn known(api_version: &str, kind: &str, plural: &str) -> Arc<Self> {
        let kind = GroupKind::of(api_version, kind);
        let namespaced = !kind.is_known_cluster_scoped();
        Arc::new(Self {
            api_version: api_version.to_owned(),
            kind,
            plural: plural.to_owned(),
            namespaced,
            has_status: false,
        })
    }

    pub fn secrets() -> Arc<Self> {
        Self::known("v1", "Secret", "secrets")
    }

    pub fn crds() -> Arc<Self> {
        Self::known("apiextensions.k8s.io/v1", CRD_KIND, "customresourcedefinitions")
    }

    pub fn namespaces() -> Arc<Self> {
        Self::known("v1", "Namespace", "namespaces")
    }

    pub fn leases() -> Arc<Self> {
        Self::known("coordination.k8s.io/v1", "Lease", "leases")
    }

    pub fn claims() -> Arc<Self> {
        Self::known("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
    }

    pub fn storage_classes() -> Arc<Self> {
        Self::known("storage.k8s.io/v1", "StorageClass", "storageclasses")
    }

    pub fn autoscalers() -> Arc<Self> {
        Self::known("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
    }

    /// A bundle, or either kind of release.
    pub fn of_rollcall(kind: &str) -> Arc<Self> {
        Self::known(API_VERSION, kind, &(kind.to_lowercase() + "s"))
    }

    pub fn crd_name(&self) -> String {
        format!("{}.{}", self.plural, self.kind.group)
    }

    pub(super) fn collection(&self, namespace: &str) -> String {
        let mut path = group_version_path(&self.api_version);
        if self.namespaced && !namespace.is_empty() {
            path = format!("{path}/namespaces/{}", escape(namespace));
        }
        format!("{path}/{}", escape(&self.plural))
    }

    pub(super) fn path(&self, namespace: &str, name: &str) -> String {
        format!("{}/{}", self.collection(namespace), escape(name))
    }

    /// Parses an object of this kind. The items of a list do not say what they are.
    pub fn parse(&self, text: &str) -> Value {
        let mut object: Value = serde_json::from_str(text).unwrap_or_default();
        for (key, value) in [("apiVersion", self.api_version.as_str()), ("kind", &self.kind.kind)] {
            if object[key] != value {
                object.map_at(&[]).insert(key.to_owned(), value.into());
            }
        }
        object
    }
}

pub(super) fn group_version_path(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(api_version)),
    }
}

pub(super) fn escape(text: &str) -> Cow<'_, str> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED).into()
}

/// Which objects to list or watch. An empty text selects all.
#[derive(Clone, Debug)]
pub(crate) struct Query {
    pub resource: Arc<Resource>,
    pub namespace: String,
    pub labels: String,
    pub fields: String,
    /// Only tell of changes: no first listing, and nothing but metadata.
    pub changes_only: bool,
    /// List nothing but metadata.
    pub metadata_only: bool,
    /// While a first listing of several pages lasts, also tell of what changes meanwhile.
    pub previews_changes: bool,
}

impl Query {
    pub fn new(resource: &Arc<Resource>, namespace: &str) -> Self {
        Self {
            resource: resource.clone(),
            namespace: namespace.to_owned(),
            labels: String::new(),
            fields: String::new(),
            changes_only: false,
            metadata_only: false,
            previews_changes: false,
        }
    }

    pub fn labels(self, selector: impl Into<String>) -> Self {
        Self { labels: selector.into(), ..self }
    }

    pub fn fields(self, selector: impl Into<String>) -> Self {
        Self { fields: selector.into(), ..self }
    }

    pub(super) fn url(&self, more: &[(&str, &str)]) -> String {
        let selectors = [("labelSelector", self.labels.as_str()), ("fieldSelector", self.fields.as_str())];
        let given = selectors.iter().chain(more).filter(|(_, value)| !value.is_empty());
        let parameters: Vec<String> = given.map(|(name, value)| format!("{name}={}", escape(value))).collect();
        format!("{}?{}", self.resource.collection(&self.namespace), parameters.join("&"))
    }
}

/// An object's JSON text, with only as much parsed as it takes to cache it.
#[derive(Clone, Debug)]
pub(crate) struct Raw {
    pub text: String,
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
    /// The value of Rollcall's owner annotation.
    pub owner: Option<String>,
}

impl Raw {
    pub fn parse(text: String) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Header {
            metadata: Metadata,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Metadata {
            namespace: String,
            name: String,
            resource_version: String,
            annotations: Option<Annotations>,
        }
        #[derive(Deserialize)]
        struct Annotations {
            #[serde(rename = "rollcall.dev/owner")]
            owner: Option<String>,
        }
        let Metadata { namespace, name, resource_version, annotations } =
            serde_json::from_str::<Header>(&text)?.metadata;
        Ok(Self {
            text,
            namespace,
            name,
            resource_version,
            owner: annotations.and_then(|annotations| annotations.owner),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_selectors_stay_text_in_a_url() {
        let roles = Resource::known("rbac.authorization.k8s.io/v1", "Role", "roles");
        assert_eq!(roles.path("a/b", "x?y#z"), "/apis/rbac.authorization.k8s.io/v1/namespaces/a%2Fb/roles/x%3Fy%23z");
        let query = Query::new(&Resource::namespaces(), "ignored").labels("a=b&watch");
        assert_eq!(
            query.url(&[("limit", "5"), ("continue", "")]),
            "/api/v1/namespaces?labelSelector=a%3Db%26watch&limit=5"
        );
    }
}
