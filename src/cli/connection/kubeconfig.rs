//! Finds and merges kubeconfig files as kubectl does, and turns a context into a client's settings.
//!
//! kube's own loader stops at a missing file, falls back to the pod's cluster on any error, and refuses values of
//! NO_PROXY that kubectl takes.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{AuthInfo, Cluster, Kubeconfig, KubeconfigError};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::proxy::Proxies;
use crate::manifest::Object;
use crate::source::web::split_login;

const CONTEXTS: &str = "give --context one that `kubectl config get-contexts` lists";

/// The kubeconfig files that exist, in their order of precedence.
pub(super) struct Files(Vec<(PathBuf, Kubeconfig)>);

/// What a context comes to.
pub(super) struct Chosen {
    pub config: kube::Config,
    pub cluster_name: String,
    /// The user's name, and the file that defines it.
    pub user: Option<(String, PathBuf)>,
}

impl Files {
    /// The file that --kubeconfig names, which must exist.
    pub fn one(path: &Path) -> anyhow::Result<Self> {
        Ok(Self(vec![read(path)?]))
    }

    /// Those of a list such as KUBECONFIG that exist.
    pub fn listed(list: &OsStr) -> anyhow::Result<Self> {
        let present = std::env::split_paths(list).filter(|path| path.try_exists().unwrap_or(true));
        present.map(|path| read(&path)).collect::<Result<_, _>>().map(Self)
    }

    pub fn has_no_cluster(&self) -> bool {
        self.0.iter().all(|(_, file)| file.clusters.is_empty() && file.contexts.is_empty())
    }

    /// The first file that has something wins.
    fn find<'a, T>(&'a self, pick: impl Fn(&'a Kubeconfig) -> Option<T>) -> Option<(T, &'a PathBuf)> {
        self.0.iter().find_map(|(path, file)| Some((pick(file)?, path)))
    }

    pub fn choose(&self, context: Option<&str>, proxies: &Proxies) -> anyhow::Result<Chosen> {
        let current = || Some(self.find(|file| file.current_context.as_deref().filter(|it| !it.is_empty()))?.0);
        let name =
            context.or_else(current).with_context(|| format!("the kubeconfig has no current context; {CONTEXTS}"))?;
        let (context, _) = (self.find(|file| file.contexts.iter().find(|it| it.name == name)?.context.as_ref()))
            .with_context(|| format!("the kubeconfig has no context {name:?}; {CONTEXTS}"))?;
        let cluster_name = context.cluster.clone();
        let (cluster, path) = (self
            .find(|file| file.clusters.iter().find(|it| it.name == cluster_name)?.cluster.as_ref()))
        .with_context(|| format!("the kubeconfig has no cluster {cluster_name:?}, which context {name:?} names"))?;
        let mut config =
            config_of(cluster, proxies).with_context(|| format!("{}: cluster {cluster_name:?}", path.display()))?;
        if let Some(namespace) = context.namespace.as_ref().filter(|it| !it.is_empty()) {
            config.default_namespace.clone_from(namespace);
        }

        let user = self.find(|file| file.auth_infos.iter().find(|it| Some(&it.name) == context.user.as_ref()));
        config.auth_info = user
            .and_then(|(user, _)| user.auth_info.as_ref())
            .map(without_empty_fields)
            .transpose()?
            .unwrap_or_default();
        if let Some(exec) = config.auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
            exec.cluster = Some(cluster.try_into()?);
        }
        Ok(Chosen { config, cluster_name, user: user.map(|(user, path)| (user.name.clone(), path.clone())) })
    }
}

fn read(path: &Path) -> anyhow::Result<(PathBuf, Kubeconfig)> {
    let cause = match Kubeconfig::read_from(path) {
        Ok(file) => return Ok((path.to_owned(), file)),
        Err(KubeconfigError::ReadConfig(cause, _)) => cause.to_string(),
        // The lines after the first quote the file, which holds credentials.
        Err(other) => other.to_string().lines().next().unwrap_or_default().to_owned(),
    };
    Err(anyhow!("cannot read the kubeconfig {}: {cause}", path.display()))
}

/// To kubectl an empty text is an absent field, and tools that write kubeconfigs leave many.
fn without_empty_fields(user: &AuthInfo) -> serde_json::Result<AuthInfo> {
    let mut fields = serde_json::to_value(user)?;
    fields.map_at(&[]).retain(|_, value| value != "");
    serde_json::from_value(fields)
}

fn config_of(cluster: &Cluster, proxies: &Proxies) -> anyhow::Result<kube::Config> {
    let server = cluster.server.as_deref().context("it has no server")?;
    // A login in the URL is not used, and must not be shown.
    let url = split_login(server).ok().map(|(url, _)| url).filter(|url| matches!(url.scheme(), "https" | "http"));
    let url = url.and_then(|url| url.as_str().parse().ok()).context("its server must be an https:// or http:// URL")?;
    let mut config = kube::Config::new(url);
    config.proxy_url = proxies.for_server(&config.cluster_url, cluster.proxy_url.as_deref())?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    if let Some(pem) = data_or_file(&cluster.certificate_authority_data, &cluster.certificate_authority)? {
        let certificates = CertificateDer::pem_slice_iter(&pem).map(|it| it.map(|der| der.to_vec()));
        config.root_cert =
            Some(certificates.collect::<Result<_, _>>().context("its certificate authority is not PEM")?);
    }
    Ok(config)
}

/// A kubeconfig gives a certificate either in base64 or as a file's path.
pub(super) fn data_or_file(data: &Option<String>, file: &Option<String>) -> anyhow::Result<Option<Vec<u8>>> {
    let [data, file] = [data, file].map(|field| field.as_deref().filter(|text| !text.is_empty()));
    let decoded = data.map(|data| BASE64_STANDARD.decode(data.split_ascii_whitespace().collect::<String>()));
    match decoded {
        Some(decoded) => decoded.map(Some).context("a certificate's data is not base64"),
        None => file.map(|file| std::fs::read(file).with_context(|| format!("cannot read {file}"))).transpose(),
    }
}
