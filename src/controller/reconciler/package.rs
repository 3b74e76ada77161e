//! Finds the package that a parent is to install, and checks that it may.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::interrupt::Interrupt;
use crate::api::bundle::{BundleSpec, TenantSetting, Tenants};
use crate::apply::now;
use crate::controller::bundles::{Bundle, Bundles};
use crate::controller::context::{Context, Packages};
use crate::controller::operator::Addon;
use crate::controller::parents::ParentKind;
use crate::health::Judge;
use crate::package::{Package, Repository, Version};
use crate::reconcile::{BriefWait, Parent, Requeue};
use crate::source;
use crate::status::{Obstacle, Reason};

/// While a fetch that a parent asked for is under way. If it finds nothing new, it sends no event.
const FETCH_POLL: Duration = Duration::from_secs(1);

pub(super) struct ResolvedPackage {
    pub version: Arc<Version>,
    pub operator_version: Option<String>,
    /// Set in an embedding operator.
    pub addon: Option<Arc<Addon>>,
    /// Whether the bundle allows its tenants `chartValues`.
    pub allows_chart_values: bool,
}

impl ResolvedPackage {
    fn of_bundle(version: Arc<Version>, bundle: &BundleSpec) -> Self {
        let allows_chart_values = bundle.tenants.allow.contains(&TenantSetting::ChartValues);
        Self { version, operator_version: bundle.operator_version.clone(), addon: None, allows_chart_values }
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
        Ok(check_chart_values(self.resolve_in_source(bundles, &bundle.value, spec, parent, requeue)?, parent))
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
                return Ok(Resolution::Package(ResolvedPackage::of_bundle(version, spec)));
            }
            let judge = bundle.status.judge(&parent.status.revision).unwrap_or_default();
            return Ok(match error {
                None | Some(source::Error::Unreachable(_)) if is_applied(parent) => {
                    Resolution::UnreachableButApplied { judge }
                }
                _ => Resolution::Failed { obstacle: Obstacle::new(Reason::SourceNotReady, not_ready()), judge },
            });
        };
        let missing = match repository.resolve(choice.version(), choice.channel()) {
            Ok(version) => {
                self.missing_version = None;
                if !is_loading {
                    self.source_wait = BriefWait::default();
                }
                return Ok(Resolution::Package(ResolvedPackage::of_bundle(version.clone(), spec)));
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
    let version = stored.versions.iter().find(|version| version.revision == parent.status.revision)?;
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
