//! Finds the controllers that run, by their Leases. One without --leader-elect has none, and cannot be seen.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tokio::time::Instant;

use super::NAMESPACE;
use crate::api::leader_info::{LEADER_ANNOTATION, LEASE_NAME, LeaderInfo};
use crate::cluster::{Cluster, Error, Query, Resource};
use crate::manifest::Object;

/// How far this machine's clock may be ahead of a leader's.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(30);
/// A controller that is not busy reports well within this.
const USUAL_ANSWER: Duration = Duration::from_secs(1);

static IS_ASSUMED_PRESENT: AtomicBool = AtomicBool::new(false);
static HAS_ADVISED: AtomicBool = AtomicBool::new(false);

pub(in crate::cli) struct Leader {
    /// The Lease's namespace and name.
    pub lease: String,
    pub holder: String,
    pub info: Option<LeaderInfo>,
    /// By this machine's clock, the Lease has expired.
    pub is_overdue: bool,
}

/// The leader of each shard. For a user who may not list every Lease, only those in the controller's usual namespace.
pub(in crate::cli) async fn find(cluster: &Cluster) -> Result<Vec<Leader>, Error> {
    let leases = Resource::leases();
    let list = async |query: Query| {
        let mut leaders = Vec::new();
        cluster.list(&query, |raw| leaders.extend(leader_of(&leases.parse(&raw.text), Timestamp::now()))).await?;
        Ok::<_, Error>(leaders)
    };
    match list(Query::new(&leases, "").fields("metadata.namespace!=kube-node-lease")).await {
        Err(error) if error.code() == Some(403) => list(Query::new(&leases, NAMESPACE)).await,
        result => result,
    }
}

fn leader_of(lease: &Value, now: Timestamp) -> Option<Leader> {
    let is_hash = |hash: &str| hash.len() == 10 && hash.chars().all(|c| c.is_ascii_hexdigit());
    let shard = lease.name().strip_prefix(LEASE_NAME)?;
    let (spec, is_ours) = (&lease["spec"], shard.is_empty() || shard.strip_prefix('-').is_some_and(is_hash));
    let holder = spec["holderIdentity"].as_str().filter(|holder| is_ours && !holder.is_empty())?;
    let age = now.duration_since(spec["renewTime"].as_str()?.parse().ok()?);
    let duration = SignedDuration::from_secs(spec["leaseDurationSeconds"].as_i64()?);
    (age - CLOCK_SKEW <= duration).then(|| Leader {
        is_overdue: age > duration,
        lease: format!("{}/{}", lease.namespace(), lease.name()),
        holder: holder.to_owned(),
        info: lease.annotation(LEADER_ANNOTATION).and_then(|text| LeaderInfo::parse(text, holder)),
    })
}

/// For a command that knows that a controller runs, such as its own.
pub(in crate::cli) fn assume_present() {
    IS_ASSUMED_PRESENT.store(true, Ordering::Relaxed);
}

/// None if the Leases cannot be read.
pub(in crate::cli) async fn is_absent(cluster: &Cluster) -> Option<bool> {
    Some(!IS_ASSUMED_PRESENT.load(Ordering::Relaxed) && find(cluster).await.ok()?.is_empty())
}

/// Call this while no controller has reported. It gives advice at most once, and costs a prompt controller no request.
pub(in crate::cli) async fn advice_if_absent(cluster: &Cluster, waiting_since: Instant) -> Option<&'static str> {
    if waiting_since.elapsed() < USUAL_ANSWER || HAS_ADVISED.swap(true, Ordering::Relaxed) {
        return None;
    }
    is_absent(cluster).await?.then_some(
        "No controller has answered, and none holds a Lease. Install one with `rollcall bootstrap`, or use --local.\n\
         The wait goes on, in case one runs without --leader-elect.",
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_lease_counts_if_it_is_a_controllers_and_is_held_now() {
        let now = "2026-01-01T00:10:00Z".parse().unwrap();
        for (name, holder, renewed, expected) in [
            ("rollcall", "a", "00:09:50", Some(true)),
            ("rollcall", "b", "00:20:00", Some(false)),
            ("rollcall-0123456789", "a", "00:09:15", Some(true)),
            ("rollcall", "a", "00:09:14", None),
            ("rollcall", "", "00:09:50", None),
            ("rollcall-ui", "a", "00:09:50", None),
        ] {
            let info = r#"{"format": 1, "holder": "a", "version": "1.0.0", "missingPrograms": []}"#;
            let lease = crate::testing::yaml(&format!(
                "{{metadata: {{name: {name}, annotations: {{rollcall.dev/leader: '{info}'}}}}, \
                 spec: {{holderIdentity: '{holder}', renewTime: '2026-01-01T{renewed}Z', leaseDurationSeconds: 15}}}}"
            ));
            assert_eq!(
                super::leader_of(&lease, now).map(|it| it.info.is_some()),
                expected,
                "{name} {holder} {renewed}"
            );
        }
    }
}
