//! A parent under test. Every state that it passes through is recorded, and checked against the invariants.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{AsyncBufReadExt, StreamExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::invariants;
use super::world::{PATIENCE, RUNTIME, World, until};

/// A condition of any object, or null.
pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

pub fn resource_version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

/// Every state of the objects at a URL from now on, oldest first. The last state of a deleted one has `gone: true`.
pub struct Recording {
    states: Arc<Mutex<Vec<Value>>>,
    url: String,
    task: JoinHandle<()>,
}

impl Recording {
    /// `url` is a collection with a query, which may be just `?`.
    pub fn start(world: &World, url: &str) -> Self {
        let list = world.get(url).unwrap();
        let states = Arc::new(Mutex::new(list["items"].as_array().unwrap().clone()));
        let (client, watched, recorded) = (world.client.clone(), url.to_owned(), states.clone());
        let mut version = resource_version(&list);
        let task = RUNTIME.spawn(async move {
            loop {
                let request =
                    http::Request::get(format!("{watched}&watch=true&resourceVersion={version}")).body(Vec::new());
                if let Ok(body) = client.request_stream(request.unwrap()).await {
                    let mut lines = std::pin::pin!(body.lines());
                    while let Some(Ok(Ok(mut event))) =
                        lines.next().await.map(|line| line.map(|line| line.parse::<Value>()))
                    {
                        if event["type"] == "ERROR" {
                            // The API server has restarted. Go on from the present.
                            version = 0;
                            break;
                        }
                        version = resource_version(&event["object"]);
                        event["object"]["gone"] = (event["type"] == "DELETED").into();
                        recorded.lock().push(event["object"].take());
                    }
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        });
        Self { states, url: url.to_owned(), task }
    }

    pub fn states(&self) -> Vec<Value> {
        self.states.lock().clone()
    }

    pub(super) fn states_where(&self, test: impl Fn(&Value) -> bool) -> Vec<Value> {
        self.states.lock().iter().filter(|state| test(state)).cloned().collect()
    }

    /// Waits until the present state of every object that exists has been recorded.
    #[track_caller]
    pub fn catch_up(&self, world: &World) {
        self.catch_up_with(world, &self.url);
    }

    /// Likewise for the objects at `url`, which must be among those that are recorded.
    #[track_caller]
    pub(super) fn catch_up_with(&self, world: &World, url: &str) {
        until("the recording to catch up", || {
            // The test may have removed the kind.
            let Some(list) = world.get(url) else { return true };
            let newest = list["items"].as_array().unwrap().iter().map(resource_version).max();
            // A busy object changes again before each new listing is matched, so give this one a moment.
            (0..50).any(|attempt| {
                std::thread::sleep(Duration::from_millis(attempt));
                self.states.lock().iter().map(resource_version).max() >= newest
            })
        });
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// When dropped, it checks the states that the test did not get to read.
pub struct Parent<'a> {
    world: &'a World,
    pub path: String,
    recording: Recording,
    /// Reads wait until the recording has reached the test's own last write.
    written: Mutex<u64>,
    secrets: Mutex<Vec<String>>,
}

impl<'a> Parent<'a> {
    /// Follows a parent that something else creates, or has created.
    pub fn follow(world: &'a World, collection: &str, name: &str) -> Self {
        let recording = Recording::start(world, &format!("{collection}?fieldSelector=metadata.name%3D{name}"));
        Self {
            world,
            path: format!("{collection}/{name}"),
            recording,
            written: Mutex::new(0),
            secrets: Mutex::default(),
        }
    }

    #[track_caller]
    pub fn create(world: &'a World, collection: &str, object: &Value) -> Self {
        let parent = Self::follow(world, collection, object["metadata"]["name"].as_str().unwrap());
        *parent.written.lock() = resource_version(&world.request("POST", collection, object).unwrap());
        parent
    }

    /// Makes it a broken invariant for any status to hold this text.
    pub fn must_hide(&self, secret: &str) {
        self.secrets.lock().push(secret.to_owned());
    }

    /// A merge patch of the spec. Returns the new generation.
    #[track_caller]
    pub fn set(&self, spec: Value) -> i64 {
        self.patch(json!({"spec": spec}))["metadata"]["generation"].as_i64().unwrap()
    }

    #[track_caller]
    pub fn patch(&self, patch: Value) -> Value {
        let patched = self.world.request("PATCH", &self.path, &patch).unwrap();
        *self.written.lock() = resource_version(&patched);
        patched
    }

    /// Starts the deletion, with the propagation policy Background, Foreground or Orphan.
    pub fn start_deleting(&self, propagation: &str) {
        self.world.request("DELETE", &self.path, &json!({"propagationPolicy": propagation})).unwrap();
    }

    #[track_caller]
    pub fn delete(&self) {
        self.start_deleting("Background");
        self.until_gone();
    }

    #[track_caller]
    pub fn until_gone(&self) {
        self.until("its deletion", |parent| parent["gone"] == true);
    }

    /// Every state so far, checked.
    #[track_caller]
    pub fn history(&self) -> Vec<Value> {
        let history = self.recording.states();
        invariants::check(&history, &self.secrets.lock());
        history
    }

    /// The parent as it now is.
    #[track_caller]
    pub fn now(&self) -> Value {
        let version = resource_version(&self.world.get(&self.path).unwrap());
        until("the recording", || {
            self.recording.states.lock().last().is_some_and(|last| resource_version(last) >= version)
        });
        self.history().pop().unwrap()
    }

    /// Waits until the latest state passes `test`.
    #[track_caller]
    pub fn until(&self, what: &str, test: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + *PATIENCE;
        loop {
            let latest = self.recording.states.lock().last().cloned().unwrap_or_default();
            if !latest.is_null() && resource_version(&latest) >= *self.written.lock() && test(&latest) {
                self.history();
                return latest;
            }
            assert!(Instant::now() < deadline, "{}: gave up waiting for {what}: {:#}", self.path, latest["status"]);
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Waits for Ready at the present generation, and returns the status.
    #[track_caller]
    pub fn ready(&self) -> Value {
        self.says("Normal", "")
    }

    /// Waits until Ready, at the present generation, has this reason and a message that holds `text`. Returns the status.
    #[track_caller]
    pub fn says(&self, reason: &str, text: &str) -> Value {
        let found = self.until(&format!("{reason} with {text:?}"), |parent| {
            let ready = condition(parent, "Ready");
            ready["observedGeneration"] == parent["metadata"]["generation"]
                && ready["reason"] == reason
                && ready["message"].as_str().is_some_and(|message| message.contains(text))
        });
        found["status"].clone()
    }

    /// Waits for Ready on another revision than the one in this earlier status.
    #[track_caller]
    pub fn upgraded_from(&self, status: &Value) -> Value {
        self.until("an upgrade", |parent| parent["status"]["revision"] != status["revision"]);
        self.ready()
    }
}

impl Drop for Parent<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.recording.catch_up(self.world);
            self.history();
        }
    }
}

/// Ready's message in a status.
pub fn message(status: &Value) -> String {
    condition(&json!({"status": status}), "Ready")["message"].as_str().unwrap().to_owned()
}

pub fn is_stalled(status: &Value) -> bool {
    condition(&json!({"status": status}), "Stalled")["status"] == "True"
}
