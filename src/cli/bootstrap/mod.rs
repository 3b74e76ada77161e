//! `rollcall bootstrap`

mod manifests;
mod remove;

use std::sync::Arc;

use anyhow::{Context, bail};
use serde_json::Value;

use super::connection::Connection;
use super::installation::crds::{self, State};
use super::installation::{self, DEPLOYMENT, NAMESPACE};
use super::observe::{Address, Catalog, Detail, Observer, Subject};
use super::wait::{Wait, Waiting};
use super::{Outcome, output};
use crate::api::crd;
use crate::cluster::{Cluster, Resource};
use crate::manifest::policy::OWNER;
use crate::manifest::{Object, to_yaml_stream};
use manifests::{Manifests, Settings};

/// Install, upgrade or remove the controller and its CRDs
///
/// The controller runs in rollcall-system, with the rights of cluster-admin.
/// The command waits until its pods are ready, and says why they are not.
/// An upgrade keeps the replicas, variables, resources and pull secrets that
/// no flag changes. It takes no other namespace from -n.
#[derive(clap::Args)]
#[command(verbatim_doc_comment, after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(flatten)]
    settings: Settings,
    /// Only print the manifests; this needs no cluster
    #[arg(long, conflicts_with = "remove")]
    print: bool,
    /// Remove the controller and the CRDs, unless a parent or a bundle is left
    #[arg(long, conflicts_with_all = ["settings", "no_wait"])]
    remove: bool,
    /// With --remove, leave the CRDs, and so all parents and bundles
    #[arg(long, requires = "remove")]
    keep_crds: bool,
    /// Go on even if the controller was installed another way, or is newer
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    connection: Connection,
}

const EXAMPLES: &str = "\
Examples:
  rollcall bootstrap --image registry.example.com/rollcall:0.1.0
  rollcall bootstrap --image IMAGE --env HTTPS_PROXY=http://proxy:3128
  rollcall bootstrap --image IMAGE --print > clusters/prod/rollcall.yaml
  rollcall bootstrap --remove";

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    if let Some(other) = args.connection.namespace.as_ref().filter(|name| *name != NAMESPACE) {
        bail!("bootstrap uses the namespace {NAMESPACE}; for {other}, install the chart in deploy/");
    }
    let mut manifests = Manifests::read()?;
    if args.print {
        manifests.configure(&args.settings, &Value::Null)?;
        output::print(&to_yaml_stream(&Vec::from_iter(crd::core().iter().chain(manifests.all()).cloned())))?;
        return Ok(Outcome::Success);
    }
    let wait = args.waiting.start()?;
    let client = args.connection.client().await?;
    let cluster = Cluster::new(client.clone());
    let live = cluster.read(&installation::deployments(), NAMESPACE, DEPLOYMENT).await;
    let live = live.context("cannot read the controller's Deployment")?;
    if !args.force {
        ensure_ours(&cluster, &manifests).await?;
    }
    if args.remove {
        let timeout = wait.map(|wait| wait.timeout).unwrap_or_default();
        return remove::remove(&client, &manifests, args.keep_crds, timeout).await;
    }
    manifests.configure(&args.settings, live.as_ref().unwrap_or(&Value::Null))?;
    apply(&cluster, &manifests, args.force).await?;
    let image = installation::container(&manifests.deployment)["image"].as_str().unwrap_or_default();
    output::print(&format!("The CRDs and the controller are applied, with image {image}\n"))?;

    let Some(wait) = wait else { return Ok(Outcome::Success) };
    let subject = Subject::Named(vec![Address::of(&manifests.deployment)]);
    let observer = Observer::new(client, subject, Catalog::default(), Detail::Causes);
    Wait { controller_timeout: None, ..wait }.until_ready(observer).await
}

/// The cluster-wide objects count too, since they may belong to a controller in another namespace.
async fn ensure_ours(cluster: &Cluster, manifests: &Manifests) -> anyhow::Result<()> {
    for ours in manifests.all().filter(|object| !object.is("", "Namespace")) {
        let live = cluster.read(&resource_of(ours), ours.namespace(), ours.name()).await;
        let live = live.with_context(|| format!("cannot read {}", ours.id()))?;
        if let Some(why) = live.and_then(|live| other_owner(&live, ours)) {
            bail!("{} {why}; change Rollcall the way that it was installed, or give --force", ours.id());
        }
    }
    Ok(())
}

/// Why a live object is not this command's to change, if it is not.
fn other_owner(live: &Value, ours: &Value) -> Option<String> {
    let marks = [
        ("Helm", live.annotation("meta.helm.sh/release-name")),
        ("Flux", live.label("kustomize.toolkit.fluxcd.io/name")),
        ("Argo CD", live.annotation("argocd.argoproj.io/tracking-id")),
        ("a parent", live.annotation(OWNER)),
    ];
    if let Some((owner, _)) = marks.iter().find(|(_, mark)| mark.is_some()) {
        return Some(format!("is managed by {owner}"));
    }
    if live["subjects"] != ours["subjects"] {
        return Some("is for another account".to_owned());
    }
    // Dropping --watch-namespace, for one, would hand the controller the whole cluster.
    let [live, ours] = [live, ours].map(|deployment| installation::container(deployment)["args"].items());
    let extra = live.iter().find(|flag| !ours.contains(flag))?;
    Some(format!("runs with {extra}, which this would drop"))
}

async fn apply(cluster: &Cluster, manifests: &Manifests, force: bool) -> anyhow::Result<()> {
    if let State::Newer(field) = crds::state(cluster).await.context("cannot read the CRDs")?
        && !force
    {
        bail!(
            "the cluster's CRDs are of a later Rollcall, and {field} would be lost; upgrade this command, or give --force"
        );
    }
    crds::install(cluster).await?;
    for object in manifests.all() {
        cluster.apply(&resource_of(object), object).await.with_context(|| format!("cannot write {}", object.id()))?;
    }
    Ok(())
}

/// For the kinds in deploy/, whose plurals are all regular.
fn resource_of(object: &Value) -> Arc<Resource> {
    Resource::known(object.api_version(), object.kind(), &(object.kind().to_lowercase() + "s"))
}
