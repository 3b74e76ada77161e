//! What is wrong with one container, in words that stay the same while the kubelet retries.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::fault::{Fault, Rank, joined};
use super::{event, pull, termination};
use crate::health::condition::{Condition, count, text, time};
use crate::manifest::Object;

/// Why a container waits when nothing is wrong with it.
const STARTING_REASONS: &[&str] = &["", "ContainerCreating", "PodInitializing"];
/// Why a container waits between two runs that fail.
const RESTARTING_REASONS: &[&str] = &["CrashLoopBackOff", "RunContainerError"];
/// How containerd and the kubelet report a container that vanished, as in a reboot. The exit code is made up.
const LOST_REASONS: &[&str] = &["Unknown", "ContainerStatusUnknown"];
const CANNOT_START_REASONS: &[&str] = &["StartError", "ContainerCannotRun"];
/// 128 plus SIGTERM.
const EXIT_ON_SIGTERM: i64 = 143;

/// The kubelet's first backoff after a crash.
const FIRST_BACKOFF: SignedDuration = SignedDuration::from_secs(10);
/// A backoff counts only up to this, so that a pod that waited long for a dependency is not held back as long again.
const LONGEST_COUNTED_BACKOFF: SignedDuration = SignedDuration::from_mins(1);
/// The kubelet resets its backoff after a run of this length, so an exit after it is not part of a loop.
const BACKOFF_RESET: SignedDuration = SignedDuration::from_mins(10);

pub(super) struct Container<'a> {
    pod: &'a Value,
    status: &'a Value,
    is_init: bool,
}

/// A crash that the container has not yet recovered from.
pub(super) struct Crash {
    pub fault: Fault,
    /// When it will have stayed up for long enough. `None` while it is down.
    pub stable_at: Option<Timestamp>,
}

/// Init containers, then the others.
pub(super) fn containers(pod: &Value) -> impl Iterator<Item = Container<'_>> {
    [("initContainerStatuses", true), ("containerStatuses", false)].into_iter().flat_map(move |(list, is_init)| {
        pod["status"][list].items().iter().map(move |status| Container { pod, status, is_init })
    })
}

/// Zero if the container never started. containerd then gives 1970 as the start.
fn run_length(exit: &Value) -> SignedDuration {
    let started = time(&exit["startedAt"]).filter(|started| *started > Timestamp::UNIX_EPOCH);
    started.zip(time(&exit["finishedAt"])).map_or(SignedDuration::ZERO, |(start, end)| end.duration_since(start))
}

impl Container<'_> {
    fn name(&self) -> &str {
        text(&self.status["name"])
    }

    fn waiting_reason(&self) -> &str {
        text(&self.status["state"]["waiting"]["reason"])
    }

    pub fn is_running(&self) -> bool {
        self.status["state"]["running"].is_object()
    }

    /// Whether it ended without the kubelet seeing how.
    pub fn is_lost(&self) -> bool {
        LOST_REASONS.contains(&text(&self.status["state"]["terminated"]["reason"]))
    }

    fn is_sidecar(&self) -> bool {
        let mut specs = self.pod["spec"]["initContainers"].items().iter();
        self.is_init && specs.any(|spec| spec["name"] == self.name() && spec["restartPolicy"] == "Always")
    }

    fn latest_exit(&self) -> Option<&Value> {
        self.status["state"].get("terminated").or(self.status["lastState"].get("terminated"))
    }

    /// Whether the node ended this run, not the container itself. After an orderly reboot the exit looks like any
    /// other, but the pod's sandbox is newer than it.
    fn was_interrupted(&self, exit: &Value) -> bool {
        let sandbox_created = Condition::with(&self.pod["status"], "PodReadyToStartContainers", true);
        let times = sandbox_created.and_then(|created| created.since()).zip(time(&exit["finishedAt"]));
        LOST_REASONS.contains(&text(&exit["reason"])) || times.is_some_and(|(created, ended)| created > ended)
    }

    /// Whether this exit may be one of a series.
    fn is_crash(&self, exit: &Value) -> bool {
        !self.was_interrupted(exit) && run_length(exit) < BACKOFF_RESET
    }

    /// The exit that explains why the container is not ready now.
    fn relevant_exit(&self) -> Option<&Value> {
        let exit = self.latest_exit()?;
        if self.waiting_reason() == "CrashLoopBackOff" {
            return Some(exit);
        }
        // If the pod has been ready since this run began, the end of the run before is history.
        let unready_since = Condition::with(&self.pod["status"], "Ready", false).and_then(|ready| ready.since());
        let started = time(&self.status["state"]["running"]["startedAt"]);
        let has_recovered = started.is_some() && unready_since > started;
        let is_restarting_after_long_run = self.is_running() && !self.is_crash(exit) && exit["reason"] != "OOMKilled";
        (!has_recovered && !is_restarting_after_long_run && !self.was_interrupted(exit)).then_some(exit)
    }

    /// Whether it has ended as it was meant to. The kubelet stops sidecars when the pod is over, so their exit code
    /// says nothing then.
    fn is_done(&self) -> bool {
        let Some(exit) = self.status["state"].get("terminated") else { return false };
        let pod_may_end = self.pod["spec"]["restartPolicy"] != "Always";
        if self.is_sidecar() {
            let mut mains = containers(self.pod).filter(|container| !container.is_init);
            return self.pod["status"]["phase"] == "Failed"
                || (pod_may_end && mains.all(|main| main.status["state"]["terminated"].is_object()));
        }
        (self.is_init || pod_may_end) && exit["exitCode"] == 0
    }

    /// True in every part of the loop but those in which the container is ready.
    pub fn is_crash_looping(&self) -> bool {
        let keeps_crashing =
            count(&self.status["restartCount"]) > 1 && self.relevant_exit().is_some_and(|exit| self.is_crash(exit));
        self.waiting_reason() == "CrashLoopBackOff"
            || (keeps_crashing && self.status["ready"] != true && !self.is_done())
    }

    /// The last crash, unless the container has since stayed up for twice as long as the run that crashed, and for
    /// as long as the kubelet made it wait. A container without a readiness probe is ready as soon as it restarts.
    pub fn recent_crash(&self, events: &[Value], now: Timestamp) -> Option<Crash> {
        let exit = self.latest_exit().filter(|exit| self.is_crash(exit) && !self.is_done())?;
        if !STARTING_REASONS.contains(&self.waiting_reason()) && !RESTARTING_REASONS.contains(&self.waiting_reason()) {
            // Something else keeps it down now, such as its image.
            return None;
        }
        let mut stable_at = None;
        if self.is_running() {
            let started = time(&self.status["state"]["running"]["startedAt"])?;
            let backoff = time(&exit["finishedAt"]).map_or(FIRST_BACKOFF, |ended| started.duration_since(ended));
            let period = run_length(exit).saturating_mul(2).max(backoff.clamp(FIRST_BACKOFF, LONGEST_COUNTED_BACKOFF));
            stable_at = Some(started.checked_add(period.min(BACKOFF_RESET)).ok().filter(|end| now < *end)?);
        }
        Some(Crash { fault: self.exit_fault(exit, events), stable_at })
    }

    pub fn fault(&self, events: &[Value]) -> Option<Fault> {
        if self.status["ready"] == true || self.is_done() {
            return None;
        }
        let (waiting, message) = (self.waiting_reason(), text(&self.status["state"]["waiting"]["message"]));
        if pull::REASONS.contains(&waiting) {
            let failures = event::about(self.pod, events, &["Failed"], None).filter(|event| self.is_about(event));
            return Some(
                self.named("ImagePullBackOff", &pull::describe(text(&self.status["image"]), message, failures)),
            );
        }
        let is_starting = STARTING_REASONS.contains(&waiting);
        if let Some(exit) = self.relevant_exit().filter(|_| is_starting || RESTARTING_REASONS.contains(&waiting)) {
            return Some(self.exit_fault(exit, events));
        }
        if !is_starting {
            // The message of a backoff holds its length, which grows.
            return Some(self.named(waiting, if waiting == "CrashLoopBackOff" { "" } else { message }));
        }
        let started = time(&self.status["state"].get("running")?["startedAt"]);
        let probes: &[_] = if self.status["started"] == false { &["Startup"] } else { &["Readiness"] };
        match self.probe_failure(events, probes, started) {
            Some(failure) => Some(self.named("ProbeFailed", &failure).ranked(Rank::FailingProbe)),
            None if self.is_init && !self.is_sidecar() => None,
            None => {
                Some(self.named("ContainersNotReady", "running, but its probe has not passed").ranked(Rank::Starting))
            }
        }
    }

    fn named(&self, reason: &str, detail: &str) -> Fault {
        let role = if self.is_init { "init container" } else { "container" };
        Fault::new(reason, joined(&[&format!("{role} {}", self.name()), reason, detail]))
    }

    fn exit_fault(&self, exit: &Value, events: &[Value]) -> Fault {
        let code = format!("exit code {}", count(&exit["exitCode"]));
        let restarts = self.pod["spec"]["restartPolicy"] != "Never" && self.pod["status"]["phase"] != "Failed";
        let reason = if restarts || self.is_sidecar() { "CrashLoopBackOff" } else { "Error" };
        // The kubelet drops events that repeat often, so the probe failure of the last run may be missing.
        let probe = (!CANNOT_START_REASONS.contains(&text(&exit["reason"])))
            .then(|| self.probe_failure(events, &["Liveness", "Startup"], None))
            .flatten();
        if exit["reason"] == "OOMKilled" {
            return self.named("OOMKilled", &code);
        }
        let rank = if exit["exitCode"] == EXIT_ON_SIGTERM && probe.is_none() { Rank::Stopped } else { Rank::Definite };
        let fault = self.named(reason, &joined(&[&code, &probe.unwrap_or_default()]));
        fault.ranked(rank).quoting(termination::line(text(&exit["message"])))
    }

    fn is_about(&self, event: &Value) -> bool {
        let path = text(&event["involvedObject"]["fieldPath"]);
        path.is_empty() || path.ends_with(&format!("{{{}}}", self.name()))
    }

    fn probe_failure(&self, events: &[Value], probes: &[&str], since: Option<Timestamp>) -> Option<String> {
        let failures = event::about(self.pod, events, &["Unhealthy"], since).filter(|event| {
            self.is_about(event) && probes.iter().any(|probe| event::message(event).starts_with(probe))
        });
        let message = event::message(event::latest(failures)?);
        let (what, output) = message.split_once(':').unwrap_or((message, ""));
        // A command's output, and a connection's ports, differ from one try to the next.
        let known = ["connection refused", "connection reset", "deadline exceeded", "timed out", "i/o timeout"];
        let detail = match output.split_once("statuscode: ") {
            Some((_, code)) => format!("HTTP {}", code.split_whitespace().next().unwrap_or_default()),
            None => known.into_iter().find(|words| output.contains(words)).unwrap_or_default().to_owned(),
        };
        Some(joined(&[what, &detail]))
    }
}
