//! Leader election on a Lease.
//!
//! A replica calls [`Election::acquire`], runs [`Election::hold`] beside its work, and calls [`Election::release`] when
//! it shuts down.
//!
//! Replicas never compare their clocks. A standby takes the Lease once it has seen it unchanged for its whole duration.
//! The leader stops writing two thirds of that duration after it *began* its last successful renewal. The last third
//! is the margin for writes that are already in flight.

#[cfg(feature = "cli")]
mod parent_lock;

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::api::leader_info::{LEADER_ANNOTATION, LeaderInfo};
use crate::cluster::{Cluster, Error, Raw, Resource};
use crate::manifest::Object;
#[cfg(feature = "cli")]
pub(crate) use parent_lock::ParentLock;

pub(super) struct Election {
    /// The client that reconciles use. It refuses to write after `leading_until`.
    fenced: Cluster,
    /// The client for the Lease itself, which may always write.
    cluster: Cluster,
    leases: Arc<Resource>,
    namespace: String,
    name: String,
    /// Whether its holder releases the Lease by deleting it, so as to leave nothing behind.
    is_transient: bool,
    identity: String,
    /// What this replica puts on the Lease.
    annotations: Value,
    duration: Duration,
    observed: Option<Observed>,
    /// The renew deadline. It is in the past unless this replica leads.
    leading_until: Instant,
}

/// The Lease as this replica last saw it.
struct Observed {
    /// Null if the Lease has been deleted.
    lease: Value,
    /// When this replica first saw it in this state.
    since: Instant,
}

impl Election {
    pub fn new(cluster: &Cluster, name: String, duration: Duration, missing_programs: Vec<String>) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "rollcall".to_owned());
        Self::of(host, cluster, name, duration, missing_programs)
    }

    /// The identity begins with `process`.
    fn of(process: String, cluster: &Cluster, name: String, duration: Duration, missing_programs: Vec<String>) -> Self {
        let identity = format!("{process}_{:08x}", fastrand::u32(..));
        Self {
            annotations: json!({LEADER_ANNOTATION: json!(LeaderInfo::new(&identity, missing_programs)).to_string()}),
            fenced: cluster.clone(),
            cluster: cluster.unfenced(),
            leases: Resource::leases(),
            namespace: cluster.default_namespace().to_owned(),
            name,
            is_transient: false,
            identity,
            // A Lease counts whole seconds.
            duration: Duration::from_secs(duration.as_secs().clamp(2, 3600)),
            observed: None,
            leading_until: Instant::now(),
        }
    }

    /// Returns once this replica leads. Until then it calls `standing_by` after each attempt: with true if another
    /// replica holds the Lease, and with false if the API server failed.
    pub async fn acquire(&mut self, standing_by: impl Fn(bool)) {
        tracing::info!(lease = self.name, identity = self.identity, "waiting to lead");
        loop {
            match timeout(self.duration / 2, self.try_acquire_or_renew()).await {
                Ok(Ok(true)) => return tracing::info!(lease = self.name, "leading"),
                Ok(Ok(false)) => standing_by(true),
                Ok(Err(error)) if error.is_conflict() => {}
                failure => {
                    let error =
                        failure.ok().and_then(Result::err).map_or("timed out".to_owned(), |error| error.to_string());
                    tracing::warn!(lease = self.name, error, "cannot take the lease");
                    standing_by(false);
                }
            }
            sleep(self.duration / 8).await;
        }
    }

    /// Keeps renewing the Lease. Returns when another replica holds it, or when the renew deadline passes.
    pub async fn hold(&mut self) {
        let mut pause = self.duration / 4;
        loop {
            let deadline = self.leading_until;
            let renewal = async {
                sleep(pause).await;
                timeout(self.duration / 4, self.try_acquire_or_renew()).await
            };
            pause = match timeout_at(deadline, renewal).await {
                Ok(Ok(Ok(true))) => self.duration / 4,
                Ok(Ok(Ok(false))) | Err(_) => return,
                Ok(Ok(Err(error))) => {
                    tracing::warn!(lease = self.name, %error, "cannot renew the lease");
                    self.duration / 30
                }
                Ok(Err(_)) => Duration::ZERO,
            };
        }
    }

    /// Stops all writes and gives up the Lease, so that a standby need not wait for it to expire.
    pub async fn release(mut self) {
        self.fenced.allow_writes_until(std::time::Instant::now());
        let time_limit = (self.duration / 2).min(Duration::from_secs(10));
        let release = async {
            while let Some(lease) = self.read().await?.filter(|lease| lease["spec"]["holderIdentity"] == self.identity)
            {
                let released = match self.is_transient {
                    true => self.cluster.delete(&self.leases, &lease).await.map(drop),
                    false => self.patch(&lease, json!({"holderIdentity": null})).await.map(drop),
                };
                match released {
                    // One of our own renewals was still in flight and has changed the Lease. Read it again.
                    Err(error) if error.is_conflict() => {}
                    result => return result,
                }
            }
            Ok::<(), Error>(())
        };
        if !matches!(timeout(time_limit, release).await, Ok(Ok(()))) {
            tracing::warn!("could not release the lease; it will expire");
        }
    }

    /// Takes or renews the Lease. Returns false if another replica holds it.
    async fn try_acquire_or_renew(&mut self) -> Result<bool, Error> {
        let began = Instant::now();
        let now = format!("{:.6}", jiff::Timestamp::now());
        let mut spec =
            json!({"holderIdentity": self.identity, "leaseDurationSeconds": self.duration.as_secs(), "renewTime": now});
        // The leader skips the read. If the Lease has changed, the write conflicts and the next attempt reads it.
        let ours = self.observed.take_if(|observed| observed.lease["spec"]["holderIdentity"] == self.identity);
        let lease = match ours {
            Some(observed) => Some(observed.lease),
            None => self.read().await?,
        };
        let written = match lease {
            // The holder of a deleted Lease may still be writing, so it gets a whole duration to create it again.
            None if !self.is_transient && began >= self.leading_until && self.has_changed_lately() => return Ok(false),
            None => {
                spec["acquireTime"] = now.into();
                let metadata = json!({"name": self.name, "namespace": self.namespace, "annotations": self.annotations});
                self.cluster.create(&self.leases, &json!({"metadata": metadata, "spec": spec})).await?
            }
            Some(lease) if lease["spec"]["holderIdentity"] == self.identity => self.patch(&lease, spec).await?,
            Some(lease) if self.is_free(&lease) => {
                spec["acquireTime"] = now.into();
                spec["leaseTransitions"] = (lease["spec"]["leaseTransitions"].as_i64().unwrap_or(0) + 1).into();
                self.patch(&lease, spec).await?
            }
            Some(_) => return Ok(false),
        };
        self.observed = Some(Observed { lease: self.leases.parse(&written.text), since: began });
        self.leading_until = began + self.duration * 2 / 3;
        self.fenced.allow_writes_until(self.leading_until.into_std());
        Ok(true)
    }

    /// Reads the Lease, and notes the time if its spec has changed.
    async fn read(&mut self) -> Result<Option<Value>, Error> {
        let lease = self.cluster.read(&self.leases, &self.namespace, &self.name).await?;
        let current = lease.clone().unwrap_or_default();
        if self.observed.as_ref().map_or(&Value::Null, |observed| &observed.lease["spec"]) != &current["spec"] {
            self.observed = Some(Observed { lease: current, since: Instant::now() });
        }
        Ok(lease)
    }

    fn unchanged_for(&self) -> Option<Duration> {
        self.observed.as_ref().map(|observed| observed.since.elapsed())
    }

    fn has_changed_lately(&self) -> bool {
        self.unchanged_for().is_some_and(|time| time < self.duration)
    }

    /// Whether the Lease has been released or has expired.
    fn is_free(&self, lease: &Value) -> bool {
        let duration = lease["spec"]["leaseDurationSeconds"].as_u64().map_or(self.duration, Duration::from_secs);
        lease["spec"]["holderIdentity"].as_str().is_none_or(str::is_empty)
            || self.unchanged_for().is_some_and(|time| time >= duration)
    }

    async fn patch(&self, lease: &Value, spec: Value) -> Result<Raw, Error> {
        let metadata = json!({"resourceVersion": lease.meta("resourceVersion"), "annotations": self.annotations});
        let patch = json!({"metadata": metadata, "spec": spec});
        self.cluster.merge_patch(&self.leases, lease, &patch).await
    }
}

#[cfg(test)]
mod tests {
    use http::Method;
    use kube::client::Body;
    use parking_lot::Mutex;

    use super::*;

    /// Its eighth, quarter and third are whole seconds.
    const DURATION: Duration = Duration::from_secs(24);

    /// An API server that has one Lease, for tests on a simulated clock.
    #[derive(Default)]
    struct Server {
        lease: Option<Value>,
        is_down: bool,
        /// Each request's method and second.
        requests: Vec<(Method, u64)>,
    }

    impl Server {
        fn answer(&mut self, method: &Method, body: &[u8]) -> u16 {
            match (method.as_str(), &mut self.lease) {
                _ if self.is_down => return 500,
                ("POST", Some(_)) => return 409,
                ("POST", None) => self.lease = serde_json::from_slice(body).ok(),
                (_, None) => return 404,
                ("PATCH", Some(lease)) => json_patch::merge(lease, &serde_json::from_slice(body).unwrap()),
                _ => {}
            }
            200
        }
    }

    fn held_by_another(renew_time: &str) -> Option<Value> {
        let spec = json!({"holderIdentity": "other", "leaseDurationSeconds": 24, "renewTime": renew_time});
        Some(json!({"metadata": {"name": "test", "namespace": "default", "resourceVersion": "1"}, "spec": spec}))
    }

    fn election(lease: Option<Value>) -> (Election, Arc<Mutex<Server>>) {
        let (server, start) = (Arc::new(Mutex::new(Server { lease, ..Server::default() })), Instant::now());
        let shared = server.clone();
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let server = shared.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect_bytes().await.unwrap();
                let mut server = server.lock();
                server.requests.push((head.method.clone(), start.elapsed().as_secs()));
                let code = server.answer(&head.method, &body);
                let text = json!(server.lease.as_ref().filter(|_| code == 200)).to_string();
                http::Response::builder().status(code).body(Body::from(text.into_bytes()))
            }
        });
        (
            Election::new(
                &Cluster::new(kube::Client::new(service, "default")),
                "test".to_owned(),
                DURATION,
                Vec::new(),
            ),
            server,
        )
    }

    /// The second at which `task` ends, if it does within 100, while the server is changed at the given seconds.
    async fn run(task: impl Future<Output = ()>, at: &[u64], mut change: impl FnMut(u64)) -> Option<u64> {
        let start = Instant::now();
        let changes = async {
            for second in at {
                tokio::time::sleep_until(start + Duration::from_secs(*second)).await;
                change(*second);
            }
            tokio::time::sleep_until(start + Duration::from_secs(100)).await;
        };
        tokio::select! {
            () = task => Some(start.elapsed().as_secs()),
            () = changes => None,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_leader_renews_every_quarter_with_no_read() {
        let (mut election, server) = election(None);
        election.acquire(drop).await;
        assert_eq!(run(election.hold(), &[], drop).await, None);
        let renewals = (6..100).step_by(6).map(|second| (Method::PATCH, second));
        let expected = Vec::from_iter([(Method::GET, 0), (Method::POST, 0)].into_iter().chain(renewals));
        assert_eq!(server.lock().requests, expected);
    }

    #[tokio::test(start_paused = true)]
    async fn a_standby_reads_every_eighth_and_takes_a_lease_that_stood_still_whatever_time_it_shows() {
        for renew_time in ["2001-01-01T00:00:00.000000Z", "2999-01-01T00:00:00.000000Z"] {
            let (mut election, server) = election(held_by_another(renew_time));
            assert_eq!(run(election.acquire(drop), &[], drop).await, Some(24));
            let reads = (0..=24).step_by(3).map(|second| (Method::GET, second));
            assert_eq!(server.lock().requests, Vec::from_iter(reads.chain([(Method::PATCH, 24)])));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_standby_waits_a_whole_duration_after_a_renewal_or_a_deletion_and_none_after_a_release() {
        let mut released = held_by_another("").unwrap();
        released["spec"]["holderIdentity"] = Value::Null;
        // The change is made at second 10, and the standby reads it at second 12.
        for (changed, taken_at) in [(held_by_another("renewed"), 36), (None, 36), (Some(released), 12)] {
            let (mut election, server) = election(held_by_another(""));
            let change = |_| server.lock().lease.clone_from(&changed);
            assert_eq!(run(election.acquire(drop), &[10], change).await, Some(taken_at), "{changed:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_leader_outlasts_an_outage_only_until_two_thirds_of_the_duration_after_its_last_renewal() {
        // The last renewal before the outage is at second 6.
        for (outage, lost_at) in [([7, 21], None), ([7, 23], Some(6 + 16))] {
            let (mut election, server) = election(None);
            election.acquire(drop).await;
            let change = |second| server.lock().is_down = second == outage[0];
            assert_eq!(run(election.hold(), &outage, change).await, lost_at);
        }
    }
}
