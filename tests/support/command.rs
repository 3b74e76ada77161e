//! Runs programs as a user would, but never with the user's kubeconfig.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Standard output, of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

pub fn rollcall(args: &[&str]) -> Command {
    isolated(Path::new(env!("CARGO_BIN_EXE_rollcall")), args)
}

/// Any build of Rollcall, cut off from the user's clusters.
pub fn isolated(binary: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(binary);
    command.args(args).env("KUBECONFIG", "/nonexistent/kubeconfig").env_remove("KUBERNETES_SERVICE_HOST");
    command.env("RUST_BACKTRACE", "0");
    command.env("ROLLCALL_HELM", PROGRAMS.join("helm")).env("ROLLCALL_KUSTOMIZE", PROGRAMS.join("kustomize"));
    command
}

/// The folder of the sandbox's programs. It is found on a thread of its own, since a test may be inside a runtime.
pub static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let find = || tokio::runtime::Runtime::new().unwrap().block_on(rollcall::sandbox::programs()).unwrap();
    std::thread::spawn(find).join().unwrap()
});

pub fn run(command: &mut Command, stdin: &str) -> Output {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        // The command may exit without reading.
        scope.spawn(move || pipe.write_all(stdin.as_bytes()).is_ok());
        child.wait_with_output().unwrap()
    });
    let stderr = String::from_utf8(output.stderr).unwrap();
    // `demo` and `test --sandbox` run a controller, which survives a panic in a reconcile.
    assert!(!stderr.lines().any(super::panics::is_rust_panic), "{command:?} panicked:\n{stderr}");
    Output { code: output.status.code().unwrap_or(-1), stdout: String::from_utf8(output.stdout).unwrap(), stderr }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

#[track_caller]
pub fn assert_ends(output: &Output, code: i32, parts: &[&str]) {
    let both = format!("{}{}", output.stdout, output.stderr);
    assert_eq!(output.code, code, "{both}");
    parts.iter().for_each(|part| assert_contains(&both, part));
}
