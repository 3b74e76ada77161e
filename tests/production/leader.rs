//! However a leader goes, another takes over, and the two never write at once. See docs/operations.md.
//!
//! The tests in src/controller/leader.rs cover the exact times, on a simulated clock.

use std::path::Path;
use std::sync::LazyLock;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rollcall::sandbox::Request;
use serde_json::{Value, json};

use super::{author, identity, writes};
use crate::support::parent::{Parent, Recording, condition, resource_version};
use crate::support::proxy::{Fault, Proxy};
use crate::support::scene::{Scene, config_map};
use crate::support::world::{Controller, PATIENCE, World, eventually, is_write, until};

/// Long enough for a leader to outlast a stall of the machine.
const LEASE_SECONDS: i64 = 18;

/// It has no controller of its own. Each test's replicas serve one namespace, and keep their Lease there.
static WORLD: LazyLock<World> = LazyLock::new(World::new);

/// A namespace with one parent, for replicas to compete over.
struct Contest {
    parent: Parent<'static>,
    scene: Scene<'static>,
    leases: Recording,
}

impl Contest {
    fn new(name: &str) -> Self {
        let scene = Scene::within(&WORLD, name);
        scene.bundle(&[("a.yaml.tera", &config_map("a", "{{ values.count }}"))]);
        let leases = Recording::start(&WORLD, &(scene.path("Lease", "") + "?"));
        Self { parent: scene.release(json!({"values": {"count": 0}})), scene, leases }
    }

    fn replica(&self, kubeconfig: &Path) -> Controller {
        let (name, duration) = (&self.scene.name, LEASE_SECONDS.to_string());
        let args = ["--leader-elect", "--lease-duration", &duration, "-n", name, "--watch-namespace", name];
        let replica = Controller::start(kubeconfig, &args);
        until("the replica to be ready", || replica.http("/readyz").0 == 200);
        replica
    }

    /// The first replica, behind a proxy, which makes it `admin` in the audit log.
    fn leader(&self) -> (Proxy, Controller) {
        let proxy = WORLD.proxy();
        let leader = self.replica(proxy.kubeconfig());
        self.parent.ready();
        assert_eq!(leader.metric("rollcall_leader"), 1.0);
        (proxy, leader)
    }

    /// A second replica, which has the scene's name in the audit log.
    fn standby(&self) -> Controller {
        let standby = self.replica(&identity(&WORLD, &self.scene.name));
        assert_eq!(standby.metric("rollcall_leader"), 0.0);
        standby
    }

    fn writes(&self) -> Vec<Request> {
        Vec::from_iter(writes(&WORLD).into_iter().filter(|write| write.namespace == self.scene.name))
    }

    /// Keeps changing the parent until the standby has written a child, so that two leaders at once would show.
    fn hand_over(&self, meanwhile: impl FnOnce()) {
        let (stop, stopped) = channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let goes_on = || stopped.recv_timeout(Duration::from_millis(300)) == Err(RecvTimeoutError::Timeout);
                for count in (100..).take_while(|_| goes_on()) {
                    self.parent.set(json!({"values": {"count": count}}));
                }
            });
            meanwhile();
            until("the standby to write", || {
                std::thread::sleep(Duration::from_millis(500));
                self.writes().iter().any(|write| author(write) == self.scene.name && write.resource == "configmaps")
            });
            drop(stop);
        });
        self.parent.ready();
        self.assert_they_took_turns();
    }

    #[track_caller]
    fn assert_they_took_turns(&self) {
        let writes = self.writes();
        let mut writers: Vec<&str> = writes.iter().map(author).collect();
        writers.dedup();
        assert_eq!(writers, ["admin", &self.scene.name]);
    }

    /// The states in which the Lease had no holder.
    fn releases(&self) -> Vec<Value> {
        self.leases.catch_up(&WORLD);
        Vec::from_iter(self.leases.states().into_iter().filter(|lease| lease["spec"]["holderIdentity"].is_null()))
    }

    /// When this replica's writes to the Lease arrived.
    fn lease_writes(&self, replica: &str) -> impl Iterator<Item = Timestamp> {
        let requests = self.scene.requests().into_iter().filter(move |request| author(request) == replica);
        requests.filter(|request| is_write(request) && request.resource == "leases").map(|write| write.received)
    }

    #[track_caller]
    fn assert_the_lease_expired(&self) {
        let (renewed, taken) = (self.lease_writes("admin").max(), self.lease_writes(&self.scene.name).min());
        assert!(taken.unwrap().duration_since(renewed.unwrap()).as_secs() >= LEASE_SECONDS, "{renewed:?} {taken:?}");
        assert_eq!(self.releases().len(), 0);
    }

    /// Changes the parent, and returns once the proxy holds the child's write back for `delay`.
    fn start_a_slow_reconcile(&self, proxy: &Proxy, delay: Duration) {
        let (arrived, arrival) = channel();
        proxy.set_rule(move |method, url| {
            let is_first = method == "PATCH" && url.contains("/configmaps/") && arrived.send(()).is_ok();
            if is_first { Fault::Delay(delay) } else { Fault::None }
        });
        self.parent.set(json!({"values": {"count": 1}}));
        arrival.recv_timeout(*PATIENCE).unwrap();
    }
}

fn exit_code(replica: &mut Controller) -> i32 {
    eventually("the replica to exit", || replica.exit_code())
}

#[test]
fn a_standby_reads_only_the_lease_and_does_not_trust_its_clock() {
    let scene = Scene::within(&WORLD, "standing-by");
    // By the holder's clock, this Lease ran out long ago.
    let spec =
        json!({"holderIdentity": "other", "leaseDurationSeconds": 3600, "renewTime": "2001-01-01T00:00:00.000000Z"});
    let lease = json!({"metadata": {"name": "rollcall"}, "spec": spec});
    let lease = WORLD.request("POST", &scene.path("Lease", ""), &lease).unwrap();
    let args = ["--leader-elect", "--lease-duration", "4", "-n", &scene.name];
    let standby = Controller::start(&identity(&WORLD, &scene.name), &args);

    let requests = || Vec::from_iter(WORLD.requests().into_iter().filter(|request| author(request) == scene.name));
    until("three reads of the Lease", || requests().iter().filter(|read| read.resource == "leases").count() >= 3);
    for request in requests().iter().filter(|request| !request.uri.starts_with("/version")) {
        assert_eq!([&request.verb, &request.resource, &request.name], ["get", "leases", "rollcall"]);
    }
    assert_eq!(scene.get("Lease", "rollcall"), Some(lease));
    until("the standby to be ready", || standby.http("/readyz").0 == 200);
    assert_eq!(standby.metric("rollcall_leader"), 0.0);
    assert!(!standby.http("/metrics").1.contains("rollcall_queue_depth"));
}

#[test]
fn on_sigterm_the_leader_finishes_its_reconcile_and_releases_the_lease() {
    let contest = Contest::new("terminated");
    let (proxy, mut leader) = contest.leader();
    let _standby = contest.standby();
    contest.start_a_slow_reconcile(&proxy, Duration::from_secs(2));
    leader.signal("TERM");
    assert_eq!(exit_code(&mut leader), 0);

    contest.parent.ready();
    let (child, parent) = (contest.scene.find("ConfigMap", "a"), contest.parent.now());
    let [release] = contest.releases().try_into().expect("the Lease is released once, not left to expire");
    assert_eq!(child["data"]["value"], "1");
    assert!(resource_version(&child).max(resource_version(&parent)) < resource_version(&release));
    contest.hand_over(|| ());
}

#[test]
fn on_sigterm_a_reconcile_that_hangs_gets_ten_seconds() {
    let contest = Contest::new("hanging");
    let (proxy, mut leader) = contest.leader();
    contest.start_a_slow_reconcile(&proxy, Duration::from_secs(3600));
    let signalled = Instant::now();
    leader.signal("TERM");
    assert_eq!(exit_code(&mut leader), 0);

    assert!(signalled.elapsed().as_secs() >= 10);
    assert_eq!(contest.releases().len(), 1);
    // Had it waited for the request's own deadline, the parent would say ApplyFailed.
    assert_eq!(condition(&contest.parent.now(), "Ready")["observedGeneration"], 1);
}

#[test]
fn a_killed_leader_is_replaced_once_its_lease_expires() {
    let contest = Contest::new("killed");
    let (_proxy, leader) = contest.leader();
    let _standby = contest.standby();
    contest.hand_over(|| leader.signal("KILL"));
    contest.assert_the_lease_expired();
}

#[test]
fn a_leader_that_cannot_renew_stops_writing_and_exits() {
    let contest = Contest::new("cut-off");
    let (proxy, mut leader) = contest.leader();
    let _standby = contest.standby();
    contest.hand_over(|| {
        // Only the renewals are cut, so nothing but the deadline stops the writes.
        proxy.set_rule(|_, path| if path.contains("/leases") { Fault::CutBefore } else { Fault::None });
        assert_eq!(exit_code(&mut leader), 1);
    });
    contest.assert_the_lease_expired();

    // Reconciles that were under way may still log after it.
    let log: Vec<Value> = leader.log().lines().map(|line| line.parse().unwrap()).collect();
    let errors = log.iter().filter(|line| line["level"] == "ERROR").map(|line| &line["message"]);
    assert_eq!(Vec::from_iter(errors), ["stopped, because the leader's lease could not be renewed in time"]);
    let last_write = contest.writes().into_iter().rfind(|write| author(write) == "admin").unwrap().received;
    assert!(last_write.duration_since(contest.lease_writes("admin").max().unwrap()).as_secs() < LEASE_SECONDS);
}

#[test]
fn a_frozen_leader_wakes_up_and_exits_without_a_write() {
    let contest = Contest::new("frozen");
    let (_proxy, mut leader) = contest.leader();
    let _standby = contest.standby();
    // At rest: a request that is already past the deadline's check would still go out on waking.
    leader.until_idle(1);
    leader.signal("STOP");
    contest.hand_over(|| ());
    contest.assert_the_lease_expired();

    leader.signal("CONT");
    assert_eq!(exit_code(&mut leader), 1);
    contest.assert_they_took_turns();
}

#[test]
fn a_deleted_lease_is_created_again_by_its_holder() {
    let contest = Contest::new("deleted");
    let (_proxy, leader) = contest.leader();
    // A standby reads more often than the leader renews, so it would be the first to find the Lease gone.
    let standby = contest.standby();
    for _ in 0..2 {
        let [lease] = contest.scene.list("Lease").try_into().unwrap();
        let name = lease["metadata"]["name"].as_str().unwrap();
        contest.scene.delete("Lease", name);
        assert_eq!(contest.scene.find("Lease", name)["spec"]["holderIdentity"], lease["spec"]["holderIdentity"]);
    }
    assert_eq!([&leader, &standby].map(|replica| replica.metric("rollcall_leader")), [1.0, 0.0]);
}
