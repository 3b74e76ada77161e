//! Random work, under random faults, for a controller that keeps being killed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::audit::{Audit, DRIFT, uid};
use super::charts::{self, Charts};
use super::model::{self, FOREIGN, KINDS, PART_OF, VERSIONS, name};
use crate::support::parent::Parent;
use crate::support::proxy::{Fault, Proxy};
use crate::support::scene::{API, Scene};
use crate::support::world::{Controller, World, until};

const PARENTS: usize = 5;

type Counts = Arc<Mutex<BTreeMap<&'static str, usize>>>;

fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable)
        .map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{variable} must be a number")))
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn nothing_is_lost_or_misreported_under_random_faults() {
    let (seed, kills) = (setting("ROLLCALL_FAULT_SEED", 1), setting("ROLLCALL_FAULT_KILLS", 12));
    println!("seed {seed}, {kills} kills");
    let world = World::new();
    let (scene, proxy, started) = (Scene::within(&world, "random"), world.proxy(), Instant::now());
    let mut user = User::new(&scene, Rng::with_seed(seed));
    inject_faults(&proxy, user.rng.fork(), user.counts.clone());
    (0..PARENTS).for_each(|index| user.install(&format!("p{index}")));

    let mut charts = Charts::start(&world);

    let mut controller = Controller::start(proxy.kubeconfig(), &[]);
    for _ in 0..kills {
        user.work(&proxy, &mut charts);
        assert_sound(&mut controller);
        drop(controller);
        for _ in 0..user.rng.usize(..3) {
            user.act();
        }
        controller = Controller::start(proxy.kubeconfig(), &[]);
    }
    // The last controller meets faults too, and must recover from them without a restart.
    user.work(&proxy, &mut charts);
    proxy.set_rule(|_, _| Fault::None);

    let parents = user.converge();
    user.assert_only(&parents.iter().flat_map(model::children).collect::<Vec<_>>());
    for parent in &parents {
        Parent::follow(&world, &user.collection, name(parent)).delete();
    }
    user.assert_only(&[]);
    let [rollouts, changes] = charts.finish();
    assert_sound(&mut controller);
    drop(controller);
    let _controller = Controller::start(proxy.kubeconfig(), &[]);
    charts::until_no_stored_state(&world);
    println!("{rollouts} rollouts of a chart and {changes} changes of another, half of each bad or going back");
    let (statuses, claims) = user.audit.check();
    let (seconds, counts) = (started.elapsed().as_secs(), user.counts.lock());
    println!("{seconds} s; {statuses} statuses checked, {claims} of them Ready; {counts:?}");
    assert!(claims > 0);
}

#[track_caller]
fn assert_sound(controller: &mut Controller) {
    assert!(controller.exit_code().is_none() && !controller.log().contains("panicked"));
}

fn inject_faults(proxy: &Proxy, rng: Rng, counts: Counts) {
    let rng = Mutex::new(rng);
    proxy.set_rule(move |_, url| {
        let mut rng = rng.lock();
        let (label, fault) = match rng.u8(..100) {
            // A controller that finds no cluster at its start exits, and it is Kubernetes that would start it again.
            _ if url.starts_with("/version") => ("no fault", Fault::None),
            0..2 => ("fault: 429", Fault::Status(429)),
            2..5 => ("fault: 500", Fault::Status(500)),
            5..7 => ("fault: cut before", Fault::CutBefore),
            7..11 => ("fault: cut after", Fault::CutAfter),
            11..21 => ("fault: delay", Fault::Delay(Duration::from_millis(rng.u64(..300)))),
            21..26 if url.contains("watch=true") => ("fault: expired", Fault::Expired),
            _ => ("no fault", Fault::None),
        };
        *counts.lock().entry(label).or_default() += 1;
        fault
    });
}

/// Its choices depend on the seed alone. Whether they find their object depends on timing.
struct User<'a> {
    scene: &'a Scene<'a>,
    collection: String,
    rng: Rng,
    audit: Audit<'a>,
    counts: Counts,
    /// The bundle with its channel at each version, and the one that is applied.
    bundles: ([String; 3], usize),
}

impl<'a> User<'a> {
    fn new(scene: &'a Scene<'a>, rng: Rng) -> Self {
        let bundles = VERSIONS.map(|(version, _)| model::bundle(&scene.name, version));
        scene.world.apply(&bundles[0]);
        scene.world.request("POST", &scene.path("ConfigMap", ""), &json!({"metadata": {"name": FOREIGN}})).unwrap();
        let collection = format!("{API}/namespaces/{}/addonreleases", scene.name);
        Self { scene, collection, rng, audit: Audit::start(scene), counts: Counts::default(), bundles: (bundles, 0) }
    }

    /// One controller's life. The pauses decide where the kill lands, and no check depends on them.
    fn work(&mut self, proxy: &Proxy, charts: &mut Charts<'_>) {
        let longest_pause = if self.rng.u8(..4) == 0 { 900 } else { 250 };
        for _ in 0..self.rng.usize(2..9) {
            match self.rng.u8(..12) {
                0 => {
                    proxy.cut_watches();
                    self.count("fault: watches cut");
                }
                1 => {
                    proxy.hold_watches_of(["configmaps", "deployments", "addonreleases"][self.rng.usize(..3)]);
                    self.count("fault: watches held");
                }
                2 => proxy.hold_watches(false),
                _ => self.act(),
            }
            charts.advance();
            std::thread::sleep(Duration::from_millis(self.rng.u64(..longest_pause)));
        }
        proxy.hold_watches(false);
    }

    fn count(&self, label: &'static str) {
        *self.counts.lock().entry(label).or_default() += 1;
    }

    /// None if the object is not there, or is there already.
    fn send(&self, label: &'static str, method: &str, path: &str, body: &Value) -> Option<Value> {
        match self.scene.world.request(method, path, body) {
            Err(status) if matches!(status.code, 404 | 409) => None,
            result => Some(result.unwrap()).inspect(|_| self.count(label)),
        }
    }

    fn values(&mut self) -> Value {
        let tag = ["1", "1", "1", "2", "2", "2", "2", "does-not-exist"][self.rng.usize(..8)];
        json!({"text": self.rng.char('a'..='b'), "tag": tag, "extra": self.rng.bool(), "clash": self.rng.u8(..10) == 0})
    }

    /// Null follows the channel.
    fn version(&mut self) -> Value {
        json!(VERSIONS.get(self.rng.usize(..5)).map(|(version, _)| version))
    }

    fn install(&mut self, parent: &str) {
        let spec = json!({"bundle": self.scene.name, "version": self.version(), "values": self.values()});
        let object = json!({"apiVersion": "rollcall.dev/v1alpha1", "kind": "AddonRelease", "metadata": {"name": parent}, "spec": spec});
        self.send("install", "POST", &self.collection, &object);
    }

    fn act(&mut self) {
        let parent = format!("p{}", self.rng.usize(..PARENTS));
        let path = format!("{}/{parent}", self.collection);
        let [config, web, extra] = [("ConfigMap", "config"), ("Deployment", "web"), ("ConfigMap", "extra")]
            .map(|(kind, role)| self.scene.path(kind, &format!("{parent}-{role}")));
        let (values, version, choice) = (self.values(), self.version(), self.rng.usize(..3));
        match self.rng.u8(..26) {
            0..6 => self.install(&parent),
            6..12 => drop(self.send("edit", "PATCH", &path, &json!({"spec": {"values": values}}))),
            12..15 => drop(self.send("upgrade", "PATCH", &path, &json!({"spec": {"version": version}}))),
            15 => {
                self.scene.world.apply(&self.bundles.0[choice]);
                self.bundles.1 = choice;
                self.count("channel moved");
            }
            16..18 => {
                let policy = if choice == 0 { "Foreground" } else { "Background" };
                self.send("deletion", "DELETE", &path, &json!({"propagationPolicy": policy}));
            }
            18..20 => drop(self.send("drift", "PATCH", &config, &json!({"data": {"value": DRIFT.0}}))),
            20 => drop(self.send("drift", "PATCH", &web, &json!({"spec": {"replicas": DRIFT.1}}))),
            21 => {
                let stripped = self.send("drift", "PATCH", &config, &json!({"metadata": {"labels": {PART_OF: null}}}));
                self.audit.stripped.extend(stripped.as_ref().map(uid));
            }
            22..25 => {
                let answer = self.send("drift", "DELETE", [&config, &web, &extra][choice], &Value::Null);
                self.audit.deleted.extend(answer.map(|status| status["details"]["uid"].as_str().unwrap().to_owned()));
            }
            _ => self.copy_marks(&config),
        }
    }

    /// What an operator does when it derives an object from a child.
    fn copy_marks(&self, child: &str) {
        let Some(Value::Object(child)) = self.scene.world.get(child) else { return };
        let (labels, annotations) = (&child["metadata"]["labels"], &child["metadata"]["annotations"]);
        let decoy = json!({"metadata": {"generateName": "decoy-", "labels": labels, "annotations": annotations}});
        self.send("decoy", "POST", &self.scene.path("ConfigMap", ""), &decoy);
    }

    /// Waits until each parent says what its spec deserves, then fixes those that cannot be Ready. Returns them all.
    fn converge(&mut self) -> Vec<Value> {
        let mut converged = Vec::new();
        for index in 0..PARENTS {
            let name = format!("p{index}");
            let path = format!("{}/{name}", self.collection);
            let is_going = |parent: Value| parent["metadata"]["deletionTimestamp"].is_string();
            until("a deletion to end", || !self.scene.world.get(&path).is_some_and(is_going));
            let Some(found) = self.scene.world.get(&path) else { continue };
            let (parent, values) =
                (Parent::follow(self.scene.world, &self.collection, &name), &found["spec"]["values"]);
            if values["clash"] == true {
                parent.says("ApplyFailed", "foreign:exists and ");
            } else if values["tag"] == "does-not-exist" {
                parent.says("ManifestsNotReady", "does-not-exist");
            }
            let tag = values["tag"].as_str().unwrap().replace("does-not-exist", "1");
            parent.set(json!({"values": {"clash": false, "tag": tag}}));
            let version = found["spec"]["version"].as_str().unwrap_or(VERSIONS[self.bundles.1].0);
            converged.push(parent.until("Ready", |parent| {
                let status = &parent["status"];
                status["healthy"] == true
                    && status["version"] == version
                    && status["observedGeneration"] == parent["metadata"]["generation"]
            }));
        }
        converged
    }

    /// Waits until these children are as they should be, and nothing else of Rollcall's is left but what is kept.
    #[track_caller]
    fn assert_only(&self, expected: &[model::Expected]) {
        let mut shown = BTreeSet::new();
        until("the children to be exactly those that are wanted", || {
            let mut wrong: BTreeSet<String> =
                expected.iter().map(|child| format!("{} {}", child.kind, child.name)).collect();
            for (kind, object) in
                KINDS.iter().flat_map(|kind| self.scene.list(kind).into_iter().map(move |object| (*kind, object)))
            {
                let id = format!("{kind} {}", name(&object));
                let is_released = model::is_kept(&object) && object["metadata"]["labels"][PART_OF].is_null();
                let may_stay = is_released || model::is_foreign(&object) || self.audit.was_stripped(&object);
                match expected.iter().find(|child| child.kind == kind && child.name == name(&object)) {
                    Some(child) if child.matches(&object) && model::is_current(kind, &object) => {
                        wrong.remove(&id);
                    }
                    None if !may_stay && !["default", "kube-root-ca.crt"].contains(&name(&object)) => {
                        wrong.insert(id);
                    }
                    _ => {}
                }
            }
            if wrong != shown && !wrong.is_empty() {
                println!("missing, drifted or left over: {wrong:?}");
            }
            shown = wrong;
            shown.is_empty()
        });
    }
}
