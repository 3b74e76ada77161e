//! `generated` in rollcall.yaml: values that are made once for each parent.

use std::time::Duration;

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::Value;

use super::SETTINGS;
use crate::manifest::decode;

const LENGTHS: std::ops::RangeInclusive<usize> = 8..=1024;
const DEFAULT_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);
const LIFETIMES: std::ops::RangeInclusive<Duration> = Duration::from_secs(10)..=Duration::from_secs(3650 * 24 * 3600);
/// The name goes into an annotation's key, which has room for 63.
const MAX_NAME: usize = 50;
const MAX_DNS_NAMES: usize = 32;
pub(super) const MAX_GENERATED: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Generator {
    Text {
        length: usize,
        alphabet: Alphabet,
    },
    /// In a package, the names are still templates.
    Certificate {
        names: Vec<String>,
        lifetime: Duration,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Alphabet {
    #[default]
    Alphanumeric,
    Hex,
    Base64,
}

impl Alphabet {
    pub fn characters(self) -> &'static [u8] {
        const BASE64: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
        match self {
            Self::Alphanumeric => &BASE64[..62],
            Self::Hex => b"0123456789abcdef",
            Self::Base64 => BASE64,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as {length: 32}")]
struct Written {
    length: Option<usize>,
    alphabet: Option<Alphabet>,
    certificate: Option<WrittenCertificate>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WrittenCertificate {
    dns_names: Vec<String>,
    duration: Option<String>,
}

impl Generator {
    pub(super) fn read(name: &str, written: &Value) -> Result<Self, String> {
        let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.ends_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_name || name.len() > MAX_NAME {
            return Err(format!("give it a name of up to {MAX_NAME} letters and digits, such as dbPassword"));
        }
        match decode::<Option<Written>>(written)?.unwrap_or_default() {
            Written { length: Some(length), .. } if !LENGTHS.contains(&length) => {
                Err(format!("length must be from {} to {}", LENGTHS.start(), LENGTHS.end()))
            }
            Written { length, alphabet, certificate: None } => {
                Ok(Self::Text { length: length.unwrap_or(40), alphabet: alphabet.unwrap_or_default() })
            }
            Written { length: None, alphabet: None, certificate: Some(certificate) } => certificate.check(),
            _ => Err("a certificate has no length or alphabet; remove them".to_owned()),
        }
    }

    /// The names of a certificate, each with the name under which it is compiled as a template.
    pub fn templates<'a>(&'a mut self, name: &'a str) -> impl Iterator<Item = (String, &'a mut String)> {
        let names = if let Self::Certificate { names, .. } = self { &mut names[..] } else { &mut [] };
        let place = move |at| format!("{SETTINGS} (generated.{name}.certificate.dnsNames[{at}])");
        names.iter_mut().enumerate().map(move |(at, text)| (place(at), text))
    }
}

impl WrittenCertificate {
    fn check(self) -> Result<Generator, String> {
        if !(1..=MAX_DNS_NAMES).contains(&self.dns_names.len()) {
            return Err(format!("certificate.dnsNames takes from 1 to {MAX_DNS_NAMES} names"));
        }
        let parse = |text: &String| Duration::try_from(text.parse::<SignedDuration>().ok()?).ok();
        let lifetime = self.duration.as_ref().map_or(Some(DEFAULT_LIFETIME), parse).filter(|it| LIFETIMES.contains(it));
        let lifetime = lifetime.ok_or("certificate.duration must be a time from 10s to 87600h, such as 2160h")?;
        Ok(Generator::Certificate { names: self.dns_names, lifetime })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn defaults_apply_and_mistakes_are_named() {
        let default = Generator::Text { length: 40, alphabet: Alphabet::Alphanumeric };
        assert_eq!(Generator::read("a", &Value::Null), Ok(default));
        for (name, written, complaint) in [
            ("db-password", "{}", "letters and digits"),
            ("a", "{length: 4}", "from 8 to 1024"),
            ("a", "{alphabet: emoji}", "alphanumeric"),
            ("a", "{lenght: 9}", "lenght"),
            ("a", "32", "{length: 32}"),
            ("a", "{length: 9, certificate: {dnsNames: [a]}}", "has no length"),
            ("a", "{certificate: {dnsNames: []}}", "dnsNames"),
            ("a", "{certificate: {dnsNames: [a], duration: 90d}}", "such as 2160h"),
        ] {
            let error = Generator::read(name, &yaml(written)).unwrap_err();
            assert!(error.contains(complaint), "{written}: {error}");
        }
    }
}
