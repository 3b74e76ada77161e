//! A certificate with a CA of its own, renewed so that its clients always trust it.
//!
//! ```text
//! issued        half of its life                two thirds
//!   |-----------------|------------------------------|-----------------| expires
//!          the next CA joins `ca`          `cert` and `key` become the next
//! ```
//!
//! So clients have the new CA well before a server uses it, and keep the old one until it has expired. A CA signs one
//! certificate, and its key is never stored.

use std::time::Duration;

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};

use super::Data;
use crate::render::CERTIFICATE_FIELDS;

/// For clients whose clocks are behind.
const BACKDATING: Duration = Duration::from_secs(3600);

pub(super) struct Wanted<'a> {
    pub name: &'a str,
    pub names: &'a [String],
    pub lifetime: Duration,
}

/// In the Secret as `NAME.renewal`. A stored format.
#[derive(Serialize, Deserialize)]
#[serde(tag = "format", rename = "1")]
struct Renewal {
    current: Issued,
    next: Option<Issued>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Issued {
    names: Vec<String>,
    issued_at: Timestamp,
    lifetime_seconds: u32,
    ca: String,
    cert: String,
    key: String,
}

impl Issued {
    /// When this many sixths of its life have passed.
    fn after_sixths(&self, sixths: u32) -> Timestamp {
        let age = Duration::from_secs(self.lifetime_seconds.into()) * sixths / 6;
        self.issued_at.checked_add(age).unwrap_or(Timestamp::MAX)
    }
}

impl Wanted<'_> {
    /// Takes the certificate in `data` as far as is due, and returns when more will be. With `is_new` it is replaced.
    pub fn update(&self, data: &mut Data, is_new: bool, now: Timestamp) -> Result<Option<Timestamp>, rcgen::Error> {
        let [ca_key, cert_key, key_key] = CERTIFICATE_FIELDS.map(|(_, end)| format!("{}{end}", self.name));
        let renewal_key = format!("{}.renewal", self.name);
        let stored = data.get(&renewal_key).and_then(|text| serde_json::from_str::<Renewal>(text).ok());
        let stored = stored.filter(|stored| data.get(&cert_key) == Some(&stored.current.cert));
        let (renewal, also_trusted) = match stored {
            // Someone has put a certificate of their own there, and renews it themselves.
            None if !is_new => return Ok(None),
            None => (Renewal { current: self.issue(now)?, next: None }, String::new()),
            Some(Renewal { current, .. })
                if is_new || current.names != self.names || now >= current.after_sixths(6) =>
            {
                (Renewal { current: self.issue(now)?, next: None }, current.ca)
            }
            Some(Renewal { current, next: None }) if now >= current.after_sixths(3) => {
                let next = self.issue(now)?;
                let its_ca = next.ca.clone();
                (Renewal { current, next: Some(next) }, its_ca)
            }
            Some(renewal) if now < renewal.due_at() => return Ok(Some(renewal.due_at())),
            Some(Renewal { current, next }) => {
                (Renewal { current: next.unwrap_or(current.clone()), next: None }, current.ca)
            }
        };
        data.insert(ca_key, renewal.current.ca.clone() + &also_trusted);
        data.insert(cert_key, renewal.current.cert.clone());
        data.insert(key_key, renewal.current.key.clone());
        data.insert(renewal_key, serde_json::json!(renewal).to_string());
        Ok(Some(renewal.due_at()))
    }

    fn issue(&self, now: Timestamp) -> Result<Issued, rcgen::Error> {
        let start = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(now.as_second().unsigned_abs());
        let params = |names: &[String], subject: &str| {
            let mut params = CertificateParams::new(names)?;
            (params.not_before, params.not_after) = (start - BACKDATING, start + self.lifetime);
            params.distinguished_name.push(DnType::CommonName, subject);
            Ok::<_, rcgen::Error>(params)
        };
        // Two CAs are trusted at a time, and not every client tries both if they have one name.
        let mut authority = params(&[], &format!("rollcall CA {}", now.as_nanosecond()))?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let mut server = params(self.names, self.name)?;
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        (server.key_usages, server.use_authority_key_identifier_extension) =
            (vec![KeyUsagePurpose::DigitalSignature], true);

        let (authority_key, key) = (KeyPair::generate()?, KeyPair::generate()?);
        Ok(Issued {
            names: self.names.to_vec(),
            issued_at: now,
            lifetime_seconds: self.lifetime.as_secs().try_into().unwrap_or(u32::MAX),
            ca: authority.self_signed(&authority_key)?.pem(),
            cert: server.signed_by(&key, &Issuer::new(authority, authority_key))?.pem(),
            key: key.serialize_pem(),
        })
    }
}

impl Renewal {
    fn due_at(&self) -> Timestamp {
        let Self { current, next } = self;
        // If the controller was down at half time, the clients still get half of what is left.
        let switch = |next: &Issued| {
            let halfway = next.issued_at + current.after_sixths(6).duration_since(next.issued_at) / 2;
            halfway.min(next.after_sixths(1))
        };
        next.as_ref().map_or(current.after_sixths(3), switch)
    }
}
