//! What an installed fleet costs: a restart, a child that breaks, and an upgrade.
//!
//! The Deployment controller would undo a forged status. So the children that break belong to a few extra parents,
//! the *probes*, which have a custom resource in place of the Deployment. The benchmark is its only controller.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;

use crate::cluster::{Cluster, PATIENCE};
use crate::install::{BUNDLE, Fleet};
use crate::process::Controller;
use crate::requests::{self, Tally, during, is_write};
use crate::roster::{Roster, Seen};
use crate::table::{self, figure, median, row};
use crate::workload::{self, CUSTOM_API, NAMESPACE, PARENT, collection, object, parent_name, releases};

const PROBES: &str = "probes";
const KIND: &str = "Gadget";
/// Each probe breaks once, so that none meets the limit on a parent's status writes.
const COUNTED: usize = 0;
const TIMED_AT_REST: Range<usize> = 1..22;
const TIMED_IN_UPGRADE: Range<usize> = 22..42;
const BETWEEN_SAMPLES: Duration = Duration::from_millis(100);

pub async fn measure(Fleet { controller, mut roster, cluster, parents }: Fleet) -> Result<()> {
    eprintln!("Restarting...");
    controller.stop().await?;
    let restarted = Timestamp::now();
    let controller = Controller::start(&cluster.sandbox).await?;
    let restart_peak = peak_after_every_reconcile(&cluster, &controller, parents).await?;
    let restart = restarted..Timestamp::now();

    eprintln!("Breaking children...");
    let mut probes = Probes::install(&cluster).await?;
    cluster.until_quiet(&controller).await?;
    let broken = Timestamp::now();
    probes.break_child(COUNTED).await?;
    cluster.until_quiet(&controller).await?;
    let (first_second, breakage) = (broken..broken + Duration::from_secs(1), broken..Timestamp::now());

    let (mut bare, mut relayed) = (Vec::new(), Vec::new());
    for index in TIMED_AT_REST {
        bare.push(probes.bare_write(index).await?);
        sleep(BETWEEN_SAMPLES).await;
        relayed.push(probes.break_child(index).await?);
        sleep(BETWEEN_SAMPLES).await;
    }
    let (bare, relayed) = (median(bare), median(relayed));
    cluster.until_quiet(&controller).await?;

    eprintln!("Upgrading...");
    let upgraded = Timestamp::now();
    let (upgrade_seconds, in_upgrade) = upgrade(&cluster, &mut roster, parents, &mut probes).await?;
    cluster.until_quiet(&controller).await?;

    let all = requests::of(&cluster, "rollcall")?;
    let restart_writes = Tally::of(during(&all, restart.clone()).filter(|request| is_write(request)));
    let of_upgrade = || during(&all, upgraded..).filter(|request| request.namespace == NAMESPACE);
    let applies = of_upgrade().filter(|request| request.verb == "patch" && request.resource != "addonreleases");
    let per_parent = |count: usize| figure(count as f64 / parents as f64);
    let slowest = in_upgrade.iter().copied().reduce(f64::max).map_or("the upgrade ended too soon".into(), figure);
    let rows = [
        row!["Writes on a restart, dry runs included", restart_writes, "0"],
        row!["Requests on a restart", during(&all, restart).count(), ""],
        row!["Peak memory on a restart, MiB", figure(restart_peak), "at most 60"],
        row![
            "Requests in the second after one child turns unready",
            Tally::of(during(&all, first_second)),
            "1 write and 1 Event, plus the bundle's status"
        ],
        row!["The same, until the controller is quiet", Tally::of(during(&all, breakage)), ""],
        row!["A bare status write seen through a watch, median ms", figure(bare), ""],
        row!["From a child's status to its parent's, median ms", figure(relayed), ""],
        row!["Their ratio", figure(relayed / bare), "at most 3"],
        row!["Applies per parent when an upgrade changes 1 child in 10", per_parent(applies.count()), "1"],
        row!["All requests per parent in that upgrade", per_parent(of_upgrade().count()), ""],
        row!["Time of that upgrade, s", figure(upgrade_seconds), ""],
        row![
            format!("Meanwhile, an unrelated parent's broken child shows, slowest of {} in ms", in_upgrade.len()),
            slowest,
            "at most 1,000"
        ],
    ];
    table::print(&format!("Running {parents} parents"), "Figure | Rollcall | Target", rows);
    println!(
        "\nThe children that break are custom resources, each in an extra parent of 10 children, and only the \
         benchmark writes their status. A time runs from sending that write to seeing its effect through a watch. \
         The bare write is the same one, to an object with no parent. Medians are of {} samples.",
        TIMED_AT_REST.len()
    );
    Ok(())
}

/// No writes would prove nothing of a controller that has not yet looked at every parent.
async fn peak_after_every_reconcile(cluster: &Cluster, controller: &Controller, parents: usize) -> Result<f64> {
    let start = Instant::now();
    loop {
        cluster.until_quiet(controller).await?;
        let peak = controller.peak_mib()?;
        if controller.metric(r#"rollcall_reconciles_total{result="done"}"#).await? >= Some(parents as f64) {
            return Ok(peak);
        }
        ensure!(start.elapsed() < PATIENCE, "the restarted controller did not look at every parent");
    }
}

/// Returns the upgrade's seconds, and the milliseconds of each probe that broke while it was under way.
async fn upgrade(
    cluster: &Cluster,
    roster: &mut Roster,
    parents: usize,
    probes: &mut Probes<'_>,
) -> Result<(f64, Vec<f64>)> {
    let old = roster.get(&parent_name(0)).context("the first parent is gone")?.revision;
    let is_upgraded = |seen: &Seen| seen.ready && seen.revision != old;
    let (start, mut samples) = (Instant::now(), Vec::new());
    workload::apply_bundle(cluster, BUNDLE, &workload::children(PARENT, 2)).await?;
    while roster.count(is_upgraded) == 0 {
        ensure!(start.elapsed() < PATIENCE, "the upgrade did not begin");
        sleep(Duration::from_millis(10)).await;
    }
    for index in TIMED_IN_UPGRADE {
        if roster.count(is_upgraded) == parents {
            break;
        }
        samples.push(probes.break_child(index).await?);
        sleep(BETWEEN_SAMPLES).await;
    }
    Ok(((roster.until_all(parents, is_upgraded).await? - start).as_secs_f64(), samples))
}

struct Probes<'a> {
    cluster: &'a Cluster,
    parents: Roster,
    /// Objects of the same kind as the children, in the fleet's namespace, that belong to no parent.
    strays: Roster,
}

impl<'a> Probes<'a> {
    async fn install(cluster: &'a Cluster) -> Result<Self> {
        let gadget = |name: &str| object(CUSTOM_API, KIND, name, json!({"spec": {"size": 1}}));
        let (gadgets, strays) = (collection(CUSTOM_API, KIND, PROBES), collection(CUSTOM_API, KIND, NAMESPACE));
        workload::define_kind(cluster, KIND).await?;
        cluster.create_namespace(PROBES).await?;
        let mut children = workload::supporting_children(PARENT, 1);
        children.push(gadget(PARENT));
        workload::apply_bundle(cluster, PROBES, &children).await?;
        for name in (0..TIMED_IN_UPGRADE.end).map(parent_name) {
            workload::apply_parent(cluster, PROBES, &name, json!({"bundle": PROBES})).await?;
            cluster.until_served(&format!("{gadgets}/{name}")).await?;
            cluster.write_ready(&gadgets, &name, true).await?;
        }
        for name in TIMED_AT_REST.map(parent_name) {
            cluster.apply(&strays, &gadget(&name)).await?;
            cluster.write_ready(&strays, &name, true).await?;
        }
        let mut parents = Roster::start(cluster, &releases(PROBES)).await?;
        parents.until_all(TIMED_IN_UPGRADE.end, |seen| seen.ready).await?;
        Ok(Self { cluster, parents, strays: Roster::start(cluster, &strays).await? })
    }

    async fn break_child(&mut self, index: usize) -> Result<f64> {
        milliseconds_to_show(self.cluster, PROBES, index, &mut self.parents).await
    }

    async fn bare_write(&mut self, index: usize) -> Result<f64> {
        milliseconds_to_show(self.cluster, NAMESPACE, index, &mut self.strays).await
    }
}

/// Makes a gadget unready, and waits until the object of the same name in `roster` is.
async fn milliseconds_to_show(cluster: &Cluster, namespace: &str, index: usize, roster: &mut Roster) -> Result<f64> {
    let name = parent_name(index);
    roster.until(&name, |seen| seen.ready).await?;
    let start = Instant::now();
    cluster.write_ready(&collection(CUSTOM_API, KIND, namespace), &name, false).await?;
    Ok((roster.until(&name, |seen| !seen.ready).await? - start).as_secs_f64() * 1000.0)
}
