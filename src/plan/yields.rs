//! Fields that a manifest sets and that are left to another writer.
//!
//! A yielded field is applied with its live value. Leaving it out would delete it while we are its only owner.

use serde_json::Value;

use super::Desired;
use super::fields::Entry;
use crate::api::FIELD_MANAGER;
use crate::manifest::path::FieldPath;
use crate::manifest::{GroupKind, Object, ObjectId};

const CA_BUNDLES: [&str; 3] =
    ["/webhooks/*/clientConfig/caBundle", "/spec/conversion/webhook/clientConfig/caBundle", "/spec/caBundle"];

pub(super) fn yielded(desired: &Desired, live: &Value, autoscaled: bool) -> Vec<FieldPath> {
    let injected = desired.mentions_ca_bundle
        && Entry::all(live).any(|entry| entry.manager() != FIELD_MANAGER && entry.fields().mentions("caBundle"));
    let paths = CA_BUNDLES.into_iter().filter(|_| injected).chain(autoscaled.then_some("/spec/replicas"));
    paths.filter_map(|path| FieldPath::parse(path).ok()).chain(desired.policy.ignored_fields.iter().cloned()).collect()
}

/// Whether applying `desired` could change or reclaim the replica count, so that it matters if an autoscaler has it.
pub(crate) fn may_change_replicas(desired: &Value, live: &Value) -> bool {
    let (desired, count) = (&desired["spec"]["replicas"], &live["spec"]["replicas"]);
    count.is_number() && if owns_replicas(live) { desired != count } else { !desired.is_null() }
}

pub(super) fn owns_replicas(live: &Value) -> bool {
    Entry::ours(live).is_some_and(|entry| entry.fields().field("spec").field("replicas").exists())
}

/// The workload that a HorizontalPodAutoscaler scales.
pub(crate) fn scale_target(autoscaler: &Value) -> Option<ObjectId> {
    let target = &autoscaler["spec"]["scaleTargetRef"];
    let api_version = target["apiVersion"].as_str().unwrap_or("apps/v1");
    Some(GroupKind::of(api_version, target["kind"].as_str()?).named(autoscaler.namespace(), target["name"].as_str()?))
}
