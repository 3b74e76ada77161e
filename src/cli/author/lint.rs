//! `rollcall lint`

use std::collections::HashSet;
use std::path::PathBuf;

use super::Addon;
use super::case::Case;
use crate::api::repeat::ChildRef;
use crate::cli::show::count;
use crate::cli::{Outcome, output};
use crate::manifest::{Object, Problem, policy};
use crate::package::template::UnknownValue;
use crate::package::{self, Package, Repository, SETTINGS, Version};
use crate::plan::{self, ForwardReference, Need};
use crate::render::{Cause, ErrorKind, Rendered};

/// Check a package or a repository, and list all that is wrong
///
/// Checks manifests, templates, rollcall.yaml and channels, then renders the
/// default values and every case in tests/. Exits with 1 if it finds a problem,
/// but not for a warning.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rollcall lint ./shop
  rollcall lint ./channels --package shop")]
pub(in crate::cli) struct Args {
    /// A package, a repository, a chart, a bundle's file, a file of manifests, or -
    #[arg(default_value = ".")]
    path: PathBuf,
    /// Only this package of the repository
    #[arg(long, value_name = "NAME")]
    package: Option<String>,
    /// The version of a chart on a server, or a range
    #[arg(long)]
    version: Option<String>,
    #[command(flatten)]
    remote: super::RemoteFlags,
}

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let mut problems = Vec::new();
    for addon in Addon::load_each(&args.path, &args.remote, args.version.as_deref(), args.package.as_deref()).await? {
        match addon {
            Ok(addon) => problems.extend(lint(&addon).await?),
            Err(problem) => problems.push(problem.to_string()),
        }
    }
    let mut seen = HashSet::new();
    problems.retain(|problem| seen.insert(problem.clone()));
    output::print(&problems.iter().map(|problem| output::inert(problem) + "\n").collect::<String>())?;
    output::note(&count(problems.len(), "problem"));
    Ok(problems.is_empty().into())
}

async fn lint(addon: &Addon) -> anyhow::Result<Vec<String>> {
    let repository = &addon.repository;
    let dangling = |channel: &String| Some(format!("{channel}: {}", repository.resolve(None, channel).err()?));
    let mut problems: Vec<String> = repository.channels.keys().filter_map(dangling).collect();
    problems.extend(repository.broken_channels.values().map(ToString::to_string));
    for version in &repository.versions {
        let mut cases = Vec::new();
        for case in Case::all(addon, version) {
            case.map_or_else(|problem| problems.push(problem.to_string()), |case| cases.push(case));
        }
        problems.extend(misplaced(addon, version));
        match &version.package {
            Err(errors) => problems.extend(addon.located(version, errors)),
            Ok(package) => {
                let unknown = package.templates.unknown_values.iter().map(|unknown| unknown.problem.clone());
                problems.extend(addon.located(version, &Vec::from_iter(unknown)));
                let substituted = with_placeholders(addon, version, package);
                let substituted =
                    substituted.iter().flat_map(|all| &all.versions).find(|it| it.version == version.version);
                let substituted = substituted.and_then(|version| version.package.as_ref().ok());
                problems.extend(lint_renders(&addon.folder(version), package, substituted, &cases).await?);
                let skipped = package.charts.iter().flat_map(|used| used.chart.skipped_references.clone());
                addon.located(version, &Vec::from_iter(skipped)).iter().for_each(|warning| output::warn(warning));
            }
        }
    }
    Ok(problems)
}

fn misplaced(addon: &Addon, version: &Version) -> Option<String> {
    let file = addon.folder(version) + SETTINGS;
    let declared = package::declared_version(&[(SETTINGS.to_owned(), addon.files.get(&file)?.clone())].into());
    (!declared.is_empty() && declared != version.version)
        .then(|| format!("{file}: version is {declared}, and the folder's name, which counts, is {}", version.version))
}

/// The repository with a placeholder for each value that the schema lacks. Such a value fails the render, and the
/// other checks need one that succeeds.
fn with_placeholders(addon: &Addon, version: &Version, package: &Package) -> Option<Repository> {
    package.templates.unknown_values.first()?;
    let mut files = addon.files.clone();
    for UnknownValue { path, problem } in &package.templates.unknown_values {
        let file = files.get_mut(&(addon.folder(version) + &problem.file))?;
        let mut text = str::from_utf8(file).ok()?.to_owned();
        let ends: Vec<usize> = text.rmatch_indices(path.as_str()).map(|(start, _)| start + path.len()).collect();
        for end in ends {
            if !text[end..].starts_with(|c: char| c.is_alphanumeric() || c == '_') {
                text.replace_range(end - path.len()..end, "'unknown'");
            }
        }
        *file = text.into();
    }
    Repository::load_despite_channels(&files, &addon.package_name).ok()
}

async fn lint_renders(
    folder: &str,
    package: &Package,
    substituted: Option<&Package>,
    cases: &[Case],
) -> anyhow::Result<Vec<String>> {
    let (mut problems, mut renders, mut reported) = (Vec::new(), Vec::new(), HashSet::new());
    let defaults = Case::read(format!("{folder} with the default values").trim_start(), "", &package.name).ok();
    let has_own_cases = cases.iter().any(|case| case.error.is_none());
    for (case, is_default) in defaults.iter().map(|case| (case, true)).chain(cases.iter().map(|case| (case, false))) {
        let error = match case.render(package).await? {
            Ok(rendered) => {
                renders.push(rendered);
                continue;
            }
            Err(_) if case.error.is_some() => continue,
            Err(error) => error,
        };
        if let Some(substituted) = substituted {
            renders.extend(case.render(substituted).await?.ok());
        }
        // A package may require values. Without a schema, only its having cases shows that it does.
        let needs_values = |cause: &Cause| match error.kind {
            _ if package.is_chart() && *cause != Cause::MissingValue => has_own_cases,
            ErrorKind::InvalidValues => *cause == Cause::MissingValue,
            _ => has_own_cases && package.schema.is_none(),
        };
        for (message, cause) in error.entries().filter(|(_, cause)| !(is_default && needs_values(cause))) {
            if !is_unknown_value(package, cause) && reported.insert(message.clone()) {
                problems.push(format!("{}: {message}", case.file));
            }
        }
    }
    if problems.is_empty() && renders.is_empty() && package.templates.unknown_values.is_empty() {
        problems
            .push(format!("{folder}tests: the package needs values, and no case gives them; add tests/default.yaml"));
    } else if !renders.is_empty() {
        problems.extend(unrendered_children(&renders).map(|message| format!("{folder}{SETTINGS}: {message}")));
    }
    let warnings = renders.iter().flat_map(|rendered| &rendered.warnings).map(|warning| format!("{folder}{warning}"));
    warnings.filter(|warning| reported.insert(warning.clone())).for_each(|warning| output::warn(&warning));
    problems.extend(renders.iter().flat_map(wave_deadlocks).map(|problem| format!("{folder}{problem}")));
    Ok(problems)
}

/// The children that cannot start without a child of a later wave, which in turn waits for them.
fn wave_deadlocks(rendered: &Rendered) -> Vec<Problem> {
    let objects = Vec::from_iter(rendered.objects.iter().map(|manifest| &manifest.object));
    let deadlocks = plan::forward_references(&objects).into_iter().filter(|it| it.need == Need::Prerequisite);
    let describe = |ForwardReference { from, to, .. }| {
        let [(early, wave), (late, late_wave)] = [from, to].map(|at| (objects[at].id(), policy::wave(objects[at])));
        rendered.objects[from].problem(format!(
            "{early}, in wave {wave}, needs {late}, which is in wave {late_wave} and would wait for it; \
             move that to wave {wave} or lower"
        ))
    };
    deadlocks.map(describe).collect()
}

/// Whether a render failed on a value that the schema lacks, which has been reported already.
fn is_unknown_value(package: &Package, cause: &Cause) -> bool {
    let Cause::Undefined { file, line } = cause else { return false };
    package
        .templates
        .unknown_values
        .iter()
        .any(|unknown| unknown.problem.file == *file && unknown.problem.line == *line)
}

/// Each rule's child, as one render names it.
fn children(rendered: &Rendered) -> impl Iterator<Item = (String, &ChildRef)> {
    let conditions =
        rendered.conditions.iter().enumerate().map(|(at, rule)| (format!("conditions[{at}]"), &rule.child));
    let observed = rendered.observed_state.iter().enumerate();
    conditions.chain(observed.map(|(at, field)| (format!("observedState[{at}]"), &field.child)))
}

fn unrendered_children(renders: &[Rendered]) -> impl Iterator<Item = String> {
    let mut found = HashSet::new();
    for rendered in renders {
        let is_rendered = |child: &ChildRef| rendered.objects.iter().any(|found| child.matches(&found.object.id()));
        found.extend(children(rendered).filter(|(_, child)| is_rendered(child)).map(|(rule, _)| rule));
    }
    renders.iter().take(1).flat_map(children).filter(move |(rule, _)| !found.contains(rule)).map(|(rule, child)| {
        format!("{rule}: no case renders {} {}; check the name, or add a case that does", child.kind, child.name)
    })
}
