//! One change to a fleet, all at once and in three stages.

use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::cluster::{Cluster, in_parallel};
use crate::install::{self, BUNDLE, Fleet};
use crate::requests;
use crate::table::{self, compare, median};
use crate::workload::{self, BUNDLES, NAMESPACE, PARENT, object, parent_name, releases};

/// The two ways take turns on one fleet, so that neither gets a quieter machine.
const ROUNDS: usize = 3;

fn tier(index: usize) -> &'static str {
    match index % 100 {
        0 => "canary",
        1..20 => "early",
        _ => "rest",
    }
}

pub async fn measure(parents: usize) -> Result<()> {
    eprintln!("Creating {parents} parents on a fresh control plane...");
    let cluster = Cluster::start().await?;
    publish(&cluster, 0, false).await?;
    in_parallel(parents, async |index| {
        let spec = json!({"spec": {"bundle": BUNDLE}});
        let mut parent = object("rollcall.dev/v1alpha1", "AddonRelease", &parent_name(index), spec);
        parent["metadata"]["labels"] = json!({"tier": tier(index)});
        cluster.apply(&releases(NAMESPACE), &parent).await
    })
    .await?;
    let (mut fleet, _) = install::rollcall(cluster, parents).await?;

    let (mut seconds, mut requests) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
    for edition in 1..=2 * ROUNDS {
        let is_staged = edition % 2 == 0;
        eprintln!("Upgrading {}...", if is_staged { "in stages" } else { "all at once" });
        let (time, count) = upgrade(&mut fleet, edition as u32, is_staged).await?;
        seconds[usize::from(is_staged)].push(time);
        requests[usize::from(is_staged)].push(count as f64 / parents as f64);
    }
    let ([at_once, staged], [requests_at_once, requests_staged]) = (seconds.map(median), requests.map(median));
    let rows = [
        compare("Time until all are Ready on it, s", at_once, staged, "ratio at most 1.3"),
        compare("Requests per parent", requests_at_once, requests_staged, ""),
    ];
    let title = format!("A change to {parents} parents, median of {ROUNDS}");
    table::print(&title, "Figure | All at once | In three stages | Ratio | Target", rows);
    println!("\nThe stages have 1%, 19% and 80% of the parents, with no soak. The last moves 25% at a time.");
    Ok(())
}

/// The seconds and the requests.
async fn upgrade(fleet: &mut Fleet, edition: u32, is_staged: bool) -> Result<(f64, usize)> {
    let Fleet { controller, roster, cluster, parents } = fleet;
    publish(cluster, edition - 1, is_staged).await?;
    cluster.until_quiet(controller).await?;
    let old = roster.get(&parent_name(0)).context("the first parent is gone")?.revision;
    let before = requests::of(cluster, "rollcall")?.len();
    let start = Instant::now();
    publish(cluster, edition, is_staged).await?;
    let end = roster.until_all(*parents, |seen| seen.ready && seen.revision != old).await?;
    cluster.until_quiet(controller).await?;
    Ok(((end - start).as_secs_f64(), requests::of(cluster, "rollcall")?.len() - before))
}

async fn publish(cluster: &Cluster, edition: u32, is_staged: bool) -> Result<()> {
    let stage = |tier: &str| json!({"name": tier, "selector": {"matchLabels": {"tier": tier}}});
    let mut spec = workload::bundle_spec(workload::templates(&workload::children(PARENT, edition)));
    if is_staged {
        let rest: Value = json!({"name": "rest", "maxConcurrent": "25%"});
        spec["rollout"] = json!({"stages": [stage("canary"), stage("early"), rest], "deadline": "10m"});
    }
    cluster.apply(BUNDLES, &object("rollcall.dev/v1alpha1", "AddonBundle", BUNDLE, json!({"spec": spec}))).await
}
