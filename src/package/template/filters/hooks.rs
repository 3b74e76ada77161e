//! The filters that `instrument` inserts.

use tera::{Kwargs, Value};

use super::{Filtered, as_markup, not_text, placed, text};
use crate::package::template::markup::{self, Form, Piece, STEP, check_size, spend};

const MAX_DEPTH: usize = 100;

pub(super) fn print(value: &Value, _: &Kwargs) -> Filtered {
    spend(STEP)?;
    if let Some(markup) = as_markup(value) {
        spend(markup.len() * 2)?;
        Ok(value.clone())
    } else if value.is_f64() && value.as_f64().is_some_and(|number| !number.is_finite()) {
        Err("this is not a number that Kubernetes can store".into())
    } else if value.is_number() || value.is_bool() {
        Ok(value.clone())
    } else if value.is_none() {
        placed(Piece::new("null", Form::Null))
    } else {
        placed(Piece::new(&text(value)?, Form::Text))
    }
}

pub(super) fn to_text(value: &Value, _: &Kwargs) -> Filtered {
    let value = as_markup(value).map(markup::expand).transpose()?.map_or_else(|| value.clone(), Value::from);
    let size = value.as_str().map_or(0, str::len);
    check_size(size)?;
    spend(STEP + size + value.as_array().map_or(0, <[Value]>::len))?;
    Ok(value)
}

pub(super) fn unmarked(value: &Value, _: &Kwargs) -> Filtered {
    as_markup(value).map_or(Ok(false.into()), |_| Err("`?[` does not work on captured text; write `[`".into()))
}

pub(super) fn need(value: &Value, arguments: &Kwargs) -> Filtered {
    if value.is_undefined() {
        let name: &str = arguments.must_get("name")?;
        markup::note_undefined();
        return Err(
            format!("`{name}` is not defined; check its spelling, set it, or add `| default(value=...)`").into()
        );
    }
    Ok(value.clone())
}

/// Tera's `~` would drop a null, and write a map or a list in a notation of its own.
pub(super) fn joined(value: &Value, _: &Kwargs) -> Filtered {
    if value.is_none() {
        return Err("a null is used as text; set it, or test for it with `if`".into());
    }
    if value.is_map() || value.is_array() || value.is_bytes() {
        return Err(not_text(value).into());
    }
    Ok(value.clone())
}

/// Assigning in a loop is how a value can double, or nest, without end.
pub(super) fn assign(value: &Value, _: &Kwargs) -> Filtered {
    fn weigh(value: &Value, depth: usize, size: &mut usize) -> Result<(), String> {
        *size += 8 + value.as_str().map_or(0, str::len);
        check_size(*size)?;
        if depth > MAX_DEPTH {
            return Err(format!("this value is nested more than {MAX_DEPTH} levels deep"));
        }
        let entries = value.as_map().into_iter().flat_map(|map| map.values());
        entries.chain(value.as_array().unwrap_or_default()).try_for_each(|item| weigh(item, depth + 1, size))
    }
    let mut size = 0;
    weigh(value, 0, &mut size)?;
    spend(size)?;
    Ok(value.clone())
}

pub(super) fn iterate(value: &Value, arguments: &Kwargs) -> Filtered {
    spend(value.len().unwrap_or_default().saturating_mul(STEP + arguments.must_get::<usize>("body")?))?;
    Ok(value.clone())
}
