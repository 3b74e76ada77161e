//! The command line: one file per command.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod allocator;
mod author;
mod bootstrap;
mod check;
mod completions;
mod connection;
mod controller;
mod crds;
mod demo;
mod diff;
mod fetch;
mod health;
mod history;
mod input;
mod install;
mod installation;
mod local;
mod namespace;
mod observe;
mod output;
mod proposal;
mod push;
mod resume;
mod retry;
mod rollback;
mod rollout;
mod rotate;
mod sandbox;
mod show;
mod signals;
mod status;
mod suspend;
mod target;
mod uninstall;
mod wait;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Installs Kubernetes addons, and reports one Ready condition that never lies
#[derive(Parser)]
#[command(name = "rollcall", version, max_term_width = 80, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  rollcall demo                       See it all on a local control plane
  rollcall new shop                   Start a package
  rollcall install shop --name shop   Install it, and wait until it is ready
  rollcall status -A                  Every install, and what is wrong with it
  rollcall rollback shop              Go back to the last render that was Ready
  helm get manifest shop | rollcall wait -f -

Exit status:
  0  Done, or ready
  1  Not ready, different, or a check failed
  2  Bad input, or no cluster";

// In the order of the help: daily use, writing packages, running Rollcall.
#[derive(Subcommand)]
enum Command {
    Demo(demo::Args),
    Install(install::Args),
    Diff(diff::Args),
    Status(status::Args),
    Wait(wait::Args),
    History(history::Args),
    Rollback(rollback::Args),
    Retry(retry::Args),
    Rotate(rotate::Args),
    Suspend(suspend::Args),
    Resume(resume::Args),
    Uninstall(uninstall::Args),
    Rollout(rollout::Args),
    Fetch(fetch::Args),
    Health(health::Args),
    #[command(flatten)]
    Author(author::Command),
    Push(push::Args),
    Bootstrap(bootstrap::Args),
    Check(check::Args),
    Controller(controller::Args),
    Crds(crds::Args),
    Sandbox(sandbox::Args),
    Completions(completions::Args),
}

/// How a command that could do its work ended. An error, which is bad input or no cluster, exits with 2.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    /// Done, or ready: 0.
    Success,
    /// Not ready, different, or a check failed: 1.
    Failure,
    /// Ended by a signal, with the code that a shell gives for it.
    Interrupted(u8),
}

impl From<bool> for Outcome {
    fn from(success: bool) -> Self {
        if success { Self::Success } else { Self::Failure }
    }
}

#[tokio::main]
async fn run(command: Command) -> anyhow::Result<Outcome> {
    match command {
        Command::Demo(args) => demo::run(args).await,
        Command::Sandbox(args) => sandbox::run(args).await,
        Command::Bootstrap(args) => bootstrap::run(args).await,
        Command::Check(args) => check::run(args).await,
        Command::Controller(args) => controller::run(args).await,
        Command::Crds(args) => crds::run(args).await,
        Command::Health(args) => health::run(args).await,
        Command::Author(command) => author::run(command).await,
        Command::Install(args) => install::run(args).await,
        Command::Diff(args) => diff::run(args).await,
        Command::Status(args) => status::run(args).await,
        Command::Wait(args) => wait::run(args).await,
        Command::History(args) => history::run(args).await,
        Command::Rollback(args) => rollback::run(args).await,
        Command::Rotate(args) => rotate::run(args).await,
        Command::Retry(args) => retry::run(args).await,
        Command::Suspend(args) => suspend::run(args).await,
        Command::Resume(args) => resume::run(args).await,
        Command::Uninstall(args) => uninstall::run(args).await,
        Command::Rollout(args) => rollout::run(args).await,
        Command::Fetch(args) => fetch::run(args).await,
        Command::Completions(args) => completions::run(args).await,
        Command::Push(args) => push::run(args).await,
    }
}

fn parse() -> Cli {
    let program = std::env::args_os().next().map(std::path::PathBuf::from).unwrap_or_default();
    let mut command = Cli::command();
    if program.file_stem().is_some_and(|name| name == "kubectl-rollcall") {
        command = command.bin_name("kubectl rollcall");
    }
    let words = connection::command_first(std::env::args_os().collect());
    Cli::from_arg_matches(&command.get_matches_from(words)).unwrap_or_else(|error| error.exit())
}

pub fn main() -> ExitCode {
    match run(parse().command) {
        Ok(Outcome::Success) => ExitCode::SUCCESS,
        Ok(Outcome::Failure) => ExitCode::from(1),
        Ok(Outcome::Interrupted(code)) => ExitCode::from(code),
        Err(error) => {
            output::error(&error);
            ExitCode::from(2)
        }
    }
}
