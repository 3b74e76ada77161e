//! Files that cannot be rendered yet, because they read a field or a generated value that is not there.
//!
//! Such a file is rendered once more with placeholders, to learn which objects it will make. That tells which wave must
//! wait, lets patches find their targets, and shows a loop. Only the offline commands ever see those objects.

use std::collections::BTreeSet;

use super::from_cluster::FromCluster;
use super::{Error, Input};
use crate::api::repeat::ObservedField;
use crate::manifest::{Manifest, Object, ObjectId, policy};
use crate::package::Package;
use crate::package::template::{self, Renderer};

/// Ends the file's name in the manifests that have placeholders.
pub(super) const MARK: &str = " (with placeholders)";

/// What a render lacks.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Waiting {
    /// What waits, and for what. Empty if the render is complete.
    pub messages: Vec<String>,
    /// The lowest wave that lacks an object.
    pub wave: Option<i32>,
}

impl Waiting {
    /// Takes the objects that pass `test` out of a render.
    pub(super) fn withhold(&mut self, objects: &mut Vec<Manifest>, test: impl Fn(&Manifest) -> bool) -> Vec<ObjectId> {
        let withheld = Vec::from_iter(objects.extract_if(.., |manifest| test(manifest)));
        self.wave = withheld.iter().map(|manifest| policy::wave(&manifest.object)).chain(self.wave).min();
        withheld.iter().map(|manifest| manifest.object.id()).collect()
    }
}

/// Which fields each file reads, and which of them are missing.
pub(super) struct Fields<'a> {
    pub package: &'a Package,
    pub from_cluster: &'a FromCluster,
    /// With their children's names rendered.
    pub rules: &'a [ObservedField],
}

impl<'a> Fields<'a> {
    pub fn new(package: &'a Package, input: &'a Input, rules: &'a [ObservedField]) -> Self {
        Self { package, from_cluster: &input.from_cluster, rules }
    }

    fn read_by(&self, file: &'a str) -> impl Iterator<Item = &'a ObservedField> + use<'a> {
        let package = self.package;
        let rules = self.rules.iter().filter(|_| package.reads_cluster);
        rules.filter(move |rule| package.templates.file_reads(file, "observed", &rule.field))
    }

    /// Runs `render`. The inner error says what the file waits for.
    pub fn try_render<T>(
        &self,
        file: &'a str,
        render: impl FnOnce() -> Result<T, template::Error>,
    ) -> Result<Result<T, String>, template::Error> {
        let Self { package, from_cluster, .. } = self;
        let reads_generated =
            || package.generated.iter().any(|it| package.templates.file_reads(file, "generated", &it.0));
        if from_cluster.is_live && from_cluster.stored().is_none() && reads_generated() {
            return Ok(Err(format!("{file} waits for the generated values to be stored")));
        }
        let result = render();
        let missing = self.read_by(file).filter(|rule| from_cluster.field(&rule.field).is_null());
        let describe = |ObservedField { field, child, value }: &ObservedField| {
            format!("observed.{field}, which is `{}` of {} {}", value.source(), child.kind, child.name)
        };
        match (result, Vec::from_iter(missing.map(describe))) {
            (Err(template::Error::Undefined(_)), missing) if !missing.is_empty() => {
                Ok(Err(format!("{file} waits for {}", missing.join(", and for "))))
            }
            (result, _) => result.map(Ok),
        }
    }

    pub fn set_variables(&self, renderer: &mut Renderer<'_>, placeholders: bool) {
        for (name, value) in self.from_cluster.variables(self.package, placeholders) {
            renderer.set(name, &value);
        }
    }

    /// Fails if a file reads, however indirectly, a field that its own objects change.
    pub fn check_no_loop(&self, graph: &Graph<'a>) -> Result<(), Error> {
        let mut cleared = BTreeSet::new();
        graph.made.iter().try_for_each(|(file, _)| self.follow(file, graph, &mut Vec::new(), &mut cleared))
    }

    /// `path` has each file so far, with the words for the step from it.
    fn follow(
        &self,
        file: &'a str,
        graph: &Graph<'a>,
        path: &mut Vec<(&'a str, String)>,
        cleared: &mut BTreeSet<&'a str>,
    ) -> Result<(), Error> {
        if let Some(start) = path.iter().position(|(earlier, _)| *earlier == file) {
            let steps = String::from_iter(path[start..].iter().map(|(file, step)| format!("{file} {step}, and ")));
            let way_out = match self.read_by(file).any(|rule| graph.makers(|id| rule.child.matches(id)).contains(&file))
            {
                true => "move that object to a file of its own",
                false => "drop one of these links",
            };
            return Err(Error::failed(format!("a loop: {steps}that is in {file}; {way_out}")));
        }
        for rule in self.read_by(file).filter(|_| !cleared.contains(file)).collect::<Vec<_>>() {
            let reads = format!("reads observed.{} of {} {}", rule.field, rule.child.kind, rule.child.name);
            let mut steps = vec![(reads.clone(), graph.makers(|id| rule.child.matches(id)))];
            for (_, used) in graph.restarts.iter().filter(|(workload, _)| rule.child.matches(workload)) {
                steps.push((format!("{reads}, which restarts when {used} changes"), graph.makers(|id| id == used)));
            }
            for (step, makers) in steps {
                path.push((file, step));
                makers.into_iter().try_for_each(|maker| self.follow(maker, graph, path, cleared))?;
                path.pop();
            }
        }
        cleared.insert(file);
        Ok(())
    }
}

/// How a change to one file's objects reaches others.
pub(super) struct Graph<'a> {
    /// Each file's objects.
    pub made: Vec<(&'a str, Vec<ObjectId>)>,
    /// A workload, and an object that it restarts for.
    pub restarts: Vec<(ObjectId, ObjectId)>,
}

impl<'a> Graph<'a> {
    fn makers(&self, test: impl Fn(&ObjectId) -> bool) -> Vec<&'a str> {
        self.made.iter().filter(|(_, ids)| ids.iter().any(&test)).map(|(file, _)| *file).collect()
    }
}
