//! `rollcall sandbox`: how it gets its programs, and how it ends.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use sha2::{Digest, Sha256};

use super::{SHARED, any_alive, processes, until};
use crate::support::command::{assert_contains, rollcall, run};

/// The files of a release, by path. Each program is a script that runs the real one.
fn release() -> HashMap<String, Vec<u8>> {
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let script = |name| format!("#!/bin/sh\nexec '{}' \"$@\"\n", SHARED.program(name).display()).into_bytes();
    let mut files = HashMap::new();
    for name in ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"] {
        let path = format!("/kubernetes/v1.34.3/bin/linux/{arch}/{name}");
        files.insert(format!("{path}.sha256"), format!("{:x}", Sha256::digest(script(name))).into());
        files.insert(path, script(name));
    }
    let stem = format!("etcd-v3.5.21-linux-{arch}");
    let pack = |folder: &str, program| {
        let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        for (name, content) in [("README.md", b"text".to_vec()), (program, script(program))] {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, format!("{folder}{name}"), &*content).unwrap();
        }
        archive.into_inner().unwrap().finish().unwrap()
    };
    // This mirror has helm, and lacks kustomize.
    let (name, helm) = (format!("helm-v4.2.0-linux-{arch}.tar.gz"), pack(&format!("linux-{arch}/"), "helm"));
    files.insert(format!("/helm/{name}.sha256sum"), format!("{:x}  {name}\n", Sha256::digest(&helm)).into());
    files.insert(format!("/helm/{name}"), helm);
    let archive = pack(&format!("{stem}/"), "etcd");
    let sums = format!("{:064}  etcd-v3.5.21-other.zip\n{:x}  {stem}.tar.gz\n", 0, Sha256::digest(&archive));
    files.insert("/etcd/v3.5.21/SHA256SUMS".into(), sums.into());
    files.insert(format!("/etcd/v3.5.21/{stem}.tar.gz"), archive);
    files
}

/// Serves files on loopback. Returns its URL, and the paths that were asked for.
fn mirror(files: HashMap<String, Vec<u8>>) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, requests) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(Mutex::new(Vec::new())));
    let log = requests.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap();
            log.lock().push(path.to_owned());
            let (status, body) = files.get(path).map_or(("404 Not Found", &[][..]), |body| ("200 OK", body));
            write!(stream, "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len()).unwrap();
            stream.write_all(body).unwrap();
        }
    });
    (url, requests)
}

fn sandbox(home: &Path, mirror: &str) -> Command {
    let mut command = rollcall(&["sandbox"]);
    command.env_remove("ROLLCALL_SANDBOX_BIN").env("ROLLCALL_SANDBOX_MIRROR", mirror).env("NO_PROXY", "127.0.0.1");
    command.env("HOME", home).env_remove("XDG_CACHE_HOME");
    command
}

/// Ends the command if a test fails.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
#[cfg(target_os = "linux")]
fn two_at_once_install_once_and_leave_nothing_however_they_end() {
    let (home, files) = (tempfile::tempdir().unwrap(), release());
    let count = files.len();
    let (url, requests) = mirror(files);
    let started = [Signal::INT, Signal::KILL].map(|signal| {
        let mut command = sandbox(home.path(), &url);
        (signal, Running(command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()))
    });
    let ready = started.map(|(signal, mut running)| {
        let (mut stdout, mut line) = (BufReader::new(running.0.stdout.take().unwrap()), String::new());
        stdout.read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "{}", std::io::read_to_string(running.0.stderr.take().unwrap()).unwrap());
        (signal, running, stdout, line)
    });
    assert_eq!(requests.lock().len(), count + 2, "each file once, and whether there is a helm and a kustomize");
    let bin = home.path().join(".cache/rollcall/sandbox-1.34.3/bin");
    assert!(bin.join("helm").is_file() && !bin.join("kustomize").exists());

    for (signal, mut running, mut stdout, line) in ready {
        let owner = &mut running.0;
        let kubeconfig = Path::new(line.strip_prefix("export KUBECONFIG=").unwrap().trim_end());
        let folder = kubeconfig.parent().unwrap();
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(folder), mode(kubeconfig)), (0o700, 0o600));
        let children: Vec<_> = processes().iter().filter(|row| row.1 == owner.id()).map(|row| row.0).collect();
        assert_eq!(children.len(), 6, "four programs and two watchdogs");

        // To the whole group, as a terminal sends Ctrl-C.
        kill_process_group(Pid::from_child(owner), signal).unwrap();
        assert_eq!(owner.wait().unwrap().success(), signal == Signal::INT);
        until("the processes and the folder to go", || !any_alive(&children) && !folder.exists());
        assert_eq!(stdout.read(&mut [0]).unwrap(), 0, "one line is all of standard output");
        assert_contains(&std::io::read_to_string(owner.stderr.take().unwrap()).unwrap(), "no container runs");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_bad_download_installs_nothing() {
    for (ending, replacement, message) in [
        ("/kubectl", Some("tampered"), "was published. Nothing was installed"),
        (".tar.gz", Some("tampered"), "was published. Nothing was installed"),
        ("/SHA256SUMS", Some(""), "does not list etcd-v3.5.21"),
        ("/kube-scheduler", None, "404 Not Found"),
    ] {
        let (home, mut files) = (tempfile::tempdir().unwrap(), release());
        let path = files.keys().find(|path| path.ends_with(ending)).unwrap().clone();
        files.remove(&path);
        files.extend(replacement.map(|text| (path, text.into())));
        let output = run(&mut sandbox(home.path(), &mirror(files).0), "");
        assert_eq!((output.code, &*output.stdout), (2, ""));
        assert_contains(&output.stderr, message);
        let cache = std::fs::read_dir(home.path().join(".cache/rollcall/sandbox-1.34.3")).unwrap();
        assert_eq!(cache.map(|entry| entry.unwrap().file_name()).collect::<Vec<_>>(), ["lock"]);
    }
}

#[test]
fn programs_that_are_missing_or_stop_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let error = || run(rollcall(&["sandbox"]).env("ROLLCALL_SANDBOX_BIN", folder.path()), "").stderr;
    for name in ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"] {
        std::os::unix::fs::symlink(SHARED.program(name), folder.path().join(name)).unwrap();
    }
    assert_contains(&error(), "which has no etcd. Unset it");
    std::os::unix::fs::symlink(SHARED.program("kube-scheduler"), folder.path().join("etcd")).unwrap();
    let error = error();
    assert_contains(&error, "the sandbox's etcd stopped (exit status: 1)");
    assert_contains(&error, "unknown flag");
}
