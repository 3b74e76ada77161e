//! The random test's charts: one rolls out in stages, and one goes back by itself and on request.
//!
//! Each follows a cycle of good and bad changes. A step lasts across kills until its outcome shows, so a change that
//! never ends fails the test.

use serde_json::{Value, json};

use super::model::{is_current, name};
use crate::support::invariants;
use crate::support::parent::{Recording, condition, resource_version};
use crate::support::scene::{API, Scene, config_map, deployment};
use crate::support::world::{World, until};

const STAGED: [&str; 3] = ["canary", "rest-1", "rest-2"];
const SOLO: &str = "solo";
const BAD: &str = "does-not-exist";
/// A good change has all the time that faults may take. A bad one fails soon.
const DEADLINES: [&str; 2] = ["1h", "2s"];
const STATE: &str = "/api/v1/namespaces/rollcall-system/secrets";

/// The password is made once, so it is lost if a failed lookup is ever taken for an absent Secret.
const SECRET: &str = r#"
{{- $old := lookup "v1" "Secret" .Release.Namespace .Release.Name }}
apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }} }
data: {password: {{ if $old }}{{ $old.data.password }}{{ else }}{{ randAlphaNum 24 | b64enc }}{{ end }} }
"#;

/// `tag` is the image's, or a template for it.
fn chart(version: usize, tag: &str) -> Value {
    let web = deployment("NAME", "1", &format!("nginx:{tag}")) + &config_map("NAME", "{{ .Chart.Version }}");
    json!({"files": {
        "Chart.yaml": format!("{{apiVersion: v2, name: app, version: {version}.0.0}}"),
        "templates/secret.yaml": SECRET,
        "templates/web.yaml": web.replace("NAME", "{{ .Release.Name | quote }}"),
    }})
}

pub struct Charts<'a> {
    scene: Scene<'a>,
    recordings: [Recording; 3],
    /// The number of the step that the rollout is on, and of the one that the solo parent is on.
    steps: [usize; 2],
}

/// A rollout that stalls leaves nothing in the log to say why.
impl Drop for Charts<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let paths = STAGED.map(|name| format!("{}/{name}", releases()));
            for path in paths.into_iter().chain([format!("{API}/addonbundles/staged")]) {
                if let Ok(object) = self.scene.world.request("GET", &path, &Value::Null) {
                    eprintln!("{path}: {} {}", object["metadata"]["annotations"], object["status"]);
                }
            }
        }
    }
}

impl<'a> Charts<'a> {
    pub fn start(world: &'a World) -> Self {
        let scene = Scene::within(world, "charts");
        let paths = [releases(), scene.path("Deployment", ""), scene.path("Secret", "")];
        let charts =
            Self { recordings: paths.map(|path| Recording::start(world, &(path + "?"))), scene, steps: [0, 0] };
        let tenants = json!({"namespaces": ["charts"], "allow": ["chartValues"]});
        charts.scene.bundle_with(SOLO, json!({"source": chart(0, "{{ .Values.tag }}"), "tenants": tenants}));
        charts.change_bundle();
        let solo = json!({"bundle": SOLO, "history": 3, "onFailure": "Rollback", "values": {"tag": "v0"}});
        for (name, spec) in STAGED.map(|name| (name, json!({"bundle": "staged"}))).into_iter().chain([(SOLO, solo)]) {
            let metadata = json!({"name": name, "labels": {"tier": name}});
            let parent = json!({"apiVersion": "rollcall.dev/v1alpha1", "kind": "AddonRelease", "metadata": metadata, "spec": spec});
            world.request("POST", &releases(), &parent).unwrap();
        }
        charts
    }

    /// Starts the next step of each cycle whose present one has ended.
    pub fn advance(&mut self) {
        self.abort_if_canary_is_exempt();
        if self.has_rollout_ended() {
            self.steps[0] += 1;
            self.change_bundle();
        }
        if self.has_solo_ended() {
            self.steps[1] += 1;
            self.change_solo();
        }
    }

    fn parent(&self, name: &str) -> Value {
        self.scene.world.get(&format!("{}/{name}", releases())).unwrap()
    }

    fn change_bundle(&self) {
        let (step, is_bad) = (self.steps[0], self.steps[0] % 2 == 1);
        let stages = json!([{"name": "canary", "selector": {"matchLabels": {"tier": "canary"}}}, {"name": "rest", "maxConcurrent": 1}]);
        let rollout = json!({"stages": stages, "onFailure": "Rollback", "deadline": DEADLINES[usize::from(is_bad)]});
        let source = chart(step, &if is_bad { BAD.to_owned() } else { format!("v{step}") });
        self.scene.bundle_with(
            "staged",
            json!({"source": source, "rollout": rollout, "tenants": {"namespaces": ["charts"]}}),
        );
    }

    /// A fault may cost the canary its Ready just before a bad change. Its failure then does not count, and the rollout
    /// waits for a person.
    fn abort_if_canary_is_exempt(&self) {
        let (step, status) = (self.steps[0], self.parent("canary")["status"].take());
        if step % 2 == 1 && status["version"] == format!("{step}.0.0") && status["rollout"]["wasReady"] == false {
            let abort = json!({"metadata": {"annotations": {"rollcall.dev/abort": step.to_string()}}});
            self.scene.world.request("PATCH", &format!("{API}/addonbundles/staged"), &abort).unwrap();
        }
    }

    fn has_rollout_ended(&self) -> bool {
        let (step, bundle) = (self.steps[0], self.scene.world.get(&format!("{API}/addonbundles/staged")).unwrap());
        let runs = |parent: Value| {
            says(&parent, "Ready", "Normal") && parent["status"]["version"] == format!("{}.0.0", step / 2 * 2)
        };
        says(&bundle, "RolledOut", ["RolledOut", "RolledBack"][step % 2])
            && STAGED.iter().all(|name| runs(self.parent(name)))
    }

    /// Two good changes, a bad one that goes back by itself, and then a request for the first of them.
    fn change_solo(&self) {
        let step = self.steps[1];
        let spec = match step % 4 {
            2 => json!({"values": {"tag": BAD}, "deadline": DEADLINES[1]}),
            3 => json!({"rollbackTo": self.parent(SOLO)["status"]["history"][2]["number"], "deadline": DEADLINES[0]}),
            _ => json!({"values": {"tag": format!("v{step}")}, "rollbackTo": null}),
        };
        self.scene.world.request("PATCH", &format!("{}/{SOLO}", releases()), &json!({"spec": spec})).unwrap();
    }

    fn has_solo_ended(&self) -> bool {
        let (step, parent) = (self.steps[1], self.parent(SOLO));
        let (reason, tag) = [
            ("Normal", step),
            ("Normal", step),
            ("RolledBack", step.saturating_sub(1)),
            ("Normal", step.saturating_sub(3)),
        ][step % 4];
        // Ready does not wait for a render to be stored, and only one that is can be gone back to.
        let is_stored = step % 4 >= 2 || parent["status"]["history"][0]["stored"] == true;
        says(&parent, "Ready", reason)
            && is_stored
            && self.scene.get("Deployment", SOLO).is_some_and(|web| image(&web) == format!("nginx:v{tag}"))
    }

    /// Goes on until each kind of step has been taken, deletes everything, and checks what was recorded.
    pub fn finish(mut self) -> [usize; 2] {
        // Under faults, a bad change may miss its short deadline before it is applied. Then another must follow.
        let [rollouts, changes] = self.steps;
        let needed = [
            if self.has_run_bad("canary") { 2 } else { rollouts + 3 },
            if self.has_run_bad(SOLO) { 3 } else { changes + 5 },
        ];
        while self.steps[0] < needed[0] || self.steps[1] < needed[1] {
            let before = self.steps;
            until(&format!("the steps {before:?} to end"), || {
                self.advance();
                (0..2).any(|cycle| self.steps[cycle] > before[cycle] && before[cycle] < needed[cycle])
            });
        }
        until(&format!("the last steps {:?} to end", self.steps), || {
            self.abort_if_canary_is_exempt();
            self.has_rollout_ended() && self.has_solo_ended()
        });
        self.scene.kubectl("delete addonreleases --all --timeout=2m");
        self.scene.kubectl("delete addonbundles staged solo --timeout=2m");
        assert!(self.scene.list("Deployment").is_empty() && self.scene.list("Secret").is_empty());
        self.check();
        self.steps
    }

    fn has_run_bad(&self, parent: &str) -> bool {
        let [_, workloads, _] = &self.recordings;
        workloads.states().iter().any(|state| name(state) == parent && image(state).ends_with(BAD))
    }

    fn check(&self) {
        let [parents, workloads, secrets] = &self.recordings;
        for name in STAGED.into_iter().chain([SOLO]) {
            let states = |recording: &Recording| {
                Vec::from_iter(recording.states().into_iter().filter(|it| self::name(it) == name))
            };
            until("the recordings to catch up", || {
                self.recordings.iter().all(|it| states(it).last().unwrap()["gone"] == true)
            });
            let (parent, workload, secret) = (states(parents), states(workloads), states(secrets));
            invariants::check(&parent, &[]);
            assert!(secret.iter().all(|state| state["data"] == secret[0]["data"]), "{name} lost its password");
            assert!(
                workload.iter().all(|state| state["metadata"]["uid"] == workload[0]["metadata"]["uid"]),
                "{name} was deleted"
            );
            assert_eq!(self.has_run_bad(name), !name.starts_with("rest"), "{name}");
            let writes = parent.windows(2).filter(|pair| pair[0]["status"] != pair[1]["status"]).map(|pair| &pair[1]);
            writes
                .filter(|state| state["status"]["healthy"] == true)
                .for_each(|state| check_claim(state, &parent, &workload));
        }
    }
}

/// When Ready was written, the Deployment had the image that the parent stood for, and had been reported Current with it.
fn check_claim(claim: &Value, parent: &[Value], workload: &[Value]) {
    let tag = match (name(claim), &claim["spec"]["rollbackTo"]) {
        (SOLO, Value::Null) => claim["spec"]["values"]["tag"].as_str().unwrap().to_owned(),
        (SOLO, number) => {
            let first = parent.iter().find(|state| state["status"]["currentRender"] == *number).unwrap();
            first["spec"]["values"]["tag"].as_str().unwrap().to_owned()
        }
        _ => format!("v{}", claim["status"]["version"].as_str().unwrap().trim_end_matches(".0.0")),
    };
    let earlier = workload.iter().rev().skip_while(|state| resource_version(state) > resource_version(claim));
    let mut as_rendered = earlier.take_while(|state| image(state) == format!("nginx:{tag}"));
    assert!(tag != BAD && as_rendered.any(|state| is_current("Deployment", state)), "a false Ready: {claim:#}");
}

/// Waits until no stored state is left. What a kill has left behind is collected when a controller starts.
pub fn until_no_stored_state(world: &World) {
    until("the stored state to go", || world.get(STATE).unwrap()["items"] == json!([]));
}

fn releases() -> String {
    format!("{API}/namespaces/charts/addonreleases")
}

fn says(object: &Value, type_: &str, reason: &str) -> bool {
    let found = condition(object, type_);
    found["reason"] == reason && found["observedGeneration"] == object["metadata"]["generation"]
}

fn image(deployment: &Value) -> &str {
    deployment["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap()
}
