//! A sandbox with Rollcall's CRDs.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rollcall::sandbox::{Options, Request, Sandbox};
use serde_json::Value;
use tokio::runtime::Runtime;

use super::checks::Checks;
use super::command::{Output, rollcall, run};
pub use super::controller::Controller;
use super::proxy::Proxy;

/// Runs the simulated nodes, proxies and watches. The tests themselves are plain functions.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// How long anything may take on a loaded machine. `ROLLCALL_TEST_PATIENCE`, in seconds, gets a failure sooner.
pub static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(std::env::var("ROLLCALL_TEST_PATIENCE").map_or(120, |seconds| seconds.parse().unwrap()))
});

/// Waits until `attempt` gives something.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + *PATIENCE;
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, || condition().then_some(()));
}

/// When dropped, it checks every status that its releases have had.
pub struct World {
    pub sandbox: Sandbox,
    pub client: kube::Client,
    pub(super) checks: Checks,
}

impl Drop for World {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.checks.check_statuses(self, None);
        }
    }
}

static SHARED: LazyLock<(World, Controller)> = LazyLock::new(|| {
    let world = World::new();
    std::fs::create_dir(world.repository_root()).unwrap();
    let controller = world.controller(&["--repository-root", world.repository_root().to_str().unwrap()]);
    (world, controller)
});

impl World {
    /// The world that most tests share, each in a namespace of its own. Its controller is running.
    pub fn shared() -> &'static Self {
        &SHARED.0
    }

    pub fn shared_controller() -> &'static Controller {
        &SHARED.1
    }

    /// The shared controller, if this is the shared world. Any other controller checks itself when it is dropped.
    pub(super) fn controller_if_shared(&self) -> Option<&'static Controller> {
        LazyLock::get(&SHARED).filter(|(world, _)| std::ptr::eq(world, self)).map(|(_, controller)| controller)
    }

    /// A world of its own, with the CRDs and no controller: for restarts, faults, and what disturbs a whole cluster.
    pub fn new() -> Self {
        let world = Self::bare();
        world.apply(&run(&mut rollcall(&["crds"]), "").success());
        world.until_established("--all");
        world.checks.record_releases(&world);
        world
    }

    /// A cluster that knows nothing of Rollcall.
    pub fn bare() -> Self {
        let sandbox = RUNTIME.block_on(Sandbox::start(Options { audit: true, ..Options::default() })).unwrap();
        let client = RUNTIME.block_on(async { sandbox.client() });
        Self { sandbox, client, checks: Checks::default() }
    }

    /// The shared controller's `--repository-root`. It goes with the sandbox's files.
    pub fn repository_root(&self) -> PathBuf {
        self.sandbox.kubeconfig().with_file_name("repositories")
    }

    pub fn controller(&self, args: &[&str]) -> Controller {
        Controller::start(self.sandbox.kubeconfig(), args)
    }

    pub fn proxy(&self) -> Proxy {
        RUNTIME.block_on(Proxy::start(&self.sandbox))
    }

    /// One of the sandbox's programs, aimed at it.
    pub fn program(&self, name: &str) -> Command {
        let (mut command, kubeconfig) = (Command::new(self.sandbox.program(name)), self.sandbox.kubeconfig());
        command.env("KUBECONFIG", kubeconfig).env("KUBECACHEDIR", kubeconfig.with_file_name("cache"));
        command.env("HOME", kubeconfig.with_file_name("home"));
        command
    }

    pub fn rollcall(&self, args: &[&str]) -> Command {
        let mut command = rollcall(args);
        command.env("KUBECONFIG", self.sandbox.kubeconfig());
        command
    }

    /// `args` is split at white space.
    pub fn try_kubectl(&self, args: &str, stdin: &str) -> Output {
        run(self.program("kubectl").args(args.split_whitespace()), stdin)
    }

    #[track_caller]
    pub fn kubectl(&self, args: &str) -> String {
        self.try_kubectl(args, "").success()
    }

    #[track_caller]
    pub fn apply(&self, yaml: &str) {
        self.try_kubectl("apply --server-side --force-conflicts -f -", yaml).success();
    }

    /// Waits for the CRD of this name, or for `--all`. kubectl's wait fails at once on one that has no conditions yet.
    #[track_caller]
    pub fn until_established(&self, crd: &str) {
        let wait = format!("wait --for=condition=Established crd {crd}");
        until(&format!("crd {crd} to be established"), || self.try_kubectl(&wait, "").code == 0);
    }

    /// A plain request, which costs far less than a run of kubectl. A PATCH is a merge patch.
    pub fn request(&self, method: &str, path: &str, body: &Value) -> Result<Value, Box<kube::core::Status>> {
        let media_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("Content-Type", media_type);
        let request = request.header("User-Agent", "tester");
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        RUNTIME.block_on(self.client.request(request.body(body).unwrap())).map_err(|error| match error {
            kube::Error::Api(status) => status,
            other => panic!("{method} {path}: {other}"),
        })
    }

    /// The object or list at a path, if there is one.
    #[track_caller]
    pub fn get(&self, path: &str) -> Option<Value> {
        match self.request("GET", path, &Value::Null) {
            Err(status) if status.code == 404 => None,
            result => Some(result.unwrap()),
        }
    }

    /// Every request that a controller or a command has made so far.
    pub fn requests(&self) -> Vec<Request> {
        self.sandbox
            .audit()
            .unwrap()
            .into_iter()
            .filter(|request| request.user_agent.starts_with("rollcall/"))
            .collect()
    }
}

pub fn is_write(request: &Request) -> bool {
    !matches!(request.verb.as_str(), "get" | "list" | "watch")
}
