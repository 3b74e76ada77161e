//! A fresh control plane with Rollcall's CRDs, and a bare client for it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use rollcall::sandbox::{Options, Sandbox};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::process::{Controller, Process, cpu_seconds};
use crate::workload::NAMESPACE;
use crate::{ARGS, delay};

const WORKERS: usize = 16;
/// For anything that does not grow with the fleet.
pub const PATIENCE: Duration = Duration::from_secs(120);
/// Longer than the controller holds back a bundle's status.
const QUIET: Duration = Duration::from_millis(2500);

pub struct Cluster {
    pub sandbox: Sandbox,
    pub client: kube::Client,
    _delay: Option<JoinSet<()>>,
}

impl Cluster {
    pub async fn start() -> Result<Self> {
        Self::new(ARGS.realistic).await
    }

    pub async fn start_with_node() -> Result<Self> {
        Self::new(true).await
    }

    async fn new(node: bool) -> Result<Self> {
        let sandbox = Sandbox::start(Options { audit: true, node }).await?;
        let (mut config, mut _delay) = (sandbox.config(), None);
        if ARGS.latency > 0 {
            let (address, task) = delay::start(sandbox.server(), Duration::from_millis(ARGS.latency)).await?;
            sandbox.write_kubeconfig(sandbox.kubeconfig(), &format!("https://{address}"), None)?;
            (config.cluster_url, _delay) = (format!("https://{address}").parse()?, Some(task));
        }
        let cluster = Self { client: config.try_into()?, sandbox, _delay };
        let crds = tokio::process::Command::new(&ARGS.binary).arg("crds").output().await?;
        ensure!(crds.status.success(), "`rollcall crds` failed");
        cluster.write_file("crds.yaml", crds.stdout)?;
        cluster.run("kubectl", &["create", "-f", "crds.yaml"]).await?;
        for plural in ["addonbundles", "addonreleases", "clusteraddonreleases"] {
            cluster.until_served(&format!("/apis/rollcall.dev/v1alpha1/{plural}")).await?;
        }
        cluster.create_namespace(NAMESPACE).await?;
        Ok(cluster)
    }

    /// Writes below the folder in which programs run. It goes with the sandbox.
    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let path = self.sandbox.kubeconfig().with_file_name("home").join(name);
        fs::create_dir_all(path.parent().context("a file needs a folder")?)?;
        Ok(fs::write(path, content)?)
    }

    /// Runs `rollcall`, or one of the sandbox's programs, to its end.
    pub async fn run(&self, program: &str, args: &[&str]) -> Result<()> {
        let path = if program == "rollcall" { ARGS.binary.clone() } else { self.sandbox.program(program) };
        Process::start(&self.sandbox, path, args)?.finish().await
    }

    pub fn cpu_seconds(&self, server: &str) -> Result<f64> {
        cpu_seconds(self.sandbox.pid_of(server).with_context(|| format!("{server} does not run"))?)
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(self.send("GET", path, "application/json", Vec::new()).await?.parse()?)
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        self.send("DELETE", path, "application/json", Vec::new()).await.map(drop)
    }

    /// Deletes an object whatever its finalizers.
    pub async fn remove_by_force(&self, collection: &str, name: &str) -> Result<()> {
        let (path, patch) = (format!("{collection}/{name}"), br#"{"metadata": {"finalizers": null}}"#);
        self.send("PATCH", &path, "application/merge-patch+json", patch.to_vec()).await?;
        self.delete(&path).await
    }

    /// The watches that the API server is serving, to any client.
    pub async fn open_watches(&self) -> Result<f64> {
        let metrics = self.send("GET", "/metrics", "text/plain", Vec::new()).await?;
        let series = metrics
            .lines()
            .filter(|line| line.starts_with("apiserver_longrunning_requests{") && line.contains("WATCH"));
        series.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum()
    }

    /// A server-side apply to a collection.
    pub async fn apply(&self, collection: &str, object: &Value) -> Result<()> {
        let name = object["metadata"]["name"].as_str().context("an object needs a name")?;
        let path = format!("{collection}/{name}?fieldManager=benchmark&force=true");
        self.send("PATCH", &path, "application/apply-patch+yaml", serde_json::to_vec(object)?).await.map(drop)
    }

    /// Sets the Ready condition of an object at its first generation.
    pub async fn write_ready(&self, collection: &str, name: &str, ready: bool) -> Result<()> {
        let (status, reason) = if ready { ("True", "Normal") } else { ("False", "Broken") };
        let condition = json!({
            "type": "Ready", "status": status, "reason": reason, "message": "written by the benchmark",
            "observedGeneration": 1, "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        let patch = serde_json::to_vec(&json!({"status": {"observedGeneration": 1, "conditions": [condition]}}))?;
        let path = format!("{collection}/{name}/status");
        self.send("PATCH", &path, "application/merge-patch+json", patch).await.map(drop)
    }

    pub async fn send(&self, method: &str, path: &str, media_type: &str, body: Vec<u8>) -> Result<String> {
        let request = http::Request::builder().method(method).uri(path).header("Content-Type", media_type);
        let request = request.header("User-Agent", "benchmark").body(body)?;
        self.client.request_text(request).await.with_context(|| format!("{method} {path}"))
    }

    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        self.apply("/api/v1/namespaces", &namespace).await?;
        self.until_served(&format!("/api/v1/namespaces/{name}/serviceaccounts/default")).await
    }

    pub async fn until_served(&self, path: &str) -> Result<()> {
        let start = Instant::now();
        loop {
            match self.get(path).await {
                Err(_) if start.elapsed() < PATIENCE => sleep(Duration::from_millis(100)).await,
                result => return result.map(drop),
            }
        }
    }

    /// Waits until Rollcall has made no request for a while. Reads only the audit log's new lines.
    pub async fn until_no_request(&self) -> Result<()> {
        let start = Instant::now();
        loop {
            let mut log = File::open(self.sandbox.audit_log())?;
            log.seek(SeekFrom::End(0))?;
            sleep(QUIET).await;
            let mut lines = BufReader::new(log).lines().map_while(Result::ok);
            if !lines.any(|line| line.contains(r#""userAgent":"rollcall/"#)) {
                return Ok(());
            }
            ensure!(start.elapsed() < 5 * PATIENCE, "the controller does not stop making requests");
        }
    }

    /// Waits until the controller makes no request and uses next to no CPU.
    pub async fn until_quiet(&self, controller: &Controller) -> Result<()> {
        let start = Instant::now();
        loop {
            let cpu = controller.cpu_seconds()?;
            self.until_no_request().await?;
            if controller.cpu_seconds()? - cpu < 0.05 * QUIET.as_secs_f64() {
                return Ok(());
            }
            ensure!(start.elapsed() < 5 * PATIENCE, "the controller does not come to rest");
        }
    }
}

/// Does `count` jobs, 16 at a time.
pub async fn in_parallel(count: usize, job: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
    stream::iter(0..count).map(|index| job(index)).buffer_unordered(WORKERS).try_collect().await
}
