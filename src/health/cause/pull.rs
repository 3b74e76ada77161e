//! Why an image cannot be pulled, from containerd's, CRI-O's or Docker's error.

use serde_json::Value;

use super::event;
use super::fault::joined;

/// The kubelet alternates between `ImagePullBackOff` and the reason of the last attempt.
pub(super) const REASONS: &[&str] =
    &["ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "SignatureValidationFailed"];

/// What to say, and the phrases that mean it. The first match counts: containerd ends a platform mismatch with "not
/// found", and a registry may word its rate limit as a denial.
const MEANINGS: &[(&str, &[&str])] = &[
    (
        "it has no build for the node's platform",
        &["no match for platform", "no match for current platform", "no image found in", "no matching manifest for"],
    ),
    ("the registry's rate limit is reached", &["toomanyrequests:", "too many requests", "rate limit"]),
    (
        "access is denied; check the image's name and the pull secret",
        &[
            "401 unauthorized",
            "403 forbidden",
            ": unauthorized",
            "authentication required",
            "pull access denied",
            "access to the resource is denied",
            "authorization failed",
            "no basic auth credentials",
            "invalid username/password",
        ],
    ),
    ("not found", &["manifest unknown", "name unknown", ": not found", "404 not found"]),
    ("the registry's host name is not found", &["no such host"]),
    ("the registry's certificate is not trusted", &["x509: "]),
    ("the registry cannot be reached", &["i/o timeout", "connection refused", "connection reset", "no route to host"]),
];

/// `failures` are the container's `Failed` events. They come first, because before Kubernetes 1.32 the status has the
/// error only between an attempt and its backoff.
pub(super) fn describe<'a>(image: &str, status_message: &str, failures: impl Iterator<Item = &'a Value>) -> String {
    let attempt = |event: &'a Value| event::message(event).strip_prefix("Failed to pull image \"")?.split_once("\": ");
    // The status may name the image of an earlier run, so the event's is preferred.
    let (image, error) = event::latest(failures.filter(|event| attempt(event).is_some()))
        .and_then(attempt)
        .unwrap_or_else(|| match status_message.strip_prefix("Back-off pulling image \"") {
            Some(rest) => (image, rest.split_once("\": ").map_or("", |(_, error)| error)),
            None => (image, status_message),
        });
    joined(&[&format!("image \"{image}\" cannot be pulled"), meaning(error)])
}

fn meaning(error: &str) -> &str {
    // CRI-O tries again as an OCI artifact, and appends that error.
    let error = error.split_once("; artifact err: ").map_or(error, |(as_image, _)| as_image);
    let lower = error.to_lowercase();
    match MEANINGS.iter().find(|(_, phrases)| phrases.iter().any(|phrase| lower.contains(phrase))) {
        Some((meaning, _)) => meaning,
        // The outer errors repeat the image, and may hold a port that changes.
        None => error.rsplit(": ").next().unwrap_or_default(),
    }
}
