//! Watches parents and their children, and keeps the two in step.
//!
//! A watch event puts a parent on the work queue. A worker then reconciles it, from the caches: it renders if the
//! inputs changed, writes the children that need it, judges those that changed, and writes the status if it differs.
//! A reconcile never waits for a child. The next event, or a timer, requeues the parent.

mod bundle_controller;
mod bundles;
mod child_watches;
mod context;
mod events;
mod garbage;
mod leader;
mod manager;
mod metrics;
mod object_watches;
mod operator;
mod options;
mod parents;
mod queue;
mod reconciler;
mod server;
mod throttle;
mod worker;

use std::sync::Arc;

use futures::FutureExt;
use tokio::sync::Notify;

use crate::api::leader_info::LEASE_NAME;
use crate::cluster::Cluster;
use crate::plan::{OnlyParent, Shard};
use crate::tools;
use context::Context;
use leader::Election;
#[cfg(feature = "cli")]
pub(crate) use leader::ParentLock;
use metrics::Metrics;
pub use operator::{Addon, crd_of};
pub use options::{Error, Options};
use server::Probes;

/// Rollcall's controller, or an operator built on its engine.
pub struct Controller {
    cluster: Cluster,
    options: Options,
    addon: Option<Addon>,
    only: Option<OnlyParent>,
    has_reported: Arc<Notify>,
}

impl Controller {
    /// Serves AddonBundles, their releases and their own kinds.
    pub fn new(client: kube::Client) -> Self {
        Self {
            cluster: Cluster::new(client),
            options: Options::default(),
            addon: None,
            only: None,
            has_reported: Arc::default(),
        }
    }

    /// Serves one addon, through a kind that the caller defines. Rollcall's own CRDs are not needed.
    pub fn for_addon(client: kube::Client, addon: Addon) -> Self {
        Self { addon: Some(addon), ..Self::new(client) }
    }

    /// Replaces the default options.
    #[must_use]
    pub fn with_options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Leaves every other parent and bundle alone. Notifies once the parent's stored status is this controller's finding.
    #[cfg(feature = "cli")]
    pub(crate) fn only_for(cluster: Cluster, parent: OnlyParent, has_reported: Arc<Notify>) -> Self {
        Self { cluster, options: Options::default(), addon: None, only: Some(parent), has_reported }
    }

    /// Runs until `shutdown` completes, then lets the reconciles under way finish. Dropping the future stops at once.
    pub async fn run(self, shutdown: impl Future<Output = ()> + Send) -> Result<(), Error> {
        let Self { cluster, options, addon, only, has_reported } = self;
        let mut shard =
            Shard::new(options.watch_namespace.as_deref(), options.selector.as_deref()).map_err(Error::Options)?;
        shard.only = only;
        options.check_state_namespace()?;
        let metrics = Arc::new(Metrics::new());
        let cluster = cluster.counted(metrics.request_counter());
        let probes = Arc::new(Probes::new(metrics.clone()));
        let _server = match options.listen {
            Some(address) => {
                let listener = server::listen(address).await.map_err(|error| Error::Listen(address, error))?;
                tracing::info!(address = %listener.local_addr().unwrap_or(address), "serving metrics and probes");
                Some(cluster.supervisor.spawn("the metrics server", server::serve(listener, probes.clone())))
            }
            None => None,
        };
        let shutdown = shutdown.shared();
        let lease_name = shard.lease_name(&addon.as_ref().map_or(LEASE_NAME.to_owned(), Addon::crd_name));
        let work = async {
            let context = Arc::new(Context::new(cluster.clone(), shard, &options, addon, metrics));
            probes.attach(&context);
            manager::run(context, &has_reported, shutdown.clone()).await;
        };
        let lead_and_work = async {
            let Some(duration) = options.lease else {
                work.await;
                return Ok(());
            };
            let mut election = Election::new(&cluster, lease_name, duration, tools::missing_for_controller().await);
            tokio::select! {
                () = election.acquire(|standing_by| probes.set_standing_by(standing_by)) => probes.set_standing_by(false),
                () = shutdown.clone() => return Ok(()),
            }
            tokio::select! {
                () = election.hold() => return Err(Error::LeadershipLost),
                () = work => {}
            }
            election.release().await;
            Ok(())
        };
        tokio::select! {
            result = lead_and_work => result,
            task = cluster.supervisor.until_panic() => Err(Error::TaskPanicked(task)),
        }
    }
}
