//! The commands that people use against a cluster.

mod any_manifests;
mod connections;
mod diff;
mod health;
mod history;
mod install;
mod local;
mod offline;
mod parents;
mod rollout;
mod uninstall;

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::command::{Output, assert_ends, isolated, run};
use crate::support::scene::Scene;
use crate::support::world::{eventually, until};

/// `line` is split at white space.
fn command(scene: &Scene<'_>, line: &str) -> Command {
    scene.world.rollcall(&line.split_whitespace().collect::<Vec<_>>())
}

/// Runs a command with the scene's namespace after `-n`.
fn rollcall(scene: &Scene<'_>, line: &str, stdin: &str) -> Output {
    run(command(scene, line).args(["-n", &scene.name]), stdin)
}

/// Like [`rollcall`], on a terminal of 80 columns that util-linux's `script` provides. All output is in `stdout`.
fn on_terminal(scene: &Scene<'_>, line: &str, typed: &str) -> Output {
    let line = format!("stty cols 80 rows 40; exec '{}' {line} -n {}", env!("CARGO_BIN_EXE_rollcall"), scene.name);
    let mut script = isolated(Path::new("script"), &["--quiet", "--return", "--command", &line, "/dev/null"]);
    script.env("KUBECONFIG", scene.world.sandbox.kubeconfig());
    run(script.envs([("TERM", "xterm"), ("NO_COLOR", "1"), ("SHELL", "/bin/sh")]), typed)
}

fn json(output: &Output) -> Value {
    serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("not JSON: {output:?}"))
}

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    folder
}

/// The kubeconfig of an account that may do only this, and only in the scene's namespace.
fn account(scene: &Scene<'_>, name: &str, verbs: &str, resources: &str) -> std::path::PathBuf {
    scene.kubectl(&format!("create serviceaccount {name}"));
    scene.kubectl(&format!("create role {name} --verb={verbs} --resource={resources}"));
    scene.kubectl(&format!("create rolebinding {name} --role={name} --serviceaccount={}:{name}", scene.name));
    let (token, sandbox) = (scene.kubectl(&format!("create token {name}")), &scene.world.sandbox);
    let path = sandbox.kubeconfig().with_file_name(format!("{}-{name}", scene.name));
    sandbox.write_kubeconfig(&path, &format!("https://{}", sandbox.server()), Some(token.trim())).unwrap();
    let first = resources.split(',').next().unwrap();
    let ask = format!("auth can-i get {first} -n {} --kubeconfig {}", scene.name, path.display());
    until("the role to count", || scene.world.try_kubectl(&ask, "").code == 0);
    path
}

/// A command in the background. It is killed when dropped.
struct Running {
    process: Child,
    folder: TempDir,
}

impl Running {
    fn start(scene: &Scene<'_>, line: &str, stdin: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let file = |name| File::create(folder.path().join(name)).unwrap();
        let mut command = command(scene, line);
        command.args(["-n", &scene.name]).stdin(Stdio::piped()).stdout(file("out")).stderr(file("err"));
        let mut process = command.spawn().unwrap();
        process.stdin.take().unwrap().write_all(stdin.as_bytes()).unwrap();
        Self { process, folder }
    }

    fn read(&self, name: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&std::fs::read(self.folder.path().join(name)).unwrap()).into_owned()
    }

    /// Waits until it has printed this, and checks that it goes on.
    #[track_caller]
    fn says(&mut self, part: &str) {
        until(part, || {
            let text = self.read("out") + &self.read("err");
            assert!(self.process.try_wait().unwrap().is_none(), "it ended before {part:?}:\n{text}");
            text.contains(part)
        });
    }

    /// A signal's name, such as TERM.
    fn signal(&self, signal: &str) {
        run(Command::new("kill").args([&format!("-{signal}"), &self.process.id().to_string()]), "").success();
    }

    #[track_caller]
    fn end(mut self) -> Output {
        let code = eventually("the command to end", || self.process.try_wait().unwrap()).code().unwrap();
        Output { code, stdout: self.read("out"), stderr: self.read("err") }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the command printed:\n{}{}", self.read("out"), self.read("err"));
        }
        let _ = (self.process.kill(), self.process.wait());
    }
}
