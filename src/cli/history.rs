//! `rollcall history`

use jiff::Timestamp;
use serde::Serialize;

use super::connection::Connection;
use super::output::{self, paint};
use super::show::{age, cell, grid, or_dash, short_revision};
use super::target::ParentName;
use super::{Outcome as Exit, wait};
use crate::api::Status;
use crate::api::history::{HistoryEntry, Outcome};

/// List a parent's renders, and why those that failed did
///
/// Newest first. A * marks the render that runs. `rollback` and `diff --to`
/// take the numbers.
#[derive(clap::Args)]
#[command(verbatim_doc_comment, after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(flatten)]
    parent: ParentName,
    /// How to print
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

const EXAMPLES: &str = "\
Examples:
  rollcall history shop -n shop
  rollcall history guestbook/main -o json";

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

#[derive(Serialize)]
struct Listed<'a> {
    #[serde(flatten)]
    entry: &'a HistoryEntry,
    current: bool,
}

pub(super) async fn run(args: Args) -> anyhow::Result<Exit> {
    let target = args.parent.find(&args.connection).await?;
    let (settings, status) = (target.spec()?.settings, target.status());
    match args.output {
        Format::Json => {
            let listed = |entry| Listed { entry, current: runs(entry, &status) };
            let entries = Vec::from_iter(status.history.iter().map(listed));
            output::print(&(serde_json::to_string_pretty(&entries)? + "\n"))?;
        }
        Format::Table if status.history.is_empty() => {}
        Format::Table => output::print(&table(&status, Timestamp::now(), output::width()))?,
    }
    let remark = match settings.rollback_to {
        Some(number) => wait::held_at(number),
        None if !status.history.is_empty() => return Ok(Exit::Success),
        None if settings.tracks_renders() => "has applied no render yet".to_owned(),
        None => "keeps no history; set its `history`, as `rollcall install --history 10` does".to_owned(),
    };
    output::note(&output::inert(&format!("{} {remark}.", target.id())));
    Ok(Exit::Success)
}

fn runs(entry: &HistoryEntry, status: &Status) -> bool {
    status.current_render == Some(entry.number)
}

fn table(status: &Status, now: Timestamp, width: Option<usize>) -> String {
    let row = |entry: &HistoryEntry| {
        let style = match entry.outcome {
            Outcome::Ready => output::GOOD,
            Outcome::Failed => output::BAD,
            Outcome::Progressing => output::CAUTION,
            Outcome::Superseded => output::DIM,
        };
        let cells = vec![
            format!("{}{}", entry.number, if runs(entry, status) { " *" } else { "" }),
            format!("{} ago", age(Some(entry.applied_at), now)),
            or_dash(&entry.version),
            or_dash(short_revision(&entry.source_revision)),
            paint(style, format_args!("{:?}", entry.outcome)),
            if entry.stored { "yes" } else { "no" }.to_owned(),
        ];
        let cause = cell(&entry.message);
        (cells, if entry.rolled_back { format!("rolled back: {cause}") } else { cause })
    };
    let titles = ["NUMBER", "APPLIED", "VERSION", "SOURCE", "OUTCOME", "STORED"];
    grid(&titles, &Vec::from_iter(status.history.iter().map(row)), width)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::decode;
    use crate::testing::yaml;

    #[test]
    fn the_table_marks_what_runs_and_cannot_steer_the_terminal() {
        let status = yaml(
            r#"{currentRender: 1, history: [
                {number: 2, version: 0.2.0, sourceRevision: 52138e5c01ab99, outcome: Failed, rolledBack: true,
                 message: "no image \e[2J"},
                {number: 1, outcome: Ready, stored: true}]}"#,
        );
        let shown = table(&decode(&status).unwrap(), Timestamp::from_second(90).unwrap(), Some(80));
        let expected = r"NUMBER   APPLIED   VERSION   SOURCE     OUTCOME   STORED
2        90s ago   0.2.0     52138e5c   Failed    no
  rolled back: no image \u{1b}[2J
1 *      90s ago   -         -          Ready     yes
";
        assert_eq!(console::strip_ansi_codes(&shown), expected);
    }
}
