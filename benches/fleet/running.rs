//! What an installed fleet costs: a restart, a child that breaks, and an upgrade.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rollcall::sandbox::Request;
use tokio::time::sleep;

use crate::cluster::{Cluster, PATIENCE};
use crate::install::{BUNDLE, Fleet};
use crate::probes::{BETWEEN_SAMPLES, PROBES, Probes};
use crate::requests::{self, Tally, during};
use crate::restart;
use crate::roster::{Roster, Seen};
use crate::table::{self, figure, median, row};
use crate::workload::{self, NAMESPACE, PARENT, parent_name};

const TIMED_AT_REST: usize = 21;
const TIMED_IN_UPGRADE: usize = 20;

pub async fn measure(Fleet { controller, mut roster, cluster, parents }: Fleet) -> Result<()> {
    let mut probes = Probes::install(&cluster, restart::PROBES + 1 + TIMED_AT_REST + TIMED_IN_UPGRADE).await?;
    cluster.until_quiet(&controller).await?;
    let controller = restart::measure(&cluster, controller, &mut probes, parents).await?;

    eprintln!("Breaking children...");
    let broken = Timestamp::now();
    probes.time_next().await?;
    cluster.until_quiet(&controller).await?;
    let (first_second, breakage) = (broken..broken + Duration::from_secs(1), broken..Timestamp::now());

    let (mut bare, mut relayed) = (Vec::new(), Vec::new());
    for _ in 0..TIMED_AT_REST {
        bare.push(probes.time_bare_write().await?);
        sleep(BETWEEN_SAMPLES).await;
        relayed.push(probes.time_next().await?);
        sleep(BETWEEN_SAMPLES).await;
    }
    let (bare, relayed) = (median(bare), median(relayed));
    cluster.until_quiet(&controller).await?;

    eprintln!("Upgrading...");
    let upgraded = Timestamp::now();
    let (upgrade_seconds, in_upgrade) = upgrade(&cluster, &mut roster, parents, &mut probes).await?;
    cluster.until_quiet(&controller).await?;

    let all = requests::of(&cluster, "rollcall")?;
    let reaction = median(reactions(&cluster, during(&all, breakage.end..upgraded))?);
    let of_upgrade = || during(&all, upgraded..).filter(|request| request.namespace == NAMESPACE);
    let applies = of_upgrade().filter(|request| request.verb == "patch" && request.resource != "addonreleases");
    let per_parent = |count: usize| figure(count as f64 / parents as f64);
    let slowest = in_upgrade.iter().copied().reduce(f64::max).map_or("the upgrade ended too soon".into(), figure);
    let rows = [
        row![
            "Requests in the second after one child turns unready",
            Tally::of(during(&all, first_second)),
            "1 write and 1 Event, plus the bundle's status"
        ],
        row!["The same, until the controller is quiet", Tally::of(during(&all, breakage)), ""],
        row!["A bare status write seen through a watch, median ms", figure(bare), ""],
        row!["From a child's status to its parent's, median ms", figure(relayed), ""],
        row!["Their ratio", figure(relayed / bare), "at most 2"],
        row!["Of that, from the arrival of the child's write to that of the parent's, median ms", figure(reaction), ""],
        row!["Applies per parent when an upgrade changes 1 child in 10", per_parent(applies.count()), "1"],
        row!["All requests per parent in that upgrade", per_parent(of_upgrade().count()), ""],
        row!["Time of that upgrade, s", figure(upgrade_seconds), ""],
        row![
            format!("Meanwhile, an unrelated parent's broken child shows, slowest of up to {TIMED_IN_UPGRADE} in ms"),
            slowest,
            "at most 1,000"
        ],
    ];
    table::print(&format!("Running {parents} parents"), "Figure | Rollcall | Target", rows);
    println!(
        "\nThe children that break are custom resources, each in an extra parent of 10 children, and only the \
         benchmark writes their status. A time runs from sending that write to seeing its effect through a watch. \
         The bare write is the same one, to an object with no parent. Medians are of {TIMED_AT_REST} samples."
    );
    Ok(())
}

/// For each of these writes to a probe's status, the milliseconds since the API server received the one to its child.
fn reactions<'a>(cluster: &Cluster, ours: impl Iterator<Item = &'a Request>) -> Result<Vec<f64>> {
    let is_status = |request: &&Request| request.namespace == PROBES && request.subresource == "status";
    let theirs = requests::of(cluster, "benchmark")?;
    let since_cause = |effect: &Request| {
        let cause = theirs.iter().filter(is_status).rfind(|cause| cause.name == effect.name)?;
        Some(effect.received.duration_since(cause.received).as_secs_f64() * 1000.0)
    };
    Ok(ours.filter(is_status).filter_map(since_cause).collect())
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
    for _ in 0..TIMED_IN_UPGRADE {
        if roster.count(is_upgraded) == parents {
            break;
        }
        samples.push(probes.time_next().await?);
        sleep(BETWEEN_SAMPLES).await;
    }
    Ok(((roster.until_all(parents, is_upgraded).await? - start).as_secs_f64(), samples))
}
