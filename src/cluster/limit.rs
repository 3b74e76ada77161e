//! A limit on long-running work, under which holders take turns when more want a place than there are.

use tokio::sync::{Semaphore, SemaphorePermit, watch};

pub(super) struct Limit {
    places: usize,
    semaphore: Semaphore,
    /// Those that wait for a place, and those that hold one and have not agreed to give it up.
    demand: watch::Sender<usize>,
}

/// A place, or the wait for one. Dropping it gives that up.
pub(super) struct Permit<'a> {
    limit: &'a Limit,
    is_counted: bool,
    _place: Option<SemaphorePermit<'a>>,
}

impl Limit {
    pub fn new(places: usize) -> Self {
        Self { places, semaphore: Semaphore::new(places), demand: watch::Sender::new(0) }
    }

    pub async fn acquire(&self) -> Permit<'_> {
        self.demand.send_modify(|demand| *demand += 1);
        // Made before the wait, so that a waiter that is cancelled stops counting.
        let mut permit = Permit { limit: self, is_counted: true, _place: None };
        permit._place = self.semaphore.acquire().await.ok();
        permit
    }
}

impl Permit<'_> {
    /// Returns when another is waiting for this place. Exactly one holder is asked for each waiter.
    pub async fn until_needed(&mut self) {
        let Limit { places, demand, .. } = self.limit;
        let mut changes = demand.subscribe();
        let give_way = |demand: &mut usize| (*demand > *places).then(|| *demand -= 1).is_some();
        while !demand.send_if_modified(give_way) {
            let _ = changes.changed().await;
        }
        self.is_counted = false;
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if self.is_counted {
            self.limit.demand.send_modify(|demand| *demand -= 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn one_holder_gives_way_for_each_waiter_and_none_for_a_waiter_that_has_left() {
        let limit = Limit::new(2);
        let [mut a, mut b] = [(); 2].map(|()| limit.acquire().now_or_never().unwrap());
        for _ in 0..10 {
            assert!(limit.acquire().now_or_never().is_none());
        }
        assert!(a.until_needed().now_or_never().is_none());

        let mut waiter = Box::pin(limit.acquire());
        assert!((&mut waiter).now_or_never().is_none());
        assert!(a.until_needed().now_or_never().is_some() && b.until_needed().now_or_never().is_none());
        drop(a);
        let mut c = waiter.now_or_never().unwrap();
        assert!(c.until_needed().now_or_never().is_none());
        drop((b, c));
        assert_eq!((*limit.demand.borrow(), limit.semaphore.available_permits()), (0, 2));
    }
}
