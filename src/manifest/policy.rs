//! The annotations by which a manifest says how it is to be treated.

use serde_json::Value;

use super::Object;
use super::path::FieldPath;

pub(crate) const WAVE: &str = "rollcall.dev/wave";
pub(crate) const KEEP: &str = "rollcall.dev/keep";
pub(crate) const HEALTH: &str = "rollcall.dev/health";
const RECREATE: &str = "rollcall.dev/recreate";
const APPLY: &str = "rollcall.dev/apply";
pub(crate) const RESTART_ON_CHANGE: &str = "rollcall.dev/restart-on-change";
const IGNORE_FIELDS: &str = "rollcall.dev/ignore-fields";
/// Written by Rollcall: the parent that a child belongs to.
pub(crate) const OWNER: &str = "rollcall.dev/owner";
/// Written by Rollcall: a digest of the child as it was rendered.
pub(crate) const DIGEST: &str = "rollcall.dev/digest";
/// Written by Rollcall: the run and the phase that a chart's hook was created for.
pub(crate) const HOOK_RUN: &str = "rollcall.dev/hook-run";
/// Written by Rollcall: the requests for a rotation that the Secret of generated values has met.
pub(crate) const ROTATED: &str = "rollcall.dev/rotated";
/// Written by Rollcall: a child that is applied before a chart's hooks run, as Helm does with `crds/`.
pub(crate) const BEFORE_HOOKS: &str = "rollcall.dev/before-hooks";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Policy {
    pub wave: i32,
    pub keep: bool,
    pub recreate: bool,
    pub apply_once: bool,
    /// Someone else manages it. It is judged, and never written.
    pub is_watched_only: bool,
    pub is_hook: bool,
    pub before_hooks: bool,
    pub ignored_fields: Vec<FieldPath>,
}

impl Policy {
    /// Reads a manifest's annotations. A misspelt one is an error: it may have been meant to protect data.
    pub fn of(object: &Value) -> Result<Self, String> {
        let mut policy = Self { keep: is_kept(object), recreate: object.is("batch", "Job"), ..Self::default() };
        let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
        for (key, value) in annotations.filter(|(key, _)| key.starts_with("rollcall.dev/")) {
            let text =
                value.as_str().ok_or_else(|| format!("annotation {key} is {value}, not text; put it in quotes"))?;
            let wrong = |expected: &str| format!("annotation {key} is {text:?}; it takes {expected}");
            match key.as_str() {
                WAVE => policy.wave = text.parse().map_err(|_| wrong("a whole number"))?,
                KEEP => policy.keep = text.parse().map_err(|_| wrong("\"true\" or \"false\""))?,
                RECREATE => policy.recreate = text.parse().map_err(|_| wrong("\"true\" or \"false\""))?,
                APPLY if text == "once" => policy.apply_once = true,
                APPLY if text == "never" => policy.is_watched_only = true,
                APPLY => return Err(wrong("\"once\" or \"never\"")),
                RESTART_ON_CHANGE if text != "true" && text != "false" => return Err(wrong("\"true\" or \"false\"")),
                HEALTH if text != "exists" => return Err(wrong("\"exists\"")),
                IGNORE_FIELDS => {
                    let paths = text.split(',').map(str::trim).filter(|path| !path.is_empty()).map(FieldPath::parse);
                    policy.ignored_fields =
                        paths.collect::<Result<_, _>>().map_err(|error| format!("annotation {key}: {error}"))?;
                }
                HOOK_RUN => (policy.is_hook, policy.recreate) = (true, true),
                BEFORE_HOOKS => policy.before_hooks = true,
                HEALTH | OWNER | DIGEST | ROTATED | RESTART_ON_CHANGE => {}
                _ => {
                    return Err(format!(
                        "annotation {key} is unknown; those under rollcall.dev/ are wave, keep, recreate, apply, ignore-fields, restart-on-change and health"
                    ));
                }
            }
        }
        Ok(Self { recreate: policy.recreate && !policy.is_watched_only, ..policy })
    }
}

/// An object's wave. On a live object, a malformed annotation counts as none.
pub(crate) fn wave(object: &Value) -> i32 {
    object.annotation(WAVE).and_then(|wave| wave.parse().ok()).unwrap_or_default()
}

/// Whether an object must never be deleted. On a live object, any value but "false" errs on the safe side.
pub(crate) fn is_kept(object: &Value) -> bool {
    object.annotation(KEEP).map_or_else(|| object.group_kind().holds_data(), |keep| keep != "false")
}

/// Whether a text has [`RESTART_ON_CHANGE`] in it, as a key or in a JSON pointer.
pub(crate) fn mentions_restart(text: &str) -> bool {
    text.contains(RESTART_ON_CHANGE) || text.contains("rollcall.dev~1restart-on-change")
}

pub(crate) fn is_watched_only(manifest: &Value) -> bool {
    manifest.annotation(APPLY) == Some("never")
}

/// Whether a live object is annotated so that Rollcall must not write to it.
pub(crate) fn is_ignored(object: &Value) -> bool {
    object.annotation("addons.k8s.io/ignore").is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    fn policy(kind: &str, annotations: &str) -> Result<Policy, String> {
        Policy::of(&yaml(&format!("{{{kind}, metadata: {{annotations: {{{annotations}}}}}}}")))
    }

    const CLAIM: &str = "apiVersion: v1, kind: PersistentVolumeClaim";
    const JOB: &str = "apiVersion: batch/v1, kind: Job";

    #[test]
    fn defaults_follow_the_kind_and_annotations_override_them() {
        assert!(policy(CLAIM, "").unwrap().keep);
        assert!(!policy(CLAIM, "rollcall.dev/keep: 'false'").unwrap().keep);
        assert!(policy(JOB, "").unwrap().recreate);
        assert_eq!(policy(JOB, "rollcall.dev/wave: '-2'").unwrap().wave, -2);
    }

    #[test]
    fn mistakes_are_named() {
        for (annotations, complaint) in [
            ("rollcall.dev/wave: 1", "put it in quotes"),
            ("rollcall.dev/keep: 'yes'", "takes \"true\" or \"false\""),
            ("rollcall.dev/kepe: 'true'", "is unknown"),
            ("rollcall.dev/ignore-fields: spec.replicas", "not a path"),
        ] {
            let error = policy(JOB, annotations).unwrap_err();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
