//! A seeded simulation of the core, with no I/O.
//!
//! Two parents are installed: `app`, which has waves and depends on `base`. Then their specs, bundles and values change
//! at random, others edit and delete their children, requests fail or lose their answers, watch events come late or
//! twice, and the controller is killed at any step. [`oracle`] checks every write. At last the faults stop, and both
//! parents must become Ready. `ROLLCALL_SIMULATION_RUNS` sets the number of seeds.

mod api_server;
mod bounds;
mod controller;
mod oracle;
mod package;
mod reconciler;
mod run;
mod world;

use controller::Bug;
use run::Run;

/// The first seed that breaks a guarantee, and how.
fn first_violation(seeds: u64, bug: Option<Bug>) -> Option<(u64, String)> {
    const THREADS: u64 = 2;
    let search = |offset| {
        let mut own_seeds = (offset..seeds).step_by(THREADS as usize);
        own_seeds.find_map(|seed| Some((seed, Run::new(seed, bug).play().err()?)))
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..THREADS).map(|offset| scope.spawn(move || search(offset))));
        threads.into_iter().filter_map(|thread| thread.join().unwrap()).min()
    })
}

#[test]
fn the_guarantees_hold_under_any_faults() {
    let runs = std::env::var("ROLLCALL_SIMULATION_RUNS").map_or(2000, |runs| runs.parse().unwrap());
    if let Some((seed, violation)) = first_violation(runs, None) {
        panic!("seed {seed}: {violation}");
    }
}

#[test]
fn it_finds_the_bugs_that_it_is_there_to_find() {
    for (bug, expected) in [
        (Bug::StatusVouchesForValues, "out of order"),
        (Bug::LoadingBundleOffersOldRevision, "before its dependency"),
        (Bug::FailedReadIsAnAnswer, "did not become Ready"),
        (Bug::HookProgressIsNotStored, "ran twice"),
    ] {
        let (_, violation) = first_violation(2000, Some(bug)).unwrap_or_else(|| panic!("{bug:?} was not found"));
        assert!(violation.contains(expected), "{bug:?}: {violation}");
    }
}
