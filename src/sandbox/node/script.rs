//! What a pod's annotations and images ask the node to simulate.

use std::time::Duration;

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;

use super::wording::{Death, PullError, Runtime, SetupError};

pub(super) const FAIL: &str = "sandbox.rollcall.dev/fail";
pub(super) const CONTAINER: &str = "sandbox.rollcall.dev/container";
pub(super) const DELAY: &str = "sandbox.rollcall.dev/delay";
pub(super) const MESSAGE: &str = "sandbox.rollcall.dev/message";
pub(super) const REBOOTS: &str = "sandbox.rollcall.dev/reboots";
pub(super) const RUNTIME: &str = "sandbox.rollcall.dev/runtime";
pub(super) const CHECK_REFERENCES: &str = "sandbox.rollcall.dev/check-references";

const LONGEST_DELAY: Duration = Duration::from_secs(24 * 3600);
const MOST_REBOOTS: i32 = 100;

/// What goes wrong with one container.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Fault {
    ImagePull(PullError),
    Exit {
        code: i32,
        reason: &'static str,
    },
    /// It is ready for a few seconds after each start, and then exits with 1.
    CrashAfterStart,
    NeverReady,
    /// The container cannot be created, for the reason given.
    Config(String),
}

/// What goes wrong with the pod as a whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum PodFault {
    Setup(SetupError),
    Dies(Death),
    NodeNotReady,
    /// The kubelet stops reporting, and the node controller has not noticed yet.
    StaleStatus,
}

enum Failure {
    Container(Fault),
    Pod(PodFault),
}

/// The values of the `fail` annotation.
const FAILURES: &[(&str, Failure)] = &[
    ("ImagePullBackOff", Failure::Container(Fault::ImagePull(PullError::NotFound))),
    ("PullDenied", Failure::Container(Fault::ImagePull(PullError::Denied))),
    ("PullRateLimited", Failure::Container(Fault::ImagePull(PullError::RateLimited))),
    ("PullWrongPlatform", Failure::Container(Fault::ImagePull(PullError::WrongPlatform))),
    ("CrashLoopBackOff", Failure::Container(Fault::Exit { code: 1, reason: "Error" })),
    ("Error", Failure::Container(Fault::Exit { code: 1, reason: "Error" })),
    ("OOMKilled", Failure::Container(Fault::Exit { code: 137, reason: "OOMKilled" })),
    ("CrashAfterStart", Failure::Container(Fault::CrashAfterStart)),
    ("NeverReady", Failure::Container(Fault::NeverReady)),
    ("FailedAttachVolume", Failure::Pod(PodFault::Setup(SetupError::Attach))),
    ("FailedMount", Failure::Pod(PodFault::Setup(SetupError::Mount))),
    ("FailedCreatePodSandBox", Failure::Pod(PodFault::Setup(SetupError::Sandbox))),
    ("Evicted", Failure::Pod(PodFault::Dies(Death::Evicted))),
    ("NodeShutdown", Failure::Pod(PodFault::Dies(Death::NodeShutdown))),
    ("ContainerStatusUnknown", Failure::Pod(PodFault::Dies(Death::Lost))),
    ("NodeNotReady", Failure::Pod(PodFault::NodeNotReady)),
    ("StaleStatus", Failure::Pod(PodFault::StaleStatus)),
];

#[derive(Default)]
pub(super) struct Script {
    /// A container's name, and what goes wrong with it.
    fault: Option<(String, Fault)>,
    pub pod_fault: Option<PodFault>,
    pub delay: Option<Duration>,
    /// The termination message of a container that crashes.
    pub message: Option<String>,
    /// How many times the node is to have rebooted under the pod.
    pub reboots: i32,
    pub runtime: Runtime,
}

impl Script {
    /// A mistake in an annotation stops the pod and shows in its status, so that it is not taken for success.
    pub fn of(pod: &Pod) -> Self {
        let first = pod.spec.iter().flat_map(|spec| &spec.containers).next().map_or("", |container| &container.name);
        Self::read(pod, first)
            .unwrap_or_else(|mistake| Self { fault: Some((first.into(), Fault::Config(mistake))), ..Self::default() })
    }

    fn read(pod: &Pod, first: &str) -> Result<Self, String> {
        let annotation = |key| pod.annotations().get(key).map(String::as_str);
        let (fault, pod_fault) = match annotation(FAIL).map(|value| (value, FAILURES.iter().find(|it| it.0 == value))) {
            None => (None, None),
            Some((_, Some((_, Failure::Container(fault))))) => (Some(fault.clone()), None),
            Some((_, Some((_, Failure::Pod(fault))))) => (None, Some(*fault)),
            Some((other, None)) => {
                let known: Vec<_> = FAILURES.iter().map(|(name, _)| *name).collect();
                return Err(format!("{FAIL} is {other:?}, but must be one of {}", known.join(", ")));
            }
        };
        let runtime = match annotation(RUNTIME) {
            None | Some("containerd") => Runtime::Containerd,
            Some("cri-o") => Runtime::CriO,
            Some(other) => return Err(format!("{RUNTIME} is {other:?}, but must be containerd or cri-o")),
        };
        let reboots = annotation(REBOOTS).unwrap_or("0");
        let reboots = (reboots.parse().ok().filter(|count| (0..=MOST_REBOOTS).contains(count)))
            .ok_or_else(|| format!("{REBOOTS} is {reboots:?}, but must be a number up to {MOST_REBOOTS}"))?;
        let name = annotation(CONTAINER).unwrap_or(first);
        if !containers(pod).any(|container| container.name == name) {
            return Err(format!("{CONTAINER} is {name:?}, but the pod has no such container"));
        }
        let delay = annotation(DELAY).map(|text| {
            let delay = text.parse::<SignedDuration>().ok().and_then(|delay| Duration::try_from(delay).ok());
            delay
                .filter(|delay| *delay <= LONGEST_DELAY)
                .ok_or_else(|| format!("{DELAY} is {text:?}, but must be a time such as 2s or 5m, up to 24h"))
        });
        Ok(Self {
            fault: fault.map(|fault| (name.into(), fault)),
            pod_fault,
            delay: delay.transpose()?,
            message: annotation(MESSAGE).map(String::from),
            reboots,
            runtime,
        })
    }

    pub fn fault(&self, container: &Container) -> Option<Fault> {
        let image = container.image.as_deref().unwrap_or_default();
        if image.split('@').next().is_some_and(|tagged| tagged.ends_with(":does-not-exist")) {
            return Some(Fault::ImagePull(PullError::NotFound));
        }
        self.fault.as_ref().filter(|(name, _)| *name == container.name).map(|(_, fault)| fault.clone())
    }
}

/// Init containers, then the others.
pub(super) fn containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten().chain(&spec.containers))
}
