//! Errors of requests. What the API server says only in words is turned into types here, and nowhere else.

use std::time::Duration;

use kube::client::AuthError;
use serde::Deserialize;

use crate::reconcile::{ErrorKind, RequestError};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Error {
    #[error("{}", .0.message)]
    Refused(Box<Refusal>),
    /// The request may or may not have taken effect.
    #[error("no answer from the API server: {0}")]
    NoAnswer(String),
    #[error("unreadable answer from the API server: {0}")]
    Unreadable(String),
}

/// The API server's `Status`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Refusal {
    code: u16,
    message: String,
    details: Details,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    causes: Vec<Cause>,
    retry_after_seconds: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Cause {
    field: String,
    message: String,
}

/// The innermost cause, as the outer ones only name layers of the client. What a login plugin printed is left out.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = || std::iter::successors(Some(error), |error| error.source());
    match causes().find_map(|cause| cause.downcast_ref()) {
        Some(AuthError::AuthExecRun { out, .. }) => {
            format!("the login plugin failed ({}) {}", out.status, String::from_utf8_lossy(&out.stderr))
                .trim()
                .to_owned()
        }
        Some(AuthError::AuthExecParse(_)) => "the login plugin printed no ExecCredential".to_owned(),
        _ => causes().last().unwrap_or(error).to_string(),
    }
}

impl Error {
    pub(super) fn refused(code: u16, body: &str) -> Self {
        let mut refusal: Refusal = serde_json::from_str(body).unwrap_or_default();
        if refusal.code == 0 {
            refusal.code = code;
        }
        if refusal.message.is_empty() {
            refusal.message = format!("HTTP status {code}: {}", crate::status::clip(body.trim(), 200));
        }
        Self::Refused(Box::new(refusal))
    }

    /// Takes in a Retry-After header. A server that sheds load may send no `Status` with it.
    pub(super) fn retrying_after(mut self, seconds: Option<u64>) -> Self {
        if let (Self::Refused(refusal), Some(seconds)) = (&mut self, seconds) {
            refusal.details.retry_after_seconds = seconds;
        }
        self
    }

    /// How long the server asks to be left alone, up to a minute.
    pub(super) fn retry_after(&self) -> Duration {
        Duration::from_secs(self.refusal().map_or(0, |refusal| refusal.details.retry_after_seconds.min(60)))
    }

    pub(super) fn no_answer(error: &(dyn std::error::Error + 'static)) -> Self {
        Self::NoAnswer(root_cause(error))
    }

    pub fn code(&self) -> Option<u16> {
        self.refusal().map(|refusal| refusal.code)
    }

    fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Refused(refusal) => Some(refusal),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Whether the API server was out of reach, overloaded or failing, so that another try may succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self.code(), None | Some(429 | 500..))
    }

    /// Whether the object is not the one that the request was written for.
    pub fn is_conflict(&self) -> bool {
        let other_uid = |refusal: &Refusal| refusal.details.causes.iter().any(|cause| cause.field == "metadata.uid");
        self.code() == Some(409) || self.refusal().is_some_and(other_uid)
    }

    /// Whether the same request would be refused again. Admission may depend on other objects, and so may change.
    fn is_permanent(&self) -> bool {
        self.refusal().is_some_and(|Refusal { code, message, .. }| {
            let by_admission = message.contains("admission webhook") || message.contains("ValidatingAdmissionPolicy");
            let ill_typed = message.contains("failed to create typed patch object");
            !by_admission && (matches!(code, 400 | 405 | 413 | 415 | 422) || ill_typed || message.contains("too large"))
        })
    }

    /// The fields that cannot change, if nothing else is wrong with the object.
    fn immutable_fields(&self) -> Option<Vec<&str>> {
        const WORDINGS: [&str; 7] = [
            "immutable",
            "may not change once set",
            "cannot change roleRef",
            "updates to statefulset spec",
            "pod updates may not change",
            "may not be changed in an update",
            // A StorageClass: "updates to provisioner are forbidden", and likewise its other fields.
            " are forbidden",
        ];
        let causes = &self.refusal().filter(|refusal| refusal.code == 422)?.details.causes;
        let immutable = |cause: &&Cause| WORDINGS.iter().any(|wording| cause.message.contains(wording));
        let fields: Vec<&str> = causes.iter().filter(immutable).map(|cause| cause.field.as_str()).collect();
        (!fields.is_empty() && fields.len() == causes.len()).then_some(fields)
    }
}

impl From<Error> for RequestError {
    fn from(error: Error) -> Self {
        let webhook = error.refusal().and_then(|refusal| refusal.message.split_once("failed calling webhook \""));
        let kind = match (error.code(), error.immutable_fields(), webhook) {
            _ if error.is_conflict() => ErrorKind::Conflict,
            (_, Some(fields), _) => ErrorKind::Immutable(fields.into_iter().map(str::to_owned).collect()),
            (.., Some((_, rest))) => ErrorKind::WebhookUnreachable(rest.split('"').next().unwrap_or(rest).to_owned()),
            _ if error.is_permanent() => ErrorKind::Invalid,
            (Some(403), ..) => ErrorKind::Forbidden,
            (Some(404), ..) => ErrorKind::NotFound,
            (Some(..500), ..) => ErrorKind::Rejected,
            _ => ErrorKind::Uncertain,
        };
        Self { kind, message: error.to_string() }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        // serde's own message would quote the text.
        Self::Unreadable(format!("unexpected JSON at column {}", error.column()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn refusals_are_told_apart() {
        for (code, message, field, expected) in [
            (500, "failed to create typed patch object: .spec.x: field not declared", "", (true, false, false)),
            (500, "failed calling webhook", "", (false, false, false)),
            (400, "admission webhook \"w\" denied the request", "", (false, false, false)),
            (403, "is forbidden", "", (false, false, false)),
            (422, "must be positive", "spec.replicas", (true, false, false)),
            (422, "field is immutable", "spec.selector", (true, true, false)),
            (409, "the object has been modified", "", (false, false, true)),
        ] {
            let body = json!({"message": message, "details": {"causes": [{"field": field, "message": message}]}});
            let error = Error::refused(code, &body.to_string());
            assert_eq!(
                (error.is_permanent(), error.immutable_fields().is_some(), error.is_conflict()),
                expected,
                "{message}"
            );
        }
    }

    #[test]
    fn the_core_gets_a_kind_and_never_has_to_read_a_message() {
        for (code, message, expected) in [
            (
                500,
                "failed calling webhook \"a.example.com\": timeout",
                ErrorKind::WebhookUnreachable("a.example.com".into()),
            ),
            (500, "failed to create typed patch object", ErrorKind::Invalid),
            (500, "etcdserver: request timed out", ErrorKind::Uncertain),
            (400, "admission webhook \"w\" denied the request", ErrorKind::Rejected),
            (403, "is forbidden", ErrorKind::Forbidden),
            (404, "not found", ErrorKind::NotFound),
        ] {
            let error = Error::refused(code, &json!({"message": message}).to_string());
            assert_eq!(RequestError::from(error).kind, expected, "{message}");
        }
        assert_eq!(RequestError::from(Error::NoAnswer(String::new())).kind, ErrorKind::Uncertain);
    }
}
