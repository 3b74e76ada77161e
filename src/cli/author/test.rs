//! `rollcall test`

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::Value;
use similar::TextDiff;

use super::case::{Case, mismatches};
use super::{Addon, sandbox_install};
use crate::cli::show::count;
use crate::cli::wait::Timeout;
use crate::cli::{Outcome, output};
use crate::manifest::{self, Manifest, Object, to_yaml, to_yaml_stream};
use crate::package::Package;
use crate::render::Rendered;

/// Run the cases in a package's tests/ folder
///
/// A case, tests/NAME.yaml, gives values. It expects the objects in
/// tests/NAME.expected.yaml, an error, or the status that follows from children
/// as it describes them. Exits with 1 if a case fails.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rollcall test ./shop
  rollcall test ./shop --update
  rollcall test ./shop --sandbox --timeout 1m")]
pub(in crate::cli) struct Args {
    /// A package, a repository or a chart
    #[arg(default_value = ".")]
    path: PathBuf,
    /// Only this package of the repository
    #[arg(long, value_name = "NAME")]
    package: Option<String>,
    /// Write what is rendered as the expected objects
    #[arg(long)]
    update: bool,
    /// Also install each case on a local control plane, and expect Ready
    #[arg(long)]
    sandbox: bool,
    #[command(flatten)]
    timeout: Timeout,
    /// The version of a chart on a server, or a range
    #[arg(long)]
    version: Option<String>,
    #[command(flatten)]
    remote: super::RemoteFlags,
}

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let addons: Vec<Addon> =
        Addon::load_each(&args.path, &args.remote, args.version.as_deref(), args.package.as_deref())
            .await?
            .into_iter()
            .collect::<Result<_, _>>()?;
    ensure!(!args.update || args.path.is_dir(), "--update needs the package's folder");
    let mut cases = Vec::new();
    for addon in &addons {
        addon.repository.broken_channels.values().next().cloned().map_or(Ok(()), Err)?;
        for (version, package) in addon.repository.versions.iter().zip(addon.packages()?) {
            for case in Case::all(addon, version) {
                cases.push((addon, package, case?));
            }
        }
    }
    ensure!(!cases.is_empty(), "there are no cases; create tests/default.yaml, which may be empty, and add --update");

    let is_installable = |case: &Case| case.error.is_none() && case.status.is_none();
    ensure!(
        !args.sandbox || cases.iter().any(|(_, _, case)| is_installable(case)),
        "--sandbox has nothing to install; add a case without `error` or `status`"
    );

    if args.sandbox {
        crate::sandbox::programs().await?;
    }

    let mut failed = 0;
    for (addon, package, case) in &cases {
        let mut complaints = check(addon, package, case, args.update.then_some(&args.path)).await?;
        if args.sandbox && complaints.is_empty() && is_installable(case) {
            output::note(&output::inert(&format!("Installing {} on a sandbox...", case.file)));
            complaints.extend(sandbox_install::install(addon, package, case, args.timeout.timeout).await?);
        }
        failed += usize::from(!complaints.is_empty());
        report(&case.file, &complaints)?;
    }
    output::note(&format!("{}, {failed} failed", count(cases.len(), "case")));
    Ok((failed == 0).into())
}

fn report(subject: &str, complaints: &[String]) -> std::io::Result<()> {
    let lines = complaints.iter().flat_map(|complaint| complaint.lines()).map(|line| format!("      {line}\n"));
    let verdict = if complaints.is_empty() { "ok  " } else { "FAIL" };
    output::print(&output::inert(&format!("{verdict}  {subject}\n{}", lines.collect::<String>())))
}

/// What is not as the case expects. `update` is the folder in which to write the expected objects.
async fn check(addon: &Addon, package: &Package, case: &Case, update: Option<&PathBuf>) -> anyhow::Result<Vec<String>> {
    let rendered = match (case.render(package).await?, &case.error) {
        (Ok(rendered), None) => rendered,
        (Ok(_), Some(expected)) => return Ok(vec![format!("it renders, and should fail with {expected:?}")]),
        (Err(error), None) => return Ok(error.messages),
        (Err(error), Some(expected)) if error.to_string().contains(expected) => return Ok(Vec::new()),
        (Err(error), Some(expected)) => {
            return Ok(vec![format!("it should fail with {expected:?}, not with:\n{error}")]);
        }
    };
    let mut complaints = Vec::new();
    let file = case.expected_file();
    match (addon.files.get(&file), update) {
        (None, _) if case.status.is_some() => {}
        (_, Some(folder)) => write_expected(folder, case, &rendered)?,
        (None, None) => complaints.push(format!("{file} is missing; write it with --update")),
        (Some(bytes), None) => {
            let expected = manifest::read_objects(&file, manifest::text(&file, bytes)?)?;
            complaints.extend(difference(&file, &expected, &Vec::from_iter(rendered.manifests().cloned())));
        }
    }
    if let Some(expected) = &case.status {
        let status = case.observe(package, &rendered).map_err(anyhow::Error::msg).context(case.file.clone())?;
        let status = serde_json::to_value(status)?;
        let wrong = mismatches(expected, &status, "status");
        let actual = (!wrong.is_empty()).then(|| to_yaml(&serde_json::json!({"actual status": status})));
        complaints.extend(wrong.into_iter().chain(actual));
    }
    Ok(complaints)
}

fn write_expected(folder: &Path, case: &Case, rendered: &Rendered) -> anyhow::Result<()> {
    let path = folder.join(case.expected_file());
    let text = to_yaml_stream(rendered.manifests().map(|manifest| &manifest.object));
    std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))
}

/// A diff of the objects as data: their order and their spelling do not count.
fn difference(file: &str, expected: &[Manifest], rendered: &[Manifest]) -> Option<String> {
    let [expected, rendered] = [expected, rendered].map(|manifests| {
        let mut objects: Vec<&Value> = manifests.iter().map(|manifest| &manifest.object).collect();
        objects.sort_by_cached_key(|object| object.id());
        to_yaml_stream(objects)
    });
    (expected != rendered).then(|| {
        let diff = TextDiff::from_lines(&expected, &rendered).unified_diff().header(file, "rendered").to_string();
        diff + "if this is meant, add --update"
    })
}
