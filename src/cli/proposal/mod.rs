//! The bundle and the parent that `install` would write, worked out from the flags and from what is there already.

mod chart;
mod placement;
mod renderer;
mod safety;
mod sharing;
mod takeover;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::author::{self, Addon, BundleFlags, RemoteFlags, ValueFlags};
use super::connection::Connection;
use super::observe::{Catalog, NO_CRDS};
use super::output;
use super::target::Target;
use crate::api::bundle::{BundleSpec, HelmSource, SecretRef, TenantSetting};
use crate::api::parent::{ParentSpec, RESERVED_FIELDS};
use crate::api::{self, API_VERSION, BUNDLE};
use crate::cluster::{Cluster, Discovery, Resource};
use crate::manifest::{Object, decode};
use crate::package::Repository;
use crate::package::helm_release::HelmRelease;
use crate::package::schema::merge;
use crate::plan::Rights;
use crate::render::Rendered;
use placement::Placement;
pub(super) use renderer::NotBuilt;
use renderer::Renderer;
use safety::SafetyFlags;

#[derive(clap::Args)]
pub(super) struct Flags {
    /// The parent's name
    #[arg(long, required_unless_present = "parent")]
    name: Option<String>,
    /// A parent's YAML, of any kind; other flags win over it
    #[arg(long, value_name = "FILE")]
    parent: Option<PathBuf>,
    #[command(flatten)]
    values: ValueFlags,
    /// Forget the values that the parent has now
    #[arg(long)]
    reset_values: bool,
    /// Take over objects that exist and belong to no other parent
    #[arg(long)]
    adopt: bool,
    /// Take over the Helm release of this name, with its values
    #[arg(long, conflicts_with = "reset_values")]
    from_helm: bool,
    /// What a chart sees as its release's name [default: the parent's]
    #[arg(long, value_name = "NAME")]
    release_name: Option<String>,
    /// Write the children as this account of the parent's namespace
    #[arg(long, value_name = "NAME")]
    service_account: Option<String>,
    #[command(flatten)]
    safety: SafetyFlags,
    /// The bundle's name [default: the parent's bundle, or else its name]
    #[arg(long = "bundle", value_name = "NAME", help_heading = "Bundle")]
    bundle_name: Option<String>,
    #[command(flatten, next_help_heading = "Bundle")]
    bundle: BundleFlags,
    #[command(flatten)]
    remote: RemoteFlags,
    /// The Secret with the controller's login; --username and --ca-file are written to it [default: rollcall-system/BUNDLE-login]
    #[arg(long, value_name = "NS/NAME", value_parser = chart::secret_ref)]
    secret: Option<SecretRef>,
    /// A Secret with cosign keys, one of which must have signed the chart
    #[arg(long, value_name = "NS/NAME", value_parser = chart::secret_ref)]
    verify_secret: Option<SecretRef>,
    #[command(flatten)]
    connection: Connection,
    /// Whether to install Rollcall's CRDs if the cluster lacks them.
    #[arg(skip)]
    pub installs_crds: bool,
}

/// An object as it should be, and as it is.
pub(super) struct Change {
    pub resource: Arc<Resource>,
    pub wanted: Value,
    pub live: Option<Value>,
}

/// Differs after each change to the spec, and after none to the status.
pub(super) fn spec_version(object: &Value) -> (&str, Option<i64>) {
    (object.meta("uid"), object.generation())
}

impl Change {
    /// Whether the object has been created, deleted or given another spec since it was read. True if that cannot be told.
    pub async fn has_changed(&self, cluster: &Cluster) -> bool {
        let now = cluster.read(&self.resource, self.wanted.namespace(), self.wanted.name()).await;
        !now.is_ok_and(|now| now.as_ref().map(spec_version) == self.live.as_ref().map(spec_version))
    }
}

pub(super) struct Proposal {
    pub client: kube::Client,
    pub cluster: Cluster,
    pub discovery: Discovery,
    pub addon: Addon,
    pub bundle: Change,
    pub bundle_spec: BundleSpec,
    pub parent: Change,
    pub spec: ParentSpec,
    /// The Secret that must be written for the controller to reach the chart.
    pub login: Option<Value>,
    /// The Helm release that the parent takes over.
    pub takeover: Option<HelmRelease>,
    renderer: Renderer,
}

/// What the user's files and flags say, before the cluster is asked.
struct Request<'a> {
    flags: &'a Flags,
    name: String,
    file: Option<(Value, ParentSpec)>,
    /// Only what the flags set.
    overlay: ParentSpec,
    takeover: Option<HelmRelease>,
    renderer: Renderer,
}

/// Where the package comes from.
enum Origin {
    Local(Box<Addon>),
    /// Its version and login may depend on what is in the cluster, so it is fetched later.
    Remote(HelmSource),
    LiveBundle,
}

impl Flags {
    pub fn make_atomic(&mut self) -> anyhow::Result<()> {
        self.safety.make_atomic()
    }

    /// The parent that --name gives, which must exist.
    pub async fn find_parent(&self) -> anyhow::Result<Target> {
        Target::of_parent(self.name.as_deref().unwrap_or_default(), &self.connection).await
    }

    /// Without a `path`, the package is the one that the bundle in the cluster holds. Writes nothing.
    pub async fn propose(&self, path: Option<&Path>) -> anyhow::Result<Proposal> {
        let file = self.parent.as_deref().map(author::read_parent).transpose()?;
        let name = self.name.as_deref().or(file.as_ref().map(|(parent, _)| parent.name())).unwrap_or_default();
        ensure!(author::is_dns_name(name), "{name:?} cannot name a parent; use lower-case letters, digits and dashes");
        let (overlay, renderer) = (ParentSpec::default(), Renderer::offline());
        let mut request = Request { flags: self, name: name.to_owned(), file, overlay, takeover: None, renderer };
        let version = self.values.version.as_deref();
        let origin = match (path, path.map(|path| self.remote.chart(path, version)).transpose()?.flatten()) {
            (None, _) => Origin::LiveBundle,
            (_, Some(chart)) => Origin::Remote(chart),
            (Some(path), None) => {
                ensure!(self.secret.is_none(), "--secret is only for a chart in a Helm repository or a registry");
                ensure!(self.verify_secret.is_none(), "--verify-secret is only for a chart in a registry");
                let provisional = request.bundle_name().unwrap_or(&request.name);
                let package = self.bundle.package.as_deref();
                let addon = Addon::load(path, &self.remote, version, package, Some(provisional)).await?;
                request.read_values(&addon)?;
                Origin::Local(addon.into())
            }
        };
        match (self.connect().await, origin) {
            (Ok(client), origin) => request.propose(client, origin).await,
            // There is no cluster. Report a mistake in the values first, if there is one.
            (Err(error), Origin::Local(addon)) if !self.from_helm => {
                let (parent, spec) = (json!({"metadata": {"name": request.name}}), request.spec(&addon, None));
                if spec.settings.values_from.is_empty() {
                    NotBuilt::tolerate(request.renderer.render(&addon, &parent, &spec).await)?;
                }
                Err(error)
            }
            (Err(error), _) => Err(error),
        }
    }

    async fn connect(&self) -> anyhow::Result<kube::Client> {
        let client = self.connection.client().await?;
        if self.installs_crds {
            return super::local::ensure_crds(&Cluster::new(client.clone())).await.map(|()| client);
        }
        let bundles = Discovery::new(Cluster::new(client.clone())).resolve(API_VERSION, BUNDLE).await?;
        bundles.map(|_| client).context(NO_CRDS)
    }
}

impl Request<'_> {
    fn bundle_name(&self) -> Option<&str> {
        let of_file = self.file.as_ref().map(|(_, spec)| spec.bundle.as_str()).filter(|name| !name.is_empty());
        self.flags.bundle_name.as_deref().or(of_file)
    }

    /// What the flags for values mean depends on the package. Call this once, since it may read standard input.
    fn read_values(&mut self, addon: &Addon) -> anyhow::Result<()> {
        self.flags.values.apply_to(&mut self.overlay, addon)?;
        addon.packages().map(drop)
    }

    /// The flags, laid over the file's spec or else over the live one.
    fn spec(&self, addon: &Addon, live: Option<ParentSpec>) -> ParentSpec {
        let live_history = live.as_ref().map(|live| live.settings.history);
        let mut spec = self.file.as_ref().map(|(_, spec)| spec.clone()).or(live).unwrap_or_default();
        self.flags.safety.apply_to(&mut spec.settings, live_history, self.file.as_ref().map(|(parent, _)| parent));
        let ParentSpec { values: given, choice, .. } = &self.overlay;
        let mut values = if self.flags.reset_values && self.file.is_none() { json!({}) } else { spec.values.into() };
        if let Some(release) = self.takeover.as_ref().filter(|_| spec.settings.values_from.is_empty()) {
            let written = std::mem::replace(&mut values, release.values.clone().into());
            merge(&mut values, written);
        }
        // A chart's null is kept, since it deletes the chart's default. Elsewhere it only removes what was set.
        match addon.is_chart() {
            true => merge(&mut values, given.clone().into()),
            false => json_patch::merge(&mut values, &given.clone().into()),
        }
        spec.values = std::mem::take(values.map_at(&[]));
        if self.flags.values.version.as_ref().is_some_and(|given| !given.is_empty()) || !choice.channel.is_empty() {
            spec.choice.version.clone_from(&choice.version);
        }
        if !choice.channel.is_empty() {
            spec.choice.channel.clone_from(&choice.channel);
        }
        spec.settings.adopt |= self.flags.adopt || self.flags.from_helm;
        spec.settings.release_name = self.flags.release_name.clone().or(spec.settings.release_name);
        spec.settings.service_account_name = self.flags.service_account.clone().or(spec.settings.service_account_name);
        spec
    }

    async fn propose(mut self, client: kube::Client, origin: Origin) -> anyhow::Result<Proposal> {
        let cluster = Cluster::new(client.clone());
        let discovery = Discovery::new(cluster.clone());
        let mut found = self.find(&cluster, &discovery).await?;
        if found.is_none() && self.file.is_none() && self.bundle_name().is_none() {
            let of_file = if let Origin::Local(addon) = &origin { addon.bundle.as_ref() } else { None };
            let kind = self.flags.bundle.own_kind(of_file.and_then(|bundle| bundle.api.clone()));
            found = self.find_of_own_kind(&cluster, &Catalog::fetch(&client).await?, kind).await?;
        }
        let name = self.bundle_name().or(found.as_ref().map(|found| found.bundle.as_str())).unwrap_or(&self.name);
        let (mut name, bundles) = (name.to_owned(), Resource::of_rollcall(BUNDLE));
        let mut live = cluster.read(&bundles, "", &name).await?;
        let mut live_parent = found.as_ref().and_then(|found| found.parent.as_ref());
        let mut avoided = None;
        if let Some(own) = self.separate_bundle(&cluster, &origin, found.as_ref(), live.as_ref()).await {
            (live, live_parent) = (cluster.read(&bundles, "", &own).await?, None);
            avoided = Some(std::mem::replace(&mut name, own));
        }
        let name = &name;
        let live_spec = live.as_ref().map(|live| decode::<BundleSpec>(&live["spec"])).transpose();
        let live_spec = live_spec.map_err(|error| anyhow!("bundle {name}: spec.{error}"))?;
        if self.flags.from_helm {
            self.takeover = Some(self.read_release(&cluster, live_parent).await?);
        }
        self.renderer = Renderer::new(&cluster, live_parent, self.takeover.as_ref());
        let is_local = matches!(origin, Origin::Local(_));
        let (addon, login) = match origin {
            Origin::Local(addon) => {
                (renamed(*addon, name, live_spec.as_ref(), self.flags.bundle.package.is_some())?, None)
            }
            Origin::Remote(chart) => self.fetch_chart(&cluster, chart, name, live_spec.as_ref(), live_parent).await?,
            Origin::LiveBundle => (self.fetch_live(&cluster, name, live_spec.as_ref(), live_parent).await?, None),
        };
        if !is_local {
            self.read_values(&addon)?;
        }
        let mut bundle = Change { resource: bundles, wanted: author::bundle(&addon, &self.flags.bundle)?, live };
        let mut bundle_spec: BundleSpec = decode(&bundle.wanted["spec"]).map_err(anyhow::Error::msg)?;
        // Also for a bundle's file that has none: without its stages, this very change would reach every parent at once.
        bundle_spec.rollout = bundle_spec.rollout.or(live_spec.as_ref().and_then(|live| live.rollout.clone()));
        live_spec.iter().for_each(|live| chart::keep_verify(&mut bundle_spec.source, &live.source));
        if let Some(live) = live_spec.filter(|_| addon.bundle.is_none()) {
            inherit(&mut bundle_spec, live, &self.flags.bundle);
        }
        let addon = addon.in_bundle(&bundle_spec)?;
        let Placement { resource, mut parent, live, spec } =
            self.place(&cluster, &addon, &mut bundle_spec, bundle.live.is_none(), found).await?;
        if let Some(release) = &self.takeover {
            takeover::set_up(release, &addon, &mut parent, live.as_ref(), &spec)?;
        } else if live.is_none() && addon.is_chart() {
            takeover::check_no_release(&cluster, &parent, &spec).await?;
        }
        if let Some(other) = avoided {
            output::note(&format!(
                "Bundle {other} is in use, so this install gets its own. To share, give --bundle {other}."
            ));
        }
        bundle.wanted["spec"] = json!(bundle_spec);
        parent["spec"] = written(&spec, resource.kind.group != api::GROUP)?;
        let parent = Change { resource, wanted: parent, live };
        let Self { takeover, renderer, .. } = self;
        Ok(Proposal { client, cluster, discovery, addon, bundle, bundle_spec, parent, spec, login, takeover, renderer })
    }
}

impl Proposal {
    /// The children, or why the controller would give this parent none. `valuesFrom` is not read.
    pub async fn render(&self) -> anyhow::Result<Rendered> {
        let rendered = self.renderer.render(&self.addon, &self.parent.wanted, &self.spec).await?;
        ensure_no_refusals(outside(&self.rights(), &rendered)).map(|()| rendered)
    }

    /// Whether the bundle is new, and lets its tenants set a chart's values.
    pub fn grants_chart_values(&self) -> bool {
        self.bundle.live.is_none() && self.bundle_spec.tenants.allow.contains(&TenantSetting::ChartValues)
    }

    pub fn rights(&self) -> Rights {
        Rights::of(&self.parent.wanted.id(), &self.spec)
    }

    /// Fails if the bundle does not allow this parent what its spec asks for.
    pub fn check_rights(&self) -> anyhow::Result<()> {
        let BundleSpec { tenants, api, .. } = &self.bundle_spec;
        if let Some(refusal) = chart_values_refusal(&self.addon, &self.parent.wanted, &self.spec) {
            let is_allowed = tenants.allow.contains(&TenantSetting::ChartValues);
            ensure!(is_allowed, "{refusal}\nThe flags for these are `--allow chartValues` and --service-account.");
        }
        ensure_no_refusals(self.rights().refusals(&self.parent.wanted.id(), &self.spec, tenants, api.is_some()))
    }
}

fn ensure_no_refusals(refusals: Vec<String>) -> anyhow::Result<()> {
    ensure!(refusals.is_empty(), "{}", refusals.join("\n"));
    Ok(())
}

/// Why these rights cannot write some of the children and hooks.
fn outside(rights: &Rights, rendered: &Rendered) -> Vec<String> {
    let written = rendered.manifests();
    written.filter_map(|manifest| rights.check_child(&manifest.object.id()).err()).collect()
}

/// Why the parent needs its bundle to allow `chartValues`, if it does.
fn chart_values_refusal(addon: &Addon, parent: &Value, spec: &ParentSpec) -> Option<String> {
    let (_, package) = addon.resolve(&spec.choice).ok()?;
    Rights::of(&parent.id(), spec).chart_values_refusal(parent, spec, package, !package.is_chart())
}

/// Templates see the package's name, which for a package outside a repository comes from the bundle.
fn renamed(addon: Addon, name: &str, live: Option<&BundleSpec>, is_chosen: bool) -> anyhow::Result<Addon> {
    let package_name = live.and_then(|live| live.package.as_deref()).unwrap_or(name).to_owned();
    if is_chosen || addon.bundle.is_some() || !addon.repository.is_single || addon.package_name == package_name {
        return Ok(Addon { name: name.to_owned(), ..addon });
    }
    let repository = Repository::load(&addon.files, &package_name)?;
    Ok(Addon { name: name.to_owned(), package_name, repository, ..addon })
}

/// Keeps the live bundle's own kind, tenants and other settings when its package is replaced.
fn inherit(spec: &mut BundleSpec, live: BundleSpec, flags: &BundleFlags) {
    spec.api = flags.own_kind(live.api);
    spec.tenants.namespaces = spec.tenants.namespaces.take().or(live.tenants.namespaces);
    if spec.tenants.allow.is_empty() {
        spec.tenants.allow = live.tenants.allow;
    }
    (spec.interval, spec.operator_version, spec.settings) = (live.interval, live.operator_version, live.settings);
}

/// A spec in the form that its kind takes.
fn written(spec: &ParentSpec, own_kind: bool) -> anyhow::Result<Value> {
    if !own_kind {
        return Ok(json!(spec));
    }
    if let Some(name) = RESERVED_FIELDS.iter().find(|name| spec.values.contains_key(**name)) {
        bail!("{name} cannot be a value of a bundle's own kind, where spec.{name} is Rollcall's");
    }
    let mut written = json!(spec.choice);
    written.map_at(&[]).extend(spec.values.clone());
    if spec.settings != Default::default() {
        written["rollcall"] = json!(spec.settings);
    }
    Ok(written)
}
