//! Renders a parent's children, unless nothing that they depend on has changed.

use serde_json::Value;

use super::package::ResolvedPackage;
use crate::apply;
use crate::controller::context::Context;
use crate::controller::operator::Addon;
use crate::manifest::Manifest;
use crate::reconcile::{HealthRules, Parent, ParentState, RenderInputs};
use crate::render::{self, ErrorKind, Input, Rendered};
use crate::status::{Obstacle, Reason};

/// Leaves the desired children in `state`, and returns what they were rendered from.
pub(super) async fn render_if_changed(
    context: &Context,
    parent: &Parent,
    package: &ResolvedPackage,
    values_from: Vec<Value>,
    state: &mut ParentState,
) -> Result<RenderInputs, Obstacle> {
    let input = Input::new(&parent.object, &parent.spec, values_from, package.operator_version.clone());
    let inputs = render_inputs(parent, package, &input);
    if let Some(result) = state.render_result(&inputs) {
        return result.map(|()| inputs);
    }
    context.metrics.renders.inc();
    let result = async {
        let Rendered { namespace, objects, conditions, observed_state, .. } =
            render_on_a_thread(context, parent, package, input).await?;
        let desired = apply::prepare(&context.discovery, parent, objects, &namespace).await?;
        Ok((desired, HealthRules { judge: package.judge(), conditions, observed_state }))
    };
    match result.await {
        Ok((desired, rules)) => {
            state.set_render(parent, inputs.clone(), desired, rules);
            Ok(inputs)
        }
        Err(obstacle) => {
            state.set_render_error(inputs, Obstacle::clone(&obstacle));
            Err(obstacle)
        }
    }
}

fn render_inputs(
    parent: &Parent,
    ResolvedPackage { version, addon, .. }: &ResolvedPackage,
    input: &Input,
) -> RenderInputs {
    let package = version.package.as_ref().ok();
    // Templates see the package's name, which is no part of its revision.
    let name = package.map(|package| &package.name);
    // An operator's transform may read any of the spec.
    let whole_spec = addon.is_some().then_some(&parent.object["spec"]);
    let (account, shard_labels) =
        (&parent.spec.settings.service_account_name, parent.shard.labels_for_children(&parent.object));
    // Labels and annotations, like `valuesFrom`, change with no new generation.
    let reads_metadata = package.is_some_and(|package| package.reads_parent_metadata)
        || addon.as_ref().is_some_and(|addon| !addon.transforms.is_empty());
    let is_dated_by_status = parent.spec.settings.values_from.is_empty() && !reads_metadata;
    RenderInputs::new(&version.revision, &(name, input, account, whole_spec, shard_labels), is_dated_by_status)
}

async fn render_on_a_thread(
    context: &Context,
    parent: &Parent,
    package: &ResolvedPackage,
    input: Input,
) -> Result<Rendered, Obstacle> {
    let (version, addon) = (package.version.clone(), package.addon.clone().map(|addon| (addon, parent.object.clone())));
    let work = move || {
        let package = version.package.as_ref().map_err(|problems| {
            Obstacle::with_messages(Reason::RenderFailed, problems.iter().map(ToString::to_string).collect())
        })?;
        let mut rendered = render::render(package, &input).map_err(obstacle)?;
        if let Some((addon, parent)) = addon {
            transform(&addon, &parent, &mut rendered).map_err(|error| Obstacle::new(Reason::RenderFailed, error))?;
        }
        Ok(rendered)
    };
    let _permit = context.renders.acquire().await;
    let crashed = |_| Err(Obstacle::new(Reason::RenderFailed, "rendering crashed"));
    tokio::task::spawn_blocking(work).await.unwrap_or_else(crashed)
}

fn obstacle(error: render::Error) -> Obstacle {
    let reason = match error.kind {
        ErrorKind::InvalidValues => Reason::InvalidValues,
        ErrorKind::RenderFailed => Reason::RenderFailed,
        ErrorKind::VersionMismatch => Reason::VersionMismatch,
    };
    Obstacle::with_messages(reason, error.messages)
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
