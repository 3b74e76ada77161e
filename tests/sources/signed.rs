//! Signed sources, with the real cosign, git and ssh-keygen.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};

use super::servers::gateway::forward;
use super::servers::git::{self, git};
use super::servers::registry::Registry;
use super::servers::web::{Server, reply};
use super::servers::write;
use crate::support::command::{Output, PROGRAMS, assert_contains, assert_ends, rollcall, run};
use crate::support::parent::{Parent, condition};
use crate::support::scene::{API, Scene, config_map};

/// A scene whose bundle trusts the keys in its Secret `keys`, and a folder to work in.
struct Signing {
    scene: Scene<'static>,
    folder: tempfile::TempDir,
}

impl Signing {
    fn new(name: &str) -> Self {
        Self { scene: Scene::new(name), folder: tempfile::tempdir().unwrap() }
    }

    fn verify(&self) -> Value {
        json!({"secretRef": {"namespace": self.scene.name, "name": "keys"}})
    }

    fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(file)).unwrap()
    }

    fn trust(&self, name: &str, text: &str) {
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": {name: text}});
        self.scene.apply(&secret.to_string());
    }

    /// The proxy cannot be dialled, so a program that tried a public service would fail.
    fn run(&self, mut command: Command, line: &str) -> Output {
        command.args(line.split(' ')).current_dir(&self.folder).env("HOME", self.folder.path());
        command.env_remove("DOCKER_CONFIG").env("COSIGN_PASSWORD", "").env("HTTPS_PROXY", "http://127.0.0.1:0");
        run(command.env("KUBECONFIG", self.scene.world.sandbox.kubeconfig()), "")
    }

    #[track_caller]
    fn tool(&self, line: &str) -> String {
        let (program, line) = line.split_once(' ').unwrap();
        self.run(Command::new(program), line).success()
    }

    /// `format` is one of cosign's two.
    fn sign(&self, key: &str, format: &str, artifact: &str) {
        let offline = "--use-signing-config=false --tlog-upload=false --allow-http-registry";
        self.tool(&format!(
            "cosign sign --yes {offline} --new-bundle-format={} --key {key}.key {artifact}",
            format == "bundle"
        ));
    }

    #[track_caller]
    fn fetch(&self) -> Output {
        self.run(rollcall(&["fetch"]), &self.scene.name)
    }

    /// The bundle refuses what its source has now, and the parent goes on with what it has, repairs included.
    #[track_caller]
    fn assert_refused(&self, parent: &Parent<'_>, why: &str, running: &str) {
        let fetched = self.fetch();
        assert_eq!((fetched.code, &*fetched.stdout), (1, ""), "{fetched:?}");
        let bundle = self.scene.bundle_reason("Ready", "SourceUnverified");
        assert_contains(condition(&bundle, "Ready")["message"].as_str().unwrap(), why);
        self.scene.witness("ConfigMap", "a");
        assert_eq!(self.scene.find("ConfigMap", "a")["data"]["value"], running);
        parent.ready();
    }

    #[track_caller]
    fn assert_no_newcomer(&self, why: &str) {
        let newcomer = self.scene.release(json!({}));
        newcomer.says("SourceNotReady", why);
        newcomer.delete();
    }

    #[track_caller]
    fn assert_taken(&self, value: &str) {
        self.fetch().success();
        self.scene.find_where("ConfigMap", "a", |found| found["data"]["value"] == value);
    }
}

#[test]
#[ignore = "needs Debian's docker-registry, cosign and oras"]
fn a_package_is_used_only_with_a_signature_of_its_own_digest_by_a_trusted_key() {
    let (it, registry) = (Signing::new("signed-oci"), Registry::start(None));
    let repository = format!("{}/web", registry.host);
    // This registry lacks the referrers API, so the gateway serves it from the tag that cosign writes instead.
    let (has_referrers, host) = (Arc::new(AtomicBool::new(false)), registry.host.clone());
    let switch = has_referrers.clone();
    let gateway = Server::start(None, move |request| match request.uri().path().split_once("/referrers/sha256:") {
        Some((name, hex)) if switch.load(SeqCst) => {
            let mut request = request.clone();
            *request.uri_mut() = format!("{name}/manifests/sha256-{hex}").parse().unwrap();
            forward(&host, &request)
        }
        _ if switch.load(SeqCst) && request.uri().path().contains("/manifests/sha256-") => reply(404, &[], ""),
        _ => forward(&host, request),
    });
    let publish = |version: &str| {
        write(it.folder.path(), &[("web/a.yaml", &config_map("a", version))]);
        let line = format!("web oci://{repository} --insecure --version {version}.0.0 --channel stable");
        let pushed = it.run(rollcall(&["push"]), &line).success();
        pushed.trim().rsplit_once("@sha256:").unwrap().1.to_owned()
    };
    let sign = |key, format, hex: &str| it.sign(key, format, &format!("{repository}@sha256:{hex}"));
    for key in ["ours", "other"] {
        it.tool(&format!("cosign generate-key-pair --output-key-prefix {key}"));
    }
    let first = publish("1");
    sign("ours", "tag", &first);
    let source =
        json!({"repository": gateway.url.replace("http://", "") + "/web", "insecure": true, "verify": it.verify()});
    it.scene.bundle_with(&it.scene.name, json!({"source": {"oci": source}, "tenants": {"namespaces": ["*"]}}));
    let parent = it.scene.cluster_release(json!({}));
    parent.says("SourceNotReady", "verify.secretRef: Secret signed-oci/keys: does not exist");
    it.trust("cosign.pub", &it.read("ours.key"));
    assert_contains(&it.fetch().stderr, "cosign.pub is not a public key");
    it.trust("cosign.pub", &format!("\u{feff}{}", it.read("ours.pub").replace('\n', "\r\n")));
    it.assert_taken("1");

    let mut signed = (first, "1");
    for (version, format, ending) in [("2", "bundle", ""), ("3", "tag", ".sig")] {
        let digest = publish(version);
        it.assert_refused(&parent, "has no signature", signed.1);
        sign("other", format, &digest);
        it.assert_refused(&parent, "by none of the keys", signed.1);
        sign("ours", format, &signed.0);
        it.tool(&format!("oras tag --plain-http {repository}:sha256-{}{ending} sha256-{digest}{ending}", signed.0));
        it.assert_refused(&parent, "made for another digest", signed.1);
        sign("ours", format, &digest);
        it.assert_taken(version);
        signed = (digest, version);
    }

    has_referrers.store(true, SeqCst);
    let digest = publish("4");
    write(it.folder.path(), &[("scan.json", "{}")]);
    let offline = "--use-signing-config=false --tlog-upload=false --allow-http-registry";
    it.tool(&format!(
        "cosign attest --yes {offline} --predicate scan.json --key ours.key {repository}@sha256:{digest}"
    ));
    it.assert_refused(&parent, "has no signature", "3");
    sign("ours", "bundle", &digest);
    it.assert_taken("4");

    it.trust("cosign.pub", &it.read("other.pub"));
    it.assert_refused(&parent, "by none of the keys", "4");
    it.assert_no_newcomer("by none of the keys");
}

#[test]
#[ignore = "needs Debian's docker-registry, cosign, and helm among the sandbox's programs"]
fn a_chart_must_be_signed_and_an_upgrade_keeps_that_rule() {
    let (it, registry) = (Signing::new("signed-chart"), Registry::start(None));
    let (host, helm) = (&registry.host, PROGRAMS.join("helm").display().to_string());
    let publish = |version: &str, more: &str| {
        let metadata = format!("apiVersion: v2\nname: web\nversion: {version}\n{more}");
        write(it.folder.path(), &[("web/Chart.yaml", &metadata), ("web/templates/a.yaml", &config_map("a", version))]);
        it.tool("tar -czf web.tgz web");
        it.tool(&format!("{helm} push web.tgz oci://{host}/charts --plain-http"));
    };
    let sign = |version: &str| it.sign("cosign", "bundle", &format!("{host}/charts/web:{version}"));
    let install = |more: &str| {
        let line = format!("oci://{host}/charts/web --plain-http --name signed-chart -n signed-chart{more}");
        it.run(rollcall(&["install"]), &line)
    };
    it.tool("cosign generate-key-pair");
    it.trust("cosign.pub", &it.read("cosign.pub"));
    publish("1.0.0", "");
    sign("1.0.0");
    install(" --version 1.x --verify-secret signed-chart/keys").success();
    let parent =
        Parent::follow(it.scene.world, &format!("{API}/namespaces/signed-chart/addonreleases"), "signed-chart");

    publish("1.1.0", "");
    it.assert_refused(&parent, "has no signature", "1.0.0");
    let refused = install("");
    assert_eq!(refused.code, 2, "{refused:?}");
    assert_contains(&refused.stderr, "has no signature");
    assert_contains(&it.run(rollcall(&["diff"]), "--name signed-chart -n signed-chart").stderr, "has no signature");
    let mut file = it.scene.world.get(&format!("{API}/addonbundles/signed-chart")).unwrap();
    json_patch::merge(
        &mut file,
        &json!({"status": null, "metadata": {"managedFields": null}, "spec": {"source": {"helm": {"verify": null}}}}),
    );
    write(it.folder.path(), &[("bundle.json", &file.to_string())]);
    let from_file = it.run(rollcall(&["install"]), "bundle.json --name signed-chart -n signed-chart");
    assert_ends(&from_file, 1, &["has no signature"]);
    sign("1.1.0");
    it.assert_taken("1.1.0");

    publish("1.2.0", &format!("dependencies: [{{name: db, version: 1.0.0, repository: 'http://{host}'}}]"));
    sign("1.2.0");
    it.assert_refused(&parent, "subchart db: the source's signature does not cover it", "1.1.0");
}

#[test]
#[ignore = "needs Debian's openssh-client"]
fn a_commit_or_its_tag_must_be_signed_by_an_allowed_key() {
    let it = Signing::new("signed-git");
    let repository = it.folder.path().join("web");
    for key in ["ours", "other"] {
        run(Command::new("ssh-keygen").args(["-qt", "ed25519", "-N", "", "-f", key]).current_dir(&it.folder), "")
            .success();
    }
    let signed = |key: &str, line: &str| {
        let key = format!("user.signingKey={}", it.folder.path().join(key).display());
        git(&repository, &Vec::from_iter(["-c", "gpg.format=ssh", "-c", &key].into_iter().chain(line.split(' '))))
    };
    let change = |value: &str| {
        write(&repository, &[("a.yaml", &config_map("a", value))]);
        git::commit(&repository)
    };
    let url = format!("{}/web", git::daemon(it.folder.path()));
    let follow = |reference: &str, verify: Value| {
        let mut source = json!({"url": url, "ref": reference, "verify": verify});
        source.as_object_mut().unwrap().retain(|_, field| !field.is_null());
        it.scene.bundle_with(&it.scene.name, json!({"source": {"git": source}, "tenants": {"namespaces": ["*"]}}));
    };
    it.trust("allowed_signers", &format!("ci@example.com {}", it.read("ours.pub").replace('\n', "\r\n")));
    change("1");
    follow("main", Value::Null);
    let parent = it.scene.cluster_release(json!({}));
    parent.ready();

    // What was fetched before the bundle asked for a signature is not given to a new parent.
    follow("main", it.verify());
    it.scene.bundle_reason("Ready", "SourceUnverified");
    it.assert_no_newcomer("has no signature");
    signed("ours", "commit --quiet --amend --no-edit -S");
    it.assert_taken("1");
    let good = git(&repository, &["cat-file", "commit", "HEAD"]);

    change("2");
    it.assert_refused(&parent, "has no signature", "1");
    signed("other", "commit --quiet --amend --no-edit -S");
    it.assert_refused(&parent, "by none of the SSH keys", "1");
    let tree = git(&repository, &["rev-parse", "HEAD^{tree}"]);
    write(it.folder.path(), &[("forged", &format!("tree {tree}\n{}\n", good.split_once('\n').unwrap().1))]);
    let forged = git(&repository, &["hash-object", "-w", "-t", "commit", "../forged"]);
    git(&repository, &["update-ref", "refs/heads/main", &forged]);
    it.assert_refused(&parent, "by none of the SSH keys", "1");

    change("3");
    signed("ours", "tag -s -m Release v3");
    git(&repository, &["update-ref", "refs/tags/v4", "refs/tags/v3"]);
    follow("v4", it.verify());
    it.assert_refused(&parent, "has no signature", "1");
    follow("v3", it.verify());
    it.assert_taken("3");
}

#[test]
#[ignore = "needs Debian's docker-registry, and cosign"]
fn a_rollout_hands_out_nothing_that_is_not_trusted() {
    let (it, registry) = (Signing::new("signed-stages"), Registry::start(None));
    let repository = format!("{}/web", registry.host);
    let publish = |version: &str| {
        write(it.folder.path(), &[("web/a.yaml", &config_map("a", version))]);
        it.run(
            rollcall(&["push"]),
            &format!("web oci://{repository} --insecure --version {version}.0.0 --channel stable"),
        )
        .success();
    };
    let rollout = json!({"stages": [{"name": "all", "approval": true}]});
    let mut spec = json!({"source": {"oci": {"repository": repository, "insecure": true}}, "rollout": rollout, "tenants": {"namespaces": ["*"]}});
    publish("1");
    it.scene.bundle_with(&it.scene.name, spec.clone());
    let parent = it.scene.cluster_release(json!({}));
    parent.ready();
    publish("2");
    it.fetch().success();
    it.scene.bundle_reason("RolledOut", "AwaitingApproval");

    it.tool("cosign generate-key-pair");
    it.trust("cosign.pub", &it.read("cosign.pub"));
    spec["source"]["oci"]["verify"] = it.verify();
    it.scene.bundle_with(&it.scene.name, spec);
    it.scene.bundle_reason("Ready", "SourceUnverified");
    it.assert_no_newcomer("has no signature");
    it.run(rollcall(&["rollout", "approve"]), &it.scene.name).success();
    it.scene.bundle_reason("RolledOut", "Progressing");
    it.assert_refused(&parent, "has no signature", "1");
    it.sign("cosign", "bundle", &format!("{repository}:2.0.0"));
    it.assert_taken("2");
}
