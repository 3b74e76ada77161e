//! Renders the proposed parent as the controller would: from its stored render if that still holds, or else anew.

use serde_json::Value;

use super::from_cluster;
use crate::api::bundle::TenantSetting;
use crate::api::parent::ParentSpec;
use crate::cli::proposal::Proposal;
use crate::cluster::Cluster;
use crate::manifest::Object;
use crate::package::Package;
use crate::plan::hook::{HookPhase, HookPhases};
use crate::reconcile::{HookRun, Parent};
use crate::render::{self, Build, Input, Rendered};
use crate::status::mask::Mask;
use crate::stored::{self, Builder, Previous, Read, RenderContent, RenderSummary, Storage, Subject};
use crate::tools::Tools;

pub(super) struct Renderer<'a> {
    pub proposal: &'a Proposal,
    pub parent: &'a Parent,
    /// The client with the parent's rights, as far as the user may have them.
    pub client: &'a Cluster,
    pub state_namespace: &'a str,
}

impl Renderer<'_> {
    /// The render, and the run of its hooks if it has builds.
    pub async fn render(
        &self,
        values_from: Vec<Value>,
        mask: &mut Mask,
    ) -> anyhow::Result<(Rendered, Option<HookRun>)> {
        let Self { proposal, parent, client, .. } = *self;
        let Proposal { cluster, discovery, addon, spec, .. } = proposal;
        let (version, package) = addon.resolve(&spec.choice)?;
        let mut input = Input::new(&proposal.parent.wanted, spec, values_from.clone(), addon.operator_version());
        from_cluster::read(proposal, parent, package, &mut input, mask).await?;
        let input = &input;
        let builds = &render::builds(package, input)?;
        if builds.is_empty() {
            return Ok((render::render(package, input)?, None));
        }
        let inventory = parent.recorded_inventory();
        let previous = match self.read_record().await {
            Some((summary, content)) if summary.is_of(builds, parent) => {
                return Ok((render::render_built(package, input, &content.built)?, Some(summary.hook_run())));
            }
            Some((summary, _)) => Previous::Stored(summary.next_release(parent)),
            None if inventory.kinds.is_empty() => Previous::Unknown { inventory, is_unchanged: false },
            None if parent.status.revision == version.revision
                && self.are_live(package, builds, values_from, input) =>
            {
                Previous::Unknown { inventory, is_unchanged: true }
            }
            // The controller most likely has a record, and so will generate new values.
            None => Previous::Stored(stored::UPGRADE_WITHOUT_RECORD),
        };
        let allows_chart_values = proposal.bundle_spec.tenants.allow.contains(&TenantSetting::ChartValues);
        let tools = &Tools::new();
        let builder =
            Builder { tools, cluster, client, discovery, parent, package, input, builds, allows_chart_values };
        let output = builder.run(&previous).await.map_err(|it| anyhow::anyhow!(it.obstacle.messages.join("\n")))?;
        let rendered = render::render_built(package, input, &output.built)?;
        let run = RenderSummary::new("", &output, &rendered.hooks).hook_run();
        Ok((rendered, Some(run)))
    }

    /// None if there is none, or the user may not read it.
    async fn read_record(&self) -> Option<(RenderSummary, RenderContent)> {
        self.proposal.parent.live.as_ref()?;
        let storage = Storage::new(self.proposal.cluster.clone(), self.state_namespace);
        match storage.read(&Subject::Render(self.parent.id().clone())).await {
            Ok(Read::Found(_, summary, content)) => Some((summary, content)),
            _ => None,
        }
    }

    /// Whether the spec that the parent has now asks for these same builds.
    fn are_live(&self, package: &Package, builds: &[Build], values_from: Vec<Value>, proposed: &Input) -> bool {
        let Ok(live) = ParentSpec::of(&self.parent.object) else { return false };
        let input = Input::new(&self.parent.object, &live, values_from, self.proposal.addon.operator_version());
        let input = Input { from_cluster: proposed.from_cluster.clone(), ..input };
        live.settings.values_from == self.parent.spec.settings.values_from
            && render::builds(package, &input).is_ok_and(|live| live == builds)
    }
}

/// One line for each hook that has yet to run, by phase.
pub(super) fn pending_hooks(rendered: &Rendered, run: &HookRun) -> Vec<String> {
    let phases =
        HookPhases::around_apply(run.is_upgrade).both().into_iter().filter(|it| !run.progress.is_phase_done(*it));
    let of_phase = |phase: HookPhase| {
        let hooks = rendered.hooks.iter().filter(move |hook| phase.includes(&hook.object));
        hooks.map(move |hook| format!("{} hook: {}", phase.name(), hook.object.id()))
    };
    phases.flat_map(of_phase).collect()
}
