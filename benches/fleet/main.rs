//! Measures Rollcall against what the API server allows. Needs Linux, for `/proc`.

mod charts;
mod churn;
mod cluster;
mod delay;
mod fairness;
mod install;
mod probes;
mod process;
mod replay;
mod requests;
mod restart;
mod rollout;
mod roster;
mod running;
mod size;
mod table;
mod tools;
mod workload;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::LazyLock;

use clap::Parser;

/// Cargo adds --bench.
static ARGS: LazyLock<Args> = LazyLock::new(|| Args::parse_from(std::env::args_os().filter(|word| word != "--bench")));

/// Measure Rollcall on fresh sandboxes, and print Markdown tables
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench fleet --")]
struct Args {
    #[arg(value_enum, value_name = "SCENARIO", default_values = ["fleet", "kubectl", "single"])]
    scenarios: Vec<Scenario>,
    /// How many parents, of 10 children each
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    parents: u32,
    /// Repeat the scenarios this often, and end with the median of each figure
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100))]
    runs: u32,
    /// Give each parent a running pod, a Service, a ConfigMap of 20 KiB and a history
    #[arg(long)]
    realistic: bool,
    /// Add this many milliseconds to each round trip to the API server
    #[arg(long, value_name = "MS", default_value_t = 0)]
    latency: u64,
    /// Measure this build of Rollcall in place of the one that cargo has made
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_rollcall"), hide_default_value = true)]
    #[arg(value_parser = |path: &str| std::fs::canonicalize(path))]
    binary: PathBuf,
    /// End `fleet` once every parent is Ready
    #[arg(long)]
    install_only: bool,
    /// Leave the floor out of `fleet`
    #[arg(long)]
    no_floor: bool,
    /// How long `churn` lasts
    #[arg(long, value_name = "M", default_value_t = 15, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    minutes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
enum Scenario {
    /// Install against a bare client; then restart, break and upgrade
    Fleet,
    /// Rollcall's requests and watches, made by a bare client
    Replay,
    /// `kubectl apply --server-side` of the same children
    Kubectl,
    /// One addon: `helm install --wait` against `rollcall install`
    Single,
    /// A chart, beside `helm`: one install, N / 5 parents, and memory with large stored renders
    Charts,
    /// One change to N parents, all at once and in three stages
    Rollout,
    /// A broken child, beside a source or a webhook that hangs, a large parent and a slow chart
    Fairness,
    /// N parents against 10 N
    Scale,
    /// Memory beside 20 N unrelated Secrets and 5 N unrelated pods
    Noise,
    /// One parent with 2,000 children
    Large,
    /// One parent with 40 large CRDs
    Crds,
    /// Memory, watches and stored state while parents, bundles and kinds come and go
    Churn,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // `cargo test --all-targets` runs this too, with the tests' arguments and without --bench.
    if std::env::args_os().all(|word| word != "--bench") {
        eprintln!("Nothing measured: run `cargo bench --bench fleet`, or give --bench.");
        return Ok(());
    }
    // Later scenarios are compared with `fleet`, so it goes first.
    let scenarios = BTreeSet::from_iter(ARGS.scenarios.iter().copied());
    let profile = if cfg!(debug_assertions) { "Debug" } else { "Release" };
    println!("{profile} build, on {} cores shared with the control plane.", std::thread::available_parallelism()?);

    for _ in 0..ARGS.runs {
        run(&scenarios).await?;
    }
    if ARGS.runs > 1 {
        table::print_medians();
    }
    Ok(())
}

async fn run(scenarios: &BTreeSet<Scenario>) -> anyhow::Result<()> {
    let (parents, mut floor, mut rollcall) = (ARGS.parents as usize, None, None);
    for scenario in scenarios {
        match scenario {
            Scenario::Fleet => {
                if !ARGS.no_floor {
                    floor = Some(install::floor(parents).await?);
                }
                let (fleet, cost) = install::rollcall(install::prepare(parents).await?, parents).await?;
                install::report(parents, floor.as_ref(), &cost);
                rollcall = Some(cost);
                if !ARGS.install_only {
                    running::measure(fleet).await?;
                }
            }
            Scenario::Replay => replay::measure(parents, floor.as_ref(), rollcall.as_ref()).await?,
            Scenario::Kubectl => tools::kubectl(parents, floor.as_ref(), rollcall.as_ref()).await?,
            Scenario::Single => tools::single(false).await?,
            Scenario::Charts => charts::measure(parents.div_ceil(5)).await?,
            Scenario::Rollout => rollout::measure(parents).await?,
            Scenario::Fairness => fairness::measure().await?,
            Scenario::Crds => size::crds().await?,
            Scenario::Scale => size::scale(parents, rollcall.take()).await?,
            Scenario::Noise => size::noise(parents).await?,
            Scenario::Large => size::large().await?,
            Scenario::Churn => churn::measure(ARGS.minutes).await?,
        }
    }
    Ok(())
}
