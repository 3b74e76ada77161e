//! `rollcall diff`

mod from_cluster;
mod preview;
mod redact;
mod render;
mod stored;

use std::path::PathBuf;

use anstyle::Style;
use serde::Serialize;
use serde_json::Value;
use similar::TextDiff;

use super::Outcome;
use super::output::{self, inert, paint};
use super::proposal::Flags;
use super::show::count;
use crate::apply::{Action, Effect, Preview};
use crate::manifest::to_yaml;
use crate::status::mask::Mask;

/// Preview what a package or a parent would change in the cluster
///
/// Takes the flags of `install`, and writes nothing: the API server checks each
/// child in a dry run. Secrets are masked. Exits with 0 if no child would
/// change, and with 1 if one would.
#[derive(clap::Args)]
#[command(verbatim_doc_comment, after_help = EXAMPLES)]
pub(super) struct Args {
    /// As for install [default: the package that the bundle holds now]
    path: Option<PathBuf>,
    /// Show what `rollback` to this render of the parent's history would do
    #[arg(long, value_name = "NUMBER", conflicts_with_all = CHANGES)]
    to: Option<i64>,
    /// How to print the changes
    #[arg(short, long, value_name = "FORMAT", default_value = "diff")]
    output: Format,
    /// Where the controller stores renders
    #[arg(long, value_name = "NAME", default_value = crate::stored::DEFAULT_NAMESPACE)]
    state_namespace: String,
    #[command(flatten)]
    flags: Flags,
}

/// Whatever would change the spec or the bundle, of which a stored render takes no notice.
const CHANGES: [&str; 13] = [
    "path",
    "parent",
    "reset_values",
    "adopt",
    "from_helm",
    "release_name",
    "service_account",
    "bundle_name",
    "secret",
    "ValueFlags",
    "SafetyFlags",
    "BundleFlags",
    "RemoteFlags",
];

const EXAMPLES: &str = "\
Examples:
  rollcall diff ./shop --name shop              A changed package
  rollcall diff --name shop --set replicas=5    A changed value
  rollcall diff --parent release.yaml           A changed parent
  rollcall diff --name shop --to 3              A rollback";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Diff,
    Summary,
    Json,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    action: Action,
    api_version: String,
    kind: String,
    namespace: String,
    name: String,
    message: String,
    /// Unified, without file names.
    diff: String,
    #[serde(skip)]
    title: String,
}

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let mut mask = Mask::default();
    let (result, is_suspended) = if let Some(number) = args.to {
        let target = args.flags.find_parent().await?;
        let result = stored::preview(&target, number, &args.state_namespace, &mut mask).await;
        (result.map(|preview| (preview, Vec::new())), target.spec()?.settings.suspend)
    } else {
        let proposal = args.flags.propose(args.path.as_deref()).await?;
        proposal.check_rights()?;
        (preview::preview(&proposal, &args.state_namespace, &mut mask).await, proposal.spec.settings.suspend)
    };
    let (Preview { mut effects, desired }, hooks) = result.map_err(|error| {
        let mut message = format!("{error:#}");
        mask.text(&mut message);
        anyhow::anyhow!(message)
    })?;
    for Effect { before, after, .. } in &mut effects {
        [before, after].into_iter().filter(|side| !side.is_null()).for_each(redact::remove_bookkeeping);
    }
    // A write that changes only Rollcall's own annotations is no change to show.
    effects.retain(|effect| effect.action != Action::Change || effect.before != effect.after);
    let changed = effects.iter().filter(|effect| !matches!(effect.action, Action::Prune | Action::Keep)).count();
    let entries: Vec<Entry> = effects.into_iter().map(|effect| entry(effect, &mask)).collect();
    output::print(&match args.output {
        Format::Json => serde_json::to_string_pretty(&entries)? + "\n",
        format => entries.iter().map(|entry| text(entry, format)).collect(),
    })?;
    hooks.iter().for_each(|hook| output::note(&format!("Would run the {}", inert(hook))));
    if is_suspended && !entries.is_empty() {
        output::warn("the parent is suspended, so none of this happens until it is resumed");
    }
    output::note(&tally(&entries, desired - changed));
    Ok(entries.is_empty().into())
}

fn entry(Effect { action, api_version, id, mut message, mut before, mut after }: Effect, mask: &Mask) -> Entry {
    mask.text(&mut message);
    redact::redact(&mut before, &mut after, mask);
    let title = id.to_string();
    let [kind, namespace, name] = [id.kind.kind, id.namespace, id.name].map(String::from);
    Entry { action, api_version, kind, namespace, name, message, diff: unified(&before, &after), title }
}

fn unified(before: &Value, after: &Value) -> String {
    let [before, after] = [before, after].map(|side| if side.is_null() { String::new() } else { to_yaml(side) });
    let diff = TextDiff::configure().timeout(std::time::Duration::from_secs(2)).diff_lines(&before, &after);
    diff.unified_diff().to_string()
}

fn text(entry: &Entry, format: Format) -> String {
    let style = match entry.action {
        Action::Create => output::GOOD,
        Action::Recreate | Action::Prune | Action::Refused => output::BAD,
        Action::Change | Action::Adopt | Action::Keep => output::CAUTION,
    };
    let mut out = heading(style, &word(entry.action), &entry.title, &entry.message);
    if format == Format::Diff && !entry.diff.is_empty() {
        for line in inert(&entry.diff).lines() {
            out += &match line.chars().next() {
                Some('+') => paint(output::GOOD, line),
                Some('-') => paint(output::BAD, line),
                Some('@') => paint(output::DIM, line),
                _ => line.to_owned(),
            };
            out.push('\n');
        }
        out.push('\n');
    }
    out
}

/// What is done to which object, and below that the message.
pub(super) fn heading(style: Style, action: &str, title: &str, message: &str) -> String {
    let action = paint(style.bold(), format_args!("{action:8}"));
    let mut out = format!("{action} {}\n", paint(output::STRONG, inert(title)));
    let room = output::width().map_or(usize::MAX, |width| width.saturating_sub(9));
    for line in inert(message).lines().flat_map(|line| super::show::wrap(line, room)) {
        out += &format!("{:8} {line}\n", "");
    }
    out
}

fn word(action: Action) -> String {
    format!("{action:?}").to_lowercase()
}

fn tally(entries: &[Entry], unchanged: usize) -> String {
    let mut actions: Vec<Action> = entries.iter().map(|entry| entry.action).collect();
    if actions.is_empty() {
        return format!("No changes to {}.", count(unchanged, "object"));
    }
    actions.sort();
    let parts = actions.chunk_by(PartialEq::eq).map(|same| match same[0] {
        Action::Refused => format!("{} refused", same.len()),
        action => format!("{} to {}", same.len(), word(action)),
    });
    format!("{}, {unchanged} unchanged.", parts.collect::<Vec<_>>().join(", "))
}
