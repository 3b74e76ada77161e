//! A rendered object, made ready to apply.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::*;
use compact_str::CompactString;
use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict, uncompressed_size};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{ApplySet, PART_OF};
use crate::manifest::policy::{DIGEST, OWNER, Policy};
use crate::manifest::{Object, ObjectId};

/// What most manifests have in common. A small one has too few repeats of its own to be compressed without it.
const USUAL_TEXT: &str = concat!(
    r#"{"apiVersion":"apps/v1","kind":"Deployment","spec":{"replicas":1,"selector":{"matchLabels":{"app"#,
    r#""template":{"metadata":{"labels":{"app.kubernetes.io/"spec":{"containers":[{"image":"ports":[{"#,
    r#"{"apiVersion":"rbac.authorization.k8s.io/v1","kind":"Role","rules":[{"apiGroups":[""],"resources":[""#,
    r#""],"verbs":["get","list","watch"]}]}{"apiVersion":"v1","kind":"ServiceAccount"},"kind":"Secret""#,
    r#"{"apiVersion":"v1","data":{""},"kind":"ConfigMap","metadata":{"annotations":{},"name":"","namespace":""#,
);

#[derive(Clone, Debug)]
pub(crate) struct Desired {
    pub id: ObjectId,
    pub api_version: CompactString,
    pub policy: Policy,
    pub digest: CompactString,
    set: Arc<ApplySet>,
    /// Whether the text `caBundle` is in it, so that most children's managed fields need not be read.
    pub(super) mentions_ca_bundle: bool,
    /// Our label and annotations are added on use.
    body: Body,
}

/// Compressed JSON text, which takes a twentieth of the memory of a tree.
#[derive(Clone, Debug)]
struct Body(Box<[u8]>);

impl Body {
    fn new(text: &str) -> Self {
        Self(compress_prepend_size_with_dict(text.as_bytes(), USUAL_TEXT.as_bytes()).as_slice().into())
    }

    fn parse(&self) -> Value {
        let text = decompress_size_prepended_with_dict(&self.0, USUAL_TEXT.as_bytes()).unwrap_or_default();
        serde_json::from_slice(&text).unwrap_or_default()
    }
}

impl Desired {
    /// Stamps `object` as a member of `set`. The shard's labels are no part of the digest: a move is no rollout.
    pub fn new(
        mut object: Value,
        set: &Arc<ApplySet>,
        shard_labels: &BTreeMap<String, String>,
    ) -> Result<Self, String> {
        let policy = Policy::of(&object).map_err(|error| format!("{}: {error}", object.id()))?;
        normalise(&mut object);
        object.map_at(&["metadata", "annotations"]).retain(|key, _| key != DIGEST && key != OWNER);
        let mut body = object.to_string();
        let digest = BASE64_URL_SAFE_NO_PAD
            .encode(&Sha256::new().chain_update(&set.id).chain_update(&body).finalize()[..15])
            .into();
        if !shard_labels.is_empty() {
            shard_labels.iter().for_each(|(key, value)| object.set_label(key, value));
            body = object.to_string();
        }
        let (id, api_version) = (object.id(), object.api_version().into());
        let mentions_ca_bundle = body.contains("caBundle");
        Ok(Self { id, api_version, policy, digest, set: set.clone(), mentions_ca_bundle, body: Body::new(&body) })
    }

    /// Of its manifest as JSON, in bytes.
    pub fn size(&self) -> usize {
        uncompressed_size(&self.body.0).map_or(0, |(size, _)| size)
    }

    /// Without our marks, so that [`Self::new`] can make it again.
    pub fn manifest(&self) -> Value {
        self.body.parse()
    }

    pub fn object(&self) -> Value {
        let mut object = self.body.parse();
        object.set_label(PART_OF, &self.set.id);
        object.set_annotation(OWNER, &self.set.owner);
        object.set_annotation(DIGEST, &self.digest);
        object
    }
}

/// Gives an object the namespace that its kind's scope calls for.
pub(crate) fn place(object: &mut Value, namespaced: bool, default_namespace: &str) {
    if !namespaced {
        object.map_at(&["metadata"]).remove("namespace");
    } else if object.namespace().is_empty() {
        object.set_meta("namespace", default_namespace);
    }
}

/// Removes what would make an apply fail, repeat itself or lose something.
pub(crate) fn normalise(object: &mut Value) {
    // What the server sets, and exported manifests still carry.
    const SET_BY_SERVER: [&str; 7] =
        ["creationTimestamp", "deletionTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];
    object.map_at(&["metadata"]).retain(|key, _| !SET_BY_SERVER.contains(&key.as_str()));
    if object.group_kind().is_built_in() {
        object.map_at(&[]).remove("status");
    }
    if object.is("batch", "Job") {
        // The finished Job is the record that it ran.
        object.map_at(&["spec"]).remove("ttlSecondsAfterFinished");
    }
    if object.is("rbac.authorization.k8s.io", "ClusterRole") && object["aggregationRule"].is_object() {
        // The controller manager fills these in, and would be undone by every apply.
        object.map_at(&[]).remove("rules");
    }
    // A key removed from `stringData` would stay in `data`.
    if object.is("", "Secret")
        && let Some(Value::Object(strings)) = object.map_at(&[]).remove("stringData")
    {
        for (key, value) in strings {
            let text = value
                .as_str()
                .map_or_else(|| if value.is_null() { String::new() } else { value.to_string() }, str::to_owned);
            object.map_at(&["data"]).insert(key, BASE64_STANDARD.encode(text).into());
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::manifest::GroupKind;
    use crate::testing::yaml;

    pub fn set(name: &str) -> Arc<ApplySet> {
        Arc::new(ApplySet::of(&GroupKind::new("rollcall.dev", "AddonRelease").named("n", name)))
    }

    pub fn desired(text: &str) -> Desired {
        Desired::new(yaml(text), &set("a"), &BTreeMap::new()).unwrap()
    }

    #[test]
    fn traps_are_removed_before_applying() {
        for (text, pointer, expected) in [
            ("{apiVersion: batch/v1, kind: Job, spec: {ttlSecondsAfterFinished: 0}}", "/spec", Some("{}")),
            (
                "{apiVersion: v1, kind: Secret, data: {a: eA==, b: eA==}, stringData: {a: z}}",
                "/data",
                Some("{a: eg==, b: eA==}"),
            ),
            (
                "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, aggregationRule: {}, rules: []}",
                "/rules",
                None,
            ),
            ("{apiVersion: v1, kind: Service, metadata: {uid: u}}", "/metadata/uid", None),
        ] {
            assert_eq!(desired(text).object().pointer(pointer), expected.map(yaml).as_ref(), "{text}");
        }
    }

    #[test]
    fn a_large_body_is_kept_compressed_and_comes_back_whole() {
        let value = "a caBundle ".repeat(10_000);
        let large = desired(&format!("{{apiVersion: v1, kind: ConfigMap, data: {{a: '{value}'}}}}"));
        assert!(large.body.0.len() < value.len() / 10);
        assert_eq!(large.size(), large.manifest().to_string().len());
        assert!(large.mentions_ca_bundle && large.object()["data"]["a"] == value);
    }

    #[test]
    fn the_digest_follows_the_content_and_not_the_shard() {
        let text = "{apiVersion: v1, kind: ConfigMap, data: {a: b}}";
        let sharded = Desired::new(yaml(text), &set("a"), &[("shard".to_owned(), "1".to_owned())].into()).unwrap();
        assert_eq!((sharded.object().label("shard"), &sharded.digest), (Some("1"), &desired(text).digest));
        // Children carry it, so another formula would make an upgrade of Rollcall apply every child again.
        assert_eq!(sharded.digest, "ood1srtoJz0-PNvaLtRi");
        assert_ne!(sharded.digest, desired(&text.replace("a: b", "a: c")).digest);
    }
}
