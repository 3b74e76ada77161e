//! A seeded simulation of a fleet, with no I/O.
//!
//! Two shards share a bundle. Each decides on caches that lag, and keeps nothing between steps, so every step is also a
//! restart. A parent may be killed between applying a package and reporting it. Meanwhile the bundle changes, some
//! changes are bad, and people approve, retry and abort. Every move is checked against what really runs. At last a
//! good change must reach every parent.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Member, Requests, Rollout, advance};
use crate::api::Status;
use crate::api::parent::ParentSpec;
use crate::api::rollout::{Offers, RolloutPhase, RolloutSpec, RolloutStatus};
use crate::health::{Health, Verdict};
use crate::manifest::decode;
use crate::reconcile::{Now, Parent, Progress, Publish, Publisher};
use crate::status::{Child, Observation};
use crate::testing::yaml;

/// How long a package's pods take to start.
const START: Duration = Duration::from_secs(2);
/// How long the pods of a package named `crash...` stay up. Those of one named `bad...` never start.
const UPTIME: Duration = Duration::from_secs(20);

pub(super) struct SimulatedParent {
    pub object: Value,
    pub spec: ParentSpec,
    pub status: Status,
    /// The package that is applied, and since when.
    pub runs: (String, Timestamp),
    /// It is not healthy, whatever it runs.
    pub is_broken: bool,
    /// The index in `Fleet::statuses` of what its shard last saw.
    seen: usize,
}

impl SimulatedParent {
    fn member(&self) -> Member {
        Member::new(&self.object, &self.spec, &self.status)
    }

    fn is_healthy(&self, now: Timestamp) -> bool {
        let (package, since) = &self.runs;
        let has_crashed = package.starts_with("crash") && now >= *since + UPTIME;
        !self.is_broken && !package.starts_with("bad") && now >= *since + START && !has_crashed
    }
}

pub(super) struct Fleet {
    pub spec: RolloutSpec,
    /// Every status that the bundle has had.
    statuses: Vec<RolloutStatus>,
    pub parents: Vec<SimulatedParent>,
    /// The package in the source. Empty if it has none.
    pub offered: String,
    pub approvals: String,
    pub retry: Option<String>,
    pub abort: Option<String>,
    pub now: Timestamp,
}

fn offers(package: &str) -> Offers {
    let offer = (!package.is_empty()).then(|| (Offers::ANY_CHANNEL.to_owned(), package.to_owned()));
    Offers { revisions: offer.into_iter().collect(), ..<_>::default() }
}

impl Fleet {
    /// One parent for each letter of `tiers`, which is its label `tier`. All are Ready on the package `v1`.
    pub fn new(spec: &str, tiers: &str) -> Self {
        let mut fleet = Self {
            spec: decode(&yaml(spec)).unwrap(),
            statuses: vec![RolloutStatus { to: "v1".to_owned(), to_offers: offers("v1"), ..<_>::default() }],
            parents: Vec::new(),
            offered: "v1".to_owned(),
            approvals: String::new(),
            retry: None,
            abort: None,
            now: Timestamp::UNIX_EPOCH,
        };
        tiers.chars().for_each(|tier| fleet.add(tier));
        fleet.run(3);
        fleet
    }

    pub fn add(&mut self, tier: char) {
        let name = format!("p{:02}", self.parents.len());
        let metadata = json!({"namespace": "n", "name": name, "generation": 1, "labels": {"tier": tier}});
        self.parents.push(SimulatedParent {
            object: json!({"apiVersion": "rollcall.dev/v1alpha1", "kind": "AddonRelease", "metadata": metadata}),
            spec: ParentSpec::default(),
            status: Status::default(),
            runs: (String::new(), self.now),
            is_broken: false,
            seen: self.statuses.len() - 1,
        });
    }

    pub fn status(&self) -> &RolloutStatus {
        self.statuses.last().unwrap()
    }

    /// With no lag and no fault.
    pub fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
            self.advance(&self.members());
            (0..self.parents.len()).for_each(|at| self.reconcile(at, self.statuses.len() - 1, true));
        }
    }

    fn members(&self) -> Vec<Member> {
        self.parents.iter().map(SimulatedParent::member).collect()
    }

    /// The bundle's status is replaced only by a writer that has read it, but the parents' may be stale.
    fn advance(&mut self, members: &[Member]) {
        let requests =
            Requests { approvals: &self.approvals, retry: self.retry.as_deref(), abort: self.abort.as_deref() };
        let (offered, members) = (Some((self.offered.as_str(), offers(&self.offered))), Vec::from_iter(members));
        let cause = &|_: &Member| "broken".to_owned();
        let next = advance(&self.spec, self.status().clone(), offered, &members, requests, cause, self.now).status;
        if next != *self.status() {
            self.statuses.push(next);
        }
    }

    fn reconcile(&mut self, at: usize, seen: usize, reports: bool) {
        let (simulated, now) = (&mut self.parents[at], self.now);
        simulated.seen = simulated.seen.max(seen);
        let (rollout, member) =
            (Rollout { spec: &self.spec, status: &self.statuses[simulated.seen] }, simulated.member());
        let package = rollout.revision_for(&member).unwrap();
        if package != simulated.runs.0 && !simulated.spec.settings.suspend {
            simulated.runs = (package.to_owned(), now);
        }
        let is_healthy = simulated.is_healthy(now) && package == simulated.runs.0;
        let verdict = Verdict::new(if is_healthy { Health::Current } else { Health::InProgress }, "", "");
        let child = Child::applied(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}}), verdict);
        let mut parent = Parent::new(simulated.object.clone(), simulated.spec.clone(), <_>::default());
        parent.status = simulated.status.clone();
        let observation =
            Observation { revision: package.to_owned(), ..Observation::new(parent.generation(), vec![child]) };
        let rolled_back_with = rollout.takes_back(&member).then_some("inputs");
        let progress = Progress { rollout: Some((rollout, &member)), rolled_back_with, ..<_>::default() };
        let now = Now { instant: Instant::now(), timestamp: now };
        match Publisher::default().decide(&parent, observation, &progress, true, &mut <_>::default(), now) {
            Publish::Write(status) if reports => simulated.status = *status,
            _ => {}
        }
    }
}

/// Checks a parent's move to the change under way.
fn check_move(fleet: &Fleet, at: usize, limit: usize) -> Result<(), String> {
    let (moved, status) = (&fleet.parents[at], &fleet.statuses[fleet.parents[at].seen]);
    let stage_of = |parent: &SimulatedParent| fleet.spec.stage_of(&parent.member().labels);
    let (package, stage) = (&moved.runs.0, stage_of(moved));
    // Going back is not staged, and a shard that lags may still be at a change that has been replaced.
    let is_latest = (&status.to, status.retries) == (&fleet.status().to, fleet.status().retries);
    if *package != status.to || !is_latest || fleet.status().phase == RolloutPhase::RolledBack || moved.is_broken {
        return Ok(());
    }
    let counted = || fleet.parents.iter().filter(|parent| !parent.is_broken);
    if stage > 0 && !package.starts_with("good") {
        return Err(format!("{package} got past the canaries"));
    }
    if counted().any(|other| stage_of(other) < stage && !(other.runs.0 == *package && other.is_healthy(fleet.now))) {
        return Err(format!("stage {stage} began before the earlier ones were Ready"));
    }
    let is_moving = |other: &&SimulatedParent| other.runs.0 == *package && !other.is_healthy(fleet.now);
    if stage == 1 && counted().filter(|other| stage_of(other) == 1).filter(is_moving).count() > limit {
        return Err(format!("more than {limit} moved at once"));
    }
    if stage == 2 && !fleet.approvals.contains(&format!("rest@{package}")) {
        return Err("the last stage began with no approval".to_owned());
    }
    Ok(())
}

/// `forgets_positions` is a mistake that the simulation must find. It shows only if a stage needs no Ready parent.
fn play(seed: u64, forgets_positions: bool) -> Result<(), String> {
    let rng = &mut fastrand::Rng::with_seed(seed);
    let (limit, policy) = (rng.usize(1..3), rng.choice(["Halt", "Rollback"]).unwrap());
    let spec = format!(
        "{{deadline: 40s, onFailure: {policy}, stages: [
            {{name: canary, selector: {{matchLabels: {{tier: a}}}}, soak: 40s}},
            {{name: some, selector: {{matchLabels: {{tier: b}}}}, maxConcurrent: {limit}}},
            {{name: rest, approval: true}}]}}"
    );
    let fleet = &mut Fleet::new(&spec, "bacbbab");
    fleet.parents[0].is_broken = rng.bool();
    fleet.run(1);
    let mut stale = fleet.members();
    for step in 0..90 {
        fleet.now += Duration::from_secs(1 + u64::from(step % 2 == 0));
        match rng.u8(..60) {
            _ if step == 0 => fleet.offered = format!("{}0", rng.choice(["good", "bad", "crash"]).unwrap()),
            0 => fleet.offered = format!("{}{step}", rng.choice(["good", "good", "bad", "crash"]).unwrap()),
            1 if rng.bool() => fleet.abort = Some(step.to_string()),
            2 | 3 => fleet.retry = Some(step.to_string()),
            4..12 => fleet.approvals += &format!(",rest@{}", fleet.offered),
            _ => {}
        }
        if forgets_positions {
            fleet.approvals += &format!(",skip:canary@{}", fleet.offered);
        }
        let (before, has_request) =
            (fleet.status().clone(), fleet.retry.as_ref() != Some(&fleet.status().last_handled_retry));
        if rng.bool() {
            fleet.advance(&stale);
        }
        stale = fleet.members();
        let after = fleet.status();
        if before.phase.is_stopped()
            && !after.phase.is_stopped()
            && before.to == after.to
            && !(has_request && fleet.retry.is_some())
        {
            return Err("a stopped rollout went on by itself".to_owned());
        }
        for at in 0..fleet.parents.len() {
            let (ran, latest) = (fleet.parents[at].runs.0.clone(), fleet.statuses.len() - 1);
            if forgets_positions && fleet.parents[at].runs.0 != fleet.offered {
                fleet.parents[at].status.rollout = None;
            }
            // Every few steps all catch up, since no rollout can be safe with a shard that never reports.
            let lags = step % 3 != 0 && rng.bool();
            fleet.reconcile(at, latest - usize::from(lags).min(latest), !lags);
            if fleet.parents[at].runs.0 != ran {
                check_move(fleet, at, limit)?;
            }
        }
    }
    (fleet.offered, fleet.approvals) = ("good at last".to_owned(), "rest@good at last".to_owned());
    fleet.run(75);
    let is_done =
        fleet.status().phase == RolloutPhase::Done && fleet.parents.iter().all(|it| it.runs.0 == fleet.offered);
    is_done.then_some(()).ok_or_else(|| format!("the fix did not reach all: {:?}", fleet.status()))
}

#[test]
fn the_guarantees_hold_under_lag_kills_and_bad_changes() {
    let runs = std::env::var("ROLLCALL_SIMULATION_RUNS").map_or(200, |runs| runs.parse().unwrap());
    (0..runs).for_each(|seed| assert_eq!(play(seed, false), Ok(()), "seed {seed}"));
}

#[test]
fn it_finds_a_broken_canary_that_no_longer_counts() {
    let violation = (0..500).find_map(|seed| play(seed, true).err()).unwrap();
    assert!(violation.contains("got past the canaries") || violation.contains("began before"), "{violation}");
}
