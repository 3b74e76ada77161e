//! Markup is what templates print: the author's own text, with a token wherever a value goes.
//!
//! Inside Tera it is a string flagged as safe. Its one reserved character never comes from a template or a value, so a
//! token cannot be forged.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use serde_json::Value;

use crate::pattern::Pattern;

pub(super) const OPEN: char = '\u{fdd0}';
const CLOSE: char = '\u{fdd1}';

/// The most that one render may print, and that any one value in it may hold, in bytes.
pub(super) const MAX_OUTPUT: usize = 32 << 20;
/// What one render may spend, in bytes touched.
const MAX_WORK: usize = 512 << 20;
/// The cost of reading a name, or of one turn of a loop.
pub(super) const STEP: usize = 128;
const MAX_KEPT_PATTERNS: usize = 64;

#[derive(Clone)]
pub(super) enum Form {
    Text,
    Null,
    /// From `tojson`.
    Json,
    /// From `toyaml`, with the data.
    Yaml(Rc<Value>),
}

/// The arguments of the `indent` filter.
#[derive(Clone, Copy, Default)]
pub(super) struct Indent {
    pub width: usize,
    pub first: bool,
    pub blank: bool,
}

impl Indent {
    pub fn apply(self, text: &str, fill: &str) -> Result<String, String> {
        check_size(text.len() + (text.matches('\n').count() + 1) * self.width * fill.len())?;
        let (padding, mut out) = (fill.repeat(self.width), String::new());
        for (index, line) in text.split_inclusive('\n').enumerate() {
            let wanted = if index == 0 { self.first } else { self.blank || !matches!(line, "\n" | "\r\n") };
            out.extend([if wanted { padding.as_str() } else { "" }, line]);
        }
        Ok(out)
    }
}

/// What a token stands for. Indentation waits until it is known how much of it is YAML's.
#[derive(Clone)]
pub(super) struct Piece {
    pub text: Rc<str>,
    pub form: Form,
    pub indent: Option<Indent>,
}

impl Piece {
    pub fn new(text: &str, form: Form) -> Self {
        Self { text: text.into(), form, indent: None }
    }

    /// Whether it means the same wherever it stands.
    pub fn is_plain(&self) -> bool {
        matches!(self.form, Form::Text) && self.indent.is_none()
    }

    pub fn indented(&self) -> Result<Rc<str>, String> {
        match (&self.form, self.indent) {
            (Form::Null, _) => Err("a null is used as text; give it a value, or test it with `if`".to_owned()),
            (_, Some(indent)) => indent.apply(&self.text, " ").map(Rc::from),
            (_, None) => Ok(self.text.clone()),
        }
    }

    pub fn token(self) -> Result<String, String> {
        // It stays in memory until the render ends.
        spend(STEP + self.text.len() * 8)?;
        Ok(RENDER.with_borrow_mut(|render| {
            render.pieces.push(self);
            numbered(render.pieces.len() - 1)
        }))
    }
}

#[derive(Default)]
struct State {
    pieces: Vec<Piece>,
    patterns: HashMap<String, Rc<Pattern>>,
    work: usize,
    output: usize,
    read_undefined: bool,
}

thread_local! {
    /// Tera's filters can reach nothing that belongs to one render, and a render stays on one thread.
    static RENDER: RefCell<State> = RefCell::default();
}

/// Forgets the tokens and the budget when a render ends.
pub(super) struct Scope(std::marker::PhantomData<Rc<()>>);

impl Scope {
    pub fn enter() -> Self {
        Self(std::marker::PhantomData)
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        RENDER.take();
    }
}

pub(super) fn spend(work: usize) -> Result<(), String> {
    RENDER.with_borrow_mut(|render| {
        render.work = render.work.saturating_add(work);
        if render.work > MAX_WORK {
            return Err("the templates do too much work; shorten their loops, or the values they run over".to_owned());
        }
        Ok(())
    })
}

/// A regular expression, which a loop compiles, and pays for, only once.
pub(super) fn pattern(source: &str, compile: fn(&str) -> Result<Pattern, String>) -> Result<Rc<Pattern>, String> {
    if let Some(pattern) = RENDER.with_borrow(|render| render.patterns.get(source).cloned()) {
        return Ok(pattern);
    }
    let pattern = Rc::new(compile(source)?);
    RENDER.with_borrow_mut(|render| {
        if render.patterns.len() == MAX_KEPT_PATTERNS {
            render.patterns.clear();
        }
        render.patterns.insert(source.to_owned(), pattern.clone());
    });
    Ok(pattern)
}

/// Records that a filter failed on an undefined name. Tera passes only the text of a filter's error along.
pub(super) fn note_undefined() {
    RENDER.with_borrow_mut(|render| render.read_undefined = true);
}

/// Whether [`note_undefined`] was called since this was last asked.
pub(super) fn take_undefined() -> bool {
    RENDER.with_borrow_mut(|render| std::mem::take(&mut render.read_undefined))
}

pub(super) fn count_output(bytes: usize) -> Result<(), String> {
    RENDER.with_borrow_mut(|render| {
        render.output += bytes;
        check_size(render.output)
    })
}

pub(super) fn check_size(bytes: usize) -> Result<(), String> {
    if bytes > MAX_OUTPUT {
        return Err(format!("the templates produce more than {} MiB; split the package", MAX_OUTPUT >> 20));
    }
    Ok(())
}

pub(super) fn numbered(index: usize) -> String {
    format!("{OPEN}{index}{CLOSE}")
}

/// Says which template line the text after it comes from.
pub(super) fn line_mark(line: usize) -> String {
    format!("{OPEN}@{line}{CLOSE}")
}

pub(super) fn token(text: &str) -> Result<String, String> {
    Piece::new(text, Form::Text).token()
}

/// Text as markup, to be read as YAML.
pub(super) fn raw(text: &str) -> Result<String, String> {
    if text.contains(OPEN) { Ok(text.replace(OPEN, &token(&OPEN.to_string())?)) } else { Ok(text.to_owned()) }
}

pub(super) fn piece(index: usize) -> Result<Piece, String> {
    let piece = RENDER.with_borrow(|render| render.pieces.get(index).cloned());
    piece.ok_or_else(|| "the character U+FDD0 is reserved; remove it".to_owned())
}

#[derive(Clone, Copy)]
pub(super) enum Part<'a> {
    Literal(&'a str),
    Token(usize),
    Line(usize),
}

pub(super) fn parts(mut markup: &str) -> impl Iterator<Item = Part<'_>> {
    std::iter::from_fn(move || {
        let Some(rest) = markup.strip_prefix(OPEN) else {
            let literal;
            (literal, markup) = markup.split_at(markup.find(OPEN).unwrap_or(markup.len()));
            return (!literal.is_empty()).then_some(Part::Literal(literal));
        };
        let number;
        (number, markup) = rest.split_once(CLOSE).unwrap_or(("", rest));
        Some(match number.strip_prefix('@').map(str::parse) {
            Some(Ok(line)) => Part::Line(line),
            _ => Part::Token(number.parse().unwrap_or(usize::MAX)),
        })
    })
}

pub(super) fn write(part: Part<'_>, out: &mut String) {
    match part {
        Part::Literal(text) => out.push_str(text),
        Part::Token(index) => out.push_str(&numbered(index)),
        Part::Line(line) => out.push_str(&line_mark(line)),
    }
}

/// The piece that is all of this markup.
pub(super) fn sole_piece(markup: &str) -> Option<Piece> {
    let mut parts = parts(markup).filter(|part| !matches!(part, Part::Line(_)));
    match (parts.next(), parts.next()) {
        (Some(Part::Token(index)), None) => piece(index).ok(),
        _ => None,
    }
}

/// The text that markup stands for.
pub(super) fn expand(markup: &str) -> Result<String, String> {
    let mut text = String::new();
    for part in parts(markup) {
        match part {
            Part::Literal(literal) => text.push_str(literal),
            Part::Token(index) => text.push_str(&piece(index)?.indented()?),
            Part::Line(_) => {}
        }
        check_size(text.len())?;
    }
    Ok(text)
}
