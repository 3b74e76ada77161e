//! A chart on a server: which version its bundle names, and with which login the controller reaches it.

use anyhow::{Context, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Request;
use crate::api::bundle::{BundleSpec, HelmSource, SecretRef, Source, Verify};
use crate::cli::author::{Addon, ambient_logins, is_dns_name};
use crate::cli::output;
use crate::cluster::{Cluster, Resource};
use crate::manifest::Object;
use crate::package::Range;
use crate::source::{Credentials, Signers};

/// The controller's own namespace, whose Secrets no tenant can read.
const LOGIN_NAMESPACE: &str = "rollcall-system";

pub(super) fn secret_ref(text: &str) -> Result<SecretRef, &'static str> {
    let parts = text.split_once('/').filter(|(namespace, name)| is_dns_name(namespace) && is_dns_name(name));
    let (namespace, name) = parts.ok_or("expected a namespace and a name, such as rollcall-system/charts")?;
    Ok(SecretRef { namespace: namespace.to_owned(), name: name.to_owned() })
}

/// What the controller and this command log in with.
#[derive(Default)]
struct Login {
    credentials: Credentials,
    /// The Secret, if the flags change it.
    to_write: Option<Value>,
}

impl Request<'_> {
    /// The chart, and the Secret that must be written for it.
    pub(super) async fn fetch_chart(
        &self,
        cluster: &Cluster,
        mut chart: HelmSource,
        bundle: &str,
        live: Option<&BundleSpec>,
        parent: Option<&Value>,
    ) -> anyhow::Result<(Addon, Option<Value>)> {
        let present = match live.map(|live| &live.source) {
            Some(Source::Helm(present)) if present.is_same_chart(&chart) => Some(present),
            _ => None,
        };
        // Like `helm upgrade`, an upgrade moves a pinned chart to the latest version. A new parent moves nobody.
        let is_kept = |range: &String| parent.is_none() || Range::parse(range).is_ok_and(|range| !range.is_exact());
        let kept = present.map(|present| present.version.clone().unwrap_or_else(|| "*".to_owned())).filter(is_kept);
        let of_release = self.takeover.as_ref().map(|release| release.chart_version.clone());
        let follows_bundle = chart.version.is_none() && of_release.is_none() && kept.is_some();
        chart.version = chart.version.or(of_release).or(kept);
        chart.insecure |= present.is_some_and(|present| present.insecure);
        let verify = self.flags.verify_secret.clone().map(|secret_ref| Verify { secret_ref });
        let of_live = live.filter(|live| matches!(live.source, Source::Helm(_))).and_then(|live| live.source.verify());
        chart.verify = verify.or(of_live.cloned());

        let new = || SecretRef { namespace: LOGIN_NAMESPACE.to_owned(), name: format!("{bundle}-login") };
        let named = self.flags.secret.clone().or(present.and_then(|present| present.secret_ref.clone()));
        chart.secret_ref = named.or_else(|| self.flags.remote.has_secrets().then(new));
        // Without a Secret the controller has no login, so the user's saved ones would only hide that it needs one.
        let login = match &chart.secret_ref {
            Some(secret) => self.login(cluster, secret).await?,
            None => Login::default(),
        };
        let pinned = self.pinned_version(parent).filter(|_| self.flags.values.version.is_none());
        let credentials = Credentials { signers: signers(cluster, &chart).await?, ..login.credentials };
        let mut addon = Addon::of_chart(chart, &credentials, pinned, bundle).await?;
        if let Some((chart, present)) = addon.remote.as_mut().zip(present).filter(|_| follows_bundle) {
            chart.version.clone_from(&present.version);
        }
        Ok((addon, login.to_write))
    }

    /// The packages that the bundle in the cluster offers.
    pub(super) async fn fetch_live(
        &self,
        cluster: &Cluster,
        name: &str,
        live: Option<&BundleSpec>,
        parent: Option<&Value>,
    ) -> anyhow::Result<Addon> {
        let live = live.with_context(|| {
            format!("there is no bundle {name}; name the parent's bundle with --bundle, or give the package's PATH")
        })?;
        let mut credentials = match (&live.source, live.source.secret_ref()) {
            (Source::Helm(_), Some(secret)) => self.login(cluster, secret).await?.credentials,
            (Source::Helm(_) | Source::Files(_) | Source::Archive(_), _) => Credentials::default(),
            _ => bail!("bundle {name} does not hold its packages; give the PATH of a copy"),
        };
        if let Source::Helm(chart) = &live.source {
            credentials.signers = signers(cluster, chart).await?;
        }
        let version = self.flags.values.version.as_deref().or(self.pinned_version(parent));
        Addon::fetched_for(name, live, &credentials, version).await
    }

    fn pinned_version<'a>(&'a self, live: Option<&'a Value>) -> Option<&'a str> {
        self.file.as_ref().map(|(parent, _)| parent).or(live)?["spec"]["version"].as_str()
    }

    /// The Secret's content, with the flags laid over it.
    async fn login(&self, cluster: &Cluster, SecretRef { namespace, name }: &SecretRef) -> anyhow::Result<Login> {
        let given = self.flags.remote.secret_data()?;
        let present = match cluster.read(&Resource::known("v1", "Secret", "secrets"), namespace, name).await {
            Ok(None) if given.is_empty() => {
                bail!("there is no Secret {namespace}/{name}; create it, or give --username and --password-stdin")
            }
            // The controller may read what the user may not.
            Err(error) if error.code() == Some(403) && given.is_empty() => {
                return Ok(Login { credentials: ambient_logins()?, to_write: None });
            }
            answer => answer.with_context(|| format!("cannot read Secret {namespace}/{name}"))?.unwrap_or_default(),
        };
        let metadata = json!({"namespace": namespace, "name": name});
        let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": present["data"]});
        for (key, text) in given {
            secret.map_at(&["data"]).insert(key.to_owned(), BASE64_STANDARD.encode(text).into());
        }
        let credentials = Credentials::from_secret(&secret)?;
        Ok(Login { credentials, to_write: (secret["data"] != present["data"]).then_some(secret) })
    }
}

/// The keys that the chart must be signed with, so that an unsigned one is refused before anything is written. If the
/// user may not read them, only the controller checks.
async fn signers(cluster: &Cluster, chart: &HelmSource) -> anyhow::Result<Option<Signers>> {
    let Some(Verify { secret_ref: SecretRef { namespace, name } }) = &chart.verify else { return Ok(None) };
    let secret = match cluster.read(&Resource::secrets(), namespace, name).await {
        Err(error) if error.code() == Some(403) => return Ok(None),
        answer => answer?.with_context(|| format!("there is no Secret {namespace}/{name}; put cosign.pub in it"))?,
    };
    let signers = Signers::from_secret(&secret, &Source::Helm(chart.clone()));
    signers.map(Some).map_err(|why| anyhow!("Secret {namespace}/{name}: {why}"))
}

/// An install never stops checking a chart's signatures unasked, even from a bundle's file that has no `verify`.
pub(super) fn keep_verify(source: &mut Source, live: &Source) {
    match (source, live.verify()) {
        (source, Some(_)) if source.verify().is_some() => {}
        (Source::Helm(chart), Some(verify)) if matches!(live, Source::Helm(_)) => chart.verify = Some(verify.clone()),
        (_, Some(_)) => output::warn("the bundle checks signatures, and with this source it no longer would"),
        (_, None) => {}
    }
}
