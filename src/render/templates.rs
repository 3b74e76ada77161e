//! Renders a package's own files: its manifests and its templates.

use super::waiting::{Fields, Graph, MARK};
use super::{Error, Input, Rendered, check_count, namespace, restart};
use crate::manifest::{Manifest, Object, Problem, Usage};
use crate::package::template::{self, Renderer};
use crate::package::{Package, Part, child_templates};

/// The objects of a file that waits are there too, with placeholders, and marked as such.
pub(super) fn run(
    package: &Package,
    input: &Input,
    renderer: &mut Renderer<'_>,
    usage: &mut Usage,
) -> Result<Rendered, Error> {
    let (mut conditions, mut observed_state) = (package.conditions.clone(), package.observed_state.clone());
    let mut rule_problems = Vec::new();
    for (name, field) in child_templates(&mut conditions, &mut observed_state) {
        renderer.text(&name).map_or_else(|problem| rule_problems.push(problem), |text| *field = text);
    }
    let mut rendered = Rendered { namespace: namespace(package, input).to_owned(), conditions, ..<_>::default() };
    let (fields, mut made, mut problems) = (Fields::new(package, input, &observed_state), Vec::new(), Vec::new());
    for part in &package.parts {
        let (file, manifests) = match part {
            Part::Template(file) => (file, render_file(file, &fields, renderer, usage, &mut rendered)),
            Part::Plain(file, objects) => {
                (file, objects.iter().map(|(line, json)| Ok(parse_plain(file, *line, json)?)).collect())
            }
        };
        let manifests = manifests.unwrap_or_else(|problem| {
            problems.push(problem);
            Vec::new()
        });
        if package.reads_cluster {
            let ids = manifests.iter().map(|manifest| manifest.object.id());
            let placed =
                ids.map(|id| if id.namespace.is_empty() { id.kind.named(&rendered.namespace, &id.name) } else { id });
            made.push((file.as_str(), placed.collect()));
        }
        rendered.objects.extend(manifests);
        if usage.is_exceeded() {
            break;
        }
        check_count(&rendered.objects)?;
    }
    problems.append(&mut rule_problems);
    // An include that is wrong is so for each template that uses it.
    problems.dedup();
    if !problems.is_empty() {
        return Err(Error::of_templates(problems));
    }
    if package.reads_cluster {
        fields.check_no_loop(&Graph { made, restarts: restart::triggers(&rendered) })?;
    }
    Ok(Rendered { observed_state, ..rendered })
}

fn render_file<'a>(
    file: &'a str,
    fields: &Fields<'a>,
    renderer: &mut Renderer<'_>,
    usage: &mut Usage,
    rendered: &mut Rendered,
) -> Result<Vec<Manifest>, template::Error> {
    let waits_for = match fields.try_render(file, || renderer.objects(file, usage))? {
        Ok(manifests) => return Ok(manifests),
        Err(waits_for) => waits_for,
    };
    rendered.waiting.messages.push(waits_for);
    fields.set_variables(renderer, true);
    let result = renderer.objects(file, usage);
    fields.set_variables(renderer, false);
    // The template may be right, and only need a number or a list where a placeholder is text.
    let mut manifests = result.unwrap_or_else(|error| {
        let problem = match error {
            template::Error::Undefined(problem) | template::Error::Other(problem) => problem.to_string(),
            template::Error::Required(messages) => messages.join("; "),
        };
        let message = format!("is left out, since it fails with a placeholder for what it observes: {problem}");
        rendered.warnings.push(Problem::new(file, None, message));
        Vec::new()
    });
    manifests.iter_mut().filter(|_| fields.from_cluster.is_live).for_each(|manifest| manifest.file += MARK);
    Ok(manifests)
}

fn parse_plain(file: &str, line: usize, json: &str) -> Result<Manifest, Problem> {
    let object = json.parse().map_err(|error| Problem::new(file, Some(line), format!("{error}")))?;
    Ok(Manifest { object, file: file.to_owned(), line })
}
