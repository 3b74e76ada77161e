//! The next thing to do about one desired child.

use serde_json::{Value, json};

use super::ownership::{Ownership, ownership, takeover_patch};
use super::yields::{owns_replicas, yielded};
use super::{ApplySet, Desired, Drift, PART_OF, drift};
use crate::manifest::policy::{self, DIGEST, KEEP, OWNER};
use crate::manifest::{Object, ObjectId};

/// What the decision depends on besides the two objects.
#[derive(Clone, Copy)]
pub(crate) struct StepContext<'a> {
    pub set: &'a ApplySet,
    pub parent_uid: &'a str,
    pub adopt: bool,
    /// Whether this parent is known to have applied a child of this name.
    pub applied_before: bool,
    pub autoscaled: bool,
    /// The fingerprint of drift that an apply did not remove, so that another would not either.
    pub tolerated_drift: Option<u64>,
    /// The labels without which the controller's watches do not see a child.
    pub watched_labels: &'a [String],
    pub parent_exists: &'a (dyn Fn(&ObjectId) -> bool + Sync),
}

impl StepContext<'_> {
    fn shard_labels(&self) -> impl Iterator<Item = &String> {
        self.watched_labels.iter().filter(|key| *key != PART_OF)
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    /// It is as it should be.
    Nothing,
    /// It is not ours to write, and need only exist.
    Share,
    /// It is being deleted, and is created again after that.
    AwaitDeletion,
    /// It is someone else's. The message says whose.
    Refuse(String),
    /// Apply this, which fails if the object exists.
    Create(Value),
    /// Apply this, which fails if the object has changed since it was seen.
    Update(Value),
    /// Like `Update`, but only the live object has changed.
    Repair(Value, Drift),
    /// Send this merge patch, then decide again.
    TakeOver(Value),
    /// Send this merge patch, which restores our marks on an object that is never applied again.
    RestoreMarks(Value),
    /// Send this merge patch, which gives it the labels that its parent's new shard watches, then decide again.
    Move(Value),
}

/// `object` is `desired.object()`.
pub(crate) fn step(desired: &Desired, mut object: Value, live: Option<&Value>, context: &StepContext<'_>) -> Step {
    let Some(live) = live else {
        // No object has this version, and an apply ignores it when it creates one.
        object.set_meta("resourceVersion", "1");
        return Step::Create(object);
    };
    match ownership(live, context) {
        _ if live.is_terminating() => return Step::AwaitDeletion,
        Ownership::Foreign(_) if desired.id.kind.is_namespace() => return Step::Share,
        // Helm skips such a CRD too, and so a chart can be installed twice.
        Ownership::Foreign(_) if desired.id.kind.is_crd() && desired.policy.before_hooks => return Step::Share,
        Ownership::Foreign(message) => return Step::Refuse(message),
        _ if policy::is_ignored(live) => return Step::Share,
        Ownership::Inherited => {
            let ours = without_yields(desired, object, live, context);
            return Step::TakeOver(takeover_patch(&ours, live, context.set, context.parent_uid));
        }
        // A move between shards is neither in the digest nor drift, and the new shard's watch needs the labels.
        Ownership::Ours if context.shard_labels().any(|key| object.label(key) != live.label(key)) => {
            return marks(&object, live, context).map_or(Step::Nothing, Step::Move);
        }
        Ownership::Ours if desired.policy.apply_once => {
            return marks(&object, live, context).map_or(Step::Nothing, Step::RestoreMarks);
        }
        Ownership::Ours => {}
    }
    if live.annotation(DIGEST) != Some(&desired.digest) {
        return Step::Update(with_yields(desired, object, live, context));
    }
    match drifted(desired, object, live, context) {
        Some(drift) if Some(drift.fingerprint) != context.tolerated_drift => {
            Step::Repair(with_yields(desired, desired.object(), live, context), drift)
        }
        _ => Step::Nothing,
    }
}

/// The fingerprint of any drift that is still there in the answer to an apply, as when a webhook removes a field.
pub(crate) fn remaining_drift(desired: &Desired, applied: &Value, context: &StepContext<'_>) -> Option<u64> {
    drifted(desired, desired.object(), applied, context).map(|drift| drift.fingerprint)
}

fn drifted(desired: &Desired, object: Value, live: &Value, context: &StepContext<'_>) -> Option<Drift> {
    let mut ours = without_yields(desired, object, live, context);
    // The patch that moves a child takes these out of our apply's fields, so only their values count.
    for key in context.shard_labels() {
        ours.map_at(&["metadata", "labels"]).remove(key);
    }
    drift::find(&ours, live)
}

fn without_yields(desired: &Desired, mut object: Value, live: &Value, context: &StepContext<'_>) -> Value {
    yielded(desired, live, context.autoscaled).iter().for_each(|path| path.remove(&mut object));
    object
}

fn with_yields(desired: &Desired, mut object: Value, live: &Value, context: &StepContext<'_>) -> Value {
    if context.autoscaled && owns_replicas(live) {
        // Even if the manifest has dropped the field, which would reset it to 1.
        object.map_at(&["spec"]).insert("replicas".to_owned(), Value::Null);
    }
    yielded(desired, live, context.autoscaled).iter().for_each(|path| path.copy(live, &mut object));
    object.set_meta("uid", live.meta("uid"));
    object.set_meta("resourceVersion", live.meta("resourceVersion"));
    object
}

/// The merge patch that puts our marks right, if any is wrong.
fn marks(object: &Value, live: &Value, context: &StepContext<'_>) -> Option<Value> {
    let mut patch = json!({"metadata": {"resourceVersion": live.meta("resourceVersion")}});
    let labels = context.watched_labels.iter().map(|key| ("labels", key.as_str()));
    let mut changed = false;
    for (map, key) in labels.chain([("annotations", OWNER), ("annotations", KEEP)]) {
        let value = &object["metadata"][map][key];
        if *value != live["metadata"][map][key] && (key != KEEP || !value.is_null()) {
            patch.map_at(&["metadata", map]).insert(key.to_owned(), value.clone());
            changed = true;
        }
    }
    changed.then_some(patch)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::desired::tests::{desired, set};
    use crate::testing::yaml;

    const OURS: &str =
        "managedFields: [{manager: rollcall, operation: Apply, fieldsV1: {'f:spec': {'f:replicas': {}}}}]";

    fn decide(manifest: &str, metadata: &str, adopt: bool, autoscaled: bool) -> Step {
        let (desired, set) = (desired(manifest), set("a"));
        let metadata = metadata.replace("ME", &set.owner).replace("PEER", "AddonRelease.rollcall.dev/n/peer");
        let live = yaml(&format!("{{metadata: {{uid: u, {metadata}}}, spec: {{replicas: 7}}}}"));
        let context = StepContext {
            set: &set,
            parent_uid: "p",
            adopt,
            applied_before: false,
            autoscaled,
            tolerated_drift: None,
            watched_labels: &[PART_OF.to_owned()],
            parent_exists: &|parent| parent.name == "peer",
        };
        step(&desired, desired.object(), Some(&live), &context)
    }

    #[test]
    fn only_what_is_ours_or_adoptable_is_written() {
        let member = format!("labels: {{{PART_OF}: x}}");
        for (metadata, adopt, expected) in [
            (format!("annotations: {{{OWNER}: ME}}, {OURS}"), false, "Update"),
            (format!("annotations: {{{OWNER}: ME}}"), false, "TakeOver"),
            (
                format!("annotations: {{{OWNER}: ME}}, ownerReferences: [{{controller: true, kind: Op, name: o}}]"),
                true,
                "by Op o",
            ),
            ("ownerReferences: [{controller: true, uid: p}]".to_owned(), false, "TakeOver"),
            ("managedFields: [{manager: kubectl}]".to_owned(), false, "managed by kubectl"),
            ("annotations: {meta.helm.sh/release-name: h}".to_owned(), false, "Helm release h"),
            ("annotations: {meta.helm.sh/release-name: h}".to_owned(), true, "TakeOver"),
            (format!("annotations: {{{OWNER}: PEER}}, {member}, {OURS}"), true, "belongs to AddonRelease n/peer"),
            (format!("annotations: {{{OWNER}: PEER}}, {OURS}"), false, "left by AddonRelease n/peer"),
            (format!("annotations: {{{OWNER}: PEER}}, {OURS}"), true, "TakeOver"),
            (format!("annotations: {{{OWNER}: K/n/gone}}, {member}, {OURS}"), true, "TakeOver"),
            (format!("annotations: {{{OWNER}: ME, addons.k8s.io/ignore: 'true'}}, {OURS}"), false, "Share"),
            (format!("annotations: {{{OWNER}: ME}}, deletionTimestamp: t, {OURS}"), false, "AwaitDeletion"),
        ] {
            let step = format!("{:?}", decide("{apiVersion: apps/v1, kind: Deployment}", &metadata, adopt, false));
            assert!(step.contains(expected), "{metadata}: {step}");
        }
        assert_eq!(decide("{apiVersion: v1, kind: Namespace}", "name: x", false, false), Step::Share);
    }

    #[test]
    fn an_autoscaled_count_is_applied_as_it_stands() {
        let metadata = format!("annotations: {{{OWNER}: ME}}, {OURS}");
        for (spec, autoscaled, expected) in [("{replicas: 2}", false, 2), ("{replicas: 2}", true, 7), ("{}", true, 7)] {
            let manifest = format!("{{apiVersion: apps/v1, kind: Deployment, spec: {spec}}}");
            let Step::Update(body) = decide(&manifest, &metadata, false, autoscaled) else { panic!("{spec}") };
            assert_eq!((&body["spec"]["replicas"], body.meta("uid")), (&json!(expected), "u"));
        }
    }
}
