//! Grows the claims of a StatefulSet with `rollcall.dev/recreate` to the size of its templates.
//!
//! Nothing records that a recreate has happened. The claims of each such StatefulSet are compared with its templates
//! when this process first finds it applied, so a restart at any point ends the same. Claims are not watched: while
//! one is too small, they are read again after a delay.

use std::collections::HashMap;

use serde_json::Value;

use super::request::{Context, ErrorKind, Live, Reply, Request, RequestError, Response};
use super::timing::{Now, Priority, Retry};
use crate::backoff::TRANSIENT;
use crate::health::{Health, Verdict};
use crate::manifest::{Object, ObjectId};
use crate::plan::Desired;
use crate::plan::claims::{self, ClaimStep, SmallClaim};
use crate::status::Child;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    Stalled,
    Refused,
    Waiting,
}

/// Why one claim is still too small. It is the StatefulSet's own if the claims could not be listed.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Finding {
    severity: Severity,
    claim: ObjectId,
    message: String,
}

/// The result of the last check.
#[derive(Default)]
pub(super) struct ClaimState(Option<Box<Checked>>);

struct Checked {
    /// Of the StatefulSet. Its templates cannot change while it has this uid.
    uid: Box<str>,
    /// The worst first.
    findings: Vec<Finding>,
    retry: Retry,
}

impl ClaimState {
    fn unsettled(&self) -> Option<&Checked> {
        self.0.as_deref().filter(|checked| !checked.findings.is_empty())
    }

    pub fn is_retry_due(&self, now: Now) -> bool {
        self.unsettled().is_some_and(|checked| checked.retry.is_due(now))
    }

    /// Returns whether there was one, in which case the claims must be checked before the next report.
    pub fn reset_backoff(&mut self) -> bool {
        self.0.take_if(|checked| !checked.findings.is_empty()).is_some()
    }

    /// The claims that cannot be grown, each with why.
    pub fn refusals(&self) -> impl Iterator<Item = (&ObjectId, &str)> {
        let findings = self.0.iter().flat_map(|checked| &checked.findings);
        findings.filter(|it| it.severity != Severity::Waiting).map(|it| (&it.claim, it.message.as_str()))
    }

    /// Makes the verdict on an applied StatefulSet tell of its claims. Returns whether that stalls it.
    pub fn report(&self, child: &mut Child, cx: &mut Context<'_>) -> bool {
        let Some(Checked { findings, retry, .. }) = self.unsettled() else { return false };
        let Some((Finding { severity, message, .. }, others)) = findings.split_first() else { return false };
        cx.requeue.at(retry.at, Priority::Bulk);
        let message = match others.len() {
            0 => message.clone(),
            1 => format!("{message} (1 more claim is too small)"),
            count => format!("{message} ({count} more claims are too small)"),
        };
        child.verdict = match severity {
            Severity::Stalled => Verdict::new(Health::Failed, Child::APPLY_FAILED, message),
            Severity::Refused => Verdict::new(Health::InProgress, Child::APPLY_FAILED, message),
            Severity::Waiting if child.is_current() => Verdict::new(Health::InProgress, Child::RESIZING, message),
            // What is wrong with its pods says more.
            Severity::Waiting => return false,
        };
        child.applied &= *severity == Severity::Waiting;
        child.is_stabilizing = false;
        *severity == Severity::Stalled
    }
}

#[derive(Default)]
enum Step {
    #[default]
    Start,
    AwaitList,
    NextClaim,
    AwaitClass(SmallClaim),
    AwaitPatch(SmallClaim),
    Done,
}

/// One reconcile's work on one StatefulSet's claims.
#[derive(Default)]
pub(super) struct ClaimCheck {
    step: Step,
    remaining: Vec<SmallClaim>,
    /// The answers so far, by the class's name.
    classes: HashMap<String, Result<Option<Live>, RequestError>>,
    findings: Vec<Finding>,
    /// A claim is to be grown, and the parent is suspended.
    pub is_held: bool,
}

impl ClaimCheck {
    /// The next request. There is none once `state` is up to date. `set` is any child that is applied.
    pub fn advance(
        &mut self,
        state: &mut ClaimState,
        desired: &Desired,
        set: &Live,
        may_write: bool,
        now: Now,
    ) -> Option<Request> {
        let uid = set.object.meta("uid");
        match self.step {
            Step::Start if !claims::are_managed(desired, &set.object) => state.0 = None,
            Step::Start => {
                state.0.take_if(|checked| *checked.uid != *uid);
                if state.0.is_none() || state.is_retry_due(now) {
                    self.step = Step::AwaitList;
                    return Some(Request::ListClaims(set.clone()));
                }
            }
            Step::NextClaim => {
                while let Some(claim) = self.remaining.pop() {
                    if let Some(request) = self.start_claim(claim, may_write) {
                        return Some(request);
                    }
                }
                self.findings.sort();
                let retry = Retry::after(state.0.take().map(|earlier| earlier.retry), TRANSIENT, now);
                let checked = Checked { uid: uid.into(), findings: std::mem::take(&mut self.findings), retry };
                state.0 = (!self.is_held).then(|| checked.into());
            }
            _ => {}
        }
        self.step = Step::Done;
        None
    }

    fn start_claim(&mut self, claim: SmallClaim, may_write: bool) -> Option<Request> {
        let class = claim.class().unwrap_or_default().to_owned();
        let step = match (claim.step(), self.classes.get(&class)) {
            (ClaimStep::Grow, None) => {
                self.step = Step::AwaitClass(claim);
                return Some(Request::GetStorageClass(class));
            }
            (ClaimStep::Grow, Some(Ok(class))) => claim.step_in_class(class.as_ref().map(|class| &*class.object)),
            // Also if the class cannot be read: the API server checks it too.
            (step, _) => step,
        };
        match step {
            ClaimStep::Grow if may_write => {
                let request = Request::GrowClaim { claim: claim.object.clone(), patch: claim.patch() };
                self.step = Step::AwaitPatch(claim);
                return Some(request);
            }
            ClaimStep::Grow => self.is_held = true,
            ClaimStep::Wait(message) => self.note(Severity::Waiting, claim.id(), message),
            ClaimStep::Impossible(message) => self.note(Severity::Stalled, claim.id(), message),
        }
        None
    }

    /// Takes the response to the request that [`Self::advance`] last returned.
    pub fn record(&mut self, set: &Value, response: Response) {
        match (std::mem::replace(&mut self.step, Step::NextClaim), response) {
            (Step::AwaitList, Ok(reply)) => {
                self.remaining.extend(reply.into_objects().into_iter().rev().filter_map(|it| SmallClaim::of(set, it)));
            }
            (Step::AwaitList, Err(error)) => {
                self.note(Severity::Refused, set.id(), format!("the size of its claims cannot be checked: {error}"));
            }
            (Step::AwaitClass(claim), response) => {
                self.classes.insert(claim.class().unwrap_or_default().to_owned(), response.map(Reply::into_object));
                self.remaining.push(claim);
            }
            (Step::AwaitPatch(claim), Err(error))
                if !matches!(error.kind, ErrorKind::Conflict | ErrorKind::NotFound) =>
            {
                let severity = if error.kind == ErrorKind::Invalid { Severity::Stalled } else { Severity::Refused };
                let class = claim.class().unwrap_or_default();
                let why = format!(" in StorageClass {class}: {error}; remove that cause, or undo the change");
                self.note(severity, claim.id(), claim.say("cannot grow", &why));
            }
            // Whether it was patched or had changed, the next check shows how far it is.
            (Step::AwaitPatch(claim), _) => self.note(Severity::Waiting, claim.id(), claim.say("is to grow", "")),
            (step, _) => self.step = step,
        }
    }

    fn note(&mut self, severity: Severity, claim: ObjectId, message: String) {
        self.findings.push(Finding { severity, claim, message });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::{Duration, Instant};

    use super::*;
    use crate::plan::ApplySet;
    use crate::testing::yaml;

    fn live(object: Value) -> Live {
        Live { object: Arc::new(object), serial: None }
    }

    fn set(uid: &str) -> Live {
        live(yaml(&format!(
            "{{apiVersion: apps/v1, kind: StatefulSet,
              metadata: {{name: db, uid: {uid}, annotations: {{rollcall.dev/recreate: 'true'}}}},
              spec: {{volumeClaimTemplates: [{{metadata: {{name: d}}, spec: {{resources: {{requests: {{storage: 2Gi}}}}}}}}]}}}}"
        )))
    }

    /// Runs one check against two claims of `size`. The request named in `failure` fails. Returns the requests' names.
    fn check(state: &mut ClaimState, set: &Live, size: &str, failure: Option<(&str, ErrorKind)>, now: Now) -> String {
        let parent = Arc::new(ApplySet::of(&set.object.id()));
        let desired = Desired::new(Value::clone(&set.object), &parent, &<_>::default()).unwrap();
        let claim = |ordinal| {
            yaml(&format!(
                "{{metadata: {{name: d-db-{ordinal}}}, status: {{phase: Bound, capacity: {{storage: {size}}}}},
                  spec: {{storageClassName: c, resources: {{requests: {{storage: {size}}}}}}}}}"
            ))
        };
        let (mut check, mut sent) = (ClaimCheck::default(), Vec::new());
        while let Some(request) = check.advance(state, &desired, set, true, now) {
            let (name, reply) = match request {
                Request::ListClaims(_) => ("list", Reply::Objects(vec![claim(0), claim(1)])),
                Request::GetStorageClass(_) => ("class", Reply::Object(Some(live(yaml("allowVolumeExpansion: true"))))),
                Request::GrowClaim { .. } => ("grow", Reply::Done),
                other => panic!("{other:?}"),
            };
            let failure = failure.clone().filter(|(failing, _)| *failing == name);
            check.record(
                &set.object,
                failure.map_or(Ok(reply), |(_, kind)| Err(RequestError { kind, message: "no".into() })),
            );
            sent.push(name);
        }
        sent.join(" ")
    }

    #[test]
    fn no_failure_is_taken_for_success_and_a_settled_set_costs_nothing() {
        const ALL: &str = "list class grow grow";
        let now = Now { instant: Instant::now(), timestamp: jiff::Timestamp::UNIX_EPOCH };
        let later = Now { instant: now.instant + Duration::from_secs(60), ..now };
        for (failure, requests, severity) in [
            (None, ALL, Severity::Waiting),
            (Some(("list", ErrorKind::Uncertain)), "list", Severity::Refused),
            (Some(("class", ErrorKind::Forbidden)), ALL, Severity::Waiting),
            (Some(("grow", ErrorKind::Conflict)), ALL, Severity::Waiting),
            (Some(("grow", ErrorKind::Uncertain)), ALL, Severity::Refused),
            (Some(("grow", ErrorKind::Forbidden)), ALL, Severity::Refused),
            (Some(("grow", ErrorKind::Invalid)), ALL, Severity::Stalled),
        ] {
            let (state, first) = (&mut ClaimState::default(), &set("a"));
            assert_eq!(check(state, first, "1Gi", failure.clone(), now), requests, "{failure:?}");
            assert_eq!(state.unsettled().unwrap().findings[0].severity, severity, "{failure:?}");
            assert_eq!(check(state, first, "1Gi", None, now), "", "the retry is not due");
            assert_eq!(check(state, first, "2Gi", None, later), "list");
            assert!(state.unsettled().is_none());
            assert_eq!(check(state, first, "1Gi", None, later), "");
            assert_eq!(check(state, &set("b"), "1Gi", None, later), ALL, "a new StatefulSet is checked anew");
        }
    }
}
