//! `rollcall wait`

use std::time::Duration;

use anyhow::{bail, ensure};
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::connection::Connection;
use super::installation::leader;
use super::observe::{Detail, Node, Observer, Revision, Selection, Subject};
use super::show::{self, Progress, count, span};
use super::target::CONTROLLER_TIMEOUT;
use super::{Outcome, output};
use crate::api::history::describe_package;
use crate::api::{BUNDLE, GROUP};
use crate::health::Health;
use crate::manifest::GroupKind;

/// How long past the timeout the final read may take.
const FINAL_READ_TIMEOUT: Duration = Duration::from_secs(25);
/// The pause after the watch caches showed a result that a live read did not confirm.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The least time to give the controller, which may delay a status write by 5 s.
const MIN_CONTROLLER_TIMEOUT: Duration = Duration::from_secs(8);
pub(super) const NO_ANSWER: &str =
    "no controller answers; run `rollcall check`, and see that its --watch-namespace and --selector cover this";
const ADOPT_HINT: &str = "To take over what exists, run this again with --adopt.";

/// Wait until objects are ready, and say why they are not
///
/// Works for any object, with no controller or CRD installed. A parent must be
/// Ready on its latest spec and on the package that its bundle now offers.
/// A bundle must be Ready and RolledOut.
/// Exits with 0 when all are ready, and with 1 on a timeout or as soon as one
/// has failed.
#[derive(clap::Args)]
#[command(verbatim_doc_comment, after_help = EXAMPLES, arg_required_else_help = true)]
pub(super) struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    healthy_for: HealthyFor,
    /// Parents and bundles must be ready on this commit or digest
    #[arg(long, value_name = "REVISION")]
    revision: Option<Revision>,
    /// Leave out objects that you may not read, with a warning
    #[arg(long)]
    skip_forbidden: bool,
    #[command(flatten)]
    connection: Connection,
}

const EXAMPLES: &str = "\
Examples:
  rollcall wait ar/shop -n shop --timeout 10m
  rollcall wait ab/shop --revision $(git rev-parse HEAD)
  rollcall wait deploy/web job/migrate --healthy-for 30s
  kubectl apply -f app/ && rollcall wait -f app/
  helm get manifest shop -n shop | rollcall wait -n shop -f -";

#[derive(clap::Args, Clone, Copy)]
pub(super) struct Timeout {
    /// How long to wait, such as 90s or 1h30m; 0 checks once
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration, display_order = 100)]
    pub timeout: Duration,
}

#[derive(clap::Args, Clone, Copy)]
pub(super) struct HealthyFor {
    /// How long everything must stay ready before it counts
    #[arg(long, value_name = "TIME", default_value = "0", value_parser = duration, display_order = 100)]
    healthy_for: Duration,
}

impl HealthyFor {
    pub fn within(self, Timeout { timeout }: Timeout) -> anyhow::Result<Duration> {
        let fits = self.healthy_for.is_zero() || self.healthy_for < timeout;
        ensure!(fits, "--healthy-for must be shorter than --timeout, which is {}", span(timeout));
        Ok(self.healthy_for)
    }
}

/// The flags of a command that changes a parent, and then waits for it.
#[derive(clap::Args)]
pub(super) struct Waiting {
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    healthy_for: HealthyFor,
    /// Do not wait until it is ready
    #[arg(long, display_order = 101, conflicts_with = "healthy_for")]
    no_wait: bool,
}

impl Waiting {
    /// A wait whose time runs from now. None with --no-wait.
    pub fn start(&self) -> anyhow::Result<Option<Wait>> {
        let wait = Wait {
            started: Instant::now(),
            timeout: self.timeout.timeout,
            healthy_for: self.healthy_for.within(self.timeout)?,
            skip_forbidden: false,
            controller_timeout: Some(CONTROLLER_TIMEOUT),
        };
        Ok((!self.no_wait).then_some(wait))
    }
}

/// What to say, after its name, of a parent that has `rollbackTo`.
pub(super) fn held_at(number: i64) -> String {
    format!("is held at render {number}, until `rollcall install` or `rollcall rollback --clear`")
}

pub(super) fn duration(text: &str) -> Result<Duration, &'static str> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    let parsed = if text == "0" { Ok(SignedDuration::ZERO) } else { text.parse() };
    let time = parsed.ok().and_then(|time| Duration::try_from(time).ok());
    time.map(|time| time.min(YEAR)).ok_or("give a time with its unit, such as 90s, 5m or 1h30m")
}

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    const WHICH: &str = "name what to wait for, as KIND/NAME or with -f FILE";
    ensure!(!args.selection.objects.is_empty() || !args.selection.files.is_empty(), WHICH);
    let healthy_for = args.healthy_for.within(args.timeout)?;
    let (client, subject, catalog) = args.selection.resolve(&args.connection).await?;
    let Subject::Named(addresses) = &subject else { bail!(WHICH) };
    let may_have_revision = |kind: &GroupKind| kind.is(GROUP, BUNDLE) || catalog.is_parent(kind) != Some(false);
    ensure!(
        args.revision.is_none() || addresses.iter().any(|address| may_have_revision(&address.id.kind)),
        "only parents and bundles have a revision; name one, or leave out --revision"
    );
    let observer = Observer::new(client, subject, catalog, Detail::Causes).at_revision(args.revision);
    Wait {
        started: Instant::now(),
        timeout: args.timeout.timeout,
        healthy_for,
        skip_forbidden: args.skip_forbidden,
        controller_timeout: None,
    }
    .until_ready(observer)
    .await
}

#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub started: Instant,
    pub timeout: Duration,
    pub healthy_for: Duration,
    pub skip_forbidden: bool,
    /// When to give up on a controller that has not reported on what was just written.
    pub controller_timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Ready,
    Failed,
    /// All that can be read is ready.
    Forbidden,
    NoAnswer,
    TimedOut,
}

/// For how long everything has been ready without a break.
#[derive(Default)]
struct Streak {
    since: Option<Instant>,
    /// Each object's `since`. It moves if the object was replaced, or a parent was unready, between two reads.
    transitions: Vec<Option<Timestamp>>,
}

impl Streak {
    /// Takes the result of one read, and withholds Ready until it has lasted for `healthy_for`.
    fn filter(&mut self, end: Option<End>, nodes: &[Node], healthy_for: Duration) -> Option<End> {
        let transitions = Vec::from_iter(nodes.iter().map(|node| node.since));
        if end != Some(End::Ready) || transitions != self.transitions {
            *self = Self { since: None, transitions };
        }
        end.filter(|end| *end != End::Ready || self.since.get_or_insert_with(Instant::now).elapsed() >= healthy_for)
    }
}

impl Wait {
    /// The same wait, with its time running from now.
    pub fn restarted(self) -> Self {
        Self { started: Instant::now(), ..self }
    }

    /// Shows progress, and then the result.
    pub async fn until_ready(mut self, mut observer: Observer) -> anyhow::Result<Outcome> {
        let mut progress = Progress::new();
        let (mut latest, mut streak) = (Vec::new(), Streak::default());
        let deadline = self.started + self.timeout;
        let end = match timeout_at(deadline, self.follow(&mut observer, &mut progress, &mut latest, &mut streak)).await
        {
            Ok(end) => end,
            Err(_) => match timeout(FINAL_READ_TIMEOUT, observer.read_live()).await {
                Ok(Ok(nodes)) => {
                    latest = nodes;
                    streak.filter(self.end(&latest), &latest, self.healthy_for).unwrap_or(End::TimedOut)
                }
                Ok(Err(error)) if latest.is_empty() => return Err(error),
                Err(_) if latest.is_empty() => bail!("the cluster has stopped answering"),
                _ => End::TimedOut,
            },
        };
        drop(progress);
        observer.take_warnings().iter().for_each(|warning| output::warn(warning));
        self.report(end, &latest)
    }

    /// Watches can lag unnoticed, so a result from their caches is confirmed with a live read before it counts.
    async fn follow(
        &mut self,
        observer: &mut Observer,
        progress: &mut Progress,
        latest: &mut Vec<Node>,
        streak: &mut Streak,
    ) -> End {
        let (mut confirming, mut hinted) = (true, false);
        loop {
            let result = if confirming { observer.read_live().await } else { observer.read_cached().await };
            let mut warnings = observer.take_warnings();
            let (mut end, earlier_streak) = (None, streak.since);
            match result {
                Ok(nodes) => (end, *latest) = (streak.filter(self.end(&nodes), &nodes, self.healthy_for), nodes),
                Err(error) => warnings.extend(observer.first_time(format!("{error:#}; still trying"))),
            }
            if !latest.iter().all(Node::awaits_controller) {
                // It has answered. If it falls behind again, that is on someone's later change.
                self.controller_timeout = None;
            }
            for warning in warnings {
                progress.clear();
                output::warn(&warning);
            }
            if end.is_some() && !confirming {
                confirming = true;
                continue;
            }
            progress.show(latest);
            if let Some(end) = end {
                return end;
            }
            if streak.since.is_some() && streak.since != earlier_streak {
                progress.clear();
                output::note(&format!("Everything is ready, and must stay so for {}.", span(self.healthy_for)));
            }
            if self.controller_timeout.is_some()
                && latest.iter().all(Node::awaits_controller)
                && let Some(advice) = leader::advice_if_absent(&observer.cluster(), self.started).await
            {
                progress.clear();
                output::note(advice);
            }
            // The wait goes on, since the object in the way may yet be deleted.
            if !hinted && could_adopt(latest) {
                hinted = true;
                progress.clear();
                output::note(ADOPT_HINT);
            }
            if confirming && observer.is_following() {
                sleep(RETRY_DELAY).await;
            }
            confirming = false;
            observer.changed().await;
        }
    }

    fn end(&self, nodes: &[Node]) -> Option<End> {
        if nodes.iter().any(|node| node.health == Health::Failed) {
            return Some(End::Failed);
        }
        let is_overdue =
            |limit: Duration| self.started.elapsed() >= limit.min(self.timeout.max(MIN_CONTROLLER_TIMEOUT));
        if self.controller_timeout.is_some_and(is_overdue) && nodes.iter().all(Node::awaits_controller) {
            return Some(End::NoAnswer);
        }
        let forbidden = nodes.iter().filter(|node| node.forbidden).count();
        let is_complete = forbidden == 0 || (self.skip_forbidden && forbidden < nodes.len());
        let settled = nodes.iter().all(|node| node.is_current() || node.forbidden);
        settled.then_some(if is_complete { End::Ready } else { End::Forbidden })
    }

    fn report(&self, end: End, nodes: &[Node]) -> anyhow::Result<Outcome> {
        let those = |test: fn(&Node) -> bool| match nodes.iter().filter(|node| test(node)).collect::<Vec<_>>()[..] {
            [only] => (output::inert(&only.id().to_string()), "is"),
            ref some if some.len() == nodes.len() => (format!("all {}", count(some.len(), "object")), "are"),
            ref some => (format!("{} of {}", some.len(), count(nodes.len(), "object")), "are"),
        };
        let complaint = match end {
            End::Ready => {
                for skipped in nodes.iter().filter(|node| node.forbidden) {
                    output::warn(&format!("you may not read {}, so it was left out", skipped.id()));
                }
                for node in nodes.iter().filter(|node| node.parent.is_some() && !node.message.is_empty()) {
                    output::warn(&format!("{}: {}", node.id(), node.message));
                }
                let (what, verb) = those(Node::is_current);
                let detail = match nodes {
                    [Node { parent: Some(parent), source_revision, .. }] => {
                        let package = output::inert(&describe_package(&parent.version, source_revision));
                        let on = if parent.version.is_empty() { " " } else { " on " };
                        if package.is_empty() { package } else { format!("{on}{package}") }
                    }
                    [Node { parents: Some(counts), .. }] => {
                        format!(", as are {} of {} parents", counts.ready, counts.total)
                    }
                    _ => String::new(),
                };
                let (mark, elapsed) = (output::paint(output::GOOD, "✓"), span(self.started.elapsed()));
                output::print(&format!("{mark} {what} {verb} ready{detail} ({elapsed})\n"))?;
                return Ok(Outcome::Success);
            }
            End::Failed => format!("{} failed", those(|node| node.health == Health::Failed).0),
            End::Forbidden => {
                let way_out =
                    if nodes.iter().any(Node::is_current) { "; --skip-forbidden goes by the rest" } else { "" };
                format!("you may not read {}{way_out}", those(|node| node.forbidden).0)
            }
            End::NoAnswer => NO_ANSWER.to_owned(),
            End::TimedOut if self.end(nodes) == Some(End::Ready) => {
                let ((what, verb), wanted) = (those(Node::is_current), span(self.healthy_for));
                format!("timed out after {}: {what} {verb} ready, but not yet for {wanted}", span(self.timeout))
            }
            End::TimedOut => {
                let (what, verb) = those(|node| !node.is_current());
                format!("timed out after {}: {what} {verb} not ready", span(self.timeout))
            }
        };
        let abnormal = show::abnormal(nodes);
        if !abnormal.is_empty() {
            output::print(&show::tree(&abnormal, Timestamp::now(), output::width()))?;
        }
        output::note(&format!("{} {complaint}", output::paint(output::BAD, "✗")));
        if could_adopt(nodes) {
            output::note(ADOPT_HINT);
        }
        Ok(Outcome::Failure)
    }
}

fn could_adopt(nodes: &[Node]) -> bool {
    nodes.iter().flat_map(|node| &node.children).any(|child| child.adoptable)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_timeout_is_written_as_for_kubectl() {
        for (text, seconds) in [("0", Some(0)), ("90s", Some(90)), ("1h30m", Some(5400)), ("30", None), ("-1s", None)] {
            assert_eq!(super::duration(text).ok().map(|time| time.as_secs()), seconds, "{text}");
        }
    }
}
