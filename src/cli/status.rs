//! `rollcall status`

use jiff::Timestamp;

use super::connection::Connection;
use super::health::explanation_text;
use super::observe::{Detail, Node, Observer, Selection, Subject};
use super::show::{self, Screen};
use super::{Outcome, output};

/// Show what is ready, what is not, and why
///
/// Prints a tree of each object: a parent's children, and under an abnormal
/// workload its pods and their causes. With only a kind, or with no argument,
/// prints a table. Exits with 0 if everything shown is ready, and with 1 if not.
#[derive(clap::Args)]
#[command(verbatim_doc_comment, after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(flatten)]
    selection: Selection,
    /// List the objects of every namespace
    #[arg(short = 'A', long, conflicts_with = "files")]
    all_namespaces: bool,
    /// Keep showing changes, until interrupted
    #[arg(short, long)]
    watch: bool,
    /// How to print [default: a tree of named objects, else a table]
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Say how each verdict came about, and print a rule to start from
    #[arg(long, conflicts_with = "watch")]
    explain: bool,
    #[command(flatten)]
    connection: Connection,
}

const EXAMPLES: &str = "\
Examples:
  rollcall status -A                    Every parent in the cluster
  rollcall status ar/shop -n shop       One parent, down to its pods
  rollcall status deploy/web --watch    Any object will do
  rollcall status ar/shop --explain     How each child was judged
  helm get manifest shop | rollcall status -f -";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Tree,
    Table,
    Json,
}

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let (client, mut subject, catalog) = args.selection.resolve(&args.connection).await?;
    let (format, nothing) = match &mut subject {
        Subject::Named(_) if args.all_namespaces => anyhow::bail!("-A lists objects; to name one, give -n instead"),
        Subject::Named(_) => (Format::Tree, String::new()),
        Subject::Every { kinds, namespace } => {
            let what = if args.selection.objects.is_empty() { "parents" } else { &kinds[0].plural };
            if args.all_namespaces || kinds.iter().all(|kind| !kind.namespaced) {
                namespace.clear();
                (Format::Table, format!("No {what} found."))
            } else {
                (Format::Table, format!("No {what} found in namespace {namespace}; -A looks in all."))
            }
        }
    };
    let view = View {
        format: args.output.unwrap_or(format),
        with_namespace: args.all_namespaces || !args.selection.files.is_empty(),
        watching: args.watch,
    };
    let detail = match view.format {
        _ if args.explain => Detail::Explanation,
        Format::Table => Detail::Line,
        Format::Tree | Format::Json => Detail::Tree,
    };
    let mut observer = Observer::new(client, subject, catalog, detail);
    let nodes = observer.read_live().await?;
    observer.take_warnings().iter().for_each(|warning| output::warn(warning));
    if nodes.is_empty() {
        output::note(&output::inert(&nothing));
    }
    if args.watch {
        return watch(observer, nodes, &view).await;
    }
    output::print(&view.render(&nodes)?)?;
    Ok(nodes.iter().all(Node::is_current).into())
}

/// Returns only when standard output is closed.
async fn watch(mut observer: Observer, mut nodes: Vec<Node>, view: &View) -> anyhow::Result<Outcome> {
    let mut screen = Screen::stdout().filter(|_| view.format != Format::Json);
    let mut printed = None;
    loop {
        match &mut screen {
            Some(screen) => screen.draw(&view.render(&nodes)?),
            None if printed.as_ref() == Some(&nodes) => {}
            None => {
                let gap = if printed.is_some() && view.format != Format::Json { "\n" } else { "" };
                if !output::try_print(&format!("{gap}{}", view.render(&nodes)?))? {
                    return Ok(Outcome::Success);
                }
                printed = Some(nodes.clone());
            }
        }
        observer.changed().await;
        let result = observer.read_cached().await;
        let mut warnings = observer.take_warnings();
        match result {
            Ok(latest) => nodes = latest,
            Err(error) => warnings.extend(observer.first_time(format!("{error:#}; still trying"))),
        }
        for warning in warnings {
            screen.iter_mut().for_each(|screen| screen.draw(""));
            output::warn(&warning);
        }
    }
}

struct View {
    format: Format,
    with_namespace: bool,
    watching: bool,
}

impl View {
    fn render(&self, nodes: &[Node]) -> serde_json::Result<String> {
        let (now, width) = (Timestamp::now(), output::width());
        Ok(match self.format {
            Format::Json if self.watching => serde_json::to_string(nodes)? + "\n",
            Format::Json => serde_json::to_string_pretty(nodes)? + "\n",
            _ if nodes.is_empty() => String::new(),
            Format::Tree => show::tree(nodes, now, width) + &explanations(nodes),
            Format::Table => show::table(nodes, self.with_namespace, now, width) + &explanations(nodes),
        })
    }
}

/// A paragraph for each object that has an explanation, in the order of the tree.
fn explanations(nodes: &[Node]) -> String {
    let mut text = String::new();
    for node in nodes {
        if let Some(explanation) = &node.explanation {
            let own = explanation.verdict.health;
            // Its pods, a wave or a refused write may overrule it, or the parent's status may lag.
            let difference = if own == node.health { String::new() } else { format!(", but {own} by itself") };
            let why = if node.message.is_empty() { String::new() } else { format!(": {}", node.message) };
            let title = show::cell(&format!("{} is {}{difference}{why}", node.id(), node.health));
            text += &format!("\n{title}\n{}", explanation_text(explanation));
        }
        text += &explanations(&node.children);
    }
    text
}
