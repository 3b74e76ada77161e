//! Takes the first render of a parent from the Helm release that it replaces, so that nothing generated changes.

use serde_json::Value;

use super::builder::{BuildFailure, Builder, Origin, Output};
use crate::api::parent::FROM_HELM_ANNOTATION;
use crate::cluster::{Query, Resource};
use crate::manifest::Object;
use crate::package::helm_release::{self, HelmRelease};
use crate::plan::Rights;
use crate::reconcile::Parent;
use crate::render::{Build, Built};
use crate::status::{Obstacle, Reason};
use crate::tools::ReleaseState;

pub(crate) fn is_takeover(parent: &Parent) -> bool {
    parent.spec.settings.adopt && parent.object.annotation(FROM_HELM_ANNOTATION) == Some("true")
}

/// A chart with the release's name, version and values keeps the release's manifest. Any other is an upgrade of it.
pub(super) async fn run(builder: &Builder<'_>) -> Result<Output, BuildFailure> {
    // Whoever can write Secrets in the namespace can forge a release, with any objects in it.
    if matches!(builder.parent.rights, Rights::Confined(_)) && !builder.allows_chart_values {
        let message = format!(
            "{FROM_HELM_ANNOTATION} needs chartValues; add it to the tenants.allow of bundle {}, or set serviceAccountName to an \
            account that has the rights",
            builder.parent.spec.bundle
        );
        return Err(Obstacle::new(Reason::Forbidden, message).into());
    }
    let mut releases = Vec::new();
    for build in builder.builds {
        releases.push(match build {
            Build::Chart { release, namespace, .. } => read(builder, release, namespace).await?,
            Build::Kustomization { .. } => None,
        });
    }
    // An install in its place would replace the passwords of whatever runs.
    let Some(revision) = releases.iter().flatten().map(|release| release.revision).max() else {
        let message = format!(
            "Helm has no deployed release of this name in this namespace; correct releaseName, or remove the \
            annotation {FROM_HELM_ANNOTATION} to install afresh"
        );
        return Err(Obstacle::new(Reason::SourceNotReady, message).into());
    };

    let (mut all, mut is_unchanged) = (Vec::new(), true);
    for (build, release) in builder.builds.iter().zip(releases) {
        match release {
            Some(release) if is_same(builder, build, &release) => {
                all.push(Built { manifest: release.manifest, hooks: release.hooks, notes: release.notes });
            }
            release => {
                let upgrade =
                    |old: HelmRelease| ReleaseState { is_upgrade: true, revision: old.revision.saturating_add(1) };
                let state = release.map_or(ReleaseState::FIRST_INSTALL, upgrade);
                all.extend(builder.build(std::slice::from_ref(build), state).await?);
                is_unchanged &= !build.is_chart();
            }
        }
    }
    let release = ReleaseState { is_upgrade: true, revision: revision.saturating_add(u64::from(!is_unchanged)) };
    Ok(Output { built: all, release, origin: if is_unchanged { Origin::Helm } else { Origin::Built } })
}

fn is_same(builder: &Builder<'_>, build: &Build, release: &HelmRelease) -> bool {
    let Build::Chart { path, values, .. } = build else { return false };
    builder.package.chart(path).is_some_and(|chart| chart.is(&release.chart_name, &release.chart_version))
        && values.as_object() == Some(&release.values)
}

/// The latest deployed revision, read with the parent's rights.
async fn read(builder: &Builder<'_>, name: &str, namespace: &str) -> Result<Option<HelmRelease>, BuildFailure> {
    let secrets = Resource::known("v1", "Secret", "secrets");
    let record = secrets.kind.named(namespace, &format!("sh.helm.release.v1.{name}"));
    builder.parent.check_reach(&record).map_err(|message| Obstacle::new(Reason::Forbidden, message))?;
    let query = Query::new(&secrets, namespace).labels(format!("{},status=deployed", helm_release::selector(name)));
    let mut found = Vec::<Value>::new();
    let unread = |error| format!("cannot read the Helm release {namespace}/{name}: {error}");
    let listing = builder.client.list(&query, |raw| found.push(secrets.parse(&raw.text))).await;
    listing.map_err(|error| BuildFailure::transient(unread(error.to_string())))?;
    let latest = HelmRelease::latest(&found).map_err(|error| Obstacle::new(Reason::RenderFailed, unread(error)))?;
    Ok(latest.filter(HelmRelease::is_deployed))
}
