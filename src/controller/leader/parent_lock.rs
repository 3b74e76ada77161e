//! The Lease by which commands with `--local` take turns on a parent.
//!
//! Without it, one could apply an earlier render after another had reported a later one Ready.

use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::time::{sleep, timeout};

use super::Election;
use crate::api::leader_info::LEASE_NAME;
use crate::cluster::{Cluster, Error};
use crate::manifest::ObjectId;

pub(crate) struct ParentLock(Election);

impl ParentLock {
    /// How long a command that was killed holds up the next.
    pub const DURATION: Duration = Duration::from_secs(15);

    /// A namespace that every command for this parent agrees on, whatever its flags.
    pub fn namespace(parent: &ObjectId) -> &str {
        if parent.namespace.is_empty() { "default" } else { &parent.namespace }
    }

    /// Once the Lease has been taken, `fenced` writes only while it is held.
    pub fn new(fenced: &Cluster, parent: &ObjectId) -> Self {
        let name = format!("{LEASE_NAME}-local-{:.16x}", Sha256::digest(parent.encode()));
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Self(Election {
            namespace: Self::namespace(parent).to_owned(),
            is_transient: true,
            ..Election::of(format!("{host}_pid{}", std::process::id()), fenced, name, Self::DURATION, Vec::new())
        })
    }

    /// Takes the Lease, or returns the identity of the command that holds it.
    pub async fn try_acquire(&mut self) -> Result<Option<String>, Error> {
        let is_ours = self.0.try_acquire_or_renew().await?;
        let holder = self.0.observed.as_ref().and_then(|it| it.lease["spec"]["holderIdentity"].as_str());
        Ok((!is_ours).then(|| holder.unwrap_or_default().to_owned()))
    }

    /// Keeps renewing the Lease, and returns when it is lost. Unlike a leader, a command outlasts a slow cluster: its
    /// writes stop at the renew deadline, and go on if the Lease then turns out to be still its own.
    pub async fn hold(&mut self) {
        let mut pause = Self::DURATION / 4;
        loop {
            sleep(pause).await;
            pause = match timeout(Self::DURATION / 2, self.renew()).await {
                Ok(Ok(true)) => Self::DURATION / 4,
                Ok(Ok(false)) => return,
                _ => Self::DURATION / 30,
            };
        }
    }

    pub async fn release(self) {
        self.0.release().await;
    }

    async fn renew(&mut self) -> Result<bool, Error> {
        let Self(election) = self;
        // After a failed renewal, a Lease that is gone must not be created again. Another command may have come and gone.
        if election.observed.is_none() {
            let lease = election.read().await?.unwrap_or_default();
            if lease["spec"]["holderIdentity"] != election.identity {
                return Ok(false);
            }
        }
        election.try_acquire_or_renew().await
    }
}
