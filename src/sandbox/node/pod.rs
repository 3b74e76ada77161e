//! A pod's next status, from its last one and the time. Pure.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    Container, ContainerState, ContainerStatus, HostIP, Pod, PodCondition, PodIP, PodStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::container::{PodSync, Restart, Warning, has_run, is_running, terminated};
use super::control::Requeue;
use super::references::Missing;
use super::script::{Fault, PodFault, Script};
use super::wording::Death;
use super::{ADDRESS, hash};

/// A controller replaces a dead pod at once. If its template says to die, this keeps that loop slow.
const SHORTEST_LIFE: Duration = Duration::from_secs(3);

pub(super) struct Step {
    pub status: PodStatus,
    pub warnings: Vec<Warning>,
    pub requeue: Requeue,
}

pub(super) fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
}

pub(super) fn is_finished(pod: &Pod) -> bool {
    matches!(phase(pod), "Succeeded" | "Failed")
}

pub(super) fn step(pod: &Pod, missing: &Missing, now: Timestamp) -> Step {
    let now = crate::api::whole_seconds(now);
    let mut status = pod.status.clone().unwrap_or_default();
    let Some(spec) = pod.spec.as_ref().filter(|_| !is_finished(pod)) else {
        return Step { status, warnings: Vec::new(), requeue: None };
    };
    let started = status.start_time.get_or_insert(Time(now)).0;
    let script = Script::of(pod);
    let mut sync = PodSync { pod, script: &script, now, started, warnings: Vec::new(), requeue: None };
    if phase(pod) == "Running" && matches!(script.pod_fault, Some(PodFault::NodeNotReady | PodFault::StaleStatus)) {
        return without_kubelet(sync, status);
    }
    let restart = match spec.restart_policy.as_deref() {
        Some("Never") => Restart::Never,
        Some("OnFailure") => Restart::OnFailure,
        _ => Restart::Always,
    };
    let init_specs = spec.init_containers.as_deref().unwrap_or_default();
    let mut inits = statuses(init_specs, status.init_container_statuses.take());
    let mut mains = statuses(&spec.containers, status.container_statuses.take());

    let fault = |container: &Container, status: &ContainerStatus| {
        let lacking = missing.environment.get(&container.name).filter(|_| !has_run(status));
        match (script.fault(container), lacking) {
            (pull @ Some(Fault::ImagePull(_)), _) => pull,
            (_, Some(message)) => Some(Fault::Config(message.clone())),
            (fault, None) => fault,
        }
    };
    let created = inits.iter().chain(&mains).any(has_run) || is_created(&mut sync, missing);
    if !missing.environment.is_empty() || !missing.mounts.is_empty() {
        sync.requeue_in(Duration::from_secs(1));
    }

    // Init containers take turns, and the others wait for all of them.
    let idle = if inits.is_empty() { "ContainerCreating" } else { "PodInitializing" };
    let (mut free, mut incomplete, mut init_failed) = (created, Vec::new(), false);
    let was_initialized = mains.iter().any(has_run);
    for (container, status) in init_specs.iter().zip(&mut inits) {
        let sidecar = container.restart_policy.as_deref() == Some("Always");
        let own_restart = match restart {
            _ if sidecar => Restart::Always,
            Restart::Never => Restart::Never,
            _ => Restart::OnFailure,
        };
        if free {
            let fault = fault(container, status);
            sync.advance(container, status, own_restart, fault);
        } else if !has_run(status) {
            sync.wait(status, idle, None);
        }
        let exit = terminated(status).map(|end| end.exit_code);
        if !sidecar {
            status.ready = exit == Some(0);
        }
        if !was_initialized && !(if sidecar { is_running(status) } else { status.ready }) {
            incomplete.push(container.name.as_str());
            init_failed |= own_restart == Restart::Never && exit.is_some();
            free = false;
        }
    }
    for (container, status) in spec.containers.iter().zip(&mut mains) {
        if free {
            let fault = fault(container, status);
            sync.advance(container, status, restart, fault);
        } else {
            sync.wait(status, idle, None);
        }
    }

    let stopped = pod.metadata.deletion_timestamp.is_some();
    let death = match script.pod_fault {
        Some(PodFault::Dies(death)) if !sync.is_waiting(SHORTEST_LIFE, started) => Some(death),
        _ => None,
    };
    if let Some((reason, message)) = death.and_then(Death::pod_status) {
        (status.reason, status.message) = (Some(reason.into()), Some(message.into()));
    }
    let phase = if init_failed || death.is_some() { "Failed" } else { phase_of(&mains, restart) };
    let phase = if stopped && phase != "Succeeded" { "Failed" } else { phase };
    if matches!(phase, "Succeeded" | "Failed") {
        for status in inits.iter_mut().chain(&mut mains).filter(|status| is_running(status)) {
            // The kubelet stops what still runs, such as a sidecar, with SIGTERM.
            let on_sigterm = if stopped || phase == "Failed" { (143, "Error") } else { (0, "Completed") };
            let (code, reason) = death.map_or(on_sigterm, Death::exit);
            sync.exit(status, code, reason);
        }
    }

    let unready: Vec<_> = inits.iter().chain(&mains).filter(|status| !status.ready).map(|s| s.name.as_str()).collect();
    let sidecar_or_main = |name: &&str| !init_specs.iter().any(|c| c.name == *name && c.restart_policy.is_none());
    let unready: Vec<_> = unready.into_iter().filter(sidecar_or_main).collect();
    let mut conditions = Conditions { list: status.conditions.take().unwrap_or_default(), now };
    conditions.report(pod, phase, created, &incomplete, &unready);

    if created {
        let [a, b, c, ..] = hash(pod.uid()).to_le_bytes();
        let ip = if spec.host_network == Some(true) { ADDRESS.into() } else { format!("127.{}.{b}.{c}", a | 128) };
        status.pod_ips = Some(vec![PodIP { ip: ip.clone() }]);
        status.pod_ip = Some(ip);
    }
    let status = PodStatus {
        phase: Some(phase.into()),
        observed_generation: pod.metadata.generation,
        conditions: Some(conditions.list),
        host_ip: Some(ADDRESS.into()),
        host_ips: Some(vec![HostIP { ip: ADDRESS.into() }]),
        init_container_statuses: Some(inits).filter(|list| !list.is_empty()),
        container_statuses: Some(mains),
        ..status
    };
    Step { status, warnings: sync.warnings, requeue: sync.requeue }
}

/// The kubelet reports nothing. Once the node controller notices, it sets Ready to False and leaves the rest.
fn without_kubelet(mut sync: PodSync, mut status: PodStatus) -> Step {
    if sync.script.pod_fault == Some(PodFault::NodeNotReady) {
        let mut conditions = status.conditions.iter_mut().flatten();
        if let Some(ready) = conditions.find(|condition| condition.type_ == "Ready" && condition.status == "True") {
            (ready.status, ready.last_transition_time) = ("False".into(), Some(Time(sync.now)));
            sync.warn_about_pod("NodeNotReady", "Node is not ready".into());
        }
    }
    Step { status, warnings: sync.warnings, requeue: None }
}

/// The last status of each container, or a blank one.
fn statuses(containers: &[Container], old: Option<Vec<ContainerStatus>>) -> Vec<ContainerStatus> {
    let status_of = |container: &Container| {
        let old = old.iter().flatten().find(|status| status.name == container.name).cloned();
        let blank = || ContainerStatus { last_state: Some(ContainerState::default()), ..Default::default() };
        let image = container.image.clone().unwrap_or_default();
        ContainerStatus { name: container.name.clone(), image, ..old.unwrap_or_else(blank) }
    };
    containers.iter().map(status_of).collect()
}

/// Whether the volumes are mounted, the sandbox exists and the delay is over.
fn is_created(sync: &mut PodSync, missing: &Missing) -> bool {
    let mut failures: Vec<_> = missing.mounts.iter().map(|message| ("FailedMount", message.clone())).collect();
    if let Some(PodFault::Setup(error)) = sync.script.pod_fault {
        failures.extend(error.events(sync.script.runtime, hash(sync.pod.uid())));
    }
    let is_set_up = failures.is_empty();
    for (reason, message) in failures {
        sync.warn_about_pod(reason, message);
    }
    // The start time was rounded down, and the delay must not come out short.
    let delayed = sync.script.delay.is_some_and(|delay| sync.is_waiting(delay + Duration::from_secs(1), sync.started));
    is_set_up && !delayed
}

fn phase_of(containers: &[ContainerStatus], restart: Restart) -> &'static str {
    let exits: Option<Vec<_>> = containers.iter().map(|status| Some(terminated(status)?.exit_code)).collect();
    match exits {
        Some(codes) if restart != Restart::Always && codes.iter().all(|code| *code == 0) => "Succeeded",
        Some(_) if restart == Restart::Never => "Failed",
        _ if containers.iter().all(has_run) => "Running",
        _ => "Pending",
    }
}

struct Conditions {
    list: Vec<PodCondition>,
    now: Timestamp,
}

/// Why a condition is False: a reason and a message.
type WhyFalse = Option<(&'static str, Option<String>)>;

impl Conditions {
    fn report(&mut self, pod: &Pod, phase: &str, created: bool, incomplete: &[&str], unready: &[&str]) {
        let naming = |reason, what, names: &[&str]| -> WhyFalse {
            (!names.is_empty()).then(|| (reason, Some(format!("containers with {what} status: [{}]", names.join(" ")))))
        };
        let containers = match phase {
            "Succeeded" => Some(("PodCompleted", None)),
            "Failed" => Some(("PodFailed", None)),
            _ => naming("ContainersNotReady", "unready", unready),
        };
        let mut gates = pod.spec.iter().flat_map(|spec| spec.readiness_gates.iter().flatten());
        let closed_gate = gates.find_map(|gate| {
            let name = &gate.condition_type;
            let message = match self.list.iter().find(|condition| condition.type_ == *name) {
                Some(condition) if condition.status == "True" => return None,
                Some(other) => {
                    format!("the status of pod readiness gate {name:?} is not \"True\", but {}", other.status)
                }
                None => format!("corresponding condition of pod readiness gate {name:?} does not exist."),
            };
            Some(("ReadinessGatesNotReady", Some(message)))
        });
        let alive = created && matches!(phase, "Pending" | "Running");
        self.set("PodReadyToStartContainers", (!alive).then_some(("", None)));
        self.set("Initialized", naming("ContainersNotInitialized", "incomplete", incomplete));
        self.set("Ready", containers.clone().or(closed_gate));
        self.set("ContainersReady", containers);
        self.set("PodScheduled", None);
    }

    fn set(&mut self, name: &str, why_false: WhyFalse) {
        let status = if why_false.is_some() { "False" } else { "True" };
        let index = self.list.iter().position(|condition| condition.type_ == name).unwrap_or_else(|| {
            self.list.push(PodCondition { type_: name.into(), ..Default::default() });
            self.list.len() - 1
        });
        let condition = &mut self.list[index];
        if condition.status != status {
            condition.status = status.into();
            condition.last_transition_time = Some(Time(self.now));
        }
        let (reason, message) = why_false.unwrap_or_default();
        condition.reason = (!reason.is_empty()).then(|| reason.into());
        condition.message = message;
    }
}
