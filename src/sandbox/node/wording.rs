//! Failures in the words of the kubelet, the controllers and the container runtimes.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Runtime {
    #[default]
    Containerd,
    CriO,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum PullError {
    NotFound,
    Denied,
    RateLimited,
    WrongPlatform,
}

impl PullError {
    pub fn message(self, runtime: Runtime, image: &str) -> String {
        let rate_limit = "toomanyrequests: You have reached your pull rate limit.";
        if runtime == Runtime::CriO {
            let reading = format!("initializing source docker://{image}: reading manifest in {image}");
            let error = match self {
                Self::NotFound => format!("{reading}: manifest unknown"),
                Self::Denied => format!("{reading}: requested access to the resource is denied"),
                Self::RateLimited => format!("{reading}: {rate_limit}"),
                Self::WrongPlatform => "choosing image instance: no image found in manifest list for architecture \
                                        amd64, variant \"\", OS linux"
                    .to_owned(),
            };
            return format!("unable to pull image or OCI artifact: pull image err: {error}; artifact err: {error}");
        }
        let resolving = format!("failed to resolve reference {image:?}");
        let (code, error) = match self {
            Self::NotFound => ("NotFound", format!("{resolving}: {image}: not found")),
            Self::Denied => {
                ("Unknown", format!("{resolving}: failed to authorize: unexpected status: 401 Unauthorized"))
            }
            Self::RateLimited => {
                ("Unknown", format!("failed to copy: 429 Too Many Requests - Server message: {rate_limit}"))
            }
            Self::WrongPlatform => ("NotFound", "no match for platform in manifest: not found".to_owned()),
        };
        format!("rpc error: code = {code} desc = failed to pull and unpack image {image:?}: {error}")
    }
}

/// A failure before any container is created.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SetupError {
    Attach,
    Mount,
    Sandbox,
}

impl SetupError {
    /// The reason and the message of each Warning Event. `id` stands in for the sandbox's.
    pub fn events(self, runtime: Runtime, id: u64) -> Vec<(&'static str, String)> {
        let summary =
            "Unable to attach or mount volumes: unmounted volumes=[data]: timed out waiting for the condition";
        let (reason, message) = match self {
            Self::Attach => (
                "FailedAttachVolume",
                "Multi-Attach error for volume \"data\" Volume is already exclusively attached to one node and can't be \
                 attached to another",
            ),
            Self::Mount => {
                ("FailedMount", "MountVolume.MountDevice failed for volume \"data\" : mount failed: exit status 32")
            }
            Self::Sandbox => {
                let attempt = match runtime {
                    Runtime::Containerd => format!("failed to setup network for sandbox \"{id:064x}\""),
                    Runtime::CriO => format!("failed to create pod network sandbox k8s_pod_0({id:064x})"),
                };
                let error =
                    format!("rpc error: code = Unknown desc = {attempt}: no IP addresses available in range set");
                return vec![("FailedCreatePodSandBox", format!("Failed to create pod sandbox: {error}"))];
            }
        };
        vec![(reason, message.to_owned()), ("FailedMount", summary.to_owned())]
    }
}

/// How a node ends a pod for good.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Death {
    Evicted,
    NodeShutdown,
    /// The kubelet cannot find its containers.
    Lost,
}

impl Death {
    /// The reason and the message in the pod's status.
    pub fn pod_status(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Evicted => Some(("Evicted", "The node was low on resource: memory.")),
            Self::NodeShutdown => Some(("Terminated", "Pod was terminated in response to imminent node shutdown.")),
            Self::Lost => None,
        }
    }

    /// The exit code and the reason of its containers.
    pub fn exit(self) -> (i32, &'static str) {
        if self == Self::NodeShutdown { (143, "Error") } else { (137, "ContainerStatusUnknown") }
    }
}
