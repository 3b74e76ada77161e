//! kubectl's flags for choosing a cluster.

use std::error::Error;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Cluster")]
pub(super) struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    pub namespace: Option<String>,
}

impl Connection {
    /// A client for a cluster that has just answered. Its default namespace is the one that was chosen.
    pub async fn client(&self) -> anyhow::Result<kube::Client> {
        let mut config = self.config().await?;
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        // kube would retry a broken APIService for minutes. `Cluster` retries what is worth it.
        config.default_retry = false;
        let refused = format!(
            "the cluster at {} refuses the kubeconfig's credentials; log in again, or check --context",
            config.cluster_url
        );
        let unreachable =
            format!("cannot reach the cluster at {}; check --kubeconfig and --context", config.cluster_url);
        let client = kube::Client::try_from(config).context("the kubeconfig's credentials cannot be used")?;
        match tokio::time::timeout(CONNECT_TIMEOUT, client.apiserver_version()).await {
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 401 | 403) => Err(anyhow!(refused)),
            Ok(Err(error)) => {
                let cause = anyhow::Error::from(error).root_cause().to_string();
                Err(anyhow!(cause).context(unreachable))
            }
            answer => answer.map(|_| client).context(unreachable),
        }
    }

    async fn config(&self) -> anyhow::Result<kube::Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let file = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Kubeconfig::read_from(path).map_err(|error| explain(&error))?,
            (None, Some(_)) => Kubeconfig::read().map_err(|error| explain(&error))?,
            (None, None) => {
                let config = kube::Config::infer().await.map_err(|error| explain(error.source().unwrap_or(&error)));
                return config.context("no cluster; give --kubeconfig, or start one with `rollcall sandbox`");
            }
        };
        kube::Config::from_custom_kubeconfig(file, &options).await.map_err(|error| explain(&error))
    }
}

/// One message with no chain, as kube's errors repeat their causes.
fn explain(error: &(dyn Error + 'static)) -> anyhow::Error {
    const CONTEXTS: &str = "give --context one that `kubectl config get-contexts` lists";
    match error.downcast_ref() {
        Some(KubeconfigError::ReadConfig(cause, path)) => {
            anyhow!("cannot read the kubeconfig {}: {cause}", path.display())
        }
        Some(KubeconfigError::LoadContext(name)) => anyhow!("the kubeconfig has no context {name:?}; {CONTEXTS}"),
        Some(KubeconfigError::CurrentContextNotSet) => anyhow!("the kubeconfig has no current context; {CONTEXTS}"),
        _ => anyhow!("{error}"),
    }
}

/// kubectl takes these flags before the command too. They are moved after it, since clap knows them only as flags of
/// some commands.
pub(super) fn command_first(mut words: Vec<OsString>) -> Vec<OsString> {
    const FLAGS: [&str; 4] = ["-n", "--namespace", "--context", "--kubeconfig"];
    let mut command = 1;
    while let Some(word) = words.get(command).map(|word| word.to_string_lossy()) {
        command += match word.split_once('=') {
            None if FLAGS.contains(&&*word) => 2,
            Some((flag, _)) if FLAGS.contains(&flag) => 1,
            _ if word.starts_with("-n") => 1,
            _ => break,
        };
    }
    // These belong to its subcommands.
    let length = if words.get(command).is_some_and(|word| word == "rollout") { 2 } else { 1 };
    if let Some(leading) = words.get_mut(1..command + length) {
        leading.rotate_right(length);
    }
    words
}
