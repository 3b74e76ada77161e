//! Measures Rollcall against what the API server allows. Needs Linux, for `/proc`.

mod charts;
mod churn;
mod cluster;
mod install;
mod process;
mod requests;
mod rollout;
mod roster;
mod running;
mod size;
mod table;
mod tools;
mod workload;

use clap::Parser;

/// Measure Rollcall on fresh sandboxes, and print Markdown tables
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench fleet --")]
struct Args {
    #[arg(value_enum, value_name = "SCENARIO", default_values = ["fleet", "kubectl", "single"])]
    scenarios: Vec<Scenario>,
    /// How many parents, of 10 children each
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    parents: u32,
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
    /// `kubectl apply --server-side` of the same children
    Kubectl,
    /// One addon: `helm install --wait` against `rollcall install`
    Single,
    /// A chart, beside `helm`: one install, N / 5 parents, and memory with large stored renders
    Charts,
    /// One change to N parents, all at once and in three stages
    Rollout,
    /// N parents against 10 N
    Scale,
    /// Memory beside 20 N unrelated Secrets and 5 N unrelated pods
    Noise,
    /// One parent with 2,000 children
    Large,
    /// Memory while parents, bundles and kinds come and go
    Churn,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // `cargo test --all-targets` runs this too, with the tests' arguments and without --bench.
    let (bench, arguments): (Vec<_>, Vec<_>) = std::env::args_os().partition(|argument| argument == "--bench");
    if bench.is_empty() {
        eprintln!("Nothing measured: run `cargo bench --bench fleet`, or give --bench.");
        return Ok(());
    }
    let mut args = Args::parse_from(arguments);
    // Later scenarios are compared with `fleet`, so it goes first.
    args.scenarios.sort();
    args.scenarios.dedup();
    let parents = args.parents as usize;
    let profile = if cfg!(debug_assertions) { "Debug" } else { "Release" };
    println!("{profile} build, on {} cores shared with the control plane.", std::thread::available_parallelism()?);

    let (mut floor, mut rollcall) = (None, None);
    for scenario in args.scenarios {
        match scenario {
            Scenario::Fleet => {
                if !args.no_floor {
                    floor = Some(install::floor(parents).await?);
                }
                let (fleet, cost) = install::rollcall(install::prepare(parents).await?, parents).await?;
                install::report(parents, floor.as_ref(), &cost);
                rollcall = Some(cost);
                if !args.install_only {
                    running::measure(fleet).await?;
                }
            }
            Scenario::Kubectl => tools::kubectl(parents, floor.as_ref(), rollcall.as_ref()).await?,
            Scenario::Single => tools::single(false).await?,
            Scenario::Charts => charts::measure(parents.div_ceil(5)).await?,
            Scenario::Rollout => rollout::measure(parents).await?,
            Scenario::Scale => size::scale(parents, rollcall.take()).await?,
            Scenario::Noise => size::noise(parents).await?,
            Scenario::Large => size::large().await?,
            Scenario::Churn => churn::measure(args.minutes).await?,
        }
    }
    Ok(())
}
