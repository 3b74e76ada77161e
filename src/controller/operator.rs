//! The controller as a library, for an operator with a kind of its own.

use std::path::Path;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::options::Error;
use crate::api::crd;
use crate::cluster::Resource;
use crate::health::{Judge, Verdict};
use crate::manifest::{GroupKind, Object, decode};
use crate::package::{Files, Repository};

type Transform = Box<dyn Fn(&Value, &mut Vec<Value>) -> Result<(), String> + Send + Sync>;
type Preflight = Box<dyn Fn(&Value) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;
type Check = Arc<dyn Fn(&Value) -> Verdict + Send + Sync>;

/// The CustomResourceDefinition of `K`, completed with what the controller needs of a parent.
///
/// The spec's schema is `K`'s own. The status, its subresource and the printer columns are those of Rollcall's kinds,
/// so that a parent that no operator has seen yet does not look ready. `K`'s own columns come last.
pub fn crd_of<K: kube::CustomResourceExt>() -> Value {
    let [_, release, _] = crd::core();
    let model = &release["spec"]["versions"][0];
    let mut crd = json!(K::crd());
    json_patch::merge(&mut crd, &json!({"metadata": {"labels": release["metadata"]["labels"]}}));
    for version in crd["spec"]["versions"].as_array_mut().into_iter().flatten() {
        let columns = [model, &*version].map(|version| version["additionalPrinterColumns"].items()).concat();
        version["additionalPrinterColumns"] = columns.into();
        version["subresources"]["status"] = json!({});
        version["schema"]["openAPIV3Schema"]["properties"]["status"] =
            model["schema"]["openAPIV3Schema"]["properties"]["status"].clone();
    }
    crd
}

/// An addon that an operator serves through its own custom resource. Give it to
/// [`Controller::for_addon`](super::Controller::for_addon).
///
/// The resource's spec is read like that of a bundle's own kind: values at the top, beside `version`, `channel`,
/// `patches` and `rollcall`. Its status must be a [`Status`](crate::status::Status), which the controller owns;
/// [`crd_of`] sees to that.
/// A namespaced parent that names no service account is confined to its namespace.
pub struct Addon {
    pub(super) resource: Arc<Resource>,
    pub(super) repository: Arc<Repository>,
    pub(super) transforms: Vec<Transform>,
    pub(super) preflights: Vec<Preflight>,
    checks: Vec<(GroupKind, Check)>,
}

impl Addon {
    /// The package called `name` in `folder`, which holds a repository or just that package, for parents of type `K`.
    pub fn from_folder<K>(folder: impl AsRef<Path>, name: &str) -> Result<Self, Error>
    where
        K: kube::Resource<DynamicType = (), Scope: 'static>,
    {
        let files = crate::source::read_folder(folder.as_ref()).map_err(|error| Error::Package(error.to_string()))?;
        Self::new::<K>(&files, name)
    }

    /// Likewise from paths and contents, such as `include_str!` gives.
    pub fn from_files<'a, K>(files: impl IntoIterator<Item = (&'a str, &'a str)>, name: &str) -> Result<Self, Error>
    where
        K: kube::Resource<DynamicType = (), Scope: 'static>,
    {
        Self::new::<K>(&files.into_iter().map(|(path, text)| (path.to_owned(), text.to_owned().into())).collect(), name)
    }

    fn new<K: kube::Resource<DynamicType = (), Scope: 'static>>(files: &Files, name: &str) -> Result<Self, Error> {
        let repository = Repository::load(files, name).map_err(|problem| Error::Package(problem.to_string()))?;
        if let Some(problem) = repository.versions.iter().find_map(|version| version.package.as_ref().err()?.first()) {
            return Err(Error::Package(problem.to_string()));
        }
        let resource = Resource {
            api_version: K::api_version(&()).into_owned(),
            kind: GroupKind::new(&K::group(&()), &K::kind(&())),
            plural: K::plural(&()).into_owned(),
            namespaced: std::any::TypeId::of::<K::Scope>()
                == std::any::TypeId::of::<kube::core::NamespaceResourceScope>(),
            has_status: true,
        };
        Ok(Self {
            resource: Arc::new(resource),
            repository: Arc::new(repository),
            transforms: Vec::new(),
            preflights: Vec::new(),
            checks: Vec::new(),
        })
    }

    /// Changes the rendered objects before they are applied. An error gives the reason `RenderFailed`.
    ///
    /// It runs again only when the parent's spec or metadata or the package changes, so it must depend on no more.
    #[must_use]
    pub fn transform<K: DeserializeOwned>(
        mut self,
        transform: impl Fn(&K, &mut Vec<Value>) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        self.transforms.push(Box::new(move |parent, objects| transform(&decode(parent)?, objects)));
        self
    }

    /// Must pass before a new render is applied. An error gives the reason `PreflightFailed`, and is retried.
    #[must_use]
    pub fn preflight<K, F>(mut self, check: impl Fn(K) -> F + Send + Sync + 'static) -> Self
    where
        K: DeserializeOwned + Send + 'static,
        F: Future<Output = Result<(), String>> + Send + 'static,
    {
        let started = move |parent: &Value| std::future::ready(decode(parent).map(&check)).try_flatten().boxed();
        self.preflights.push(Box::new(started));
        self
    }

    /// Judges the children of one kind, in place of the built-in rules. `group` is empty for the core group.
    #[must_use]
    pub fn health(
        mut self,
        group: &str,
        kind: &str,
        check: impl Fn(&Value) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        self.checks.push((GroupKind::new(group, kind), Arc::new(check)));
        self
    }

    pub(super) fn crd_name(&self) -> String {
        self.resource.crd_name()
    }

    pub(super) fn extend(&self, judge: Judge) -> Judge {
        self.checks.iter().cloned().fold(judge, |judge, (kind, check)| {
            judge.with_check(&kind.group, &kind.kind, move |object: &Value| check(object))
        })
    }
}
