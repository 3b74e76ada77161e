//! What is checked when a scene or a world is dropped, and which test is to blame.
//!
//! A parent belongs to the scene that is named like its namespace, or like the parent itself if it is cluster-scoped.
//! `shop-2` belongs to the scene `shop` unless it has a scene of its own.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;

use super::controller::Controller;
use super::invariants;
use super::panics::Panics;
use super::parent::Recording;
use super::scene::API;
use super::world::World;

#[derive(Default)]
pub(super) struct Checks {
    /// Of all AddonReleases and all ClusterAddonReleases, whether or not a test follows them.
    releases: OnceLock<[Recording; 2]>,
    scenes: Mutex<Scenes>,
}

#[derive(Default)]
pub(super) struct Scenes {
    /// Every scene so far, and whether its test still holds it.
    running: HashMap<String, bool>,
    /// The scenes that write statuses themselves.
    exempt: HashSet<String>,
    /// The parents whose panic has failed a test. The controller retries them, and panics again.
    reported: HashSet<String>,
}

impl Checks {
    pub fn record_releases(&self, world: &World) {
        let record = |plural| Recording::start(world, &format!("{API}/{plural}?"));
        self.releases.get_or_init(|| ["addonreleases", "clusteraddonreleases"].map(record));
    }

    pub fn start_scene(&self, name: &str) {
        self.scenes.lock().start(name);
    }

    pub fn exempt(&self, name: &str) {
        self.scenes.lock().exempt.insert(name.to_owned());
    }

    pub fn end_scene(&self, world: &World, name: &str) {
        let panics = world.controller_if_shared().map(settled_panics).unwrap_or_default();
        let complaint = self.scenes.lock().end(name, &panics);
        match complaint {
            Some(complaint) if std::thread::panicking() => eprintln!("{complaint}:\n{}", panics.report),
            Some(complaint) => panic!("{complaint}:\n{}", panics.report),
            None if std::thread::panicking() => {}
            None => self.check_statuses(world, Some(name)),
        }
    }

    /// Checks the invariants on the history of one scene's releases, or of all.
    pub fn check_statuses(&self, world: &World, scene: Option<&str>) {
        let Some([namespaced, cluster_scoped]) = self.releases.get() else { return };
        match scene {
            Some(scene) => namespaced.catch_up_with(world, &format!("{API}/namespaces/{scene}/addonreleases")),
            None => namespaced.catch_up(world),
        }
        cluster_scoped.catch_up(world);

        let mut histories = BTreeMap::<String, Vec<Value>>::new();
        let scenes = self.scenes.lock();
        let is_ours = |parent: &Value| {
            let [namespace, name] = ["namespace", "name"].map(|field| parent["metadata"][field].as_str());
            let owner = scenes.owner(namespace.or(name).unwrap());
            !owner.is_some_and(|owner| scenes.exempt.contains(owner)) && (scene.is_none() || owner == scene)
        };
        for state in [namespaced, cluster_scoped].iter().flat_map(|recording| recording.states_where(is_ours)) {
            histories.entry(state["metadata"]["uid"].to_string()).or_default().push(state);
        }
        drop(scenes);
        histories.values().for_each(|history| invariants::check(history, &[]));
    }
}

/// The line that names a panic's parent comes a moment after Rust's own, so an unnamed panic gets time to be named.
fn settled_panics(controller: &Controller) -> Panics {
    let mut panics = controller.panics();
    for _ in 0..20 {
        if panics.unnamed == 0 {
            break;
        }
        std::thread::sleep(Duration::from_millis(100));
        panics = controller.panics();
    }
    panics
}

impl Scenes {
    pub fn start(&mut self, name: &str) {
        self.running.insert(name.to_owned(), true);
    }

    /// Ends a scene, and says why its test must fail, if it must.
    pub fn end(&mut self, name: &str, panics: &Panics) -> Option<String> {
        self.running.insert(name.to_owned(), false);
        let mut complaints = Vec::new();
        for parent in &panics.parents {
            let whose = match self.owner(place_of(parent)) {
                Some(owner) if self.running[owner] => continue,
                Some(owner) if owner == name => "",
                // Some test has to report it.
                _ => ", which belongs to no running test",
            };
            if self.reported.insert(parent.clone()) {
                complaints.push(format!("the shared controller panicked on {parent}{whose}"));
            }
        }
        if panics.unnamed > 0 {
            complaints.push("the shared controller panicked and named no parent, which fails every test".to_owned());
        }
        (!complaints.is_empty()).then(|| complaints.join("; "))
    }

    fn owner<'a>(&self, place: &'a str) -> Option<&'a str> {
        let mut candidates = std::iter::successors(Some(place), |name| Some(name.rsplit_once('-')?.0));
        candidates.find(|name| self.running.contains_key(*name))
    }
}

/// A logged parent's namespace, or else its name. The log has `Kind.group/namespace/name` or `Kind namespace/name`.
fn place_of(parent: &str) -> &str {
    parent.split([' ', '/']).skip(1).find(|part| !part.is_empty()).unwrap_or_default()
}
