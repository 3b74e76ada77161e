//! Pods and Events in the states that the kubelet, the runtimes and the node controller leave them in.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::tests::{CREATING, PULLING, cause, deployment, event, message, owned, pod, replica_set, workload};
use super::*;
use crate::health::judge;
use crate::health::tests::now;
use crate::testing::{awkward_text, seeded, yaml};

fn at(time: &str) -> String {
    format!("2026-01-01T{time}Z")
}

fn crashing(termination_message: &str) -> Value {
    let mut pod = pod("a", "new", "state: {waiting: {reason: CrashLoopBackOff}}");
    let exit = json!({"exitCode": 1, "reason": "Error", "message": termination_message});
    pod["status"]["containerStatuses"][0]["lastState"] = json!({"terminated": exit});
    pod
}

fn explained(pod: Value) -> String {
    judge(&deployment(), now()).explained_by(&cause(&deployment(), &[pod], &[]).unwrap()).message
}

#[test]
fn a_crash_loop_shows_the_telling_line_of_its_termination_message() {
    let cut_log = format!("cret-tail: error\n{}done", "working\n".repeat(256));
    for (raw, line) in [
        ("no licence key\n", "no licence key"),
        ("starting\nlistening\n\n", "listening"),
        ("panic: nil map\n\ngoroutine 1 [running]:\nmain.onError()\n\t/app/main.go:9", "panic: nil map"),
        ("Traceback (most recent call last):\n  File \"a.py\"\nKeyError: 'URL'\n", "KeyError: 'URL'"),
        ("java.io.IOException: no disk\n\tat Error.main(Error.java:1)\nbye", "java.io.IOException: no disk"),
        ("2026/01/02 15:04:05 cannot open db", "cannot open db"),
        ("F0102 15:04:05.123456       1 main.go:9] no config", "1 main.go:9] no config"),
        ("2026-01-02T15:04:05.1Z\tERROR\tno config", "ERROR\tno config"),
        ("404 from the  server\u{1b}[0m", "404 from the  server [0m"),
        (&cut_log, "done"),
    ] {
        let expected = format!("Available: 0/2; container web: CrashLoopBackOff: exit code 1: {line} (pod a)");
        assert_eq!(explained(crashing(raw)), expected);
    }
}

#[test]
fn a_secret_in_a_termination_message_is_whole_or_absent_wherever_it_stands() {
    let secret = "correct  horse\tbattery staple";
    let mut shown = 0;
    for padding in 400..700 {
        let pod = crashing(&format!("{} {secret} refused", "x".repeat(padding)));
        let mut bare = pod.clone();
        bare["status"]["phase"] = "Running".into();
        for message in [explained(pod), judge(&bare, now()).message] {
            shown += usize::from(message.contains(secret));
            let rest = message.replace(secret, "");
            assert!(
                message.len() <= MAX_MESSAGE_BYTES && !rest.contains("corr") && !rest.contains("staple"),
                "{message}"
            );
            assert!(message.contains(secret) || message.contains("too long to show"), "{message}");
        }
    }
    assert!(shown > 200, "{shown}");
}

proptest! {
    #![proptest_config(seeded(200))]
    #[test]
    fn any_termination_message_gives_one_bounded_line(text in awkward_text(), times in 1..300_usize) {
        let message = explained(crashing(&text.repeat(times)));
        prop_assert!(message.len() <= MAX_MESSAGE_BYTES && !message.contains(|c: char| c.is_control() && c != '\t'));
    }
}

#[test]
fn a_dead_pod_is_the_cause_only_when_no_live_pod_is() {
    let lost = "state: {terminated: {exitCode: 137, reason: ContainerStatusUnknown}}";
    let killed = "state: {terminated: {exitCode: 137, reason: Error}}";
    let preempted = "{conditions: [{type: DisruptionTarget, status: 'True', reason: PreemptionByScheduler}]}";
    for (container, status, reason) in [
        (lost, "{reason: Evicted, message: 'The node was low on resource: memory.'}", "Evicted"),
        (CREATING, "{reason: NodeShutdown}", "NodeShutdown"),
        (killed, "{reason: Terminated}", "Terminated"),
        (lost, "{}", "ContainerStatusUnknown"),
        (killed, preempted, "PreemptionByScheduler"),
        (killed, "{}", "Error"),
    ] {
        let mut dead = pod("dead", "new", container);
        dead["metadata"]["creationTimestamp"] = at("10:00:00").into();
        dead["status"]["phase"] = "Failed".into();
        dead.map_at(&["status"]).extend(yaml(status).as_object().unwrap().clone());
        let beside = |live: Value| cause(&deployment(), &[dead.clone(), live], &[]).map(|cause| cause.reason);
        assert_eq!(beside(pod("b", "new", PULLING)).unwrap(), "ImagePullBackOff");
        assert_eq!(beside(pod("b", "new", "state: {running: {}}")).unwrap(), "ContainersNotReady");
        assert_eq!(beside(pod("b", "new", CREATING)).unwrap(), reason);
        assert_eq!(beside(owned("v1 Pod", "b", "new", "status: {conditions: [{type: Ready, status: 'True'}]}")), None);
    }
}

#[test]
fn a_sidecar_that_was_stopped_does_not_hide_the_failure() {
    let ended = |name, code| format!("{{name: {name}, state: {{terminated: {{exitCode: {code}, reason: Error}}}}}}");
    let waiting = "{name: main, state: {waiting: {reason: PodInitializing}}}".to_owned();
    for (phase, inits, main, expected) in [
        ("Failed", ended("mesh", 143), ended("main", 2), Some("container main: Error: exit code 2 (pod a)")),
        ("Failed", ended("mesh", 137), ended("main", 143), Some("container main: Error: exit code 143 (pod a)")),
        ("Running", ended("mesh", 143), ended("main", 0), None),
        (
            "Failed",
            format!("{}, {}", ended("mesh", 143), ended("setup", 3)),
            waiting.clone(),
            Some("init container setup: Error: exit code 3 (pod a)"),
        ),
        ("Pending", ended("mesh", 1), waiting, Some("init container mesh: CrashLoopBackOff: exit code 1 (pod a)")),
    ] {
        let spec = "{restartPolicy: Never, initContainers: [{name: mesh, restartPolicy: Always}, {name: setup}]}";
        let status = format!("{{phase: {phase}, initContainerStatuses: [{inits}], containerStatuses: [{main}]}}");
        let pod = owned("v1 Pod", "a", "workload", &format!("spec: {spec}, status: {status}"));
        let found = cause(&workload("batch/v1 Job", ""), &[pod], &[]).map(|cause| cause.message);
        assert_eq!(found.as_deref(), expected, "{status}");
    }
}

#[test]
fn a_pull_error_keeps_its_meaning_in_each_runtimes_words() {
    let containerd =
        |error| format!("rpc error: code = Unknown desc = failed to pull and unpack image \"r/web:9\": {error}");
    let crio =
        |error| format!("unable to pull image or OCI artifact: pull image err: {error}; artifact err: x: not found");
    let (platform, limit) = ("it has no build for the node's platform", "the registry's rate limit is reached");
    let denied = "access is denied; check the image's name and the pull secret";
    for (error, meaning) in [
        (containerd("no match for platform in manifest: not found"), platform),
        (crio("choosing image instance: no image found in manifest list for architecture arm64, OS linux"), platform),
        (crio("no image found in image index for architecture \"arm64\", variant \"v8\", OS \"linux\""), platform),
        (containerd("429 Too Many Requests - Server message: toomanyrequests: See: https://r/limits"), limit),
        (crio("reading manifest 9 in r/web: toomanyrequests: You have reached your limit: https://r/limits"), limit),
        (containerd("pull access denied: server message: insufficient_scope: authorization failed"), denied),
        (containerd("failed to authorize: failed to fetch oauth token: unexpected status: 401 Unauthorized"), denied),
        (crio("reading manifest 9 in r/web: requested access to the resource is denied"), denied),
        (crio("unable to retrieve auth token: invalid username/password: unauthorized"), denied),
        (containerd("failed to resolve reference \"r/web:9\": r/web:9: not found"), "not found"),
        (crio("reading manifest 9 in r/web: manifest unknown"), "not found"),
        (crio("dial tcp: lookup r on 127.0.0.53:53: no such host"), "the registry's host name is not found"),
        (containerd("failed to authorize: dial tcp 127.0.0.9:443: i/o timeout"), "the registry cannot be reached"),
        (crio("writing blob: no space left on device"), "no space left on device"),
    ] {
        let expected = format!("container web: ImagePullBackOff: image \"web:9\" cannot be pulled: {meaning} (pod a)");
        let earlier = event("a", "11:00", "Failed", "Failed to pull image \"web:9\": pull QPS exceeded");
        let latest = event("a", "11:01", "Failed", &format!("Failed to pull image \"web:9\": {error}"));
        assert_eq!(message(PULLING, &[earlier, latest]), expected);
        let backing_off = format!("Back-off pulling image \"web:9\": ErrImagePull: {error}");
        for (reason, text) in [("ErrImagePull", &error), ("ImagePullBackOff", &backing_off)] {
            assert_eq!(
                message(&format!("state: {}", json!({"waiting": {"reason": reason, "message": text}})), &[]),
                expected
            );
        }
    }
}

/// A pod that has been up since `up`, after a run from `from` to `to` that ended with `exit`.
fn restarted(exit: &str, [from, to, up]: [&str; 3], is_ready: bool) -> Value {
    let last = format!("{{terminated: {{{exit}, startedAt: '{}', finishedAt: '{}'}}}}", at(from), at(to));
    let state = format!("{{running: {{startedAt: '{}'}}}}", at(up));
    let mut pod = pod("a", "new", &format!("ready: {is_ready}, restartCount: 3, state: {state}, lastState: {last}"));
    pod["status"]["phase"] = "Running".into();
    pod["status"]["conditions"] = json!([{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]);
    pod
}

#[test]
fn a_pod_that_starts_after_a_reboot_is_not_in_a_crash_loop() {
    let (short, long) = (["11:57:00", "11:58:00", "11:59:58"], ["01:00:00", "11:58:00", "11:59:58"]);
    for (exit, times, sandbox_created, reason) in [
        ("exitCode: 255, reason: Unknown", short, "01:00:00", "ContainersNotReady"),
        ("exitCode: 137, reason: ContainerStatusUnknown", short, "01:00:00", "ContainersNotReady"),
        ("exitCode: 0, reason: Completed", long, "01:00:00", "ContainersNotReady"),
        ("exitCode: 143, reason: Error", short, "11:59:57", "ContainersNotReady"),
        ("exitCode: 255, reason: Error", short, "01:00:00", "CrashLoopBackOff"),
    ] {
        let mut pod = restarted(exit, times, false);
        let sandbox =
            json!({"type": "PodReadyToStartContainers", "status": "True", "lastTransitionTime": at(sandbox_created)});
        pod["status"]["conditions"].as_array_mut().unwrap().push(sandbox);
        let verdict = judge(&pod, now());
        assert_eq!(
            (&*verdict.reason, verdict.health == Health::Failed),
            (reason, reason == "CrashLoopBackOff"),
            "{exit}"
        );
        assert_eq!(cause(&deployment(), &[pod], &[]).unwrap().reason, reason);
    }
}

#[test]
fn a_pod_that_crashed_lately_is_not_current_until_it_has_stayed_up() {
    let crash = "exitCode: 1, reason: Error";
    for (exit, times, stable_at) in [
        (crash, ["11:59:47", "11:59:49", "11:59:59"], Some("12:00:09")),
        (crash, ["11:59:56", "11:59:58", "11:59:58"], Some("12:00:08")),
        (crash, ["11:58:00", "11:59:00", "11:59:10"], Some("12:01:10")),
        (crash, ["11:54:00", "11:54:01", "11:59:30"], Some("12:00:30")),
        (crash, ["11:45:00", "11:54:00", "11:55:00"], Some("12:05:00")),
        ("exitCode: 0, reason: Completed", ["11:59:47", "11:59:49", "11:59:59"], Some("12:00:09")),
        (crash, ["10:00:00", "10:00:01", "10:00:11"], None),
        (crash, ["01:00:00", "11:59:58", "11:59:59"], None),
        ("exitCode: 255, reason: Unknown", ["11:59:00", "11:59:50", "11:59:59"], None),
    ] {
        let pod = restarted(exit, times, true);
        let mut evidence =
            Evidence { pods: vec![pod.clone()], replica_sets: vec![replica_set("new", 1)], events: vec![] };
        evidence.pods.iter_mut().for_each(trim);
        let stable_at = stable_at.map(|time| at(time).parse::<Timestamp>().unwrap());
        let found = recently_crashed(&deployment(), &evidence, now()).map(|it| (it.health, it.recheck_at));
        assert_eq!(found, stable_at.map(|_| (Health::InProgress, stable_at)), "{times:?}");
        let bare = judge(&pod, now());
        assert_eq!((bare.health == Health::Current, bare.recheck_at), (stable_at.is_none(), stable_at));
        let later = stable_at.unwrap_or(now());
        assert_eq!(
            (recently_crashed(&deployment(), &evidence, later), judge(&pod, later).health),
            (None, Health::Current)
        );
    }
}

#[test]
fn a_recent_crash_reads_the_same_up_or_down_and_only_current_pods_count() {
    let up = restarted("exitCode: 1, message: no db", ["11:59:47", "11:59:49", "11:59:59"], true);
    let found = |pod: &Value, current| {
        let evidence =
            Evidence { pods: vec![pod.clone()], replica_sets: vec![replica_set(current, 1)], events: vec![] };
        recently_crashed(&deployment(), &evidence, now()).map(|verdict| verdict.message)
    };
    assert_eq!(found(&up, "new").unwrap(), "container web: CrashLoopBackOff: exit code 1: no db (pod a)");
    assert_eq!(found(&crashing("no db"), "new"), found(&up, "new"));
    assert_eq!(found(&up, "newer"), None);
    let mut leaving = up;
    leaving["metadata"]["deletionTimestamp"] = at("12:00:00").into();
    assert_eq!(found(&leaving, "new"), None);
}

#[test]
fn a_pods_status_counts_only_for_the_generation_that_it_names() {
    let ready = owned("v1 Pod", "a", "new", "status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}");
    let done = owned("v1 Pod", "a", "new", "status: {phase: Succeeded}");
    for (mut pod, seen, is_stale) in
        [(ready.clone(), 1, true), (ready.clone(), 2, false), (ready, 0, false), (done, 1, false)]
    {
        pod["status"]["observedGeneration"] = seen.into();
        let verdict = judge(&pod, now());
        assert_eq!((verdict.stale, verdict.health == Health::Current), (is_stale, !is_stale), "{pod}");
    }
    let mut fixed = pod("a", "new", PULLING);
    fixed["status"]["observedGeneration"] = 1.into();
    assert_eq!(cause(&deployment(), &[fixed], &[]), None);
}

#[test]
fn a_claim_is_explained_by_normal_events_too() {
    let normal = |reason, first: &str| {
        let mut event = event("workload", "11:01", reason, "why");
        (event["type"], event["firstTimestamp"]) = ("Normal".into(), at(first).into());
        event
    };
    let failed = event("workload", "11:00", "ProvisioningFailed", "why");
    for (class, events, reason) in [
        ("''", vec![normal("FailedBinding", "11:01:00")], Some("FailedBinding")),
        ("fast", vec![normal("FailedBinding", "11:01:00")], None),
        ("fast", vec![normal("ExternalProvisioning", "11:00:59")], None),
        ("fast", vec![normal("ExternalProvisioning", "11:00:00")], Some("ExternalProvisioning")),
        ("fast", vec![normal("ExternalProvisioning", "11:00:00"), failed], Some("ProvisioningFailed")),
    ] {
        let claim = workload("v1 PersistentVolumeClaim", &format!("spec: {{storageClassName: {class}}}"));
        assert_eq!(cause(&claim, &[], &events).map(|cause| cause.reason).as_deref(), reason, "{events:?}");
    }
}

#[test]
fn volumes_and_sandboxes_that_fail_are_named() {
    let summary = event("a", "11:30", "FailedMount", "Unable to attach or mount volumes: context deadline exceeded");
    let attach = event("a", "11:00", "FailedAttachVolume", "Multi-Attach error for volume \"pvc-1\"");
    let mount = event("a", "11:20", "FailedMount", "MountVolume.MountDevice failed");
    let sandbox = |text: &str| event("a", "11:21", "FailedCreatePodSandBox", &text.replace("ID", &"0a".repeat(32)));
    for (events, expected) in [
        (vec![summary, attach.clone()], "FailedAttachVolume: Multi-Attach error for volume \"pvc-1\""),
        (vec![attach, mount.clone()], "FailedMount: MountVolume.MountDevice failed"),
        (vec![mount, sandbox("sandbox \"ID\": no IP")], "FailedCreatePodSandBox: sandbox \"*\": no IP"),
        (vec![sandbox("sandbox k8s_a_0(ID): no IP")], "FailedCreatePodSandBox: sandbox k8s_a_0(*): no IP"),
        (vec![event("a", "11:00", "NetworkNotReady", "no CNI")], "NetworkNotReady: no CNI"),
    ] {
        assert_eq!(message(CREATING, &events), format!("{expected} (pod a)"));
        let after_reboot = "state: {terminated: {exitCode: 255, reason: Unknown}}";
        assert_eq!(message(after_reboot, &events), format!("{expected} (pod a)"));
    }
}

#[test]
fn a_node_that_is_not_ready_is_named_also_while_its_pod_cannot_be_deleted() {
    let mut pod = pod("a", "workload", "ready: true, state: {running: {}}");
    pod["spec"]["nodeName"] = "n1".into();
    pod["status"]["conditions"] = yaml("[{type: Ready, status: 'False'}, {type: ContainersReady, status: 'True'}]");
    let found = |pod: &Value| cause(&workload("apps/v1 StatefulSet", ""), std::slice::from_ref(pod), &[]).unwrap();
    assert_eq!(found(&pod).message, "NodeNotReady: the node n1 is not ready (pod a)");
    let mut gated = pod.clone();
    gated["status"]["conditions"][0]["reason"] = "ReadinessGatesNotReady".into();
    assert_eq!(found(&gated).reason, "ReadinessGatesNotReady");
    pod["metadata"]["deletionTimestamp"] = at("11:00:00").into();
    assert_eq!(found(&pod).reason, "NodeNotReady");
}
