//! How a record is laid out in Secrets. This is a stored format, and makes no request.
//!
//! A record has a small summary, which may be rewritten alone, and a content, which is gzipped and cut into chunks.
//! Its head is a Secret with a fixed name that holds the summary, the first chunk and a checksum of the whole. Any
//! further chunk is a Secret whose name has the id of the write that made it, so no write touches another's chunks.

use std::io::{Read, Write};

use base64::prelude::*;
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::manifest::{Object, ObjectId};

const FORMAT: u32 = 1;
const SECRET_TYPE: &str = "rollcall.dev/state";
/// On every Secret of a record, with the name of its head.
pub(super) const RECORD_LABEL: &str = "rollcall.dev/state";
const SUBJECT: &str = "rollcall.dev/state-of";
const FORMAT_VERSION: &str = "rollcall.dev/state-format";
const WRITE_ID: &str = "rollcall.dev/state-write";
const CHUNKS: &str = "rollcall.dev/state-chunks";

/// A Secret holds 1 MiB, and the head needs room for the summary.
const CHUNK_BYTES: usize = 896 << 10;
const MAX_CHUNKS: usize = 64;
const MAX_CONTENT_BYTES: usize = 256 << 20;

/// What a record is about. A parent is named without its uid, so a restored one finds its record.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Subject {
    Render(ObjectId),
    /// Each shard stores the versions that its own parents use.
    Package {
        bundle: String,
        shard: String,
    },
    /// One entry of a parent's history.
    History {
        parent: ObjectId,
        number: i64,
    },
    /// One package that a bundle's rollout needs. It never changes, so all shards share it.
    Revision {
        bundle: String,
        revision: String,
    },
}

impl Subject {
    fn encode(&self) -> String {
        match self {
            Self::Render(parent) => format!("render/{}", parent.encode()),
            Self::Package { bundle, shard } => format!("package/{bundle}/{shard}"),
            Self::History { parent, number } => format!("history/{}/{number}", parent.encode()),
            Self::Revision { bundle, revision } => format!("revision/{bundle}/{revision}"),
        }
    }

    fn decode(text: &str) -> Option<Self> {
        match text.split_once('/')? {
            ("render", parent) => ObjectId::decode(parent).map(Self::Render),
            ("package", rest) => {
                rest.split_once('/').map(|(bundle, shard)| Self::Package { bundle: bundle.into(), shard: shard.into() })
            }
            ("history", rest) => {
                let (parent, number) = rest.rsplit_once('/')?;
                Some(Self::History { parent: ObjectId::decode(parent)?, number: number.parse().ok()? })
            }
            ("revision", rest) => {
                let (bundle, revision) = rest.split_once('/')?;
                Some(Self::Revision { bundle: bundle.into(), revision: revision.into() })
            }
            _ => None,
        }
    }

    /// The name of the record's head.
    pub fn name(&self) -> String {
        let encoded = self.encode();
        format!("rollcall-{}-{:.32x}", encoded.split('/').next().unwrap_or_default(), Sha256::digest(&encoded))
    }
}

/// One state of a record. A write names the version that it replaces, and fails if the record has moved on.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Version {
    pub(super) uid: String,
    pub(super) resource_version: String,
    pub(super) write_id: String,
    pub(super) chunks: usize,
    /// Set once the content has been read or written.
    pub(super) content_digest: [u8; 32],
}

impl Version {
    /// Takes any Secret, so that a damaged head can be replaced.
    pub(super) fn of(head: &Value) -> Self {
        Self {
            uid: head.meta("uid").to_owned(),
            resource_version: head.meta("resourceVersion").to_owned(),
            write_id: head.annotation(WRITE_ID).unwrap_or_default().to_owned(),
            chunks: head.annotation(CHUNKS).and_then(|count| count.parse().ok()).unwrap_or(1).min(MAX_CHUNKS),
            content_digest: <_>::default(),
        }
    }

    /// The Secrets that follow the head, in order.
    pub(super) fn chunk_names(&self, subject: &Subject) -> Vec<String> {
        (1..self.chunks).map(|index| format!("{}-{}-{index}", subject.name(), self.write_id)).collect()
    }
}

/// One of a record's Secrets, as a listing of metadata shows it.
pub(crate) struct Listed {
    pub subject: Subject,
    pub is_head: bool,
    pub created: Timestamp,
    pub(super) metadata: Value,
}

impl Listed {
    /// None for a Secret that this version of Rollcall did not write.
    pub(super) fn of(secret: Value) -> Option<Self> {
        let subject = Subject::decode(secret.annotation(SUBJECT)?).filter(|_| newer_format(&secret).is_none())?;
        let created = secret.meta("creationTimestamp").parse().ok()?;
        let (head, name) = (subject.name(), secret.name());
        let is_head = name == head;
        name.starts_with(&head).then_some(Self { subject, is_head, created, metadata: secret })
    }

    pub(super) fn write_id(&self) -> &str {
        self.metadata.annotation(WRITE_ID).unwrap_or_default()
    }

    /// Whether this is the head that `chunk` belongs to.
    pub fn refers_to(&self, chunk: &Self) -> bool {
        self.is_head && self.subject == chunk.subject && self.write_id() == chunk.write_id()
    }
}

/// The Secrets of one write, without their namespace.
pub(super) struct Encoded {
    pub head: Value,
    pub chunks: Vec<Value>,
    pub content_digest: [u8; 32],
}

pub(super) fn encode(subject: &Subject, write_id: &str, summary: &[u8], content: &[u8]) -> Result<Encoded, String> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    let packed = gzip.write_all(content).and_then(|()| gzip.finish()).map_err(|error| error.to_string())?;
    let count = packed.len().div_ceil(CHUNK_BYTES);
    if count > MAX_CHUNKS || content.len() > MAX_CONTENT_BYTES {
        let (plain, packed) = (MAX_CONTENT_BYTES >> 20, (MAX_CHUNKS * CHUNK_BYTES) >> 20);
        return Err(format!("it is over the limit of {plain} MiB, or {packed} MiB compressed; split the package"));
    }
    let version = Version { write_id: write_id.to_owned(), chunks: count, ..Version::default() };
    let names = std::iter::once(subject.name()).chain(version.chunk_names(subject));
    let mut secrets = names.zip(packed.chunks(CHUNK_BYTES)).map(|(name, chunk)| {
        json!({
            "type": SECRET_TYPE,
            "metadata": {
                "name": name,
                "labels": {RECORD_LABEL: subject.name()},
                "annotations": {
                    SUBJECT: subject.encode(),
                    FORMAT_VERSION: FORMAT.to_string(),
                    WRITE_ID: write_id,
                    CHUNKS: count.to_string(),
                },
            },
            "data": {"content": BASE64_STANDARD.encode(chunk)},
        })
    });
    let (mut head, content_digest) = (secrets.next().unwrap_or_default(), Sha256::digest(&packed).into());
    json_patch::merge(&mut head, &summary_patch(subject, summary, &content_digest));
    Ok(Encoded { head, chunks: secrets.collect(), content_digest })
}

/// The merge patch that gives a head this summary.
pub(super) fn summary_patch(subject: &Subject, summary: &[u8], content_digest: &[u8; 32]) -> Value {
    let checksum = checksum(subject, summary, content_digest);
    json!({"data": {"summary": BASE64_STANDARD.encode(summary), "checksum": BASE64_STANDARD.encode(checksum)}})
}

fn checksum(subject: &Subject, summary: &[u8], content_digest: &[u8; 32]) -> String {
    format!(
        "{:x}",
        Sha256::new().chain_update(subject.name()).chain_update(content_digest).chain_update(summary).finalize()
    )
}

/// The format of a record that only a later Rollcall can read.
pub(super) fn newer_format(head: &Value) -> Option<u32> {
    head.annotation(FORMAT_VERSION)?.parse().ok().filter(|format| *format > FORMAT)
}

#[derive(Debug, PartialEq)]
pub(super) struct Decoded {
    pub summary: Vec<u8>,
    pub content: Vec<u8>,
    pub content_digest: [u8; 32],
}

/// Takes the head and then its chunks. None if any of it is damaged.
pub(super) fn decode(subject: &Subject, secrets: &[Value]) -> Option<Decoded> {
    let field = |secret: &Value, key: &str| BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok();
    let packed = secrets.iter().map(|secret| field(secret, "content")).collect::<Option<Vec<_>>>()?.concat();
    let (head, content_digest) = (secrets.first()?, Sha256::digest(&packed).into());
    let summary = field(head, "summary")?;
    if field(head, "checksum")? != checksum(subject, &summary, &content_digest).as_bytes() {
        return None;
    }
    let mut content = Vec::new();
    flate2::read::GzDecoder::new(&packed[..]).take(MAX_CONTENT_BYTES as u64).read_to_end(&mut content).ok()?;
    Some(Decoded { summary, content, content_digest })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::GroupKind;

    fn subject(name: &str) -> Subject {
        Subject::Render(GroupKind::new("rollcall.dev", "AddonRelease").named("shop", name))
    }

    /// Random bytes do not shrink, so their length decides the number of chunks.
    fn secrets(length: usize) -> (Vec<u8>, Vec<Value>) {
        let mut content = vec![0; length];
        fastrand::Rng::with_seed(1).fill(&mut content);
        let Encoded { head, chunks, .. } = encode(&subject("a"), "w", b"{}", &content).unwrap();
        (content, [vec![head], chunks].concat())
    }

    #[test]
    fn a_record_of_any_size_comes_back() {
        for (length, count) in [(0, 1), (1000, 1), (CHUNK_BYTES, 2), (2 * CHUNK_BYTES, 3)] {
            let (content, secrets) = secrets(length);
            let names = Vec::from_iter(secrets[1..].iter().map(|chunk| chunk.name().to_owned()));
            assert_eq!((secrets.len(), Version::of(&secrets[0]).chunk_names(&subject("a"))), (count, names));
            let decoded = decode(&subject("a"), &secrets).unwrap();
            assert!(decoded.content == content && decoded.summary == b"{}");
        }
    }

    #[test]
    fn any_damage_is_detected() {
        let (_, whole) = secrets(CHUNK_BYTES);
        for (at, key) in [(0, "summary"), (0, "checksum"), (0, "content"), (1, "content")] {
            for value in [json!(null), json!("e30K"), json!("not base64")] {
                let mut damaged = whole.clone();
                damaged[at]["data"][key] = value;
                assert!(decode(&subject("a"), &damaged).is_none(), "{key} of {at}");
            }
        }
        assert!(decode(&subject("a"), &whole[..1]).is_none(), "a chunk is missing");
        assert!(decode(&subject("b"), &whole).is_none(), "it is another parent's");
    }

    #[test]
    fn the_summary_is_replaced_without_the_content() {
        let Encoded { mut head, content_digest, .. } = encode(&subject("a"), "w", b"1", b"text").unwrap();
        json_patch::merge(&mut head, &summary_patch(&subject("a"), b"2", &content_digest));
        let expected = Decoded { summary: b"2".into(), content: b"text".into(), content_digest };
        assert_eq!(decode(&subject("a"), &[head]), Some(expected));
    }

    #[test]
    fn a_listing_shows_only_what_this_version_wrote() {
        let package = Subject::Package { bundle: "shop".into(), shard: "all".into() };
        for subject in [subject("a"), package] {
            let mut head = encode(&subject, "w", b"", b"").unwrap().head;
            head.set_meta("creationTimestamp", "2026-01-01T00:00:00Z");
            assert!(Listed::of(head.clone()).is_some_and(|listed| listed.is_head && listed.subject == subject));
            let (mut copy, mut newer) = (head.clone(), head);
            copy.set_meta("name", "backup");
            newer.set_annotation(FORMAT_VERSION, "2");
            assert!(Listed::of(copy).is_none() && Listed::of(newer).is_none());
        }
    }
}
