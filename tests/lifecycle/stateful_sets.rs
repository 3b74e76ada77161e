//! A StatefulSet is recreated around its pods and claims, and the claims then grow.

use serde_json::json;

use super::*;
use crate::support::command::{assert_contains, run};
use crate::support::parent::{is_stalled, message};
use crate::support::scene::{annotated, config_map, deployment};
use crate::support::world::{World, until};

const CLAIM: &str = "PersistentVolumeClaim";
const CLAIMS: [&str; 2] = ["data-db-0", "data-db-1"];
const GROWTH: &str = "spec.volumeClaimTemplates[data].spec.resources.requests.storage changes from 1Gi to 2Gi";

fn size(size: &str) -> Value {
    json!({"values": {"size": size}})
}

fn recreated(document: &str) -> String {
    annotated(document, "rollcall.dev/recreate: 'true'")
}

impl Scene<'_> {
    /// Creates or changes the scene's own StorageClass.
    fn class(&self, is_expandable: bool) {
        let body = format!("provisioner: example.com/disk\nallowVolumeExpansion: {is_expandable}");
        self.world.apply(&object("storage.k8s.io/v1", "StorageClass", &self.name, &body));
    }

    /// A StatefulSet `db` of two pods, whose claims have the value `size` and go when it is deleted.
    fn database(&self) -> String {
        let resources = "resources: {requests: {storage: '{{ values.size }}'} }";
        let spec = format!("{{storageClassName: {}, accessModes: [ReadWriteOnce], {resources} }}", self.name);
        deployment("db", "2", "postgres").replace("Deployment", "StatefulSet")
            + "  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}\n"
            + &format!("  volumeClaimTemplates: [{{metadata: {{name: data}}, spec: {spec} }}]\n")
    }

    /// The uids of the pods, claims and volumes, once the live StatefulSet owns the pods and the claims.
    fn adopted(&self) -> Vec<Value> {
        let set = uid(&self.find("StatefulSet", "db"));
        let is_owned = |object: &Value| object["metadata"]["ownerReferences"][0]["uid"] == set;
        let pods = ["db-0", "db-1"].map(|pod| uid(&self.find_where("Pod", pod, is_owned)));
        CLAIMS.into_iter().for_each(|claim| _ = self.find_where(CLAIM, claim, is_owned));
        pods.into_iter().chain(CLAIMS.into_iter().flat_map(|claim| self.storage(claim))).collect()
    }

    fn capacities(&self) -> [Value; 2] {
        CLAIMS.map(|claim| self.find(CLAIM, claim)["status"]["capacity"]["storage"].take())
    }

    /// The verbs of Rollcall's requests about claims, without dry runs.
    fn claim_requests(&self) -> Vec<String> {
        let requests = self.requests().into_iter().filter(|request| !request.uri.contains("dryRun"));
        requests.filter(|request| request.resource == "persistentvolumeclaims").map(|request| request.verb).collect()
    }

    /// The output of `rollcall diff` for this size.
    fn diff_of_size(&self, size: &str) -> String {
        let args = ["diff", "--name", "app", "-n", &self.name, "--set", &format!("size={size}")];
        let output = run(&mut self.world.rollcall(&args), "");
        output.stdout + &output.stderr
    }
}

#[test]
fn claims_grow_and_nothing_but_the_stateful_set_is_replaced() {
    let scene = Scene::new("set-grows");
    scene.class(true);
    let parent = scene.installed(&scene.database(), size("1Gi"));
    let (before, set) = (scene.adopted(), uid(&scene.find("StatefulSet", "db")));

    assert_contains(&scene.diff_of_size("2Gi"), GROWTH);
    parent.set(size("2Gi"));
    let status = parent.says("ApplyFailed", &format!("/db:spec.volumeClaimTemplates is immutable ({GROWTH}); undo"));
    assert_contains(&message(&status), "rollcall.dev/recreate: \"true\", which keeps its pods and claims");
    assert_eq!(scene.claim_requests(), [""; 0], "without the annotation, claims are not even read");

    parent.set(size("1Gi"));
    let status = parent.ready();
    scene.template(&recreated(&scene.database()));
    parent.upgraded_from(&status);
    assert_eq!(scene.claim_requests(), ["list"]);
    let preview = scene.diff_of_size("2Gi");
    for line in [
        "recreate StatefulSet set-grows/db",
        "so it is deleted and created again; its pods and claims stay",
        "change   PersistentVolumeClaim set-grows/data-db-1",
        "+      storage: 2Gi",
        "2 to change, 1 to recreate, 0 unchanged.",
    ] {
        assert_contains(&preview, line);
    }
    assert_eq!(scene.capacities(), ["1Gi"; 2]);

    parent.set(size("2Gi"));
    parent.ready();
    assert_eq!(scene.capacities(), ["2Gi"; 2]);
    assert_ne!(uid(&scene.find("StatefulSet", "db")), set);
    assert_eq!(scene.adopted(), before);
    assert_contains(&scene.diff_of_size("2Gi"), "No changes");

    // As after a rollback.
    let patches = || scene.claim_requests().iter().filter(|verb| *verb == "patch").count();
    let grown = patches();
    parent.set(size("1Gi"));
    parent.ready();
    assert_eq!((scene.adopted(), scene.capacities(), patches()), (before, [json!("2Gi"), json!("2Gi")], grown));
}

#[test]
fn no_claim_is_lost_when_a_stateful_set_is_replaced_while_it_adopts_them() {
    let scene = Scene::new("set-in-a-row");
    scene.class(true);
    let template = recreated(&scene.database()).replace("replicas: 2", "replicas: 20\n  podManagementPolicy: Parallel");
    let parent = scene.installed(&template, size("2Gi"));
    let storage = || Vec::from_iter((0..20).map(|ordinal| scene.storage(&format!("data-db-{ordinal}"))));
    let before = (storage(), scene.pod_uids());
    for next in ["1Gi", "2Gi", "1Gi", "2Gi"] {
        let earlier = uid(&scene.find("StatefulSet", "db"));
        parent.set(size(next));
        let set = uid(&scene.find_where("StatefulSet", "db", |set| uid(set) != earlier));
        scene.find_where(CLAIM, "data-db-0", |claim| claim["metadata"]["ownerReferences"][0]["uid"] == set);
    }
    parent.ready();
    assert_eq!((storage(), scene.pod_uids()), before);
}

#[test]
fn a_class_that_cannot_grow_stalls_the_parent_and_each_way_out_works() {
    let scene = Scene::new("set-fixed-class");
    scene.class(false);
    let parent = scene.installed(&recreated(&scene.database()), size("1Gi"));
    let before = scene.adopted();
    let why = "PersistentVolumeClaim set-fixed-class/data-db-0 cannot grow from 1Gi to 2Gi, as StorageClass \
               set-fixed-class does not allow that; set allowVolumeExpansion: true";
    let preview = scene.diff_of_size("2Gi");
    assert_contains(&preview, why);
    assert_contains(&preview, "1 to recreate, 2 refused, 0 unchanged.");

    let generation = parent.set(size("2Gi"));
    let status = parent.says("ApplyFailed", why);
    assert!(is_stalled(&status) && message(&status).ends_with("(1 more claim is too small)"), "{status:#}");
    assert_eq!(scene.adopted(), before);
    assert_contains(&scene.diff_of_size("2Gi"), "2 refused, 1 unchanged.");
    parent.set(size("1Gi"));
    parent.ready();
    let mut statuses = parent.history().into_iter().map(|mut state| state["status"].take());
    assert!(!statuses.any(|status| status["observedGeneration"] == generation && status["healthy"] == true));
    assert!(!scene.claim_requests().contains(&"patch".to_owned()));

    parent.set(size("2Gi"));
    parent.says("ApplyFailed", why);
    scene.adopted();
    scene.delete(CLAIM, "data-db-0");
    scene.delete("Pod", "db-0");
    scene.find_where(CLAIM, "data-db-0", |claim| claim["status"]["capacity"]["storage"] == "2Gi");
    parent.says("ApplyFailed", "data-db-1 cannot grow");
    scene.class(true);
    parent.ready();
    assert_eq!(scene.capacities(), ["2Gi"; 2]);
}

#[test]
fn ready_waits_until_the_driver_has_resized_the_volume() {
    let scene = Scene::new("set-slow-driver");
    scene.class(true);
    // Not of the sandbox's driver, so nothing resizes it but this test.
    let volume = "spec: {storageClassName: set-slow-driver, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi},
  csi: {driver: example.com, volumeHandle: a}, claimRef: {namespace: set-slow-driver, name: data-db-1}}";
    scene.world.apply(&object("v1", "PersistentVolume", &scene.name, volume));
    let parent = scene.installed(&recreated(&scene.database()), size("1Gi"));
    parent.set(size("2Gi"));
    let status = parent.says("ManifestsNotReady", "data-db-1 is to grow from 1Gi to 2Gi, and waits for the driver");
    assert!(!is_stalled(&status) && status["children"][0]["reason"] == "ResizingClaims", "{status:#}");
    scene.patch(CLAIM, "data-db-1/status", json!({"status": {"capacity": {"storage": "2Gi"}}}));
    parent.ready();
}

#[test]
fn pods_that_the_new_stateful_set_cannot_use_are_replaced_and_their_claims_stay() {
    let scene = Scene::new("set-new-pods");
    scene.class(true);
    let mut template = recreated(&scene.database()).replace("whenDeleted: Delete", "whenDeleted: Retain");
    let parent = scene.installed(&template, size("1Gi"));
    let before = CLAIMS.map(|claim| scene.storage(claim));
    let logs =
        "[{metadata: {name: logs}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi} } } },";
    for (old, new, field) in [
        ("app: db", "app: other", "spec.selector"),
        ("  replicas:", "  serviceName: db\n  replicas:", "spec.serviceName"),
        ("[{metadata", &format!("{logs} {{metadata"), "spec.volumeClaimTemplates"),
    ] {
        let (pods, status) = (scene.pod_uids(), parent.ready());
        template = template.replace(old, new);
        let preview = scene.diff(&template.replace("{{ values.size }}", "1Gi"));
        assert_contains(&preview, &format!("its pods are deleted, as they do not fit the new {field}"));
        scene.template(&template);
        parent.upgraded_from(&status);
        let now = scene.pod_uids();
        assert!(now.len() == 2 && now.iter().all(|pod| !pods.contains(pod)), "{field}");
        assert_eq!(CLAIMS.map(|claim| scene.storage(claim)), before);
    }
}

#[test]
fn a_recreate_does_not_undo_someone_else_s_scaling() {
    let scene = Scene::new("set-scaled");
    scene.class(true);
    let template =
        recreated(&scene.database()).replace("whenDeleted: Delete", "whenDeleted: Delete, whenScaled: Delete");
    let parent = scene.installed(&template.replace("  replicas: 2\n", ""), size("1Gi"));
    scene.kubectl("scale statefulset db --replicas=2");
    let before = scene.adopted();
    parent.set(size("2Gi"));
    let status =
        parent.says("ApplyFailed", "scale it down from 2 replicas; undo the change, or set spec.replicas to 2");
    assert_eq!(scene.deletes(), [""; 0]);
    scene.template(&template);
    parent.upgraded_from(&status);
    assert_eq!((scene.adopted(), scene.capacities()), (before, [json!("2Gi"), json!("2Gi")]));
}

#[test]
fn a_kill_at_any_step_ends_the_same_and_claims_grow_with_the_parent_s_rights() {
    let world = World::new();
    let controller = world.controller(&[]);
    let scene = Scene::within(&world, "set-killed");
    scene.class(true);
    scene.deployer("'*'");
    let grant = |name: &str, resource: &str| {
        scene.kubectl(&format!("create role {name} --verb=get,create,patch,delete --resource={resource}"));
        scene.kubectl(&format!("create rolebinding {name} --role={name} --serviceaccount=set-killed:deployer"));
    };
    grant("sets", "statefulsets");
    let template = recreated(&scene.database()) + &config_map("witness", "1");
    let parent = scene.installed(&template, json!({"serviceAccountName": "deployer", "values": {"size": "1Gi"}}));
    let before = scene.adopted();

    // Between the delete and the create.
    scene.hold("StatefulSet", "db", true);
    parent.set(size("2Gi"));
    scene.find_where("StatefulSet", "db", |set| is_terminating(set) && set["metadata"]["finalizers"] == json!([HOLD]));
    let policy = &scene.find("StatefulSet", "db")["spec"]["persistentVolumeClaimRetentionPolicy"];
    assert_eq!(policy["whenDeleted"], "Retain");
    drop(controller);
    scene.hold("StatefulSet", "db", false);
    scene.until_gone("StatefulSet", "db");

    // Between the create and the growth, for which the account lacks the right.
    let controller = world.controller(&[]);
    let status = parent.says("ApplyFailed", "cannot patch resource \"persistentvolumeclaims\"");
    assert!(!is_stalled(&status) && message(&status).contains("data-db-0 cannot grow"), "{status:#}");
    drop(controller);
    grant("claims", "persistentvolumeclaims");

    parent.set(json!({"suspend": true}));
    let _controller = world.controller(&[]);
    parent.says("Suspended", "");
    assert_eq!(scene.capacities(), ["1Gi"; 2]);
    parent.set(json!({"suspend": false}));
    parent.ready();
    assert_eq!((scene.adopted(), scene.capacities()), (before, [json!("2Gi"), json!("2Gi")]));

    // Once they have grown, the claims are not read again.
    let requests = scene.claim_requests();
    scene.patch("StatefulSet", "db", json!({"spec": {"replicas": 3}}));
    until("the repair", || scene.find("StatefulSet", "db")["spec"]["replicas"] == 2);
    scene.witness("ConfigMap", "witness");
    assert_eq!(scene.claim_requests(), requests);
}
