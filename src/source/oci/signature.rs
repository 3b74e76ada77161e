//! Checks cosign's signatures against public keys. No transparency log is asked.
//!
//! cosign 2 stores a signature under the tag `sha256-DIGEST.sig`, and cosign 3 as a bundle that refers to the artifact.
//! In both, the signed text names the artifact's digest, so a signature that is copied to another does not count.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer};
use serde::Deserialize;
use serde_json::Value;

use super::artifact::{Descriptor, Manifest};
use super::registry::Registry;
use crate::api::history::abbreviate;
use crate::manifest::Object;
use crate::source::Error;

const PAYLOAD_TYPE: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const SIGNATURE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";
/// Its version follows.
const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";
/// What `cosign sign` states. An attestation has the same form, but states something else, such as a failed scan.
const SIGN_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
/// The limit on an artifact's referrers, and on the signatures in each.
const MAX_SIGNATURES: usize = 100;

const ALGORITHMS: [&dyn SignatureVerificationAlgorithm; 4] = [
    webpki::ring::ECDSA_P256_SHA256,
    webpki::ring::ECDSA_P384_SHA256,
    webpki::ring::ECDSA_P384_SHA384,
    webpki::ring::RSA_PKCS1_2048_8192_SHA256,
];

#[derive(Clone, PartialEq)]
pub(crate) struct PublicKey(SubjectPublicKeyInfoDer<'static>);

impl PublicKey {
    /// None unless the text holds public keys in PEM, each of a type that can be checked.
    pub(in crate::source) fn parse_all(pem: &str) -> Option<Vec<Self>> {
        let keys = SubjectPublicKeyInfoDer::pem_slice_iter(pem.as_bytes())
            .map(|key| key.ok().map(Self).filter(Self::is_supported));
        keys.collect::<Option<Vec<_>>>().filter(|keys| !keys.is_empty())
    }

    /// For another type of key, the error is about the algorithm.
    fn is_supported(&self) -> bool {
        self.check(b"", b"").any(|result| result == Err(webpki::Error::InvalidSignatureForPublicKey))
    }

    fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        self.check(message, signature).any(|result| result.is_ok())
    }

    /// The result by each algorithm.
    fn check(&self, message: &[u8], signature: &[u8]) -> impl Iterator<Item = Result<(), webpki::Error>> {
        let by = move |algorithm| {
            webpki::RawPublicKeyEntity::try_from(&self.0)?.verify_signature(algorithm, message, signature)
        };
        ALGORITHMS.into_iter().map(by)
    }
}

/// A signed text, and the digests that it vouches for.
struct Claim {
    message: Vec<u8>,
    /// In base64.
    signatures: Vec<String>,
    digests: Vec<String>,
}

/// From the furthest from a valid signature to the nearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Finding {
    Unsigned,
    OtherKey,
    OtherDigest,
    Signed,
}

impl Claim {
    fn of_payload(payload: &[u8], signature: &str) -> Option<Self> {
        let critical = &serde_json::from_slice::<Value>(payload).ok()?["critical"];
        let digest = critical["image"]["docker-manifest-digest"].as_str()?.to_owned();
        Some(Self { message: payload.to_vec(), signatures: vec![signature.to_owned()], digests: vec![digest] })
    }

    fn of_bundle(bundle: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Bundle {
            dsse_envelope: Envelope,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Envelope {
            payload: String,
            payload_type: String,
            signatures: Vec<Signature>,
        }
        #[derive(Deserialize)]
        struct Signature {
            sig: String,
        }
        let Envelope { payload, payload_type, signatures } =
            serde_json::from_slice::<Bundle>(bundle).ok()?.dsse_envelope;
        let payload = BASE64_STANDARD.decode(payload).ok()?;
        let statement =
            serde_json::from_slice(&payload).ok().filter(|it: &Value| it["predicateType"] == SIGN_PREDICATE)?;
        let digests = statement["subject"].items().iter().filter_map(|subject| subject["digest"]["sha256"].as_str());
        // A DSSE envelope's signature covers its payload's type and length too.
        let head = format!("DSSEv1 {} {payload_type} {} ", payload_type.len(), payload.len());
        Some(Self {
            message: [head.as_bytes(), &payload].concat(),
            signatures: signatures.into_iter().take(MAX_SIGNATURES).map(|it| it.sig).collect(),
            digests: digests.map(|hex| format!("sha256:{hex}")).collect(),
        })
    }

    fn check(&self, digest: &str, keys: &[PublicKey]) -> Finding {
        let mut signatures = self.signatures.iter().filter_map(|text| BASE64_STANDARD.decode(text).ok());
        if !signatures.any(|signature| keys.iter().any(|key| key.has_signed(&self.message, &signature))) {
            Finding::OtherKey
        } else if self.digests.iter().any(|named| named == digest) {
            Finding::Signed
        } else {
            Finding::OtherDigest
        }
    }
}

/// Fails unless one of the keys has signed the manifest with this digest.
pub(super) async fn verify(registry: &mut Registry, digest: &str, keys: &[PublicKey]) -> Result<(), Error> {
    let tagged = registry.digest(&format!("{}.sig", digest.replace(':', "-"))).await?;
    let mut finding = search(registry, tagged, digest, keys).await?;
    if finding != Finding::Signed {
        // Not filtered by their artifactType, which some registries and clients get wrong.
        let referrers = registry.referrers(digest).await?.into_iter().take(MAX_SIGNATURES);
        finding = finding.max(search(registry, referrers, digest, keys).await?);
    }
    let why = match finding {
        Finding::Signed => return Ok(()),
        Finding::Unsigned => "has no signature; sign it with `cosign sign --key`",
        Finding::OtherKey => "is signed, but by none of the keys in verify.secretRef",
        Finding::OtherDigest => "has a signature that was made for another digest; sign this one",
    };
    Err(Error::Unverified(format!("{} {why}", abbreviate(digest))))
}

/// The best that these manifests hold.
async fn search(
    registry: &mut Registry,
    manifests: impl IntoIterator<Item = String>,
    digest: &str,
    keys: &[PublicKey],
) -> Result<Finding, Error> {
    let mut best = Finding::Unsigned;
    for manifest in manifests {
        let Some(manifest) = registry.attachment("manifests", &manifest).await? else { continue };
        for layer in Manifest::read(&manifest).layers.iter().take(MAX_SIGNATURES) {
            best = best.max(read_claim(registry, layer).await?.map_or(best, |claim| claim.check(digest, keys)));
            if best == Finding::Signed {
                return Ok(best);
            }
        }
    }
    Ok(best)
}

async fn read_claim(registry: &mut Registry, layer: &Descriptor) -> Result<Option<Claim>, Error> {
    let signature = layer.annotations.get(SIGNATURE_ANNOTATION).filter(|_| layer.media_type == PAYLOAD_TYPE);
    if signature.is_none() && !layer.media_type.starts_with(BUNDLE_TYPE) {
        return Ok(None);
    }
    Ok(registry.attachment("blobs", &layer.digest).await?.and_then(|blob| match signature {
        Some(signature) => Claim::of_payload(&blob, signature),
        None => Claim::of_bundle(&blob),
    }))
}
