//! kubectl's flags for choosing a cluster, and a client that connects to it as kubectl would.

mod kubeconfig;
mod oidc;
mod proxy;
mod token;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::cluster::root_cause;
use crate::sandbox;
use kubeconfig::{Chosen, Files};
use proxy::Proxies;
use token::Token;

const NO_CLUSTER: &str = "no cluster; give --kubeconfig, or start one with `rollcall sandbox`";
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
        let (mut config, mut token) = self.config()?;
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        // kube would retry a broken APIService for minutes. `Cluster` retries what is worth it.
        config.default_retry = false;
        let refused = format!(
            "the cluster at {} refuses the kubeconfig's credentials; log in again, or check --context",
            config.cluster_url
        );
        let unreachable = match config.proxy_url.as_ref().and_then(|proxy| proxy.host()) {
            Some(proxy) => format!(
                "cannot reach the cluster at {} through the proxy {proxy}; check its login, proxy-url, HTTPS_PROXY and NO_PROXY",
                config.cluster_url
            ),
            None => format!("cannot reach the cluster at {}; check --kubeconfig and --context", config.cluster_url),
        };
        check_certificate(&config.auth_info)?;
        if let Some(token) = &mut token {
            // Here, so that a failure is not taken for the cluster's.
            token.header().await?;
        }
        let unusable =
            match config.auth_info.exec.as_ref().and_then(|exec| Some((exec.command.as_ref()?, &exec.install_hint))) {
                Some((plugin, Some(hint))) => format!("cannot log in with {plugin} ({})", hint.trim()),
                Some((plugin, None)) => format!("cannot log in with {plugin}"),
                None => "the kubeconfig's credentials cannot be used".to_owned(),
            };
        let client = match token {
            Some(token) => token.into_client(config),
            None => kube::Client::try_from(config),
        };
        let client = client.map_err(|error| anyhow!(root_cause(&error)).context(unusable))?;
        match tokio::time::timeout(CONNECT_TIMEOUT, client.apiserver_version()).await {
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 401 | 403) => Err(anyhow!(refused)),
            Ok(Err(error)) => Err(anyhow!(root_cause(&error)).context(unreachable)),
            answer => answer.map(|_| client).context(unreachable),
        }
    }

    /// The pod's own cluster is used only if nothing names another.
    fn config(&self) -> anyhow::Result<(kube::Config, Option<Token>)> {
        let list = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let default = dirs::home_dir().map(|home| home.join(".kube/config")).filter(|path| path.exists());
        let files = match (&self.kubeconfig, &list, &default) {
            (Some(path), ..) | (None, None, Some(path)) => Files::one(path)?,
            (None, list, _) => Files::listed(list.as_deref().unwrap_or_default())?,
        };
        if files.has_no_cluster() && self.kubeconfig.is_none() {
            if let Some(list) = list {
                bail!("{NO_CLUSTER}: KUBECONFIG is {}, and no file there names a cluster", list.display());
            }
            ensure!(self.context.is_none(), "{NO_CLUSTER}: --context needs a kubeconfig");
            return Ok((kube::Config::incluster().ok().context(NO_CLUSTER)?, None));
        }
        let Chosen { mut config, cluster_name, user } = files.choose(self.context.as_deref(), &Proxies::from_env())?;
        if cluster_name == sandbox::CLUSTER_NAME {
            sandbox::use_installed_programs();
        }
        let token = Token::take_from(&mut config.auth_info, user);
        Ok((config, token))
    }
}

/// rustls would call the private key invalid.
fn check_certificate(auth: &kube::config::AuthInfo) -> anyhow::Result<()> {
    let pem = kubeconfig::data_or_file(&auth.client_certificate_data, &auth.client_certificate)?.unwrap_or_default();
    let is_version_1 = CertificateDer::from_pem_slice(&pem)
        .is_ok_and(|der| matches!(webpki::EndEntityCert::try_from(&der), Err(webpki::Error::UnsupportedCertVersion)));
    ensure!(
        !is_version_1,
        "the kubeconfig's client certificate is X.509 version 1, which Rollcall cannot use; have it issued again as \
         version 3, such as with a CertificateSigningRequest, or go through `kubectl proxy`"
    );
    Ok(())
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
