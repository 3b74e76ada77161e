//! The controller behind a proxy that injects faults. See docs/faults.md.

mod audit;
mod charts;
mod fairness;
mod model;
mod outages;
mod random;
mod recovery;
mod requests;
mod watches;

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};

use crate::support::proxy::{Fault, Proxy};
use crate::support::scene::Scene;
use crate::support::world::{Controller, World, until};

/// A scene with a controller of its own, behind a proxy. Rigs take turns on one world, as worlds are slow to start.
struct Rig {
    scene: Scene<'static>,
    controller: Controller,
    proxy: Proxy,
    _turn: MutexGuard<'static, ()>,
}

/// When each request that a rule picked arrived.
#[derive(Clone, Default)]
struct Arrivals(Arc<Mutex<Vec<Instant>>>);

impl Rig {
    fn new(name: &str) -> Self {
        static WORLD: LazyLock<World> = LazyLock::new(World::new);
        static TURN: Mutex<()> = Mutex::new(());
        let (_turn, proxy) = (TURN.lock(), WORLD.proxy());
        let controller = Controller::start(proxy.kubeconfig(), &[]);
        Self { scene: Scene::within(&WORLD, name), controller, proxy, _turn }
    }

    fn inject(&self, method: &'static str, parts: &[&str], fault: Fault, times: usize) -> Arrivals {
        inject(&self.proxy, method, parts, fault, times)
    }

    fn heal(&self) {
        self.proxy.set_rule(|_, _| Fault::None);
    }
}

/// From now on, the first `times` requests of this method whose URL has all of `parts` meet `fault`.
fn inject(proxy: &Proxy, method: &'static str, parts: &[&str], fault: Fault, times: usize) -> Arrivals {
    let (arrivals, parts) = (Arrivals::default(), Vec::from_iter(parts.iter().map(|part| (*part).to_owned())));
    let recorded = arrivals.clone();
    proxy.set_rule(move |asked, url| {
        if asked != method || !parts.iter().all(|part| url.contains(part)) {
            return Fault::None;
        }
        let mut recorded = recorded.0.lock();
        recorded.push(Instant::now());
        if recorded.len() <= times { fault } else { Fault::None }
    });
    arrivals
}

impl Arrivals {
    fn count(&self) -> usize {
        self.0.lock().len()
    }

    #[track_caller]
    fn until(&self, count: usize) {
        until(&format!("{count} such requests"), || self.count() >= count);
    }

    /// The milliseconds from each to the next. Load can only lengthen them.
    fn gaps(&self) -> Vec<u128> {
        self.0.lock().windows(2).map(|pair| (pair[1] - pair[0]).as_millis()).collect()
    }
}
