//! A StatefulSet's claims against its claim templates. Kubernetes sizes a claim only when it creates one.

use serde_json::{Value, json};

use super::Desired;
use crate::manifest::policy::{self, OWNER};
use crate::manifest::quantity::Quantity;
use crate::manifest::{Object, ObjectId};

const REQUEST: &str = "/spec/resources/requests/storage";
const WAY_OUT: &str = "undo the change, or save the data and delete the claim and its pod";

/// Whether Rollcall answers for the size of this child's claims.
pub(crate) fn are_managed(desired: &Desired, live: &Value) -> bool {
    desired.policy.recreate
        && !desired.policy.is_hook
        && live.is("apps", "StatefulSet")
        && !live["spec"]["volumeClaimTemplates"].items().is_empty()
        && !policy::is_ignored(live)
}

/// The template that a claim of this name belongs to, and its pod's ordinal. The name is all that ties them together.
pub(crate) fn template_of<'a>(set: &'a Value, claim: &str) -> Option<(&'a Value, u32)> {
    set["spec"]["volumeClaimTemplates"].items().iter().find_map(|template| {
        let ordinal = claim.strip_prefix(&format!("{}-{}-", template.name(), set.name()))?;
        Some((template, ordinal.parse().ok()?))
    })
}

/// A claim that has less room than its template asks for.
#[derive(Debug)]
pub(crate) struct SmallClaim {
    pub object: Value,
    /// The template's size.
    size: String,
}

#[derive(Debug, PartialEq)]
pub(crate) enum ClaimStep {
    /// Ask for more, if its class allows that.
    Grow,
    /// The message says what for.
    Wait(String),
    /// The message says why, and what to do.
    Impossible(String),
}

impl SmallClaim {
    /// None if the claim is large enough, is not this set's, or has its size from someone else.
    pub fn of(set: &Value, claim: Value) -> Option<Self> {
        let (template, ordinal) = template_of(set, claim.name())?;
        let size = template.pointer(REQUEST)?;
        let is_enough = |value: Option<&Value>| value.and_then(Quantity::of) >= Quantity::of(size);
        let first = set["spec"]["ordinals"]["start"].as_i64().unwrap_or(0);
        let has_pod =
            (0..set["spec"]["replicas"].as_i64().unwrap_or(1)).contains(&i64::from(ordinal).saturating_sub(first));
        // The rest happens when a pod mounts it: a new volume gets the full size, and a file system is resized.
        let is_ready_for_pod =
            claim["status"]["phase"] != "Bound" || (!has_pod && condition(&claim, "FileSystemResizePending").is_some());
        let is_fine = is_enough(claim.pointer("/status/capacity/storage"))
            || (is_enough(claim.pointer(REQUEST)) && is_ready_for_pod)
            // A claim that is a child itself has the size of its own manifest.
            || (claim.annotation(OWNER).is_some() && claim.label(super::PART_OF).is_some())
            || policy::is_ignored(&claim);
        (!is_fine).then(|| Self { object: claim, size: text(size) })
    }

    pub fn id(&self) -> ObjectId {
        self.object.id()
    }

    pub fn class(&self) -> Option<&str> {
        let class = self.object.annotation("volume.beta.kubernetes.io/storage-class");
        class.or(self.object["spec"]["storageClassName"].as_str()).filter(|class| !class.is_empty())
    }

    pub fn step(&self) -> ClaimStep {
        let (claim, status) = (&self.object, &self.object["status"]);
        let is_requested = claim.pointer(REQUEST).and_then(Quantity::of) >= Quantity::parse(&self.size);
        let error = ["ControllerResizeError", "NodeResizeError"].into_iter().find_map(|it| condition(claim, it));
        let error = error.and_then(|error| error["message"].as_str());
        let is_infeasible = text(&status["allocatedResourceStatuses"]["storage"]).ends_with("Infeasible");
        let wait = |what: &str| ClaimStep::Wait(self.say("is to grow", what));
        match (is_requested, error) {
            _ if claim.is_terminating() => wait(", and is being deleted; delete its pod to get a new claim"),
            _ if status["phase"] != "Bound" => wait(" once it is bound; if no pod is to use it, delete it"),
            (false, _) if self.class().is_none() => self.impossible("it has no StorageClass;"),
            (false, _) => ClaimStep::Grow,
            (true, error) if is_infeasible => self.impossible(&format!(
                "the driver of StorageClass {} refuses: {};",
                self.class().unwrap_or_default(),
                error.unwrap_or("the size is infeasible")
            )),
            (true, Some(error)) => wait(&format!(", which has failed so far: {error}")),
            (true, None) if condition(claim, "FileSystemResizePending").is_some() => {
                wait(", and waits for its node to resize the file system; if that does not happen, delete its pod")
            }
            (true, None) => {
                wait(&format!(", and waits for the driver of StorageClass {}", self.class().unwrap_or_default()))
            }
        }
    }

    /// The step that follows from its class, which is None if it does not exist.
    pub fn step_in_class(&self, class: Option<&Value>) -> ClaimStep {
        let name = self.class().unwrap_or_default();
        match class {
            Some(class) if class["allowVolumeExpansion"] == true => ClaimStep::Grow,
            Some(_) => self.impossible(&format!(
                "StorageClass {name} does not allow that; set allowVolumeExpansion: true on it if its driver can resize,"
            )),
            None => self.impossible(&format!("StorageClass {name} does not exist; create it,")),
        }
    }

    /// It names the version that was read, so that it never lowers a request that someone has raised since.
    pub fn patch(&self) -> Value {
        json!({
            "metadata": {"resourceVersion": self.object.meta("resourceVersion")},
            "spec": {"resources": {"requests": {"storage": self.size}}},
        })
    }

    /// A sentence about this claim, such as "PersistentVolumeClaim a/b cannot grow from 1Gi to 2Gi", and then `rest`.
    pub fn say(&self, verb: &str, rest: &str) -> String {
        let present = self.object.pointer("/status/capacity/storage").or(self.object.pointer(REQUEST));
        format!("{} {verb} from {} to {}{rest}", self.id(), present.map(text).unwrap_or_default(), self.size)
    }

    fn impossible(&self, why: &str) -> ClaimStep {
        ClaimStep::Impossible(self.say("cannot grow", &format!(", as {why} {WAY_OUT}")))
    }
}

fn condition<'a>(claim: &'a Value, type_: &str) -> Option<&'a Value> {
    claim["status"]["conditions"].items().iter().find(|it| it["type"] == type_ && it["status"] == "True")
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::desired::tests::desired;
    use crate::testing::yaml;

    const SET: &str = "{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {replicas: 2,
        volumeClaimTemplates: [{metadata: {name: data}, spec: {resources: {requests: {storage: 2Gi}}}}]}}";

    /// A bound claim `data-db-0` of the class `fast`, with `patch` merged into it.
    fn small(request: &str, capacity: &str, patch: &str) -> Option<SmallClaim> {
        let mut claim = json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"namespace": "ns", "name": "data-db-0"},
            "spec": {"storageClassName": "fast", "resources": {"requests": {"storage": request}}},
            "status": {"phase": "Bound", "capacity": {"storage": capacity}},
        });
        json_patch::merge(&mut claim, &yaml(&format!("{{{patch}}}")));
        SmallClaim::of(&yaml(SET), claim)
    }

    #[test]
    fn a_claim_grows_only_if_it_is_smaller_than_its_template() {
        const ON_NODE: &str = "status: {conditions: [{type: FileSystemResizePending, status: 'True'}]}";
        const UNBOUND: &str = "status: {phase: Pending, capacity: null}";
        const ERROR: &str = "conditions: [{type: ControllerResizeError, status: 'True', message: no room}]";
        let child = format!("metadata: {{annotations: {{{OWNER}: p}}, labels: {{{}: x}}}}", crate::plan::PART_OF);
        let infeasible = "allocatedResourceStatuses: {storage: ControllerResizeInfeasible}";
        for (request, capacity, patch, expected) in [
            ("1Gi", "1Gi", "", "Grow"),
            ("2G", "2G", "", "Grow"),
            ("1Gi", "1Gi", "metadata: {name: data-db-7}", "Grow"),
            ("2048Mi", "2048Mi", "", ""),
            ("10Gi", "10Gi", "", ""),
            ("1Gi", "4Gi", "", ""),
            ("1Gi", "1Gi", "metadata: {name: data-db-old-0}", ""),
            ("1Gi", "1Gi", "metadata: {annotations: {addons.k8s.io/ignore: 'true'}}", ""),
            ("1Gi", "1Gi", &child, ""),
            ("2Gi", "", UNBOUND, ""),
            (
                "1Gi",
                "",
                UNBOUND,
                "Wait(\"PersistentVolumeClaim ns/data-db-0 is to grow from 1Gi to 2Gi once it is bound",
            ),
            ("1Gi", "1Gi", "metadata: {deletionTimestamp: t}", "is being deleted"),
            ("1Gi", "1Gi", "spec: {storageClassName: ''}", "cannot grow from 1Gi to 2Gi, as it has no StorageClass"),
            ("2Gi", "1Gi", "", "is to grow from 1Gi to 2Gi, and waits for the driver of StorageClass fast"),
            ("2Gi", "1Gi", ON_NODE, "delete its pod"),
            ("2Gi", "1Gi", &format!("metadata: {{name: data-db-2}}, {ON_NODE}"), ""),
            ("2Gi", "1Gi", &format!("status: {{{ERROR}}}"), "has failed so far: no room"),
            ("2Gi", "1Gi", &format!("status: {{{ERROR}, {infeasible}}}"), "StorageClass fast refuses: no room; undo"),
        ] {
            let step = small(request, capacity, patch).map(|claim| format!("{:?}", claim.step())).unwrap_or_default();
            assert!(step.contains(expected) && step.is_empty() == expected.is_empty(), "{request} {patch}: {step}");
        }
    }

    #[test]
    fn the_class_decides() {
        for (class, expected) in [
            (Some("{allowVolumeExpansion: true}"), "Grow"),
            (Some("{}"), "StorageClass fast does not allow that; set allowVolumeExpansion: true"),
            (None, "StorageClass fast does not exist"),
        ] {
            let step = format!("{:?}", small("1Gi", "1Gi", "").unwrap().step_in_class(class.map(yaml).as_ref()));
            assert!(step.contains(expected), "{step}");
        }
    }

    #[test]
    fn only_a_set_that_asks_for_recreate_has_its_claims_managed() {
        let annotated = |annotations: &str| SET.replace("{name: db}", &format!("{{annotations: {{{annotations}}}}}"));
        let recreate = annotated("rollcall.dev/recreate: 'true'");
        for (manifest, live, expected) in [
            (recreate.as_str(), SET, true),
            (SET, SET, false),
            (&annotated("rollcall.dev/hook-run: x"), SET, false),
            (&recreate, &annotated("addons.k8s.io/ignore: 'true'"), false),
            (&recreate, "{apiVersion: apps/v1, kind: StatefulSet}", false),
        ] {
            assert_eq!(are_managed(&desired(manifest), &yaml(live)), expected, "{manifest} {live}");
        }
    }
}
