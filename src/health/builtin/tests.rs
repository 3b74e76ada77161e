use crate::health::Health::{self, *};
use crate::health::tests::{now, object};
use crate::health::{Context, Judge, judge};

/// Each row is an object's fields, its health, and how its message starts.
#[track_caller]
fn check(kind: &str, rows: &[(&str, Health, &str)]) {
    for (fields, health, message) in rows {
        let verdict = judge(&object(kind, &fields.replace("status: {+", "status: {observedGeneration: 2,")), now());
        assert!(verdict.health == *health && verdict.message.starts_with(message), "{fields}: {verdict:?}");
        assert_eq!(verdict.stale, message.starts_with("its controller") || *health == Unknown, "{fields}");
    }
}

const STALE: &str = "its controller has not reported";

#[test]
fn deployments() {
    check(
        "apps/v1 Deployment",
        &[
            ("spec: {replicas: 0}, status: {}", InProgress, STALE),
            (
                "status: {observedGeneration: 1, conditions: [{type: Progressing, reason: ProgressDeadlineExceeded}]}",
                InProgress,
                STALE,
            ),
            ("spec: {replicas: 0}, status: {+}", Current, ""),
            ("spec: {replicas: 2}, status: {+ replicas: 2}", InProgress, "Available: 0/2"),
            ("status: {+ replicas: 1, availableReplicas: 1}", InProgress, "Updated: 0/1"),
            ("status: {+ replicas: 2, availableReplicas: 1, updatedReplicas: 1}", InProgress, "Pending termination: 1"),
            (
                "status: {+ conditions: [{type: Progressing, reason: ProgressDeadlineExceeded}]}",
                Failed,
                "Available: 0/1; progress deadline",
            ),
            (
                "status: {+ conditions: [{type: ReplicaFailure, status: 'True', reason: FailedCreate, message: denied}]}",
                InProgress,
                "Available: 0/1; FailedCreate: denied",
            ),
            (
                "spec: {paused: true}, status: {+ replicas: 1, availableReplicas: 1}",
                InProgress,
                "Updated: 0/1; the rollout is paused",
            ),
            (
                "spec: {paused: true, progressDeadlineSeconds: 600}, status: {+ replicas: 1, availableReplicas: 1, updatedReplicas: 1, readyReplicas: 1}",
                Current,
                "",
            ),
        ],
    );
}

#[test]
fn stateful_sets_and_daemon_sets() {
    check(
        "apps/v1 StatefulSet",
        &[
            ("spec: {replicas: 0}, status: {replicas: 0, availableReplicas: 0}", InProgress, STALE),
            (
                "status: {+ replicas: 1, readyReplicas: 1, currentReplicas: 1, currentRevision: a, updateRevision: b}",
                InProgress,
                "Updated: 0/1",
            ),
            (
                "status: {+ replicas: 1, readyReplicas: 1, updatedReplicas: 1, availableReplicas: 0}",
                InProgress,
                "Available: 0/1",
            ),
            (
                "spec: {replicas: 3, updateStrategy: {rollingUpdate: {partition: 2}}}, status: {+ readyReplicas: 3}",
                InProgress,
                "Updated: 0/1",
            ),
            (
                "spec: {replicas: 3, updateStrategy: {rollingUpdate: {partition: 2}}}, status: {+ readyReplicas: 3, updatedReplicas: 1}",
                Current,
                "",
            ),
            ("spec: {updateStrategy: {type: OnDelete}}, status: {+ readyReplicas: 1}", Current, ""),
            ("spec: {updateStrategy: {type: OnDelete}}, status: {+}", InProgress, "Ready: 0/1"),
        ],
    );
    check(
        "apps/v1 DaemonSet",
        &[
            ("status: {desiredNumberScheduled: 0, numberReady: 0}", InProgress, STALE),
            ("status: {+ desiredNumberScheduled: 0}", Current, ""),
            (
                "status: {+ desiredNumberScheduled: 2, numberAvailable: 2, updatedNumberScheduled: 1}",
                InProgress,
                "Updated: 1/2",
            ),
        ],
    );
}

#[test]
fn jobs_and_pods() {
    check(
        "batch/v1 Job",
        &[
            ("status: {}", InProgress, STALE),
            ("status: {active: 1, failed: 3}", InProgress, "Completed: 0/1"),
            ("status: {conditions: [{type: Complete, status: 'True'}]}", Current, ""),
            ("status: {conditions: [{type: Failed, status: 'True', message: gave up}]}", Failed, "gave up"),
            ("spec: {suspend: true}, status: {conditions: [{type: Suspended, status: 'True'}]}", Current, "suspended"),
        ],
    );
    check(
        "v1 Pod",
        &[
            ("status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}", Current, ""),
            (
                "spec: {restartPolicy: Never}, status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}",
                InProgress,
                "running",
            ),
            ("status: {phase: Failed, reason: Evicted, message: low on memory}", Failed, "Evicted: low on memory"),
            (
                "status: {phase: Running, containerStatuses: [{name: a, restartCount: 4, state: {running: {}}, lastState: {terminated: {exitCode: 2}}}]}",
                Failed,
                "container a: CrashLoopBackOff: exit code 2",
            ),
        ],
    );
}

#[test]
fn an_unschedulable_pod_says_when_it_will_have_failed() {
    let status = "status: {phase: Pending, conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]}";
    let pod = object("v1 Pod", &format!("metadata: {{creationTimestamp: '2026-01-01T11:59:55Z'}}, {status}"));
    let verdict = judge(&pod, now());
    assert_eq!((verdict.health, verdict.recheck_at), (InProgress, "2026-01-01T12:00:10Z".parse().ok()));
    assert_eq!(judge(&pod, verdict.recheck_at.unwrap()).health, Failed);
}

#[test]
fn a_claim_that_waits_for_its_consumer_does_not_hold_it_back() {
    let health = |annotations: &str, binds_on_first_consumer| {
        let fields = format!("metadata: {{annotations: {{{annotations}}}}}, status: {{phase: Pending}}");
        let context = Context { binds_on_first_consumer, ..Context::at(now()) };
        Judge::default().judge(&object("v1 PersistentVolumeClaim", &fields), &context).health
    };
    assert_eq!(health("", true), Current);
    assert_eq!(health("", false), InProgress);
    assert_eq!(health("volume.kubernetes.io/selected-node: a", true), InProgress);
}

#[test]
fn kinds_that_are_not_workloads() {
    check(
        "v1 Service",
        &[
            ("spec: {type: LoadBalancer, clusterIP: a}", InProgress, "no load balancer"),
            ("spec: {type: LoadBalancer}, status: {loadBalancer: {ingress: [{ip: a}]}}", Current, ""),
        ],
    );
    check("networking.k8s.io/v1 Ingress", &[("status: {loadBalancer: {}}", InProgress, "no ingress controller")]);
    check(
        "v1 PersistentVolume",
        &[("status: {phase: Available}", Current, ""), ("status: {phase: Failed}", Failed, "")],
    );
    check("v1 Namespace", &[("status: {phase: Terminating}", Terminating, ""), ("", Current, "")]);
    check("rbac.authorization.k8s.io/v1 Role", &[("", Current, "")]);
    check(
        "apiregistration.k8s.io/v1 APIService",
        &[(
            "status: {conditions: [{type: Available, status: 'False', message: no endpoints}]}",
            InProgress,
            "no endpoints",
        )],
    );
    check(
        "apiextensions.k8s.io/v1 CustomResourceDefinition",
        &[("status: {conditions: null, storedVersions: [v1]}", InProgress, STALE)],
    );
    check(
        "autoscaling/v2 HorizontalPodAutoscaler",
        &[
            ("status: {desiredReplicas: 0}", InProgress, STALE),
            ("status: {conditions: [{type: AbleToScale, status: 'True'}]}", Current, ""),
            (
                "status: {conditions: [{type: ScalingActive, status: 'False', reason: FailedGetResourceMetric}]}",
                Current,
                "has no metrics",
            ),
            (
                "status: {conditions: [{type: AbleToScale, status: 'False', reason: FailedGetScale, message: no target}]}",
                InProgress,
                "no target",
            ),
        ],
    );
}

#[test]
fn a_certificate_request_is_current_once_it_is_signed() {
    check(
        "certificates.k8s.io/v1 CertificateSigningRequest",
        &[
            ("status: {}", InProgress, "not approved"),
            ("status: {conditions: [{type: Approved, status: 'True'}]}", InProgress, "approved, but"),
            ("status: {conditions: [{type: Approved, status: 'True'}], certificate: YQ==}", Current, ""),
            ("status: {conditions: [{type: Denied, status: 'True'}]}", Failed, "Denied is True"),
            ("status: {conditions: [{type: Failed, status: 'True'}]}", Failed, "Failed is True"),
        ],
    );
}

#[test]
fn gateway_api() {
    check(
        "gateway.networking.k8s.io/v1 Gateway",
        &[
            (
                "status: {conditions: [{type: Accepted, status: Unknown, reason: Pending, message: waiting}]}",
                InProgress,
                "waiting",
            ),
            ("status: {conditions: [{type: Accepted, status: 'True'}]}", InProgress, "Programmed is not reported"),
            ("status: {conditions: [{type: Programmed, status: 'True', observedGeneration: 1}]}", InProgress, STALE),
            (
                "status: {conditions: [{type: Programmed, status: 'True'}], listeners: [{name: a, conditions: [{type: Conflicted, status: 'False'}]}]}",
                Current,
                "",
            ),
            (
                "status: {conditions: [{type: Programmed, status: 'True'}], listeners: [{name: a, conditions: [{type: Conflicted, status: 'True'}]}]}",
                Failed,
                "listener a: Conflicted",
            ),
        ],
    );
    let route = |wanted: &str, parents: &[(&str, &str)]| {
        let parents = parents
            .iter()
            .map(|(name, more)| format!("{{parentRef: {{name: {name}}}, conditions: [{{type: Accepted, {more}}}]}}"));
        format!("spec: {{parentRefs: [{wanted}]}}, status: {{parents: [{}]}}", parents.collect::<Vec<_>>().join(", "))
    };
    let (good, old) = ("status: 'True', observedGeneration: 2", "status: 'True', observedGeneration: 1");
    check(
        "gateway.networking.k8s.io/v1 HTTPRoute",
        &[
            (&route("{name: a}", &[]), Unknown, "it has no status"),
            (&route("{name: a}", &[("a", good), ("gone", old)]), Current, ""),
            (&route("{name: a}, {name: b}", &[("a", good), ("b", old)]), InProgress, STALE),
            (&route("{name: a}, {name: b}", &[("a", good)]), InProgress, "Accepted: 1/2"),
            (&route("{name: a}", &[("a", "status: 'False', message: refused")]), Failed, "parent a: refused"),
            (
                &route("{name: a}", &[("a", "status: 'False', lastTransitionTime: '2026-01-01T11:59:30Z'")]),
                InProgress,
                "parent a",
            ),
        ],
    );
}

#[test]
fn each_parent_of_a_route_needs_its_own_answer() {
    let route = |wanted: &str, answered: &[&str]| {
        let entry = |parent| format!("{{parentRef: {{{parent}}}, conditions: [{{type: Accepted, status: 'True'}}]}}");
        let parents = answered.iter().map(entry).collect::<Vec<_>>().join(", ");
        format!("metadata: {{namespace: shop}}, spec: {{parentRefs: [{wanted}]}}, status: {{parents: [{parents}]}}")
    };
    let kind = "gateway.networking.k8s.io/v1 HTTPRoute";
    for other in ["group: example.com", "kind: Service", "namespace: edge", "sectionName: tls", "port: 443"] {
        let (both, second) = (format!("{{name: a}}, {{name: a, {other}}}"), format!("name: a, {other}"));
        check(kind, &[(&route(&both, &["name: a", "name: a"]), InProgress, "Accepted: 1/2")]);
        check(kind, &[(&route(&both, &["name: a", &second]), Current, "")]);
    }
    let defaults = "name: a, group: gateway.networking.k8s.io, kind: Gateway, namespace: shop";
    let two_sections = route("{name: a}, {name: b, port: 80}", &["name: a", "name: a, sectionName: tls"]);
    check(kind, &[(&route("{name: a}", &[defaults]), Current, "")]);
    check(kind, &[(&two_sections, InProgress, "Accepted: 1/2 parents; no answer from Gateway b, port 80")]);
}

#[test]
fn policies_that_report_attached() {
    let accepted = "{type: Accepted, status: 'True'}";
    for (conditions, health) in [
        ("{type: Attached, status: 'True'}", Current),
        ("{type: Attached, status: 'False', reason: TargetNotFound}", Failed),
        (&format!("{accepted}, {{type: Attached, status: 'False', reason: Pending}}"), InProgress),
        (&format!("{accepted}, {{type: Attached, status: 'False', reason: Overridden}}"), Failed),
    ] {
        let by_ancestor = format!("status: {{ancestors: [{{ancestorRef: {{name: a}}, conditions: [{conditions}]}}]}}");
        let at_the_top = format!("status: {{conditions: [{conditions}]}}");
        for kind in ["example.com/v1 TrafficPolicy", "gateway.networking.x-k8s.io/v1alpha1 XTrafficPolicy"] {
            check(kind, &[(&by_ancestor, health, ""), (&at_the_top, health, "")]);
        }
    }
}

#[test]
fn a_disruption_budget_shows_a_failed_sync() {
    let blocked =
        |reason| format!("conditions: [{{type: DisruptionAllowed, status: 'False', reason: {reason}, message: why}}]");
    check(
        "policy/v1 PodDisruptionBudget",
        &[
            (&format!("status: {{+ {}}}", blocked("InsufficientPods")), Current, ""),
            (&format!("status: {{+ {}}}", blocked("SyncFailed")), Failed, "SyncFailed: why"),
            (&format!("status: {{{}}}", blocked("SyncFailed")), InProgress, "SyncFailed: why"),
        ],
    );
}

#[test]
fn nested_parents_and_bundles() {
    check(
        "rollcall.dev/v1alpha1 AddonRelease",
        &[
            ("status: {observedGeneration: -1}", InProgress, STALE),
            ("status: {+ conditions: [{type: Ready, status: 'True'}, {type: Degraded, status: 'True'}]}", Current, ""),
            (
                "status: {+ conditions: [{type: Ready, status: 'False', reason: ApplyFailed, message: \"a\\nb\"}]}",
                InProgress,
                "a b",
            ),
            ("status: {+ conditions: [{type: Ready, status: 'False'}, {type: Stalled, status: 'True'}]}", Failed, ""),
        ],
    );
    check(
        "rollcall.dev/v1alpha1 AddonBundle",
        &[
            ("", InProgress, STALE),
            ("status: {conditions: [{type: Ready, status: 'True', observedGeneration: 1}]}", InProgress, STALE),
            ("status: {conditions: [{type: Ready, status: 'True'}, {type: RolledOut, status: 'False'}]}", Current, ""),
        ],
    );
    // A kind that a bundle defines is in a group of its own, and is known by its status.
    check(
        "addons.example.org/v1 Guestbook",
        &[
            ("status: {observedGeneration: -1}", InProgress, STALE),
            (
                "status: {+ healthy: true, phase: Current, conditions: [{type: Ready, status: 'True', reason: Normal}, {type: Degraded, status: 'True'}]}",
                Current,
                "",
            ),
            (
                "status: {+ healthy: false, phase: Applying, conditions: [{type: Ready, status: 'False', reason: ApplyFailed}]}",
                InProgress,
                "",
            ),
            (
                "status: {+ healthy: false, phase: InProgress, conditions: [{type: Ready, status: 'False', reason: ManifestsNotReady, message: 'Error: x'}]}",
                InProgress,
                "",
            ),
        ],
    );
}
