mod git;
mod helm;
mod http;
mod local;
mod oci;
#[allow(dead_code, reason = "the integration tests use the rest")]
#[path = "../../../tests/sources/servers/mod.rs"]
mod servers;

use std::path::PathBuf;

use serde_json::{Value, json};

use super::*;
use servers::{PASSWORD, USERNAME};

/// A repository in kdp's layout.
const REPOSITORY: &[(&str, &str)] = &[
    ("beta", "manifests: [{name: web, version: 2.0.0}]"),
    ("packages/web/1.0.0/manifest.yaml", "one"),
    ("packages/web/2.0.0/manifest.yaml", "two"),
    ("stable", "manifests: [{name: web, version: 1.0.0}]"),
];

fn files(texts: &[(&str, &str)]) -> Files {
    texts.iter().map(|(path, text)| ((*path).to_owned(), text.to_string().into())).collect()
}

fn folder_of(texts: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    servers::write(folder.path(), texts);
    folder
}

fn secret(data: &[(&str, &str)]) -> Result<Credentials, Error> {
    let data: Value = data.iter().map(|(key, text)| (*key, BASE64_STANDARD.encode(text))).collect();
    Credentials::from_secret(&json!({"metadata": {"namespace": "ops", "name": "login"}, "data": data}))
}

fn login_and_ca(password: &str, ca: &str) -> Credentials {
    secret(&[("username", USERNAME), ("password", password), ("ca.crt", ca)]).unwrap()
}

/// A bundle of the package `web`, with what its parents ask for.
struct Bundle {
    source: Source,
    versions: Vec<&'static str>,
    channels: Vec<&'static str>,
    credentials: Credentials,
    root: Option<PathBuf>,
    fetcher: Fetcher,
}

impl Bundle {
    fn new(source: Value) -> Self {
        Self {
            source: serde_json::from_value(source).unwrap(),
            versions: Vec::new(),
            channels: vec!["stable"],
            credentials: Credentials::default(),
            root: None,
            fetcher: Fetcher::default(),
        }
    }

    fn point_at(&mut self, source: Value) -> &mut Self {
        self.source = serde_json::from_value(source).unwrap();
        self
    }

    async fn fetch(&mut self) -> Result<Arc<Files>, Error> {
        fn sendable<T: Send>(future: T) -> T {
            future
        }
        let set = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect();
        let (versions, channels) = (set(&self.versions), set(&self.channels));
        sendable(self.fetcher.fetch(Request {
            source: &self.source,
            package: "web",
            settings: None,
            versions: &versions,
            channels: &channels,
            credentials: &self.credentials,
            repository_root: self.root.as_deref(),
        }))
        .await
    }

    /// The error, which must be the same twice over and free of the password.
    async fn failure(&mut self) -> Result<(), Error> {
        let (first, second) = (self.fetch().await.map(drop), self.fetch().await.map(drop));
        assert_eq!(first, second);
        assert!(!format!("{first:?}").contains(&PASSWORD[..6]), "{first:?}");
        first
    }
}

#[track_caller]
fn assert_invalid<T: std::fmt::Debug>(result: Result<T, Error>, cause: &str) {
    assert!(matches!(&result, Err(Error::Invalid(why)) if why.contains(cause)), "expected {cause:?}: {result:?}");
}

#[track_caller]
fn assert_unreachable<T: std::fmt::Debug>(result: Result<T, Error>, cause: &str) {
    assert!(matches!(&result, Err(Error::Unreachable(why)) if why.contains(cause)), "expected {cause:?}: {result:?}");
}
