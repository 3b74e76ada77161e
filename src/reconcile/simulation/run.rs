//! One seed's story: an install, random events under faults, and then the proof that all ends well.

use std::time::Duration;

use serde_json::{Value, json};

use super::controller::{Bug, Controller};
use super::oracle::{Checked, require};
use super::package::{self, NAMESPACE, Name};
use super::reconciler::{Reconciler, Stop};
use super::world::World;
use crate::manifest::{GroupKind, Object, ObjectId};
use crate::plan::PART_OF;
use crate::reconcile::Requeue;

const EVENTS: usize = 12;
const MAX_STEPS_TO_SETTLE: usize = 200;

pub(super) struct Run {
    world: World,
    /// None while it is down.
    controller: Option<Controller>,
    story: Vec<String>,
}

fn config_map(name: &str) -> ObjectId {
    GroupKind::new("", "ConfigMap").named(NAMESPACE, name)
}

fn their_claim() -> ObjectId {
    package::claim("theirs").id()
}

impl Run {
    pub fn new(seed: u64, bug: Option<Bug>) -> Self {
        Self { world: World::new(seed, bug), controller: None, story: Vec::new() }
    }

    /// Fails with the broken guarantee, and the events that led to it.
    pub fn play(mut self) -> Checked {
        self.play_all().map_err(|violation| format!("{violation}\nafter: {}", self.story.join("; ")))
    }

    fn play_all(&mut self) -> Checked {
        // Some runs meet their faults in the first install.
        if self.world.rng.u8(..4) != 0 {
            self.settle()?;
        }
        self.world.fault_rate = 0.15;
        for _ in 0..EVENTS {
            self.random_event();
            for _ in 0..self.world.rng.u8(..3) {
                self.random_step()?;
            }
        }

        self.story.push("the faults stop".to_owned());
        self.world.fault_rate = 0.0;
        for name in Name::ALL {
            if self.world.parent(name).inputs.image == package::BAD_IMAGE {
                self.set_image(name, 1);
            }
        }
        let server = &mut self.world.server;
        server.remove(&their_claim());
        if server.objects.get(&config_map("contested")).is_some_and(|live| live["metadata"]["managedFields"].is_null())
        {
            server.remove(&config_map("contested"));
        }
        self.settle()?;
        self.check_converged()?;
        if self.world.rng.bool() { self.check_restart() } else { self.check_uninstall() }
    }

    fn enqueue(&mut self, name: Name) {
        self.controller.iter_mut().for_each(|controller| _ = controller.queue.insert(name));
    }

    fn set_image(&mut self, name: Name, image: u8) {
        self.world.parent(name).inputs.image = image;
        if !self.world.has_values_from {
            self.world.raise_generation(name);
        }
        self.enqueue(name);
    }

    /// Something that a user or another program does.
    fn random_event(&mut self) {
        let (rng, server) = (&mut self.world.rng, &mut self.world.server);
        let name = rng.choice([Name::App, Name::App, Name::Base]).unwrap();
        let target = rng.choice(["late", "late", "contested", "kept"]).map(config_map).unwrap();
        let event = match rng.u8(..12) {
            0..=2 => {
                let image = rng.u8(..3);
                self.set_image(name, image);
                format!("{name:?} gets image {image}")
            }
            3 | 4 => {
                let step = rng.u8(1..4);
                self.world.parent(name).inputs.revision += step;
                format!("{name:?} gets revision {}", self.world.parent(name).inputs.revision)
            }
            5 => {
                server.remove(&target);
                format!("{target} is deleted")
            }
            6 => {
                server.overwrite(&target, &["data"], "value", 99.into());
                format!("{target} is edited")
            }
            7 => {
                server.overwrite(&target, &["metadata", "labels"], PART_OF, Value::Null);
                format!("{target} loses its label")
            }
            8 if !server.objects.contains_key(&config_map("contested")) => {
                server.put(package::config_map("contested", json!({}), 99));
                "someone else creates a child's name".to_owned()
            }
            8 | 9 => {
                let owner = server.objects.get(&config_map("frozen")).map(|owner| json!([{"uid": owner.meta("uid")}]));
                let mut claim = package::claim("theirs");
                claim["metadata"]["ownerReferences"] = owner.into();
                server.put(claim);
                "a child comes to own a claim".to_owned()
            }
            _ => {
                self.controller = None;
                "the controller is killed".to_owned()
            }
        };
        self.story.push(event);
    }

    /// The controller and the cluster get some of their work done.
    fn random_step(&mut self) -> Checked {
        let world = &mut self.world;
        let time = Duration::from_millis(world.rng.u64(..3000));
        world.advance(time);
        if world.rng.bool() {
            world.run_pods();
        }
        if self.controller.is_none() && world.rng.bool() {
            return Ok(());
        }
        let controller = self.controller.get_or_insert_with(|| Controller::start(&world.server));
        // A watch that resumes may repeat events, and any watch may lag.
        controller.delivered = controller.delivered.saturating_sub(world.rng.usize(..3));
        controller.deliver(&world.server, world.rng.usize(controller.delivered..=world.server.events.len()));
        for name in Name::ALL {
            if world.rng.u8(..3) != 0 {
                load_bundle(world, controller, name);
            }
        }
        let mut order = Name::ALL;
        world.rng.shuffle(&mut order);
        order.into_iter().try_for_each(|name| self.reconcile_if_due(name).map(drop))
    }

    /// Only a parent that is queued, or whose timer is due, is reconciled. Returns whether it was.
    fn reconcile_if_due(&mut self, name: Name) -> Result<bool, String> {
        let (world, Some(controller)) = (&mut self.world, &mut self.controller) else { return Ok(false) };
        let mut timers = controller.requeues.get(&name).into_iter().flat_map(Requeue::timers);
        if !controller.queue.contains(&name) && timers.all(|(at, _)| at > world.now.instant) {
            return Ok(false);
        }
        controller.requeues.remove(&name);
        match (Reconciler { world, controller, name }).reconcile() {
            Ok(()) => {}
            Err(Stop::Violation(violation)) => return Err(violation),
            Err(Stop::Killed) => {
                self.controller = None;
                self.story.push(format!("the controller is killed in a reconcile of {name:?}"));
            }
        }
        Ok(true)
    }

    /// Runs until nothing is queued and no timer is set.
    fn settle(&mut self) -> Checked {
        for _ in 0..MAX_STEPS_TO_SETTLE {
            let world = &mut self.world;
            world.run_pods();
            let controller = self.controller.get_or_insert_with(|| Controller::start(&world.server));
            controller.deliver(&world.server, world.server.events.len());
            Name::ALL.into_iter().for_each(|name| load_bundle(world, controller, name));
            let next_timer = controller.requeues.values().flat_map(Requeue::timers).map(|(at, _)| at).min();
            if self.reconcile_if_due(Name::Base)? || self.reconcile_if_due(Name::App)? {
                continue;
            }
            let Some(at) = next_timer else { return Ok(()) };
            self.world.advance(at - self.world.now.instant);
        }
        Err(format!("it never comes to rest: {:?}", self.world.parents.get(&Name::App).map(|app| app.status.ready())))
    }

    fn members(&self) -> Vec<ObjectId> {
        self.world.server.objects.values().filter(|live| live.label(PART_OF).is_some()).map(|live| live.id()).collect()
    }

    fn check_converged(&self) -> Checked {
        let mut desired = Vec::from_iter(package::hooks().pop().filter(|_| self.world.has_hooks));
        for (name, parent) in &self.world.parents {
            let is_ready = parent.status.is_ready(parent.object.generation().unwrap());
            require(is_ready, || format!("{name:?} did not become Ready: {:?}", parent.status.ready()))?;
            desired.extend(package::children(*name, parent.inputs));
        }
        for object in &desired {
            let live = self.world.server.objects.get(&object.id());
            let is_as_desired =
                live.is_some_and(|live| live["spec"] == object["spec"] && live["data"] == object["data"]);
            require(is_as_desired, || format!("{} is not as desired: {live:?}", object.id()))?;
        }
        require(self.members().len() == desired.len(), || {
            format!("the children are not the desired ones: {:?}", self.members())
        })
    }

    fn check_restart(&mut self) -> Checked {
        let writes = self.world.writes;
        self.controller = None;
        self.settle()?;
        require(self.world.writes == writes, || "a restart wrote something".to_owned())
    }

    fn check_uninstall(&mut self) -> Checked {
        self.story.push("App is deleted".to_owned());
        self.world.parent(Name::App).object.set_meta("deletionTimestamp", "1970-01-01T00:00:00Z");
        self.world.raise_generation(Name::App);
        self.enqueue(Name::App);
        self.world.fault_rate = 0.15;
        (0..3).try_for_each(|_| self.random_step())?;
        self.world.fault_rate = 0.0;
        self.settle()?;
        require(!self.world.parents.contains_key(&Name::App), || "App was not finalized".to_owned())?;
        require(self.members() == [Name::Base.workload()], || format!("children are left: {:?}", self.members()))
    }
}

fn load_bundle(world: &World, controller: &mut Controller, name: Name) {
    if let Some(parent) = world.parents.get(&name)
        && controller.loaded.insert(name, parent.inputs.revision) != Some(parent.inputs.revision)
    {
        controller.queue.insert(name);
    }
}
