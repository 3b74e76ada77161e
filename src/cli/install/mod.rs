//! `rollcall install`

mod atomic;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep};

use super::observe::{Address, Catalog, Detail, Observer, Subject};
use super::proposal::{Change, Flags, NotBuilt, Proposal};
use super::show::count;
use super::target::CONTROLLER_TIMEOUT;
use super::wait::{NO_ANSWER, Wait, Waiting};
use super::{Outcome, output};
use crate::api::bundle::{BundleStatus, Source};
use crate::api::parent::{PAUSED, ParentSpec};
use crate::api::{Condition, GROUP, READY};
use crate::cluster::{Backoff, Cluster, Error, Resource};
use crate::manifest::policy::OWNER;
use crate::manifest::{Object, ObjectId, decode};
use crate::package::helm_release;
use atomic::WayBack;

/// Install or upgrade a package, and wait until it is ready
///
/// Checks the values, writes a bundle and a parent, and waits as `wait` does.
/// The parent is of the bundle's own kind if it has one, an AddonRelease if -n
/// is given and the package stays in that namespace, and a ClusterAddonRelease
/// otherwise. An upgrade keeps the values and settings that no flag changes,
/// and ends a rollback.
#[derive(clap::Args)]
#[command(verbatim_doc_comment, after_help = EXAMPLES)]
pub(super) struct Args {
    /// A package, a repository, a chart, a bundle's file, a file of manifests, or -
    path: PathBuf,
    #[command(flatten)]
    waiting: Waiting,
    /// If it fails or times out, go back to the render that ran before
    #[arg(long, display_order = 101, conflicts_with = "no_wait")]
    atomic: bool,
    /// Replace a bundle even if it has a remote source or is a parent's child, and change values ahead of a rollout
    #[arg(long, display_order = 102)]
    force: bool,
    #[command(flatten)]
    flags: Flags,
}

const EXAMPLES: &str = "\
Examples:
  rollcall install ./shop --name shop
  rollcall install ./shop --name shop -n team-a --set replicas=3
  rollcall install ./shop --name shop --atomic --timeout 10m
  rollcall install ./channels --name shop --channel beta --values prod.yaml
  rollcall install oci://registry.example.com/charts/web --name web -n shop
  rollcall install web --repo https://charts.example.com --name web --from-helm";

pub(super) async fn run(mut args: Args) -> anyhow::Result<Outcome> {
    let wait = args.waiting.start()?;
    if args.atomic {
        args.flags.make_atomic()?;
    }
    let mut proposal = args.flags.propose(Some(&args.path)).await?;
    proposal.check_rights()?;
    let notes = check_render(&proposal).await?;
    if !args.force {
        check_stage(&proposal)?;
    }
    check_replaceable(&proposal, args.force)?;
    let way_back = if args.atomic { Some(WayBack::prepare(&mut proposal).await?) } else { None };

    let wait = wait.map(|wait| Wait { started: Instant::now(), ..wait });
    let (result, is_written) = match (write_all(&proposal).await, &wait) {
        (Ok(None), Some(wait)) => {
            let subject = Subject::Named(vec![Address::of(&proposal.parent.wanted)]);
            let detail = if proposal.spec.settings.adopt { Detail::Causes } else { Detail::Adoption };
            (wait.until_ready(Observer::new(proposal.client.clone(), subject, Catalog::default(), detail)).await, true)
        }
        (Ok(None), None) => (Ok(Outcome::Success), true),
        (Ok(Some(obstacle)), _) => (Ok(output::fail(&obstacle)), false),
        (Err(error), _) => (Err(error), false),
    };
    match (result, way_back.zip(wait)) {
        (Ok(Outcome::Success), _) => Ok(output::print(&closing_words(&proposal, &notes)).map(|()| Outcome::Success)?),
        (result, Some((way_back, wait))) if is_written || atomic::has_written(&proposal).await => {
            result.inspect_err(output::error).ok();
            way_back.take(&proposal, &wait).await
        }
        (result, _) => result,
    }
}

/// Fails if the values do not render. Returns the notes of the package's charts.
async fn check_render(proposal: &Proposal) -> anyhow::Result<String> {
    if !proposal.spec.settings.values_from.is_empty() {
        return Ok(String::new());
    }
    match proposal.render().await.map_err(anyhow::Error::downcast::<NotBuilt>) {
        Ok(rendered) => Ok(rendered.notes),
        Err(Ok(why)) => {
            output::warn(&format!(
                "{why}
Only the controller will check the values, and no notes are shown."
            ));
            Ok(String::new())
        }
        Err(Err(error)) => Err(error),
    }
}

/// What to read once the install has succeeded.
fn closing_words(Proposal { takeover, parent, spec, .. }: &Proposal, notes: &str) -> String {
    match takeover {
        Some(_) => {
            let release = spec.settings.release_name.as_deref().unwrap_or(parent.wanted.name());
            let own = Some(parent.wanted.namespace()).filter(|name| !name.is_empty());
            let namespace = spec.settings.target_namespace.as_deref().or(own).unwrap_or("default");
            format!(
                "\nHelm still lists this release. Do not run `helm uninstall`, which would delete its objects.\n\
                 Once {} is ready, delete only Helm's record:\n  kubectl delete secret -n {namespace} -l {}\n",
                parent.wanted.id(),
                helm_release::selector(release)
            )
        }
        None if notes.trim().is_empty() => String::new(),
        None => format!("\nNOTES:\n{}\n", output::inert(notes.trim_matches('\n'))),
    }
}

fn check_replaceable(Proposal { bundle, bundle_spec, parent, .. }: &Proposal, force: bool) -> anyhow::Result<()> {
    for live in [&bundle.live, &parent.live].into_iter().flatten() {
        ensure!(!live.is_terminating(), "{} is being deleted; try again when it is gone", live.id());
        if let Some(owner) = live.annotation(OWNER).and_then(ObjectId::decode).filter(|_| !force) {
            bail!("{} is a child of {owner}, which would undo this; change it there, or give --force", live.id());
        }
    }
    let Some(live) = bundle.live.as_ref().filter(|_| changes_source(bundle)) else { return Ok(()) };
    let source = &live["spec"]["source"];
    let is_upgrade = |present: Source| match (&present, &bundle_spec.source) {
        (Source::Helm(old), Source::Helm(new)) => old.is_same_chart(new),
        _ => present.is_inline(),
    };
    ensure!(
        force || decode(source).is_ok_and(is_upgrade),
        "bundle {} gets its packages from a {} source, which this would replace; give another --bundle, or --force",
        live.name(),
        source.as_object().and_then(|source| source.keys().next()).map_or("remote", String::as_str),
    );
    let total = live["status"]["parents"]["total"].as_u64().unwrap_or_default() as usize;
    let others = total.saturating_sub(parent.live.iter().len());
    if others > 0 {
        let how = if bundle_spec.rollout.is_some() { ", in stages" } else { "" };
        output::warn(&format!("this also changes {} of bundle {}{how}", count(others, "other parent"), live.name()));
    }
    Ok(())
}

/// A parent that waits for its stage takes changes to its own spec, so its new values would meet the old package.
fn check_stage(Proposal { bundle, bundle_spec, parent, spec, .. }: &Proposal) -> anyhow::Result<()> {
    let present = parent.live.as_ref().and_then(|live| ParentSpec::of(live).ok());
    let (Some(rollout), Some(present)) = (&bundle_spec.rollout, present) else { return Ok(()) };
    let at = rollout.stage_of(&decode(&parent.wanted["metadata"]["labels"]).unwrap_or_default());
    let Some(stage) = rollout.stages.get(at) else { return Ok(()) };
    let may_wait = at > 0 || stage.approval || stage.max_concurrent.is_some();
    ensure!(
        !(may_wait && changes_source(bundle) && present.values != spec.values),
        "{} gets the new package only in stage {}, and until then its new values would meet the old one; \
         change the package and the values in two installs, or give --force",
        parent.wanted.id(),
        stage.name
    );
    Ok(())
}

fn changes_source(bundle: &Change) -> bool {
    bundle.live.as_ref().is_none_or(|live| live["spec"]["source"] != bundle.wanted["spec"]["source"])
}

/// Writes the bundle, then the parent. Returns a message if it stopped because the controller did not load the bundle.
async fn write_all(proposal: &Proposal) -> anyhow::Result<Option<String>> {
    let Proposal { cluster, bundle, parent, .. } = proposal;
    let own_kind = parent.resource.kind.group != GROUP;
    if !own_kind && parent.live.is_some() {
        write(&cluster.dry_run(), parent, parent.live.as_ref()).await.with_context(|| refused(parent))?;
    }
    if let Some(secret) = &proposal.login {
        ensure_namespace(cluster, secret.namespace()).await?;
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
        let paused = cluster.merge_patch(&parent.resource, running, &patch).await.with_context(|| refused(parent))?;
        live = Some(parent.resource.parse(&paused.text));
    }
    let is_paused = live.as_ref().is_some_and(|live| live.annotation(PAUSED).is_some());
    let stopped = |why: String| match is_paused {
        true => format!("{why}\n{} stays suspended until an install succeeds", parent.wanted.id()),
        false => why,
    };
    if is_paused && observed(cluster, parent).await?.is_none() {
        return Ok(Some(stopped(NO_ANSWER.to_owned())));
    }

    write(cluster, bundle, bundle.live.as_ref()).await.with_context(|| stopped(refused(bundle)))?;
    announce(bundle)?;
    if proposal.grants_chart_values() {
        output::note("The bundle allows chartValues: its tenants may set this chart's values, which can be code.");
    }
    if own_kind || is_paused {
        let Some(loaded) = observed(cluster, bundle).await? else { return Ok(Some(stopped(NO_ANSWER.to_owned()))) };
        let status: BundleStatus = decode(&loaded["status"]).unwrap_or_default();
        if let Some(ready) = Condition::find(&status.conditions, READY).filter(|ready| !ready.is_true()) {
            return Ok(Some(stopped(format!("{} is not ready: {}", loaded.id(), ready.message))));
        }
    }
    if live.is_none() && parent.resource.namespaced {
        ensure_namespace(cluster, parent.wanted.namespace()).await?;
    }
    if own_kind {
        await_schema(cluster, parent, live.as_ref()).await.with_context(|| stopped(refused(parent)))?;
    }
    write(cluster, parent, live.as_ref()).await.with_context(|| stopped(refused(parent)))?;
    announce(parent)?;
    Ok(None)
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

/// Makes the spec exactly the desired one, whoever wrote it before, and returns the object as it then is.
async fn write(cluster: &Cluster, change: &Change, live: Option<&Value>) -> Result<Value, Error> {
    let Change { resource, wanted, .. } = change;
    let answer = match live.map(|live| (live, patch(wanted, live))) {
        None => cluster.create(resource, wanted).await?,
        Some((live, Some(mut patch))) if adds_null(&live["spec"], &wanted["spec"]) => {
            let replace = json!([{"op": "add", "path": "/spec", "value": wanted["spec"]}]);
            let replaced = cluster.json_patch(resource, live, &replace).await?;
            patch.map_at(&[]).remove("spec");
            if patch == json!({}) { replaced } else { cluster.merge_patch(resource, live, &patch).await? }
        }
        Some((live, Some(patch))) => cluster.merge_patch(resource, live, &patch).await?,
        Some((live, None)) => return Ok(live.clone()),
    };
    Ok(resource.parse(&answer.text))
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
    poll(async || Ok(cluster.read(resource, wanted.namespace(), wanted.name()).await?.filter(is_observed))).await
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

async fn ensure_namespace(cluster: &Cluster, name: &str) -> anyhow::Result<()> {
    let namespaces = Resource::namespaces();
    // Errors are ignored: a user who may not read the namespace may still be allowed to install in it.
    if let Ok(None) = cluster.get(&namespaces, "", name).await {
        let wanted = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        let namespace = Change { resource: namespaces, wanted, live: None };
        write(cluster, &namespace, None).await.with_context(|| refused(&namespace))?;
        announce(&namespace)?;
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
