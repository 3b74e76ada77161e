//! Reads what a render takes from the cluster: generated values, the children's own fields, and the cluster's version.
//!
//! A reconcile may itself change these, as when a new Service gets its address. Then its status is not published, and
//! another reconcile follows at once.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Reconciler;
use super::interrupt::Interrupt;
use super::objects::{RenderJob, render_inputs};
use super::package::ResolvedPackage;
use super::watches::Watches;
use crate::apply::now;
use crate::cluster::{Cluster, Resource};
use crate::generate::{self, Known, Next};
use crate::health::Health;
use crate::manifest::{Object, ObjectId};
use crate::reconcile::{Parent, Priority, RenderInputs};
use crate::render::{self, FromCluster, Generated, Input, Needs};
use crate::status::{Observation, Obstacle, Reason, repeat};

/// No event tells of a new version or API.
const CLUSTER_POLL: Duration = Duration::from_secs(60);

/// What is kept between reconciles, for a parent whose package reads any of this.
pub(super) struct ClusterInputs {
    /// What `needs` was found for.
    inputs: RenderInputs,
    needs: Needs,
    /// What the last render was given.
    seen: Seen,
    /// The Secret's contents when they were last complete.
    remembered: Generated,
    /// New values that are not stored yet, and the live ones and the requests that they were made for.
    unstored: Option<(Generated, BTreeMap<String, String>, Next)>,
    /// Set from when an observed field changes until the parent is Ready again.
    is_passing_on: bool,
}

/// What the caches show.
#[derive(Default, PartialEq)]
struct Seen {
    secret: Option<Generated>,
    /// With only the observed fields and the watched data.
    children: FromCluster,
    /// Set if an observed child is only watched and cannot be read. That must not pass for a field that is absent.
    unreadable: Option<Obstacle>,
}

impl Seen {
    fn in_caches(needs: &Needs, parent: &Parent, watches: &Watches) -> Self {
        let mut children = FromCluster { is_live: true, ..<_>::default() };
        for rule in &needs.observed {
            let live = watches.find(parent, |id| rule.child.matches(id)).filter(|live| !live.is_terminating());
            let keys = Vec::from_iter(rule.field.split('.'));
            if let Some((value, (last, outer))) = live.and_then(|live| repeat::read(rule, &live)).zip(keys.split_last())
            {
                children.observed.map_at(outer).insert((*last).to_owned(), value);
            }
        }
        for (id, named) in watches.named.all().filter(|_| needs.salt) {
            if let (Ok(live), true) = (&named.live, id.kind.is("", "Secret") || id.kind.is("", "ConfigMap")) {
                children.watch(id, live.as_ref().map(|live| &*live.object));
            }
        }
        let secret = needs.secret.as_ref().and_then(|id| watches.find(parent, |found| found == id));
        let observed = watches.named.all().filter(|(id, _)| needs.observed.iter().any(|rule| rule.child.matches(id)));
        let failures = observed.filter_map(|(id, named)| Some((id, named.live.as_ref().err()?)));
        let unreadable = failures.filter(|(_, verdict)| verdict.health != Health::NotFound).min_by_key(|(id, _)| *id);
        let unreadable = unreadable.map(|(id, verdict)| {
            Obstacle::new(Reason::SourceNotReady, format!("a template observes {id}: {}", verdict.message))
        });
        Self { secret: secret.map(|secret| generate::read(parent, Some(&secret))), children, unreadable }
    }
}

impl Reconciler<'_> {
    /// Completes `input`. The inner error is why the parent cannot be rendered.
    pub(super) async fn read_cluster(
        &mut self,
        package: &ResolvedPackage,
        input: &mut Input,
    ) -> Result<Result<(), Obstacle>, Interrupt> {
        let (context, parent) = (self.context, self.parent);
        if !package.version.package.as_ref().is_ok_and(|package| render::has_needs(package, input)) {
            *self.cluster_inputs = None;
            return Ok(Ok(()));
        }
        let inputs = render_inputs(parent, package, input);
        if self.cluster_inputs.as_ref().is_none_or(|known| known.inputs != inputs) {
            let needs = match (RenderJob { context, parent, package, input: &input.clone().into() }).needs().await {
                Ok(needs) => needs,
                Err(obstacle) => return Ok(Err(obstacle)),
            };
            let (seen, remembered) = self.cluster_inputs.take().map(|it| (it.seen, it.remembered)).unwrap_or_default();
            let known = ClusterInputs { inputs, needs, seen, remembered, unstored: None, is_passing_on: false };
            *self.cluster_inputs = Some(known.into());
        }
        // After a restart the fields must be known before the first render, or a template's default would be applied.
        if self.watches.stores.is_empty() {
            self.watches.watch_kinds(context, parent, self.state, false).await?;
        }
        Ok(self.read_needed().await.map(|from_cluster| input.from_cluster = from_cluster))
    }

    async fn read_needed(&mut self) -> Result<FromCluster, Obstacle> {
        let Self { context, parent, client, watches, values, state, requeue, .. } = self;
        let Some(known) = self.cluster_inputs.as_deref_mut() else { return Ok(FromCluster::default()) };
        let seen = Seen::in_caches(&known.needs, parent, watches);
        let observed_before = &known.seen.children.observed;
        known.is_passing_on |= !observed_before.is_null() && *observed_before != seen.children.observed;
        let mut from_cluster = seen.children.clone();
        known.seen = seen;
        known.seen.unreadable.clone().map_or(Ok(()), Err)?;

        let mut retry_later = |obstacle| {
            requeue.with_backoff(&mut state.backoff, now());
            obstacle
        };
        let mut renew_at = None;
        if let Some(id) = known.needs.secret.clone() {
            // Only a labelled Secret is in the cache. One that an uninstall has kept is not.
            let live = match known.seen.secret.clone() {
                Some(cached) => cached,
                None => read_uncached(client, parent, &id).await.map_err(&mut retry_later)?,
            };
            values.mask_generated_values(&live);
            let next = known.next_generated(parent, &id, live).map_err(&mut retry_later)?;
            values.mask_generated_values(&next.generated);
            (from_cluster.generated, renew_at) = (Some(next.generated), next.renew_at);
        }
        if known.needs.cluster {
            let unknown =
                |error| Obstacle::new(Reason::SourceNotReady, format!("cannot read the cluster's APIs: {error}"));
            from_cluster.cluster = Some(context.discovery.cluster_facts().await.map_err(unknown).map_err(retry_later)?);
            requeue.after(CLUSTER_POLL, now());
        }
        renew_at.inspect(|time| requeue.at(now().instant_after(*time), Priority::Change));
        Ok(from_cluster)
    }

    /// Ends the reconcile if what its render was given is already out of date.
    pub(super) fn check_cluster_inputs(&self) -> Result<(), Interrupt> {
        let is_outdated =
            |known: &ClusterInputs| known.seen != Seen::in_caches(&known.needs, self.parent, self.watches);
        if self.cluster_inputs.as_deref().is_some_and(is_outdated) { Err(Interrupt::InputsChanged) } else { Ok(()) }
    }
}

impl ClusterInputs {
    fn next_generated(&mut self, parent: &Parent, id: &ObjectId, live: Generated) -> Result<Next, Obstacle> {
        let requests = parent.rotation_requests();
        // The same new values until they are stored, so that a write whose answer was lost is not followed by others.
        if let Some((.., next)) = self.unstored.as_ref().filter(|it| (&it.0, &it.1) == (&live, &requests)) {
            return Ok(Next { renew_at: None, ..next.clone() });
        }
        let known = Known {
            live: &live,
            remembered: &self.remembered,
            recorded: &parent.status.generated,
            requests: &requests,
        };
        let next = generate::next(&self.needs, &known, now().timestamp).map_err(|error| match error {
            generate::Error::Lost(_) => {
                let way_out = "restore the Secret from a backup, or name every lost value in one `rollcall rotate`";
                Obstacle::new(
                    Reason::GeneratedValueLost,
                    format!("{id}: {error}, and what uses it is left as it is; {way_out}"),
                )
            }
            generate::Error::Failed(..) => Obstacle::new(Reason::RenderFailed, error.to_string()),
        })?;
        self.unstored = (!next.generated.is_stored).then(|| (live, requests, next.clone()));
        if next.generated.is_stored {
            self.remembered = next.generated.clone();
        }
        Ok(next)
    }

    pub fn unreadable(&self) -> Option<&Obstacle> {
        self.seen.unreadable.as_ref()
    }

    pub fn secret_id(&self) -> Option<String> {
        self.needs.secret.as_ref().map(ObjectId::encode)
    }

    /// `status.generated` as it is to be, with the values that are known to be stored.
    pub fn record(&self, parent: &Parent) -> BTreeMap<String, String> {
        let (mut recorded, stored) = (parent.status.generated.clone(), &self.remembered);
        for (name, _) in &self.needs.generated {
            if stored.data.keys().any(|key| key.split('.').next() == Some(name)) {
                let rotation = recorded.entry(name.clone()).or_default();
                stored.rotations.get(name).inspect(|request| rotation.clone_from(request));
            }
        }
        recorded
    }

    /// Usually Ready stands for a moment while a child's status is only stale. Here that status feeds other children.
    pub fn withdraw_ready_while_passing_on(&mut self, observation: &mut Observation) {
        if self.is_passing_on && observation.children.iter().any(|child| child.awaits_status()) {
            observation.obstacles.push(Obstacle::new(Reason::ManifestsNotReady, "an observed field has changed"));
        }
        self.is_passing_on &= !observation.children.iter().all(|child| child.is_current() && child.applied);
    }
}

async fn read_uncached(client: &Cluster, parent: &Parent, id: &ObjectId) -> Result<Generated, Obstacle> {
    let unreadable = |error| Obstacle::new(Reason::SourceNotReady, format!("cannot read {id}: {error}"));
    parent.check_reach(id).map_err(|why| Obstacle::new(Reason::Forbidden, why))?;
    let secret = client.read(&Resource::secrets(), &id.namespace, &id.name).await.map_err(unreadable)?;
    Ok(generate::read(parent, secret.as_ref()))
}
