//! Requests, each with a deadline.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, Collected, LengthLimitError, Limited};
use kube::client::Body;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{Backoff, Error, Query, Raw, Resource, Supervisor};
use crate::api::FIELD_MANAGER;
use crate::manifest::Object;

const DEADLINE: Duration = Duration::from_secs(30);
const MAX_DOCUMENT: usize = 32 << 20;
const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// Told of each request's verb and status code, which is 0 if there was no answer.
pub(crate) type RequestCounter = Arc<dyn Fn(&'static str, u16) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Cluster {
    client: kube::Client,
    impersonating: Option<String>,
    dry_run: bool,
    count: RequestCounter,
    writable_until: Arc<Mutex<Option<Instant>>>,
    /// Runs the background tasks of this client and its clones.
    pub supervisor: Supervisor,
    /// Notified when one of their watches works again after a failure.
    pub watch_recovered: Arc<Notify>,
}

struct Call<'a> {
    verb: &'static str,
    method: Method,
    url: &'a str,
    /// The Accept header of a read, or the Content-Type of a write.
    media_type: &'a str,
    body: bytes::Bytes,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PageEnd {
    /// The same for every page of a listing.
    pub resource_version: String,
    /// Asks for the next page. Empty on the last.
    pub r#continue: String,
}

impl Cluster {
    pub fn new(client: kube::Client) -> Self {
        Self {
            client,
            impersonating: None,
            dry_run: false,
            count: Arc::new(|_, _| {}),
            writable_until: Arc::default(),
            supervisor: Supervisor::default(),
            watch_recovered: Arc::default(),
        }
    }

    pub fn counted(self, count: RequestCounter) -> Self {
        Self { count, ..self }
    }

    pub fn impersonating(&self, user: &str) -> Self {
        Self { impersonating: Some(user.to_owned()), ..self.clone() }
    }

    /// A client whose writes are checked and not stored.
    pub fn dry_run(&self) -> Self {
        Self { dry_run: true, ..self.clone() }
    }

    /// A client that [`Self::allow_writes_until`] on this one does not hold back.
    pub fn unfenced(&self) -> Self {
        Self { writable_until: Arc::default(), ..self.clone() }
    }

    /// From `deadline` on, no clone of this client starts a write.
    pub fn allow_writes_until(&self, deadline: Instant) {
        *self.writable_until.lock() = Some(deadline);
    }

    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub async fn get(&self, resource: &Resource, namespace: &str, name: &str) -> Result<Option<Raw>, Error> {
        self.get_path(&resource.path(namespace, name)).await?.map(Raw::parse).transpose()
    }

    /// Like [`Self::get`], parsed.
    pub async fn read(&self, resource: &Resource, namespace: &str, name: &str) -> Result<Option<Value>, Error> {
        Ok(self.get_path(&resource.path(namespace, name)).await?.map(|text| resource.parse(&text)))
    }

    pub(super) async fn get_path(&self, url: &str) -> Result<Option<String>, Error> {
        match self.text(Call { verb: "get", method: Method::GET, url, media_type: JSON, body: <_>::default() }).await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    /// The answer to a GET as it is, for passing on. It is not paged, so its size has a limit.
    pub async fn get_document(&self, url: &str, media_type: &str) -> Result<bytes::Bytes, Error> {
        let call = Call { verb: "get", method: Method::GET, url, media_type, body: <_>::default() };
        within_deadline(async {
            let body = Limited::new(self.send_patiently(&call).await?, MAX_DOCUMENT).collect().await;
            body.map(Collected::to_bytes).map_err(|error| match error.downcast_ref::<LengthLimitError>() {
                Some(_) => Error::Unreadable(format!("it is larger than the limit of {} MiB", MAX_DOCUMENT >> 20)),
                None => Error::no_answer(&*error),
            })
        })
        .await
    }

    /// Hands over each object, a page at a time, and returns the listing's resource version.
    pub async fn list(&self, query: &Query, mut each: impl FnMut(Raw)) -> Result<String, Error> {
        let first = self.list_page(query, "", &mut each).await?;
        self.list_after(query, first, each).await
    }

    /// Like [`Self::list`], for the pages that follow this one.
    pub(super) async fn list_after(
        &self,
        query: &Query,
        mut page: PageEnd,
        mut each: impl FnMut(Raw),
    ) -> Result<String, Error> {
        while !page.r#continue.is_empty() {
            page = self.list_page(query, &page.r#continue, &mut each).await?;
        }
        Ok(page.resource_version)
    }

    pub(super) async fn list_page(
        &self,
        query: &Query,
        r#continue: &str,
        mut each: impl FnMut(Raw),
    ) -> Result<PageEnd, Error> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: PageEnd,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let limit = if query.changes_only { "1" } else { "250" };
        let media_type = if query.changes_only || query.metadata_only { METADATA_LIST } else { JSON };
        let url = &query.url(&[("limit", limit), ("continue", r#continue)]);
        let text = self.text(Call { verb: "list", method: Method::GET, url, media_type, body: <_>::default() }).await?;
        let Page { metadata, items } = serde_json::from_str(&text)?;
        if query.changes_only {
            return Ok(PageEnd { r#continue: String::new(), ..metadata });
        }
        for item in items.into_iter().flatten() {
            each(Raw::parse(item.get().to_owned())?);
        }
        Ok(metadata)
    }

    /// Not even a 429 is retried here: whoever relies on the watch must learn that there is none.
    pub(super) async fn open_watch(&self, query: &Query, from: &str, seconds: u64) -> Result<Body, Error> {
        let seconds = seconds.to_string();
        let url = &query.url(&[
            ("watch", "true"),
            ("resourceVersion", from),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &seconds),
        ]);
        let media_type = if query.changes_only { METADATA } else { JSON };
        within_deadline(self.send(&Call { verb: "watch", method: Method::GET, url, media_type, body: <_>::default() }))
            .await
    }

    /// Server-side apply, taking any field that another manager has.
    pub async fn apply(&self, resource: &Resource, object: &Value) -> Result<Raw, Error> {
        let path = resource.path(object.namespace(), object.name()) + "?force=true&";
        Raw::parse(self.write("apply", Method::PATCH, &path, "application/apply-patch+yaml", object).await?)
    }

    pub async fn create(&self, resource: &Resource, object: &Value) -> Result<Raw, Error> {
        let path = resource.collection(object.namespace()) + "?";
        Raw::parse(self.write("create", Method::POST, &path, JSON, object).await?)
    }

    pub async fn merge_patch(&self, resource: &Resource, object: &Value, patch: &Value) -> Result<Raw, Error> {
        let path = resource.path(object.namespace(), object.name()) + "?";
        Raw::parse(self.write("patch", Method::PATCH, &path, "application/merge-patch+json", patch).await?)
    }

    /// Unlike a merge patch, this can write a null.
    #[cfg(feature = "cli")]
    pub async fn json_patch(&self, resource: &Resource, object: &Value, operations: &Value) -> Result<Raw, Error> {
        let path = resource.path(object.namespace(), object.name()) + "?";
        Raw::parse(self.write("patch", Method::PATCH, &path, "application/json-patch+json", operations).await?)
    }

    /// Replaces the status, unless the object has changed since it was read.
    pub async fn write_status(&self, resource: &Resource, object: &Value, status: Value) -> Result<Raw, Error> {
        let path = resource.path(object.namespace(), object.name()) + "/status?";
        let mut patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": object.meta("resourceVersion")},
            {"op": "add", "path": "/status"},
        ]);
        patch[1]["value"] = status;
        Raw::parse(self.write("patch", Method::PATCH, &path, "application/json-patch+json", &patch).await?)
    }

    /// Deletes `live`, unless it has changed since it was read. Returns it if it is still there, as with a finalizer.
    pub async fn delete(&self, resource: &Resource, live: &Value) -> Result<Option<Raw>, Error> {
        // The default for a Job would leave its pods behind.
        self.delete_with(resource, live, "Background").await
    }

    /// Like [`Self::delete`], but what it owns stays. It is held until the garbage collector has released all of that.
    pub async fn delete_orphaning(&self, resource: &Resource, live: &Value) -> Result<Option<Raw>, Error> {
        self.delete_with(resource, live, "Orphan").await
    }

    async fn delete_with(&self, resource: &Resource, live: &Value, propagation: &str) -> Result<Option<Raw>, Error> {
        let options = json!({
            "propagationPolicy": propagation,
            "preconditions": {"uid": live.meta("uid"), "resourceVersion": live.meta("resourceVersion")},
            "dryRun": self.dry_run.then_some(["All"]),
        });
        let url = &resource.path(live.namespace(), live.name());
        let call =
            Call { verb: "delete", method: Method::DELETE, url, media_type: JSON, body: options.to_string().into() };
        let text = match self.text(call).await {
            Err(error) if error.is_not_found() => return Ok(None),
            result => result?,
        };
        let answer: Value = serde_json::from_str(&text)?;
        let held = !answer["metadata"]["finalizers"].items().is_empty()
            || answer["metadata"]["deletionGracePeriodSeconds"].as_i64().is_some_and(|seconds| seconds > 0)
            || resource.kind.is_namespace();
        (answer.is_terminating() && held).then(|| Raw::parse(text)).transpose()
    }

    /// Deletes whatever has this name. That is only for Rollcall's own objects, and never for a child.
    pub async fn delete_by_name(&self, resource: &Resource, namespace: &str, name: &str) -> Result<(), Error> {
        let url = &resource.path(namespace, name);
        let call = Call { verb: "delete", method: Method::DELETE, url, media_type: JSON, body: <_>::default() };
        self.text(call).await.map(drop).or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
    }

    async fn write(
        &self,
        verb: &'static str,
        method: Method,
        path: &str,
        media_type: &'static str,
        body: &Value,
    ) -> Result<String, Error> {
        let dry_run = if self.dry_run { "&dryRun=All" } else { "" };
        // By default the server parses the body a second time, for warnings that nobody would read. An apply with an
        // unknown field is refused either way.
        let url = &format!("{path}fieldManager={FIELD_MANAGER}&fieldValidation=Ignore{dry_run}");
        self.text(Call { verb, method, url, media_type, body: encode(body).into() }).await
    }

    async fn text(&self, call: Call<'_>) -> Result<String, Error> {
        within_deadline(async { read_text(self.send_patiently(&call).await?).await }).await
    }

    /// Waits out a 429.
    async fn send_patiently(&self, call: &Call<'_>) -> Result<Body, Error> {
        let mut backoff = Backoff::default();
        loop {
            match self.send(call).await {
                Err(error) if error.code() == Some(429) => {
                    tokio::time::sleep(error.retry_after() + backoff.next()).await
                }
                result => return result,
            }
        }
    }

    async fn send(&self, call: &Call<'_>) -> Result<Body, Error> {
        let response = self.send_once(call).await;
        (self.count)(call.verb, response.as_ref().map_or(0, |response| response.status().as_u16()));
        let (head, body) = response?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let asked = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Err(Error::refused(head.status.as_u16(), &read_text(body).await?).retrying_after(asked))
    }

    async fn send_once(&self, call: &Call<'_>) -> Result<Response<Body>, Error> {
        let reads = call.method == Method::GET;
        if !reads && self.writable_until.lock().is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(Error::NoAnswer("not sent, as the leader's lease could not be renewed".to_owned()));
        }
        let mut request = Request::builder()
            .method(&call.method)
            .uri(call.url)
            .header(header::USER_AGENT, concat!("rollcall/", env!("CARGO_PKG_VERSION")))
            .header(if reads { header::ACCEPT } else { header::CONTENT_TYPE }, call.media_type);
        if let Some(user) = &self.impersonating {
            request = request.header("Impersonate-User", user);
        }
        let request = request.body(Body::from(call.body.clone())).map_err(|error| Error::no_answer(&error))?;
        self.client.send(request).await.map_err(|error| Error::no_answer(&error))
    }
}

/// JSON that is also safe as YAML, which is how the API server reads an apply.
fn encode(body: &Value) -> String {
    let text = serde_json::to_string(body).unwrap_or_default();
    // JSON allows these raw. YAML refuses some, and takes others for line breaks.
    let special =
        |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    if (text.is_ascii() && !text.contains('\u{7f}')) || !text.contains(special) {
        return text;
    }
    text.chars().map(|c| if special(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() }).collect()
}

async fn within_deadline<T>(request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let late = || Error::NoAnswer(format!("timed out after {} s", DEADLINE.as_secs()));
    tokio::time::timeout(DEADLINE, request).await.unwrap_or_else(|_| Err(late()))
}

async fn read_text(body: Body) -> Result<String, Error> {
    let bytes = body.collect_bytes().await.map_err(|error| Error::no_answer(&error))?;
    String::from_utf8(bytes.into()).map_err(|error| Error::Unreadable(error.to_string()))
}
