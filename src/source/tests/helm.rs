use std::os::unix::fs::symlink;
use std::path::Path;

use super::servers::git::commit;
use super::servers::web::{self, Server};
use super::*;
use crate::source::oci::artifact::digest_of;

fn metadata(name: &str, version: &str, dependencies: Value) -> String {
    json!({"apiVersion": "v2", "name": name, "version": version, "dependencies": dependencies}).to_string()
}

/// Writes a chart's archive, and gives its entry for the index.
fn entry(folder: &Path, name: &str, version: &str, base: &str) -> Value {
    let packed =
        archive::pack(&files(&[(&format!("{name}/Chart.yaml"), &metadata(name, version, json!([])))])).unwrap();
    let file = format!("{name}-{version}.tgz");
    std::fs::write(folder.join(&file), &packed).unwrap();
    json!({"version": version, "digest": digest_of(&packed)["sha256:".len()..], "urls": [format!("{base}{file}")]})
}

fn index(folder: &Path, entries: Value) {
    std::fs::write(folder.join("index.yaml"), crate::manifest::to_yaml(&json!({"entries": entries}))).unwrap();
}

fn paths(files: &Files) -> Vec<&str> {
    files.keys().map(String::as_str).collect()
}

#[tokio::test]
async fn a_repository_gives_the_highest_and_the_named_versions_and_nothing_is_downloaded_twice() {
    let top = folder_of(&[("charts/index.yaml", "")]);
    let folder = top.path().join("charts");
    let mut entries = ["1.0.0", "1.1.0", "2.0.0", "0.9.0"].map(|version| entry(&folder, "web", version, ""));
    entries[3]["digest"] = "0".repeat(64).into();
    // The wanted chart comes after more than a megabyte of another one.
    let filler = vec![json!({"version": "1.0.0", "description": "é".repeat(500)}); 1200];
    index(&folder, json!({"other": filler, "web": entries}));
    let server = Server::start(None, web::files(top.path()));
    let source =
        |range| json!({"helm": {"repository": format!("{}/charts", server.url), "chart": "web", "version": range}});
    let mut bundle = Bundle::new(source("1.x"));
    bundle.versions = vec!["1.0.0", "7.0.0"];

    let first = bundle.fetch().await.unwrap();
    assert_eq!(paths(&first), ["packages/web/1.0.0/Chart.yaml", "packages/web/1.1.0/Chart.yaml", "stable"]);
    assert_eq!(first["stable"], r#"{"manifests":[{"name":"web","version":"1.1.0"}]}"#);
    assert_eq!(server.take_downloads(), ["/charts/index.yaml", "/charts/web-1.0.0.tgz", "/charts/web-1.1.0.tgz"]);
    assert!(Arc::ptr_eq(&first, &bundle.fetch().await.unwrap()));
    assert_eq!(Vec::from_iter(server.take_seen().iter().map(|seen| seen.status)), [304]);

    bundle.versions.push("0.9.0");
    assert_eq!(bundle.fetch().await.unwrap(), first);
    assert_invalid(bundle.point_at(source("0.9.0")).failure().await, "does not match its digest");
    assert_invalid(bundle.point_at(source("newest")).failure().await, "source.helm.version");
    assert_unreachable(bundle.point_at(source("3")).failure().await, "the highest are 2.0.0, 1.1.0");
}

#[tokio::test]
async fn the_login_is_not_sent_to_the_host_of_an_archive() {
    let folder = folder_of(&[]);
    let other = Server::start(None, web::files(folder.path()));
    index(folder.path(), json!({"web": [entry(folder.path(), "web", "1.0.0", &format!("{}/", other.url))]}));
    let home = Server::start(None, web::with_login(web::files(folder.path())));
    let mut bundle = Bundle::new(json!({"helm": {"repository": home.url, "chart": "web"}}));
    assert_unreachable(bundle.failure().await, "credentials are missing");
    bundle.credentials = secret(&[("username", USERNAME), ("password", PASSWORD)]).unwrap();
    bundle.fetch().await.unwrap();
    assert_eq!(Vec::from_iter(other.take_seen().into_iter().map(|seen| seen.authorization)), [None]);
}

#[tokio::test]
async fn a_chart_in_git_or_a_directory_gets_its_subcharts_and_its_links() {
    let served = folder_of(&[]);
    index(served.path(), json!({"db": [entry(served.path(), "db", "1.0.0", "")]}));
    let server = Server::start(None, web::files(served.path()));
    let web = metadata("web", "1.0.0", json!([{"name": "common", "repository": "file://../common"}]));
    let common = metadata("common", "1.0.0", json!([{"name": "db", "version": "1", "repository": server.url}]));
    let root = folder_of(&[("r/c/web/Chart.yaml", &web), ("r/c/common/Chart.yaml", &common), ("r/crds/a.yaml", "a")]);
    symlink("../../crds", root.path().join("r/c/web/crds")).unwrap();
    symlink("../../crds/a.yaml", root.path().join("r/c/web/b.yaml")).unwrap();
    commit(&root.path().join("r"));
    for source in [json!({"git": {"url": "r", "path": "c/web"}}), json!({"directory": {"path": "r/c/web"}})] {
        let mut bundle = Bundle::new(source);
        (bundle.root, bundle.credentials) = (Some(root.path().to_owned()), secret(&[("bearerToken", "t")]).unwrap());
        let expected =
            ["Chart.yaml", "b.yaml", "charts/common/Chart.yaml", "charts/common/charts/db/Chart.yaml", "crds/a.yaml"];
        assert_eq!(paths(&bundle.fetch().await.unwrap()), expected);
    }
    assert!(server.take_seen().iter().all(|seen| seen.authorization.is_none()));
}

#[tokio::test]
async fn a_subchart_that_cannot_be_had_is_named_with_the_way_out() {
    let lock = "dependencies: [{name: db, version: 2.0.0}]";
    for (repository, cause) in [
        ("", "subchart db: it is not in charts/"),
        ("@stable", "@stable is a name that only your helm knows"),
        ("file://../db", "outside the source"),
        ("file://db", "holds no chart of that name"),
        ("http://127.0.0.1:1", "Chart.lock has no version of it that matches 1.x"),
    ] {
        let chart = metadata("web", "1.0.0", json!([{"name": "db", "version": "1.x", "repository": repository}]));
        assert_invalid(Bundle::new(json!({"files": {"Chart.yaml": chart, "Chart.lock": lock}})).failure().await, cause);
    }
    let circle = metadata("web", "1.0.0", json!([{"name": "web", "repository": "file://."}]));
    assert_invalid(Bundle::new(json!({"files": {"Chart.yaml": circle}})).failure().await, "nest more than 8 deep");
}

#[test]
fn an_inline_chart_loses_its_top_folder_and_settings_fill_only_a_gap() {
    let packed = archive::pack(&files(&[("web/Chart.yaml", "name: web")])).unwrap();
    let chart = inline(&Source::Archive(BASE64_STANDARD.encode(packed))).unwrap().unwrap();
    let settings = PackageSettings { allow_empty: true, ..PackageSettings::default() };
    let expected = files(&[("Chart.yaml", "name: web"), ("rollcall.yaml", "allowEmpty: true\n")]);
    assert_eq!(with_settings(&chart, Some(&settings)), expected);

    let repository = files(&[("packages/web/1/a.yaml", ""), ("packages/web/2/rollcall.yaml", "own")]);
    let filled = with_settings(&repository, Some(&settings));
    assert_eq!(filled["packages/web/1/rollcall.yaml"], "allowEmpty: true\n");
    assert_eq!(filled["packages/web/2/rollcall.yaml"], "own");
}
