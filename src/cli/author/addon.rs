//! What a command's PATH names: a package, a repository, a chart here or on a server, an archive, one file of
//! manifests, a bundle, or `-`.

use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::Value;

use super::remote::{self, RemoteFlags};
use crate::api::bundle::{BundleSpec, HelmSource, Source};
use crate::api::crd::decode_strictly;
use crate::api::parent::Choice;
use crate::api::{self, API_VERSION, BUNDLE};
use crate::cli::input;
use crate::manifest::{self, Manifest, Object, Problem};
use crate::package::Range;
use crate::package::chart::CHART;
use crate::package::{self, Files, Package, Repository, Version};
use crate::source::{self, Credentials};

/// The files at a PATH, not yet loaded.
pub(super) struct Contents {
    pub files: Files,
    /// The folder's, the file's or the bundle's.
    name: Option<String>,
    bundle: Option<BundleSpec>,
    remote: Option<HelmSource>,
}

impl Contents {
    /// `version` is the `--version` flag.
    async fn read(path: &Path, flags: &RemoteFlags, version: Option<&str>) -> anyhow::Result<Self> {
        if let Some(chart) = flags.chart(path, version)? {
            return Self::of_chart(chart, &flags.credentials()?, None).await;
        }
        let mut contents = match remote::archive_url(path)? {
            Some(source) => Self::of_files(remote::fetch(&source, "", &flags.credentials()?, None).await?, path),
            None => Self::read_local(path)?,
        };
        if let Some(Source::Helm(chart)) = contents.bundle.as_ref().map(|bundle| &bundle.source) {
            let package = contents.package_name(None, None)?;
            contents.files =
                remote::fetch(&Source::Helm(chart.clone()), &package, &flags.credentials()?, version).await?;
        } else if contents.files.keys().any(|path| path.ends_with(CHART)) {
            let folder = Some(path).filter(|path| path.is_dir());
            let logins = flags.credentials_for_subcharts()?;
            contents.files = source::with_subcharts(contents.files, folder, &logins, flags.plain_http).await?;
        }
        Ok(contents)
    }

    /// Without a range, the source is pinned to the version that was found, so that nothing upgrades unasked.
    async fn of_chart(mut chart: HelmSource, credentials: &Credentials, also: Option<&str>) -> anyhow::Result<Self> {
        chart.version.as_deref().map(Range::parse).transpose().map_err(|why| anyhow!("--version: {why}"))?;
        let files = remote::fetch(&Source::Helm(chart.clone()), &chart.chart, credentials, also).await?;
        if chart.version.is_none() {
            let (channel, usage) = (api::parent::DEFAULT_CHANNEL, &mut <_>::default());
            let pointer = files.get(channel).context("the chart's source gave no channel")?;
            chart.version = package::channel_version(channel, manifest::text(channel, pointer)?, &chart.chart, usage)?;
        }
        Ok(Self { files, name: Some(chart.chart.clone()), bundle: None, remote: Some(chart) })
    }

    /// The files of an archive. A chart's is named after the chart and its version.
    fn of_files(files: Files, archive: &Path) -> Self {
        let stem = || Some(archive.file_name()?.to_str()?.split('.').next()?.to_owned());
        Self { name: chart_name(&files, "").or_else(stem), files, bundle: None, remote: None }
    }

    fn read_local(path: &Path) -> anyhow::Result<Self> {
        if path != "-" && path.is_dir() {
            return Ok(Self { files: source::read_folder(path)?, name: folder_name(path), bundle: None, remote: None });
        }
        // Helm would take `stable/web` for a chart in a repository that it knows by name.
        let may_be_chart = path.to_str().is_some_and(|text| text.split('/').count() == 2 && !text.contains('.'));
        ensure!(
            !may_be_chart || path.is_absolute() || path.exists(),
            "cannot read {}: no such file or folder; for a chart in a Helm repository, give its name and --repo URL",
            path.display()
        );
        let (label, bytes) = (input::label(path), input::read_bytes(path)?);
        if source::archive::is_gzip(&bytes) || path.extension().is_some_and(|it| it == "tar" || it == "zip") {
            return Ok(Self::of_files(source::archive::unpack_download(&bytes).context(label)?, path));
        }
        let text = manifest::text(&label, &bytes)?.to_owned();
        if text.contains(BUNDLE)
            && let Ok([only]) = manifest::read_objects(&label, &text).as_deref()
            && only.object.api_version() == API_VERSION
            && only.object.kind() == BUNDLE
        {
            return Self::of_bundle(only);
        }
        let file_name = path.file_name().and_then(|name| name.to_str()).filter(|_| path != "-");
        ensure!(
            !file_name.is_some_and(
                |name| [package::SETTINGS, CHART].contains(&name) || package::KUSTOMIZATIONS.contains(&name)
            ),
            "{label} describes a folder; give the folder instead"
        );
        let is_applied = |name: &&str| package::is_manifest(name) && !name.starts_with(['_', '.']);
        let file = file_name.filter(is_applied).unwrap_or("manifest.yaml");
        let name = file_name.and_then(|name| name.split('.').next()).map(String::from);
        Ok(Self { files: [(file.to_owned(), text.into())].into(), name, bundle: None, remote: None })
    }

    fn of_bundle(bundle: &Manifest) -> anyhow::Result<Self> {
        let spec: BundleSpec =
            decode_strictly(&bundle.object["spec"]).map_err(|error| bundle.problem(format!("spec: {error}")))?;
        let remote = || bundle.problem("this bundle does not hold its packages; give their folder instead");
        let files = match &spec.source {
            Source::Helm(_) => Files::new(),
            other => source::inline(other).ok_or_else(remote)?.context(bundle.file.clone())?,
        };
        Ok(Self { files, name: Some(bundle.object.name().to_owned()), bundle: Some(spec), remote: None })
    }

    /// The package that is meant: the one asked for, else the bundle's, else a repository's only one.
    pub fn package_name(&self, package: Option<&str>, bundle_name: Option<&str>) -> anyhow::Result<String> {
        let own = self.bundle.as_ref().and_then(|spec| spec.package.as_deref().or(self.name.as_deref()));
        let names: Vec<&str> = package::package_names(&self.files).into_iter().collect();
        let name = match (package.or(own), &names[..]) {
            (Some(name), _) | (None, &[name]) => name,
            (None, []) => bundle_name.or(self.name.as_deref()).unwrap_or("example"),
            (None, _) => (bundle_name.filter(|name| names.contains(name)))
                .ok_or_else(|| anyhow!("the repository holds {}; choose one with --package", names.join(", ")))?,
        };
        Ok(name.to_owned())
    }
}

fn chart_name(files: &Files, folder: &str) -> Option<String> {
    let metadata = package::chart::read_yaml(CHART, files.get(&format!("{folder}{CHART}"))?).ok()?;
    Some(metadata["name"].as_str()?.to_owned())
}

/// The files as the controller sees them, with the bundle's settings.
fn with_settings(files: &Files, bundle: Option<&BundleSpec>) -> Files {
    source::with_settings(files, bundle.and_then(|bundle| bundle.settings.as_ref()))
}

/// In a repository, a package's folder is named after its version.
fn folder_name(path: &Path) -> Option<String> {
    let path = path.canonicalize().ok()?;
    let package = path.parent().filter(|parent| parent.parent().is_some_and(|top| top.ends_with("packages")));
    Some(package.unwrap_or(&path).file_name()?.to_str()?.to_owned())
}

/// One package's versions and channels, read from a PATH.
pub(in crate::cli) struct Addon {
    /// What its bundle is called: as given, else as in a bundle's file, else after the package.
    pub name: String,
    pub package_name: String,
    pub files: Files,
    pub repository: Repository,
    /// The spec, if PATH is a bundle's file.
    pub bundle: Option<BundleSpec>,
    /// The source for its bundle, if PATH names a chart on a server.
    pub remote: Option<HelmSource>,
}

impl Addon {
    /// `package` is the `--package` flag. As in a cluster, a package that stands alone takes its bundle's name.
    pub async fn load(
        path: &Path,
        flags: &RemoteFlags,
        version: Option<&str>,
        package: Option<&str>,
        bundle_name: Option<&str>,
    ) -> anyhow::Result<Self> {
        Self::of(Contents::read(path, flags, version).await?, package, bundle_name)
    }

    /// A chart on a server. `also` is a version that is wanted beside the highest of the source's range.
    pub async fn of_chart(
        chart: HelmSource,
        credentials: &Credentials,
        also: Option<&str>,
        bundle_name: &str,
    ) -> anyhow::Result<Self> {
        Self::of(Contents::of_chart(chart, credentials, also).await?, None, Some(bundle_name))
    }

    fn of(contents: Contents, package: Option<&str>, bundle_name: Option<&str>) -> anyhow::Result<Self> {
        let package_name = contents.package_name(package, bundle_name)?;
        let Contents { files, name, bundle, remote } = contents;
        let repository = Repository::load(&with_settings(&files, bundle.as_ref()), &package_name)?;
        let name = bundle_name.map(String::from).or(name.filter(|_| bundle.is_some()));
        let name = name.unwrap_or_else(|| package_name.clone());
        Ok(Self { name, package_name, files, repository, bundle, remote })
    }

    /// None if the bundle does not hold its packages.
    pub fn held_by(name: &str, bundle: &BundleSpec) -> anyhow::Result<Option<Self>> {
        let files = source::inline(&bundle.source).transpose()?;
        files.map(|files| Self::of_bundle(name, bundle, files)).transpose()
    }

    /// The packages of a bundle, fetched as the controller would. `version` is one that a parent names.
    pub async fn fetched_for(
        name: &str,
        bundle: &BundleSpec,
        credentials: &Credentials,
        version: Option<&str>,
    ) -> anyhow::Result<Self> {
        let package = bundle.package.as_deref().unwrap_or(name);
        Self::of_bundle(name, bundle, remote::fetch(&bundle.source, package, credentials, version).await?)
    }

    fn of_bundle(name: &str, bundle: &BundleSpec, files: Files) -> anyhow::Result<Self> {
        let package_name = bundle.package.as_deref().unwrap_or(name).to_owned();
        let repository = Repository::load(&with_settings(&files, Some(bundle)), &package_name)?;
        Ok(Self { name: name.to_owned(), package_name, files, repository, bundle: Some(bundle.clone()), remote: None })
    }

    /// The same packages, as that bundle offers them.
    pub fn in_bundle(mut self, bundle: &BundleSpec) -> anyhow::Result<Self> {
        if bundle.settings != self.bundle.as_ref().and_then(|present| present.settings.clone()) {
            self.repository = Repository::load(&with_settings(&self.files, Some(bundle)), &self.package_name)?;
        }
        Ok(Self { bundle: Some(bundle.clone()), ..self })
    }

    /// Whether its values are a chart's, and so follow Helm's rules.
    pub fn is_chart(&self) -> bool {
        self.repository.versions.iter().any(|version| self.files.contains_key(&(self.folder(version) + CHART)))
    }

    /// The name in a version's Chart.yaml.
    pub fn chart_name(&self, version: &Version) -> Option<String> {
        chart_name(&self.files, &self.folder(version))
    }

    /// The version that a parent would get.
    pub fn resolve(&self, choice: &Choice) -> anyhow::Result<(&Version, &Package)> {
        let version = self.repository.resolve(choice.version(), choice.channel()).map_err(anyhow::Error::msg)?;
        match &version.package {
            Ok(package) => Ok((version, package)),
            Err(problems) => bail!("{}", self.located(version, problems).join("\n")),
        }
    }

    /// Every version, if all of them load.
    pub fn packages(&self) -> anyhow::Result<Vec<&Package>> {
        let versions = || self.repository.versions.iter();
        let problems = |version: &Version| Some(self.located(version, version.package.as_ref().err()?));
        let problems: Vec<String> = versions().filter_map(|version| problems(version)).flatten().collect();
        ensure!(problems.is_empty(), "{}", problems.join("\n"));
        Ok(versions().flat_map(|version| &version.package).collect())
    }

    /// The schema that a kind of its own has for the values of all versions.
    pub fn values_schema(&self) -> anyhow::Result<Value> {
        let schemas: Vec<_> = self.packages()?.iter().map(|package| package.values_schema.as_ref()).collect();
        api::schema::union(&schemas).map_err(|error| anyhow!("the values cannot make a kind of their own: {error}"))
    }

    pub fn operator_version(&self) -> Option<String> {
        self.bundle.as_ref()?.operator_version.clone()
    }

    /// What the paths of a version's files start with.
    pub(super) fn folder(&self, version: &Version) -> String {
        self.repository.folder(&self.package_name, version)
    }

    pub(super) fn located(&self, version: &Version, problems: &[Problem]) -> Vec<String> {
        problems.iter().map(|problem| format!("{}{problem}", self.folder(version))).collect()
    }

    /// Each package of a repository, or the one that is asked for. A channel may be broken.
    pub(super) async fn load_each(
        path: &Path,
        flags: &RemoteFlags,
        version: Option<&str>,
        package: Option<&str>,
    ) -> anyhow::Result<Vec<Result<Self, Problem>>> {
        let contents = Contents::read(path, flags, version).await?;
        ensure!(version.is_none() || contents.remote.is_some(), "--version is only for a chart on a server");
        let mut names: Vec<String> = package::package_names(&contents.files).into_iter().map(String::from).collect();
        if names.is_empty() || package.is_some() {
            names = vec![contents.package_name(package, None)?];
        }
        let load = |name: String| {
            let (files, bundle) = (contents.files.clone(), contents.bundle.clone());
            let repository = Repository::load_despite_channels(&with_settings(&files, bundle.as_ref()), &name)?;
            Ok(Self { package_name: name.clone(), name, files, repository, bundle, remote: contents.remote.clone() })
        };
        Ok(names.into_iter().map(load).collect())
    }
}
