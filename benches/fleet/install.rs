//! A fleet's first install, by a bare client and by Rollcall.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;

use crate::ARGS;
use crate::cluster::{Cluster, in_parallel};
use crate::process::{Controller, cpu_seconds};
use crate::requests::{self, Tally};
use crate::roster::Roster;
use crate::table::{self, compare, figure, row};
use crate::workload::{self, NAMESPACE, PARENT, parent_name, releases};

pub const BUNDLE: &str = "app";
const SERVERS: [&str; 3] = ["kube-apiserver", "etcd", "kube-controller-manager"];

/// Time and CPU run until every parent is Ready. Requests and memory run on until the client is quiet.
pub struct Cost {
    pub seconds: f64,
    pub cpu: f64,
    /// In the order of [`SERVERS`].
    pub servers_cpu: Vec<f64>,
    /// Unknown for the floor, which shares a process with the measuring.
    pub peak_mib: Option<f64>,
    pub requests: Tally,
}

/// Parents that are all Ready, and their controller.
pub struct Fleet {
    pub controller: Controller,
    pub roster: Roster,
    pub cluster: Cluster,
    pub parents: usize,
}

/// A fresh control plane with the bundle and its parents, and no controller.
pub async fn prepare(parents: usize) -> Result<Cluster> {
    eprintln!("Creating {parents} parents on a fresh control plane...");
    let cluster = Cluster::start().await?;
    workload::apply_bundle(&cluster, BUNDLE, &workload::children(PARENT, 1)).await?;
    let spec = if ARGS.realistic { json!({"bundle": BUNDLE, "history": 10}) } else { json!({"bundle": BUNDLE}) };
    in_parallel(parents, async |index| {
        workload::apply_parent(&cluster, NAMESPACE, &parent_name(index), spec.clone()).await
    })
    .await?;
    Ok(cluster)
}

/// The least that any controller must do: ten applies and a status that says only Ready, with no read.
pub async fn floor(parents: usize) -> Result<Cost> {
    let install = async |cluster: &Cluster, name: String| {
        for child in workload::children(&name, 1) {
            workload::apply(cluster, &child).await?;
        }
        cluster.write_ready(&releases(NAMESPACE), &name, true).await
    };
    bare_client(parents, async |cluster| in_parallel(parents, async |at| install(cluster, parent_name(at)).await).await)
        .await
}

/// The cost of an install that this process makes itself.
pub async fn bare_client(parents: usize, install: impl AsyncFnOnce(&Cluster) -> Result<()>) -> Result<Cost> {
    let cluster = prepare(parents).await?;
    let mut roster = Roster::start(&cluster, &releases(NAMESPACE)).await?;
    eprintln!("Installing with a bare client...");
    let own_cpu = cpu_seconds(std::process::id())?;
    let meter = Meter::start(&cluster).await?;
    install(&cluster).await?;
    if ARGS.realistic {
        // The floor's Ready says nothing of the pods, so its time runs until they are up, as Rollcall's does.
        until_pods_run(&cluster, parents).await?;
    }
    let written = meter.start.elapsed().as_secs_f64();
    let (seconds, servers_cpu) = meter.until_ready(&cluster, &mut roster, parents).await?;
    let seconds = seconds.max(written);
    let cpu = cpu_seconds(std::process::id())? - own_cpu;
    let requests = Tally::of(requests::during(&requests::of(&cluster, "benchmark")?, meter.timestamp..));
    Ok(Cost { seconds, cpu, servers_cpu, peak_mib: None, requests })
}

/// The Deployments come up in about the order of their names, so the last 32 stand for all.
async fn until_pods_run(cluster: &Cluster, parents: usize) -> Result<()> {
    let deployments = workload::collection("apps/v1", "Deployment", NAMESPACE);
    for name in (parents.saturating_sub(32)..parents).rev().map(parent_name) {
        while cluster.get(&format!("{deployments}/{name}")).await?["status"]["availableReplicas"] != 1 {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
    Ok(())
}

/// Starts the controller on parents that wait for it. Its start is part of the time.
pub async fn rollcall(cluster: Cluster, parents: usize) -> Result<(Fleet, Cost)> {
    let mut roster = Roster::start(&cluster, &releases(NAMESPACE)).await?;
    eprintln!("Installing with Rollcall...");
    let meter = Meter::start(&cluster).await?;
    let controller = Controller::start(&cluster.sandbox).await?;
    let (seconds, servers_cpu) = meter.until_ready(&cluster, &mut roster, parents).await?;
    let cpu = controller.cpu_seconds()?;
    cluster.until_quiet(&controller).await?;
    let requests = Tally::of(requests::of(&cluster, "rollcall")?.iter());
    let cost = Cost { seconds, cpu, servers_cpu, peak_mib: Some(controller.peak_mib()?), requests };
    Ok((Fleet { controller, roster, cluster, parents }, cost))
}

struct Meter {
    servers_cpu: Vec<f64>,
    timestamp: Timestamp,
    start: Instant,
}

impl Meter {
    async fn start(cluster: &Cluster) -> Result<Self> {
        // The servers are still busy with what was created last.
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(Self { servers_cpu: servers_cpu(cluster)?, timestamp: Timestamp::now(), start: Instant::now() })
    }

    async fn until_ready(&self, cluster: &Cluster, roster: &mut Roster, parents: usize) -> Result<(f64, Vec<f64>)> {
        let end = roster.until_all(parents, |seen| seen.ready).await?;
        let used = servers_cpu(cluster)?.iter().zip(&self.servers_cpu).map(|(now, before)| now - before).collect();
        Ok(((end - self.start).as_secs_f64(), used))
    }
}

fn servers_cpu(cluster: &Cluster) -> Result<Vec<f64>> {
    SERVERS.iter().map(|server| cluster.cpu_seconds(server)).collect()
}

pub fn report(parents: usize, floor: Option<&Cost>, rollcall: &Cost) {
    let line = |name: &str, of: &dyn Fn(&Cost) -> f64, target| compare(name, floor.map(of), of(rollcall), target);
    let mut rows = vec![
        line("Time to all Ready, s", &|cost| cost.seconds, "ratio at most 1.2"),
        line("Requests per parent", &|cost| cost.requests.total() as f64 / parents as f64, "at most 12.2"),
        line("Own CPU, s", &|cost| cost.cpu, ""),
        line("Own CPU, % of the API server's", &|cost| 100.0 * cost.cpu / cost.servers_cpu[0], "at most 10"),
        row!["Peak memory, MiB", "", figure(rollcall.peak_mib), "", "at most 45"],
    ];
    for (index, server) in SERVERS.iter().enumerate() {
        rows.push(line(&format!("CPU of {server}, s"), &|cost| cost.servers_cpu[index], ""));
    }
    let title = format!("Installing {parents} parents of 10 children");
    table::print(&title, "Figure | Floor | Rollcall | Ratio | Target", rows);
    println!(
        "\nTargets are for 1,000 plain parents. For 10,000 they are 1.25 and 200 MiB. The floor's own CPU includes the watch that times both."
    );

    let rows = rollcall.requests.0.iter().map(|((verb, resource, code), count)| {
        row![verb, resource, code, count, figure(*count as f64 / parents as f64)]
    });
    table::print("Rollcall's requests", "Verb | Resource | Code | Count | Per parent", rows);
}
