//! What becomes of a StatefulSet's pods when it is recreated.

use serde_json::{Value, json};

use super::Desired;
use super::cascade::deletes_its_claims;
use super::drift::is_empty;
use super::yields::yielded;
use crate::manifest::Object;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Replacement {
    /// It is no StatefulSet. What it owns goes with it.
    Plain,
    /// It is deleted without what it owns, and the new StatefulSet adopts the pods and the claims.
    KeepsPods,
    /// The new StatefulSet could not use the pods, since `field` changes. Left behind, they would block it for good.
    DeletesPods { field: &'static str },
}

impl Replacement {
    pub fn of(desired: &Value, live: &Value) -> Self {
        let (new, old) = (&desired["spec"], &live["spec"]);
        let differs = |pointer: &str| {
            let [new, old] = [new, old].map(|spec| spec.pointer(pointer).filter(|value| **value != json!({})));
            new != old && [new, old].into_iter().flatten().any(|value| value.is_object() || !is_empty(value))
        };
        let is_new = |it: &Value| old["volumeClaimTemplates"].items().iter().all(|old| old.name() != it.name());
        let field = match () {
            () if !live.is("apps", "StatefulSet") => return Self::Plain,
            () if differs("/selector/matchLabels") || differs("/selector/matchExpressions") => "spec.selector",
            // It is each pod's subdomain, which no rollout would correct.
            () if differs("/serviceName") => "spec.serviceName",
            // The StatefulSet controller would try to add the volume to a running pod, and never get further.
            () if new["volumeClaimTemplates"].items().iter().any(is_new) => "spec.volumeClaimTemplates",
            () => return Self::KeepsPods,
        };
        Self::DeletesPods { field }
    }
}

/// What must happen before a StatefulSet is deleted without its claims.
///
/// The garbage collector releases what the set owns at that moment. But with `whenDeleted: Delete`, the StatefulSet
/// controller may just be making it the owner of another claim, which would then be collected. So that is stopped first.
#[derive(Debug, PartialEq)]
pub(crate) enum Orphaning {
    /// Send this merge patch, which sets `whenDeleted: Retain`.
    Retain(Value),
    /// Its controller may still be at work on an earlier spec.
    Wait,
    Safe,
}

impl Orphaning {
    pub fn of(live: &Value) -> Self {
        let has_claims = !live["spec"]["volumeClaimTemplates"].items().is_empty();
        match () {
            () if deletes_its_claims(live) => Self::Retain(json!({
                "metadata": {"resourceVersion": live.meta("resourceVersion")},
                "spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain"}},
            })),
            () if has_claims && live["status"]["observedGeneration"].as_i64() < live.generation() => Self::Wait,
            () => Self::Safe,
        }
    }
}

/// The replica count of a StatefulSet, if someone else has chosen it and a new one would start with fewer.
///
/// That would delete pods, and with `whenScaled: Delete` their claims. The count cannot be carried over, since nothing
/// holds it between the delete and the create.
pub(crate) fn replicas_at_stake(desired: &Desired, live: &Value, is_autoscaled: bool) -> Option<i64> {
    let mut object = desired.object();
    let initial = object["spec"]["replicas"].as_i64().unwrap_or(1);
    yielded(desired, live, is_autoscaled).iter().for_each(|path| path.remove(&mut object));
    let is_left_to_others = live.is("apps", "StatefulSet") && object["spec"]["replicas"].is_null();
    live["spec"]["replicas"].as_i64().filter(|count| is_left_to_others && *count > initial)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::desired::tests::desired;
    use crate::testing::yaml;

    const SET: &str = "apiVersion: apps/v1, kind: StatefulSet";

    #[test]
    fn pods_are_kept_only_if_the_new_set_can_use_them() {
        const SELECTOR: &str = "selector: {matchLabels: {app: a}}";
        let templates = "volumeClaimTemplates: [{metadata: {name: data}}, {metadata: {name: logs}}]";
        let live = yaml(&format!("{{{SET}, spec: {{{SELECTOR}, serviceName: '', {templates}}}}}"));
        for (spec, expected) in [
            (format!("{SELECTOR}, podManagementPolicy: Parallel, {templates}"), None),
            (format!("{SELECTOR}, volumeClaimTemplates: [{{metadata: {{name: logs}}, spec: {{a: 1}}}}]"), None),
            ("selector: {matchLabels: {app: a}, matchExpressions: []}".to_owned(), None),
            ("selector: {matchLabels: {app: b}}".to_owned(), Some("spec.selector")),
            ("selector: {matchLabels: {app: a, tier: ''}}".to_owned(), Some("spec.selector")),
            ("selector: {matchLabels: {app: a}, matchExpressions: [{key: k}]}".to_owned(), Some("spec.selector")),
            (format!("{SELECTOR}, serviceName: db"), Some("spec.serviceName")),
            (format!("{SELECTOR}, {}", templates.replace("logs", "wal")), Some("spec.volumeClaimTemplates")),
        ] {
            let expected = expected.map_or(Replacement::KeepsPods, |field| Replacement::DeletesPods { field });
            assert_eq!(Replacement::of(&yaml(&format!("{{spec: {{{spec}}}}}")), &live), expected, "{spec}");
        }
        let deployment = yaml("{apiVersion: apps/v1, kind: Deployment}");
        assert_eq!(Replacement::of(&deployment, &deployment), Replacement::Plain);
    }

    #[test]
    fn a_set_is_orphaned_only_once_its_controller_has_seen_that_it_retains_its_claims() {
        for (templates, policy, status, expected) in [
            ("[{}]", "Delete", "{observedGeneration: 2}", "Retain"),
            ("[{}]", "Retain", "{observedGeneration: 1}", "Wait"),
            ("[{}]", "Retain", "{}", "Wait"),
            ("[{}]", "Retain", "{observedGeneration: 2}", "Safe"),
            ("[]", "Delete", "{}", "Safe"),
        ] {
            let policy = format!("persistentVolumeClaimRetentionPolicy: {{whenDeleted: {policy}}}");
            let spec = format!("{{volumeClaimTemplates: {templates}, {policy}}}");
            let live = yaml(&format!("{{{SET}, metadata: {{generation: 2}}, spec: {spec}, status: {status}}}"));
            assert!(format!("{:?}", Orphaning::of(&live)).starts_with(expected), "{live}");
        }
    }

    #[test]
    fn only_the_manifest_may_ask_for_fewer_replicas() {
        let live = yaml(&format!("{{{SET}, spec: {{replicas: 3}}}}"));
        let ignored = "metadata: {annotations: {rollcall.dev/ignore-fields: /spec/replicas}}";
        for (manifest, is_autoscaled, expected) in [
            ("spec: {replicas: 2}".to_owned(), false, None),
            ("spec: {replicas: 2}".to_owned(), true, Some(3)),
            ("spec: {replicas: 3}".to_owned(), true, None),
            ("spec: {}".to_owned(), false, Some(3)),
            (format!("{ignored}, spec: {{replicas: 2}}"), false, Some(3)),
        ] {
            let desired = desired(&format!("{{{SET}, {manifest}}}"));
            assert_eq!(replicas_at_stake(&desired, &live, is_autoscaled), expected, "{manifest}");
        }
    }
}
