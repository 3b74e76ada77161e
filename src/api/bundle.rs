//! `AddonBundle`: where an addon's packages are, and who may install them.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::status::open_object;
use super::{Condition, is_default};
use crate::health::{Judge, Rule};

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
    /// How often a directory or a remote source is looked at, such as 30s or 1h30m. The default is 5m.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(regex(pattern = r"^([0-9]{1,4}h)?([0-9]{1,4}m)?([0-9]{1,5}s)?$"), length(min = 2))]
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
}

impl BundleSpec {
    pub fn interval(&self) -> Duration {
        let given = self.interval.as_deref().and_then(|text| text.parse::<jiff::SignedDuration>().ok());
        given.map_or(Duration::from_secs(300), |interval| interval.unsigned_abs().max(Duration::from_secs(1)))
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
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

/// What the source offers, and how far the parents have followed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct BundleStatus {
    /// The generation that this status was computed from; -1 until the controller has reported.
    pub observed_generation: i64,
    /// The digest of everything that the source offers.
    #[serde(skip_serializing_if = "is_default")]
    pub revision: String,
    /// The versions found, lowest first.
    #[serde(skip_serializing_if = "is_default")]
    pub versions: Vec<OfferedVersion>,
    /// The version that each channel points at. Empty for a single package, which answers to every channel.
    #[serde(skip_serializing_if = "is_default")]
    pub channels: BTreeMap<String, String>,
    /// True for a repository, which offers a parent that names no version only what its channel points at.
    #[serde(skip_serializing_if = "is_default")]
    pub needs_channel: bool,
    /// What is wrong in the packages.
    #[serde(skip_serializing_if = "is_default")]
    pub errors: Vec<String>,
    /// How many parents use this bundle.
    #[serde(skip_serializing_if = "is_default")]
    pub parents: Option<ParentCounts>,
    /// Ready: the source loads. RolledOut: every parent is Ready on what the source now offers.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl BundleStatus {
    /// How the package of this revision judges its children. None if the bundle does not offer it.
    pub fn judge(&self, revision: &str) -> Option<Judge> {
        let offered = self.versions.iter().find(|offered| offered.revision == revision)?;
        let rules = offered.health.iter().filter_map(|rule| Rule::deserialize(rule).ok());
        let healthy_for = Duration::from_millis(offered.healthy_for_millis.try_into().unwrap_or_default());
        Some(Judge::with_rules(rules.collect()).with_healthy_for(healthy_for))
    }

    /// What a parent with this `version` and `channel` is offered.
    pub fn offer(&self, version: Option<&str>, channel: &str) -> Option<&OfferedVersion> {
        match (version.or(self.channels.get(channel).map(String::as_str)), self.versions.as_slice()) {
            (Some(version), versions) => versions.iter().find(|offered| offered.version == version),
            (None, [only]) if self.channels.is_empty() && !self.needs_channel => Some(only),
            (None, _) => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct OfferedVersion {
    /// The package's version; empty if it has none.
    pub version: String,
    /// The package's digest, which a parent on this version shows in its status.
    pub revision: String,
    /// The package's health rules, so that children are judged alike after a restart while the source is down.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<OpenObject>")]
    pub health: Vec<Value>,
    /// The package's healthyFor in milliseconds, for the same reason.
    #[serde(skip_serializing_if = "is_default")]
    pub healthy_for_millis: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct ParentCounts {
    /// All parents of this bundle.
    pub total: i64,
    /// Those whose status describes the revision that the bundle now offers them.
    pub updated: i64,
    /// Those that are Ready on it.
    pub ready: i64,
}

/// Stands for a list item of any shape in a schema.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
pub(super) struct OpenObject(#[schemars(schema_with = "open_object")] Map<String, Value>);
