//! Guards against a watch that prunes a parent's spec.
//!
//! For a while after a CRD changes, a watch that was already open decodes objects by the old schema. A value that
//! arrives together with its field would be missing, and Ready would be claimed for the default instead.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::cluster::{Cluster, Error};
use crate::controller::parents::ParentKind;
use crate::manifest::Object;

/// The CRD's change may reach us a little after the parent's.
const BEFORE_CHANGE: Duration = Duration::from_secs(5);
/// The API server ends such watches within a minute, and a parent may then wait in the queue.
const AFTER_CHANGE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct SchemaLag {
    /// The generation, and when it was first seen.
    seen: Option<(Option<i64>, Instant)>,
    /// Its spec, if that had to be read from the API server.
    read: Option<Value>,
}

impl SchemaLag {
    /// Gives `parent` the whole spec of its generation. It costs one read, and only soon after a change of schema.
    pub async fn restore_spec(
        &mut self,
        cluster: &Cluster,
        kind: &ParentKind,
        parent: &mut Value,
    ) -> Result<(), Error> {
        if self.seen.is_some_and(|(generation, _)| generation != parent.generation()) {
            *self = Self::default();
        }
        let (_, seen_at) = *self.seen.get_or_insert_with(|| (parent.generation(), Instant::now()));
        let may_be_pruned = |changed: Instant| changed < seen_at + BEFORE_CHANGE && seen_at < changed + AFTER_CHANGE;
        if self.read.is_none() && kind.schema_changed_at().is_some_and(may_be_pruned) {
            let fresh = cluster.read(&kind.store.resource, parent.namespace(), parent.name()).await?;
            let same =
                |fresh: &Value| fresh.meta("uid") == parent.meta("uid") && fresh.generation() == parent.generation();
            let superseded = || Error::NoAnswer("the parent has changed since the watch showed it".to_owned());
            self.read = Some(fresh.filter(same).ok_or_else(superseded)?["spec"].take());
        }
        if let Some(spec) = &self.read {
            parent["spec"] = spec.clone();
        }
        Ok(())
    }
}
