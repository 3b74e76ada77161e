use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::health::Verdict;
use crate::manifest::decode;
use crate::reconcile::{Progress, Publish, Publisher};
use crate::status::{Child, Observation};
use crate::testing::yaml;

/// A parent with one child, and a controller that remembers nothing but the status.
struct Story {
    parent: Parent,
    now: Now,
}

impl Story {
    fn new(settings: &str) -> Self {
        let parent = Parent::new(yaml("{metadata: {name: a, generation: 1}}"), <_>::default(), <_>::default());
        let mut story = Self { parent, now: Now { instant: Instant::now(), timestamp: Timestamp::UNIX_EPOCH } };
        story.set(settings);
        story
    }

    fn set(&mut self, settings: &str) {
        self.parent.spec.settings = decode(&yaml(settings)).unwrap();
    }

    /// One reconcile, `after` seconds on. Renders whose inputs start with `bad` never become healthy, and those with
    /// `fail` stall. Returns Ready's reason, and the inputs of the render that was applied.
    fn reconcile(&mut self, after: u64, inputs: &str, is_retry: bool) -> String {
        let time = Duration::from_secs(after);
        self.now = Now { instant: self.now.instant + time, timestamp: self.now.timestamp + time };
        let (parent, history) = (&self.parent, &self.parent.status.history);
        let (render, applied) = match rollback_target(parent, Some(inputs), is_retry) {
            Some(number) => (Observed::Stored(number), &*history.iter().find(|it| it.number == number).unwrap().inputs),
            None if !parent.spec.settings.tracks_renders() => (Observed::Other, inputs),
            None => {
                let stored = parent.spec.settings.history_limit() > 0;
                let render = HistoryEntry { inputs: inputs.to_owned(), stored, ..<_>::default() };
                (Observed::Spec(entry_for(parent, render, None, is_retry, self.now)), inputs)
            }
        };
        let verdict = match applied {
            _ if applied.starts_with("bad") => Verdict::new(Health::InProgress, "ErrImagePull", "no such image"),
            _ if applied.starts_with("fail") => Verdict::new(Health::Failed, "BackoffLimitExceeded", "gave up"),
            _ => Verdict::new(Health::Current, "", ""),
        };
        let child = Child::applied(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}}), verdict);
        let (observation, progress) = (Observation::new(1, vec![child]), Progress { render, ..<_>::default() });
        let applied = applied.to_owned();
        let decision = Publisher::default().decide(parent, observation, &progress, true, &mut <_>::default(), self.now);
        if let Publish::Write(status) = decision {
            self.parent.status = *status;
        }
        format!("{} {applied}", self.parent.status.ready().unwrap().reason)
    }

    #[track_caller]
    fn play(&mut self, steps: &[(u64, &str, &str)]) {
        for (after, inputs, expected) in steps {
            assert_eq!(self.reconcile(*after, inputs, false), *expected, "{inputs} after {after} s");
        }
    }

    fn outcomes(&self) -> String {
        Vec::from_iter(self.parent.status.history.iter().map(|it| format!("{} {:?}", it.number, it.outcome))).join(", ")
    }

    fn message(&self) -> &str {
        &self.parent.status.ready().unwrap().message
    }
}

const ROLLBACK: &str = "{deadline: 1m, onFailure: Rollback}";

#[test]
fn a_missed_deadline_goes_back_and_stays_there_until_a_retry_or_a_change() {
    let mut story = Story::new(ROLLBACK);
    story.play(&[
        (0, "one", "Normal one"),
        (9, "bad", "ManifestsNotReady bad"),
        (60, "bad", "ManifestsNotReady bad"),
        (1, "bad", "RolledBack bad"),
        (0, "bad", "RolledBack one"),
        (999, "bad", "RolledBack one"),
    ]);
    let why = "render 2 failed: not Ready within 1m: Pod p: no such image\nrender 1 runs instead, and is healthy\n";
    assert!(story.message().starts_with(why), "{}", story.message());
    assert!(story.parent.status.is_stalled(1) && !story.parent.status.healthy);
    assert_eq!(rollback_target(&story.parent, None, true), Some(1), "with the source down");

    story.set("{}");
    story.play(&[(1, "bad", "RolledBack one")]);
    story.set(ROLLBACK);
    assert_eq!(story.reconcile(1, "bad", true), "ManifestsNotReady bad");
    story.play(&[(61, "bad", "RolledBack bad"), (0, "bad", "RolledBack one"), (1, "two", "Normal two")]);
    assert_eq!(story.outcomes(), "4 Ready, 3 Failed, 2 Failed, 1 Ready");
}

#[test]
fn a_stall_fails_a_change_with_no_deadline_and_a_superseded_render_is_no_fallback() {
    let mut story = Story::new("onFailure: Rollback");
    story.play(&[
        (0, "one", "Normal one"),
        (1, "bad", "ManifestsNotReady bad"),
        (999, "bad", "ManifestsNotReady bad"),
        (1, "fail", "ManifestsNotReady fail"),
        (5, "fail", "RolledBack fail"),
        (0, "fail", "RolledBack one"),
    ]);
    assert_eq!(story.outcomes(), "3 Failed, 2 Superseded, 1 Ready");
}

#[test]
fn neither_a_first_install_nor_a_render_that_has_been_ready_is_rolled_back() {
    let mut story = Story::new(ROLLBACK);
    story.play(&[(0, "bad", "ManifestsNotReady bad"), (61, "bad", "DeadlineExceeded bad")]);
    assert!(story.message().contains("no earlier render that was Ready"), "{}", story.message());

    story.play(&[(1, "one", "Normal one"), (1, "two", "Normal two")]);
    story.parent.status.history[0].inputs = "bad now".to_owned();
    story.play(&[(999, "bad now", "ManifestsNotReady bad now")]);
    assert_eq!(story.outcomes(), "3 Ready, 2 Ready, 1 Failed");
}

#[test]
fn under_hold_a_missed_deadline_stalls_until_the_children_recover() {
    let mut story = Story::new("deadline: 1m");
    story.play(&[(0, "one", "Normal one"), (1, "bad", "ManifestsNotReady bad"), (61, "bad", "DeadlineExceeded bad")]);
    assert_eq!((story.outcomes().as_str(), story.parent.status.is_stalled(1)), ("2 Failed", true));
    story.parent.status.history[0].inputs = "recovered".to_owned();
    story.play(&[(1, "recovered", "Normal recovered")]);
    assert_eq!(story.outcomes(), "2 Ready");
}

#[test]
fn a_render_that_was_left_by_hand_is_no_fallback() {
    let mut story = Story::new(ROLLBACK);
    story.play(&[(0, "one", "Normal one"), (1, "two", "Normal two")]);
    story.set("{history: 5, rollbackTo: 1}");
    story.play(&[(1, "two", "Normal one"), (1, "bad", "Normal one")]);
    story.set(ROLLBACK);
    story.play(&[(1, "bad", "ManifestsNotReady bad"), (61, "bad", "RolledBack bad"), (0, "bad", "RolledBack one")]);
}

#[test]
fn whatever_happens_the_history_is_bounded_and_has_what_runs() {
    for seed in 0..300 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (mut story, mut inputs, limit) = (Story::new("{}"), "one", rng.usize(1..5));
        for _ in 0..40 {
            let status = &story.parent.status;
            let pin = rng.choice(&status.history).filter(|_| rng.u8(..8) == 0).map(|entry| entry.number);
            let (failed, is_retry) = (status.history.first().filter(|it| it.rolled_back).cloned(), rng.u8(..10) == 0);
            let pin_value = Value::from(pin);
            story.set(&format!("{{history: {limit}, deadline: 1m, onFailure: Rollback, rollbackTo: {pin_value}}}"));
            inputs = rng.choice([inputs, inputs, inputs, "one", "two", "bad", "fail"]).unwrap();
            let result = story.reconcile(rng.u64(..50), inputs, is_retry);

            let Status { history, current_render, healthy, .. } = &story.parent.status;
            let running = history.iter().find(|entry| Some(entry.number) == *current_render).unwrap();
            assert!(history.len() <= limit.max(3) && result.ends_with(&running.inputs), "seed {seed}");
            assert!(history.is_sorted_by(|a, b| a.number > b.number), "seed {seed}");
            assert!(!healthy || pin.is_some() || running.inputs == inputs, "seed {seed}: Ready lied");
            let is_retried = failed.is_some_and(|failed| failed.inputs == inputs && running.inputs == inputs);
            assert!(!is_retried || is_retry || pin.is_some(), "seed {seed}: it retried by itself");
        }
    }
}
