//! How soon a broken child shows while other parents are slow.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::sleep;

use crate::cluster::{Cluster, in_parallel};
use crate::probes::{BETWEEN_SAMPLES, Probes};
use crate::process::Controller;
use crate::roster::Roster;
use crate::table::{self, figure, median, row};
use crate::workload::{self, BUNDLES, CHART, PARENT, RELEASE, object, parent_name, releases};

const SAMPLES: usize = 10;
/// More than the controller has workers.
const SLOW_PARENTS: usize = 40;
const LARGE: usize = 5000;
/// For the load to reach the controller.
const HEAD_START: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Load {
    Source,
    Webhook,
    Large,
    Chart,
}

impl Load {
    /// Its namespace and bundle, its parents, and what the table calls it.
    fn describe(self) -> (&'static str, usize, String) {
        match self {
            Self::Source => ("source", SLOW_PARENTS, format!("{SLOW_PARENTS} parents whose source hangs")),
            Self::Webhook => {
                ("webhook", SLOW_PARENTS, format!("{SLOW_PARENTS} parents whose applies meet a webhook that hangs"))
            }
            Self::Large => ("large", 1, format!("One parent that installs {LARGE} children")),
            Self::Chart => {
                ("chart", SLOW_PARENTS, format!("{SLOW_PARENTS} parents of a chart that computes for seconds"))
            }
        }
    }
}

pub async fn measure() -> Result<()> {
    const LOADS: [Load; 4] = [Load::Source, Load::Webhook, Load::Large, Load::Chart];
    let cluster = Cluster::start().await?;
    // It takes connections, and never reads from one.
    let silent = TcpListener::bind("127.0.0.1:0").await?;
    let mut controller = Controller::start(&cluster.sandbox).await?;
    let (mut probes, mut rows) = (Probes::install(&cluster, LOADS.len() * SAMPLES).await?, Vec::new());
    for load in LOADS {
        let (name, parents, label) = load.describe();
        eprintln!("{label}...");
        cluster.until_quiet(&controller).await?;
        cluster.create_namespace(name).await?;
        publish(&cluster, load, &silent.local_addr()?.to_string()).await?;
        let slow = Roster::start(&cluster, &releases(name)).await?;
        let create =
            async |index| workload::apply_parent(&cluster, name, &parent_name(index), json!({"bundle": name})).await;
        in_parallel(parents, create).await?;
        sleep(HEAD_START).await;

        let mut samples = Vec::new();
        for _ in 0..SAMPLES {
            samples.push(probes.time_next().await?);
            sleep(BETWEEN_SAMPLES).await;
        }
        let install = time_install(&cluster, name).await?;
        ensure!(slow.count(|seen| seen.ready) < parents, "the load ended before the samples did: {label}");
        let slowest = samples.iter().copied().fold(0.0, f64::max);
        rows.push(row![label, figure(median(samples)), figure(slowest), "at most 1,000", figure(install)]);

        // Each load is measured alone. Its parents go with no controller, so that their children need not.
        controller.stop().await?;
        in_parallel(parents, async |index| cluster.remove_by_force(&releases(name), &parent_name(index)).await).await?;
        cluster.remove_by_force(BUNDLES, name).await?;
        controller = Controller::start(&cluster.sandbox).await?;
    }
    let header = "Load | A broken child shows, median ms | Slowest, ms | Target | A new parent is Ready, ms";
    table::print(&format!("Other parents' status under load, of {SAMPLES} samples"), header, rows);
    Ok(())
}

/// The milliseconds until a new parent of another bundle is Ready.
async fn time_install(cluster: &Cluster, name: &str) -> Result<f64> {
    workload::apply_bundle(cluster, "newcomer", &workload::children(PARENT, 1)).await?;
    let (mut roster, start) = (Roster::start(cluster, &releases(workload::NAMESPACE)).await?, Instant::now());
    workload::apply_parent(cluster, workload::NAMESPACE, name, json!({"bundle": "newcomer"})).await?;
    Ok((roster.until(name, |seen| seen.ready).await? - start).as_secs_f64() * 1000.0)
}

async fn publish(cluster: &Cluster, load: Load, silent: &str) -> Result<()> {
    let name = load.describe().0;
    let source: Value = match load {
        Load::Source => json!({"http": {"url": format!("http://{silent}/addon.tgz")}}),
        Load::Webhook => {
            let webhook = json!({
                "name": "silent.example.org", "clientConfig": {"url": format!("https://{silent}/")}, "timeoutSeconds": 10,
                "sideEffects": "None", "admissionReviewVersions": ["v1"],
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["*"]}],
            });
            let (api, kind) = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration");
            let collection = format!("/apis/{api}/validatingwebhookconfigurations");
            cluster.apply(&collection, &object(api, kind, name, json!({"webhooks": [webhook]}))).await?;
            sleep(HEAD_START).await;
            json!({"files": workload::templates(&workload::children(PARENT, 1))})
        }
        Load::Large => json!({"files": workload::many_config_maps(LARGE)}),
        Load::Chart => {
            let busy = "{{ range until 3000 }}{{ range until 3000 }}{{ end }}{{ end }}";
            json!({"files": {"Chart.yaml": CHART, "templates/a.yaml": format!("{busy}\n{:#}", workload::config_map(RELEASE, 1))}})
        }
    };
    let spec = json!({"spec": {"source": source, "tenants": {"namespaces": [name]}}});
    cluster.apply(BUNDLES, &object("rollcall.dev/v1alpha1", "AddonBundle", name, spec)).await
}
