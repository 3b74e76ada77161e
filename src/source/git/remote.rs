//! Where a git source is. Only the forms named here ever reach the `git` program.

use std::path::{Path, PathBuf};

use reqwest::Url;

use crate::source::credentials::Login;
use crate::source::{Error, folder, web};

pub(super) struct Remote {
    /// Without credentials, so fit for a command line and for messages.
    pub address: String,
    pub transport: Transport,
    /// Whether it is on this machine, where no proxy would find it.
    pub loopback: bool,
    /// What the URL held.
    pub login: Option<Login>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Transport {
    Https,
    Http,
    Git,
    Ssh,
    Local,
}

impl Transport {
    /// The value of GIT_ALLOW_PROTOCOL, which also binds redirects.
    pub fn protocols(self) -> &'static str {
        match self {
            Self::Https => "https",
            Self::Http => "http:https",
            Self::Git => "git",
            Self::Ssh => "ssh",
            Self::Local => "file",
        }
    }
}

impl Remote {
    /// Blocks, since it checks a local repository's path on disk.
    pub fn parse(text: &str, root: Option<&Path>) -> Result<Self, Error> {
        let unsupported = || {
            let forms = "https://, http://, ssh://, git://, user@host:path, or a path below --repository-root";
            Error::Invalid(format!("source.git.url must be {forms}, with no query"))
        };
        let plain =
            |address: &str, transport| Self { address: address.to_owned(), transport, loopback: false, login: None };
        let local =
            |path: &Path| Ok(plain(git_folder(root, path)?.to_str().ok_or_else(unsupported)?, Transport::Local));
        if text.is_empty() || text.starts_with('-') || text.contains(char::is_control) {
            return Err(unsupported());
        }
        if !text.contains("://") {
            return match text.split_once(':') {
                Some((host, path)) if is_ssh_host(host) && !path.starts_with([':', '-']) && !path.contains('@') => {
                    Ok(plain(text, Transport::Ssh))
                }
                Some(_) => Err(unsupported()),
                None => local(Path::new(text)),
            };
        }
        let (url, login) = web::split_login(text)?;
        if url.query().or(url.fragment()).is_some() || url.host_str().is_some_and(|host| host.starts_with('-')) {
            return Err(unsupported());
        }
        let transport = match url.scheme() {
            "https" => Transport::Https,
            "http" => Transport::Http,
            "git" => Transport::Git,
            "file" => return local(&url.to_file_path().map_err(|()| unsupported())?),
            "ssh" => {
                let with_user = Url::parse(text).ok();
                let with_user =
                    with_user.filter(|url| url.password().is_none() && !url.username().starts_with(['-', '%']));
                return Ok(plain(with_user.ok_or_else(unsupported)?.as_str(), Transport::Ssh));
            }
            _ => return Err(unsupported()),
        };
        Ok(Self { loopback: web::is_loopback(&url), address: url.into(), transport, login })
    }
}

/// `host` or `user@host`.
fn is_ssh_host(text: &str) -> bool {
    text.splitn(2, '@').all(|part| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    })
}

/// The folder that holds a local repository's objects, if git would read nothing outside the root from there.
fn git_folder(root: Option<&Path>, path: &Path) -> Result<PathBuf, Error> {
    let checkout = folder::below_root(root, path)?;
    let inner = path.join(".git");
    let git = if checkout.join(".git").exists() { folder::below_root(root, &inner)? } else { checkout };
    let git = git.canonicalize().map_err(|error| Error::Unreachable(format!("cannot read {path:?}: {error}")))?;
    let mut entries =
        walkdir::WalkDir::new(&git).into_iter().filter_entry(|entry| entry.file_name() != "hooks").flatten();
    let borrows = ["commondir", "objects/info/alternates"].iter().any(|file| git.join(file).exists());
    if borrows || !git.is_dir() || entries.any(|entry| entry.path_is_symlink()) {
        return Err(Error::Invalid(format!("{path:?} keeps its history in another folder; use a full clone")));
    }
    Ok(git)
}
