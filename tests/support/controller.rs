//! The controller as a process of its own.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use super::command::{isolated, run};
use super::panics::{self, Panics};
use super::world::{PATIENCE, eventually, until};

const DONE: &str = r#"rollcall_reconciles_total{result="done"}"#;
const WAITING: &str = r#"rollcall_reconciles_total{result="waiting"}"#;

/// Killed with SIGKILL when dropped, or when the tests' process ends. Dropping it fails the test if it has panicked.
pub struct Controller {
    process: Child,
    watchdog: Child,
    folder: TempDir,
    address: String,
    /// After SIGSTOP it accepts connections and never answers.
    frozen: AtomicBool,
}

impl Controller {
    /// Returns as soon as the process listens, which is before it has done anything.
    pub fn start(kubeconfig: &Path, args: &[&str]) -> Self {
        Self::start_binary(Path::new(env!("CARGO_BIN_EXE_rollcall")), kubeconfig, args)
    }

    /// Likewise for another build of Rollcall.
    pub fn start_binary(binary: &Path, kubeconfig: &Path, args: &[&str]) -> Self {
        Self::start_command(isolated(binary, &[]), kubeconfig, args)
    }

    /// Likewise for a command that has its own environment, and no argument yet.
    pub fn start_command(mut command: Command, kubeconfig: &Path, args: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        command.args(["controller", "--listen", "127.0.0.1:0", "--log-format", "json"]);
        command.args(args).env("KUBECONFIG", kubeconfig).env("RUST_LOG", "rollcall=debug");
        let log = File::options().create(true).append(true).open(folder.path().join("log")).unwrap();
        let process = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn().unwrap();
        let mut watchdog = Command::new("sh");
        watchdog.args(["-c", r#"read _; kill -9 "$0"; rm -r "$1""#, &process.id().to_string()]).arg(folder.path());
        let watchdog = watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let mut controller = Self { process, watchdog, folder, address: String::new(), frozen: false.into() };
        controller.address = eventually("the controller to listen", || {
            assert!(controller.exit_code().is_none(), "the controller ended:\n{}", controller.log());
            let address = |line: &str| Some(line.parse::<Value>().ok()?["address"].as_str()?.to_owned());
            controller.log().lines().find_map(address)
        });
        controller
    }

    pub(super) fn log_file(&self) -> PathBuf {
        self.folder.path().join("log")
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log_file()).unwrap()).into_owned()
    }

    /// A signal's name, such as TERM.
    pub fn signal(&self, signal: &str) {
        run(Command::new("kill").args([&format!("-{signal}"), &self.process.id().to_string()]), "").success();
        self.frozen.store(signal == "STOP", SeqCst);
    }

    /// None while it runs.
    pub fn exit_code(&mut self) -> Option<i32> {
        self.process.try_wait().unwrap().map(|status| status.code().unwrap_or(-1))
    }

    /// The status code and the body.
    pub fn http(&self, path: &str) -> (u16, String) {
        http_get(&self.address, path).unwrap()
    }

    /// The sum of the series that start with `prefix`. Fails if there is none.
    #[track_caller]
    pub fn metric(&self, prefix: &str) -> f64 {
        let text = self.http("/metrics").1;
        let Some(sum) = sum(&text, prefix) else { panic!("no series starts with {prefix} in:\n{text}") };
        sum
    }

    /// For a counter with labels, whose series appears only with its first increment. Its name must be a documented one.
    #[track_caller]
    pub fn counter_or_zero(&self, prefix: &str) -> f64 {
        let name = prefix.split('{').next().unwrap();
        let is_documented = include_str!("../../docs/operations.md").contains(&format!("| `{name}` | `"));
        assert!(is_documented && name.ends_with("_total"), "{name} is no counter with labels in docs/operations.md");
        sum(&self.http("/metrics").1, prefix).unwrap_or(0.0)
    }

    /// Waits until there have been so many whole reconciles, none is queued, and none has just been put off.
    pub fn until_idle(&self, parents: usize) {
        until("the controller to be idle", || {
            if self.counter_or_zero(DONE) < parents as f64 || self.metric("rollcall_leader") == 0.0 {
                return false;
            }
            // A reconcile that waits for a source or a listing is on a 200 ms timer, and so in no queue.
            let put_off = self.counter_or_zero(WAITING);
            std::thread::sleep(Duration::from_millis(500));
            self.counter_or_zero(WAITING) == put_off && self.metric("rollcall_queue_depth") == 0.0
        });
    }

    /// Proves that an otherwise idle controller has seen `change`, by waiting for the reconciles that it must cause.
    pub fn reconciles_after<T>(&self, parents: usize, change: impl FnOnce() -> T) {
        self.until_idle(0);
        let before = self.counter_or_zero(DONE) as usize;
        change();
        self.until_idle(before + parents);
    }

    /// Every panic so far. One that has exited or is frozen has only its log to tell.
    pub(super) fn panics(&self) -> Panics {
        let counted = if self.frozen.load(SeqCst) { None } else { panics::counted_at(&self.address) };
        Panics::find(&self.log(), counted.unwrap_or(0))
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        let panics = self.panics();
        for process in [&mut self.watchdog, &mut self.process] {
            let _ = (process.kill(), process.wait());
        }
        if std::thread::panicking() {
            let log = self.log();
            eprintln!("the controller's log ends:\n{}", &log[log.ceil_char_boundary(log.len().saturating_sub(4000))..]);
            eprint!("{}", panics.report);
        } else {
            assert!(panics.is_empty(), "the controller panicked:\n{}", panics.report);
        }
    }
}

pub(super) fn http_get(address: &str, path: &str) -> io::Result<(u16, String)> {
    let (mut stream, mut answer) = (std::net::TcpStream::connect(address)?, String::new());
    stream.set_read_timeout(Some(*PATIENCE))?;
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut answer)?;
    let (head, body) = answer.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    let code = head.split(' ').nth(1).and_then(|code| code.parse().ok()).ok_or(io::ErrorKind::InvalidData)?;
    Ok((code, body.to_owned()))
}

/// The sum of the series that start with `prefix`, if there are any.
pub(super) fn sum(metrics: &str, prefix: &str) -> Option<f64> {
    let series = metrics.lines().filter(|line| line.starts_with(prefix));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).reduce(|sum, value| sum + value)
}
