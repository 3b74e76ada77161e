//! Creates and updates the CRD of a bundle's own kind. It is never deleted: that would delete the parents.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::scope::BundleScope;
use crate::api::bundle::OwnKind;
use crate::api::crd::{self, BUNDLE_ANNOTATION};
use crate::api::{GROUP, schema};
use crate::cluster::{Backoff, Resource};
use crate::controller::bundles::{Bundle, BundleGeneration, Fetched};
use crate::manifest::{GroupKind, Object};
use crate::package::Repository;

/// The resource that a CRD defines, once the API server serves it.
pub(super) fn served(crd: &Value) -> Option<Arc<Resource>> {
    let established = |condition: &Value| condition["type"] == "Established" && condition["status"] == "True";
    crd["status"]["conditions"].items().iter().any(established).then_some(())?;
    let (spec, group) = (&crd["spec"], crd["spec"]["group"].as_str()?);
    Some(Arc::new(Resource {
        api_version: format!("{group}/{}", storage_version(crd)["name"].as_str()?),
        kind: GroupKind::new(group, spec["names"]["kind"].as_str()?),
        plural: spec["names"]["plural"].as_str()?.to_owned(),
        namespaced: spec["scope"] == "Namespaced",
        has_status: true,
    }))
}

fn storage_version(crd: &Value) -> &Value {
    crd["spec"]["versions"].items().iter().find(|version| version["storage"] == true).unwrap_or(&Value::Null)
}

fn spec_schema(crd: &Value) -> &Value {
    &storage_version(crd)["schema"]["openAPIV3Schema"]["properties"]["spec"]
}

#[derive(Default)]
pub(super) struct CrdAttempts {
    /// The bundle's generation, the source's revision and the CRD's serial at the last attempt.
    made_from: Option<(BundleGeneration, String, Option<u64>)>,
    /// Why that attempt failed, and when to make another.
    failure: Option<(String, Instant)>,
    backoff: Backoff,
}

impl CrdAttempts {
    pub fn retry_in(&self) -> Option<Duration> {
        self.failure.as_ref().map(|(_, at)| at.duration_since(Instant::now()))
    }
}

impl BundleScope<'_> {
    /// The reason and message for why the bundle's own kind is not served as it asks.
    pub(super) async fn kind_problem(
        self,
        bundle: &Bundle,
        fetched: &Fetched,
        attempts: &mut CrdAttempts,
    ) -> Option<(&'static str, String)> {
        let kind =
            bundle.spec.as_ref().ok().and_then(|spec| spec.api.as_ref()).filter(|_| !bundle.header.is_terminating());
        let Some((kind, repository)) = kind.zip(fetched.repository.as_ref()) else {
            *attempts = CrdAttempts::default();
            return None;
        };
        let crd = || self.bundles.crds.get("", &kind.crd_name());
        let inputs = || Some((fetched.generation.clone(), repository.revision.clone(), crd().map(|crd| crd.serial)));
        if attempts.made_from != inputs() || attempts.retry_in() == Some(Duration::ZERO) {
            let is_partial = bundle.spec.as_ref().is_ok_and(|spec| spec.source.is_fetched_in_part());
            match self.apply_crd(kind, repository, is_partial).await {
                Ok(()) => *attempts = CrdAttempts::default(),
                Err(problem) => attempts.failure = Some((problem, Instant::now() + attempts.backoff.next())),
            }
            attempts.made_from = inputs();
        }
        if let Some((problem, _)) = &attempts.failure {
            return Some(("KindRefused", problem.clone()));
        }
        let crd = crd().filter(|crd| served(&crd.value).is_none())?;
        let refused = crd.value["status"]["conditions"].items().iter().find(|condition| condition["status"] == "False");
        let why = refused.and_then(|condition| condition["message"].as_str()).unwrap_or("it has just been created");
        Some(("KindNotEstablished", format!("CRD {} is not established: {why}", kind.crd_name())))
    }

    /// Creates or updates the CRD. The error says why the kind is not as the bundle asks.
    async fn apply_crd(self, kind: &OwnKind, repository: &Repository, is_partial: bool) -> Result<(), String> {
        let name = kind.crd_name();
        let failed = |why: String| format!("CRD {name}: {why}");
        if kind.group == GROUP {
            return Err(failed(format!("the group {GROUP} is Rollcall's own; choose another in api.group")));
        }
        let packages = repository.versions.iter().flat_map(|version| &version.package);
        let schemas: Vec<_> = packages.map(|package| package.values_schema.as_ref()).collect();
        if schemas.is_empty() {
            return Err(failed("no version of the package loads, so it has no schema".to_owned()));
        }
        let mut desired = crd::own_kind(self.name, kind, schema::union(&schemas).map_err(failed)?);
        let (cluster, crds) = (&self.context.cluster, &self.bundles.crds);
        let live = match crds.get("", &name) {
            Some(live) => Some(live.value.clone()),
            None => cluster.read(&crds.resource, "", &name).await.map_err(|error| failed(error.to_string()))?,
        };
        let written = match live {
            None => {
                // A second CRD for the kind would never be served, and would stay.
                if let Ok(Some(other)) =
                    self.context.discovery.preferred(&GroupKind::new(&kind.group, &kind.kind)).await
                {
                    let plural = &other.plural;
                    return Err(failed(format!("the kind is served as {plural} already; set api.plural to that")));
                }
                cluster.create(&crds.resource, &desired).await
            }
            Some(live) => {
                if is_partial && !kind.allow_breaking_changes {
                    let schema = &mut desired["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
                    retain_fields(spec_schema(&live), schema);
                }
                if kind.adopt {
                    retain_names(&live, &mut desired);
                }
                self.check_takeover(kind, &desired, &live).map_err(failed)?;
                let Some(patch) = update(&desired, &live) else { return Ok(()) };
                cluster.merge_patch(&crds.resource, &live, &patch).await
            }
        };
        crds.cache_answer(&written.map_err(|error| failed(error.to_string()))?);
        self.bundles.changed.send_replace(());
        Ok(())
    }

    fn check_takeover(self, kind: &OwnKind, desired: &Value, live: &Value) -> Result<(), String> {
        let defines_it = |bundle: &str| {
            let spec = |bundle: &Bundle| bundle.spec.as_ref().ok()?.api.as_ref().map(OwnKind::crd_name);
            self.bundles.get(bundle).is_some_and(|bundle| spec(&bundle.value).as_deref() == Some(live.name()))
        };
        match live.annotation(BUNDLE_ANNOTATION) {
            Some(bundle) if bundle == self.name => {}
            Some(bundle) if defines_it(bundle) => {
                return Err(format!("belongs to bundle {bundle}; choose another kind"));
            }
            _ if kind.adopt => {}
            _ => return Err("exists and is not this bundle's; set api.adopt to take it over".to_owned()),
        }
        for (field, pointer) in [("scope", "/spec/scope"), ("kind", "/spec/names/kind")] {
            if let Some(Value::String(stored)) =
                live.pointer(pointer).filter(|stored| Some(*stored) != desired.pointer(pointer))
            {
                return Err(format!("its {field} is {stored} and cannot change; set api.{field} to that"));
            }
        }
        let breaking = schema::breaking_changes(spec_schema(live), spec_schema(desired));
        if !breaking.is_empty() && !kind.allow_breaking_changes {
            let changes = breaking.join("; ");
            return Err(format!("{changes}; keep those fields in the values schema, or set api.allowBreakingChanges"));
        }
        Ok(())
    }
}

/// Keeps the fields that only `stored` has. They may be those of a version that no parent is on at the moment.
fn retain_fields(stored: &Value, schema: &mut Value) {
    const OPEN: &str = "x-kubernetes-preserve-unknown-fields";
    if stored["type"] != schema["type"] {
        return;
    }
    if stored[OPEN] == true && schema["additionalProperties"].is_null() {
        schema[OPEN] = true.into();
    }
    for (name, field) in stored["properties"].as_object().into_iter().flatten() {
        retain_fields(field, schema.map_at(&["properties"]).entry(name).or_insert_with(|| field.clone()));
    }
    for key in ["items", "additionalProperties"] {
        if let Some(inner) = schema.get_mut(key).filter(|inner| inner.is_object()) {
            retain_fields(&stored[key], inner);
        }
    }
}

/// People go on typing the short names and categories of an adopted CRD.
fn retain_names(live: &Value, desired: &mut Value) {
    for list in ["shortNames", "categories"] {
        let mut names = live["spec"]["names"][list].items().to_vec();
        let new: Vec<Value> =
            desired["spec"]["names"][list].items().iter().filter(|name| !names.contains(name)).cloned().collect();
        names.extend(new);
        if !names.is_empty() {
            desired["spec"]["names"][list] = names.into();
        }
    }
}

/// The merge patch from `live` to `desired`, if they differ.
fn update(desired: &Value, live: &Value) -> Option<Value> {
    let ours = storage_version(desired);
    // Objects may be stored at the other versions, so those stay, as other names for the same schema.
    let others =
        live["spec"]["versions"].items().iter().filter(|version| version["name"] != ours["name"]).map(|version| {
            let mut alias = ours.clone();
            (alias["name"], alias["served"], alias["storage"]) =
                (version["name"].clone(), version["served"].clone(), false.into());
            alias
        });
    let mut patch = json!({
        "metadata": desired["metadata"],
        "spec": {
            "names": desired["spec"]["names"],
            "versions": std::iter::once(ours.clone()).chain(others).collect::<Vec<_>>(),
            "conversion": {"strategy": "None", "webhook": null},
        },
    });
    patch["spec"]["names"]["shortNames"] = desired["spec"]["names"]["shortNames"].clone();
    patch.set_meta("resourceVersion", live.meta("resourceVersion"));
    let mut patched = live.clone();
    json_patch::merge(&mut patched, &patch);
    (patched != *live).then_some(patch)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn fields_of_versions_out_of_use_are_kept_and_a_retyped_one_is_still_refused() {
        let object = |properties: &str| yaml(&format!("{{type: object, properties: {{{properties}}}}}"));
        let stored = object("a: {type: string}, b: {type: object, properties: {c: {type: integer}}}");
        for (properties, breaking) in [("b: {type: object, properties: {}}", 0), ("a: {type: integer}", 1)] {
            let mut desired = object(properties);
            retain_fields(&stored, &mut desired);
            assert_eq!(schema::breaking_changes(&stored, &desired).len(), breaking, "{properties}");
        }
    }
}
