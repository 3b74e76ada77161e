//! Finds the package that a parent is to install, and checks that it may.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::interrupt::Interrupt;
use crate::api::bundle::{BundleSpec, TenantSetting, Tenants};
use crate::api::history::abbreviate;
use crate::apply::now;
use crate::cluster::Entry;
use crate::controller::bundles::{Bundle, Bundles};
use crate::controller::context::{Context, Packages};
use crate::controller::operator::Addon;
use crate::controller::parents::ParentKind;
use crate::health::Judge;
use crate::package::{Package, Repository, Version};
use crate::reconcile::{BriefWait, Parent, Requeue};
use crate::rollout::{Member, Rollout};
use crate::source;
use crate::status::{Obstacle, Reason};

/// While a fetch that a parent asked for is under way. If it finds nothing new, it sends no event.
const FETCH_POLL: Duration = Duration::from_secs(1);

pub(super) struct ResolvedPackage {
    pub version: Arc<Version>,
    /// The commit or the artifact's digest that it came from, if the source has such.
    pub source_revision: String,
    pub operator_version: Option<String>,
    /// Set in an embedding operator.
    pub addon: Option<Arc<Addon>>,
    /// Whether the bundle allows its tenants `chartValues`.
    pub allows_chart_values: bool,
    /// The bundle, if its rollout has chosen the version.
    staged_by: Option<Arc<Entry<Bundle>>>,
}

impl ResolvedPackage {
    fn of_bundle(version: Arc<Version>, source_revision: &str, bundle: &BundleSpec) -> Self {
        Self {
            version,
            source_revision: source_revision.to_owned(),
            operator_version: bundle.operator_version.clone(),
            addon: None,
            allows_chart_values: bundle.tenants.allow.contains(&TenantSetting::ChartValues),
            staged_by: None,
        }
    }

    pub fn rollout(&self) -> Option<Rollout<'_>> {
        self.staged_by.as_ref()?.value.rollout()
    }

    pub fn reads_parent_metadata(&self) -> bool {
        self.version.package.as_ref().is_ok_and(|package| package.reads_parent_metadata)
            || self.addon.as_ref().is_some_and(|addon| !addon.transforms.is_empty())
    }

    pub fn judge(&self) -> Judge {
        let of = |package: &Package| Judge::with_rules(package.health.clone()).with_healthy_for(package.healthy_for);
        let judge = self.version.package.as_ref().map(of).unwrap_or_default();
        self.addon.iter().fold(judge, |judge, addon| addon.extend(judge))
    }
}

/// Without a package, `judge` has the health rules that the bundle's status recorded, if it did.
pub(super) enum Resolution {
    Package(ResolvedPackage),
    Failed {
        obstacle: Obstacle,
        judge: Judge,
    },
    /// The source is out of reach, but this generation is already applied. That is no reason not to be Ready.
    UnreachableButApplied {
        judge: Judge,
    },
}

fn failed(reason: Reason, messages: Vec<String>) -> Resolution {
    Resolution::Failed { obstacle: Obstacle::with_messages(reason, messages), judge: Judge::default() }
}

#[derive(Default)]
pub(super) struct PackageResolver {
    source_wait: BriefWait,
    missing_version: Option<MissingVersion>,
}

/// Since when a generation has asked for a version that the source lacks.
#[derive(Clone, Copy)]
struct MissingVersion {
    generation: i64,
    since: Instant,
}

impl PackageResolver {
    pub fn resolve(
        &mut self,
        context: &Context,
        parent: &Parent,
        member: &Member,
        kind: &ParentKind,
        requeue: &mut Requeue,
    ) -> Result<Resolution, Interrupt> {
        let name = &parent.spec.bundle;
        let bundles = match &context.packages {
            Packages::Bundles(bundles) => bundles,
            Packages::Embedded(addon) => return Ok(check_chart_values(resolve_embedded(addon, parent), parent)),
        };
        let Some(bundle) = bundles.get(name) else {
            let message = format!("bundle {name} does not exist; create it, for example with `rollcall pack`");
            return Ok(failed(Reason::SourceNotReady, vec![message]));
        };
        let spec = match &bundle.value.spec {
            Ok(spec) => spec,
            Err(error) => return Ok(failed(Reason::SourceNotReady, vec![format!("bundle {name}: spec: {error}")])),
        };
        // Before the source, so that a refused tenant learns nothing about it.
        let refusals = refusals(parent, kind, spec);
        if !refusals.is_empty() {
            return Ok(failed(Reason::Forbidden, refusals));
        }
        // While nothing from a signed source is trusted, a rollout may take a change back, but hands out none.
        let is_trusted = spec.source.verify().is_none()
            || bundles
                .source(name)
                .and_then(|source| source.latest())
                .is_some_and(|it| it.is_for(&bundle.value) && it.loaded.is_some());
        let (rollout, own) = (bundle.value.rollout(), parent.status.attempted_revision());
        let resolution =
            match rollout.and_then(|rollout| Some((rollout.revision_for(member)?, rollout.takes_back(member)))) {
                Some((revision, takes_back)) if is_trusted || takes_back || revision == own => {
                    self.resolve_in_rollout(bundles, &bundle, spec, revision, parent)?
                }
                Some(_) if !own.is_empty() => match self.resolve_in_rollout(bundles, &bundle, spec, own, parent)? {
                    // Its status must not tell the rollout that it has taken the change.
                    Resolution::Package(package) => Resolution::Package(ResolvedPackage { staged_by: None, ..package }),
                    other => other,
                },
                _ => self.resolve_in_source(bundles, &bundle.value, spec, parent, requeue)?,
            };
        Ok(check_chart_values(resolution, parent))
    }

    /// Under a rollout a parent gets the package that the bundle's stored status names, whatever the source has now.
    fn resolve_in_rollout(
        &mut self,
        bundles: &Bundles,
        bundle: &Arc<Entry<Bundle>>,
        spec: &BundleSpec,
        revision: &str,
        parent: &Parent,
    ) -> Result<Resolution, Interrupt> {
        let (name, source) = (&parent.spec.bundle, bundles.source(&parent.spec.bundle));
        if let Some(version) = source.as_ref().and_then(|source| source.version(revision)) {
            self.source_wait = BriefWait::default();
            let source_revision = bundle.value.rollout().map_or("", |rollout| rollout.source_revision(revision));
            let package = ResolvedPackage::of_bundle(version, source_revision, spec);
            return Ok(Resolution::Package(ResolvedPackage { staged_by: Some(bundle.clone()), ..package }));
        }
        let why = if source.is_some_and(|source| source.revisions.lock().contains_key(revision)) {
            "is neither in the source nor stored; finish the rollout, or put it back in the source"
        } else {
            self.wait_for_source(parent)?;
            "is being read"
        };
        let judge = bundle.value.status.judge(revision).unwrap_or_default();
        if is_applied(parent) && parent.status.revision == revision {
            return Ok(Resolution::UnreachableButApplied { judge });
        }
        let message = format!("bundle {name}: the package {} {why}", abbreviate(revision));
        Ok(Resolution::Failed { obstacle: Obstacle::new(Reason::SourceNotReady, message), judge })
    }

    fn resolve_in_source(
        &mut self,
        bundles: &Bundles,
        bundle: &Bundle,
        spec: &BundleSpec,
        parent: &Parent,
        requeue: &mut Requeue,
    ) -> Result<Resolution, Interrupt> {
        let (name, choice) = (&parent.spec.bundle, &parent.spec.choice);
        let source = bundles.source(name);
        let fetched = source.as_ref().and_then(|source| source.latest());
        let is_loading = !fetched.as_ref().is_some_and(|fetched| fetched.is_for(bundle));
        if is_loading {
            self.wait_for_source(parent)?;
        }
        let error = fetched.as_ref().and_then(|fetched| fetched.error.as_ref());
        let not_ready =
            || format!("bundle {name}: {}", error.map_or("the source is being read".to_owned(), ToString::to_string));
        let Some((fetched, repository)) = fetched.as_ref().and_then(|it| Some((it, it.repository.as_ref()?))) else {
            let last_good = source.and_then(|source| source.last_good.lock().clone());
            if let Some(version) = last_good.and_then(|stored| installed_version(&stored, parent)) {
                return Ok(Resolution::Package(ResolvedPackage::of_bundle(
                    version,
                    &parent.status.source_revision,
                    spec,
                )));
            }
            let judge = bundle.status.judge(&parent.status.revision).unwrap_or_default();
            if error.is_none_or(source::Error::is_temporary) && is_applied(parent) {
                return Ok(Resolution::UnreachableButApplied { judge });
            }
            return Ok(Resolution::Failed { obstacle: Obstacle::new(Reason::SourceNotReady, not_ready()), judge });
        };
        let missing = match repository.resolve(choice.version(), choice.channel()) {
            Ok(version) => {
                self.missing_version = None;
                if !is_loading {
                    self.source_wait = BriefWait::default();
                }
                let source_revision = fetched.source_revisions.of(&version.version);
                return Ok(Resolution::Package(ResolvedPackage::of_bundle(version.clone(), source_revision, spec)));
            }
            Err(missing) => missing,
        };

        // The version may have been published since the last fetch, so fetch again before calling it missing.
        let generation = parent.generation();
        self.missing_version.take_if(|missing| missing.generation != generation);
        let since = self.missing_version.get_or_insert(MissingVersion { generation, since: Instant::now() }).since;
        let has_fetched_since = spec.source.is_inline() || fetched.started_at >= since;
        if !has_fetched_since {
            source.inspect(|source| source.request_fetch());
            self.wait_for_source(parent)?;
            requeue.after(FETCH_POLL, now());
        }
        if !has_fetched_since || is_loading || error.is_some() {
            return Ok(failed(Reason::SourceNotReady, vec![not_ready()]));
        }
        self.source_wait = BriefWait::default();
        Ok(failed(Reason::VersionNotFound, vec![format!("bundle {name}: {missing}")]))
    }

    fn wait_for_source(&mut self, parent: &Parent) -> Result<(), Interrupt> {
        if self.source_wait.continues(parent.status.healthy, now()) { Err(Interrupt::Postponed) } else { Ok(()) }
    }
}

fn resolve_embedded(addon: &Arc<Addon>, parent: &Parent) -> Resolution {
    // The operator's CRD decides which settings exist, but patches could put anything into a namespace.
    let tenants = Tenants { namespaces: None, allow: vec![TenantSetting::ImageRegistry] };
    let refusals = parent.rights.refusals(parent.id(), &parent.spec, &tenants, true);
    if !refusals.is_empty() {
        return failed(Reason::Forbidden, refusals);
    }
    match addon.repository.resolve(parent.spec.choice.version(), parent.spec.choice.channel()) {
        Ok(version) => Resolution::Package(ResolvedPackage {
            version: version.clone(),
            source_revision: String::new(),
            staged_by: None,
            operator_version: None,
            addon: Some(addon.clone()),
            allows_chart_values: false,
        }),
        Err(message) => failed(Reason::VersionNotFound, vec![message]),
    }
}

/// Only the package shows whether a parent's values go to a chart.
fn check_chart_values(resolution: Resolution, parent: &Parent) -> Resolution {
    let Resolution::Package(resolved @ ResolvedPackage { allows_chart_values: false, .. }) = &resolution else {
        return resolution;
    };
    let Ok(package) = &resolved.version.package else { return resolution };
    // An embedding operator's CRD decides which values exist.
    let is_typed = !package.is_chart() || resolved.addon.is_some();
    match parent.rights.chart_values_refusal(&parent.object, &parent.spec, package, is_typed) {
        Some(refusal) => {
            Resolution::Failed { obstacle: Obstacle::new(Reason::Forbidden, refusal), judge: resolved.judge() }
        }
        None => resolution,
    }
}

/// Everything about the parent that its bundle does not allow.
fn refusals(parent: &Parent, parent_kind: &ParentKind, bundle: &BundleSpec) -> Vec<String> {
    let (name, kind) = (&parent.spec.bundle, &parent.id().kind);
    match (&bundle.api, &parent_kind.bundle) {
        (Some(api), _) if !kind.is(&api.group, &api.kind) => {
            vec![format!(
                "bundle {name} is installed through its own kind; create a {}.{} instead",
                api.kind, api.group
            )]
        }
        (None, Some(_)) => vec![format!("bundle {name} no longer defines the kind {kind}; restore its spec.api")],
        (api, _) => parent.rights.refusals(parent.id(), &parent.spec, &bundle.tenants, api.is_some()),
    }
}

/// The version that the parent's status names, unless its spec may ask for another since.
fn installed_version(stored: &Repository, parent: &Parent) -> Option<Arc<Version>> {
    let version = stored.versions.iter().find(|version| version.revision == parent.status.attempted_revision())?;
    let is_observed = parent.status.observed_generation == parent.generation();
    parent.spec.choice.version().map_or(is_observed, |wanted| wanted == version.version).then(|| version.clone())
}

/// Whether the stored status says that this generation was rendered, and met no obstacle but its children's health.
pub(super) fn is_applied(parent: &Parent) -> bool {
    let health_only = [Reason::Normal, Reason::ManifestsNotReady, Reason::AwaitingStatus].map(|it| it.to_string());
    parent.status.observed_generation == parent.generation()
        && !parent.status.revision.is_empty()
        && parent.status.ready().is_some_and(|ready| health_only.contains(&ready.reason))
}
