//! Programs and a folder that cannot outlive this process.
//!
//! Destructors do not run after `kill -9`, and a parent-death signal follows a thread, not the process. What always
//! happens is that the kernel closes pipes, so two shells each wait for the end of one:
//!
//! - the *leader* heads the programs' process group, and kills it when this process has gone;
//! - the *sweeper* removes the folder when this process and every program have gone.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, PipeWriter};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;

use super::{Error, cannot};

const SHELL: &str = "/bin/sh";

/// Fields drop in this order, which stops the programs before their folder goes.
pub(super) struct Processes {
    running: Mutex<BTreeMap<&'static str, Program>>,
    leader: Watchdog,
    sweeper: Watchdog,
    pub folder: PathBuf,
}

impl Processes {
    pub fn new() -> Result<Self, Error> {
        let folder = tempfile::Builder::new()
            .prefix("rollcall-sandbox-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .map_err(cannot("make a folder in", &std::env::temp_dir()))?;
        let watchdog = |script| Watchdog::start(script, folder.path()).map_err(cannot("run", Path::new(SHELL)));
        let (leader, sweeper) = (watchdog("kill -s KILL 0")?, watchdog(r#"rm -rf -- "$1""#)?);
        Ok(Self { running: Mutex::default(), leader, sweeper, folder: folder.keep() })
    }

    /// Runs a program in the folder, after killing any earlier run of it.
    pub fn run<'a>(
        &self,
        programs: &Path,
        name: &'static str,
        args: impl Iterator<Item = &'a str>,
    ) -> Result<(), Error> {
        let mut running = self.running.lock();
        running.remove(name);
        let path = programs.join(name);
        let spawn = || {
            let log = File::create(self.log(name))?;
            let mut command = Command::new(&path);
            // The user's ETCD_* and proxy variables are not meant for these. Fewer garbage collections save CPU.
            command.args(args).current_dir(&self.folder).env_clear().env("GOGC", "200");
            if cfg!(target_arch = "aarch64") {
                command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
            }
            // No program reads its standard input, so each is given the sweeper's pipe there, to hold it open.
            command.stdin(self.sweeper.pipe.try_clone()?).stdout(log.try_clone()?).stderr(log);
            command.process_group(self.leader.shell.0.id().cast_signed()).spawn()
        };
        running.insert(name, Program(spawn().map_err(cannot("run", &path))?));
        Ok(())
    }

    pub fn pid_of(&self, name: &str) -> Option<u32> {
        self.running.lock().get(name).map(|program| program.0.id())
    }

    /// Fails if a program has stopped.
    pub fn check(&self) -> Result<(), Error> {
        for (&program, child) in self.running.lock().iter_mut() {
            if let Ok(Some(status)) = child.0.try_wait() {
                let log = fs::read_to_string(self.log(program)).unwrap_or_default();
                let lines: Vec<_> = log.lines().collect();
                return Err(Error::Stopped {
                    program,
                    status,
                    log: lines[lines.len().saturating_sub(10)..].join("\n"),
                });
            }
        }
        Ok(())
    }

    fn log(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{name}.log"))
    }
}

/// Killed when dropped: its data is thrown away, so a graceful stop would only be slower.
struct Program(Child);

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A shell that runs a script once every copy of `pipe` is closed. Dropping it waits for that script.
struct Watchdog {
    pipe: PipeWriter,
    shell: Awaited,
}

impl Watchdog {
    fn start(script: &str, argument: &Path) -> io::Result<Self> {
        let (input, pipe) = io::pipe()?;
        let mut command = Command::new(SHELL);
        command.arg("-c").arg(format!("trap '' HUP INT TERM; read -r line; {script}"));
        command.arg("rollcall-watchdog").arg(argument).env_clear().env("PATH", system_path());
        // In a group of its own, Ctrl-C and a signal to the owner's group pass it by.
        let shell = command.stdin(input).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn()?;
        Ok(Self { pipe, shell: Awaited(shell) })
    }
}

fn system_path() -> std::ffi::OsString {
    let mut path = std::ffi::OsString::from("/usr/bin:/bin:");
    path.push(std::env::var_os("PATH").unwrap_or_default());
    path
}

struct Awaited(Child);

impl Drop for Awaited {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}
