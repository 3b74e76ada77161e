//! Makes a parent's generated values from the system's random source, and decides when one may be made.
//!
//! The parent's Secret is the truth. A value that is in it changes only on request, or as a certificate is renewed. One
//! that has gone from it is put back from memory, or else is reported as lost: a new password would not open the data.

mod certificate;

use std::collections::BTreeMap;

use base64::prelude::*;
use jiff::Timestamp;
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::Value;

use crate::manifest::Object;
use crate::manifest::policy::ROTATED;
use crate::package::generated::{Alphabet, Generator};
use crate::reconcile::Parent;
use crate::render::{CERTIFICATE_FIELDS, Generated, Needs, SALT};
use crate::status::mask::Mask;

type Data = BTreeMap<String, String>;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Error {
    #[error("generated.{} no longer there", .0.join(", generated.") + if .0.len() == 1 { " is" } else { " are" })]
    Lost(Vec<String>),
    #[error("cannot make generated.{0}: {1}")]
    Failed(String, String),
}

/// All that is known of a parent's values.
pub(crate) struct Known<'a> {
    /// What the Secret holds now.
    pub live: &'a Generated,
    /// What it held when this process last saw all of it.
    pub remembered: &'a Generated,
    /// `status.generated`: the values that have ever been stored, each with the last request to rotate it.
    pub recorded: &'a BTreeMap<String, String>,
    /// The parent's requests for a rotation.
    pub requests: &'a BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Next {
    pub generated: Generated,
    /// When a certificate next needs work.
    pub renew_at: Option<Timestamp>,
}

/// What a parent's live Secret holds. If it is someone else's, the values are kept in case it is adopted, and count as
/// not stored, so no template sees them before it is.
pub(crate) fn read(parent: &Parent, secret: Option<&Value>) -> Generated {
    let Some(secret) = secret else { return <_>::default() };
    let decode = |(key, value): (&String, &Value)| {
        Some((key.clone(), String::from_utf8(BASE64_STANDARD.decode(value.as_str()?).ok()?).ok()?))
    };
    Generated {
        data: secret["data"].as_object().into_iter().flatten().filter_map(decode).collect(),
        rotations: secret.annotation(ROTATED).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default(),
        is_stored: parent.owns(secret),
    }
}

/// Hides the passwords and the private keys.
pub(crate) fn mask(generated: &Generated) -> Mask {
    let mut mask = Mask::default();
    let secrets = generated.data.iter().filter(|(key, _)| !key.ends_with(".crt") && !key.ends_with(".renewal"));
    secrets.for_each(|(_, value)| mask.add_values(&value.as_str().into()));
    mask
}

/// What the Secret is to hold. Keys that the package no longer names stay, since an earlier version may come back.
pub(crate) fn next(needs: &Needs, known: &Known<'_>, now: Timestamp) -> Result<Next, Error> {
    let mut next = Generated { is_stored: true, ..known.remembered.clone() };
    next.data.extend(known.live.data.clone());
    next.rotations.extend(known.live.rotations.clone());
    let (before, mut lost, mut renew_at) = (next.data.clone(), Vec::new(), None::<Timestamp>);
    for (name, generator) in &needs.generated {
        let handled = [next.rotations.get(name), known.recorded.get(name)];
        let request = known.requests.get(name).filter(|request| !handled.contains(&Some(request)));
        let exists = match generator {
            Generator::Text { .. } => next.data.contains_key(name),
            Generator::Certificate { .. } => {
                CERTIFICATE_FIELDS.iter().all(|(_, end)| next.data.contains_key(&format!("{name}{end}")))
            }
        };
        if !exists && request.is_none() && known.recorded.contains_key(name) {
            lost.push(name.clone());
            continue;
        }
        let (is_new, failed) = (!exists || request.is_some(), |why: String| Error::Failed(name.clone(), why));
        next.rotations.extend(request.map(|request| (name.clone(), request.clone())));
        match generator {
            Generator::Text { length, alphabet } if is_new => {
                next.data.insert(name.clone(), random_text(*length, *alphabet).map_err(failed)?);
            }
            Generator::Text { .. } => {}
            Generator::Certificate { names, lifetime } => {
                let wanted = certificate::Wanted { name, names, lifetime: *lifetime };
                let due = wanted.update(&mut next.data, is_new, now).map_err(|error| failed(error.to_string()))?;
                renew_at = renew_at.into_iter().chain(due).min();
            }
        }
    }
    if !lost.is_empty() {
        return Err(Error::Lost(lost));
    }
    if needs.salt && !next.data.contains_key(SALT) {
        let salt = random_text(32, Alphabet::Alphanumeric).map_err(|why| Error::Failed(SALT.to_owned(), why))?;
        next.data.insert(SALT.to_owned(), salt);
    }
    next.is_stored = next.data == before && (known.live.is_stored || known.live.data.is_empty());
    Ok(Next { generated: next, renew_at })
}

fn random_text(length: usize, alphabet: Alphabet) -> Result<String, String> {
    let (characters, mut text, mut bytes) = (alphabet.characters(), String::new(), [0; 64]);
    while text.len() < length {
        SystemRandom::new().fill(&mut bytes).map_err(|_| "the system has no random source")?;
        // Bytes past the alphabet are dropped, so that every character is as likely as any other.
        let picked = bytes.iter().filter_map(|byte| characters.get(usize::from(*byte) % 64));
        text.extend(picked.map(|character| char::from(*character)).take(length - text.len()));
    }
    Ok(text)
}

#[cfg(test)]
mod tests;
