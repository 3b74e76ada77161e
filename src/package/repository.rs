//! One package's versions, and the channels that point at them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::usage::RepositoryUsage;
use super::version::{channel_version, rank};
use super::{Files, Package, content, declared_version};
use crate::api::parent::DEFAULT_CHANNEL;
use crate::manifest::{self, Problem, Usage};

#[derive(Debug)]
pub(crate) struct Repository {
    /// The digest of the versions and the channels.
    pub revision: String,
    /// Lowest first.
    pub versions: Vec<Arc<Version>>,
    /// Empty for a single package, which every channel resolves to.
    pub channels: BTreeMap<String, String>,
    /// The channels whose files cannot be read. Only the parents that follow them are affected.
    pub broken_channels: BTreeMap<String, Problem>,
    /// Whether the files were one package, and not a repository.
    pub is_single: bool,
}

#[derive(Debug)]
pub(crate) struct Version {
    /// Empty for a single package that declares none.
    pub version: String,
    /// The digest of the version and its [`content`].
    pub revision: String,
    pub package: Result<Package, Vec<Problem>>,
}

impl Version {
    fn load(name: &str, version: String, files: Files, total: &mut RepositoryUsage) -> Arc<Self> {
        let files = content(files);
        let contents = files.iter().flat_map(|(path, bytes)| [path.as_bytes(), bytes]);
        let revision = digest(std::iter::once(version.as_bytes()).chain(contents));
        Arc::new(Self { package: Package::load(name, &version, &files, total), version, revision })
    }
}

pub(super) fn content_digest(files: &Files) -> String {
    digest(files.iter().flat_map(|(path, bytes)| [path.as_bytes(), bytes]))
}

fn digest<'a>(parts: impl Iterator<Item = &'a [u8]>) -> String {
    let hasher = parts
        .fold(Sha256::new(), |hasher, part| hasher.chain_update((part.len() as u64).to_be_bytes()).chain_update(part));
    format!("sha256:{:x}", hasher.finalize())
}

/// The package, the version and the rest of `packages/NAME/VERSION/...`.
fn split(path: &str) -> Option<(&str, &str, &str)> {
    let (name, rest) = path.strip_prefix("packages/")?.split_once('/')?;
    let (version, rest) = rest.split_once('/')?;
    (!name.starts_with('.') && !version.starts_with('.')).then_some((name, version, rest))
}

/// The packages of a repository; none if the files are a single package.
pub(crate) fn package_names(files: &Files) -> BTreeSet<&str> {
    let is_single = files.contains_key(super::SETTINGS) || files.contains_key(super::chart::CHART);
    files.keys().filter(|_| !is_single).filter_map(|path| Some(split(path)?.0)).collect()
}

/// A repository may also hold a README or a licence at its top.
pub(crate) fn is_channel(path: &str, bytes: &[u8]) -> bool {
    let lists_manifests = |line: &str| line.trim_start_matches('\u{feff}').starts_with("manifests:");
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(1 << 16)]);
    !path.contains('/')
        && !path.starts_with('.')
        && !path.ends_with(".md")
        && (path == DEFAULT_CHANNEL || text.lines().any(lists_manifests) || text.contains("\"manifests\":"))
}

fn listed<'a>(what: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<&str> = names.into_iter().filter(|name| !name.is_empty()).collect();
    if names.is_empty() { format!("there are no {what}") } else { format!("the {what} are: {}", names.join(", ")) }
}

impl Repository {
    /// Reads a repository in kdp's layout, or a single package.
    pub fn load(files: &Files, package_name: &str) -> Result<Self, Problem> {
        let mut repository = Self::load_despite_channels(files, package_name)?;
        repository.broken_channels.pop_first().map_or(Ok(repository), |(_, problem)| Err(problem))
    }

    /// Likewise, for a source that is in use: a mistake in one channel must not stop the other parents.
    pub fn load_despite_channels(files: &Files, package_name: &str) -> Result<Self, Problem> {
        let mut broken_channels = BTreeMap::new();
        let mut total = RepositoryUsage::default();
        let names = package_names(files);
        let is_single = names.is_empty();
        let (mut by_version, mut channels) = (BTreeMap::<_, Files>::new(), BTreeMap::new());
        if is_single {
            by_version.insert(rank(&declared_version(files)), files.clone());
        } else if !names.contains(package_name) {
            let choice = listed("packages", names);
            return Err(Problem::new("packages", None, format!("has no package {package_name:?}; {choice}")));
        }
        for (path, bytes) in files.iter().filter(|_| !is_single) {
            if let Some((_, version, path)) = split(path).filter(|(name, ..)| *name == package_name) {
                by_version.entry(rank(version)).or_default().insert(path.to_owned(), bytes.clone());
            } else if is_channel(path, bytes) {
                let mut usage = Usage::default();
                match manifest::text(path, bytes).and_then(|text| channel_version(path, text, package_name, &mut usage))
                {
                    Ok(version) => channels.extend(version.map(|version| (path.clone(), version))),
                    Err(problem) => drop(broken_channels.insert(path.clone(), problem)),
                }
                total.add(usage);
                total.check()?;
            }
        }
        let mut versions = Vec::new();
        for ((_, version), files) in by_version {
            versions.push(Version::load(package_name, version, files, &mut total));
            total.check()?;
        }
        let pointers = channels.iter().flat_map(|(channel, version)| [channel, version]);
        let problems: Vec<String> = broken_channels.values().map(Problem::to_string).collect();
        let pointers = pointers.chain(&problems);
        let revision = digest(versions.iter().map(|version| &version.revision).chain(pointers).map(String::as_bytes));
        Ok(Self { revision, versions, channels, broken_channels, is_single })
    }

    /// What a parent gets. Its version wins over its channel.
    pub fn resolve(&self, version: Option<&str>, channel: &str) -> Result<&Arc<Version>, String> {
        let (wanted, missing) = match (version, self.channels.get(channel), &self.versions[..]) {
            (Some(version), ..) => (version, format!("version {version} is not there")),
            (None, _, [only]) if self.is_single => return Ok(only),
            (None, Some(version), _) => {
                (version.as_str(), format!("channel {channel} points at version {version}, which is not there"))
            }
            (None, None, _) => {
                if let Some(problem) = self.broken_channels.get(channel) {
                    return Err(format!("channel {channel} cannot be read: {problem}"));
                }
                let channels = listed("channels", self.channels.keys().map(String::as_str));
                return Err(format!("channel {channel} does not offer this package; {channels}; {}", self.offered()));
            }
        };
        self.versions
            .iter()
            .find(|found| found.version == wanted)
            .ok_or_else(|| format!("{missing}; {}", self.offered()))
    }

    /// What the paths of a version's files start with.
    pub fn folder(&self, package_name: &str, version: &Version) -> String {
        if self.is_single { String::new() } else { format!("packages/{package_name}/{}/", version.version) }
    }

    fn offered(&self) -> String {
        listed("versions", self.versions.iter().map(|version| version.version.as_str()))
    }
}
