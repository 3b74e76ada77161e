//! The API server as one run of `helm` sees it: on loopback, read-only, and with the parent's rights.
//!
//! Every path starts with a secret that only this run knows. It is in the path because client-go sends no token over
//! plain HTTP.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::net::{TcpListener, TcpStream};

use super::discovery::{ChartDiscovery, Document, JSON};
use super::{BuildError, ClusterAccess};
use crate::cluster::Error;

/// Well below the limit on a run, so that a slow API server is not taken for a chart that never ends.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Different requests in one run. One that is repeated gets its first answer again.
const MAX_REQUESTS: usize = 1_000;
const MAX_BYTES: usize = 64 << 20;
const MAX_CONNECTIONS: usize = 256;

pub(super) struct ApiProxy<'a> {
    listener: TcpListener,
    url: String,
    secret: String,
    access: ClusterAccess<'a>,
    discovery: ChartDiscovery,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    answers: HashMap<String, Answer>,
    bytes: usize,
    /// Requests to the API server that have been sent and not answered.
    unanswered: usize,
    failure: Option<String>,
}

#[derive(Clone)]
struct Answer(StatusCode, Document);

impl Answer {
    fn refusal(code: StatusCode, reason: &str, message: &str) -> Self {
        let status = json!({
            "apiVersion": "v1", "kind": "Status", "status": "Failure",
            "code": code.as_u16(), "reason": reason, "message": message,
        });
        Self(code, Document { media_type: JSON, body: status.to_string().into() })
    }

    fn forbidden(message: &str) -> Self {
        Self::refusal(StatusCode::FORBIDDEN, "Forbidden", message)
    }

    fn not_found() -> Self {
        Self::refusal(StatusCode::NOT_FOUND, "NotFound", "the server could not find the requested resource")
    }
}

#[derive(Debug, PartialEq)]
enum Route<'a> {
    Version,
    Core,
    Groups,
    Resources,
    /// A get or a list. A Namespace counts as inside itself.
    Objects {
        namespace: Option<&'a str>,
    },
}

impl<'a> Route<'a> {
    /// None for a subresource, and for any path that the API server might split differently.
    fn of(path: &'a str) -> Option<Self> {
        let parts: Vec<&str> = path.strip_prefix('/')?.split('/').collect();
        let is_plain = |part: &&str| {
            let decoded = percent_decode_str(part).decode_utf8_lossy();
            !matches!(&*decoded, "" | "." | "..") && !decoded.contains(['/', '%'])
        };
        let rest = match parts[..] {
            _ if !parts.iter().all(is_plain) => return None,
            ["version"] => return Some(Self::Version),
            ["api"] => return Some(Self::Core),
            ["apis"] => return Some(Self::Groups),
            ["api", _, "namespaces", name] => return Some(Self::Objects { namespace: Some(name) }),
            ["api", _, ref rest @ ..] | ["apis", _, _, ref rest @ ..] => rest,
            _ => return None,
        };
        match *rest {
            [] => Some(Self::Resources),
            ["watch" | "proxy", ..] => None,
            ["namespaces", name, _] | ["namespaces", name, _, _] => Some(Self::Objects { namespace: Some(name) }),
            [_] | [_, _] => Some(Self::Objects { namespace: None }),
            _ => None,
        }
    }
}

impl<'a> ApiProxy<'a> {
    pub async fn bind(access: ClusterAccess<'a>, discovery: ChartDiscovery) -> Result<Self, BuildError> {
        let failed = |error| BuildError::transient(format!("cannot listen on loopback for helm: {error}"));
        let listener = TcpListener::bind("127.0.0.1:0").await.map_err(failed)?;
        let mut random = [0; 16];
        #[allow(deprecated, reason = "ring is the provider that kube uses")]
        let filled = rustls::crypto::ring::default_provider().secure_random.fill(&mut random);
        filled.map_err(|_| BuildError::transient("the system gives no random numbers"))?;
        let secret = format!("{:032x}", u128::from_be_bytes(random));
        let url = format!("http://{}/{secret}", listener.local_addr().map_err(failed)?);
        Ok(Self { listener, url, secret, access, discovery, state: Mutex::default() })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The URL differs in each run, and would change the status each time.
    pub fn without_url(&self, message: &str) -> String {
        message.replace(&self.url, "").replace(&self.secret, "")
    }

    /// Why the run may not have seen the cluster as it is.
    pub fn failure(&self) -> Option<String> {
        let state = self.state.lock();
        let is_cut_short = state.unanswered > 0;
        state.failure.clone().or(is_cut_short.then(|| "the API server was too slow for the chart's lookups".to_owned()))
    }

    pub async fn serve_during<T>(&self, run: impl Future<Output = T>) -> T {
        let (mut run, mut connections) = (std::pin::pin!(run), FuturesUnordered::new());
        loop {
            tokio::select! {
                result = &mut run => return result,
                Some(()) = connections.next() => {}
                accepted = self.listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, _)) => connections.push(self.serve(stream)),
                    Err(error) => {
                        self.state.lock().failure = Some(format!("cannot accept helm's connection: {error}"));
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                },
            }
        }
    }

    async fn serve(&self, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let service = hyper::service::service_fn(|request: Request<_>| async move {
            let Answer(code, Document { media_type, body }) = self.answer(request.method(), request.uri().path()).await;
            let mut response = Response::new(Full::<Bytes>::new(body));
            *response.status_mut() = code;
            response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(media_type));
            Ok::<_, Infallible>(response)
        });
        // If helm loses the connection, it fails and says so.
        let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
    }

    /// The query is never passed on, so nothing can be watched.
    async fn answer(&self, method: &Method, path: &str) -> Answer {
        let (secret, path) =
            path.get(1..).and_then(|path| path.split_at_checked(self.secret.len())).unwrap_or_default();
        // Digests are compared, so that the time it takes says nothing about the secret.
        if Sha256::digest(secret) != Sha256::digest(&self.secret) || method != Method::GET {
            return Answer::forbidden("forbidden");
        }
        let Some(route) = Route::of(path) else { return Answer::not_found() };
        if let (Route::Objects { namespace }, Some(own)) = (&route, self.access.confined_to)
            && *namespace != Some(own)
        {
            return Answer::forbidden(&format!(
                "this parent may look up only what is in namespace {own}; use a cluster-scoped parent, \
                 or set serviceAccountName to an account that has the rights"
            ));
        }
        {
            let mut state = self.state.lock();
            if let Some(answer) = state.answers.get(path) {
                return answer.clone();
            }
            if state.answers.len() >= MAX_REQUESTS || state.bytes > MAX_BYTES {
                let mebibytes = MAX_BYTES >> 20;
                return Answer::forbidden(&format!(
                    "a chart may make {MAX_REQUESTS} lookups, of {mebibytes} MiB in all"
                ));
            }
            state.unanswered += 1;
        }
        let late = || Error::NoAnswer(format!("timed out after {} s", REQUEST_TIMEOUT.as_secs()));
        let result = tokio::time::timeout(REQUEST_TIMEOUT, self.forward(&route, path)).await;
        let mut state = self.state.lock();
        state.unanswered -= 1;
        let answer = match result.unwrap_or_else(|_| Err(late())) {
            Ok(document) => Answer(StatusCode::OK, document),
            Err(error) if error.is_not_found() && matches!(route, Route::Resources | Route::Objects { .. }) => {
                Answer::not_found()
            }
            // A missing right counts too: it can be granted with no change to the parent.
            Err(error) => {
                let message = format!("cannot read {path} for the chart: {error}");
                state.failure.get_or_insert_with(|| message.clone());
                Answer::forbidden(&message)
            }
        };
        state.bytes += answer.1.body.len();
        state.answers.insert(path.to_owned(), answer.clone());
        answer
    }

    async fn forward(&self, route: &Route<'_>, path: &str) -> Result<Document, Error> {
        match route {
            Route::Version => self.discovery.version().await,
            Route::Core => self.discovery.core().await,
            Route::Groups => self.discovery.groups().await,
            Route::Resources => self.discovery.resources(path).await,
            Route::Objects { .. } => {
                Ok(Document { media_type: JSON, body: self.access.lookup_client.get_document(path, JSON).await? })
            }
        }
    }
}

#[cfg(test)]
mod tests;
