//! A parent's `valuesFrom`: read again only when it changes, and kept out of the status.

use serde_json::Value;

use crate::api::parent::ValuesSource;
use crate::apply::now;
use crate::apply::values::{ValuesFrom, ValuesReader};
use crate::backoff::TRANSIENT;
use crate::cluster::Cluster;
use crate::controller::context::Context;
use crate::controller::object_watches::Subscription;
use crate::controller::queue::Key;
use crate::generate;
use crate::health::Health;
use crate::reconcile::{Parent, Priority, Requeue, Retry};
use crate::render::Generated;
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
    /// The package's generated values, once they have been read.
    generated_values: Option<Box<Mask>>,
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
            (self.sources, self.account, self.last_read) = (sources.clone(), account.clone(), None);
        }
        let changes = self.subscriptions.iter().filter(|subscription| subscription.take_change()).count();
        if changes > 0 || self.last_read.is_none() || self.retry.is_some_and(|retry| retry.is_due(now())) {
            let mut secrets = Mask::default();
            // The earlier subscriptions end only afterwards, so that their watches go on.
            let (reader, mut subscriptions) =
                (ValuesReader { client, discovery: &context.discovery, parent }, Vec::new());
            let watch = |resource: &_, id: &_| subscriptions.push(context.object_watches.subscribe(key, resource, id));
            let result = reader.read_all(sources, &mut secrets, watch).await;
            self.subscriptions = subscriptions;
            self.mask.include(&secrets);
            self.latest_secrets = result.is_ok().then_some(secrets).or(self.latest_secrets.take());
            let must_retry = result.as_ref().map_or_else(|error| error.is_read_failure, |read| read.lacks_a_kind);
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
        self.generated_values.iter().for_each(|values| self.mask.include(values));
    }

    /// Also masks these, for as long as they are the latest.
    pub fn mask_generated_values(&mut self, generated: &Generated) {
        if !generated.data.is_empty() {
            self.mask.include(self.generated_values.insert(generate::mask(generated).into()));
        }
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
