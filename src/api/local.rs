//! The mark that `install --local` leaves on a parent.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::manifest::Object;

const ANNOTATION: &str = "rollcall.dev/local";

/// Says that the parent may have no controller, and where a later command finds what was stored for it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LocalMark {
    format: u32,
    pub state_namespace: String,
}

impl LocalMark {
    pub fn of(parent: &Value) -> Option<Self> {
        serde_json::from_str(parent.annotation(ANNOTATION)?).ok()
    }

    pub fn set(parent: &mut Value, state_namespace: &str) {
        let mark = Self { format: 1, state_namespace: state_namespace.to_owned() };
        parent.set_annotation(ANNOTATION, &json!(mark).to_string());
    }
}
