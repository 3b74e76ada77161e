//! The commands that follow and steer a bundle's change.

use serde_json::{Value, json};

use super::{Running, assert_ends, command, folder, on_terminal, rollcall};
use crate::sources::servers::git;
use crate::support::command::run;
use crate::support::parent::Parent;
use crate::support::scene::{API, Scene, config_map, deployment};

/// Gives the scene's bundle stages, and returns its two parents, `canary` and `rest`, once they are Ready.
fn staged<'a>(scene: &Scene<'a>, rest: Value) -> [Parent<'a>; 2] {
    let canary = json!({"name": "canary", "selector": {"matchLabels": {"tier": "canary"}}});
    set_rollout(scene, json!({"stages": [canary, rest]}));
    let parents = ["canary", "rest"].map(|name| scene.release_named(name, json!({"history": 5})));
    parents[0].patch(json!({"metadata": {"labels": {"tier": "canary"}}}));
    parents.iter().for_each(|parent| drop(parent.ready()));
    parents
}

fn set_rollout(scene: &Scene<'_>, rollout: Value) {
    let path = format!("{API}/addonbundles/{}", scene.name);
    scene.world.request("PATCH", &path, &json!({"spec": {"rollout": rollout}})).unwrap();
}

#[test]
fn a_rollout_is_halted_retried_aborted_and_approved() {
    let scene = Scene::new("cli-stages");
    let web = |tag: &str| deployment("{{ parent.name }}", "1", &format!("nginx:{tag}"));
    let here = |line: &str| rollcall(&scene, line, "");
    scene.bundle(&[("web.yaml.tera", &web("1"))]);
    assert_ends(&here("rollout status cli-stages"), 2, &["has no spec.rollout"]);
    let [_canary, rest] = staged(&scene, json!({"name": "rest", "approval": true}));
    let before = rest.ready()["revision"].take();
    assert_ends(&here("rollout status ab/cli-stages"), 0, &["Done", "No change has gone through these stages yet."]);
    for verb in ["retry", "abort"] {
        assert_ends(&here(&format!("rollout {verb} cli-stages")), 2, &[&format!("there is nothing to {verb}")]);
    }

    set_rollout(&scene, json!({"deadline": "6s"}));
    scene.bundle(&[("web.yaml.tera", &web("does-not-exist"))]);
    let live = on_terminal(&scene, "rollout status cli-stages", "");
    assert_ends(&live, 1, &["moving", "\x1b[J", "Halted", "canary: not Ready within 6s: Deployment", "pulled"]);
    assert_ends(&here("wait ar/rest"), 1, &["Halted: the rollout of bundle cli-stages has stopped"]);
    assert_ends(&here("wait ar/canary"), 1, &["it has failed the rollout", "cannot be pulled"]);
    assert_ends(&here("wait ab/cli-stages"), 1, &["Halted: 1 parent failed by stage canary"]);
    assert_ends(&here("rollout approve cli-stages"), 2, &["it is Halted"]);
    assert_ends(&here("rollout retry cli-stages"), 0, &["Progressing"]);
    // kubectl's flags may come first.
    assert_ends(&run(&mut command(&scene, "-n any rollout abort cli-stages"), ""), 0, &["RolledBack"]);
    assert_ends(&here("wait ar/rest"), 1, &["RolledBack"]);

    set_rollout(&scene, json!({"deadline": null}));
    scene.bundle(&[("web.yaml.tera", &web("2"))]);
    let mut waiting = Running::start(&scene, "wait ar/rest", "");
    waiting
        .says("waits for its turn in stage rest of bundle cli-stages; stage rest waits for `rollcall rollout approve`");
    assert_ends(
        &here("rollout status cli-stages"),
        1,
        &["████████████   1/1       1/1     0        done", "needs approval"],
    );
    assert_ends(&here("rollout approve cli-stages --revision 0000000"), 2, &["not of 0000000"]);
    assert_eq!(rest.ready()["revision"], before);
    let to = scene.bundle_reason("RolledOut", "AwaitingApproval")["status"]["rollout"]["to"].take();
    let approve = format!("rollout approve cli-stages --revision {}", to.as_str().unwrap());
    assert_ends(&here(&approve), 0, &["may go on to stage rest"]);
    assert_ends(&waiting.end(), 0, &["cli-stages/rest is ready"]);
    assert_ends(&here("wait ab/cli-stages"), 0, &["as are 2 of 2 parents"]);
    assert_ends(&here("rollout status cli-stages"), 0, &["Done"]);
}

/// `install` suspends the canary for a moment, and `--atomic` holds it at a render. Neither may let a change past it.
#[test]
fn an_install_keeps_the_stages_and_its_canary_still_counts() {
    let scene = Scene::new("cli-canary");
    let web = |image: &str| deployment("{{ parent.name }}", "1", image);
    scene.bundle(&[("web.yaml.tera", &web("nginx:1"))]);
    let [_canary, rest] = staged(&scene, json!({"name": "rest"}));
    let before = rest.ready()["revision"].take();
    let install = |image: &str, flags: &str| {
        let package = folder(&[("web.yaml.tera", &web(image))]);
        rollcall(&scene, &format!("install {} {flags}", package.path().display()), "")
    };
    assert_ends(&install("nginx:2", "--name rest --set a=1"), 2, &["only in stage rest", "two installs"]);
    for (attempt, image) in [(1, "nginx:does-not-exist"), (2, "httpd:does-not-exist")] {
        let failed = install(image, &format!("--name canary --set a={attempt} --atomic --timeout 6s"));
        assert_ends(&failed, 1, &["goes back to render 1"]);
        let halted = scene.bundle_reason("RolledOut", "Halted");
        assert_eq!(
            halted["status"]["rollout"]["message"],
            "1 parent failed by stage canary\ncli-canary/canary: taken back with rollbackTo"
        );
    }
    assert!(rest.history().iter().all(|state| [&Value::Null, &before].contains(&&state["status"]["revision"])));
    assert_ends(&install("nginx:2", "--name canary"), 0, &["in stages", "is ready"]);
    assert_ends(&rollcall(&scene, "wait ab/cli-canary", ""), 0, &["as are 2 of 2 parents"]);
}

#[test]
fn a_pipeline_fetches_its_push_and_waits_for_it() {
    let (scene, root) = (Scene::new("cli-push"), folder(&[]));
    let repository = root.path().join("shop");
    std::fs::create_dir_all(repository.join("package")).unwrap();
    let push = |file: &str, text: &str| {
        std::fs::write(repository.join(file), text).unwrap();
        git::commit(&repository)
    };
    let first = push("package/a.yaml", &config_map("a", "1"));
    let source = json!({"git": {"url": format!("{}/shop", git::daemon(root.path())), "path": "package"}});
    scene.bundle_with("cli-push", json!({"source": source, "interval": "1h", "tenants": {"namespaces": ["cli-push"]}}));
    let parent = scene.release(json!({}));
    let here = |line: &str| rollcall(&scene, line, "");
    assert_ends(&here(&format!("wait ar/app --revision {first}")), 0, &[&format!("is ready from {}", &first[..12])]);
    assert_ends(&here("wait cm/a --revision 1234567"), 2, &["only parents and bundles have a revision"]);

    let second = push("package/a.yaml", &config_map("a", "2"));
    let mut waiting = Running::start(&scene, &format!("wait ar/app ab/cli-push --revision {}", &second[..7]), "");
    waiting.says(&format!("is at {}; `rollcall fetch cli-push`", &first[..12]));
    assert_eq!(here("fetch cli-push").success(), format!("AddonBundle cli-push is at {second}\n"));
    assert_ends(&waiting.end(), 0, &["all 2 objects are ready"]);
    assert_eq!(scene.find("ConfigMap", "a")["data"]["value"], "2");
    assert_ends(&here("status ar/app"), 0, &[&format!("from {}", &second[..12])]);
    assert_ends(&here("status ab/cli-push"), 0, &[&format!("source at {}, last fetched", &second[..12])]);
    assert_ends(&here("status ar"), 0, &["SOURCE", &second[..8]]);
    assert_eq!(super::json(&here("status ab/cli-push -o json"))[0]["sourceRevision"], second);

    // A commit that leaves the package as it is never reaches the parent's status.
    let third = push("README.md", "text");
    here("fetch cli-push").success();
    here(&format!("wait ar/app --revision {third}")).success();
    assert_eq!(parent.ready()["sourceRevision"], second);

    std::fs::create_dir_all(repository.join("package/packages/other/1.0.0")).unwrap();
    let broken = push("package/packages/other/1.0.0/a.yaml", &config_map("a", "3"));
    assert_ends(&here("fetch cli-push"), 1, &[&format!("is at {broken}"), "SourceInvalid", "has no package"]);
    assert_ends(&here(&format!("wait ar/app --revision {broken}")), 1, &["SourceInvalid"]);
    std::fs::remove_dir_all(&repository).unwrap();
    let lost = here("fetch cli-push");
    assert_eq!((lost.code, lost.stdout.as_str()), (1, ""), "{lost:?}");
    assert_ends(&here("fetch cli-none"), 2, &["there is no bundle cli-none"]);
}
