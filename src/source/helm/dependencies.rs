//! Puts the subcharts that a chart lists, and lacks, into its charts/ folder. Helm is never asked to fetch them.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::client::{ChartRef, Client};
use crate::api::bundle::{GitSource, Source};
use crate::manifest::Object;
use crate::package::Range;
use crate::package::chart::{self, CHART};
use crate::package::{Files, beside, is_name};
use crate::source::collect::Collector;
use crate::source::{Error, Request, archive, blocking, folder, git};

/// Subcharts at file:// paths may have such subcharts of their own, to this depth.
const MAX_DEPTH: usize = 8;
/// How many subcharts one fetch may add.
const MAX_ADDED: usize = 256;

/// Where a file:// path that leaves the fetched files can lead.
pub(in crate::source) enum Surroundings<'a> {
    /// The user's own disk. Paths are relative to this folder.
    Disk(&'a Path),
    /// The rest of a bundle's git repository or of --repository-root, with a cache for each folder that is read.
    Source(Request<'a>, &'a mut BTreeMap<String, git::Cache>),
    Nothing,
}

pub(in crate::source) struct Resolver<'a> {
    client: Client<'a>,
    surroundings: Surroundings<'a>,
    added: usize,
}

struct Dependency {
    name: String,
    range: String,
    repository: String,
}

impl<'a> Resolver<'a> {
    pub fn new(client: Client<'a>, surroundings: Surroundings<'a>) -> Self {
        Self { client, surroundings, added: 0 }
    }

    /// Completes the package, or each version of a repository, if it is a chart.
    pub async fn complete_all(mut self, files: Files) -> Result<Files, Error> {
        let folders = super::chart_folders(&files);
        let mut completed = files.clone();
        for folder in &folders {
            let chart = self.complete(&files, folder, below(&files, folder), 0).await;
            let chart = chart.map_err(|error| if folder.is_empty() { error } else { error.within(folder) })?;
            completed.retain(|path, _| !path.starts_with(folder));
            completed.extend(chart.into_iter().map(|(path, content)| (format!("{folder}{path}"), content)));
        }
        self.client.finish();
        if folders.is_empty() {
            return Ok(completed);
        }
        let mut checked = Collector::default();
        completed.into_iter().try_for_each(|(path, content)| checked.add(&path, content))?;
        Ok(checked.finish())
    }

    /// `folder` is where `chart` lies, relative to the top of `all`. It is empty or ends in a slash.
    async fn complete(&mut self, all: &Files, folder: &str, chart: Files, depth: usize) -> Result<Files, Error> {
        let (missing, mut chart) = blocking(move || Ok((missing(&chart)?, chart))).await?;
        let mut placed = Vec::new();
        for dependency in &missing {
            let within = |error: Error| error.within(&format!("{CHART}: subchart {}", dependency.name));
            let subchart = self.fetch(all, folder, dependency, &missing, depth).await.map_err(within)?;
            // Aliases list one chart several times.
            let identity = (&dependency.name, field(&document(&subchart, CHART).map_err(within)?, "version"));
            if placed.contains(&identity) {
                continue;
            }
            let mut target = format!("charts/{}/", dependency.name);
            if chart.keys().any(|path| path.starts_with(&target)) {
                target = format!("charts/{}-{}/", dependency.name, placed.len());
            }
            chart.extend(subchart.into_iter().map(|(path, content)| (format!("{target}{path}"), content)));
            placed.push(identity);
        }
        Ok(chart)
    }

    async fn fetch(
        &mut self,
        all: &Files,
        folder: &str,
        Dependency { name, range, repository }: &Dependency,
        siblings: &[Dependency],
        depth: usize,
    ) -> Result<Files, Error> {
        let invalid = |why: String| Err(Error::Invalid(why));
        self.added += 1;
        if depth == MAX_DEPTH || self.added > MAX_ADDED {
            return invalid(format!("subcharts nest more than {MAX_DEPTH} deep, or are more than {MAX_ADDED}"));
        }
        if !is_name(name) {
            return invalid("this is not a chart's name".to_owned());
        }
        let range = Range::parse(range).map_err(Error::Invalid)?;
        match repository.split_once("://") {
            Some(("file", path)) => {
                let place = if path.starts_with('/') { format!("{path}/") } else { normal(&format!("{folder}{path}")) };
                let subchart = self.read(all, &place).await.map_err(|error| error.within(repository))?;
                let metadata = document(&subchart, CHART)?;
                let (found, version) = (field(&metadata, "name"), field(&metadata, "version"));
                if found != *name {
                    return invalid(format!("{repository} holds no chart of that name; correct the path"));
                }
                if range.highest([version.as_str()]).is_none() {
                    return invalid(format!("{repository} has version {version}, which does not match {range}"));
                }
                Box::pin(self.complete(all, &place, subchart, depth + 1)).await
            }
            Some(_) => {
                let names = siblings.iter().filter(|it| it.repository == *repository).map(|it| it.name.clone());
                Ok(self.client.highest(&ChartRef { repository, name, names: names.collect() }, &range).await?.1)
            }
            None if repository.is_empty() => invalid("it is not in charts/, and has no repository; add either".into()),
            None => invalid(format!(
                "{repository} is a name that only your helm knows; write its URL, or run `helm dependency build`"
            )),
        }
    }

    async fn read(&mut self, all: &Files, place: &str) -> Result<Files, Error> {
        if !place.starts_with("../") && !place.starts_with('/') {
            return Ok(below(all, place));
        }
        let outside = || Error::Invalid("it is outside the source; run `helm dependency build` first".to_owned());
        match &mut self.surroundings {
            Surroundings::Disk(top) => {
                let path = top.join(place);
                blocking(move || if path.join(CHART).exists() { folder::read_folder(&path) } else { Ok(Files::new()) })
                    .await
            }
            &mut Surroundings::Source(request @ Request { source: Source::Git(source), .. }, ref mut caches) => {
                let path = beside(&(normal(source.path.as_deref().unwrap_or_default()) + CHART), place);
                let path = path.ok_or_else(outside)?;
                let source = GitSource { path: Some(path.clone()), ..source.clone() };
                caches.entry(path).or_default().fetch(&source, request).await
            }
            Surroundings::Source(Request { source: Source::Directory(source), repository_root, .. }, _)
                if !place.starts_with('/') =>
            {
                let path = normal(&format!("{}/{place}", source.path));
                let path = if source.path.starts_with('/') { format!("/{path}") } else { path };
                let root = repository_root.map(Path::to_owned);
                blocking(move || folder::read_directory(root.as_deref(), &path)).await
            }
            _ => Err(outside()),
        }
    }
}

/// A relative folder with `..` only at its start. It is empty or ends in a slash.
fn normal(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." || parts.pop_if(|last| *last != "..").is_none() {
            parts.push(part);
        }
    }
    parts.iter().map(|part| format!("{part}/")).collect()
}

fn below(files: &Files, folder: &str) -> Files {
    files.iter().filter_map(|(path, content)| Some((path.strip_prefix(folder)?.to_owned(), content.clone()))).collect()
}

/// Null if there is no such file.
fn document(files: &Files, path: &str) -> Result<Value, Error> {
    let read = |bytes| chart::read_yaml(path, bytes);
    files.get(path).map_or(Ok(Value::Null), |bytes| read(bytes).map_err(|it| Error::Invalid(it.to_string())))
}

/// A version may be written as a number.
fn field(map: &Value, name: &str) -> String {
    match &map[name] {
        Value::Number(number) => number.to_string(),
        other => other.as_str().unwrap_or_default().to_owned(),
    }
}

/// The dependencies that charts/ lacks, each narrowed to the version in the lock file.
fn missing(chart: &Files) -> Result<Vec<Dependency>, Error> {
    // Charts of apiVersion v1 list them in a file of their own.
    let is_old = chart.contains_key("requirements.yaml");
    let (list, lock) = if is_old { ("requirements.yaml", "requirements.lock") } else { (CHART, "Chart.lock") };
    let dependencies = |document: Value| {
        let read = |it| Dependency {
            name: field(it, "name"),
            range: field(it, "version"),
            repository: field(it, "repository"),
        };
        Vec::from_iter(document["dependencies"].items().iter().map(read))
    };
    // Loading the package reports a broken Chart.yaml, for that version alone.
    let mut listed = dependencies(document(chart, list).unwrap_or_default());
    if !listed.is_empty() {
        let present = subchart_names(chart);
        listed.retain(|dependency| !present.contains(&dependency.name));
    }
    if listed.is_empty() || !chart.contains_key(lock) {
        return Ok(listed);
    }
    let locked = dependencies(document(chart, lock)?);
    for dependency in
        listed.iter_mut().filter(|it| it.repository.contains("://") && !it.repository.starts_with("file:"))
    {
        let Dependency { name, range, .. } = &*dependency;
        let within = |why| Error::Invalid(format!("{list}: subchart {name}: {why}"));
        let versions = locked.iter().filter(|it| it.name == *name).map(|it| it.range.as_str());
        let stale =
            || within(format!("{lock} has no version of it that matches {range}; run `helm dependency update`"));
        dependency.range = Range::parse(range).map_err(within)?.highest(versions).ok_or_else(stale)?.to_owned();
    }
    Ok(listed)
}

/// A subchart goes by the name in its Chart.yaml, whatever its folder or archive is called.
fn subchart_names(chart: &Files) -> Vec<String> {
    let name = |(path, content): (&String, &bytes::Bytes)| {
        let metadata = match path.strip_prefix("charts/")?.split_once('/') {
            Some((_, CHART)) => document(chart, path),
            None if path.ends_with(".tgz") => archive::unpack_chart(content).and_then(|it| document(&it, CHART)),
            _ => return None,
        };
        Some(field(&metadata.ok()?, "name"))
    };
    chart.iter().filter_map(name).collect()
}
