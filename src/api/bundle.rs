//! `AddonBundle`: where an addon's packages are, and who may install them.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use super::bundle_status::{BundleStatus, OfferedVersion, ParentCounts};
use super::rollout::RolloutSpec;
use super::status::open_object;
use super::{DURATION_PATTERN, duration, is_default};

/// On a bundle. Each new value makes its source be fetched at once.
pub(crate) const FETCH_ANNOTATION: &str = "rollcall.dev/fetch";

/// Where an addon's packages are, and who may install them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct BundleSpec {
    /// Where the packages come from. Exactly one field is set.
    #[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
    pub source: Source,
    /// The package's name in the repository. The default is the bundle's name.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(regex(pattern = r"^[A-Za-z0-9][A-Za-z0-9._-]*$"), length(max = 253))]
    pub package: Option<String>,
    /// How often a directory or a remote source is checked for changes, such as 30s or 1h30m. The default is 5m.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(regex(pattern = DURATION_PATTERN), length(min = 2))]
    pub interval: Option<String>,
    /// The version that addons.k8s.io/min-operator-version annotations are checked against. Unset, they are not checked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub operator_version: Option<String>,
    /// A kind of the addon's own, through which it is installed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api: Option<OwnKind>,
    /// What namespaced parents that name no service account may do with the controller's rights.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tenants: Tenants,
    /// A rollcall.yaml for packages that have none, such as charts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub settings: Option<PackageSettings>,
    /// The stages in which a changed package reaches the parents. Without them, it reaches all at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: Option<RolloutSpec>,
}

impl BundleSpec {
    pub fn interval(&self) -> Duration {
        duration(self.interval.as_deref()).map_or(Duration::from_secs(300), |given| given.max(Duration::from_secs(1)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Source {
    /// One package, as text by path.
    Files(BTreeMap<String, String>),
    /// A package or a repository as a tar.gz in base64, as `rollcall pack` writes it.
    Archive(String),
    /// A repository on the controller's file system.
    Directory(DirectorySource),
    /// A repository on a web server.
    Http(HttpSource),
    /// A repository in git.
    Git(GitSource),
    /// Packages in an OCI registry, with versions and channels as tags.
    Oci(OciSource),
    /// A chart in a Helm repository or an OCI registry.
    Helm(HelmSource),
}

impl Source {
    /// Whether the bundle itself holds the packages, so that they change only with it.
    pub fn is_inline(&self) -> bool {
        matches!(self, Self::Files(_) | Self::Archive(_))
    }

    /// Whether only the versions that are in use are fetched.
    pub fn is_fetched_in_part(&self) -> bool {
        matches!(self, Self::Http(_) | Self::Oci(_) | Self::Helm(_))
    }

    pub fn secret_ref(&self) -> Option<&SecretRef> {
        match self {
            Self::Http(HttpSource { secret_ref, .. })
            | Self::Git(GitSource { secret_ref, .. })
            | Self::Oci(OciSource { secret_ref, .. })
            | Self::Helm(HelmSource { secret_ref, .. }) => secret_ref.as_ref(),
            Self::Files(_) | Self::Archive(_) | Self::Directory(_) => None,
        }
    }

    pub fn verify(&self) -> Option<&Verify> {
        match self {
            Self::Git(GitSource { verify, .. })
            | Self::Oci(OciSource { verify, .. })
            | Self::Helm(HelmSource { verify, .. }) => verify.as_ref(),
            Self::Files(_) | Self::Archive(_) | Self::Directory(_) | Self::Http(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct DirectorySource {
    /// The folder, relative to the controller's --repository-root.
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HttpSource {
    /// The repository's root, or a .tar.gz or .tgz of a repository or a package.
    #[schemars(regex(pattern = r"^https?://"))]
    pub url: String,
    /// A Secret with username and password, or bearerToken, and optionally ca.crt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: Option<SecretRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct GitSource {
    /// The git repository.
    pub url: String,
    /// A branch, a tag or a full commit hash. The default is the remote's HEAD.
    #[serde(default, rename = "ref", skip_serializing_if = "is_default")]
    pub reference: Option<String>,
    /// The folder that holds the repository or the package. The default is the top.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// A Secret with the credentials, and optionally ca.crt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: Option<SecretRef>,
    /// Use only a commit or a tag that one of these SSH keys has signed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verify: Option<Verify>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OciSource {
    /// The registry and path, without a tag: registry.example.com/addons/guestbook.
    pub repository: String,
    /// Whether the registry is reached by plain HTTP.
    #[serde(default, skip_serializing_if = "is_default")]
    pub insecure: bool,
    /// A Secret with username and password, or .dockerconfigjson, and optionally ca.crt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: Option<SecretRef>,
    /// Use only packages that one of these cosign keys has signed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verify: Option<Verify>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HelmSource {
    /// The URL of a Helm repository, or oci:// and the registry's path without the chart's name.
    #[schemars(regex(pattern = r"^(https?|oci)://"))]
    pub repository: String,
    /// The chart's name.
    #[schemars(regex(pattern = r"^[A-Za-z0-9][A-Za-z0-9._-]*$"), length(max = 253))]
    pub chart: String,
    /// A version, or a range in Helm's syntax such as 6.x. The channel stable is its highest version. The default is any but a prerelease.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 512))]
    pub version: Option<String>,
    /// Whether an oci:// registry is reached by plain HTTP.
    #[serde(default, skip_serializing_if = "is_default")]
    pub insecure: bool,
    /// A Secret with username and password, bearerToken or .dockerconfigjson, and optionally ca.crt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: Option<SecretRef>,
    /// Use only charts that one of these cosign keys has signed. The repository must be an oci:// one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verify: Option<Verify>,
}

impl HelmSource {
    /// Whether both name one chart, whatever their versions.
    #[cfg(feature = "cli")]
    pub fn is_same_chart(&self, other: &Self) -> bool {
        self.chart == other.chart && self.repository.trim_end_matches('/') == other.repository.trim_end_matches('/')
    }
}

/// The fields of rollcall.yaml that a bundle can give. They are checked when the package is loaded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct PackageSettings {
    /// Where the children of a cluster-scoped parent go, unless it has a targetNamespace.
    #[serde(skip_serializing_if = "is_default")]
    pub default_namespace: Option<String>,
    /// Whether a render may have no objects.
    #[serde(skip_serializing_if = "is_default")]
    pub allow_empty: bool,
    /// How long the children must stay healthy before a parent is Ready, such as 30s.
    #[serde(skip_serializing_if = "is_default")]
    pub healthy_for: Option<String>,
    /// Health rules for the children's kinds.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<OpenObject>")]
    pub health: Vec<Value>,
    /// Children's conditions that each parent repeats.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<OpenObject>")]
    pub conditions: Vec<Value>,
    /// Children's fields that each parent shows in status.observedState.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<OpenObject>")]
    pub observed_state: Vec<Value>,
    /// Changes to the rendered objects, made before a parent's own patches.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<OpenObject>")]
    pub patches: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Verify {
    /// A Secret with cosign's public keys under names that end in .pub, or for git with allowed_signers.
    pub secret_ref: SecretRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SecretRef {
    /// The Secret's namespace.
    pub namespace: String,
    /// The Secret's name.
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OwnKind {
    /// The API group, such as addons.example.org.
    #[schemars(regex(pattern = r"^[a-z0-9-]+(\.[a-z0-9-]+)+$"))]
    pub group: String,
    /// The API version, such as v1alpha1.
    #[schemars(regex(pattern = r"^[a-z][a-z0-9]*$"))]
    pub version: String,
    /// The kind, such as Guestbook.
    #[schemars(regex(pattern = r"^[A-Z][A-Za-z0-9]*$"))]
    pub kind: String,
    /// Namespaced (the default) or Cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scope: Scope,
    /// The resource's name in URLs. The default is the kind's English plural in lower case.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(regex(pattern = r"^[a-z][a-z0-9-]*$"))]
    pub plural: Option<String>,
    /// Short names for kubectl.
    #[serde(default, skip_serializing_if = "is_default")]
    pub short_names: Vec<String>,
    /// Take over a CRD of this name that exists already, such as one left by another operator.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopt: bool,
    /// Accept a schema that drops or retypes fields which parents may have stored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_breaking_changes: bool,
}

impl OwnKind {
    pub fn plural(&self) -> String {
        let guess = || kube::core::ApiResource::from_gvk(&kube::core::GroupVersionKind::gvk("", "", &self.kind)).plural;
        self.plural.clone().unwrap_or_else(guess)
    }

    pub fn crd_name(&self) -> String {
        format!("{}.{}", self.plural(), self.group)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Scope {
    #[default]
    Namespaced,
    Cluster,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Tenants {
    /// The namespaces that may install this bundle; * stands for any text. The default is none, or all if the bundle has its own kind.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespaces: Option<Vec<String>>,
    /// The settings that such parents may use. The default is none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow: Vec<TenantSetting>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum TenantSetting {
    Patches,
    ImageRegistry,
    ValuesFrom,
    Adopt,
    ChartValues,
}

/// Stands for a list item of any shape in a schema.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
pub(super) struct OpenObject(#[schemars(schema_with = "open_object")] Map<String, Value>);
