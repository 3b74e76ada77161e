mod charts;
mod filters;
mod from_cluster;
mod objects;
mod repeated;
mod templates;

use serde_json::{Value, json};

use super::*;
use crate::package::tests::{CONFIG_MAP, load};
use crate::testing::yaml;

fn objects(texts: &[(&str, &str)], input: &Input) -> Result<Vec<Value>, String> {
    let rendered = render(&load(texts)?, input).map_err(|error| error.to_string())?;
    Ok(rendered.objects.into_iter().map(|manifest| manifest.object).collect())
}

#[track_caller]
fn assert_refused<T: fmt::Debug>(result: Result<T, String>, complaint: &str) {
    let error = result.expect_err(complaint);
    assert!(error.contains(complaint) && !error.contains("hunter2"), "expected {complaint:?} in: {error}");
}
