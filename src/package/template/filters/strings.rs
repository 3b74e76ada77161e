//! Filters on one text: encodings, digests and versions.

use ::base64::Engine;
use ::base64::engine::general_purpose::STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use sha2::{Digest, Sha256};
use tera::{Kwargs, Value};

use super::{Filtered, text};
use crate::package::template::markup::{STEP, check_size, spend};
use crate::package::{Range, parse_version};

/// All but what RFC 3986 calls unreserved, so that the result fits any part of a URL.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

fn bytes(value: &Value) -> Result<Vec<u8>, String> {
    value.as_bytes().map_or_else(|| Ok(text(value)?.into_owned().into()), |bytes| Ok(bytes.to_vec()))
}

pub(super) fn base64(value: &Value, _: &Kwargs) -> Filtered {
    Ok(STANDARD.encode(bytes(value)?).into())
}

pub(super) fn base64_decode(value: &Value, _: &Kwargs) -> Filtered {
    let bytes = STANDARD.decode(text(value)?.trim()).map_err(|_| "this text is not base64")?;
    Ok(String::from_utf8(bytes).map_err(|_| "this base64 does not hold UTF-8 text")?.into())
}

pub(super) fn sha256(value: &Value, _: &Kwargs) -> Filtered {
    Ok(format!("{:x}", Sha256::digest(bytes(value)?)).into())
}

pub(super) fn urlencode(value: &Value, _: &Kwargs) -> Filtered {
    let text = text(value)?;
    let encoded = percent_encode(text.as_bytes(), RESERVED);
    spend(text.len() * 4)?;
    check_size(encoded.clone().map(str::len).sum())?;
    Ok(encoded.to_string().into())
}

pub(super) fn escape(value: &Value, _: &Kwargs) -> Filtered {
    let mut escaped = Vec::new();
    tera::escape_html(&text(value)?, &mut escaped)?;
    Ok(String::from_utf8(escaped)?.into())
}

pub(super) fn replace(value: &Value, arguments: &Kwargs) -> Filtered {
    let (text, from, to) = (text(value)?, arguments.must_get::<&str>("from")?, arguments.must_get::<&str>("to")?);
    check_size(text.matches(from).count().saturating_mul(to.len()))?;
    Ok(text.replace(from, to).into())
}

pub(super) fn semver_match(value: &Value, arguments: &Kwargs) -> Filtered {
    if value.is_f64() {
        return Err("this version is a number, in which 1.10 would be 1.1; put it in quotes".into());
    }
    let (version, range) = (text(value)?, arguments.must_get::<&str>("range")?);
    spend((version.len() + range.len()) * STEP)?;
    let range = Range::parse(range).map_err(|_| "`range` is not a range such as 1.x, ~1.2 or \">=1.2 <2\"")?;
    let version = parse_version(&version).ok_or("this text is not a version such as 1.2.3 or v1.2")?;
    Ok(range.contains(&version).into())
}
