//! Picks who judges an object.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::{CrdHints, Health, Rule, Verdict, builtin, cause, general, generation, shipped};
use crate::manifest::{GroupKind, Object, policy};

/// What a verdict depends on besides the object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Context {
    /// The present time.
    pub now: Timestamp,
    /// Whether the kind's CRD declares a status; `None` if that is not known.
    /// A custom resource with no status is Current if this is `Some(false)`. If it is `None`, only a kind that is
    /// named like a template or a schedule is.
    pub declares_status: Option<bool>,
    /// Whether a claim's StorageClass is `WaitForFirstConsumer`.
    /// Such a claim is Current while it is Pending and no pod has asked for it.
    pub binds_on_first_consumer: bool,
}

impl Context {
    /// A context that knows the time and nothing about the cluster.
    pub fn at(now: Timestamp) -> Self {
        Self { now, declares_status: None, binds_on_first_consumer: false }
    }
}

/// Judges objects, with rules and checks of your own before Rollcall's. Cheap to clone.
///
/// ```
/// use rollcall::health::{Context, Health, Judge, Verdict};
/// use serde_json::json;
///
/// let judge = Judge::default().with_check("example.com", "Queue", |queue| match queue["status"]["brokers"].as_u64() {
///     Some(3..) => Verdict::new(Health::Current, "", ""),
///     _ => Verdict::new(Health::InProgress, "NoQuorum", "fewer than three brokers"),
/// });
/// let queue = json!({"apiVersion": "example.com/v1", "kind": "Queue", "status": {"brokers": 1}});
/// assert_eq!(judge.judge(&queue, &Context::at(jiff::Timestamp::now())).reason, "NoQuorum");
/// ```
#[derive(Clone, Debug, Default)]
pub struct Judge {
    rules: Arc<[Rule]>,
    checks: Vec<Check>,
    skips_shipped_rules: bool,
    /// A package's `healthyFor`. A verdict is about one moment, so it is the reconcile that applies this.
    pub(crate) healthy_for: Duration,
}

#[derive(Clone)]
struct Check {
    kind: GroupKind,
    judge: Arc<dyn Fn(&Value) -> Verdict + Send + Sync>,
}

/// Who gave a verdict.
pub(super) enum Decider<'a> {
    Deletion,
    Annotation,
    Check,
    PackageRule(&'a Rule),
    BuiltIn,
    ShippedRule(&'a Rule),
    GeneralJudge,
}

impl fmt::Debug for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Check({})", self.kind)
    }
}

impl Judge {
    /// A judge that tries these rules first. Of several rules for a kind, the first counts.
    pub fn with_rules(rules: Vec<Rule>) -> Self {
        Self { rules: rules.into(), ..Self::default() }
    }

    #[must_use]
    pub(crate) fn with_healthy_for(self, healthy_for: Duration) -> Self {
        Self { healthy_for, ..self }
    }

    /// Leaves to the general judge the kinds for which Rollcall ships a rule.
    #[must_use]
    pub fn without_shipped_rules(self) -> Self {
        Self { skips_shipped_rules: true, ..self }
    }

    /// Judges one kind with a function, ahead of any rule or earlier check. The core group is `""`.
    ///
    /// Like a rule, the function is not asked about an object whose status describes an earlier generation.
    #[must_use]
    pub fn with_check(
        mut self,
        group: &str,
        kind: &str,
        check: impl Fn(&Value) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        self.checks.push(Check { kind: GroupKind::new(group, kind), judge: Arc::new(check) });
        self
    }

    /// The verdict on an object. Any JSON value gets one.
    pub fn judge(&self, object: &Value, context: &Context) -> Verdict {
        self.judge_with_crd(object, context, None)
    }

    /// Like [`Self::judge`], with what the kind's CRD says. `context.declares_status` wins if it is set.
    pub(crate) fn judge_with_crd(&self, object: &Value, context: &Context, crd: Option<&CrdHints>) -> Verdict {
        self.decide(object, context, crd).1
    }

    /// Whether a crashed pod keeps this workload from being Current. It does not where a rule or annotation decides.
    pub(crate) fn reads_pods(&self, object: &Value) -> bool {
        cause::keeps_pods_running(&object.group_kind()) && matches!(self.decider(object), Decider::BuiltIn)
    }

    /// Whether the kind's CRD has a say in the verdict on this object.
    pub(crate) fn reads_crd(&self, object: &Value) -> bool {
        !object.group_kind().is_built_in() && matches!(self.decider(object), Decider::GeneralJudge)
    }

    fn decider(&self, object: &Value) -> Decider<'_> {
        self.decide(object, &Context::at(Timestamp::UNIX_EPOCH), None).0
    }

    pub(super) fn decide(&self, object: &Value, context: &Context, crd: Option<&CrdHints>) -> (Decider<'_>, Verdict) {
        if object.is_terminating() {
            return (Decider::Deletion, terminating(object));
        }
        if object.annotation(policy::HEALTH) == Some("exists") {
            return (Decider::Annotation, Verdict::current());
        }
        if let Some(check) = self.checks.iter().rfind(|check| object.is(&check.kind.group, &check.kind.kind)) {
            return (Decider::Check, generation::lag(object).unwrap_or_else(|| (check.judge)(object)));
        }
        if let Some(rule) = self.rules.iter().find(|rule| rule.covers(object)) {
            return (Decider::PackageRule(rule), rule.judge(object));
        }
        if let Some(verdict) = builtin::judge(object, context) {
            return (Decider::BuiltIn, verdict);
        }
        match (!self.skips_shipped_rules).then(|| shipped::rule_for(object)).flatten() {
            Some(rule) => (Decider::ShippedRule(rule), rule.judge(object)),
            None => (Decider::GeneralJudge, general::judge(object, context, crd)),
        }
    }
}

/// The verdict on an object, with no rules of your own and no knowledge of the cluster.
pub fn judge(object: &Value, now: Timestamp) -> Verdict {
    Judge::default().judge(object, &Context::at(now))
}

fn terminating(object: &Value) -> Verdict {
    let finalizers: Vec<_> = object["metadata"]["finalizers"].items().iter().filter_map(Value::as_str).collect();
    let message = match finalizers.as_slice() {
        [] => "being deleted".to_owned(),
        _ => format!("being deleted; waits for the finalizers {}", finalizers.join(", ")),
    };
    Verdict::new(Health::Terminating, "Terminating", message)
}
