//! Runs the commands in the README and the guides, as they are written.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::support::command::{assert_contains, run};
use crate::support::panics::is_rust_panic;
use crate::support::parent::{Parent, condition};
use crate::support::scene::{API, Scene, deployment};
use crate::support::world::World;

/// Runs a page's `sh` blocks as one script, but for the lines that build Rollcall. Returns what it printed.
fn follow(world: &World, page: &str, folder: &Path) -> String {
    let text = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(page)).unwrap();
    let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let script: Vec<&str> = blocks.flat_map(str::lines).filter(|line| !line.starts_with("cargo ")).collect();
    assert!(script.len() > 1, "{page} has no commands");

    let programs = [env!("CARGO_BIN_EXE_rollcall").into(), world.sandbox.program("kubectl")];
    let inherited = std::env::var_os("PATH").unwrap();
    let path =
        programs.iter().map(|program| program.parent().unwrap().to_owned()).chain(std::env::split_paths(&inherited));
    let mut shell = Command::new("bash");
    // The commands' two streams are joined, as on a terminal. The shell's trace stays apart.
    shell
        .args(["-e", "-o", "pipefail", "-x", "-c", &format!("exec 3>&2 2>&1; BASH_XTRACEFD=3\n{}", script.join("\n"))])
        .current_dir(folder);
    shell
        .env("PATH", std::env::join_paths(path).unwrap())
        .env("KUBECONFIG", world.sandbox.kubeconfig())
        .env("HOME", folder);
    let printed = run(&mut shell, "").success();
    assert!(!printed.lines().any(is_rust_panic), "{printed}");
    printed
}

fn write(folder: &Path, path: &str, text: &str) {
    std::fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
    std::fs::write(folder.join(path), text).unwrap();
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn the_readme_and_the_packaging_guide() {
    let (world, folder) = (World::new(), tempfile::tempdir().unwrap());
    write(folder.path(), "chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
    write(folder.path(), "chart/templates/web.yaml", &deployment("from-helm", "1", "nginx"));
    run(world.program("helm").args(["install", "shop"]).arg(folder.path().join("chart")), "").success();

    follow(&world, "README.md", folder.path());
    assert_contains(&follow(&world, "docs/local.md", folder.path()), "ClusterAddonRelease notes is uninstalled");
    let _controller = world.controller(&[]);
    assert_contains(&follow(&world, "docs/packaging.md", folder.path()), "True    Current   1/1       1.1.0");
}

#[test]
fn the_tutorial() {
    let (world, folder) = (World::new(), tempfile::tempdir().unwrap());
    let _controller = world.controller(&[]);
    let shop = Parent::follow(&world, &format!("{API}/namespaces/demo/addonreleases"), "shop");
    let printed = follow(&world, "docs/tutorial.md", folder.path());

    // What the page shows must be printed, in that order. `...` stands for a part that differs from run to run.
    let (page, mut rest) = (include_str!("../docs/tutorial.md"), words(&printed));
    let shown = page.split("```text\n").skip(1).flat_map(|block| block.split_once("```").unwrap().0.lines());
    for part in shown.flat_map(|line| line.split("...")).map(words) {
        rest = rest.split_once(&part).unwrap_or_else(|| panic!("expected {part:?} in:\n{printed}")).1.to_owned();
    }
    shop.until_gone();
    assert_eq!(world.get("/apis/apps/v1/namespaces/demo/deployments/shop"), None);
    assert_eq!(world.get(&format!("{API}/addonbundles/shop")), None);
}

/// Evens out the white space, as columns vary in width.
fn words(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

#[test]
fn the_examples_that_open_the_reference_pages() {
    let (world, folder) = (World::new(), tempfile::tempdir().unwrap());
    let _controller = world.controller(&[]);
    for (page, expected) in [
        ("docs/commands.md", "+  replicas: 3"),
        ("docs/filters.md", "postgres://ann%40example.com@db/shop"),
        ("docs/lifecycle.md", "+  replicas: 3"),
        ("docs/ownership.md", "ClusterAddonRelease settings is ready"),
        ("docs/packages.md", "replicas: 3"),
        ("docs/patches.md", "image: mirror.example.com/nginxinc/nginx-unprivileged:1.27"),
        ("docs/resources.md", "Welcome"),
        ("docs/security.md", "Forbidden"),
        ("docs/templates.md", "Welcome: come in"),
        ("docs/testing-packages.md", "3 cases, 0 failed"),
    ] {
        assert_contains(&follow(&world, page, &tempfile::tempdir_in(&folder).unwrap().keep()), expected);
    }
}

/// What kubebuilder generates for a type with kdp's common spec and status.
const KDP_CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: guestbooks.addons.example.org}
spec:
  group: addons.example.org
  scope: Namespaced
  names: {kind: Guestbook, listKind: GuestbookList, plural: guestbooks, singular: guestbook}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                channel: {type: string}
                version: {type: string}
                patches: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}
            status:
              type: object
              required: [healthy]
              properties:
                healthy: {type: boolean}
                phase: {type: string}
                observedGeneration: {type: integer}
";

#[test]
fn moving_from_kdp_restarts_nothing() {
    let (world, folder) = (World::new(), tempfile::tempdir().unwrap());
    let _controller = world.controller(&[]);
    let web = deployment("web", "1", "nginx");
    write(folder.path(), "channels/stable", "manifests:\n- name: guestbook\n  version: 0.1.0\n");
    write(folder.path(), "channels/packages/guestbook/0.1.0/manifest.yaml", &web);

    // The cluster as a kdp operator leaves it.
    Scene::within(&world, "guestbook-system").apply(&deployment("guestbook-operator", "1", "operator"));
    let scene = Scene::within(&world, "shop");
    scene.apply(KDP_CRD);
    world.until_established("guestbooks.addons.example.org");
    scene.apply(
        "apiVersion: addons.example.org/v1alpha1\nkind: Guestbook\nmetadata: {name: shop}\nspec: {channel: stable}",
    );
    let path = "/apis/addons.example.org/v1alpha1/namespaces/shop/guestbooks/shop";
    let status = json!({"status": {"healthy": true, "phase": "Current", "observedGeneration": 1}});
    let parent = world.request("PATCH", &format!("{path}/status"), &status).unwrap();
    let owner = json!({"apiVersion": parent["apiVersion"], "kind": "Guestbook", "name": "shop", "uid": parent["metadata"]["uid"], "controller": true});
    scene.apply(&web.replacen("metadata:\n", &format!("metadata:\n  ownerReferences: [{owner}]\n"), 1));
    scene.kubectl("rollout status deployment/web");
    let pods = || scene.list("Pod").iter().map(|pod| pod["metadata"]["uid"].clone()).collect::<Vec<_>>();
    let before = pods();

    follow(&world, "docs/kdp.md", folder.path());
    let moved = world.get(path).unwrap();
    assert_eq!(
        (&moved["metadata"]["uid"], &condition(&moved, "Ready")["status"]),
        (&parent["metadata"]["uid"], &json!("True"))
    );
    assert_eq!(pods(), before);
    assert!(scene.find("Deployment", "web")["metadata"]["ownerReferences"].is_null());
}
