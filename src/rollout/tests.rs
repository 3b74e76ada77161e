use super::simulation::Fleet;
use crate::api::history::RolloutPosition;
use crate::api::rollout::RolloutPhase::{self, *};

const CANARY: &str = "{name: canary, selector: {matchLabels: {tier: a}}, soak: 30s}";

fn fleet(rest: &str, settings: &str, tiers: &str) -> Fleet {
    Fleet::new(&format!("{{stages: [{CANARY}, {{name: rest, {rest}}}], deadline: 1m, {settings}}}"), tiers)
}

#[track_caller]
fn after(fleet: &mut Fleet, seconds: u64, phase: RolloutPhase, packages: &str) {
    fleet.run(seconds);
    let running = Vec::from_iter(fleet.parents.iter().map(|parent| parent.runs.0.as_str())).join(" ");
    assert_eq!((fleet.status().phase, running.as_str()), (phase, packages), "{:?}", fleet.status());
}

#[test]
fn a_change_soaks_awaits_its_approval_and_moves_a_few_at_a_time() {
    let fleet = &mut fleet("approval: true, maxConcurrent: 50%", "", "bbabb");
    (fleet.offered, fleet.approvals) = ("v2".into(), "rest@v0, canary@v2".into());
    after(fleet, 1, Progressing, "v1 v1 v2 v1 v1");
    after(fleet, 33, Soaking, "v1 v1 v2 v1 v1");
    after(fleet, 99, AwaitingApproval, "v1 v1 v2 v1 v1");
    fleet.approvals += ", rest@v2";
    after(fleet, 2, Progressing, "v2 v2 v2 v1 v1");
    after(fleet, 2, Progressing, "v2 v2 v2 v2 v2");
    after(fleet, 3, Done, "v2 v2 v2 v2 v2");
    assert_eq!((fleet.status().from.as_str(), fleet.status().stages[1].ready), ("v1", 4));
}

#[test]
fn a_canary_that_one_bad_change_has_broken_stops_the_next_too() {
    let fleet = &mut fleet("", "", "ab");
    fleet.offered = "bad1".into();
    after(fleet, 61, Progressing, "bad1 v1");
    after(fleet, 2, Halted, "bad1 v1");
    assert_eq!(fleet.status().message, "1 parent failed by stage canary\nn/p00: not Ready within 1m: broken");
    fleet.offered = "bad2".into();
    after(fleet, 99, Halted, "bad2 v1");
    fleet.retry = Some("1".into());
    after(fleet, 30, Progressing, "bad2 v1");
    after(fleet, 40, Halted, "bad2 v1");
    fleet.offered = "v2".into();
    after(fleet, 45, Done, "v2 v2");
}

#[test]
fn a_crash_in_the_soak_takes_the_change_back_and_new_parents_get_what_their_stage_has() {
    let fleet = &mut fleet("", "onFailure: Rollback", "ab");
    fleet.offered = "crash".into();
    after(fleet, 10, Soaking, "crash v1");
    fleet.add('a');
    fleet.add('b');
    after(fleet, 1, Soaking, "crash v1 crash v1");
    after(fleet, 12, RolledBack, "v1 v1 v1 v1");
    after(fleet, 99, RolledBack, "v1 v1 v1 v1");
    assert_eq!(fleet.status().failed, ["n/p00"]);
    fleet.offered = "v1".into();
    after(fleet, 1, Done, "v1 v1 v1 v1");
}

#[test]
fn parents_that_were_not_ready_or_are_suspended_count_neither_way() {
    let fleet = &mut fleet("", "", "aaab");
    (fleet.parents[0].is_broken, fleet.parents[1].spec.settings.suspend) = (true, true);
    fleet.run(1);
    fleet.offered = "v2".into();
    after(fleet, 45, Done, "v2 v1 v2 v2");
}

#[test]
fn failures_up_to_the_limit_let_the_rollout_go_on() {
    for (allowed, phase, packages) in [(1, Halted, "v2 v2 v2 v1"), (2, Done, "v2 v2 v2 v2")] {
        let fleet = &mut fleet("", &format!("maxFailures: {allowed}"), "aaab");
        fleet.offered = "v2".into();
        fleet.run(10);
        (fleet.parents[0].is_broken, fleet.parents[1].is_broken) = (true, true);
        after(fleet, 99, phase, packages);
        assert_eq!(fleet.status().failed, ["n/p00", "n/p01"]);
    }
}

#[test]
fn a_newer_change_leaves_those_that_moved_where_they_are_until_their_turn() {
    let fleet = &mut fleet("maxConcurrent: 1", "", "abbb");
    fleet.offered = "v2".into();
    after(fleet, 36, Progressing, "v2 v2 v1 v1");
    fleet.offered = "v3".into();
    after(fleet, 10, Soaking, "v3 v2 v1 v1");
    fleet.abort = Some("1".into());
    after(fleet, 9, RolledBack, "v1 v1 v1 v1");
    fleet.retry = Some("1".into());
    after(fleet, 60, Done, "v3 v3 v3 v3");
}

#[test]
fn a_stage_with_no_parent_ready_on_the_change_waits_until_it_is_skipped() {
    type Change = fn(&mut Fleet);
    let ways: [(&str, Change); 4] = [
        ("", |fleet| fleet.parents[0].spec.settings.suspend = true),
        ("", |fleet| fleet.parents[0].object["metadata"]["labels"]["tier"] = "b".into()),
        ("", |fleet| drop(fleet.parents.remove(0))),
        ("maxFailures: 1", |_| {}),
    ];
    for (settings, lose_the_canary) in ways {
        let fleet = &mut fleet("", settings, "ab");
        fleet.offered = "bad".into();
        fleet.run(5);
        lose_the_canary(fleet);
        fleet.approvals = "canary@bad, skip:canary@v1".into();
        fleet.run(200);
        assert!(fleet.status().message.starts_with("no parent of stage canary is Ready"), "{:?}", fleet.status());
        assert_eq!(fleet.parents.last().unwrap().runs.0, "v1");
        fleet.approvals = "skip:canary@bad".into();
        fleet.run(2);
        assert_eq!(fleet.parents.last().unwrap().runs.0, "bad");
    }
}

#[test]
fn a_canary_that_was_not_ready_lets_only_a_good_change_through() {
    for (package, phase, packages) in [("bad", Progressing, "bad v1"), ("v2", Done, "v2 v2")] {
        let fleet = &mut fleet("", "", "ab");
        fleet.parents[0].is_broken = true;
        fleet.run(1);
        fleet.offered = package.into();
        fleet.run(1);
        fleet.parents[0].is_broken = false;
        after(fleet, 99, phase, packages);
    }
}

#[test]
fn a_channel_that_leaves_the_source_and_comes_back_changed_is_staged() {
    let fleet = &mut fleet("", "", "ab");
    fleet.offered = String::new();
    after(fleet, 5, Done, "v1 v1");
    fleet.offered = "bad".into();
    after(fleet, 99, Halted, "bad v1");
}

#[test]
fn a_position_in_another_rollout_of_the_same_number_is_ignored() {
    let [mut other, mut fleet] = [(); 2].map(|()| fleet("", "", "ab"));
    other.offered = "v9".into();
    after(&mut other, 45, Done, "v9 v9");
    let stale = other.parents[1].status.rollout.clone().unwrap();
    fleet.parents[1].status.rollout = Some(RolloutPosition { from: "v8".into(), ..stale });
    fleet.offered = "v2".into();
    after(&mut fleet, 5, Soaking, "v2 v1");
}
