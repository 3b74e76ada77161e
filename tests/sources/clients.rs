//! Logins, challenges and archives, as the sources' own clients make and read them.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::servers::gateway::forward;
use super::servers::registry::Registry;
use super::servers::web::{self, Server, header, reply};
use super::servers::{PASSWORD, Tls, USERNAME, git, write};
use crate::support::command::{Output, assert_contains, rollcall, run};
use crate::support::parent::condition;
use crate::support::scene::{Scene, config_map};
use crate::support::world::{Controller, World};

fn package() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), &[("web/a.yaml", &config_map("a", "1")), ("web/rollcall.yaml", "version: 1.0.0")]);
    folder
}

/// The folder also holds docker's configuration and its credential helpers.
fn push(folder: &Path, config: &Value, arguments: &str) -> Output {
    write(folder, &[("config.json", &config.to_string())]);
    let mut command = rollcall(&["push"]);
    command.args(arguments.split(' ')).current_dir(folder).env("DOCKER_CONFIG", folder);
    run(command.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap())), "")
}

fn helper(folder: &Path, name: &str, script: &str) {
    // Through a child, since a file that this process has open for writing in any thread cannot be run.
    let path = folder.join(format!("docker-credential-{name}"));
    run(Command::new("tee").arg(&path), &format!("#!/bin/sh\n{script}\n")).success();
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
#[ignore = "needs Debian's docker-registry and apache2-utils"]
fn dockers_configuration_gives_the_login_for_the_path_or_asks_its_helper() {
    let (folder, tls) = (package(), Tls::new());
    let (registry, folder) = (Registry::start(Some(&tls)), folder.path());
    let host = &registry.host;
    write(folder, &[("ca.crt", &tls.ca)]);
    let answer = json!({"Username": USERNAME, "Secret": PASSWORD});
    helper(folder, "vault", &format!("[ \"$1 $(cat)\" = 'get {host}' ] && echo '{answer}'"));
    helper(folder, "empty", "echo credentials not found in native keychain; exit 1");
    let [right, wrong] =
        [PASSWORD, "wrong"].map(|it| json!({"auth": BASE64_STANDARD.encode(format!("{USERNAME}:{it}"))}));
    for (config, complaint) in [
        (
            json!({"auths": {format!("https://{host}/v1/"): right, format!("https://{host}/v1/refresh-token"): wrong}}),
            "",
        ),
        (json!({"auths": {host: wrong, format!("{host}/team"): right, format!("{host}/zoo"): wrong}}), ""),
        (json!({"auths": {format!("{host}/zoo"): right}}), "credentials are missing or refused"),
        (json!({"auths": {host: {}}, "credsStore": "vault"}), ""),
        (json!({"auths": {host: wrong}, "credsStore": "empty", "credHelpers": {host: "vault"}}), ""),
        (json!({"auths": {host: right}, "credsStore": "empty"}), ""),
        (json!({"credsStore": "absent"}), "docker-credential-absent cannot be run"),
    ] {
        let output = push(folder, &config, &format!("web oci://{host}/team/web --ca-file ca.crt"));
        assert_eq!(output.code == 0, complaint.is_empty(), "{config}: {output:?}");
        assert_contains(&output.stderr, complaint);
    }
}

#[test]
#[ignore = "needs Debian's docker-registry"]
fn a_push_gets_past_a_gateway_with_its_own_scope_a_refused_blob_check_and_a_rate_limit() {
    let (folder, registry) = (package(), Registry::start(None));
    let elsewhere = Server::start(None, |_| reply(200, &[], ""));
    let to_elsewhere = web::redirect_to(&elsewhere.url);
    let tokens = Server::start(None, move |request| {
        let form = Value::from_iter(form_urlencoded::parse(request.body()).into_owned());
        let is_in_scope = form["scope"] == "repository:tenant/web:pull,push repository:web:pull,push";
        match form["refresh_token"].as_str() {
            Some("identity") if is_in_scope && form["service"] == "gate" => reply(200, &[], r#"{"access_token": "t"}"#),
            Some("moved") => to_elsewhere(request),
            _ => reply(401, &[], ""),
        }
    });
    let challenge =
        format!(r#"Bearer realm="{}/token",scope="repository:tenant/web:pull,push",service="gate""#, tokens.url);
    let (host, uploads) = (registry.host.clone(), Arc::new(Mutex::new(Vec::new())));
    let seen = uploads.clone();
    let gateway = Server::start(None, move |request| match (request.method().as_str(), request.uri().path()) {
        _ if header(request, "authorization") != Some("Bearer t") => {
            reply(401, &[("www-authenticate", &challenge)], "")
        }
        ("HEAD", path) if path.contains("/blobs/") => reply(403, &[], ""),
        ("POST", _) => {
            seen.lock().push(Instant::now());
            if seen.lock().len() == 1 { reply(429, &[("retry-after", "1")], "") } else { forward(&host, request) }
        }
        _ => forward(&host, request),
    });
    let host = gateway.url.trim_start_matches("http://");
    let push_with = |token: &str| {
        let config = json!({"auths": {host: {"auth": BASE64_STANDARD.encode("00000000:"), "identitytoken": token}}});
        push(folder.path(), &config, &format!("web oci://{host}/web --insecure"))
    };
    assert_contains(&push_with("identity").success(), "web:1.0.0@sha256:");
    let uploads = uploads.lock();
    assert_eq!(uploads.len(), 3, "two blobs, and the one that was refused");
    assert!((uploads[1] - uploads[0]).as_secs() >= 1, "it came back sooner than it was asked to");

    assert_contains(&push_with("moved").stderr, "307");
    assert!(elsewhere.take_seen().is_empty(), "the identity token followed a redirect");
}

#[test]
fn a_source_that_asks_for_a_long_pause_is_left_alone() {
    let scene = Scene::new("throttled");
    let counts = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    let servers = [(&counts[0], &[("retry-after", "3000")][..]), (&counts[1], &[])].map(|(count, headers)| {
        let count = count.clone();
        Server::start(None, move |_| {
            count.fetch_add(1, SeqCst);
            reply(429, headers, "")
        })
    });
    let follow = |name: &str, server: &Server| {
        scene
            .bundle_with(name, json!({"source": {"http": {"url": format!("{}/a.tgz", server.url)}}, "interval": "1s"}));
    };
    follow("throttled", &servers[0]);
    let bundle = scene.bundle_reason("Ready", "SourceUnreachable");
    assert_contains(condition(&bundle, "Ready")["message"].as_str().unwrap(), "asks to be tried later");
    // The same source without the header shows how often this one would have been asked by now.
    follow("unthrottled", &servers[1]);
    crate::support::world::until("three fetches of the other", || counts[1].load(SeqCst) >= 3);
    assert_eq!(counts[0].load(SeqCst), 1);
    scene.kubectl("delete addonbundle throttled unthrottled");
}

#[test]
#[ignore = "needs Debian's docker-registry and libarchive-tools, and oras"]
fn archives_from_bsdtar_and_folders_from_oras_are_packages() {
    let (scene, folder, registry) = (Scene::new("foreign-tools"), package(), Registry::start(None));
    let padded = Command::new("bsdtar").args(["-czf", "-", "web"]).current_dir(&folder).output().unwrap().stdout;
    assert!(padded.ends_with(&[0; 512]), "bsdtar did not pad what it wrote to a pipe");
    std::fs::write(folder.path().join("web.tar.gz"), &padded).unwrap();
    std::fs::write(folder.path().join("bad.tar.gz"), [&padded[..], b"x"].concat()).unwrap();
    let in_folder = |args: &[&str]| run(rollcall(args).current_dir(&folder), "");
    for command in ["render", "lint", "pack"] {
        in_folder(&[command, "web.tar.gz"]).success();
        assert_contains(&in_folder(&[command, "bad.tar.gz"]).stderr, "damaged");
    }
    push(folder.path(), &json!({}), &format!("web.tar.gz oci://{}/pushed --insecure", registry.host)).success();

    let source = json!({"oci": {"repository": format!("{}/web", registry.host), "insecure": true}});
    write(folder.path(), &[("deep/web/a.yaml.tera", &config_map("a", "{{ values.word }}"))]);
    write(
        folder.path(),
        &[("deep/web/rollcall.yaml", "values: {type: object, properties: {word: {type: string, default: found}}}")],
    );
    let oras = |paths: &[&str]| {
        let mut oras = Command::new("oras");
        oras.args(["push", "--plain-http", &format!("{}/web:stable", registry.host)]).args(paths);
        run(oras.current_dir(&folder).env("DOCKER_CONFIG", folder.path()), "").success();
    };
    oras(&["deep/web"]);
    scene.bundle_with(&scene.name, json!({"source": source}));
    scene.cluster_release(json!({})).ready();
    assert_eq!(scene.find("ConfigMap", "a")["data"]["value"], "found", "rollcall.yaml is at the top");
    for (paths, is_package) in [(&["web", "deep"][..], false), (&["web/a.yaml"], false), (&["web.tar.gz"], true)] {
        oras(paths);
        let fetched = run(&mut scene.world.rollcall(&["fetch", &scene.name]), "");
        assert_eq!(
            (fetched.code == 0, !fetched.stderr.contains("not one folder")),
            (is_package, is_package),
            "{fetched:?}"
        );
    }
}

#[test]
fn git_takes_its_ca_from_the_environment() {
    let (world, root, tls) = (World::new(), package(), Tls::new());
    git::commit(&root.path().join("web"));
    write(root.path(), &[("ca.crt", &tls.ca), ("other.crt", &Tls::new().ca)]);
    let server = Server::start(Some(&tls), git::http_backend(root.path()));
    let scene = Scene::within(&world, "private-ca");
    scene.bundle_with(&scene.name, json!({"source": {"git": {"url": format!("{}/web", server.url)}}}));
    // The outcomes alternate, so that each is this controller's.
    for (variables, reason) in [
        (&[("SSL_CERT_FILE", "ca.crt")][..], "Loaded"),
        (&[("SSL_CERT_FILE", "other.crt")], "SourceUnreachable"),
        (&[("SSL_CERT_FILE", "other.crt"), ("GIT_SSL_CAINFO", "ca.crt")], "Loaded"),
    ] {
        let mut command = rollcall(&[]);
        command.current_dir(&root).env_remove("GIT_SSL_CAINFO").envs(variables.iter().copied());
        let _controller = Controller::start_command(command, world.sandbox.kubeconfig(), &[]);
        scene.bundle_reason("Ready", reason);
    }
}
