use std::os::unix::fs::symlink;
use std::process::Command;

use super::servers::Tls;
use super::servers::git::{commit, daemon, git, http_backend, per_connection};
use super::servers::web::{self, Server};
use super::*;

/// A folder that holds the git repository `addons`, with [`REPOSITORY`] in its folder `channels`.
fn projects() -> (tempfile::TempDir, PathBuf) {
    let folder = folder_of(&[("addons/README.md", ""), ("addons/channels/.gitignore", "")]);
    let checkout = folder.path().join("addons");
    servers::write(&checkout.join("channels"), REPOSITORY);
    commit(&checkout);
    (folder, checkout)
}

fn at(url: &str, reference: Option<&str>) -> Value {
    json!({"git": {"url": url, "ref": reference, "path": "./channels/"}})
}

#[tokio::test]
async fn a_branch_a_tag_and_a_commit_are_read() {
    let (folder, checkout) = projects();
    let first = git(&checkout, &["rev-parse", "HEAD"]);
    git(&checkout, &["tag", "--annotate", "--message=One", "v1"]);
    git(&checkout, &["branch", "old/main"]);
    servers::write(&checkout, &[("channels/stable", "moved")]);
    commit(&checkout);
    let url = format!("{}/addons", daemon(folder.path()));
    let mut bundle = Bundle::new(at(&url, None));
    for reference in [None, Some("main"), Some("refs/heads/main")] {
        assert_eq!(bundle.point_at(at(&url, reference)).fetch().await.unwrap()["stable"], "moved");
    }
    for reference in ["v1", "old/main", &first] {
        assert_eq!(*bundle.point_at(at(&url, Some(reference))).fetch().await.unwrap(), files(REPOSITORY));
    }

    for (source, cause) in [
        (at(&url, Some("v2")), "no branch or tag \"v2\""),
        (at(&url, Some(&first[..8])), "a commit needs its full hash"),
        (at(&url, Some(&"1".repeat(40))), "no such commit"),
        (at(&format!("{url}2"), None), "no git repository there"),
        (json!({"git": {"url": url, "path": "README.md"}}), "no folder \"README.md\""),
    ] {
        assert_unreachable(bundle.point_at(source).failure().await, cause);
    }
}

#[tokio::test]
async fn a_commit_is_downloaded_once() {
    let (folder, checkout) = projects();
    let (backend, packs) = (http_backend(folder.path()), Arc::new(parking_lot::Mutex::new(0)));
    let count = packs.clone();
    let server = Server::start(None, move |request| {
        *count.lock() += usize::from(String::from_utf8_lossy(request.body()).contains("command=fetch"));
        backend(request)
    });
    let mut bundle = Bundle::new(at(&format!("{}/addons", server.url), None));
    let first = bundle.fetch().await.unwrap();
    server.set_down(true);
    assert_unreachable(bundle.failure().await, "the server answered with an error");
    server.set_down(false);
    assert!(Arc::ptr_eq(&first, &bundle.fetch().await.unwrap()));
    assert_eq!(*packs.lock(), 1);

    servers::write(&checkout, &[("README.md", "not in the source's path")]);
    commit(&checkout);
    assert!(Arc::ptr_eq(&first, &bundle.fetch().await.unwrap()));
    servers::write(&checkout, &[("channels/stable", "moved")]);
    commit(&checkout);
    assert_eq!(bundle.fetch().await.unwrap()["stable"], "moved");
    assert_eq!(*packs.lock(), 3);
}

#[tokio::test]
async fn https_takes_a_private_ca_and_a_login_which_follows_no_redirect() {
    let ((folder, _), tls) = (projects(), Tls::new());
    let server = Server::start(Some(&tls), web::with_login(http_backend(folder.path())));
    let url = format!("{}/addons", server.url);
    let mut bundle = Bundle::new(at(&url, None));
    assert_unreachable(bundle.failure().await, "certificate is not trusted");
    bundle.credentials = login_and_ca("s3cret-but-wrong", &tls.ca);
    assert_unreachable(bundle.failure().await, "credentials are missing or refused");
    bundle.credentials = login_and_ca(PASSWORD, &tls.ca);
    assert_eq!(*bundle.fetch().await.unwrap(), files(REPOSITORY));

    bundle.credentials = secret(&[("ca.crt", &tls.ca)]).unwrap();
    let with_login = url.replace("://", "://ada:s3cret:+&%2F@");
    assert_eq!(*bundle.point_at(at(&with_login, None)).fetch().await.unwrap(), files(REPOSITORY));
    assert_unreachable(bundle.point_at(at(&with_login, Some("v2"))).failure().await, &format!("{url}: no branch"));

    let other = Server::start(None, http_backend(folder.path()));
    let front = Server::start(None, web::redirect_to(&other.url));
    bundle.point_at(at(&format!("{}/addons", front.url), None)).credentials = login_and_ca(PASSWORD, &tls.ca);
    assert_unreachable(bundle.failure().await, "give the final URL");
    assert!(other.take_seen().is_empty());
    bundle.credentials = Credentials::default();
    assert_eq!(*bundle.fetch().await.unwrap(), files(REPOSITORY));
}

#[tokio::test]
async fn no_url_ref_or_path_is_read_as_anything_else() {
    for url in [
        "",
        "--version",
        "ext::true",
        "fd::0",
        "-oBatchMode=no:a",
        "ada@-oBatchMode:a",
        "localhost:--version",
        "ssh://-oBatchMode/a",
        "ssh://ada:s3cret@localhost/a",
        "ada:s3cret@localhost/a",
        "ftp://localhost/a",
        "http://localhost/a?token=s3cret",
    ] {
        assert_invalid(Bundle::new(at(url, None)).failure().await, "source.git.url must be");
    }
    for reference in ["--version", "+main", "main:other", "ma*", "main^", "a\nb"] {
        assert_invalid(Bundle::new(at("addons", Some(reference))).failure().await, "source.git.ref");
    }
    assert_invalid(Bundle::new(json!({"git": {"url": "addons", "path": "../a"}})).failure().await, "escapes");
    assert_invalid(Bundle::new(at("git@localhost:a.git", None)).failure().await, "identity and known_hosts");
}

#[tokio::test]
async fn links_are_followed_only_inside_the_path() {
    let (folder, checkout) = projects();
    let mut bundle = Bundle::new(at("addons", None));
    bundle.root = Some(folder.path().to_owned());
    let link = checkout.join("channels/default");
    symlink("stable", &link).unwrap();
    commit(&checkout);
    assert_eq!(bundle.fetch().await.unwrap()["default"], REPOSITORY[3].1);

    for target in [PathBuf::from("../README.md"), checkout.join("README.md"), "nowhere".into(), "packages".into()] {
        std::fs::remove_file(&link).unwrap();
        symlink(target, &link).unwrap();
        commit(&checkout);
        assert_invalid(bundle.failure().await, "\"default\" is a link to no file inside the folder");
    }
    servers::write(&checkout, &[("channels/inner/a.yaml", "")]);
    commit(&checkout.join("channels/inner"));
    commit(&checkout);
    assert_invalid(bundle.failure().await, "\"inner\" is a submodule");
}

#[tokio::test]
async fn a_local_repository_is_read_only_below_the_root() {
    let ((_outside, checkout), root) = (projects(), tempfile::tempdir().unwrap());
    let (outside, inside) = (checkout.to_str().unwrap(), root.path().to_str().unwrap());
    git(root.path(), &["clone", "--quiet", "--bare", outside, "full.git"]);
    git(root.path(), &["clone", "--quiet", "--shared", outside, "shared"]);
    git(&checkout, &["worktree", "add", "--quiet", &format!("{inside}/worktree")]);
    std::fs::create_dir(root.path().join("linked")).unwrap();
    symlink(checkout.join(".git"), root.path().join("linked/.git")).unwrap();

    let mut bundle = Bundle::new(at("full.git", None));
    assert_invalid(bundle.failure().await, "needs it to run with --repository-root");
    bundle.root = Some(root.path().to_owned());
    for url in ["full.git", &format!("{inside}/full.git"), &format!("file://{inside}/full.git")] {
        assert_eq!(*bundle.point_at(at(url, None)).fetch().await.unwrap(), files(REPOSITORY));
    }
    for url in [outside, &format!("file://{outside}"), "../addons", "linked"] {
        assert_invalid(bundle.point_at(at(url, None)).failure().await, "outside the controller's --repository-root");
    }
    for url in ["shared", "worktree"] {
        assert_invalid(bundle.point_at(at(url, None)).failure().await, "keeps its history in another folder");
    }
}

#[tokio::test]
#[ignore = "needs Debian's openssh-server, and as root the folder /run/sshd"]
async fn ssh_takes_a_key_and_trusts_only_known_hosts() {
    let (folder, checkout) = projects();
    let read = |name: &str| std::fs::read_to_string(folder.path().join(name)).unwrap();
    for name in ["host", "user"] {
        let mut keygen = Command::new("ssh-keygen");
        assert!(keygen.args(["-qN", "", "-t", "ed25519", "-f", name]).current_dir(&folder).status().unwrap().success());
    }
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
    let sshd = std::env::split_paths(&path).map(|bin| bin.join("sshd")).find(|sshd| sshd.exists()).expect("sshd");
    let keys = folder.path().display().to_string();
    let port = per_connection(move || {
        let mut server = Command::new(&sshd);
        server.args(["-iq", "-f/dev/null", "-oStrictModes=no", "-oPasswordAuthentication=no", "-oPermitUserRC=no"]);
        server.args([format!("-h{keys}/host"), format!("-oAuthorizedKeysFile={keys}/user.pub")]);
        server
    });
    let mut bundle = Bundle::new(at(&format!("ssh://127.0.0.1:{port}{}", checkout.display()), None));
    let key = |identity: &str, host: &str| {
        let known_hosts = format!("[127.0.0.1]:{port} {}", read(host));
        secret(&[("identity", read(identity).replace('\n', "\r\n").trim()), ("known_hosts", &known_hosts)]).unwrap()
    };
    bundle.credentials = key("user", "user.pub");
    assert_unreachable(bundle.failure().await, "not in known_hosts");
    bundle.credentials = key("host", "host.pub");
    assert_unreachable(bundle.failure().await, "credentials are missing or refused");
    bundle.credentials = key("user", "host.pub");
    assert_eq!(*bundle.fetch().await.unwrap(), files(REPOSITORY));
}

#[tokio::test]
async fn an_overlay_brings_its_bases_and_a_chart_its_hidden_files_from_git_as_from_a_folder() {
    let overlay = "resources: [../../base]\nconfigMapGenerator: [{name: c, envs: [.env]}]";
    let folder = folder_of(&[
        ("r/k8s/overlays/prod/kustomization.yaml", overlay),
        ("r/k8s/overlays/prod/.env", "A=1"),
        ("r/k8s/overlays/prod/.other", ""),
        ("r/k8s/overlays/prod/rollcall.yaml", ""),
        ("r/k8s/overlays/dev/kustomization.yaml", ""),
        ("r/k8s/base/kustomization.yaml", "components: [../part]"),
        ("r/k8s/part/kustomization.yaml", "kind: Component"),
        ("r/chart/Chart.yaml", "name: c"),
        ("r/chart/.helmignore", ""),
        ("r/chart/files/.d/a", ""),
    ]);
    commit(&folder.path().join("r"));
    let url = format!("{}/r", daemon(folder.path()));
    let moved = "_source/base/kustomization.yaml _source/overlays/prod/.env _source/overlays/prod/kustomization.yaml \
        _source/overlays/prod/rollcall.yaml _source/part/kustomization.yaml kustomization.yaml rollcall.yaml";
    for (path, expected) in [("k8s/overlays/prod", moved), ("chart", ".helmignore Chart.yaml files/.d/a")] {
        let fetched = Bundle::new(json!({"git": {"url": url, "path": path}})).fetch().await.unwrap();
        assert_eq!(Vec::from_iter(fetched.keys().cloned()).join(" "), expected);
        assert_eq!(*fetched, read_folder(&folder.path().join("r").join(path)).unwrap());
        assert_eq!(*fetched, archive::unpack(&archive::pack(&fetched).unwrap()).unwrap());
    }
    let root = folder.path().join("r/k8s/overlays");
    let confined = crate::source::folder::read_directory(Some(&root), "prod").unwrap();
    assert_eq!(Vec::from_iter(confined.keys()), [".env", "kustomization.yaml", "rollcall.yaml"]);
}
