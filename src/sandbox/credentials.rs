//! Certificates, tokens and kubeconfigs, new for each sandbox.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Error, cannot};
use crate::manifest::to_yaml;

pub(super) const ADMIN: &str = "admin";
pub(super) const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";
pub(super) const SCHEDULER: &str = "system:kube-scheduler";

pub(super) struct Credentials {
    pub authority: rcgen::Certificate,
    /// The authority's private key, which is never written down. Tokens derive from it.
    secret: Vec<u8>,
}

impl Credentials {
    /// Also writes the files that the servers' flags name.
    pub fn create(folder: &Path) -> Result<Self, Error> {
        let (authority_key, server_key, account_key) =
            (KeyPair::generate()?, KeyPair::generate()?, KeyPair::generate()?);
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "rollcall-sandbox");
        let credentials =
            Self { authority: params.self_signed(&authority_key)?, secret: authority_key.serialize_der() };
        let server = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?
            .signed_by(&server_key, &Issuer::new(params, authority_key))?;

        let users = [ADMIN, CONTROLLER_MANAGER, SCHEDULER]
            .map(|user| format!("{},{user},{user},system:masters\n", credentials.token(user)));
        for (name, text) in [
            ("ca.crt", credentials.authority.pem()),
            ("server.crt", server.pem()),
            ("server.key", server_key.serialize_pem()),
            ("accounts.key", account_key.serialize_pem()),
            ("accounts.pub", account_key.public_key_pem()),
            ("tokens.csv", users.concat()),
        ] {
            let path = folder.join(name);
            write_private(&path, &text).map_err(cannot("write", &path))?;
        }
        Ok(credentials)
    }

    pub fn token(&self, user: &str) -> String {
        format!("{:x}", Sha256::new().chain_update(user).chain_update(&self.secret).finalize())
    }

    pub fn write_kubeconfig(&self, path: &Path, server: &str, token: &str) -> io::Result<()> {
        let name = super::CLUSTER_NAME;
        let authority = BASE64_STANDARD.encode(self.authority.pem());
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": {"server": server, "certificate-authority-data": authority}}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": "default"}}],
            "current-context": name,
        });
        write_private(path, &to_yaml(&kubeconfig))
    }
}

pub(super) fn write_private(path: &Path, text: &str) -> io::Result<()> {
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?.write_all(text.as_bytes())
}
