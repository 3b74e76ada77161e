//! The filters that manifests need, the hooks that `instrument` inserts, and stand-ins for those of Tera's own filters
//! that would mishandle markup, vary between runs or grow without bound.
//!
//! No error quotes a filter's input or its arguments, since either may be a secret.

mod data;
mod hooks;
mod layout;
mod lists;
mod regex;
mod strings;

use std::borrow::Cow;

use tera::{Kwargs, State, Tera, Value};

use super::markup::{self, Piece};
use layout::Side;

type Filtered = Result<Value, Box<dyn std::error::Error>>;
type Filter = fn(&Value, &Kwargs) -> Filtered;

const FILTERS: &[(&str, Filter)] = &[
    ("__print", hooks::print),
    ("__text", hooks::to_text),
    ("__unmarked", hooks::unmarked),
    ("__need", hooks::need),
    ("__joined", hooks::joined),
    ("__set", hooks::assign),
    ("__loop", hooks::iterate),
    ("__included", layout::included),
    ("tojson", data::tojson),
    ("toyaml", data::toyaml),
    ("fromjson", data::fromjson),
    ("fromyaml", data::fromyaml),
    ("merge", data::merge),
    ("safe", layout::safe),
    ("indent", layout::indent),
    ("trim", |value, arguments| layout::trim(value, arguments, &[Side::Start, Side::End])),
    ("trim_start", |value, arguments| layout::trim(value, arguments, &[Side::Start])),
    ("trim_end", |value, arguments| layout::trim(value, arguments, &[Side::End])),
    ("base64", strings::base64),
    ("base64_decode", strings::base64_decode),
    ("sha256", strings::sha256),
    ("urlencode", strings::urlencode),
    ("escape", strings::escape),
    ("replace", strings::replace),
    ("semver_match", strings::semver_match),
    ("regex_match", regex::is_match),
    ("regex_find", regex::find),
    ("regex_find_all", regex::find_all),
    ("regex_replace", regex::replace),
    ("regex_split", regex::split),
    ("regex_escape", regex::escape),
    ("join", lists::join),
    ("unique", lists::unique),
    ("group_by", lists::group_by),
];

pub(super) fn engine() -> Tera {
    let mut tera = Tera::new();
    // Only with escaping on does Tera flag captured text as safe. Nothing is left for it to escape.
    tera.autoescape_on([""]);
    for &(name, filter) in FILTERS {
        tera.register_filter(name, move |value: &Value, arguments: Kwargs, _: &State| {
            filter(value, &arguments).map_err(tera::Error::message)
        });
    }
    tera
}

fn as_markup(value: &Value) -> Option<&str> {
    value.as_str().filter(|_| value.is_safe())
}

fn text(value: &Value) -> Result<Cow<'_, str>, String> {
    match value.as_str() {
        Some(markup) if value.is_safe() => markup::expand(markup).map(Cow::Owned),
        Some(text) => Ok(text.into()),
        None if value.is_number() || value.is_bool() => Ok(value.to_string().into()),
        None => Err(not_text(value)),
    }
}

fn not_text(value: &Value) -> String {
    if value.is_bytes() {
        "this file is not UTF-8 text; add `| base64`".to_owned()
    } else if value.is_map() || value.is_array() {
        "a map or a list is used as text; add `| tojson` to place it, or `| toyaml` to embed it".to_owned()
    } else {
        format!("expected text, found {}", value.name())
    }
}

fn placed(piece: Piece) -> Filtered {
    Ok(Value::safe_string(&piece.token()?))
}
