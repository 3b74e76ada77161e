//! Runs a parent's builds in the way that its past calls for: as an install, an upgrade, a takeover or a recovery.

use std::collections::HashSet;

use serde_json::Value;

use super::{live_values, takeover};
use crate::apply::reads;
use crate::cluster::{self, Cluster, Discovery};
use crate::manifest::{Manifest, Object, ObjectId};
use crate::package::Package;
use crate::plan::hook::{HookPhase, HookPhases};
use crate::plan::{self, Inventory, PruneAction, Rights};
use crate::reconcile::{HookProgress, Parent};
use crate::render::{self, Build, Built, ErrorKind, Input};
use crate::status::{Obstacle, Reason};
use crate::tools::{BuildError, ClusterAccess, ReleaseState, Tools};

impl From<render::Error> for Obstacle {
    fn from(error: render::Error) -> Self {
        let reason = match error.kind {
            ErrorKind::InvalidValues => Reason::InvalidValues,
            ErrorKind::RenderFailed => Reason::RenderFailed,
            ErrorKind::VersionMismatch => Reason::VersionMismatch,
        };
        Self::with_messages(reason, error.messages)
    }
}

/// Without a record the revision is not known, and this is the lowest that an upgrade can have.
pub(crate) const UPGRADE_WITHOUT_RECORD: ReleaseState = ReleaseState { is_upgrade: true, revision: 2 };

pub(crate) struct Builder<'a> {
    pub tools: &'a Tools,
    pub cluster: &'a Cluster,
    /// The client with the parent's rights.
    pub client: &'a Cluster,
    pub discovery: &'a Discovery,
    pub parent: &'a Parent,
    pub package: &'a Package,
    pub input: &'a Input,
    pub builds: &'a [Build],
    /// Whether the bundle allows its tenants `chartValues`.
    pub allows_chart_values: bool,
}

/// What is known of the render before this one.
#[derive(Clone)]
pub(crate) enum Previous {
    /// It is stored, and this one is to be that release.
    Stored(ReleaseState),
    /// There is no record. If there are children, they are in `inventory`.
    Unknown {
        inventory: Inventory,
        /// Whether those children are taken to come from the same inputs.
        is_unchanged: bool,
    },
}

pub(crate) struct Output {
    pub built: Vec<Built>,
    pub release: ReleaseState,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Origin {
    Built,
    /// It is the manifest of the Helm release that runs.
    Helm,
    /// Its generated values are those of the live children, except in the objects `regenerated`.
    Recovered {
        is_unchanged: bool,
        regenerated: Vec<ObjectId>,
    },
}

impl Output {
    /// The progress that a new record starts with. `hooks` are the render's.
    pub fn initial_progress(&self, hooks: &[Manifest]) -> HookProgress {
        let have_run = matches!(self.origin, Origin::Helm | Origin::Recovered { is_unchanged: true, .. });
        let phases = HookPhases::around_apply(self.release.is_upgrade);
        let has_any = hooks.iter().any(|hook| phases.both().iter().any(|phase| phase.includes(&hook.object)));
        if has_any && !have_run { HookProgress::default() } else { HookProgress::finished() }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct BuildFailure {
    pub obstacle: Obstacle,
    /// Whether the same build may well work in a moment.
    pub is_transient: bool,
}

impl BuildFailure {
    pub fn transient(message: String) -> Self {
        Self { obstacle: Obstacle::new(Reason::SourceNotReady, message), is_transient: true }
    }
}

impl From<Obstacle> for BuildFailure {
    fn from(obstacle: Obstacle) -> Self {
        Self { obstacle, is_transient: false }
    }
}

impl From<BuildError> for BuildFailure {
    fn from(BuildError { error, is_transient }: BuildError) -> Self {
        let obstacle = Obstacle::from(error);
        // Stalled would tell `rollcall wait` and pipelines to give up.
        let reason = if is_transient { Reason::SourceNotReady } else { obstacle.reason };
        Self { obstacle: Obstacle::with_messages(reason, obstacle.messages), is_transient }
    }
}

impl Builder<'_> {
    pub async fn run(&self, previous: &Previous) -> Result<Output, BuildFailure> {
        let release = match previous {
            Previous::Stored(release) => *release,
            // A kustomization gives the same objects every time.
            _ if !self.builds.iter().any(Build::is_chart) => ReleaseState::FIRST_INSTALL,
            Previous::Unknown { inventory, is_unchanged } => {
                let unlisted = |error| BuildFailure::transient(format!("cannot look for the children: {error}"));
                let live = self.live_children(inventory).await.map_err(unlisted)?;
                // A chart's CRDs and its namespace are there before its hooks have run, and outlast an uninstall.
                let is_sign = |live: &&Value| !live.group_kind().is_crd() && !live.group_kind().is_namespace();
                // So are the package's own objects, if the chart has waited for a value from the cluster.
                let may_have_waited = self.input.from_cluster.is_live;
                if live
                    .iter()
                    .filter(is_sign)
                    .any(|it| !may_have_waited || it.annotation("meta.helm.sh/release-name").is_some())
                {
                    return self.recover(&live, *is_unchanged).await;
                }
                if takeover::is_takeover(self.parent) {
                    return takeover::run(self).await;
                }
                ReleaseState::FIRST_INSTALL
            }
        };
        Ok(Output { built: self.build(self.builds, release).await?, release, origin: Origin::Built })
    }

    pub(super) async fn build(&self, builds: &[Build], release: ReleaseState) -> Result<Vec<Built>, BuildFailure> {
        let confined_to = match (&self.parent.rights, self.parent.shard.namespace.as_str()) {
            (Rights::Confined(namespace), _) => Some(namespace.as_str()),
            (_, namespace) => Some(namespace).filter(|namespace| !namespace.is_empty()),
        };
        let access = ClusterAccess { discovery_client: self.cluster, lookup_client: self.client, confined_to };
        Ok(self.tools.build(self.package, builds, release, Some(access)).await?)
    }

    /// Renders twice, and keeps the live values wherever the two renders differ.
    async fn recover(&self, live: &[Value], is_unchanged: bool) -> Result<Output, BuildFailure> {
        let release = UPGRADE_WITHOUT_RECORD;
        let mut built = self.build(self.builds, release).await?;
        // The children may come from an install, so what differs between an install and an upgrade must stay too.
        let second_release = if is_unchanged { ReleaseState::FIRST_INSTALL } else { release };
        let second = match self.build(self.builds, second_release).await {
            Err(failure) if is_unchanged && !failure.is_transient => self.build(self.builds, release).await,
            result => result,
        };
        let mut regenerated = Vec::new();
        for ((first, second), build) in built.iter_mut().zip(second?).zip(self.builds) {
            let Build::Chart { namespace, .. } = build else { continue };
            let merged = live_values::merge([&first.manifest, &second.manifest], live, namespace, is_unchanged)
                .map_err(|problem| Obstacle::new(Reason::RenderFailed, problem.to_string()))?;
            first.manifest = merged.manifest;
            regenerated.extend(merged.regenerated);
        }
        if is_unchanged {
            self.keep_unrendered(&mut built, live)?;
        }
        Ok(Output { built, release, origin: Origin::Recovered { is_unchanged, regenerated } })
    }

    /// Adds the children that would be pruned though nothing has changed, such as one with a generated name.
    fn keep_unrendered(&self, built: &mut [Built], live: &[Value]) -> Result<(), Obstacle> {
        let objects = render::render_built(self.package, self.input, built)?.objects;
        let mut rendered = HashSet::<ObjectId>::from_iter(objects.iter().map(|found| found.object.id()));
        // The render has guessed the scope of kinds that it does not know.
        rendered.extend(Vec::from_iter(rendered.iter().map(|id| id.kind.named("", &id.name))));
        let unrendered = live.iter().filter(|live| !rendered.contains(&live.id()));
        let documents = unrendered.map(|live| live_values::document("a live child", &plan::as_applied(live)));
        if let Some((_, chart)) = self.builds.iter().zip(built).find(|(build, _)| build.is_chart()) {
            chart.manifest.extend(documents);
        }
        Ok(())
    }

    /// Without the objects that hooks have left.
    async fn live_children(&self, inventory: &Inventory) -> Result<Vec<Value>, cluster::Error> {
        let (parent, mut children) = (self.parent, Vec::new());
        let namespace = match &parent.rights {
            Rights::Confined(namespace) => namespace,
            _ => &parent.shard.namespace,
        };
        for kind in &inventory.kinds {
            let resource = self.discovery.preferred(kind).await?;
            if let Some(resource) = resource.filter(|resource| resource.namespaced || namespace.is_empty()) {
                children.extend(reads::list_children(self.cluster, parent, &resource, namespace).await?);
            }
        }
        let is_ours = |live: &Value| plan::prune_action(live, &parent.set).is_some_and(|it| it != PruneAction::Leave);
        children.retain(|live| is_ours(live) && HookPhase::of_live(live).is_none());
        Ok(children)
    }
}
