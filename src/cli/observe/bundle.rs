//! A bundle's health for `status` and `wait`: it is Current only when it is Ready and rolled out to its parents.

use serde_json::Value;

use super::Node;
use crate::api::bundle::BundleStatus;
use crate::api::{READY, ROLLED_OUT};
use crate::health::Health;
use crate::manifest::{Object, decode};

/// Reasons that only a change to the bundle can fix.
const REFUSALS: [&str; 3] = ["KindRefused", "SourceInvalid", "PackageInvalid"];

/// Adds the RolledOut condition to a node that was judged by Ready alone.
pub(super) fn with_rollout(node: Node, bundle: &Value) -> Node {
    let status = &bundle["status"];
    let BundleStatus { parents, source_revision, last_fetched_at, rollout, .. } = decode(status).unwrap_or_default();
    let node = Node { parents, source_revision, last_fetched_at, ..node };
    let is_fresh = |report: &Value| report["observedGeneration"].as_i64() == bundle.generation();
    if bundle.is_terminating() || !is_fresh(status) {
        return node;
    }
    let find = |name: &str| status["conditions"].items().iter().find(|condition| condition["type"] == name);
    let is_loaded = find(READY).is_some_and(|ready| ready["status"] == "True");
    let has_stopped = rollout.is_some_and(|rollout| rollout.phase.is_stopped());
    let (health, deciding) = match (find(READY), find(ROLLED_OUT)) {
        (Some(ready), _) if REFUSALS.iter().any(|reason| ready["reason"] == *reason) => (Health::Failed, ready),
        (_, Some(rollout)) if has_stopped && is_fresh(rollout) => (Health::Failed, rollout),
        (_, Some(rollout)) if is_loaded && !is_fresh(rollout) => {
            let message = "its parents have not been counted since it changed".to_owned();
            return Node { health: Health::InProgress, reason: "Progressing".to_owned(), message, ..node };
        }
        (_, Some(rollout)) if is_loaded => {
            (if rollout["status"] == "True" { Health::Current } else { Health::InProgress }, rollout)
        }
        _ => return node,
    };
    let [reason, message] = ["reason", "message"].map(|field| deciding[field].as_str().unwrap_or_default().to_owned());
    Node { health, reason, message, ..node }
}
