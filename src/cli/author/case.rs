//! A test case: one file in a package's tests/.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::Addon;
use super::parent::release;
use crate::api::crd::decode_strictly;
use crate::api::parent::ParentSpec;
use crate::health::{Context, Judge};
use crate::manifest::{self, Object, Problem};
use crate::package::chart::CHART;
use crate::package::patch::Patch;
use crate::package::{Package, Version};
use crate::render::{self, ClusterFacts, FromCluster, Input, Rendered};
use crate::status::{Child, Observation, Status, fold};
use crate::tools::{BuildError, Tools};

const EXPECTED: &str = ".expected.yaml";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a map with fields such as `values`")]
struct Written {
    name: Option<String>,
    namespace: Option<String>,
    values: Option<Map<String, Value>>,
    spec: Option<Map<String, Value>>,
    error: Option<String>,
    observed: Option<Vec<Value>>,
    status: Option<Map<String, Value>>,
    observed_state: Option<Map<String, Value>>,
    cluster: Option<ClusterFacts>,
}

pub(super) struct Case {
    /// Its path below PATH.
    pub file: String,
    pub parent: Value,
    pub spec: ParentSpec,
    /// Part of the message with which the render must fail.
    pub error: Option<String>,
    /// Fields that the case adds to the children, as a cluster would: their status, for example.
    pub observed: Vec<Value>,
    /// Part of the status that must follow.
    pub status: Option<Value>,
    /// What templates see as `observed` and `cluster`.
    from_cluster: FromCluster,
}

impl Case {
    pub fn all(addon: &Addon, version: &Version) -> Vec<Result<Self, Problem>> {
        let folder = addon.folder(version) + "tests/";
        let is_case = |name: &str| {
            !name.contains('/') && !name.ends_with(EXPECTED) && (name.ends_with(".yaml") || name.ends_with(".yml"))
        };
        let files = addon.files.iter().filter(|(path, _)| path.strip_prefix(&folder).is_some_and(is_case));
        let is_chart = addon.files.contains_key(&(addon.folder(version) + CHART));
        let files = files.filter(|(_, bytes)| !is_chart || is_meant_as_case(bytes));
        files.map(|(path, bytes)| Self::read(path, manifest::text(path, bytes)?, &addon.name)).collect()
    }

    pub fn read(file: &str, text: &str, bundle: &str) -> Result<Self, Problem> {
        let problem = |message: String| Problem::new(file, None, message);
        let written: Option<Written> = manifest::decode(&manifest::read_value(file, text)?).map_err(problem)?;
        let Written { name, namespace, values, spec, error, observed, status, observed_state, cluster } =
            written.unwrap_or_default();
        let mut spec = spec.unwrap_or_default();
        spec.insert("bundle".to_owned(), bundle.into());
        spec.extend(values.map(|values| ("values".to_owned(), values.into())));
        let spec: ParentSpec = decode_strictly(&spec.into()).map_err(|error| problem(format!("spec: {error}")))?;
        if error.is_some() && status.is_some() {
            return Err(problem("a render that fails has no children to judge; keep `error` or `status`".to_owned()));
        }
        if observed.is_some() && status.is_none() {
            return Err(problem("`observed` checks nothing by itself; add the `status` that must follow".to_owned()));
        }
        Ok(Self {
            file: file.to_owned(),
            parent: release(name.as_deref().unwrap_or("example"), namespace.as_deref()),
            spec,
            error,
            observed: observed.unwrap_or_default(),
            status: status.map(Value::Object),
            from_cluster: FromCluster { observed: observed_state.into(), cluster, ..<_>::default() },
        })
    }

    /// The file that holds the objects it must render.
    pub fn expected_file(&self) -> String {
        format!("{}{EXPECTED}", self.file.rsplit_once('.').map_or(&*self.file, |(stem, _)| stem))
    }

    /// The outer error is no fault of the package's, such as a missing `helm`, and so is never what a case expects.
    pub async fn render(&self, package: &Package) -> anyhow::Result<Result<Rendered, render::Error>> {
        let input =
            Input { from_cluster: self.from_cluster.clone(), ..Input::new(&self.parent, &self.spec, Vec::new(), None) };
        if let Err(error) = input.from_cluster.check_observed(package) {
            return Ok(Err(error));
        }
        match Tools::new().render_offline(package, &input).await {
            Err(BuildError { error, is_transient: true }) => Err(error.into()),
            result => Ok(result.map_err(|failure| failure.error)),
        }
    }

    /// The status that the parent would have with its children applied, and as observed.
    pub fn observe(&self, package: &Package, rendered: &Rendered) -> Result<Status, String> {
        let mut objects: Vec<Value> = rendered.objects.iter().map(|manifest| manifest.object.clone()).collect();
        objects.iter_mut().for_each(|object| object["metadata"]["generation"] = 1.into());
        for (index, observed) in self.observed.iter().enumerate() {
            let wrong = |message: String| format!("observed[{index}]: {message}");
            let target =
                Patch::parse(observed).map_err(|_| wrong("give the child's kind and metadata.name".into()))?.target;
            let object = objects.iter_mut().find(|object| target.matches(object));
            json_patch::merge(object.ok_or_else(|| wrong(format!("{target} is not rendered")))?, observed);
        }
        let (judge, now) = (Judge::with_rules(package.health.clone()), jiff::Timestamp::now());
        let child = |live: &Value| {
            let child = Child::applied(live, judge.judge(live, &Context::at(now)));
            child.repeating(&rendered.conditions, &rendered.observed_state, Some(live))
        };
        let mut observation = Observation::new(1, objects.iter().map(child).collect());
        observation.version.clone_from(&package.version);
        Ok(fold(&observation, &Status::default(), now))
    }
}

/// A chart's tests/ may also hold files for other tools, such as helm-unittest's suites, or plain values.
fn is_meant_as_case(bytes: &[u8]) -> bool {
    let keys = ["name", "namespace", "values", "spec", "error", "observed", "status"];
    match manifest::text("", bytes).and_then(|text| manifest::read_value("", text)) {
        Ok(Value::Object(map)) => {
            let is_foreign = ["suite", "tests", "apiVersion"].iter().any(|key| map.contains_key(*key));
            map.is_empty() || (!is_foreign && keys.iter().any(|key| map.contains_key(*key)))
        }
        Ok(other) => other.is_null(),
        Err(_) => !bytes.split(|byte| *byte == b'\n').any(|line| line.starts_with(b"tests:") || line == b"---"),
    }
}

/// Where `actual` lacks what `expected` lists. Each item of an expected list must fit some item of the actual one.
pub(super) fn mismatches(expected: &Value, actual: &Value, path: &str) -> Vec<String> {
    match expected {
        Value::Object(map) => {
            map.iter().flat_map(|(key, item)| mismatches(item, &actual[key], &format!("{path}.{key}"))).collect()
        }
        Value::Array(items) if items.is_empty() && actual.is_null() => Vec::new(),
        Value::Array(items) if !items.is_empty() => {
            let is_met = |item: &Value| actual.items().iter().any(|found| mismatches(item, found, "").is_empty());
            items.iter().filter(|item| !is_met(item)).map(|item| format!("{path} has no item like {item}")).collect()
        }
        // Unquoted, a condition's True reads as a boolean.
        Value::Bool(holds) if *actual == if *holds { "True" } else { "False" } => Vec::new(),
        _ if expected == actual => Vec::new(),
        _ => vec![format!("{path} is {actual}, not {expected}")],
    }
}
