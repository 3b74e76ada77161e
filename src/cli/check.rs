//! `rollcall check`

use jiff::Timestamp;
use serde_json::Value;

use super::connection::Connection;
use super::installation::crds::{self, State};
use super::installation::leader::{self, Leader};
use super::installation::{self, DEPLOYMENT, NAMESPACE, access};
use super::observe::{Address, Catalog, Detail, Observer, Subject};
use super::show::{self, count};
use super::{Outcome, output};
use crate::api::VERSION;
use crate::cluster::Cluster;
use crate::manifest::Object;
use crate::tools::{self, HELM, KUSTOMIZE};

/// The first to serve aggregated discovery in the form that Rollcall reads.
const OLDEST_KUBERNETES: (u32, u32) = (1, 30);
const USABLE_WITHOUT: &str = "`rollcall bootstrap` installs it, and `install --local` needs none";

/// Say what is wrong with an installation of Rollcall
///
/// Checks the versions of the cluster, the CRDs and the controller, the
/// controller's pods and rights, its leader, and the programs that charts and
/// git sources need. It changes nothing, and exits with 1 if it finds a problem.
/// -n names the controller's namespace, which is rollcall-system by default.
#[derive(clap::Args)]
#[command(verbatim_doc_comment, after_help = "Examples:\n  rollcall check\n  rollcall check --context prod")]
pub(super) struct Args {
    #[command(flatten)]
    connection: Connection,
}

enum Finding {
    Good(String),
    /// Some uses fail, or the check could not be made.
    Warning(String),
    Problem(String),
}

use Finding::{Good, Problem, Warning};

#[derive(Default)]
struct Report {
    problems: usize,
}

impl Report {
    fn add(&mut self, topic: &str, finding: anyhow::Result<Finding>) -> std::io::Result<()> {
        let finding = finding.unwrap_or_else(|error| Warning(format!("not checked: {error:#}")));
        self.problems += usize::from(matches!(finding, Problem(_)));
        let (mark, text) = match finding {
            Good(text) => (output::paint(output::GOOD, "✓"), text),
            Warning(text) => (output::paint(output::CAUTION, "!"), text),
            Problem(text) => (output::paint(output::BAD, "✗"), text),
        };
        output::print(&format!("{mark} {topic}: {}\n", output::inert(&text)))
    }
}

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let client = args.connection.client().await?;
    let (cluster, mut report) = (Cluster::new(client.clone()), Report::default());
    let namespace = args.connection.namespace.as_deref().unwrap_or(NAMESPACE);
    report.add("Kubernetes", Ok(kubernetes(&client.apiserver_version().await?.git_version)))?;
    report.add("CRDs", crds::state(&cluster).await.map(of_crds).map_err(Into::into))?;

    match cluster.read(&installation::deployments(), namespace, DEPLOYMENT).await {
        Ok(Some(deployment)) => {
            check_pods(&client, &deployment, &mut report).await?;
            report.add("Rights", rights(&cluster, &deployment).await)?;
        }
        Ok(None) => {
            report.add("Controller", Ok(Warning(format!("there is no Deployment {namespace}/{DEPLOYMENT}"))))?
        }
        Err(error) => report.add("Controller", Err(error.into()))?,
    }
    match leader::find(&cluster).await {
        Ok(leaders) if leaders.is_empty() => {
            let why =
                format!("no controller holds a Lease; {USABLE_WITHOUT}. One without --leader-elect cannot be seen");
            report.add("Leader", Ok(Problem(why)))?;
        }
        Ok(leaders) => leaders.iter().try_for_each(|leader| check_leader(leader, &mut report))?,
        Err(error) => report.add("Leader", Err(error.into()))?,
    }
    let lacking = tools::missing(&[HELM, KUSTOMIZE]).await;
    report.add(
        "Programs here",
        Ok(programs(&lacking, Warning, "render, diff and --local need them for some packages")),
    )?;

    Ok(match report.problems {
        0 => Outcome::Success,
        problems => output::fail(&count(problems, "problem")),
    })
}

fn kubernetes(version: &str) -> Finding {
    let mut numbers = version.trim_start_matches('v').split('.').map(|part| part.parse().unwrap_or_default());
    let (major, minor) = OLDEST_KUBERNETES;
    match numbers.next().zip(numbers.next()) {
        Some(found) if found >= OLDEST_KUBERNETES => Good(version.to_owned()),
        _ => Problem(format!("{version} is too old; Rollcall needs {major}.{minor} or later")),
    }
}

fn of_crds(state: State) -> Finding {
    const UPGRADE: &str = "run `rollcall bootstrap`, or `rollcall crds | kubectl apply --server-side -f -`";
    match state {
        State::Same => Good("the same as this command's".to_owned()),
        State::Missing => Problem(format!("not installed; {UPGRADE}")),
        State::Older(field) => Problem(format!("older than this command's, without {field}; {UPGRADE}")),
        State::Newer(field) => Warning(format!("newer than this command's, with {field}; upgrade this command")),
    }
}

async fn check_pods(client: &kube::Client, deployment: &Value, report: &mut Report) -> std::io::Result<()> {
    let subject = Subject::Named(vec![Address::of(deployment)]);
    let nodes = Observer::new(client.clone(), subject, Catalog::default(), Detail::Causes).read_live().await;
    let image = installation::container(deployment)["image"].as_str().unwrap_or_default();
    match nodes.map(|nodes| show::abnormal(&nodes)) {
        Ok(_) if deployment["spec"]["replicas"] == 0 => {
            report.add("Controller", Ok(Problem(format!("{} is scaled to 0", deployment.id()))))
        }
        Ok(abnormal) if !abnormal.is_empty() => {
            report.add("Controller", Ok(Problem(format!("{} is not ready", deployment.id()))))?;
            output::print(&show::tree(&abnormal, Timestamp::now(), output::width()))
        }
        result => report.add("Controller", result.map(|_| Good(format!("{} is ready, with {image}", deployment.id())))),
    }
}

async fn rights(cluster: &Cluster, deployment: &Value) -> anyhow::Result<Finding> {
    let namespace = deployment.namespace();
    let account = deployment["spec"]["template"]["spec"]["serviceAccountName"].as_str().unwrap_or("default");
    let words = installation::container(deployment)["args"].items().iter().filter_map(Value::as_str);
    let words = Vec::from_iter(words.flat_map(|word| word.splitn(2, '=')));
    let flag = |name| words.iter().skip_while(|word| **word != name).nth(1).copied();
    let needed = [
        access::to_reconcile(flag("--watch-namespace").unwrap_or_default()),
        access::to_lead(namespace),
        access::to_store_state(flag("--state-namespace").unwrap_or(namespace)),
    ];
    let lacking = access::lacking(cluster, Some((namespace, account)), needed.into_iter().flatten().collect()).await?;
    Ok(match lacking.is_empty() {
        true => Good(format!("ServiceAccount {namespace}/{account} may reconcile, lead and store its state")),
        false => Problem(format!("ServiceAccount {namespace}/{account} may not: {}", lacking.join(", "))),
    })
}

fn check_leader(Leader { lease, holder, info, is_overdue }: &Leader, report: &mut Report) -> std::io::Result<()> {
    let leads = format!("{holder} holds Lease {lease}");
    if *is_overdue {
        return report.add("Leader", Ok(Problem(format!("{leads}, but has stopped renewing it, or a clock is wrong"))));
    }
    let Some(info) = info else {
        return report.add("Leader", Ok(Warning(format!("{leads}, and is too old to give its version; upgrade it"))));
    };
    let finding = match info.version == VERSION {
        true => Good(format!("{leads}, and is version {VERSION}")),
        false => Warning(format!("{leads}, and is version {}, but this command is {VERSION}", info.version)),
    };
    report.add("Leader", Ok(finding))?;
    report.add("Its programs", Ok(programs(&info.missing_programs, Problem, "add them to its image")))
}

fn programs(lacking: &[String], severity: fn(String) -> Finding, advice: &str) -> Finding {
    match lacking {
        [] => Good("none is missing".to_owned()),
        _ => severity(format!("missing {}; {advice}", lacking.join(", "))),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cluster_can_be_too_old() {
        for (version, is_good) in [("v1.34.3", true), ("v1.30.0-eks-1", true), ("v2.0.0", true), ("v1.9.11", false)] {
            assert_eq!(matches!(super::kubernetes(version), super::Good(_)), is_good, "{version}");
        }
    }
}
