//! A Helm chart as the package, beside `helm` itself.

use std::time::Instant;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::cluster::{Cluster, in_parallel};
use crate::install::{self, BUNDLE, Cost, Fleet};
use crate::requests;
use crate::table::{self, compare};
use crate::tools::{self, documents};
use crate::workload::{self, CHART, NAMESPACE, RELEASE, parent_name};

const HELMS_AT_A_TIME: usize = 4;
/// Random text does not compress, so this is about the size of each stored render too.
const LARGE_NOTES_KIB: usize = 400;

pub async fn measure(parents: usize) -> Result<()> {
    tools::single(true).await?;
    let (helm_seconds, helm_requests) = with_helm(parents).await?;
    let (fleet, cost) = with_rollcall(parents, "").await?;
    let small = (fleet.controller.peak_mib()?, fleet.controller.resident_mib()?);
    drop(fleet);
    let per_parent = |requests: usize| requests as f64 / parents as f64;
    let rows = [
        compare("Time, s", helm_seconds, cost.seconds, "ratio at most 0.5"),
        compare("Requests for each", per_parent(helm_requests), per_parent(cost.requests.total()), ""),
    ];
    let header = format!("Figure | `helm install --wait`, {HELMS_AT_A_TIME} at a time | Rollcall | Ratio | Target");
    table::print(&format!("{parents} installs of one chart of 10 objects"), &header, rows);

    let notes = format!("{{{{ randBytes {} }}}}", LARGE_NOTES_KIB * 1024 * 3 / 4);
    let (fleet, Cost { peak_mib, .. }) = with_rollcall(parents, &notes).await?;
    let rows = [
        compare("Peak memory, MiB", small.0, peak_mib.context("no peak memory")?, ""),
        compare("Memory at rest, MiB", small.1, fleet.controller.resident_mib()?, ""),
    ];
    let header =
        format!("Figure | Small renders | {} MiB of renders | Ratio | Target", parents * LARGE_NOTES_KIB / 1024);
    table::print("The controller's own memory, by the size of the stored renders", &header, rows);
    println!("\nThe children are the same. The large renders have {LARGE_NOTES_KIB} KiB of random NOTES each.");
    Ok(())
}

fn template() -> String {
    documents(workload::children(RELEASE, 1))
}

/// The seconds and the requests.
async fn with_helm(parents: usize) -> Result<(f64, usize)> {
    eprintln!("Installing {parents} releases with Helm...");
    let cluster = Cluster::start().await?;
    cluster.write_file("chart/Chart.yaml", CHART)?;
    cluster.write_file("chart/templates/all.yaml", template())?;
    let install = async |index| {
        cluster.run("helm", &["install", "--wait", "-n", NAMESPACE, &parent_name(index), "./chart"]).await
    };
    let start = Instant::now();
    stream::iter(0..parents).map(&install).buffer_unordered(HELMS_AT_A_TIME).try_collect::<()>().await?;
    Ok((start.elapsed().as_secs_f64(), requests::of(&cluster, "helm")?.len()))
}

async fn with_rollcall(parents: usize, notes: &str) -> Result<(Fleet, Cost)> {
    let cluster = Cluster::start().await?;
    let files = json!({"Chart.yaml": CHART, "templates/all.yaml": template(), "templates/NOTES.txt": notes});
    workload::apply_bundle_of_files(&cluster, BUNDLE, files).await?;
    let create =
        async |index| workload::apply_parent(&cluster, NAMESPACE, &parent_name(index), json!({"bundle": BUNDLE})).await;
    in_parallel(parents, create).await?;
    install::rollcall(cluster, parents).await
}
