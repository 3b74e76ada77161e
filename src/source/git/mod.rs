//! A folder at a branch, a tag or a commit. Nothing is checked out: files are read from git's objects.

mod program;
mod remote;
mod signature;

use std::path::Path;

use bytes::Bytes;

use super::bases::Bases;
use super::collect::{self, Collector};
use super::hidden::WantedHidden;
use super::{Error, Request, blocking};
use crate::api::bundle::GitSource;
use crate::package::Files;
use crate::package::chart::CHART;
use program::Git;
use remote::{Remote, Transport};

/// For a local repository: any owner will do, and no folder but the one that was checked.
const LOCAL_SERVER: &str = "--upload-pack=git -c 'safe.directory=*' upload-pack --strict";

const MAX_LINKED_FOLDERS: usize = 64;

#[derive(Default)]
pub(super) struct Cache {
    /// The object that the ref pointed at in the last fetch, and the result of reading it.
    last: Option<(String, Result<Files, Error>)>,
    /// The commit that it read. For an annotated tag that is another object.
    pub commit: String,
}

impl Cache {
    pub async fn fetch(&mut self, source: &GitSource, request: Request<'_>) -> Result<Files, Error> {
        let reference = checked_ref(source.reference.as_deref())?;
        let path = source.path.as_deref().unwrap_or_default();
        let path = collect::relative_path(path).map_err(|error| error.within("source.git.path"))?;
        let (url, root) = (source.url.clone(), request.repository_root.map(Path::to_owned));
        let credentials = request.credentials.clone();
        let (git, remote) = blocking(move || {
            let remote = Remote::parse(&url, root.as_deref())?;
            Ok((Git::prepare(&remote, &credentials)?, remote))
        })
        .await?;
        let files = self.read(&git, &remote, reference, &path).await.map_err(|error| error.within(&remote.address));
        blocking(move || {
            drop(git);
            files
        })
        .await
    }

    async fn read(&mut self, git: &Git, remote: &Remote, reference: &str, path: &str) -> Result<Files, Error> {
        let (name, id) = if is_hash(reference) {
            (reference.to_lowercase(), reference.to_lowercase())
        } else {
            resolve(git, remote, reference).await?
        };
        if let Some((_, files)) = self.last.as_ref().filter(|(last, _)| *last == id) {
            return files.clone();
        }
        let format = if id.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
        git.run(&["init", "--quiet", "--bare", "--template=", format], b"").await?;
        let mut commit = String::new();
        let files = match ask(git, remote, &["fetch", "--quiet", "--depth=1", "--no-tags"], &[&name]).await {
            Ok(_) => {
                // The ref may have moved since it was resolved.
                let fetched = text(git.run(&["rev-parse", "FETCH_HEAD", "FETCH_HEAD^{}"], b"").await?)?;
                let (object, peeled) = fetched.trim().split_once('\n').unwrap_or_default();
                peeled.clone_into(&mut commit);
                let files = async {
                    if git.has_signers {
                        signature::verify(git, &name, peeled).await?;
                    }
                    read_with_bases(git, path).await
                };
                (object.to_owned(), files.await)
            }
            Err(error) => (id, Err(error)),
        };
        match files {
            (_, Err(error @ Error::Unreachable(_))) => Err(error),
            settled => {
                self.commit = commit;
                self.last.insert(settled).1.clone()
            }
        }
    }
}

fn checked_ref(reference: Option<&str>) -> Result<&str, Error> {
    let reference = reference.filter(|reference| !reference.is_empty()).unwrap_or("HEAD");
    let special = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
    if reference.starts_with(['-', '+']) || reference.contains(special) || reference.contains("..") {
        return Err(Error::Invalid(format!("source.git.ref: {reference:?} is not a branch, a tag or a commit")));
    }
    Ok(reference)
}

fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.chars().all(|c| c.is_ascii_hexdigit())
}

/// Runs a command that talks to the remote.
async fn ask(git: &Git, remote: &Remote, command: &[&str], refs: &[&str]) -> Result<Vec<u8>, Error> {
    let server: &[&str] = if remote.transport == Transport::Local { &[LOCAL_SERVER] } else { &[] };
    git.run(&[command, server, &["--", &remote.address], refs].concat(), b"").await
}

/// The full name of a ref, and its object. As in git, a tag wins over a branch.
async fn resolve(git: &Git, remote: &Remote, reference: &str) -> Result<(String, String), Error> {
    let names = [reference, &format!("refs/tags/{reference}"), &format!("refs/heads/{reference}")];
    let listing = ask(git, remote, &["ls-remote"], &names).await?;
    let listing = String::from_utf8_lossy(&listing);
    let refs: Vec<_> = listing.lines().filter_map(|line| line.split_once('\t')).collect();
    let found = names.iter().find_map(|name| refs.iter().find(|(_, listed)| listed == name));
    let missing = || Error::Unreachable(format!("no branch or tag {reference:?}; a commit needs its full hash"));
    found.map(|(id, name)| ((*name).to_owned(), (*id).to_owned())).ok_or_else(missing)
}

async fn read_with_bases(git: &Git, path: &str) -> Result<Files, Error> {
    let no_folder = || Error::Unreachable(format!("no folder {path:?} at that ref"));
    let mut bases = Bases::new(path, read_tree(git, path).await?.ok_or_else(no_folder)?);
    while let Some(base) = bases.next_folder() {
        // A line break would end git's query.
        let Ok(path) = collect::relative_path(&base) else { continue };
        bases.add(&base, read_tree(git, &path).await.map_err(|error| error.within(&path))?.unwrap_or_default())?;
    }
    bases.finish()
}

/// None if there is no such folder.
async fn read_tree(git: &Git, path: &str) -> Result<Option<Files>, Error> {
    let query = format!("FETCH_HEAD:{path}\n");
    let found = text(git.run(&["cat-file", "--batch-check=%(objecttype) %(objectname)"], query.as_bytes()).await?)?;
    let Some(tree) = found.trim().strip_prefix("tree ") else { return Ok(None) };

    let mut entries = list(git, tree, "").await?;
    // Charts often link to files elsewhere in their repository, such as CRDs.
    let is_chart = entries.iter().any(|(_, name)| name == CHART);
    let links_from = if is_chart && !path.is_empty() { format!("FETCH_HEAD:{path}/") } else { format!("{tree}:") };
    if is_chart {
        entries = with_linked_folders(git, entries, &links_from).await?;
    }
    let (mut visible, mut hidden, mut total) = (Vec::new(), Vec::new(), 0u64);
    for (details, name) in entries {
        match details.split_whitespace().collect::<Vec<_>>()[..] {
            ["100644" | "100755", _, id, _] if collect::is_hidden(&name) => hidden.push((name, id.to_owned())),
            _ if collect::is_hidden(&name) => {}
            [mode, "blob", id, size] => {
                total = total.saturating_add(size.parse().unwrap_or(0));
                // Asked for by path, a link is followed, but never out of the tree that the path starts in.
                let query = if mode == "120000" { format!("{links_from}{name}") } else { id.to_owned() };
                visible.push((name, query));
            }
            _ => return Err(Error::Invalid(format!("{name:?} is a submodule; set a path that does not hold it"))),
        }
        collect::within_limits(visible.len(), total)?;
    }
    let mut files = Collector::default();
    read_blobs(git, visible, &mut files).await?;
    let wanted = WantedHidden::of(files.files());
    hidden.retain(|(name, _)| wanted.includes(name, false));
    read_blobs(git, hidden, &mut files).await?;
    Ok(Some(files.finish()))
}

/// Each entry below a tree: its mode, type, id and size as git prints them, and its path after `prefix`.
async fn list(git: &Git, tree: &str, prefix: &str) -> Result<Vec<(String, String)>, Error> {
    let listing = text(git.run(&["ls-tree", "-r", "-l", "-z", tree], b"").await?)?;
    let entries = listing.split('\0').filter_map(|entry| entry.split_once('\t'));
    entries
        .map(|(details, name)| Ok((details.to_owned(), collect::relative_path(&format!("{prefix}{name}"))?)))
        .collect()
}

/// Replaces each link to a folder by that folder's entries.
async fn with_linked_folders(
    git: &Git,
    mut pending: Vec<(String, String)>,
    links_from: &str,
) -> Result<Vec<(String, String)>, Error> {
    let (mut entries, mut folders) = (Vec::new(), 0);
    while let Some((details, name)) = pending.pop() {
        if details.starts_with("120000") && !collect::is_hidden(&name) {
            let command = ["cat-file", "--batch-check=%(objecttype) %(objectname)", "--follow-symlinks"];
            let target = text(git.run(&command, format!("{links_from}{name}\n").as_bytes()).await?)?;
            if let Some(tree) = target.trim().strip_prefix("tree ") {
                folders += 1;
                if folders > MAX_LINKED_FOLDERS {
                    let cause = format!("more than {MAX_LINKED_FOLDERS} links lead to folders; remove any circle");
                    return Err(Error::Invalid(cause));
                }
                pending.extend(list(git, tree, &format!("{name}/")).await?);
                collect::within_limits(entries.len() + pending.len(), 0)?;
                continue;
            }
        }
        entries.push((details, name));
    }
    Ok(entries)
}

/// Each blob is a file's name, and what to ask git for.
async fn read_blobs(git: &Git, blobs: Vec<(String, String)>, files: &mut Collector) -> Result<(), Error> {
    if blobs.is_empty() {
        return Ok(());
    }
    let queries: String = blobs.iter().map(|(_, query)| format!("{query}\n")).collect();
    let output = git.run(&["cat-file", "--batch=%(objecttype) %(objectsize)", "--follow-symlinks"], queries.as_bytes());
    let output = output.await?;
    let mut rest = output.as_slice();
    for (name, _) in blobs {
        let bad_link = || Error::Invalid(format!("{name:?} is a link to no file inside the folder; put a copy there"));
        files.add(&name, Bytes::copy_from_slice(next_blob(&mut rest).ok_or_else(bad_link)?))?;
    }
    Ok(())
}

/// Takes `blob <size>\n<content>\n` off the front.
fn next_blob<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (header, after) = rest.split_at(rest.iter().position(|byte| *byte == b'\n')? + 1);
    let size = str::from_utf8(header).ok()?.strip_prefix("blob ")?.trim().parse().ok()?;
    let (content, after) = after.split_at_checked(size)?;
    *rest = after.get(1..)?;
    Some(content)
}

fn text(output: Vec<u8>) -> Result<String, Error> {
    String::from_utf8(output).map_err(|_| Error::Invalid("a file's name is not UTF-8; rename it".to_owned()))
}
