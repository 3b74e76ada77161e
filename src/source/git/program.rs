//! Runs `git` in a scratch folder, with no configuration but ours, and within bounds.

use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::process::{Output, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use super::remote::{Remote, Transport};
use crate::source::collect::{self, MAX_BYTES};
use crate::source::{Credentials, Error, Signers, blocking, web};

/// A commit is downloaded whole, whatever the source's path.
const MAX_DOWNLOAD: u64 = 512 << 20;
const MAX_OUTPUT: u64 = MAX_BYTES + (16 << 20);
const INHERITED: [&str; 3] = ["PATH", "SSL_CERT_FILE", "SSL_CERT_DIR"];
/// git's settings for CAs, each with the variables that give it. Not every build of git reads OpenSSL's by itself.
const CA_VARIABLES: [(&str, [&str; 2]); 2] =
    [("http.sslCAInfo", ["GIT_SSL_CAINFO", "SSL_CERT_FILE"]), ("http.sslCAPath", ["GIT_SSL_CAPATH", "SSL_CERT_DIR"])];
const PROXIES: [&str; 7] =
    ["http_proxy", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY"];
const SSH: &str = "ssh -F /dev/null -i identity -o IdentitiesOnly=yes -o BatchMode=yes -o ConnectTimeout=10 \
    -o StrictHostKeyChecking=yes -o UserKnownHostsFile=known_hosts -o GlobalKnownHostsFile=/dev/null";

pub(super) struct Git {
    scratch: tempfile::TempDir,
    environment: Vec<(String, String)>,
    /// Whether what it fetches must be signed.
    pub has_signers: bool,
}

impl Git {
    /// Blocks, since files are written.
    pub fn prepare(remote: &Remote, credentials: &Credentials) -> Result<Self, Error> {
        let no_scratch = |error: std::io::Error| {
            Error::Unreachable(format!("git needs a temporary folder that it can write to: {}", error.kind()))
        };
        let private = std::fs::Permissions::from_mode(0o700);
        let scratch = tempfile::Builder::new().prefix("rollcall-git-").permissions(private).tempdir();
        let scratch = scratch.map_err(no_scratch)?;
        let write = |name: &str, text: &str| {
            let file =
                std::fs::File::options().write(true).create_new(true).mode(0o600).open(scratch.path().join(name));
            // ssh refuses a key with CRLF, or without a last newline.
            file.and_then(|mut file| text.lines().try_for_each(|line| writeln!(file, "{line}"))).map_err(no_scratch)
        };
        let idle_seconds = web::IDLE_TIMEOUT.as_secs().to_string();
        let mut config = vec![
            ("fetch.unpackLimit", "1"),
            ("gc.auto", "0"),
            ("maintenance.auto", "false"),
            ("http.lowSpeedLimit", "1"),
            ("http.lowSpeedTime", &idle_seconds),
        ];
        let login = credentials.login.as_ref().or(remote.login.as_ref());
        let header = login.map(|login| format!("Authorization: {}", login.header()));
        if let Some(header) = &header {
            // After a redirect git would send the header to the new host.
            config.extend([("http.extraHeader", header.as_str()), ("http.followRedirects", "false")]);
        }
        // git runs in the scratch folder, so the paths must be absolute. The Secret's CA comes later, and so wins.
        let path_in =
            |variable: &&str| std::path::absolute(std::env::var_os(variable)?).ok()?.to_str().map(String::from);
        let authorities = CA_VARIABLES.map(|(key, variables)| (key, variables.iter().find_map(path_in)));
        config.extend(authorities.iter().filter_map(|(key, path)| Some((*key, path.as_deref()?))));
        if let Some(Signers::Ssh(allowed)) = &credentials.signers {
            write("allowed_signers", allowed)?;
            config.extend([("gpg.ssh.allowedSignersFile", "allowed_signers"), ("gpg.minTrustLevel", "fully")]);
            // Only SSH signatures count.
            config.extend([("gpg.openpgp.program", "false"), ("gpg.x509.program", "false")]);
        }
        if let Some(ca) = &credentials.ca {
            write("ca.crt", ca)?;
            config.push(("http.sslCAInfo", "ca.crt"));
        }
        if remote.transport == Transport::Ssh {
            let no_key = || Error::Invalid("SSH needs a secretRef with identity and known_hosts".to_owned());
            let key = credentials.ssh.as_ref().ok_or_else(no_key)?;
            write("identity", &key.identity)?;
            write("known_hosts", &key.known_hosts)?;
            config.push(("core.sshCommand", SSH));
        }

        let fixed = [
            ("GIT_DIR", "repository"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("GIT_CONFIG_COUNT", &config.len().to_string()),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_NO_LAZY_FETCH", "1"),
            ("GIT_ALLOW_PROTOCOL", remote.transport.protocols()),
            ("HOME", &scratch.path().to_string_lossy()),
            ("LC_ALL", "C"),
        ];
        let mut environment = Vec::from(fixed.map(|(name, value)| (name.to_owned(), value.to_owned())));
        // The environment, unlike the command line, is hidden from other users.
        for (i, (key, value)) in config.into_iter().enumerate() {
            environment.push((format!("GIT_CONFIG_KEY_{i}"), key.to_owned()));
            environment.push((format!("GIT_CONFIG_VALUE_{i}"), value.to_owned()));
        }
        let proxies = PROXIES.iter().filter(|_| !remote.loopback);
        let inherited = |name: &&str| Some(((*name).to_owned(), std::env::var(name).ok()?));
        environment.extend(INHERITED.iter().chain(proxies).filter_map(inherited));
        Ok(Self { scratch, environment, has_signers: credentials.signers.is_some() })
    }

    /// What git prints.
    pub async fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>, Error> {
        let Output { status, stdout, stderr } = self.output(arguments, input).await?;
        if status.success() { Ok(stdout) } else { Err(explain(&String::from_utf8_lossy(&stderr))) }
    }

    /// For a check of a signature. It is an error if git could not make the check at all.
    pub async fn succeeds(&self, arguments: &[&str]) -> Result<bool, Error> {
        let Output { status, stderr, .. } = self.output(arguments, b"").await?;
        let lacks_program = !status.success() && String::from_utf8_lossy(&stderr).contains("cannot run ssh-keygen");
        if lacks_program || status.code().is_none() {
            return Err(Error::Unreachable("git cannot check signatures; it needs the ssh-keygen program".to_owned()));
        }
        Ok(status.success())
    }

    /// If the future is dropped, git and its helpers are killed.
    async fn output(&self, arguments: &[&str], input: &[u8]) -> Result<Output, Error> {
        let broken = |error: std::io::Error| Error::Unreachable(format!("cannot run the git program: {error}"));
        let mut command = Command::new("git");
        command.args(arguments).current_dir(self.scratch.path()).env_clear().envs(self.environment.iter().cloned());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().map_err(broken)?;
        let mut group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let feed = async {
            if let Some(mut stdin) = stdin {
                // If git stops reading, its exit status says why.
                let _ = stdin.write_all(input).await;
            }
            Ok(())
        };
        let finish = async {
            let ((), stdout, stderr) = tokio::try_join!(feed, drain(stdout, MAX_OUTPUT), drain(stderr, 1 << 20))?;
            let status = child.wait().await.map_err(broken)?;
            group.0 = None;
            Ok(Output { status, stdout, stderr })
        };
        tokio::select! {
            result = finish => result,
            error = self.watch_download_size() => Err(error),
        }
    }

    /// Ends only when the download has passed its limit.
    async fn watch_download_size(&self) -> Error {
        loop {
            tokio::time::sleep(Duration::from_millis(200)).await;
            let scratch = self.scratch.path().to_owned();
            if blocking(move || Ok(size_of(&scratch))).await.is_ok_and(|size| size > MAX_DOWNLOAD) {
                return Error::Invalid(format!("the commit is larger than the limit of {} MiB", MAX_DOWNLOAD >> 20));
            }
        }
    }
}

struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = rustix::process::kill_process_group(leader, Signal::KILL);
        }
    }
}

fn size_of(folder: &Path) -> u64 {
    walkdir::WalkDir::new(folder)
        .into_iter()
        .filter_map(|entry| entry.ok()?.metadata().ok())
        .map(|file| file.len())
        .sum()
}

async fn drain(pipe: Option<impl AsyncRead + Unpin>, limit: u64) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        let read = pipe.take(limit + 1).read_to_end(&mut bytes).await;
        read.map_err(|error| Error::Unreachable(format!("cannot read from git: {error}")))?;
    }
    if bytes.len() as u64 > limit { Err(collect::too_large()) } else { Ok(bytes) }
}

/// Maps git's error output to a fixed message, since it may hold timings and arbitrary text from the server.
fn explain(errors: &str) -> Error {
    const CAUSES: &[(&[&str], &str)] = &[
        (&["host key verification failed"], "the server's key is not in known_hosts"),
        (&["load key"], "identity is not a private key without a passphrase"),
        (
            &["could not read username", "authentication failed", "permission denied (", "error: 401", "error: 403"],
            "the credentials are missing or refused",
        ),
        (&["error: 30"], "the server redirects, and credentials do not follow; give the final URL, often with .git"),
        (&["error: 5", "error: 429", "http 5"], "the server answered with an error"),
        (
            &["ssl certificate", "certificate verif", "certificate subject", "certificate file"],
            "the server's certificate is not trusted",
        ),
        (&["could not resolve", "unable to look up"], "cannot find the host"),
        (&["timed out", "too slow"], "timed out"),
        (&["failed to connect", "unable to connect", "connect to host"], "cannot connect"),
        (&["dumb http"], "the server only serves files; use git's own protocol, or an http source"),
        (&["not our ref", "couldn't find remote ref", "unadvertised object"], "no such commit"),
        (&["ssh: not found"], "cannot run the ssh program"),
        (
            &["not found", "not exported", "not appear to be a git repository", "is this a git repository"],
            "no git repository there",
        ),
        (&["no space left"], "no space left in the temporary folder"),
    ];
    let errors = errors.to_lowercase();
    let cause = CAUSES.iter().find(|(signs, _)| signs.iter().any(|sign| errors.contains(sign)));
    Error::Unreachable(cause.map_or("git failed; see what `git ls-remote` says of it", |(_, cause)| cause).to_owned())
}
