//! The work queue, with priorities. A parent is queued once, and is never in two reconciles at a time.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::throttle::Throttle;
use crate::reconcile::{Priority, Requeue};

/// A parent's encoded id, which is also its children's owner annotation.
pub(super) type Key = Arc<str>;

/// Every so many turns the order of the priorities is reversed, so that none starves.
const REVERSE_EVERY: u64 = 8;

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    /// For the workers, by the lowest priority that they take.
    work: [Notify; 3],
    timers_changed: Notify,
}

#[derive(Default)]
struct State {
    /// A key that has moved to a more urgent priority leaves a stale entry behind.
    queues: [VecDeque<Key>; 3],
    waiting: HashMap<Key, Priority>,
    /// With the priority to go back to, if it was queued again meanwhile.
    running: HashMap<Key, Option<Priority>>,
    timers: BTreeSet<(Instant, Key, Priority)>,
    /// The outcome of the last reconcile, of each parent that has timers.
    requeues: HashMap<Key, Requeue>,
    turns: u64,
    throttle: Throttle,
}

impl Queue {
    pub fn add(&self, key: &Key, priority: Priority) {
        if self.state.lock().add(key, priority) {
            self.notify(priority);
        }
    }

    fn notify(&self, priority: Priority) {
        self.work[priority as usize..].iter().for_each(Notify::notify_one);
    }

    /// Waits for a parent of priority `lowest` or above. Call [`Self::done`] after its reconcile.
    pub async fn next(&self, lowest: Priority) -> (Key, Priority) {
        let work = &self.work[lowest as usize];
        loop {
            let mut notified = std::pin::pin!(work.notified());
            notified.as_mut().enable();
            let held_until = {
                let mut state = self.state.lock();
                let held_until = state.throttle.holds_until(Instant::now()).filter(|_| lowest == Priority::Bulk);
                if let Some(turn) = state.take(if held_until.is_some() { Priority::Change } else { lowest }) {
                    return turn;
                }
                held_until
            };
            match held_until {
                Some(until) => drop(timeout_at(until, notified).await),
                None => notified.await,
            }
        }
    }

    /// Ends a reconcile. The timers in `requeue` replace the parent's earlier ones.
    pub fn done(&self, key: &Key, requeue: Requeue) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let was_held = state.throttle.holds_until(now).is_some();
        state.throttle.note(key, requeue.awaits_child_status, now);
        if was_held && state.throttle.holds_until(now).is_none() {
            self.work[Priority::Bulk as usize].notify_waiters();
        }
        for (at, priority) in state.requeues.remove(key).iter().flat_map(Requeue::timers) {
            state.timers.remove(&(at.into(), key.clone(), priority));
        }
        state.timers.extend(requeue.timers().map(|(at, priority)| (at.into(), key.clone(), priority)));
        if requeue.timers().next().is_some() {
            state.requeues.insert(key.clone(), requeue);
        }
        if let Some(priority) = state.running.remove(key).flatten().filter(|priority| state.add(key, *priority)) {
            self.notify(priority);
        }
        if state.timers.first().is_some_and(|(_, first, _)| first == key) {
            self.timers_changed.notify_one();
        }
    }

    /// Queues parents when their timers are due. Never returns.
    pub async fn run_timers(&self) {
        loop {
            let changed = self.timers_changed.notified();
            let first = self.state.lock().timers.first().cloned();
            match first {
                Some(timer @ (at, _, priority)) if at <= Instant::now() => {
                    let mut state = self.state.lock();
                    if state.timers.remove(&timer) && state.add(&timer.1, priority) {
                        self.notify(priority);
                    }
                }
                Some((at, ..)) => drop(timeout_at(at, changed).await),
                None => changed.await,
            }
        }
    }

    /// Queues the parents whose last reconcile found a watch broken.
    pub fn add_those_with_broken_watch(&self) {
        let state = self.state.lock();
        let affected = state.requeues.iter().filter(|(_, requeue)| requeue.has_broken_watch);
        let keys = Vec::from_iter(affected.map(|(key, _)| key.clone()));
        drop(state);
        keys.iter().for_each(|key| self.add(key, Priority::Bulk));
    }

    pub fn is_pending(&self, key: &str) -> bool {
        self.state.lock().is_pending(key)
    }

    /// Whether the parent's stored status may be about to change.
    pub fn is_reconciling(&self, key: &str) -> bool {
        let state = self.state.lock();
        state.is_pending(key) || state.requeues.get(key).is_some_and(|requeue| !requeue.status_is_published)
    }

    pub fn depth(&self) -> usize {
        self.state.lock().waiting.len()
    }
}

impl State {
    fn is_pending(&self, key: &str) -> bool {
        self.waiting.contains_key(key) || self.running.contains_key(key)
    }

    /// Whether a worker has something new to take.
    fn add(&mut self, key: &Key, priority: Priority) -> bool {
        if let Some(again) = self.running.get_mut(key) {
            *again = Some(again.map_or(priority, |again| again.min(priority)));
            return false;
        }
        if self.waiting.get(key).is_some_and(|queued| *queued <= priority) {
            return false;
        }
        self.waiting.insert(key.clone(), priority);
        self.queues[priority as usize].push_back(key.clone());
        true
    }

    fn take(&mut self, lowest: Priority) -> Option<(Key, Priority)> {
        let mut order = Priority::ALL;
        if (self.turns + 1).is_multiple_of(REVERSE_EVERY) {
            order.reverse();
        }
        for priority in order.into_iter().filter(|priority| *priority <= lowest) {
            while let Some(key) = self.queues[priority as usize].pop_front() {
                if self.waiting.get(&key) == Some(&priority) {
                    self.waiting.remove(&key);
                    self.running.insert(key.clone(), None);
                    self.turns += 1;
                    return Some((key, priority));
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::FutureExt;

    use super::*;

    fn awaiting(child_status: bool) -> Requeue {
        let mut requeue = Requeue::default();
        requeue.awaits_child_status = child_status;
        requeue
    }

    fn after(start: Instant, timers: &[(u64, Priority)]) -> Requeue {
        let mut requeue = Requeue::default();
        for (seconds, priority) in timers {
            requeue.at((start + Duration::from_secs(*seconds)).into(), *priority);
        }
        requeue
    }

    #[tokio::test(start_paused = true)]
    async fn a_sooner_bulk_timer_does_not_hide_a_later_health_timer() {
        let (queue, start) = (Queue::default(), Instant::now());
        queue.done(&"a".into(), after(start, &[(1, Priority::Bulk), (5, Priority::Health)]));
        // No worker for bulk work is free.
        tokio::select! {
            () = queue.run_timers() => unreachable!(),
            (_, priority) = queue.next(Priority::Change) => assert_eq!((priority, start.elapsed().as_secs()), (Priority::Health, 5)),
        }
    }

    fn take(queue: &Queue) -> Option<String> {
        queue.next(Priority::Bulk).now_or_never().map(|(key, _)| key.to_string())
    }

    #[test]
    fn urgent_work_goes_first_and_each_parent_once() {
        let queue = Queue::default();
        for (key, priority) in [
            ("a", Priority::Bulk),
            ("b", Priority::Bulk),
            ("c", Priority::Change),
            ("b", Priority::Health),
            ("c", Priority::Bulk),
        ] {
            queue.add(&key.into(), priority);
        }
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| take(&queue))), ["b", "c", "a"]);
    }

    #[test]
    fn a_parent_woken_during_its_reconcile_runs_again_after_it_and_starves_nobody() {
        let (queue, flapping) = (Queue::default(), Key::from("flapping"));
        queue.add(&"quiet".into(), Priority::Bulk);
        queue.add(&flapping, Priority::Health);
        let mut turns = 0;
        while take(&queue).unwrap() == "flapping" {
            queue.add(&flapping, Priority::Health);
            assert!(queue.next(Priority::Health).now_or_never().is_none());
            queue.done(&flapping, Requeue::default());
            turns += 1;
            assert!(turns < REVERSE_EVERY);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_backlog_holds_only_bulk_work_and_only_until_it_clears_or_time_is_up() {
        for (clears, expected_seconds) in [(true, 2), (false, 4)] {
            let (queue, start) = (Queue::default(), Instant::now());
            let backlog = Vec::from_iter((0..16).map(|index| Key::from(index.to_string())));
            backlog.iter().for_each(|key| queue.done(key, awaiting(true)));
            tokio::time::sleep(Duration::from_secs(1)).await;
            queue.add(&"bulk".into(), Priority::Bulk);
            queue.add(&"edited".into(), Priority::Change);
            assert_eq!(Vec::from_iter(std::iter::from_fn(|| take(&queue))), ["edited"]);
            let report = async {
                tokio::time::sleep(Duration::from_secs(1)).await;
                queue.done(&backlog[0], awaiting(!clears));
            };
            let ((key, _), ()) = tokio::join!(queue.next(Priority::Bulk), report);
            assert_eq!((&*key, start.elapsed().as_secs()), ("bulk", expected_seconds));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_latest_reconcile_sets_the_timer() {
        let (queue, key, start) = (Queue::default(), Key::from("a"), Instant::now());
        queue.done(&key, after(start, &[(1, Priority::Bulk)]));
        queue.done(&key, after(start, &[(9, Priority::Bulk)]));
        tokio::select! {
            () = queue.run_timers() => unreachable!(),
            _ = queue.next(Priority::Bulk) => assert_eq!(start.elapsed().as_secs(), 9),
        }
    }
}
