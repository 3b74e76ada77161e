//! Stand-ins for Tera's filters on lists.

use std::collections::BTreeMap;

use tera::{Kwargs, Value};

use super::{Filtered, text};
use crate::package::template::markup::{check_size, spend};

fn list(value: &Value) -> Result<&[Value], String> {
    value.as_array().ok_or_else(|| format!("expected a list, found {}", value.name()))
}

pub(super) fn join(value: &Value, arguments: &Kwargs) -> Filtered {
    let (items, separator) = (list(value)?, arguments.get::<&str>("sep")?.unwrap_or_default());
    let texts = items.iter().map(text).collect::<Result<Vec<_>, _>>()?;
    check_size(texts.iter().map(|text| text.len() + separator.len()).sum())?;
    Ok(texts.join(separator).into())
}

pub(super) fn unique(value: &Value, _: &Kwargs) -> Filtered {
    let mut seen = Vec::new();
    for item in list(value)? {
        spend(seen.len() * 4)?;
        if !seen.contains(item) {
            seen.push(item.clone());
        }
    }
    Ok(seen.into())
}

pub(super) fn group_by(value: &Value, arguments: &Kwargs) -> Filtered {
    let attribute = arguments.must_get::<&str>("attribute")?;
    let mut groups = BTreeMap::<tera::value::Key<'static>, Vec<Value>>::new();
    for item in list(value)? {
        let key = item.get_from_path(attribute).ok_or_else(|| format!("an item has no `{attribute}`"))?;
        if !key.is_none() {
            let key = key.as_i128().map_or_else(|| text(key).map(|text| text.into_owned().into()), |n| Ok(n.into()))?;
            groups.entry(key).or_default().push(item.clone());
        }
    }
    Ok(groups.into())
}
