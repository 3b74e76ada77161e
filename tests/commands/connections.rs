//! Kubeconfigs and proxies. Where kubectl can be asked, it must agree.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::assert_ends;
use crate::sources::servers::Tls;
use crate::sources::servers::web::{Server, reply};
use crate::support::command::{Output, run};
use crate::support::scene::Scene;
use crate::support::world::{World, until};

const VARIABLES: [&str; 6] = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy"];

/// A folder of kubeconfigs for the shared world.
struct Kubeconfigs {
    folder: tempfile::TempDir,
    admin: Value,
}

impl Kubeconfigs {
    fn new() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            admin: World::shared().kubectl("config view --raw -o json").parse().unwrap(),
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes the administrator's, with merge patches to its cluster and its user.
    fn write(&self, name: &str, cluster: Value, user: Value) {
        let mut config = self.admin.clone();
        json_patch::merge(&mut config["clusters"][0]["cluster"], &cluster);
        json_patch::merge(&mut config["users"][0]["user"], &user);
        std::fs::write(self.path(name), config.to_string()).unwrap();
    }

    fn run(&self, mut command: Command, list: &str, variables: &[(&str, &str)]) -> Output {
        VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
        run(command.current_dir(&self.folder).env("KUBECONFIG", list).envs(variables.iter().copied()), "")
    }

    fn rollcall(&self, list: &str, variables: &[(&str, &str)]) -> Output {
        self.run(World::shared().rollcall(&["wait", "namespace/default"]), list, variables)
    }

    fn kubectl(&self, list: &str, variables: &[(&str, &str)]) -> Output {
        let mut kubectl = World::shared().program("kubectl");
        kubectl.args(["get", "--raw", "/api/v1/namespaces/default"]);
        self.run(kubectl, list, variables)
    }
}

struct Tinyproxy(Child);

impl Drop for Tinyproxy {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
#[ignore = "needs Debian's tinyproxy-bin"]
fn a_proxy_is_used_exactly_where_kubectl_uses_it() {
    let it = Kubeconfigs::new();
    // Below the ports that the kernel hands out, and those that sandboxes take.
    let port = (10_000..15_000).find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap();
    std::fs::write(it.path("proxy.conf"), format!("Port {port}\nListen 127.0.0.1\nBasicAuth ada s3cret\n")).unwrap();
    let mut command = Command::new("tinyproxy");
    command.args(["-d", "-c", "proxy.conf"]).current_dir(&it.folder).stdout(File::create(it.path("log")).unwrap());
    let _proxy = Tinyproxy(command.spawn().expect("tinyproxy"));
    until("the proxy", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    let tunnels = || std::fs::read_to_string(it.path("log")).unwrap().matches("CONNECT ").count();

    // No variable applies to loopback. 0.0.0.0 does not count as that, though it leads there.
    let server = format!("0.0.0.0:{}", World::shared().sandbox.server().port());
    let (bare, url) = (format!("ada:s3cret@127.0.0.1:{port}"), format!("http://ada:s3cret@127.0.0.1:{port}"));
    it.write("loopback", json!({}), json!({}));
    it.write("remote", json!({"server": format!("https://{server}"), "tls-server-name": "localhost"}), json!({}));
    it.write("configured", json!({"proxy-url": url}), json!({}));
    for (kubeconfig, variables, is_proxied) in [
        ("remote", &[("HTTPS_PROXY", &*url)][..], true),
        ("remote", &[("https_proxy", &bare), ("NO_PROXY", "10.0.0.0/8,,.example.com,")], true),
        ("remote", &[("HTTPS_PROXY", &url), ("no_proxy", "example.com, 0.0.0.0/8")], false),
        ("remote", &[("HTTPS_PROXY", &url), ("NO_PROXY", &server)], false),
        ("remote", &[("HTTP_PROXY", &url)], false),
        ("loopback", &[("HTTPS_PROXY", &url)], false),
        ("configured", &[("NO_PROXY", "*")], true),
    ] {
        let both = [Kubeconfigs::kubectl, Kubeconfigs::rollcall].map(|program| {
            let before = tunnels();
            program(&it, kubeconfig, variables).success();
            tunnels() > before
        });
        assert_eq!(both, [is_proxied; 2], "{kubeconfig} {variables:?}");
    }
    let refused = it.rollcall("remote", &[("HTTPS_PROXY", &url.replace("ada", "eve"))]);
    assert_ends(&refused, 2, &["through the proxy 127.0.0.1"]);
    assert!(!refused.stderr.contains("s3cret"), "{refused:?}");
}

#[test]
fn a_list_of_kubeconfigs_skips_missing_files_and_never_means_the_pods_cluster() {
    let it = Kubeconfigs::new();
    it.write("good", json!({}), json!({}));
    it.write("stale", json!({}), json!({"token": "stale"}));
    it.write("no-user", json!({}), json!({"token": null, "tokenFile": "token"}));
    let token = it.admin["users"][0]["user"]["token"].as_str().unwrap();
    let users = json!({"apiVersion": "v1", "kind": "Config", "users": it.admin["users"]}).to_string();
    for (name, text) in
        [("token", &*format!("{token}\r\n")), ("empty", ""), ("users", &users), ("broken", "users: [s3cret")]
    {
        std::fs::write(it.path(name), text).unwrap();
    }
    for (list, works) in [
        ("missing:good", true),
        ("good:missing", true),
        (":empty:good:stale", true),
        ("stale:good", false),
        ("users:stale", true),
        ("no-user", true),
        ("good:broken", false),
    ] {
        let (theirs, ours) = (it.kubectl(list, &[]), it.rollcall(list, &[]));
        assert_eq!([theirs.code == 0, ours.code == 0], [works; 2], "{list}: {theirs:?} {ours:?}");
        assert!(!ours.stderr.contains("s3cret"), "{ours:?}");
    }
    let in_pod = [("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("KUBERNETES_SERVICE_PORT", "0")];
    assert_ends(&it.rollcall("missing:empty", &in_pod), 2, &["KUBECONFIG is missing:empty, and no file there"]);
    assert_ends(&it.rollcall("broken", &in_pod), 2, &["cannot read the kubeconfig broken"]);
}

#[test]
fn a_user_is_read_as_kubectl_reads_it_and_no_error_shows_a_credential() {
    let it = Kubeconfigs::new();
    let (token, server) = (&it.admin["users"][0]["user"]["token"], World::shared().sandbox.server());
    let api = "client.authentication.k8s.io/v1beta1";
    let credential = json!({"apiVersion": api, "kind": "ExecCredential", "status": {"token": token}});
    let plugin = |command: &str, script: String| json!({"token": "", "exec": {"apiVersion": api, "command": command, "args": ["-c", script], "installHint": "get it"}});
    for (cluster, user, complaint) in [
        (json!({}), plugin("sh", format!("echo '{credential}'")), ""),
        (json!({}), json!({"client-certificate-data": "", "client-key-data": ""}), ""),
        (json!({}), json!({"tokenFile": "missing"}), ""),
        (json!({}), plugin("sh", format!("echo '{credential}'; exit 1")), "the login plugin failed (exit status: 1)"),
        (json!({}), plugin("sh", format!("echo '{token}'")), "printed no ExecCredential"),
        (json!({}), plugin("absent-plugin", String::new()), "cannot log in with absent-plugin (get it)"),
        (
            json!({"server": format!("https://me:{}@{server}", token.as_str().unwrap())}),
            json!({"token": "stale"}),
            "refuses",
        ),
    ] {
        it.write("config", cluster, user);
        let (theirs, ours) = (it.kubectl("config", &[]), it.rollcall("config", &[]));
        assert_eq!([theirs.code == 0, ours.code == 0], [complaint.is_empty(); 2], "{theirs:?} {ours:?}");
        assert!(ours.stderr.contains(complaint) && !ours.stderr.contains(token.as_str().unwrap()), "{ours:?}");
    }
    it.write("config", json!({"server": server.to_string()}), json!({}));
    assert_ends(&it.rollcall("config", &[]), 2, &["its server must be an https:// or http:// URL"]);
}

#[test]
fn an_expired_oidc_token_is_refreshed_once_and_saved_for_kubectl() {
    let (it, scene, tls) = (Kubeconfigs::new(), Scene::new("oidc"), Tls::new());
    // The provider hands out a ServiceAccount's token, which is a JWT that the API server takes.
    scene.kubectl("create clusterrolebinding oidc --clusterrole=view --serviceaccount=oidc:default");
    let id_token = scene.kubectl("create token default").trim().to_owned();
    let can_read = "auth can-i get namespaces --as system:serviceaccount:oidc:default";
    until("the role to count", || scene.world.try_kubectl(can_read, "").code == 0);
    let (issuer, valid) = (Arc::new(OnceLock::<String>::new()), Mutex::new("first"));
    let own_url = issuer.clone();
    let provider = Server::start(Some(&tls), move |request| {
        let form = Value::from_iter(form_urlencoded::parse(request.body()).into_owned());
        let is_valid = form["refresh_token"] == *valid.lock() && form["client_secret"] == "a+b";
        match request.uri().path() {
            "/.well-known/openid-configuration" => {
                reply(200, &[], json!({"token_endpoint": format!("{}/token", own_url.wait())}).to_string())
            }
            "/token" if is_valid => {
                *valid.lock() = "second";
                reply(200, &[], json!({"id_token": id_token, "refresh_token": "second"}).to_string())
            }
            _ => reply(400, &[], ""),
        }
    });
    let settings = json!({
        "idp-issuer-url": issuer.get_or_init(|| provider.url.clone()),
        "idp-certificate-authority-data": BASE64_STANDARD.encode(&tls.ca),
        "client-id": "kubernetes",
        "client-secret": "a+b",
        "id-token": format!("e30.{}.e30", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp": 1}"#)),
        "refresh-token": "first",
    });
    for name in ["config", "copy"] {
        it.write(name, json!({}), json!({"token": null, "auth-provider": {"name": "oidc", "config": settings}}));
    }
    std::os::unix::fs::symlink("config", it.path("link")).unwrap();

    it.rollcall("link", &[]).success();
    assert_eq!(Vec::from_iter(provider.take_seen().iter().map(|seen| seen.status)), [200, 400, 200]);
    assert!(it.path("link").is_symlink() && std::fs::read_to_string(it.path("config")).unwrap().contains("second"));
    it.kubectl("config", &[]).success();
    it.rollcall("config", &[]).success();
    assert!(provider.take_seen().is_empty());
    assert_ends(&it.rollcall("copy", &[]), 2, &["has expired and cannot be refreshed; log in again"]);
}

#[test]
fn a_version_1_client_certificate_is_named_as_the_cause() {
    const VERSION_3: [u8; 5] = [0xa0, 3, 2, 1, 2];
    let (it, key) = (Kubeconfigs::new(), rcgen::KeyPair::generate().unwrap());
    // The name is long, so that both lengths before the version take two bytes.
    let mut params = rcgen::CertificateParams::default();
    params.distinguished_name.push(rcgen::DnType::CommonName, "a".repeat(60));
    let current = params.self_signed(&key).unwrap().der().to_vec();
    // Version 1 is written by leaving the field out.
    let mut old = current.clone();
    assert_eq!(Vec::from_iter(old.drain(8..13)), VERSION_3);
    for at in [2, 6] {
        let length = u16::from_be_bytes([old[at], old[at + 1]]) - VERSION_3.len() as u16;
        old.splice(at..at + 2, length.to_be_bytes());
    }
    for (name, der) in [("old", old), ("current", current)] {
        let pem = format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der));
        let [certificate, key] = [pem, key.serialize_pem()].map(|text| BASE64_STANDARD.encode(text));
        it.write(name, json!({}), json!({"client-certificate-data": certificate, "client-key-data": key}));
        it.kubectl(name, &[]).success();
    }
    it.rollcall("current", &[]).success();
    assert_ends(&it.rollcall("old", &[]), 2, &["client certificate is X.509 version 1"]);
}
