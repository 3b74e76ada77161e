//! Parents whose child the benchmark can break, to time how soon their status says so.
//!
//! The Deployment controller would undo a forged status. So a probe has a custom resource in place of the Deployment,
//! and the benchmark is its only controller.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;

use crate::cluster::Cluster;
use crate::roster::Roster;
use crate::workload::{self, CUSTOM_API, PARENT, collection, object, parent_name, releases};

/// Their namespace and their bundle. It sorts after the fleet's, so a controller that goes in order comes to them last.
pub const PROBES: &str = "probes";
pub const BETWEEN_SAMPLES: Duration = Duration::from_millis(100);
const KIND: &str = "Gadget";
/// Objects of the same kind as the children, that belong to no parent.
const STRAYS: &str = "strays";

pub struct Probes<'a> {
    cluster: &'a Cluster,
    pub parents: Roster,
    strays: Roster,
    /// Each probe breaks once, so that none meets the limit on a parent's status writes.
    broken: usize,
}

impl<'a> Probes<'a> {
    pub async fn install(cluster: &'a Cluster, count: usize) -> Result<Self> {
        let gadget = |name: &str| object(CUSTOM_API, KIND, name, json!({"spec": {"size": 1}}));
        let (gadgets, strays) = (collection(CUSTOM_API, KIND, PROBES), collection(CUSTOM_API, KIND, STRAYS));
        workload::define_kind(cluster, KIND).await?;
        cluster.create_namespace(PROBES).await?;
        cluster.create_namespace(STRAYS).await?;
        let mut children = workload::supporting_children(PARENT, 1);
        children.push(gadget(PARENT));
        workload::apply_bundle(cluster, PROBES, &children).await?;
        for name in (0..count).map(parent_name) {
            workload::apply_parent(cluster, PROBES, &name, json!({"bundle": PROBES})).await?;
            cluster.apply(&strays, &gadget(&name)).await?;
            cluster.write_ready(&strays, &name, true).await?;
        }
        for name in (0..count).map(parent_name) {
            cluster.until_served(&format!("{gadgets}/{name}")).await?;
            cluster.write_ready(&gadgets, &name, true).await?;
        }
        let mut parents = Roster::start(cluster, &releases(PROBES)).await?;
        parents.until_all(count, |seen| seen.ready).await?;
        Ok(Self { cluster, parents, strays: Roster::start(cluster, &strays).await?, broken: 0 })
    }

    /// Breaks the next probe's child, and returns that probe's name.
    pub async fn break_next(&mut self) -> Result<String> {
        let name = parent_name(self.broken);
        self.broken += 1;
        self.cluster.write_ready(&collection(CUSTOM_API, KIND, PROBES), &name, false).await?;
        Ok(name)
    }

    /// The milliseconds from breaking a child to seeing its parent say so.
    pub async fn time_next(&mut self) -> Result<f64> {
        let (start, name) = (Instant::now(), self.break_next().await?);
        milliseconds_until_unready(&mut self.parents, &name, start).await
    }

    /// Likewise for the same write alone, to an object with no parent. Call it once before each [`Self::time_next`].
    pub async fn time_bare_write(&mut self) -> Result<f64> {
        let (start, name) = (Instant::now(), parent_name(self.broken));
        self.cluster.write_ready(&collection(CUSTOM_API, KIND, STRAYS), &name, false).await?;
        milliseconds_until_unready(&mut self.strays, &name, start).await
    }
}

async fn milliseconds_until_unready(roster: &mut Roster, name: &str, start: Instant) -> Result<f64> {
    Ok((roster.until(name, |seen| !seen.ready).await? - start).as_secs_f64() * 1000.0)
}
