//! Finds the sandbox's programs, and installs them into the user's cache folder the first time.

mod releases;

use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::{Error, cannot};

pub(super) const KUBERNETES_VERSION: &str = "1.34.3";
const KUBERNETES_PROGRAMS: [&str; 4] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"];
const FOLDER_VARIABLE: &str = "ROLLCALL_SANDBOX_BIN";

/// The folder that holds every program.
pub(super) async fn folder() -> Result<PathBuf, Error> {
    let Some(given) = variable(FOLDER_VARIABLE) else {
        return cached().await;
    };
    let folder = std::path::absolute(&given).map_err(cannot("find", Path::new(&given)))?;
    match missing(&folder).as_slice() {
        [] => Ok(folder),
        names => Err(Error::Programs(format!(
            "{FOLDER_VARIABLE} is {}, which has no {}. Unset it, and the sandbox installs its own",
            folder.display(),
            names.join(", ")
        ))),
    }
}

/// That folder, if the programs are there already.
#[cfg(feature = "cli")]
pub(super) fn installed() -> Option<PathBuf> {
    let folder = variable(FOLDER_VARIABLE).map(PathBuf::from).or_else(|| Some(cache_folder()?.join("bin")))?;
    std::path::absolute(folder).ok().filter(|folder| missing(folder).is_empty())
}

fn cache_folder() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join(format!("rollcall/sandbox-{KUBERNETES_VERSION}")))
}

fn variable(name: &str) -> Option<std::ffi::OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn missing(folder: &Path) -> Vec<&'static str> {
    KUBERNETES_PROGRAMS.into_iter().chain(["etcd"]).filter(|name| !folder.join(name).is_file()).collect()
}

async fn cached() -> Result<PathBuf, Error> {
    let cache = cache_folder()
        .ok_or_else(|| Error::Programs(format!("there is no cache folder. Set HOME or {FOLDER_VARIABLE}")))?;
    // This link is made last, so a half-done install is never used. Renaming would break a conda environment.
    let link = cache.join("bin");
    if missing(&link).is_empty() {
        return Ok(link);
    }
    fs::create_dir_all(&cache).map_err(cannot("make", &cache))?;
    let lock = lock(cache.join("lock")).await?;
    if missing(&link).is_empty() {
        return Ok(link);
    }

    let prefix = cache.join("programs");
    let _ = fs::remove_file(&link);
    let _ = fs::remove_dir_all(&prefix);
    if let Err(error) = install(&prefix, &lock).await {
        let _ = fs::remove_dir_all(&prefix);
        return Err(error);
    }
    std::os::unix::fs::symlink("programs/bin", &link).map_err(cannot("make", &link))?;
    Ok(link)
}

async fn lock(path: PathBuf) -> Result<File, Error> {
    let failed = cannot("lock", &path);
    let locking = tokio::task::spawn_blocking(move || File::create(path).and_then(|file| file.lock().map(|()| file)));
    locking.await.map_err(io::Error::other).flatten().map_err(failed)
}

async fn install(prefix: &Path, lock: &File) -> Result<(), Error> {
    let conda = find_conda().filter(|_| variable(releases::MIRROR_VARIABLE).is_none());
    let source = if conda.is_some() { "conda-forge" } else { "their releases" };
    let place = prefix.display();
    let _ =
        writeln!(io::stderr(), "Installing Kubernetes {KUBERNETES_VERSION} and etcd from {source}, once, in {place}");
    let bin = prefix.join("bin");
    match conda {
        Some(conda) => install_with_conda(&conda, prefix, lock).await?,
        None => releases::install(&bin).await?,
    }
    match missing(&bin).as_slice() {
        [] => Ok(()),
        names => Err(Error::Programs(format!("{source} gave no {}", names.join(", ")))),
    }
}

fn find_conda() -> Option<PathBuf> {
    let path = variable("PATH")?;
    ["micromamba", "mamba", "conda"]
        .into_iter()
        .find_map(|name| env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file()))
}

async fn install_with_conda(conda: &Path, prefix: &Path, lock: &File) -> Result<(), Error> {
    let mut command = tokio::process::Command::new(conda);
    command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    command.arg(prefix).args(["server", "client"].map(|part| format!("kubernetes-{part}={KUBERNETES_VERSION}")));
    command.args(["etcd", "kubernetes-helm=4", "kustomize"]).kill_on_drop(true);
    // An installer that outlives this process holds the lock until it is done, as its standard input.
    command.stdin(lock.try_clone().map_err(cannot("run", conda))?);
    let output = command.output().await.map_err(cannot("run", conda))?;
    if output.status.success() {
        return Ok(());
    }
    Err(Error::Programs(format!(
        "{} failed ({}). Try again, or set {FOLDER_VARIABLE} to a folder that has them. It said:\n{}",
        conda.display(),
        output.status,
        String::from_utf8_lossy(&output.stderr).trim()
    )))
}
