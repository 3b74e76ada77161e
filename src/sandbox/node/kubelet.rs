//! Writes what happens to a pod: its status, its Events and its removal.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{DeleteParams, Patch, Preconditions};
use kube::{Client, Resource, ResourceExt};

use super::container::Warning;
use super::control::{Requeue, api_in_namespace_of, write_status};
use super::pod::{is_finished, phase, step};
use super::references::{self, Missing};
use super::{NAME, apply, hash};

pub(super) async fn sync(client: Client, pod: Arc<Pod>) -> kube::Result<Requeue> {
    // Only a pod that a finalizer holds stays long enough for its last status to be read.
    if pod.metadata.deletion_timestamp.is_some() && (is_finished(&pod) || pod.finalizers().is_empty()) {
        return remove(&client, &pod).await.map(|()| None);
    }
    let missing = if phase(&pod) == "Pending" { references::missing(&client, &pod).await? } else { Missing::default() };
    let step = step(&pod, &missing, Timestamp::now());
    if pod.status.as_ref() != Some(&step.status) {
        // Events go first: once the status is written, an Event that failed would not be retried.
        for warning in step.warnings {
            post(&client, &pod, warning, step.status.start_time.clone()).await?;
        }
        write_status(&client, &*pod, step.status).await?;
    }
    Ok(step.requeue)
}

async fn remove(client: &Client, pod: &Pod) -> kube::Result<()> {
    let same_pod = Preconditions { uid: pod.uid(), resource_version: None };
    let params = DeleteParams::default().grace_period(0).preconditions(same_pod);
    api_in_namespace_of::<Pod>(client, pod).delete_opt(&pod.name_any(), &params).await.map(drop)
}

/// A warning that repeats updates its Event.
async fn post(client: &Client, pod: &Pod, warning: Warning, first_timestamp: Option<Time>) -> kube::Result<()> {
    let id = hash((pod.uid(), &warning.field_path, &warning.message));
    let name = format!("{}.{id:016x}", format!("{:.200}", pod.name_any()).trim_end_matches(['.', '-']));
    let mut event = Event {
        involved_object: ObjectReference { field_path: warning.field_path, ..pod.object_ref(&()) },
        type_: Some("Warning".into()),
        reason: Some(warning.reason.into()),
        message: Some(warning.message),
        count: Some(warning.count),
        first_timestamp,
        last_timestamp: Some(Time(Timestamp::now())),
        source: Some(EventSource { component: Some("kubelet".into()), host: Some(NAME.into()) }),
        reporting_component: Some("kubelet".into()),
        reporting_instance: Some(NAME.into()),
        ..Default::default()
    };
    event.metadata.name = Some(name.clone());
    match api_in_namespace_of::<Event>(client, pod).patch(&name, &apply(), &Patch::Apply(event)).await {
        // A namespace that is being deleted takes no new Events.
        Err(kube::Error::Api(status)) if status.is_forbidden() => Ok(()),
        result => result.map(drop),
    }
}
