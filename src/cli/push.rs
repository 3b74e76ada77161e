//! `rollcall push`

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};

use super::{Outcome, input, output};
use crate::api::bundle::OciSource;
use crate::package::{self, Files, Repository};
use crate::source::oci::{Publication, Publisher};
use crate::source::{self, Credentials, Login};

/// Publish a package to an OCI registry, with versions and channels as tags
///
/// The login comes from --username, or else from docker's config.json and the
/// credential helpers that it names.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  # Every version and channel of a repository
  rollcall push channels oci://registry.example.com/addons/guestbook

  # One package, and a channel that points at it
  rollcall push web oci://registry.example.com/addons/web \\
    --version 1.2.0 --channel stable")]
pub(super) struct Args {
    /// The folder or the .tar.gz of a package or a repository
    path: PathBuf,
    /// Where to publish: oci://HOST/PATH, without a tag
    repository: String,
    /// A package's version, or the only one of a repository to publish
    #[arg(long)]
    version: Option<String>,
    /// Point this channel at the version; may be repeated
    #[arg(long = "channel", value_name = "NAME")]
    channels: Vec<String>,
    /// Which of a repository's packages to publish
    #[arg(long, value_name = "NAME")]
    package: Option<String>,
    /// Replace a version that is there with other content
    #[arg(long)]
    force: bool,
    /// Use plain HTTP
    #[arg(long, conflicts_with = "ca_file")]
    insecure: bool,
    /// Also trust the certificates in this PEM file
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Log in under this name
    #[arg(long, value_name = "NAME", requires = "password_stdin")]
    username: Option<String>,
    /// Read the password from standard input
    #[arg(long, requires = "username")]
    password_stdin: bool,
}

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let target = OciSource { repository: args.repository.clone(), insecure: args.insecure, ..OciSource::default() };
    let publisher = Publisher::new(&target)?;
    let publication = publication(&args, &read(&args.path)?)?;
    let credentials = credentials(&args)?;
    let mut published = String::new();
    let result =
        publisher.publish(&publication, &credentials, args.force, |tag| published += &format!("{tag}\n")).await;
    output::print(&published)?;
    result.map_err(|error| match error {
        source::Error::Unreachable(why) => {
            anyhow!("{why}\nSee --username, --ca-file and --insecure.")
        }
        invalid => invalid.into(),
    })?;
    Ok(Outcome::Success)
}

fn read(path: &Path) -> anyhow::Result<Files> {
    if !path.is_file() {
        return Ok(source::read_folder(path)?);
    }
    source::archive::unpack_download(&input::read_bytes(path)?).context(input::label(path))
}

/// What the arguments select. A package that does not load is never published.
fn publication(args: &Args, files: &Files) -> anyhow::Result<Publication> {
    let place = args.path.display();
    let names = Vec::from_iter(package::package_names(files));
    let last_part = args.repository.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let name = match (args.package.as_deref(), &names[..]) {
        (Some(name), _) | (None, &[name]) => name,
        (None, _) if names.is_empty() || names.contains(&last_part) => last_part,
        (None, _) => bail!("{place} holds {}; choose one with --package", names.join(", ")),
    };
    let repository = Repository::load(files, name)?;
    let chosen = match &args.version {
        Some(version) if !repository.is_single => {
            vec![repository.resolve(Some(version), "").map_err(|why| anyhow!("{place}: {why}"))?]
        }
        _ => repository.versions.iter().collect(),
    };

    let mut publication = Publication::default();
    for found in chosen {
        let prefix = repository.folder(name, found);
        if let Err(problems) = &found.package {
            let problems: Vec<_> = problems.iter().map(ToString::to_string).collect();
            bail!("{} does not load:\n{}", args.path.join(prefix).display(), problems.join("\n"));
        }
        let version = args.version.as_ref().unwrap_or(&found.version);
        ensure!(!version.is_empty(), "{place} has no version; give --version, or set version in rollcall.yaml");
        let agrees = found.version.is_empty() || found.version == *version;
        ensure!(agrees, "rollcall.yaml says version {}, not {version}; change one of them", found.version);
        let inside =
            files.iter().filter_map(|(path, bytes)| Some((path.strip_prefix(&prefix)?.to_owned(), bytes.clone())));
        publication.versions.insert(version.clone(), package::content(inside.collect()));
    }
    publication.channels = match (&args.channels[..], &Vec::from_iter(publication.versions.keys())[..]) {
        ([], _) if args.version.is_some() => [].into(),
        ([], _) => repository.channels.clone(),
        (channels, [version]) => channels.iter().map(|channel| (channel.clone(), (*version).clone())).collect(),
        _ => bail!("{place} holds several versions; say with --version which one the channel points at"),
    };
    Ok(publication)
}

fn credentials(args: &Args) -> anyhow::Result<Credentials> {
    let ca = args.ca_file.as_deref().map(input::read_text).transpose()?;
    let mut credentials = Credentials { ca, ..Credentials::default() };
    if let Some(username) = args.username.clone() {
        let password = input::read_text(Path::new("-"))?.trim_end_matches(['\r', '\n']).to_owned();
        credentials.login = Some(Login::Basic { username, password });
    } else {
        credentials.docker_configs.extend(super::author::docker_config()?);
    }
    Ok(credentials)
}
