//! The bundle and the parent that `install` would write, worked out from the flags and from what is there already.

mod placement;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::author::{self, Addon, BundleFlags, ValueFlags};
use super::connection::Connection;
use super::observe::{Catalog, NO_CRDS};
use crate::api::bundle::BundleSpec;
use crate::api::parent::{ParentSpec, RESERVED_FIELDS};
use crate::api::{self, API_VERSION, BUNDLE};
use crate::cluster::{Cluster, Discovery, Resource};
use crate::manifest::{Object, decode};
use crate::package::Repository;
use crate::plan::Rights;
use crate::render::{self, Input, Rendered};
pub(super) use placement::PAUSED;
use placement::Placement;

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
    /// Write the children as this account of the parent's namespace
    #[arg(long, value_name = "NAME")]
    service_account: Option<String>,
    /// The bundle's name [default: the parent's bundle, or else its name]
    #[arg(long = "bundle", value_name = "NAME", help_heading = "Bundle")]
    bundle_name: Option<String>,
    #[command(flatten, next_help_heading = "Bundle")]
    bundle: BundleFlags,
    #[command(flatten)]
    connection: Connection,
}

/// An object as it should be, and as it is.
pub(super) struct Change {
    pub resource: Arc<Resource>,
    pub wanted: Value,
    pub live: Option<Value>,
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
}

/// What the user's files and flags say, before the cluster is asked.
struct Request<'a> {
    flags: &'a Flags,
    name: String,
    file: Option<(Value, ParentSpec)>,
    /// Only what the flags set.
    overlay: ParentSpec,
}

impl Flags {
    /// Without a `path`, the package is the one that the bundle in the cluster holds. Writes nothing.
    pub async fn propose(&self, path: Option<&Path>) -> anyhow::Result<Proposal> {
        let file = self.parent.as_deref().map(author::read_parent).transpose()?;
        let name = self.name.as_deref().or(file.as_ref().map(|(parent, _)| parent.name())).unwrap_or_default();
        ensure!(author::is_dns_name(name), "{name:?} cannot name a parent; use lower-case letters, digits and dashes");
        let mut overlay = ParentSpec::default();
        self.values.apply_to(&mut overlay)?;
        let request = Request { flags: self, name: name.to_owned(), file, overlay };
        let provisional = request.bundle_name().unwrap_or(&request.name);
        let addon =
            path.map(|path| Addon::load(path, self.bundle.package.as_deref(), Some(provisional))).transpose()?;
        if let Some(addon) = &addon {
            addon.packages()?;
        }
        match self.connect().await {
            Ok(client) => request.propose(client, addon).await,
            Err(error) => {
                // There is no cluster. Report a mistake in the values first, if there is one.
                let spec = request.spec(None);
                if let Some(addon) = addon.filter(|_| spec.settings.values_from.is_empty()) {
                    render(&addon, &json!({"metadata": {"name": request.name}}), &spec, Vec::new())?;
                }
                Err(error)
            }
        }
    }

    async fn connect(&self) -> anyhow::Result<kube::Client> {
        let client = self.connection.client().await?;
        let bundles = Discovery::new(Cluster::new(client.clone())).resolve(API_VERSION, BUNDLE).await?;
        bundles.map(|_| client).context(NO_CRDS)
    }
}

impl Request<'_> {
    fn bundle_name(&self) -> Option<&str> {
        let of_file = self.file.as_ref().map(|(_, spec)| spec.bundle.as_str()).filter(|name| !name.is_empty());
        self.flags.bundle_name.as_deref().or(of_file)
    }

    /// The flags, laid over the file's spec or else over the live one.
    fn spec(&self, live: Option<ParentSpec>) -> ParentSpec {
        let mut spec = self.file.as_ref().map(|(_, spec)| spec.clone()).or(live).unwrap_or_default();
        let ParentSpec { values: given, choice, .. } = &self.overlay;
        let mut values = if self.flags.reset_values && self.file.is_none() { json!({}) } else { spec.values.into() };
        json_patch::merge(&mut values, &given.clone().into());
        spec.values = std::mem::take(values.map_at(&[]));
        if !choice.version.is_empty() || !choice.channel.is_empty() {
            spec.choice.version.clone_from(&choice.version);
        }
        if !choice.channel.is_empty() {
            spec.choice.channel.clone_from(&choice.channel);
        }
        spec.settings.adopt |= self.flags.adopt;
        spec.settings.service_account_name = self.flags.service_account.clone().or(spec.settings.service_account_name);
        spec
    }

    async fn propose(&self, client: kube::Client, addon: Option<Addon>) -> anyhow::Result<Proposal> {
        let cluster = Cluster::new(client.clone());
        let discovery = Discovery::new(cluster.clone());
        let mut found = self.find(&cluster, &discovery).await?;
        if found.is_none() && self.file.is_none() && self.bundle_name().is_none() {
            let kind = self.flags.bundle.own_kind(addon.as_ref().and_then(|addon| addon.bundle.as_ref()?.api.clone()));
            found = self.find_of_own_kind(&cluster, &Catalog::fetch(&client).await?, kind).await?;
        }
        let name = self.bundle_name().or(found.as_ref().map(|found| found.bundle.as_str())).unwrap_or(&self.name);
        let bundles = Resource::of_rollcall(BUNDLE);
        let live = cluster.read(&bundles, "", name).await?;
        let live_spec = live.as_ref().map(|live| decode::<BundleSpec>(&live["spec"])).transpose();
        let live_spec = live_spec.map_err(|error| anyhow!("bundle {name}: spec.{error}"))?;
        let addon = match addon {
            Some(addon) => renamed(addon, name, live_spec.as_ref(), self.flags.bundle.package.is_some())?,
            None => held_by(name, live_spec.as_ref())?,
        };
        let mut bundle = Change { resource: bundles, wanted: author::bundle(&addon, &self.flags.bundle)?, live };
        let mut bundle_spec: BundleSpec = decode(&bundle.wanted["spec"]).map_err(anyhow::Error::msg)?;
        if let Some(live) = live_spec.filter(|_| addon.bundle.is_none()) {
            inherit(&mut bundle_spec, live, &self.flags.bundle);
        }
        let addon = Addon { bundle: Some(bundle_spec.clone()), ..addon };
        let Placement { resource, mut parent, live, spec } =
            self.place(&cluster, &addon, &mut bundle_spec, found).await?;
        bundle.wanted["spec"] = json!(bundle_spec);
        parent["spec"] = written(&spec, resource.kind.group != api::GROUP)?;
        let parent = Change { resource, wanted: parent, live };
        Ok(Proposal { client, cluster, discovery, addon, bundle, bundle_spec, parent, spec })
    }
}

impl Proposal {
    /// The children, or why the controller would give this parent none.
    pub fn render(&self, values_from: Vec<Value>) -> anyhow::Result<Rendered> {
        let rendered = render(&self.addon, &self.parent.wanted, &self.spec, values_from)?;
        let rights = self.rights();
        let outside = rendered.objects.iter().filter_map(|child| rights.check_child(&child.object.id()).err());
        ensure_no_refusals(outside.collect()).map(|()| rendered)
    }

    pub fn rights(&self) -> Rights {
        Rights::of(&self.parent.wanted.id(), &self.spec)
    }

    /// Fails if the bundle does not allow this parent what its spec asks for.
    pub fn check_rights(&self) -> anyhow::Result<()> {
        let BundleSpec { tenants, api, .. } = &self.bundle_spec;
        ensure_no_refusals(self.rights().refusals(&self.parent.wanted.id(), &self.spec, tenants, api.is_some()))
    }
}

fn ensure_no_refusals(refusals: Vec<String>) -> anyhow::Result<()> {
    ensure!(refusals.is_empty(), "{}", refusals.join("\n"));
    Ok(())
}

fn render(addon: &Addon, parent: &Value, spec: &ParentSpec, values_from: Vec<Value>) -> anyhow::Result<Rendered> {
    let (_, package) = addon.resolve(&spec.choice)?;
    Ok(render::render(package, &Input::new(parent, spec, values_from, addon.operator_version()))?)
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

fn held_by(name: &str, live: Option<&BundleSpec>) -> anyhow::Result<Addon> {
    let live = live.with_context(|| {
        format!("there is no bundle {name}; name the parent's bundle with --bundle, or give the package's PATH")
    })?;
    Addon::held_by(name, live)?
        .with_context(|| format!("bundle {name} does not hold its packages; give the PATH of a copy"))
}

/// Keeps the live bundle's own kind, tenants and other settings when its package is replaced.
fn inherit(spec: &mut BundleSpec, live: BundleSpec, flags: &BundleFlags) {
    spec.api = flags.own_kind(live.api);
    spec.tenants.namespaces = spec.tenants.namespaces.take().or(live.tenants.namespaces);
    if spec.tenants.allow.is_empty() {
        spec.tenants.allow = live.tenants.allow;
    }
    (spec.interval, spec.operator_version) = (live.interval, live.operator_version);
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
