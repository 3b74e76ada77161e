//! Writes what `install` has worked out, in an order that is safe for a running parent.

use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep};

use crate::api::bundle::BundleStatus;
use crate::api::parent::PAUSED;
use crate::api::{Condition, GROUP, READY};
use crate::cli::installation::leader;
use crate::cli::observe::Written;
use crate::cli::proposal::{Change, Proposal, spec_version};
use crate::cli::target::CONTROLLER_TIMEOUT;
use crate::cli::wait::NO_ANSWER;
use crate::cli::{namespace, output};
use crate::cluster::{Backoff, Cluster, Error, Resource};
use crate::manifest::{Object, decode};

const MAX_ATTEMPTS: usize = 10;

pub(super) fn changes_source(bundle: &Change) -> bool {
    bundle.live.as_ref().is_none_or(|live| live["spec"]["source"] != bundle.wanted["spec"]["source"])
}

pub(super) enum Writes {
    Done(Written),
    /// The controller did not load the bundle, as the message says.
    Stopped(String),
}

/// Writes the bundle, then the parent.
pub(super) async fn write_all(proposal: &Proposal, waits: bool) -> anyhow::Result<Writes> {
    let Proposal { cluster, bundle, parent, .. } = proposal;
    let revision = proposal.addon.resolve(&proposal.spec.choice).map(|(ours, _)| ours.revision.clone()).ok();
    let own_kind = parent.resource.kind.group != GROUP;
    if !own_kind && parent.live.is_some() {
        write(&cluster.dry_run(), parent, parent.live.as_ref()).await.with_context(|| refused(parent))?;
    }
    if let Some(secret) = &proposal.login {
        namespace::ensure_exists(cluster, secret.namespace()).await?;
        let written = cluster.apply(&Resource::known("v1", "Secret", "secrets"), secret).await;
        written.with_context(|| format!("cannot write {}; choose another with --secret", secret.id()))?;
        output::print(&format!("{} written, for the controller to reach the chart\n", secret.id()))?;
    }
    // Suspend the parent while the bundle and the parent both change. Otherwise the new package would be rendered with
    // the old values, which could prune children that are still desired.
    let pauses = |live: &&Value| changes_source(bundle) && live["spec"] != parent.wanted["spec"];
    let mut live = parent.live.clone();
    if let Some(running) = parent.live.as_ref().filter(pauses) {
        write(&cluster.dry_run(), bundle, bundle.live.as_ref()).await.with_context(|| refused(bundle))?;
        let suspend = if own_kind { json!({"rollcall": {"suspend": true}}) } else { json!({"suspend": true}) };
        let patch = json!({"metadata": {"annotations": {PAUSED: "true"}}, "spec": suspend});
        let pause = async |live: &Value| merge_into(cluster, &parent.resource, live, patch.clone()).await;
        let paused = while_spec_is_unchanged(cluster, &parent.resource, running, pause).await;
        live = Some(paused.with_context(|| refused(parent))?);
    }
    let is_paused = live.as_ref().is_some_and(|live| live.annotation(PAUSED).is_some());
    let stopped = |why: String| match is_paused {
        true => format!("{why}\n{} stays suspended until an install succeeds", parent.wanted.id()),
        false => why,
    };
    if is_paused {
        let Some(reported) = observed(cluster, parent).await? else {
            return Ok(Writes::Stopped(stopped(NO_ANSWER.to_owned())));
        };
        // It has a new status, with which the last write would otherwise conflict.
        live = live.map(|live| if spec_version(&live) == spec_version(&reported) { reported } else { live });
    }

    let written_bundle =
        write(cluster, bundle, bundle.live.as_ref()).await.with_context(|| stopped(refused(bundle)))?;
    announce(bundle)?;
    if proposal.grants_chart_values() {
        output::note("The bundle allows chartValues: its tenants may set this chart's values, which can be code.");
    }
    // If the controller cannot fetch or verify a new chart, the parent stays Ready on the old one. That is no success.
    let may_stay_behind = waits && live.is_some() && !proposal.bundle_spec.source.is_inline();
    if own_kind || is_paused || may_stay_behind {
        let Some(loaded) = observed(cluster, bundle).await? else {
            return Ok(Writes::Stopped(stopped(NO_ANSWER.to_owned())));
        };
        let status: BundleStatus = decode(&loaded["status"]).unwrap_or_default();
        let offers_it = status.versions.iter().any(|offered| Some(&offered.revision) == revision.as_ref());
        let stops = |ready: &&Condition| !ready.is_true() && (own_kind || is_paused || !offers_it);
        if let Some(ready) = Condition::find(&status.conditions, READY).filter(stops) {
            return Ok(Writes::Stopped(stopped(format!("{} is not ready: {}", loaded.id(), ready.message))));
        }
    }
    if live.is_none() && parent.resource.namespaced {
        namespace::ensure_exists(cluster, parent.wanted.namespace()).await?;
    }
    if own_kind {
        await_schema(cluster, parent, live.as_ref()).await.with_context(|| stopped(refused(parent)))?;
    }
    let written_parent = write(cluster, parent, live.as_ref()).await.with_context(|| stopped(refused(parent)))?;
    announce(parent)?;
    Ok(Writes::Done(Written { parent: written_parent, bundle: written_bundle, revision }))
}

fn refused(change: &Change) -> String {
    format!("cannot write {}", change.wanted.id())
}

fn announce(Change { wanted, live, .. }: &Change) -> std::io::Result<()> {
    let what = match live {
        None => "created",
        Some(live) if patch(wanted, live).is_none() => "unchanged",
        Some(_) => "configured",
    };
    output::print(&format!("{} {what}\n", output::inert(&wanted.id().to_string())))
}

/// Makes the spec exactly the desired one, and returns the object as it then is. Fails with a conflict if someone has
/// changed the spec since `live` was read.
async fn write(cluster: &Cluster, change: &Change, live: Option<&Value>) -> Result<Value, Error> {
    let Change { resource, wanted, .. } = change;
    let Some(live) = live else { return Ok(resource.parse(&cluster.create(resource, wanted).await?.text)) };
    let update = async |live: &Value| {
        let Some(mut patch) = patch(wanted, live) else { return Ok(live.clone()) };
        if !adds_null(&live["spec"], &wanted["spec"]) {
            return merge_into(cluster, resource, live, patch).await;
        }
        let replace = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": live.meta("resourceVersion")},
            {"op": "add", "path": "/spec", "value": wanted["spec"]},
        ]);
        let mut answer = cluster.json_patch(resource, live, &replace).await?;
        patch.map_at(&[]).remove("spec");
        if patch != json!({}) {
            answer = cluster.merge_patch(resource, live, &patch).await?;
        }
        Ok(resource.parse(&answer.text))
    };
    while_spec_is_unchanged(cluster, resource, live, update).await
}

async fn merge_into(cluster: &Cluster, resource: &Resource, live: &Value, mut patch: Value) -> Result<Value, Error> {
    patch.set_meta("resourceVersion", live.meta("resourceVersion"));
    Ok(resource.parse(&cluster.merge_patch(resource, live, &patch).await?.text))
}

/// Repeats a write that has met a conflict, if only the status or the metadata had changed.
async fn while_spec_is_unchanged(
    cluster: &Cluster,
    resource: &Resource,
    live: &Value,
    write: impl AsyncFn(&Value) -> Result<Value, Error>,
) -> Result<Value, Error> {
    let mut result = write(live).await;
    for _ in 1..MAX_ATTEMPTS {
        if !result.as_ref().is_err_and(Error::is_conflict) {
            break;
        }
        match cluster.read(resource, live.namespace(), live.name()).await? {
            Some(now) if spec_version(&now) == spec_version(live) => result = write(&now).await,
            _ => break,
        }
    }
    result
}

fn patch(wanted: &Value, live: &Value) -> Option<Value> {
    let mut target = live.clone();
    json_patch::merge(&mut target["metadata"], &wanted["metadata"]);
    if live.annotation(PAUSED).is_some() {
        target.map_at(&["metadata", "annotations"]).remove(PAUSED);
    }
    target["spec"] = wanted["spec"].clone();
    (target != *live).then(|| merge_patch(live, &target))
}

/// A merge patch cannot write a null, by which a parent deletes a chart's default.
fn adds_null(from: &Value, to: &Value) -> bool {
    let mut patched = from.clone();
    json_patch::merge(&mut patched, &merge_patch(from, to));
    patched != *to
}

/// The JSON merge patch that turns `from` into `to`.
fn merge_patch(from: &Value, to: &Value) -> Value {
    let (Value::Object(from), Value::Object(to)) = (from, to) else { return to.clone() };
    let removed = from.keys().filter(|key| !to.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = (to.iter().filter(|(key, value)| from.get(*key) != Some(value)))
        .map(|(key, value)| (key.clone(), merge_patch(from.get(key).unwrap_or(&Value::Null), value)));
    removed.chain(changed).collect::<Map<_, _>>().into()
}

/// Repeats `attempt` until it returns a value, for at most [`CONTROLLER_TIMEOUT`].
async fn poll<T>(attempt: impl AsyncFn() -> Result<Option<T>, Error>) -> Result<Option<T>, Error> {
    let (deadline, mut backoff) = (Instant::now() + CONTROLLER_TIMEOUT, Backoff::default());
    loop {
        match attempt().await? {
            None if Instant::now() < deadline => {
                sleep(backoff.between(Duration::from_millis(100), Duration::from_secs(1))).await;
            }
            answer => return Ok(answer),
        }
    }
}

/// The object, once the controller has reported on its latest spec.
async fn observed(cluster: &Cluster, Change { resource, wanted, .. }: &Change) -> Result<Option<Value>, Error> {
    let is_observed = |live: &Value| {
        let is_arriving = |condition: &Value| condition["reason"] == "KindNotEstablished";
        live["status"]["observedGeneration"].as_i64() == live.generation()
            && !live["status"]["conditions"].items().iter().any(is_arriving)
    };
    let started = Instant::now();
    poll(async || {
        let live = cluster.read(resource, wanted.namespace(), wanted.name()).await?.filter(is_observed);
        if live.is_none() {
            leader::advice_if_absent(cluster, started).await.inspect(|advice| output::note(advice));
        }
        Ok(live)
    })
    .await
}

/// The API server takes a moment to serve a new CRD or schema, and until then drops the values that it does not know.
async fn await_schema(cluster: &Cluster, parent: &Change, live: Option<&Value>) -> anyhow::Result<()> {
    let dry_run = cluster.dry_run();
    let accepted = poll(async || match write(&dry_run, parent, live).await {
        Ok(answer) => Ok((answer["spec"] == parent.wanted["spec"]).then_some(())),
        Err(error) if matches!(error.code(), Some(404 | 422)) => Ok(None),
        Err(error) => Err(error),
    });
    if accepted.await?.is_none() {
        let answer = write(&dry_run, parent, live).await?;
        let lost = merge_patch(&answer["spec"], &parent.wanted["spec"]);
        let fields: Vec<&str> = lost.as_object().into_iter().flat_map(Map::keys).map(String::as_str).collect();
        ensure!(fields.is_empty(), "its CRD would not store {}; add that to the values schema", fields.join(", "));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::yaml;

    #[test]
    fn a_patch_makes_the_spec_exact_and_leaves_the_rest() {
        let mut live =
            yaml("{metadata: {name: a, uid: u}, spec: {files: {old: x, same: y}, list: [1, 2]}, status: {}}");
        let wanted = yaml("{metadata: {name: a}, spec: {files: {new: {k: z}, same: y}, list: [1]}}");
        let patch = super::patch(&wanted, &live).unwrap();
        assert_eq!(patch, yaml("{spec: {files: {old: null, new: {k: z}}, list: [1]}}"));
        json_patch::merge(&mut live, &patch);
        assert_eq!(super::patch(&wanted, &live), None);
    }
}
