//! Checks the SSH signature of what was fetched. Only git's exit status counts, since a signer can choose its words.

use super::program::Git;
use crate::api::history::abbreviate;
use crate::source::Error;

/// Fails unless FETCH_HEAD is a signed commit, or a signed tag that was made under the name `reference`.
pub(super) async fn verify(git: &Git, reference: &str, commit: &str) -> Result<(), Error> {
    if git.succeeds(&["verify-commit", commit]).await? || is_signed_tag(git, reference).await? {
        return Ok(());
    }
    let why = if has_signature(&git.run(&["cat-file", "commit", commit], b"").await?) {
        "is signed, but by none of the SSH keys in allowed_signers"
    } else {
        "has no signature, nor a tag of this name that a key in allowed_signers has signed"
    };
    Err(Error::Unverified(format!("commit {} {why}", abbreviate(commit))))
}

/// Whoever can push could otherwise put an old signed tag under a new name.
async fn is_signed_tag(git: &Git, reference: &str) -> Result<bool, Error> {
    let Some(name) = reference.strip_prefix("refs/tags/") else { return Ok(false) };
    if !git.succeeds(&["verify-tag", "FETCH_HEAD"]).await? {
        return Ok(false);
    }
    let tag = git.run(&["cat-file", "tag", "FETCH_HEAD"], b"").await?;
    Ok(headers(&tag).find_map(|line| line.strip_prefix(b"tag ")) == Some(name.as_bytes()))
}

fn has_signature(commit: &[u8]) -> bool {
    headers(commit).any(|line| line.starts_with(b"gpgsig"))
}

fn headers(object: &[u8]) -> impl Iterator<Item = &[u8]> {
    object.split(|byte| *byte == b'\n').take_while(|line| !line.is_empty())
}
