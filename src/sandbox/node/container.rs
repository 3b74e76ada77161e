//! One container's next status, in the kubelet's words. Its last status is the only state.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    Container, ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus,
    Pod,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::control::Requeue;
use super::hash;
use super::script::{Fault, Script};
use super::wording::PullError;

/// How long a container that crashes after its start stays up.
const SHORT_RUN: Duration = Duration::from_secs(3);

/// A Warning Event about a pod.
#[derive(Debug)]
pub(super) struct Warning {
    pub reason: &'static str,
    pub message: String,
    pub field_path: Option<String>,
    pub count: i32,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Restart {
    Always,
    OnFailure,
    Never,
}

/// One sync of a pod, and the Events and the requeue that it results in.
pub(super) struct PodSync<'a> {
    pub pod: &'a Pod,
    pub script: &'a Script,
    /// In whole seconds, as the API stores times.
    pub now: Timestamp,
    pub started: Timestamp,
    pub warnings: Vec<Warning>,
    pub requeue: Requeue,
}

impl PodSync<'_> {
    pub fn requeue_in(&mut self, wait: Duration) {
        self.requeue = Some(self.requeue.map_or(wait, |other| other.min(wait)));
    }

    /// Whether `wait` is not yet over. If so, the pod is requeued for when it is.
    pub fn is_waiting(&mut self, wait: Duration, since: Timestamp) -> bool {
        let left = wait.saturating_sub(self.now.duration_since(since).try_into().unwrap_or_default());
        if !left.is_zero() {
            self.requeue_in(left);
        }
        !left.is_zero()
    }

    pub fn advance(&mut self, spec: &Container, status: &mut ContainerStatus, restart: Restart, fault: Option<Fault>) {
        let ended = terminated(status).map(|end| end.exit_code);
        if ended.is_some_and(|code| restart == Restart::Never || (restart == Restart::OnFailure && code == 0)) {
            return;
        }
        if is_running(status) && status.restart_count < self.script.reboots {
            // What containerd reports for a container that did not survive a reboot.
            return self.exit(status, 255, "Unknown");
        }
        match fault {
            Some(Fault::ImagePull(error)) => self.fail_to_pull(status, error),
            Some(Fault::Config(message)) => {
                self.warn(status, "Failed", format!("Error: {message}"));
                self.wait(status, "CreateContainerConfigError", Some(message));
            }
            Some(Fault::Exit { .. } | Fault::CrashAfterStart) if self.backs_off(status) => {}
            Some(Fault::Exit { code, reason }) => {
                self.run(status);
                self.crash(status, code, reason);
            }
            Some(Fault::CrashAfterStart) => {
                self.run(status);
                if !self.is_waiting(SHORT_RUN, running_since(status).map_or(self.now, |since| since.0)) {
                    self.crash(status, 1, "Error");
                }
            }
            Some(Fault::NeverReady) => {
                self.run(status);
                status.ready = false;
                self.warn(status, "Unhealthy", format!("Readiness probe failed: {}", probe_failure(spec)));
            }
            None => {
                self.run(status);
                if restart != Restart::Always {
                    self.exit(status, 0, "Completed");
                }
            }
        }
    }

    pub fn wait(&self, status: &mut ContainerStatus, reason: &str, message: Option<String>) {
        if is_running(status) {
            self.exit(status, 0, "Completed");
        }
        let waiting = Some(ContainerStateWaiting { reason: Some(reason.into()), message });
        enter(status, ContainerState { waiting, ..Default::default() });
    }

    pub fn exit(&self, status: &mut ContainerStatus, exit_code: i32, reason: &str) {
        let terminated = Some(ContainerStateTerminated {
            exit_code,
            reason: Some(reason.into()),
            started_at: running_since(status).cloned(),
            finished_at: Some(Time(self.now)),
            container_id: status.container_id.clone(),
            ..Default::default()
        });
        enter(status, ContainerState { terminated, ..Default::default() });
    }

    fn crash(&self, status: &mut ContainerStatus, exit_code: i32, reason: &str) {
        self.exit(status, exit_code, reason);
        if let Some(exit) = status.state.as_mut().and_then(|state| state.terminated.as_mut()) {
            exit.message.clone_from(&self.script.message);
        }
    }

    fn run(&self, status: &mut ContainerStatus) {
        if !is_running(status) {
            let running = Some(ContainerStateRunning { started_at: Some(Time(self.now)) });
            enter(status, ContainerState { running, ..Default::default() });
            status.restart_count += i32::from(last_exit(status).is_some());
            let id = hash((self.pod.uid(), &status.name, status.restart_count));
            status.container_id = Some(format!("simulated://{id:016x}"));
        }
        status.ready = true;
    }

    fn fail_to_pull(&mut self, status: &mut ContainerStatus, error: PullError) {
        let image = status.image.clone();
        let cause = error.message(self.script.runtime, &image);
        let tried = matches!(waiting_reason(status), Some("ErrImagePull" | "ImagePullBackOff"));
        if self.is_waiting(Duration::from_secs(2), self.started) || !tried {
            self.warn(status, "Failed", format!("Failed to pull image {image:?}: {cause}"));
            self.warn(status, "Failed", "Error: ErrImagePull".into());
            self.wait(status, "ErrImagePull", Some(cause));
        } else {
            self.warn(status, "Failed", "Error: ImagePullBackOff".into());
            let message = format!("Back-off pulling image {image:?}: ErrImagePull: {cause}");
            self.wait(status, "ImagePullBackOff", Some(message));
        }
    }

    /// Holds back a container that has crashed. The text has a kubelet's times, but the real wait is shorter.
    fn backs_off(&mut self, status: &mut ContainerStatus) -> bool {
        if terminated(status).is_some() {
            let times = ["10s", "20s", "40s", "1m20s", "2m40s"];
            let time = usize::try_from(status.restart_count).ok().and_then(|n| times.get(n)).unwrap_or(&"5m0s");
            let (name, meta) = (status.name.clone(), self.pod);
            let (namespace, uid) = (meta.namespace().unwrap_or_default(), meta.uid().unwrap_or_default());
            let pod = format!("{}_{namespace}({uid})", meta.name_any());
            self.warn(status, "BackOff", format!("Back-off restarting failed container {name} in pod {pod}"));
            let message = format!("back-off {time} restarting failed container={name} pod={pod}");
            self.wait(status, "CrashLoopBackOff", Some(message));
            return true;
        }
        // Slow down after a while, so that a pod that is left crashing does not keep the machine busy.
        let wait = Duration::from_secs(if status.restart_count < 20 { 3 } else { 30 });
        let crashed = last_exit(status).and_then(|exit| exit.finished_at.as_ref());
        waiting_reason(status) == Some("CrashLoopBackOff") && crashed.is_some_and(|at| self.is_waiting(wait, at.0))
    }

    pub fn warn_about_pod(&mut self, reason: &'static str, message: String) {
        self.warnings.push(Warning { reason, message, field_path: None, count: 1 });
    }

    fn warn(&mut self, status: &ContainerStatus, reason: &'static str, message: String) {
        let ordinary = self.pod.spec.iter().flat_map(|spec| &spec.containers).any(|c| c.name == status.name);
        let list = if ordinary { "containers" } else { "initContainers" };
        let field_path = Some(format!("spec.{list}{{{}}}", status.name));
        self.warnings.push(Warning { reason, message, field_path, count: status.restart_count + 1 });
    }
}

fn enter(status: &mut ContainerStatus, state: ContainerState) {
    status.ready = false;
    status.started = Some(state.running.is_some());
    if let Some(old) = status.state.replace(state).filter(|old| old.terminated.is_some()) {
        status.last_state = Some(old);
    }
}

fn probe_failure(container: &Container) -> &'static str {
    match &container.readiness_probe {
        Some(probe) if probe.exec.is_some() => "command exited with 1",
        Some(probe) if probe.tcp_socket.is_some() || probe.grpc.is_some() => "dial tcp: connect: connection refused",
        _ => "HTTP probe failed with statuscode: 503",
    }
}

pub(super) fn is_running(status: &ContainerStatus) -> bool {
    status.state.as_ref().is_some_and(|state| state.running.is_some())
}

fn running_since(status: &ContainerStatus) -> Option<&Time> {
    status.state.as_ref()?.running.as_ref()?.started_at.as_ref()
}

pub(super) fn terminated(status: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    status.state.as_ref()?.terminated.as_ref()
}

pub(super) fn has_run(status: &ContainerStatus) -> bool {
    status.container_id.is_some()
}

fn last_exit(status: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    status.last_state.as_ref()?.terminated.as_ref()
}

pub(super) fn waiting_reason(status: &ContainerStatus) -> Option<&str> {
    status.state.as_ref()?.waiting.as_ref()?.reason.as_deref()
}
