//! Lists a kind, then watches it, and reconnects whenever the watch ends.
//!
//! After one failure the watch resumes from its last resource version. After repeated failures, or when the server no
//! longer has that version, the kind is listed again. docs/faults.md has the rules.
//!
//! kube's own watcher is not used, because it parses every object whole and does not say when it has recovered from an
//! error. Our caches keep JSON text, and Ready depends on knowing whether they are up to date.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Frame;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Backoff, Cluster, Error, Query, Raw};

/// How long a resumed watch gets to deliver what it missed before it counts as fresh.
const CATCH_UP: Duration = Duration::from_millis(300);
/// A connection that ends sooner than this counts as a failure. One that lasts longer resets the backoff.
const STABLE_AFTER: Duration = Duration::from_secs(10);
/// The server sends a bookmark about once a minute, so a longer silence may be a dead connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(150);
/// As long as the server lets a listing be continued.
const PREVIEW_SECONDS: u64 = 300;

/// What a watch reports to its cache.
pub(crate) enum Update {
    ListStarted,
    Listed(Raw),
    /// The first listing has more pages, and changes are previewed until it ends.
    PreviewStarted,
    /// An object has changed, or has gone, since the listing began. The watch will report that again, in its turn.
    Previewed {
        raw: Raw,
        is_removed: bool,
    },
    /// The listing's resource version, and the error if the watch that should follow it could not be opened.
    ListEnded(String, Option<Error>),
    Changed(Raw),
    /// Deleted, or no longer selected.
    Removed(Raw),
    /// Changes may be missed until `Resumed` or `ListEnded`.
    Broken(Error),
    /// The watch has reconnected and caught up, with no new listing.
    Resumed,
    /// The server has ended a sound connection, and another is opened. Nothing is missed.
    Closed,
}

/// Reports to `sink` every object that `query` selects, and then every change. Never returns.
pub(crate) async fn watch(cluster: &Cluster, query: &Query, mut sink: impl FnMut(Update)) {
    let mut position = Position::default();
    let mut backoff = Backoff::default();
    loop {
        let started = Instant::now();
        let ended = watch_once(cluster, query, &mut position, &mut sink).await;
        let was_stable = started.elapsed() > STABLE_AFTER;
        if was_stable {
            backoff = Backoff::default();
        }
        let error = match ended {
            Ok(()) if was_stable || position.version.is_none() => {
                sink(Update::Closed);
                continue;
            }
            Ok(()) => Error::NoAnswer("the watch was closed at once".to_owned()),
            Err(error) => error,
        };
        tracing::debug!(kind = %query.resource.kind, %error, "a watch broke");
        // Unless the connection was lost or the server is busy, the resource version may have expired, so list again.
        if error.code().is_some_and(|code| (code < 500 && code != 429) || code == 504) {
            position.version = None;
        }
        position.failures = position.failures.saturating_add(1);
        let pause = error.retry_after() + backoff.between(Duration::from_millis(100), Duration::from_secs(8));
        sink(Update::Broken(error));
        sleep(pause).await;
    }
}

#[derive(Default)]
struct Position {
    /// The resource version to resume from. None means that the kind must be listed first.
    version: Option<String>,
    /// The number of failures since the sink was last told that it is up to date.
    failures: u8,
    has_listed: bool,
}

/// Lists if necessary, opens one connection, and reports its events until it ends.
async fn watch_once(
    cluster: &Cluster,
    query: &Query,
    position: &mut Position,
    sink: &mut impl FnMut(Update),
) -> Result<(), Error> {
    let needs_list = position.version.is_none();
    let version = match &mut position.version {
        Some(version) => version,
        unknown => {
            sink(Update::ListStarted);
            unknown.insert(match query.previews_changes && !position.has_listed {
                true => list_with_preview(cluster, query, sink).await?,
                false => cluster.list(query, |raw| sink(Update::Listed(raw))).await?,
            })
        }
    };
    let opened = cluster.open_watch(query, version, fastrand::u64(1200..2400)).await;
    // The listing is reported as ended only now, so that the cache does not count as fresh while opening the watch hangs.
    if needs_list {
        sink(Update::ListEnded(version.clone(), opened.as_ref().err().cloned()));
        (position.failures, position.has_listed) = (0, true);
    }
    let mut body = opened?;
    // The server does not say when a watch has caught up. After repeated failures it may be far behind, so list again.
    if position.failures > 1 {
        position.version = None;
        return Ok(());
    }
    let caught_up = Instant::now() + CATCH_UP;
    let mut buffer = Vec::new();
    loop {
        let deadline = if position.failures > 0 { caught_up } else { Instant::now() + IDLE_TIMEOUT };
        let frame = match timeout_at(deadline, body.frame()).await {
            Ok(Some(frame)) => frame.map_err(|error| Error::no_answer(&error))?,
            Err(_) if position.failures > 0 => {
                position.failures = 0;
                sink(Update::Resumed);
                continue;
            }
            Ok(None) | Err(_) => return Ok(()),
        };
        handle_frame(&frame, &mut buffer, version, sink)?;
    }
}

/// A fleet's children take many seconds to list, and one that breaks meanwhile should not wait for that.
async fn list_with_preview(cluster: &Cluster, query: &Query, sink: &mut impl FnMut(Update)) -> Result<String, Error> {
    let first = cluster.list_page(query, "", |raw| sink(Update::Listed(raw))).await?;
    if first.r#continue.is_empty() {
        return Ok(first.resource_version);
    }
    sink(Update::PreviewStarted);
    let (sink, mut version) = (Mutex::new(sink), first.resource_version.clone());
    let preview = async {
        let mut previewed = |update| match update {
            Update::Changed(raw) => sink.lock()(Update::Previewed { raw, is_removed: false }),
            Update::Removed(raw) => sink.lock()(Update::Previewed { raw, is_removed: true }),
            _ => {}
        };
        // Nothing rests on a preview, so one that fails just ends.
        if let Ok(mut body) = cluster.open_watch(query, &version, PREVIEW_SECONDS).await {
            let mut buffer = Vec::new();
            while let Some(Ok(frame)) = body.frame().await
                && handle_frame(&frame, &mut buffer, &mut version, &mut previewed).is_ok()
            {}
        }
        std::future::pending().await
    };
    tokio::select! {
        listed = cluster.list_after(query, first, |raw| sink.lock()(Update::Listed(raw))) => listed,
        never = preview => never,
    }
}

/// Each event is a line. `buffer` keeps the start of one that the next frame completes.
fn handle_frame(
    frame: &Frame<Bytes>,
    buffer: &mut Vec<u8>,
    version: &mut String,
    sink: &mut impl FnMut(Update),
) -> Result<(), Error> {
    for piece in frame.data_ref().into_iter().flat_map(|data| data.split_inclusive(|byte| *byte == b'\n')) {
        buffer.extend_from_slice(piece);
        if piece.ends_with(b"\n") {
            handle_event(&std::mem::take(buffer), version, sink)?;
        }
    }
    Ok(())
}

fn handle_event(line: &[u8], version: &mut String, sink: &mut impl FnMut(Update)) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Event<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let Event { r#type, object } = serde_json::from_slice(line)?;
    if r#type == "ERROR" {
        return Err(Error::refused(500, object.get()));
    }
    let raw = Raw::parse(object.get().to_owned())?;
    version.clone_from(&raw.resource_version);
    match r#type {
        "ADDED" | "MODIFIED" => sink(Update::Changed(raw)),
        "DELETED" => sink(Update::Removed(raw)),
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::convert::Infallible;
    use std::sync::Arc;

    use futures::{StreamExt, stream};
    use http_body_util::StreamBody;
    use serde_json::json;

    use super::*;
    use crate::cluster::Resource;

    /// How the server answers one request for a watch. Every listing is empty, at version 1.
    #[derive(Clone, Copy)]
    enum Answer {
        /// Sends a change at version 2, and closes the connection after so many seconds.
        OpenFor(u64),
        /// An HTTP error, with a Retry-After of so many seconds.
        Refuse(u16, u64),
        /// An ERROR event with the code 410.
        Expired,
    }
    use Answer::*;

    /// Each request and each update, with its time in milliseconds.
    type Timeline = Vec<(String, u128)>;

    /// Runs a watch on a simulated clock. Once `answers` run out, watches stay open and silent.
    async fn run(answers: &[Answer], seconds: u64) -> Timeline {
        let (start, timeline) = (Instant::now(), Arc::new(Mutex::new(Timeline::new())));
        let noted = timeline.clone();
        let note = move |what: &str| noted.lock().push((what.to_owned(), start.elapsed().as_millis()));
        let (mut answers, note_request) = (VecDeque::from(answers.to_vec()), note.clone());
        let server = tower::service_fn(move |request: http::Request<_>| {
            let mut parameters = request.uri().query().unwrap_or_default().split('&');
            let from = parameters.find_map(|parameter| parameter.strip_prefix("resourceVersion="));
            note_request(&from.map_or("list".to_owned(), |version| format!("watch from {version}")));
            let change = json!({"type": "MODIFIED", "object": {"metadata": {"name": "a", "resourceVersion": "2"}}});
            let (code, retry_after, text, open_for) = match from.map(|_| answers.pop_front()) {
                None => (200, 0, json!({"metadata": {"resourceVersion": "1"}}).to_string(), 0),
                Some(Some(OpenFor(seconds))) => (200, 0, format!("{change}\n"), seconds),
                Some(Some(Refuse(code, retry_after))) => (code, retry_after, String::new(), 0),
                Some(Some(Expired)) => (200, 0, format!("{}\n", json!({"type": "ERROR", "object": {"code": 410}})), 0),
                Some(None) => (200, 0, String::new(), 1_000_000),
            };
            let end = stream::once(sleep(Duration::from_secs(open_for))).filter_map(|()| async { None });
            let body = stream::iter([Ok::<_, Infallible>(Frame::data(Bytes::from(text)))]).chain(end);
            let response = http::Response::builder().status(code).header("Retry-After", retry_after);
            std::future::ready(response.body(StreamBody::new(body.boxed())))
        });
        let cluster = Cluster::new(kube::Client::new(server, "default"));
        let query = Query::new(&Resource::known("v1", "ConfigMap", "configmaps"), "");
        let sink = |update| match update {
            Update::ListEnded(_, None) | Update::Resumed => note("fresh"),
            Update::Broken(_) => note("broken"),
            Update::Changed(_) => note("changed"),
            _ => {}
        };
        let outcome = tokio::time::timeout(Duration::from_secs(seconds), watch(&cluster, &query, sink)).await;
        assert!(outcome.is_err(), "a watch never returns");
        timeline.lock().clone()
    }

    /// What happened after the first listing and its watch.
    fn story(timeline: &Timeline) -> Vec<&str> {
        let story = Vec::from_iter(timeline.iter().map(|(what, _)| what.as_str()));
        assert_eq!(story[..3], ["list", "watch from 1", "fresh"]);
        story[3..].to_vec()
    }

    fn times(timeline: &Timeline, prefix: &str) -> Vec<u128> {
        timeline.iter().filter(|(what, _)| what.starts_with(prefix)).map(|(_, time)| *time).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_that_closes_within_ten_seconds_is_broken_until_it_has_resumed_and_caught_up() {
        let timeline = run(&[OpenFor(9)], 60).await;
        assert_eq!(story(&timeline), ["changed", "broken", "watch from 2", "fresh"]);
        assert!((300..=301).contains(&(times(&timeline, "fresh")[1] - times(&timeline, "watch")[1])), "{timeline:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_that_closes_later_is_reopened_at_once_and_is_not_broken() {
        let timeline = run(&[OpenFor(11)], 60).await;
        assert_eq!(story(&timeline), ["changed", "watch from 2"]);
        assert_eq!(times(&timeline, "watch")[1] / 10, 1100);
    }

    #[tokio::test(start_paused = true)]
    async fn failures_to_resume_back_off_up_to_eight_seconds_and_end_in_a_listing() {
        for (code, retry_after) in [(500, 0), (429, 3)] {
            let timeline = run(&[&[OpenFor(0)][..], &[Refuse(code, retry_after); 8]].concat(), 100).await;
            let retries = ["broken", "watch from 2"].repeat(9);
            assert_eq!(story(&timeline), [&["changed"], &retries[..], &["list", "watch from 1", "fresh"]].concat());
            let attempts = times(&timeline, "watch from 2");
            for (pair, delay) in attempts.windows(2).zip([200, 400, 800, 1600, 3200, 6400, 8000, 8000]) {
                let waited = pair[1] - pair[0] - u128::from(retry_after) * 1000;
                assert!((delay * 3 / 4..=delay + 2).contains(&waited), "{timeline:?}");
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_expired_version_causes_a_new_listing() {
        for gone in [Expired, Refuse(410, 0)] {
            let timeline = run(&[OpenFor(11), gone], 60).await;
            assert_eq!(story(&timeline), ["changed", "watch from 2", "broken", "list", "watch from 1", "fresh"]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_is_silent_for_150_seconds_is_replaced() {
        let timeline = run(&[OpenFor(1000)], 200).await;
        assert_eq!(story(&timeline), ["changed", "watch from 2"]);
        assert_eq!(times(&timeline, "watch")[1] / 1000, 150);
    }
}
