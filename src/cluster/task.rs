//! Background tasks. One that panics is reported, since a controller without it would look alive and do nothing.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio::sync::watch;

#[derive(Clone, Default)]
pub(crate) struct Supervisor {
    /// The name of the first task that panicked.
    panicked: watch::Sender<Option<String>>,
}

/// A spawned task that ends when its owner does.
pub(crate) struct Task(tokio::task::JoinHandle<()>);

impl Supervisor {
    pub fn spawn(&self, name: impl Into<String>, future: impl Future<Output = ()> + Send + 'static) -> Task {
        let (panicked, name) = (self.panicked.clone(), name.into());
        Task(tokio::spawn(async move {
            if AssertUnwindSafe(future).catch_unwind().await.is_err() {
                panicked.send_modify(|first| _ = first.get_or_insert(name));
            }
        }))
    }

    /// Returns the task's name once one has panicked.
    pub async fn until_panic(&self) -> String {
        let mut panicked = self.panicked.subscribe();
        panicked.wait_for(Option::is_some).await.ok().and_then(|name| name.clone()).unwrap_or_default()
    }
}

impl Task {
    pub async fn join(mut self) {
        let _ = (&mut self.0).await;
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
