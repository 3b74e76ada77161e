//! HTTP for sources: bounded in time and size, and careful about where credentials go.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, LOCATION, RETRY_AFTER};
use reqwest::{Certificate, Client, Method, Response, StatusCode, Url};

use super::credentials::Login;
use super::{Error, blocking};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;
/// A Retry-After up to this is waited out, a few times. A longer one ends the fetch.
const MAX_PAUSE: Duration = Duration::from_secs(30);
const MAX_PAUSES: usize = 3;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub(crate) struct Web {
    client: Client,
    /// The only scheme, host and port that is shown credentials.
    home: Url,
}

pub(crate) struct Call {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
    /// Whether the body holds a credential, and so must not follow a redirect to another server.
    pub is_secret: bool,
}

impl Call {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: None, is_secret: false }
    }

    pub fn secret_form<'a>(url: Url, fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let call = Self { body: Some(body.into()), is_secret: true, ..Self::new(Method::POST, url) };
        call.with(CONTENT_TYPE, "application/x-www-form-urlencoded")
    }

    pub fn with(mut self, name: HeaderName, value: &'static str) -> Self {
        self.headers.insert(name, reqwest::header::HeaderValue::from_static(value));
        self
    }
}

impl Web {
    /// A client that trusts the system's CAs, and those in `ca`.
    pub async fn new(home: &Url, ca: Option<&str>) -> Result<Self, Error> {
        let bad_ca = || Error::Invalid("the CA is not a certificate in PEM".to_owned());
        let parse = |pem: &str| Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|all| !all.is_empty());
        let private = ca.map(|pem| parse(pem).ok_or_else(bad_ca)).transpose()?.unwrap_or_default();
        let home = home.clone();
        blocking(move || {
            // This fails only if the program has chosen a provider already.
            #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is what kube uses")]
            let _ = rustls::crypto::ring::default_provider().install_default();
            let builder = || {
                let builder = Client::builder()
                    .user_agent(concat!("rollcall/", env!("CARGO_PKG_VERSION")))
                    .redirect(reqwest::redirect::Policy::none())
                    .connect_timeout(CONNECT_TIMEOUT);
                if is_loopback(&home) { builder.no_proxy() } else { builder }
            };
            // The first fails on a machine with no CAs of its own.
            let client = builder().tls_certs_merge(private.clone()).build();
            let client = client.or_else(|_| builder().tls_certs_only(private).build()).map_err(|_| bad_ca())?;
            Ok(Self { client, home })
        })
        .await
    }

    /// The same client, showing credentials to another server.
    pub fn at(&self, home: &Url) -> Self {
        Self { client: self.client.clone(), home: home.clone() }
    }

    pub fn is_home(&self, url: &Url) -> bool {
        url.origin() == self.home.origin()
    }

    pub fn is_secure(&self) -> bool {
        self.home.scheme() == "https"
    }

    /// The answer at the end of any redirects and pauses that the server asks for, whatever its status.
    pub async fn send(&self, call: &Call, login: Option<&Login>) -> Result<Response, Error> {
        let mut pauses = 0..MAX_PAUSES;
        loop {
            let response = self.follow_redirects(call, login).await?;
            let asked = header(&response, RETRY_AFTER.as_str()).and_then(|text| retry_after(text, Timestamp::now()));
            match asked.filter(|_| matches!(response.status().as_u16(), 429 | 503)) {
                None => return Ok(response),
                Some(pause) if pause <= MAX_PAUSE && pauses.next().is_some() => tokio::time::sleep(pause).await,
                Some(pause) => {
                    let why = format!("{}, and asks to be tried later", refusal(response.status()));
                    return Err(Error::Throttled(why, pause.min(MAX_RETRY_AFTER)));
                }
            }
        }
    }

    async fn follow_redirects(&self, call: &Call, login: Option<&Login>) -> Result<Response, Error> {
        let mut url = call.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            if self.is_secure() && url.scheme() != "https" {
                return Err(Error::Unreachable("the server leads from HTTPS to an address that is not".to_owned()));
            }
            let mut request = self.client.request(call.method.clone(), url.clone()).headers(call.headers.clone());
            if let Some(login) = login.filter(|_| self.is_home(&url)) {
                request = request.header(AUTHORIZATION, login.header());
            }
            let response = match &call.body {
                // An upload can take longer than the idle timeout while it is making progress.
                Some(body) => request.body(body.clone()).timeout(super::TIMEOUT).send().await.map_err(explain)?,
                None => with_idle_timeout(request.send()).await?,
            };
            match location(&response).filter(|_| response.status().is_redirection()) {
                Some(next) if !call.is_secret || self.is_home(&next) => url = next,
                _ => return Ok(response),
            }
        }
        Err(Error::Unreachable(format!("more than {MAX_REDIRECTS} redirects")))
    }
}

/// A Retry-After header is a number of seconds, or a date.
fn retry_after(text: &str, now: Timestamp) -> Option<Duration> {
    let until = || DateTimeParser::new().parse_timestamp(text).ok().map(|time| time.duration_since(now));
    text.parse().ok().map(Duration::from_secs).or_else(|| Some(until()?.try_into().unwrap_or_default()))
}

pub(super) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

pub(super) fn location(response: &Response) -> Option<Url> {
    response.url().join(header(response, LOCATION.as_str())?).ok()
}

/// The body of a successful answer, if it is no larger than `limit`.
pub(crate) async fn body(mut response: Response, limit: u64) -> Result<Bytes, Error> {
    if !response.status().is_success() {
        return Err(refusal(response.status()));
    }
    let too_large = || Error::Invalid(format!("larger than the limit of {} MiB", limit >> 20));
    if response.content_length().is_some_and(|length| length > limit) {
        return Err(too_large());
    }
    let mut body = Vec::new();
    while let Some(chunk) = with_idle_timeout(response.chunk()).await? {
        if (body.len() + chunk.len()) as u64 > limit {
            return Err(too_large());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body.into())
}

/// The body is never quoted: it may vary, or repeat the request.
pub(super) fn refusal(status: StatusCode) -> Error {
    let hint = if matches!(status.as_u16(), 401 | 403) { "; the credentials are missing or refused" } else { "" };
    Error::Unreachable(format!("the server answered {status}{hint}"))
}

/// Parses a URL and takes the username and password out of it. An error does not repeat it.
pub(crate) fn split_login(text: &str) -> Result<(Url, Option<Login>), Error> {
    let mut url = Url::parse(text).map_err(|error| Error::Invalid(format!("the url is not valid: {error}")))?;
    let decode = |part| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned();
    let login = (!url.username().is_empty() || url.password().is_some())
        .then(|| Login::Basic { username: decode(url.username()), password: decode(url.password().unwrap_or("")) });
    // These fail only for a URL that cannot hold either.
    let _ = (url.set_username(""), url.set_password(None));
    Ok((url, login))
}

/// A URL as messages show it: without the query, which may hold a token.
pub(super) fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

pub(super) async fn with_idle_timeout<T>(step: impl Future<Output = reqwest::Result<T>>) -> Result<T, Error> {
    let silent = |_| Error::Unreachable(format!("the server was silent for {} s", IDLE_TIMEOUT.as_secs()));
    tokio::time::timeout(IDLE_TIMEOUT, step).await.map_err(silent)?.map_err(explain)
}

fn explain(error: reqwest::Error) -> Error {
    let causes = std::iter::successors(std::error::Error::source(&error), |cause| cause.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    Error::Unreachable(if error.is_timeout() {
        "timed out".to_owned()
    } else if cause.contains("UnknownIssuer") {
        "the server's certificate is signed by an unknown CA".to_owned()
    } else if cause.contains("CaUsedAsEndEntity") {
        "the server's certificate is itself a CA; give the server one that a CA has signed, or a self-signed one with basicConstraints CA:FALSE".to_owned()
    } else if cause.contains("InvalidContentType") {
        "cannot connect: the server does not speak HTTPS".to_owned()
    } else if error.is_connect() {
        // The time of day follows where a certificate has expired.
        format!("cannot connect: {}", cause.split(": verification time").next().unwrap_or_default())
    } else if error.is_builder() {
        "the address or the credentials cannot be sent over HTTP".to_owned()
    } else {
        "the connection broke".to_owned()
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2026-01-01T00:00:00Z".parse().unwrap();
        for (text, seconds) in [
            ("7", Some(7)),
            ("Thu, 01 Jan 2026 00:02:00 GMT", Some(120)),
            ("Wed, 31 Dec 2025 00:00:00 GMT", Some(0)),
            ("-1", None),
            ("soon", None),
        ] {
            assert_eq!(super::retry_after(text, now).map(|pause| pause.as_secs()), seconds, "{text}");
        }
    }
}
