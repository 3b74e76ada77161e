//! A plain HTTP proxy on loopback, in front of a sandbox, that injects faults.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::RwLock;
use rollcall::sandbox::Sandbox;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    /// Answered with a Status of this code, and not forwarded.
    Status(u16),
    /// Forwarded late.
    Delay(Duration),
    /// The connection is cut, and the request is not forwarded.
    CutBefore,
    /// The request takes effect, but its answer is lost.
    CutAfter,
    /// A watch gets an ERROR event with 410. Any other request is forwarded.
    Expired,
}

type Rule = Arc<dyn Fn(&str, &str) -> Fault + Send + Sync>;
type Body = UnsyncBoxBody<Bytes, io::Error>;

/// Runs on the runtime that started it, until it is dropped.
pub struct Proxy {
    shared: Arc<Shared>,
    kubeconfig: PathBuf,
    _folder: tempfile::TempDir,
    _server: JoinSet<()>,
}

struct Shared {
    /// For a request without a token: kubectl sends none over plain HTTP.
    admin: kube::Client,
    anonymous: kube::Client,
    rule: RwLock<Rule>,
    cut: watch::Sender<()>,
    /// What the URL of a held watch contains.
    held: watch::Sender<Option<String>>,
    in_flight: AtomicUsize,
    peak: AtomicUsize,
}

impl Proxy {
    pub async fn start(sandbox: &Sandbox) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let folder = tempfile::tempdir().unwrap();
        let kubeconfig = folder.path().join("kubeconfig");
        sandbox.write_kubeconfig(&kubeconfig, &format!("http://{}", listener.local_addr().unwrap()), None).unwrap();
        let mut config = sandbox.config();
        config.default_retry = false;
        let admin = config.clone().try_into().unwrap();
        config.auth_info = Default::default();
        let shared = Arc::new(Shared {
            admin,
            anonymous: config.try_into().unwrap(),
            rule: RwLock::new(Arc::new(|_, _| Fault::None)),
            cut: watch::Sender::new(()),
            held: watch::Sender::new(None),
            in_flight: AtomicUsize::new(0),
            peak: AtomicUsize::new(0),
        });
        let mut server = JoinSet::new();
        server.spawn(serve(listener, shared.clone()));
        Self { shared, kubeconfig, _folder: folder, _server: server }
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Decides each later request's fate, from its method and its path with the query.
    pub fn set_rule(&self, rule: impl Fn(&str, &str) -> Fault + Send + Sync + 'static) {
        *self.shared.rule.write() = Arc::new(rule);
    }

    /// The write of this number takes effect, its answer is lost, and nothing more gets through. `writes` counts those
    /// to the URLs that pass `counts`, Events aside.
    pub fn cut_after_write(&self, last: usize, writes: &Arc<AtomicUsize>, counts: fn(&str) -> bool) {
        let writes = writes.clone();
        self.set_rule(move |method, url| match () {
            () if writes.load(SeqCst) >= last => Fault::CutBefore,
            () if method == "GET" || url.contains("/events") || !counts(url) => Fault::None,
            () if writes.fetch_add(1, SeqCst) + 1 == last => Fault::CutAfter,
            () => Fault::None,
        });
    }

    pub fn heal(&self) {
        self.set_rule(|_, _| Fault::None);
    }

    /// Cuts the connection of every open watch. Events that were held back are lost.
    pub fn cut_watches(&self) {
        self.shared.cut.send_replace(());
    }

    /// While held, watches stay open and deliver nothing. Afterwards they catch up.
    pub fn hold_watches(&self, hold: bool) {
        self.shared.held.send_replace(hold.then(String::new));
    }

    /// Holds only the watches of one resource, such as `configmaps`, until `hold_watches(false)`.
    pub fn hold_watches_of(&self, plural: &str) {
        self.shared.held.send_replace(Some(format!("/{plural}?")));
    }

    /// The most requests, watches aside, that were unanswered at one time.
    pub fn peak_in_flight(&self) -> usize {
        self.shared.peak.load(SeqCst)
    }
}

async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = listener.accept().await.unwrap();
        let _ = stream.set_nodelay(true);
        let shared = shared.clone();
        let service = hyper::service::service_fn(move |request| answer(shared.clone(), request));
        connections.spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        while connections.try_join_next().is_some() {}
    }
}

/// An error cuts the connection.
async fn answer(shared: Arc<Shared>, request: Request<Incoming>) -> io::Result<Response<Body>> {
    let (mut head, body) = request.into_parts();
    let is_watch = head.uri.query().is_some_and(|query| query.split('&').any(|p| p == "watch=true" || p == "watch=1"));
    let _counted = (!is_watch).then(|| InFlight::enter(&shared));
    let cut = shared.cut.subscribe();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let rule = shared.rule.read().clone();
    let url = head.uri.to_string();
    let fault = rule(head.method.as_str(), &url);
    match fault {
        Fault::Status(code) => return Ok(reply(code, &status(code))),
        Fault::Expired if is_watch => return Ok(reply(200, &json!({"type": "ERROR", "object": status(410)}))),
        Fault::CutBefore => return Err(io::ErrorKind::ConnectionAborted.into()),
        Fault::Delay(delay) => tokio::time::sleep(delay).await,
        Fault::None | Fault::Expired | Fault::CutAfter => {}
    }

    head.headers.remove(header::HOST);
    head.headers.remove(header::TRANSFER_ENCODING);
    let client = if head.headers.contains_key(header::AUTHORIZATION) { &shared.anonymous } else { &shared.admin };
    let response = client.send(Request::from_parts(head, body.into())).await.map_err(io::Error::other)?;
    if fault == Fault::CutAfter {
        return Err(io::ErrorKind::ConnectionAborted.into());
    }
    let (mut head, body) = response.into_parts();
    head.headers.remove(header::TRANSFER_ENCODING);
    let body = if is_watch {
        relay(body, cut, shared.held.subscribe(), url)
    } else {
        whole(body.collect_bytes().await.map_err(io::Error::other)?)
    };
    Ok(Response::from_parts(head, body))
}

fn relay(
    body: kube::client::Body,
    cut: watch::Receiver<()>,
    held: watch::Receiver<Option<String>>,
    url: String,
) -> Body {
    let frames = futures::stream::unfold((body, cut, held, url), |(mut body, mut cut, mut held, url)| async move {
        let next = async {
            let frame = body.frame().await;
            let _ = held.wait_for(|held| !held.as_ref().is_some_and(|part| url.contains(part))).await;
            frame
        };
        let frame = tokio::select! {
            biased;
            _ = cut.changed() => Err(io::ErrorKind::ConnectionAborted.into()),
            frame = next => frame?.map_err(io::Error::other),
        };
        Some((frame, (body, cut, held, url)))
    });
    StreamBody::new(frames).boxed_unsync()
}

fn status(code: u16) -> Value {
    let reason = match code {
        400 => "BadRequest",
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        409 => "Conflict",
        410 => "Expired",
        422 => "Invalid",
        429 => "TooManyRequests",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        _ => "InternalError",
    };
    let mut status = json!({
        "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
        "code": code, "reason": reason, "message": format!("the proxy injected {code}"),
    });
    if code == 429 {
        status["details"] = json!({"retryAfterSeconds": 1});
    }
    status
}

fn reply(code: u16, body: &Value) -> Response<Body> {
    let mut response = Response::builder().status(code).header(header::CONTENT_TYPE, "application/json");
    if code == 429 {
        response = response.header(header::RETRY_AFTER, "1");
    }
    response.body(whole(format!("{body}\n").into())).unwrap()
}

fn whole(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}

struct InFlight<'a>(&'a Shared);

impl<'a> InFlight<'a> {
    fn enter(shared: &'a Shared) -> Self {
        shared.peak.fetch_max(shared.in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
        Self(shared)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, SeqCst);
    }
}
