//! Real servers on loopback. The library's own tests of `source` use them too.

pub mod gateway;
pub mod git;
pub mod registry;
pub mod web;

use std::path::Path;

pub const USERNAME: &str = "ada";
pub const PASSWORD: &str = "s3cret:+&/";

/// Writes files, by their paths below `folder`.
pub fn write(folder: &Path, files: &[(&str, &str)]) {
    for (path, text) in files {
        let path = folder.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
}

/// A private CA, and a certificate from it for 127.0.0.1.
pub struct Tls {
    pub ca: String,
    pub certificate: rcgen::Certificate,
    pub key: rcgen::KeyPair,
}

impl Tls {
    pub fn new() -> Self {
        let mut authority = rcgen::CertificateParams::default();
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        authority.distinguished_name.push(rcgen::DnType::CommonName, "test CA");
        let issuer = rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap()).unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        let server = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        Self { ca: issuer.pem(), certificate: server.signed_by(&key, &issuer).unwrap(), key }
    }
}
