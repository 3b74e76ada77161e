//! Downloads the programs from their projects' own releases.

use std::env::consts::{ARCH, OS};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use sha2::{Digest, Sha256};

use super::{FOLDER_VARIABLE, KUBERNETES_PROGRAMS, KUBERNETES_VERSION, variable};
use crate::sandbox::{Error, cannot};

pub(super) const MIRROR_VARIABLE: &str = "ROLLCALL_SANDBOX_MIRROR";
const ETCD_VERSION: &str = "3.5.21";
const HELM_VERSION: &str = "4.2.0";
const KUSTOMIZE_VERSION: &str = "5.8.1";

pub(super) async fn install(bin: &Path) -> Result<(), Error> {
    let arch = match (OS, ARCH) {
        ("linux", "x86_64") => "amd64",
        ("linux", "aarch64") => "arm64",
        _ => {
            let way_out = format!("Install micromamba, or set {FOLDER_VARIABLE}");
            return Err(Error::Programs(format!("there are no server releases for {OS} on {ARCH}. {way_out}")));
        }
    };
    let mirror = variable(MIRROR_VARIABLE).map(|url| url.to_string_lossy().trim_end_matches('/').to_owned());
    let site = |name: &str, own: &str| mirror.as_ref().map_or(own.to_owned(), |mirror| format!("{mirror}/{name}"));
    let kubernetes = site("kubernetes", "https://dl.k8s.io/release");
    let etcd = site("etcd", "https://github.com/etcd-io/etcd/releases/download");
    let helm = site("helm", "https://get.helm.sh");
    let kustomize = site("kustomize", "https://github.com/kubernetes-sigs/kustomize/releases/download/kustomize");
    // This fails only if a provider is installed already.
    #[allow(deprecated, reason = "ring is the provider that kube uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let wait = Duration::from_secs(60);
    let client = reqwest::Client::builder().connect_timeout(wait).read_timeout(wait).build().map_err(failed)?;
    fs::create_dir_all(bin).map_err(cannot("make", bin))?;

    for name in KUBERNETES_PROGRAMS {
        let url = format!("{kubernetes}/v{KUBERNETES_VERSION}/bin/linux/{arch}/{name}");
        let checksum = get(&client, &format!("{url}.sha256")).await?.text().await.map_err(failed)?;
        download(&client, &url, checksum.trim(), &bin.join(name)).await?;
    }

    let (release, stem) = (format!("{etcd}/v{ETCD_VERSION}"), format!("etcd-v{ETCD_VERSION}-linux-{arch}"));
    let etcd = Archive {
        url: format!("{release}/{stem}.tar.gz"),
        checksums: format!("{release}/SHA256SUMS"),
        member: format!("{stem}/etcd"),
    };
    etcd.install(&client, &bin.join("etcd")).await?;

    let url = format!("{helm}/helm-v{HELM_VERSION}-linux-{arch}.tar.gz");
    let helm = Archive { checksums: format!("{url}.sha256sum"), url, member: format!("linux-{arch}/helm") };
    let release = format!("{kustomize}/v{KUSTOMIZE_VERSION}");
    let kustomize = Archive {
        url: format!("{release}/kustomize_v{KUSTOMIZE_VERSION}_linux_{arch}.tar.gz"),
        checksums: format!("{release}/checksums.txt"),
        member: "kustomize".to_owned(),
    };
    for (name, archive) in [("helm", helm), ("kustomize", kustomize)] {
        // The sandbox runs without these two, so a mirror need not have them.
        let is_absent = |answer: reqwest::Response| answer.status().is_client_error();
        if mirror.is_some() && client.get(&archive.checksums).send().await.is_ok_and(is_absent) {
            let _ = writeln!(io::stderr(), "The mirror has no {name}, so it is not installed");
        } else {
            archive.install(&client, &bin.join(name)).await?;
        }
    }
    Ok(())
}

/// A tar.gz that holds one of the programs.
struct Archive {
    url: String,
    /// The URL of a list as `sha256sum` prints it.
    checksums: String,
    member: String,
}

impl Archive {
    async fn install(&self, client: &reqwest::Client, to: &Path) -> Result<(), Error> {
        let name = self.url.rsplit('/').next().unwrap_or_default();
        let checksums = get(client, &self.checksums).await?.text().await.map_err(failed)?;
        let checksum = checksums.lines().find_map(|line| line.strip_suffix(name));
        let checksum = checksum.ok_or_else(|| Error::Programs(format!("{} does not list {name}", self.checksums)))?;
        let archive = to.with_file_name(name);
        download(client, &self.url, checksum.trim(), &archive).await?;
        extract(&archive, Path::new(&self.member), to).map_err(cannot("unpack", &archive))
    }
}

async fn get(client: &reqwest::Client, url: &str) -> Result<reqwest::Response, Error> {
    client.get(url).send().await.and_then(reqwest::Response::error_for_status).map_err(failed)
}

async fn download(client: &reqwest::Client, url: &str, checksum: &str, path: &Path) -> Result<(), Error> {
    let mut response = get(client, url).await?;
    let style = ProgressStyle::with_template("{msg:32} {wide_bar} {bytes}/{total_bytes}").expect("a fixed template");
    let bar = ProgressBar::new(response.content_length().unwrap_or(0)).with_style(style);
    bar.set_message(path.file_name().unwrap_or_default().display().to_string());
    let (mut file, mut hash) = (create_executable(path).map_err(cannot("write", path))?, Sha256::new());
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        file.write_all(&chunk).map_err(cannot("write", path))?;
        hash.update(&chunk);
        bar.inc(chunk.len() as u64);
    }
    bar.finish();
    let actual = format!("{:x}", hash.finalize());
    if actual != checksum {
        return Err(Error::Programs(format!(
            "{url} has the SHA-256 checksum {actual}, but {checksum:.64} was published. Nothing was installed"
        )));
    }
    Ok(())
}

/// Replaces an archive with one of its files.
fn extract(archive: &Path, member: &Path, to: &Path) -> io::Result<()> {
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive)?)).entries()? {
        let mut entry = entry?;
        if entry.path()? == member {
            io::copy(&mut entry, &mut create_executable(to)?)?;
            break;
        }
    }
    fs::remove_file(archive)
}

fn create_executable(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create_new(true).mode(0o755).open(path)
}

fn failed(error: reqwest::Error) -> Error {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    let causes: Vec<_> = causes.map(ToString::to_string).collect();
    Error::Programs(format!("{}. Without a network, set {MIRROR_VARIABLE} or {FOLDER_VARIABLE}", causes.join(": ")))
}
