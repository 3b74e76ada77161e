use super::words::{Meaning, Words};
use crate::health::Health::{self, *};
use crate::health::tests::{now, object};
use crate::health::{Context, Judge, Verdict, judge};

fn widget(status: &str) -> Verdict {
    judge(&object("example.com/v1 Widget", &format!("spec: {{replicas: 3}}, status: {status}")), now())
}

/// Conditions written `Type=Status/Reason/message`, separated by semicolons.
pub(super) fn conditions(short: &str) -> String {
    let each = short.split("; ").map(|condition| {
        let mut parts = condition.splitn(4, ['=', '/']).chain([""; 4]);
        let fields =
            ["type", "status", "reason", "message"].map(|field| format!("{field}: '{}'", parts.next().unwrap()));
        format!("{{{}}}", fields.join(", "))
    });
    format!("conditions: [{}]", each.collect::<Vec<_>>().join(", "))
}

#[test]
fn words_have_meanings() {
    for (meaning, texts) in [
        (
            Some(Meaning::Healthy),
            "Running|HEALTHY|in-sync|UpgradeComplete|Cluster in healthy state|NoErrors|not degraded",
        ),
        (
            Some(Meaning::Progressing),
            "Provisioning|IN_PROGRESS|NotYetReady|WaitingForMissingSecret|RetryAfterError|Failover",
        ),
        (Some(Meaning::NotReady), "NotReady|NoPodReady|OutOfSync|yellow|Unavailable"),
        (Some(Meaning::Idle), "Paused|stopped"),
        (
            Some(Meaning::Error),
            "CreateFailed|ErrGetKeyPair|SecretNotFound|could not connect|can't connect|red|TLSError",
        ),
        (Some(Meaning::Fatal), "InvalidSpec|Rejected|ACK.Terminal"),
        (None, "Monitoring|Blue|"),
    ] {
        for text in texts.split('|') {
            assert_eq!(Words::of(text).meaning(), meaning, "{text}");
        }
    }
}

#[test]
fn conditions_are_read_by_polarity_and_reason() {
    for (short, health) in [
        ("Ready=True", Current),
        ("Ready=True; BackupFailed=True; MetricsReady=False", Current),
        ("Ready=True; Synced=False/ReconcileError", Failed),
        ("Ready=True; Reconciling=True", InProgress),
        ("Ready=True; Degraded=True", Failed),
        ("Ready=False", InProgress),
        ("Ready=False/Creating/error budget is being computed", InProgress),
        ("Ready=False/Reconcile/failed to connect", Failed),
        ("Ready=False/DoesNotExist/Issuing it now", InProgress),
        ("Ready=Unknown/TransientError", InProgress),
        ("Ready=False/Creating; Ready=True", Current),
        ("Available=True; Progressing=True/NewReplicaSetAvailable; Degraded=False", Current),
        ("Available=True; Progressing=True/ReplicaSetUpdated", InProgress),
        ("Available=True; Progressing=False/ProgressDeadlineExceeded", Failed),
        ("Available=True; Upgradeable=False; Active=False; Paused=False", Current),
        ("Available=True; BackupReady=False/NotConfigured; TLSReady=Unknown", Current),
        ("Available=True; Degraded=False; LoadBalancerReady=False", Current),
        ("Available=True; Hydrated=False", Current),
        ("NoMatchingInstance=True", InProgress),
        ("Available=Degraded", Failed),
        ("DatabaseReady=True; CacheReady=False", InProgress),
        ("Hydrated=False", InProgress),
        ("Admitted=False", Failed),
        ("Admitted=False/Pending", InProgress),
        ("NotReady=True/Creating", InProgress),
        ("HasErrors=False; NoConflicts=True", Current),
        ("Running=False; Succeeded=True", Current),
        ("Running=True/Running/Running reconciliation", InProgress),
        ("Running=True/Successful/Awaiting next reconciliation", Current),
        ("Complete=True/JobFailed", Failed),
        ("Flavour=False", Current),
    ] {
        let verdict = widget(&format!("{{{}}}", conditions(short)));
        assert_eq!(verdict.health, health, "{short}: {verdict:?}");
    }
}

#[test]
fn fields_are_read_by_their_names() {
    for (status, health, message) in [
        ("{phase: Running}", Current, ""),
        ("{widgetState: FAILED, message: no disk}", Failed, "widgetState is FAILED: no disk"),
        ("{state: Running, desiredState: Stopped, lastBackup: {state: Failed}}", Current, ""),
        ("{state: Running, members: [{state: Failed}]}", Failed, "members: state is Failed"),
        ("{state: Creating, members: [{state: Failed}]}", InProgress, "state is Creating"),
        ("{phase: Running, readyReplicas: 2}", InProgress, "readyReplicas: 2/3"),
        ("{racks: {a: {members: 3, readyMembers: 1}}}", InProgress, "racks.a: readyMembers: 1/3"),
        ("{observedGeneration: 2, replicas: 3, updatedReplicas: 3}", InProgress, "Ready: 0/3"),
        ("{replicas: 3, updatedReplicas: 3, readyReplicas: 3}", Current, ""),
        ("{phase: Running, replicas: 3, updatedReplicas: 3}", Current, ""),
        ("{replicas: 3}", Current, ""),
        ("{replicas: 1}", InProgress, "replicas: 1/3"),
        ("{phase: Running, healthStatus: red}", Failed, "healthStatus is red"),
        ("{state: attached, robustness: faulted}", Failed, "robustness is faulted"),
        ("{state: detached, robustness: unknown}", Current, ""),
        ("{scale: {replicas: 2, statusReplicas: 0/2}}", InProgress, "scale: statusReplicas: 0/2"),
        ("{scale: {replicas: 2, statusReplicas: 2/2}}", Current, ""),
        ("{usedNodes: 1/2}", Current, ""),
        ("{ready: 1/2}", InProgress, "ready: 1/2"),
        ("{expectedNodes: 2}", InProgress, "Ready: 0/2"),
        ("{availableAddresses: 1, addresses: 9}", Current, ""),
        ("{health: {status: Degraded}}", Failed, "health: status is Degraded"),
        ("{ready: 'false'}", InProgress, "ready is false"),
        ("{errors: [no licence]}", Failed, "errors: no licence"),
        ("{phase: Ready, lastError: earlier, error: ''}", Current, ""),
        ("{conditions: {Ready: {status: false}}}", InProgress, "Ready is False"),
        ("Pending", InProgress, "status is Pending"),
        ("{phase: Stopped}", InProgress, "phase is Stopped"),
        ("{compliant: NonCompliant}", Failed, "compliant is NonCompliant"),
        ("{state: LimitReached}", Unknown, "state is LimitReached"),
        ("{phase: Purple}", Unknown, "phase is Purple, which is not understood"),
        ("{observedGeneration: 7bcdbf7bd9, url: u}", Current, ""),
        ("{observedGeneration: 2, conditions: []}", InProgress, "its controller has set no conditions yet"),
    ] {
        let verdict = widget(status);
        assert!(
            verdict.health == health && verdict.message.starts_with(message) && !verdict.stale,
            "{status}: {verdict:?}"
        );
    }
}

#[test]
fn the_kind_and_the_spec_say_what_is_meant_to_happen() {
    let health = |kind: &str, fields| judge(&object(&format!("example.com/v1 {kind}"), fields), now()).health;
    assert_eq!(health("TrainingJob", "status: {phase: Running}"), InProgress);
    assert_eq!(health("TrainingJob", "status: {conditions: [{type: Created, status: 'True'}]}"), InProgress);
    assert_eq!(health("ScheduledBackup", "status: {phase: Active}"), Current);
    assert_eq!(health("Widget", "spec: {paused: true}, status: {phase: Paused}"), Current);
    assert_eq!(
        health("Widget", "spec: {job: {state: suspended}}, status: {job: {state: SUSPENDED}, pod: {status: MISSING}}"),
        Current
    );
    assert_eq!(health("Widget", "spec: {paused: true}, status: {phase: Failed}"), Failed);
}

#[test]
fn an_old_report_is_stale_whatever_it_says() {
    for (status, stale) in [
        ("{observedGeneration: '1', phase: Failed}", true),
        (
            "{conditions: [{type: Ready, status: 'True', observedGeneration: 1}, {type: A, observedGeneration: 2}]}",
            true,
        ),
        ("{conditions: [{type: Stalled, status: 'True', observedGeneration: 1}]}", true),
        (
            "{conditions: [{type: Available, status: 'True', observedGeneration: 1}, {type: Accepted, status: 'True', observedGeneration: 2}]}",
            true,
        ),
        (
            "{conditions: [{type: Available, status: 'True', observedGeneration: 2}, {type: Accepted, status: 'True', observedGeneration: 1}]}",
            false,
        ),
        (
            "{conditions: [{type: Ready, status: 'True', observedGeneration: 2}, {type: Stalled, status: 'True', observedGeneration: 1}]}",
            false,
        ),
    ] {
        let verdict = widget(status);
        assert_eq!((verdict.health, verdict.stale), (if stale { InProgress } else { Current }, stale), "{status}");
    }
}

#[test]
fn an_error_that_a_retry_may_fix_is_a_failure_only_after_a_while() {
    let fresh = |reason| {
        let ready =
            format!("{{type: Ready, status: 'False', reason: {reason}, lastTransitionTime: '2026-01-01T11:59:00Z'}}");
        object("example.com/v1 Widget", &format!("status: {{conditions: [{ready}]}}"))
    };
    let verdict = judge(&fresh("SecretNotFound"), now());
    assert_eq!((verdict.health, verdict.recheck_at), (InProgress, "2026-01-01T12:01:00Z".parse().ok()));
    assert_eq!(judge(&fresh("SecretNotFound"), verdict.recheck_at.unwrap()).health, Failed);
    assert_eq!(judge(&fresh("InvalidProviderConfig"), now()).recheck_at, verdict.recheck_at);
    assert_eq!(judge(&fresh("InvalidSpec"), now()).health, Failed);
}

#[test]
fn no_status_is_current_only_where_none_is_expected() {
    let health = |kind: &str, status: &str, declares_status| -> Health {
        let object = object(&format!("example.com/v1 {kind}"), &format!("status: {status}"));
        let verdict = Judge::default().judge(&object, &Context { declares_status, ..Context::at(now()) });
        assert_eq!(verdict.stale, verdict.message.contains("rollcall.dev/health: exists"));
        verdict.health
    };
    for status in ["null", "{}", "{conditions: []}", "{revision: 0}"] {
        assert_eq!(health("Widget", status, Some(true)), Unknown, "{status}");
        assert_eq!(health("Widget", status, None), Unknown, "{status}");
    }
    assert_eq!(health("Widget", "null", Some(false)), Current);
    for kind in ["MachineTemplate", "CronTab"] {
        assert_eq!([Some(true), Some(false), None].map(|it| health(kind, "null", it)), [Unknown, Current, Current]);
    }
}
