use serde_json::{Value, json};

use super::*;
use crate::health::judge;
use crate::health::tests::{now, object};
use crate::testing::yaml;

pub(super) fn workload(kind: &str, fields: &str) -> Value {
    let mut workload = object(kind, fields);
    workload["metadata"]["uid"] = "workload".into();
    workload["status"]["observedGeneration"] = 2.into();
    workload
}

pub(super) fn owned(kind: &str, name: &str, owner: &str, fields: &str) -> Value {
    let mut object = object(kind, fields);
    let metadata = json!({"name": name, "uid": name, "ownerReferences": [{"uid": owner}], "creationTimestamp": "2026-01-01T11:00:00Z"});
    object.map_at(&["metadata"]).extend(metadata.as_object().unwrap().clone());
    object
}

pub(super) fn replica_set(name: &str, revision: u32) -> Value {
    owned(
        "apps/v1 ReplicaSet",
        name,
        "workload",
        &format!("metadata: {{annotations: {{deployment.kubernetes.io/revision: '{revision}'}}}}"),
    )
}

/// A pod whose one container has these fields in its status.
pub(super) fn pod(name: &str, owner: &str, container: &str) -> Value {
    let status = format!("{{containerStatuses: [{{name: web, image: 'web:9', {container}}}]}}");
    owned("v1 Pod", name, owner, &format!("spec: {{restartPolicy: Always}}, status: {status}"))
}

pub(super) fn event(about: &str, time: &str, reason: &str, message: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Event", "type": "Warning", "involvedObject": {"uid": about}, "reason": reason,
        "message": message, "lastTimestamp": format!("2026-01-01T{time}:00Z")})
}

/// The cause, which trimming the evidence must not change.
pub(super) fn cause(workload: &Value, pods: &[Value], events: &[Value]) -> Option<Cause> {
    let replica_sets = vec![replica_set("new", 10), replica_set("old", 9)];
    let mut evidence = Evidence { pods: pods.to_vec(), replica_sets, events: events.to_vec() };
    let cause = explain(workload, &evidence);
    evidence.pods.iter_mut().chain(&mut evidence.replica_sets).chain(&mut evidence.events).for_each(trim);
    evidence.pods.reverse();
    evidence.events.reverse();
    assert_eq!(explain(workload, &evidence), cause);
    cause
}

pub(super) fn deployment() -> Value {
    workload("apps/v1 Deployment", "spec: {replicas: 2}")
}

pub(super) fn message(container: &str, events: &[Value]) -> String {
    cause(&deployment(), &[pod("a", "new", container)], events).map_or_else(String::new, |cause| cause.message)
}

pub(super) const PULLING: &str =
    "state: {waiting: {reason: ImagePullBackOff, message: 'Back-off pulling image \"web:9\"'}}";
pub(super) const CREATING: &str = "state: {waiting: {reason: ContainerCreating}}";

#[test]
fn a_verdict_keeps_its_health_and_gains_the_cause() {
    let cause = cause(&deployment(), &[pod("b", "new", PULLING), pod("a", "new", PULLING)], &[]).unwrap();
    let verdict = judge(&deployment(), now()).explained_by(&cause);
    let message = "Available: 0/2; container web: ImagePullBackOff: image \"web:9\" cannot be pulled (pod a)";
    assert_eq!(verdict, Verdict::in_progress("ImagePullBackOff", message));
    assert_eq!(verdict.clone().explained_by(&cause), verdict);
    assert_eq!(cause.pods.iter().map(|pod| &pod.name).collect::<Vec<_>>(), ["a", "b"]);
}

#[test]
fn a_pull_failure_reads_the_same_throughout_its_cycle() {
    let answer = "Failed to pull image \"web:9\": rpc error: code = NotFound desc = docker.io/library/web:9: not found";
    let events = [event("a", "11:01", "Failed", answer), event("a", "11:02", "Failed", "Error: ErrImagePull")];
    for state in [PULLING, "state: {waiting: {reason: ErrImagePull, message: 'rpc error'}}"] {
        assert_eq!(
            message(state, &events),
            "container web: ImagePullBackOff: image \"web:9\" cannot be pulled: not found (pod a)"
        );
    }
}

#[test]
fn a_crash_loop_reads_the_same_throughout_its_cycle() {
    for (exit, words) in [
        ("{terminated: {exitCode: 3, reason: Error, message: log}}", "CrashLoopBackOff: exit code 3: log"),
        ("{terminated: {exitCode: 0, reason: Completed}}", "CrashLoopBackOff: exit code 0"),
        ("{terminated: {exitCode: 137, reason: OOMKilled}}", "OOMKilled: exit code 137"),
        (
            "{terminated: {exitCode: 128, reason: StartError, message: no such file}}",
            "CrashLoopBackOff: exit code 128: no such file",
        ),
    ] {
        for state in [
            format!("state: {exit}"),
            format!("restartCount: 1, state: {{running: {{}}}}, lastState: {exit}"),
            format!(
                "restartCount: 7, state: {{waiting: {{reason: CrashLoopBackOff, message: back-off 5m0s}}}}, lastState: {exit}"
            ),
        ] {
            assert_eq!(message(&state, &[]), format!("container web: {words} (pod a)"));
        }
    }
}

#[test]
fn missing_configuration_is_named() {
    let waiting = "state: {waiting: {reason: CreateContainerConfigError, message: 'secret \"db\" not found'}}";
    assert_eq!(message(waiting, &[]), "container web: CreateContainerConfigError: secret \"db\" not found (pod a)");
    let mount = "MountVolume.SetUp failed for volume \"v\" : configmap \"c\" not found";
    let events = [
        event("a", "11:01", "FailedMount", mount),
        event("a", "11:02", "FailedMount", "Unable to attach or mount volumes: timed out waiting for the condition"),
    ];
    assert_eq!(message(CREATING, &events), format!("FailedMount: {mount} (pod a)"));
    assert!(!message("state: {running: {}}", &events).contains("FailedMount"));
    assert_eq!(message(CREATING, &[event("other", "11:01", "FailedMount", mount)]), "");
}

#[test]
fn probes_are_named_without_what_changes() {
    let running = "state: {running: {startedAt: '2026-01-01T11:05:00Z'}}";
    let probe = |time, output: &str| [event("a", time, "Unhealthy", &format!("Readiness probe failed: {output}"))];
    for (output, words) in [
        ("HTTP probe failed with statuscode: 503", ": HTTP 503"),
        ("Get \"http://a:80/\": read tcp a:40112->a:80: read: connection reset by peer", ": connection reset"),
        ("11:06:01 not yet", ""),
    ] {
        assert_eq!(
            message(running, &probe("11:06", output)),
            format!("container web: ProbeFailed: Readiness probe failed{words} (pod a)")
        );
    }
    assert!(message(running, &probe("11:04", "")).contains("ContainersNotReady"));
    let killed = "state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 137}}";
    let liveness = [event("a", "11:06", "Unhealthy", "Liveness probe failed: dial tcp: connect: connection refused")];
    assert!(message(killed, &liveness).contains("exit code 137: Liveness probe failed: connection refused"));
}

#[test]
fn an_old_crash_is_not_blamed_once_the_pod_has_been_ready() {
    let mut pod = pod(
        "a",
        "new",
        "restartCount: 2, state: {running: {startedAt: '2026-01-01T11:05:00Z'}}, lastState: {terminated: {exitCode: 1}}",
    );
    pod["status"]["conditions"] = yaml("[{type: Ready, status: 'False', lastTransitionTime: '2026-01-01T11:30:00Z'}]");
    assert_eq!(cause(&deployment(), &[pod], &[]).unwrap().reason, "ContainersNotReady");
}

#[test]
fn the_scheduler_is_quoted_and_unbound_claims_are_named() {
    let words = "0/1 nodes are available: pod has unbound immediate PersistentVolumeClaims.";
    let condition = format!(
        "{{type: PodScheduled, status: 'False', reason: Unschedulable, message: '{words} no new claims to deallocate, preemption: 0/1'}}"
    );
    let fields = format!(
        "spec: {{volumes: [{{persistentVolumeClaim: {{claimName: data}}}}]}}, status: {{conditions: [{condition}]}}"
    );
    let found = cause(&deployment(), &[owned("v1 Pod", "a", "new", &fields)], &[]).unwrap();
    assert_eq!(found.message, format!("Unschedulable: {words} Its claims: data (pod a)"));

    let events = [event("workload", "11:00", "ProvisioningFailed", "storageclass.storage.k8s.io \"fast\" not found")];
    let claim =
        |phase| cause(&workload("v1 PersistentVolumeClaim", &format!("status: {{phase: {phase}}}")), &[], &events);
    assert_eq!(claim("Pending").unwrap().message, "ProvisioningFailed: storageclass.storage.k8s.io \"fast\" not found");
    assert_eq!(claim("Bound"), None);
}

#[test]
fn only_the_current_revisions_own_pods_count() {
    let mut leaving = pod("leaving", "new", PULLING);
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T11:00:00Z".into();
    let pods = [pod("a", "old", PULLING), pod("b", "stranger", PULLING), pod("c", "new", CREATING), leaving];
    assert_eq!(cause(&deployment(), &pods, &[]), None);

    let mut ahead = deployment();
    ahead.set_annotation("deployment.kubernetes.io/revision", "11");
    assert_eq!(cause(&ahead, &[pod("a", "new", PULLING)], &[]), None);

    let mut old = pod("a", "workload", PULLING);
    old.set_label("controller-revision-hash", "r1");
    old.set_label("pod-template-generation", "1");
    let fields =
        "metadata: {annotations: {deprecated.daemonset.template.generation: '2'}}, status: {desiredNumberScheduled: 1}";
    assert_eq!(cause(&workload("apps/v1 DaemonSet", fields), &[old.clone()], &[]), None);
    let set = workload("apps/v1 StatefulSet", "status: {updateRevision: r2}");
    assert_eq!(cause(&set, &[old.clone(), pod("b", "workload", CREATING)], &[]), None);
    assert!(cause(&set, &[old], &[]).unwrap().message.contains("of an earlier revision holds up the rollout"));
}

#[test]
fn a_refusal_names_no_pod_that_never_was_and_ends_when_one_is_created() {
    let quota = "is forbidden: exceeded quota: q, requested: pods=1";
    for (raw, words) in [
        (
            format!("Error creating: pods \"w-x7k2p\" {quota}, used: pods=2, limited: pods=2"),
            format!("pod {quota}, limited: pods=2"),
        ),
        (format!("(combined from similar events): Error creating: pods \"w-bq9zt\" {quota}"), format!("pod {quota}")),
        (format!("create Pod w-0 in StatefulSet w failed error: pods \"w-0\" {quota}"), format!("pod {quota}")),
        (
            "Error creating: admission webhook \"a\" denied the request: Pod/n/w-x7k2p is bad".into(),
            "admission webhook \"a\" denied the request: Pod/n/w-* is bad".into(),
        ),
    ] {
        let events = [event("workload", "10:00", "FailedCreate", &raw)];
        for kind in ["batch/v1 Job", "apps/v1 StatefulSet", "apps/v1 DaemonSet"] {
            let lacking = workload(kind, "status: {desiredNumberScheduled: 1}");
            assert_eq!(cause(&lacking, &[], &events).unwrap().message, format!("FailedCreate: {words}"));
            assert_eq!(cause(&lacking, &[pod("a", "workload", CREATING)], &events), None);
            assert_eq!(cause(&workload(kind, "status: {active: 1, replicas: 1}"), &[], &events), None);
        }
        let mut refused = deployment();
        refused["status"]["conditions"] =
            json!([{"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": raw}]);
        let verdict = judge(&refused, now()).explained_by(&cause(&refused, &[], &[]).unwrap());
        assert_eq!(verdict.message, format!("Available: 0/2; FailedCreate: {words}"));
    }
}

#[test]
fn a_jobs_first_failed_pod_is_its_cause() {
    let failed = |name, created: &str| {
        let mut pod = pod(name, "workload", "state: {terminated: {exitCode: 2, reason: Error}}");
        pod["spec"]["restartPolicy"] = "Never".into();
        pod["metadata"]["creationTimestamp"] = format!("2026-01-01T{created}:00Z").into();
        pod
    };
    let found = cause(&workload("batch/v1 Job", ""), &[failed("a", "11:02"), failed("b", "11:01")], &[]).unwrap();
    assert_eq!(found.message, "container web: Error: exit code 2 (pod b)");
}

#[test]
fn trimming_drops_what_is_large() {
    let mut pod = yaml(
        "{kind: Pod, metadata: {name: a, managedFields: [], annotations: {big: x}}, spec: {containers: [{env: []}]}}",
    );
    trim(&mut pod);
    assert_eq!(pod, yaml("{kind: Pod, metadata: {name: a, annotations: {}}, spec: {}}"));
}

#[test]
fn a_pod_that_no_scheduler_has_taken_names_the_one_that_it_waits_for() {
    let message = |spec: &str| {
        let pod = owned("v1 Pod", "a", "new", &format!("spec: {{{spec}}}, status: {{phase: Pending}}"));
        cause(&deployment(), &[pod], &[]).map(|cause| cause.message)
    };
    let expected = "NotScheduled: the scheduler \"batch\" has not taken it; is it running? (pod a)";
    assert_eq!(message("schedulerName: batch").as_deref(), Some(expected));
    assert_eq!(message("schedulerName: batch, nodeName: node"), None);
    assert_eq!(message("schedulerName: default-scheduler"), None);
}
