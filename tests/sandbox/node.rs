//! The simulated node, under the real controllers.

use serde_json::Value;

use super::{Kubectl, SHARED, until};
use crate::support::command::assert_contains;

const WAITING: &str = "jsonpath={.status.containerStatuses[0].state.waiting.reason}";

/// The reasons and messages of the Warning Events that carry the pod's uid.
fn warnings(kubectl: &Kubectl, pod: &str) -> String {
    let uid = kubectl.run(&format!("get pod {pod} -o jsonpath={{.metadata.uid}}"));
    let events = kubectl.get(&format!("events --field-selector type=Warning,involvedObject.uid={uid}"));
    let line =
        |event: &Value| format!("{}: {}\n", event["reason"].as_str().unwrap(), event["message"].as_str().unwrap());
    events["items"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn pods_fail_on_request_and_are_fixed() {
    let kubectl = Kubectl::in_new_namespace(&SHARED, "failing");
    for (name, fault) in [("pull", "ImagePullBackOff"), ("oom", "OOMKilled"), ("probe", "NeverReady")] {
        kubectl.run(&format!("run {name} --image=app:1 --annotations=sandbox.rollcall.dev/fail={fault}"));
    }
    kubectl.wait("pod/pull", &format!("{WAITING}=ImagePullBackOff"));
    assert_contains(&warnings(&kubectl, "pull"), "Failed: Failed to pull image \"app:1\"");
    until("a restart", || kubectl.get("pod/oom")["status"]["containerStatuses"][0]["restartCount"].as_i64() > Some(0));
    kubectl.wait("pod/oom", "jsonpath={.status.containerStatuses[0].lastState.terminated.reason}=OOMKilled");
    assert_contains(&warnings(&kubectl, "oom"), "BackOff: Back-off restarting failed container oom");
    kubectl.wait("pod/probe", "condition=Ready=False");
    assert_contains(&warnings(&kubectl, "probe"), "Unhealthy: Readiness probe failed");

    kubectl.run("annotate pods --all sandbox.rollcall.dev/fail-");
    kubectl.wait("pods --all", "condition=Ready");
    kubectl.run("delete namespace failing --timeout=180s");
}

#[test]
fn jobs_complete_or_fail_and_their_pods_go_with_them() {
    let kubectl = Kubectl::in_new_namespace(&SHARED, "jobs");
    for (name, fault) in [("good", ""), ("bad", "Error"), ("endless", "NeverReady")] {
        let annotations = if fault.is_empty() { String::new() } else { format!("sandbox.rollcall.dev/fail: {fault}") };
        kubectl.create(&format!(
            "apiVersion: batch/v1\nkind: Job\nmetadata: {{name: {name}}}\nspec: {{backoffLimit: 0, template: {{\
             metadata: {{annotations: {{{annotations}}}}}, \
             spec: {{restartPolicy: Never, containers: [{{name: app, image: app}}]}}}}}}"
        ));
    }
    kubectl.wait("job/good", "condition=Complete");
    kubectl.wait("job/bad", "condition=Failed");
    kubectl.wait("job/endless", "jsonpath={.status.active}=1");
    kubectl.wait("pods -l job-name=endless", "jsonpath={.status.phase}=Running");
    kubectl.run("delete jobs --all --cascade=foreground --timeout=180s");
    until("the pods to go", || kubectl.run("get pods -o name").is_empty());
}

#[test]
fn missing_references_hold_a_pod_only_where_that_is_asked_for() {
    let kubectl = Kubectl::in_new_namespace(&SHARED, "references");
    let pod = |name: &str, container: &str, volumes: &str| {
        kubectl.create(&format!(
            "apiVersion: v1\nkind: Pod\nmetadata: {{name: {name}}}\n\
             spec: {{containers: [{{name: app, image: app, {container}}}], volumes: [{volumes}]}}"
        ));
    };
    pod("unchecked", "envFrom: [{secretRef: {name: absent}}]", "");
    kubectl.wait("pod/unchecked", "condition=Ready");

    kubectl.run("annotate namespace references sandbox.rollcall.dev/check-references=true");
    pod("optional", "envFrom: [{secretRef: {name: absent, optional: true}}]", "");
    pod("env", "env: [{name: A, valueFrom: {configMapKeyRef: {name: settings, key: a}}}]", "");
    pod("volume", "volumeMounts: [{name: tls, mountPath: /tls}]", "{name: tls, secret: {secretName: cert}}");
    kubectl.wait("pod/env", &format!("{WAITING}=CreateContainerConfigError"));
    assert_eq!(warnings(&kubectl, "env"), "Failed: Error: configmap \"settings\" not found\n");
    kubectl.wait("pod/volume", &format!("{WAITING}=ContainerCreating"));
    let mount = "FailedMount: MountVolume.SetUp failed for volume \"tls\" : secret \"cert\" not found\n";
    assert_eq!(warnings(&kubectl, "volume"), mount);

    kubectl.run("create configmap settings");
    let no_key = "couldn't find key a in ConfigMap references/settings";
    until(no_key, || kubectl.get("pod/env")["status"]["containerStatuses"][0]["state"]["waiting"]["message"] == no_key);
    kubectl.run(r#"patch configmap settings -p {"data":{"a":"1"}}"#);
    kubectl.run("create secret generic cert");
    kubectl.wait("pods --all", "condition=Ready");
}

#[test]
fn claims_bind_as_their_class_says() {
    let kubectl = Kubectl::in_new_namespace(&SHARED, "claims");
    kubectl.create(
        "apiVersion: storage.k8s.io/v1\nkind: StorageClass\nmetadata: {name: lazy}\n\
         provisioner: example.com/disks\nvolumeBindingMode: WaitForFirstConsumer",
    );
    for (name, class) in [("lost", "absent"), ("lazy", "lazy"), ("plain", "null")] {
        kubectl.create(&format!(
            "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {{name: {name}}}\n\
             spec: {{storageClassName: {class}, accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}}}"
        ));
    }
    kubectl.wait("pvc/plain", "jsonpath={.status.phase}=Bound");
    assert_eq!(kubectl.get("pvc/lazy")["status"]["phase"], "Pending");
    kubectl.create(
        "apiVersion: v1\nkind: Pod\nmetadata: {name: user}\nspec: {containers: [{name: app, image: app}], \
         volumes: [{name: data, persistentVolumeClaim: {claimName: lazy}}]}",
    );
    kubectl.wait("pod/user", "condition=Ready");
    kubectl.wait("pvc/lazy", "jsonpath={.status.phase}=Bound");
    assert_eq!(kubectl.get("pvc/lost")["status"]["phase"], "Pending");

    let volume = kubectl.run("get pvc/plain -o jsonpath={.spec.volumeName}");
    kubectl.run("delete pvc/plain --timeout=180s");
    until("the volume to go", || !kubectl.run("get pv -o name").contains(&volume));
}

#[test]
fn load_balancers_and_ingresses_get_a_loopback_address_unless_told_to_fail() {
    let kubectl = Kubectl::in_new_namespace(&SHARED, "addresses");
    kubectl.run("create service loadbalancer web --tcp=80");
    kubectl.run("create ingress web --rule=/=web:80");
    for what in ["service/web", "ingress/web"] {
        let address = || kubectl.run(&format!("get {what} -o jsonpath={{.status.loadBalancer.ingress[0].ip}}"));
        until("an address", || address().starts_with("127.97."));
        kubectl.run(&format!("annotate {what} sandbox.rollcall.dev/fail=NeverReady"));
        until("the address to go", || address().is_empty());
    }
}
