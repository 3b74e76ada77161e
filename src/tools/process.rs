//! Runs a program in a scratch folder, with an empty environment, and within limits on time, memory and output.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, io};

use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use super::BuildError;

pub(crate) const HELM: Program = Program { name: "helm", variable: "ROLLCALL_HELM", builds: "a chart" };
pub(crate) const KUSTOMIZE: Program = Program {
    name: "kustomize",
    variable: "ROLLCALL_KUSTOMIZE",
    builds: "a kustomization that does more than list resources",
};

pub(super) const LIMITS: Limits = Limits { time: Duration::from_secs(30), memory: 512 << 20, output: 64 << 20 };
/// The exit status of a Go program after a panic or a fatal error of its runtime.
const GO_CRASH: i32 = 2;
const MAX_STDERR: usize = 1 << 20;
/// A proxy that cannot be dialled, should anything try the network after all. Go never uses a proxy for loopback.
const NO_NETWORK: &str = "http://127.0.0.1:0";

static FALLBACK_FOLDER: OnceLock<PathBuf> = OnceLock::new();

/// From now on, this process also looks for the programs in `folder`, before PATH. It is for the sandbox's.
pub(crate) fn also_search(folder: &Path) {
    FALLBACK_FOLDER.get_or_init(|| folder.to_owned());
}

pub(super) fn search(name: &Path) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = FALLBACK_FOLDER.get().cloned().into_iter().chain(env::split_paths(&path));
    folders.filter(|folder| folder.is_absolute()).map(|folder| folder.join(name)).find(|path| is_program(path))
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}

#[derive(Clone, Copy)]
pub(crate) struct Program {
    pub name: &'static str,
    /// The environment variable that gives its path.
    pub variable: &'static str,
    builds: &'static str,
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    time: Duration,
    memory: u64,
    output: usize,
}

#[derive(Debug)]
pub(super) enum Failure {
    /// It ended by itself, and this is its standard error.
    Refused(String),
    TimedOut,
    OutOfMemory,
    TooMuchOutput,
    /// By a signal from elsewhere, such as the kernel's when the whole container lacks memory.
    Killed(i32),
    /// Go's runtime gave up, with this first line. That says nothing of the chart.
    Crashed(String),
    Io(io::Error),
}

impl Program {
    /// A command with nothing of this process's environment. Its PATH is empty, so it cannot run `git` either.
    pub(super) fn command(self, scratch: &Path) -> Result<Command, BuildError> {
        let mut command = Command::new(self.find()?);
        command.current_dir(scratch).env_clear().env("HOME", scratch).env("TMPDIR", scratch).env("PATH", "");
        command.env("HTTP_PROXY", NO_NETWORK).env("HTTPS_PROXY", NO_NETWORK);
        // Most runs end before they would need to collect garbage, which saves a third of their time.
        command.env("GOGC", "off").env("GOMEMLIMIT", "192MiB").env("GOMAXPROCS", "2");
        Ok(command)
    }

    pub(super) fn find(self) -> Result<PathBuf, BuildError> {
        let Self { name, variable, builds } = self;
        let given = env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from);
        let found = match &given {
            Some(given) if given.components().count() > 1 => {
                std::path::absolute(given).ok().filter(|path| is_program(path))
            }
            Some(given) => search(given),
            None => search(Path::new(name)),
        };
        found.ok_or_else(|| {
            BuildError::transient(match given {
                Some(given) => format!("{builds} needs the {name} program, and {variable} is {given:?}, which is none"),
                None => format!("{builds} needs the {name} program; put it on PATH, or set {variable} to its path"),
            })
        })
    }

    /// `subject` is what it was building.
    pub(super) fn explain(self, subject: &str, failure: Failure) -> BuildError {
        let (name, Limits { time, memory, output }) = (self.name, LIMITS);
        let over = |what: String| {
            BuildError::permanent(format!("{subject}: {name} was stopped, because it {what}; look for a runaway loop"))
        };
        match failure {
            Failure::Refused(stderr) => BuildError::permanent(format!("{subject}: {}", last_error(&stderr))),
            Failure::TimedOut => over(format!("took more than the limit of {} s", time.as_secs())),
            Failure::OutOfMemory => over(format!("needed more than the limit of {} MiB of memory", memory >> 20)),
            Failure::TooMuchOutput => over(format!("printed more than the limit of {} MiB", output >> 20)),
            Failure::Killed(signal) => BuildError::transient(format!("{subject}: {name} was ended by signal {signal}")),
            Failure::Crashed(line) => BuildError::transient(format!(
                "{subject}: {name} crashed, as it may at the limit of {} MiB of memory: {line}",
                memory >> 20
            )),
            Failure::Io(error) => BuildError::transient(format!("{subject}: cannot run {name}: {error}")),
        }
    }
}

/// Both programs print their warnings first, and then one error, which may have several lines.
pub(super) fn last_error(stderr: &str) -> &str {
    let error = stderr.strip_prefix("Error: ").or_else(|| Some(stderr.split_once("\nError: ")?.1));
    error.unwrap_or(stderr).trim()
}

/// A folder that only this user can read. It is removed when dropped.
pub(super) fn scratch() -> Result<TempDir, BuildError> {
    let private = std::fs::Permissions::from_mode(0o700);
    tempfile::Builder::new().prefix("rollcall-build-").permissions(private).tempdir().map_err(no_scratch)
}

pub(super) fn no_scratch(error: io::Error) -> BuildError {
    BuildError::transient(format!("cannot write to a temporary folder: {}; set TMPDIR to another", error.kind()))
}

/// What the program prints. If the future is dropped, the program is killed.
pub(super) async fn run(mut command: Command, input: &[u8], limits: Limits) -> Result<Vec<u8>, Failure> {
    // In a group of its own, Ctrl-C reaches only Rollcall, and cannot pass for a failure of the chart.
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).kill_on_drop(true);
    let mut child = command.spawn().map_err(Failure::Io)?;
    restrict(child.id(), limits).map_err(Failure::Io)?;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let feed = async {
        if let Some(mut stdin) = stdin {
            // If it stops reading, its exit status says why.
            let _ = stdin.write_all(input).await;
        }
        Ok(())
    };
    let finish = async {
        let ((), output, errors) = tokio::try_join!(feed, read(stdout, limits.output), read_start(stderr))?;
        let status = child.wait().await.map_err(Failure::Io)?;
        match status.signal() {
            _ if status.success() => Ok(output),
            _ if is_out_of_memory(&errors) && status.code() != Some(1) => Err(Failure::OutOfMemory),
            Some(signal) => Err(Failure::Killed(signal)),
            None if status.code() == Some(GO_CRASH) => {
                Err(Failure::Crashed(errors.lines().next().unwrap_or_default().to_owned()))
            }
            None => Err(Failure::Refused(errors)),
        }
    };
    let result = tokio::time::timeout(limits.time, finish).await.unwrap_or(Err(Failure::TimedOut));
    // Its memory must be free before the next one starts.
    let _ = child.kill().await;
    result
}

/// The ways in which Go's runtime says so.
fn is_out_of_memory(stderr: &str) -> bool {
    ["out of memory", "cannot allocate memory", "stack overflow"].iter().any(|sign| stderr.contains(sign))
}

/// Go reserves far more address space than it uses, so the limit is on writable memory. The one on CPU time ends a
/// program that has outlived a killed Rollcall.
#[cfg(target_os = "linux")]
fn restrict(id: Option<u32>, limits: Limits) -> io::Result<()> {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

    let Some(pid) = id.and_then(|id| Pid::from_raw(id.try_into().ok()?)) else { return Ok(()) };
    let cpu_seconds = 3 * limits.time.as_secs().max(1);
    for (resource, limit) in [(Resource::Data, limits.memory), (Resource::Cpu, cpu_seconds), (Resource::Core, 0)] {
        let limit = Some(getrlimit(resource).maximum.map_or(limit, |inherited| inherited.min(limit)));
        prlimit(Some(pid), resource, Rlimit { current: limit, maximum: limit })?;
    }
    Ok(())
}

/// Only Linux can limit another process.
#[cfg(not(target_os = "linux"))]
fn restrict(_: Option<u32>, _: Limits) -> io::Result<()> {
    Ok(())
}

async fn read(pipe: Option<impl AsyncRead + Unpin>, limit: usize) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(limit as u64 + 1).read_to_end(&mut bytes).await.map_err(Failure::Io)?;
    }
    if bytes.len() > limit { Err(Failure::TooMuchOutput) } else { Ok(bytes) }
}

/// Discards the rest, so that many warnings neither block nor fail a run.
async fn read_start(pipe: Option<impl AsyncRead + Unpin>) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    if let Some(mut pipe) = pipe {
        (&mut pipe).take(MAX_STDERR as u64).read_to_end(&mut bytes).await.map_err(Failure::Io)?;
        tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await.map_err(Failure::Io)?;
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn shell(script: &str, limits: Limits) -> Result<String, Failure> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]);
        run(command, b"go\n", limits).await.map(|output| String::from_utf8(output).unwrap())
    }

    #[tokio::test]
    async fn a_program_that_passes_a_limit_is_ended() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("pid");
        let endless = format!("echo $$ > {}; exec sleep 1000", file.display());
        let result = shell(&endless, Limits { time: Duration::from_secs(2), ..LIMITS }).await;
        assert!(matches!(result, Err(Failure::TimedOut)), "{result:?}");
        let pid = rustix::process::Pid::from_raw(std::fs::read_to_string(file).unwrap().trim().parse().unwrap());
        assert!(rustix::process::test_kill_process(pid.unwrap()).is_err(), "it still runs");

        let result = shell("exec yes", Limits { output: 1000, ..LIMITS }).await;
        assert!(matches!(result, Err(Failure::TooMuchOutput)), "{result:?}");
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn the_memory_limit_holds_before_any_input_is_read() {
        assert_eq!(shell("read line; ulimit -d", LIMITS).await.unwrap(), format!("{}\n", 512 << 10));
    }

    #[tokio::test]
    async fn only_a_crash_or_a_signal_from_elsewhere_is_worth_a_retry() {
        for (script, is_transient, message) in [
            ("echo 'level=WARN x\nError: one\n two' >&2; exit 1", false, "c: one\n two"),
            ("echo 'Error: out of memory' >&2; exit 1", false, "c: out of memory"),
            ("echo 'fatal error: out of memory' >&2; exit 2", false, "limit of 512 MiB"),
            ("kill -9 $$", true, "signal 9"),
            ("echo 'fatal error: fault\n\ngoroutine 1' >&2; exit 2", true, "512 MiB of memory: fatal error: fault"),
        ] {
            let found = HELM.explain("c", shell(script, LIMITS).await.unwrap_err());
            assert!(found.is_transient == is_transient && found.error.to_string().contains(message), "{found:?}");
        }
    }
}
