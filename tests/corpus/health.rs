//! Verdicts against those that Argo CD's and kstatus's contributors expect.

use rollcall::health::{Context, Health, Judge, judge};
use serde_json::Value;

use crate::support::command::{rollcall, run};

const NOW: &str = "2027-01-01T00:00:00Z";

/// Percentages of false ready, false alarm, false failure and agreement.
fn score(title: &str, judged: impl Fn(&Value) -> Health) -> [f64; 4] {
    let cases = super::cases("health/argo-cd.jsonl");
    let verdicts: Vec<_> = cases.iter().map(|case| (case["argo"].as_str().unwrap(), judged(case))).collect();
    let share = |labels: &[&str], counts: &dyn Fn(&str, Health) -> bool| {
        let among: Vec<_> = verdicts.iter().filter(|(label, _)| labels.contains(label)).collect();
        100.0 * among.iter().filter(|(label, health)| counts(label, *health)).count() as f64 / among.len() as f64
    };
    let figures = [
        share(&["Progressing", "Degraded"], &|_, health| health == Health::Current),
        share(&["Healthy"], &|_, health| health != Health::Current),
        share(&["Healthy", "Progressing"], &|_, health| health == Health::Failed),
        share(&["Healthy", "Progressing", "Degraded"], &|label, health| match health {
            Health::Current => label == "Healthy",
            Health::Failed => label == "Degraded",
            _ => label == "Progressing",
        }),
    ];
    let [ready, alarm, failure, agreement] = figures;
    println!(
        "{title}: false ready {ready:.1}%, false alarm {alarm:.1}%, false failure {failure:.1}%, agreement {agreement:.1}%"
    );
    figures
}

fn assert_scores(title: &str, judge: &Judge, limits: [f64; 4]) {
    let context = Context::at(NOW.parse().unwrap());
    let figures = score(title, |case| judge.judge(&case["object"], &context).health);
    assert!((0..3).all(|at| figures[at] <= limits[at]) && figures[3] >= limits[3], "{figures:?} misses {limits:?}");
}

#[test]
#[ignore = "needs the corpus"]
fn argo_cd_cases_with_shipped_rules() {
    assert_scores("Rollcall", &Judge::default(), [3.5, 2.6, 1.2, 93.0]);
}

#[test]
#[ignore = "needs the corpus"]
fn argo_cd_cases_without_shipped_rules() {
    assert_scores("Rollcall without shipped rules", &Judge::default().without_shipped_rules(), [9.5, 4.2, 1.4, 88.0]);
}

#[test]
#[ignore = "needs the corpus"]
fn every_printed_rule_gives_its_object_the_same_health() {
    let cases = [super::cases("health/argo-cd.jsonl"), super::cases("health/kstatus.jsonl")].concat();
    let objects: String = cases.iter().map(|case| format!("---\n{}\n", case["object"])).collect();
    for flags in [&[][..], &["--no-shipped-rules"]] {
        let output = run(rollcall(&["health", "-f", "-", "--explain", "-o", "json"]).args(flags), &objects);
        let rows: Vec<Value> = serde_json::from_str(&output.stdout).unwrap();
        assert_eq!(rows.len(), cases.len());
        for (case, row) in cases.iter().zip(&rows).filter(|(_, row)| row["health"] != "Terminating") {
            let rule = serde_json::from_value(row["explanation"]["rule"].clone()).unwrap_or_else(|_| panic!("{row}"));
            let health =
                Judge::with_rules(vec![rule]).judge(&case["object"], &Context::at(NOW.parse().unwrap())).health;
            let is_now_understood = row["health"] == "Unknown" && health == Health::InProgress;
            assert!(row["health"] == health.to_string() || is_now_understood, "{}: {health}: {row}", case["id"]);
        }
    }
}

/// Checks the scoring itself.
#[test]
#[ignore = "needs the corpus"]
fn kstatus_scores_its_known_figures() {
    let figures = score("kstatus", |case| serde_json::from_value(case["kstatus"].clone()).unwrap_or(Health::Unknown));
    assert_eq!(figures.map(|figure| format!("{figure:.1}")), ["68.8", "7.7", "0.2", "40.2"]);
}

#[test]
#[ignore = "needs the corpus"]
fn kstatus_cases_match_but_where_it_says_current_too_early() {
    let cases = super::cases("health/kstatus.jsonl");
    let differences: Vec<_> = (cases.iter())
        .filter_map(|case| {
            let health = judge(&case["object"], case["now"].as_str().unwrap_or(NOW).parse().unwrap()).health;
            let (id, expected) = (case["id"].as_str().unwrap(), case["kstatus"].as_str().unwrap());
            (health.to_string() != expected).then(|| format!("{id}: {health}, not {expected}"))
        })
        .collect();
    println!("{} of {} kstatus cases match", cases.len() - differences.len(), cases.len());
    assert_eq!(
        differences,
        [
            "Pod/podCompletedFail: Failed, not Current",
            "MyCR/crdNoStatus: Unknown, not Current",
            "Job/jobInProgress: InProgress, not Current",
            "Service/serviceLBok: InProgress, not Current",
        ]
    );
}
