//! `install --atomic`: notes what runs before anything changes, and goes back to it if the change fails.

use anyhow::{bail, ensure};
use serde_json::{Value, json};

use crate::api::history::HistoryEntry;
use crate::api::parent::PAUSED;
use crate::cli::observe::Written;
use crate::cli::proposal::Proposal;
use crate::cli::rollback::last_ready;
use crate::cli::target::{CONTROLLER_TIMEOUT, Target};
use crate::cli::wait::{NO_ANSWER, Wait};
use crate::cli::{Outcome, output};
use crate::manifest::Object;

pub(super) enum WayBack {
    FirstInstall,
    NeverReady,
    To(Box<(Target, HistoryEntry)>),
}

impl WayBack {
    /// Gives a parent that has no stored render a history first. A suspended one records nothing, so this must come
    /// before the install's own writes.
    pub async fn prepare(proposal: &mut Proposal) -> anyhow::Result<Self> {
        let (id, settings) = (proposal.parent.wanted.id(), &proposal.spec.settings);
        ensure!(
            !settings.suspend,
            "{id} is suspended, so --atomic has nothing to wait for; run `rollcall resume` first"
        );
        let Some(live) = proposal.parent.live.clone() else { return Ok(Self::FirstInstall) };
        let mut target = Target::new(&proposal.client, proposal.parent.resource.clone(), live);
        let present = target.spec()?.settings;
        if present.history_limit() == 0 && !present.suspend {
            target.configure(json!({"history": settings.history_limit()}), Value::Null).await?;
            target.announce("now keeps a history, to go back in")?;
        }
        let has_reported = |it: &Target| {
            let status = it.status();
            it.is_observed() && (status.current_render.is_some() || !status.healthy || present.suspend)
        };
        ensure!(target.until(CONTROLLER_TIMEOUT, has_reported).await?, NO_ANSWER);
        proposal.parent.live = Some(target.live.clone());

        let status = target.status();
        match last_ready(&status) {
            Some(entry) => Ok(Self::To(Box::new((target, entry.clone())))),
            None if status.healthy && !present.suspend => bail!(
                "the controller has not stored what {id} runs, so there would be no way back; its log says why. \
                 Fix that, or leave out --atomic"
            ),
            None => {
                output::warn(&format!("{id} has no stored render that was Ready, so there is none to go back to"));
                Ok(Self::NeverReady)
            }
        }
    }

    /// Call this after the failure has been reported. `written` is None if the install stopped half way.
    pub async fn take(self, proposal: &Proposal, written: Option<&Written>, wait: Wait) -> anyhow::Result<Outcome> {
        let id = proposal.parent.wanted.id();
        let (mut target, entry) = match self {
            Self::To(way) => *way,
            Self::FirstInstall => {
                let way_out = "it is left in place, and `rollcall uninstall` removes it";
                return Ok(output::fail(&format!("a first install has nothing to go back to; {way_out}")));
            }
            Self::NeverReady => {
                return Ok(output::fail(&format!("{id} has nothing to go back to, and stays as it is")));
            }
        };
        if let Some(written) = written {
            // If the reads fail, going back is the safer guess.
            let exists = target.refresh().await.unwrap_or(true);
            let bundle = target.cluster.read(&proposal.bundle.resource, "", written.bundle.name()).await;
            if !exists || written.is_overtaken(&target.live, bundle.ok().flatten().as_ref()) {
                let why = "since that would undo someone's later change; `rollcall rollback` does so all the same";
                return Ok(output::fail(&format!("{id} does not go back, {why}")));
            }
        }
        target.configure(json!({"rollbackTo": entry.number, "suspend": null}), json!({PAUSED: null})).await?;
        target.announce(&format!("goes back to {entry}"))?;
        let wait = Wait { healthy_for: <_>::default(), ..wait.restarted() };
        let result = match wait.until_ready(target.observer()).await? {
            Outcome::Success => format!(
                "{entry} runs again, until the next install. The spec keeps the values that failed, so give that install \
                 good ones, or --reset-values"
            ),
            _ => format!("going back to {entry} has not made it ready either"),
        };
        Ok(output::fail(&format!("the install failed; {result}")))
    }
}

/// Whether an install that stopped half way has changed the bundle or the parent. True if that cannot be told.
pub(super) async fn has_written(Proposal { cluster, bundle, parent, .. }: &Proposal) -> bool {
    parent.has_changed(cluster).await || (parent.live.is_some() && bundle.has_changed(cluster).await)
}
