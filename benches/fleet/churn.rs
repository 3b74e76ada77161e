//! Whether memory, watches and stored state stay flat while parents, bundles and kinds come and go, each under a new name.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::cluster::{Cluster, PATIENCE};
use crate::process::Controller;
use crate::roster::Roster;
use crate::table::{self, figure, row};
use crate::workload::{self, BUNDLES, CRDS, CUSTOM_API, NAMESPACE, PARENT, object, releases};

const STATE: &str = "/api/v1/namespaces/rollcall-system/secrets";
const ROUND: Duration = Duration::from_secs(5);
const PARENTS_PER_ROUND: usize = 3;
/// A new CRD is dear to the API server, so most rounds do without.
const ROUNDS_PER_NEW_KIND: usize = 6;

pub async fn measure(minutes: u64) -> Result<()> {
    let cluster = Cluster::start_with_node().await?;
    let controller = Controller::start(&cluster.sandbox).await?;
    let mut roster = Roster::start(&cluster, &releases(NAMESPACE)).await?;
    eprintln!("Churning for {minutes} min...");
    let (start, length) = (Instant::now(), Duration::from_secs(60 * minutes));
    let (mut samples, mut most_kinds, mut pace) = (Vec::new(), 0.0_f64, interval(ROUND));
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    pace.tick().await;
    while start.elapsed() < length {
        let began = start.elapsed();
        round(&cluster, &mut roster, samples.len()).await?;
        let stored = cluster.get(STATE).await?["items"].as_array().map_or(0, Vec::len);
        samples.push((began, [controller.anonymous_mib()?, cluster.open_watches().await?, stored as f64]));
        most_kinds = most_kinds.max(watched_kinds(&controller).await?);
        pace.tick().await;
    }
    let ended = Instant::now();
    while watched_kinds(&controller).await? > 0.0 && ended.elapsed() < PATIENCE {
        sleep(Duration::from_secs(1)).await;
    }

    // The mean over one of so many equal parts of the run.
    let mean = |part: u32, parts: u32, column: usize| {
        let span = length * part / parts..length * (part + 1) / parts;
        let within: Vec<_> = samples.iter().filter(|(at, _)| span.contains(at)).map(|(_, row)| row[column]).collect();
        within.iter().sum::<f64>() / within.len() as f64
    };
    let rows = (0..6).map(|sixth| {
        let [memory, watches, stored] = [0, 1, 2].map(|column| figure(mean(sixth, 6, column)));
        row![sixth + 1, memory, watches, stored]
    });
    table::print(
        "Means after a round",
        "Sixth of the run | Anonymous memory, MiB | Watches of all clients | Secrets of stored state",
        rows,
    );
    let mean = |part, parts| mean(part, parts, 0);
    let rows = [
        row!["Bundles created, upgraded and deleted", samples.len(), ""],
        row!["Their parents, of which one in each bundle broke", samples.len() * PARENTS_PER_ROUND, ""],
        row!["Mean anonymous memory in the second third, MiB", figure(mean(1, 3)), ""],
        row!["Mean anonymous memory in the last third, MiB", figure(mean(2, 3)), ""],
        row!["Growth, %", figure(100.0 * (mean(2, 3) / mean(1, 3) - 1.0)), "flat"],
        row!["Most kinds watched after a round", most_kinds, ""],
        row!["Kinds watched at the end", watched_kinds(&controller).await?, "0"],
    ];
    table::print(&format!("Churn for {minutes} min"), "Figure | Rollcall | Target", rows);
    Ok(())
}

async fn watched_kinds(controller: &Controller) -> Result<f64> {
    controller.metric("rollcall_watched_kinds").await?.context("no count of watched kinds")
}

/// One bundle's whole life.
async fn round(cluster: &Cluster, roster: &mut Roster, number: usize) -> Result<()> {
    let (crd, guest) = guest(cluster, number).await?;
    let bundle = format!("churn-{number}");
    let names: Vec<_> = (0..PARENTS_PER_ROUND).map(|index| format!("{bundle}-{index}")).collect();
    let web = workload::deployment(PARENT, 1, "nginx:{{ values.tag }}");
    let children = |edition| [workload::config_map(PARENT, edition), web.clone(), guest.clone()];
    let spec = |tag: &str| json!({"bundle": bundle, "history": 3, "values": {"tag": tag}});

    workload::apply_bundle(cluster, &bundle, &children(1)).await?;
    for name in &names {
        workload::apply_parent(cluster, NAMESPACE, name, spec("stable")).await?;
    }
    roster.until_all(names.len(), |seen| seen.ready).await?;

    let old = roster.get(&names[0]).context("a parent is gone")?.revision;
    workload::apply_bundle(cluster, &bundle, &children(2)).await?;
    roster.until_all(names.len(), |seen| seen.ready && seen.revision != old).await?;

    // Naming the cause takes a look at the pods.
    workload::apply_parent(cluster, NAMESPACE, &names[0], spec("does-not-exist")).await?;
    roster.until(&names[0], |seen| seen.message.contains("ImagePull")).await?;

    for name in &names {
        cluster.delete(&format!("{}/{name}", releases(NAMESPACE))).await?;
    }
    roster.until_all(0, |_| true).await?;
    cluster.delete(&format!("{BUNDLES}/{bundle}")).await?;
    if let Some(crd) = crd {
        cluster.delete(&format!("{CRDS}/{crd}")).await?;
    }
    Ok(())
}

/// A child whose kind differs from the last round's, and its CRD if that was made for it.
async fn guest(cluster: &Cluster, number: usize) -> Result<(Option<String>, Value)> {
    if number.is_multiple_of(ROUNDS_PER_NEW_KIND) {
        let kind = format!("Guest{number}Item");
        let mut child = object(CUSTOM_API, &kind, PARENT, json!({"spec": {"size": 1}}));
        child["metadata"]["annotations"] = json!({"rollcall.dev/health": "exists"});
        return Ok((Some(workload::define_kind(cluster, &kind).await?), child));
    }
    let kinds = [("v1", "Secret"), ("v1", "ServiceAccount"), ("rbac.authorization.k8s.io/v1", "Role")];
    let (api_version, kind) = kinds[number % kinds.len()];
    Ok((None, object(api_version, kind, PARENT, json!({}))))
}
