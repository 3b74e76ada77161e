//! Reads and writes records.
//!
//! A write creates its chunks, then swaps the head if that is still the version it read, and only then deletes the
//! old chunks. So a kill at any step leaves the old record or the new one whole, and a deposed leader can overwrite
//! nothing. At worst chunks are left that no head refers to.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::encoding::{self, Encoded, Listed, RECORD_LABEL, Subject, Version};
use crate::cluster::{self, Cluster, Query, Raw, Resource};
use crate::manifest::Object;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}; allow it, or choose another --state-namespace")]
    Forbidden(cluster::Error),
    #[error("another controller has changed it")]
    Conflict,
    #[error("it has format {0}, which a later Rollcall wrote; upgrade Rollcall")]
    NewerFormat(u32),
    #[error("{0}")]
    Encoding(String),
    #[error("{0}")]
    Request(cluster::Error),
}

impl From<cluster::Error> for Error {
    fn from(error: cluster::Error) -> Self {
        match error.code() {
            Some(403) => Self::Forbidden(error),
            _ if error.is_conflict() => Self::Conflict,
            _ => Self::Request(error),
        }
    }
}

pub(crate) enum Read<Summary, Content> {
    Absent,
    Damaged(Version),
    Found(Version, Summary, Content),
}

pub(crate) struct Storage {
    cluster: Cluster,
    namespace: String,
    secrets: Arc<Resource>,
    known: Mutex<Known>,
}

/// The records that have been seen, so that a parent without one costs no request.
#[derive(Default)]
struct Known {
    heads: HashMap<String, Presence>,
    is_listed: bool,
    is_forbidden: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    Stored,
    /// A write or a delete is under way or has failed, and may have taken effect.
    Uncertain,
}

impl Storage {
    pub fn new(cluster: Cluster, namespace: &str) -> Self {
        let secrets = Resource::known("v1", "Secret", "secrets");
        Self { cluster, namespace: namespace.to_owned(), secrets, known: Mutex::default() }
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Whether a read may find the record. None if this process has not come across it, and has no listing yet.
    pub fn may_exist(&self, subject: &Subject) -> Option<bool> {
        let known = self.known.lock();
        let is_seen = !known.heads.is_empty() && known.heads.contains_key(&subject.name());
        (is_seen || known.is_listed).then_some(is_seen)
    }

    /// Whether the API server's last answer about the record was that it exists.
    pub fn is_stored(&self, subject: &Subject) -> bool {
        self.known.lock().heads.get(&subject.name()) == Some(&Presence::Stored)
    }

    /// In place of a listing, for a controller that never stores anything.
    pub fn assume_empty(&self) {
        self.known.lock().is_listed = true;
    }

    /// Whether the controller was found at its start to lack the right to the records.
    pub fn is_forbidden(&self) -> bool {
        self.known.lock().is_forbidden
    }

    pub fn has_seen_any(&self) -> bool {
        !self.known.lock().heads.is_empty()
    }

    /// One request for each chunk.
    pub async fn read<Summary, Content>(&self, subject: &Subject) -> Result<Read<Summary, Content>, Error>
    where
        Summary: DeserializeOwned + Send + 'static,
        Content: DeserializeOwned + Send + 'static,
    {
        let Some(head) = self.get(&subject.name()).await? else {
            self.known.lock().heads.remove(&subject.name());
            return Ok(Read::Absent);
        };
        self.note(subject.name(), Presence::Stored);
        if let Some(format) = encoding::newer_format(&head) {
            return Err(Error::NewerFormat(format));
        }
        let (version, mut secrets) = (Version::of(&head), vec![head]);
        for name in version.chunk_names(subject) {
            match self.get(&name).await? {
                Some(chunk) => secrets.push(chunk),
                // A writer may have replaced the record since its head was read.
                None if self.get(&subject.name()).await?.is_some_and(|head| Version::of(&head) == version) => break,
                None => return Err(Error::Conflict),
            }
        }
        let subject = subject.clone();
        on_a_thread(move || {
            let found = encoding::decode(&subject, &secrets).and_then(|decoded| {
                let summary = serde_json::from_slice(&decoded.summary).ok()?;
                let content = serde_json::from_slice(&decoded.content).ok()?;
                Some(Read::Found(
                    Version { content_digest: decoded.content_digest, ..version.clone() },
                    summary,
                    content,
                ))
            });
            Ok(found.unwrap_or(Read::Damaged(version)))
        })
        .await
    }

    /// Replaces `previous`, which is None if there is no record. One request for each chunk.
    pub async fn write(
        &self,
        subject: &Subject,
        previous: Option<&Version>,
        summary: &impl Serialize,
        content: impl Serialize + Send + 'static,
    ) -> Result<Version, Error> {
        let (owned, summary) = (subject.clone(), to_json(summary)?);
        let write_id = format!("{:016x}", fastrand::u64(..));
        let encode =
            move || encoding::encode(&owned, &write_id, &summary, &to_json(&content)?).map_err(Error::Encoding);
        let Encoded { head, chunks, content_digest } = on_a_thread(encode).await?;
        self.note(subject.name(), Presence::Uncertain);
        for chunk in chunks {
            self.create(chunk).await?;
        }
        let written = match previous {
            None => self.create(head).await?,
            Some(previous) => self.patch(subject, previous, head).await?,
        };
        self.note(subject.name(), Presence::Stored);
        if let Some(previous) = previous {
            self.delete_chunks(subject, previous).await;
        }
        Ok(Version { content_digest, ..Version::of(&self.secrets.parse(&written.text)) })
    }

    /// Writes a record that has only one writer, over any that is left from before. Usually that takes no read.
    pub async fn overwrite<Content: Serialize + Send + Sync + 'static>(
        &self,
        subject: &Subject,
        summary: &impl Serialize,
        content: Content,
    ) -> Result<(), Error> {
        let content = Arc::new(content);
        match self.write(subject, None, summary, content.clone()).await {
            Err(Error::Conflict) => {}
            result => return result.map(drop),
        }
        let previous = self.get(&subject.name()).await?.map(|head| Version::of(&head));
        self.write(subject, previous.as_ref(), summary, content).await.map(drop)
    }

    /// Deletes a record without reading it. The garbage collection takes any chunks after its first.
    pub async fn discard(&self, subject: &Subject) -> Result<(), Error> {
        self.note(subject.name(), Presence::Uncertain);
        self.cluster.delete_by_name(&self.secrets, &self.namespace, &subject.name()).await?;
        self.known.lock().heads.remove(&subject.name());
        Ok(())
    }

    /// Replaces only the summary, in one small request.
    pub async fn write_summary(
        &self,
        subject: &Subject,
        previous: &Version,
        summary: &impl Serialize,
    ) -> Result<Version, Error> {
        let patch = encoding::summary_patch(subject, &to_json(summary)?, &previous.content_digest);
        let Raw { resource_version, .. } = self.patch(subject, previous, patch).await?;
        Ok(Version { resource_version, ..previous.clone() })
    }

    pub async fn remove(&self, subject: &Subject, version: &Version) -> Result<(), Error> {
        self.note(subject.name(), Presence::Uncertain);
        self.cluster.delete(&self.secrets, &self.header(subject, version)).await?;
        self.known.lock().heads.remove(&subject.name());
        self.delete_chunks(subject, version).await;
        Ok(())
    }

    /// Every Secret of every record, without its data.
    pub async fn list(&self) -> Result<Vec<Listed>, Error> {
        let result = self.list_labelled(RECORD_LABEL).await;
        let mut known = self.known.lock();
        known.is_listed |= matches!(result, Ok(_) | Err(Error::Forbidden(_)));
        known.is_forbidden = matches!(result, Err(Error::Forbidden(_)));
        // A write or a delete may have overtaken the listing, so what it has left uncertain stays so.
        for head in result.iter().flatten().filter(|it| it.is_head) {
            known.heads.entry(head.subject.name()).or_insert(Presence::Stored);
        }
        result
    }

    /// Fails if the Secret has changed since it was listed.
    pub async fn delete(&self, secret: &Listed) -> Result<(), Error> {
        if secret.is_head {
            self.note(secret.subject.name(), Presence::Uncertain);
        }
        self.cluster.delete(&self.secrets, &secret.metadata).await?;
        self.known.lock().heads.remove(secret.metadata.name());
        Ok(())
    }

    fn note(&self, head: String, presence: Presence) {
        self.known.lock().heads.insert(head, presence);
    }

    async fn list_labelled(&self, selector: &str) -> Result<Vec<Listed>, Error> {
        let query = Query { metadata_only: true, ..Query::new(&self.secrets, &self.namespace).labels(selector) };
        let mut listed = Vec::new();
        self.cluster.list(&query, |raw| listed.extend(Listed::of(self.secrets.parse(&raw.text)))).await?;
        Ok(listed)
    }

    /// What this fails to delete is left to the garbage collection.
    async fn delete_chunks(&self, subject: &Subject, version: &Version) {
        if version.chunks < 2 {
            return;
        }
        let listed = self.list_labelled(&format!("{RECORD_LABEL}={}", subject.name())).await.unwrap_or_default();
        for chunk in listed.iter().filter(|it| !it.is_head && it.write_id() == version.write_id) {
            let _ = self.delete(chunk).await;
        }
    }

    async fn get(&self, name: &str) -> Result<Option<Value>, Error> {
        Ok(self.cluster.read(&self.secrets, &self.namespace, name).await?)
    }

    async fn create(&self, mut secret: Value) -> Result<Raw, Error> {
        secret.set_meta("namespace", &self.namespace);
        match self.cluster.create(&self.secrets, &secret).await {
            Err(error) if error.is_not_found() => {}
            result => return Ok(result?),
        }
        match self.cluster.create(&Resource::namespaces(), &json!({"metadata": {"name": self.namespace}})).await {
            Err(error) if !error.is_conflict() => Err(error.into()),
            _ => Ok(self.cluster.create(&self.secrets, &secret).await?),
        }
    }

    async fn patch(&self, subject: &Subject, previous: &Version, mut patch: Value) -> Result<Raw, Error> {
        patch.set_meta("resourceVersion", &previous.resource_version);
        // A Secret's type cannot change, and a damaged head may have another.
        patch.map_at(&[]).remove("type");
        match self.cluster.merge_patch(&self.secrets, &self.header(subject, previous), &patch).await {
            Err(error) if error.is_not_found() => Err(Error::Conflict),
            result => Ok(result?),
        }
    }

    fn header(&self, subject: &Subject, Version { uid, resource_version, .. }: &Version) -> Value {
        let (namespace, name) = (&self.namespace, subject.name());
        json!({"metadata": {"namespace": namespace, "name": name, "uid": uid, "resourceVersion": resource_version}})
    }
}

fn to_json(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    serde_json::to_vec(value).map_err(|error| Error::Encoding(error.to_string()))
}

/// Compressing megabytes would hold up the other tasks of a worker thread.
async fn on_a_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::Encoding("encoding it crashed".to_owned()))?
}
