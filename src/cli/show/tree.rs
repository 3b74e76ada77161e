//! Objects as a tree, each with its health, and under it the reason.

use console::{Alignment, measure_text_width, pad_str};
use jiff::Timestamp;

use super::text::{age, cell, count, shorten, style, wrap};
use crate::api::history::{abbreviate, describe_package};
use crate::cli::observe::Node;
use crate::cli::output::{DIM, STRONG, inert, paint};
use crate::health::Health;
use crate::status::Reason;

const MAX_PODS: usize = 5;
/// What the health and the age take, with their gaps.
const VERDICT_WIDTH: usize = 22;
const MIN_TEXT_WIDTH: usize = 30;

enum Line {
    Object { branch: String, name: String, health: Health, since: Option<Timestamp> },
    Text { indent: String, text: String },
}

/// Names are shortened and messages wrapped if there is a `width`.
pub(in crate::cli) fn tree(nodes: &[Node], now: Timestamp, width: Option<usize>) -> String {
    let mut lines = Vec::new();
    nodes.iter().for_each(|node| describe(node, None, ["", ""], now, &mut lines));
    let names = lines.iter().filter_map(|line| match line {
        Line::Object { branch, name, .. } => Some(measure_text_width(branch) + measure_text_width(name)),
        Line::Text { .. } => None,
    });
    let name_width = names.max().unwrap_or_default().min(width.unwrap_or(80).saturating_sub(VERDICT_WIDTH));
    let pad = |name: &str| pad_str(name, name_width, Alignment::Left, None).into_owned();

    let mut out = paint(STRONG, format_args!("{}   {:11}   AGE", pad("NAME"), "HEALTH")) + "\n";
    for line in &lines {
        match line {
            Line::Object { branch, name, health, since } => {
                let room = width.map_or(usize::MAX, |_| name_width.saturating_sub(measure_text_width(branch)));
                let name = paint(DIM, branch) + &shorten(name, room);
                let health = paint(style(*health), format_args!("{health:11}"));
                out += &format!("{}   {health}   {}\n", pad(&name), age(*since, now));
            }
            Line::Text { indent, text } => {
                let room = width.unwrap_or(usize::MAX).saturating_sub(measure_text_width(indent)).max(MIN_TEXT_WIDTH);
                for line in inert(text).replace('\t', " ").lines().flat_map(|line| wrap(line, room)) {
                    out += &format!("{}{line}\n", paint(DIM, indent));
                }
            }
        }
    }
    out
}

/// `branch` goes before the node's own line, and `trunk` before all lines below it.
fn describe(node: &Node, above: Option<&Node>, [branch, trunk]: [&str; 2], now: Timestamp, lines: &mut Vec<Line>) {
    let name = match above {
        Some(above) if above.namespace == node.namespace => format!("{} {}", node.kind, node.name),
        _ => node.id().to_string(),
    };
    lines.push(Line::Object { branch: branch.to_owned(), name: cell(&name), health: node.health, since: node.since });

    let has_pods = node.parent.is_none();
    let shown = &node.children[..if has_pods { node.children.len().min(MAX_PODS) } else { node.children.len() }];
    let indent = format!("{trunk}{}", if shown.is_empty() { "  " } else { "│ " });
    lines.extend(
        notes(node, above).into_iter().chain(source(node, now)).map(|text| Line::Text { indent: indent.clone(), text }),
    );

    let hidden = node.children.len() - shown.len();
    for (index, child) in shown.iter().enumerate() {
        let [branch, below] =
            if index + 1 == shown.len() && hidden == 0 { ["└─ ", "   "] } else { ["├─ ", "│  "] };
        describe(child, Some(node), [&format!("{trunk}{branch}"), &format!("{trunk}{below}")], now, lines);
    }
    if hidden > 0 {
        lines
            .push(Line::Text { indent: format!("{trunk}└─ "), text: format!("and {}", count(hidden, "more pod")) });
    }
}

/// What a bundle has fetched, and when.
fn source(node: &Node, now: Timestamp) -> Option<String> {
    let fetched = node.last_fetched_at.map(|time| format!("last fetched {} ago", age(Some(time), now)));
    let has_revision = node.parent.is_none() && !node.source_revision.is_empty();
    let revision = has_revision.then(|| format!("source at {}", abbreviate(&node.source_revision)));
    Some(Vec::from_iter(revision.into_iter().chain(fetched)).join(", ")).filter(|line| !line.is_empty())
}

fn notes(node: &Node, above: Option<&Node>) -> Vec<String> {
    let mut notes = Vec::new();
    let first_pod = above.filter(|above| above.parent.is_none()).and_then(|workload| workload.children.first());
    match (&node.parent, node.children.first()) {
        (Some(parent), _) => {
            let facts = [
                Some(describe_package(&parent.version, &node.source_revision)),
                parent.rollback_to.map(|number| format!("held at render {number} by rollbackTo")),
                (!parent.summary.is_empty()).then(|| format!("{} children Current", parent.summary)),
            ];
            let facts = facts.into_iter().flatten().filter(|fact| !fact.is_empty());
            let facts = facts.collect::<Vec<_>>().join(", ");
            // With these reasons, the children's own lines are the explanation.
            let is_plain = [Reason::Normal, Reason::ManifestsNotReady].iter().any(|it| node.reason == it.to_string());
            notes.extend((!is_plain || !node.message.is_empty()).then(|| node.why()));
            notes.push(if parent.outdated && !facts.is_empty() { format!("last reported: {facts}") } else { facts });
            notes.extend(parent.kept.iter().map(|kept| format!("no longer a child, and kept: {kept}")));
        }
        // Leave out the pod's cause, which is shown on the pod's own line below.
        (None, Some(pod)) => match node.message.strip_suffix(&format!("{} (pod {})", pod.message, pod.name)) {
            Some(own) => notes.push(own.trim_end_matches([';', ' ']).to_owned()),
            None => notes.push(node.why()),
        },
        _ if first_pod.is_some_and(|first| first.name != node.name && first.message == node.message) => {
            notes.push(format!("{}, as above", node.reason));
        }
        _ => notes.push(node.why()),
    }
    notes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::observe::{Address, Parent};

    #[test]
    fn a_long_name_gives_way_to_the_health() {
        let address = Address::new("v1", "Service", "monitoring", "kube-prometheus-stack-operator");
        let shown = tree(&[Node::new(&address, Health::InProgress, "", "")], Timestamp::UNIX_EPOCH, Some(50));
        assert!(
            console::strip_ansi_codes(&shown).contains("\nService moni...tack-operator   InProgress    -\n"),
            "{shown}"
        );
    }

    #[test]
    fn a_cause_stands_once_under_its_pod_and_cannot_steer_the_terminal() {
        let now = Timestamp::UNIX_EPOCH + jiff::SignedDuration::from_secs(200);
        let node = |kind, name, health, reason, message| {
            Node::new(&Address::new("v1", kind, "shop", name), health, reason, message)
        };
        let fault = "container web: ImagePullBackOff: cannot pull \u{1b}[2J from there";
        let message = format!("Available: 0/2; {fault} (pod web-a)");
        let mut web = node("Deployment", "web", Health::InProgress, "ImagePullBackOff", &message);
        web.children = ["web-a", "web-b"].map(|pod| node("Pod", pod, web.health, "ImagePullBackOff", fault)).into();
        let mut shop = node("AddonRelease", "shop", Health::InProgress, "ManifestsNotReady", "");
        shop.parent = Some(Parent { version: "0.1.0".into(), summary: "1/2".into(), ..Parent::default() });
        shop.since = Some(Timestamp::UNIX_EPOCH);
        shop.children = vec![web, node("Service", "web", Health::Current, "", "")];
        let expected = r"NAME                     HEALTH        AGE
AddonRelease shop/shop   InProgress    3m20s
│ version 0.1.0, 1/2 children Current
├─ Deployment web        InProgress    -
│  │ Available: 0/2
│  ├─ Pod web-a          InProgress    -
│  │    container web: ImagePullBackOff: cannot
│  │    pull \u{1b}[2J from there
│  └─ Pod web-b          InProgress    -
│       ImagePullBackOff, as above
└─ Service web           Current       -
";
        assert_eq!(console::strip_ansi_codes(&tree(&[shop], now, Some(50))), expected);
    }
}
