//! All that outlives the controller: the cluster, the parents, their inputs, and the clock.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::api_server::ApiServer;
use super::controller::Bug;
use super::oracle::Oracle;
use super::package::{Inputs, NAMESPACE, Name};
use crate::api::Status;
use crate::reconcile::{HookRun, Now};

pub(super) struct StoredParent {
    /// Without its status.
    pub object: Value,
    pub status: Status,
    /// What its bundle's source and its values now hold.
    pub inputs: Inputs,
}

pub(super) struct World {
    pub rng: fastrand::Rng,
    pub now: Now,
    pub server: ApiServer,
    pub parents: BTreeMap<Name, StoredParent>,
    pub oracle: Oracle,
    /// Whether the image comes from `valuesFrom`, and so changes with no new generation.
    pub has_values_from: bool,
    /// Whether `app` is a chart, and then its stored render.
    pub has_hooks: bool,
    pub stored_render: Option<(Inputs, HookRun)>,
    /// The share of requests that fail, lose their answer, or are the controller's last.
    pub fault_rate: f32,
    pub writes: usize,
    pub bug: Option<Bug>,
}

impl World {
    pub fn new(seed: u64, bug: Option<Bug>) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut parent = |name: Name| {
            let metadata = json!({"namespace": NAMESPACE, "name": name.text(), "uid": name.text(), "generation": 1});
            let object = json!({"apiVersion": "rollcall.dev/v1alpha1", "kind": "AddonRelease", "metadata": metadata});
            (
                name,
                StoredParent { object, status: Status::default(), inputs: Inputs { revision: rng.u8(..4), image: 1 } },
            )
        };
        Self {
            parents: Name::ALL.map(&mut parent).into(),
            // Only differences between instants are ever used, so the start does not matter.
            now: Now { instant: Instant::now(), timestamp: Timestamp::UNIX_EPOCH },
            server: ApiServer::default(),
            oracle: Oracle::default(),
            has_values_from: rng.bool(),
            has_hooks: rng.u8(..4) == 0,
            stored_render: None,
            fault_rate: 0.0,
            writes: 0,
            bug,
            rng,
        }
    }

    pub fn parent(&mut self, name: Name) -> &mut StoredParent {
        self.parents.get_mut(&name).unwrap()
    }

    pub fn raise_generation(&mut self, name: Name) {
        let generation = &mut self.parent(name).object["metadata"]["generation"];
        *generation = (generation.as_i64().unwrap() + 1).into();
    }

    pub fn advance(&mut self, time: Duration) {
        self.now = Now { instant: self.now.instant + time, timestamp: self.now.timestamp + time };
    }

    pub fn run_pods(&mut self) {
        self.server.run_pods().iter().for_each(|ready| self.oracle.note_ready(ready));
    }
}
