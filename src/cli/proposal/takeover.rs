//! `--from-helm`. A takeover changes no object, so it needs the very chart and values that Helm last applied.

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use super::Request;
use crate::api::parent::{FROM_HELM_ANNOTATION, ParentSpec};
use crate::cli::author::{Addon, is_dns_name};
use crate::cli::output;
use crate::cluster::{Cluster, Query, Resource};
use crate::manifest::Object;
use crate::package::helm_release::{self, HelmRelease};

const THEN_UPGRADE: &str = "and once the release is taken over, upgrade with another `rollcall install`";

impl Request<'_> {
    /// Helm's latest record of the release, if the release can be taken over.
    pub(super) async fn read_release(&self, cluster: &Cluster, live: Option<&Value>) -> anyhow::Result<HelmRelease> {
        let settings = match &self.file {
            Some((_, spec)) => spec.settings.clone(),
            None => live.and_then(|live| ParentSpec::of(live).ok()).unwrap_or_default().settings,
        };
        let name = self.flags.release_name.as_ref().or(settings.release_name.as_ref()).unwrap_or(&self.name);
        ensure!(is_dns_name(name), "{name:?} cannot name a Helm release");
        let namespace = self.given_namespace().or(settings.target_namespace.as_deref());
        let namespace = namespace.unwrap_or(cluster.default_namespace());

        let release = latest_release(cluster, namespace, name).await?.with_context(|| {
            format!(
                "namespace {namespace} has no Helm release {name}; check -n and --name against `helm list -A`, or \
                 leave out --from-helm"
            )
        })?;
        let way_out = match release.status.as_str() {
            _ if release.is_deployed() => return Ok(release),
            status if status.starts_with("pending") => "let Helm finish, or run `helm rollback` if it was interrupted",
            "uninstalled" | "uninstalling" => "leave out --from-helm to install it anew",
            _ => "bring it to `deployed` with `helm upgrade` or `helm rollback` first",
        };
        bail!("Helm release {namespace}/{name} is {} at revision {}; {way_out}", release.status, release.revision)
    }
}

async fn latest_release(cluster: &Cluster, namespace: &str, name: &str) -> anyhow::Result<Option<HelmRelease>> {
    let (resource, mut secrets) = (Resource::known("v1", "Secret", "secrets"), Vec::new());
    let query = Query::new(&resource, namespace).labels(helm_release::selector(name));
    let listed = cluster.list(&query, |secret| secrets.push(resource.parse(&secret.text))).await;
    listed.with_context(|| format!("cannot read Helm's records in namespace {namespace}"))?;
    HelmRelease::latest(&secrets).map_err(anyhow::Error::msg)
}

/// Refuses a new parent of a chart whose release Helm has. It would wait for Helm's objects, and adopting them would
/// lose the release's values and passwords.
pub(super) async fn check_no_release(cluster: &Cluster, parent: &Value, spec: &ParentSpec) -> anyhow::Result<()> {
    if parent.annotation(FROM_HELM_ANNOTATION).is_some() {
        return Ok(());
    }
    let name = spec.settings.release_name.as_deref().unwrap_or(parent.name());
    let own = Some(parent.namespace()).filter(|namespace| !namespace.is_empty());
    let namespace = spec.settings.target_namespace.as_deref().or(own).unwrap_or("default");
    // A user who may not read Helm's records may still install.
    let release = latest_release(cluster, namespace, name).await.unwrap_or_default();
    if release.is_some_and(|release| release.status != "uninstalled") {
        let (found, way_out) = (format!("Helm has a release {namespace}/{name}"), "--from-helm takes it over as it is");
        ensure!(spec.settings.adopt, "{found}; {way_out}, or give another --name");
        output::warn(&format!("{found}, and --adopt keeps neither its values nor its passwords; {way_out}"));
    }
    Ok(())
}

/// Marks the parent as a takeover, unless it would differ from the release.
pub(super) fn set_up(
    release: &HelmRelease,
    addon: &Addon,
    parent: &mut Value,
    live: Option<&Value>,
    spec: &ParentSpec,
) -> anyhow::Result<()> {
    let HelmRelease { chart_name, chart_version, values, .. } = release;
    let (version, _) = addon.resolve(&spec.choice)?;
    let name = addon.chart_name(version);
    ensure!(
        name.as_ref() == Some(chart_name),
        "the Helm release is of chart {chart_name}, and this is {}; give that chart, {THEN_UPGRADE}",
        name.as_deref().unwrap_or("no chart")
    );
    // Helm records a version from a registry's tag with `+` or with `_`.
    ensure!(
        version.version.replace('_', "+") == chart_version.replace('_', "+"),
        "the Helm release is at version {chart_version} of {chart_name}, and this is {}; give that version, {THEN_UPGRADE}",
        version.version
    );
    if let Some(live) = live {
        let is_repeat = live.annotation(FROM_HELM_ANNOTATION).is_some()
            && ParentSpec::of(live).is_ok_and(|present| present.values == *values || present.values == spec.values);
        ensure!(is_repeat, "{} is Rollcall's already; leave out --from-helm to upgrade it", live.id());
    }
    // Only the controller reads valuesFrom.
    ensure!(
        spec.values == *values || !spec.settings.values_from.is_empty(),
        "the values differ from the Helm release's; leave them out, {THEN_UPGRADE}"
    );
    parent.set_annotation(FROM_HELM_ANNOTATION, "true");
    Ok(())
}
