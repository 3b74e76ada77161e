//! Finds a chart's delete hooks in its stored render, so that an uninstall needs neither the package nor the values.

use std::collections::HashSet;

use super::render::Builds;
use super::stored_render;
use crate::apply;
use crate::controller::context::Context;
use crate::manifest::{Manifest, Object};
use crate::plan::hook::HookPhases;
use crate::reconcile::{Parent, ParentState};
use crate::status::{Obstacle, Reason};

/// Leaves the hooks in `state`, if the parent has any.
pub(super) async fn load(
    context: &Context,
    parent: &Parent,
    builds: &Builds,
    state: &mut ParentState,
) -> Result<(), Obstacle> {
    let record = &builds.stored;
    // Another shard may have stored it since this one listed the records.
    let may_have_moved = context.shard.has_selector() && record.is_unread() && !builds.is_unneeded();
    let is_loaded = state.has_hooks() && !record.is_outdated();
    if is_loaded || !(may_have_moved || record.may_exist(context, parent)) {
        return Ok(());
    }
    let blocked = |mut messages: Vec<String>| {
        messages.push("the chart's delete hooks cannot run; fix that, or set deletionPolicy: Orphan".to_owned());
        Obstacle::with_messages(Reason::Terminating, messages)
    };
    let (summary, content) = match record.read(context, parent).await {
        Ok(Some(found)) => found,
        Ok(None) => return Ok(()),
        // A controller that never had the right has stored nothing.
        Err(crate::stored::Error::Forbidden(_)) if !record.is_seen(context, parent) => return Ok(()),
        Err(error) => return Err(blocked(vec![stored_render::describe(context, "read", &error)])),
    };
    // An earlier parent of the same name may have left the record.
    let has_children = !state.inventory().kinds.is_empty();
    let hooks =
        content.delete_hooks.into_iter().filter(|_| has_children || summary.parent_uid == parent.object.meta("uid"));
    let hooks =
        Vec::from_iter((1..).zip(hooks).map(|(line, object)| Manifest { object, file: "stored hook".into(), line }));
    if !hooks.is_empty() && !summary.is_usable_by(parent) {
        return Err(blocked(vec!["they were rendered for a serviceAccountName that is no longer set".to_owned()]));
    }
    let (run, phases) = (summary.hook_run(), HookPhases::DELETE);
    let pending = apply::prepare_hooks(&context.discovery, parent, &hooks, &content.namespace, &run, phases).await;
    state.set_hooks(run, phases, pending.map_err(|obstacle| blocked(obstacle.messages))?, HashSet::new());
    Ok(())
}
