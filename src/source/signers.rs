//! The keys that a source's content must be signed with, from the Secret that `verify` names.

use serde_json::Value;

use super::credentials::decode;
use super::oci::PublicKey;
use crate::api::bundle::Source;

const ALLOWED_SIGNERS: &str = "allowed_signers";

#[derive(Clone, PartialEq)]
pub(crate) enum Signers {
    Cosign(Vec<PublicKey>),
    /// The text of OpenSSH's file of allowed signers.
    Ssh(String),
}

impl Signers {
    /// Reads a Secret as the API server returns it.
    pub fn from_secret(secret: &Value, source: &Source) -> Result<Self, String> {
        let text = |encoded: &Value| Some(decode(encoded.as_str()?)?.trim_start_matches('\u{feff}').to_owned());
        if let Source::Git(_) = source {
            let missing = || format!("has no {ALLOWED_SIGNERS}; put a line there for each SSH key, as git takes it");
            return text(&secret["data"][ALLOWED_SIGNERS]).map(Self::Ssh).ok_or_else(missing);
        }
        let mut keys = Vec::new();
        for (name, encoded) in secret["data"].as_object().into_iter().flatten().filter(|it| it.0.ends_with(".pub")) {
            let parsed = text(encoded).and_then(|pem| PublicKey::parse_all(&pem));
            keys.extend(parsed.ok_or_else(|| format!("{name} is not a public key in PEM, as cosign.pub is"))?);
        }
        if keys.is_empty() {
            return Err("has no key whose name ends in .pub; put cosign.pub there".to_owned());
        }
        Ok(Self::Cosign(keys))
    }
}
