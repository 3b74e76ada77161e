//! Draws a rollout: a line for each stage, and below them what it waits for or why it has stopped.

use std::time::Duration;

use anstyle::Style;
use jiff::Timestamp;

use crate::api::bundle::BundleStatus;
use crate::api::history::abbreviate;
use crate::api::rollout::{RolloutPhase, RolloutSpec, RolloutStatus, Stage, StageProgress};
use crate::api::{Condition, READY};
use crate::cli::output::{BAD, CAUTION, DIM, GOOD, STRONG, inert, paint};
use crate::cli::show::{cell, grid, span, wrap};
use crate::rollout::recorded;

const BAR_WIDTH: i64 = 12;

/// The change as people know it: by its commit or its artifact's digest, if it has one.
pub(super) fn change<'a>(bundle: &'a BundleStatus, status: &'a RolloutStatus) -> &'a str {
    let is_known = !bundle.source_revision.is_empty() && bundle.revision == status.to;
    if is_known { &bundle.source_revision } else { &status.to }
}

pub(super) fn draw(
    name: &str,
    spec: &RolloutSpec,
    bundle: &BundleStatus,
    now: Timestamp,
    width: Option<usize>,
) -> String {
    let status = &recorded(bundle);
    let style = match status.phase {
        RolloutPhase::Done => GOOD,
        phase if phase.is_stopped() => BAD,
        _ => CAUTION,
    };
    let title = paint(STRONG, cell(&format!("Rollout of {} in bundle {name}:", abbreviate(change(bundle, status)))));
    let mut out = format!("{title} {}\n\n", paint(style, format_args!("{:?}", status.phase)));

    let row = |stage: &Stage| {
        let progress = status.stages.iter().find(|it| it.name == stage.name).cloned().unwrap_or_default();
        let StageProgress { total, updated, ready, failed, .. } = progress;
        let counts = [format!("{updated}/{total}"), format!("{ready}/{total}"), failed.to_string()];
        let cells =
            [cell(&stage.name), bar(&progress)].into_iter().chain(counts).chain([state(stage, total, status, now)]);
        (cells.collect(), String::new())
    };
    let titles = ["STAGE", "PROGRESS", "UPDATED", "READY", "FAILED", "STATE"];
    out += &grid(&titles, &Vec::from_iter(spec.stages.iter().map(row)), width);

    let remarks = remarks(name, bundle, status);
    out += if remarks.is_empty() { "" } else { "\n" };
    for remark in inert(&remarks.join("\n")).replace('\t', " ").lines() {
        out += &(wrap(remark, width.map_or(usize::MAX, |width| width.saturating_sub(2))).join("\n  ") + "\n");
    }
    out
}

/// Ready parents, then failed ones, then those on their way, then those that wait. It holds no style, so that it can
/// be measured and cut like any text.
fn bar(&StageProgress { total, updated, ready, failed, .. }: &StageProgress) -> String {
    // Rounded down, so that it is full only when all are Ready. A failure is never rounded away.
    let cells = |parents: i64| parents.clamp(0, total.max(0)).saturating_mul(BAR_WIDTH) / total.max(1);
    let failed = cells(failed).max(i64::from(failed > 0));
    let ready = cells(ready).min(BAR_WIDTH - failed);
    let symbol = |at: i64| match at {
        _ if at < ready => '█',
        _ if at < ready + failed => '✗',
        _ if at < cells(updated) => '▒',
        _ => '░',
    };
    (0..BAR_WIDTH).map(symbol).collect()
}

fn state(stage: &Stage, parents: i64, status: &RolloutStatus, now: Timestamp) -> String {
    let is_present = stage.name == status.stage;
    let has_passed = status.passed.contains(&stage.name);
    let (style, word): (Style, &str) = match status.phase {
        // "Done" would hide a canary's selector that matches nothing.
        _ if parents == 0 => (DIM, "none to move"),
        RolloutPhase::RolledBack if is_present || has_passed => (BAD, "rolled back"),
        RolloutPhase::Done => (GOOD, "done"),
        _ if has_passed => (GOOD, "done"),
        RolloutPhase::Soaking if is_present => {
            let soaked = status.soaking_since.and_then(|since| Duration::try_from(now.duration_since(since)).ok());
            return format!("soaking, {} left", span(stage.soak().saturating_sub(soaked.unwrap_or_default())));
        }
        RolloutPhase::Halted if is_present => (BAD, "halted"),
        RolloutPhase::AwaitingApproval if is_present => return "needs approval".to_owned(),
        _ if is_present => (CAUTION, "moving"),
        phase if phase.is_stopped() => (DIM, "not reached"),
        _ => (DIM, "waiting"),
    };
    paint(style, word)
}

fn remarks(name: &str, bundle: &BundleStatus, status: &RolloutStatus) -> Vec<String> {
    let mut remarks = Vec::from_iter(status.message.lines().map(str::to_owned));
    let is_explained = |parent: &&String| remarks.iter().any(|line| line.starts_with(&format!("{parent}: ")));
    let others = Vec::from_iter(status.failed.iter().filter(|parent| !is_explained(parent)).map(String::as_str));
    if !others.is_empty() {
        remarks.push(format!("failed: {}", others.join(", ")));
    }
    if let Some(broken) = Condition::find(&bundle.conditions, READY).filter(|ready| !ready.is_true()) {
        remarks.push(format!("the bundle says {}: {}", broken.reason, broken.message));
    }
    remarks.extend(match status.phase {
        RolloutPhase::Halted => Some(format!("Fix the bundle, or run `rollcall rollout retry|abort {name}`.")),
        RolloutPhase::RolledBack => Some(format!("Fix the bundle, or run `rollcall rollout retry {name}`.")),
        RolloutPhase::Done if status.number == 0 => Some("No change has gone through these stages yet.".to_owned()),
        _ => None,
    });
    remarks
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::decode;
    use crate::testing::yaml;

    fn drawn(rollout: &str) -> String {
        let spec = decode(&yaml("stages: [{name: canary, soak: 10m}, {name: rest}]")).unwrap();
        let bundle = yaml(&format!("{{revision: r, sourceRevision: 52138e5c01ab99, rollout: {{to: r, {rollout}}}}}"));
        let shown = draw("shop", &spec, &decode(&bundle).unwrap(), Timestamp::from_second(60).unwrap(), Some(80));
        console::strip_ansi_codes(&shown).into_owned()
    }

    #[test]
    fn a_halt_shows_the_stage_the_parents_and_their_causes() {
        let shown = drawn(
            r#"phase: Halted, stage: canary, failed: [a/web, b/web], message: "2 parents failed\na/web: no image \e[2J",
            stages: [{name: canary, total: 6, updated: 5, ready: 2, failed: 2}, {name: rest, total: 190}]"#,
        );
        let expected = r"Rollout of 52138e5c01ab in bundle shop: Halted

STAGE    PROGRESS       UPDATED   READY   FAILED   STATE
canary   ████✗✗✗✗▒▒░░   5/6       2/6     2        halted
rest     ░░░░░░░░░░░░   0/190     0/190   0        not reached

2 parents failed
a/web: no image \u{1b}[2J
failed: b/web
Fix the bundle, or run `rollcall rollout retry|abort shop`.
";
        assert_eq!(shown, expected);
    }

    #[test]
    fn a_soak_counts_down_and_one_failure_in_many_is_seen() {
        let shown = drawn(
            "phase: Soaking, stage: canary, soakingSince: '1970-01-01T00:00:00Z',
            stages: [{name: canary, total: 100, updated: 100, ready: 99, failed: 1}]",
        );
        assert!(shown.contains("███████████✗   100/100   99/100   1        soaking, 9m left\n"), "{shown}");
        assert!(shown.ends_with("0/0       0/0      0        none to move\n"), "{shown}");
    }
}
