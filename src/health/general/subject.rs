//! What an object's kind, spec and CRD say about how its status should be read.

use serde_json::Value;

use super::words::{Meaning, Words};
use crate::health::CrdHints;
use crate::health::condition::{Condition, text, truth};
use crate::manifest::Object;

const ONE_OFF_KINDS: &str = "job run workflow backup restore experiment migration build test upgrade request execution";

pub(super) struct Subject<'a> {
    pub object: &'a Value,
    pub crd: Option<&'a CrdHints>,
    /// The words of its kind, separated by spaces.
    pub kind_words: String,
    /// Whether running is only a step for it, as for a Job.
    pub runs_to_completion: bool,
    /// Whether it only starts things at set times, and may have nothing to report until then.
    pub is_schedule: bool,
    /// Whether its spec asks for it, or a part of it, to be paused, stopped or the like.
    pub is_told_to_stop: bool,
    /// Whether Ready is true and names this generation, which a phase cannot do.
    pub is_ready_at_generation: bool,
}

impl<'a> Subject<'a> {
    pub fn of(object: &'a Value, crd: Option<&'a CrdHints>) -> Self {
        let (kind, spec) = (Words::of(object.kind()), &object["spec"]);
        let is_schedule = kind.any_in("cron schedule scheduled");
        let is_one_off = kind.ends_in(ONE_OFF_KINDS) || crd.is_some_and(|crd| crd.has_completion_time);
        let ready = Condition::with(&object["status"], "Ready", true);
        let is_switched_off = ["enabled", "running", "active", "online"].iter().any(|key| spec[key] == false);
        Self {
            object,
            crd,
            kind_words: kind.iter().filter(|word| Words::of(word).meaning().is_none()).collect::<Vec<_>>().join(" "),
            runs_to_completion: is_one_off && !is_schedule && spec["schedule"].is_null(),
            is_schedule,
            is_told_to_stop: is_switched_off
                || spec["disabled"] == true
                || asks_to_stop(spec)
                || spec.as_object().is_some_and(|spec| spec.values().any(asks_to_stop)),
            is_ready_at_generation: ready.and_then(|ready| ready.observed_generation()).is_some(),
        }
    }

    /// Whether a printer column shows this condition.
    pub fn shows_condition(&self, type_: &str) -> bool {
        self.crd.is_some_and(|crd| crd.shown_conditions.iter().any(|shown| shown == type_))
    }

    /// Whether a printer column shows the field at this path as the health.
    pub fn shows_field(&self, path: &[String]) -> bool {
        self.crd.is_some_and(|crd| crd.health_fields.iter().any(|shown| shown == path))
    }

    /// The values that the schema allows at this path; none if it does not say.
    pub fn allowed_values(&self, path: &[String]) -> &'a [String] {
        self.crd.and_then(|crd| crd.enums.get(path)).map_or(&[], Vec::as_slice)
    }
}

fn asks_to_stop(settings: &Value) -> bool {
    settings.as_object().into_iter().flatten().any(|(key, value)| {
        let name = Words::of(key);
        (name.all_in("pause* suspend* hibernat* stop stopped shutdown") && truth(value) == Some(true))
            || (name.ends_in("state phase strategy status") && Words::of(text(value)).meaning() == Some(Meaning::Idle))
            || (key == "replicas" && *value == 0)
    })
}
