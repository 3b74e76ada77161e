//! Tera templates in which a value stays a value.
//!
//! A template does not print strings but tokens ([`markup`]). Its output is parsed as YAML, and the strings are put back
//! afterwards ([`document`]). So that nothing else ever sees a token, each template is rewritten at load ([`instrument`]).

mod blocks;
mod document;
mod filters;
mod helm;
mod instrument;
mod markup;
mod reads;
mod required;
mod syntax;
mod tera_error;

use std::collections::BTreeSet;
use std::io;

use tera::{Context, ErrorKind, Tera};

use crate::manifest::{self, Manifest, Problem, Usage};
use tera_error::{NameKind, RenderError};

const MAX_SNIPPET: usize = 160;

struct Source {
    name: String,
    text: String,
    /// The lines of all templates are numbered through, so that one number can say where output came from.
    first_line: usize,
    /// The paths that it names under `observed`, `generated` and `cluster`.
    reads: BTreeSet<Vec<String>>,
}

impl Source {
    /// The line, unless it is in a Secret, whose data may be written there.
    fn snippet(&self, line: usize) -> Option<String> {
        let lines: Vec<&str> = self.text.lines().collect();
        let (above, below) = lines.split_at_checked(line.checked_sub(1)?)?;
        let same_document = |line: &&&str| !line.starts_with("---");
        let mut document = above.iter().rev().take_while(same_document).chain(below.iter().take_while(same_document));
        let text: String = below.first()?.trim().chars().take(MAX_SNIPPET).collect();
        (!document.any(|line| declares_secret(line))).then(|| format!("\n  {line} | {text}"))
    }
}

fn declares_secret(line: &str) -> bool {
    let mut words = line.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.any(|word| word == "kind") && words.next() == Some("Secret")
}

/// A place where a template reads a value that the schema lacks.
pub(crate) struct UnknownValue {
    /// Such as `values.image.tga`.
    pub path: String,
    pub problem: Problem,
}

/// Why a template could not be rendered.
#[derive(PartialEq)]
pub(crate) enum Error {
    /// It read a name that is not set.
    Undefined(Problem),
    /// It read a map of values that is not set and has required fields. Each message names one.
    Required(Vec<String>),
    Other(Problem),
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Other(problem)
    }
}

/// A package's templates, compiled.
#[derive(Default)]
pub(crate) struct Templates {
    tera: Option<Tera>,
    sources: Vec<Source>,
    schema: Option<serde_json::Value>,
    pub unknown_values: Vec<UnknownValue>,
}

impl Templates {
    /// Compiles texts by name. The schema tells an optional value from a misspelt one.
    pub fn compile(texts: Vec<(String, &str)>, schema: Option<&serde_json::Value>) -> Result<Self, Vec<Problem>> {
        let (mut templates, mut first_line) = (Self::default(), 0);
        for (name, text) in texts {
            let text = text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n");
            let lines = text.matches('\n').count() + 1;
            templates.sources.push(Source { name, text, first_line, reads: BTreeSet::new() });
            first_line += lines;
        }
        let (mut problems, mut rewritten, mut unknown_values) = (Vec::new(), Vec::new(), Vec::new());
        for source in &templates.sources {
            if let Err(problem) = templates.check_syntax(source) {
                problems.push(problem);
                continue;
            }
            let instrumented = instrument::instrument(&source.text, source.first_line, schema);
            rewritten.push((&source.name, instrumented.source));
            unknown_values.extend(instrumented.unknown_values.into_iter().map(|path| {
                let (line, path) = (line_at(&source.text, path.offset), format!("values.{}", path.keys.join(".")));
                let message = format!("`{path}` is not in the schema in rollcall.yaml");
                UnknownValue { problem: templates.problem(&source.name, line, &message), path }
            }));
        }
        let mut tera = filters::engine();
        if let Err(error) = tera.add_raw_templates(rewritten) {
            let text = error.to_string();
            let mut unresolved = tera_error::unresolved(&text);
            if !problems.is_empty() {
                // Whatever a broken template would have defined is missing too, but no template defines a filter.
                unresolved.retain(|name| name.kind == NameKind::Filter);
            } else if unresolved.is_empty() {
                problems.push(Problem::new("templates", None, &text));
            }
            problems.extend(unresolved.iter().map(|name| {
                let hint = name.callee().and_then(helm::hint).unwrap_or_default();
                templates.problem(name.file, name.line, &format!("{}{hint}", name.message))
            }));
        }
        if !problems.is_empty() {
            problems.extend(unknown_values.into_iter().map(|unknown| unknown.problem));
            return Err(problems);
        }
        templates.sources.iter_mut().for_each(|source| source.reads = reads::find(&source.text));
        templates.schema = schema.filter(|_| !templates.sources.is_empty()).cloned();
        Ok(Self { tera: Some(tera), unknown_values, ..templates })
    }

    fn check_syntax(&self, source: &Source) -> Result<(), Problem> {
        // Tera's dump of all variables would show markup as it is.
        for reserved in [&*markup::OPEN.to_string(), "__tera_context"] {
            if let Some(offset) = source.text.find(reserved) {
                let message = format!("{reserved:?} is reserved; remove it");
                return Err(self.problem(&source.name, line_at(&source.text, offset), &message));
            }
        }
        let Err(error) = Tera::new().add_raw_template(&source.name, &source.text) else { return Ok(()) };
        let ErrorKind::SyntaxError(report) = error.kind() else { return Ok(()) };
        let line = report.span().start_line;
        Err(self.problem(&source.name, line, &self.with_helm_hints(&source.name, line, report.message())))
    }

    fn with_helm_hints(&self, file: &str, line: usize, message: &str) -> String {
        let text = self.source(file).and_then(|source| source.text.lines().nth(line.checked_sub(1)?));
        let hints = text.map(helm::hints).filter(|hints| !hints.is_empty());
        hints.map_or_else(|| message.to_owned(), |hints| format!("{}{hints}", message.trim_end_matches('.')))
    }

    fn source(&self, name: &str) -> Option<&Source> {
        self.sources.iter().find(|source| source.name == name)
    }

    fn problem(&self, file: &str, line: usize, message: &str) -> Problem {
        let snippet = self.source(file).and_then(|source| source.snippet(line)).unwrap_or_default();
        Problem::new(file, Some(line), format!("{message}{snippet}"))
    }

    /// The file and line that one of the package's line numbers means.
    fn locate(&self, number: usize) -> (&str, usize) {
        let following = self.sources.partition_point(|source| source.first_line <= number);
        self.sources[..following].last().map_or(("", 0), |source| (&source.name, number - source.first_line + 1))
    }

    /// Starts one parent's render. All that is rendered through it shares one budget.
    pub fn renderer(&self, context: Context) -> Renderer<'_> {
        Renderer { templates: self, context, _scope: markup::Scope::enter() }
    }
}

fn line_at(text: &str, offset: usize) -> usize {
    text[..offset].matches('\n').count() + 1
}

pub(crate) struct Renderer<'a> {
    templates: &'a Templates,
    context: Context,
    _scope: markup::Scope,
}

impl Renderer<'_> {
    pub fn set(&mut self, name: &'static str, value: &serde_json::Value) {
        self.context.insert(name, value);
    }

    fn documents(&self, name: &str, usage: &mut Usage) -> Result<Vec<manifest::yaml::Document>, Error> {
        let first_line = self.templates.source(name).map_or(0, |source| source.first_line);
        let documents = document::read(&self.markup(name)?, first_line, usage).map_err(|(number, message)| {
            let (file, line) = self.templates.locate(number);
            self.problem(name, file, line, &message)
        })?;
        Ok(documents)
    }

    /// The one document of a template; null if it is empty.
    pub fn value(&self, name: &str) -> Result<serde_json::Value, Error> {
        let mut documents = self.documents(name, &mut Usage::default())?;
        if documents.len() > 1 {
            return Err(Problem::new(name, None, "gives several documents, and only one is read; merge them").into());
        }
        Ok(documents.pop().map(|document| document.value).unwrap_or_default())
    }

    pub fn objects(&self, name: &str, usage: &mut Usage) -> Result<Vec<Manifest>, Error> {
        let mut manifests = Vec::new();
        for mut document in self.documents(name, usage)? {
            let file;
            (file, document.line) = self.templates.locate(document.line);
            manifests.extend(manifest::objects_of(file, vec![document])?);
        }
        Ok(manifests)
    }

    pub fn text(&self, name: &str) -> Result<String, Error> {
        markup::expand(&self.markup(name)?).map_err(|message| Problem::new(name, None, message).into())
    }

    fn markup(&self, name: &str) -> Result<String, Error> {
        let whole_file = |message: String| Error::Other(Problem::new(name, None, message));
        let tera = self.templates.tera.as_ref().ok_or_else(|| whole_file("is not compiled".to_owned()))?;
        let mut output = Output::default();
        let Err(error) = tera.render_to(name, &self.context, &mut output) else {
            return String::from_utf8(output.bytes).map_err(|error| whole_file(error.to_string()));
        };
        let ErrorKind::RenderingError(report) = error.kind() else {
            return Err(whole_file(output.refusal.unwrap_or_else(|| error.to_string())));
        };
        let problem = |message: String| self.problem(name, report.filename(), report.span().start_line, &message);
        let cause = (RenderError::classify(report.message()), markup::take_undefined());
        if let Some(messages) = self.required(report) {
            return Err(Error::Required(messages));
        }
        Err(match cause {
            (RenderError::Undefined(message), _) | (RenderError::Other(message), true) => {
                // To Tera, `toYaml .Values.x` is a path.
                let (file, line) = (report.filename(), report.span().start_line);
                Error::Undefined(problem(self.templates.with_helm_hints(file, line, &message)))
            }
            (RenderError::Other(message), false) => Error::Other(problem(message)),
        })
    }

    fn required(&self, report: &tera::ReportError) -> Option<Vec<String>> {
        let (source, name) = (self.templates.source(report.filename())?, tera_error::undefined_name(report.message())?);
        let (schema, values) = (self.templates.schema.as_ref()?, self.context.get("values")?);
        Some(required::explain(source, report.span().start_line, name, schema, values)).filter(|all| !all.is_empty())
    }

    fn problem(&self, rendered: &str, file: &str, line: usize, message: &str) -> Problem {
        let holds_secret = |source: &Source| source.text.lines().any(declares_secret);
        if file != rendered && self.templates.source(rendered).is_some_and(holds_secret) {
            return Problem::new(file, Some(line), message);
        }
        self.templates.problem(file, line, message)
    }
}

#[derive(Default)]
struct Output {
    bytes: Vec<u8>,
    refusal: Option<String>,
}

impl io::Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.refusal = markup::count_output(bytes.len()).err();
        if self.refusal.is_some() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
