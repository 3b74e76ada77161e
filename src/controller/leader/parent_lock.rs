//! The Lease that keeps two commands with `--local` from reconciling one parent at once.
//!
//! Otherwise one could apply an earlier render after the other had reported a later one Ready.

use std::time::Duration;

use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::Election;
use crate::api::leader_info::LEASE_NAME;
use crate::cluster::{Cluster, Error, Resource};
use crate::manifest::ObjectId;

/// How long a command that was killed holds up the next.
const DURATION: Duration = Duration::from_secs(15);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(in crate::controller) enum Lock {
    Held(Box<Election>),
    /// The cluster refuses the Lease. `--local` also serves users without the right to one.
    Refused,
    /// The command has ended first.
    Abandoned,
}

impl Election {
    /// Returns once this command holds the parent's Lease, and notifies `is_waiting` while another does.
    pub async fn lock_parent(
        cluster: &Cluster,
        namespace: &str,
        id: &ObjectId,
        is_waiting: &Notify,
        shutdown: impl Future<Output = ()> + Clone,
    ) -> Lock {
        let name = format!("{LEASE_NAME}-local-{:.16x}", Sha256::digest(id.encode()));
        let mut election = Self {
            namespace: namespace.to_owned(),
            is_transient: true,
            ..Self::new(cluster, name, DURATION, Vec::new())
        };
        loop {
            // A shutdown does not cut an attempt short, which could leave the Lease taken and nobody to release it.
            match timeout(DURATION / 2, election.try_lock()).await {
                Ok(Ok(true)) => return Lock::Held(election.into()),
                Ok(Ok(false)) => is_waiting.notify_one(),
                Ok(Err(error)) if error.code().is_some_and(|code| !matches!(code, 409 | 429 | 500..)) => {
                    return Lock::Refused;
                }
                _ => {}
            }
            if timeout(RETRY_INTERVAL, shutdown.clone()).await.is_ok() {
                return Lock::Abandoned;
            }
        }
    }

    async fn try_lock(&mut self) -> Result<bool, Error> {
        match self.try_acquire_or_renew().await {
            Err(error) if error.is_not_found() => {}
            result => return result,
        }
        match self.cluster.create(&Resource::namespaces(), &json!({"metadata": {"name": self.namespace}})).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => self.try_acquire_or_renew().await,
        }
    }
}
