//! `rollcall health`

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use super::{Outcome, input, output, show};
use crate::health::{Context, CrdHints, Explanation, Health, Judge, Rule};
use crate::manifest::{self, Object, Problem};

/// Judge the health of the objects in a file, offline
///
/// CustomResourceDefinitions in the input help to judge their kinds.
/// Exits with 0 if all of them are Current, and with 1 if not.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kubectl get deployments,certificates -o yaml | rollcall health -f -
  rollcall health -f database.yaml -f crds.yaml --explain
  rollcall health -f database.yaml --rules rollcall.yaml -o json")]
pub(super) struct Args {
    /// A YAML or JSON file, a folder, or - for standard input
    #[arg(short, long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// How to print the verdicts
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// A rollcall.yaml whose health rules come first
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// Do without the rules that ship with Rollcall
    #[arg(long)]
    no_shipped_rules: bool,
    /// Say how each verdict came about, and print a rule to start from
    #[arg(long)]
    explain: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    api_version: &'a str,
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
    health: Health,
    reason: String,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    explanation: Option<Explanation>,
}

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let mut judge = Judge::with_rules(args.rules.as_deref().map(read_rules).transpose()?.unwrap_or_default());
    if args.no_shipped_rules {
        judge = judge.without_shipped_rules();
    }
    let context = Context::at(jiff::Timestamp::now());
    let manifests = input::read_manifests(&args.files)?;
    let objects = manifests.iter().map(|manifest| &manifest.object);
    let crds: Vec<_> = objects.clone().filter(|object| object.group_kind().is_crd()).collect();
    let mut hints_by_kind = HashMap::new();
    let rows: Vec<_> = objects
        .map(|object| {
            let hints = (hints_by_kind.entry((object.api_version(), object.kind())))
                .or_insert_with(|| CrdHints::for_object(object, crds.iter().copied()))
                .as_ref();
            let explanation = args.explain.then(|| judge.explain(object, &context, hints));
            let verdict = match &explanation {
                Some(explanation) => explanation.verdict.clone(),
                None => judge.judge_with_crd(object, &context, hints),
            };
            Row {
                api_version: object.api_version(),
                kind: object.kind(),
                namespace: object.namespace(),
                name: object.name(),
                health: verdict.health,
                reason: verdict.reason,
                message: verdict.message,
                explanation,
            }
        })
        .collect();
    output::print(&match args.output {
        Format::Table if args.explain => rows.iter().map(explained).collect::<Vec<_>>().join("\n"),
        Format::Table => table(&rows),
        Format::Json => serde_json::to_string_pretty(&rows)? + "\n",
    })?;
    Ok(rows.iter().all(|row| row.health == Health::Current).into())
}

fn read_rules(path: &Path) -> anyhow::Result<Vec<Rule>> {
    #[derive(Deserialize)]
    #[serde(expecting = "a map with a list of rules under `health`")]
    struct Settings {
        health: Option<Vec<Rule>>,
    }
    let file = input::label(path);
    let value = manifest::read_value(&file, &input::read_text(path)?)?;
    let settings: Option<Settings> = manifest::decode(&value).map_err(|error| Problem::new(&file, None, error))?;
    let rules = settings.and_then(|settings| settings.health).unwrap_or_default();
    ensure!(!rules.is_empty(), "{file} has no rules; list them under `health`");
    Ok(rules)
}

impl Row<'_> {
    fn full_name(&self) -> String {
        match (self.namespace, self.name) {
            ("", "") => "-".to_owned(),
            ("", name) => name.to_owned(),
            (namespace, name) => format!("{namespace}/{name}"),
        }
    }
}

/// An explanation as lines that are indented and safe for a terminal.
pub(super) fn explanation_text(explanation: &Explanation) -> String {
    explanation.to_string().lines().map(|line| format!("  {}\n", show::cell(line))).collect()
}

fn explained(row: &Row) -> String {
    let why = if row.message.is_empty() { String::new() } else { format!(": {}", row.message) };
    let title = show::cell(&format!("{} {} is {}{why}", row.kind, row.full_name(), row.health));
    format!("{title}\n{}", row.explanation.as_ref().map(explanation_text).unwrap_or_default())
}

fn table(rows: &[Row]) -> String {
    let cells = |row: &Row| {
        let name = row.full_name();
        ([row.kind, &name, &row.health.to_string(), &row.reason].map(show::cell).into(), show::cell(&row.message))
    };
    show::grid(&["KIND", "NAME", "HEALTH", "REASON"], &rows.iter().map(cells).collect::<Vec<_>>(), output::width())
}
