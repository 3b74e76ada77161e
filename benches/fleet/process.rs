//! Programs that cannot outlive the benchmark, and what the kernel says they use.

use std::fs::{self, File};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rollcall::sandbox::Sandbox;
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::time::sleep;

use crate::ARGS;

/// Linux's USER_HZ.
const TICKS_PER_SECOND: f64 = 100.0;

/// User and system time so far.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let after_name = stat.rsplit_once(')').context("no name in /proc/PID/stat")?.1;
    let ticks = after_name.split_whitespace().skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(ticks / TICKS_PER_SECOND)
}

/// Killed when dropped.
pub struct Process {
    /// Kills the program when its input closes, which happens however the benchmark ends.
    _watchdog: Child,
    child: Child,
    pid: u32,
    output: NamedTempFile,
}

impl Process {
    /// The program knows no cluster but the sandbox, and none of the user's settings.
    pub fn start(sandbox: &Sandbox, program: impl AsRef<Path>, args: &[&str]) -> Result<Self> {
        let (program, kubeconfig) = (program.as_ref(), sandbox.kubeconfig());
        let home = kubeconfig.with_file_name("home");
        fs::create_dir_all(&home)?;
        let output = NamedTempFile::new_in(&home)?;
        let file = File::options().append(true).open(&output)?;
        let mut command = Command::new(program);
        command.args(args).env_clear().env("KUBECONFIG", kubeconfig).env("HOME", &home).current_dir(&home);
        command.env("ROLLCALL_HELM", sandbox.program("helm"));
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).kill_on_drop(true);
        let child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
        let pid = child.id().context("the program has no process id")?;
        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", r#"read -r line; kill -s KILL "$0""#, &pid.to_string()]).process_group(0);
        watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
        Ok(Self { _watchdog: watchdog.spawn()?, child, pid, output })
    }

    /// Waits for a successful end.
    pub async fn finish(mut self) -> Result<()> {
        let status = self.child.wait().await?;
        ensure!(status.success(), "a program failed ({status}):\n{}", self.output()?);
        Ok(())
    }

    fn output(&self) -> Result<String> {
        Ok(fs::read_to_string(&self.output)?)
    }
}

/// `rollcall controller`, logging as it does by default but for the format.
pub struct Controller {
    process: Process,
    address: String,
}

impl Controller {
    pub async fn start(sandbox: &Sandbox) -> Result<Self> {
        let args = ["controller", "--listen", "127.0.0.1:0", "--log-format", "json"];
        let mut process = Process::start(sandbox, &ARGS.binary, &args)?;
        let address = |line: &str| Some(line.parse::<Value>().ok()?["address"].as_str()?.to_owned());
        loop {
            if let Some(address) = process.output()?.lines().find_map(address) {
                return Ok(Self { process, address });
            }
            ensure!(process.child.try_wait()?.is_none(), "the controller ended:\n{}", process.output()?);
            sleep(Duration::from_millis(20)).await;
        }
    }

    pub async fn stop(mut self) -> Result<()> {
        Ok(self.process.child.kill().await?)
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        cpu_seconds(self.process.pid)
    }

    pub fn peak_mib(&self) -> Result<f64> {
        self.memory("VmHWM:")
    }

    pub fn resident_mib(&self) -> Result<f64> {
        self.memory("VmRSS:")
    }

    /// Without the program's own pages, which the kernel may drop, and so hide a leak.
    pub fn anonymous_mib(&self) -> Result<f64> {
        self.memory("RssAnon:")
    }

    fn memory(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.pid))?;
        let kib = status.lines().find_map(|line| line.strip_prefix(field)).context("the controller has ended")?;
        Ok(kib.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }

    /// One series, if it is there. A scrape costs the controller CPU and memory, so read those first.
    pub async fn metric(&self, series: &str) -> Result<Option<f64>> {
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).await?, String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
        stream.read_to_string(&mut answer).await?;
        Ok(answer.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')).map(str::parse).transpose()?)
    }
}
