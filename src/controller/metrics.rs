//! The counters that the controller keeps for Prometheus.

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::cluster::RequestCounter;

pub(super) type Labels = Vec<(&'static str, String)>;

pub(super) struct Metrics {
    reconciles: Family<[(&'static str, &'static str); 1], Counter>,
    durations: Histogram,
    requests: Family<Labels, Counter>,
    pub renders: Counter,
    pub builds: Counter,
}

impl Metrics {
    pub fn new() -> Self {
        Self {
            reconciles: Family::default(),
            durations: Histogram::new(exponential_buckets(0.001, 4.0, 9)),
            requests: Family::default(),
            renders: Counter::default(),
            builds: Counter::default(),
        }
    }

    pub fn request_counter(&self) -> RequestCounter {
        let requests = self.requests.clone();
        Arc::new(move |verb, code| {
            requests.get_or_create(&vec![("verb", verb.to_owned()), ("code", code.to_string())]).inc();
        })
    }

    pub fn count_reconcile(&self, result: &'static str, took: Duration) {
        self.reconciles.get_or_create(&[("result", result)]).inc();
        self.durations.observe(took.as_secs_f64());
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("reconciles", "Reconciles of a parent", self.reconciles.clone());
        registry.register("reconcile_duration_seconds", "How long a reconcile took", self.durations.clone());
        registry.register("requests", "Requests to the API server; code 0 is no answer", self.requests.clone());
        registry.register("renders", "Renders of a package for a parent", self.renders.clone());
        registry.register("builds", "Builds of a parent's charts and kustomizations", self.builds.clone());
    }
}
