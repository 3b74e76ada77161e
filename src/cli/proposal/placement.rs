//! Which parent is meant: of which kind, and where.

use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::{NotBuilt, Request, chart_values_refusal, outside};
use crate::api::bundle::{BundleSpec, OwnKind, Scope, TenantSetting};
use crate::api::crd::BUNDLE_ANNOTATION;
use crate::api::parent::{PAUSED, ParentSpec};
use crate::api::{self, CLUSTER_RELEASE, RELEASE};
use crate::cli::author::Addon;
use crate::cli::observe::Catalog;
use crate::cluster::{Cluster, Discovery, Error, Resource};
use crate::manifest::{GroupKind, Object};
use crate::plan::Rights;
use crate::render::Rendered;

/// What could be learnt of the parent before its bundle is known.
pub(super) struct Found {
    pub bundle: String,
    pub parent: Option<Value>,
}

pub(super) struct Placement {
    pub resource: Arc<Resource>,
    /// Without its spec.
    pub parent: Value,
    pub live: Option<Value>,
    pub spec: ParentSpec,
}

fn releases(namespaced: bool) -> Arc<Resource> {
    Resource::of_rollcall(if namespaced { RELEASE } else { CLUSTER_RELEASE })
}

fn own_resource(own: &OwnKind) -> Arc<Resource> {
    Arc::new(Resource {
        api_version: format!("{}/{}", own.group, own.version),
        kind: GroupKind::new(&own.group, &own.kind),
        plural: own.plural(),
        namespaced: own.scope == Scope::Namespaced,
        has_status: true,
    })
}

/// The bundle that defines a kind. The kind of an operator that embeds Rollcall has none.
async fn bundle_of(cluster: &Cluster, kind: &Resource) -> Result<Option<String>, Error> {
    let crd = cluster.read(&Resource::crds(), "", &kind.crd_name()).await?;
    Ok(crd.and_then(|crd| crd.annotation(BUNDLE_ANNOTATION).map(str::to_owned)))
}

impl Request<'_> {
    /// The namespace that the user has named, if any.
    pub(super) fn given_namespace(&self) -> Option<&str> {
        let of_file = self.file.as_ref().map(|(parent, _)| parent.namespace()).filter(|name| !name.is_empty());
        self.flags.connection.namespace.as_deref().or(of_file)
    }

    /// Looks for the parent among the releases, or by the kind in its file.
    pub(super) async fn find(&self, cluster: &Cluster, discovery: &Discovery) -> anyhow::Result<Option<Found>> {
        let kinds = match self.file.as_ref().map(|(parent, _)| parent) {
            None => vec![releases(true), releases(false)],
            Some(parent) if parent.group() == api::GROUP => vec![releases(parent.kind() == RELEASE)],
            Some(parent) => {
                let Some(own) = discovery.preferred(&parent.group_kind()).await? else { return Ok(None) };
                return Ok(bundle_of(cluster, &own).await?.map(|bundle| Found { bundle, parent: None }));
            }
        };
        let namespace = self.given_namespace().unwrap_or(cluster.default_namespace());
        for resource in kinds {
            match cluster.read(&resource, namespace, &self.name).await {
                Ok(Some(release)) => {
                    let bundle = release["spec"]["bundle"].as_str().unwrap_or_default().to_owned();
                    return Ok(Some(Found { bundle, parent: Some(release) }));
                }
                // A user who may not read cluster-scoped releases cannot mean one, so that 403 is ignored.
                Err(error) if error.code() != Some(403) || resource.namespaced => return Err(error.into()),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Looks for the parent among the bundles' own kinds, when only its name is given. `only` limits it to one kind.
    pub(super) async fn find_of_own_kind(
        &self,
        cluster: &Cluster,
        catalog: &Catalog,
        only: Option<OwnKind>,
    ) -> anyhow::Result<Option<Found>> {
        let namespace = self.given_namespace().unwrap_or(cluster.default_namespace());
        let mut kinds = catalog.parent_kinds();
        kinds.retain(|it| {
            it.kind.group != api::GROUP && only.as_ref().is_none_or(|own| it.kind.is(&own.group, &own.kind))
        });
        let mut candidates = Vec::new();
        for kind in kinds {
            let parent = match cluster.read(&kind, namespace, &self.name).await {
                Ok(Some(parent)) => parent,
                // A kind that the user may not read cannot be the one that they mean.
                Err(error) if error.code() != Some(403) => {
                    return Err(error).context(format!("cannot look among the {}; give --bundle", kind.plural));
                }
                _ => continue,
            };
            match bundle_of(cluster, &kind).await {
                Ok(Some(bundle)) if bundle == self.name => return Ok(Some(Found { bundle, parent: Some(parent) })),
                Ok(bundle) => candidates.extend(bundle.map(|bundle| (bundle, parent))),
                // The bundle of the parent's name may still be the right one, and is tried next.
                Err(error) if error.code() == Some(403) => {}
                Err(error) => return Err(error.into()),
            }
        }
        if candidates.len() > 1 {
            let each = candidates.iter().map(|(bundle, parent)| format!("{} of bundle {bundle}", parent.id()));
            bail!("{} could be {}; choose one with --bundle", self.name, Vec::from_iter(each).join(" or "));
        }
        Ok(candidates.pop().map(|(bundle, parent)| Found { bundle, parent: Some(parent) }))
    }

    /// Decides the parent's kind and namespace. May add that namespace to the bundle's tenants.
    pub(super) async fn place(
        &self,
        cluster: &Cluster,
        addon: &Addon,
        bundle: &mut BundleSpec,
        is_new_bundle: bool,
        found: Option<Found>,
    ) -> anyhow::Result<Placement> {
        let namespace = self.given_namespace().unwrap_or(cluster.default_namespace());
        let found = found.and_then(|found| found.parent);
        let of_file = self.file.as_ref().map(|(parent, _)| parent);
        let (resource, live) = match (&bundle.api, found.as_ref().or(of_file)) {
            (Some(own), Some(other)) if !other.is(&own.group, &own.kind) => {
                bail!("bundle {} is installed only as a {}, and not as {}", addon.name, own.kind, other.id())
            }
            (Some(own), _) => (own_resource(own), cluster.read(&own_resource(own), namespace, &self.name).await?),
            (None, Some(other)) if other.group() != api::GROUP => {
                bail!("bundle {} has no kind {}; give it one with --api", addon.name, other.group_kind())
            }
            (None, Some(known)) => (releases(known.kind() == RELEASE), found),
            (None, None) => (releases(self.suits_a_namespace(addon, bundle, is_new_bundle, namespace).await), None),
        };
        let mut place = self.place_as(resource, live, addon, namespace)?;
        if !place.resource.namespaced {
            match self.set_target_namespace(&mut place, addon, namespace)? {
                // The cluster-scoped release of this name is a separate install, in another namespace.
                Some(_)
                    if bundle.api.is_none()
                        && self.suits_a_namespace(addon, bundle, is_new_bundle, namespace).await =>
                {
                    place = self.place_as(releases(true), None, addon, namespace)?;
                }
                Some(current) => bail!(
                    "{} is installed in namespace {current}; leave out -n to change it, or give another --name",
                    place.parent.id()
                ),
                None => return self.with_its_namespace(cluster, place, addon).await,
            }
        }
        if bundle.api.is_none() && place.live.is_none() {
            self.add_tenant(addon, bundle, is_new_bundle, &place);
        }
        Ok(place)
    }

    fn place_as(
        &self,
        resource: Arc<Resource>,
        live: Option<Value>,
        addon: &Addon,
        namespace: &str,
    ) -> anyhow::Result<Placement> {
        let mut parent = json!({"apiVersion": resource.api_version, "kind": resource.kind.kind});
        // Templates see the labels and the annotations.
        for source in live.iter().chain(self.file.as_ref().map(|(parent, _)| parent)) {
            for map in ["labels", "annotations"] {
                for (key, value) in source["metadata"][map].as_object().into_iter().flatten() {
                    parent.map_at(&["metadata", map]).insert(key.clone(), value.clone());
                }
            }
        }
        parent.set_meta("name", &self.name);
        if resource.namespaced {
            parent.set_meta("namespace", namespace);
        }
        let read = |live: &Value| {
            let mut spec = ParentSpec::of(live).map_err(|error| anyhow!("{}: spec.{error}", live.id()))?;
            spec.settings.suspend &= live.annotation(PAUSED).is_none();
            spec.settings.rollback_to = None;
            anyhow::Ok(spec)
        };
        let spec = ParentSpec { bundle: addon.name.clone(), ..self.spec(addon, live.as_ref().map(read).transpose()?) };
        Ok(Placement { resource, parent, live, spec })
    }

    /// Whether a new release belongs in the namespace: the user named one, and the package can be confined to it.
    async fn suits_a_namespace(
        &self,
        addon: &Addon,
        bundle: &BundleSpec,
        is_new_bundle: bool,
        namespace: &str,
    ) -> bool {
        if self.flags.service_account.is_some() {
            return true;
        }
        let Ok(place) = self.place_as(releases(true), None, addon, namespace) else { return false };
        let (id, mut bundle) = (place.parent.id(), bundle.clone());
        let rights = Rights::of(&id, &place.spec);
        self.add_tenant(addon, &mut bundle, is_new_bundle, &place);
        let allows_values = bundle.tenants.allow.contains(&TenantSetting::ChartValues);
        self.given_namespace().is_some()
            && rights.refusals(&id, &place.spec, &bundle.tenants, false).is_empty()
            && (allows_values || chart_values_refusal(addon, &place.parent, &place.spec).is_none())
            && (self.renderer.render(addon, &place.parent, &place.spec).await)
                .is_ok_and(|rendered| outside(&rights, &rendered).is_empty())
    }

    /// Adds the release's namespace to the bundle's tenants, unless the user has said who they are.
    /// A bundle that exists is never made to allow more, since that would hold for all of its tenants.
    fn add_tenant(&self, addon: &Addon, bundle: &mut BundleSpec, is_new_bundle: bool, place: &Placement) {
        let Placement { parent, spec, .. } = place;
        let rights = Rights::of(&parent.id(), spec);
        let is_offered = rights.refusals(&parent.id(), &ParentSpec::default(), &bundle.tenants, false).is_empty();
        if !is_offered && self.flags.bundle.tenants.is_none() {
            let is_only_tenant = is_new_bundle && bundle.tenants.namespaces.as_ref().is_none_or(Vec::is_empty);
            bundle.tenants.namespaces.get_or_insert_default().push(parent.namespace().to_owned());
            let allow = &mut bundle.tenants.allow;
            if is_only_tenant
                && (self.takeover.is_some() || chart_values_refusal(addon, parent, spec).is_some())
                && !allow.contains(&TenantSetting::ChartValues)
            {
                allow.push(TenantSetting::ChartValues);
            }
        }
    }

    /// Sets where a cluster-scoped parent's children go. Returns where they are now, if they would have to move.
    fn set_target_namespace(
        &self,
        place: &mut Placement,
        addon: &Addon,
        namespace: &str,
    ) -> anyhow::Result<Option<String>> {
        let of_package = addon.resolve(&place.spec.choice)?.1.default_namespace.as_deref();
        let target = &mut place.spec.settings.target_namespace;
        let current = target.as_deref().or(of_package).unwrap_or("default").to_owned();
        let is_given = self.flags.connection.namespace.is_some();
        match () {
            () if current == namespace => {}
            () if is_given && self.file.is_some() => bail!("a cluster-scoped parent has no namespace; leave out -n"),
            () if is_given && place.live.is_some() => return Ok(Some(current)),
            () if is_given || (place.live.is_none() && self.file.is_none() && of_package.is_none()) => {
                *target = Some(namespace.to_owned());
            }
            () => {}
        }
        Ok(None)
    }

    /// Makes the target namespace a child if there is none yet. Kept by default, it outlives the parent.
    async fn with_its_namespace(
        &self,
        cluster: &Cluster,
        mut place: Placement,
        addon: &Addon,
    ) -> anyhow::Result<Placement> {
        ensure!(
            self.flags.service_account.is_none(),
            "{} is cluster-scoped, and acts with the controller's rights; leave out --service-account",
            place.parent.id()
        );
        if self.file.is_none() && !place.spec.settings.create_namespace && place.spec.settings.values_from.is_empty() {
            place.spec.settings.create_namespace = self.lacks_namespace(cluster, &place, addon).await?;
        }
        Ok(place)
    }

    /// Whether children or hooks go to the target namespace, and it does not exist.
    async fn lacks_namespace(&self, cluster: &Cluster, place: &Placement, addon: &Addon) -> anyhow::Result<bool> {
        let (_, package) = addon.resolve(&place.spec.choice)?;
        let target = place.spec.settings.target_namespace.as_deref().or(package.default_namespace.as_deref());
        let (target, namespaces) = (target.unwrap_or("default"), Resource::namespaces());
        let is_missing = async || {
            let found = cluster.get(&namespaces, "", target).await;
            found.map(|found| found.is_none()).context("cannot look for the namespace")
        };
        let is_used = async || {
            let rendered = self.renderer.render(addon, &place.parent, &place.spec).await;
            let uses = |rendered: Rendered| rendered.manifests().any(|it| it.object.namespace() == target);
            NotBuilt::tolerate(rendered).map(|rendered| rendered.is_none_or(uses))
        };
        // The cheaper question comes first: a request costs more than templates do, and less than a run of `helm`.
        match package.has_builds() {
            true => Ok(is_missing().await? && is_used().await?),
            false => Ok(is_used().await? && is_missing().await?),
        }
    }
}
