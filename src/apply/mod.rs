//! Carries out the requests that [`crate::reconcile`] schedules. The controller and `diff` share all that is here.

mod dry_run;
mod kinds;
mod prepare;
pub(crate) mod reads;
pub(crate) mod values;

use futures::StreamExt;

use crate::reconcile::{LiveObjects, Now, Outcome, Request, Response, Scheduler};
pub(crate) use dry_run::{Action, Direction, Effect, Preview, preview, preview_uninstall};
pub(crate) use kinds::{Kinds, ScopeChanged};
pub(crate) use prepare::{prepare, prepare_hooks, prepare_stored};

/// Requests of one parent that are in flight at a time, so that a large parent leaves room for the others.
const CONCURRENCY: usize = 8;

pub(crate) trait Executor: LiveObjects {
    /// Sends a request, and caches what the answer shows.
    fn execute(&self, request: Request) -> impl Future<Output = Response> + Send;
}

pub(crate) fn now() -> Now {
    Now { instant: std::time::Instant::now(), timestamp: jiff::Timestamp::now() }
}

/// Sends the scheduler's requests, round by round, until it has no more.
pub(crate) async fn run(mut scheduler: Scheduler<'_>, executor: &impl Executor) -> Outcome {
    loop {
        let round = scheduler.schedule(executor, now());
        if round.is_empty() {
            return scheduler.finish(executor, now());
        }
        let send = |(ticket, request)| async move { (ticket, executor.execute(request).await) };
        let mut responses = futures::stream::iter(round).map(send).buffer_unordered(CONCURRENCY);
        while let Some((ticket, response)) = responses.next().await {
            scheduler.record(ticket, response, executor, now());
        }
    }
}
