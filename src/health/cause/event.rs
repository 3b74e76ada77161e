//! What events add to a status. An event outlives its cause by an hour, so each is checked against the present.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::Fault;
use crate::health::condition::{count, integer, text, time};
use crate::manifest::Object;

/// Every claim waits a moment for its provisioner, so naming a shorter wait would cost each install a write.
const SLOW_PROVISIONING: SignedDuration = SignedDuration::from_secs(30);

pub(super) fn last_seen(event: &Value) -> Option<Timestamp> {
    let fields = ["/series/lastObservedTime", "/lastTimestamp", "/eventTime", "/metadata/creationTimestamp"];
    fields.iter().find_map(|field| time(event.pointer(field)?))
}

/// The events about an object, with one of these reasons, that were last seen no earlier than `since`.
pub(super) fn about<'a>(
    object: &'a Value,
    events: &'a [Value],
    reasons: &'a [&str],
    since: Option<Timestamp>,
) -> impl Iterator<Item = &'a Value> {
    let uid = object.meta("uid");
    events.iter().filter(move |event| {
        event["involvedObject"]["uid"] == uid && reasons.contains(&text(&event["reason"])) && last_seen(event) >= since
    })
}

pub(super) fn latest<'a>(events: impl Iterator<Item = &'a Value>) -> Option<&'a Value> {
    events.max_by_key(|event| (last_seen(event), event.name()))
}

/// An event's message, without the mark that a recorder adds once it has seen ten alike.
pub(super) fn message(event: &Value) -> &str {
    text(&event["message"]).trim_start_matches("(combined from similar events): ")
}

pub(super) fn of_claim(claim: &Value, events: &[Value]) -> Option<Fault> {
    if claim["status"]["phase"] == "Bound" {
        return None;
    }
    let reasons = ["ProvisioningFailed", "FailedBinding", "VolumeMismatch", "ClaimLost", "ClaimMisbound"];
    // The binder's Normal event says that the claim has no class. It is given one when a default class appears.
    let has_class = !text(&claim["spec"]["storageClassName"]).is_empty();
    let failures = about(claim, events, &reasons, None).filter(|event| !(has_class && event["type"] == "Normal"));
    let slow = about(claim, events, &["ExternalProvisioning"], None).filter(|event| {
        let times = time(&event["firstTimestamp"]).zip(last_seen(event));
        times.is_some_and(|(first, last)| last.duration_since(first) >= SLOW_PROVISIONING)
    });
    let event = latest(failures).or_else(|| latest(slow))?;
    Some(Fault::with_detail(text(&event["reason"]), message(event)))
}

/// Why a StatefulSet, a DaemonSet or a Job cannot create a pod. They say so only in events.
pub(super) fn of_creator(owner: &Value, pods: &[&Value], events: &[Value]) -> Option<Fault> {
    let (spec, status) = (&owner["spec"], &owner["status"]);
    let number = |field: &Value| integer(field).unwrap_or(1);
    let lacks_pods = match owner.kind() {
        "StatefulSet" => count(&status["replicas"]) < number(&spec["replicas"]),
        "DaemonSet" => count(&status["currentNumberScheduled"]) < count(&status["desiredNumberScheduled"]),
        "Job" => {
            let remaining = number(&spec["completions"]).saturating_sub(count(&status["succeeded"]));
            count(&status["active"]) < number(&spec["parallelism"]).min(remaining)
        }
        _ => false,
    };
    // A pod created after the refusal shows that it has been lifted.
    let since = pods.iter().filter_map(|pod| time(&pod["metadata"]["creationTimestamp"])).max();
    let event = latest(about(owner, events, &["FailedCreate"], since)).filter(|_| lacks_pods)?;
    Some(refused("FailedCreate", message(event)))
}

/// A refusal by quota or admission, without what differs between attempts: the pod's name and the quota's use.
pub(super) fn refused(reason: &str, message: &str) -> Fault {
    let message = message.split_once("Error creating: ").map_or(message, |(_, why)| why);
    let message = message.split_once(" failed error: ").map_or(message, |(_, why)| why);
    let named = message.to_ascii_lowercase().starts_with("pod").then(|| message.split_once('"')).flatten();
    let mut message = match named.and_then(|(kind, rest)| Some((kind, rest.split_once('"')?))) {
        Some((kind, (name, why))) if !name.is_empty() && kind.len() <= "pods ".len() => {
            format!("pod{}", why.replace(&format!("\"{name}\""), "the pod"))
        }
        _ => message.to_owned(),
    };
    if let (Some(from), Some(to)) = (message.find(", used: "), message.find(", limited: "))
        && from < to
    {
        message.replace_range(from..to, "");
    }
    Fault::with_detail(reason, &without_generated_names(&message))
}

/// Webhooks quote the pod in words of their own. A generated suffix is five letters of an alphabet without vowels.
fn without_generated_names(message: &str) -> String {
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '-';
    let is_generated = |end: &str| end.len() == 5 && end.chars().all(|c| "bcdfghjklmnpqrstvwxz2456789".contains(c));
    let pieces = message.split_inclusive(|c| !is_name(c)).map(|piece| {
        let word = piece.trim_end_matches(|c| !is_name(c));
        match word.rsplit_once('-') {
            Some((stem, end)) if is_generated(end) && end != "https" => format!("{stem}-*{}", &piece[word.len()..]),
            _ => piece.to_owned(),
        }
    });
    pieces.collect()
}
