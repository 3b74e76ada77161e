//! Turns a package, and the results of its builds, into desired children and hooks.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use super::package::ResolvedPackage;
use crate::api::history::abbreviate;
use crate::apply;
use crate::controller::context::Context;
use crate::controller::operator::Addon;
use crate::manifest::{Manifest, Object};
use crate::package::Package;
use crate::plan::Desired;
use crate::plan::hook::HookPhases;
use crate::reconcile::{HealthRules, HookRun, Parent, ParentState, RenderInputs};
use crate::render::{self, Build, Built, Input, Needs, Rendered, Waiting};
use crate::status::{Obstacle, Reason};
use crate::stored;

/// One render, ready to be applied.
pub(super) struct Objects {
    pub desired: Vec<Desired>,
    pub hooks: Vec<Manifest>,
    pub namespace: String,
    rules: HealthRules,
    waiting: Waiting,
}

/// All that a render takes, but for the results of its builds.
#[derive(Clone, Copy)]
pub(super) struct RenderJob<'a> {
    pub context: &'a Context,
    pub parent: &'a Parent,
    pub package: &'a ResolvedPackage,
    pub input: &'a Arc<Input>,
}

impl RenderJob<'_> {
    pub async fn needs(self) -> Result<Needs, Obstacle> {
        self.on_a_thread(|package, input| Ok(render::needs(package, input)?)).await
    }

    pub async fn builds(self) -> Result<Vec<Build>, Obstacle> {
        self.on_a_thread(|package, input| Ok(render::builds(package, input)?)).await
    }

    pub async fn render(self, built: &[Built]) -> Result<Objects, Obstacle> {
        let Self { context, parent, package, .. } = self;
        let (built, addon) = (built.to_vec(), package.addon.clone().map(|addon| (addon, parent.object.clone())));
        let work = move |package: &Package, input: &Input| {
            let mut rendered = render::render_built(package, input, &built)?;
            if let Some((addon, parent)) = addon {
                transform(&addon, &parent, &mut rendered)
                    .map_err(|error| Obstacle::new(Reason::RenderFailed, error))?;
            }
            Ok(rendered)
        };
        let Rendered { namespace, objects, hooks, conditions, observed_state, waiting, .. } =
            self.on_a_thread(work).await?;
        let desired = apply::prepare(&context.discovery, parent, objects, &namespace).await?;
        Ok(Objects {
            desired,
            hooks,
            namespace,
            waiting,
            rules: HealthRules { judge: package.judge(), conditions, observed_state },
        })
    }

    async fn on_a_thread<T: Send + 'static>(
        self,
        work: impl FnOnce(&Package, &Input) -> Result<T, Obstacle> + Send + 'static,
    ) -> Result<T, Obstacle> {
        let (version, input) = (self.package.version.clone(), self.input.clone());
        let work = move || match &version.package {
            Ok(package) => work(package, &input),
            Err(problems) => {
                Err(Obstacle::with_messages(Reason::RenderFailed, problems.iter().map(ToString::to_string).collect()))
            }
        };
        let _permit = self.context.renders.acquire().await;
        let crashed = |_| Err(Obstacle::new(Reason::RenderFailed, "rendering crashed"));
        tokio::task::spawn_blocking(work).await.unwrap_or_else(crashed)
    }
}

impl Objects {
    /// Makes these the desired children. `run` is set if the render is stored.
    pub async fn set(
        self,
        context: &Context,
        parent: &Parent,
        state: &mut ParentState,
        inputs: RenderInputs,
        run: Option<HookRun>,
    ) -> Result<(), Obstacle> {
        let Self { desired, hooks, namespace, rules, waiting } = self;
        let mut pending = None;
        if let Some(run) = run.filter(|_| !inputs.is_rollback()) {
            let phases = HookPhases::around_apply(run.is_upgrade);
            let prepared = apply::prepare_hooks(&context.discovery, parent, &hooks, &namespace, &run, phases).await?;
            pending = Some((run, phases, prepared));
        }
        state.set_render(parent, inputs, desired, rules);
        state.set_waiting(waiting);
        if let Some((run, phases, pending)) = pending {
            state.set_hooks(run, phases, pending, HashSet::from_iter(hooks.iter().map(|hook| hook.object.id())));
        }
        Ok(())
    }

    pub fn secrets(&self) -> impl Iterator<Item = Value> {
        let children = self.desired.iter().filter(|child| child.id.kind.is("", "Secret")).map(Desired::object);
        let hooks = self.hooks.iter().filter(|hook| hook.object.is("", "Secret")).map(|hook| hook.object.clone());
        children.chain(hooks)
    }

    pub fn delete_hooks(&self) -> Vec<Value> {
        let is_for_delete = |hook: &&Value| HookPhases::DELETE.both().iter().any(|phase| phase.includes(hook));
        self.hooks.iter().map(|hook| &hook.object).filter(is_for_delete).cloned().collect()
    }
}

pub(super) fn render_inputs(parent: &Parent, resolved: &ResolvedPackage, input: &Input) -> RenderInputs {
    let ResolvedPackage { version, addon, allows_chart_values, .. } = resolved;
    let package = version.package.as_ref().ok();
    // Templates see the package's name, which is no part of its revision.
    let name = package.map(|package| &package.name);
    // An operator's transform may read any of the spec.
    let whole_spec = addon.is_some().then_some(&parent.object["spec"]);
    let (account, shard_labels) =
        (&parent.spec.settings.service_account_name, parent.shard.labels_for_children(&parent.object));
    // Labels and annotations, like `valuesFrom`, change with no new generation.
    let is_identified_by_status =
        parent.spec.settings.values_from.is_empty() && !resolved.reads_parent_metadata() && !input.from_cluster.is_live;
    // So that a takeover that was refused is tried again as soon as it is allowed, or called off.
    let takeover = stored::is_takeover(parent).then_some(allows_chart_values);
    RenderInputs::new(
        &version.revision,
        &(name, input, account, whole_spec, shard_labels, takeover),
        is_identified_by_status,
    )
}

/// The digest by which the status knows a change. It leaves out what cannot alter the children, such as a label that
/// no template reads, so that only a real change makes a failed render be tried again.
pub(super) fn change_digest(
    parent: &Parent,
    package: &ResolvedPackage,
    input: &Input,
    secret_uids: &[String],
) -> String {
    // What flows from one child to another is part of one change. A rotation is a new one.
    let mut input = Input { from_cluster: <_>::default(), ..input.clone() };
    if !package.reads_parent_metadata() {
        (input.parent.labels, input.parent.annotations) = <_>::default();
    }
    let (name, account) =
        (package.version.package.as_ref().ok().map(|it| &it.name), &parent.spec.settings.service_account_name);
    abbreviate(&stored::digest(&(
        &package.version.revision,
        name,
        input,
        account,
        secret_uids,
        parent.rotation_requests(),
    )))
    .to_owned()
}

/// Runs an embedding operator's transforms.
fn transform(addon: &Addon, parent: &Value, rendered: &mut Rendered) -> Result<(), String> {
    if addon.transforms.is_empty() {
        return Ok(());
    }
    let mut objects: Vec<Value> = rendered.objects.drain(..).map(|manifest| manifest.object).collect();
    let had_objects = !objects.is_empty();
    addon.transforms.iter().try_for_each(|transform| transform(parent, &mut objects))?;
    if had_objects && objects.is_empty() {
        return Err("the operator's transform left no object".to_owned());
    }
    let manifest = |(line, object)| Manifest { object, file: "transformed object".to_owned(), line };
    rendered.objects = (1..).zip(objects).map(manifest).collect();
    Ok(())
}
