//! Checks what may hold a parent's changes back: `suspend`, `dependsOn`, and an embedding operator's preflights.

use std::time::Duration;

use super::named_objects::{Named, NamedObjects, Reader};
use crate::api::parent::Dependency;
use crate::apply::now;
use crate::backoff::Backoff;
use crate::cluster::{Cluster, health_facts};
use crate::controller::context::{Context, Packages};
use crate::controller::operator::Addon;
use crate::controller::queue::Key;
use crate::health::{Health, Judge, Verdict};
use crate::manifest::{GroupKind, ObjectId};
use crate::plan::Rights;
use crate::reconcile::dependencies::{self, DependencyState, Parents, Unmet};
use crate::reconcile::{Hold, Parent, Priority, RenderInputs, Requeue};
use crate::status::{Obstacle, Reason};

const PREFLIGHT_TIMEOUT: Duration = Duration::from_secs(30);
/// No event tells when an account gains the right to read a dependency.
const ACCESS_RETRY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Holds {
    /// The generation in which the parent's account has shown that it may read all its dependencies.
    access_checked: Option<i64>,
    /// The render for which the preflights have passed.
    preflights_passed: Option<RenderInputs>,
    preflight_backoff: Backoff,
    /// The dependencies that are no parents.
    objects: NamedObjects,
}

impl Holds {
    pub async fn check(
        &mut self,
        context: &Context,
        key: &Key,
        parent: &Parent,
        client: &Cluster,
        inputs: &RenderInputs,
        requeue: &mut Requeue,
    ) -> Option<Hold> {
        if let Some(hold) = suspension(parent) {
            return Some(hold);
        }
        if let Some(hold) = self.check_dependencies(ParentCache { context, key }, parent, client, requeue).await {
            return Some(hold);
        }
        let Packages::Embedded(addon) = &context.packages else { return None };
        if self.preflights_passed.as_ref() != Some(inputs) {
            if let Err(message) = run_preflights(addon, parent).await {
                requeue.with_backoff(&mut self.preflight_backoff, now());
                return Some(Obstacle::new(Reason::PreflightFailed, message).into());
            }
            (self.preflights_passed, self.preflight_backoff) = (Some(inputs.clone()), Backoff::default());
        }
        None
    }

    async fn check_dependencies(
        &mut self,
        parents: ParentCache<'_>,
        parent: &Parent,
        client: &Cluster,
        requeue: &mut Requeue,
    ) -> Option<Hold> {
        let (mut unmet, mut may_read_all) = (Vec::<Unmet>::new(), true);
        let mut others = Vec::new();
        for dependency in &parent.spec.settings.depends_on {
            // Also if its kind is not served yet.
            parents.context.parents.enqueue_on_change(&dependency.name, parents.key);
            if dependencies::parent_kinds(dependency, &parents).is_empty() {
                let Dependency { kind, name, group, namespace } = dependency;
                let kind = GroupKind::new(group.as_deref().unwrap_or_default(), kind);
                others.push((None, kind.named(namespace.as_deref().unwrap_or(&parent.id().namespace), name)));
                continue;
            }
            let mut id = dependencies::identify(dependency, parent.id(), &parents);
            if let Ok(dependency) = &id
                && self.access_checked != Some(parent.generation())
                && let Err(message) = check_access(parents.context, parent, client, dependency).await
            {
                requeue.after(ACCESS_RETRY, now());
                id = Err(message.into());
            }
            may_read_all &= id.is_ok();
            unmet.extend(id.and_then(|id| dependencies::check(&id, parent.id(), &parents)).err());
        }
        self.access_checked = may_read_all.then(|| parent.generation());
        let ParentCache { context, key } = parents;
        self.objects.refresh(&Reader { context, key, parent, client }, others.clone(), requeue).await;
        for (id, named) in others.iter().filter_map(|reference| Some((&reference.1, self.objects.get(reference)?))) {
            let verdict = judge(context, id, named).await;
            verdict.recheck_at.inspect(|time| requeue.at(now().instant_after(*time), Priority::Change));
            let is_namespaced = named.watch.as_ref().is_none_or(|(resource, _)| resource.namespaced);
            let id = id.kind.named(if is_namespaced { &id.namespace } else { "" }, &id.name);
            unmet.extend(dependencies::check_object(&id, &verdict).err());
        }
        dependencies::hold(unmet)
    }
}

async fn judge(context: &Context, id: &ObjectId, named: &Named) -> Verdict {
    match (&named.live, &named.watch) {
        (Ok(Some(live)), Some((resource, _))) => {
            let facts = health_facts(&context.discovery, resource, &live.object, None).await;
            Judge::default().judge_with_crd(&live.object, &facts.context(now().timestamp), facts.crd.as_deref())
        }
        (Ok(_), _) => Verdict::new(Health::NotFound, "NotFound", "does not exist"),
        (Err(verdict), None) if verdict.health == Health::NotFound && id.kind.group.is_empty() => {
            let why = "no such kind of parent is served, and it is no core kind; for any other kind, give `group`";
            Verdict::new(Health::NotFound, "NotFound", why)
        }
        (Err(verdict), _) => verdict.clone(),
    }
}

pub(super) fn suspension(parent: &Parent) -> Option<Hold> {
    let message = "changes are not applied while `suspend` is true";
    parent.spec.settings.suspend.then(|| Obstacle::new(Reason::Suspended, message).into())
}

/// Whether another namespace's parent exists, or is Ready, is not for every account to know.
async fn check_access(context: &Context, parent: &Parent, client: &Cluster, id: &ObjectId) -> Result<(), String> {
    let is_elsewhere = !id.namespace.is_empty() && id.namespace != parent.id().namespace;
    if let (Rights::Account(_), true, Some(kind)) = (&parent.rights, is_elsewhere, context.parents.kind(&id.kind)) {
        let read = client.get(&kind.store.resource, &id.namespace, &id.name).await;
        read.map_err(|error| format!("cannot read {id}: {error}"))?;
    }
    Ok(())
}

async fn run_preflights(addon: &Addon, parent: &Parent) -> Result<(), String> {
    for preflight in &addon.preflights {
        let timed_out = |_| Err("the operator's preflight check timed out".to_owned());
        tokio::time::timeout(PREFLIGHT_TIMEOUT, preflight(&parent.object)).await.unwrap_or_else(timed_out)?;
    }
    Ok(())
}

/// The cache of parents, as the parent with this key reads it. A change to one that it has read requeues it.
struct ParentCache<'a> {
    context: &'a Context,
    key: &'a Key,
}

impl Parents for ParentCache<'_> {
    fn kinds(&self) -> Vec<(GroupKind, bool)> {
        let kinds = self.context.parents.kinds();
        kinds.iter().map(|kind| (kind.store.resource.kind.clone(), kind.store.resource.namespaced)).collect()
    }

    fn get(&self, id: &ObjectId) -> Option<DependencyState> {
        // Before the read, so that no change falls between the two.
        self.context.parents.enqueue_on_change(&id.name, self.key);
        // And the queue before the status: a reconcile that ends in between has written its status by then.
        let is_reconciling = self.context.queue.is_reconciling(&id.encode());
        let cached = self.context.parents.get(id)?;
        let (bundle, parent) = (&cached.index, &cached.value);
        let offered = match &self.context.packages {
            _ if parent.is_held_at_a_render => parent.revision.clone(),
            Packages::Bundles(bundles) => bundles.offered_revision(bundle, &parent.choice, &parent.member),
            Packages::Embedded(addon) => {
                let version = addon.repository.resolve(parent.choice.version(), parent.choice.channel());
                version.ok().map(|version| version.revision.clone())
            }
        };
        let ready_on = parent.revision.clone().filter(|_| parent.ready);
        Some(DependencyState { ready_on, offered, is_reconciling, depends_on: parent.depends_on.clone() })
    }
}
