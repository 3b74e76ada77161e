//! The commands for package authors.

mod addon;
mod case;
mod helm_values;
mod lint;
mod new;
mod pack;
mod parent;
mod remote;
mod render;
mod sandbox_install;
mod test;

pub(super) use addon::Addon;
pub(super) use pack::{BundleFlags, bundle, is_dns_name};
pub(super) use parent::{ValueFlags, read_parent};
pub(super) use remote::{RemoteFlags, ambient_logins, docker_config};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    New(new::Args),
    Render(render::Args),
    Lint(lint::Args),
    Test(test::Args),
    Pack(pack::Args),
}

pub(super) async fn run(command: Command) -> anyhow::Result<super::Outcome> {
    match command {
        Command::New(args) => new::run(args).await,
        Command::Render(args) => render::run(args).await,
        Command::Lint(args) => lint::run(args).await,
        Command::Test(args) => test::run(args).await,
        Command::Pack(args) => pack::run(args).await,
    }
}
