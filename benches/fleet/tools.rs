//! What people use in place of a controller: kubectl for a fleet, and Helm for one install.

use std::time::Instant;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::Value;

use crate::cluster::Cluster;
use crate::install::Cost;
use crate::process::Controller;
use crate::requests::{self, during};
use crate::table::{self, compare, figure, median, row};
use crate::workload::{self, NAMESPACE, PARENT, parent_name};

const INSTALLS: usize = 5;

pub async fn kubectl(parents: usize, floor: Option<&Cost>, rollcall: Option<&Cost>) -> Result<()> {
    eprintln!("Applying with kubectl...");
    let cluster = Cluster::start().await?;
    let children = (0..parents).flat_map(|index| workload::children(&parent_name(index), 1));
    cluster.write_file("children.yaml", documents(children))?;
    let (timestamp, start) = (Timestamp::now(), Instant::now());
    cluster.run("kubectl", &["apply", "--server-side", "-n", NAMESPACE, "-f", "children.yaml"]).await?;
    let seconds = start.elapsed().as_secs_f64();
    let requests = during(&requests::of(&cluster, "kubectl")?, timestamp..).count();

    let line = |name: &str, own_seconds: f64, requests: usize| {
        row![name, figure(own_seconds), figure(own_seconds / seconds), figure(requests as f64 / parents as f64)]
    };
    let others = [("The floor", floor), ("Rollcall", rollcall)];
    let others = others.into_iter().filter_map(|(name, cost)| Some(line(name, cost?.seconds, cost?.requests.total())));
    let rows = [line("`kubectl apply --server-side`", seconds, requests)].into_iter().chain(others);
    let title = format!("The children of {parents} parents, with kubectl");
    table::print(&title, "Client | Time, s | Over kubectl's | Requests per parent", rows);
    println!("\nkubectl only applies: it waits for nothing and writes no status.");
    Ok(())
}

/// `as_chart` gives Rollcall the very chart that Helm installs, in place of a package of templates.
pub async fn single(as_chart: bool) -> Result<()> {
    eprintln!("Installing one addon with Helm...");
    let helm = {
        let cluster = Cluster::start_with_node().await?;
        write_chart(&cluster, "chart")?;
        installs(&cluster, "helm", &["install", "--wait"], &["./chart"]).await?
    };
    eprintln!("Installing one addon with Rollcall...");
    let cluster = Cluster::start_with_node().await?;
    match as_chart {
        true => write_chart(&cluster, "package")?,
        false => cluster.write_file("package/all.yaml.tera", addon(PARENT))?,
    }
    let controller = Controller::start(&cluster.sandbox).await?;
    cluster.until_quiet(&controller).await?;
    let rollcall = installs(&cluster, "rollcall", &["install", "./package", "--name"], &[]).await?;

    let rows = [
        compare("Time of the first, s", helm.seconds[0], rollcall.seconds[0], ""),
        compare("Requests of the first", helm.requests[0], rollcall.requests[0], ""),
        compare(
            &format!("Time, median of {INSTALLS}, s"),
            median(helm.seconds),
            median(rollcall.seconds),
            "ratio at most 1",
        ),
        compare(&format!("Requests, median of {INSTALLS}"), median(helm.requests), median(rollcall.requests), ""),
    ];
    let title = if as_chart { "One install of a chart" } else { "One install" };
    table::print(title, "Figure | `helm install --wait` | `rollcall install` | Ratio | Target", rows);
    println!(
        "\nA ConfigMap, a Service and a Deployment of 2 pods on the simulated node. Rollcall's controller is already \
         running, and its requests count with the command's."
    );
    Ok(())
}

fn write_chart(cluster: &Cluster, folder: &str) -> Result<()> {
    cluster.write_file(&format!("{folder}/Chart.yaml"), workload::CHART)?;
    cluster.write_file(&format!("{folder}/templates/all.yaml"), addon(workload::RELEASE))
}

struct Installs {
    seconds: Vec<f64>,
    requests: Vec<f64>,
}

/// Runs a command several times, each with a new name between the arguments `before` and `after`.
async fn installs(cluster: &Cluster, program: &str, before: &[&str], after: &[&str]) -> Result<Installs> {
    let (mut seconds, mut spans) = (Vec::new(), Vec::new());
    for name in (0..INSTALLS).map(parent_name) {
        let (timestamp, start) = (Timestamp::now(), Instant::now());
        cluster.run(program, &[before, &[&name], after].concat()).await?;
        seconds.push(start.elapsed().as_secs_f64());
        // What a controller does just after the command has ended belongs to this install.
        cluster.until_no_request().await?;
        spans.push(timestamp..Timestamp::now());
    }
    let all = requests::of(cluster, program)?;
    Ok(Installs { seconds, requests: spans.into_iter().map(|span| during(&all, span).count() as f64).collect() })
}

fn addon(name: &str) -> String {
    documents([workload::config_map(name, 1), workload::service(name), workload::deployment(name, 2, "nginx:1.27")])
}

pub fn documents(objects: impl IntoIterator<Item = Value>) -> String {
    objects.into_iter().map(|object| format!("---\n{object:#}\n")).collect()
}
