//! A parent's `valuesFrom`: read again only when it changes, and kept out of the status.

use serde_json::Value;

use crate::api::parent::ValuesSource;
use crate::apply::now;
use crate::apply::values::{self, ValuesFrom};
use crate::backoff::TRANSIENT;
use crate::cluster::Cluster;
use crate::controller::context::Context;
use crate::controller::queue::Key;
use crate::controller::value_watches::Subscription;
use crate::health::Health;
use crate::reconcile::{Parent, Priority, Requeue, Retry};
use crate::status::mask::Mask;
use crate::status::{Observation, Obstacle};

#[derive(Default)]
pub(super) struct Values {
    sources: Vec<ValuesSource>,
    /// The account that read them.
    account: Option<String>,
    subscriptions: Vec<Subscription>,
    last_read: Option<Result<ValuesFrom, Obstacle>>,
    /// Set while the last read has failed in a way that no watch event will end.
    retry: Option<Retry>,
    /// The secrets of the last complete read.
    latest_secrets: Option<Mask>,
    /// What the Secrets of a chart's latest render hold, or the secrets in a render from the history.
    generated: Mask,
    /// Those, and earlier ones that children may still show.
    pub mask: Mask,
}

impl Values {
    pub async fn read(
        &mut self,
        context: &Context,
        key: &Key,
        parent: &Parent,
        client: &Cluster,
        requeue: &mut Requeue,
    ) -> Result<ValuesFrom, Obstacle> {
        let (sources, account) = (&parent.spec.settings.values_from, &parent.spec.settings.service_account_name);
        if (sources, account) != (&self.sources, &self.account) {
            let subscribe = |source| context.value_watches.subscribe(key, parent.id(), source);
            self.subscriptions = sources.iter().map(subscribe).collect();
            (self.sources, self.account, self.last_read) = (sources.clone(), account.clone(), None);
        }
        let changes = self.subscriptions.iter().filter(|subscription| subscription.take_change()).count();
        if changes > 0 || self.last_read.is_none() || self.retry.is_some_and(|retry| retry.is_due(now())) {
            let mut secrets = Mask::default();
            let result = values::read_all(client, parent.id(), sources, &mut secrets).await;
            self.mask.include(&secrets);
            self.latest_secrets = result.is_ok().then_some(secrets).or(self.latest_secrets.take());
            let must_retry = result.as_ref().is_err_and(|error| error.is_read_failure);
            self.retry = must_retry.then(|| Retry::after(self.retry, TRANSIENT, now()));
            self.last_read = Some(result.map_err(|error| error.obstacle));
        }
        self.retry.inspect(|retry| requeue.at(retry.at, Priority::Bulk));
        self.last_read.clone().unwrap_or(Ok(ValuesFrom::default()))
    }

    pub fn are_watched(&self) -> bool {
        self.subscriptions.iter().all(Subscription::is_watched)
    }

    /// Call this once every child has the latest values.
    pub fn forget_earlier_secrets(&mut self) {
        self.mask = self.latest_secrets.clone().unwrap_or_default();
        self.mask.include(&self.generated);
    }

    /// Also masks the data of these Secrets, which a chart has made.
    pub fn mask_generated(&mut self, parent: &Parent, secrets: impl IntoIterator<Item = Value>) {
        self.mask_stored(Mask::of_generated(secrets, &[&parent.id().name, &parent.id().namespace]));
    }

    /// Also masks the secrets of a stored render, for as long as it is the latest.
    pub fn mask_stored(&mut self, mask: Mask) {
        self.generated = mask;
        self.mask.include(&self.generated);
    }

    pub fn mask_observation(&self, parent: &Parent, observation: &mut Observation) {
        self.mask.observation(observation);
        // After a restart the secrets may be unreadable, while the children still hold them. Then say nothing.
        if self.latest_secrets.is_none() && !parent.spec.settings.values_from.is_empty() {
            for child in &mut observation.children {
                child.version.clear();
                if child.verdict.health != Health::Terminating {
                    child.verdict.message.clear();
                }
            }
        }
    }
}
