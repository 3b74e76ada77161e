//! What happens while no controller runs. One test, as it needs a cluster of its own.

use serde_json::json;

use super::*;
use crate::support::scene::{annotated, config_map, deployment};
use crate::support::world::World;

#[test]
fn a_controller_catches_up_with_all_that_it_missed() {
    let world = World::new();
    let controller = world.controller(&[]);
    let [drifted, restored, deleted, quiet] =
        ["drifted", "restored", "deleted", "quiet"].map(|name| Scene::within(&world, name));
    let names = ["edited", "emptied", "unlabelled", "gone"];
    let late = names.map(|name| annotated(&config_map(name, "1"), "rollcall.dev/wave: '1'")).concat();
    let web = deployment("web", "1", "nginx");
    let parents = [
        drifted.installed(&(web.clone() + &late), json!({})),
        restored.installed(&(web.clone() + &config_map("a", "1") + &droppable(&config_map("b", "1"))), json!({})),
        deleted.installed(&(config_map("a", "1") + &service("web")), json!({})),
        quiet.installed(
            &(web + &service("web") + &claim("data", "ReadWriteOnce") + &config_map("witness", "1")),
            json!({}),
        ),
    ];
    let pods = restored.pod_uids();
    drop(controller);

    // The lower wave is unready, which must not hold up the repairs.
    drifted.kubectl("annotate pod --all sandbox.rollcall.dev/fail=NeverReady");
    drifted.find_where("Deployment", "web", |web| web["status"]["availableReplicas"].is_null());
    drifted.set_value("edited", "2");
    drifted.patch("ConfigMap", "emptied", json!({"data": null}));
    drifted.patch("ConfigMap", "unlabelled", json!({"metadata": {"labels": null}}));
    drifted.delete("ConfigMap", "gone");

    // A restore gives the parent a new uid and no status, and may lose a child's field managers.
    parents[1].patch(json!({"metadata": {"finalizers": null}}));
    parents[1].delete();
    restored.patch("Deployment", "web", json!({"metadata": {"managedFields": [{}]}}));
    let again = restored.release(json!({"values": {"drop": true}}));

    parents[2].start_deleting("Background");
    deleted.template("{% broken");

    let restarted = jiff::Timestamp::now();
    let _controller = world.controller(&[]);
    for name in names {
        drifted.find_where("ConfigMap", name, |live| is_member(live) && live["data"]["value"] == "1");
    }
    again.ready();
    assert_eq!((restored.pod_uids(), restored.get("ConfigMap", "b")), (pods, None));
    parents[2].until_gone();
    assert_eq!((deleted.get("ConfigMap", "a"), deleted.get("Service", "web")), (None, None));
    quiet.witness("ConfigMap", "witness");
    let mut writes = quiet.requests();
    writes.retain(|made| is_write(made) && made.received > restarted && made.name != "witness");
    assert!(writes.is_empty(), "{writes:?}");
}
