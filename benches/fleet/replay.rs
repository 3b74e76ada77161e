//! Rollcall's own requests and watches, made by a client that decides nothing.
//!
//! The floor leaves out what Rollcall's promises take: an inventory, marks on the children, a full status, and watches.
//! This shows what those cost by themselves, and so how much of the rest is Rollcall's code.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use futures::{AsyncBufReadExt, TryStreamExt};
use serde_json::{Value, json};

use crate::cluster::{Cluster, in_parallel};
use crate::install::{self, Cost};
use crate::table::{self, figure, row};
use crate::workload::{self, NAMESPACE, parent_name, releases};

/// What Rollcall wrote for the first parent, as JSON text.
struct Sample {
    inventory: String,
    marks: String,
    status: String,
}

impl Sample {
    async fn take() -> Result<Self> {
        let (fleet, _) = install::rollcall(install::prepare(1).await?, 1).await?;
        let get = async |collection| fleet.cluster.get(&format!("{collection}/{}", parent_name(0))).await;
        let parent = get(releases(NAMESPACE)).await?;
        let child = get(workload::collection("v1", "ServiceAccount", NAMESPACE)).await?;
        let marks = |object: &Value| json!({"labels": object["metadata"]["labels"], "annotations": object["metadata"]["annotations"]});
        let mut inventory = json!({"metadata": marks(&parent)});
        inventory["metadata"]["finalizers"] = parent["metadata"]["finalizers"].clone();
        let status = json!([{"op": "add", "path": "/status", "value": parent["status"]}]);
        Ok(Self { inventory: inventory.to_string(), marks: marks(&child).to_string(), status: status.to_string() })
    }

    async fn install(&self, cluster: &Cluster, name: &str) -> Result<()> {
        let renamed = |text: &str| text.replace(&parent_name(0), name);
        let patch = async |path: String, format: &str, body: String| {
            let force = if format.starts_with("apply") { "&force=true" } else { "" };
            let path = format!("{path}?fieldManager=rollcall&fieldValidation=Ignore{force}");
            cluster.send("PATCH", &path, &format!("application/{format}"), body.into()).await.map(drop)
        };
        let parent = format!("{}/{name}", releases(NAMESPACE));
        patch(parent.clone(), "merge-patch+json", renamed(&self.inventory)).await?;
        let marks: Value = renamed(&self.marks).parse()?;
        for mut child in workload::children(name, 1) {
            for field in ["labels", "annotations"] {
                child["metadata"][field] = marks[field].clone();
            }
            let name = child["metadata"]["name"].as_str().context("an object needs a name")?;
            patch(format!("{}/{name}", workload::collection_of(&child)), "apply-patch+yaml", child.to_string()).await?;
        }
        patch(format!("{parent}/status"), "json-patch+json", renamed(&self.status)).await
    }
}

/// Reads a watch's events, and drops them.
async fn drain(cluster: &Cluster, collection: &str) -> Result<()> {
    let request = http::Request::get(format!("{collection}?watch=true&timeoutSeconds=3600")).body(Vec::new())?;
    Ok(cluster.client.request_stream(request).await?.lines().try_for_each(async |_| Ok(())).await?)
}

pub async fn measure(parents: usize, floor: Option<&Cost>, rollcall: Option<&Cost>) -> Result<()> {
    let sample = Sample::take().await?;
    let watched = BTreeSet::from_iter(workload::children("", 1).iter().map(workload::collection_of));
    let replay = install::bare_client(parents, async |cluster| {
        tokio::select! {
            sent = in_parallel(parents, async |index| sample.install(cluster, &parent_name(index)).await) => sent,
            ended = try_join_all(watched.iter().map(|collection| drain(cluster, collection))) => {
                ended.and(Err(anyhow::anyhow!("the watches have ended")))
            }
        }
    })
    .await?;

    let line = |name: &str, of: &dyn Fn(&Cost) -> Option<f64>| {
        let [floor, replay, rollcall] = [floor, Some(&replay), rollcall].map(|cost| figure(cost.and_then(of)));
        row![name, floor, replay, rollcall]
    };
    let rows = [
        line("Time, over the floor's", &|cost| Some(cost.seconds / floor?.seconds)),
        line("Time, over the replay's", &|cost| Some(cost.seconds / replay.seconds)),
        line("CPU of kube-apiserver, over the floor's", &|cost| Some(cost.servers_cpu[0] / floor?.servers_cpu[0])),
        line("Own CPU, % of the API server's", &|cost| Some(100.0 * cost.cpu / cost.servers_cpu[0])),
        line("Requests per parent", &|cost| Some(cost.requests.total() as f64 / parents as f64)),
    ];
    table::print("Rollcall's requests, replayed by a bare client", "Figure | Floor | Replay | Rollcall", rows);
    Ok(())
}
