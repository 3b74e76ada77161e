//! How soon a restarted controller reports a broken child, while it still goes through a fleet.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tokio::time::sleep;

use crate::cluster::{Cluster, PATIENCE};
use crate::probes::{BETWEEN_SAMPLES, Probes};
use crate::process::Controller;
use crate::requests::{self, Tally, during, is_write};
use crate::table::{self, figure, row};

/// The probes that one restart may use up.
pub const PROBES: usize = 1 + SAMPLES;
const SAMPLES: usize = 10;
const DONE: &str = r#"rollcall_reconciles_total{result="done"}"#;

/// Kills the controller, breaks one child while it is down, and more from the moment that the first shows.
pub async fn measure(
    cluster: &Cluster,
    controller: Controller,
    probes: &mut Probes<'_>,
    parents: usize,
) -> Result<Controller> {
    eprintln!("Restarting...");
    controller.stop().await?;
    let while_down = probes.break_next().await?;
    let (restarted, start) = (Timestamp::now(), Instant::now());
    let controller = Controller::start(&cluster.sandbox).await?;
    let first = probes.parents.until(&while_down, |seen| !seen.ready).await? - start;
    let mut samples = Vec::new();
    for _ in 0..SAMPLES {
        samples.push(probes.time_next().await?);
        sleep(BETWEEN_SAMPLES).await;
    }
    let sampled = start.elapsed();
    let (busy_until, peak) = until_through(&controller, start).await?;

    // No writes would prove nothing of a controller that has not looked at every parent.
    cluster.until_quiet(&controller).await?;
    ensure!(controller.metric(DONE).await? >= Some(parents as f64), "it did not look at every parent");
    let all = requests::of(cluster, "rollcall")?;
    let is_about_probes =
        |it: &&rollcall::sandbox::Request| [&it.namespace, &it.name].contains(&&crate::probes::PROBES.to_owned());
    let of_restart = || during(&all, restarted..).filter(|request| !is_about_probes(request));
    let rows = [
        row![
            "Writes, dry runs included, but for those about the broken children",
            Tally::of(of_restart().filter(|it| is_write(it))),
            "0"
        ],
        row!["Requests", of_restart().count(), ""],
        row!["Peak memory, MiB", figure(peak), ""],
        row!["A child that broke while it was down shows, s after the start", figure(first.as_secs_f64()), ""],
        row![
            format!("Children that break from then on show, slowest of {SAMPLES} in ms"),
            figure(samples.into_iter().fold(0.0, f64::max)),
            "at most 1,000"
        ],
        row!["The last of those has shown, s after the start", figure(sampled.as_secs_f64()), ""],
        row!["It is through every parent, s after the start at most", figure(busy_until.as_secs_f64()), ""],
    ];
    table::print(&format!("Restarting over {parents} parents"), "Figure | Rollcall | Target", rows);
    Ok(controller)
}

/// When it stopped computing, and its peak memory. Its metrics would say so too, but a scrape costs both.
async fn until_through(controller: &Controller, start: Instant) -> Result<(Duration, f64)> {
    const WINDOW: Duration = Duration::from_millis(500);
    loop {
        let (at, cpu) = (start.elapsed(), controller.cpu_seconds()?);
        sleep(WINDOW).await;
        if controller.cpu_seconds()? - cpu < 0.05 * WINDOW.as_secs_f64() {
            return Ok((at, controller.peak_mib()?));
        }
        ensure!(at < 5 * PATIENCE, "the restarted controller does not come to rest");
    }
}
