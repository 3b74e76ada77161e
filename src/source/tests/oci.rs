use std::collections::BTreeMap;
use std::sync::OnceLock;

use bytes::Bytes;

use super::servers::Tls;
use super::servers::registry::Registry;
use super::servers::web::{self, Server, header, reply};
use super::*;
use crate::api::bundle::OciSource;
use crate::package::Repository;
use crate::source::oci::artifact::{MANIFEST_TYPE, digest_of};
use crate::source::oci::{Publication, Publisher, registry};

fn target(host: &str, insecure: bool) -> OciSource {
    OciSource { repository: format!("{host}/addons/web"), insecure, ..OciSource::default() }
}

/// Each version holds one file, with its own number in it.
async fn publish(to: &OciSource, credentials: &Credentials, versions: &[&str], channels: &[(&str, &str)]) {
    let publication = Publication {
        versions: versions.iter().map(|version| ((*version).to_owned(), files(&[("a.yaml", version)]))).collect(),
        channels: channels.iter().map(|(channel, version)| ((*channel).to_owned(), (*version).to_owned())).collect(),
    };
    Publisher::new(to).unwrap().publish(&publication, credentials, false, drop).await.unwrap();
}

/// Pushes as another tool would, and gives the layer's digest.
async fn push_foreign(to: &OciSource, tags: &[&str], [config, layer]: [&str; 2], texts: &[(&str, &str)]) -> String {
    let address = registry::Address::parse(to).unwrap();
    let web = crate::source::web::Web::new(&address.base, None).await.unwrap();
    let mut registry = registry::Registry::new(web, &address, &Credentials::default(), "pull,push");
    let blobs = [(config, Bytes::from("{}")), (layer, archive::pack(&files(texts)).unwrap().into())];
    for (_, blob) in &blobs {
        registry.put_blob(blob.clone()).await.unwrap();
    }
    let [config, layer] =
        blobs.map(|(kind, blob)| json!({"mediaType": kind, "digest": digest_of(&blob), "size": blob.len()}));
    let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": [layer]});
    for tag in tags {
        registry.put_manifest(tag, manifest.to_string().into()).await.unwrap();
    }
    layer["digest"].as_str().unwrap().to_owned()
}

const FLUX: [&str; 2] = ["application/vnd.cncf.flux.config.v1+json", "application/vnd.cncf.flux.content.v1.tar+gzip"];
const IMAGE: [&str; 2] = ["application/vnd.oci.image.config.v1+json", "application/vnd.oci.image.layer.v1.tar+gzip"];

/// The versions, then the channels.
fn offered(files: &Files) -> String {
    let repository = Repository::load(files, "web").unwrap();
    let versions = repository.versions.iter().map(|found| found.version.clone());
    let channels = repository.channels.iter().map(|(channel, version)| format!("{channel}={version}"));
    versions.chain(channels).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
#[ignore = "needs Debian's docker-registry and apache2-utils"]
async fn tags_become_versions_and_channels_behind_a_login_and_a_private_ca() {
    let tls = Tls::new();
    let registry = Registry::start(Some(&tls));
    let (source, credentials) = (target(&registry.host, false), login_and_ca(PASSWORD, &tls.ca));
    let mut bundle = Bundle::new(json!({"oci": source}));
    assert_unreachable(bundle.failure().await, "signed by an unknown CA");
    bundle.credentials = login_and_ca("s3cret-but-wrong", &tls.ca);
    assert_unreachable(bundle.failure().await, "credentials are missing or refused");
    bundle.credentials = credentials.clone();
    assert_unreachable(bundle.failure().await, "404");

    publish(&source, &credentials, &["0.9.0", "1.0.0+a", "0.10.0"], &[]).await;
    assert_eq!(offered(&bundle.fetch().await.unwrap()), "1.0.0+a");
    publish(&source, &credentials, &["0.10.0", "2.0.0"], &[("stable", "0.10.0"), ("beta", "2.0.0")]).await;
    bundle.versions.extend(["1.0.0+a", "7.0.0", "../x"]);
    bundle.channels.push("nightly");
    let first = bundle.fetch().await.unwrap();
    assert_eq!(offered(&first), "0.10.0 1.0.0+a 2.0.0 beta=2.0.0 stable=0.10.0");
    assert_eq!(first["packages/web/1.0.0+a/a.yaml"], "1.0.0+a");
    assert!(Arc::ptr_eq(&first, &bundle.fetch().await.unwrap()));

    publish(&source, &credentials, &["2.0.0"], &[("stable", "2.0.0")]).await;
    assert_eq!(offered(&bundle.fetch().await.unwrap()), "1.0.0+a 2.0.0 beta=2.0.0 stable=2.0.0");
}

#[tokio::test]
#[ignore = "needs Debian's docker-registry"]
async fn artifacts_in_fluxs_format_are_read_and_images_are_not() {
    let registry = Registry::start(None);
    let source = target(&registry.host, true);
    let mut bundle = Bundle::new(json!({"oci": source}));
    push_foreign(&source, &["image"], IMAGE, &[("bin/sh", "")]).await;
    assert_unreachable(bundle.failure().await, "no tag holds a package");

    push_foreign(&source, &["v1.0.0", "stable"], FLUX, &[("a.yaml", "one")]).await;
    push_foreign(&source, &["v2.0.0"], FLUX, &[("a.yaml", "two")]).await;
    push_foreign(&source, &["whole"], FLUX, REPOSITORY).await;
    bundle.channels.push("image");
    assert_eq!(offered(&bundle.fetch().await.unwrap()), "v1.0.0 stable=v1.0.0");

    push_foreign(&source, &["stable"], FLUX, &[("a.yaml", "unversioned")]).await;
    let files = bundle.fetch().await.unwrap();
    assert!(offered(&files).contains(" stable=0.0.0-sha256-"), "{}", offered(&files));
    assert_eq!(files.values().next().unwrap(), "unversioned");
    push_foreign(&source, &["v3.0.0"], FLUX, &[("a.yaml", "unversioned")]).await;
    assert_eq!(offered(&bundle.fetch().await.unwrap()), "v3.0.0 stable=v3.0.0");

    bundle.channels.push("whole");
    assert_invalid(bundle.failure().await, "tag whole: the artifact is not one package");
}

#[tokio::test]
#[ignore = "needs Debian's docker-registry"]
async fn a_layer_that_does_not_match_its_digest_is_refused() {
    let registry = Registry::start(None);
    let source = target(&registry.host, true);
    let digest = push_foreign(&source, &["stable"], FLUX, &[("a.yaml", "one")]).await;
    std::fs::write(registry.blob_file(&digest), archive::pack(&files(&[("a.yaml", "two")])).unwrap()).unwrap();
    assert_invalid(Bundle::new(json!({"oci": source})).failure().await, &format!("{digest} does not match"));
}

/// Behaves as hosted registries do, and the reference one does not: tokens, pages of tags, blobs on another host.
#[tokio::test]
async fn a_hosted_registry_sees_only_its_token_and_is_asked_for_content_once() {
    let packed = crate::source::oci::artifact::pack("1.0.0", &files(&[("a.yaml", "one")])).unwrap();
    let blobs: BTreeMap<_, _> =
        packed.blobs.map(|blob| (format!("/v2/addons/web/blobs/{}", digest_of(&blob)), blob)).into();
    let storage = Server::start(None, move |request| reply(200, &[], blobs[request.uri().path()].clone()));
    let tokens = Server::start(
        None,
        web::with_login(|request| match request.uri().query() {
            Some("service=hosted&scope=repository%3Aaddons%2Fweb%3Apull") => reply(200, &[], r#"{"token": "granted"}"#),
            _ => reply(400, &[], ""),
        }),
    );
    let challenge =
        format!(r#"Bearer realm="{}/token",service="hosted",scope="repository:addons/web:pull""#, tokens.url);
    let (to_storage, stated) = (web::redirect_to(&storage.url), digest_of(&packed.manifest));
    let forged = Arc::new(OnceLock::<Bytes>::new());
    let served = forged.clone();
    let hosted =
        Server::start(None, move |request| match request.uri().to_string().trim_start_matches("/v2/addons/web/") {
            _ if header(request, "authorization") != Some("Bearer granted") => {
                reply(401, &[("www-authenticate", &challenge)], "")
            }
            "tags/list" => {
                reply(200, &[("link", r#"<list?last=1.0.0>; rel="next""#)], r#"{"tags": ["1.0.0", "0.1.0"]}"#)
            }
            "tags/list?last=1.0.0" => reply(200, &[], r#"{"tags": ["stable"]}"#),
            path if path.starts_with("blobs/") => to_storage(request),
            _ => reply(200, &[("docker-content-digest", &stated)], served.get().unwrap_or(&packed.manifest).clone()),
        });
    let mut bundle = Bundle::new(json!({"oci": target(hosted.url.trim_start_matches("http://"), true)}));
    assert_unreachable(bundle.failure().await, "asking for a token: the server answered 401");

    bundle.credentials = secret(&[("username", USERNAME), ("password", PASSWORD)]).unwrap();
    let first = bundle.fetch().await.unwrap();
    assert_eq!(offered(&first), "1.0.0 stable=1.0.0");
    assert_eq!(storage.take_seen().iter().map(|seen| seen.authorization.clone()).collect::<Vec<_>>(), [None]);
    hosted.take_seen();

    assert!(Arc::ptr_eq(&first, &bundle.fetch().await.unwrap()));
    let asked: Vec<_> = hosted.take_seen().iter().map(|seen| format!("{} {}", seen.method, &seen.path[15..])).collect();
    assert_eq!(
        asked,
        ["GET tags/list", "GET tags/list", "GET tags/list", "HEAD manifests/stable", "HEAD manifests/1.0.0"]
    );

    forged.set("{}".into()).unwrap();
    bundle.fetcher = Fetcher::default();
    assert_invalid(bundle.failure().await, "does not match that digest");
}

#[tokio::test]
async fn a_repository_is_a_host_and_a_path() {
    for repository in
        ["web", "addons/web", "localhost/web:1.0.0", "ada:s3cret@localhost/web", "localhost/../web", "localhost/Web"]
    {
        assert_invalid(Bundle::new(json!({"oci": {"repository": repository}})).failure().await, "an OCI repository is");
    }
}
