//! The life of a pod, second by second, with no cluster.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::container::{terminated, waiting_reason};
use super::pod::{phase, step};
use super::references::Missing;
use super::script::{CONTAINER, DELAY, FAIL, REBOOTS, RUNTIME};

fn pod(annotations: Value, mut spec: Value) -> Pod {
    if spec["containers"].is_null() {
        spec["containers"] = json!([{"name": "app", "image": "app:1"}]);
    }
    let metadata = json!({"name": "web", "namespace": "shop", "uid": "u", "annotations": annotations});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

/// Steps until nothing changes, as the watch would, and returns when the pod asks to be requeued.
fn settle(pod: &mut Pod, missing: &Missing, second: i64) -> Option<Duration> {
    for _ in 0..5 {
        let step = step(pod, missing, Timestamp::from_second(second).unwrap());
        if pod.status.replace(step.status.clone()) == Some(step.status) {
            return step.requeue;
        }
    }
    panic!("the status never settles: {:?}", pod.status);
}

/// The phase, whether Ready, and each container's state and restarts.
fn summary(pod: &Pod) -> String {
    let status = pod.status.as_ref().unwrap();
    let ready = status.conditions.iter().flatten().find(|condition| condition.type_ == "Ready").unwrap();
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten().map(|c| {
        let exit = terminated(c).map(|end| format!("exit{}", end.exit_code));
        format!(" {}/{}", waiting_reason(c).or(exit.as_deref()).unwrap_or("running"), c.restart_count)
    });
    format!("{} {}{}", phase(pod), ready.status, containers.collect::<String>())
}

#[test]
fn pods_act_out_their_script_and_are_fixed_when_it_is_removed() {
    let (never, on_failure) = (json!({"restartPolicy": "Never"}), json!({"restartPolicy": "OnFailure"}));
    let init = json!({"initContainers": [{"name": "setup", "image": "setup:1"}]});
    let sidecar = json!({"restartPolicy": "Never", "initContainers": [{"name": "mesh", "restartPolicy": "Always"}]});
    let gated = json!({"readinessGates": [{"conditionType": "example.com/open"}]});
    let bad_image = json!({"containers": [{"name": "app", "image": "app:does-not-exist"}]});
    let (none, up) = (json!({}), "Running True running/0");
    let pulling = "Pending False ImagePullBackOff/0";
    #[rustfmt::skip]
    let cases = [
        // Annotations, spec, after 4 seconds, and without the annotations.
        (json!({}), &none, up, up),
        (json!({}), &init, "Running True exit0/0 running/0", "Running True exit0/0 running/0"),
        (json!({}), &never, "Succeeded False exit0/0", "Succeeded False exit0/0"),
        (json!({}), &sidecar, "Succeeded False exit0/0 exit0/0", "Succeeded False exit0/0 exit0/0"),
        (json!({}), &gated, "Running False running/0", "Running False running/0"),
        (json!({}), &bad_image, pulling, pulling),
        (json!({FAIL: "ImagePullBackOff"}), &none, pulling, up),
        (json!({FAIL: "NeverReady"}), &none, "Running False running/0", up),
        (json!({FAIL: "OOMKilled"}), &none, "Running False CrashLoopBackOff/1", "Running True running/2"),
        (json!({FAIL: "OOMKilled"}), &never, "Failed False exit137/0", "Failed False exit137/0"),
        (json!({FAIL: "Error"}), &never, "Failed False exit1/0", "Failed False exit1/0"),
        (json!({FAIL: "Error"}), &on_failure, "Running False CrashLoopBackOff/1", "Succeeded False exit0/2"),
        (json!({FAIL: "Error", CONTAINER: "setup"}), &init,
            "Pending False CrashLoopBackOff/1 PodInitializing/0", "Running True exit0/2 running/0"),
        (json!({FAIL: "Error"}), &sidecar, "Failed False exit143/0 exit1/0", "Failed False exit143/0 exit1/0"),
        (json!({FAIL: "PullDenied", RUNTIME: "cri-o"}), &none, pulling, up),
        (json!({FAIL: "CrashAfterStart"}), &none, "Running False CrashLoopBackOff/0", "Running True running/1"),
        (json!({FAIL: "FailedCreatePodSandBox"}), &none, "Pending False ContainerCreating/0", up),
        (json!({FAIL: "Evicted"}), &none, "Failed False exit137/0", "Failed False exit137/0"),
        (json!({FAIL: "NodeShutdown"}), &none, "Failed False exit143/0", "Failed False exit143/0"),
        (json!({FAIL: "NodeNotReady"}), &none, "Running False running/0", up),
        (json!({REBOOTS: "1"}), &none, "Running True running/1", "Running True running/1"),
        (json!({REBOOTS: "-1"}), &none, "Pending False CreateContainerConfigError/0", up),
        (json!({RUNTIME: "rkt"}), &none, "Pending False CreateContainerConfigError/0", up),
        (json!({DELAY: "3s"}), &none, up, up),
        (json!({DELAY: "4s"}), &none, "Pending False ContainerCreating/0", up),
        (json!({DELAY: "-1s"}), &none, "Pending False CreateContainerConfigError/0", up),
        (json!({FAIL: "Crash"}), &none, "Pending False CreateContainerConfigError/0", up),
        (json!({CONTAINER: "other"}), &none, "Pending False CreateContainerConfigError/0", up),
    ];
    for (annotations, spec, scripted, fixed) in cases {
        let mut pod = pod(annotations.clone(), spec.clone());
        for second in 0..=4 {
            settle(&mut pod, &Missing::default(), second);
        }
        assert_eq!(summary(&pod), scripted, "{annotations} {spec}");
        pod.annotations_mut().clear();
        assert_eq!(settle(&mut pod, &Missing::default(), 5), None, "{annotations} {spec}");
        assert_eq!(summary(&pod), fixed, "{annotations} {spec}");
    }
}

#[test]
fn a_container_that_crashes_after_its_start_is_ready_on_every_restart() {
    let mut pod = pod(json!({FAIL: "CrashAfterStart"}), json!({}));
    for second in 0..20 {
        assert!(settle(&mut pod, &Missing::default(), second).is_some());
        let state = if second % 6 < 3 { "True running" } else { "False CrashLoopBackOff" };
        assert_eq!(summary(&pod), format!("Running {state}/{}", second / 6));
    }
}

#[test]
fn a_running_pod_can_start_to_crash_and_its_back_off_grows() {
    let mut pod = pod(json!({}), json!({}));
    settle(&mut pod, &Missing::default(), 0);
    pod.annotations_mut().insert(FAIL.into(), "CrashLoopBackOff".into());
    for (restarts, time) in (0..).zip(["10s", "20s", "40s", "1m20s", "2m40s", "5m0s", "5m0s"]) {
        assert_eq!(settle(&mut pod, &Missing::default(), 10 + 3 * restarts), Some(Duration::from_secs(3)));
        assert_eq!(summary(&pod), format!("Running False CrashLoopBackOff/{restarts}"));
        let container = json!(pod.status)["containerStatuses"][0].clone();
        let message = format!("back-off {time} restarting failed container=app pod=web_shop(u)");
        assert_eq!(container["state"]["waiting"]["message"], message);
        assert_eq!(container["lastState"]["terminated"]["exitCode"], 1);
    }
}
