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
            let allowed = text(&secret["data"][ALLOWED_SIGNERS]).ok_or_else(missing)?;
            // A key's base64 starts with the length of its type's name. A principal and that type must come before it.
            let is_sound = |line: &str| line.split_whitespace().skip(2).any(|word| word.starts_with("AAAA"));
            let malformed = allowed.lines().position(|line| !is_comment(line) && !is_sound(line));
            return malformed.map_or(Ok(Self::Ssh(allowed)), |at| {
                Err(format!(
                    "line {} of {ALLOWED_SIGNERS} is not of the form `ci@example.com ssh-ed25519 AAAA...`",
                    at + 1
                ))
            });
        }
        let mut keys = Vec::new();
        for (name, encoded) in secret["data"].as_object().into_iter().flatten().filter(|it| it.0.ends_with(".pub")) {
            let parsed = text(encoded).and_then(|pem| PublicKey::parse_all(&pem));
            keys.extend(parsed.ok_or_else(|| {
                format!("{name} is not a public key in PEM, as cosign.pub is, of the type P-256, P-384 or RSA")
            })?);
        }
        if keys.is_empty() {
            return Err("has no key whose name ends in .pub; put cosign.pub there".to_owned());
        }
        Ok(Self::Cosign(keys))
    }

    /// Whether these would take all that `earlier` took, as when a key has only been added.
    pub fn include(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Cosign(keys), Self::Cosign(earlier)) => earlier.iter().all(|key| keys.contains(key)),
            (Self::Ssh(allowed), Self::Ssh(earlier)) => {
                earlier.lines().all(|line| is_comment(line) || allowed.lines().any(|it| it == line))
            }
            _ => false,
        }
    }
}

fn is_comment(line: &str) -> bool {
    line.trim_start().chars().next().is_none_or(|first| first == '#')
}
