//! The ways in which operators at large write a status, with and without their CRDs.

use serde_json::{Value, json};

use super::tests::conditions;
use crate::health::Health::{self, *};
use crate::health::tests::{now, object};
use crate::health::{Context, CrdHints, Judge};
use crate::testing::yaml;

fn health(fields: &str, crd: Option<&CrdHints>) -> Health {
    Judge::default().judge_with_crd(&object("example.com/v1 Widget", fields), &Context::at(now()), crd).health
}

#[track_caller]
fn check(rows: &[(&str, Health)], crd: Option<&CrdHints>) {
    let wrong: Vec<_> = (rows.iter().map(|(fields, expected)| (fields, expected, health(fields, crd))))
        .filter(|(_, expected, found)| *expected != found)
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn with(short: &str) -> String {
    format!("status: {{{}}}", conditions(short))
}

#[test]
fn a_controller_that_has_only_begun_is_not_ready() {
    check(
        &[
            (&with("Synced=True"), InProgress),
            (&with("Synced=True/ReconcileSuccess"), InProgress),
            (&format!("spec: {{forProvider: {{}}}}, {}", with("Synced=True/Done")), InProgress),
            (&with("Synced=True/ReconcileSuccess; Ready=True"), Current),
            (&with("Synced=True/ReconcileSuccess; Healthy=True"), Current),
            (&format!("status: {{id: 7, {}}}", conditions("Synced=True")), Current),
            ("status: {observedGeneration: 2, conditions: []}", InProgress),
            ("status: {observedGeneration: 2, conditions: [], phase: Running}", Current),
            ("status: {observedGeneration: 2}", Current),
        ],
        None,
    );
}

#[test]
fn unfamiliar_conditions_count_only_when_nothing_else_does() {
    check(
        &[
            (&with("Flavour=False/Bland"), InProgress),
            (
                "status: {conditions: [{type: Flavour, status: 'False', lastTransitionTime: '2026-01-01T11:00:00Z'}]}",
                InProgress,
            ),
            (&with("Flavour=Unknown//not tasted"), InProgress),
            (&with("Active=False/Bland"), InProgress),
            (&with("Flavour=True"), Unknown),
            (&with("Flavour=False/Bland; DatabaseReady=True"), Current),
            (&with("Flavour=False/AsExpected"), Current),
            (&with("RestartRequired=False; Paused=False; Degraded=False"), Current),
        ],
        None,
    );
}

#[test]
fn a_conditions_name_is_read_as_its_author_meant_it() {
    check(
        &[
            (&with("Available=True; UpgradeAvailable=False"), Current),
            (&with("Ready=True; Synced=Unknown; Creating=True/Created"), Current),
            (&with("Available=Unknown; Accepted=True"), InProgress),
            (&with("initializing=True; ready=True"), Current),
            (&with("ready=True; initializing=True"), InProgress),
            (&with("Health=True"), Current),
            (&with("Ready=False/DeploymentNotFound/it is being created"), InProgress),
            ("status: {conditions: [{type: Ready, state: 'False'}]}", InProgress),
            ("status: {conditions: [{status: Pending}, {status: Failed}]}", Failed),
            ("status: {conditions: [{status: Failed}, {status: Running}]}", Current),
            (&with("LoadBalancingConfigured=True"), Current),
            (&with("Available=True; FaultTolerant=True"), Current),
            (&with("Available=True; BackupReady=False//backups are disabled"), Current),
            (&with("WidgetReady=True; BackupReady=False"), Current),
            (&with("Deployed=True; Irreconcilable=True"), Failed),
            (&with("Unreconciled=True"), InProgress),
            (&with("ACK.Recoverable=True"), Failed),
            (&format!("spec: {{hibernate: true}}, {}", with("Ready=False/Hibernated")), Current),
            (&with("Ready=False/Hibernated"), InProgress),
            (&format!("spec: {{replicas: 0}}, {}", with("Available=False")), Current),
        ],
        None,
    );
}

#[test]
fn a_good_state_does_not_cover_a_part_that_is_not_done() {
    check(
        &[
            ("status: {phase: Ready, storage: {health: HEALTH_WARN}}", InProgress),
            ("status: {phase: Ready, plan: {state: Blocked}}", InProgress),
            ("status: {phase: Ready, shards: [{state: Ready}, {state: InProgress}]}", InProgress),
            ("status: {phase: Ready, upgradeStatus: InProgress}", InProgress),
            ("status: {phase: Ready, targets: [{applied: true}, {applied: false}]}", InProgress),
            ("status: {phase: Ready, currentVersion: '1.2', targetVersion: '1.3'}", InProgress),
            ("status: {phase: Ready, currentVersion: 1.3.1, targetVersion: v1.3}", Current),
            ("status: {phase: Ready, backup: {state: InProgress}, lastRun: {state: Pending}}", Current),
            (
                "status: {phase: Ready, upgradeStatus: NotStarted, proxy: {state: NotInstalled}, ui: {ready: false}}",
                Current,
            ),
            ("status: {phase: Ready, addons: [{enabled: false, ready: false}]}", Current),
            ("status: {phase: Ready, metrics: {state: Unknown}, tls: {state: Disabled}}", Current),
            (&format!("status: {{plan: {{state: Pending}}, {}}}", conditions("Ready=True")), Current),
        ],
        None,
    );
}

#[test]
fn flags_counts_and_messages() {
    check(
        &[
            ("status: {phase: Running, notReady: true}", InProgress),
            ("status: {phase: Running, hasErrors: true}", Failed),
            ("status: {phase: Running, syncFailed: true}", Failed),
            ("status: {phase: Running, blocked: true}", InProgress),
            ("status: {phase: Running, upgradeInProgress: true}", InProgress),
            ("status: {phase: Running, notReady: false, failOnError: true, autoScaling: true}", Current),
            ("spec: {}, status: {availableReplicas: 0, url: u}", InProgress),
            ("spec: {size: 3}, status: {phase: Running, replicas: 0, availableReplicas: 0}", InProgress),
            ("spec: {server: {replicas: 2}}, status: {phase: Running, availableReplicas: 0}", InProgress),
            (
                &format!("spec: {{replicas: 2}}, status: {{availableReplicas: 0, {}}}", conditions("Ready=True")),
                InProgress,
            ),
            ("spec: {replicas: 0}, status: {availableReplicas: 0}", Current),
            ("spec: {}, status: {desiredReplicas: 0, availableReplicas: 0}", Current),
            ("status: {message: '3 succeeded, 0 failed'}", Current),
            ("status: {message: 'applied: 3, errors: 0'}", Current),
            ("status: {message: 'finished with 0 failed pods and zero errors'}", Current),
            ("status: {error: no errors}", Current),
            ("status: {message: '0 succeeded, 10 failed'}", Failed),
            ("status: {message: 'task 0 failed'}", Failed),
            ("status: {message: 'db-0 failed'}", Failed),
            ("status: {message: 'failed: 0/3 nodes fit'}", Failed),
            ("status: {phase: RolledBack}", Failed),
            ("status: {phase: UPDATE_ROLLBACK_COMPLETE}", Failed),
            ("status: {phase: createfailed}", Failed),
            ("status: {phase: ApprovalRequired}", InProgress),
            ("status: {progress: 45%}", InProgress),
            ("status: {members: {ready: [a], unready: [b]}}", InProgress),
            ("spec: {replicas: 2}, status: {phase: Running, readyReplicas: 2, upToDateReplicas: 1}", InProgress),
            ("status: {phase: Watching}", Current),
        ],
        None,
    );
}

fn crd(columns: &[(&str, &str)], status: &str) -> Value {
    let columns: Vec<_> =
        columns.iter().map(|(name, path)| json!({"name": name, "type": "string", "jsonPath": path})).collect();
    let schema = json!({"openAPIV3Schema": {"properties": {"status": {"properties": yaml(status)}}}});
    let versions = json!([{"name": "v1", "additionalPrinterColumns": columns, "schema": schema}, {"name": "v2"}]);
    json!({"spec": {"group": "example.com", "names": {"kind": "Widget"}, "versions": versions}})
}

/// Each row has the health without the CRD, and with it.
#[track_caller]
fn check_with_crd(columns: &[(&str, &str)], schema: &str, rows: &[(&str, Health, Health)]) {
    check(&rows.iter().map(|row| (row.0, row.1)).collect::<Vec<_>>(), None);
    let hints = CrdHints::from_crd(&crd(columns, schema), "v1");
    check(&rows.iter().map(|row| (row.0, row.2)).collect::<Vec<_>>(), hints.as_ref());
}

#[test]
fn printer_columns_say_which_field_is_the_health() {
    let ready = [("Ready", ".status.conditions[?(@.type==\"Ready\")].status")];
    check_with_crd(
        &ready,
        "{}",
        &[(&with("Launched=True"), Current, InProgress), ("status: {id: a}", Current, InProgress)],
    );
    let synced = [("Synced", ".status.conditions[?(@.type == 'Synced')].status")];
    check_with_crd(&synced, "{}", &[(&with("Synced=True/ReconcileSuccess"), InProgress, Current)]);
    let flavour = [("Flavour", ".status.conditions[?(@.type=='Flavour')].status")];
    check_with_crd(
        &flavour,
        "{}",
        &[(&with("Flavour=True"), Unknown, Current), (&with("Flavour=False; CacheReady=True"), Current, InProgress)],
    );
    check_with_crd(
        &[("Status", ".status.engine.mode"), ("Note", ".status.note")],
        "{}",
        &[
            ("status: {engine: {mode: Crashed}}", Current, Failed),
            ("status: {engine: {mode: Running}, note: Failed}", Current, Current),
            ("status: {id: a}", Current, InProgress),
        ],
    );
}

#[test]
fn enums_say_which_states_exist() {
    let phases = |values| format!("{{phase: {{enum: [{values}]}}}}");
    check_with_crd(&[], &phases("Pending, Humming, Failed"), &[("status: {phase: Humming}", InProgress, Current)]);
    check_with_crd(&[], &phases("Pending, Purple, Failed"), &[("status: {phase: Purple}", Unknown, Current)]);
    check_with_crd(&[], &phases("Creating, Failed"), &[("status: {phase: Creating}", InProgress, InProgress)]);
    check_with_crd(
        &[],
        &phases("Created, Purple, Ready"),
        &[("status: {phase: Created}", Current, InProgress), ("status: {phase: Purple}", Unknown, InProgress)],
    );
    let finishing = "{phase: {enum: [Running, Succeeded]}, completionTime: {type: string}}";
    check_with_crd(&[], finishing, &[("status: {phase: Running}", Current, InProgress)]);
}

#[test]
fn hints_are_of_one_kind_and_version() {
    let crds = [crd(&[], "{}")];
    let declares = |kind| CrdHints::for_object(&object(kind, ""), &crds).map(|hints| hints.declares_status);
    assert_eq!(declares("example.com/v1 Widget"), Some(true));
    assert_eq!(declares("example.com/v2 Widget"), Some(false));
    assert_eq!(["example.com/v3 Widget", "example.org/v1 Widget", "example.com/v1 Gadget"].map(declares), [None; 3]);
    assert_eq!(health("", CrdHints::from_crd(&crds[0], "v2").as_ref()), Current);
}
