//! How cost grows: with more parents, with a fuller cluster, and with more children.

use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::cluster::{Cluster, in_parallel};
use crate::install::{self, BUNDLE, Cost};
use crate::process::Controller;
use crate::roster::Roster;
use crate::table::{self, compare, figure, row};
use crate::workload::{self, CRDS, NAMESPACE, object, parent_name, releases};

const LARGE: usize = 2000;

/// `known` is the cost of `parents`, if this run has measured it already.
pub async fn scale(parents: usize, known: Option<Cost>) -> Result<()> {
    let cost = async |parents| anyhow::Ok(install::rollcall(install::prepare(parents).await?, parents).await?.1);
    let small = match known {
        Some(known) => known,
        None => cost(parents).await?,
    };
    let large = cost(10 * parents).await?;
    let target = "ratio at most 11";
    let rows = [
        compare("Time to all Ready, s", small.seconds, large.seconds, target),
        compare("Own CPU, s", small.cpu, large.cpu, target),
        compare("Peak memory, MiB", small.peak_mib, large.peak_mib.context("no peak memory")?, target),
        compare("Requests", small.requests.total() as f64, large.requests.total() as f64, ""),
    ];
    let header = format!("Figure | {parents} parents | {} parents | Ratio | Target", 10 * parents);
    table::print("Ten times the parents", &header, rows);
    Ok(())
}

pub async fn noise(parents: usize) -> Result<()> {
    let (secrets, pods) = (20 * parents, 5 * parents);
    let (quiet, noisy) = (memory_beside(parents, 0, 0).await?, memory_beside(parents, secrets, pods).await?);
    let rows = [
        compare("Peak memory, MiB", quiet.0, noisy.0, "ratio below 1.1"),
        compare("Memory at rest, MiB", quiet.1, noisy.1, "ratio below 1.1"),
    ];
    let title = format!("{parents} parents beside {secrets} unrelated Secrets and {pods} unrelated pods");
    table::print(&title, "Figure | Without | With | Ratio | Target", rows);
    println!("\nAll are in one namespace, and one parent takes its values from a Secret there.");
    Ok(())
}

/// The controller's peak memory, and its memory at rest.
async fn memory_beside(parents: usize, secrets: usize, pods: usize) -> Result<(f64, f64)> {
    let cluster = install::prepare(parents).await?;
    let secret = |name: &str, key: &str, text: &str| object("v1", "Secret", name, json!({"stringData": {key: text}}));
    workload::apply(&cluster, &secret("values", "values.yaml", "password: not-a-real-one")).await?;
    let spec = json!({"bundle": BUNDLE, "valuesFrom": [{"kind": "Secret", "name": "values"}]});
    workload::apply_parent(&cluster, NAMESPACE, &parent_name(0), spec).await?;

    let (name, filler) = (|index: usize| format!("unrelated-{index}"), "x".repeat(1024));
    in_parallel(secrets, async |index| workload::apply(&cluster, &secret(&name(index), "key", &filler)).await).await?;
    let pod = json!({"spec": {"containers": [{"name": "app", "image": "nginx:1.27"}]}});
    in_parallel(pods, async |index| workload::apply(&cluster, &object("v1", "Pod", &name(index), pod.clone())).await)
        .await?;
    let (fleet, _) = install::rollcall(cluster, parents).await?;
    Ok((fleet.controller.peak_mib()?, fleet.controller.resident_mib()?))
}

pub async fn large() -> Result<()> {
    let cluster = Cluster::start().await?;
    workload::apply_bundle_of_files(&cluster, BUNDLE, workload::many_config_maps(LARGE)).await?;
    workload::apply_parent(&cluster, NAMESPACE, "large", json!({"bundle": BUNDLE})).await?;
    let (fleet, cost) = install::rollcall(cluster, 1).await?;

    let renders = fleet.controller.metric("rollcall_renders_total").await?.context("no count of renders")?;
    let parent = fleet.cluster.get(&format!("{}/large", releases(NAMESPACE))).await?;
    let (status, kib) = (&parent["status"], |text: String| figure(text.len() as f64 / 1024.0));
    let rows = [
        row!["Children that are Current", status["summary"].as_str().unwrap_or_default(), format!("{LARGE}/{LARGE}")],
        row!["Time to Ready, s", figure(cost.seconds), ""],
        row!["Own CPU, s", figure(cost.cpu), ""],
        row!["Peak memory, MiB", figure(cost.peak_mib), ""],
        row!["Requests per child", figure(cost.requests.total() as f64 / LARGE as f64), ""],
        row!["Renders", renders, "1"],
        row!["Children listed in the status", status["children"].as_array().map_or(0, Vec::len), "at most 1,000"],
        row!["Size of the status, KiB", kib(status.to_string()), ""],
        row!["Size of the whole parent, KiB", kib(parent.to_string()), "below etcd's 1,536"],
    ];
    table::print(&format!("One parent with {LARGE} ConfigMaps"), "Figure | Rollcall | Target", rows);
    Ok(())
}

/// An operator's CRDs, whose size is mostly descriptions. The floor only applies the same.
pub async fn crds() -> Result<()> {
    const COUNT: usize = 40;
    const FIELDS: usize = 1000;
    let crd = |index: &str| {
        let field = |n| {
            (
                format!("field{n}"),
                json!({"type": "string", "description": format!("Sets option {n} of kind {index}. {}", "It is optional. ".repeat(8))}),
            )
        };
        let schema = json!({"type": "object", "properties": Value::from_iter((0..FIELDS).map(field))});
        let spec = json!({
            "group": "bench.example.org", "scope": "Namespaced", "names": {"kind": format!("Large{index}"), "plural": format!("large{index}s")},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        });
        object(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            &format!("large{index}s.bench.example.org"),
            json!({"spec": spec}),
        )
    };
    let (cluster, all) = (Cluster::start().await?, Vec::from_iter((0..COUNT).map(|index| crd(&index.to_string()))));
    let start = Instant::now();
    in_parallel(COUNT, async |index| cluster.apply(CRDS, &all[index]).await).await?;
    let floor = start.elapsed().as_secs_f64();
    drop(cluster);

    let cluster = Cluster::start().await?;
    let template = format!("{{% for index in range(end={COUNT}) %}}\n---\n{:#}\n{{% endfor %}}\n", crd("{{ index }}"));
    workload::apply_bundle_of_files(&cluster, BUNDLE, json!({"all.yaml.tera": template})).await?;
    let parent = object("rollcall.dev/v1alpha1", "ClusterAddonRelease", BUNDLE, json!({"spec": {"bundle": BUNDLE}}));
    let parents = "/apis/rollcall.dev/v1alpha1/clusteraddonreleases";
    cluster.apply(parents, &parent).await?;
    let (mut roster, start) = (Roster::start(&cluster, parents).await?, Instant::now());
    let controller = Controller::start(&cluster.sandbox).await?;
    let (seconds, cpu) =
        ((roster.until(BUNDLE, |seen| seen.ready).await? - start).as_secs_f64(), controller.cpu_seconds()?);
    cluster.until_quiet(&controller).await?;
    let rows = [
        compare("Time, s", floor, seconds, ""),
        compare("Own CPU, s", None, cpu, ""),
        compare("Peak memory, MiB", None, controller.peak_mib()?, ""),
        compare("Memory at rest, MiB", None, controller.resident_mib()?, ""),
    ];
    let title = format!("One parent with {COUNT} CRDs of {} KiB", all[0].to_string().len() / 1024);
    table::print(&title, "Figure | Only applying them | Rollcall, until Ready | Ratio | Target", rows);
    Ok(())
}
