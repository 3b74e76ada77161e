//! Installs one test case on a sandbox, for `rollcall test`.

use std::time::Duration;

use anyhow::{Context, bail};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::case::Case;
use super::{Addon, BundleFlags, bundle};
use crate::api::bundle::TenantSetting::{Adopt, ChartValues, ImageRegistry, Patches, ValuesFrom};
use crate::api::{BUNDLE, Status};
use crate::cluster::{Cluster, Resource};
use crate::controller::Controller;
use crate::manifest::{Object, decode};
use crate::package::Package;
use crate::sandbox::{Options, Sandbox};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Why the case's parent did not turn Ready, if it did not. Each case has a cluster of its own, because CRDs,
/// namespaces and claims outlive a parent.
pub(super) async fn install(
    addon: &Addon,
    package: &Package,
    case: &Case,
    timeout: Duration,
) -> anyhow::Result<Option<String>> {
    let allow = vec![Patches, ImageRegistry, ValuesFrom, Adopt, ChartValues];
    let bundle = bundle(addon, &BundleFlags { tenants: Some(vec!["*".to_owned()]), allow, ..BundleFlags::default() })?;
    let mut parent = case.parent.clone();
    parent["spec"] = serde_json::to_value(&case.spec)?;
    parent["spec"]["version"] = package.version.as_str().into();

    let sandbox = Sandbox::start(Options::default()).await?;
    let cluster = Cluster::new(sandbox.client());
    crate::cli::installation::crds::install(&cluster).await?;
    let rendered = case.render(package).await??;
    let is_child = |name: &str| {
        rendered.objects.iter().any(|found| found.object.is("", "Namespace") && found.object.name() == name)
    };
    let target = Some(rendered.namespace.as_str()).filter(|name| !is_child(name));
    for name in target.into_iter().chain([parent.namespace()]).filter(|name| !name.is_empty()) {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        cluster.apply(&Resource::namespaces(), &namespace).await?;
    }
    cluster.apply(&Resource::of_rollcall(BUNDLE), &bundle).await?;
    let releases = Resource::of_rollcall(parent.kind());
    if let Err(refusal) = cluster.apply(&releases, &parent).await {
        return Ok(Some(refusal.to_string()));
    }
    tokio::select! {
        outcome = await_ready(&cluster, &releases, &parent, timeout) => outcome,
        stopped = Controller::new(sandbox.client()).run(std::future::pending()) => {
            stopped?;
            bail!("the controller stopped")
        }
    }
}

async fn await_ready(
    cluster: &Cluster,
    releases: &Resource,
    parent: &Value,
    timeout: Duration,
) -> anyhow::Result<Option<String>> {
    let deadline = Instant::now() + timeout;
    loop {
        let live = cluster.read(releases, parent.namespace(), parent.name()).await?.context("the parent is gone")?;
        let status: Status = decode(&live["status"]).unwrap_or_default();
        let generation = live.generation().unwrap_or_default();
        if status.is_ready(generation) {
            return Ok(None);
        }
        let why = status.ready().map(|ready| format!("{}: {}", ready.reason, ready.message));
        if status.is_stalled(generation) {
            return Ok(why);
        }
        if Instant::now() >= deadline {
            return Ok(Some(format!("not ready after {timeout:?}; {}", why.as_deref().unwrap_or("it has no status"))));
        }
        sleep(POLL_INTERVAL).await;
    }
}
